"""An interval or a bound on the risk is right, or it is refused with its cure."""

import copy
import pickle
import re
from pathlib import Path

import pytest
import torch
from problems import scores, trained
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn
from bnn_core._support import seen
from bnn_core.rejection import Coverage, Quartile, Risk

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")
README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(10))
def test_the_readmes_example_is_no_worse_for_calibrating(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", README, re.S) if "calibrate(" in code)
    with bnn.seeded(0):
        exec(example.replace("manual_seed(0)", f"manual_seed({seed})"), names := {})
    assert scores(names["predictor"], names["new"])["nll"] <= scores(names["model"], names["new"])["nll"]


def test_few_rows_seldom_move_the_temperature_of_a_calibrated_model():
    with bnn.seeded(0):
        logits = 3 * torch.randn(100, 60, 5)
        labels = torch.distributions.Categorical(logits=logits).sample()
    assert sum(bnn.calibration.fit_temperature(*pair) != 1 for pair in zip(logits, labels, strict=True)) < 10


def test_an_overfitted_regression_has_no_interval_until_it_has_a_right_one():
    net, train, (x, y) = trained("diabetes", 1500)
    regressor = bnn.Regressor(bnn.fit_laplace(net, train, keep_noise=True), coverage=0.9)
    assert "interval_coverage" not in scores(regressor, (x, y))
    assert scores(regressor.calibrate((x[:100], y[:100])), (x[100:], y[100:]))["interval_coverage"] > 0.78


@pytest.mark.parametrize("loader", [False, True])
def test_training_rows_are_refused_also_among_others(loader):
    net, (x, y), (new_x, new_y) = trained("digits")
    net = pickle.loads(pickle.dumps(net))
    bnn.fit(net, DataLoader(TensorDataset(x, y), 64, shuffle=True) if loader else (x.numpy(), y.numpy()), epochs=2)
    predictor = bnn.Predictor(bnn.to_bayesian(net), rule=Risk(0.05))
    for rows in ((x.double().flip(0), y.flip(0)), (torch.cat([x[:150], new_x]), torch.cat([y[:150], new_y]))):
        with pytest.raises(ValueError, match="held out of training"):
            predictor.calibrate(rows)
    assert predictor.calibrate((new_x, new_y)).threshold > 0
    net, train, _ = trained("cars")
    with pytest.raises(ValueError, match="held out of training"):
        bnn.Regressor(net).calibrate(train)


@pytest.mark.parametrize("columns", [2, 6, 8, 10, 12])
def test_a_tables_own_duplicates_are_no_training_rows(columns):
    with bnn.seeded(columns):
        x = torch.randint(2, (900, columns)).float()
        y = (x.mean(1) + 0.2 * torch.randn(900) > 0.5).long()
        bnn.fit(net := nn.Linear(columns, 2), (x[:600], y[:600]), epochs=2)
    assert bnn.Predictor(net).calibrate((x[600:], y[600:])).grounds


def test_nothing_that_is_saved_identifies_a_training_row(tmp_path):
    net, train, held = trained("digits")
    bnn.save(bnn.Predictor(net).calibrate(held), tmp_path / "saved")
    marks = seen.hashes(*train)
    for content in ((tmp_path / "saved").read_bytes(), pickle.dumps(net)):
        assert len(content) < bnn.stored_bytes(net) * 2 + 4000
        assert not any(mark.tobytes() in content or str(mark).encode() in content for mark in marks[:20])


CHANGES = {
    "training": lambda served, train: bnn.fit(served.model, train, steps=1),
    "data": lambda served, train: next(served.model.parameters()).data.mul_(1.01),
    "seed": lambda served, train: setattr(served, "seed", 5),
    "measure": lambda served, train: setattr(served, "measure", "bcu"),
    "rule": lambda served, train: setattr(served, "rule", Risk(0.1)),
    "coverage": lambda served, train: setattr(served, "coverage", 0.5),
}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [("digits", c) for c in CHANGES if c != "coverage"] + [("cars", c) for c in ("training", "seed", "coverage")],
)
def test_a_change_ends_the_promise_until_the_next_calibration(name, change, loaded, tmp_path):
    net, train, held = trained(name)
    served = (bnn.Predictor(net, rule=Risk(0.05)) if name == "digits" else bnn.Regressor(net)).calibrate(held)
    bnn.save(served, tmp_path / "saved")
    served = bnn.load(tmp_path / "saved", net) if loaded else copy.deepcopy(served)
    served.predict(held[0])
    CHANGES[change](served, train)
    for call in (
        lambda: served.predict(held[0]),
        lambda: scores(served, held),
        lambda: bnn.save(served, tmp_path / "x"),
    ):
        with pytest.raises(ValueError, match="changed since.*calibrate again"):
            call()
    assert len(served.calibrate(held).predict(held[0])[0])


@pytest.mark.parametrize("rule", [Coverage(0.5), Quartile()])
def test_a_measure_that_ranks_nothing_is_refused(rule):
    net, _, held = trained("digits")
    with pytest.raises(ValueError, match="cannot rank.*predictive_entropy"):
        bnn.Predictor(net, rule=rule, measure="mutual_information").calibrate(held)


def test_a_labelled_sample_shows_a_shift_that_the_share_answered_hides():
    """Chapter 11's advice."""
    net, _, (x, y) = trained("digits")
    predictor = bnn.Predictor(net, rule=Risk(0.05)).calibrate((x[:600], y[:600]))
    turned = x[600:].view(-1, 8, 8).rot90(1, (1, 2)).flatten(1)
    found = scores(predictor, (turned[:100], y[600:700]))
    assert found["accepted"] > 0.5 and found["accepted_error"] > 0.5
