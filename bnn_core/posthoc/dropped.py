"""MC dropout for a network that has no dropout layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from .._support.copies import copied
from .._support.randomness import CPU
from .._support.scope import generator
from ..ensembles import NetworkSource


class DroppedUnits(NetworkSource, saved_as="dropped-units"):
    """Each draw is `net` with the share `p` of the inputs of its linear layers set to zero, but for the first's."""

    def __init__(self, net: nn.Module, p: float) -> None:
        super().__init__()
        self.net, self.p = net, p
        if not _layers(net):
            raise ValueError("MC dropout needs an nn.Linear whose inputs it can drop: use 'bbb' or 'ensemble'")

    @torch.no_grad()
    def network(self, draw: int, samples: int) -> nn.Module:
        for layer in _layers(net := copied(self.net)):
            kept = torch.rand(layer.in_features, device=CPU, generator=generator(CPU)) >= self.p
            layer.weight *= kept.to(layer.weight) / (1 - self.p)
        return net

    def default_samples(self) -> int:
        return 100

    @contextmanager
    def dropping(self) -> Iterator[None]:
        """Inside the block `net` itself drops units, other ones for each row, as it must in training."""
        with ExitStack() as hooks:
            for layer in _layers(self.net):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: nn.functional.dropout(x[0], self.p)))
            yield

    def describe(self) -> dict[str, Any]:
        return {"net": self.net, "p": self.p}


def _layers(net: nn.Module) -> list[nn.Linear]:
    layers = [module for module in net.modules() if type(module) is nn.Linear and module.weight.requires_grad]
    return layers[1:] or layers
