"""The variational posterior over one tensor of weights, and the rules for when it is drawn again."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from . import checks
from .randomness import standard_normal
from .reparameterisation import reparameterise

KINDS = ("weight", "neuron")
VARIANCE_FLOOR = 1e-16  # added to a neuron-wise variance, which would vanish with its mean


class Stochastic(nn.Module):
    """A source of weight noise. Its `mode` says how long a draw lasts.

    "fresh": one use. "call": one call of a converted model. "held": a `one_draw` block.
    "fixed": a `fixed_draw` block, the same for every row. "mean": no noise.
    """

    mode: str
    memo: dict[Any, Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.enter("fresh", {})

    def enter(self, mode: str, memo: dict[Any, Tensor]) -> None:
        vars(self).update(mode=mode, memo=memo)  # nn.Module's own assignment is slow, and this runs at every step

    def remember(self, key: Any, compute: Callable[[], Tensor]) -> Tensor:
        if self.mode in ("fresh", "mean"):
            return compute()
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle takes the parameters, never a draw in progress with its graph.
        return {**super().__getstate__(), "mode": "fresh", "memo": {}}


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
        def compute() -> Tensor:
            scale = softplus(_precise(self.rho))
            if self.kind == "weight":
                return scale
            return (scale * _precise(self.mu).square() + VARIANCE_FLOOR).sqrt()

        return self.remember(("sigma", torch.is_grad_enabled()), compute)

    @property
    def log_sigma(self) -> Tensor:
        if self.kind == "neuron":
            return self.sigma.log()
        rho = _precise(self.rho)  # below -30 softplus(rho) is exp(rho), which may underflow
        return torch.where(rho < -30, rho, softplus(rho.clamp(min=-30)).log())

    def sample(self) -> Tensor:
        """w = mu + sigma * eps, the reparameterised draw."""

        def compute() -> Tensor:
            mu = self.mu
            eps = self.remember("eps", lambda: standard_normal(_precise(mu)))
            if self.kind == "neuron":
                return (self.sigma * eps).add_(mu).to(mu.dtype)
            w, sigma = reparameterise(mu, _precise(self.rho), eps)
            self.remember(("sigma", torch.is_grad_enabled()), lambda: sigma)
            return w.to(mu.dtype)

        return self.remember(("w", torch.is_grad_enabled()), compute)

    def forward(self) -> Tensor:
        if self.mode == "mean":
            return self.mu
        if self.mode == "fresh" and self.reused and torch._C._current_graph_task_id() != -1:
            raise RuntimeError(
                "gradient checkpointing would draw a shared layer's weights again, and give wrong gradients; "
                "leave shared and tied Bayesian layers outside the checkpointed part"
            )
        self.count_use()
        return self.sample()

    def count_use(self) -> bool:
        """Note that a layer reads this draw. True if one already has, in a pass that is being trained on."""
        again = "used" in self.memo
        if self.mode in ("call", "held") and self.training:
            self.memo["used"] = self.mu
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
    """In the order of `model.modules()`, which is slower because it builds names. This runs four times a step."""
    seen: dict[Any, None] = {}
    waiting: list[Any] = [model]
    while waiting:
        if (module := waiting.pop()) is not None and module not in seen:
            seen[module] = None
            waiting += reversed(module._modules.values())
    return [module for module in seen if isinstance(module, Stochastic)]


def gaussians(model: nn.Module) -> list[GaussianPosterior]:
    """The model's posteriors, a shared one once. A model without any is an error."""
    found = [source for source in sources(model) if isinstance(source, GaussianPosterior)]
    if not found:
        raise ValueError("the model has no Bayesian layers: convert it with bnn.to_bayesian, or use bnn.NLL")
    return found


@contextmanager
def _switch(model: nn.Module, mode: str, keep: tuple[str, ...]) -> Iterator[None]:
    before = [(source, source.mode, source.memo) for source in sources(model) if source.mode not in keep]
    try:
        for source, _, _ in before:
            source.enter(mode, {})
        yield
    finally:
        for source, old_mode, memo in before:
            source.enter(old_mode, memo)


def posterior_mean(model: nn.Module) -> AbstractContextManager[None]:
    """Inside the block every weight is its mean and MC dropout is off, whatever `train()` or `eval()` say."""
    return _switch(model, "mean", keep=())


def one_draw(model: nn.Module) -> AbstractContextManager[None]:
    """Inside the block each weight is drawn once, so that a likelihood and a penalty see the same draw."""
    return _switch(model, "held", keep=("mean", "held", "fixed"))


@contextmanager
def fixed_draw(model: nn.Module) -> Iterator[None]:
    """Inside the block the model is one network: weights are drawn now, and rows share dropout masks."""
    with _switch(model, "fixed", keep=("mean",)):
        for source in sources(model):
            if isinstance(source, GaussianPosterior):
                with torch.no_grad():
                    source.memo["w", True] = source()  # a constant, also where an attack takes gradients
        yield


def draw_once_per_call(model: nn.Module) -> None:
    """Make a layer that `model` uses twice, or a weight that it ties, take one draw in each call."""
    if _begin_call not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_begin_call)
        model.register_forward_hook(_end_call, always_call=True)


def _begin_call(model: nn.Module, _: Any) -> None:
    for source in sources(model):
        if source.mode in ("fresh", "call"):  # "call" is left over from an interrupted call
            source.enter("call", {})


def _end_call(model: nn.Module, *_: Any) -> None:
    for source in sources(model):
        if source.mode == "call":
            source.enter("fresh", {})
