"""Likelihoods. Each maps a model's outputs and the targets to every row's negative log-likelihood."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from . import checks
from .priors import LOG_SQRT_2PI

Likelihood = Callable[[Tensor, Tensor], Tensor]


def class_logits(outputs: Tensor) -> Tensor:
    """Logits in float32 at least, with a single logit z turned into the two classes (0, z)."""
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    return torch.cat([torch.zeros_like(outputs), outputs], -1) if outputs.shape[-1] == 1 else outputs


def probabilities(outputs: Tensor, *, temperature: float = 1.0) -> Tensor:
    """Softmax over the last dimension. A single logit gives two classes."""
    checks.positive("temperature", temperature)
    probs = (class_logits(outputs) / temperature).softmax(-1)
    if probs.is_cpu:
        checks.finite("the logits", probs)
    return probs


def categorical(outputs: Tensor, y: Tensor) -> Tensor:
    """Logits (rows, classes), against integer labels (rows,) or soft labels (rows, classes).

    A single logit, (rows,) or (rows, 1), also takes float labels: the probability of class 1.
    """
    outputs = outputs[:, None] if outputs.ndim == 1 else outputs
    checks.shape("the model's outputs", outputs, "rows", "classes")
    logits = class_logits(outputs)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.is_floating_point() and y.ndim == 1 and outputs.shape[1] == 1:
        if y.is_cpu and not ((y >= 0) & (y <= 1)).all():
            raise ValueError("a single logit takes labels from 0 to 1; for regression use likelihood='gaussian'")
        y = torch.stack([1 - y, y], 1)
    if y.is_floating_point() and y.shape == logits.shape:
        if y.is_cpu:
            checks.probabilities(y, "rows", "classes")
        return -(y * logits.log_softmax(1)).sum(1)
    checks.labels(y, *logits.shape)
    return cross_entropy(logits, y.long(), reduction="none")


def mean_and_log_sd(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The halves of a regression model's last dimension: k means, then k log standard deviations."""
    if outputs.ndim < 2 or outputs.shape[-1] % 2:
        raise ValueError(
            f"a regression model must output (mean, log sd) for each row, got shape {tuple(outputs.shape)}; "
            "give it two outputs, or end it with bnn.ConstantNoise"
        )
    mean, log_sd = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).chunk(2, -1)
    return mean, log_sd


def gaussian(outputs: Tensor, y: Tensor) -> Tensor:
    """Outputs (rows, 2k) of means and log standard deviations, against targets (rows, k), or (rows,)."""
    mean, log_sd = mean_and_log_sd(outputs)
    y = y[:, None] if y.ndim == 1 else y
    if y.shape != mean.shape:
        raise ValueError(f"the targets have shape {tuple(y.shape)}, but the means {tuple(mean.shape)}")
    return (0.5 * ((y - mean) * torch.exp(-log_sd)).square() + log_sd + LOG_SQRT_2PI).sum(-1)


def resolve(likelihood: str | Likelihood) -> Likelihood:
    """The likelihood of that name, or the function itself."""
    if callable(likelihood):
        return likelihood
    named = {"categorical": categorical, "gaussian": gaussian}
    checks.choice("likelihood", likelihood, named)
    return named[likelihood]


def hard_labels(y: Tensor) -> Tensor:
    """Integer labels (rows,) from any form that `categorical` takes."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.is_floating_point():
        checks.finite("labels", y)
        if not ((y >= 0) & (y <= 1)).all():
            raise ValueError("labels must be integers or probabilities; for regression use likelihood='gaussian'")
        return y.argmax(1) if y.ndim == 2 else y.round().long()
    return y.long()
