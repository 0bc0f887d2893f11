"""The papers' own tables, and the published rows of the UCI benchmark."""

import math
from functools import cache
from typing import Any

import pandas as pd

from .._support import checks
from ..paths import PUBLISHED

TABLES = ("mmd_table1", "mmd_table2", "mmd_table3", "dark_knowledge_table1", "uci_regression")
AS_PUBLISHED = ("as released", "weight=128", "T=1", "long chain")  # variants that answer to a method's published row
RUNS = 5  # behind each standard error of Shen et al.


def table(name: str) -> pd.DataFrame:
    """One row per cell. A table of standard errors gains the column `sd`, which they imply."""
    checks.choice("published table", name, TABLES)
    frame = pd.read_csv(PUBLISHED / f"{name}.csv", dtype={"variant": str, "note": str}).fillna(
        {"variant": "", "note": ""}
    )
    return frame.assign(sd=frame["standard_error"] * math.sqrt(RUNS)) if "standard_error" in frame else frame


@cache
def _cells() -> dict[tuple[str, ...], dict[Any, Any]]:
    rows = pd.concat(map(table, TABLES)).to_dict("records")
    return {(r["experiment"], r["dataset"], r["method"], r["variant"], r["metric"]): r for r in rows}


def cell(experiment: str, dataset: str, method: str, metric: str, variant: str = "") -> dict[str, Any]:
    """A cell's `mean`, `sd`, `standard_error` and `note`. A number that the paper does not give is NaN."""
    blank = {"mean": math.nan, "sd": math.nan, "standard_error": math.nan, "note": ""}
    return _cells().get((experiment, dataset, method, "" if variant in AS_PUBLISHED else variant, metric), blank)


def value(experiment: str, dataset: str, method: str, metric: str, variant: str = "") -> tuple[float, float]:
    """A published mean and standard deviation, NaN where the paper gives none."""
    found = cell(experiment, dataset, method, metric, variant)
    return found["mean"], found["sd"]
