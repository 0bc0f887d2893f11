"""Shen et al.: Fig. 4, with the controls of claim B6. Every round trains a new teacher and a new student."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .. import active
from ..datasets import ImageData, Split
from ..ensembles import SampleBank
from ..files import write_atomically
from ..prediction import summarize
from ..randomness import derive
from . import distillation, evaluation, records, teaching
from .protocol import Arm, Experiment, Job, Outcome
from .teaching import Chain, Teaching

NAME = "active-learning"
PAPER_RULES = {"sgld-spread": "bald", "bdk": "entropy", "v-bdk": "bald", "bdpk": "bald"}
# The winners of the search active-students-reduced, which the paper scale shares.
STUDENTS: dict[str, dict[str, Any]] = {
    "bdk": {"student_lr": 1e-2, "input_noise": 0.1},
    "v-bdk": {"student_lr": 3e-3, "input_noise": 0.1},
    "bdpk": {"student_lr": 1e-2, "gamma": 0.05},
}
CURVES = ("accuracy", "nll", "mutual_information")


@dataclass(frozen=True, kw_only=True)
class ActiveLearning(Teaching):
    """`chain.lr` is eta for `lr_rows` training rows. A round with N labels keeps eta * N the same."""

    lr_rows: int
    start: int = 20
    per_round: int = 10
    budget: int = 1000
    rule: str = "bald"


def settings(scale: str) -> ActiveLearning:
    """The distillation experiment's network and students, with a chain for small training sets."""
    base = distillation.settings(scale, "mnist")
    shared = {field.name: getattr(base, field.name) for field in fields(Teaching)}
    shared["unseen"] = False
    shared["departures"] = (
        "the paper gives no sampler settings for this experiment, so ours were chosen on validation data, with T < 1",
        "the students' settings were chosen at the reduced scale (search active-students-reduced)",
        "each round trains from new weights",
        "the pool leaves out the validation images",
        "the SGLD row uses samples spread over its chain",
    )
    # eta * N is below the distillation experiment's: at that value, chains on few rows diverge or lurch.
    # A precision of 5 did better on random picks (active-teacher-paper), but worse under BALD (active-teacher-reduced).
    chain = Chain(lr=0.27 / 50_000, prior_precision=1.0, temperature=0.01, steps=1000, burn_in=200, warmup=100)
    shared.update(chain=chain, gamma=0.01)
    paper = ActiveLearning(**shared, lr_rows=50_000)
    if scale == "paper":
        return paper
    if scale == "reduced":
        return replace(paper, network=replace(paper.network, dense=(100, 100)), per_round=50, samples=20)
    chain = replace(chain, lr=0.27 / 3500, steps=200, burn_in=100, warmup=10)
    return replace(paper, chain=chain, lr_rows=3500, per_round=40, budget=220, samples=20, student_lr=1e-2)


def arms(scale: str, dataset: str) -> list[Arm[ActiveLearning]]:
    """Each method with the paper's rule, then with the others. BDK has one network, so it has no BALD."""
    base, own = settings(scale), {} if scale == "quick" else STUDENTS
    return [
        Arm(method, replace(base, rule=rule, **own.get(method, {})), "" if rule == main else rule)
        for method, main in PAPER_RULES.items()
        for rule in active.RULES[active.RULES.index(main) :]
    ]


def runs_of(found: Iterable[records.Record], method: str, rule: str) -> list[records.Record]:
    """A method's finished runs under one rule. If their settings or data differ, those like the first."""
    runs = [r for r in found if (r.method, r.settings["rule"], r.status) == (method, rule, "ok")]
    return [r for r in runs if r.setup == runs[0].setup]


def train(method: str, s: ActiveLearning, data: ImageData, labelled: Split, job: Job) -> nn.Module:
    """A new model of `labelled`. Batches are of nearly equal size, since a tiny last one would jolt the chain."""
    rows, data = len(labelled.y), replace(data, train=labelled)
    chain = replace(s.chain, lr=s.chain.lr * s.lr_rows / rows)
    s = replace(s, chain=chain, batch_size=math.ceil(rows / math.ceil(rows / s.batch_size)))
    net = s.network.for_data(data, job.seed).to(job.device)
    follower = teaching.follower(method, s, net, data, job.seed)
    teaching.teach(s, net, [follower], data, job)
    return follower if isinstance(follower, SampleBank) else follower.model


def progress_file(arm: Arm[ActiveLearning], data: ImageData, job: Job) -> Path | None:
    """Where this row, with these settings, data and seed, keeps the rounds that it has finished."""
    if job.scratch is None:
        return None
    setup = records.digest(arm.settings.values(), data.fingerprint)
    return job.scratch / records.file_name(NAME, data.name, "rounds", str(arm), setup, job.seed)


def _resume(path: Path | None, s: ActiveLearning, data: ImageData, seed: int) -> dict[str, Any]:
    if path is None or not path.is_file():
        return {"picked": active.balanced_start(data.train.y, s.start, seed=derive(seed, "start")), "rounds": []}
    try:
        saved = json.loads(path.read_bytes())
        return {"picked": saved["picked"], "rounds": saved["rounds"]}
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the saved progress in {path} is damaged: delete it to start this run again") from None


def learn(arm: Arm[ActiveLearning], data: ImageData, job: Job) -> Outcome:
    """Train, test and acquire up to the budget. `picked` lists the pool's rows in the order of their labelling."""
    s, path = arm.settings, progress_file(arm, data, job)
    state, samples = _resume(path, s, data, job.seed), 1 if arm.method == "bdk" else s.samples

    def new_model(x: Tensor, y: Tensor, seed: int) -> nn.Module:
        return train(arm.method, s, data, Split(x, y), replace(job, seed=seed, checkpoints=None))

    options: dict[str, Any] = {"per_round": s.per_round, "budget": s.budget, "rule": s.rule, "samples": samples}
    for model, rows, picks in active.rounds(new_model, *data.train, state["picked"], seed=job.seed, **options):
        test = summarize(model, data.test.x, samples, seed=derive(job.seed, "test"))
        found = evaluation.score(test, data.test.y).metrics
        state["rounds"].append({"labels": len(rows)} | {name: found[name] for name in CURVES})
        state["picked"] = rows + picks
        if path is not None and picks:
            write_atomically(path, json.dumps(state).encode())
    if path is not None:
        path.unlink(missing_ok=True)
    curves = {name: [entry[name] for entry in state["rounds"]] for name in ("labels", *CURVES)}
    found["first_accuracy"] = curves["accuracy"][0]
    found["mean_accuracy"] = sum(curves["accuracy"]) / len(curves["accuracy"])
    if (sigma := evaluation.sigmas(model)) is not None:
        found["median_sigma"] = float(sigma.median())
    return Outcome(found, curves | {"picked": state["picked"]})


def run(group: list[Arm[ActiveLearning]], data: ImageData, job: Job) -> Iterator[tuple[Arm[ActiveLearning], Outcome]]:
    return ((arm, learn(arm, data, job)) for arm in group)


EXPERIMENT = Experiment(
    name=NAME,
    summary="Choosing which images to label, by BALD, by entropy and at random",
    datasets=("mnist",),
    headline=("accuracy", "mean_accuracy", "nll"),
    arms=arms,
    run=run,
)
