"""Interrupted, failing and competing runs: no record is lost, doubled or half-written."""

import errno
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from common import FIXTURES, command, noise

from bnn_core.experiments import (
    classification,
    costs,
    distillation,
    programme,
    read_records,
    regression,
    sgld,
    teaching,
)
from bnn_core.harness import Method, checkpoints, records, runner
from bnn_core.harness.protocol import Arm, Job
from bnn_core.harness.tasks import PROGRESS
from bnn_core.notebook import book_runs

posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")


def tiny_chain(module):
    s = module.settings("quick", "mnist")
    s = replace(s, network=replace(s.network, dense=(2,)), chain=replace(s.chain, steps=24, burn_in=4), batch_size=2)
    return replace(s, samples=3, apd_steps=3, apd_batch_size=2, sgd_steps=12, members=2, average_thin=2)


def arms_of(kind):
    base = classification.settings("quick", "mnist")
    base = replace(base, network=replace(base.network, channels=(1,), dense=(2,)), epochs=9, patience=6, batch_size=4)
    chain = replace(tiny_chain(distillation), epsilons=())
    return {
        "mmd": (classification, [Arm("mmd-weight", classification.with_mmd(base, "weight"))]),
        "dropout": (classification, [Arm("mc-dropout", replace(base, dropout=0.3))]),
        "ensemble": (distillation, [Arm("ensemble", chain)]),
        "bbb": (distillation, [Arm("bbb", chain)]),
        "chain": (distillation, [Arm(m, chain) for m in distillation.METHODS if not teaching.alone(m, chain)]),
        "traces": (sgld, [Arm("sgld-spread", replace(tiny_chain(sgld), trace_thin=1, trace_rows=4, rmsprop_lr=1e-3))]),
    }[kind]


def results(kind, folder=None):
    module, arms = arms_of(kind)
    found = runner.run_arms(module.EXPERIMENT, arms, "quick", "mnist", noise("mnist"), Job(1), folder)
    return {record.label: record for record, _ in found}


def numbers(found):
    return {label: (record.status, record.metrics, record.curves) for label, record in found.items()}


