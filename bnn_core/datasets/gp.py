"""Regression problems drawn from a Gaussian process, for which the exact posterior is known."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import names
from .._support import checks
from .._support.randomness import derive

NAMES = ("gp-homoscedastic", "gp-heteroscedastic")
LEVEL = 0.9  # of every interval on these problems
Z = NormalDist().inv_cdf((1 + LEVEL) / 2)  # its half-width, in standard deviations
GRID = 81  # points on which a draw keeps its curve
JITTER = 1e-12  # times the kernel's variance: it keeps a covariance of close inputs positive definite


class Points(NamedTuple):
    """Inputs (rows, 1) and targets (rows,), in float32."""

    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class Draw:
    """One data set. `offset`, the mean of the training targets, has been subtracted from every target.

    `inside` and `outside` are test points in [-1, 1] and in 1 <= |x| <= 2. `curve` is the function without noise.
    """

    train: Points
    inside: Points
    outside: Points
    curve: Points
    offset: float


@dataclass(frozen=True, kw_only=True)
class GaussianProcess:
    """y = f(x) + noise, with f ~ GP(0, RBF kernel) and a noise variance of noise^2 + (noise_slope x)^2.

    Each `stream` of draws is independent of the others, so settings are never chosen on a curve that tests them.
    """

    variance: float = 100.0
    length_scale: float = 1.0
    noise: float = 0.01
    noise_slope: float = 0.0
    points: int = 100
    stream: str = "test"

    def __post_init__(self) -> None:
        checks.positive("variance", self.variance)
        checks.positive("length_scale", self.length_scale)
        checks.positive("noise", self.noise)
        checks.positive("noise_slope", self.noise_slope, or_zero=True)
        checks.count("points", self.points, least=2)

    @property
    def fingerprint(self) -> dict[str, Any]:
        """Describes the generator and not a draw, so that the runs of all seeds are averaged together."""
        sizes = dict.fromkeys(("train", f"{self.stream} inside", f"{self.stream} outside"), self.points)
        return {"sizes": sizes, "sha256": hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()}

    def without_test(self) -> "GaussianProcess":
        """For tuning: the same generator, drawing curves that no test uses."""
        return replace(self, stream="validation")

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """The prior covariance (n, m) of f at the inputs a (n, 1) and b (m, 1), in float64."""
        return self.variance * torch.exp(-0.5 * ((_column(a)[:, None] - _column(b)) / self.length_scale) ** 2)

    def noise_variance(self, x: Tensor) -> Tensor:
        """The true noise variance (rows,) at x (rows, 1), in float64."""
        return self.noise**2 + (self.noise_slope * _column(x)) ** 2

    def draw(self, seed: int) -> Draw:
        """The data set of `seed`. Generators that differ only in their noise share its inputs and its curve."""
        generator, n = torch.Generator().manual_seed(derive(seed, "gp", self.stream)), self.points
        train, inside, depth = torch.rand(3, n, generator=generator)
        outside = torch.cat([-1 - depth[: n // 2], 1 + depth[n // 2 :]])
        x = torch.cat([torch.linspace(-2, 2, GRID), 2 * train - 1, 2 * inside - 1, outside])[:, None]
        eps = torch.randn(2, len(x), generator=generator, dtype=torch.float64)
        jitter = JITTER * self.variance * torch.eye(len(x), dtype=torch.float64)
        f = torch.linalg.cholesky(self.kernel(x, x) + jitter) @ eps[0]
        y = torch.cat([f[:GRID], (f + self.noise_variance(x).sqrt() * eps[1])[GRID:]])
        offset, sizes = float(y[GRID : GRID + n].mean()), (GRID, n, n, n)
        curve, *parts = map(Points, x.split(sizes), (y - offset).float().split(sizes))
        return Draw(parts[0], parts[1], parts[2], curve, offset)

    def posterior(self, draw: Draw, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The exact mean, noise variance and model variance at x (rows, 1), as `uncertainty.gaussian` orders them."""
        known, y = draw.train.x, draw.train.y.double() + draw.offset  # the prior's mean is zero before centring
        factor = torch.linalg.cholesky(self.kernel(known, known) + self.noise_variance(known).diag())
        cross = torch.linalg.solve_triangular(factor, self.kernel(known, x), upper=False)
        whitened = torch.linalg.solve_triangular(factor, y[:, None], upper=False)[:, 0]
        model_variance = (self.variance - cross.square().sum(0)).clamp(min=0)
        return whitened @ cross - draw.offset, self.noise_variance(x), model_variance


def _column(x: Tensor) -> Tensor:
    checks.shape("x", x, "rows", "features")
    if x.shape[1] != 1:
        raise ValueError(f"x must have one feature, got shape {tuple(x.shape)}")
    checks.finite("x", x)
    return x[:, 0].cpu().double()


def load(name: str) -> GaussianProcess:
    """The generator of Pomponi et al.'s Fig. 2 (next to no noise) or Fig. 1 (noise of sd 0.3 |x|)."""
    name = names.match("regression dataset", name, NAMES)
    return GaussianProcess(noise_slope=0.3 if name == "gp-heteroscedastic" else 0.0)
