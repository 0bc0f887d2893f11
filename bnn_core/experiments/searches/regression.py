"""The penalty weights of the wide variants. The lowest `nll` wins: the median over three validation data sets."""

from dataclasses import replace
from functools import partial

from ...datasets import gp
from ..protocol import Arm
from ..regression import Regression, arms
from ..tuning import Search, candidate

# The KL is a sum over thousands of weights and the MMD a mean, so their useful ranges differ.
GRID = {"bbb-weight": (0.001, 0.01, 0.1, 1.0), "mmd-weight": (1.0, 10.0, 100.0, 1000.0)}


def weights(dataset: str) -> list[Arm[Regression]]:
    wide = {arm.method: replace(arm.settings, repeats=3) for arm in arms("paper", dataset) if arm.variant == "wide"}
    return [candidate(method, wide[method], weight=weight) for method, values in GRID.items() for weight in values]


SEARCHES = {f"weights-{name}": Search("regression", "paper", name, partial(weights, name)) for name in gp.NAMES}
