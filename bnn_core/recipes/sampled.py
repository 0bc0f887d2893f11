"""The recipes that run a chain."""

import warnings
from typing import Any

from torch import nn

from .._support.copies import copied
from ..distill import BDPK
from ..ensembles import SampleBank, stored_bytes
from ..sampling.base import Sampler
from ..sampling.chains import run_chain
from ..sampling.hmc import run_hmc
from ..sampling.mclmc import run_mclmc
from ..sampling.report import MixingWarning
from ..sampling.sghmc import SGHMC
from ..sampling.sgld import SGLD
from ..sampling.target import MAX_SAMPLE_BYTES, MAX_SIZE, MAX_WEIGHTS
from .optimised import narrow
from .problem import Problem

MICROCANONICAL = {"chains": 8, "energy_error": 0.03}


def sgld(p: Problem) -> nn.Module:
    """Langevin dynamics on batches, from the plain network."""
    return _walk(p, SGLD, _bank(p))


def sghmc(p: Problem) -> nn.Module:
    """The same with a momentum."""
    return _walk(p, SGHMC, _bank(p))


def bdpk(p: Problem) -> nn.Module:
    """A Bayesian student whose prior is SGLD's chain. It stores two numbers for each weight, and no samples."""
    student = BDPK(narrow(p), gamma=0.03, likelihood=p.likelihood, lr=p.lr / 5, decay_steps=p.steps, seed=p.seed)
    return _walk(p, SGLD, student).model


def hmc(p: Problem) -> nn.Module:
    """Hamiltonian Monte Carlo on all the rows: exact, and slow. It learns its own noise."""
    lengths = {"warmup": max(10, p.length(60)), "leapfrog": 100, "thin": max(1, round(p.effort))}
    return _on_all_rows(p, run_hmc, samples=200, start_steps=p.length(600), **lengths)


def mclmc(p: Problem) -> nn.Module:
    """Microcanonical chains on all the rows. Their small bias buys a longer journey for each gradient."""
    steps = p.length(5000)
    lengths = {"samples": min(200, 2 * steps), "steps": steps, "start_steps": min(500, 2 * steps)}
    return _on_all_rows(p, run_mclmc, **MICROCANONICAL, **lengths)


def takes_all_rows(p: Problem) -> bool:
    return 1 < p.weights <= MAX_WEIGHTS and p.rows * sum(w.numel() for w in p.net.parameters()) <= MAX_SIZE


def _on_all_rows(p: Problem, run: Any, **options: Any) -> nn.Module:
    """A network's chains seldom agree on everything, so what they show is left in the result's `diagnostics`."""
    with warnings.catch_warnings(action="ignore", category=MixingWarning):
        net = copied(p.net).eval()
        return run(net, p.data, p.likelihood, prior=p.prior, seed=p.seed, progress=p.progress, **options)


def _bank(p: Problem) -> SampleBank:
    if (room := MAX_SAMPLE_BYTES // stored_bytes(p.net)) < 10:
        raise ValueError("ten samples of this network need more than the limit of 2 GiB: use 'laplace' or 'bdpk'")
    return SampleBank(thin=-(-p.steps // min(100, room)))


def _walk(p: Problem, sampler: type[Sampler], observer: Any) -> Any:
    net = p.mode()
    groups = [
        {"params": [w], "prior_precision": p.prior.of(w).scale ** -2} for w in net.parameters() if w.requires_grad
    ]
    options: dict[str, Any] = {"batch_size": p.batch_size, "seed": p.seed, "progress": p.progress}
    burn_in = max(20, p.steps // 2)
    run_chain(
        net,
        p.data,
        sampler(groups),
        [observer],
        steps=burn_in + p.steps,
        burn_in=burn_in,
        likelihood=p.likelihood,
        **options,
    )
    return observer
