import csv
import io
import json
import math
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bnn_core as bnn
from bnn_core import cli, notebook, paths
from bnn_core.datasets import NAMES, ImageData, Split
from bnn_core.experiments import (
    EXPERIMENTS,
    classification,
    distillation,
    get_experiment,
    networks,
    priors,
    published,
    read_records,
    records,
    report,
    reproduce,
    runner,
    tuning,
)
from bnn_core.experiments.protocol import SCALES, Arm, Job, differences
from bnn_core.notebook import Chapter

FIXTURES = Path(__file__).parent / "fixtures"


def noise(dataset, rows=8):
    """Random images of a data set's shape."""
    shape, classes = (1, 28, 28) if dataset.startswith("mnist") else (3, 32, 32), NAMES[dataset][1]
    with bnn.seeded(0):
        parts = [Split(torch.rand(rows, *shape), torch.arange(rows) % classes) for _ in range(4)]
    return ImageData(dataset, classes, *parts[:3], parts[3].x, "noise")


def run(experiment, arms, data, folder=None, seed=0):
    found = runner.run_arms(get_experiment(experiment), arms, "paper", data.name, data, Job(seed), folder)
    return {record.label: record for record, _ in found}


@pytest.mark.parametrize(
    ("network", "shape", "classes", "count"),
    [
        (networks.CIFAR10_CNN, (3, 32, 32), 10, 478_428),
        (networks.MLP, (1, 28, 28), 10, 478_410),
        (networks.LENET, (3, 32, 32), 5, 5_742_389),
    ],
)
def test_networks_have_the_papers_sizes(network, shape, classes, count):
    assert sum(p.numel() for p in network.build(shape, classes).parameters()) == count


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_scale_has_the_same_distinct_rows(name):
    experiment = get_experiment(name)
    for dataset in experiment.datasets:
        rows = [[str(arm) for arm in experiment.arms(scale, dataset)] for scale in SCALES]
        assert rows[0] == rows[1] == rows[2]
        assert len(set(rows[0])) == len(rows[0])
        assert all(arm.settings.departures for arm in experiment.arms("paper", dataset))


@pytest.mark.parametrize("dataset", classification.EXPERIMENT.datasets)
def test_the_paper_configurations_of_classification_run(dataset):
    methods = None if dataset == "mnist" else ["mmd-weight", "bbb-neuron"]
    arms = runner.select(classification.EXPERIMENT, "paper", dataset, methods)
    arms = [replace(arm, settings=replace(arm.settings, epochs=2, test_samples=2)) for arm in arms]
    assert {r.status for r in run("classification", arms, noise(dataset)).values()} == {"ok"}


@pytest.mark.parametrize("dataset", ["mnist", "cifar5"])
def test_the_paper_configurations_of_distillation_run(dataset):
    def short(s):
        chain = replace(s.chain, steps=3, burn_in=1)
        return replace(s, chain=chain, samples=2, average_thin=1, sgd_steps=2, members=2, epsilons=(0.1,))

    arms = runner.select(distillation.EXPERIMENT, "paper", dataset, variants=["main"])
    arms = [replace(a, settings=short(a.settings)) for a in arms if dataset == "cifar5" or "apd" not in a.method]
    for label, record in run("distillation", arms, noise(dataset, rows=4)).items():
        assert record.status == ("refused" if "apd" in label else "ok")
        assert "apd" not in label or "GiB" in record.note


def test_a_method_gets_the_same_numbers_whoever_shares_its_chain():
    s = distillation.settings("quick", "mnist")
    s = replace(s, network=replace(s.network, dense=(4,)), chain=replace(s.chain, steps=12, burn_in=2), samples=3)
    s = replace(s, apd_steps=2, apd_batch_size=2, sgd_steps=2, epsilons=())
    together = run("distillation", [Arm(method, s) for method in distillation.METHODS], noise("mnist"))
    assert {label for label, r in together.items() if r.status == "ok"} == set(distillation.METHODS)
    for method in ("bdpk", "apd-online"):
        assert run("distillation", [Arm(method, s)], noise("mnist"))[method].metrics == together[method].metrics


