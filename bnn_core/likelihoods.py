"""Likelihoods: what a model's outputs say about the targets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributions, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from ._support import checks, inputs, models
from .priors import LOG_SQRT_2PI


class Likelihood(ABC):
    """p(y | outputs). A subclass gives `__call__`, and those of the other methods that its users need.

    `outputs` are one draw's, (rows, ...), and `draws` are those of `predict`, (samples, rows, ...).
    """

    monitors: tuple[str, ...] = ("nll",)  #: which of "nll" and "accuracy" are among the `scores`, for `fit` to watch

    @abstractmethod
    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood."""

    def batch_mean(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The batch's mean negative log-likelihood."""
        return self(outputs, y).mean()

    def counts(self, y: Tensor) -> dict[str, float]:
        """Over how much of `y` each of the `monitors` is a mean, so that the scores of batches can be pooled."""
        return dict.fromkeys(self.monitors, len(y))

    def scores(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        """How well the mixture of the draws predicts `y`. Its mean negative log-likelihood is "nll"."""
        log_p = -torch.stack([self(outputs, y.to(draws.device)) for outputs in draws])
        return {"nll": math.log(len(draws)) - float(log_p.logsumexp(0).mean())}

    def predictive(self, draws: Tensor) -> distributions.Distribution:
        """The mixture of the draws: a distribution over each row's target."""
        raise NotImplementedError(f"{type(self).__name__} gives no predictive distribution")

    def curvature(self, outputs: Tensor) -> Tensor:
        """The NLL's expected Hessian by each row's outputs (the Fisher information), (rows, outputs, outputs)."""
        raise NotImplementedError(f"{type(self).__name__} gives no curvature")

    def cross_entropy(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """Each row's NLL, averaged over the targets that the `teacher`'s outputs predict."""
        raise NotImplementedError(f"{type(self).__name__} gives no cross-entropy, which a BDK student needs")


LikelihoodLike = str | Callable[[Tensor, Tensor], Tensor]


def class_logits(outputs: Tensor) -> Tensor:
    """Logits in float32 at least, with a single logit z turned into the two classes (0, z)."""
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    return torch.cat([torch.zeros_like(outputs), outputs], -1) if outputs.shape[-1] == 1 else outputs


def probabilities(outputs: Tensor, *, temperature: float = 1.0, class_dim: int | None = None) -> Tensor:
    """Softmax over the dimension `class_dim` of `outputs`, by default the last. A single logit gives two classes.

    Past three dimensions it must be given. For the draws of a segmentation model, (samples, rows, classes, height,
    width), it is `class_dim=2`.
    """
    checks.positive("temperature", temperature)
    outputs = inputs.tensor(outputs)
    if class_dim is None and outputs.ndim > 3:
        raise ValueError(f"which dimension of {tuple(outputs.shape)} holds the classes? Say so with class_dim=")
    class_dim = -1 if class_dim is None else class_dim
    outputs = outputs.movedim(class_dim, -1)
    probs = (class_logits(outputs) / temperature).softmax(-1)
    if probs.is_cpu:
        checks.logits(outputs)
        checks.finite("the logits", probs)
    return probs.movedim(-1, class_dim)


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
        labels = _shaped(self.labels(y), logits)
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


def _shaped(labels: Tensor, logits: Tensor) -> Tensor:
    """`labels` in the shape of the logits less their classes, from which they may differ by dimensions of size 1."""
    if logits.ndim == 2 and labels.ndim == 1:
        return labels  # a wrong number of rows is named by the caller
    if [n for n in labels.shape if n != 1] != [n for n in logits.shape[:-1] if n != 1]:
        raise ValueError(
            f"labels of shape {tuple(labels.shape)} do not fit logits of shape {tuple(logits.shape)}, classes last. "
            'For several labels to a row use likelihood="bernoulli"; for pixels, Categorical(class_dim=1)'
        )
    return labels.reshape(logits.shape[:-1])


def _weights(name: str, values: Sequence[float] | Tensor | None) -> Tensor | None:
    if values is None:
        return None
    weights = inputs.tensor(values).detach().cpu().float()
    if weights.ndim != 1 or not (weights.isfinite().all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"{name} must hold one finite number for each class, none negative and not all zero")
    return weights


def _one_each(name: str, weights: Tensor | None, classes: int) -> None:
    if weights is not None and len(weights) != classes:
        raise ValueError(f"{name} has {len(weights)} entries for {classes} classes")


class Categorical(Classification):
    """Logits (rows, classes), against integer labels (rows,) or soft labels (rows, classes).

    A single logit, (rows,) or (rows, 1), also takes float labels: the probability of class 1. For a label on each
    token or pixel, `class_dim` says where one draw's outputs have their classes: -1 for (rows, tokens, classes),
    and 1 for (rows, classes, height, width). Labels equal to `ignore_index` count for nothing, and `weight` holds
    a factor for each class.
    """

    class_dim = -1

    def __init__(
        self, *, class_dim: int = -1, ignore_index: int | None = None, weight: Sequence[float] | Tensor | None = None
    ) -> None:
        if class_dim == 0:
            raise ValueError("class_dim cannot be 0, which holds the rows")
        self.class_dim, self.ignore_index, self.weight = class_dim, ignore_index, _weights("weight", weight)

    def logits(self, outputs: Tensor) -> Tensor:
        return class_logits(self._classes_last(outputs))

    def _classes_last(self, outputs: Tensor) -> Tensor:
        if outputs.ndim == 1:
            outputs = outputs[:, None]
        elif self.class_dim != -1:
            outputs = outputs.movedim(self.class_dim, -1)
        _one_each("weight", self.weight, max(2, outputs.shape[-1]))
        return outputs

    def labels(self, y: Tensor) -> Tensor:
        labels = hard_labels(self.known(y))
        if self.ignore_index is None:
            return labels
        if labels.numel() != y.numel():
            raise ValueError("ignore_index needs integer labels, but these are soft labels")
        return labels.masked_fill(~self.counted(y).reshape(labels.shape), self.ignore_index)

    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        outputs, y = self._classes_last(outputs), self.known(y)
        if outputs.ndim > 2:
            return _categorical(outputs.flatten(0, -2), _shaped(y, outputs).flatten()).view(outputs.shape[:-1])
        return _categorical(outputs, y)

    def class_weights(self, y: Tensor) -> Tensor:
        labels = hard_labels(y)
        return torch.ones_like(labels, dtype=torch.float32) if self.weight is None else self.weight.to(y.device)[labels]

    def curvature(self, outputs: Tensor) -> Tensor:
        if outputs.ndim > 2:
            raise NotImplementedError("there is no curvature for a label on each token or pixel")
        probs = class_logits(outputs).softmax(-1)
        p = probs[:, -outputs.shape[1] :]  # a single logit is that of class 1
        fisher = torch.diag_embed(p) - p[:, :, None] * p[:, None, :]
        return fisher if self.weight is None else fisher * (probs @ self.weight.to(probs))[:, None, None]

    def cross_entropy(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        p = self.logits(teacher).softmax(-1)
        terms = -((p if self.weight is None else p * self.weight.to(p)) * self.logits(outputs).log_softmax(-1)).sum(-1)
        return terms if terms.ndim == 1 else terms.flatten(1).sum(1)


def _categorical(outputs: Tensor, y: Tensor) -> Tensor:
    """-log softmax(outputs)[y] for each row."""
    checks.shape("the model's outputs", outputs, "rows", "classes")
    logits = class_logits(outputs)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.is_floating_point() and y.ndim == 1 and outputs.shape[1] == 1:
        if y.is_cpu and not ((y >= 0) & (y <= 1)).all():
            raise ValueError("a single logit takes labels from 0 to 1; for regression use likelihood='gaussian'")
        y = torch.stack([1 - y, y], 1)
    if y.is_floating_point() and y.shape == logits.shape:
        if y.is_cpu:
            _soft_labels(y)
        return -(y * logits.log_softmax(1)).sum(1)
    checks.labels(y := _shaped(y, logits), *logits.shape)
    return cross_entropy(logits, y.long(), reduction="none")


def _soft_labels(y: Tensor) -> None:
    try:
        checks.probabilities(y, "rows", "classes")
    except ValueError:
        checks.finite("labels", y)
        raise ValueError(
            "soft labels must be probabilities: non-negative, with rows that sum to 1. For several labels to a row "
            "use likelihood=\"bernoulli\"; for regression, likelihood='gaussian'"
        ) from None


class Bernoulli(Classification):
    """Multi-label: logits (rows, labels), each against its own target from 0 to 1.

    Targets equal to `ignore_index` count for nothing. `weight` holds a factor for each label, and `pos_weight` a
    further one for the rows in which that label is present. Outputs may have more dimensions, after the labels'.
    """

    def __init__(
        self,
        *,
        ignore_index: int | None = None,
        weight: Sequence[float] | Tensor | None = None,
        pos_weight: Sequence[float] | Tensor | None = None,
    ) -> None:
        self.ignore_index = ignore_index
        self.weight, self.pos_weight = _weights("weight", weight), _weights("pos_weight", pos_weight)

    @property
    def weighted(self) -> bool:
        return super().weighted or self.pos_weight is not None

    def logits(self, outputs: Tensor) -> Tensor:
        return class_logits(outputs[:, None, None] if outputs.ndim == 1 else outputs[..., None])

    def labels(self, y: Tensor) -> Tensor:
        known = self.known(y).float()
        if y.is_cpu and not ((known >= 0) & (known <= 1)).all():
            raise ValueError("multi-label targets must lie from 0 to 1; mark unknown ones with ignore_index=")
        labels = known.round().long()
        return labels if self.ignore_index is None else labels.masked_fill(~self.counted(y), self.ignore_index)

    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        logits = self.logits(outputs)[..., 1]
        if self.labels(y).squeeze().shape != logits.squeeze().shape:
            raise ValueError(f"the targets have shape {tuple(y.shape)}, but the logits {tuple(logits.shape)}")
        return binary_cross_entropy_with_logits(logits, self.known(y).to(logits).view_as(logits), reduction="none")

    def class_weights(self, y: Tensor) -> Tensor:
        present = (y[:, None] if y.ndim == 1 else y).float().movedim(1, -1)
        weights = torch.ones_like(present)
        _one_each("weight", self.weight, present.shape[-1])
        _one_each("pos_weight", self.pos_weight, present.shape[-1])
        if self.pos_weight is not None:
            weights = weights + present * (self.pos_weight.to(y.device) - 1)
        if self.weight is not None:
            weights = weights * self.weight.to(y.device)
        return weights.movedim(-1, 1).reshape(y.shape)

    def curvature(self, outputs: Tensor) -> Tensor:
        p = outputs.sigmoid()
        return torch.diag_embed((p * (1 - p) * self.class_weights(p)).flatten(1))

    def cross_entropy(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        p = teacher.sigmoid()
        present, absent = self.class_weights(torch.ones_like(p)), self.class_weights(torch.zeros_like(p))
        log_p = self.logits(outputs).log_softmax(-1)
        return -(present * p * log_p[..., 1] + absent * (1 - p) * log_p[..., 0]).flatten(1).sum(1)


def mean_and_log_sd(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The halves of a regression model's last dimension: k means, then k log standard deviations."""
    if outputs.ndim < 2 or outputs.shape[-1] % 2:
        raise ValueError(
            f"a regression model must output (mean, log sd) for each row, got shape {tuple(outputs.shape)}; "
            "give it two outputs, or end it with bnn.ConstantNoise"
        )
    mean, log_sd = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).chunk(2, -1)
    return mean, log_sd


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


class Function(Likelihood):
    """A likelihood of which only the function (outputs, targets) -> each row's NLL is known.

    One that returns the batch's mean serves for training, but cannot score a mixture of draws.
    """

    def __init__(self, nll: Callable[[Tensor, Tensor], Tensor]) -> None:
        if getattr(nll, "reduction", None) == "sum":
            raise ValueError('a likelihood gives each row\'s NLL, but this one sums them: pass reduction="none"')
        self.nll = nll

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        if (nll := self.nll(outputs, y)).ndim == 0:
            raise ValueError('a likelihood gives each row\'s NLL, but this one gave one number: pass reduction="none"')
        return nll

    def batch_mean(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.nll(outputs, y).mean()


categorical, bernoulli, gaussian = Categorical(), Bernoulli(), Gaussian()


def resolve(likelihood: LikelihoodLike | None, model: nn.Module | None = None) -> Likelihood:
    """What a name, a function or a `Likelihood` stands for. None is Gaussian if `model` is a regression."""
    if likelihood is None:
        return gaussian if model is not None and models.is_regression(model) else categorical
    if callable(likelihood):
        return likelihood if isinstance(likelihood, Likelihood) else Function(likelihood)
    named = {"categorical": categorical, "bernoulli": bernoulli, "gaussian": gaussian}
    checks.choice("likelihood", likelihood, named)
    return named[likelihood]


def hard_labels(y: Tensor) -> Tensor:
    """Integer labels (rows,) from any form that `categorical` takes."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.is_floating_point():
        checks.finite("labels", y)
        if not ((y >= 0) & (y <= 1)).all():
            raise ValueError("labels must be integers or probabilities; for regression use likelihood='gaussian'")
        if y.ndim != 2:
            return y.round().long()
        _soft_labels(y)
        return y.argmax(1)
    return y.long()
