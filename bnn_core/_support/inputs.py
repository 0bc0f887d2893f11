"""One array, list or data frame as a tensor."""

from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Number
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")


def is_array(values: Any) -> bool:
    """Whether `values` is one array: a tensor, anything that NumPy converts, or a list of numbers or of their lists."""
    if not isinstance(values, list):
        return hasattr(values, "__array__") and not isinstance(values, np.generic)
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return isinstance(values, Number | np.number | np.bool_)


def tensor(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """One array as a tensor. A tensor stays as it is; other floats become `dtype`, by default torch's."""
    if isinstance(values, Tensor):
        return values
    array, columns = _array(values), getattr(values, "columns", ())
    if array.dtype.kind not in "biuf":
        wrong = [name for name in columns if _array(values[name]).dtype.kind not in "biuf"]
        found = f"the columns {wrong} hold" if wrong else "they hold"
        raise ValueError(
            f"data must be numbers, but {found} text, dates or missing values. Encode or fill those; labels may be "
            "words where a Predictor has them as its classes="
        )
    if array.dtype.kind == "f":
        if len(columns) and not (finite := np.isfinite(array).all(0)).all():
            wrong = [name for name, sound in zip(columns, finite, strict=True) if not sound]
            raise ValueError(f"data must be finite, but the columns {wrong} hold NaN or infinite values: fill those")
        wide = np.float64 if array.itemsize > 4 else np.float32
        return torch.from_numpy(array.astype(wide, order="C")).to(dtype or torch.get_default_dtype())
    kept = array.dtype.kind != "u" or array.itemsize == 1  # torch has few operations on wider unsigned integers
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=") if kept else np.int64, order="C"))


def _array(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array  # as a frame of mixed types gives
    except ValueError:
        raise ValueError("the rows of an array must have one length; pass inputs and targets as (x, y)") from None


def targets(y: Any, dtype: torch.dtype | None = None, classes: Sequence[Any] | None = None) -> Tensor:
    """`tensor`, with each word replaced by its place among `classes`. Numbers are places already."""
    if classes is not None and not isinstance(y, Tensor) and (words := _array(y)).dtype.kind == "U":
        places = {name: place for place, name in enumerate(classes)}
        if unknown := sorted(set(words.ravel().tolist()) - places.keys()):
            raise ValueError(f"the labels {unknown[:10]} are not among the classes {list(classes)[:20]}")
        y = np.vectorize(places.get)(words)
    return tensor(y, dtype)


def on_arrays(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function of tensors take arrays, lists and frames too, at the precision that they have."""

    def converted(value: Any) -> Any:
        if isinstance(value, Tensor) or not is_array(value):
            return value
        return tensor(value, torch.float32 if getattr(value, "dtype", None) == np.float32 else torch.float64)

    @wraps(function)
    def either(*args: P.args, **named: P.kwargs) -> T:
        return function(*map(converted, args), **{key: converted(value) for key, value in named.items()})

    return either
