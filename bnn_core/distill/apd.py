"""Adversarial posterior distillation (Wang et al.): a WGAN with gradient penalty that generates whole networks."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._fast import critic as fast_critic
from .._fast.guard import shortcut
from .._support import checks, seen
from .._support.copies import copied
from .._support.randomness import CPU, derive, new_seed, seeded
from .._support.scope import generator
from ..ensembles import Ensemble, NetworkSource
from ..sampling.observers import Thinned
from ..training import DivergenceError, adam

MAX_BYTES = 2**32
STANDARDISED_ON = 128  # draws of the generator


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.LeakyReLU(0.2),
        nn.Linear(hidden, hidden),
        nn.LeakyReLU(0.2),
        nn.Linear(hidden, outputs),
    )


class WeightGenerator(NetworkSource, saved_as="generator"):
    """The posterior w = m + s * G(z), z ~ N(0, I), over the parameters of a copy of `net`.

    It is centred: m and s are the samples' mean and sd, and the GAN learns only the deviations. So it
    predicts well before any training, and must be judged against the network m alone (`mean_network`).
    """

    scale: Tensor

    def __init__(self, net: nn.Module, hidden: int = 100) -> None:
        super().__init__()
        self.mean_network, self.hidden = copied(net), hidden
        centre = _flatten(net)
        self.register_buffer("scale", torch.zeros_like(centre))
        self.generator = _mlp(hidden, hidden, len(centre)).to(centre)

    def deviations(self, count: int) -> Tensor:
        """G(z) for `count` draws of z."""
        z = torch.randn(count, self.hidden, dtype=self.scale.dtype, device=CPU, generator=generator(CPU))
        return self.generator(z.to(self.scale.device))

    @torch.no_grad()
    def standardise(self) -> None:
        """Shift and scale G's last layer, so that each of its outputs has mean 0 and sd 1."""
        last: Any = list(self.generator.children())[-1]
        deviations = self.deviations(STANDARDISED_ON)
        mean = deviations.mean(0)
        sd = deviations.sub_(mean).square_().mean(0).sqrt().clamp(min=1e-12)
        last.weight /= sd[:, None]
        last.bias.sub_(mean).div_(sd)

    def network(self, draw: int, samples: int) -> nn.Module:
        net = copied(self.mean_network)
        with torch.no_grad():
            _assign(net, _flatten(net) + self.scale * self.deviations(1)[0])
        return net

    def describe(self) -> dict[str, Any]:
        return {"hidden": self.hidden, "network": self.mean_network}

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        return cls(description["network"], description["hidden"])


def _flatten(net: nn.Module) -> Tensor:
    return torch.cat([p.detach().reshape(-1) for p in net.parameters()])


def _assign(net: nn.Module, vector: Tensor) -> None:
    parameters = list(net.parameters())
    for w, values in zip(parameters, vector.split([p.numel() for p in parameters]), strict=True):
        w.detach().copy_(values.view(w.shape))


@shortcut(fast_critic.backward)
def critic_backward(critic: nn.Module, real: Tensor, fake: Tensor, share: Tensor, penalty: float) -> Tensor:
    """Backpropagate the critic's loss, and return it. Its slope is held near 1, a `share` of the way to the fakes."""
    between = real.lerp(fake, share).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    on_fake, on_real = critic(torch.cat([fake, real])).chunk(2)
    loss = (on_fake - on_real).mean() + penalty * (slope.norm(dim=1) - 1).square().mean()
    loss.backward(inputs=list(critic.parameters()))
    return loss.detach()


