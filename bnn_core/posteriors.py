"""The variational posterior over one tensor of weights, and the rules for when it is drawn again."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ._fast import private
from ._fast.guard import shortcut
from ._fast.reparameterisation import fused_draw
from ._support import checks, models
from ._support.randomness import portable_normal, standard_normal
from ._support.scope import SCOPE, scoped

KINDS = ("weight", "neuron")
VARIANCE_FLOOR = 1e-16  # added to a neuron-wise variance, which would vanish with its mean
_FRESH: tuple[str, dict[Any, Tensor]] = ("fresh", {})


@shortcut(fused_draw)
def reparameterise(mu: Tensor, rho: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
    """The draw w = mu + sigma * eps, and its standard deviation sigma."""
    sigma = softplus(rho)
    return (sigma * eps).add_(mu), sigma


def starting_sigma(weight: Tensor, kind: str, depth: int) -> float:
    """The width at which `depth` Bayesian layers in a row together add a fifth to the size of their outputs."""
    share, fresh = 0.2 / math.sqrt(depth), weight.shape[1:].numel() ** -0.5
    size = 0.0 if weight.is_meta else float(weight.detach().float().square().mean().sqrt())
    return share if kind == "neuron" else share * min(size or fresh, fresh)


class Stochastic(nn.Module):
    """A source of weight noise. It holds no draw itself: the running thread's scope does."""

    @property
    def mode(self) -> str:
        """How long a draw lasts here and now.

        "fresh": one use. "call": one call of a converted model. "held": a `one_draw` block.
        "fixed": a `fixed_draw` block, the same for every row. "mean": no noise.
        """
        return SCOPE.get().held.get(self, _FRESH)[0]

    def remember(self, key: Any, compute: Callable[[], Tensor]) -> Tensor:
        """`compute()`, once for as long as the draw lasts."""
        if key not in (memo := self._memo()):
            memo[key] = compute()
        return memo[key]

    def _memo(self) -> dict[Any, Tensor]:
        """What the present draw has computed. A fresh one starts empty, and nothing keeps it."""
        mode, memo = SCOPE.get().held.get(self, _FRESH)
        return {} if mode in ("fresh", "mean") else memo


