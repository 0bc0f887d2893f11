"""Whether to trust a run of HMC."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._support import batches
from ..likelihoods import Categorical, Gaussian, mean_and_log_sd, probabilities
from .adaptation import DIVERGENT
from .diagnostics import MAX_R_HAT, MIN_ESS, diagnose
from .target import Target

MIN_ACCEPTANCE = 0.4  # of any one chain
WATCHED = 48  # predictions


class MixingWarning(UserWarning):
    """A chain's diagnostics are poor."""


@dataclass(frozen=True)
class HMCDiagnostics:
    """Of the trajectories after the warm-up. R-hat and ESS are those of predictions at 48 of the training rows."""

    acceptance: float  #: the mean probability of accepting a trajectory
    divergences: int  #: trajectories whose energy blew up
    r_hat: float  #: the median over the predictions; 1 if the chains agree
    ess: float  #: the median effective sample size, of all chains together
    max_r_hat: float
    min_ess: float
    gradients: int  #: the run's cost in passes over the data, with every chain and the warm-up counted
    problems: list[str]

    def __str__(self) -> str:
        figures = (
            f"acceptance {self.acceptance:.2f}, {self.divergences} divergences, "
            f"median R-hat {self.r_hat:.2f} (worst {self.max_r_hat:.2f}), "
            f"median ESS {self.ess:.0f} (least {self.min_ess:.0f})"
        )
        return "; ".join((figures, *self.problems))


def judge(target: Target, weights: Tensor, rises: Tensor, *, tested: bool = True) -> HMCDiagnostics:
    """From the samples (chains, samples, weights) and the rises in energy (chains, trajectories).

    If those were not `tested`, as MCLMC's steps are not, all that did not diverge were accepted.
    """
    found = diagnose(_predictions(target, weights))
    r_hat, ess = float(found.r_hat.nanmedian()), float(found.ess.nanmedian())
    acceptance, divergences = torch.exp(-rises).clamp(max=1).mean(1), int((rises > DIVERGENT).sum())
    acceptance = acceptance if tested else (rises <= DIVERGENT).double().mean(1)
    problems, longer = [], ("leapfrog, and then warmup", "samples, leapfrog or thin") if tested else ("steps", "steps")
    if acceptance.min() < MIN_ACCEPTANCE:
        problems.append(f"a chain accepts only {acceptance.min():.0%} of its trajectories: raise warmup")
    if divergences > (0 if tested else rises.numel() / 1000):  # MCLMC undoes such a step, and loses no more
        problems.append("trajectories diverged: standardise the data, or narrow the prior")
    if not r_hat <= MAX_R_HAT:
        problems.append(f"not mixed (R-hat above {MAX_R_HAT}): raise {longer[0]}")
    if not ess >= MIN_ESS:
        problems.append(f"fewer than {MIN_ESS} effective samples: raise {longer[1]}")
    worst = float(found.r_hat.nanquantile(1.0)), float(found.ess.nanquantile(0.0))
    return HMCDiagnostics(float(acceptance.mean()), divergences, r_hat, ess, *worst, target.gradients, problems)


@torch.no_grad()
def _predictions(target: Target, weights: Tensor) -> Tensor:
    """(chains, samples, at most 48): each row's mean or probability of its likeliest class, or else its outputs."""
    x, y = target.data[0]
    x = next(batches.slices(x, WATCHED, _evenly(len(y))))
    values = torch.cat([target.outputs(some, x).cpu().double() for some in weights.flatten(0, 1).split(32)])
    if isinstance(target.likelihood, Categorical) and values.ndim == 3:  # (draws, rows, classes)
        probs = probabilities(values)
        values = probs[:, torch.arange(probs.shape[1]), probs.mean(0).argmax(1)]
    elif isinstance(target.likelihood, Gaussian):
        values = mean_and_log_sd(values)[0]
    values = values.flatten(1)
    return values[:, _evenly(values.shape[1])].unflatten(0, weights.shape[:2])


def _evenly(count: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, WATCHED)).round().long()
