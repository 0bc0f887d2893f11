"""Four values of each method's main setting, on the last fifth of the first split's training rows.

A method that inherits another's winner is searched after it, so a table has three searches.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from ...datasets import tables
from ...harness.protocol import Arm
from ...harness.tuning import Search, describe
from ..uci import CHOSEN, changed, settings

GRIDS = {
    "dnn": (0.1, 0.2, 0.4, 1.0),
    "gp": (0.5, 1.5, 2.5, 0.0),
    "ensemble": (0.1, 0.2, 0.4, 1.0),
    "mc-dropout": (0.002, 0.01, 0.05, 0.2),
    "bbb-weight": (0.1, 0.3, 1.0, 3.0),
    "mmd-weight": (10.0, 100.0, 500.0, 3000.0),
    "sgld": (0.1, 0.3, 1.0, 3.0),
    "sghmc": (0.03, 0.1, 0.4, 1.5),
    "bdpk": (0.01, 0.03, 0.1, 0.3),
    "laplace": (0.1, 0.2, 0.4, 1.0),
    "swag": (0.1, 0.3, 0.8, 2.0),
    "hmc": (0.5, 2.0, 8.0, 32.0),
}
STAGES = {
    "": ("hmc", "dnn", "gp", "ensemble", "mc-dropout", "bbb-weight", "mmd-weight", "laplace"),
    "chains-": ("sgld", "sghmc", "swag"),
    "student-": ("bdpk",),
}


def scale_of(dataset: str) -> str:
    return "quick" if dataset == tables.SHIPPED else "paper"


def candidates(dataset: str, stage: str) -> list[Arm[Any]]:
    """HMC's chains are half as long as those that are judged."""
    found = []
    for method in STAGES[stage]:
        s, name = settings(scale_of(dataset), dataset, method), CHOSEN[method][0]
        if method == "hmc":
            s = replace(s, reference=replace(s.reference, samples=s.reference.samples // 2))
        found += [Arm(method, changed(s, name, value), describe({name: value})) for value in GRIDS[method]]
    return found


SEARCHES = {
    f"uci-{stage}{name}": Search("uci", scale_of(name), name, partial(candidates, name, stage))
    for name in tables.NAMES
    for stage in STAGES
}
