"""A table as users have it, turned into numbers by scikit-learn's transformers. Only the estimators import this."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.validation import check_array, validate_data

MAX_CATEGORIES, LEAST_ROWS = 50, 3  # of one column; the rarer ones share a category


def as_frame(estimator: Any, table: Any, *, reset: bool) -> pd.DataFrame:
    """With its columns numbered, in the order in which `estimator` met them."""
    if hasattr(table, "columns"):
        table = (
            table
            if isinstance(table, pd.DataFrame)
            else pd.DataFrame({name: list(table[name]) for name in table.columns})
        )
        if reset:
            estimator._columns = list(table.columns)
        elif table.columns.is_unique and set(known := estimator._columns) == set(table.columns) and known:
            table = table[known]
        if not table.size:
            raise ValueError(f"the table is empty: it has the shape {table.shape}")
    else:
        estimator._columns = [] if reset else estimator._columns
        table = check_array(table, dtype=object if isinstance(table, list) else None, ensure_all_finite=False)
    validate_data(estimator, table, reset=reset, skip_check_array=True)
    return pd.DataFrame(table).set_axis(range(table.shape[1]), axis=1).infer_objects()


def encoder(table: pd.DataFrame) -> ColumnTransformer:
    kinds = {place: pd.api.types.infer_dtype(table[place]) for place in table}
    numeric = ("floating", "integer", "mixed-integer-float", "decimal", "datetime64", "datetime", "date", "timedelta64")
    numbers = [place for place, kind in kinds.items() if kind in numeric or table[place].isna().all()]
    written = [place for place in table if place not in numbers and _holds_values(table[place])]
    words = [place for place in table if place not in numbers + written]
    filled = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        min_frequency=LEAST_ROWS,
        max_categories=MAX_CATEGORIES,
        sparse_output=False,
    )
    parts = [
        ("numbers", make_pipeline(FunctionTransformer(_numbers), filled), numbers),
        ("written", make_pipeline(FunctionTransformer(_written), filled), written),
        ("words", make_pipeline(FunctionTransformer(_words), hot), words),
    ]
    return ColumnTransformer(parts).set_output(transform="default")


def _numbers(table: pd.DataFrame) -> np.ndarray:
    def values(place: int) -> np.ndarray:
        column, kind = table[place], pd.api.types.infer_dtype(table[place])
        if kind.startswith("date"):
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        try:
            found = (column.dt.total_seconds() if kind.startswith(("date", "time")) else column).to_numpy(
                float, na_value=np.nan
            )
        except ValueError as error:
            raise ValueError(f"column {place} of the table held numbers in fit, but: {error}") from None
        if np.isinf(found).any():
            raise ValueError(f"column {place} of the table holds an infinite value; a gap is written NaN")
        return found

    return np.column_stack([values(place) for place in table])


def _written(table: pd.DataFrame) -> np.ndarray:
    """Numbers or ISO dates that came as text. Any other text, such as "n/a", is a gap."""

    def values(text: pd.Series) -> pd.Series:
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True) - pd.Timestamp(0, tz="UTC")
        return pd.to_numeric(text, errors="coerce").fillna(dates.dt.total_seconds()).replace([np.inf, -np.inf], np.nan)

    return table.astype(str).apply(values).to_numpy(float, na_value=np.nan)


def _holds_values(column: pd.Series) -> bool:
    """Whether nearly all its distinct entries are such text, and are too many to be the names of categories."""
    distinct = column.drop_duplicates().to_frame()
    return column.dtype != "category" and len(distinct) > 20 and bool(np.isfinite(_written(distinct)).mean() > 0.8)


def _words(table: pd.DataFrame) -> np.ndarray:
    """Each value as text, so that 2 and 2.0 are one category, as are "Yes" and "yes ", and all kinds of gap."""

    def word(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return ""
        text = repr(float(value)) if isinstance(value, int | float | np.number | np.bool_) else str(value).strip()
        return text.casefold() if len(text) > 1 else text  # the codes "a" and "A" often differ

    return table.astype(object).map(word).to_numpy(object)
