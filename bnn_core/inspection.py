"""A look at a network on a few of its training rows: how well it fits them, and whether it can be trained on them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from ._support import batches, calls, checks, models
from ._support.feed import Feed, Pair
from ._support.randomness import borrowed_generator
from ._support.sharing import evaluating
from .layers import ConstantNoise
from .likelihoods import Classification, Function, Gaussian, Likelihood, mean_and_log_sd, resolve
from .losses import NLL, Penalised
from .noise import posterior_mean

LARGE_INPUTS = 50.0  # a column's root mean square, past which a first layer starts far from any good one
FAR_TARGETS, ODD_TARGETS = (0.01, 10.0), (0.1, 3.0)  # the least sd and the largest root mean square


@torch.no_grad()
def outputs_of(model: nn.Module, x: Any) -> Tensor:
    """Of the mean network in evaluation mode, on the CPU. It changes nothing, and uses up no random numbers."""
    with borrowed_generator(0), calls.uncompiled(), evaluating(model), posterior_mean(model):
        return calls.call_on_rows(model, batches.move(x, batches.device_of(model))).cpu()


class Misfit(NamedTuple):
    """Mean NLLs in nats. A regression's is the log of its RMSE, which no learned noise can absorb."""

    own: float
    constant: float  #: that of giving every row the same answer
    error: float  #: the share of wrong labels, for a classifier

    @property
    def fits(self) -> bool:
        """Whether the network has learnt much of the data."""
        return self.own < self.constant - min(0.3, abs(self.constant) / 2) and not self.error > 0.25


def look(model: nn.Module, sample: list[Pair]) -> tuple[Tensor, Tensor]:
    """The outputs and the targets of those batches that have the first one's shape."""
    found = [(outputs_of(model, x), y.cpu()) for x, y in sample]
    found = [pair for pair in found if [t.shape[1:] for t in pair] == [t.shape[1:] for t in found[0]]]
    return torch.cat([outputs for outputs, _ in found]), torch.cat([y for _, y in found])


def misfit(model: nn.Module, sample: list[Pair], likelihood: Likelihood, earlier: Sequence[Tensor] = ()) -> Misfit:
    """Of the model's prediction, averaged with those of any `earlier` looks."""
    outputs, y = look(model, sample)
    if not (draws := torch.stack([*earlier, outputs])).isfinite().all():
        return Misfit(math.inf, 0.0, 1.0)
    own, constant = (likelihood.scores(f, y) for f in (draws, draws.mean(1, keepdim=True).expand_as(draws)))
    if isinstance(likelihood, Gaussian):
        known = _known_noise(model) * float(mean_and_log_sd(outputs)[1].exp().mean())  # errors under it mean nothing
        error, spread = (
            math.log(max(size, known, 1e-30)) for size in (own["rmse"], _size((y - y.double().mean(0)).flatten()))
        )
        return Misfit(error, spread, math.nan)
    return Misfit(own["nll"], constant["nll"], 1 - own.get("accuracy", math.nan))


def _known_noise(model: nn.Module) -> bool:
    return any(isinstance(module, ConstantNoise) and not module.log_sd.requires_grad for module in model.modules())


def require_classifier(model: nn.Module, x: Any, likelihood: Classification) -> Callable[[Tensor], None]:
    """Refuse a model that gives no logits for `x`. Returns a check of labels that runs on the CPU."""
    models.require_classifier(model)
    outputs = outputs_of(model, x)
    calls.require_logits(outputs, partial(outputs_of, model, x))
    classes = likelihood.logits(outputs).shape[-1]

    def check_labels(y: Tensor) -> None:
        if not y.is_floating_point() and len(labels := y[likelihood.counted(y)].cpu()):
            checks.labels(labels, len(labels), classes)

    return check_labels


@contextmanager
def admit(model: nn.Module, feed: Feed, objective: Any, *, scales: bool) -> Iterator[None]:
    """The checks around a training run. Labels are checked before they move: a GPU cannot say what is wrong."""
    if (likelihood := likelihood_of(objective, model)) is None or not feed.sample:
        yield
        return
    batches.check_rows(feed.sample[0])
    if isinstance(likelihood, Classification):
        check_labels = require_classifier(model, feed.sample[0][0], likelihood)
        if batches.device_of(model).type != "cpu":
            feed.check_targets(check_labels)
    judge = Scales(model, feed.sample if scales else [], likelihood)
    judge.before(model)
    yield
    judge.after(model)


