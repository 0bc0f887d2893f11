"""The rows of `uci` that take a table as it comes: the one call, the estimator, and boosted trees as their rival."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._support.randomness import derive, seeded
from ..datasets import Split
from ..harness.protocol import Job
from ..prediction import predict
from ..recipes import fit_posterior
from .tabular import Tabular, parted

LEVEL = 0.9  # of the intervals
DEPARTURES = (
    "the rows mclmc and estimator are the package's defaults, which were developed on validation rows of concrete, "
    "energy, yacht and red wine. Those are test rows of other splits, which flatters both a little",
    "the estimator has its own network, of three layers of 16 SiLU units, and a noise that varies with the inputs",
    "the trees are scikit-learn's histogram gradient boosting. Inside each split, the last fifth of the training rows "
    "chooses their size and number. Its errors give their noise and their conformal interval, and the trees are then "
    "grown again on all the training rows",
)


class Answer(NamedTuple):
    outputs: Tensor  #: (draws, rows, 2), in the target's units
    posterior: nn.Module | None = None
    reach: float | None = None  #: half the width of a conformal interval


def mclmc(s: Tabular, train: Split, x: Tensor, job: Job) -> Answer:
    with seeded(derive(job.seed, "weights")):
        net = nn.Sequential(nn.Linear(s.model.inputs, s.model.hidden), nn.ReLU(), nn.Linear(s.model.hidden, 1))
    options: dict[str, Any] = {"effort": s.effort, "seed": job.seed, "progress": job.progress}
    posterior = fit_posterior(net.to(job.device), train, "mclmc", likelihood="gaussian", **options)
    return Answer(predict(posterior, x).cpu(), posterior)


def estimator(s: Tabular, train: Split, x: Tensor, job: Job) -> Answer:
    from ..estimators import BayesianRegressor

    model = BayesianRegressor(effort=s.effort, random_state=job.seed).fit(train.x.numpy(), train.y.numpy())
    return Answer(predict(model.posterior_, model.encode(x.numpy()), seed=0), model.posterior_)


def trees(s: Tabular, train: Split, x: Tensor, job: Job) -> Answer:
    from sklearn.ensemble import HistGradientBoostingRegressor as Trees

    fitting, held = parted(train, 0.2)
    found = []
    for leaves, least in product((6, 24), (2, 10)):
        options = {"max_leaf_nodes": leaves, "min_samples_leaf": least, "early_stopping": False, "random_state": 0}
        grown = Trees(max_iter=math.ceil(800 * s.effort), **options).fit(*fitting)
        errors = torch.stack([torch.from_numpy(stage) - held.y for stage in grown.staged_predict(held.x)]).abs()
        count = int(errors.norm(dim=1).argmin()) + 1
        found.append((errors[count - 1], options | {"max_iter": count}))
    errors, best = min(found, key=lambda pair: pair[0].norm())
    mean = torch.from_numpy(Trees(**best).fit(*train).predict(x))
    outputs = torch.stack([mean, errors.square().mean().log().expand_as(mean) / 2], 1)[None]
    return Answer(outputs, reach=float(errors.kthvalue(math.ceil(LEVEL * (len(errors) + 1))).values))


ROWS: dict[str, Callable[[Tabular, Split, Tensor, Job], Answer]] = {
    "mclmc": mclmc,
    "estimator": estimator,
    "trees": trees,
}
