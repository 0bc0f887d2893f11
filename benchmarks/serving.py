"""What serving costs: `python -m benchmarks.serving` rewrites its record and its table. Keep the machine idle."""

import json
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import nn

import bnn_core as bnn
from bnn_core._support.files import write_atomically
from bnn_core.evidence.report import markdown_table
from bnn_core.harness.records import environment
from bnn_core.paths import ROOT

from .contenders import SIGMA, Work, data, mlp
from .measure import quartiles, race
from .page import GOALS, spread

DRAWS, ROWS, CLASSES, MEMORY_MB = 30, 100_000, 1000, 2**31 // 10**6
HEAD, ONE_ROW, GROWTH = "30 draws of ResNet-18's last layer", "decide on one row of the MLP", "calibrate"
# label, race, contender, divisor, required, hoped for
TARGETS = (
    ("30 draws of a variational last layer on ResNet-18, in plain passes", HEAD, "variational", "plain", 1.3, 1.05),
    ("the same with a Laplace last layer", HEAD, "laplace", "plain", 1.3, 1.05),
    ("decide on one row, 30 draws of the MLP, in 30 plain passes", ONE_ROW, "decide", "plain", 6, 2.5),
    ("for comparison, one row through 30 stored networks, in 30 plain passes", ONE_ROW, "stored", "plain", None, None),
    ("calibrate: ten times the rows multiplies the time by", GROWTH, "rows", "base", 11, None),
    ("calibrate: ten times the draws multiplies the time by", GROWTH, "draws", "base", 11, None),
)


@torch.no_grad()
def _passes(nets: list[nn.Module], x: torch.Tensor) -> list[torch.Tensor]:
    return [net(x) for net in nets]


def last_layer() -> dict[str, Work]:
    """Ten classes, and a batch of 32 images of 224 x 224."""
    from torchvision.models import resnet18

    with bnn.seeded(0):
        net = resnet18(num_classes=10).eval()
    x, y = data(32, (3, 224, 224))
    models = {"variational": bnn.to_bayesian(net, SIGMA, only="fc"), "laplace": bnn.fit_laplace(net, (x, y))}
    return {"plain": partial(_passes, [net], x)} | {
        name: partial(bnn.predict, model, x, DRAWS, seed=0) for name, model in models.items()
    }


def one_row() -> dict[str, Work]:
    x, predictor = data(1)[0], bnn.Predictor(bnn.to_bayesian(mlp(), SIGMA), DRAWS)
    return {
        "plain": partial(_passes, [mlp()] * DRAWS, x),
        "stored": partial(_passes, [mlp() for _ in range(DRAWS)], x),
        "decide": partial(predictor.decide, x),
    }


def _problem(rows: int, classes: int) -> tuple[nn.Module, tuple[torch.Tensor, torch.Tensor]]:
    model = bnn.to_bayesian(mlp(32, inputs=32, classes=classes), SIGMA)
    return model, (data(rows, (32,))[0], torch.arange(rows) % classes)


def _calibrate(rows: int, classes: int, draws: int) -> Work:
    model, labelled = _problem(rows, classes)
    return partial(bnn.Predictor(model, draws, rule=bnn.rejection.Coverage()).calibrate, labelled)


def growth() -> dict[str, Work]:
    sizes = {"base": (2000, 100, 10), "rows": (20_000, 100, 10), "draws": (2000, 100, 100)}
    return {name: _calibrate(*size) for name, size in sizes.items()}


# name -> the contenders, the rounds, and the calls in each
RACES: dict[str, tuple[Callable[[], dict[str, Work]], int, int]] = {
    HEAD: (last_layer, 7, 1),
    ONE_ROW: (one_row, 15, 20),
    GROWTH: (growth, 5, 1),
}


def peak_after(job: str, rows: int = ROWS) -> int:
    """The peak resident memory of this process, in MB, after one job on a thousand classes."""
    model, (x, y) = _problem(rows, CLASSES)
    if job == "calibrate":
        _calibrate(rows, CLASSES, DRAWS)()
    elif job == "decide":
        bnn.Predictor(model, DRAWS).decide(x)
    else:
        bnn.fit(model, (x[:128], y[:128]), steps=1, validation=(x, y), validation_samples=DRAWS, progress=False)
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def render(record: dict[str, Any]) -> str:
    def verdict(goal: float | None, value: float) -> str:
        return "" if goal is None else f"at most {goal:,}: {'met' if value <= goal else 'missed'}"

    lines = []
    for label, name, top, bottom, *goals in TARGETS:
        times = record["races"][name]
        found = quartiles([a / b for a, b in zip(times[top], times[bottom], strict=True)])
        lines.append([label, spread(found), *(verdict(goal, found[1]) for goal in goals)])
    for job, size in record["memory_mb"].items():
        label = f"{job} on {ROWS:,} rows, {CLASSES:,} classes and {DRAWS} draws: peak MB of the process"
        lines.append([label, f"{size:,}", verdict(MEMORY_MB, size), ""])
    machine = record["environment"]
    heading = f"Measured on {machine['hardware']}, with {machine['threads']} threads.\n\n"
    return heading + markdown_table(["work", "measured", *GOALS], lines)


def main() -> None:
    record: dict[str, Any] = {"format_version": 1, "environment": environment(torch.device("cpu"))}
    record["memory_mb"], record["races"] = {}, {}
    for job in ("calibrate", "decide", "validation"):
        print(f"Memory: {job}", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            record["memory_mb"][job] = pool.submit(peak_after, job).result()
    for name, (contenders, rounds, calls) in RACES.items():
        print(f"Race: {name}", flush=True)
        times = race(contenders(), rounds, calls)
        record["races"][name] = {who: [round(ms, 3) for ms in values] for who, values in times.items()}
    folder = ROOT / "data" / "benchmarks"
    write_atomically(folder / "serving.json", (json.dumps(record) + "\n").encode())
    write_atomically(folder / "serving.md", render(record).encode())
    print(render(record))


if __name__ == "__main__":
    main()
