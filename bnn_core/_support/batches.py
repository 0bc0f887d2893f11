"""Batches of tensors: one tensor, or a tuple or dict of them, with the rows along dimension 0."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from . import checks


def apply(function: Callable[[Tensor], Any], batch: Any) -> Any:
    """`batch` with `function` applied to each tensor."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: apply(function, value) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return tuple(apply(function, value) for value in batch)
    return batch


def tensors(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    apply(found.append, batch)
    return found


def move(batch: Any, device: torch.device) -> Any:
    if torch.device(device).type == "mps":  # which has no float64
        return apply(lambda x: (x.float() if x.dtype == torch.float64 else x).to(device), batch)
    return apply(lambda x: x.to(device), batch)


def device_of(model: nn.Module) -> torch.device:
    return next((t.device for t in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def check_rows(data: Any, name: str = "the data") -> int:
    """The number of rows of in-memory data, which must be finite, aligned and not empty."""
    found = tensors(data)
    lengths = [len(x) if x.ndim else 0 for x in found]
    if len(set(lengths)) > 1:
        raise ValueError(f"{name} must have the same number of rows in each tensor, got {lengths}")
    if not any(lengths):
        raise ValueError(f"{name} must not be empty: there are no rows of numbers")
    for x in found:
        checks.finite(name, x)
    return lengths[0]


def row_count(batch: Any) -> int:
    return len(batch if isinstance(batch, Tensor) else tensors(batch)[0])


def slices(data: Any, batch_size: int, order: Tensor | None = None) -> Iterator[Any]:
    """In-memory data as batches, with the rows in `order` if one is given."""
    for start in range(0, row_count(data), batch_size):
        yield take(data, slice(start, start + batch_size) if order is None else order[start : start + batch_size])


def take(batch: Any, rows: Tensor | slice) -> Any:
    return apply(lambda x: x[rows], batch)


class Batched(list[Any]):
    """Checked input batches, read once so that every draw sees the same rows in the same order."""
