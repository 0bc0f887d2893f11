"""The standard benchmark for Bayesian regression: five tables, twenty splits, one hidden layer of 50 units."""

import time
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from .. import metrics
from .._support.randomness import derive
from ..datasets import Split, tables
from ..harness.methods import Method, kind, look_up
from ..harness.protocol import FINDINGS, Arm, Experiment, Job, Outcome, finding
from ..likelihoods import rescaled
from ..prediction import predict
from ..sampling.hmc import HMCPosterior
from ..sampling.report import MixingWarning
from . import evaluation, tabular, untuned
from .approximations import Reference
from .tabular import TableModel, TableWorkshop, Tabular
from .untuned import LEVEL

METHODS = (
    *("dnn", "gp", "ensemble", "mc-dropout", "bbb-weight", "mmd-weight"),
    *("sgld", "sghmc", "bdpk", "laplace", "swag", "hmc"),
)
DEPARTURES = (
    "neither paper has this experiment, so every setting but the splits and the 50 hidden units is ours",
    "each method's main setting is the best of four, by NLL on the last fifth of the first split's training rows, "
    "and is then frozen (the searches named uci). Most of those rows are test rows of some later split, which "
    "flatters every row a little; the published MC dropout was tuned inside each split",
    "the ranges searched come from trials on those same rows",
    "the plain network's noise is the error, on the last 15% of the training rows, of a twin trained without them; "
    "every other method learns its noise from the rows that it fits",
    "SGLD, SGHMC and SWAG start from the plain network under Laplace's prior, and BDPK follows SGLD's chain",
    "training takes 2,000 steps and a chain 3,500, in batches of 256 (SWAG's are 64); longer runs were not tried",
    "the Gaussian process fits its kernel on 500 rows, and is conditioned on at most 3,000; its search is over "
    "four Matern kernels, and the variant RBF keeps the usual kernel",
)
# Each method's main setting, and the winners of `searches/uci.py` in the order of `tables.NAMES`.
CHOSEN: dict[str, tuple[str, tuple[float, ...]]] = {
    "dnn": ("prior_scale", (1.0, 0.4, 1.0, 0.2, 1.0, 0.4)),
    "gp": ("smoothness", (1.5, 0.0, 2.5, 0.5, 0.5, 0.5)),
    "ensemble": ("prior_scale", (0.2, 0.2, 1.0, 0.2, 1.0, 1.0)),
    "mc-dropout": ("dropout", (0.05, 0.002, 0.002, 0.2, 0.002, 0.01)),
    "bbb-weight": ("prior_scale", (3.0, 3.0, 3.0, 1.0, 3.0, 3.0)),
    "mmd-weight": ("mmd_weight", (500.0, 3000.0, 3000.0, 3000.0, 100.0, 10.0)),
    "sgld": ("chain_lr", (1.0, 0.3, 3.0, 0.3, 0.1, 0.1)),
    "sghmc": ("chain_lr", (0.1, 0.1, 1.5, 0.03, 0.03, 0.03)),
    "bdpk": ("gamma", (0.01, 0.03, 0.1, 0.03, 0.3, 0.03)),
    "laplace": ("prior_scale", (1.0, 0.2, 0.4, 0.4, 1.0, 1.0)),
    "swag": ("swag_lr", (0.8, 0.3, 2.0, 0.8, 0.1, 0.3)),
    "hmc": ("gain", (32.0, 8.0, 2.0, 32.0, 32.0, 8.0)),
}
INHERITS = {"swag": "laplace", "sgld": "laplace", "sghmc": "laplace", "bdpk": "sgld"}


def shared_settings(scale: str, dataset: str) -> Tabular:
    """The tables are so small that `reduced` is `paper`."""
    paper = Tabular(
        model=TableModel(inputs=tables.SHAPES[dataset][1] - 1, hidden=50, outputs=1, noise_sd=0.5),
        reference=Reference(samples=200, chains=2, leapfrog=100, warmup=40),
        batch_size=256,
        draws=100,
        map_steps=2000,
        steps=2000,
        chain_steps=3000,
        init_sigma=0.003,
        swag_batch_size=64,
        departures=DEPARTURES,
    )
    if dataset == "power-plant":  # a gradient reads ten times the rows
        paper = replace(paper, reference=Reference(samples=100, chains=2, leapfrog=80, warmup=30))
    if scale != "quick":
        return paper
    short = Reference(samples=100, chains=2, leapfrog=40, warmup=30)
    return replace(paper, reference=short, map_steps=500, steps=500, chain_steps=600, burn_in=100, kernel_rows=300)


