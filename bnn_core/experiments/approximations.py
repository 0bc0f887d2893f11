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
from ..distill.students import Student
from ..ensembles import Ensemble, SampleBank
from ..harness.methods import Method, same
from ..harness.protocol import Job, Settings
from ..layers import ConstantNoise, MCDropout
from ..losses import ELBO, NLL, MMDLoss
from ..posthoc.laplace import fit_laplace
from ..posthoc.swag import SWAG
from ..priors import Normal
from ..recipes.sampled import MICROCANONICAL
from ..sampling.chains import run_chain
from ..sampling.hmc import run_hmc
from ..sampling.mclmc import run_mclmc
from ..sampling.sghmc import SGHMC
from ..sampling.sgld import SGLD
from ..training import adam, fit
from .teaching import Isolated, posterior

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
        self.passes = self._seconds = 0.0

    def fit(self, method: Method, s: Fidelity) -> Fitted:
        with self.account() as spent:
            found = posterior(method.finished(method.train(self, method, s), s, self.train, self.job.seed))
        return Fitted(found, *spent)

    @contextmanager
    def account(self) -> Iterator[list[float]]:
        """The passes and seconds spent inside the block, and not inside another account within it."""
        outer, spent, start = (self.passes, self._seconds), list[float](), time.process_time()
        self.passes = self._seconds = 0.0
        yield spent
        elapsed = time.process_time() - start
        spent += [self.passes, self._seconds + elapsed]
        self.passes, self._seconds = outer[0], outer[1] - elapsed

    def network(self, s: Fidelity, seed: int, dropout: float = 0.0) -> nn.Module:
        return s.model.build(seed, dropout).to(self.job.device)

    def decay(self, s: Fidelity) -> float:
        """The prior, as weight decay beside a batch's mean NLL."""
        return 1 / (self.rows * s.model.prior_scale**2)

    def mode(self, s: Fidelity, member: int = 0) -> nn.Module:
        """A copy of the plain network, trained towards a mode of the posterior."""
        key, seed = (s.model, s.map_steps, s.lr, s.batch_size, member), derive(self.job.seed, "member", member)
        if key not in self._plain:
            with self.account() as spent:
                net = self.descend(self.network(s, seed), s, s.map_steps, seed, NLL(s.model.likelihood))
            self._plain[key] = Fitted(net, *spent)
        net, passes, seconds = self._plain[key]
        self.passes, self._seconds = self.passes + passes, self._seconds + seconds
        return copy.deepcopy(net)

    def descend(self, net: nn.Module, s: Fidelity, steps: int, seed: int, objective: Any) -> nn.Module:
        optimizer = adam(net, s.lr, weight_decay=self.decay(s) if type(objective) is NLL else 0.0)
        options: dict[str, Any] = self.job.training | {"batch_size": s.batch_size, "seed": seed}
        fit(net, self.train, objective, steps=steps, optimizer=optimizer, scheduler="cosine", **options)
        self.passes += steps * s.batch_size / self.rows
        return net

    def walk(self, net: nn.Module, optimizer: torch.optim.Optimizer, observer: Any, s: Fidelity) -> None:
        steps = s.burn_in + s.chain_steps
        options: dict[str, Any] = self.job.training | {"batch_size": s.batch_size, "likelihood": s.model.likelihood}
        run_chain(net, self.train, optimizer, [observer], steps=steps, burn_in=s.burn_in, **options)
        self.passes += steps * s.batch_size / self.rows

    def stepping(self, s: Any) -> Fidelity:
        """`s`, with its step sizes in the optimisers' units."""
        return s


def _hmc(stream: str) -> Method:
    def train(shop: Workshop, method: Method, s: Fidelity) -> nn.Module:
        seed, prior = derive(shop.job.seed, stream), Normal(s.model.prior_scale)
        options: dict[str, Any] = {"prior": prior, "seed": seed, "progress": shop.job.progress, **vars(s.reference)}
        samples = run_hmc(shop.network(s, seed), shop.train, s.model.likelihood, **options)
        shop.passes += samples.diagnostics.gradients
        return samples

    return Method(train=train)


def _mclmc(shop: Workshop, method: Method, s: Fidelity) -> nn.Module:
    seed, prior = derive(shop.job.seed, "mclmc"), Normal(s.model.prior_scale)
    options: dict[str, Any] = {"prior": prior, "seed": seed, "progress": shop.job.progress, **MICROCANONICAL}
    options |= {"samples": s.draws, "steps": s.chain_steps, "start_steps": s.burn_in}
    samples = run_mclmc(shop.network(s, seed), shop.train, s.model.likelihood, **options)
    shop.passes += samples.diagnostics.gradients
    return samples


def _ensemble(shop: Workshop, method: Method, s: Fidelity) -> nn.Module:
    return Ensemble([shop.mode(s, member) for member in range(s.members)])


