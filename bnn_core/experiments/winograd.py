"""Wide 3x3 convolutions that feed a 2x2 max-pool, by Winograd's minimal filtering on the CPU.

A 4x4 tile of outputs is A [(G w G') * (B x B')] A', from a 6x6 tile of inputs x: 36 multiplications for 144. The
matrices are Toom-Cook's for the points 0, 1, -1, 2, -2 and infinity. Rounding errors are some ten times torch's.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .._fast.guard import allowed

LEAST_CHANNELS = 64  # with fewer inputs, the transforms cost what the products save

A = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
G = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
B = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)


def speed_up(net: nn.Module) -> nn.Module:
    """`net`, whose suitable convolutions now take this path. They may leave out an odd last row, as their pool does."""
    for conv, pool in pairwise(net if type(net) is nn.Sequential else ()):
        if isinstance(conv, nn.Conv2d) and type(pool) is nn.MaxPool2d and conv.in_channels >= LEAST_CHANNELS:
            form = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
            pooling = pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode
            if form == ((3, 3), (1, 1), (0, 0), (1, 1), 1) and pooling == (2, 2, 0, 1, False):
                vars(conv)["_conv_forward"] = _before_pool  # a torch without this method keeps its own way
    return net


def _before_pool(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    tiles, rest = divmod(x.shape[-1] - 2, 4)
    fits = x.ndim == 4 and len(x) and x.shape[2] == x.shape[3] and tiles > 0 and rest < 2 and bias is None
    if fits and allowed() and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return convolve(x, weight, tiles)
    return nn.functional.conv2d(x, weight, bias)


def convolve(x: Tensor, weight: Tensor, tiles: int) -> Tensor:
    """The first 4 * `tiles` rows and columns of `conv2d(x, weight)`, for square images."""
    (rows, channels, side, _), filters = x.shape, len(weight)
    along = 4 * torch.arange(tiles)[:, None] + torch.arange(6)
    pixels = (side * along[:, None, :, None] + along[None, :, None, :]).flatten()
    patches = x.permute(0, 2, 3, 1).reshape(rows, side * side, channels).index_select(1, pixels)
    inputs, kernels = _transformed(B, patches.view(-1, 36, channels)), _transformed(G, weight.flatten(2).mT)
    products = torch.bmm(inputs.transpose(0, 1), kernels.permute(1, 2, 0))  # summed over channels, for each of the 36
    y = _transformed(A, products.transpose(0, 1)).view(rows, tiles, tiles, 4, 4, filters)
    return y.transpose(2, 3).reshape(rows, 4 * tiles, 4 * tiles, filters).permute(0, 3, 1, 2)


def _transformed(matrix: tuple[tuple[float, ...], ...], squares: Tensor) -> Tensor:
    """M t M' for each square t of `squares`, whose dimension 1 holds its entries, row after row."""
    m = squares.new_tensor(matrix)
    return torch.bmm(torch.kron(m, m).expand(len(squares), -1, -1), squares)
