"""The Laplace approximation: a Gaussian at the trained weights w, as wide as the curvature there allows.

    q = N(w, (H + lambda I)^-1),    H = sum over rows of J' Lambda J    (the Gauss-Newton matrix)

J is the Jacobian of a row's outputs by the weights, Lambda is the likelihood's curvature by those outputs, and
lambda is the precision of the prior N(0, I / lambda). H is the Hessian of the network linearised at w, so that
is the network which predicts: a draw gives f(x; w) + J(x) delta, with delta ~ N(0, (H + lambda I)^-1).
"""

import copy
import itertools
import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from .._support import checks, models
from .._support.randomness import standard_normal
from ..ensembles import NetworkSource
from ..layers import ConstantNoise
from ..likelihoods import Classification, Likelihood, LikelihoodLike, resolve
from ..metrics import predictive_nll
from ..prediction import predict
from ..sampling.flat import FlatNetwork, precise, require_plain, stream
from .linearised import AllWeights, LastLayer, last_linear
from .reuse import Draw, shared

FULL_UP_TO = 1024  # weights in a last layer; a larger one gets Kronecker factors
MAX_SIDE = 8192  # of a matrix to decompose, which then takes 2 GiB
TOO_WIDE = 3  # a prior's sd, in units of the trained weights' root mean square
FORGOTTEN = 0.5  # nats a row that the posterior may lose to the trained network, on its own training rows


class FewRowsWarning(UserWarning):
    """The marginal likelihood had too few rows, and chose a prior far wider than the trained weights."""


class LaplacePosterior(NetworkSource, saved_as="laplace"):
    """What `fit_laplace` returns. `weights` is the last layer's name, or a list of the names of parameters.

    H is held as its `eigenvalues` and the eigenvectors `left` (x) `right`. For a full H, `right` is the number 1.
    """

    left: Tensor
    right: Tensor
    eigenvalues: Tensor

    def __init__(
        self,
        net: nn.Module,
        weights: str | list[str],
        structure: str | None = None,
        prior_precision: float = 1.0,
        log_likelihood: float = 0.0,
    ) -> None:
        super().__init__()
        self.net, self.weights = net, weights
        self.prior_precision, self.log_likelihood = prior_precision, log_likelihood
        self.linearised = LastLayer(net, weights) if isinstance(weights, str) else AllWeights(net, weights)
        w = self.linearised.weights()
        self.structure = structure or ("kronecker" if isinstance(weights, str) and w.numel() > FULL_UP_TO else "full")
        sides = w.shape if self.structure == "kronecker" else (w.numel(), 1)
        if max(sides) > MAX_SIDE:
            advice = "use weights='last-layer', with Kronecker factors" if self.structure == "full" else "narrow it"
            raise ValueError(
                f"a {self.structure} curvature of {w.numel():,} weights needs a matrix of side {max(sides):,}, "
                f"and the limit is {MAX_SIDE:,}: {advice}"
            )
        like = w.to(torch.promote_types(w.dtype, torch.float32))
        self.register_buffer("left", like.new_ones(sides[0], sides[0]))
        self.register_buffer("right", like.new_ones(sides[1], sides[1]))
        self.register_buffer("eigenvalues", like.new_zeros(sides))

    def network(self, draw: int, samples: int) -> nn.Module:
        scaled = standard_normal(self.eigenvalues) / (self.eigenvalues + self.prior_precision).sqrt()
        delta, linearised = self.left @ scaled @ self.right.T, self.linearised
        if isinstance(linearised, AllWeights):
            return Draw(self.net, lambda x: linearised.shifted(x, delta))
        features = shared(linearised.features, self, draw, samples)
        return Draw(self.net, lambda x: features(x).shifted(delta.view(linearised.layer.out_features, -1)))

    @property
    def log_marginal_likelihood(self) -> float:
        """log p(y | w) - lambda |w|^2 / 2 - log det(I + H / lambda) / 2, at the present `prior_precision`."""
        penalty = self.prior_precision * precise(self.linearised.weights()).square().sum()
        log_det = (precise(self.eigenvalues) / self.prior_precision).log1p().sum()
        return self.log_likelihood - float(penalty + log_det) / 2

    def describe(self) -> dict[str, Any]:
        names = ("net", "weights", "structure", "prior_precision", "log_likelihood")
        return {name: getattr(self, name) for name in names}


