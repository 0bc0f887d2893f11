"""The noise of a trained regression, which its own residuals understate as far as it has overfitted."""

import math

import torch
from torch import Tensor, nn

from .._support import batches
from .._support.copies import copied
from .._support.feed import Pair
from ..inspection import outputs_of
from ..layers import ConstantNoise
from ..likelihoods import gaussian, mean_and_log_sd
from ..sampling.flat import precise
from .linearised import AllWeights

CLOSE = 0.2  # a log sd this near to the estimate stays as it is
MAX_ROWS, MAX_JACOBIAN = 2000, 2**25  # rows from which it is estimated; values in their Jacobian


@torch.no_grad()
def estimate_noise(net: nn.Module, sample: list[Pair], rows: int) -> None:
    """Set a learnable `ConstantNoise` to the error that `net` should make on new rows, from some of its `rows`.

    With the residuals' size r and the data's own noise s, that is s^2 + (s - r)^2 in square: a network that has fitted
    the noise adds as much of it to its errors. It is at least r, and with P weights at most r / (1 - P / rows).
    """
    layers = [layer for layer in net.modules() if isinstance(layer, ConstantNoise)]
    if len(layers) != 1 or not isinstance(log_sd := layers[0].log_sd, nn.Parameter):
        return
    outputs, y = torch.cat([outputs_of(net, x) for x, _ in sample]), torch.cat([y.cpu() for _, y in sample])
    gaussian(outputs, y)  # checks the shapes
    mean, stated = (half.double() for half in mean_and_log_sd(outputs))
    y = y.double().reshape(mean.shape)
    r = (y - mean).square().mean(0).sqrt()
    weights = {name: w.numel() for name, w in net.named_parameters() if w is not log_sd}
    error = r / (1 - share) if (share := sum(weights.values()) / rows) < 1 else torch.full_like(r, math.inf)
    if share > 0.05 and len(y) > 2 and (names := _last(weights, MAX_JACOBIAN // outputs.numel())):
        linearised, device = AllWeights(copied(net), names), batches.device_of(net)
        parts = (part for x, _ in sample for part in batches.slices(batches.move(x, device), 128))
        jacobian = torch.cat([linearised.jacobian(part).cpu() for part in parts])
        s = torch.stack([_left_out(jacobian[:, k], y[:, k]) for k in range(y.shape[1])]).maximum(r)
        error = error.minimum(s.hypot(s - r))
    change = error.where(error.isfinite(), r).clamp(min=1e-6 * y.std(0, correction=0) + 1e-30).log() - stated.mean(0)
    change = change.where(change.abs() > CLOSE, 0)
    log_sd.add_((change if len(log_sd) > 1 else change.mean()).to(log_sd.dtype).to(log_sd.device))


def _last(sizes: dict[str, int], room: int) -> list[str]:
    """As many of the last parameters as fit."""
    names = []
    for name in reversed(sizes):
        if (room := room - sizes[name]) < 0:
            break
        names.append(name)
    return names


def _left_out(features: Tensor, y: Tensor) -> Tensor:
    """The leave-one-out RMSE of the best ridge regression on the network's gradients."""
    values, vectors = torch.linalg.eigh(precise(features) @ precise(features).T)
    ridges = (values.mean() + 1e-30) * torch.logspace(-7, 2, 28, dtype=torch.float64)
    inverse = 1 / (values.clamp(min=0)[:, None] + ridges)
    residuals = vectors @ (inverse * (vectors.T @ (y - y.mean()))[:, None]) / (vectors.square() @ inverse)
    return residuals.square().mean(0).sqrt().min()
