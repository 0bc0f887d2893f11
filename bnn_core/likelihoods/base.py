"""What every likelihood gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, distributions


class Likelihood(ABC):
    """p(y | outputs). A subclass gives `__call__`, and those of the other methods that its users need.

    `outputs` are one draw's, (rows, ...), and `draws` are those of `predict`, (samples, rows, ...).
    """

    monitors: tuple[str, ...] = ("nll",)  #: which of "nll" and "accuracy" are among the `scores`, for `fit` to watch

    @abstractmethod
    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood."""

    def batch_mean(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The batch's mean negative log-likelihood."""
        return self(outputs, y).mean()

    def counts(self, y: Tensor) -> dict[str, float]:
        """Over how much of `y` each of the `monitors` is a mean, so that the scores of batches can be pooled."""
        return dict.fromkeys(self.monitors, len(y))

    def scores(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        """How well the mixture of the draws predicts `y`. Its mean negative log-likelihood is "nll"."""
        log_p = -torch.stack([self(outputs, y.to(draws.device)) for outputs in draws])
        return {"nll": math.log(len(draws)) - float(log_p.logsumexp(0).mean())}

    def predictive(self, draws: Tensor) -> distributions.Distribution:
        """The mixture of the draws: a distribution over each row's target."""
        raise NotImplementedError(f"{type(self).__name__} gives no predictive distribution")

    def curvature(self, outputs: Tensor) -> Tensor:
        """The NLL's expected Hessian by each row's outputs (the Fisher information), (rows, outputs, outputs)."""
        raise NotImplementedError(f"{type(self).__name__} gives no curvature")

    def cross_entropy(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """Each row's NLL, averaged over the targets that the `teacher`'s outputs predict."""
        raise NotImplementedError(f"{type(self).__name__} gives no cross-entropy, which a BDK student needs")


LikelihoodLike = str | Callable[[Tensor, Tensor], Tensor]


class Function(Likelihood):
    """A likelihood of which only the function (outputs, targets) -> each row's NLL is known.

    One that returns the batch's mean serves for training, but cannot score a mixture of draws.
    """

    def __init__(self, nll: Callable[[Tensor, Tensor], Tensor]) -> None:
        if getattr(nll, "reduction", None) == "sum":
            raise ValueError('a likelihood gives each row\'s NLL, but this one sums them: pass reduction="none"')
        self.nll = nll

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        if (nll := self.nll(outputs, y)).ndim == 0:
            raise ValueError('a likelihood gives each row\'s NLL, but this one gave one number: pass reduction="none"')
        return nll

    def batch_mean(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.nll(outputs, y).mean()
