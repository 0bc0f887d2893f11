"""What an experiment gives the runner: typed settings, the rows of its table, its data, and a way to run them."""

import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from .. import datasets
from ..priors import InfiniteKL
from ..training import DivergenceError
from .checkpoints import CheckpointFile, Checkpoints
from .methods import Method

SCALES = ("quick", "reduced", "paper")


def added(default: Any) -> Any:
    """A field that a settings class gains once it has records. At its default it is no part of a run's identity.

    So the default must be what runs did without the field, and must never change.
    """
    return field(default=default, metadata={"added": True})


def _stored(value: Any) -> Any:
    if not is_dataclass(value):
        return value
    kept = [
        f for f in fields(value) if f.compare and not (f.metadata.get("added") and getattr(value, f.name) == f.default)
    ]
    return {f.name: _stored(getattr(value, f.name)) for f in kept}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides a run but the seed and the data. `departures` says where it leaves the paper."""

    departures: tuple[str, ...] = field(default=(), compare=False)
    plugin: str = added("")  # on a user's row, its name and the digest of its source

    def values(self) -> dict[str, Any]:
        """The settings as a record stores them."""
        return json.loads(json.dumps(_stored(self)))


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    """The arguments of `datasets.load`."""

    quick_data: bool = False
    validation: float = 0.1
    unseen: bool = False


def load_images(settings: ImageSettings, dataset: str, data_dir: str | Path | None) -> datasets.ImageData:
    return datasets.load(
        dataset, quick=settings.quick_data, data_dir=data_dir, validation=settings.validation, unseen=settings.unseen
    )


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Arm(Generic[S]):
    """One row of a table. `variant` is empty on a method's main row, and otherwise names what differs."""

    method: str
    settings: S
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.method} ({self.variant})" if self.variant else self.method


@dataclass(frozen=True)
class Job:
    """How to run. `scratch` is a folder in which a run may keep progress of its own, or None."""

    seed: int = 0
    device: torch.device = torch.device("cpu")
    progress: bool | None = False
    scratch: Path | None = None
    checkpoints: Checkpoints | None = None

    @property
    def training(self) -> dict[str, Any]:
        """For `fit` or `run_chain`. The protocols have a short last batch, and record a bad fit as it is."""
        return {"seed": self.seed, "progress": self.progress, "even_batches": False, "check": False}

    def checkpoint(self, name: str, observers: Mapping[str, Any] | None = None) -> CheckpointFile | None:
        """For `fit` or `run_chain`. Each call in a run needs its own `name`."""
        return None if self.checkpoints is None else self.checkpoints.file(name, observers)


@dataclass(frozen=True)
class Outcome:
    """What a run measured. Accuracy and ECE are in percent. `status` is "ok", "diverged", "undefined" or "refused"."""

    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    status: str = "ok"
    note: str = ""


# Errors that are results: they are recorded, and the runner goes on.
FINDINGS = (DivergenceError, InfiniteKL)


def finding(error: Exception) -> Outcome:
    return Outcome(status="undefined" if isinstance(error, InfiniteKL) else "diverged", note=str(error))


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """
    arms(scale, dataset): every row. They must all use the same data.
    load(settings, dataset, data_dir): the data, which have a `fingerprint` that does not depend on the seed.
    run(arms, data, job): yields (arm, outcome) for arms with one value of `shared`, such as the students of a chain.
    methods: how each method that a row names is run, and so which of its parts a plug-in may replace.
    """

    name: str
    summary: str
    datasets: tuple[str, ...]
    default_datasets: tuple[str, ...] = ("mnist",)
    quick_datasets: tuple[str, ...] = ()  # the default at the `quick` scale, if the others need a download
    headline: tuple[str, ...]  # the metrics that a table shows first
    skewed: bool = False  # one bad run can swamp a mean, so tables give medians and quartiles
    arms: Callable[[str, str], list[Arm[Any]]]
    load: Callable[[Any, str, str | Path | None], Any] = load_images
    run: Callable[[list[Arm[Any]], Any, Job], Iterator[tuple[Arm[Any], Outcome]]]
    shared: Callable[[Arm[Any]], Hashable] = str
    methods: Mapping[str, Method]


def differences(ours: dict[str, Any], paper: dict[str, Any]) -> list[str]:
    """Each setting that is not the `paper` scale's, as text."""
    found = []
    for key in ours | paper:
        here, there = ours.get(key, "the default"), paper.get(key, "the default")
        if isinstance(here, dict) and isinstance(there, dict):
            found += [f"{key}.{text}" for text in differences(here, there)]
        elif here != there:
            shown = [f"{value:.3g}" if isinstance(value, float) else value for value in (here, there)]
            found.append(f"{key} = {shown[0]} (paper: {shown[1]})")
    return found
