"""Matrix products on the CPU through oneDNN, which torch ships beside MKL.

torch gives its own products to MKL, and on AMD's processors with AVX-512 they take twice as long there.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

from .guard import allowed

LEAST_SIDE, LEAST_WORK = 16, 2**22  # rows or columns, and multiplications; below either, torch's product is as fast


def _mkl_is_slow() -> bool:
    try:
        amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    except OSError:
        return False
    return amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


MKL_IS_SLOW = _mkl_is_slow()


def inner(x: Tensor, y: Tensor) -> Tensor:
    """x @ y.T, for matrices."""
    return _onednn(x, y) if _suits(x, y, None) else x @ y.T


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`, up to rounding."""
    return (_onednn if MKL_IS_SLOW and _suits(x, weight, bias) else nn.functional.linear)(x, weight, bias)


def _suits(x: Tensor, y: Tensor, bias: Tensor | None) -> bool:
    """Large float32 matrices on the CPU, with gradients off."""
    if torch.is_grad_enabled() or not allowed() or torch.is_autocast_enabled("cpu"):
        return False
    for t in (x, y) if bias is None else (x, y, bias):
        ordinary = type(t) in (Tensor, nn.Parameter) and t.layout == torch.strided and not t.is_nested
        if not (ordinary and t.is_cpu and t.dtype == torch.float32):
            return False
    if x.ndim != 2 or y.shape[1:] != x.shape[1:] or (bias is not None and bias.shape != y.shape[:1]):
        return False
    large = min(*x.shape, y.shape[0]) >= LEAST_SIDE and x.numel() * y.shape[0] >= LEAST_WORK
    return large and bool(torch.backends.mkldnn.enabled) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _onednn(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    y = y if y.stride() == (1, y.shape[0]) else y.contiguous()  # oneDNN reads a matrix by rows or by columns
    return torch.ops.mkldnn._linear_pointwise.default(x, y, bias if bias is None else bias.contiguous(), "none", [], "")
