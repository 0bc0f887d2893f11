"""Objectives. Each runs the model, so that the likelihood and the penalty share one draw of the weights."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from . import mmd
from ._support import checks
from ._support.calls import call
from ._support.feed import Count
from ._support.inputs import targets
from .likelihoods import LikelihoodLike, resolve
from .noise import one_draw
from .posteriors import GaussianPosterior
from .priors import FanIn, Prior, kl_divergence

SCHEDULES = ("uniform", "geometric")
# A geometric share that multiplies the penalty by less than this, the square of float32's rounding error,
# cannot change a float32 update, so the penalty is not computed.
NEGLIGIBLE = 2.0**-48


def batch_weight(index: int, batches: int, schedule: str = "geometric") -> float:
    """pi_i, the share of the penalty on batch i = 1, ..., B: 1 / B, or 2^(B-i) / (2^B - 1)."""
    checks.choice("schedule", schedule, SCHEDULES)
    if not 1 <= index <= batches:
        raise ValueError(f"batch=(i, B) counts i from 1 to B, got ({index}, {batches})")
    return 1 / batches if schedule == "uniform" else 2.0**-index / (1 - 2.0**-batches)


class NLL:
    """The batch's mean negative log-likelihood, with no penalty, averaged over `draws` draws.

    `likelihood` is "categorical", "bernoulli" (multi-label), "gaussian", a `Likelihood`, or a function
    (outputs, targets) -> each row's NLL. By default a model with a `ConstantNoise`, or one that `standardised` gave
    targets, is Gaussian, and any other is categorical.
    """

    def __init__(self, likelihood: LikelihoodLike | None = None, *, draws: int = 1) -> None:
        checks.count("draws", draws)
        self.likelihood, self.draws = None if likelihood is None else resolve(likelihood), draws

    def __call__(self, model: nn.Module, x: Any, y: Tensor, *, batch: tuple[int, int] | None = None) -> Tensor:
        losses = []
        for _ in range(self.draws):
            with one_draw(model):
                losses.append(self.loss(model, x, y, batch))
        return losses[0] if self.draws == 1 else torch.stack(losses).mean()

    def loss(self, model: nn.Module, x: Any, y: Tensor, batch: tuple[int, int] | None) -> Tensor:
        """The loss of one draw."""
        return resolve(self.likelihood, model).batch_mean(call(model, x), targets(y))


class Penalised(NLL, ABC):
    """mean NLL + weight * B * pi_i * penalty / N, on batch i of B, with the shares pi_i of the `schedule`.

    N is `num_data`, the number of training rows. `fit` counts them, so give it only for a loop of your own.
    """

    negligible = NEGLIGIBLE

    def __init__(
        self,
        num_data: int | None = None,
        *,
        likelihood: LikelihoodLike | None = None,
        weight: float = 1.0,
        schedule: str = "uniform",
        draws: int = 1,
    ) -> None:
        super().__init__(likelihood, draws=draws)
        checks.count("num_data", 1 if num_data is None else num_data)
        checks.positive("weight", weight, or_zero=True)
        checks.choice("schedule", schedule, SCHEDULES)
        self.num_data, self._stated, self.weight, self.schedule = num_data, num_data, weight, schedule

    def count_rows(self, count: Count) -> None:
        self.num_data = count(self._stated)

    @abstractmethod
    def penalty(self, model: nn.Module) -> Tensor:
        """How far the posterior is from the prior."""

    def loss(self, model: nn.Module, x: Any, y: Tensor, batch: tuple[int, int] | None) -> Tensor:
        if self.num_data is None:
            raise ValueError("outside fit and run_chain, an objective needs num_data: the number of training rows")
        coefficient = self.weight / self.num_data
        if self.schedule == "geometric":
            if batch is None:
                raise ValueError("the geometric schedule needs batch=(i, B), the batch's place in its epoch")
            coefficient *= batch[1] * batch_weight(*batch)
            if coefficient < self.negligible:
                coefficient = 0.0
        nll = super().loss(model, x, y, batch)
        return nll + coefficient * self.penalty(model) if coefficient else nll


class ELBO(Penalised):
    """Bayes by Backprop: the negative evidence lower bound per row. `Penalised` by KL[q || prior]."""

    def __init__(
        self,
        prior: Prior,
        num_data: int | None = None,
        *,
        likelihood: LikelihoodLike | None = None,
        weight: float = 1.0,
        schedule: str = "uniform",
        draws: int = 1,
    ) -> None:
        super().__init__(num_data, likelihood=likelihood, weight=weight, schedule=schedule, draws=draws)
        self.prior = _a_prior(prior)
        prior.require_finite_kl()

    def penalty(self, model: nn.Module) -> Tensor:
        return kl_divergence(model, self.prior)


class MMDLoss(Penalised):
    """Algorithm 1 of Pomponi et al.: `Penalised` by the clamped squared MMD to a draw of the prior.

    `kernel` (the paper's RBF by default), `points` and `unbiased` go to `mmd.penalty`.
    """

    negligible = 2.0**-32  # a kernel bounds this penalty's gradient, whereas a narrow prior makes the KL's huge

    def __init__(
        self,
        prior: Prior,
        num_data: int | None = None,
        *,
        kernel: mmd.Kernel | None = None,
        points: str = "units",
        unbiased: bool = True,
        likelihood: LikelihoodLike | None = None,
        weight: float = 1.0,
        schedule: str = "uniform",
        draws: int = 1,
    ) -> None:
        super().__init__(num_data, likelihood=likelihood, weight=weight, schedule=schedule, draws=draws)
        checks.choice("points", points, mmd.POINTS)
        self.prior, self.kernel = _a_prior(prior), kernel or mmd.RBF()
        self.points, self.unbiased = points, unbiased

    def penalty(self, model: nn.Module) -> Tensor:
        return mmd.penalty(model, self.prior, self.kernel, points=self.points, unbiased=self.unbiased)


def default_objective(model: nn.Module) -> NLL:
    """With no penalty a Bayesian layer would learn to be a plain one, so it gets the ELBO."""
    return ELBO(FanIn(8)) if any(isinstance(module, GaussianPosterior) for module in model.modules()) else NLL()


def _a_prior(prior: Prior) -> Prior:
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must come from bnn.priors, such as bnn.priors.Normal(0.1); got {prior!r}")
    return prior
