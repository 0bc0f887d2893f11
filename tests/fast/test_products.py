"""The fast matrix products, against the literal formula in float64. They are forced on, whatever the processor."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core._fast import products

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="torch has no oneDNN")
ROWS, INPUTS, UNITS = 70, 300, 210
LAYOUTS = {
    "rows": lambda t: t,
    "columns": lambda t: t.t().contiguous().t(),
    "strided": lambda t: torch.stack([t, -t], -1)[..., 0],
    "offset": lambda t: torch.cat([-t, t])[len(t) :],
    "expanded": lambda t: t[:1].expand_as(t),
}


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setattr(products, "MKL_IS_SLOW", True)


def operands():
    with bnn.seeded(0):
        return torch.randn(ROWS, INPUTS), torch.randn(UNITS, INPUTS), torch.randn(UNITS)


def close(found, exact):
    assert_close(found.double(), exact.double(), rtol=0, atol=2e-6 * exact.abs().max().item())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("with_bias", [True, False])
def test_values_are_the_formulas_in_any_layout(layout, with_bias):
    given = [LAYOUTS[layout](t) for t in operands()[: 2 + with_bias]]
    exact = given[0].double() @ given[1].double().T
    with torch.no_grad():
        close(products.linear(*given), exact + (given[2] if with_bias else 0))
        close(products.inner(*given[:2]), exact)


def forward_mode(linear, x, w, b):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(linear(forward_ad.make_dual(x, x.sin()), w, b)).tangent


def with_autocast(linear, x, w, b):
    with torch.autocast("cpu", torch.bfloat16):
        return linear(x, w, b)


USES = {
    "forward mode": forward_mode,
    "autocast": with_autocast,
    "vmap": lambda f, x, w, b: torch.vmap(f, (0, None, None))(torch.stack([x, -x]), w, b),
    "inference mode": lambda f, x, w, b: torch.inference_mode()(f)(x, w, b),
    "sequences": lambda f, x, w, b: f(x.view(7, 10, INPUTS), w, b),
    "sparse": lambda f, x, w, b: f(x.detach().to_sparse(), w, b),
    "float64": lambda f, x, w, b: f(x.double(), w.double(), b.double()),
}


@pytest.mark.parametrize("use", USES)
@torch.no_grad()
def test_what_works_with_torchs_linear_works_the_same(use):
    given = [t.requires_grad_() for t in operands()]
    found, expected = (USES[use](linear, *given) for linear in (products.linear, nn.functional.linear))
    assert found.dtype == expected.dtype
    close(found, expected)


def test_a_wrong_width_gets_torchs_error():
    x, w, b = operands()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        products.linear(x[:, 1:], w, b)


def test_at_its_mean_a_layer_is_torchs_to_the_last_bit():
    x, plain = operands()[0], nn.Sequential(nn.Linear(INPUTS, UNITS))
    with bnn.posterior_mean(model := bnn.to_bayesian(plain)), torch.no_grad():
        assert torch.equal(model(x), plain(x))
