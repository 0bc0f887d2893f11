"""The Gaussian likelihood of a network that gives a mean and a log sd."""

import torch
from torch import Tensor, distributions

from ..priors import LOG_SQRT_2PI
from .base import Likelihood


def mean_and_log_sd(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The halves of a regression model's last dimension: k means, then k log standard deviations."""
    if outputs.ndim < 2 or outputs.shape[-1] % 2:
        raise ValueError(
            f"a regression model must output (mean, log sd) for each row, got shape {tuple(outputs.shape)}; "
            "give it two outputs, or end it with bnn.ConstantNoise"
        )
    mean, log_sd = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).chunk(2, -1)
    return mean, log_sd


def rescaled(outputs: Tensor, centre: Tensor, sd: Tensor) -> Tensor:
    """Outputs for the targets centre + sd * y, from those for y. A float64 centre keeps its precision."""
    mean, log_sd = mean_and_log_sd(outputs)
    return torch.cat([centre + sd * mean.to(torch.promote_types(mean.dtype, centre.dtype)), log_sd + sd.log()], -1)


class Gaussian(Likelihood):
    """Outputs (rows, 2k) of means and log standard deviations, against targets (rows, k), or (rows,)."""

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, log_sd = mean_and_log_sd(outputs)
        y = y[:, None] if y.ndim == 1 else y
        if y.shape != mean.shape:
            raise ValueError(f"the targets have shape {tuple(y.shape)}, but the means {tuple(mean.shape)}")
        return (0.5 * ((y - mean) * torch.exp(-log_sd)).square() + log_sd + LOG_SQRT_2PI).sum(-1)

    def scores(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        scores, mean = super().scores(draws, y), mean_and_log_sd(draws.detach().cpu().double())[0]
        residuals = (y.cpu().reshape(mean.shape[1:]) - mean).mean(0)
        return {"rmse": float(residuals.square().mean().sqrt())} | scores

    def predictive(self, draws: Tensor) -> distributions.MixtureSameFamily:
        mean, log_sd = mean_and_log_sd(draws.transpose(0, 1))
        equally = distributions.Categorical(mean.new_ones(mean.shape[:2]))
        each = distributions.Independent(distributions.Normal(mean, log_sd.exp()), 1)
        return distributions.MixtureSameFamily(equally, each)

    def curvature(self, outputs: Tensor) -> Tensor:
        log_sd = mean_and_log_sd(outputs)[1]
        return torch.diag_embed(torch.cat([torch.exp(-2 * log_sd), torch.full_like(log_sd, 2)], -1))

    def cross_entropy(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        mean, log_sd = mean_and_log_sd(teacher)
        spread = torch.exp(2 * (log_sd - mean_and_log_sd(outputs)[1])) / 2
        return self(outputs, mean) + spread.sum(-1)
