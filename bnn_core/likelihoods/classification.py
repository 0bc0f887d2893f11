"""The two cross-entropies: one class of several, and any number of yes-or-no labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from .._support import checks
from .labels import Classification, as_targets, as_weights, hard_labels, require_one_each, shaped
from .logits import class_logits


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
        self.class_dim, self.ignore_index, self.weight = class_dim, ignore_index, as_weights("weight", weight)

    def logits(self, outputs: Tensor) -> Tensor:
        return class_logits(self._classes_last(outputs))

    def _classes_last(self, outputs: Tensor) -> Tensor:
        if outputs.ndim == 1:
            outputs = outputs[:, None]
        elif self.class_dim != -1:
            outputs = outputs.movedim(self.class_dim, -1)
        require_one_each("weight", self.weight, max(2, outputs.shape[-1]))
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
        y, logits = shaped(y, outputs).flatten() if outputs.ndim > 2 else y, class_logits(outputs.flatten(0, -2))
        checks.shape("the model's outputs", logits, "rows", "classes")
        y = as_targets(y, logits, single=outputs.shape[-1] == 1)
        return cross_entropy(logits, y, reduction="none").view(outputs.shape[:-1])  # -log softmax(logits)[y]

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
        self.weight, self.pos_weight = as_weights("weight", weight), as_weights("pos_weight", pos_weight)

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
        require_one_each("weight", self.weight, present.shape[-1])
        require_one_each("pos_weight", self.pos_weight, present.shape[-1])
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