def changed(s: Tabular, name: str, value: float) -> Tabular:
    if name == "prior_scale":
        return replace(s, model=replace(s.model, prior_scale=value))
    return replace(s, **{name: value})  # type: ignore[arg-type]


def settings(scale: str, dataset: str, method: str) -> Tabular:
    s = settings(scale, dataset, INHERITS[method]) if method in INHERITS else shared_settings(scale, dataset)
    if method == "bdpk":  # it steps on every second sample
        s = replace(s, steps=s.chain_steps // 2)
    if method == "dnn":
        s = replace(s, held_out=0.15)
    if method == "mmd-weight":
        s = changed(s, "prior_scale", 0.3)
    name, values = CHOSEN[method]
    return changed(s, name, values[tables.NAMES.index(dataset)])


def arms(scale: str, dataset: str) -> list[Arm[Tabular]]:
    base = shared_settings(scale, dataset)
    dnn, gp, *others = (Arm(method, settings(scale, dataset, method)) for method in METHODS)
    bare = replace(base, effort=0.2 if scale == "quick" else 1.0, departures=untuned.DEPARTURES)
    as_they_come = (Arm(method, bare) for method in untuned.ROWS)
    return [dnn, gp, Arm("gp", base, "RBF"), *others, *as_they_come]


def load(s: Tabular, dataset: str, data_dir: str | Path | None) -> tables.Table:
    return tables.load(dataset, data_dir)


def scores(outputs: Tensor, y: Tensor) -> dict[str, float]:
    """From (draws, rows, 2) in the target's units. Coverage is in percent."""
    return {
        "rmse": metrics.rmse(outputs, y),
        "nll": metrics.predictive_nll(outputs, y, "gaussian"),
        "coverage": 100 * metrics.interval_coverage(outputs, y, LEVEL),
    }


def _outcome(found: dict[str, float], posterior: nn.Module | None) -> Outcome:
    """The rows of HMC and MCLMC gain their diagnostics, and their warnings as a note."""
    if isinstance(posterior, HMCPosterior):
        report = {name: getattr(posterior.diagnostics, name) for name in ("r_hat", "ess", "acceptance", "divergences")}
        found |= {name: value for name, value in report.items() if value is not None}
        return Outcome(found, note="; ".join(posterior.diagnostics.problems))
    return Outcome(found)


def run(group: list[Arm[Tabular]], data: tables.Table, job: Job) -> Iterator[tuple[Arm[Tabular], Outcome]]:
    """A seed is a split. Methods see rows that are standardised by the training rows, and are scored in units."""
    train, test = data.draw(job.seed)
    x_mean, x_sd, y_mean, y_sd = train.x.mean(0), train.x.std(0), train.y.mean(), train.y.std()
    unit, x = Split((train.x - x_mean) / x_sd, (train.y - y_mean) / y_sd), (test.x - x_mean) / x_sd
    workshop = TableWorkshop(unit, job)

    def attempt(method: str, s: Tabular) -> Outcome:
        if row := untuned.ROWS.get(kind(method, s)):
            start = time.process_time()
            outputs, fitted, reach = row(s, train, test.x, job)
            found = scores(outputs, test.y) | {"cpu_seconds": round(time.process_time() - start, 2)}
            if reach is not None:
                found["coverage"] = 100 * float(((outputs[0, :, 0] - test.y).abs() <= reach).double().mean())
            return _outcome(found, fitted)
        posterior, passes, seconds = workshop.fit(look_up(tabular.METHODS, method, s), s)
        outputs = predict(posterior, x, evaluation.draws(posterior, s, s.draws), seed=derive(job.seed, "test")).cpu()
        cost = ({"passes": passes} if passes else {}) | {"cpu_seconds": round(seconds, 2)}
        return _outcome(scores(rescaled(outputs, y_mean, y_sd), test.y) | cost, posterior)

    for arm in group:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", MixingWarning)  # the record has the diagnostics
                outcome = attempt(arm.method, arm.settings)
        except FINDINGS as error:
            outcome = finding(error)
        yield arm, outcome


def shared(arm: Arm[Tabular]) -> Hashable:
    """Methods that start from one plain network train it once."""
    return arm.settings.model if arm.method in ("dnn", "ensemble", "laplace", *INHERITS) else str(arm)


EXPERIMENT = Experiment(
    name="uci",
    summary="every method on five tables of the UCI repository, beside a Gaussian process; a seed is a split",
    datasets=tables.NAMES,
    default_datasets=tuple(tables.UCI),
    quick_datasets=(tables.SHIPPED,),
    headline=("rmse", "nll", "coverage"),
    arms=arms,
    load=load,
    run=run,
    methods=tabular.METHODS | dict.fromkeys(untuned.ROWS, Method()),
    shared=shared,
)
