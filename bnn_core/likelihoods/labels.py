"""The forms that labels take, and which of them count for how much: masks and class weights."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributions

from .._support import checks, inputs
from .base import Likelihood
from .logits import probabilities


class Items(NamedTuple):
    """The labels that count, in a line: each one's class, its weight, and where it lies among (rows, ...)."""

    labels: Tensor
    weights: Tensor
    where: Tensor


class Classification(Likelihood):
    """Rows of one or more *items* (pixels, tokens, or yes-or-no labels), each of which has one class.

    A row's NLL is the weighted sum over its items. The scores are means over items, of which "nll" is weighted.
    """

    monitors = ("nll", "accuracy")
    ignore_index: int | None = None
    weight: Tensor | None = None

    @abstractmethod
    def logits(self, outputs: Tensor) -> Tensor:
        """One draw's outputs as (rows, ..., classes)."""

    @abstractmethod
    def labels(self, y: Tensor) -> Tensor:
        """Each item's class, or `ignore_index`."""

    @abstractmethod
    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each item's NLL, before weighting, (rows, ...)."""

    @abstractmethod
    def class_weights(self, y: Tensor) -> Tensor:
        """Each item's weight, for targets of which none is ignored."""

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        terms = self.terms(outputs, y)
        if self.weighted:
            terms = terms * self.weights(y).reshape(terms.shape)
        return terms if terms.ndim == 1 else terms.flatten(1).sum(1)

    @property
    def weighted(self) -> bool:
        return self.weight is not None or self.ignore_index is not None

    def known(self, y: Tensor) -> Tensor:
        """`y`, with class 0 in place of what is ignored."""
        return y if self.ignore_index is None else y.masked_fill(~self.counted(y), 0)

    def weights(self, y: Tensor) -> Tensor:
        weights = self.class_weights(self.known(y))
        return weights * self.counted(self.labels(y))

    def counted(self, labels: Tensor) -> Tensor:
        """Which of the `labels` are not ignored."""
        if self.ignore_index is None:
            return torch.ones_like(labels, dtype=torch.bool)
        return (labels if labels.is_floating_point() else labels.long()) != self.ignore_index  # a byte's -1 is 255

    def items(self, y: Tensor, logits: Tensor) -> Items:
        """The items of `y` that are not ignored. Of one draw's `logits`, theirs are `logits[items.where]`."""
        labels = shaped(self.labels(y), logits)
        if len(labels) != len(logits):
            raise ValueError(f"labels must have one entry per row: got {len(labels)} labels for {len(logits)} rows")
        if (where := self.counted(labels)).any():
            checks.labels(labels[where], int(where.sum()), logits.shape[-1])
        return Items(labels[where], self.weights(y).reshape(where.shape)[where], where)

    def counts(self, y: Tensor) -> dict[str, float]:
        return {"nll": float(self.weights(y).sum()), "accuracy": int(self.counted(self.labels(y)).sum())}

    def scores(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        y = y.to(draws.device)
        log_p = -torch.stack([self.terms(outputs, y) for outputs in draws])
        probs = self._mean_probs(draws)
        labels, weights, where = self.items(y, probs)
        nll = math.log(len(draws)) - float((log_p.logsumexp(0)[where] * weights).sum() / weights.sum())
        return {"nll": nll, "accuracy": float((probs.argmax(-1)[where] == labels).cpu().double().mean())}

    def predictive(self, draws: Tensor) -> distributions.Categorical:
        return distributions.Categorical(self._mean_probs(draws))

    def _mean_probs(self, draws: Tensor) -> Tensor:
        return probabilities(self.logits(draws.flatten(0, 1)), class_dim=-1).unflatten(0, draws.shape[:2]).mean(0)

    def settings(self) -> dict[str, Any]:
        """The arguments that make this likelihood again, as plain data."""
        return {name: value.tolist() if isinstance(value, Tensor) else value for name, value in vars(self).items()}


def shaped(labels: Tensor, logits: Tensor) -> Tensor:
    """`labels` in the shape of the logits less their classes, from which they may differ by dimensions of size 1."""
    if logits.ndim == 2 and labels.ndim == 1:
        return labels  # a wrong number of rows is named by the caller
    if [n for n in labels.shape if n != 1] != [n for n in logits.shape[:-1] if n != 1]:
        raise ValueError(
            f"labels of shape {tuple(labels.shape)} do not fit logits of shape {tuple(logits.shape)}, classes last. "
            'For several labels to a row use likelihood="bernoulli"; for pixels, Categorical(class_dim=1)'
        )
    return labels.reshape(logits.shape[:-1])


def as_weights(name: str, values: Sequence[float] | Tensor | None) -> Tensor | None:
    if values is None:
        return None
    weights = inputs.tensor(values).detach().cpu().float()
    if weights.ndim != 1 or not (weights.isfinite().all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"{name} must hold one finite number for each class, none negative and not all zero")
    return weights


def require_one_each(name: str, weights: Tensor | None, classes: int) -> None:
    if weights is not None and len(weights) != classes:
        raise ValueError(f"{name} has {len(weights)} entries for {classes} classes")


def require_soft_labels(y: Tensor) -> None:
    try:
        checks.probabilities(y, "rows", "classes")
    except ValueError:
        checks.finite("labels", y)
        raise ValueError(
            "soft labels must be probabilities: non-negative, with rows that sum to 1. For several labels to a row "
            "use likelihood=\"bernoulli\"; for regression, likelihood='gaussian'"
        ) from None


def hard_labels(y: Tensor) -> Tensor:
    """Integer labels (rows,) from any form that `categorical` takes."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.is_floating_point():
        checks.finite("labels", y)
        if not ((y >= 0) & (y <= 1)).all():
            raise ValueError("labels must be integers or probabilities; for regression use likelihood='gaussian'")
        if y.ndim != 2:
            return y.round().long()
        require_soft_labels(y)
        return y.argmax(1)
    return y.long()


def as_targets(y: Tensor, logits: Tensor, single: bool) -> Tensor:
    """Checked labels for logits (rows, classes): each row's class, or its probabilities. A `single` logit takes p."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.is_floating_point() and y.ndim == 1 and single:
        if y.is_cpu and not ((y >= 0) & (y <= 1)).all():
            raise ValueError("a single logit takes labels from 0 to 1; for regression use likelihood='gaussian'")
        y = torch.stack([1 - y, y], 1)
    if y.is_floating_point() and y.shape == logits.shape:
        if y.is_cpu:
            require_soft_labels(y)
        return y.to(logits.dtype)
    checks.labels(y := shaped(y, logits), *logits.shape)
    return y.long()
