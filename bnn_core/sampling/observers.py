"""Observers that keep something of a chain."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._support import checks, intake
from .._support.state import Stateful
from ..ensembles import stored_bytes
from ..likelihoods import probabilities
from ..prediction import predict
from ..uncertainty import Summary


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
        self.inputs = {name: intake.inputs_of(x, 512) for name, x in inputs.items()}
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
        self.inputs = intake.inputs_of(x, 512)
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
