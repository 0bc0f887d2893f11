"""The noise table: 16 random bits pick a normal quantile, since torch's serial CPU generator costs half a step.

That noise has mean 0 and variance 1, its distribution function is within 1e-5 of the normal's, and it stops at
4.3 standard deviations. The table decides which numbers a seed gives, and a saved predictor's threshold was
fitted to them. So it stands outside the guard and the switch, and uses only public calls.
"""

from functools import cache
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

TABLE_FROM = 16_384  # values; below this torch's own generator is as fast
BLOCK = 32_768  # values looked up at a time, so that their indices stay in the cache


def serves(like: Tensor) -> bool:
    return like.is_cpu and like.dtype == torch.float32 and like.numel() >= TABLE_FROM


def look_up(shape: torch.Size, seed: int) -> Tensor:
    stream, values = np.random.SFC64(seed), np.empty(shape.numel(), np.float32)
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        bits = stream.random_raw(-(-len(block) // 4)).view(np.uint16)[: len(block)]
        _quantiles().take(bits, out=block, mode="wrap")  # nothing wraps, but the default mode would copy the block
    return torch.from_numpy(values).view(shape)


@cache
def _quantiles() -> np.ndarray:
    quantiles = np.vectorize(NormalDist().inv_cdf)((np.arange(2**16) + 0.5) / 2**16)
    return (quantiles / quantiles.std()).astype(np.float32)
