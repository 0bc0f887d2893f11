"""What is asked of a long chain: does it still improve, has it mixed, and does APD spread as far as it does?"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .. import metrics
from .._support.randomness import derive, seeded
from ..datasets import Split
from ..distill import WeightGenerator
from ..harness.protocol import Outcome
from ..sampling.diagnostics import diagnose
from ..sampling.observers import RunningAverage, Trace

TRACED_ROWS = 100


class GrowingAverage(RunningAverage):
    """SGLD-all, scored on the `test` rows each time that its samples double, and traced on a few rows."""

    unsaved = ("y",)

    def __init__(self, inputs: Mapping[str, Any], test: Split, *, steps_apart: int) -> None:
        super().__init__(inputs)
        self.y, self.steps_apart, self.scores = test.y, steps_apart, list[list[float]]()
        self.trace = Trace(test.x[:TRACED_ROWS])

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        super().observe(net)
        self.trace.observe(net)
        if self.seen.bit_count() == 1:
            self.scores.append(self._score())

    def _score(self) -> list[float]:
        probs = self["test"].probs
        return [self.seen * self.steps_apart, 100 * metrics.accuracy(probs, self.y), metrics.nll(probs, self.y)]

    def described(self, outcome: Outcome) -> Outcome:
        """With the scores by steps after the burn-in, and the median R-hat between the chain's two halves."""
        scores = self.scores if self.seen.bit_count() == 1 else [*self.scores, self._score()]
        outcome.curves["length"] = dict(zip(("steps", "accuracy", "nll"), zip(*scores, strict=True), strict=True))
        probs, half = self.trace.outputs.double().softmax(-1), self.seen // 2
        of_label = probs[:, torch.arange(probs.shape[1]), self.y[: probs.shape[1]]]
        diagnosis = diagnose(torch.stack([of_label[:half], of_label[-half:]]))
        outcome.metrics.update(r_hat=float(diagnosis.r_hat.nanmedian()), ess=float(diagnosis.ess.nanmedian()))
        return outcome


@torch.no_grad()
def spread(model: WeightGenerator, seed: int) -> float:
    """A weight's sd over 32 generated networks, as a multiple of its sd in the samples that APD learnt. The median."""
    with seeded(derive(seed, "spread")):
        return float(model.deviations(32).std(0).median())
