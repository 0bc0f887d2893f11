"""The positive control of active learning: a small convolutional network with MC dropout in its head."""

from dataclasses import dataclass

from torch import nn

from ..datasets import ImageData
from ..harness.protocol import ImageSettings, Job
from ..layers import MCDropout
from ..training import adam, fit
from .networks import Architecture


@dataclass(frozen=True, kw_only=True)
class DropoutLearning(ImageSettings):
    """The last seven fields are as in `ActiveLearning`."""

    network: Architecture = Architecture(
        channels=(16, 32), kernel=5, conv_bias=True, dense=(128,), input_mean=0.1307, input_sd=0.3081
    )
    dropout: float = 0.25
    lr: float = 3e-3
    steps: int = 250
    batch_size: int = 64
    samples: int
    start: int
    per_round: int
    budget: int
    rule: str
    candidates: int | None
    test_every: int


def train(s: DropoutLearning, data: ImageData, job: Job) -> nn.Module:
    """A new model of `data.train`. All its dropout is in one submodule, so its draws share the convolutions."""
    *convolutions, hidden, relu, last = s.network.for_data(data, job.seed).children()
    trunk = nn.Sequential(*convolutions)
    head = nn.Sequential(MCDropout(s.dropout), hidden, relu, MCDropout(s.dropout), last)
    model = nn.Sequential(trunk, head).to(job.device)
    fit(
        model,
        data.train,
        steps=s.steps,
        batch_size=s.batch_size,
        optimizer=adam(model, s.lr),
        **job.training,
    )
    return model
