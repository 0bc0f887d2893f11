"""Temperature scaling: one number that divides every logit."""

import math
import warnings
from functools import cache

import torch
from torch import Tensor

from ._support import checks, inputs
from .likelihoods import class_logits

LOWEST, HIGHEST = 1e-2, 1e3
SHARPENING, LEAST_GAIN = 0.4, 2.0  # the sd of that prior; nats
CHUNK = 2**16  # logits in float64 at a time, which stay in the processor's cache


def fit_temperature(outputs: Tensor, y: Tensor, *, weights: Tensor | None = None, cautious: bool = True) -> float:
    """The temperature, from 0.01 to 1,000, that minimises the NLL on held-out rows. It never does worse than 1.

    `outputs` are logits, (rows, classes) or (samples, rows, classes); draws are scaled and then averaged, as
    by `bnn.probabilities(outputs, temperature=...).mean(0)`. `weights` holds a factor for each row.

    A temperature far under 1 turns draws into votes, and costs without bound on the first new row that all get wrong.
    So if `cautious`, one under 1 has a normal prior on its logarithm, and 1 is kept unless the rows' NLL falls by two
    nats in all, which chance seldom gives.
    """
    from scipy.optimize import minimize_scalar

    outputs, y = inputs.tensor(outputs), inputs.tensor(y).cpu()
    outputs = outputs[None] if outputs.ndim == 2 else outputs
    checks.shape("outputs", outputs, "samples", "rows", "classes")
    checks.finite("outputs", outputs)
    logits = class_logits(outputs.detach().cpu())
    checks.labels(y, *logits.shape[1:])
    rows = max(1, CHUNK // logits[:, 0].numel())
    chunks = list(zip(logits.split(rows, 1), y.long().split(rows), strict=True))
    if all(z.amin() >= 0 and (z.double().sum(-1) - 1).abs().amax() < 1e-4 for z, _ in chunks):
        raise ValueError("outputs must be logits, but these are probabilities: every row sums to 1")
    if all((z.double().softmax(-1).mean(0).argmax(1) == labels).all() for z, labels in chunks):
        warnings.warn("no row is misclassified, so the rows cannot set a temperature; keeping 1", stacklevel=2)
        return 1.0
    factors = torch.ones(len(y)) if weights is None else inputs.tensor(weights).cpu()

    per_row = float(factors.sum()) / len(y) ** 2  # what one nat in all adds to the mean loss

    @cache
    def loss(log_temperature: float) -> float:
        log_p = torch.empty(logits.shape[:2], dtype=torch.float64)
        for (z, labels), part in zip(chunks, log_p.split(rows, 1), strict=True):
            part[:] = (z.double() / math.exp(log_temperature)).log_softmax(-1)[:, torch.arange(len(labels)), labels]
        prior = (min(log_temperature, 0) / SHARPENING) ** 2 / 2 if cautious else 0
        return float(-(factors * log_p.logsumexp(0)).mean()) + prior * per_row

    # An average of softmaxes need not have one minimum, so a coarse grid brackets the search.
    grid = torch.linspace(math.log(LOWEST), math.log(HIGHEST), 11).tolist()
    best = min(range(len(grid)), key=lambda i: loss(grid[i]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(loss, bounds=bounds, method="bounded").x
    return math.exp(found) if loss(found) + (LEAST_GAIN * per_row if cautious else 0) < loss(0.0) else 1.0