def _laplace(shop: Workshop, method: Method, s: Fidelity) -> nn.Module:
    shop.passes += s.model.outputs if s.laplace_weights == "all" else 1  # a Jacobian has a row for each
    precision = s.model.prior_scale**-2
    return fit_laplace(shop.mode(s), shop.train, s.model.likelihood, s.laplace_weights, prior_precision=precision)


def _descending(objective: Callable[..., Any], build: Callable[..., Any] = same) -> Method:
    def train(shop: Workshop, method: Method, s: Fidelity) -> nn.Module:
        model = method.built(shop.network(s, shop.job.seed, s.dropout), s, shop.train, shop.job.seed)
        return shop.descend(model, s, s.steps, shop.job.seed, method.objective(s, shop.rows))

    return Method(train=train, objective=objective, build=build, finish=same)


def _bayesian(net: nn.Module, s: Fidelity, data: Split) -> nn.Module:
    return to_bayesian(net, s.init_sigma)


def _elbo(s: Fidelity, rows: int) -> NLL:
    return ELBO(Normal(s.model.prior_scale), rows, likelihood=s.model.likelihood)


def _mmd(s: Fidelity, rows: int) -> NLL:
    return MMDLoss(Normal(s.model.prior_scale), rows, likelihood=s.model.likelihood, weight=s.mmd_weight)


def _swag(shop: Workshop, method: Method, s: Fidelity) -> Any:
    net, swag, s = shop.mode(s), SWAG(thin=5), shop.stepping(s)
    sgd = torch.optim.SGD(net.parameters(), s.swag_lr, weight_decay=shop.decay(s))
    shop.walk(net, sgd, swag, replace(s, batch_size=s.swag_batch_size, chain_steps=s.steps))
    return swag


def _following(build: Callable[..., Any], sampler: Callable[..., Any] = SGLD) -> Method:
    """Rows with one sampler follow the very same chain. A student starts from its first weights."""

    def train(shop: Workshop, method: Method, s: Fidelity) -> Any:
        net, s, seed = shop.mode(s), shop.stepping(s), shop.job.seed
        own = {"friction": s.friction} if method.sampler is SGHMC else {}
        moves = method.sampler(
            net.parameters(), s.chain_lr, shop.rows, s.model.prior_scale**-2, seed=derive(seed, "chain"), **own
        )
        with seeded(derive(seed, "student")):
            observer = method.built(net, s, shop.train, seed)
        learns = isinstance(observer, Student)
        shop.walk(net, moves, follower := Isolated(observer, max(1, s.chain_steps // s.steps) if learns else 1), s)
        if follower.error is not None:
            raise follower.error
        shop.passes += observer.steps * s.batch_size / shop.rows if learns else 0
        return observer

    return Method(train=train, sampler=sampler, build=build, finish=same)


def _bank(net: nn.Module, s: Fidelity, data: Split) -> SampleBank:
    return SampleBank(thin=max(1, s.chain_steps // s.draws))


def _learning(s: Fidelity, seed: int) -> dict[str, Any]:
    lr = getattr(s, "student_lr", s.lr)
    return {"likelihood": s.model.likelihood, "lr": lr, "decay_steps": s.steps, "seed": derive(seed, "student")}


def _bdk(net: nn.Module, s: Fidelity, data: Split, seed: int) -> Student:
    return BDK(copy.deepcopy(net), input_noise=s.input_noise, **_learning(s, seed))


def _v_bdk(net: nn.Module, s: Fidelity, data: Split, seed: int) -> Student:
    prior = Normal(s.model.prior_scale)
    return VBDK(_bayesian(net, s, data), len(data.y), prior=prior, input_noise=s.input_noise, **_learning(s, seed))


def _bdpk(net: nn.Module, s: Fidelity, data: Split, seed: int) -> Student:
    return BDPK(_bayesian(net, s, data), len(data.y), gamma=s.gamma, **_learning(s, seed))


METHODS = {
    "hmc": _hmc("hmc"),
    "hmc-again": _hmc("hmc-again"),
    "mclmc": Method(train=_mclmc),
    "dnn": Method(train=lambda shop, method, s: shop.mode(s), finish=same),
    "ensemble": Method(train=_ensemble, finish=same),
    "mc-dropout": _descending(lambda s, rows: NLL(s.model.likelihood)),
    "bbb-weight": _descending(_elbo, _bayesian),
    "mmd-weight": _descending(_mmd, _bayesian),
    "laplace": Method(train=_laplace, finish=same),
    "swag": Method(train=_swag, finish=same),
    "sgld": _following(_bank),
    "sghmc": _following(_bank, SGHMC),
    "bdk": _following(_bdk),
    "v-bdk": _following(_v_bdk),
    "bdpk": _following(_bdpk),
}
