"""Which rows a model was trained on, so that calibrating on them can be refused.

A model and its copies keep a hash of each row in memory. No file, pickle or checkpoint holds them.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import batches

SEEN = "_rows_seen"  # the attribute in which a model keeps a tuple of `Rows`
MAX_ROWS, MAX_COLUMNS, MAX_SETS = 2**22, 1024, 64  # hashed in one training set, and of one tensor; sets kept


class Rows:
    """The hashes of one training set."""

    def __init__(self) -> None:
        self.parts: list[np.ndarray] = []
        self.count = 0

    def add(self, x: Any, y: Tensor) -> None:
        if self.count < MAX_ROWS:
            self.parts.append(hashes(x, y))
            self.count += len(y)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


@cache
def _multipliers() -> np.ndarray:
    return np.random.SFC64(0).random_raw(2 * MAX_COLUMNS) | np.uint64(1)


def hashes(x: Any, y: Tensor) -> np.ndarray:
    """A random linear function of each row's bits in float32. Zeros that pad a row do not change it."""
    total, parts = np.zeros(len(y), np.uint64), [x[key] for key in sorted(x)] if isinstance(x, dict) else x
    for values in batches.tensors((parts, y)):
        if values.shape[:1] == (len(y),) and values.numel() and values.layout == torch.strided:
            flat = values.detach().reshape(len(y), -1)
            flat = flat[:, :: 1 + 2 * (flat.shape[1] // (2 * MAX_COLUMNS))]
            bits = flat.real.float().cpu().contiguous().numpy().view(np.uint32)
            total = total * _multipliers()[0] + np.einsum("ij,j->i", bits, _multipliers()[: bits.shape[1]])
    return total


def _sets(model: nn.Module) -> list[Rows]:
    found = (rows for module in model.modules() for rows in vars(module).get(SEEN, ()))
    return list(dict.fromkeys(rows for rows in found if isinstance(rows, Rows)))


def note(model: nn.Module, *sets: Rows) -> None:
    vars(model)[SEEN] = tuple(dict.fromkeys([*_sets(model), *sets]))[-MAX_SETS:]


def inherit(student: nn.Module, teacher: nn.Module) -> None:
    note(student, *_sets(teacher))


def require_unseen(model: nn.Module, pairs: Iterable[tuple[Any, Tensor]]) -> None:
    """Refuse rows of which more were trained on than a table's own duplicates explain.

    A new row repeats a training row about as often as a training row repeats another (Good and Turing).
    """
    if not (sets := [np.concatenate(rows.parts) for rows in _sets(model) if rows.parts]):
        return
    held, singles = np.concatenate([hashes(x, y) for x, y in pairs]), 1.0
    for trained in sets:
        singles = min(singles, (np.unique(trained, return_counts=True)[1] == 1).sum() / len(trained))
    chance, found = 1 - singles, np.isin(held, np.concatenate(sets))
    error = np.sqrt(chance * singles * (1 / len(held) + 2 / min(map(len, sets))))
    if found.sum() > 2 and found.mean() > chance + 4 * error + 0.05:
        raise ValueError(
            f"the model was trained on {found.sum():,} of these {len(held):,} rows, so they would promise too much: "
            "calibrate on rows that were held out of training"
        )
