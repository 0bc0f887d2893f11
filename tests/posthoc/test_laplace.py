"""The Laplace approximation against closed forms, and against Jacobians taken the slow way."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn
from bnn_core._fast import trunk
from bnn_core.posthoc.laplace import fit_laplace, most_likely_precision

with bnn.seeded(0):
    X = torch.randn(40, 3, dtype=torch.float64)
    TARGETS = X @ torch.tensor([1.0, -2.0, 0.5]).double() + 0.3 + 0.5 * torch.randn(40).double()
    TOKENS = torch.randint(1, 9, (40, 5))
LABELS, PHI = X.argmax(1), torch.cat([X, torch.ones(40, 1)], 1)
VARIANTS = [{"weights": "all"}, {"structure": "full"}, {"structure": "kronecker"}]


def mlp(outputs=3, *tail):
    with bnn.seeded(1):
        return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(), nn.Linear(4, outputs), *tail).double()


def hessian(posterior):
    vectors = torch.kron(posterior.left.contiguous(), posterior.right.contiguous())
    return vectors * posterior.eigenvalues.flatten() @ vectors.T


def naive_jacobian(net, x, layer=None):
    """(rows, outputs, weights). A layer's bias is the last column of its weights."""
    outputs = bnn._support.calls.call(net.eval(), x)

    def row(f):
        if layer is None:
            found = torch.autograd.grad(f, list(net.parameters()), retain_graph=True, materialize_grads=True)
            return torch.cat([g.flatten() for g in found])
        found = torch.autograd.grad(f, list(layer.parameters()), retain_graph=True)
        return torch.column_stack(found).flatten()

    return outputs.detach(), torch.stack([row(f) for f in outputs.flatten()]).unflatten(0, outputs.shape)


def naive_hessian(net, x, likelihood, layer=None):
    outputs, jacobian = naive_jacobian(net, x, layer)
    return (jacobian.mT @ likelihood.curvature(outputs) @ jacobian).sum(0)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_it_is_exact_for_linear_regression(options):
    covariance = torch.linalg.inv(PHI.T @ PHI / 0.25 + 2 * torch.eye(4))
    mean = covariance @ PHI.T @ TARGETS / 0.25
    net = nn.Sequential(nn.Linear(3, 1), bnn.ConstantNoise(0.5)).double()
    net[0].weight.data, net[0].bias.data = mean[None, :3], mean[3:]
    posterior = fit_laplace(net, (X, TARGETS), likelihood="gaussian", prior_precision=2, batch_size=16, **options)
    assert_close(hessian(posterior), PHI.T @ PHI / 0.25)
    evidence = torch.distributions.MultivariateNormal(0 * TARGETS, PHI @ PHI.T / 2 + 0.25 * torch.eye(40))
    assert posterior.log_marginal_likelihood == pytest.approx(float(evidence.log_prob(TARGETS)))
    draws = bnn.predict(posterior, X[:4], 500, seed=0)
    root = torch.linalg.cholesky(PHI[:4] @ covariance @ PHI[:4].T)
    white = torch.linalg.solve(root, (draws[..., 0] - PHI[:4] @ mean).T)
    assert white.mean(1).abs().max() < 5 / math.sqrt(500)
    assert (white.cov() - torch.eye(4)).abs().max() < 5 * math.sqrt(2 / 500)
    assert (draws[..., 1] == net[1].log_sd).all()


class Scaled(nn.Module):
    def forward(self, outputs):
        return outputs.mul_(torch.tensor([3.0, 1.0])) + 1


@pytest.mark.parametrize(
    ("net", "y", "likelihood"),
    [
        (mlp(), LABELS, "categorical"),
        (mlp(1, nn.Flatten(0)), LABELS % 2, "categorical"),
        (mlp(3, nn.LogSoftmax(1)), LABELS, "categorical"),
        (mlp(2), TARGETS, "gaussian"),
        (mlp(1, bnn.ConstantNoise(learn=False), Scaled()).double(), TARGETS, "gaussian"),
    ],
)
@pytest.mark.parametrize("weights", ["last-layer", "all"])
def test_curvature_and_draws_match_the_naive_jacobian(net, y, likelihood, weights):
    posterior = fit_laplace(net, (X, y), likelihood=likelihood, weights=weights, batch_size=16)
    table = nn.Sequential(net, nn.Unflatten(0, (-1, 1))) if net(X).ndim == 1 else net
    layer = None if weights == "all" else net[3]
    assert_close(hessian(posterior), naive_hessian(table, X, bnn.likelihoods.resolve(likelihood), layer))
    outputs, jacobian = naive_jacobian(table, X, layer)
    with bnn.seeded(0), torch.no_grad():
        found = posterior.network(0, 1)(X)
    with bnn.seeded(0):
        noise = torch.randn(jacobian.shape[2], dtype=torch.float64)
    delta = posterior.left @ (noise / (posterior.eigenvalues[:, 0] + posterior.prior_precision).sqrt())
    assert_close(found, outputs + jacobian @ delta)


