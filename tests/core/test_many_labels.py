"""Several labels to a row, ignored labels and class weights, against torch's own losses and the flattened problem."""

import copy
import math

import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn
from torch.autograd.functional import hessian
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.likelihoods import Bernoulli, Categorical
from bnn_core.rejection import Coverage, Risk

WEIGHT = torch.tensor([0.5, 1.0, 3.0])


def problem(kind, rows=40):
    """A likelihood, logits that are three times too sharp, their targets, and the same as (labels, classes)."""
    torch.manual_seed(0)
    if kind == "multi-label":
        logits = 2 * torch.randn(rows, 3)
        y = logits.sigmoid().bernoulli().masked_fill(torch.rand(rows, 3) < 0.2, -1)
        return Bernoulli(ignore_index=-1), 3 * logits, y, (3 * logits[y >= 0][:, None], y[y >= 0].long())
    logits = 2 * torch.randn(rows, *((4, 5) if kind == "pixels" else (6,)), 3)
    ignore, class_dim = (255, 1) if kind == "pixels" else (-100, -1)
    y = torch.distributions.Categorical(logits=logits).sample().masked_fill(torch.rand(logits.shape[:-1]) < 0.2, ignore)
    flat = 3 * logits[y != ignore], y[y != ignore]
    y = y.byte() if kind == "pixels" else y
    return Categorical(class_dim=class_dim, ignore_index=ignore), 3 * logits.movedim(-1, class_dim), y, flat


each_kind = pytest.mark.parametrize("kind", ["multi-label", "tokens", "pixels"])


def test_a_rows_nll_is_the_weighted_sum_that_torch_gives():
    _, logits, y, _ = problem("pixels")
    expected = cross_entropy(logits, y.long(), WEIGHT, ignore_index=255, reduction="none")
    likelihood = Categorical(class_dim=1, ignore_index=255, weight=WEIGHT)
    assert_close(likelihood(logits, y), expected.sum((1, 2)))
    assert_close(likelihood(logits, y[:, None]), expected.sum((1, 2)))
    assert_close(likelihood(logits[..., 0, 0], y[:, 0, 0]), expected[:, 0, 0])
    mean = cross_entropy(logits, y.long(), WEIGHT, ignore_index=255).item()
    assert likelihood.scores(logits[None], y)["nll"] == pytest.approx(mean)
    assert bnn.assess(nn.Identity(), (logits, y), likelihood=likelihood).scores["model"]["nll"] == pytest.approx(mean)

    _, logits, y, _ = problem("multi-label")
    each = binary_cross_entropy_with_logits(logits, y, WEIGHT, pos_weight=WEIGHT + 1, reduction="none")
    assert_close(Bernoulli(ignore_index=-1, weight=WEIGHT, pos_weight=WEIGHT + 1)(logits, y), (each * (y >= 0)).sum(1))


@pytest.mark.parametrize("likelihood", [Bernoulli(), Bernoulli(pos_weight=WEIGHT), Categorical(weight=WEIGHT)])
def test_the_curvature_is_the_hessian_of_the_expected_nll(likelihood):
    outputs = problem("multi-label", 2)[1].double() / 3
    exact = hessian(lambda f: likelihood.cross_entropy(f, outputs).sum(), outputs)
    assert_close(likelihood.curvature(outputs), torch.einsum("rirj->rij", exact), atol=1e-6, rtol=1e-6)


@each_kind
def test_calibration_and_assessment_are_those_of_the_labels_in_a_line(kind, tmp_path):
    likelihood, logits, y, flat = problem(kind, 400)
    ours = bnn.Predictor(nn.Identity(), likelihood=likelihood, batch_size=64).calibrate((logits, y))
    theirs = bnn.Predictor(nn.Identity()).calibrate(flat)
    assert ours.temperature == pytest.approx(theirs.temperature) == pytest.approx(3, rel=0.2)
    assert bnn.assess(ours, (logits, y)).scores["model"] == pytest.approx(bnn.assess(theirs, flat).scores["model"])

    ours = bnn.Predictor(nn.Identity(), rule=Coverage(0.5), likelihood=likelihood)
    bnn.save(ours.calibrate((logits, y), temperature_share=0), tmp_path / "saved")
    loaded = bnn.load(tmp_path / "saved", nn.Identity())
    decisions = loaded.decide(logits)
    assert decisions.label.shape == y.shape and loaded.probs(logits).shape == logits.shape
    assert decisions.accepted[y != likelihood.ignore_index].sum() == math.ceil(len(flat[1]) / 2)
    assert decisions[0] == ours.decide(logits[:1])[0]


