"""Students that learn online: each takes one step for each sample of the teacher, and keeps none of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .. import likelihoods
from .._support import batches, calls, checks, seen
from .._support.copies import copied
from .._support.feed import Count
from .._support.randomness import derive, new_seed, seeded, standard_normal
from .._support.sharing import evaluating, training_mode
from .._support.state import Stateful, new_network
from ..convert import to_bayesian
from ..likelihoods import LikelihoodLike
from ..losses import ELBO, NLL, Penalised
from ..posteriors import GaussianPosterior, gaussians
from ..priors import Normal, Prior, gaussian_kl
from ..sampling.observers import Moments
from ..training import adam, descend


class Student(Stateful, ABC):
    """Trains `model` in place: by `optimizer`, or by Adam at `lr` with cosine decay over `decay_steps` if given.

    Its noise comes from its own `seed`, so that it learns the same whichever other students share the chain.
    A subclass gives `loss`. Its attributes are checkpointed as `Stateful` describes.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        lr: float = 1e-3,
        decay_steps: int | None = None,
        optimizer: Optimizer | None = None,
        seed: int | None = None,
    ) -> None:
        checks.positive("lr", lr)
        self.model, self.optimizer, self.steps = model, optimizer or adam(model, lr), 0
        self.seed, self.scheduler = new_seed() if seed is None else seed, None
        if decay_steps is not None:
            checks.count("decay_steps", decay_steps)
            self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, decay_steps)

    def count_rows(self, count: Count) -> None:
        if isinstance(objective := getattr(self, "objective", None), Penalised):
            objective.count_rows(count)

    @abstractmethod
    def loss(self, teacher: nn.Module, x: Any, y: Tensor) -> Tensor:
        """What this student minimises, given the teacher's current sample and its batch."""

    def observe(self, teacher: nn.Module, x: Any, y: Tensor) -> None:
        """One step of distillation. In your own loop, call it after each `sampler.step()` past the burn-in."""
        if teacher is self.model:
            raise ValueError("the student must be a copy of the teacher, not the teacher itself")
        if not self.steps:
            seen.inherit(self.model, teacher)
        self.steps += 1
        with seeded(derive(self.seed, self.steps)), training_mode(self.model):
            descend(self.loss(teacher, x, y), self.optimizer, self.steps, f"the {type(self).__name__} student's loss")
        if self.scheduler is not None and self.steps <= self.scheduler.T_max:
            self.scheduler.step()


