"""Each kind of bad input gets an error that names its cause."""

import math

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn
from bnn_core import active, distill, metrics, priors, rejection, uncertainty
from bnn_core.calibration import fit_temperature

X, Y = torch.linspace(0, 1, 24).view(6, 4), torch.arange(6) % 3
NAN, PROBS, PRIOR = X.where(X < 1, math.nan), X.softmax(1), priors.Normal(1)


def net(outputs=3):
    return nn.Linear(4, outputs)


def chain(*observers, **options):
    teacher = net()
    bnn.run_chain(teacher, (X, Y), bnn.SGLD(teacher.parameters(), 1e-3, 6), observers, steps=5, **options)


CASES = {
    "shape: probs without samples": (lambda: uncertainty.bcu(PROBS), "samples, rows, classes"),
    "shape: probs with samples": (lambda: metrics.ece(PROBS[None], Y), r"\(rows, classes\)"),
    "shape: too few labels": (lambda: metrics.accuracy(PROBS, Y[:5]), "5 labels for 6 rows"),
    "shape: unequal rows": (lambda: bnn.fit(net(), (X, Y[:5])), "same number of rows"),
    "shape: mmd dimensions": (lambda: bnn.mmd2(X, X[:, :2]), "dimensions"),
    "shape: one point": (lambda: bnn.mmd2(X[:1], X), "two points"),
    "shape: no log sd": (lambda: bnn.NLL("gaussian")(net(1), X, X[:, 0]), "mean, log sd"),
    "shape: targets": (lambda: bnn.NLL("gaussian")(net(2), X, X[:, :2]), "targets have shape"),
    "shape: correct": (lambda: metrics.risk_coverage(X[:, 0], Y), "True or False"),
    "empty: inputs": (lambda: bnn.predict(net(), X[:0]), "empty"),
    "empty: data": (lambda: bnn.fit(net(), (X[:0], Y[:0])), "empty"),
    "empty: probs": (lambda: metrics.nll(PROBS[:0], Y[:0]), "empty"),
    "empty: scores": (lambda: rejection.quartile_threshold(X[:0, 0]), "empty"),
    "labels: high": (lambda: bnn.fit(net(), (X, Y + 1)), "label 3 is out of range"),
    "labels: ignore index": (lambda: bnn.NLL()(net(), X, Y - 100), "label -100 is out of range"),
    "labels: metric": (lambda: metrics.brier(PROBS, Y + 2), "out of range"),
    "labels: single logit": (lambda: bnn.NLL()(net(1), X, Y.float()), "0 to 1"),
    "labels: floats": (lambda: bnn.NLL()(net(), X, X[:, 0]), "integers"),
    "labels: attack": (lambda: bnn.attacks.fgsm(net(), X, Y + 1), "out of range"),
    "labels: missing": (lambda: bnn.fit(net(), {"input": X}), "targets"),
    "nan: fit": (lambda: bnn.fit(net(), (NAN, Y)), "NaN"),
    "nan: loader": (lambda: bnn.fit(net(), DataLoader(TensorDataset(NAN, Y), 2)), "NaN"),
    "nan: predict": (lambda: bnn.predict(net(), NAN), "NaN"),
    "nan: logits": (lambda: bnn.probabilities(NAN), "NaN"),
    "nan: probs": (lambda: uncertainty.bcu(NAN.softmax(1)[None]), "NaN"),
    "nan: mmd": (lambda: bnn.mmd2(NAN, X), "NaN"),
    "nan: scores": (lambda: rejection.risk_threshold(NAN[:, 3], Y > 0), "NaN"),
    "nan: temperature": (lambda: fit_temperature(NAN, Y), "NaN"),
    "probabilities as logits": (lambda: fit_temperature(PROBS, Y), "must be logits"),
    "scale: normal": (lambda: priors.Normal(-1), "scale.*positive"),
    "scale: laplace": (lambda: priors.Laplace(0), "scale.*positive"),
    "scale: uniform": (lambda: priors.Uniform(math.nan), "scale.*positive"),
    "scale: mixture": (lambda: priors.ScaleMixture(1, -1), "scale2"),
    "scale: mixture weight": (lambda: priors.ScaleMixture(1, 1, 2), "pi"),
    "scale: sigma": (lambda: bnn.to_bayesian(net(), -1), "init_sigma"),
    "scale: bandwidth": (lambda: bnn.mmd.RBF((1, -1)), "bandwidth"),
    "scale: dropout": (lambda: bnn.MCDropout(1), "probability"),
    "scale: epsilon": (lambda: bnn.attacks.fgsm(net(), X, Y, -0.1), "epsilon"),
    "scale: pixels": (lambda: bnn.attacks.fgsm(net(), 255 * X, Y), "pixel units"),
    "scale: step": (lambda: bnn.SGLD(net().parameters(), -1, 6), "lr"),
    "scale: temperature": (lambda: bnn.SGLD(net().parameters(), 1, 6, temperature=-1), "temperature"),
    "scale: rows": (lambda: bnn.ELBO(PRIOR, 0), "num_data"),
    "scale: samples": (lambda: bnn.predict(net(), X, 0), "samples"),
    "unknown: posterior": (lambda: bnn.BayesianLinear(2, 2, posterior="x"), "unknown posterior"),
    "unknown: likelihood": (lambda: bnn.NLL("x"), "unknown likelihood"),
    "unknown: schedule": (lambda: bnn.ELBO(PRIOR, 6, schedule="x"), "unknown schedule"),
    "unknown: device": (lambda: bnn.fit(net(), (X, Y), device="x"), "unknown device"),
    "unknown: rule": (lambda: active.acquire(net(), X, 1, rule="x"), "unknown acquisition rule"),
    "unknown: submodule": (lambda: bnn.to_bayesian(net(), only="fc"), "no submodule 'fc'"),
    "nothing to convert": (lambda: bnn.to_bayesian(nn.ReLU()), "nothing to convert"),
    "lazy layer": (lambda: bnn.to_bayesian(nn.LazyLinear(2)), "lazy"),
    "plain model in the elbo": (lambda: bnn.ELBO(PRIOR, 6)(net(), X, Y), "no Bayesian layers"),
    "geometric without batch": (lambda: bnn.ELBO(PRIOR, 6, schedule="geometric")(net(), X, Y), "batch="),
    "batch counted from zero": (lambda: bnn.ELBO(PRIOR, 6, schedule="geometric")(net(), X, Y, batch=(0, 2)), "from 1"),
    "patience alone": (lambda: bnn.fit(net(), (X, Y), patience=2), "validation"),
    "foreign optimiser": (lambda: bnn.fit(net(), (X, Y), optimizer=torch.optim.SGD(net().parameters())), "none of"),
    "half-precision chain": (lambda: bnn.SGLD(net().bfloat16().parameters(), 1, 6), "half-precision"),
    "student shape: bdk": (lambda: chain(distill.BDK(net(4))), "shape.*teacher"),
    "student shape: v-bdk": (lambda: chain(distill.VBDK(bnn.to_bayesian(net(1)), 6)), "shape.*teacher"),
    "student shape: bdpk": (lambda: chain(distill.BDPK(bnn.to_bayesian(net(4)), 6)), "teacher's architecture"),
    "student shape: apd": (lambda: chain(distill.APD(net(4))), "shapes.*teacher"),
    "plain variational student": (lambda: distill.VBDK(net(), 6), "no Bayesian layers"),
    "burn-in: chain": (lambda: chain(burn_in=5), "burn-in"),
    "burn-in: bank": (lambda: chain(bnn.SampleBank(burn_in=5)), "burn-in"),
    "empty bank: predict": (lambda: bnn.predict(bnn.SampleBank(), X), "empty"),
    "empty bank: samples": (lambda: bnn.predict(bnn.SampleBank(), X, 3), "empty"),
    "empty bank: apd": (lambda: distill.APD(net()).fit(bnn.SampleBank(), 1), "empty"),
    "empty evbe": (lambda: distill.EVBE().model, "empty"),
    "empty average": (lambda: bnn.RunningAverage({"x": X})["x"], "empty"),
    "pool: request": (lambda: active.acquire(net(), X, 7), "7 rows from a pool of 6"),
    "pool: budget": (lambda: next(active.rounds(None, X, Y, [0], budget=7)), "pool of 6"),
    "pool: start": (lambda: active.balanced_start(Y, 4), "equally"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_cause(case):
    call, cause = CASES[case]
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("logits", [X, torch.tensor([[2.0, -1.0, 0.0]]).expand(6, -1)], ids=["positive", "sum-to-1"])
def test_logits_are_not_taken_for_probabilities(logits):
    for name in ("bcu", "log_bcu", "predictive_entropy", "expected_entropy", "mutual_information", "covariances"):
        with pytest.raises(ValueError, match="sum to 1.*logits"):
            getattr(uncertainty, name)(logits[None])
    for metric in (metrics.accuracy, metrics.nll, metrics.brier, metrics.ece):
        with pytest.raises(ValueError, match="sum to 1.*logits"):
            metric(logits, Y)


def test_wrong_types_are_named():
    with pytest.raises(TypeError, match="bnn.priors"):
        bnn.ELBO(0.1, 6)
    with pytest.raises(TypeError, match="DataLoader"):
        bnn.fit(net(), "rows.csv")
    with pytest.raises(TypeError, match="bnn.predict"):
        bnn.Ensemble([net()])(X)
