"""Searches for the chain and its students on few labels. Each candidate trains on 20 rows, then on the budget.

The rows are random, so no setting is chosen to suit an acquisition rule.
"""

from dataclasses import replace
from functools import partial

from ..active_learning import NAME, ActiveLearning, settings
from ..protocol import Arm
from ..tuning import Search, candidate, describe


def _both_ends(scale: str) -> ActiveLearning:
    base = settings(scale)
    return replace(base, rule="random", per_round=base.budget - base.start, samples=20)


def teachers(scale: str, grid: list[tuple[float, float, float]]) -> list[Arm[ActiveLearning]]:
    """Each point is eta * N, the prior's precision and the temperature."""
    base, rows = _both_ends(scale), []
    for step, precision, temperature in grid:
        change = {"prior_precision": precision, "temperature": temperature}
        chain = replace(base.chain, lr=step / base.lr_rows, prior_precision=precision, temperature=temperature)
        rows.append(Arm("sgld-spread", replace(base, chain=chain), describe({"eta_N": step} | change)))
    return rows


def students(scale: str) -> list[Arm[ActiveLearning]]:
    """Four candidates each: two learning rates, and two values of one more setting."""
    grid = {"bdk": ("input_noise", (1e-3, 0.1))} | dict.fromkeys(("v-bdk", "bdpk"), ("init_sigma", (0.0067, 0.03)))
    return [
        candidate(method, _both_ends(scale), student_lr=lr, **{name: value})
        for method, (name, values) in grid.items()
        for lr in (3e-3, 1e-2)
        for value in values
    ]


PRIORS = [(5.0, 0.1), (5.0, 0.01), (1.0, 1.0), (1.0, 0.01), (1.0, 0.003)]
QUICK_CHAINS = [(step, *prior) for step in (0.42, 0.14) for prior in [*PRIORS, (2.0, 0.01)]]
PAPER_CHAINS = [(0.8, *prior) for prior in PRIORS[1:]] + [(0.27, *prior) for prior in (PRIORS[1], *PRIORS[3:])]

SEARCHES = {
    "active-teacher-quick": Search(NAME, "quick", "mnist", partial(teachers, "quick", QUICK_CHAINS)),
    "active-teacher-paper": Search(NAME, "paper", "mnist", partial(teachers, "paper", PAPER_CHAINS)),
    "active-students-quick": Search(NAME, "quick", "mnist", partial(students, "quick")),
}
