"""A task is the rows that are trained together, at one seed. Running it writes a record as each row ends."""

import math
import shutil
import tempfile
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from . import records
from .checkpoints import Checkpoints
from .protocol import FINDINGS, Arm, Experiment, Job, Outcome, finding
from .records import Record

PROGRESS = ".progress"  # the folder, inside that of the records, for locks and checkpoints


class Busy(Exception):
    """Another runner is at this task."""


@dataclass(frozen=True)
class Task:
    experiment: str
    scale: str
    dataset: str
    arms: tuple[Arm[Any], ...]
    seed: int

    def __str__(self) -> str:
        return f"{self.experiment} {self.dataset} {self.scale}, seed {self.seed}: {', '.join(map(str, self.arms))}"

    def record_name(self, arm: Arm[Any], fingerprint: dict[str, Any]) -> Path:
        setup = records.digest(arm.settings.values(), fingerprint)
        return records.file_name(self.experiment, self.dataset, self.scale, str(arm), setup, self.seed)

    def recorded(self, fingerprint: dict[str, Any], folder: Path | None) -> dict[str, Record]:
        """The rows that `folder` already has, by label."""
        found = {}
        for name in (self.record_name(arm, fingerprint) for arm in self.arms):
            if folder is not None and (folder / name).is_file():
                if (record := records.read_record(folder / name)).file != name:
                    raise ValueError(f"{folder / name} holds another run than its name says; move it away")
                found[record.label] = record
        return found

    def progress_name(self, fingerprint: dict[str, Any]) -> str:
        names = [self.record_name(arm, fingerprint).name for arm in self.arms]
        return f"{self.experiment}_{records.digest({'runs': names}, {})}"

    def forget(self, fingerprint: dict[str, Any], folder: Path) -> None:
        """Make the task start afresh. Its records go to the progress folder's `replaced`."""
        for checkpoints in (folder / PROGRESS).glob(f"{self.progress_name(fingerprint)}_*"):
            shutil.rmtree(checkpoints)
        for arm in self.arms:
            name, rounds = self.record_name(arm, fingerprint), replace(self, scale="rounds")
            (folder / PROGRESS / rounds.record_name(arm, fingerprint)).unlink(missing_ok=True)
            if (folder / name).is_file():
                (kept := folder / PROGRESS / "replaced" / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).replace(kept)


def tasks_of(experiment: Experiment, arms: Sequence[Arm[Any]], scale: str, dataset: str, seed: int) -> list[Task]:
    groups: dict[Hashable, list[Arm[Any]]] = {}
    for arm in arms:
        groups.setdefault(experiment.shared(arm), []).append(arm)
    return [Task(experiment.name, scale, dataset, tuple(group), seed) for group in groups.values()]


def run_task(
    experiment: Experiment, task: Task, data: Any, job: Job, folder: Path | None, *, wait: bool = True
) -> Iterator[tuple[Record, bool]]:
    """Each row's record, and whether it was already in `folder`. Without `wait`, a task in other hands is `Busy`."""
    if folder is None:
        yield from ((record, False) for record in _new_records(experiment, task, data, job))
        return
    with _claimed(experiment, task, folder, wait):
        done = task.recorded(data.fingerprint, folder)
        yield from ((record, True) for record in done.values())
        own = folder / PROGRESS / f"{task.progress_name(data.fingerprint)}_{job.device.type}"
        for partial in own.glob(".*.partial"):  # left by a run that was killed as it wrote
            partial.unlink()
        unwritten = []
        if rest := tuple(arm for arm in task.arms if str(arm) not in done):
            job = replace(job, checkpoints=Checkpoints(own, job.device, records.environment(job.device)["commit"]))
            for record in _new_records(experiment, replace(task, arms=rest), data, job):
                try:
                    record.write(folder)
                except OSError as error:
                    unwritten.append(f"{record.label} ({error.strerror}); {_rescue(record)}")
                else:
                    yield record, False
        if unwritten:
            raise OSError(f"cannot write to {folder} the record of {'; nor that of '.join(unwritten)}")
        shutil.rmtree(own, ignore_errors=True)


def _claimed(experiment: Experiment, task: Task, folder: Path, wait: bool) -> AcquireReturnProxy:
    """The operating system holds the lock, and so lets go of it when a runner is killed."""
    key = records.digest({"task": [task.dataset, task.scale, repr(experiment.shared(task.arms[0])), task.seed]}, {})
    lock = FileLock(folder / PROGRESS / "locks" / f"{task.experiment}_{key}.lock", timeout=-1 if wait else 0)
    try:
        return lock.acquire()
    except Timeout:
        raise Busy from None


def _rescue(record: Record) -> str:
    try:
        return f"it is kept in {record.write(Path(tempfile.mkdtemp(prefix='bnn-record-')))}"
    except OSError:
        return f"nowhere else has room, and its metrics were {record.metrics}"


def _new_records(experiment: Experiment, task: Task, data: Any, job: Job) -> Iterator[Record]:
    environment, start, clock = records.environment(job.device), time.perf_counter(), job.checkpoints
    for arm, outcome in _outcomes(experiment, task, data, job):
        metrics = {name: float(value) for name, value in outcome.metrics.items() if math.isfinite(value)}
        lost = [name for name in outcome.metrics if name not in metrics]
        yield Record(
            experiment=task.experiment,
            dataset=task.dataset,
            scale=task.scale,
            method=arm.method,
            variant=arm.variant,
            seed=task.seed,
            status=outcome.status,
            note=(outcome.note + f" Not finite: {', '.join(lost)}." * bool(lost)).strip(),
            metrics=metrics,
            settings=arm.settings.values(),
            departures=list(arm.settings.departures),
            data=data.fingerprint,
            environment=environment | ({"resumed_from": clock.resumed_from} if clock and clock.resumed_from else {}),
            wall_seconds=round(clock.seconds() if clock else time.perf_counter() - start, 1),
            curves=records.plain(outcome.curves),
        )


def _outcomes(experiment: Experiment, task: Task, data: Any, job: Job) -> Iterator[tuple[Arm[Any], Outcome]]:
    remaining = list(task.arms)
    try:
        for arm, outcome in experiment.run(list(task.arms), data, job):
            remaining.remove(arm)
            yield arm, outcome
    except FINDINGS as error:
        yield from ((arm, finding(error)) for arm in remaining)
