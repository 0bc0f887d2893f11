"""A method of each kind, as a user would write it outside the package."""

import copy
import math

import torch
from torch import nn

import bnn_core as bnn
from bnn_core.distill.students import Student
from bnn_core.losses import Penalised
from bnn_core.noise import Stochastic
from bnn_core.posteriors import gaussians


class MeanDecay(Penalised):
    def penalty(self, model):
        return sum(q.mu.square().sum() for q in gaussians(model)) / 2


class Momentum(bnn.Sampler):
    options = {"friction": 0.5}

    def move(self, w, at):
        friction, v = at.options["friction"], at.state.setdefault("velocity", torch.zeros_like(w))
        v.mul_(1 - friction).add_(at.gradient, alpha=at.eta / 2)
        v.add_(at.noise, alpha=math.sqrt(friction * at.eta * at.temperature))
        w.add_(v)


class Follower(Student):
    """Learns the teacher's logits less their running mean, which is state that its base knows nothing of."""

    centre = 0.0

    def loss(self, teacher, x, y):
        with torch.no_grad():
            logits = copy.deepcopy(teacher).eval()(x)
        self.centre = 0.9 * self.centre + 0.1 * logits.mean(0)
        return (self.model(x) - (logits - self.centre)).square().mean()


class Cloud(bnn.NetworkSource, saved_as="cloud"):
    """Gaussian noise around the weights of `net`, which it writes into one working copy."""

    def __init__(self, net, sd):
        super().__init__()
        self.net, self.working, self.sd = net, copy.deepcopy(net), sd

    def network(self, draw, samples):
        for w, mean in zip(self.working.parameters(), self.net.parameters(), strict=True):
            w.data = mean.data + self.sd * torch.randn_like(mean)
        return self.working

    def describe(self):
        return {"net": self.net, "sd": self.sd}


class Gain(Stochastic):
    def forward(self, x):
        return x if self.mode == "mean" else x * self.remember("gain", lambda: 1 + torch.randn(x.shape[1:]) / 4)


class Shift(nn.Module):
    def forward(self, x):
        return x + torch.randn(x.shape[1:]) / 4


class Wrapped(nn.Module):
    """A user's own class, which draws nothing itself."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)
