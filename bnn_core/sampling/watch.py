"""Whether a chain keeps the fit that it began with."""

from typing import Any

import torch
from torch import Tensor, nn

from .._support.feed import Feed
from ..divergence import DivergenceError
from ..inspection import likelihood_of, look, misfit

LOOKS = 10  # at the samples, evenly spaced
FAR_WORSE = 0.7  # nats a row: twice a regression's error
SPIKE = 3.0  # nats a row above the first batch's loss


class Watch:
    """A sound chain fits its rows less well than an overfitted start does, but it gets there gradually, and stays
    better than a constant. So samples whose average is far worse count as lost if the loss spiked, or if a constant
    beats them.
    """

    def __init__(self, net: nn.Module, feed: Feed, objective: Any, temperature: float) -> None:
        self.net, self.feed, self.likelihood = net, feed, likelihood_of(objective, net)
        self.start = misfit(net, feed.sample, self.likelihood) if self.likelihood and feed.sample else None
        self.climbs = self.start is None or not self.start.fits
        self.margin = FAR_WORSE * max(1.0, temperature)
        self.losses: tuple[Tensor, Tensor] | None = None  # the first and the highest
        self.looks: list[Tensor] = []

    def step(self, loss: Tensor, number: int, burn_in: int, steps: int) -> None:
        if self.start is None or self.likelihood is None:
            return
        first, highest = self.losses or (loss, loss)
        self.losses = first, highest = first, torch.maximum(highest, loss)
        if number == steps:
            start, end = self.start, misfit(self.net, self.feed.sample, self.likelihood, self.looks)
            far_worse = end.own > start.own + self.margin and not end.error < start.error + 0.2
            if far_worse and (highest > first + SPIKE or end.own > min(start.constant, end.constant) + self.margin / 2):
                raise DivergenceError(
                    number, "the chain", "fits the data far worse than the network that it began with"
                )
        elif number > burn_in and (number - burn_in - 1) % max(10, (steps - burn_in) // LOOKS) == 0:
            self.looks.append(look(self.net, self.feed.sample)[0])
