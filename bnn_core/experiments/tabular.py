"""Every method of the book on a standardised table: one hidden layer of ReLU units, and a learned noise."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .._support.randomness import derive
from ..datasets import Split
from ..metrics import rmse
from ..posthoc.laplace import fit_laplace
from ..prediction import predict
from ..priors import FanIn
from ..sampling.hmc import run_hmc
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
    held_out: float = 0.0  # the share of the training rows that sets a plain network's noise, or calibrates a recipe


def parted(rows: Split, held_out: float) -> tuple[Split, Split]:
    """The rows to fit, and the last share `held_out`."""
    kept = round((1 - held_out) * len(rows.y))
    return Split(rows.x[:kept], rows.y[:kept]), Split(rows.x[kept:], rows.y[kept:])


class TableWorkshop(Workshop):
    def _posterior(self, method: str, s: Any) -> nn.Module:
        if method == "hmc":
            options = {"seed": derive(self.job.seed, method), "progress": self.job.progress, **vars(s.reference)}
            net, prior = self._network(s, self.job.seed), FanIn(s.gain)
            samples = run_hmc(net, self.train, "gaussian", prior=prior, start_steps=s.start_steps, **options)
            self._passes += samples.diagnostics.gradients
            return samples
        if method == "dnn" and s.held_out:
            return self._with_honest_noise(s)
        if method == "laplace":
            self._passes += 1
            return fit_laplace(self._mode(s), self.train, "gaussian", s.laplace_weights)
        if method in ("swag", "sgld", "sghmc", "bdpk"):
            with self._account():  # the method itself is charged for this network
                variance = math.exp(2 * self._mode(s).get_parameter("3.log_sd").item())
            s = replace(s, swag_lr=s.swag_lr * variance, chain_lr=s.chain_lr * variance / self.rows)
        return super()._posterior(method, s)

    def _with_honest_noise(self, s: Tabular) -> nn.Module:
        """A plain network's own residuals are too small, so its noise is a twin's error on rows kept from the twin."""
        fitting, held = parted(self.train, s.held_out)
        twin = TableWorkshop(fitting, self.job).fit("dnn", replace(s, held_out=0.0))
        self._passes += twin.passes * (1 - s.held_out)
        net = self._mode(s)
        net.get_parameter("3.log_sd").detach().fill_(math.log(rmse(predict(twin.posterior, held.x), held.y)))
        return net

    def _student_lr(self, s: Any) -> float:
        return s.student_lr


def gaussian_process(s: Tabular, train: Split, x: Tensor) -> Tensor:
    """The predictive mean and log sd, noise included, as (1, rows, 2). Each input has its own length scale."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    inputs, y = (part.double().numpy() for part in train)  # the split has shuffled them
    shape = Matern([3.0] * inputs.shape[1], (1e-2, 1e3), nu=s.smoothness or math.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an input that does not matter reaches its bound
        search = GaussianProcessRegressor(ConstantKernel() * shape + WhiteKernel(0.1))
        kernel = search.fit(inputs[: s.kernel_rows], y[: s.kernel_rows]).kernel_
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(inputs[: s.gp_rows], y[: s.gp_rows])
    mean, sd = map(torch.from_numpy, process.predict(x.double().numpy(), return_std=True))
    return torch.stack([mean, sd.log()], 1)[None]
