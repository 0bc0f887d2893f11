"""An MLP's chain and students on a CUDA GPU: the same steps, on one vector of weights, replayed from graphs."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .._fast.replay import Replay
from .._support.randomness import derive, standard_normal
from ..datasets import Split
from ..distill.students import BDPK, Student
from ..sampling.base import Point, Sampler
from ..sampling.chains import Moments, Observer
from ..training import GPU_CHECK_EVERY, Checkpoint, DivergenceError, Runaway, epoch_order

BLOCK = 500  # steps, in whole epochs, between looks at the losses


class OneVector(nn.Module):
    """A sequence of dense and weightless layers with all weights in one tensor, so that one kernel moves them all.

    That tensor is the weight of a `Linear` that is never called, and so `to_bayesian` converts it.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.layers = [layer.weight.shape if isinstance(layer, nn.Linear) else layer for layer in net.children()]
        self.sizes = [w.numel() for w in net.parameters()]
        self.store = nn.Linear(sum(self.sizes), 1, bias=False, device="meta")
        self.store.weight = nn.Parameter(torch.cat([w.detach().flatten() for w in net.parameters()])[None])

    def forward(self, x: Tensor) -> Tensor:
        parts = iter(self.store.weight.view(-1).split(self.sizes))
        for layer in self.layers:
            dense = isinstance(layer, torch.Size)
            x = nn.functional.linear(x, next(parts).view(layer), next(parts)) if dense else layer(x)  # type: ignore
        return x


class _DeviceMoments(Moments):
    """With the count in a tensor, since a graph would keep the number that it first met."""

    count: Any

    @torch.no_grad()
    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        ((name, w),) = net.named_parameters()
        if not self.mean:
            self.count, self.mean[name], self._squares[name] = w.new_zeros(()), torch.zeros_like(w), torch.zeros_like(w)
        delta = w - self.mean[name]
        self.mean[name].addcdiv_(delta, self.count.add_(1))
        self._squares[name].addcmul_(delta, w - self.mean[name])

    def sd(self, name: str) -> Tensor:
        return (self._squares[name] / self.count).sqrt_()


class ReplayedStudent:
    """Takes the steps of `student.observe`, on a copy of the sample, while the chain and the other students go on."""

    def __init__(self, student: Student, teacher: OneVector) -> None:
        if isinstance(student, BDPK):
            student.moments = student.objective.moments = _DeviceMoments()
        self.student, self.model, self.teacher = student, student.model, copy.deepcopy(teacher)
        self.replay, self.lr = Replay(teacher.store.weight.device), teacher.store.weight.new_zeros(())

    def observe(self, teacher: nn.Module, x: Tensor, y: Tensor) -> None:
        student, (w,) = self.student, teacher.parameters()
        student.steps += 1
        lr = self.lr.fill_(student.optimizer.param_groups[0]["lr"])
        loss = self.replay(self._step, (w.detach(), x, y, lr), derive(student.seed, student.steps))
        if student.steps % (10 * GPU_CHECK_EVERY) == 0:
            with self.replay.joined():
                if not loss.isfinite():
                    raise DivergenceError(student.steps, f"the {type(student).__name__} student's loss")
        if student.scheduler is not None and student.steps <= student.scheduler.T_max:
            student.scheduler.step()

    def _step(self, w: Tensor, x: Tensor, y: Tensor, lr: Tensor) -> Tensor:
        self.teacher.store.weight.data, optimizer = w, self.student.optimizer
        (group,) = optimizer.param_groups
        optimizer.zero_grad()
        (loss := self.student.loss(self.teacher, x, y)).backward()
        before = {name: group[name] for name in ("lr", "capturable")}
        group.update(lr=lr, capturable=w.is_cuda and torch.cuda.is_current_stream_capturing())
        optimizer.step()
        group.update(before)
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return self.student.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.student.load_state_dict(state)


def run_chain(
    net: OneVector,
    data: Split,
    sampler: Sampler,
    observers: Iterable[Observer],
    *,
    steps: int,
    burn_in: int,
    batch_size: int,
    seed: int,
    progress: bool | None = False,
    checkpoint: Checkpoint | None = None,
) -> None:
    """`sampling.run_chain` for a classifier and a sampler that keeps no state, with the same batches and noise."""
    w, observers = net.store.weight, list(observers)
    (all_x, all_y), replay = (t.to(w.device) for t in data), Replay(w.device)
    per_epoch, parts, watch = math.ceil(len(all_y) / batch_size), {"model": net, "optimizer": sampler}, Runaway()
    if checkpoint is not None and (saved := checkpoint.restore(parts)):
        watch = Runaway(**saved["runaway"])
    (group,) = sampler.param_groups  # which a restored checkpoint has replaced

    def step(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, y = all_x[rows], all_y[rows]
        loss = nn.functional.cross_entropy(net(x), y)
        (gradient,) = torch.autograd.grad(loss, w)
        with torch.no_grad():
            sampler.move(w, Point(w, gradient, standard_normal(w), eta, group["temperature"], group, {}))
        return x, y, loss.detach()

    with tqdm(
        total=steps, initial=group["step"], disable=None if progress is None else not progress, leave=False
    ) as bar:
        while (done := group["step"]) < steps:
            epochs = [done // per_epoch + k + 1 for k in range(math.ceil(BLOCK / per_epoch))]
            with replay.joined():
                orders, losses = torch.stack([epoch_order(len(all_y), seed, k) for k in epochs]).to(w.device), []
                for rows in [rows for order in orders for rows in order.split(batch_size)][: steps - done]:
                    eta, group["step"] = sampler.step_size(), group["step"] + 1
                    x, y, loss = replay(step, (rows,), derive(group["seed"], 0, 0, group["step"]), key=eta)
                    losses.append(loss.clone())
                    for observer in observers if group["step"] > burn_in else ():
                        observer.observe(net, x, y)
                if not w.isfinite().all():
                    raise DivergenceError(group["step"], "the chain's weights")
                watch.check(torch.stack(losses).tolist(), group["step"])
            bar.update(len(losses))
            if checkpoint is not None:
                checkpoint.save(parts, {"runaway": asdict(watch)}, group["step"] == steps)
