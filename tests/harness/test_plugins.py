"""A user's method joins a table, and is never mistaken for another method or for its own earlier version."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import outside
import pytest
from common import command, noise, run

import bnn_core as bnn
from bnn_core import plots
from bnn_core.experiments import costs, distillation, get_experiment, read_records
from bnn_core.harness import Method, methods, register, runner

GUIDE = (Path(__file__).parents[2] / "book" / "contributing.md").read_text()
TINY = """
from dataclasses import replace
from bnn_core.harness import Method, register
register(Method(name="brief", experiment="regression", like="dnn", settings=lambda s: replace(s, epochs=2)))
"""
BRIEF = "reproduce regression --dataset gp-homoscedastic --plugin mine.py --methods brief"


@pytest.fixture(autouse=True)
def forgetful(monkeypatch, tmp_path):
    monkeypatch.setattr(methods, "PLUGGED", {})
    monkeypatch.setattr(methods, "FILES", {})
    monkeypatch.chdir(tmp_path)


def test_the_guides_sampler_reaches_a_table(monkeypatch, capsys):
    Path("my_method.py").write_text(re.findall(r"```python\n(.*?)```", GUIDE, re.S)[1])
    for line in re.search(r"```sh\n(.*?)\n```", GUIDE, re.S)[1].splitlines():
        assert not command(monkeypatch, shlex.join(line.split()[1:]))
    ours, theirs = (read_records("runs", method=name)[0].metrics for name in ("averaged-noise", "sgld-spread"))
    assert ours["accuracy"] > 90 and ours["nll"] != theirs["nll"]
    printed = capsys.readouterr().out
    assert f"| averaged-noise (yours) | 1 | {ours['accuracy']:.2f} |" in printed
    assert "distillation on mnist, paper scale" in printed and "classification" not in printed
    assert plots.colour("averaged-noise") == Method.colour


@pytest.mark.parametrize("experiment", ["uci", "fidelity"])
def test_the_guides_sampler_gets_a_row_in_the_small_tables(experiment, monkeypatch):
    source = re.findall(r"```python\n(.*?)```", GUIDE, re.S)[1].replace('like="sgld-spread"', 'like="sgld"')
    Path("my_method.py").write_text(source.replace('experiment="distillation"', f'experiment="{experiment}"'))
    options = "--dataset digits" if experiment == "fidelity" else ""
    assert not command(
        monkeypatch, f"reproduce {experiment} --plugin my_method.py --methods averaged-noise,sgld {options}"
    )
    ours, theirs = (read_records("runs", method=name)[0].metrics for name in ("averaged-noise", "sgld"))
    score = "rmse" if experiment == "uci" else "total_variation"
    assert ours[score] != theirs[score] and ours[score] == pytest.approx(theirs[score], rel=0.3)


def tiny(s):
    s = replace(s, network=replace(s.network, dense=(3,)), epsilons=())
    if not hasattr(s, "chain"):
        return replace(s, epochs=2, noise_sds=())
    return replace(s, chain=replace(s.chain, steps=12, burn_in=2), samples=3)


def rows(experiment, *names):
    arms = runner.select(get_experiment(experiment), "quick", "mnist", names, ["main"])
    return [replace(arm, settings=tiny(arm.settings)) for arm in arms]


def test_only_rows_with_one_sampler_share_a_chain():
    alone = run("distillation", rows("distillation", "sgld-spread"), noise("mnist"))["sgld-spread"]
    register(Method(name="heavy", experiment="distillation", like="sgld-spread", sampler=outside.Momentum, cost=3))
    register(Method(name="heavy-bdk", experiment="distillation", like="bdk", sampler=outside.Momentum))
    follow = lambda net, s, data: outside.Follower(bnn.to_bayesian(net))  # noqa: E731
    register(Method(name="follower", experiment="distillation", like="bdk", build=follow))
    names = "sgld-spread", "bdk", "heavy", "heavy-bdk", "follower"
    tasks = runner.plan("distillation", methods=names, variants=["main"])
    assert [[arm.method for arm in t.arms] for t in tasks] == [["sgld-spread", "bdk", "follower"], list(names[2:4])]
    found = run("distillation", rows("distillation", *names), noise("mnist"))
    assert found["sgld-spread"].metrics == alone.metrics
    assert len({r.metrics["nll"] for r in found.values()}) == 5
    assert found["follower"].metrics["mutual_information"] > 0
    plain, heavy = runner.plan("distillation", methods=["sgld-spread", "heavy"], variants=["main"])
    assert costs.seconds(heavy) == pytest.approx(3 * costs.seconds(plain))
    assert distillation.EXPERIMENT.arms("quick", "mnist")[-1].method != "follower"


def test_a_penalty_and_a_posterior_join_the_classification_table():
    decay, cloud = (lambda s, n: outside.MeanDecay(n, weight=1e4)), (lambda net, s, data: outside.Cloud(net, 0.1))
    register(Method(name="decay", experiment="classification", like="no-regulariser", objective=decay))
    register(Method(name="cloud", experiment="classification", like="dnn", finish=cloud))
    found = run("classification", rows("classification", "dnn", "no-regulariser", "decay", "cloud"), noise("mnist"))
    assert found["decay"].metrics["nll"] != found["no-regulariser"].metrics["nll"]
    assert found["cloud"].metrics["mutual_information"] > 1e-4 > found["dnn"].metrics["mutual_information"]


def test_an_edit_is_noticed_and_force_reruns_anything(monkeypatch, capsys):
    def ran(line):
        assert not command(monkeypatch, line)
        return "already recorded" not in capsys.readouterr().out

    Path("mine.py").write_text(TINY)
    assert [ran(BRIEF), ran(BRIEF), ran(f"{BRIEF} --force")] == [True, False, True]
    assert len(read_records("runs")) == len(list(Path("runs/.progress/replaced").rglob("*.json"))) == 1
    Path("mine.py").write_text(TINY + "# an edit that changes no setting\n")
    assert ran(f"{BRIEF} --jobs 1")  # in a process that must load the file for itself
    for options, count in (("", 2), ("--plugin mine.py", 1)):
        assert not command(monkeypatch, f"report --results runs {options}")
        assert capsys.readouterr().out.count("| brief") == count


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "changes nothing"),
        ({"name": "bdk", "sampler": bnn.SGLD}, "a name of its own"),
        ({"like": "sghmc", "sampler": bnn.SGLD}, "like"),
        ({"like": "sgd", "sampler": bnn.SGLD}, "sgd has no sampler"),
        ({"objective": bnn.NLL}, "bdk has no objective"),
    ],
)
def test_a_method_that_would_be_recorded_wrongly_is_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        register(Method(**{"name": "mine", "experiment": "distillation", "like": "bdk"} | fields))


def test_a_file_that_adds_nothing_to_the_experiment_is_refused(monkeypatch):
    assert "mine.py" in command(monkeypatch, BRIEF)
    Path("mine.py").write_text("x = 1")
    assert "registers no method" in command(monkeypatch, BRIEF)
    Path("mine.py").write_text(TINY)
    assert "only to regression" in command(monkeypatch, "reproduce classification --plugin mine.py")
