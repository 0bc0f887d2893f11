"""Every method of the book on one small network under one prior, each with its cost."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import nn

from .._support.randomness import derive, seeded
from ..convert import to_bayesian
from ..datasets import Split
from ..distill import BDK, BDPK, VBDK
from ..ensembles import Ensemble, SampleBank
from ..harness.protocol import Job, Settings
from ..layers import ConstantNoise, MCDropout
from ..losses import ELBO, NLL, MMDLoss
from ..posthoc.laplace import fit_laplace
from ..posthoc.swag import SWAG
from ..priors import Normal
from ..sampling.chains import run_chain
from ..sampling.hmc import run_hmc
from ..sampling.sghmc import SGHMC
from ..sampling.sgld import SGLD
from ..training import adam, fit
from .teaching import Isolated

STUDENTS = ("bdk", "v-bdk", "bdpk")


@dataclass(frozen=True, kw_only=True)
class Model:
    """One hidden layer of tanh units, with the prior N(0, prior_scale^2) on every weight and bias."""

    inputs: int
    hidden: int
    outputs: int
    noise_sd: float | None = None  # of a regression, where it is known
    prior_scale: float = 1.0
    activation: ClassVar[type[nn.Module]] = nn.Tanh
    learns_noise: ClassVar[bool] = False

    @property
    def likelihood(self) -> str:
        return "categorical" if self.noise_sd is None else "gaussian"

    def build(self, seed: int, dropout: float = 0.0) -> nn.Module:
        with seeded(derive(seed, "weights")):
            first, last = nn.Linear(self.inputs, self.hidden), nn.Linear(self.hidden, self.outputs)
        masks = [MCDropout(dropout)] if dropout else []
        noise = [] if self.noise_sd is None else [ConstantNoise(self.noise_sd, learn=self.learns_noise)]
        return nn.Sequential(first, self.activation(), *masks, last, *noise)


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The arguments of `run_hmc`."""

    samples: int
    chains: int
    leapfrog: int
    warmup: int
    thin: int = 1


@dataclass(frozen=True, kw_only=True)
class Fidelity(Settings):
    """Rows with the same `model` and `reference` are scored against one run of HMC."""

    model: Model
    reference: Reference
    batch_size: int
    draws: int  # of an approximation, when it is scored
    map_steps: int = 1000  # of the plain network, from which Laplace, SWAG and the chains start
    steps: int  # of dropout, BBB, MMD, SWAG and each student
    lr: float = 0.03  # Adam's, with cosine decay
    members: int = 5
    dropout: float = 0.0
    init_sigma: float = 0.03
    mmd_weight: float = 1.0
    laplace_weights: str = "all"
    swag_lr: float = 0.1
    swag_batch_size: int = 10
    chain_lr: float = 1e-4
    chain_steps: int  # after the burn-in
    burn_in: int = 500
    friction: float = 0.03
    input_noise: float = 1e-3
    gamma: float = 0.01


class Fitted(NamedTuple):
    """A posterior, and its cost with all that it started from. A pass is one gradient for each training row."""

    posterior: nn.Module
    passes: float
    cpu_seconds: float


