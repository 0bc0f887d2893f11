"""Every method of the book on a standardised table: one hidden layer of ReLU units, and a learned noise."""

import math
import warnings
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .._support.randomness import derive
from ..datasets import Split
from ..harness.methods import Method, same
from ..harness.protocol import added
from ..metrics import rmse
from ..posthoc.laplace import fit_laplace
from ..prediction import predict
from ..priors import FanIn
from ..sampling.hmc import run_hmc
from . import approximations
from .approximations import Fidelity, Model, Workshop


@dataclass(frozen=True, kw_only=True)
class TableModel(Model):
    """`noise_sd` is where the learned noise starts."""

    activation = nn.ReLU
    learns_noise = True


@dataclass(frozen=True, kw_only=True)
class Tabular(Fidelity):
    """`swag_lr` is in units of the plain network's noise variance, and `chain_lr` in that over the number of rows.

    The curvature grows as the noise falls, and the noise differs thirtyfold between the tables.
    """

    gain: float = 2.0  # of HMC's prior, `FanIn`
    start_steps: int = 300  # of Adam, before HMC
    kernel_rows: int = 500  # on which the Gaussian process fits its kernel
    gp_rows: int = 3000  # on which it is then conditioned
    smoothness: float = 0.0  # of its Matern kernel; 0 stands for the limit of infinity, the RBF
    student_lr: float = 0.005  # lower than `lr`, since a student starts from a trained network
    held_out: float = 0.0  # the share of the training rows that sets a plain network's noise
    effort: float = added(1.0)  # of the rows in `untuned.py`, which read no other length


def parted(rows: Split, held_out: float) -> tuple[Split, Split]:
    """The rows to fit, and the last share `held_out`."""
    kept = round((1 - held_out) * len(rows.y))
    return Split(rows.x[:kept], rows.y[:kept]), Split(rows.x[kept:], rows.y[kept:])


class TableWorkshop(Workshop):
    def stepping(self, s: Tabular) -> Tabular:
        with self.account():  # the method itself is charged for this network
            variance = math.exp(2 * self.mode(s).get_parameter("3.log_sd").item())
        return replace(s, swag_lr=s.swag_lr * variance, chain_lr=s.chain_lr * variance / self.rows)


def _hmc(shop: Workshop, method: Method, s: Tabular) -> nn.Module:
    options = {"seed": derive(shop.job.seed, "hmc"), "progress": shop.job.progress, **vars(s.reference)}
    net, prior = shop.network(s, shop.job.seed), FanIn(s.gain)
    samples = run_hmc(net, shop.train, "gaussian", prior=prior, start_steps=s.start_steps, **options)
    shop.passes += samples.diagnostics.gradients
    return samples


def _plain(shop: Workshop, method: Method, s: Tabular) -> nn.Module:
    """A plain network's own residuals are too small, so its noise is a twin's error on rows kept from the twin."""
    net = shop.mode(s)
    if s.held_out:
        fitting, held = parted(shop.train, s.held_out)
        twin = TableWorkshop(fitting, shop.job).fit(approximations.METHODS["dnn"], s)
        shop.passes += twin.passes * (1 - s.held_out)
        net.get_parameter("3.log_sd").detach().fill_(math.log(rmse(predict(twin.posterior, held.x), held.y)))
    return net


def _laplace(shop: Workshop, method: Method, s: Tabular) -> nn.Module:
    shop.passes += 1
    return fit_laplace(shop.mode(s), shop.train, "gaussian", s.laplace_weights)


class GaussianProcess(nn.Module):
    """Gives the predictive mean and log sd, noise included. Each input has its own length scale."""

    def __init__(self, s: Tabular, train: Split) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

        super().__init__()
        inputs, y = (part.double().numpy() for part in train)  # the split has shuffled them
        shape = Matern([3.0] * inputs.shape[1], (1e-2, 1e3), nu=s.smoothness or math.inf)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # an input that does not matter reaches its bound
            search = GaussianProcessRegressor(ConstantKernel() * shape + WhiteKernel(0.1))
            kernel = search.fit(inputs[: s.kernel_rows], y[: s.kernel_rows]).kernel_
        self.process = GaussianProcessRegressor(kernel, optimizer=None).fit(inputs[: s.gp_rows], y[: s.gp_rows])

    def forward(self, x: Tensor) -> Tensor:
        mean, sd = map(torch.from_numpy, self.process.predict(x.double().numpy(), return_std=True))
        return torch.stack([mean, sd.log()], 1)


METHODS = approximations.METHODS | {
    "hmc": Method(train=_hmc),
    "dnn": Method(train=_plain, finish=same),
    "laplace": Method(train=_laplace, finish=same),
    "gp": Method(train=lambda shop, method, s: GaussianProcess(s, shop.train)),
}
