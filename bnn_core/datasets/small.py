"""Two problems that are small enough for HMC: scikit-learn's 8x8 digits, and a curve seen in two clusters."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .. import names
from .._support.randomness import derive
from .images import Split

NAMES = ("digits", "two-clusters")


class Problem(NamedTuple):
    """The training rows, and the sets of rows to score. The main set has the name ""."""

    train: Split
    scored: dict[str, Split]


def _digest(description: dict[str, Any], *tensors: Tensor) -> str:
    content = json.dumps(description, sort_keys=True).encode() + b"".join(t.numpy().tobytes() for t in tensors)
    return hashlib.sha256(content).hexdigest()


@cache
def _shuffled_digits() -> Split:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    order = np.random.RandomState(0).permutation(len(y))
    return Split(torch.tensor(x[order] / 16, dtype=torch.float32), torch.tensor(y[order], dtype=torch.int64))


def rotated(x: Tensor, degrees: float) -> Tensor:
    """Rows of 64 pixels, turned anticlockwise about the image's centre."""
    angle = torch.tensor(degrees).deg2rad()
    turn = torch.tensor([[angle.cos(), -angle.sin(), 0.0], [angle.sin(), angle.cos(), 0.0]])
    grid = torch.nn.functional.affine_grid(turn.expand(len(x), 2, 3), [len(x), 1, 8, 8], align_corners=False)
    return torch.nn.functional.grid_sample(x.view(-1, 1, 8, 8), grid, align_corners=False).flatten(1)


@dataclass(frozen=True, kw_only=True)
class Digits:
    """One split for every seed, with pixels in [0, 1]. The scored rows also come with noise, and rotated."""

    train_rows: int = 300
    scored_rows: int = 500
    noise: float = 0.4
    degrees: float = 30.0
    stream: str = "test"  # or "validation", which shares no row with it

    def without_test(self) -> Self:
        return replace(self, stream="validation")

    @property
    def fingerprint(self) -> dict[str, Any]:
        sizes = {"train": self.train_rows, self.stream: self.scored_rows}
        return {"name": "digits", "sizes": sizes, "sha256": _digest(asdict(self), *_shuffled_digits())}

    def draw(self, seed: int) -> Problem:
        x, y = _shuffled_digits()
        first = self.train_rows + (self.scored_rows if self.stream == "test" else 0)
        clean, labels = x[first : first + self.scored_rows], y[first : first + self.scored_rows]
        noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(derive(0, self.stream)))
        inputs = {"": clean, "noisy": (clean + self.noise * noise).clamp(0, 1), "rotated": rotated(clean, self.degrees)}
        train = Split(x[: self.train_rows], y[: self.train_rows])
        return Problem(train, {name: Split(rows, labels) for name, rows in inputs.items()})


def curve(x: Tensor) -> Tensor:
    """A sine, with a bump at zero of which the clusters show almost nothing."""
    return torch.sin(2 * x) + torch.exp(-4 * x.square())


@dataclass(frozen=True, kw_only=True)
class TwoClusters:
    """y = curve(x) + noise, for 1 <= |x| <= 2. Each seed and `stream` has training points of its own.

    It is scored on even grids, over [-3, 3] and "between" the clusters, whose targets have no noise.
    """

    train_rows: int = 40
    noise: float = 0.2
    stream: str = "test"

    def without_test(self) -> Self:
        return replace(self, stream="validation")

    @property
    def fingerprint(self) -> dict[str, Any]:
        return {"name": "two-clusters", "sizes": {"train": self.train_rows}, "sha256": _digest(asdict(self))}

    def draw(self, seed: int) -> Problem:
        source = torch.Generator().manual_seed(derive(seed, "two-clusters", self.stream))
        x = (1 + torch.rand(self.train_rows, generator=source)) * (-1) ** torch.arange(self.train_rows)
        y = curve(x) + self.noise * torch.randn(self.train_rows, generator=source)
        grids = {"": torch.linspace(-3, 3, 61), "between": torch.linspace(-0.5, 0.5, 11)}
        return Problem(Split(x[:, None], y), {name: Split(grid[:, None], curve(grid)) for name, grid in grids.items()})


def load(name: str) -> Digits | TwoClusters:
    return Digits() if names.match("dataset", name, NAMES) == "digits" else TwoClusters()
