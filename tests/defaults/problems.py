"""Small real problems, with networks trained as a new user would train them."""

import copy
from functools import cache

import torch
from sklearn.datasets import load_diabetes, load_digits
from torch import nn

import bnn_core as bnn
from bnn_core.datasets import tables


def _parts(x, y, sizes):
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    return [(x[rows], y[rows]) for rows in order.split([*sizes, len(y) - sum(sizes)])]


@cache
def data(name, rows=None):
    """Training rows, and others."""
    if name == "digits":
        x, y = map(torch.tensor, load_digits(return_X_y=True))
        (x, y), others = _parts(x.float() / 16, y, [900])
        return (x[:rows], y[:rows]), others
    if name == "diabetes":
        return _parts(*(torch.tensor(part).float() for part in load_diabetes(return_X_y=True, scaled=False)), [250])
    if name == "cars":
        values = torch.from_numpy(tables.load("auto-mpg").values)
        return _parts(values[:, :-1], values[:, -1], [250])
    x = torch.rand(500, 6, generator=torch.Generator().manual_seed(0))  # "smooth": steep, and with next to no noise
    return _parts(x, 0.4 * (5 * x[:, 0]).exp() * (1 + x[:, 1] / 5) + 0.2 * (999 * x[:, 2]).sin(), [277])


def fresh(name, seed=0):
    with bnn.seeded(seed):
        if name == "digits":
            return nn.Sequential(nn.Linear(64, 100), nn.ReLU(), nn.Linear(100, 10))
        train = data(name)[0]
        layers = nn.Linear(train[0].shape[1], 50), nn.ReLU(), nn.Linear(50, 1), bnn.ConstantNoise()
        return bnn.standardised(nn.Sequential(*layers), train)


@cache
def _trained(name, steps, rows, squared_error):
    net, train = fresh(name), data(name, rows)[0]

    def squares(net, x, y, batch):
        return ((net(x)[:, 0] - y) / train[1].std()).square().mean()

    adam = torch.optim.Adam(net.parameters(), 0.01)
    bnn.fit(net, train, squares if squared_error else None, steps=steps, optimizer=adam, seed=0)
    return net


def trained(name, steps=600, rows=None, squared_error=False):
    return copy.deepcopy(_trained(name, steps, rows, squared_error)), *data(name, rows)


def scores(model, rows):
    return bnn.assess(model, rows).scores["model"]


def line(rows, seed=0):
    """A linear regression, its model, and the exact posterior's mean and sd under the prior N(0, 1)."""
    with bnn.seeded(seed):
        x = torch.randn(rows, 5)
        y = x @ torch.randn(5) + 0.5 * torch.randn(rows)
        net = nn.Sequential(nn.Linear(5, 1, bias=False), bnn.ConstantNoise(0.5, learn=False))
    covariance = torch.linalg.inv(4 * x.T @ x + torch.eye(5))
    return net, (x, y), 4 * covariance @ x.T @ y, covariance.diag().sqrt()
