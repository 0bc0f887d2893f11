"""Shen et al.: Fig. 4, with the controls of claim B6. Every round trains a new teacher and a new student."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import active
from .._support.files import write_atomically
from .._support.randomness import derive
from ..datasets import ImageData, Split
from ..harness import records
from ..harness.methods import Method, look_up
from ..harness.protocol import Arm, Experiment, Job, Outcome, added
from ..prediction import summarize
from . import distillation, dropout_learner, evaluation, teaching
from .dropout_learner import DropoutLearning
from .teaching import Chain, Teaching

NAME = "active-learning"
PAPER_RULES = {"sgld-spread": "bald", "bdk": "entropy", "v-bdk": "bald", "bdpk": "bald"}
# The winners of the search active-students-reduced.
STUDENTS: dict[str, dict[str, Any]] = {
    "bdk": {"student_lr": 1e-2, "input_noise": 0.1},
    "v-bdk": {"student_lr": 3e-3, "input_noise": 0.1},
    "bdpk": {"student_lr": 1e-2, "gamma": 0.05},
}
# The paper scale shares them, unless the winner of active-students-paper is better by 0.01 nats.
PAPER_STUDENTS = STUDENTS | {"bdpk": {"student_lr": 3e-3, "gamma": 0.05}}
CONTROL_RULES = ("bald", "power", "margin", "random")
SAVINGS = (
    "a round scores a fresh 4,000 of the pool with 20 draws, and every fifth round is tested, also with 20",
    "random picks are made 50 at a time, since they need no model",
)
LURCH = 1.0  # nats: a teacher's loss above this, after its burn-in, counts as a lurch
CURVES = ("accuracy", "nll", "mutual_information")


@dataclass(frozen=True, kw_only=True)
class ActiveLearning(Teaching):
    """`chain.lr` is eta for `lr_rows` training rows. A round with N labels keeps eta * N the same."""

    lr_rows: int
    start: int = 20
    per_round: int = 10
    budget: int = 1000
    rule: str = "bald"
    candidates: int | None = added(None)  # a round scores a fresh sample of so many rows, and not the whole pool
    test_every: int = added(1)  # rounds; the last is always tested


def settings(scale: str) -> ActiveLearning:
    """The distillation experiment's network and students, with a chain for small training sets."""
    base = distillation.settings(scale, "mnist")
    shared = {field.name: getattr(base, field.name) for field in fields(Teaching)}
    shared["unseen"] = False
    shared["departures"] = (
        "the paper gives no sampler settings for this experiment, so ours were chosen on validation data, with T < 1",
        "the students' settings were chosen at the reduced scale, and kept at the paper's unless another of the same "
        "six did better there by 0.01 nats (searches active-students-reduced and active-students-paper)",
        "each round trains from new weights",
        "the pool leaves out the validation images",
        "the SGLD row uses samples spread over its chain",
        *SAVINGS,
    )
    # eta * N is below the distillation experiment's: at that value, chains on few rows diverge or lurch.
    # A precision of 5 did better on random picks (active-teacher-paper), but worse under BALD (active-teacher-reduced).
    chain = Chain(lr=0.27 / 50_000, prior_precision=1.0, temperature=0.01, steps=1000, burn_in=200, warmup=100)
    shared.update(chain=chain, gamma=0.01)
    paper = ActiveLearning(**shared, lr_rows=50_000)
    if scale == "paper":
        steady = replace(chain, lr=0.0675 / 50_000)  # the best step of active-step-paper that never lurches
        return replace(paper, chain=steady, samples=20, candidates=4000, test_every=5)
    if scale == "reduced":
        return replace(paper, network=replace(paper.network, dense=(100, 100)), per_round=50, samples=20)
    chain = replace(chain, lr=0.27 / 3500, steps=200, burn_in=100, warmup=10)
    return replace(paper, chain=chain, lr_rows=3500, per_round=40, budget=220, samples=20, student_lr=1e-2)


def control(scale: str) -> DropoutLearning:
    """A learner for which BALD is known to work, on the same rounds and data."""
    base = settings(scale)
    same = "quick_data", "validation", "samples", "start", "per_round", "budget", "rule", "candidates", "test_every"
    note = "MC dropout is our positive control: its settings were chosen on random picks (active-control-paper)"
    s = DropoutLearning(**{name: getattr(base, name) for name in same}, departures=(*SAVINGS, note))
    return replace(s, steps=60) if scale == "quick" else s


def _with_rule(s: Any, rule: str) -> Any:
    if rule == "random":  # a round that is not tested would train a model for nothing
        return replace(s, rule=rule, per_round=s.per_round * s.test_every, test_every=1)
    return replace(s, rule=rule)


def arms(scale: str, dataset: str) -> list[Arm[Any]]:
    """Each method with its main rule, then with the others. BDK has one network, so it has no BALD."""
    base, own = settings(scale), {"quick": {}, "reduced": STUDENTS, "paper": PAPER_STUDENTS}[scale]
    learners: dict[str, Any] = {method: replace(base, **own.get(method, {})) for method in PAPER_RULES}
    learners["mc-dropout"] = control(scale)
    rules = {method: tuple(dict.fromkeys((main, "entropy", "random"))) for method, main in PAPER_RULES.items()}
    rules |= {"sgld-spread": (*rules["sgld-spread"], "power"), "mc-dropout": CONTROL_RULES}
    return [
        Arm(method, _with_rule(s, rule), "" if rule == rules[method][0] else rule)
        for method, s in learners.items()
        for rule in rules[method]
    ]