@each_kind
def test_it_trains_and_validates(kind):
    likelihood, logits, y, flat = problem(kind)
    model = bnn.to_bayesian(nn.Conv2d(3, 3, 1) if kind == "pixels" else nn.Linear(3, 3), 0.01)
    elbo, adam = (
        bnn.ELBO(bnn.priors.Normal(1), len(y), likelihood=likelihood),
        torch.optim.Adam(model.parameters(), 0.05),
    )
    history = bnn.fit(model, (logits, y), elbo, 40, optimizer=adam, validation=(logits, y), validation_samples=1)
    best = bnn.assess(nn.Identity(), flat).scores["model"]["accuracy"]
    assert history.validation_nll[-1] < history.validation_nll[0] and history.validation_accuracy[-1] > best - 0.05


def test_sequences_may_be_padded_batch_by_batch():
    likelihood, logits, y, _ = problem("tokens")
    y[:20, 3:], y[30:] = -100, -100
    ragged = [{"input": logits[a:b, :n], "labels": y[a:b, :n]} for a, b, n in ((0, 20, 3), (20, 30, 6), (30, 40, 2))]
    net = nn.Linear(3, 3)

    def answers(data):
        predictor = bnn.Predictor(net, rule=Coverage(0.5), likelihood=likelihood).calibrate(data)
        still = {"optimizer": lambda p: torch.optim.SGD(p, 0), "validation": data}
        history = bnn.fit(copy.deepcopy(net), data, bnn.NLL(likelihood), 1, **still)
        scores = bnn.assess(net, data, likelihood=likelihood).scores["model"]
        return [
            predictor.threshold,
            *history.validation_nll,
            *history.validation_accuracy,
            scores["nll"],
            scores["ece"],
        ]

    assert answers(ragged) == pytest.approx(answers((logits, y)), rel=1e-4)
    with pytest.raises(ValueError, match="pad them"):
        bnn.Predictor(net, likelihood=likelihood).decide(ragged)


def test_class_weights_count_in_the_temperature():
    logits, y = problem("tokens")[3]
    found = bnn.Predictor(nn.Identity(), likelihood=Categorical(weight=[1, 1, 3])).calibrate((logits, y)).temperature
    repeats = torch.tensor([1, 1, 3])[y]
    expected = bnn.calibration.fit_temperature(logits.repeat_interleave(repeats, 0), y.repeat_interleave(repeats))
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_guarantee_counts_rows_and_not_their_dependent_labels():
    likelihood, logits, y, _ = problem("pixels")
    with pytest.raises(ValueError, match="too few calibration rows.*got 40"):
        bnn.Predictor(nn.Identity(), rule=Risk(0.05), likelihood=likelihood).calibrate((logits, y), temperature_share=0)


def test_a_multi_label_decision_names_what_is_present():
    predictor = bnn.Predictor(nn.Identity(), likelihood="bernoulli", classes=["ash", "elm", "oak"])
    assert predictor.decide([[2.0, -1.0, 3.0], [-1.0, -1.0, -1.0]]).names == [["ash", "oak"], []]


@pytest.mark.parametrize(
    ("likelihood", "kind", "cause"),
    [
        (Categorical(ignore_index=255), "pixels", "class_dim=1"),
        (Categorical(class_dim=1), "pixels", "label 255 is out of range"),
        (Categorical(ignore_index=-100, weight=[1, 2]), "tokens", "2 entries for 3 classes"),
        (Bernoulli(), "multi-label", "ignore_index"),
    ],
)
def test_a_likelihood_that_does_not_fit_is_named(likelihood, kind, cause):
    with pytest.raises(ValueError, match=cause):
        likelihood(*problem(kind)[1:3])


def test_another_librarys_probabilities_get_our_scores():
    logits, y = problem("tokens")[3]
    model, unseen = bnn.to_bayesian(nn.Linear(3, 3), 0.5), logits / 9
    ours = bnn.assess({"ours": model}, (logits, y), unseen=unseen)
    probs, strange = (bnn.predict(model, x, seed=0).double().softmax(-1) for x in (logits, unseen))
    both = ours | bnn.assess_probabilities(probs.numpy(), y.tolist(), unseen=strange)
    scores = both.scores["model"]
    assert scores == pytest.approx(both.scores["ours"])
    assert scores["ece"] == pytest.approx(bnn.metrics.ece(probs.mean(0), y))
    assert bnn.assess_probabilities(probs[0], y).scores["model"]["nll"] == pytest.approx(log_loss(y, probs[0]))
    right = probs.mean(0).argmax(1) == y
    for name in ("expected_entropy", "mutual_information", "log_bcu"):
        here, there = (getattr(bnn.uncertainty, name)(p) for p in (probs, strange))
        assert scores[f"unseen_auroc_{name}"] == pytest.approx(bnn.metrics.auroc(here, there))
        assert scores[f"error_auroc_{name}"] == pytest.approx(bnn.metrics.auroc(here[right], here[~right]))
    assert "AUROC, unseen, by mutual information" in repr(both)
    with pytest.raises(ValueError, match="sum to 1.*logits"):
        bnn.assess_probabilities(logits, y)
