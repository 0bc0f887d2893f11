"""`to_bayesian` keeps what a network computes, and says what it left alone."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.convert import DeterministicLayersWarning
from bnn_core.posteriors import gaussians

seeded_examples = settings(derandomize=True, database=None, deadline=None, max_examples=40)
dtypes = st.sampled_from([torch.float32, torch.float64, torch.bfloat16])
kinds = st.sampled_from(["weight", "neuron"])


def assert_faithful(net, x, **options):
    before, types = copy.deepcopy(net.state_dict()), [type(m) for m in net.modules()]
    model = bnn.to_bayesian(net, 0.1, **options)
    with bnn.posterior_mean(model):
        assert_close(model(x), net(x))
    sampled = model(x)
    assert (sampled.shape, sampled.dtype) == (net(x).shape, net(x).dtype)
    sampled.sum().backward()
    assert all(q.rho.grad is not None for q in gaussians(model))
    assert all(p.grad is None for p in net.parameters())
    assert {p.data_ptr() for p in net.parameters()}.isdisjoint(p.data_ptr() for p in model.parameters())
    assert [type(m) for m in net.modules()] == types
    assert_close(net.state_dict(), before, atol=0, rtol=0)
    return model


def test_conversion_keeps_settings_and_weights():
    assert_faithful(nn.Conv2d(2, 3, (3, 1), stride=(2, 1)), torch.randn(2, 2, 7, 5))


@seeded_examples
@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.booleans(), dtypes, kinds, st.booleans())
def test_linear_layers_of_any_shape_and_dtype(sizes, bias, dtype, posterior, local):
    torch.manual_seed(0)
    net = nn.Linear(sizes[-2], sizes[-1], bias, dtype=dtype)
    assert_faithful(net, torch.randn(sizes[:-1], dtype=dtype), posterior=posterior, local=local)


@seeded_examples
@given(st.data(), st.integers(1, 3), st.integers(1, 2), st.booleans(), dtypes, kinds)
def test_convolutions_with_any_settings(data, dims, groups, bias, dtype, posterior):
    def each(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * dims))

    torch.manual_seed(0)
    mode = data.draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"]))
    arguments = (2 * groups, 3 * groups, each(1, 3), each(1, 2), each(0, 2), each(1, 2), groups, bias, mode)
    net = getattr(nn, f"Conv{dims}d")(*arguments, dtype=dtype)
    x = torch.randn(2, 2 * groups, *[6] * dims, dtype=dtype)
    model = assert_faithful(net, x, posterior=posterior)
    direct = getattr(bnn, f"BayesianConv{dims}d")(*arguments, dtype=dtype, posterior=posterior)
    direct.load_state_dict(model.state_dict())
    with bnn.posterior_mean(direct):
        assert_close(direct(x), net(x))


class Difference(nn.Module):
    def __init__(self, tie):
        super().__init__()
        self.a, self.b = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
        if tie == "layer":
            self.b = self.a
        else:
            self.b.weight = self.a.weight

    def forward(self, x):
        return self.a(x) - self.b(x)


@pytest.mark.parametrize("tie", ["layer", "weight"])
@pytest.mark.parametrize("options", [{}, {"only": "b"}, {"local": True}], ids=str)
def test_shared_layers_and_tied_weights_take_one_draw_and_one_kl(tie, options):
    model = copy.deepcopy(bnn.to_bayesian(Difference(tie), 1.0, **options))
    (q,) = gaussians(model)
    assert bnn.kl_divergence(model, bnn.priors.Normal(1)).item() == pytest.approx(q.mu.square().sum().item() / 2, 1e-4)
    assert not bnn.predict(model, torch.ones(2, 3), 2).any()
    assert not model(torch.ones(2, 3)).any()


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(5, 4), nn.LSTM(4, 4, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.head = nn.Linear(4, 5)

    def forward(self, tokens):
        return self.head(self.encoder(self.lstm(self.embedding(tokens))[0]).mean(1))


@pytest.mark.parametrize("training", [True, False])
def test_conversion_lists_the_layers_it_skips_and_still_runs(training):
    torch.manual_seed(0)
    net, x = Sequence().train(training), torch.randint(5, (6, 3))
    with pytest.warns(DeterministicLayersWarning, match="Embedding.*LSTM.*MultiheadAttention"):
        model = assert_faithful(net, x)
    assert all(module.training == training for module in model.modules())
    converted = ("linear1", "linear2", "out_proj", "head")
    left = {name for name, _ in net.named_parameters() if name.split(".")[-2] not in converted}
    assert set(bnn.deterministic_parts(model)) == left
    bnn.fit(model, (x, x[:, 0]), bnn.ELBO(bnn.priors.Normal(1), 6), epochs=2)
    assert_close(bnn.predict(model, x, 3, 2, seed=0), bnn.predict(model, x, 3, seed=0))


def test_attentions_inference_fast_path_sees_the_draw():
    torch.manual_seed(0)
    net = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    with pytest.warns(DeterministicLayersWarning):
        model = bnn.to_bayesian(nn.Sequential(net), 0.1, only="0.self_attn")
    assert bnn.predict(model, torch.randn(2, 3, 4), 10).std(0).min() > 1e-4


def normalised():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Sequential(nn.Linear(4, 2))), torch.randn(8, 3)


def test_batch_norm_keeps_its_statistics_and_frozen_parts_stay_frozen():
    net, x = normalised()
    net(x + 5)
    net[0].requires_grad_(False)
    model = assert_faithful(net.eval(), x)
    assert type(model[0]) is nn.Linear and bnn.deterministic_parts(model)["0.weight"] == "frozen"
    bnn.fit(model, (x, torch.arange(8) % 2), bnn.ELBO(bnn.priors.Normal(1), 8), epochs=2)
    assert torch.equal(model[0].weight, net[0].weight)


@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_a_half_frozen_layer_converts_its_other_half(frozen):
    net = nn.Linear(3, 2)
    getattr(net, frozen).requires_grad_(False)
    model = assert_faithful(net, torch.randn(4, 3), local=True)
    assert bnn.deterministic_parts(model) == {frozen: "frozen"}


@pytest.mark.parametrize("only", ["2", "2.0", ["2.0"]])
def test_only_converts_the_named_parts(only):
    net, x = normalised()
    model = assert_faithful(net.eval(), x, only=only)
    assert (type(model[0]), type(model[2][0])) == (nn.Linear, bnn.BayesianLinear)
    assert bnn.deterministic_parts(model)["0.weight"] == "not selected"


@pytest.mark.parametrize("prior", [bnn.priors.Normal(0.1), bnn.priors.Laplace(0.1), bnn.priors.ScaleMixture(1, 0.1)])
@pytest.mark.parametrize("loss", [bnn.ELBO, bnn.MMDLoss])
def test_prior_mean_centres_the_prior_on_the_pretrained_weights(prior, loss):
    net, _ = normalised()
    anchored, at_zero, penalties = bnn.to_bayesian(net, prior_mean=True), bnn.to_bayesian(net), []
    for moved, reference in zip(gaussians(anchored), gaussians(at_zero), strict=True):
        moved.mu.data += 0.25
        reference.mu.data.fill_(0.25)
    for model in (anchored, at_zero):
        with bnn.seeded(0):
            penalties.append(loss(prior, 10).penalty(model))
    assert_close(*penalties, rtol=1e-4, atol=1e-4)


def test_a_subclass_of_linear_is_left_alone_and_hooks_survive():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    net = nn.Sequential(Doubled(3, 3), nn.Linear(3, 2))
    net[1].register_forward_hook(lambda module, inputs, outputs: outputs + 1)
    with pytest.warns(DeterministicLayersWarning, match="Doubled"):
        assert_faithful(net, torch.randn(2, 3))