def likelihood_of(objective: Any, model: nn.Module) -> Likelihood | None:
    """None for an objective that has its own way of calling the model, or whose likelihood scores nothing."""
    if getattr(type(objective), "loss", None) not in (NLL.loss, Penalised.loss):
        return None
    return None if isinstance(likelihood := resolve(objective.likelihood, model), Function) else likelihood


class Scales:
    """Weights, priors and learning rates start from sizes near 1. This refuses data that are too far from that.

    What counts is what the first layer reads and the last one must give, so a model may scale its own data. A
    fixed noise shows that the user has thought of the targets' units, and unless `strict` only the result is judged.
    """

    def __init__(self, model: nn.Module, sample: list[Pair], likelihood: Likelihood, *, strict: bool = False) -> None:
        self.sample, self.likelihood = sample, likelihood
        self.far: list[str] = []  # no default copes with these
        self.odd: list[str] = []  # these are judged by the result
        layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
        if not (sample and layers):
            return
        x, y = sample[0][0], sample[0][1].cpu()
        tables = [table.cpu() for table in batches.tensors(x) if table.ndim == 2]
        large = len(tables) == 1 and models.first_layer(model) is layers[0] and _size(tables[0]) > LARGE_INPUTS
        regression = isinstance(likelihood, Gaussian) and len(y) > 1 and y.ndim < 3
        spread = float(y.double().std(0).min()) if regression else 0.0
        odd = regression and (0 < spread < ODD_TARGETS[0] or _size(y) > ODD_TARGETS[1])
        if not (large or odd) or not (passed := _passing(model, layers, x)):
            return
        if large and passed[0][0].shape == tables[0].shape and (size := _size(passed[0][0])) > LARGE_INPUTS:
            self.far.append(f"an input column of size {size:.3g}")
        means = mean_and_log_sd(outputs_of(model, x))[0] if odd else None
        if means is not None and any(
            torch.equal(z.float().reshape(len(z), -1)[:, :1], means.float()[:, :1]) for _, z in passed
        ):
            far = (0 < spread < FAR_TARGETS[0] or _size(y) > FAR_TARGETS[1]) and (strict or not _known_noise(model))
            (self.far if far else self.odd).append(f"targets of size {_size(y):.3g} and sd {spread:.3g}")

    def refuse(self, result: str = "") -> NoReturn:
        raise ValueError(
            f"{result}the data have {' and '.join(self.far + self.odd)}, but weights, priors and step sizes start "
            "from sizes near 1. Wrap the network: bnn.standardised(net, (x, y)) for a regression, or "
            "bnn.standardised(net, x) for a classifier"
        )

    def before(self, model: nn.Module) -> None:
        if self.far and not misfit(model, self.sample, self.likelihood).fits:
            self.refuse()

    def after(self, model: nn.Module) -> None:
        """Refuse a regression that is no better than a constant, or whose noise is far from its errors."""
        if isinstance(self.likelihood, Gaussian) and (self.far or self.odd):
            found, (x, y) = misfit(model, self.sample, self.likelihood), self.sample[0]
            mean, log_sd = mean_and_log_sd(outputs_of(model, x))
            z = float(((y.cpu().reshape(mean.shape) - mean) / log_sd.exp()).square().mean().sqrt())
            if found.own > found.constant + 0.1 or (z > 1.5 and not _known_noise(model)):
                self.refuse("the fit has failed: ")


def _size(columns: Tensor) -> float:
    return float(columns.double().square().mean(0).sqrt().max())


def _passing(model: nn.Module, layers: list[Any], x: Any) -> list[tuple[Tensor, Tensor]]:
    """The inputs and outputs of those layers, in the order of their calls."""
    found = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda _, args, z: found.append((*args[:1], z.clone()))))
        outputs_of(model, x)
    return [(pair[0].cpu(), pair[1].cpu()) for pair in found if len(pair) == 2]
