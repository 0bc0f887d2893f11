"""A classifier's labelled rows, as calibration takes them: split at random, with only the labels that count."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._support import batches, checks, intake
from ..likelihoods import Bernoulli, Classification, Items
from ..prediction import Block

MAX_TEMPERATURE_BYTES = 2**30  # of logits; past this, as many random rows as fit set the temperature
MAX_LABELS = 2**25  # that `calibrate` and `assess` take, since they keep a few numbers for each


class HeldOut(NamedTuple):
    """Batches of inputs, and the targets of each on the CPU."""

    x: batches.Batched
    y: list[Tensor]
    likelihood: Classification

    @classmethod
    def read(
        cls, data: Any, model: nn.Module, likelihood: Classification, classes: Sequence[Any] | None, batch_size: int
    ) -> "HeldOut":
        x, y = intake.pairs(data, batch_size, model=model, classes=classes)
        soft = y[0].ndim == 2 and y[0].is_floating_point() and not isinstance(likelihood, Bernoulli)
        if (count := sum(len(t) if soft else t.numel() for t in y)) > MAX_LABELS:
            raise ValueError(f"there are {count:,} labels, and the limit is {MAX_LABELS:,}: pass fewer rows")
        return cls(x, [targets.cpu() for targets in y], likelihood)

    @property
    def per_row(self) -> Tensor:
        """How many labels count in each row."""
        counted = (self.likelihood.counted(self.likelihood.labels(y)) for y in self.y)
        return torch.cat([where.reshape(len(where), -1).sum(1) for where in counted])

    def check(self, logits: Tensor, names: Sequence[Any] | None) -> None:
        """Given the first row's logits, refuse labels that the model lacks, and warn of classes that these lack."""
        self.likelihood.items(self.y[0][:1], logits)  # refuses labels of another task
        labels = torch.cat([part[self.likelihood.counted(part)] for part in map(self.likelihood.labels, self.y)])
        checks.labels(labels, len(labels), logits.shape[-1])
        missing = (labels.bincount(minlength=logits.shape[-1]) == 0).nonzero()[:, 0].tolist()
        if missing and not isinstance(self.likelihood, Bernoulli):
            shown = [c if names is None else names[c] for c in missing[:10]]
            warnings.warn(
                f"{len(missing)} classes are missing from the calibration rows ({shown}); the temperature and the "
                "threshold hold only for data with the same mix of classes",
                stacklevel=3,
            )

    def only(self, rows: Tensor) -> "HeldOut":
        """Those `rows`, which keep their order."""
        sizes = [len(targets) for targets in self.y]
        masks = torch.zeros(sum(sizes), dtype=torch.bool).index_fill(0, rows, True).split(sizes)
        pairs = zip(zip(self.x, self.y, strict=True), masks, strict=True)
        kept = [pair if mask.all() else batches.take(pair, mask) for pair, mask in pairs if mask.any()]
        return HeldOut(batches.Batched(x for x, _ in kept), [y for _, y in kept], self.likelihood)

    def within_budget(self, rows: Tensor, bytes_per_label: int) -> "HeldOut":
        """As many of those `rows` as can set a temperature."""
        per_row = self.per_row
        if len(rows) < 2 or not per_row[rows].any():
            raise ValueError(
                f"{len(per_row)} rows are too few to fit a temperature; bring more, or temperature_share=0"
            )
        if not per_row[rows := rows[per_row[rows].cumsum(0) <= MAX_TEMPERATURE_BYTES // bytes_per_label]].any():
            raise ValueError("one row's logits exceed the limit of 1 GiB: use fewer draws, or temperature_share=0")
        return self.only(rows)

    def gather(self, blocks: Iterable[Block], samples: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """Of the labels that count: their logits (samples, labels, classes), their classes, and any weights."""
        found, start, held = list[Items](), 0, torch.empty(0)
        for block in blocks:
            for draw, logits in enumerate(one for several in block.draws for one in several):
                if draw == 0:
                    held = held if found else logits.new_empty(samples, int(self.per_row.sum()), logits.shape[-1])
                    found.append(items := self.likelihood.items(torch.cat(self.y[block.batches]), logits))
                held[draw, start : start + len(items.labels)] = logits[items.where]
            start += len(items.labels)
        weights = torch.cat([items.weights for items in found]) if self.likelihood.weighted else None
        return held, torch.cat([items.labels for items in found]), weights

    def one_of_each_row(self, generator: torch.Generator) -> Tensor:
        """The place, among the labels that count, of a random one of each row."""
        sizes = (per_row := self.per_row)[per_row > 0]
        return (
            sizes.cumsum(0) - sizes + (torch.rand(len(sizes), generator=generator, dtype=torch.float64) * sizes).long()
        )