class Workshop:
    """Fits methods to one training set. A plain network that several start from is trained once, and charged to all."""

    def __init__(self, train: Split, job: Job) -> None:
        self.train, self.job, self.rows = train, job, len(train.y)
        self._plain: dict[Any, Fitted] = {}
        self._passes = self._seconds = 0.0

    def fit(self, method: str, s: Fidelity) -> Fitted:
        with self._account() as spent:
            posterior = self._posterior(method, s)
        return Fitted(posterior, *spent)

    @contextmanager
    def _account(self) -> Iterator[list[float]]:
        """The passes and seconds spent inside the block, and not inside another account within it."""
        outer, spent, start = (self._passes, self._seconds), list[float](), time.process_time()
        self._passes = self._seconds = 0.0
        yield spent
        elapsed = time.process_time() - start
        spent += [self._passes, self._seconds + elapsed]
        self._passes, self._seconds = outer[0], outer[1] - elapsed

    def _posterior(self, method: str, s: Fidelity) -> nn.Module:
        seed, likelihood, prior = self.job.seed, s.model.likelihood, Normal(s.model.prior_scale)
        match method:
            case "hmc" | "hmc-again":
                options: dict[str, Any] = {"seed": derive(seed, method), "progress": self.job.progress}
                net = self._network(s, derive(seed, method))
                samples = run_hmc(net, self.train, likelihood, prior=prior, **vars(s.reference), **options)
                self._passes += samples.diagnostics.gradients
                return samples
            case "dnn":
                return self._mode(s)
            case "ensemble":
                return Ensemble([self._mode(s, member) for member in range(s.members)])
            case "mc-dropout":
                return self._descend(self._network(s, seed, s.dropout), s, s.steps, seed)
            case "bbb-weight" | "mmd-weight":
                kind, weight = (ELBO, 1.0) if method == "bbb-weight" else (MMDLoss, s.mmd_weight)
                objective = kind(prior, self.rows, likelihood=likelihood, weight=weight)
                return self._descend(to_bayesian(self._network(s, seed), s.init_sigma), s, s.steps, seed, objective)
            case "laplace":
                self._passes += s.model.outputs if s.laplace_weights == "all" else 1  # a Jacobian has a row for each
                return fit_laplace(
                    self._mode(s), self.train, likelihood, s.laplace_weights, prior_precision=prior.scale**-2
                )
            case "swag":
                net, swag = self._mode(s), SWAG(thin=5)
                sgd = torch.optim.SGD(net.parameters(), s.swag_lr, weight_decay=self._decay(s))
                self._walk(net, sgd, swag, replace(s, batch_size=s.swag_batch_size, chain_steps=s.steps))
                return swag.model
            case "sgld" | "sghmc":
                net, bank = self._mode(s), SampleBank(thin=max(1, s.chain_steps // s.draws))
                self._walk(net, self._sampler(method, net, s), bank, s)
                return bank
        return self._student(method, s)

    def _student(self, method: str, s: Fidelity) -> nn.Module:
        """It follows the very chain of the row `sgld`, and starts from that chain's first weights."""
        net, seed = self._mode(s), derive(self.job.seed, "student")
        options: dict[str, Any] = {"likelihood": s.model.likelihood, "decay_steps": s.steps, "seed": seed}
        options["lr"] = self._student_lr(s)
        noisy: dict[str, Any] = {"input_noise": s.input_noise, **options}
        prior = Normal(s.model.prior_scale)
        students: dict[str, Callable[[], Any]] = {
            "bdk": lambda: BDK(copy.deepcopy(net), **noisy),
            "v-bdk": lambda: VBDK(to_bayesian(net, s.init_sigma), self.rows, prior=prior, **noisy),
            "bdpk": lambda: BDPK(to_bayesian(net, s.init_sigma), self.rows, gamma=s.gamma, **options),
        }
        follower = Isolated(student := students[method](), thin=max(1, s.chain_steps // s.steps))
        self._walk(net, self._sampler("sgld", net, s), follower, s)
        if follower.error is not None:
            raise follower.error
        self._passes += student.steps * s.batch_size / self.rows
        return student.model

    def _student_lr(self, s: Fidelity) -> float:
        return s.lr

    def _network(self, s: Fidelity, seed: int, dropout: float = 0.0) -> nn.Module:
        return s.model.build(seed, dropout).to(self.job.device)

    def _decay(self, s: Fidelity) -> float:
        """The prior, as weight decay beside a batch's mean NLL."""
        return 1 / (self.rows * s.model.prior_scale**2)

    def _mode(self, s: Fidelity, member: int = 0) -> nn.Module:
        """A copy of the plain network, trained towards a mode of the posterior."""
        key, seed = (s.model, s.map_steps, s.lr, s.batch_size, member), derive(self.job.seed, "member", member)
        if key not in self._plain:
            with self._account() as spent:
                net = self._descend(self._network(s, seed), s, s.map_steps, seed)
            self._plain[key] = Fitted(net, *spent)
        net, passes, seconds = self._plain[key]
        self._passes, self._seconds = self._passes + passes, self._seconds + seconds
        return copy.deepcopy(net)

    def _descend(self, net: nn.Module, s: Fidelity, steps: int, seed: int, objective: NLL | None = None) -> nn.Module:
        optimizer = adam(net, s.lr, weight_decay=0.0 if objective else self._decay(s))
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        options: dict[str, Any] = self.job.training | {"batch_size": s.batch_size, "seed": seed}
        objective = objective or NLL(s.model.likelihood)
        fit(net, self.train, objective, steps=steps, optimizer=optimizer, scheduler=cosine, **options)
        self._passes += steps * s.batch_size / self.rows
        return net

    def _sampler(self, method: str, net: nn.Module, s: Fidelity) -> torch.optim.Optimizer:
        arguments = net.parameters(), s.chain_lr, self.rows, s.model.prior_scale**-2
        seed = derive(self.job.seed, "chain")
        return SGLD(*arguments, seed=seed) if method == "sgld" else SGHMC(*arguments, friction=s.friction, seed=seed)

    def _walk(self, net: nn.Module, optimizer: torch.optim.Optimizer, observer: Any, s: Fidelity) -> None:
        steps = s.burn_in + s.chain_steps
        options: dict[str, Any] = self.job.training | {"batch_size": s.batch_size}
        options["likelihood"] = s.model.likelihood
        run_chain(net, self.train, optimizer, [observer], steps=steps, burn_in=s.burn_in, **options)
        self._passes += steps * s.batch_size / self.rows
