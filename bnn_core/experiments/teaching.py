"""The methods of Shen et al., trained on one labelled set: those that follow a chain, and those that do not."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._fast import saturation
from .._support.randomness import derive, seeded, standard_normal
from ..convert import to_bayesian
from ..datasets import ImageData
from ..distill import APD, BDK, BDPK, EVBE, VBDK
from ..distill.students import Student
from ..ensembles import Ensemble, SampleBank
from ..harness import plugins
from ..harness.protocol import ImageSettings, Job, added
from ..losses import ELBO, NLL
from ..priors import Normal
from ..sampling.chains import Observer, run_chain
from ..sampling.observers import RunningAverage, Thinned
from ..sampling.sgld import SGLD
from ..training import DivergenceError, adam, fit
from .networks import Architecture

ALONE = ("sgd", "bbb", "ensemble")  # the methods that need no chain


@dataclass(frozen=True, kw_only=True)
class Chain:
    """The teacher. `lr` is eta of Eq. 6."""

    lr: float
    prior_precision: float
    temperature: float
    steps: int
    burn_in: int
    warmup: int

    @property
    def kept(self) -> int:
        return self.steps - self.burn_in

    @property
    def saturates(self) -> bool:
        """Whether the kicks give a free weight a variance near 1, at which the papers' networks have huge logits."""
        return self.temperature * min(self.lr * self.steps, 1 / self.prior_precision) > 0.5


@dataclass(frozen=True, kw_only=True)
class Teaching(ImageSettings):
    """A chain, and the settings of everything that is compared with it. BBB is a student with no teacher."""

    network: Architecture
    chain: Chain
    batch_size: int = 100
    samples: int = 100  # in a bank, and drawn from a student at test time
    average_thin: int  # SGLD-all averages every so many samples
    student_lr: float = 1e-3
    init_sigma: float = 0.0067  # softplus(-5)
    kl_weight: float = 1.0
    input_noise: float = 1e-3
    gamma: float = 0.01
    sgd_lr: float = 0.05  # with momentum 0.9 and cosine decay
    sgd_weight_decay: float = 1e-4
    sgd_steps: int
    members: int = 5
    apd_steps: int = 40
    apd_critic_steps: int = 2
    apd_batch_size: int = 16
    apd_lr: float = added(1e-4)
    bbb_input_noise: float = added(0.0)  # a control: BBB, trained alone, on inputs as noisy as a student's


def alone(method: str, s: Teaching) -> bool:
    """Whether it is trained with no chain. The long chain's BBB takes that chain's batches, as its students do."""
    return plugins.kind(method, s) in ALONE and not getattr(s, "followed", False)


def train_alone(method: str, s: Teaching, data: ImageData, job: Job) -> nn.Module:
    """SGD, BBB or an ensemble of SGD networks, whose first member is the SGD network."""

    def descend(model: nn.Module, objective: Any, optimizer: torch.optim.Optimizer, steps: int, seed: int) -> nn.Module:
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        options: dict[str, Any] = job.training | {"batch_size": s.batch_size, "seed": seed}
        options["checkpoint"] = job.checkpoint(f"model-{seed}")
        fit(model, data.train, objective, steps=steps, optimizer=optimizer, scheduler=cosine, **options)
        return model

    def sgd(seed: int) -> nn.Module:
        net = s.network.for_data(data, seed).to(job.device)
        optimizer = torch.optim.SGD(net.parameters(), s.sgd_lr, momentum=0.9, weight_decay=s.sgd_weight_decay)
        return descend(net, NLL(), optimizer, s.sgd_steps, seed)

    if method == "bbb":
        model = to_bayesian(s.network.for_data(data, job.seed), s.init_sigma).to(job.device)
        elbo = ELBO(Normal(1.0), len(data.train.y), weight=s.kl_weight)

        def noisy(model: nn.Module, x: Tensor, y: Tensor, **options: Any) -> Tensor:
            return elbo(model, x + s.bbb_input_noise * standard_normal(x), y, **options)

        return descend(model, noisy if s.bbb_input_noise else elbo, adam(model, s.student_lr), s.chain.kept, job.seed)
    if method == "sgd":
        return sgd(job.seed)
    return Ensemble(sgd(derive(job.seed, "member", k) if k else job.seed) for k in range(s.members))


class Untaught(Student):
    """BBB on the batches that a chain's students get, and for as many steps. It never looks at the teacher."""

    def __init__(self, model: nn.Module, num_data: int, *, weight: float, **options: Any) -> None:
        super().__init__(model, **options)
        self.objective = ELBO(Normal(1.0), num_data, weight=weight)

    def loss(self, teacher: nn.Module, x: Any, y: Tensor) -> Tensor:
        return self.objective(self.model, x, y)