def test_kronecker_factors_are_exact_when_every_row_has_the_same_curvature():
    net = mlp(2, bnn.ConstantNoise(targets=2), nn.Identity()).double()
    net[4].log_sd.data = torch.tensor([-1.0, 0.5]).double()
    full, factored = (fit_laplace(net, (X, X[:, :2]), "gaussian", structure=s) for s in ("full", "kronecker"))
    assert_close(hessian(factored), hessian(full))
    assert factored.prior_precision == pytest.approx(full.prior_precision)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_the_most_likely_precision_has_the_highest_marginal_likelihood(options):
    posterior = fit_laplace(mlp(), (X, LABELS), **options)
    squared_norm = float(posterior.linearised.weights().square().sum())
    chosen = posterior.prior_precision = most_likely_precision(posterior.eigenvalues, squared_norm)
    best = posterior.log_marginal_likelihood
    for factor in (0.01, 0.99, 1.01, 100):
        posterior.prior_precision = chosen * factor
        assert posterior.log_marginal_likelihood < best


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_four_rows_do_not_overturn_the_trained_network(options):
    with bnn.seeded(0):
        net, y = nn.Linear(60, 2), torch.arange(400) % 2
        x = torch.randn(400, 60) + 0.4 * (y[:, None] - 0.5)
    bnn.fit(net, (x, y), epochs=20, optimizer=torch.optim.Adam(net.parameters(), 0.02), seed=0)
    posterior = fit_laplace(net, (x[:4], y[:4]), **options)
    assert (bnn.summarize(posterior, x, seed=0).probs.argmax(-1) != net(x).argmax(-1)).double().mean() < 0.03
    assert fit_laplace(net, (x[:4], y[:4]), prior_precision=0.01, **options).prior_precision == 0.01


def test_weights_of_zero_get_a_finite_posterior():
    blank = nn.Linear(3, 3)
    for weights in blank.parameters():
        nn.init.zeros_(weights)
    assert bnn.predict(fit_laplace(blank, (X[:2], LABELS[:2])), X).isfinite().all()


class Text(nn.Module):
    """Like a Hugging Face classifier. With `causal`, the head sees every token and the last unmasked one is read."""

    def __init__(self, causal=False, body=None):
        super().__init__()
        self.head, self.causal = nn.Linear(4, 3, bias=not causal), causal  # defined first, and called last
        self.embed, self.body = nn.Embedding(9, 4), body or nn.Linear(4, 4)

    def forward(self, input_ids=None, attention_mask=None):
        hidden = self.body(self.embed(input_ids))
        hidden = (hidden[0] if isinstance(hidden, tuple) else hidden).tanh()
        if self.causal:
            return SimpleNamespace(logits=self.head(hidden)[torch.arange(len(hidden)), attention_mask.sum(1) - 1])
        return SimpleNamespace(logits=self.head((hidden * attention_mask[..., None]).mean(1)))


@pytest.mark.parametrize(
    ("make", "weights"),
    [
        (Text, "last-layer"),
        (lambda: Text(causal=True), "last-layer"),
        (Text, "all"),
        (lambda: Text(body=nn.LSTM(4, 4, batch_first=True)), "all"),
        (lambda: Text(body=nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)), "all"),
    ],
)
def test_dict_batches_from_a_stream(make, weights):
    with bnn.seeded(0):
        net = make().double()
    x = {"attention_mask": (torch.arange(5) <= LABELS[:12, None]).long(), "input_ids": TOKENS[:12]}
    stream = bnn._support.batches.slices(x | {"labels": LABELS[:12], "index": torch.arange(12)}, 5)
    posterior = fit_laplace(net, stream, weights=weights)
    layer = None if weights == "all" else net.head
    assert_close(hessian(posterior), naive_hessian(net, x, bnn.likelihoods.categorical, layer))
    assert_close(bnn.predict(posterior, x, 3, 5, seed=0), bnn.predict(posterior, x, 3, seed=0))


