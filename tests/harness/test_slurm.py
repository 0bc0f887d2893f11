"""What reaches sbatch, with submitit as it is and a mock in the place of Slurm's commands."""

import re
from pathlib import Path

import pytest
from common import command
from submitit.core import job_environment, utils
from submitit.slurm.slurm import SlurmExecutor, SlurmJob

from bnn_core.harness import slurm

LINE = "reproduce regression --methods exact --dataset gp-homoscedastic --seeds 0,1 --executor slurm"


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Runs the command until it starts to wait, and returns the script that it submitted."""
    scripts = []

    def sbatch(self):
        assert self.command[0] == "sbatch"
        scripts.append(Path(self.command[1]).read_text())
        return "Submitted batch job 7"

    def stop_waiting(self):
        raise SystemExit

    def run(options):
        assert not command(monkeypatch, f"{LINE} {options}")
        return scripts.pop()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(utils.CommandFunction, "__call__", sbatch)
    monkeypatch.setattr(SlurmJob, "done", stop_waiting)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    return run


def flags(script, pattern):
    return [flag for flag in re.findall(r"#SBATCH --(.*)", script) if re.match(pattern, flag)]


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("90", 90), ("30:01", 31), ("08:00:00", 480), ("2-0", 2880), ("1-2:30", 1590), ("1-00:00:30", 1441)],
)
def test_every_form_of_a_time_limit(time, minutes):
    assert slurm.minutes(time) == minutes


def test_a_job_with_a_time_in_hours_is_requeued_at_its_limit(submit):
    assert flags(submit("--slurm time=08:00:00"), "time") == ["time=480"]
    pickled = next(Path("runs").rglob("7_0_submitted.pkl"))
    requeued = []

    class Node:
        global_rank, _requeue = 0, requeued.append

    job = utils.DelayedSubmission.load(pickled)
    handler = job_environment.SignalHandler(Node(), utils.JobPaths(pickled.parent, "7_0"), job)
    handler._start_time -= 479 * 60
    with pytest.raises(SystemExit):
        handler.checkpoint_and_try_requeue(2)
    assert requeued == [99]  # one of its hundred time-outs is spent


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", []),
        ("--device cuda", ["gpus-per-node=1"]),
        ("--device cuda:0", ["gpus-per-node=1"]),
        ("--device auto", ["gpus-per-node=1"]),
        ("--device cuda --slurm gres=gpu:a100:1", ["gres=gpu:a100:1"]),
        ("--device cuda --slurm gres=scratch:10G", ["gpus-per-node=1", "gres=scratch:10G"]),
        ("--device cuda --slurm gpus-per-node=a100:1", ["gpus-per-node=a100:1"]),
        ("--device cuda --slurm GPUS_PER_TASK=1", ["gpus-per-task=1"]),
        ("--device cuda:1 --slurm=--gpus=2", ["gpus=2"]),
    ],
)
def test_a_gpu_is_asked_for_once_and_the_login_node_needs_none(submit, options, expected):
    assert flags(submit(options), "g") == expected


def test_options_that_are_not_plain_text(submit):
    options = "account=0042", "exclusive=false", "cpus-per-gpu=2", "gpus_per_task=1", "setup=module load a", "setup=b"
    script = submit(" ".join(f"--slurm '{option}'" for option in options))
    assert flags(script, "account|exclusive|cpus") == ["account=0042", "cpus-per-gpu=2"]
    assert "\nmodule load a\nb\n" in script


def test_a_dry_run_needs_no_gpu_either(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert not command(monkeypatch, f"{LINE} --device cuda --dry-run")
    assert "2 of 2 runs to do" in capsys.readouterr().out


def test_a_line_break_in_an_option_never_reaches_the_script(submit, monkeypatch):
    assert "line break" in command(monkeypatch, f"{LINE} --slurm 'partition=gpu\necho hello'")
    with pytest.raises(ValueError, match="line break"):
        slurm.request({"additional_parameters": {"qos": "a\nb"}}, "cpu", None)


def test_more_runs_than_an_array_holds_go_into_several(submit, monkeypatch):
    sizes, send = [], SlurmExecutor._internal_process_submissions
    monkeypatch.setattr(slurm, "MAX_ARRAY", 3)
    monkeypatch.setattr(
        SlurmExecutor, "_internal_process_submissions", lambda self, jobs: sizes.append(len(jobs)) or send(self, jobs)
    )
    assert flags(submit("--seeds 0-7 --jobs 6"), "array") == ["array=0-1%2"]
    assert sizes == [3, 3, 2]
