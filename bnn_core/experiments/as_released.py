"""Two objectives as Pomponi et al.'s released code has them. They explain published rows, and are not for use."""

from typing import Any

import torch
from torch import Tensor, nn

from ..losses import ELBO, NLL
from ..posteriors import gaussians
from ..priors import LOG_SQRT_2PI


class DetachedELBO(ELBO):
    """The ELBO with log q(w) - log p(w) at the current draw as its KL, and no gradient through q's mean in log q.

    The value is right. But log q's gradient through w = mu + sigma * eps is -eps / sigma, and the one through
    its own mean, which would cancel that, is gone. So the means get noise of size 1 / sigma.
    """

    def penalty(self, model: nn.Module) -> Tensor:
        terms = []
        for q in gaussians(model):
            w = q.sample()
            log_q = -0.5 * ((w - q.mu.detach()) / q.sigma).square() - q.log_sigma - LOG_SQRT_2PI
            terms.append((log_q - self.prior.log_prob(w)).sum())
        return torch.stack(terms).sum()


class NormDecay(NLL):
    """The mean NLL plus `weight` times the sum of the parameter tensors' norms, which are not squared."""

    def __init__(self, weight: float, likelihood: str = "categorical") -> None:
        super().__init__(likelihood)
        self.weight = weight

    def loss(self, model: nn.Module, x: Any, y: Tensor, batch: tuple[int, int] | None) -> Tensor:
        nll = super().loss(model, x, y, batch)
        return nll + self.weight * torch.stack([p.norm() for p in model.parameters()]).sum()