def test_the_last_layer_may_be_called_by_keyword():
    net = mlp()[0]
    assert_close(hessian(fit_laplace(net, {"input": X, "labels": LABELS})), hessian(fit_laplace(net, (X, LABELS))))


def test_the_trained_network_is_unchanged():
    net = nn.Sequential(nn.BatchNorm1d(3), mlp()).double()
    before = copy.deepcopy(net.state_dict())
    for options in VARIANTS:
        posterior = fit_laplace(net, DataLoader(TensorDataset(X, LABELS), 13), **options)
        assert_close(hessian(posterior), hessian(fit_laplace(net, (X, LABELS), **options)))
    assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert all(m.training and not m._forward_hooks for m in net.modules())
    assert all(w.requires_grad and w.grad is None for w in net.parameters())


def test_all_draws_take_one_pass_of_the_body(monkeypatch):
    posterior, rows, x = fit_laplace(mlp(), (X, LABELS)), [], X.clone()
    posterior.net[0].register_forward_hook(lambda layer, inputs, _: rows.append(len(inputs[0])))
    found = bnn.predict(posterior, x, batch_size=16, seed=0)
    assert len(found) == 100 and rows == [16, 16, 8]
    interleaved = zip(bnn.draws(posterior, x, seed=0), bnn.draws(posterior, -x, seed=0), strict=True)
    assert_close(torch.stack([first for first, _ in interleaved]), found)
    next(bnn.draws(posterior, x))
    changed = bnn.predict(posterior, x.neg_(), seed=0)
    monkeypatch.setattr(trunk, "MAX_FEATURE_BYTES", 0)
    rows.clear()
    assert torch.equal(bnn.predict(posterior, -X, seed=0), changed) and len(rows) == 1 + 100


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_draws_have_gradients_by_the_inputs_and_work_in_inference_mode(options):
    posterior = fit_laplace(mlp(2, bnn.ConstantNoise(targets=2)).double(), (X, X[:, :2]), "gaussian", **options)
    with bnn.prediction.drawn(posterior, 0, [0, 1]) as network:
        assert torch.autograd.gradcheck(network, X[:2].clone().requires_grad_())
    with torch.inference_mode():
        found = bnn.predict(posterior, X.clone(), 3, seed=0)
    assert torch.equal(found, bnn.predict(copy.deepcopy(posterior), X, 3, seed=0))


def test_size_decides_the_structure_and_is_limited():
    def fit(inputs, **options):
        return fit_laplace(nn.Linear(inputs, 8), (torch.ones(2, inputs), LABELS[:2]), prior_precision=1, **options)

    assert (fit(10).structure, fit(128).structure) == ("full", "kronecker")
    with pytest.raises(ValueError, match="8,200 weights.*limit is 8,192.*last-layer"):
        fit(1024, weights="all")
    with pytest.raises(ValueError, match="side 8,193"):
        fit(8192)


@pytest.mark.parametrize(
    ("net", "data", "options", "message"),
    [
        (mlp(), (X, LABELS), {"weights": "last"}, "unknown weights"),
        (mlp(), (X, LABELS), {"weights": "all", "structure": "kronecker"}, "go with weights='last-layer'"),
        (mlp(), (X, LABELS), {"prior_precision": 0}, "prior_precision must be"),
        (mlp(), (X, LABELS), {"layer": "1"}, "must name an nn.Linear"),
        (mlp(), (X, TARGETS), {}, "likelihood='gaussian'"),
        (mlp(), (X / 0, LABELS), {}, "finite"),
        (mlp(), iter([]), {}, "no rows"),
        (mlp().requires_grad_(False), (X, LABELS), {"weights": "all"}, "no trainable"),
        (nn.BatchNorm1d(3).double(), (X, LABELS), {}, "no nn.Linear"),
        (nn.Sequential(*[nn.Linear(3, 3).double()] * 2), (X, LABELS), {}, "more than once"),
        (mlp(), (X[:, None], LABELS), {}, r"outputs \(rows, outputs\)"),
        (mlp(3, nn.Flatten()), (X.view(20, 2, 3), LABELS[:20]), {}, "several positions"),
        (mlp(3, nn.Softmax(1)), (X, LABELS), {}, "ends in Softmax"),
        (mlp(), (X, LABELS), {"likelihood": bnn.likelihoods.Categorical(ignore_index=2)}, "leave their rows out"),
        (bnn.to_bayesian(mlp()), (X, LABELS), {}, "already is a posterior"),
    ],
)
def test_bad_input(net, data, options, message):
    with pytest.raises(ValueError, match=message):
        fit_laplace(net, data, **options)
