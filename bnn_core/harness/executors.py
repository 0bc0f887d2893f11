"""Where tasks run: in this process, in several, or on a cluster. Each executor yields what happens, as it happens."""

import multiprocessing.connection
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from .._support import checks
from . import methods, plugins, slurm
from .protocol import Job
from .records import Record
from .registry import get_experiment
from .tasks import PROGRESS, Busy, Task, run_task

EXECUTORS = ("local", "slurm", "submitit-local")
Event = tuple[Task, tuple[Record, bool] | Exception]  # a record and whether it was reused, or a failure
# glibc otherwise hands large tensors back to the system at every step, and a quarter of a convolutional
# network's time goes on page faults.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


@dataclass
class Worker:
    """Runs tasks, and keeps the last two data sets that it loaded. It travels to other processes without them."""

    device: str
    data_dir: str | Path | None
    folder: Path | None
    progress: bool | None = False
    loaded: dict[tuple[str, str, str], Any] = field(default_factory=dict)
    sources: dict[str, Path] = field(default_factory=lambda: dict(methods.FILES))

    def data(self, task: Task) -> Any:
        key = task.experiment, task.scale, task.dataset
        if key not in self.loaded:
            self.loaded = dict(list(self.loaded.items())[-1:])
            self.loaded[key] = get_experiment(task.experiment).load(task.arms[0].settings, task.dataset, self.data_dir)
        return self.loaded[key]

    def events(self, task: Task, wait: bool) -> Iterator[Event]:
        try:
            for key in [arm.settings.plugin for arm in task.arms]:
                if key in self.sources and key not in methods.PLUGGED:  # in a new process
                    plugins.load(self.sources[key])
            job = Job(task.seed, checks.device(self.device), self.progress, self.folder and self.folder / PROGRESS)
            for found in run_task(get_experiment(task.experiment), task, self.data(task), job, self.folder, wait=wait):
                yield task, found
        except Exception as error:
            yield task, error

    def __call__(self, task: Task) -> list[Event]:
        return list(self.events(task, wait=True))

    def checkpoint(self, task: Task) -> Any:
        """submitit calls this on pre-emption or at the time limit. The requeued task resumes by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, task)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": {}, "progress": False}


def in_this_process(worker: Worker, tasks: Sequence[Task]) -> Iterator[Event]:
    """A task that another runner has goes to the back of the queue, and is then waited for."""
    queue = deque((task, False) for task in tasks)
    while queue:
        for task, found in worker.events(*queue.popleft()):
            if isinstance(found, Busy):
                queue.append((task, True))
            else:
                yield task, found


def in_processes(worker: Worker, tasks: Sequence[Task], jobs: int) -> Iterator[Event]:
    """Each process is a pool of its own, so that one that is killed takes only its own task with it."""
    threads, queue = max(1, torch.get_num_threads() // jobs), deque((task, False) for task in tasks)
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[list[Event]], tuple[Task, ProcessPoolExecutor]] = {}
    added = {name: value for name, value in KEEP_MEMORY.items() if name not in os.environ}
    (lifeline, ours), spawn = multiprocessing.Pipe(duplex=False), multiprocessing.get_context("spawn")
    os.environ.update(added)
    try:
        while queue or running:
            while queue and len(running) < jobs:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, spawn, _start, (worker, threads, lifeline))
                task, must_wait = queue.popleft()
                running[pool.submit(_work, task, must_wait)] = task, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                task, pool = running.pop(future)
                try:
                    events = future.result()
                    idle.append(pool)
                except BrokenProcessPool:
                    events = [(task, ChildProcessError("its process was killed, perhaps for want of memory"))]
                queue.extend((task, True) for _, found in events if isinstance(found, Busy))
                yield from (event for event in events if not isinstance(event[1], Busy))
    finally:
        for pool in idle:
            pool.shutdown()
        ours.close()
        for name in added:
            del os.environ[name]


_worker: Worker


def _start(worker: Worker, threads: int, lifeline: Any) -> None:
    def end_with_the_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    global _worker
    _worker = worker
    torch.set_num_threads(threads)
    threading.Thread(target=end_with_the_parent, daemon=True).start()


def _work(task: Task, wait: bool) -> list[Event]:
    return list(_worker.events(task, wait))


def through_submitit(
    worker: Worker, tasks: Sequence[Task], jobs: int | None, executor: str, options: Mapping[str, Any]
) -> Iterator[Event]:
    """As few array jobs as Slurm allows. `options` are submitit's Slurm parameters without their prefix."""
    try:
        import submitit
    except ModuleNotFoundError:
        raise ModuleNotFoundError('this needs the `slurm` extra: in the checkout, pip install ".[slurm]"') from None
    if worker.folder is None:
        raise ValueError("a cluster's jobs need a folder for their records: give `out`")
    cluster, logs = executor.removeprefix("submitit-"), worker.folder / PROGRESS / "submitit"
    try:
        pool = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=100, local_max_num_timeout=100)
        chosen = {f"slurm_{key}": value for key, value in slurm.request(options, worker.device, jobs).items()}
        arrays = [tasks[start : start + slurm.MAX_ARRAY] for start in range(0, len(tasks), slurm.MAX_ARRAY)]
        chosen["slurm_array_parallelism"] = max(1, chosen["slurm_array_parallelism"] // max(1, len(arrays)))
        pool.update_parameters(name="bnn", timeout_min=slurm.MINUTES, **chosen)
        waiting = [pair for array in arrays for pair in zip(array, pool.map_array(worker, array), strict=True)]
    except (RuntimeError, NameError, ValueError) as error:
        raise ValueError(f"cannot submit to {cluster}: {error}") from None
    while waiting:
        time.sleep(1)
        for task, job in [(task, job) for task, job in waiting if job.done()]:
            waiting.remove((task, job))
            try:
                yield from job.result()
            except RuntimeError:
                yield task, ChildProcessError(f"job {job.job_id} ended as {job.state}; its logs are in {logs}")
