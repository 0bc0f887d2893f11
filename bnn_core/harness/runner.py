"""Chooses an experiment's rows and runs them. A finished run is skipped, and one that fails stops no other."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import names
from .._support import checks
from ..paths import expanded
from . import executors
from .protocol import SCALES, Arm, Experiment, Job
from .records import Record
from .registry import get_experiment
from .slurm import request, wants_gpu
from .tasks import Task, run_task, tasks_of

Seeds = int | str | Iterable[int]


def parse_seeds(seeds: Seeds) -> list[int]:
    """The seeds named by 3, "0,1,2", "0 1", "0-2", "[0, 1]" or a list, each once."""
    given: Any = names.numbers("seeds", seeds) if isinstance(seeds, str) else seeds
    try:
        found = list(given) if isinstance(given, Iterable) else [given]
        for seed in found or [None]:
            checks.count("a seed", seed, least=0)
    except ValueError:
        raise ValueError(f"seeds must be whole numbers from 0, such as 0,1,2; got {seeds!r}") from None
    return list(dict.fromkeys(map(int, found)))


def of_methods(arms: list[Arm[Any]], methods: Sequence[str] | None) -> list[Arm[Any]]:
    if methods is None:
        return arms
    methods = names.several("method", methods, (arm.method for arm in arms))
    return [arm for arm in arms if arm.method in methods]


def select(
    experiment: Experiment,
    scale: str,
    dataset: str,
    methods: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
) -> list[Arm[Any]]:
    """The rows of those methods and variants, all by default. "main" or "" names a method's main row."""
    dataset = names.match(f"dataset for {experiment.name}", dataset, experiment.datasets)
    arms = of_methods(experiment.arms(names.match("scale", scale, SCALES), dataset), methods)
    if variants is not None:
        variants = [variant or "main" for variant in ([variants] if isinstance(variants, str) else variants)]
        variants = names.several("variant", variants, (arm.variant or "main" for arm in arms))
        arms = [arm for arm in arms if (arm.variant or "main") in variants]
    return arms


def plan(
    experiment: str,
    *,
    scale: str = "quick",
    dataset: str | None = None,
    methods: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
    seeds: Seeds = 0,
) -> list[Task]:
    """The tasks of those rows, seed by seed. `scale` and `dataset` may each list several."""
    chosen, seeds = get_experiment(experiment), parse_seeds(seeds)

    def datasets(scale: str) -> Sequence[str]:
        usual = (scale == "quick" and chosen.quick_datasets) or chosen.default_datasets
        return names.several(f"dataset for {chosen.name}", usual if dataset is None else dataset, chosen.datasets)

    tables = [(each, name) for each in names.several("scale", scale, SCALES) for name in datasets(each)]
    rows = {table: select(chosen, *table, methods, variants) for table in tables}
    return [task for seed in seeds for table in rows for task in tasks_of(chosen, rows[table], *table, seed)]


def reproduce(
    experiment: str,
    *,
    scale: str = "quick",
    dataset: str | None = None,
    methods: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
    seeds: Seeds = 0,
    **options: Any,
) -> list[Record]:
    """Run an experiment and return its records. `options` are those of `sweep`, such as `device` and `out`."""
    tasks = plan(experiment, scale=scale, dataset=dataset, methods=methods, variants=variants, seeds=seeds)
    return sweep(tasks, **options)


def sweep(
    tasks: Sequence[Task],
    *,
    device: str = "cpu",
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    progress: bool | None = None,
    jobs: int | None = None,
    executor: str = "local",
    slurm: Mapping[str, Any] | None = None,
    force: bool = False,
    on_record: Callable[[Record, bool], None] | None = None,
    on_failure: Callable[[Task, Exception], None] | None = None,
) -> list[Record]:
    """Run tasks and return their records. With `out` they are written there, and unfinished runs resume.

    - jobs: how many tasks run at once, in local processes or on the cluster.
    - executor: "local", "slurm" (with the options `slurm`), or "submitit-local" to try submitit with no cluster.
    - force: run them from the start, whatever `out` holds.
    - on_record(record, reused) is called as each record becomes known.
    - on_failure(task, error) takes the errors. Without it, the first is raised once the other tasks have ended.
    """
    executor, device = names.match("executor", executor, executors.EXECUTORS), names.key(str(device))
    checks.count("jobs", 1 if jobs is None else jobs)
    if slurm and executor == "local":
        raise ValueError("Slurm's options need the executor slurm")
    if not (executor == "slurm" and wants_gpu(device)):  # a login node often has no GPU
        checks.device(device)
    if executor != "local":
        request(slurm or {}, device, jobs)  # a bad option is refused before `force` moves any record
    worker = executors.Worker(device, data_dir, None, progress)
    one_each = {(task.experiment, task.scale, task.dataset): task for task in tasks}
    fingerprints = {key: worker.data(task).fingerprint for key, task in one_each.items()}  # or say what is missing
    worker.folder = writable(out)
    if force and worker.folder:
        for task in tasks:
            task.forget(fingerprints[task.experiment, task.scale, task.dataset], worker.folder)
    done = {t: t.recorded(fingerprints[t.experiment, t.scale, t.dataset], worker.folder) for t in tasks}
    finished = {task: rows for task, rows in done.items() if len(rows) == len(task.arms)}

    def events() -> Iterator[executors.Event]:
        yield from ((task, (record, True)) for task, rows in finished.items() for record in rows.values())
        if not (todo := [task for task in done if task not in finished]):
            return
        if executor != "local":
            yield from executors.through_submitit(worker, todo, jobs, executor, slurm or {})
        else:
            yield from executors.in_processes(worker, todo, jobs) if jobs else executors.in_this_process(worker, todo)

    found: dict[Task, list[Record]] = {task: [] for task in tasks}
    errors = []
    for task, event in events():
        if not isinstance(event, Exception):
            found[task].append(event[0])
            if on_record is not None:
                on_record(*event)
        elif on_failure is not None:
            on_failure(task, event)
        else:
            event.add_note(f"in {task}")
            errors.append(event)
    if errors:
        raise errors[0]
    return [record for rows in found.values() for record in rows]


def writable(out: str | Path | None) -> Path | None:
    """The folder `out`, proved writable before any work is spent."""
    if out is None:
        return None
    folder = expanded(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write records to the folder {folder}: {error.strerror}") from None
    return folder


def run_arms(
    experiment: Experiment, arms: list[Arm[Any]], scale: str, dataset: str, data: Any, job: Job, folder: Path | None
) -> Iterator[tuple[Record, bool]]:
    """Each arm's record on these `data` for one seed, and whether it was already in `folder`."""
    for task in tasks_of(experiment, arms, scale, dataset, job.seed):
        yield from run_task(experiment, task, data, job, folder)