def follower(method: str, s: Teaching, net: nn.Module, data: ImageData, seed: int, thin: int = 1) -> Any:
    """The observer that `method` sets on every `thin`-th sample of `net`. Students start from its first weights."""
    if build := plugins.of(s).build:
        with seeded(derive(seed, "student")):
            return build(net, s, data)
    kept, rows = s.chain.kept // thin, len(data.train.y)
    student: dict[str, Any] = {"lr": s.student_lr, "decay_steps": kept, "seed": derive(seed, "student")}
    match plugins.kind(method, s):
        case "sgld-all":
            inputs = {"test": data.test.x} | ({} if data.unseen is None else {"unseen": data.unseen})
            return RunningAverage(inputs, thin=s.average_thin)
        case "sgld-100":
            return SampleBank(burn_in=max(0, kept - s.samples), thin=1)
        case "sgld-spread" | "apd-offline":
            return SampleBank(thin=max(1, kept // s.samples), capacity=s.samples)
        case "evbe":
            return EVBE()
        case "bdk":
            return BDK(copy.deepcopy(net), input_noise=s.input_noise, **student)
        case "v-bdk":
            return VBDK(to_bayesian(net, s.init_sigma), rows, input_noise=s.input_noise, weight=s.kl_weight, **student)
        case "bdpk":
            return BDPK(to_bayesian(net, s.init_sigma), rows, gamma=s.gamma, weight=s.kl_weight, **student)
        case "bbb":
            return Untaught(to_bayesian(net, s.init_sigma), rows, weight=s.kl_weight, **student)
        case "apd-online":
            return gan(s, net, seed, thin=max(1, kept // (s.apd_steps + s.apd_batch_size - 1)))
    raise ValueError(f"unknown method {method!r}")


def gan(s: Teaching, net: nn.Module, seed: int, thin: int = 1) -> APD:
    sizes: dict[str, Any] = {"batch_size": s.apd_batch_size, "critic_steps": s.apd_critic_steps}
    return APD(net, lr=s.apd_lr, keep_spread=False, thin=thin, seed=derive(seed, "apd"), **sizes)


class Isolated(Thinned):
    """An observer whose failure is kept in `error`, and does not stop the chain for the others.

    It is shown every `thin`-th sample.
    """

    def __init__(self, observer: Observer, thin: int = 1) -> None:
        super().__init__(thin)
        self.observer: Any = observer
        self.error: Exception | None = None

    def observe(self, net: nn.Module, x: Any, y: Tensor) -> None:
        if self.due() and self.error is None:
            try:
                self.observer.observe(net, x, y)
            except Exception as error:
                self.error = error

    def state_dict(self) -> dict[str, Any]:
        return {"observer": self.observer.state_dict(), "error": self.error and self.error.args, "seen": self.seen}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.observer.load_state_dict(state["observer"])
        self.seen = state.get("seen", 0)
        self.error = state["error"] and DivergenceError(*state["error"])


def sampler_of(s: Teaching) -> Callable[..., torch.optim.Optimizer]:
    return plugins.of(s).sampler or SGLD


def posterior(observer: Any, s: Teaching, data: ImageData, seed: int) -> nn.Module:
    """What is scored of a follower."""
    found = plugins.of(s).finished(observer, s, data, seed)
    return found if isinstance(found, nn.Module) else found.model


def hooks(method: str) -> tuple[str, ...]:
    """What a plug-in may replace. The running average is no model, and offline APD is trained after its chain."""
    if method in ("sgld-all", "apd-offline"):
        return ("sampler",)
    return () if method in (*ALONE, "mc-dropout") else ("sampler", "build", "finish")


def teach(
    s: Teaching, net: nn.Module, observers: list[Any] | Mapping[str, Any], data: ImageData, job: Job, **sampling: Any
) -> None:
    """Run the chain of `net` past `observers`, which a checkpoint knows by name. `sampling` goes to its sampler."""
    c, rows = s.chain, len(data.train.y)
    named = observers if isinstance(observers, Mapping) else {str(k): observer for k, observer in enumerate(observers)}
    sampling |= {"warmup": c.warmup, "seed": derive(job.seed, "chain")}
    sampler = sampler_of(s)(net.parameters(), c.lr, rows, c.prior_precision, c.temperature, **sampling)
    options: dict[str, Any] = job.training | {"batch_size": s.batch_size}
    options["checkpoint"] = job.checkpoint(f"chain-{job.seed}", named)
    options["objective"] = saturation.mean_nll if c.saturates else None
    run_chain(net, data.train, sampler, named.values(), steps=c.steps, burn_in=c.burn_in, **options)
