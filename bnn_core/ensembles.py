"""Posteriors that are collections of networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ._support import checks
from ._support.copies import copied
from ._support.randomness import CPU
from ._support.scope import generator
from ._support.state import new_network

MAX_BANK_BYTES, LEAST_KEPT = 2**29, 20  # at which a bank that was given no thinning starts to thin itself
SAVED_KINDS: dict[str, type["NetworkSource"]] = {}


class NetworkSource(nn.Module, ABC):
    """A posterior that hands `predict` whole networks. Subclass it to add a kind of posterior.

    For `save` and `load`, name the kind, as in `class Mine(NetworkSource, saved_as="mine")`, and give `describe`.
    """

    saved_as: ClassVar[str | None] = None

    def __init_subclass__(cls, saved_as: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if saved_as is not None:
            taken = SAVED_KINDS.get(saved_as, cls)  # the same class may be defined again, as in a notebook
            if saved_as == "network" or taken.__name__ != cls.__name__:
                raise ValueError(f"the name saved_as={saved_as!r} is taken; choose another for {cls.__name__}")
            cls.saved_as, SAVED_KINDS[saved_as] = saved_as, cls
        elif vars(cls).keys() & {"network", "describe"}:
            cls.saved_as = None  # under its parent's name it would load as another posterior

    @abstractmethod
    def network(self, draw: int, samples: int) -> nn.Module:
        """The network of draw 0, ..., samples - 1. Torch's generator is seeded for that draw."""

    def default_samples(self) -> int:
        return 30

    def head_and_body(self, seed: int) -> tuple[nn.Module, Callable[[Any], Any]] | None:
        """If all draws share a body: a posterior that gives the same draws on `body(batch)`, and that function."""
        return None

    def at_mean(self) -> nn.Module:
        """The network at the posterior mean, for `to_plain`: by default the `net` or `mean_network` that it holds."""
        if (net := self._modules.get("net", self._modules.get("mean_network"))) is None:
            raise TypeError(f"a {type(self).__name__} has no one network that stands for it: choose among its members")
        return net

    def describe(self) -> dict[str, Any]:
        """What `rebuild` needs, by name: JSON values, networks and lists of networks. The `state_dict` is saved too."""
        raise TypeError(f"bnn.save does not know how to rebuild a {type(self).__name__}: give it a describe()")

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        """A posterior of that description, whose tensors `load` then fills. By default, `cls(**description)`."""
        return cls(**description)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        raise TypeError(f"a {type(self).__name__} is many networks: call bnn.predict(model, x)")


class Ensemble(NetworkSource, saved_as="ensemble"):
    """Networks of equal weight. More samples than members repeat them evenly.

    Fewer take one member from each of as many equal stretches: chosen by the seed, or with `last_of_each` the last.
    """

    last_of_each = False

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
        size = self.default_samples()
        place = (draw + 1) * size - 1
        if samples < size and not self.last_of_each:
            place -= int(torch.randint(size, (), device=CPU, generator=generator(CPU)))
        return self.members[place // samples]

    def describe(self) -> dict[str, Any]:
        return {"members": list(self.members)}


class SampleBank(Ensemble, saved_as="bank"):
    """Copies of a network along a chain, each with its own buffers (such as BatchNorm's statistics).

    Of the steps that it observes it skips the first `burn_in`, then keeps every `thin`-th. With a `capacity`
    the oldest sample makes room for the newest. With neither it keeps all until it has 512 MiB and 20 samples, and
    then drops every second one whenever it is full, so that they stay evenly spread over the chain.
    """

    def __init__(self, *, burn_in: int = 0, thin: int | None = None, capacity: int | None = None) -> None:
        super().__init__()
        checks.count("burn_in", burn_in, least=0)
        checks.count("thin", 1 if thin is None else thin)
        if capacity is not None:
            checks.count("capacity", capacity)
        self.burn_in, self.thin, self.capacity, self.seen = burn_in, thin or 1, capacity, 0
        self.thins_itself = thin is None and capacity is None

    def add(self, net: nn.Module) -> None:
        """Keep a copy of `net` as it is now."""
        self.members.append(copied(net))
        if self.capacity is not None and len(self) > self.capacity:
            del self.members[0]

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        """Count one step of the chain, and keep it if it is due."""
        self.seen += 1
        steps, thin = self.seen - self.burn_in, self.thin
        if self.thins_itself and steps > LEAST_KEPT:
            room = max(LEAST_KEPT, MAX_BANK_BYTES // max(1, stored_bytes(net)))
            while steps // thin > room:
                thin *= 2
            if len(self) >= room > steps // thin:
                self.members = nn.ModuleList(list(self.members)[1::2])
        if steps > 0 and steps % thin == 0:
            self.add(net)

    def describe(self) -> dict[str, Any]:
        options = {"burn_in": self.burn_in, "thin": None if self.thins_itself else self.thin, "capacity": self.capacity}
        return {"options": options, "seen": self.seen, **super().describe()}

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        bank = cls(**description["options"])
        bank.members.extend(description["members"])
        bank.seen = description["seen"]
        return bank

    def state_dict(self, *args: Any, **options: Any) -> Any:
        """The members' tensors. Called as an observer, with no arguments, it adds the count of steps `seen`."""
        state = super().state_dict(*args, **options)
        if not args and not options:
            state["seen"] = torch.tensor(self.seen)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """A state with `seen` also sets the number of members."""
        if "seen" not in state_dict:
            return super().load_state_dict(state_dict, strict, assign)
        state = dict(state_dict)
        for i, member in enumerate(state.pop("members", ())):  # a checkpoint may list them one by one
            state |= {f"members.{i}.{name}": value for name, value in member.items()}
        count = len({name.split(".")[1] for name in state if name.startswith("members.")})
        self.members = nn.ModuleList(self.members[i] if i < len(self) else new_network() for i in range(count))
        self.seen = int(state.pop("seen"))
        return super().load_state_dict(state, strict, assign)


def stored_bytes(model: nn.Module) -> int:
    """The size of the parameters and buffers that `model` needs in order to predict."""
    return sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers()))