class WorstLoss:
    """The chain's highest loss on every fifth batch. It is near zero unless too large a step throws the chain off."""

    def __init__(self) -> None:
        self.seen, self.value = 0, 0.0

    @torch.no_grad()
    def observe(self, net: nn.Module, x: Tensor, y: Tensor) -> None:
        self.seen += 1
        if self.seen % 5 == 0:
            self.value = max(self.value, float(nn.functional.cross_entropy(net(x), y)))


def train(
    method: str, s: ActiveLearning | DropoutLearning, data: ImageData, labelled: Split, job: Job, *observers: Any
) -> nn.Module:
    """A new model of `labelled`. Batches are of nearly equal size, since a tiny last one would jolt the chain."""
    rows, data = len(labelled.y), replace(data, train=labelled)
    s = replace(s, batch_size=math.ceil(rows / math.ceil(rows / s.batch_size)))
    if isinstance(s, DropoutLearning):
        return dropout_learner.train(s, data, job)
    s = replace(s, chain=replace(s.chain, lr=s.chain.lr * s.lr_rows / rows))
    net = s.network.for_data(data, job.seed).to(job.device)
    follower = teaching.follower(method, s, net, data, job.seed)
    teaching.teach(s, net, [follower, *observers], data, job)
    return teaching.posterior(look_up(teaching.METHODS, method, s).finished(follower, s, data, job.seed))


def progress_file(arm: Arm[ActiveLearning], data: ImageData, job: Job) -> Path | None:
    """Where this row, with these settings, data and seed, keeps the rounds that it has finished."""
    if job.scratch is None:
        return None
    setup = records.digest(arm.settings.values(), data.fingerprint)
    return job.scratch / records.file_name(NAME, data.name, "rounds", str(arm), setup, job.seed)


def _resume(path: Path | None, s: ActiveLearning, data: ImageData, seed: int) -> dict[str, Any]:
    if path is None or not path.is_file():
        start = active.balanced_start(data.train.y, s.start, seed=derive(seed, "start"))
        return {"picked": start, "rounds": [], "teacher_loss": []}
    try:
        saved = json.loads(path.read_bytes())
        return {"picked": saved["picked"], "rounds": saved["rounds"], "teacher_loss": saved.get("teacher_loss", [])}
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the saved progress in {path} is damaged: delete it to start this run again") from None


def labels_to(goal: float, labels: list[int], accuracy: list[float]) -> float | None:
    """Where the straight lines between the tested rounds first reach `goal`, if they do."""
    k = next((k for k, value in enumerate(accuracy) if value >= goal), None)
    if not k:
        return None if k is None else labels[0]
    return labels[k] - (labels[k] - labels[k - 1]) * (accuracy[k] - goal) / (accuracy[k] - accuracy[k - 1])


def pick_variety(pool: Split, picks: list[int], together: int) -> dict[str, float]:
    """Of the rows picked `together`: their commonest class's share, and the mean cosine between two of their images."""
    shares, cosines = [], []
    for rows in torch.tensor(picks).split(together):
        if len(rows) > 1:
            unit = nn.functional.normalize(pool.x[rows].flatten(1))
            shares.append(pool.y[rows].bincount().max() / len(rows))
            cosines.append(((unit @ unit.T).sum() - len(rows)) / (len(rows) * (len(rows) - 1)))
    if not shares:
        return {}
    return {
        "pick_class_share": float(torch.stack(shares).mean()),
        "pick_similarity": float(torch.stack(cosines).mean()),
    }


def learn(arm: Arm[ActiveLearning], data: ImageData, job: Job) -> Outcome:
    """Train, test and acquire up to the budget. `picked` lists the pool's rows in the order of their labelling."""
    s, path = arm.settings, progress_file(arm, data, job)
    state, samples = _resume(path, s, data, job.seed), 1 if arm.method == "bdk" else s.samples

    def new_model(x: Tensor, y: Tensor, seed: int) -> nn.Module:
        model = train(arm.method, s, data, Split(x, y), replace(job, seed=seed, checkpoints=None), worst := WorstLoss())
        state["teacher_loss"] += [worst.value] if worst.seen else []
        return model

    options: dict[str, Any] = {"per_round": s.per_round, "budget": s.budget, "rule": s.rule, "samples": samples}
    options |= {"candidates": s.candidates, "seed": job.seed}
    for model, rows, picks in active.rounds(new_model, *data.train, state["picked"], **options):
        if not picks or (len(rows) - s.start) % (s.per_round * s.test_every) == 0:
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
    if (needed := labels_to(95, curves["labels"], curves["accuracy"])) is not None:
        found["labels_to_95"] = needed
    found |= pick_variety(data.train, state["picked"][s.start :], together=10)
    if losses := state["teacher_loss"]:
        curves["teacher_loss"], found["lurches"] = losses, sum(loss > LURCH for loss in losses)
    if (sigma := evaluation.sigmas(model)) is not None:
        found["median_sigma"] = float(sigma.median())
    return Outcome(found, curves | {"picked": state["picked"]})


def run(group: list[Arm[ActiveLearning]], data: ImageData, job: Job) -> Iterator[tuple[Arm[ActiveLearning], Outcome]]:
    return ((arm, learn(arm, data, job)) for arm in group)


EXPERIMENT = Experiment(
    name=NAME,
    summary="Choosing which images to label, by BALD, entropy or margin, and at random",
    datasets=("mnist",),
    headline=("accuracy", "mean_accuracy", "labels_to_95", "nll"),
    arms=arms,
    run=run,
    methods=teaching.METHODS | {"mc-dropout": Method()},
)
