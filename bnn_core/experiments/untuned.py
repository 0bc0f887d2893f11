"""The rows of `uci` that take a table as it comes: the one call, the estimator, and boosted trees as their rival."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from .._support.randomness import derive, seeded
from ..datasets import Split
from ..harness.protocol import Job
from ..prediction import predict
from ..recipes import fit_posterior
from .tabular import Tabular, parted

Answer = tuple[Tensor, nn.Module | None]  # (draws, rows, 2) in the target's units, and the posterior if there is one
DEPARTURES = (
    "the rows mclmc and estimator are the package's defaults, which were developed on validation rows of concrete, "
    "energy and yacht. Those are test rows of other splits, which flatters both a little",
    "the estimator has its own network, of three layers of 16 SiLU units, and a noise that varies with the inputs",
    "the trees are scikit-learn's histogram gradient boosting. Inside each split, the last fifth of the training rows "
    "chooses their size and number, and its error is their noise",
)


def mclmc(s: Tabular, train: Split, x: Tensor, job: Job) -> Answer:
    with seeded(derive(job.seed, "weights")):
        net = nn.Sequential(nn.Linear(s.model.inputs, s.model.hidden), nn.ReLU(), nn.Linear(s.model.hidden, 1))
    options: dict[str, Any] = {"effort": s.effort, "seed": job.seed, "progress": job.progress}
    posterior = fit_posterior(net.to(job.device), train, "mclmc", likelihood="gaussian", **options)
    return predict(posterior, x).cpu(), posterior


def estimator(s: Tabular, train: Split, x: Tensor, job: Job) -> Answer:
    from ..estimators import BayesianRegressor

    model = BayesianRegressor(effort=s.effort, random_state=job.seed).fit(train.x.numpy(), train.y.numpy())
    return predict(model.posterior_, model.encode(x.numpy()), seed=0), model.posterior_


def trees(s: Tabular, train: Split, x: Tensor, job: Job) -> Answer:
    from sklearn.ensemble import HistGradientBoostingRegressor as Trees

    fitting, held = parted(train, 0.2)
    found = []
    for leaves, least in product((6, 24), (2, 10)):
        options = {"max_leaf_nodes": leaves, "min_samples_leaf": least, "early_stopping": False, "random_state": 0}
        grown = Trees(max_iter=math.ceil(800 * s.effort), **options).fit(*fitting)
        errors = torch.tensor([math.dist(stage, held.y.tolist()) for stage in grown.staged_predict(held.x)])
        found.append((float(errors.min()), options | {"max_iter": int(errors.argmin()) + 1}))
    error, best = min(found, key=lambda pair: pair[0])
    mean = torch.from_numpy(Trees(**best).fit(*train).predict(x))
    return torch.stack([mean, torch.full_like(mean, math.log(error / math.sqrt(len(held.y))))], 1)[None], None


ROWS: dict[str, Callable[[Tabular, Split, Tensor, Job], Answer]] = {
    "mclmc": mclmc,
    "estimator": estimator,
    "trees": trees,
}
