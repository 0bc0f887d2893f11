"""Ordinary mistakes, and ordinary but unusual inputs: each gets the right value, or an error that names its cause."""

import copy
import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import bnn_core as bnn
from bnn_core.prediction import IdenticalDrawsWarning
from bnn_core.rejection import Coverage

X = torch.randn(60, 5, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Then(nn.Module):
    """A user's class, which applies a function to a layer's outputs."""

    def __init__(self, function, outputs=3):
        super().__init__()
        self.layer, self.function = nn.Linear(5, outputs), function

    def forward(self, features):
        return self.function(self.layer(features))


def convolutional(*tail):
    return nn.Sequential(nn.Conv2d(3, 3, 3), nn.AdaptiveAvgPool2d(1), *tail)


ONE_ROW = {
    "dense": (lambda: nn.Linear(5, 10), (5,)),
    "as many classes as features": (lambda: nn.Linear(5, 5), (5,)),
    "more features than a batch has rows": (lambda: nn.Linear(784, 10), (784,)),
    "bayesian head": (lambda: bnn.to_bayesian(nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5)), only="1"), (5,)),
    "normalised": (lambda: nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3)), (5,)),
    "standardised": (lambda: bnn.standardised(nn.Linear(5, 3), X), (5,)),
    "flattened image": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 3)), (4, 4)),
    "image": (lambda: convolutional(nn.Flatten(), nn.Linear(3, 2)), (3, 8, 8)),
}


@pytest.mark.parametrize("case", ONE_ROW)
def test_a_row_without_its_batch_dimension_is_refused(case):
    predictor, row = bnn.Predictor(ONE_ROW[case][0]()), torch.randn(ONE_ROW[case][1])
    with pytest.raises(ValueError, match=r"x\[None\]"):
        predictor.decide(row)
    assert len(predictor.decide(row[None])) == 1


def test_a_model_may_squeeze_a_last_batch_of_one_row():
    net = Then(torch.squeeze)
    assert_close(bnn.predict(net, X[:5], batch_size=4)[0], net(X[:5]))


def test_a_regression_is_not_taken_for_a_classifier():
    net = nn.Sequential(nn.Linear(5, 1), bnn.ConstantNoise())
    for model in (net, bnn.Ensemble([net]), bnn.standardised(nn.Linear(5, 2), (X, X[:, 0]))):
        for call in (bnn.Predictor(model).decide, lambda x, model=model: bnn.summarize(model, x)):
            with pytest.raises(ValueError, match="Regressor"):
                call(X)
    with pytest.raises(ValueError, match="Regressor.*gaussian"):
        bnn.fit(net, (X, Y % 2), bnn.NLL("categorical"))


def test_a_regression_needs_no_second_word_for_it():
    net, data = nn.Sequential(nn.Linear(5, 1), bnn.ConstantNoise()), (X, X[:, 0])
    said, unsaid = (
        bnn.fit(copy.deepcopy(net), data, objective, 2, seed=0) for objective in (bnn.NLL("gaussian"), None)
    )
    assert said == unsaid
    assert bnn.assess(net, data).scores == bnn.assess(net, data, likelihood="gaussian").scores


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_multi_hot_targets_need_the_bernoulli_likelihood(dtype):
    perfect, data = nn.Identity(), (10 * X.sign(), (X > 0).to(dtype))
    for call in (bnn.assess, lambda net, data: bnn.Predictor(net).calibrate(data), lambda m, d: bnn.NLL()(m, *d)):
        with pytest.raises(ValueError, match='"bernoulli"'):
            call(perfect, data)
    assert bnn.assess(perfect, data, likelihood="bernoulli").scores["model"]["accuracy"] == 1


def test_the_dimension_of_the_classes_is_asked_for():
    outputs = torch.randn(2, 3, 4, 5, 6)
    assert_close(bnn.probabilities(outputs, class_dim=2), outputs.softmax(2))
    with pytest.raises(ValueError, match="class_dim"):
        bnn.probabilities(outputs)
    for call in (bnn.summarize, lambda net, x: bnn.Predictor(net).decide(x)):
        with pytest.raises(ValueError, match="class_dim"):
            call(nn.Identity(), outputs[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(5, 3), nn.Softmax(1)),
        lambda: nn.Sequential(nn.Linear(5, 1), nn.Sigmoid()),
        lambda: Then(lambda z: z.softmax(1)),
        lambda: Then(lambda z: torch.sigmoid(z).squeeze(1), 1),
        lambda: bnn.to_bayesian(Then(lambda z: z.sigmoid(), 1)),
    ],
    ids=["softmax", "sigmoid", "function", "hidden sigmoid", "bayesian"],
)
def test_probabilities_are_not_taken_for_logits(make):
    net, data = make(), (X, Y % 2)
    calls = bnn.assess, lambda m, d: bnn.fit(m, d, epochs=1, validation=d), lambda m, d: bnn.summarize(m, d[0])
    for call in (*calls, lambda m, d: bnn.Predictor(m).decide(d[0])):
        with pytest.raises(ValueError, match="must (be|give) logits"):
            call(net, data)