class APD(Thinned):
    """Trains `model`, a `WeightGenerator`, on samples of `net`.

    Offline, `fit(bank, steps)` learns a fixed bank. Online, as an observer of a chain, it holds `batch_size` samples,
    drawn at random from every `thin`-th so far, and takes one step for each of those once it has that many. A step is
    `critic_steps` updates of the critic and one of the generator, by Adam at `lr`. The generator is then rescaled so
    that each weight spreads as far as in the samples.

    With `keep_spread=False` it is not rescaled, and online it holds the latest samples, as in the published method.
    Its spread may then be a small part of the chain's.

    The generator and the critic each have `hidden` times the network's weights. If training them would
    take more than `max_bytes` (4 GiB), it refuses.
    """

    def __init__(
        self,
        net: nn.Module,
        *,
        hidden: int = 100,
        batch_size: int = 16,
        critic_steps: int = 5,
        lr: float = 1e-3,
        keep_spread: bool = True,
        gradient_penalty: float = 10.0,
        thin: int = 1,
        max_bytes: int = MAX_BYTES,
        seed: int | None = None,
    ) -> None:
        super().__init__(thin)
        checks.count("hidden", hidden)
        checks.count("critic_steps", critic_steps)
        checks.count("batch_size", batch_size, least=2)
        checks.positive("lr", lr)
        self.check_size(net, hidden=hidden, batch_size=batch_size, max_bytes=max_bytes)
        self.seed = new_seed() if seed is None else seed
        with seeded(self.seed):
            self.model = WeightGenerator(net, hidden)
            self.critic = _mlp(len(self.model.scale), hidden, 1).to(self.model.scale)
        self._generator_adam = adam(self.model.generator, lr, betas=(0.5, 0.9))
        self._critic_adam = adam(self.critic, lr, betas=(0.5, 0.9))
        self.batch_size, self.critic_steps, self.gradient_penalty = batch_size, critic_steps, gradient_penalty
        self.steps, self.keep_spread = 0, keep_spread
        self._window: deque[Tensor] = deque(maxlen=batch_size)

    @staticmethod
    def check_size(net: nn.Module, *, hidden: int = 100, batch_size: int = 16, max_bytes: int = MAX_BYTES) -> None:
        """Raise `MemoryError` unless both networks fit, with their gradients, Adam's moments and working copies."""
        needed = sum(p.nbytes for p in net.parameters()) * (10 * hidden + 8 * batch_size)
        if needed > max_bytes:
            raise MemoryError(
                f"APD with hidden size {hidden} would need about {needed / 2**30:.1f} GiB ({needed:,} bytes) for "
                f"this network, and max_bytes allows {max_bytes / 2**30:.1f} GiB"
            )

    def fit(self, bank: Ensemble, steps: int) -> WeightGenerator:
        """Offline APD."""
        checks.count("steps", steps)
        checks.count("the number of samples in the bank", bank.default_samples(), least=2)
        real = self._standardise([self._vector(member) for member in bank.members], bank.members[-1])
        for _ in range(steps):
            self._step(real)
        return self.model

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        """Online APD."""
        if self.due():
            place = derive(self.seed, "window", self.seen) % (self.seen // self.thin)
            if not self.keep_spread or len(self._window) < self.batch_size:
                self._window.append(self._vector(net))
            elif place < self.batch_size:  # reservoir sampling
                self._window[place] = self._vector(net)
            if len(self._window) == self.batch_size:
                self._step(self._standardise(list(self._window), net))

    def _vector(self, net: nn.Module) -> Tensor:
        ours, theirs = ([tuple(p.shape) for p in n.parameters()] for n in (self.model.mean_network, net))
        if ours != theirs:
            raise ValueError(f"APD was built for weights of shapes {ours}, but the teacher's are {theirs}")
        return _flatten(net)

    def _standardise(self, vectors: Sequence[Tensor], latest: nn.Module) -> Tensor:
        """Centre the generator on these samples, and return their standardised deviations."""
        samples = torch.stack(list(vectors))
        samples -= (mean := samples.mean(0))
        self.model.scale = samples.square().mean(0).sqrt()
        self.model.mean_network.load_state_dict(latest.state_dict())  # for its buffers
        _assign(self.model.mean_network, mean)
        if not self.steps:
            seen.inherit(self.model, latest)
        return samples.div_(self.model.scale.clamp(min=1e-12))

    def _step(self, samples: Tensor) -> None:
        self.steps += 1
        n = self.batch_size
        with seeded(derive(self.seed, self.steps)):
            for _ in range(self.critic_steps):
                real = samples[torch.randint(len(samples), (n,))]
                with torch.no_grad():
                    fake = self.model.deviations(n)
                loss = critic_backward(self.critic, real, fake, torch.rand_like(real[:, :1]), self.gradient_penalty)
                self._descend(loss, self._critic_adam)
            loss = -self.critic(self.model.deviations(n)).mean()
            loss.backward(inputs=list(self.model.generator.parameters()))
            self._descend(loss, self._generator_adam)
            if self.keep_spread:
                self.model.standardise()

    def _descend(self, loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
        if not loss.isfinite():
            optimizer.zero_grad()
            raise DivergenceError(self.steps, "APD's loss")
        optimizer.step()
        optimizer.zero_grad()
