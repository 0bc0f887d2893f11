"""MMD and its fast paths, against the literal double sum."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core._fast.kernels import rbf
from bnn_core.mmd import RBF, InverseMultiquadric, binned_mmd2

kernels = pytest.mark.parametrize("kernel", [RBF(), InverseMultiquadric()], ids=["rbf", "imq"])
estimators = pytest.mark.parametrize("unbiased", [True, False])
PRIORS = [
    bnn.priors.Normal(1.0),
    bnn.priors.Normal(0.01),
    bnn.priors.Laplace(1.0),
    bnn.priors.Uniform(0.2),
    bnn.priors.ScaleMixture(1.0, 0.1, 0.5),
]


def mean_kernel(a, b, kernel, skip_self=False):
    d2 = (a[:, None] - b[None]).square().sum(-1)
    if isinstance(kernel, RBF):
        k = sum(torch.exp(-d2 / (2 * h * h)) for h in kernel.bandwidths)
    else:
        k = sum(1 / torch.sqrt(h * h + d2) for h in kernel.bandwidths)
    return (k.sum() - k.trace()) / (len(a) * (len(a) - 1)) if skip_self else k.mean()


def literal(x, y, kernel, unbiased):
    return mean_kernel(x, x, kernel, unbiased) + mean_kernel(y, y, kernel, unbiased) - 2 * mean_kernel(x, y, kernel)


def points(*shapes):
    torch.manual_seed(0)
    return tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)


@kernels
@estimators
def test_mmd2_matches_the_double_sum(kernel, unbiased):
    x, y = points((7, 3), (5, 3))
    ours, plain = bnn.mmd2(x, y, kernel, unbiased), literal(x, y, kernel, unbiased)
    assert_close(ours, plain)
    assert_close(torch.autograd.grad(ours, (x, y)), torch.autograd.grad(plain, (x, y)))


@kernels
@pytest.mark.parametrize(("paired", "skip_self"), [(True, False), (False, False), (False, True)])
def test_mean_kernel_value_and_gradcheck(kernel, paired, skip_self):
    x, y = points((4, 2), (3, 2))
    arguments = (x, y if paired else None, kernel, skip_self)
    assert_close(bnn.mmd._mean_kernel(*arguments), mean_kernel(x, y if paired else x, kernel, skip_self))
    assert torch.autograd.gradcheck(bnn.mmd._mean_kernel, arguments)


@kernels
def test_float32_is_accurate_far_from_the_origin_and_under_autocast(kernel):
    x, y = (1000 + z.detach().float() for z in points((30, 10), (30, 10)))
    with torch.autocast("cpu"):
        ours = bnn.mmd2(x, y, kernel)
    assert ours.item() == pytest.approx(literal(x.double(), y.double(), kernel, True).item(), abs=1e-5)


def test_mmd2_is_unbiased_and_unclamped():
    torch.manual_seed(0)
    values = torch.stack([bnn.mmd2(torch.randn(5, 2), torch.randn(7, 2), RBF(1.0)) for _ in range(300)])
    assert values.min() < 0
    assert abs(values.mean()) < 5 * values.std() / 300**0.5


@kernels
@estimators
@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_binned_mmd_matches_the_double_sum_in_value_and_gradient(prior, kernel, unbiased):
    (x,) = points(200)
    x = (0.1 * x + 0.05).detach().requires_grad_()
    y = prior.sample(150).double()
    ours, plain = binned_mmd2(x, y, kernel, unbiased), literal(x[:, None], y[:, None], kernel, unbiased)
    assert ours.item() == pytest.approx(plain.item(), rel=2e-3, abs=1e-5)
    (ours,), (plain,) = torch.autograd.grad(ours, x), torch.autograd.grad(plain, x)
    assert (ours - plain).norm() < 0.02 * plain.norm()


@estimators
def test_binned_mmd_of_one_repeated_value_is_zero(unbiased):
    assert binned_mmd2(torch.ones(5), torch.ones(4), unbiased=unbiased).item() == pytest.approx(0, abs=1e-9)


class Halved(bnn.priors.Normal):
    """A prior whose draw is known."""

    def sample_like(self, like):
        return like.detach() / 2 + 1


@kernels
@pytest.mark.parametrize("reading", ["units", "weights"])
def test_penalty_is_equation_11_on_the_held_draw(kernel, reading):
    torch.manual_seed(0)
    layers = [bnn.BayesianConv2d(2, 4, 2, init_sigma=0.1), bnn.BayesianLinear(4, 1, init_sigma=0.1)]
    model = nn.Sequential(*layers).double()
    with bnn.one_draw(model):
        ours = bnn.mmd.penalty(model, Halved(), kernel, points=reading)
        samples = [torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1) for layer in layers]
    if reading == "weights":
        samples = [torch.cat([w.flatten() for w in samples])[:, None]]
    plain = sum(literal(w, w.detach() / 2 + 1, kernel, len(w) > 1).clamp(min=0) for w in samples)
    assert ours.item() == pytest.approx(plain.item(), rel=1e-3)
    assert all(g.any() for g in torch.autograd.grad(ours, list(model.parameters())))


def test_penalty_is_clamped_at_zero():
    torch.manual_seed(0)
    layer = bnn.BayesianLinear(2, 8, init_sigma=1.0, bias=False)
    layer.weight_posterior.mu.data.zero_()
    assert min(bnn.mmd.penalty(layer, bnn.priors.Normal(1.0)).item() for _ in range(40)) == 0


@pytest.mark.parametrize("unbiased", [True, False])
def test_skipping_narrow_bandwidths_changes_nothing(unbiased):
    torch.manual_seed(0)
    x, y, kernel = (0.05 * torch.randn(9, 700)).requires_grad_(), torch.randn(8, 700), RBF()
    assert len(list(rbf(torch.cdist(x.detach(), y) ** 2, kernel.bandwidths, torch.empty(9, 8)))) < len(
        kernel.bandwidths
    )
    a, b = x.double(), y.double()
    literal = mean_kernel(a, a, kernel, unbiased) + mean_kernel(b, b, kernel, unbiased)
    literal, fast = literal - 2 * mean_kernel(a, b, kernel, False), bnn.mmd2(x, y, kernel, unbiased)
    assert_close(fast, literal.float())
    assert_close(*(torch.autograd.grad(value, x)[0] for value in (fast, literal)), rtol=1e-3, atol=1e-7)


def test_large_float32_samples_agree_with_the_plain_formula_in_value_and_gradient():
    torch.manual_seed(0)
    x, y = (0.1 * torch.randn(300, 131)).requires_grad_(), (0.2 * torch.randn(257, 131)).requires_grad_()
    kernel, a, b = RBF(), x.double(), y.double()
    k = [kernel(torch.cdist(p, q).square()).mean() for p, q in ((a, a), (b, b), (a, b))]
    plain, fast = k[0] + k[1] - 2 * k[2], bnn.mmd2(x, y, kernel, unbiased=False)
    assert_close(fast, plain.float(), rtol=1e-4, atol=0)
    assert_close(torch.autograd.grad(fast, (x, y)), torch.autograd.grad(plain, (x, y)), rtol=1e-3, atol=1e-8)
