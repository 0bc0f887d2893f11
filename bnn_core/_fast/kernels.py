"""The fast path of the mean of a kernel over pairs of points, three of which make `mmd.mmd2`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .products import inner

# Yields each bandwidth's kernel, written into `out`, and its derivative by d^2 as a tensor and a factor.
Terms = Callable[[Tensor, tuple[float, ...], Tensor], Iterator[tuple[Tensor, Tensor, float]]]


def rbf(d2: Tensor, bandwidths: tuple[float, ...], out: Tensor) -> Iterator[tuple[Tensor, Tensor, float]]:
    # Leave out a term that is under the squared rounding error of the widest one, even for the nearest pair.
    nearest, limit = d2.amin().item() if d2.is_cpu else 0.0, -4 * math.log(torch.finfo(d2.dtype).eps)
    for h in bandwidths:
        if not nearest * (h**-2 - max(bandwidths) ** -2) > limit:
            # Stopping at 2^-80 keeps clear of denormal numbers, on which a CPU crawls.
            yield torch.mul(d2, -0.5 / math.log(2) / h**2, out=out).clamp_(min=-80).exp2_(), out, -0.5 / h**2


def inverse_multiquadric(
    d2: Tensor, bandwidths: tuple[float, ...], out: Tensor
) -> Iterator[tuple[Tensor, Tensor, float]]:
    for h in bandwidths:
        yield torch.add(d2, h**2, out=out).rsqrt_(), out.pow(3), -0.5


def mean(known: dict[type, Terms], x: Tensor, y: Tensor | None, kernel: Any, skip_self: bool) -> Tensor | None:
    return MeanKernel.apply(x, y, kernel, skip_self, known[type(kernel)]) if type(kernel) in known else None


def _squared_distances(x: Tensor, y: Tensor | None) -> Tensor:
    if y is None:  # x against itself is symmetric, so one quarter of the products is a copy
        n = x.shape[0]
        half, products = n // 2, x.new_empty(n, n)
        products[:half] = inner(x[:half], x)
        products[half:, :half], products[half:, half:] = products[:half, half:].T, inner(x[half:], x[half:])
        x2 = y2 = products.diagonal().clone()
    else:
        products, x2, y2 = inner(x, y), *(torch.linalg.vector_norm(z, dim=1).square() for z in (x, y))
    return torch.add(x2[:, None], products, alpha=-2, out=products).add_(y2).clamp_(min=0)


class MeanKernel(torch.autograd.Function):
    """The mean of k(x_i, y_j) over pairs, or of k(x_i, x_j) if y is None.

    With the slopes a_ij = dk / d(d^2), the gradient at x_i is 2 sum_j a_ij (x_i - y_j). That is
    one matrix product, and no graph of the kernel's terms.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, kernel: Any, skip_self: bool, terms: Terms) -> Tensor:
        d2 = _squared_distances(x, y)
        if y is None:  # a point's pairing with itself is added below
            d2.fill_diagonal_(math.inf)
        total, slopes = d2.new_zeros(()), torch.zeros_like(d2) if any(ctx.needs_input_grad) else None
        for term, slope, factor in terms(d2, kernel.bandwidths, torch.empty_like(d2)):
            total += term.sum()
            if slopes is not None:
                slopes.add_(slope, alpha=factor)
        if y is None and not skip_self:
            total += x.shape[0] * kernel(d2.new_zeros(()))
        ctx.pairs = d2.numel() - (x.shape[0] if skip_self else 0)
        ctx.save_for_backward(x, y, slopes)
        return total / ctx.pairs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None, None, None]:
        x, y, slopes = ctx.saved_tensors
        a = slopes * (grad * (-4 if y is None else -2) / ctx.pairs)  # within one sample, each pair counts twice

        def pull(points: Tensor, others: Tensor, a: Tensor) -> Tensor:
            return inner(a, others.T).addcmul_(points, a.sum(1, keepdim=True), value=-1)

        for_x = pull(x, x if y is None else y, a) if ctx.needs_input_grad[0] else None
        return for_x, pull(y, x, a.T) if ctx.needs_input_grad[1] else None, None, None, None
