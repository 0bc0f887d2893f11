"""What a run keeps of its epochs: their losses and validation scores, the best weights, and a checkpoint."""

import copy
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ._support import batches, checks, intake
from .divergence import DivergenceError, Runaway, has_finite_weights
from .likelihoods import Function, Likelihood
from .prediction import blocks, draw_seeds


@dataclass
class History:
    """One entry per epoch. `best_epoch` counts from 1, and is set if there were validation data."""

    loss: list[float] = field(default_factory=list)
    validation_nll: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    steps: int = 0


class Checkpoint(Protocol):
    """Keeps a fit's state between attempts. `parts` are its model, optimizer and scheduler, by those names."""

    def restore(self, parts: dict[str, Any]) -> dict[str, Any] | None:
        """Put `parts` and torch's generators as they were, and return the saved `progress`, if there is any."""

    def save(self, parts: dict[str, Any], progress: dict[str, Any], last: bool) -> None:
        """Called after every epoch."""


class Validation:
    """Held-out rows, scored by the mixture of `samples` draws."""

    def __init__(self, data: Any, model: nn.Module, likelihood: Likelihood, samples: int | None, seed: int) -> None:
        self.x, self.y = intake.pairs(data, 512, model=model)
        self.model, self.likelihood, self.seeds = model, likelihood, draw_seeds(model, samples, seed)
        if isinstance(likelihood, Function):  # if it cannot score, say so before the first epoch
            self.scores(0, batches.Batched(self.x[:1]))

    def scores(self, step: int, x: batches.Batched | None = None) -> dict[str, float]:
        """The "nll" and, for a classifier, the "accuracy"."""
        found, pooled = [], {}
        for block in blocks(self.model, x or self.x, self.seeds):
            outputs, y = torch.cat(list(block.draws)).cpu(), torch.cat(self.y[block.batches]).cpu()
            if not outputs.isfinite().all():
                raise DivergenceError(step, "the validation outputs")
            outputs = outputs.to(batches.device_of(self.model)) if isinstance(self.likelihood, Function) else outputs
            found.append((self.likelihood.scores(outputs, y), self.likelihood.counts(y)))
        for name in found[0][0].keys() & {"nll", "accuracy"}:
            parts = [(scores[name], counts.get(name, counts["nll"])) for scores, counts in found]
            if not (total := sum(count for _, count in parts)):
                raise ValueError("every label of the validation data is ignored")
            pooled[name] = sum(score * (count / total) for score, count in parts if count)
        return pooled


def total_steps(epochs: int | None, steps: int | None, per_epoch: int | None) -> int | None:
    """The length of a run, if it can be known."""
    for name, value in {"epochs": epochs, "steps": steps}.items():
        checks.count(name, 1 if value is None else value)
    return min((n for n in (steps, epochs and per_epoch and epochs * per_epoch) if n), default=None)


class Epochs:
    """Closes each epoch of a run, and knows when the run is over. `parts` are as for a `Checkpoint`."""

    def __init__(
        self,
        parts: dict[str, Any],
        per_epoch: int | None,
        *,
        epochs: int | None,
        total: int | None,
        validation: Validation | None,
        monitor: str,
        patience: int | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        checks.count("patience", 1 if patience is None else patience)
        if patience is not None and validation is None:
            raise ValueError("patience needs validation data to watch")
        self.parts, self.per_epoch, self.epochs, self.checkpoint = parts, per_epoch, epochs, checkpoint
        self.validation, self.monitor, self.patience, self.total = validation, monitor, patience, total
        saved = (checkpoint and checkpoint.restore(parts)) or {}
        self.history, self.runaway = History(**saved.get("history", {})), Runaway(**saved.get("runaway", {}))
        self.best_state = saved.get("best_state")

    @property
    def over(self) -> bool:
        history, epochs = self.history, len(self.history.loss)
        steps = history.steps if self.per_epoch is None else epochs * self.per_epoch
        spent = (self.total is not None and steps >= self.total) or (self.epochs is not None and epochs >= self.epochs)
        return spent or (self.patience is not None and epochs - (history.best_epoch or 0) >= self.patience)

    def close(self, losses: list[Tensor], sizes: list[int]) -> None:
        """Take in an epoch's losses, and the rows of each of its batches."""
        history, model = self.history, self.parts["model"]
        if not has_finite_weights(model):
            raise DivergenceError(history.steps, "the weights")
        if not losses:
            epoch = len(history.loss) + 1
            raise ValueError(f"the data gave no batch in epoch {epoch}: they are empty, or an iterator is used up")
        self.runaway.check(values := torch.stack(losses).tolist(), history.steps)
        history.loss.append(sum(value * n for value, n in zip(values, sizes, strict=True)) / sum(sizes))
        if self.validation is not None:
            for name, score in self.validation.scores(history.steps).items():
                getattr(history, f"validation_{name}").append(score)
            scores = history.validation_nll if self.monitor == "nll" else [-a for a in history.validation_accuracy]
            if history.best_epoch is None or scores[-1] < scores[history.best_epoch - 1]:
                history.best_epoch = len(history.loss)
                self.best_state = None if self.patience is None else copy.deepcopy(model.state_dict())
        if self.checkpoint is not None:
            state = {"history": asdict(history), "best_state": self.best_state, "runaway": asdict(self.runaway)}
            self.checkpoint.save(self.parts, state, self.over)
