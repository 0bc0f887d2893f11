"""Running a chain, and the observers that keep something of it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .._support import batches, checks
from .._support.state import Stateful
from ..ensembles import SampleBank, stored_bytes
from ..likelihoods import LikelihoodLike, probabilities
from ..losses import NLL
from ..prediction import predict
from ..training import Checkpoint, History, Step, fit
from ..uncertainty import Summary
from .base import Sampler


class Observer(Protocol):
    """Anything that looks at each sample of a chain: a bank, a running average, a student.

    To be checkpointed it also needs `state_dict()` and `load_state_dict(state)`, which `Stateful` supplies.
    """

    def observe(self, net: nn.Module, x: Any, y: Tensor, /) -> None:
        """`net` holds the current sample, and (x, y) is the batch that led to it."""


def run_chain(
    net: nn.Module,
    data: Any,
    sampler: torch.optim.Optimizer,
    observers: Iterable[Observer] = (),
    *,
    steps: int,
    burn_in: int = 0,
    likelihood: LikelihoodLike = "categorical",
    objective: Callable[..., Tensor] | None = None,
    batch_size: int = 100,
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Take `steps` steps of `sampler`, and show every sample after the first `burn_in` to each observer.

    With students as observers this is Algorithm 1 of Shen et al. All observers see the same samples, and
    none changes the chain. A `checkpoint` must keep the observers' state too. Steps on which a cyclical
    sampler explores are not samples, and are not shown. An `objective`, as in `fit`, takes the place of the
    `likelihood`: it must give the batch's mean negative log-likelihood, since the sampler adds the prior.
    """
    observers = list(observers)
    checks.count("steps", steps)
    checks.count("burn_in", burn_in, least=0)
    if burn_in >= steps:
        raise ValueError(f"a burn-in of {burn_in} steps leaves no samples of a chain of {steps} steps")
    cyclical = sampler if isinstance(sampler, Sampler) and sampler.param_groups[0].get("explore") else None
    shown = steps - burn_in - (sum(map(cyclical.explores, range(burn_in, steps))) if cyclical else 0)
    if not shown:
        raise ValueError(f"the sampler explores on all {steps - burn_in} steps after the burn-in: run a whole cycle")
    for bank in observers:
        if isinstance(bank, SampleBank) and not len(bank) and bank.burn_in + bank.thin > bank.seen + shown:
            raise ValueError(
                f"a bank with burn-in {bank.burn_in} and thinning {bank.thin} would stay empty: the chain has "
                f"{shown} steps after its own burn-in"
            )

    def show(step: Step) -> None:
        if step.number > burn_in and not (cyclical and cyclical.explores(-1)):
            for observer in observers:
                observer.observe(net, step.x, step.y)

    return fit(
        net,
        data,
        NLL(likelihood) if objective is None else objective,
        steps=steps,
        batch_size=batch_size,
        optimizer=sampler,
        on_step=show,
        seed=seed,
        progress=progress,
        checkpoint=checkpoint,
    )


class Thinned(Stateful):
    """An observer that acts on every `thin`-th sample."""

    unsaved = ("inputs",)

    def __init__(self, thin: int) -> None:
        checks.count("thin", thin)
        self.thin, self.seen = thin, 0

    def due(self) -> bool:
        """Count one sample, and say whether to act on it."""
        self.seen += 1
        return self.seen % self.thin == 0


class RunningAverage(Thinned):
    """SGLD-all: the mean prediction of every `thin`-th sample on inputs named beforehand. Keeps no weights.

    `average[name]` is the `Summary` for those inputs, and `sample_bytes` is what its samples would fill.
    """

    def __init__(self, inputs: Mapping[str, Any], *, thin: int = 1) -> None:
        super().__init__(thin)
        self.inputs = {name: batches.inputs_of(x, 512) for name, x in inputs.items()}
        self.summaries = {name: Summary() for name in inputs}
        self.sample_bytes = 0

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        if self.due():
            self.sample_bytes += stored_bytes(net)
            for name, inputs in self.inputs.items():
                self.summaries[name].update(probabilities(predict(net, inputs, 1, seed=0)[0].cpu().double()))

    def __getitem__(self, name: str) -> Summary:
        checks.choice("set of inputs", name, self.summaries)
        if not self.sample_bytes:
            raise ValueError(f"the running average is empty: it saw {self.seen} steps, thinned by {self.thin}")
        return self.summaries[name]


class Trace(Thinned):
    """The raw outputs of every `thin`-th sample on a few inputs, for diagnostics."""

    def __init__(self, x: Any, *, thin: int = 1) -> None:
        super().__init__(thin)
        self.inputs = batches.inputs_of(x, 512)
        self._outputs: list[Tensor] = []

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        if self.due():
            self._outputs.append(predict(net, self.inputs, 1, seed=0)[0].cpu())

    @property
    def outputs(self) -> Tensor:
        """(samples, rows, ...), like `predict`."""
        if not self._outputs:
            raise ValueError(f"the trace is empty: it saw {self.seen} steps, thinned by {self.thin}")
        return torch.stack(self._outputs)


class Moments(Stateful):
    """The running mean and standard deviation of each parameter (Eq. 11 of Shen et al.; Welford's update)."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: dict[str, Tensor] = {}
        self._squares: dict[str, Tensor] = {}

    @torch.no_grad()
    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        self.count += 1
        for name, w in net.named_parameters():
            if self.count == 1:
                self.mean[name], self._squares[name] = w.detach().clone(), torch.zeros_like(w)
            delta = w - self.mean[name]
            self.mean[name].add_(delta, alpha=1 / self.count)
            self._squares[name].addcmul_(delta, delta, value=1 - 1 / self.count)

    def sd(self, name: str) -> Tensor:
        if not self.count:
            raise ValueError("the moments are empty: they have seen no samples")
        return (self._squares[name] / self.count).sqrt_()
