"""BatchNorm in a chain that finds its own steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from .._support import batches, calls, models
from .._support.feed import Feed
from .._support.randomness import borrowed_generator
from .._support.sharing import training_mode


@contextmanager
def held_statistics(net: nn.Module, feed: Feed) -> Iterator[None]:
    """Inside the block BatchNorm keeps its running statistics. Where it has none yet, it takes those of one batch.

    Under batch statistics the data say nothing about a bias before the BatchNorm, so its steps grow as large as the
    prior allows. The running mean could not keep up, and the samples would predict badly.
    """
    norms: list[Any] = [m for m in net.modules() if isinstance(m, models.BATCH_NORMS) and m.track_running_stats]
    with training_mode(net):
        fresh = {norm: norm.momentum for norm in norms if norm.training and not norm.num_batches_tracked}
        for norm in norms:
            norm.training = norm in fresh
        if fresh and feed.sample and len(feed.sample[0][1]) > 1:
            try:
                for norm in fresh:
                    norm.momentum = 1.0
                with torch.no_grad(), borrowed_generator(0):
                    calls.call(net, batches.move(feed.sample[0][0], batches.device_of(net)))
            finally:
                for norm, momentum in fresh.items():
                    norm.momentum = momentum
        for norm in fresh:
            norm.training = False
        yield
