"""Training data: converted once, counted, and served an epoch at a time."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sized
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, TensorDataset

from . import batches, checks, intake, seen
from .columns import remember_columns
from .randomness import derive, seeded

Pair = tuple[Any, Tensor]
Count = Callable[[int | None], int]  # from the num_data that was stated, if any, to the one to use


class Feed:
    """Rows in memory and a `Dataset` are shuffled in each epoch. Any other source keeps its own batches.

    With `even`, batches differ by at most one row, so that no few last rows get a whole step.
    """

    def __init__(
        self, data: Any, model: nn.Module, batch_size: int, seed: int, *, even: bool = True, sample_rows: int = 512
    ) -> None:
        checks.count("batch_size", batch_size)
        self.model, self.batch_size, self.seed, self.even = model, batch_size, seed, even
        self.sample_rows = sample_rows
        self._check: Callable[[Tensor], None] = lambda y: None
        self.pair: Pair | None = None
        self.rows: int | None = None  # of what is shuffled here
        self._begun: Iterator[Pair] | None = None
        self._seen: seen.Rows | None = seen.Rows()
        seen.note(model, self._seen)
        data = data.tensors if type(data) is TensorDataset else data
        if intake.in_memory(data):
            self.pair = intake.prepared(data, model)
            self.rows = batches.check_rows(self.pair)
            self._seen.add(*self.pair)
            remember_columns(model, *intake.split(data))
        elif isinstance(data, Dataset) and isinstance(data, Sized) and not isinstance(data, IterableDataset):
            self.source, self.rows = data, len(data)
        else:
            self.source = intake.loader(data, batch_size)
        length = math.ceil(self.rows / batch_size) if self.rows is not None else self._length()
        if length == 0:
            raise ValueError("the DataLoader or Dataset must not be empty")
        self.per_epoch = None if length < 0 else length

    def _length(self) -> int:
        return operator.length_hint(self.source, -1) if isinstance(self.source, Sized) else -1

    def count_for(self, *parts: Any) -> None:
        """Tell the number of rows to each objective, sampler or student that has a `count_rows` to hear it."""
        for part in parts:
            if hasattr(part, "count_rows"):
                part.count_rows(self.num_data)

    def num_data(self, stated: int | None) -> int:
        """The number of training rows. A `stated` one must agree with the data, where those can be counted."""
        if stated is None and not self._counts:
            raise ValueError("these data have no length, so their rows cannot be counted: give num_data")
        if stated is not None and self._counts and stated not in self._counts:
            raise ValueError(
                f"num_data is {stated:,}, but the data have {self._counts[0]:,} rows: leave num_data out. To weigh "
                "the data differently, use an objective's weight or a sampler's temperature"
            )
        return stated or self._counts[0]

    @cached_property
    def _counts(self) -> list[int]:
        """The rows, and then what else they could fairly be taken for."""
        if self.rows is not None or self.per_epoch is None:
            return [self.rows] if self.rows else []
        source: Any = self.source
        if isinstance(source, DataLoader) and source.batch_sampler is not None and isinstance(source.dataset, Sized):
            sampler, whole = source.sampler, len(source.dataset)
            drawn = len(sampler) if isinstance(sampler, Sized) else whole
            if source.batch_size is None and self.per_epoch:  # a sampler of batches, which may leave rows out
                with seeded(self.seed):
                    drawn = sum(map(len, source.batch_sampler))
            part = drawn < whole and not (
                isinstance(sampler, DistributedSampler) or getattr(sampler, "replacement", False)
            )
            return [drawn, whole] if part else [whole]
        with seeded(self.seed):
            return [sum(len(y) for _, y in self._read(1))]

    @cached_property
    def sample(self) -> list[Pair]:
        """A few batches on which to judge a network. Those of a loader are its first, and training still gets them."""
        if self.pair is not None and self.rows:
            spread = torch.linspace(0, self.rows - 1, min(self.rows, self.sample_rows)).round().long()
            return [batches.take(self.pair, rows) for rows in spread.split(max(self.batch_size, 64))]
        with seeded(derive(self.seed, "order")):
            rest = self._read(1)
            first = list(itertools.islice(rest, 1))
            wanted = self.sample_rows // max(64, len(first[0][1])) if first else 0
            first += itertools.islice(rest, max(0, wanted - 1))
        self._begun = itertools.chain(first, rest)
        return first

    def check_targets(self, check: Callable[[Tensor], None]) -> None:
        """Show all targets to `check` before they move."""
        self._check = check
        if self.pair is not None:
            check(self.pair[1])

    def epoch(self, number: int) -> Iterator[Pair]:
        """The batches of epoch 1, 2, ... on the model's device."""
        device = batches.device_of(self.model)
        if self.pair is not None:
            self.pair = batches.move(self.pair, device)
            yield from (batches.take(self.pair, rows) for rows in self._shuffled(number, device))
            return
        (begun, self._begun), (noted, self._seen) = (self._begun, None), (self._seen, None)
        for x, y in begun if begun is not None and number == 1 else self._read(number):
            if noted is not None:
                noted.add(x, y)
            self._check(y)
            yield batches.move((x, y), device)

    def once(self) -> Iterator[Pair]:
        """One pass, with every batch checked. Rows in memory keep their order."""
        pairs, rows = self.epoch(1) if self.pair is None else batches.slices(self.pair, self.batch_size), 0
        for pair in pairs:
            rows += batches.check_rows(pair)
            yield batches.move(pair, batches.device_of(self.model))
        if not rows:
            raise ValueError("the data must not be empty: there are no rows")

    def _read(self, number: int) -> Iterator[Pair]:
        source: Any = self.source
        if self.rows is not None:
            source = DataLoader(source, batch_sampler=[rows.tolist() for rows in self._shuffled(number, "cpu")])
        for i, batch in enumerate(source):
            yield intake.prepared(batch, self.model)
            if not i:
                remember_columns(self.model, *intake.split(batch))

    def _shuffled(self, number: int, device: torch.device | str) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(derive(self.seed, "order", number))
        order = torch.randperm(self.rows or 0, generator=generator).to(device)
        return order.tensor_split(self.per_epoch or 1) if self.even else order.split(self.batch_size)
