"""Time the steps on a CUDA GPU, and rewrite their record and its page. Keep the GPU otherwise idle."""

import json
import os
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any
from unittest.mock import patch

import torch

from bnn_core._support import checks
from bnn_core._support.files import write_atomically
from bnn_core.datasets import ImageData, Split
from bnn_core.evidence.report import markdown_table
from bnn_core.experiments import distillation, teaching
from bnn_core.harness.protocol import Job
from bnn_core.harness.records import environment
from bnn_core.paths import ROOT

from . import contenders, measure, page
from .contenders import Work

ROUNDS, CALLS, CHAIN_STEPS = 7, 10, 1000
TITLES = (page.FUSED, "SGLD step", page.PREDICTING, "CIFAR-10 network, step at batch 128")
LEFT_OUT = ("bnn_core BBB, torch's products", "bnn_core, torch's products", "posteriors")
CHAIN = f"{CHAIN_STEPS:,} steps of the long chain and three students"


def _finished(work: Work) -> None:
    for _ in range(CALLS):
        work()
    torch.cuda.synchronize()


def _chain(data: ImageData, job: Job, fast_paths: str) -> None:
    """With the students' construction and the recording of graphs."""
    s = distillation.lengthened(distillation.settings("paper", "mnist"), "bdk", "paper")
    s = replace(s, chain=replace(s.chain, steps=CHAIN_STEPS, burn_in=0, warmup=0))
    with patch.dict(os.environ, BNN_FAST_PATHS=fast_paths):
        net = teaching.teacher([s], data, job)
        students = [teaching.follower(method, s, net, data, 0, s.thin) for method in ("bdk", "v-bdk", "bdpk")]
        teaching.teach(s, net, [teaching.Isolated(student, s.thin) for student in students], data, job)
    torch.cuda.synchronize()


def run() -> dict[str, Any]:
    device, races = checks.device("cuda"), {}
    for title in TITLES:
        with device:
            contenders.check_agreement([title] if title == page.FUSED else [])
            made = {name: make() for name, make in contenders.RACES[title][2].items() if name not in LEFT_OUT}
        times = measure.race({name: partial(_finished, work) for name, work in made.items()}, ROUNDS, 1)
        races[title] = {name: [t / CALLS for t in values] for name, values in times.items()}
    rows = Split(*contenders.data(50_000, (1, 28, 28)))
    chain = partial(_chain, ImageData("noise", 10, rows, rows, rows), Job(0, device))
    races[CHAIN] = measure.race({"replayed": partial(chain, "1"), "with BNN_FAST_PATHS=0": partial(chain, "0")}, 3, 1)
    return {
        "format_version": 1,
        "environment": environment(device),
        "versions": {name: metadata.version(name) for name in ("torch", *page.PEERS)},
        "races": {
            title: {name: {"ms": [round(t, 3) for t in values]} for name, values in times.items()}
            for title, times in races.items()
        },
    }


def render(record: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    parts = [f"Measured on {record['environment']['hardware']}, in one process; {versions}.\n"]
    for title, times in record["races"].items():
        unit = next(iter(times))
        rows = [
            [name, page.spread(measure.quartiles(t["ms"])), page.figure(page.ratio(times, name, unit)[1])]
            for name, t in times.items()
        ]
        parts.append(markdown_table([title, "ms (quartiles)", "relative"], rows))
    return "\n".join(parts)


def main() -> None:
    record, folder = run(), ROOT / "data" / "benchmarks"
    write_atomically(folder / "gpu.json", (json.dumps(record) + "\n").encode())
    write_atomically(folder / "gpu.md", render(record).encode())
    print(render(record))


if __name__ == "__main__":
    main()
