"""Whether chains have mixed, judged on their predictions: weights have symmetries that no chain crosses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._support import checks

STILL = 1e-3  # a prediction whose range along a chain is under this has not moved
MAX_R_HAT, MIN_ESS = 1.05, 100


@dataclass(frozen=True)
class Diagnosis:
    """Bulk effective sample size and rank-normalised split R-hat of each quantity, and what they show."""

    ess: Tensor
    r_hat: Tensor
    problems: tuple[str, ...]

    def __str__(self) -> str:
        figures = f"median ESS {self.ess.nanmedian():.0f}, median R-hat {self.r_hat.nanmedian():.2f}"
        return "; ".join((figures, *self.problems))


def diagnose(values: Tensor) -> Diagnosis:
    """Diagnose predictions of order 1, such as probabilities, of shape (chains, samples, ...), by arviz-stats.

    A single chain is compared with itself, half against half. A constant quantity gets NaN.
    """
    from arviz_stats.base import array_stats

    if values.ndim < 2 or values.shape[1] < 8 or not values.numel():
        raise ValueError(f"values must be (chains, samples, ...) with 8 samples or more, got {tuple(values.shape)}")
    checks.finite("values", values)
    flat = values.detach().cpu().double().reshape(*values.shape[:2], -1)
    travelled = flat.amax(1) - flat.amin(1)
    if len(flat) == 1:
        flat = flat[0, flat.shape[1] % 2 :].unflatten(0, (2, -1))
    ess, r_hat = torch.full((2, flat.shape[2]), torch.nan, dtype=torch.float64)
    if (moves := travelled.amin(0) > 0).any():
        moving = flat[..., moves].permute(2, 0, 1).numpy()
        ess[moves], r_hat[moves] = (torch.tensor(measure(moving)) for measure in (array_stats.ess, array_stats.rhat))
    problems = []
    if (travelled.amax(1) < STILL).any():
        problems.append(f"a chain does not move (no prediction changed by {STILL}): raise the step size")
    if r_hat.nanmedian() > MAX_R_HAT:
        problems.append(f"not mixed (R-hat above {MAX_R_HAT}): run longer, or raise the step size")
    if ess.nanmedian() < MIN_ESS:
        problems.append(f"fewer than {MIN_ESS} effective samples")
    return Diagnosis(ess.reshape(values.shape[2:]), r_hat.reshape(values.shape[2:]), tuple(problems))
