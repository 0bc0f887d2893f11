"""Seeds that leave the caller's random state alone, and standard normal noise."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from . import checks

TABLE_FROM = 16_384  # values; below this torch's own generator is as fast
BLOCK = 32_768  # values looked up at a time, so that their indices stay in the cache


def derive(seed: int, *keys: int | str) -> int:
    """A seed for the stream named by `keys`, unrelated to that of any other keys."""
    checks.count("seed", seed, least=0)
    name = ":".join(map(str, (seed, *keys))).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest()) >> 2


def new_seed() -> int:
    """A seed taken from torch's generator, so `torch.manual_seed` governs what follows from it."""
    return int(torch.randint(2**62, (), device="cpu"))


def generators(device: torch.device) -> list[torch.Generator]:
    """The generators that work on `device` draws from."""
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        return [torch.default_generator, torch.cuda.default_generators[index]]
    return [torch.default_generator] + ([torch.mps._get_default_mps_generator()] if device.type == "mps" else [])


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seed torch inside the block and restore its state after. `None` changes nothing."""
    if seed is None:
        yield
        return
    checks.count("seed", seed, least=0)
    active = [torch.default_generator]
    if torch.cuda.is_initialized():
        active += torch.cuda.default_generators
    if torch.backends.mps.is_available():
        active.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in active]
    try:
        for generator in active:
            generator.manual_seed(int(seed))
        yield
    finally:
        for generator, state in zip(active, states, strict=True):
            generator.set_state(state)


def standard_normal(like: Tensor, seed: int | None = None) -> Tensor:
    """N(0, 1) noise with the shape, dtype and device of `like`.

    Fast path: torch's CPU generator is serial, and costs half a training step. Large float32 tensors
    instead look up 16 random bits in a table of normal quantiles. That noise has mean 0 and variance 1,
    its distribution function is within 1e-5 of the normal's, and it stops at 4.3 standard deviations.
    """
    n = like.numel()
    if like.is_cpu and like.dtype == torch.float32 and n >= TABLE_FROM:
        stream, values = np.random.SFC64(new_seed() if seed is None else seed), np.empty(n, np.float32)
        table = torch.from_numpy(_quantiles())
        for start in range(0, n, BLOCK):
            block = values[start : start + BLOCK]
            bits = stream.random_raw(-(-len(block) // 4)).view(np.uint16)[: len(block)]
            torch.index_select(table, 0, torch.from_numpy(bits.astype(np.int32)), out=torch.from_numpy(block))
        return torch.from_numpy(values).view(like.shape)
    generator = None if seed is None else torch.Generator(like.device).manual_seed(seed)
    return torch.randn(like.shape, dtype=like.dtype, device=like.device, generator=generator)


@cache
def _quantiles() -> np.ndarray:
    quantiles = np.vectorize(NormalDist().inv_cdf)((np.arange(2**16) + 0.5) / 2**16)
    return (quantiles / quantiles.std()).astype(np.float32)
