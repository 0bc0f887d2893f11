"""Running a chain."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .._support import checks, seen
from .._support.feed import Feed
from .._support.randomness import new_seed
from ..ensembles import SampleBank
from ..history import Checkpoint, History
from ..likelihoods import LikelihoodLike
from ..losses import NLL
from ..training import Objective, Step, fit
from .base import Sampler
from .statistics import held_statistics
from .watch import Watch

LEAST_WARMUP = 20  # steps in which a sampler can find its step sizes


class Observer(Protocol):
    """Anything that looks at each sample of a chain: a bank, a running average, a student.

    To be checkpointed it also needs `state_dict()` and `load_state_dict(state)`, which `Stateful` supplies.
    """

    def observe(self, net: nn.Module, x: Any, y: Tensor, /) -> None:
        """`net` holds the current sample, and (x, y) is the batch that led to it."""


def run_chain(
    net: nn.Module,
    data: Any,
    sampler: torch.optim.Optimizer,
    observers: Iterable[Observer] = (),
    *,
    steps: int,
    burn_in: int | None = None,
    likelihood: LikelihoodLike | None = None,
    objective: Objective | None = None,
    batch_size: int = 100,
    even_batches: bool = True,
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: Checkpoint | None = None,
    check: bool = True,
) -> History:
    """Take `steps` steps of `sampler`, and show every sample after the first `burn_in` to each observer.

    With students as observers this is Algorithm 1 of Shen et al. All observers see the same samples, and none changes
    the chain. Steps on which a cyclical sampler explores are not samples, and are not shown.

    - burn_in: by default half the steps, if `net` does not yet fit the data or the sampler has step sizes to find;
      otherwise none. It is also none if a `SampleBank` has a burn-in of its own.
    - objective: takes the place of the `likelihood`. It gives the batch's mean NLL, since the sampler adds the prior.
    - checkpoint: it must keep the observers' state too.
    - check: raise `DivergenceError` if the samples fit the data far worse than `net` did, and refuse unscaled data.

    The other arguments are those of `fit`.
    """
    checks.count("steps", steps)
    observers, seed = list(observers), new_seed() if seed is None else seed
    banks = [observer for observer in observers if isinstance(observer, SampleBank)]
    objective = NLL(likelihood) if objective is None else objective
    feed = Feed(data, net, batch_size, seed, even=even_batches)
    feed.count_for(objective, sampler, *observers)
    for observer in observers:
        if isinstance(model := getattr(observer, "__dict__", {}).get("model"), nn.Module):
            seen.inherit(model, net)
    watch = (
        Watch(net, feed, objective, sampler.param_groups[0].get("temperature", 1)) if check or burn_in is None else None
    )
    burn_in = _burn_in(burn_in, steps, sampler, banks, feed.per_epoch or 1, climbs=watch is not None and watch.climbs)
    cyclical = sampler if isinstance(sampler, Sampler) and sampler.param_groups[0].get("explore") else None
    _require_samples(steps - burn_in - (sum(map(cyclical.explores, range(burn_in, steps))) if cyclical else 0), banks)

    found = sampler.param_groups[0].get("lr", 1) is None
    finding = burn_in if found else 0  # steps in which the loss may spike

    def show(step: Step) -> None:
        if step.number > burn_in and not (cyclical and cyclical.explores(-1)):
            for observer in observers:
                observer.observe(net, step.x, step.y)
        if check and watch is not None and step.number > finding:
            watch.step(step.loss, step.number, burn_in, steps)

    options: dict[str, Any] = {"seed": seed, "progress": progress, "checkpoint": checkpoint, "check": check}
    with held_statistics(net, feed) if found else nullcontext():
        return fit(net, feed, objective, steps=steps, optimizer=sampler, on_step=show, **options)


def _burn_in(
    given: int | None, steps: int, sampler: Any, banks: list[SampleBank], batches: int, *, climbs: bool
) -> int:
    """The burn-in. A sampler that has step sizes to find gets it as its warm-up."""
    groups = sampler.param_groups if isinstance(sampler, Sampler) else []
    finding = [group for group in groups if group["lr"] is None and group["step"] < (group["warmup"] or 1)]
    skipped = max((bank.burn_in - bank.seen for bank in banks), default=0)
    if given is None:
        wanted = max([group["warmup"] - group["step"] for group in finding] + [steps // 2])
        given = wanted if (finding or climbs) and skipped <= 0 else 0
    checks.count("burn_in", given, least=0)
    if given >= steps:
        raise ValueError(f"a burn-in of {given} steps leaves no samples of a chain of {steps} steps")
    for group in finding:
        least = group["warmup"] - group["step"] if group["warmup"] else LEAST_WARMUP
        if (room := given or skipped) < least:
            raise ValueError(f"the sampler finds its step sizes in the burn-in, which needs {least} steps or more")
        group.update(warmup=group["warmup"] or room, batches=batches)
    return given


def _require_samples(shown: int, banks: list[SampleBank]) -> None:
    if not shown:
        raise ValueError("the sampler explores on all steps after the burn-in: run a whole cycle")
    for bank in banks:
        if not len(bank) and bank.burn_in + bank.thin > bank.seen + shown:
            raise ValueError(
                f"a bank with burn-in {bank.burn_in} and thinning {bank.thin} would stay empty: the chain has "
                f"{shown} steps after its own burn-in"
            )