def test_logits_between_0_and_1_and_log_probabilities_are_logits():
    gated = Then(lambda z: z.sigmoid() / 2)
    assert_close(bnn.Predictor(gated).probs(X), gated(X).softmax(1))
    net = Then(lambda z: z.log_softmax(1))
    assert_close(bnn.Predictor(net).probs(X), net(X).exp())


def test_a_reduced_loss_trains_but_is_refused_where_rows_are_needed():
    net, loss, steps = nn.Linear(5, 3), nn.CrossEntropyLoss(), []
    assert_close(bnn.NLL(loss)(net, X, Y), bnn.NLL()(net, X, Y))
    for call in (
        lambda: bnn.fit(net, (X, Y), bnn.NLL(loss), validation=(X, Y), on_step=steps.append),
        lambda: bnn.assess(net, (X, Y), likelihood=lambda outputs, y: loss(outputs, y)),
        lambda: bnn.NLL(nn.CrossEntropyLoss(reduction="sum")),
    ):
        with pytest.raises(ValueError, match='reduction="none"'):
            call()
    assert not steps
    history = bnn.fit(net, (X, Y), bnn.NLL(nn.CrossEntropyLoss(reduction="none")), 1, validation=(X, Y))
    assert history.validation_nll == [pytest.approx(loss(net(X), Y).item())]


def test_draws_of_ordinary_dropout_draw_a_warning():
    net = nn.Sequential(nn.Dropout(), nn.Linear(5, 3))
    for call in (lambda: bnn.predict(net, X, samples=5), lambda: bnn.Predictor(net, 5).decide(X)):
        with pytest.warns(IdenticalDrawsWarning, match="to_mc_dropout"):
            call()
    with warnings.catch_warnings(action="error"):
        bnn.predict(net, X)
        assert len(bnn.predict(bnn.to_mc_dropout(net), X, samples=5, seed=0).unique(dim=0)) > 1


@pytest.mark.parametrize("whole", [False, True], ids=["one part in eval", "all in eval"])
def test_fit_keeps_a_mode_that_the_user_chose(whole):
    net = nn.Sequential(nn.BatchNorm1d(5).eval(), nn.Linear(5, 3), nn.BatchNorm1d(3))
    bnn.fit(net.eval() if whole else net, (X, Y), epochs=1)
    assert (bool(net[0].running_mean.any()), bool(net[2].running_mean.any())) == (whole, True)


@pytest.mark.filterwarnings("ignore:no row is misclassified")
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, lambda words: pd.DataFrame({"y": words})])
def test_labels_may_be_the_names_of_the_classes(form):
    net, classes = nn.Linear(5, 3), ["oak", "ash", "elm"]
    words = form([classes[label] for label in Y])
    ours, theirs = (bnn.Predictor(net, rule=Coverage(), classes=classes).calibrate((X, y)) for y in (words, Y))
    assert (ours.temperature, ours.threshold) == (theirs.temperature, theirs.threshold)
    assert bnn.assess(ours, (X, words)).scores == bnn.assess(ours, (X, Y)).scores
    with pytest.raises(ValueError, match=r"\['elm'\] are not among"):
        bnn.Predictor(net, classes=["oak", "ash", "yew"]).calibrate((X, words))
    with pytest.raises(ValueError, match="text.*classes="):
        bnn.fit(net, (X, words))


@pytest.mark.parametrize("classes", [{1: "POS", 0: "NEG"}, {"0": "NEG", "1": "POS"}, {"POS": 1, "NEG": 0}], ids=str)
def test_a_mapping_of_classes_gives_its_names(classes):
    assert bnn.Predictor(nn.Identity(), classes=classes).decide([[2.0, 0.0], [0.0, 2.0]]).names == ["NEG", "POS"]


