"""The state of an object that follows a chain, as tensors and plain values."""

import copy
import warnings
from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from .copies import copied

_NETWORK = ContextVar[nn.Module | None]("network", default=None)


class Stateful:
    """`state_dict` holds every attribute that is a tensor, a plain value, has a `state_dict`, or is a collection
    of those. So a subclass's own attributes are saved too. Functions are left out, and anything else with a warning.
    """

    unsaved: ClassVar[tuple[str, ...]] = ()  #: attributes that never change, and need no saving

    def state_dict(self) -> dict[str, Any]:
        unsaved = {name for base in type(self).__mro__ for name in getattr(base, "unsaved", ())}
        state = {name: capture(value) for name, value in vars(self).items() if name not in unsaved}
        for name in [name for name in state if not _plain(state[name])]:
            if not callable(state.pop(name)):
                advice = "if it changes, extend state_dict and load_state_dict; if not, name it in `unsaved`"
                warnings.warn(f"{type(self).__name__}.{name} cannot be saved: {advice}", stacklevel=2)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, restore(getattr(self, name, None), value))


def _plain(x: Any) -> bool:
    if isinstance(x, dict | list | tuple):
        return all(map(_plain, x.items() if isinstance(x, dict) else x))
    return x is None or isinstance(x, Tensor) or type(x) in (str, bool, int, float)


def capture(x: Any) -> Any:
    """`x`, with everything in it that has a `state_dict` replaced by that."""
    if hasattr(x, "state_dict") and not isinstance(x, type):
        return x.state_dict()
    if isinstance(x, Mapping):
        return {key: capture(item) for key, item in x.items()}
    if isinstance(x, list | tuple | deque):
        return (tuple if isinstance(x, tuple) else list)(map(capture, x))
    return x.item() if isinstance(x, np.generic) else x


def restore(x: Any, state: Any, net: nn.Module | None = None) -> Any:
    """`x` in the captured `state`. An observer that keeps copies of the chain's network makes them from `net`."""
    token = _NETWORK.set(_NETWORK.get() if net is None else net)
    try:
        if hasattr(x, "load_state_dict"):
            x.load_state_dict(state)
        elif isinstance(x, Tensor) and x.requires_grad and x.is_leaf:  # an optimiser may hold it
            x.detach().copy_(state)
        elif isinstance(x, deque):
            return deque(state, x.maxlen)
        elif isinstance(x, dict) and isinstance(state, dict):
            items = {key: restore(x.get(key), item) for key, item in state.items()}
            x.clear()
            x.update(items)
        elif isinstance(x, list | tuple) and isinstance(state, list | tuple) and len(x) == len(state):
            return type(state)(map(restore, x, state))
        else:
            return state.detach().clone() if isinstance(state, Tensor) else copy.copy(state)
        return x
    finally:
        _NETWORK.reset(token)


def new_network() -> nn.Module:
    """A copy of the network that `restore` was given."""
    if (net := _NETWORK.get()) is None:
        raise ValueError("this state holds networks: load it with bnn.sampling.restore(observer, state, net)")
    return copied(net)
