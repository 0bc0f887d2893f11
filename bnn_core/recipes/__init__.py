"""From a network and data to a posterior, with no setting needed. Each method is one short function of a `Problem`."""

from collections.abc import Callable
from typing import Any

from torch import nn

from .._support import checks
from .._support.randomness import new_seed, seeded
from ..likelihoods import LikelihoodLike
from . import optimised, sampled
from .problem import Problem

RECIPES: dict[str, Callable[[Problem], nn.Module]] = {
    "laplace": optimised.laplace,
    "ensemble": optimised.ensemble,
    "mc-dropout": optimised.mc_dropout,
    "bbb": optimised.bbb,
    "mmd": optimised.mmd,
    "swag": optimised.swag,
    "sgld": sampled.sgld,
    "sghmc": sampled.sghmc,
    "bdpk": sampled.bdpk,
    "hmc": sampled.hmc,
    "mclmc": sampled.mclmc,
}
SMALL = 10_000_000  # rows times weights, up to which sampling on all the data takes about a minute


def fit_posterior(
    net: nn.Module,
    data: Any,
    method: str | None = None,
    *,
    likelihood: LikelihoodLike | None = None,
    effort: float = 1.0,
    seed: int | None = None,
    progress: bool | None = None,
) -> nn.Module:
    """A posterior over the weights of `net`, which is any plain module, trained or not, and is not changed.

    - data: `(x, y)` in their own units, or a Dataset or DataLoader, which is read once into at most 2 GiB.
    - method: "laplace", "ensemble", "mc-dropout", "bbb", "mmd", "swag", "sgld", "sghmc", "bdpk", "hmc" or "mclmc". By
      default it is "mclmc" up to ten million rows times weights. Past that it is "laplace" for a network that already
      fits the data, and "ensemble" for one that does not.
    - likelihood: by default float targets mean a regression, and integers classes. A regression's network gives one
      output for each target, and is given a noise; or two, a mean and then a log sd.
    - effort: multiplies the length of every run.
    - progress: show bars; by default only on a terminal.

    `bnn.load(path, net)` restores the result from the plain `net`.
    """
    name = method and str(method).strip().lower().replace("_", "-").replace(" ", "-")
    checks.choice("method", name or "mclmc", RECIPES)
    checks.positive("effort", effort)
    with seeded(seed := new_seed() if seed is None else seed):
        problem = Problem(net, data, likelihood, effort, seed, progress)
        small = problem.rows * problem.weights <= SMALL and sampled.takes_all_rows(problem)
        return RECIPES[name or ("mclmc" if small else "laplace" if problem.trained else "ensemble")](problem).eval()