class Rows(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize("length", [{"steps": 5}, {"epochs": 2}], ids=str)
def test_a_loader_with_no_length_trains_as_one_with_a_length(length):
    net, found = nn.Linear(5, 3), []
    for data in (DataLoader(TensorDataset(X, Y), 16), DataLoader(Rows(), 16), Rows()):
        found.append(bnn.fit(copy.deepcopy(net), data, batch_size=16, seed=0, **length))
    assert found[0] == found[1] == found[2]


def test_an_endless_stream_trains_and_a_spent_one_is_named():
    assert bnn.fit(nn.Linear(5, 3), itertools.repeat((X, Y)), steps=3).steps == 3
    with pytest.raises(ValueError, match="epoch 2.*used up"):
        bnn.fit(nn.Linear(5, 3), iter([(X, Y)]), epochs=2)


@pytest.mark.parametrize("loader", [False, True])
def test_a_last_batch_of_one_row_trains_with_batch_norm(loader):
    net, data = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), (X[:9], Y[:9])
    data = DataLoader(TensorDataset(*data), 8) if loader else data
    history = bnn.fit(net, data, epochs=2, batch_size=8, even_batches=False)
    assert (history.steps, net[1].num_batches_tracked) == (4, 2)
    assert net[1].training and not net[1]._forward_pre_hooks


def test_a_parallel_model_takes_a_dict():
    net = Then(lambda z: z)
    assert_close(bnn.predict(nn.DataParallel(net), {"features": X, "id": Y})[0], net(X))


def test_the_error_says_how_to_pick_one_of_several_outputs():
    net = Then(lambda z: (z, z.sum()))
    with pytest.raises(TypeError, match="register_forward_hook"):
        bnn.predict(net, X)
    net.register_forward_hook(lambda module, inputs, outputs: outputs[0])
    model = bnn.to_bayesian(net)
    with bnn.posterior_mean(model):
        assert_close(bnn.predict(model, X, 1)[0], net.layer(X))


def test_integers_that_are_indices_or_bytes_stay_integers():
    text = nn.Sequential(nn.Embedding(9, 5), nn.Linear(5, 2), nn.Flatten())
    ids = torch.randint(9, (4, 5))
    assert_close(bnn.predict(text, ids.numpy())[0], text(ids))
    with pytest.raises(RuntimeError, match="type"):  # as floats from 0 to 255 they would give a wrong answer
        bnn.predict(convolutional(nn.Flatten()), torch.ones(2, 3, 8, 8, dtype=torch.uint8))


@pytest.mark.parametrize(("x", "y"), [(1000 * X, X[:, 0]), (X, 40 + X[:, 0]), (X, X[:, 0] / 1e4)], ids=list("xyz"))
def test_scales_far_from_one_are_refused(x, y):
    net, objective = nn.Sequential(nn.Linear(5, 1), bnn.ConstantNoise()), bnn.NLL("gaussian")
    with pytest.raises(ValueError, match="standardised"):
        bnn.fit(net, (x, y), objective, 1)
    with warnings.catch_warnings(action="error"):
        bnn.fit(bnn.standardised(net, (x, y)), (x, y), objective, 1)
        bnn.fit(net, (X, X[:, 0]), objective, 1)


def test_a_runaway_that_stays_finite_is_a_divergence_and_a_spike_is_not():
    net = nn.Sequential(nn.Linear(5, 20), nn.ReLU(), nn.Linear(20, 3))
    with pytest.raises(bnn.DivergenceError, match="the loss"):
        bnn.run_chain(
            net,
            (X, Y.flip(0)),
            bnn.SGLD(net.parameters(), 10.0, None, 0.1),
            steps=1000,
            batch_size=20,
            seed=0,
            check=False,
        )
    assert all(p.isfinite().all() for p in net.parameters())
    heights = itertools.cycle([1.0] + [1e9] * 10)
    history = bnn.fit(nn.Linear(5, 3), (X, Y), lambda m, x, y, batch: 0 * m(x).sum() + next(heights), steps=40)
    assert history.steps == 40


def test_a_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    bnn.save(net := nn.Linear(5, 3), "~/m.safetensors")
    assert [path.name for path in tmp_path.rglob("*")] == ["home", "m.safetensors"]
    assert_close(bnn.load("~/m.safetensors", nn.Linear(5, 3)).weight, net.weight)