class GaussianPosterior(Stochastic):
    """q(w) = N(mu, sigma^2), independent over the entries of one tensor.

    - kind="weight": sigma = softplus(rho), with one rho per entry.
    - kind="neuron": sigma^2 = alpha mu^2, with one alpha = softplus(rho) per output unit.

    `init_sigma` is sigma at the start (neuron-wise: `sigma / |mu|`); `None` draws rho from U(-10, -6) as
    Pomponi et al. do. With `anchor`, priors are centred on today's `mu` and not on zero.
    """

    anchor: Tensor | None
    reused = False

    def __init__(
        self, mu: nn.Parameter, kind: str = "weight", init_sigma: float | None = None, *, anchor: bool = False
    ) -> None:
        super().__init__()
        checks.choice("posterior", kind, KINDS)
        shape = mu.shape if kind == "weight" else (len(mu),) + (1,) * (mu.ndim - 1)
        self.kind, self.init_sigma, self.mu = kind, init_sigma, mu
        self.rho = nn.Parameter(mu.new_empty(shape))
        self.register_buffer("anchor", mu.detach().clone() if anchor else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.init_sigma is None:
            nn.init.uniform_(self.rho, -10, -6)
        else:
            checks.positive("init_sigma", self.init_sigma)
            target = self.init_sigma ** (1 if self.kind == "weight" else 2)
            nn.init.constant_(self.rho, target + math.log(-math.expm1(-target)))  # softplus, inverted

    @property
    def sigma(self) -> Tensor:
        memo, key = self._memo(), ("sigma", torch.is_grad_enabled())
        if key not in memo:
            scale = softplus(_precise(self.rho))
            memo[key] = scale if self.kind == "weight" else (scale * _precise(self.mu).square() + VARIANCE_FLOOR).sqrt()
        return memo[key]

    @property
    def log_sigma(self) -> Tensor:
        if self.kind == "neuron":
            return self.sigma.log()
        rho = _precise(self.rho)  # below -30 softplus(rho) is exp(rho), which may underflow
        return torch.where(rho < -30, rho, softplus(rho.clamp(min=-30)).log())

    def sample(self) -> Tensor:
        """w = mu + sigma * eps, the reparameterised draw."""
        memo, tracked = self._memo(), torch.is_grad_enabled()
        if ("w", tracked) not in memo:
            mu = self.mu
            if "eps" not in memo:
                memo["eps"] = (portable_normal if self.mode == "fixed" else standard_normal)(_precise(mu))
            if self.kind == "neuron":
                w = (self.sigma * memo["eps"]).add_(mu)
            else:
                w, sigma = reparameterise(mu, _precise(self.rho), memo["eps"])
                memo.setdefault(("sigma", tracked), sigma)
            memo["w", tracked] = w if w.dtype == mu.dtype else w.to(mu.dtype)
        return memo["w", tracked]

    def forward(self) -> Tensor:
        if (mode := self.mode) == "mean":
            return self.mu
        if mode == "fresh" and self.reused and private.in_backward():
            raise RuntimeError(
                "gradient checkpointing would draw a shared layer's weights again, and give wrong gradients; "
                "leave shared and tied Bayesian layers outside the checkpointed part"
            )
        if mode in ("call", "held"):
            self.count_use()
        return self.sample()

    def count_use(self) -> bool:
        """Note that a layer reads this draw. True if one already has, in a pass that is being trained on."""
        mode, memo = SCOPE.get().held.get(self, _FRESH)
        again = "used" in memo
        if mode in ("call", "held") and self.training:
            memo["used"] = self.mu
            if again:
                self.reused = True
        return again

    def centred(self, w: Tensor) -> Tensor:
        """`w` measured from the prior's centre, in float32 at least."""
        return _precise(w) if self.anchor is None else _precise(w) - self.anchor

    def extra_repr(self) -> str:
        return f"{tuple(self.mu.shape)}, kind={self.kind!r}"


def _precise(values: Tensor) -> Tensor:
    return values.float() if values.element_size() < 4 else values


def sources(model: nn.Module) -> list[Stochastic]:
    """The model's sources of noise, in the order of `model.modules()`."""
    return [module for module in models.modules(model) if isinstance(module, Stochastic)]


def gaussians(model: nn.Module) -> list[GaussianPosterior]:
    """The model's posteriors, a shared one once. A model without any is an error."""
    found = [module for module in models.modules(model) if isinstance(module, GaussianPosterior)]
    if not found:
        raise ValueError("the model has no Bayesian layers: convert it with bnn.to_bayesian, or use bnn.NLL")
    return found


def _holding(model: nn.Module, mode: str, keep: tuple[str, ...]) -> dict[Any, Any]:
    """What the scope holds, with a new draw in `mode` for each source of `model` that is not in a mode to `keep`."""
    held = SCOPE.get().held
    return held | {source: (mode, {}) for source in sources(model) if held.get(source, _FRESH)[0] not in keep}


@contextmanager
def posterior_mean(model: nn.Module) -> Iterator[None]:
    """Inside the block every weight is its mean and MC dropout is off, whatever `train()` or `eval()` say."""
    with scoped(held=_holding(model, "mean", keep=())):
        yield


@contextmanager
def one_draw(model: nn.Module) -> Iterator[None]:
    """Inside the block each weight is drawn once, so that a likelihood and a penalty see the same draw."""
    with scoped(held=_holding(model, "held", keep=("mean", "held", "fixed"))):
        yield


@contextmanager
def fixed_draw(model: nn.Module) -> Iterator[None]:
    """Inside the block the model is one network: weights are drawn now, and rows share dropout masks."""
    with scoped(held=_holding(model, "fixed", keep=("mean",))) as scope:
        with torch.no_grad():
            for source in sources(model):
                if isinstance(source, GaussianPosterior):
                    scope.held[source][1]["w", True] = source()  # a constant, also where an attack takes gradients
        yield


def draw_once_per_call(model: nn.Module) -> None:
    """Make a layer that `model` uses twice, or a weight that it ties, take one draw in each call."""
    if _begin_call not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_begin_call)
        model.register_forward_hook(_end_call, always_call=True)


def forget_calls(model: nn.Module) -> None:
    """Undo `draw_once_per_call`."""
    for hooks in (model._forward_pre_hooks, model._forward_hooks):
        for key in [key for key, hook in hooks.items() if hook in (_begin_call, _end_call)]:
            del hooks[key]
            model._forward_hooks_always_called.pop(key, None)


def _begin_call(model: nn.Module, _: Any) -> None:
    # "call" is not kept, since it would be left over from an interrupted call.
    SCOPE.set(SCOPE.get()._replace(held=_holding(model, "call", keep=("mean", "held", "fixed"))))


def _end_call(model: nn.Module, *_: Any) -> None:
    scope = SCOPE.get()
    if called := {source for source, (mode, _) in scope.held.items() if mode == "call"}:
        ended = called.intersection(sources(model))
        SCOPE.set(scope._replace(held={source: draw for source, draw in scope.held.items() if source not in ended}))
