"""How time and memory grow with the size of the work."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

import bnn_core as bnn
from bnn_core.training import adam

from .contenders import PRIOR, ROWS, SIGMA, Work, data, mlp, ours, plain_loss, stepper


def _copies(times: int) -> nn.Module:
    """`times` MLPs side by side, and so `times` the weights, in layers of the same sizes."""

    class Sum(nn.ModuleList):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return torch.stack([member(x) for member in self]).mean(0)

    return Sum(mlp() for _ in range(times))


def _sampler(net: nn.Module) -> bnn.SGLD:
    return bnn.SGLD(net.parameters(), 4e-6, ROWS)


# what grows -> the work at a multiple of the base size
GROWTH: dict[str, Callable[[int], Work]] = {
    "rows predicted": lambda k: partial(bnn.predict, ours(), data(5000 * k)[0], 2),
    "draws predicted": lambda k: partial(bnn.predict, ours(), data(2000)[0], 5 * k),
    "rows in an epoch of BBB": lambda k: partial(bnn.fit, ours(), data(1000 * k), bnn.ELBO(PRIOR), 1, progress=False),
    "weights, plain step": lambda k: stepper(_copies(k), plain_loss, adam),
    "weights, BBB step": lambda k: stepper(bnn.to_bayesian(_copies(k), SIGMA), bnn.ELBO(PRIOR, ROWS), adam),
    "weights, MMD step": lambda k: stepper(bnn.to_bayesian(_copies(k), SIGMA), bnn.MMDLoss(PRIOR, ROWS), adam),
    "weights, SGLD step": lambda k: stepper(_copies(k), plain_loss, _sampler),
}


def streaming() -> None:
    model = bnn.to_bayesian(mlp(32, inputs=32, classes=100), SIGMA)
    summary = bnn.summarize(model, data(100_000, (32,))[0], samples=100, seed=0)
    assert summary.bcu.shape == summary.mutual_information.shape == (100_000,)


def distilling(steps: int) -> None:
    """Every online student, and a running average, on one chain of a 784-48-48-10 network."""
    net, rows = mlp(48), data(3500)
    students = [kind(bnn.to_bayesian(net), 3500) for kind in (bnn.distill.VBDK, bnn.distill.BDPK)]
    others = [bnn.distill.EVBE(), bnn.RunningAverage({"test": rows[0][:100]}, thin=10)]
    others += [bnn.distill.BDK(mlp(48)), bnn.distill.APD(net, batch_size=4, critic_steps=1, thin=100)]
    sampler = bnn.SGLD(net.parameters(), 1e-5, 3500)
    bnn.run_chain(net, rows, sampler, [*students, *others], steps=steps, seed=0, progress=False)  # type: ignore[list-item]


MEMORY: dict[str, Work] = {
    "importing bnn_core": lambda: None,
    "summarize: 100 draws of 100,000 rows, 100 classes": streaming,
    "distilling for 1,000 steps": partial(distilling, 1000),
    "distilling for 10,000 steps": partial(distilling, 10_000),
}
