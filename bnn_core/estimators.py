"""scikit-learn's interface over the recipes: a table goes in as it comes, and predictions come with their doubt."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d
from torch import Tensor, nn

from ._support import checks, tables
from ._support.randomness import derive, seeded
from .layers import ConstantNoise
from .prediction import predict, summarize
from .recipes import fit_posterior

ROWS = 4096  # whose draws are held at a time
MAX_LOG_SD = 3.0  # in the target's sds; far from the data the noise would otherwise grow exponentially
VARYING = 0.3  # damps the output that lets the noise vary


class MeanAndNoise(nn.Module):
    """A network whose log sd is a constant, plus a damped second output: it varies with x only if the data insist.

    The sd stays above `floor`. Otherwise targets that repeat, such as grades, reward an sd of zero around one value.
    """

    def __init__(self, body: nn.Module, floor: float) -> None:
        super().__init__()
        self.body, self.noise, self.floor = body, ConstantNoise(), floor
        self.register_buffer("gains", torch.tensor([1.0, VARYING]))

    def forward(self, x: Tensor) -> Tensor:
        mean, log_sd = (self.body(x) * self.gains + nn.functional.pad(self.noise.log_sd, (1, 0))).unbind(-1)
        if self.floor:
            log_sd = nn.functional.softplus(log_sd - math.log(self.floor), 4) + math.log(self.floor)
        return torch.stack([mean, log_sd.clamp(max=MAX_LOG_SD)], -1)


def rounding_sd(y: np.ndarray) -> float:
    """The error of rounding to the commonest value of `y`, as a share of its sd; 0 if no value is common."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2 or counts.max() < max(5, len(y) / 20):
        return 0.0
    common = values[counts.argmax()]
    return float(np.quantile(np.abs(y[y != common] - common), 0.1) / math.sqrt(12) / y.std())


class _Bayesian(BaseEstimator):
    """
    - method: one of `fit_posterior`'s. By default it is "mclmc", and for a large table "ensemble".
    - hidden_layer_sizes: the widths of the network's SiLU layers. By default they suit the number of rows.
    - effort: multiplies the time that a fit takes.
    - random_state: the seed, as in scikit-learn.
    - verbose: show progress bars.

    Columns of words, categories and booleans are one-hot encoded, with the rare values pooled. Dates become numbers.
    A gap is filled with its column's median, and marked. After `fit`, `posterior_` is the posterior, for the
    package's other functions, and `encode` gives its inputs.
    """

    def __init__(
        self,
        method: str | None = None,
        *,
        hidden_layer_sizes: Sequence[int] | None = None,
        effort: float = 1.0,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method, self.hidden_layer_sizes, self.effort = method, hidden_layer_sizes, effort
        self.random_state, self.verbose = random_state, verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _targets(self, y: Any, dtype: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _fit(self, table: Any, y: np.ndarray, outputs: int) -> Self:
        check_consistent_length(table, y)
        self.encoder_ = tables.encoder(table)
        x, seed = self.encoder_.fit_transform(table), int(check_random_state(self.random_state).randint(2**31))
        sizes = self.hidden_layer_sizes
        sizes = ((16, 16, 16) if len(y) < 15_000 else (64, 64, 64)) if sizes is None else np.atleast_1d(sizes).tolist()
        layers, width = list[nn.Module](), x.shape[1]
        with seeded(derive(seed, "weights")):
            for size in sizes:
                checks.count("a layer's size", size)
                layers, width = [*layers, nn.Linear(width, size), nn.SiLU()], size
            net: nn.Module = nn.Sequential(*layers, nn.Linear(width, outputs))
        likelihood = "gaussian" if isinstance(self, RegressorMixin) else "categorical"
        net = MeanAndNoise(net, rounding_sd(y)) if likelihood == "gaussian" else net
        options: dict[str, Any] = {"effort": self.effort, "seed": seed, "progress": bool(self.verbose)}
        posterior = fit_posterior(net, (x, y), self.method, likelihood=likelihood, **options)
        self.posterior_ = posterior.double()  # so that a row's answer does not depend on the rows beside it
        return self

    def encode(self, X: Any) -> np.ndarray:
        """The numbers that the network reads in the place of the table."""
        check_is_fitted(self, "posterior_")
        return self.encoder_.transform(tables.as_frame(self, X, reset=False))


class BayesianRegressor(RegressorMixin, _Bayesian):
    __doc__ = f"""A Bayesian neural network for one numeric target, with a noise that may vary with the inputs.
    {_Bayesian.__doc__}"""

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(tables.as_frame(self, X, reset=True), self._targets(y, np.float64), 2)

    def _mixtures(self, X: Any) -> Iterator[tuple[Tensor, Tensor]]:
        """Each draw's mean and sd, (draws, rows), for a few rows at a time."""
        for x in torch.from_numpy(self.encode(X)).split(ROWS):
            mean, log_sd = predict(self.posterior_, x, batch_size=ROWS, seed=0).unbind(-1)
            yield mean, log_sd.exp()

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, and if asked its sd, which holds both the noise and the draws' disagreement."""
        parts = [(m.mean(0), (m.var(0, correction=0) + sd.square().mean(0)).sqrt()) for m, sd in self._mixtures(X)]
        mean, sd = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
        return (mean, sd) if return_std else mean

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """(rows, 2): the ends of the central interval of the predictive mixture."""
        checks.fraction("coverage", coverage)
        levels = (1 - coverage) / 2, (1 + coverage) / 2
        return torch.cat([torch.stack([_quantile(*m, q) for q in levels], 1) for m in self._mixtures(X)]).numpy()

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """(rows,): the logarithm of the predictive mixture's density at `y`, in its units."""
        check_consistent_length(X, y := torch.tensor(self._targets(y, np.float64)))
        pairs = zip(self._mixtures(X), y.split(ROWS), strict=True)
        each = (torch.distributions.Normal(*mixture).log_prob(some) for mixture, some in pairs)
        return torch.cat([log_p.logsumexp(0) - math.log(len(log_p)) for log_p in each]).numpy()


class BayesianClassifier(ClassifierMixin, _Bayesian):
    __doc__ = f"""A Bayesian neural network for one label to a row, which may be a word.
    {_Bayesian.__doc__}"""

    def fit(self, X: Any, y: Any) -> Self:
        table = tables.as_frame(self, X, reset=True)
        check_classification_targets(y := self._targets(y, None))
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"a classifier needs two classes or more, but y has one class, {self.classes_[0]!r}")
        return self._fit(table, labels, len(self.classes_))

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes): the mean of the draws' probabilities, in the order of `classes_`."""
        x = self.encode(X)
        return summarize(self.posterior_, x, batch_size=ROWS, seed=0).probs.numpy()

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _quantile(mean: Tensor, sd: Tensor, level: float) -> Tensor:
    """Of a mixture of Gaussians (draws, rows), by bisection between those of its parts."""
    low, high = (mean + sd * torch.special.ndtri(mean.new_tensor(level))).aminmax(dim=0)
    for _ in range(30):
        middle = (low + high) / 2
        under = torch.special.ndtr((middle - mean) / sd).mean(0) < level
        low, high = middle.where(under, low), high.where(under, middle)
    return (low + high) / 2
