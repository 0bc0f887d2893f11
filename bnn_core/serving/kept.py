"""A predictor's drawn weights, kept between requests, since drawing them costs far more than one row's pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._fast.guard import allowed
from .._support import batches
from .._support.randomness import derive
from .._support.scope import SCOPE, scoped
from .._support.sharing import evaluating, is_foreign, seeded_call
from ..ensembles import NetworkSource
from ..noise import sources
from ..posteriors import GaussianPosterior
from ..prediction import drawn

MAX_KEPT_BYTES = 2**28  # for one predictor; a larger posterior is drawn again at each request
STACK = 2**16  # outputs that are handed on together


class _Kept(NamedTuple):
    key: tuple[Any, ...]
    parameters: list[Tensor]  # copies of each mu and rho
    weights: list[dict[Any, Tensor]]  # for each draw


class KeptDraws:
    """The weights are drawn again if any mu or rho differs from its copy, however it came to change."""

    def __init__(self) -> None:
        self._kept: _Kept | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return KeptDraws, ()  # a copy or a pickle starts empty

    def outputs(self, model: nn.Module, batch: Any, seeds: list[int]) -> Iterator[Tensor] | None:
        """The draws of `predict` on one batch, a few (samples, rows, ...) at a time; None if they cannot be kept."""
        noisy: list[Any] = [] if isinstance(model, NetworkSource) else sources(model)
        posteriors = [source for source in noisy if isinstance(source, GaussianPosterior)]
        size = (len(seeds) + 2) * sum(q.mu.nbytes for q in posteriors)
        if not (allowed() and 0 < size <= MAX_KEPT_BYTES) or any(is_foreign(s) or s.mode == "mean" for s in noisy):
            return None
        return _replayed(model, noisy, batch, seeds, self._weights(model, posteriors, seeds))

    @torch.no_grad()
    def _weights(self, model: nn.Module, posteriors: list[Any], seeds: list[int]) -> list[dict[Any, Tensor]]:
        parameters = [p for q in posteriors for p in (q.mu, q.rho)]
        forms = [(p.shape, p.dtype, p.device) for p in parameters]
        kept, key = self._kept, (seeds, [(q, q.kind) for q in posteriors], forms)
        if kept is None or kept.key != key or not all(map(_same, kept.parameters, parameters)):
            kept = _Kept(key, [p.clone() for p in parameters], [])
            self._kept = None  # so that two sets are never held
            for draw in range(len(seeds)):
                with drawn(model, draw, seeds):
                    kept.weights.append({q: q() for q in posteriors})
            self._kept = kept
        return kept.weights


def _same(a: Tensor, b: Tensor) -> bool:
    if a.is_cpu and a.dtype == torch.float32:  # NumPy's comparison is vectorised, and torch.equal is not
        return np.array_equal(a.numpy(), b.detach().numpy())
    return torch.equal(a, b)


def _replayed(
    model: nn.Module, noisy: list[Any], batch: Any, seeds: list[int], weights: list[dict[Any, Tensor]]
) -> Iterator[Tensor]:
    call, batch = seeded_call(model, noisy), batches.move(batch, batches.device_of(model))
    waiting = list(zip(seeds, weights, strict=True))[::-1]
    while waiting:
        found: list[Tensor] = []
        with torch.no_grad(), evaluating(model):
            while waiting and (not found or len(found) * found[0].numel() < STACK):
                seed, drawn_weights = waiting.pop()
                held: dict[Any, Any] = {source: ("fixed", {}) for source in noisy}
                held |= {q: ("fixed", {("sample", False): w, ("sample", True): w}) for q, w in drawn_weights.items()}
                with scoped(held=SCOPE.get().held | held):
                    found.append(call(batch, derive(seed, "masks")))
        yield torch.stack(found)