def interrupt(monkeypatch, kind, folder, after):
    """Stop a run once it has written so many checkpoints."""
    save, count = checkpoints.CheckpointFile.save, iter(range(1, 10**6))

    def save_and_stop(*arguments):
        save(*arguments)
        if next(count) == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "EVERY", 0)
        patch.setattr(checkpoints.CheckpointFile, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            results(kind, folder)


@pytest.mark.parametrize(
    ("kind", "after"),
    [("mmd", 3), ("dropout", 5), ("ensemble", 4), ("bbb", 2), ("chain", 1), ("chain", 4), ("chain", 6), ("traces", 8)],
)
def test_a_resumed_run_gives_the_same_numbers_without_repeating_its_steps(kind, after, tmp_path, monkeypatch):
    epochs = []
    save = checkpoints.CheckpointFile.save
    monkeypatch.setattr(checkpoints.CheckpointFile, "save", lambda *arguments: epochs.append(1) or save(*arguments))
    whole, needed = results(kind, tmp_path / "whole"), len(epochs)
    interrupt(monkeypatch, kind, tmp_path / "parts", after)
    resumed = results(kind, tmp_path / "parts")
    assert numbers(resumed) == numbers(whole)
    assert {record.status for record in whole.values()} == {"ok"}
    assert len(epochs) == 2 * needed
    assert all("resumed_from" in record.environment for record in resumed.values())
    assert not list(tmp_path.rglob("*.pt"))


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    """The fixture holds the students and averages of a chain, two thirds of the way along."""
    (module, arms), data = arms_of("chain"), noise("mnist")
    (tmp_path / "chain-1.pt").write_bytes((FIXTURES / "checkpoint-v1.pt").read_bytes())
    job = Job(1, checkpoints=checkpoints.Checkpoints(tmp_path, torch.device("cpu")))
    resumed, whole = (dict(module.run([a for a in arms if "apd" not in a.method], data, j)) for j in (job, Job(1)))
    assert job.checkpoints.resumed_from
    for arm, outcome in whole.items():
        assert resumed[arm].metrics == pytest.approx(outcome.metrics, rel=1e-2, abs=1e-3)


@pytest.mark.parametrize(("content", "cause"), [(b"PK half", "is damaged"), ({"format_version": 2}, "version 2")])
def test_a_bad_checkpoint_is_named_and_kept(content, cause, tmp_path, monkeypatch):
    interrupt(monkeypatch, "mmd", tmp_path, 1)
    (path,) = tmp_path.rglob("*.pt")
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(ValueError, match=f"model.pt.*{cause}"):
        results("mmd", tmp_path)
    assert path.is_file()


def test_a_fault_in_one_student_costs_only_its_record(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints, "EVERY", 0)
        patch.setattr(teaching.BDPK, "loss", lambda *_: 1 / 0)
        results("chain", tmp_path)
    whole = results("chain")
    assert {record.label for record in read_records(tmp_path)} == set(whole) - {"bdpk"}
    assert numbers(results("chain", tmp_path)) == numbers(whole)


def test_a_failing_run_stops_no_other(tmp_path, monkeypatch, capsys):
    failing = Method(train=lambda *given: 1 / (given[-1].seed - 1) and regression.exact(*given))
    monkeypatch.setitem(regression.METHODS, "exact", failing)
    monkeypatch.chdir(tmp_path)
    message = command(monkeypatch, "reproduce regression --methods exact --dataset gp-homoscedastic --seeds 0,1,2")
    assert "1 of 3 runs failed" in message
    assert "seed 1: exact: ZeroDivisionError" in capsys.readouterr().err
    assert [record.seed for record in read_records("runs")] == [0, 2]
    with pytest.raises(ZeroDivisionError):
        runner.reproduce("regression", methods=["exact"], dataset="gp-homoscedastic", seeds=[1, 3], out="runs")
    assert [record.seed for record in read_records("runs")] == [0, 2, 3]


def test_a_full_disk_loses_no_record(tmp_path, monkeypatch):
    out, spare, fsync = tmp_path / "out", tmp_path / "spare", os.fsync
    spare.mkdir()

    def full(descriptor):
        if any(os.path.samestat(os.fstat(descriptor), path.stat()) for path in out.rglob("*.partial")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    interrupt(monkeypatch, "mmd", out, 2)
    (path,) = out.rglob("*.pt")
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "EVERY", 0)
        patch.setattr("tempfile.tempdir", str(spare))
        patch.setattr(os, "fsync", full)
        with pytest.warns(match="cannot write the checkpoint"), pytest.raises(OSError, match="No space.*it is kept in"):
            results("mmd", out)
    assert path.read_bytes() == before
    assert not read_records(out) and not list(out.rglob("*.partial"))
    assert numbers({r.label: r for r in read_records(spare)}) == numbers(results("mmd", out))


def start(out, *options, every=60):
    code = f"from bnn_core import cli; from bnn_core.harness import checkpoints as c; c.EVERY = {every}; cli.main()"
    line = [sys.executable, "-c", code, "reproduce", *options, "--out", str(out)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@posix
def test_kill_9_and_run_again(tmp_path):
    options = "classification", "--methods", "mc-dropout", "--variant", "main"
    victim = start(tmp_path, *options, every=0)
    until(lambda: list(tmp_path.rglob("*.pt")))
    victim.send_signal(signal.SIGKILL)
    assert victim.wait() == -signal.SIGKILL
    assert not read_records(tmp_path)
    assert not any(process.wait() for process in [start(tmp_path, *options), start(tmp_path / ".whole", *options)])
    (resumed,), (whole,) = read_records(tmp_path), read_records(tmp_path / ".whole")
    assert (resumed.metrics, "resumed_from" in resumed.environment) == (whole.metrics, True)
    assert {path.suffix for path in (tmp_path / PROGRESS).rglob("*") if path.is_file()} <= {".lock"}


SMALL = "regression", "--methods", "dnn", "--variant", "main", "--dataset", "gp-homoscedastic"


def test_two_runners_share_a_folder_and_run_nothing_twice(tmp_path):
    runners = [start(tmp_path, *SMALL, "--seeds", "0,1,2,3,4,5") for _ in range(2)]
    lines = [line for process in runners for line in process.communicate()[0].splitlines()]
    assert [process.returncode for process in runners] == [0, 0]
    assert sum(line.startswith("6 records") for line in lines) == 2
    assert sum(line.endswith(" s]") for line in lines) == len(list(tmp_path.rglob("*.json"))) == 6


@pytest.mark.parametrize("options", [{"jobs": 2}, {"executor": "submitit-local"}])
def test_other_executors_give_the_same_records(options, tmp_path):
    chosen = {"methods": ["dnn"], "variants": ["main"], "dataset": "gp-homoscedastic", "seeds": [0, 1]}
    found, here = (runner.reproduce("regression", **chosen, **more) for more in (options | {"out": tmp_path}, {}))
    assert [r.metrics for r in read_records(tmp_path)] == [r.metrics for r in found]
    assert [r.metrics for r in found] == [pytest.approx(r.metrics, rel=1e-2) for r in here]


@posix
def test_a_killed_worker_takes_only_its_own_run(tmp_path):
    import multiprocessing
    import threading

    def kill_a_worker():
        until(lambda: list(tmp_path.rglob("*.lock")))
        multiprocessing.active_children()[0].kill()

    threading.Thread(target=kill_a_worker, daemon=True).start()
    failures, tasks = [], runner.plan("regression", methods=["mmd-weight"], variants=["wide"])
    found = runner.sweep(tasks, out=tmp_path, jobs=1, on_failure=lambda task, error: failures.append(str(error)))
    assert len(found) == len(failures) == 1
    assert "killed" in failures[0]


def test_a_dry_run_reads_no_data_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = "reproduce classification --scale paper --methods dnn,mmd-weight --variant main --data-dir absent --dry-run"
    assert not command(monkeypatch, line)
    assert not list(Path().iterdir())
    assert "2 of 2 runs to do" in capsys.readouterr().out
    records.read_record(FIXTURES / "record-v1.json").write(Path("runs"))  # the same row, from other initial weights
    assert not command(monkeypatch, line)
    assert "2 of 2 runs to do" in capsys.readouterr().out
    (current,) = (r for r in book_runs("classification", "mnist") if (r.label, r.seed) == ("mmd-weight", 0))
    current.write(Path("runs"))
    assert not command(monkeypatch, line)
    printed = capsys.readouterr().out
    assert "recorded  classification mnist paper, seed 0: mmd-weight" in printed
    assert "1 of 2 runs to do" in printed


@pytest.mark.parametrize("ratio", [2.0, 0.1])  # a disturbed timing can make a Bayesian step look the cheaper
def test_every_task_of_the_book_has_a_cost_and_seeds_go_in_turn(monkeypatch, ratio):
    monkeypatch.setattr(costs, "step_seconds", lambda net, shape, rows, bayesian, device, mmd=False: ratio**bayesian)
    tasks = programme.tasks()
    assert [task.seed for task in tasks] == sorted(task.seed for task in tasks)
    assert all(costs.seconds(task) > 0 for task in tasks if task.arms[0].method != "exact")
    (short,), (long,) = (runner.plan("classification", scale=s, methods=["dnn"]) for s in ("reduced", "paper"))
    assert 1.9 < costs.seconds(long) / costs.seconds(short) < 2  # twice the epochs


def test_only_a_penalty_on_every_batch_is_costed_as_an_mmd_step(monkeypatch):
    monkeypatch.setattr(costs, "step_seconds", lambda net, shape, rows, bayesian, device, mmd=False: 1.0 + 4 * mmd)
    tasks = runner.plan("classification", scale="paper", methods=["mmd-weight"])
    cost = {task.arms[0].variant: costs.seconds(task) for task in tasks}
    assert cost["wide"] - cost[""] == pytest.approx(4 * 20 * 60_000 / 128)
