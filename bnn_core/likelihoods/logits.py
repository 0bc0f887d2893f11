"""From logits to probabilities."""

import torch
from torch import Tensor

from .._support import checks, inputs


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