@torch.no_grad()
def fit_laplace(
    trained: nn.Module,
    data: Any,
    likelihood: LikelihoodLike = "categorical",
    weights: str = "last-layer",
    *,
    prior_precision: float | None = None,
    structure: str | None = None,
    layer: str | None = None,
    batch_size: int = 512,
) -> LaplacePosterior:
    """A Gaussian posterior around a copy of `trained`, from one pass over its training `data`.

    - data: `(x, y)`, or a DataLoader of tuples or dicts, which is read one batch at a time.
    - weights: "last-layer", the `nn.Linear` that is called last or that `layer` names; or "all" that are trainable.
      The noise of a `ConstantNoise` stays as it was trained.
    - prior_precision: by default, the one with the highest marginal likelihood. It warns if that is far too wide,
      as it may be when the rows are fewer than a layer's inputs, or the network knows them by heart.
    - structure: "full", or for a last layer "kronecker": H = (sum of Lambda) (x) (mean of phi phi'), where phi is
      the layer's input. By default a last layer is full up to 1,024 weights.

    It refuses a full H of more than 8,192 weights, and Kronecker factors of more than 8,192 inputs or units.
    """
    require_plain(trained, "fit_laplace")
    checks.choice("weights", weights, ("last-layer", "all"))
    checks.choice("structure", structure, (None, "full", "kronecker"))
    if weights == "all" and (layer is not None or structure == "kronecker"):
        raise ValueError("layer= and structure='kronecker' go with weights='last-layer', not with 'all'")
    if prior_precision is not None:
        checks.positive("prior_precision", prior_precision)
    likelihood, net = resolve(likelihood), copy.deepcopy(trained).eval()
    if isinstance(likelihood, Classification):
        models.require_classifier(net)
    first = next(remaining := stream(net, data, batch_size))
    chosen = _trainable(net) if weights == "all" else last_linear(net, first[0]) if layer is None else layer
    posterior = LaplacePosterior(net, chosen, structure)

    rows, factors, of_batch = 0, list[Tensor](), getattr(posterior.linearised, posterior.structure)
    for x, y in itertools.chain([first], remaining):
        if isinstance(likelihood, Classification) and not likelihood.counted(y).all():
            raise ValueError("labels equal to ignore_index would still add curvature: leave their rows out")
        outputs, terms = of_batch(x, likelihood.curvature)
        checks.finite("the trained network's outputs", outputs)
        posterior.log_likelihood -= float(likelihood(outputs, y).sum())
        rows, factors = rows + len(outputs), list(map(Tensor.add_, factors, terms)) if factors else terms

    checks.finite("the curvature", factors[0])
    eigenvalues, posterior.left[:] = torch.linalg.eigh(factors[0])
    eigenvalues = eigenvalues.clamp(min=0)[:, None]
    if posterior.structure == "kronecker":
        of_inputs, posterior.right[:] = torch.linalg.eigh(factors[1] / rows)
        eigenvalues = eigenvalues * of_inputs.clamp(min=0)
    posterior.eigenvalues[:] = eigenvalues
    squared_norm = float(precise(posterior.linearised.weights()).square().sum())
    posterior.prior_precision = float(prior_precision or most_likely_precision(eigenvalues, squared_norm))
    if prior_precision is None:
        _warn_of_few_rows(posterior, rows, squared_norm, likelihood, first)
    return posterior.eval()


def _warn_of_few_rows(
    posterior: LaplacePosterior, rows: int, squared_norm: float, likelihood: Likelihood, batch: tuple[Any, Tensor]
) -> None:
    """The chosen prior spreads all of |w|^2 over the few directions that the rows pin down, so it is wide, and in the
    other directions the posterior is that prior. There are many of those if the rows are fewer than the inputs, or
    if a classifier has them by heart, since a row that it is sure of adds almost no curvature.
    """
    matching = posterior.eigenvalues.numel() / squared_norm if squared_norm else 0
    if (width := math.sqrt(matching / posterior.prior_precision)) <= TOO_WIDE:
        return
    if isinstance(posterior.linearised, LastLayer):
        inputs = posterior.linearised.layer.in_features
    else:
        inputs = max(math.prod(posterior.net.get_parameter(name).shape[1:]) for name in posterior.weights)

    def forgets() -> bool:
        drawn = predictive_nll(predict(posterior, batch[0], samples=30, seed=0), batch[1], likelihood)
        return drawn + posterior.log_likelihood / rows > FORGOTTEN

    if rows < inputs:
        cause = f"{rows} rows are too few to choose a prior for a layer of {inputs} inputs"
    elif isinstance(likelihood, Classification) and forgets():
        cause = f"the network knows these {rows} rows by heart, so they cannot choose a prior"
    else:
        return
    warnings.warn(
        f"{cause}: the one that they favour is {width:.0f} times as wide as the trained weights, so the draws may be "
        f"mostly noise. Pass all the training rows, or set prior_precision ({matching:.3g} is as wide as the weights)",
        FewRowsWarning,
        stacklevel=4,  # past torch.no_grad
    )


def most_likely_precision(eigenvalues: Tensor, squared_norm: float) -> float:
    """The lambda, between 1e-8 and 1e8, at which the marginal likelihood peaks: lambda |w|^2 = sum of h / (h + lambda).

    The left side rises with lambda and the right side falls, so bisection finds the one solution.
    """
    low, high = 1e-8, 1e8
    while high > low * (1 + 1e-6):
        middle = math.sqrt(low * high)
        too_low = middle * squared_norm < (eigenvalues / (eigenvalues + middle)).sum()
        low, high = (middle, high) if too_low else (low, middle)
    return low


def _trainable(net: nn.Module) -> list[str]:
    noise = {module.log_sd for module in net.modules() if isinstance(module, ConstantNoise)}
    names = [name for name, w in net.named_parameters() if w.requires_grad and w not in noise]
    return list(FlatNetwork(net, names).names)