class BDK(Student):
    """Bayesian dark knowledge: a plain network learns the current sample's predictions near the batch.

    Gaussian noise of sd `input_noise` is added to floating-point inputs. `likelihood` is as for `NLL`, and needs a
    `cross_entropy`. The other arguments are those of `Student`.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        input_noise: float = 1e-3,
        likelihood: LikelihoodLike | None = None,
        lr: float = 1e-3,
        decay_steps: int | None = None,
        optimizer: Optimizer | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, lr=lr, decay_steps=decay_steps, optimizer=optimizer, seed=seed)
        checks.positive("input_noise", input_noise, or_zero=True)
        self.input_noise, self.likelihood = input_noise, likelihoods.resolve(likelihood, model)
        self.objective = NLL(self._against_teacher)

    def _against_teacher(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        if outputs.shape != teacher.shape:
            raise ValueError(
                f"the student's outputs have shape {tuple(outputs.shape)}, but its teacher's {tuple(teacher.shape)}"
            )
        return self.likelihood.cross_entropy(*(t[:, None] if t.ndim == 1 else t for t in (outputs, teacher)))

    def loss(self, teacher: nn.Module, x: Any, y: Tensor) -> Tensor:
        if isinstance(self.likelihood, likelihoods.Categorical) and self.steps == 1 and y.is_floating_point():
            likelihoods.hard_labels(y)  # refuses a regression's targets
        x = batches.apply(lambda t: t + self.input_noise * standard_normal(t) if t.is_floating_point() else t, x)
        with torch.no_grad(), evaluating(teacher):
            soft_labels = calls.call(teacher, x)
        return self.objective(self.model, x, soft_labels)


class VBDK(BDK):
    """Variational BDK (Eq. 9): BDK with a Bayesian student, and so with the ELBO's KL to `prior`, N(0, 1) by default.

    `weight` multiplies the KL, and `run_chain` counts `num_data`. The other arguments are those of `BDK`.
    """

    def __init__(
        self,
        model: nn.Module,
        num_data: int | None = None,
        *,
        prior: Prior | None = None,
        weight: float = 1.0,
        input_noise: float = 1e-3,
        likelihood: LikelihoodLike | None = None,
        lr: float = 1e-3,
        decay_steps: int | None = None,
        optimizer: Optimizer | None = None,
        seed: int | None = None,
    ) -> None:
        gaussians(model)
        super().__init__(
            model,
            input_noise=input_noise,
            likelihood=likelihood,
            lr=lr,
            decay_steps=decay_steps,
            optimizer=optimizer,
            seed=seed,
        )
        self.objective = ELBO(prior or Normal(1.0), num_data, likelihood=self._against_teacher, weight=weight)


def _by_teacher_name(model: nn.Module) -> dict[str, GaussianPosterior]:
    """Each posterior, under every name of the plain parameter that it replaced."""
    by_mean, found = {q.mu: q for q in gaussians(model)}, model.named_parameters(remove_duplicate=False)
    return {name.removesuffix("_posterior.mu"): by_mean[p] for name, p in found if p in by_mean}


class ChainELBO(Penalised):
    """The ELBO whose prior is N(m, max(s, gamma)^2), from a chain's running `moments` m and s (Eq. 10)."""

    def __init__(self, moments: Moments, num_data: int | None, *, gamma: float, **options: Any) -> None:
        super().__init__(num_data, **options)
        checks.positive("gamma", gamma)
        self.moments, self.gamma = moments, gamma

    def penalty(self, model: nn.Module) -> Tensor:
        named, mean = _by_teacher_name(model), self.moments.mean
        names = {q: name for name, q in named.items() if name in mean}
        for name, q in named.items():
            if q not in names or q.mu.shape != mean[names[q]].shape:
                theirs = f"has shape {tuple(mean[names[q]].shape)}" if q in names else "does not exist"
                raise ValueError(
                    f"a BDPK student must have its teacher's architecture: its {name} has shape "
                    f"{tuple(q.mu.shape)}, and the teacher's {theirs}"
                )
        terms = [gaussian_kl(q, q.mu - mean[k], self.moments.sd(k).clamp_(min=self.gamma)) for q, k in names.items()]
        return torch.stack(terms).sum()


class BDPK(Student):
    """Bayesian dark prior knowledge (Eqs. 10-11): the ELBO on the true labels, with the chain as the prior.

    The prior's standard deviations are at least `gamma`, and `weight` multiplies the KL. The student must be
    `to_bayesian` of the teacher's architecture. The other arguments are those of `Student`.
    """

    def __init__(
        self,
        model: nn.Module,
        num_data: int | None = None,
        *,
        gamma: float = 0.01,
        weight: float = 1.0,
        likelihood: LikelihoodLike | None = None,
        lr: float = 1e-3,
        decay_steps: int | None = None,
        optimizer: Optimizer | None = None,
        seed: int | None = None,
    ) -> None:
        gaussians(model)
        super().__init__(model, lr=lr, decay_steps=decay_steps, optimizer=optimizer, seed=seed)
        self.moments = Moments()
        self.objective = ChainELBO(self.moments, num_data, gamma=gamma, weight=weight, likelihood=likelihood)

    def loss(self, teacher: nn.Module, x: Any, y: Tensor) -> Tensor:
        self.moments.observe(teacher)
        return self.objective(self.model, x, y)


class EVBE(Moments):
    """The chain's own moments as a posterior, N(m, s^2), with no training. Buffers are the last sample's."""

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        super().observe(net)
        if self.count == 1:
            self._net = copied(net)
        for ours, theirs in zip(self._net.buffers(), net.buffers(), strict=True):
            ours.copy_(theirs)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "_net" in state and not self.count:
            self._net = new_network()
        super().load_state_dict(state)

    @property
    def mean_network(self) -> nn.Module:
        """A new plain network with the chain's mean weights."""
        if not self.count:
            raise ValueError("EVBE is empty: it has seen no samples")
        net = copied(self._net)
        for name, w in net.named_parameters():
            w.detach().copy_(self.mean[name])
        return net

    @property
    def model(self) -> nn.Module:
        """A new Bayesian network with the chain's moments."""
        model = to_bayesian(self.mean_network)
        for name, q in _by_teacher_name(model).items():
            if name in self.mean:
                sd = self.sd(name).clamp(min=1e-12)
                q.rho.detach().copy_(sd + torch.log(-torch.expm1(-sd)))
        return model
