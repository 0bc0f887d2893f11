"""Every method, on each kind of output, from loaders of tuples and of dicts and in a user's own loop."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import bnn_core as bnn

ROWS, STEPS, PRIOR = 200, 60, bnn.priors.Normal(1.0)


class Net(nn.Module):
    """Two inputs, of which neither is enough."""

    def __init__(self, outputs):
        super().__init__()
        self.linear = nn.Linear(2, outputs)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, left, right):
        return self.linear(torch.stack([left, right], 1)).squeeze(1)


@pytest.mark.parametrize("method", ["nll", "elbo", "mmd", "sgld", "v-bdk", "bdpk"])
@pytest.mark.parametrize("task", ["multi-class", "single-logit", "regression"])
@pytest.mark.parametrize("form", ["tuples", "dicts", "own-loop"])
def test_it_learns(method, task, form):
    torch.manual_seed(0)
    left, right = torch.randn(2, ROWS)
    y, outputs, likelihood = {
        "multi-class": (torch.stack([left, right, -left - right], 1).argmax(1), 3, "categorical"),
        "single-logit": ((left > right).float(), 1, "categorical"),
        "regression": (0.5 * (left - right) + 0.3 * torch.randn(ROWS), 2, "gaussian"),
    }[task]
    data = list(zip(left.split(50), right.split(50), y.split(50), strict=True))
    if form == "dicts":
        data = [{"labels": c, "right": b, "left": a, "id": torch.arange(50)} for a, b, c in data]
    loader, net, options = DataLoader(data, batch_size=None), Net(outputs), {"likelihood": likelihood}
    model, observers = bnn.to_bayesian(net, 1e-3), []
    if method in ("nll", "elbo", "mmd"):
        penalised = bnn.ELBO if method == "elbo" else bnn.MMDLoss
        objective = bnn.NLL(**options) if method == "nll" else penalised(PRIOR, ROWS, **options)
        trained, optimizer = model, torch.optim.Adam(model.parameters(), 0.03)
    else:
        trained, objective = net, bnn.NLL(**options)
        optimizer = bnn.SGLD(net.parameters(), 5e-4 if task == "regression" else 5e-3, ROWS, temperature=0.1)
        if method == "sgld":
            observers = [model := bnn.SampleBank(burn_in=STEPS - 20, thin=5)]
        else:
            student = bnn.distill.VBDK if method == "v-bdk" else bnn.distill.BDPK
            observers = [student(model, ROWS, lr=0.03, **options)]

    if form == "own-loop":
        for *x, targets in data * (STEPS // len(data)):
            optimizer.zero_grad()
            objective(trained, x, targets).backward()
            optimizer.step()
            for observer in observers:
                observer.observe(net, x, targets)
    elif observers:
        bnn.run_chain(net, loader, optimizer, observers, steps=STEPS, burn_in=0, seed=0, **options)
    else:
        bnn.fit(model, loader, objective, steps=STEPS, optimizer=optimizer, seed=0)

    predicted = bnn.predict(model, loader, 4, seed=0)
    if task == "regression":
        assert bnn.metrics.rmse(predicted, y) < 0.45  # the noise is 0.3; one input alone gives 0.58
    else:
        assert bnn.metrics.accuracy(bnn.probabilities(predicted).mean(0), y.long()) > 0.85


@pytest.mark.parametrize("likelihood", ["categorical", "gaussian"])
def test_validation_takes_a_loader_of_dicts(likelihood):
    torch.manual_seed(0)
    x, y = torch.randn(10, 2), (torch.arange(10) % 2).float()
    net = nn.Linear(2, 1 if likelihood == "categorical" else 2)
    loader = DataLoader([{"image": a, "label": b} for a, b in zip(x, y, strict=True)], 4)
    history = bnn.fit(net, loader, bnn.NLL(likelihood), 2, validation=loader)
    assert history.validation_nll[-1] == pytest.approx(bnn.NLL(likelihood)(net, x, y).item(), rel=1e-5)
