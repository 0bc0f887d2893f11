"""The penalty weights of the wide variants, and a check of the initial means.

The lowest `nll` wins. Each metric is a median over several validation data sets.
"""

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


def starts(dataset: str) -> list[Arm[Regression]]:
    """Does claim A1 depend on whether the means start as in the authors' text, or as in their code?"""
    rows = [arm for arm in arms("paper", dataset) if str(arm) in ("mmd-weight", "no-regulariser")]
    return [
        Arm(arm.method, replace(arm.settings, network=arm.settings.network.starting(name), repeats=9), name)
        for arm in rows
        for name in ("he", "torch")
    ]


SEARCHES = {
    f"{kind}-{name}": Search("regression", "paper", name, partial(candidates, name))
    for kind, candidates in (("weights", weights), ("start", starts))
    for name in gp.NAMES
}
