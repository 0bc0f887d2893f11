"""Runs an experiment's rows, seed by seed, and writes a record as each one ends."""

import math
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import checks
from . import records
from .protocol import FINDINGS, SCALES, Arm, Experiment, Job, Outcome, finding
from .records import Record
from .registry import get_experiment

Seeds = int | str | Iterable[int]


def parse_seeds(seeds: Seeds) -> list[int]:
    """The seeds named by 3, "0,1,2", "[0, 1]" or a list, each once."""
    given: Any = seeds
    try:
        if isinstance(seeds, str):
            given = [int(part) for part in seeds.strip("[]() ").split(",") if part.strip()]
        found = list(given) if isinstance(given, Iterable) else [given]
        for seed in found or [None]:
            checks.count("a seed", seed, least=0)
    except ValueError:
        raise ValueError(f"seeds must be whole numbers from 0, such as 0,1,2; got {seeds!r}") from None
    return list(dict.fromkeys(map(int, found)))


def select(
    experiment: Experiment,
    scale: str,
    dataset: str,
    methods: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
) -> list[Arm[Any]]:
    """The rows of those methods and variants, all by default. "main" or "" names a method's main row."""
    checks.choice("scale", scale, SCALES)
    checks.choice(f"dataset for {experiment.name}", dataset, experiment.datasets)
    arms = experiment.arms(scale, dataset)
    if methods is not None:
        methods = [methods] if isinstance(methods, str) else methods
        for method in methods or [""]:
            checks.choice("method", method, dict.fromkeys(arm.method for arm in arms))
        arms = [arm for arm in arms if arm.method in methods]
    if variants is not None:
        variants = [variant or "main" for variant in ([variants] if isinstance(variants, str) else variants)]
        for variant in variants or [""]:
            checks.choice("variant", variant, dict.fromkeys(arm.variant or "main" for arm in arms))
        arms = [arm for arm in arms if (arm.variant or "main") in variants]
    return arms


def reproduce(
    experiment: str,
    *,
    scale: str = "quick",
    dataset: str | None = None,
    methods: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
    seeds: Seeds = 0,
    device: str = "cpu",
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    progress: bool | None = None,
    on_record: Callable[[Record, bool], None] | None = None,
) -> list[Record]:
    """Run an experiment and return its records. With `out` they are written there, and finished runs are reused.

    `on_record(record, reused)` is called as each becomes known.
    """
    chosen, seeds, target = get_experiment(experiment), parse_seeds(seeds), checks.device(device)
    names = chosen.default_datasets if dataset is None else (dataset,)
    plans = {name: select(chosen, scale, name, methods, variants) for name in names}
    data = {name: chosen.load(arms[0].settings, name, data_dir) for name, arms in plans.items()}
    folder, found = writable(out), []
    for seed in seeds:
        job = Job(seed, target, progress, folder and folder / ".progress")
        for name, arms in plans.items():
            for record, reused in run_arms(chosen, arms, scale, name, data[name], job, folder):
                found.append(record)
                if on_record is not None:
                    on_record(record, reused)
    return found


def writable(out: str | Path | None) -> Path | None:
    """The folder `out`, proved writable before any work is spent."""
    if out is None:
        return None
    folder = Path(out).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write records to the folder {folder}: {error.strerror}") from None
    return folder


def run_arms(
    experiment: Experiment, arms: list[Arm[Any]], scale: str, dataset: str, data: Any, job: Job, folder: Path | None
) -> Iterator[tuple[Record, bool]]:
    """Each arm's record for one seed, and whether it was already in `folder`."""
    groups: dict[Hashable, list[Arm[Any]]] = {}
    for arm in arms:
        setup = records.digest(arm.settings.values(), data.fingerprint)
        name = records.file_name(experiment.name, dataset, scale, str(arm), setup, job.seed)
        if folder is not None and (folder / name).is_file():
            yield records.read_record(folder / name), True
        else:
            groups.setdefault(experiment.shared(arm), []).append(arm)
    environment = records.environment(job.device)
    for group in groups.values():
        start = time.perf_counter()
        for arm, outcome in _outcomes(experiment, group, data, job):
            metrics = {name: float(value) for name, value in outcome.metrics.items() if math.isfinite(value)}
            lost = [name for name in outcome.metrics if name not in metrics]
            record = Record(
                experiment=experiment.name,
                dataset=dataset,
                scale=scale,
                method=arm.method,
                variant=arm.variant,
                seed=job.seed,
                status=outcome.status,
                note=(outcome.note + f" Not finite: {', '.join(lost)}." * bool(lost)).strip(),
                metrics=metrics,
                settings=arm.settings.values(),
                departures=list(arm.settings.departures),
                data=data.fingerprint,
                environment=environment,
                wall_seconds=round(time.perf_counter() - start, 1),
                curves=records.plain(outcome.curves),
            )
            if folder is not None:
                record.write(folder)
            yield record, False


def _outcomes(experiment: Experiment, group: list[Arm[Any]], data: Any, job: Job) -> Iterator[tuple[Arm[Any], Outcome]]:
    remaining = list(group)
    try:
        for arm, outcome in experiment.run(group, data, job):
            remaining.remove(arm)
            yield arm, outcome
    except FINDINGS as error:
        yield from ((arm, finding(error)) for arm in remaining)
