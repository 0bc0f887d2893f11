"""The fast path of `priors.gaussian_kl` on the CPU."""

import math
from typing import Any

import torch
from torch import Tensor

FUSED_ABOVE = 1e-9  # the least sigma that `FusedGaussianKL` takes


def fused_kl(q: Any, offset: Tensor, scale: float | Tensor) -> Tensor | None:
    if offset.is_cpu and (sigma := q.sigma).detach().amin().item() > FUSED_ABOVE:  # the test would stall a GPU
        return FusedGaussianKL.apply(offset, sigma, scale)
    return None


class FusedGaussianKL(torch.autograd.Function):
    """The KL between Gaussians in fewer passes, with its gradient written out."""

    @staticmethod
    def forward(ctx: Any, offset: Tensor, sigma: Tensor, scale: float | Tensor) -> Tensor:
        ctx.save_for_backward(offset, sigma)
        ctx.precision = 1 / (scale * scale)
        if isinstance(scale, Tensor):
            offset, sigma, scale = offset / scale, sigma / scale, 1.0
        offset, sigma, n = offset.flatten(), sigma.flatten(), sigma.numel()
        squares = offset.dot(offset).item() + sigma.dot(sigma).item()
        # One logarithm serves four factors. With each above FUSED_ABOVE their product cannot underflow.
        logs = sigma.view(1 if n % 4 else 4, -1).prod(0).log_().sum().item()
        logs = logs if math.isfinite(logs) else sigma.log().sum().item()
        return sigma.new_tensor(squares / (2 * scale**2) - logs + n * (math.log(scale) - 0.5))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        offset, sigma = ctx.saved_tensors
        pull = grad * ctx.precision
        return offset * pull, (sigma * pull).addcdiv_(grad, sigma, value=-1), None
