"""The rule that turns records into a verdict. `claims.py` says what each claim compares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from . import published
from .records import Record
from .registry import get_experiment

REPRODUCED, CONTROL_TOO = "reproduced", "reproduced, but the control does as well"
NOT_REPRODUCED, INCONCLUSIVE, NOT_TESTED = "not reproduced", "inconclusive", "not tested"
ENOUGH_SEEDS = 3  # for an interval from their spread
ALLOWANCE = 10  # with fewer, the interval reaches this many times the smallest difference that matters


@dataclass(frozen=True)
class Quantity:
    """A number for each seed: `read` of a row's record, or `combine` of that over several rows."""

    name: str
    rows: tuple[str, ...]
    read: Callable[[Record], float]
    metric: str = ""  # set if the number is just that metric, and so may have a published value
    combine: Callable[[list[float]], float] = sum

    def by_seed(self, records: Sequence[Record]) -> dict[int, float]:
        """A diverged run has an accuracy of zero, and no other number."""
        found: dict[int, list[float]] = {}
        for r in (r for r in records if r.label in self.rows):
            try:
                value = 0.0 if (r.status, self.metric) == ("diverged", "accuracy") else float(self.read(r))
            except KeyError:
                continue
            found.setdefault(r.seed, []).extend([value] * math.isfinite(value))
        return {seed: float(self.combine(values)) for seed, values in found.items() if len(values) == len(self.rows)}

    def published(self, experiment: str, dataset: str) -> float:
        method, _, variant = self.rows[0].partition(" (")
        variant = "" if variant in ("T=1)", "weight=128)") else variant[:-1]  # those are the papers' own settings
        return published.value(experiment, dataset, method, self.metric, variant)[0]


@dataclass(frozen=True)
class Comparison:
    """The statement `above - below > bar`. A quantity that is None counts as zero.

    `matters` is the smallest difference worth having. `exact` numbers do not vary with the seed.
    """

    what: str
    above: Quantity | None
    below: Quantity | None
    matters: float
    bar: float = 0.0
    exact: bool = False


@dataclass(frozen=True)
class Finding:
    """A comparison's means over the seeds that both sides have, and the 95% interval of their difference."""

    comparison: Comparison
    seeds: int
    above: float = math.nan
    below: float = math.nan
    reach: float = math.nan
    published: float = math.nan

    @property
    def gap(self) -> float:
        return self.above - self.below

    @property
    def outcome(self) -> str:
        """ "holds", "fails", "undecided" or "not run"."""
        c = self.comparison
        if not self.seeds:
            return "not run"
        least = self.published / 2 if self.published > 0 and c.above and c.above.metric in HALVED else c.matters
        if self.gap + self.reach < (c.bar or least):
            return "fails"
        return "holds" if self.gap - self.reach > c.bar else "undecided"


HALVED = ("accuracy", "ece")  # a published gap in these must be reached by half; entropy's unit is in doubt


def compare(c: Comparison, records: Sequence[Record]) -> Finding:
    sides = [q.by_seed(records) if q else None for q in (c.above, c.below)]
    seeds = sorted(set.intersection(*(set(side) for side in sides if side is not None)))
    if not seeds:
        return Finding(c, 0)
    above, below = (np.array([side[seed] if side else 0.0 for seed in seeds]) for side in sides)
    n, first = len(seeds), records[0]
    if c.exact or n < ENOUGH_SEEDS:
        reach = 0.0 if c.exact else ALLOWANCE * c.matters
    else:
        reach = stats.t.ppf(0.975, n - 1) * (above - below).std(ddof=1) / math.sqrt(n)
    theirs = [q.published(first.experiment, first.dataset) if q else math.nan for q in (c.above, c.below)]
    return Finding(c, n, above.mean(), below.mean(), reach, math.nan if first.on_subset else theirs[0] - theirs[1])


@dataclass(frozen=True)
class Trial:
    """A claim on one data set: the comparisons that it makes, and those that its method must win against controls."""

    title: str
    experiment: str
    dataset: str
    tests: Sequence[Comparison]
    controls: Sequence[Comparison] = ()

    @property
    def rows(self) -> list[str]:
        sides = [q for c in (*self.tests, *self.controls) for q in (c.above, c.below) if q]
        return list(dict.fromkeys(row for q in sides for row in q.rows))


@dataclass(frozen=True)
class Judgement:
    trial: Trial
    scale: str
    records: Sequence[Record]

    @cached_property
    def tests(self) -> list[Finding]:
        return [compare(c, self.records) for c in self.trial.tests]

    @cached_property
    def controls(self) -> list[Finding]:
        return [compare(c, self.records) for c in self.trial.controls]

    @property
    def verdict(self) -> str:
        outcomes = {finding.outcome for finding in self.tests}
        if outcomes == {"not run"}:
            return NOT_TESTED
        if "fails" in outcomes:
            return NOT_REPRODUCED
        if outcomes != {"holds"}:
            return INCONCLUSIVE
        unbeaten = [finding for finding in self.controls if finding.outcome != "holds"]
        if any(finding.outcome == "fails" or finding.seeds >= ENOUGH_SEEDS for finding in unbeaten):
            return CONTROL_TOO
        return INCONCLUSIVE if unbeaten else REPRODUCED


def current(records: Sequence[Record], experiment: str, dataset: str, scale: str) -> list[Record]:
    """The runs that have this release's settings, and the data on which most of them ran."""
    settings = {str(arm): arm.settings.values() for arm in get_experiment(experiment).arms(scale, dataset)}
    found = [r for r in records if (r.experiment, r.dataset, r.scale) == (experiment, dataset, scale)]
    found = [r for r in found if r.settings == settings.get(r.label)]
    hashes = [r.data["sha256"] for r in found]
    return [r for r in found if r.data["sha256"] == max(sorted(set(hashes)), key=hashes.count)]


def judge(trial: Trial, records: Sequence[Record]) -> Judgement:
    """At the scale where more of the claim's comparisons were run, and `paper` if that is a tie."""
    options = []
    for scale in ("paper", "reduced"):
        found = current(records, trial.experiment, trial.dataset, scale)
        options.append(Judgement(trial, scale, [r for r in found if r.label in trial.rows]))
    return max(options, key=lambda judgement: sum(finding.seeds > 0 for finding in judgement.tests))