def test_the_same_seed_gives_the_same_numbers():
    arm = Arm(
        "mmd-weight", replace(classification.with_mmd(classification.settings("quick", "mnist"), "weight"), epochs=2)
    )
    first, again, other = (run("classification", [arm], noise("mnist"), seed=s)["mmd-weight"] for s in (0, 0, 1))
    assert (first.metrics, first.curves) == (again.metrics, again.curves)
    assert first.metrics != other.metrics


def test_a_diverged_run_is_recorded_and_the_others_go_on(tmp_path):
    s = replace(classification.settings("quick", "mnist"), epochs=3)
    arms = [Arm("dnn", replace(s, lr=1e30), "wild"), Arm("dnn", s)]
    run("classification", arms, noise("mnist"), tmp_path)
    assert {r.label: r.status for r in read_records(tmp_path)} == {"dnn (wild)": "diverged", "dnn": "ok"}
    assert "1 diverged" in report.markdown(read_records(tmp_path))


def test_the_kl_to_a_uniform_prior_is_recorded_as_undefined_and_then_reused(tmp_path):
    reused = []
    for _ in range(2):
        options = {"methods": ["bbb-neuron"], "variants": ["U(-1, 1)"], "out": tmp_path}
        (record,) = reproduce("priors", **options, on_record=lambda record, old: reused.append(old))
    assert (record.status, record.metrics, reused) == ("undefined", {}, [False, True])
    assert "infinite" in record.note


def test_the_priors_are_those_of_the_published_table():
    assert set(published.table("mmd_table2").variant) == set(priors.PRIORS)
    assert classification.parse_prior("U(-0.2, 0.2)") == bnn.priors.Uniform(0.2)
    assert classification.parse_prior("SN(1, 0.1, 0.2)") == bnn.priors.ScaleMixture(1, 0.1, 0.2)
    assert published.value("classification", "mnist", "mmd-weight", "accuracy") == (98.84, 0.02)
    assert published.value("distillation", "mnist", "bdpk", "accuracy") == pytest.approx((98.63, 0.025 * math.sqrt(5)))


def test_differences_are_computed_from_the_settings():
    quick, paper = (classification.settings(scale, "mnist").values() for scale in ("quick", "paper"))
    assert {"epochs = 8 (paper: 20)", "network.channels = [8] (paper: [64])"} <= set(differences(quick, paper))
    assert differences(paper, paper) == []


def test_every_search_has_its_records():
    for name, search in tuning.searches().items():
        found = read_records(paths.TUNING / name)
        assert {r.label for r in found} == {str(arm) for arm in search.candidates()}


def winner(search, method, metric="nll", choose=min):
    found = [r for r in read_records(paths.TUNING / search) if (r.method, r.status) == (method, "ok")]
    return choose(found, key=lambda r: r.metrics[metric]).settings


@pytest.mark.parametrize("dataset", ["mnist", "cifar10"])
def test_the_dropout_rate_is_the_winner_of_its_search(dataset):
    rates = {arm.settings.dropout for arm in classification.arms("paper", dataset) if "dropout" in arm.method}
    assert rates == {winner(f"dropout-{dataset}", "mc-dropout", "accuracy", max)["dropout"]}


@pytest.mark.parametrize(
    ("search", "experiment", "dataset", "method", "names"),
    [
        ("students-lenet", "distillation", "cifar5", "sgd", ["sgd_lr"]),
        ("students-lenet", "distillation", "cifar5", "bdpk", ["gamma"]),
        *(("students-lenet", "distillation", "cifar5", m, ["student_lr"]) for m in ("bbb", "bdk", "v-bdk")),
        *(
            ("active-students-reduced", "active-learning", "mnist", m, ["student_lr", "gamma", "input_noise", "chain"])
            for m in ("bdk", "v-bdk", "bdpk")
        ),
    ],
)
def test_the_reduced_students_won_their_searches(search, experiment, dataset, method, names):
    (arm,) = runner.select(get_experiment(experiment), "reduced", dataset, [method], ["main"])
    best, ours = winner(search, method), arm.settings.values()
    assert [ours[name] for name in names] == [best[name] for name in names]


