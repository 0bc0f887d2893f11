"""Posteriors that are collections of networks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import chain
from typing import Any

from torch import Tensor, nn

from . import checks


class NetworkSource(nn.Module, ABC):
    """A posterior that hands `predict` whole networks. Subclass it to add a kind of posterior."""

    @abstractmethod
    def network(self, draw: int, samples: int) -> nn.Module:
        """The network of draw 0, ..., samples - 1. Torch's generator is seeded for that draw."""

    def default_samples(self) -> int:
        return 30

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        raise TypeError(f"a {type(self).__name__} is many networks: call bnn.predict(model, x)")


class Ensemble(NetworkSource):
    """Networks of equal weight. Fewer samples than members take evenly spaced ones; more repeat them evenly."""

    def __init__(self, members: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def __len__(self) -> int:
        return len(self.members)

    def default_samples(self) -> int:
        if not self.members:
            raise ValueError(f"the {type(self).__name__} is empty: it holds no networks to predict with")
        return len(self)

    def network(self, draw: int, samples: int) -> nn.Module:
        return self.members[((draw + 1) * self.default_samples() - 1) // samples]


class SampleBank(Ensemble):
    """Copies of a network along a chain, each with its own buffers (such as BatchNorm's statistics).

    Of the steps that it observes it skips the first `burn_in`, then keeps every `thin`-th. With a `capacity`
    the oldest sample makes room for the newest.
    """

    def __init__(self, *, burn_in: int = 0, thin: int = 1, capacity: int | None = None) -> None:
        super().__init__()
        checks.count("burn_in", burn_in, least=0)
        checks.count("thin", thin)
        if capacity is not None:
            checks.count("capacity", capacity)
        self.burn_in, self.thin, self.capacity, self.seen = burn_in, thin, capacity, 0

    def add(self, net: nn.Module) -> None:
        """Keep a copy of `net` as it is now."""
        self.members.append(copy.deepcopy(net))
        if self.capacity is not None and len(self) > self.capacity:
            del self.members[0]

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        """Count one step of the chain, and keep it if it is due."""
        self.seen += 1
        if self.seen > self.burn_in and (self.seen - self.burn_in) % self.thin == 0:
            self.add(net)


def stored_bytes(model: nn.Module) -> int:
    """The size of the parameters and buffers that `model` needs in order to predict."""
    return sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers()))
