"""SWAG (stochastic weight averaging, Gaussian): a normal distribution fitted to the weights that SGD visits.

    w = mean + sd * z1 / sqrt(2) + D' z2 / sqrt(2 (K - 1)),    z1, z2 ~ N(0, I)

The mean and sd are each weight's along the run. The K rows of D are snapshots less the mean, and carry the
correlations. Each of the two terms estimates the whole variance, so each gets half.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._support import batches, calls, checks, intake
from .._support.batches import row_count
from .._support.copies import copied
from .._support.randomness import borrowed_generator, portable_normal
from .._support.sharing import keeping_modes
from .._support.state import new_network
from ..ensembles import Ensemble, NetworkSource
from ..noise import posterior_mean
from ..sampling.flat import FlatNetwork, require_plain
from ..sampling.observers import Thinned


class SWAGPosterior(NetworkSource, saved_as="swag"):
    """The Gaussian over the parameters `names`, whose mean is the weights of `mean_network`."""

    sd: Tensor
    deviations: Tensor

    def __init__(self, mean_network: nn.Module, names: list[str], rank: int) -> None:
        super().__init__()
        self.mean_network, self.names, self.rank = mean_network, names, rank
        mean = FlatNetwork(mean_network, names).vector()
        self.register_buffer("sd", torch.zeros_like(mean))
        self.register_buffer("deviations", mean.new_zeros(rank, len(mean)))

    def network(self, draw: int, samples: int) -> nn.Module:
        flat = FlatNetwork(self.mean_network, self.names)
        z1, z2 = portable_normal(self.sd), portable_normal(self.deviations[:, 0])
        return flat.network(flat.vector() + (self.sd * z1 + z2 @ self.deviations / math.sqrt(self.rank - 1)) / 2**0.5)

    def describe(self) -> dict[str, Any]:
        return {"mean_network": self.mean_network, "names": self.names, "rank": self.rank}


class SWAG(Thinned):
    """An observer of every `thin`-th step of any optimiser, usually SGD at a constant rate. `model` is the posterior.

    It keeps `rank` snapshots, spread over the whole run since neighbouring steps hardly differ. That is
    `rank` + 3 copies of the trainable weights, however long the run.

    New weights need new BatchNorm statistics. For a network that has them, `model` is an `Ensemble` of `draws`
    networks, each with statistics from the last `refresh_rows` training rows, and it holds none of those rows.
    """

    unsaved = ("_model",)

    def __init__(self, rank: int = 20, *, thin: int = 1, draws: int = 30, refresh_rows: int = 1000) -> None:
        super().__init__(thin)
        checks.count("rank", rank, least=2)
        checks.count("draws", draws)
        checks.count("refresh_rows", refresh_rows)
        self.rank, self.draws, self.refresh_rows, self.count = rank, draws, refresh_rows, 0
        self.mean, self.squares = torch.empty(0), torch.empty(0)
        self.snapshots: dict[int, Tensor] = {}
        self.recent: list[Any] = []  # batches of inputs
        self.moving: list[str] = []  # the layers whose statistics change, unlike a frozen one's
        self.net: nn.Module | None = None
        self._model: NetworkSource | None = None

    @torch.no_grad()
    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        self._model, norms = None, _norms(net)
        if norms and x is not None:
            self.recent.append(batches.apply(Tensor.clone, x))
            while sum(map(row_count, self.recent[1:])) >= self.refresh_rows:
                del self.recent[0]
        if not self.due():
            return
        w = FlatNetwork(net).vector()
        w = w.to(torch.promote_types(w.dtype, torch.float32))  # a half-precision mean would stop moving
        if self.net is None:
            require_plain(net, "SWAG")
            self.net, self.mean, self.squares = copied(net), w.clone(), torch.zeros_like(w)
        first = _norms(self.net)
        self.moving = [name for name in norms if not torch.equal(norms[name].running_mean, first[name].running_mean)]
        self.count += 1
        delta = w - self.mean  # Welford's update
        self.mean.add_(delta, alpha=1 / self.count)
        self.squares.addcmul_(delta, delta, value=1 - 1 / self.count)
        self.snapshots[self.count] = w
        if len(steps := list(self.snapshots)) > self.rank:  # drop the one that leaves the smallest gap
            del self.snapshots[steps[min(range(1, self.rank), key=lambda i: steps[i + 1] - steps[i - 1])]]

    @property
    def model(self) -> NetworkSource:
        if self._model is None:
            self._model = self.refreshed(batches.Batched(self.recent)) if self.moving else self._gaussian()
        return self._model

    def refreshed(self, x: Any, *, batch_size: int = 128, seed: int = 0) -> Ensemble:
        """`draws` networks with BatchNorm statistics from the inputs `x`, which are as for `predict`."""
        gaussian, inputs = self._gaussian(), intake.inputs_of(x, batch_size, model=self.net)
        if not any(row_count(batch) > 1 for batch in inputs):
            raise ValueError("BatchNorm's statistics need a batch of inputs: give observe its x, or call refreshed(x)")
        with borrowed_generator(seed):
            return Ensemble(_refresh(gaussian.network(i, self.draws), self.moving, inputs) for i in range(self.draws))

    def _gaussian(self) -> SWAGPosterior:
        if self.net is None or self.count < 2:
            raise ValueError(f"SWAG needs two samples or more: it saw {self.seen} steps, thinned by {self.thin}")
        flat = FlatNetwork(self.net)
        gaussian = SWAGPosterior(flat.network(self.mean), list(flat.names), len(self.snapshots))
        gaussian.sd[:] = (self.squares / self.count).sqrt()
        for deviation, snapshot in zip(gaussian.deviations, self.snapshots.values(), strict=True):
            deviation[:] = snapshot - self.mean
        return gaussian

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["net"] is not None and self.net is None:
            self.net = new_network()
        self.net, self._model = None if state["net"] is None else self.net, None
        super().load_state_dict(state)


def _norms(net: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in net.named_modules() if getattr(layer, "running_mean", None) is not None}


@torch.no_grad()
def _refresh(net: nn.Module, names: list[str], inputs: Iterable[Any]) -> nn.Module:
    """`net`, with the named layers' statistics set to their means over the batches. Dropout is off, as in predict."""
    momenta, rows = {layer: layer.momentum for name, layer in _norms(net).items() if name in names}, 0
    with keeping_modes(net), posterior_mean(net):
        net.eval()
        for batch in (batch for batch in inputs if row_count(batch) > 1):  # one row has no variance
            rows += row_count(batch)
            for layer in momenta:
                layer.training, layer.momentum = True, row_count(batch) / rows
            calls.call(net, batches.move(batch, batches.device_of(net)))
    for layer, momentum in momenta.items():
        layer.momentum = momentum
    return net