def test_the_reduced_chains_won_their_searches():
    lenet = distillation.settings("reduced", "cifar5").values()["chain"]
    assert winner("teacher-lenet", "sgld-spread")["chain"] | {"steps": lenet["steps"]} == lenet
    active = get_experiment("active-learning").arms("reduced", "mnist")[0].settings.values()["chain"]
    assert winner("active-teacher-reduced", "sgld-spread", "mean_accuracy", max)["chain"] == active


@pytest.mark.parametrize("dataset", ["mnist", "cifar10"])
def test_the_initial_weights_won_their_search(dataset):
    ours = classification.settings("paper", dataset).values()["network"]
    assert winner(f"start-{dataset}", "dnn", "accuracy", max)["network"] == ours


@pytest.mark.parametrize(("name", "variance"), [("he", 2 / 784), ("torch", 1 / (3 * 784))])
def test_the_variance_of_the_initial_weights(name, variance):
    net = networks.MLP.starting(name).build((1, 28, 28), 10, seed=0)
    assert net[2].weight.var().item() == pytest.approx(variance, rel=0.01)
    with pytest.raises(ValueError, match="initial_weights"):
        networks.MLP.starting("glorot")


@pytest.mark.parametrize("rows", [4, 16])
def test_the_lenets_chain_keeps_eta_times_n(monkeypatch, rows):
    s, seen = distillation.settings("quick", "svhn5"), []

    def teach(s, *_):
        seen.append(s.chain.lr * rows)
        raise bnn.DivergenceError(1)

    monkeypatch.setattr(distillation.teaching, "teach", teach)
    run("distillation", [Arm("evbe", s)], noise("svhn5", rows))
    assert seen == [pytest.approx(s.chain.lr * s.lr_rows)]


def test_a_chapter_does_not_average_records_of_other_settings(monkeypatch, record):
    (arm,) = runner.select(classification.EXPERIMENT, "paper", "mnist", ["mmd-weight"], ["main"])
    ours = replace(record, settings=arm.settings.values())
    monkeypatch.setattr(notebook, "read_records", lambda **_: [record, ours])
    monkeypatch.setattr(notebook, "say", lambda text: None)
    assert record.settings != ours.settings
    assert notebook.show_recorded("classification", "mnist", ["accuracy"]) == [ours]


@pytest.fixture
def record():
    """A real record of format version 1: mmd-weight on all of MNIST."""
    return records.read_record(FIXTURES / "record-v1.json")


def test_a_record_opens_whole(record, tmp_path):
    assert json.loads(record.write(tmp_path).read_text()) == json.loads((FIXTURES / "record-v1.json").read_text())


def rows_of(found):
    return list(csv.DictReader(io.StringIO(report.csv(found))))


def test_the_csv_gives_mean_sd_and_the_published_number(record):
    runs = [replace(record, seed=seed, metrics={"accuracy": value}) for seed, value in enumerate((97.0, 98.0, 99.0))]
    assert report.csv(runs) == (
        "experiment,dataset,scale,method,metric,mean,sd,seeds,published,published_sd,variant\n"
        "classification,mnist,paper,mmd-weight,accuracy,98,1,3,98.84,0.02,\n"
    )


@pytest.mark.parametrize("scale", SCALES)
def test_departures_are_reworded_only_for_the_present_settings(record, scale):
    arm = next(arm for arm in get_experiment("classification").arms(scale, "mnist") if str(arm) == record.label)
    present = replace(record, scale=scale, settings=arm.settings.values(), departures=["in other words"])
    assert f"The paper scale departs from the publication: {'; '.join(arm.settings.departures)}." in report.notes(
        [present]
    )
    other = replace(present, settings={**present.settings, "epochs": 1})
    assert "The paper scale departs from the publication: in other words." in report.notes([other])


def test_other_settings_or_data_are_never_averaged(record, tmp_path):
    record = replace(record, metrics={"accuracy": 90.0})
    longer = replace(record, settings=record.settings | {"epochs": 99})
    part = replace(record, data=record.data | {"subset": ["train"]})
    for each in (record, longer, part):
        each.write(tmp_path)
    shutil.copytree(tmp_path / "classification", tmp_path / "a copy")
    rows = rows_of(read_records(tmp_path))
    assert [row["seeds"] for row in rows] == ["1", "1", "1"]
    assert sorted((("subset" in row["variant"]), row["published"]) for row in rows) == [(False, "98.84")] * 2 + [
        (True, "")
    ]


