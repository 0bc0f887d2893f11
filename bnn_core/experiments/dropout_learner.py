"""The positive control of active learning: a small convolutional network with MC dropout in its head."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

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


class SharedFeatures(nn.Module):
    """Trained layers with no dropout. Every draw would get the same features of a batch, so they are computed once."""

    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk, self.known = trunk, WeakIdKeyDictionary()

    def forward(self, x: Tensor) -> Tensor:
        if x not in self.known:
            self.known[x] = self.trunk(x)
        return self.known[x]


def train(s: DropoutLearning, data: ImageData, job: Job) -> nn.Module:
    """A new model of `data.train`."""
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
    return nn.Sequential(SharedFeatures(trunk), head)
