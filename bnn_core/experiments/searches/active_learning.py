"""Searches for the chain and its students on few labels.

A candidate trains on 20 rows and then on a whole budget of random rows, and the lowest validation NLL of that
last round wins. A `whole` one runs every round with BALD, and the highest mean accuracy wins.
"""

from dataclasses import replace
from functools import partial
from itertools import product

from ...harness.protocol import Arm
from ...harness.tuning import Search, candidate, describe
from ..active_learning import NAME, STUDENTS, ActiveLearning, control, settings
from ..dropout_learner import DropoutLearning
from ..teaching import Chain


def _both_ends(scale: str) -> ActiveLearning:
    base = settings(scale)
    return replace(base, rule="random", per_round=base.budget - base.start, samples=20, candidates=None, test_every=1)


def teachers(scale: str, grid: list[tuple[float, float, float]], *, whole: bool = False) -> list[Arm[ActiveLearning]]:
    """Each point is eta * N, the prior's precision and the temperature. `whole` runs every round, with BALD."""
    base, rows = settings(scale) if whole else _both_ends(scale), []
    for step, precision, temperature in grid:
        change = {"prior_precision": precision, "temperature": temperature}
        chain = replace(base.chain, lr=step / base.lr_rows, prior_precision=precision, temperature=temperature)
        rows.append(Arm("sgld-spread", replace(base, chain=chain), describe({"eta_N": step} | change)))
    return rows


def steps() -> list[Arm[ActiveLearning]]:
    """Does a smaller step keep the full-size teacher from lurching? BALD picks 50 rows a round, up to 520."""
    rows = teachers("paper", [(step, 1.0, 0.01) for step in (0.27, 0.135, 0.0675)], whole=True)
    return [replace(arm, settings=replace(arm.settings, per_round=50, budget=520, test_every=1)) for arm in rows]


def falls() -> list[Arm[ActiveLearning]]:
    """Do the teacher's lurches cause V-BDK's sudden falls? The reduced run in rounds of five, at both scales' steps."""
    base = replace(settings("reduced"), **STUDENTS["v-bdk"], per_round=5, budget=420, candidates=4000)
    return [
        Arm("v-bdk", replace(base, chain=replace(base.chain, lr=step / base.lr_rows)), describe({"eta_N": step}))
        for step in (0.27, 0.0675)
    ]


def controls() -> list[Arm[DropoutLearning]]:
    """The positive control's network, on 600 random rows, so that the choice owes nothing to BALD."""
    base = replace(control("paper"), rule="random", per_round=580, budget=600, candidates=None, test_every=1)
    return [
        Arm(
            "mc-dropout",
            replace(base, network=base.network.starting(start), dropout=dropout, lr=lr),
            describe({"start": start, "dropout": dropout, "lr": lr}),
        )
        for start, dropout, lr in product(("he", "torch"), (0.25, 0.5), (1e-3, 3e-3))
    ]


def students() -> list[Arm[ActiveLearning]]:
    """Four candidates each, on one short chain: two learning rates, and two values of one more setting."""
    chain = Chain(lr=1.2e-4, prior_precision=1.0, temperature=0.003, steps=120, burn_in=20, warmup=10)
    base = replace(_both_ends("quick"), chain=chain, per_round=240, budget=260, gamma=0.01)
    grid = {"bdk": ("input_noise", (1e-3, 0.1))} | dict.fromkeys(("v-bdk", "bdpk"), ("init_sigma", (0.0067, 0.03)))
    return [
        candidate(method, base, student_lr=lr, **{name: value})
        for method, (name, values) in grid.items()
        for lr in (3e-3, 1e-2)
        for value in values
    ]


def reduced_students() -> list[Arm[ActiveLearning]]:
    return students_at("reduced")


def students_at(scale: str) -> list[Arm[ActiveLearning]]:
    """Six candidates each, on the chosen chain: three learning rates, and the setting that matters most."""
    base = replace(_both_ends(scale), input_noise=1e-3, gamma=0.01)
    grid = {"bdpk": ("gamma", (0.01, 0.05))} | dict.fromkeys(("bdk", "v-bdk"), ("input_noise", (1e-3, 0.1)))
    return [
        candidate(method, base, student_lr=lr, **{name: value})
        for method, (name, values) in grid.items()
        for lr in (1e-3, 3e-3, 1e-2)
        for value in values
    ]


QUICK_CHAINS = [(0.27, 5.0, 0.01), (0.27, 5.0, 0.05), (0.27, 1.0, 0.01)]
REDUCED_CHAINS = [(0.27, 1.0, 0.01), (0.27, 0.2, 0.01), (0.27, 1.0, 0.1), (0.27, 5.0, 0.01)]
PAPER_CHAINS = [(0.8, 1.0, 1.0), (0.8, 1.0, 0.003)] + [(step, p, 0.01) for step in (0.8, 0.27) for p in (1.0, 5.0)]

SEARCHES = {
    "active-teacher-quick": Search(NAME, "quick", "mnist", partial(teachers, "quick", QUICK_CHAINS, whole=True)),
    "active-teacher-reduced": Search(
        NAME, "reduced", "mnist", partial(teachers, "reduced", REDUCED_CHAINS, whole=True)
    ),
    "active-teacher-paper": Search(NAME, "paper", "mnist", partial(teachers, "paper", PAPER_CHAINS)),
    "active-step-paper": Search(NAME, "paper", "mnist", steps),
    "active-falls-reduced": Search(NAME, "reduced", "mnist", falls),
    "active-control-paper": Search(NAME, "paper", "mnist", controls),
    "active-students-quick": Search(NAME, "quick", "mnist", students),
    "active-students-reduced": Search(NAME, "reduced", "mnist", reduced_students),
    "active-students-paper": Search(NAME, "paper", "mnist", partial(students_at, "paper")),
}