def test_text_in_a_record_stays_text(record):
    odd = replace(record, variant="=1+1 | <img src=x>")
    assert rows_of([odd])[0]["variant"].startswith("'=")
    assert r"\| \<img src=x\>" in report.markdown([odd])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:100], "truncated"),
        (lambda text: "[]", "not a record"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "version 2"),
        (lambda text: text.replace('"metrics"', '"other"'), "'metrics' is missing"),
    ],
)
def test_a_bad_record_is_named(tmp_path, change, cause):
    (tmp_path / "bad.json").write_text(change((FIXTURES / "record-v1.json").read_text()))
    with pytest.raises(ValueError, match=f"bad.json.*{cause}"):
        read_records(tmp_path)


def test_conclusions_bind_only_at_the_default_scale_and_data(capsys):
    assert not Chapter("quick", "cpu", [0], "mnist", None, None).holds(False, "It rains.")
    assert Chapter("paper", "cpu", "0,1", "mnist", None, None).holds(False, "It rains.")
    assert Chapter("quick", "cpu", 0, "cifar10", None, None).holds(False, "It rains.")


def command(monkeypatch, line):
    monkeypatch.setattr(sys, "argv", ["bnn", *line.split()])
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    return stopped.value.code


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reproduce nothing", "unknown experiment 'nothing'"),
        ("reproduce classification --methods dnn,mdd", "unknown method 'mdd'"),
        ("reproduce classification --variant odd", "unknown variant 'odd'"),
        ("reproduce classification --scale huge", "unknown scale"),
        ("reproduce classification --dataset svhn5", "unknown dataset"),
        ("reproduce classification --device gpu", "unknown device 'gpu'"),
        ("reproduce classification --device cuda:99", "not available"),
        ("reproduce classification --seeds one", "seeds must be"),
        ("reproduce classification --seeds -1", "seeds must be"),
        ("reproduce classification --scale paper --data-dir .", "mnist is missing"),
        ("reproduce classification --out file/runs", "cannot write records"),
        ("reproduce regression --jobs 0", "jobs"),
        ("reproduce regression --executor pbs", "unknown executor"),
        ("reproduce regression --slurm partition=gpu", "need the executor slurm"),
        ("reproduce regression --executor slurm --slurm gpu", "KEY=VALUE"),
        ("reproduce regression --executor slurm --slurm partiton=gpu", "cannot submit"),
        ("sweep --stages 9", "unknown stage"),
        ("sweep --stages 4 --seeds 7", "seeds 0 to 2 only"),
        ("report --results absent", "no folder of records"),
        ("report --results .", "no records"),
        ("report --format xml", "unknown format"),
        ("tune nothing", "unknown search"),
        ("chapter 99", "unknown chapter"),
        ("chapter 1 -p sclae paper", "unknown parameter 'sclae'"),
        ("chapter 1 -p scale", "-p KEY VALUE"),
        ("chapter 1 -p device gpu", "unknown device"),
    ],
)
def test_a_mistake_is_reported_in_one_line(monkeypatch, tmp_path, line, cause):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    message = command(monkeypatch, line)
    assert cause in message
    assert "\n" not in message


def test_reproduce_then_report(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    assert not command(monkeypatch, "reproduce classification --methods mmd-weight --variant main --out runs")
    capsys.readouterr()
    assert not command(monkeypatch, "report --results runs --format csv")
    (row,) = (row for row in csv.DictReader(io.StringIO(capsys.readouterr().out)) if row["metric"] == "accuracy")
    assert float(row["mean"]) > 90
    assert row["published"] == ""  # the quick digits are a subset


def test_list_and_the_books_own_report(monkeypatch, capsys):
    assert not command(monkeypatch, "list")
    assert not command(monkeypatch, "report")
    printed = capsys.readouterr().out
    assert all(word in printed for word in (*EXPERIMENTS, "03-mmd", "98.84"))


def test_a_chapter_reruns_with_other_parameters(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert not command(monkeypatch, "chapter 1 -p seeds 5")
    (output,) = Path("runs").glob("01-*.ipynb")
    assert json.loads(output.read_text())["metadata"]["papermill"]["parameters"] == {"seeds": [5]}
