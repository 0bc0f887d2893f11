import math
from dataclasses import replace

import pytest
import torch
from common import noise, run

import bnn_core as bnn
from bnn_core.evidence import published, report
from bnn_core.experiments import (
    EXPERIMENTS,
    classification,
    distillation,
    get_experiment,
    networks,
    priors,
    read_records,
    reproduce,
)
from bnn_core.harness import runner
from bnn_core.harness.protocol import SCALES, Arm, differences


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


def test_the_long_chain_scores_its_average_as_it_grows_and_thins_its_students(monkeypatch):
    def short(s):
        network, chain = replace(s.network, dense=(4,)), replace(s.chain, steps=202, burn_in=2)
        return replace(s, network=network, chain=chain, samples=3, apd_steps=2, apd_batch_size=2, epsilons=(0.1,))

    arms = runner.select(distillation.EXPERIMENT, "quick", "mnist", variants=["long chain"])
    assert len({distillation.shared(arm) for arm in arms}) == 1
    steps, loss = [], bnn.distill.BDPK.loss
    monkeypatch.setattr(bnn.distill.BDPK, "loss", lambda self, *batch: steps.append(self) or loss(self, *batch))
    found = run("distillation", [replace(arm, settings=short(arm.settings)) for arm in arms], noise("mnist"))
    assert {r.status for r in found.values()} == {"ok"}
    assert len(steps) == steps[0].scheduler.T_max == 100
    average = found["sgld-all (long chain)"]
    assert average.curves["length"]["steps"] == [10, 20, 40, 80, 160, 200]
    assert average.curves["length"]["nll"][-1] == pytest.approx(average.metrics["nll"], rel=1e-5)
    assert average.metrics["r_hat"] > 0.9 and average.metrics["samples"] == 20
    assert 0 < found["apd-offline (long chain)"].metrics["spread_over_chain"] < 0.5  # two steps teach it nothing
    attacked = found["sgld-100 (long chain)"].metrics
    assert attacked["zero_gradient_percent_fgsm"] <= attacked["zero_gradient_entries_percent_fgsm"]


@pytest.mark.parametrize("scale", ["quick", "paper"])
def test_the_noisy_control_has_the_steps_and_settings_of_bbb_and_no_chain(scale):
    arms = {str(arm): arm.settings for arm in distillation.arms(scale, "mnist")}
    plain, noisy = arms["bbb (long chain)"], arms["bbb (long chain noisy inputs)"]
    assert distillation.teaching.alone("bbb", noisy) and noisy.chain.kept == plain.chain.kept // plain.thin
    assert replace(noisy, chain=plain.chain, thin=plain.thin, followed=True, bbb_input_noise=0.0) == plain
    assert noisy.bbb_input_noise == arms["v-bdk (long chain)"].input_noise


def test_the_noisy_control_trains_on_fresh_noise_of_the_stated_size(monkeypatch):
    (arm,) = runner.select(distillation.EXPERIMENT, "quick", "mnist", variants=["long chain noisy inputs"])
    s = replace(arm.settings, chain=replace(arm.settings.chain, steps=4, burn_in=2), samples=3, epsilons=())
    seen, call = [], bnn.ELBO.__call__
    monkeypatch.setattr(bnn.ELBO, "__call__", lambda f, net, x, *y, **k: seen.append(x) or call(f, net, x, *y, **k))
    for sd in (0.0, 0.1):  # the same seed, and so the same batches
        run("distillation", [replace(arm, settings=replace(s, bbb_input_noise=sd))], noise("mnist"))
    first, second = seen[2] - seen[0], seen[3] - seen[1]
    assert float(first.std()) == pytest.approx(0.1, rel=0.05) == float(second.std())
    assert abs(float((first * second).mean())) < 0.001


@pytest.mark.parametrize(("scale", "rates"), [("paper", [1e-3, 1e-4]), ("quick", [1e-4, 1e-5])])
def test_the_slow_gan_differs_from_offline_apd_in_its_learning_rate_alone(scale, rates):
    arms = {str(arm): arm.settings for arm in distillation.arms(scale, "mnist")}
    fast, slow = arms["apd-offline (long chain)"], arms["apd-offline (long chain slow GAN)"]
    assert replace(slow, apd_lr=rates[0]) == fast
    gans = [distillation.teaching._gan(torch.nn.Linear(2, 2), s, 0) for s in (fast, slow)]
    assert [gan._generator_adam.param_groups[0]["lr"] for gan in gans] == rates


def test_the_long_chains_bbb_takes_the_students_steps_and_owes_nothing_to_the_teacher(monkeypatch):
    def scores(temperature):
        arms = runner.select(distillation.EXPERIMENT, "quick", "mnist", ["bbb", "v-bdk"], ["long chain"])
        chain = replace(arms[0].settings.chain, steps=22, burn_in=2, warmup=0, temperature=temperature)
        arms = [replace(arm, settings=replace(arm.settings, chain=chain, samples=3, epsilons=())) for arm in arms]
        return {r.method: r.metrics["nll"] for r in run("distillation", arms, noise("mnist")).values()}

    steps, loss = [], distillation.teaching.Untaught.loss
    monkeypatch.setattr(distillation.teaching.Untaught, "loss", lambda *given: steps.append(1) or loss(*given))
    warm, cold = scores(1.0), scores(0.01)
    assert warm["bbb"] == cold["bbb"] and warm["v-bdk"] != cold["v-bdk"] and len(steps) == 2 * 10
