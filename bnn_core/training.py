"""The one training loop. A method is an objective or an optimiser, never a trainer of its own."""

import copy
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sized
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ._support import batches, checks, models
from ._support.inputs import remember_columns
from ._support.randomness import derive, new_seed, seeded
from ._support.sharing import keeping_modes
from .layers import Standardised
from .likelihoods import Classification, Function, Gaussian, Likelihood, resolve
from .losses import NLL
from .mmd import GridTooLarge
from .prediction import blocks, draw_seeds

GPU_CHECK_EVERY = 100  # steps between looks at the loss, each of which makes the CPU wait for the GPU
RUNAWAY, RUNAWAY_STEPS = 1e4, 20  # a loss at this many times the first (or 1), for this many steps, has diverged
LARGE_INPUTS, LARGE_TARGETS, SMALL_TARGETS = 50.0, 20.0, 0.01  # root mean squares of a column that draw a warning


class ScaleWarning(UserWarning):
    """A table's columns are so far from unit scale that default priors and step sizes will fit it badly."""


class DivergenceError(RuntimeError):
    """The loss or the weights became huge, or stopped being finite, at `step`."""

    def __init__(self, step: int, what: str = "the loss") -> None:
        super().__init__(step, what)
        self.step, self.what = step, what

    def __str__(self) -> str:
        return (
            f"diverged at step {self.step}: {self.what} became huge or NaN. "
            "Lower the learning rate (step size), or warm it up"
        )


class Step(NamedTuple):
    """What `on_step` receives after each update. `number` and `epoch` count from 1."""

    number: int
    epoch: int
    x: Any
    y: Tensor
    loss: Tensor


@dataclass
class History:
    """One entry per epoch. `best_epoch` counts from 1, and is set if there were validation data."""

    loss: list[float] = field(default_factory=list)
    validation_nll: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    steps: int = 0


class Checkpoint(Protocol):
    """Keeps a fit's state between attempts. `parts` are its model, optimizer and scheduler, by those names."""

    def restore(self, parts: dict[str, Any]) -> dict[str, Any] | None:
        """Put `parts` and torch's generators as they were, and return the saved `progress`, if there is any."""

    def save(self, parts: dict[str, Any], progress: dict[str, Any], last: bool) -> None:
        """Called after every epoch."""


def adam(model: nn.Module, lr: float = 1e-3, **options: Any) -> Optimizer:
    """Adam over the trainable parameters, in torch's fused form where the device has one."""
    parameters = [p for p in model.parameters() if p.requires_grad]
    fused = all((p.is_cpu or p.is_cuda) and p.is_floating_point() and p.is_contiguous() for p in parameters)
    return torch.optim.Adam(parameters, lr, fused=fused, **options)


@contextmanager
def training_mode(model: nn.Module) -> Iterator[None]:
    """`train()` inside the block, but for parts that were put in `eval()`, which keep their BatchNorm statistics.

    If the whole model is in `eval()`, as a loaded one often is, only its frozen parts stay so.
    """
    idle = [module for module in model.modules() if not module.training]
    frozen = [module for module in idle if {p.requires_grad for p in module.parameters()} == {False}]
    chosen = idle if models.unwrapped(model).training and model.training else []
    with keeping_modes(model):
        model.train()
        for module in frozen:
            module.eval()
        for module in chosen:
            module.training = False
        yield


@contextmanager
def _lone_row(model: nn.Module) -> Iterator[None]:
    """Inside the block, a BatchNorm that gets one value for each channel uses its running statistics."""

    def choose(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm.training = norm.training and inputs[0].numel() > inputs[0].shape[1]

    with keeping_modes(model), ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, models.BATCH_NORMS):
                hooks.enter_context(module.register_forward_pre_hook(choose))
        yield


def fit(
    model: nn.Module,
    data: Any,
    objective: Callable[..., Tensor] | None = None,
    epochs: int | None = None,
    *,
    steps: int | None = None,
    batch_size: int = 128,
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    scheduler: LRScheduler | None = None,
    validation: Any = None,
    validation_samples: int | None = None,
    monitor: str = "nll",
    patience: int | None = None,
    on_step: Callable[[Step], None] | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train `model` in place for `epochs` or `steps`, whichever ends first (20 epochs if neither is given).

    - model: any `nn.Module`, Bayesian or plain. Parts of it that are in `eval()` stay so, unless all of it is: then
      all that is not frozen trains. Its modes are put back afterwards.
    - data: `(x, y)` as tensors, arrays, lists or data frames, shuffled in each epoch; or a DataLoader of tuples or
      dicts. A model keeps a frame's column names, and later frames are put in their order.
    - objective: what to minimise, such as an `ELBO`; by default `NLL()`, a classifier's cross-entropy. It is called
      as `objective(model, x, y, batch=(i, B))` on batch i of B, or with `batch=None` if the loader has no length.
    - epochs: the most passes over `data`.
    - steps: the most updates, one for each batch. They may end inside an epoch.
    - batch_size: the rows in a batch. A DataLoader keeps its own.
    - optimizer: an optimiser or a `Sampler`, or a function from parameters to one; by default Adam at 0.001.
    - scheduler: a learning-rate scheduler of that optimiser, stepped after every update.
    - validation: held-out rows, in any form that `data` takes. They are scored after each epoch, by the objective's
      likelihood and without its penalty.
    - validation_samples: the draws that predict those rows; by default 30, or one for a plain network.
    - monitor: the validation score that picks the best epoch: "nll" or, for a classifier, "accuracy".
    - patience: stop after so many epochs without a better `monitor`, and go back to the best epoch's weights. It
      needs `validation`. Without a patience the model keeps its last weights.
    - on_step: a function that receives a `Step` after every update.
    - seed: governs the order of the batches and all noise, and leaves torch's global state alone. Without one, a
      seed is taken from torch's generator.
    - device: where to move the model, which stays there; by default it is not moved. The data follow it.
    - progress: show a bar; by default only on a terminal.
    - checkpoint: a `Checkpoint`, from which the run resumes, and which is offered the state after each epoch.

    Returns each epoch's loss and validation scores, as a `History`. Raises `DivergenceError` if the loss stops being
    finite, or stays 10,000 times above its start.
    """
    from tqdm import tqdm

    epochs = 20 if epochs is None and steps is None else epochs
    for name, value in {"epochs": epochs, "steps": steps, "batch_size": batch_size, "patience": patience}.items():
        checks.count(name, 1 if value is None else value)
    objective = NLL() if objective is None else objective
    likelihood = resolve(getattr(objective, "likelihood", "categorical"))
    checks.choice("monitor", monitor, likelihood.monitors)
    if isinstance(getattr(objective, "likelihood", None), Classification):
        models.require_classifier(model)
    if patience is not None and validation is None:
        raise ValueError("patience needs validation data to watch")
    target = batches.device_of(model if device is None else model.to(checks.device(device)))
    if not isinstance(optimizer, Optimizer):
        optimizer = adam(model) if optimizer is None else optimizer(model.parameters())
    if set(model.parameters()).isdisjoint(p for group in optimizer.param_groups for p in group["params"]):
        raise ValueError("the optimizer holds none of this model's parameters; was it made for another copy?")
    seed = new_seed() if seed is None else seed
    per_epoch, epoch_batches = _batching(data, model, batch_size, target, seed)
    total = min((n for n in (steps, epochs and per_epoch and epochs * per_epoch) if n is not None), default=None)
    held_out = None if validation is None else batches.pairs(validation, 512, model=model)
    if held_out is not None and isinstance(likelihood, Function):  # if it cannot score, say so before the first epoch
        _validate(model, batches.Batched(held_out[0][:1]), held_out[1], likelihood, 1, 0, History())
    history, best_state, parts = History(), None, {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    hidden, watch = None if progress is None else not progress, _Runaway()  # None: tqdm looks for a terminal

    def over() -> bool:
        waited = len(history.loss) - (history.best_epoch or 0)
        done = history.steps if per_epoch is None else len(history.loss) * per_epoch
        spent = (total is not None and done >= total) or (epochs is not None and len(history.loss) >= epochs)
        return spent or (patience is not None and waited >= patience)

    with training_mode(model), seeded(seed), closing(tqdm(total=total, disable=hidden, leave=False)) as bar:
        if checkpoint is not None and (saved := checkpoint.restore(parts)):
            history, best_state = History(**saved["history"]), saved["best_state"]
            watch = _Runaway(**saved.get("runaway", {}))
            bar.update(history.steps)
        while not over():
            epoch, losses, sizes = len(history.loss) + 1, [], list[int]()
            for i, batch in enumerate(itertools.islice(epoch_batches(epoch), total and total - history.steps), 1):
                x, y = batch
                if not history.steps:
                    check_scales(model, x, y, likelihood)
                optimizer.zero_grad()
                history.steps += 1
                try:
                    with _lone_row(model) if len(y) == 1 < max(sizes[:1], default=0) else nullcontext():
                        loss = objective(model, x, y, batch=None if per_epoch is None else (i, per_epoch))
                except ValueError as error:  # a penalty may refuse weights that have run away
                    if history.steps > 1 and (isinstance(error, GridTooLarge) or not _finite(model)):
                        raise DivergenceError(history.steps, "the weights") from error
                    raise
                if (loss.is_cpu or history.steps % GPU_CHECK_EVERY == 0) and not loss.isfinite():
                    batches.check_rows(batch)  # NaN in the data is no divergence
                    raise DivergenceError(history.steps)
                loss.backward()
                optimizer.step()
                if scheduler is not None:
                    scheduler.step()
                losses.append(loss.detach())
                sizes.append(len(y))
                if on_step is not None:
                    on_step(Step(history.steps, epoch, x, y, loss.detach()))
                bar.update()
            if not _finite(model):
                raise DivergenceError(history.steps, "the weights")
            if not losses:
                raise ValueError(f"the data gave no batch in epoch {epoch}: they are empty, or an iterator is used up")
            values = torch.stack(losses).tolist()
            watch.check(values, history.steps)
            history.loss.append(sum(value * n for value, n in zip(values, sizes, strict=True)) / sum(sizes))
            bar.set_postfix(epoch=epoch, loss=history.loss[-1])
            if held_out is not None:
                _validate(model, *held_out, likelihood, validation_samples, derive(seed, "validation"), history)
                scores = history.validation_nll if monitor == "nll" else [-a for a in history.validation_accuracy]
                if history.best_epoch is None or scores[-1] < scores[history.best_epoch - 1]:
                    history.best_epoch = epoch
                    best_state = None if patience is None else copy.deepcopy(model.state_dict())
            if checkpoint is not None:
                state = {"history": asdict(history), "best_state": best_state, "runaway": asdict(watch)}
                checkpoint.save(parts, state, over())
    if best_state is not None:
        model.load_state_dict(best_state)
    return history


def _finite(model: nn.Module) -> bool:
    return all(p.isfinite().all() for p in model.parameters())


@dataclass
class _Runaway:
    """Tells a loss that has run away, but is still finite, from one that spikes and comes back."""

    ceiling: float | None = None
    above: int = 0

    def check(self, losses: list[float], last_step: int) -> None:
        self.ceiling = self.ceiling or RUNAWAY * max(1.0, abs(losses[0]))
        for step, loss in enumerate(losses, last_step - len(losses) + 1):
            self.above = self.above + 1 if loss > self.ceiling else 0
            if self.above >= RUNAWAY_STEPS:
                raise DivergenceError(step)


def check_scales(model: nn.Module, x: Any, y: Tensor, likelihood: Likelihood) -> None:
    """Judged on the first batch."""
    if any(isinstance(module, Standardised) for module in model.modules()):
        return
    tables = [table for table in batches.tensors(x) if table.ndim == 2]
    found = []
    if isinstance(models.first_layer(model), nn.Linear) and len(tables) == 1:
        size = float(tables[0].float().square().mean(0).sqrt().max())
        if size > LARGE_INPUTS and models.reads_as_numbers(model, tables[0]):
            found.append(f"an input column of size {size:.3g}")
    if isinstance(likelihood, Gaussian) and len(y) > 1:
        sizes = y.float().square().mean(0).sqrt().flatten().tolist()
        found += [f"targets of size {s:.3g}" for s in sizes if s > LARGE_TARGETS or 0 < s < SMALL_TARGETS][:1]
    if found:
        warnings.warn(
            f"the data have {' and '.join(found)}, but weights, priors and step sizes start from sizes near 1. Wrap "
            "the network: bnn.standardised(net, (x, y)) for a regression, or bnn.standardised(net, x)",
            ScaleWarning,
            stacklevel=3,
        )


def _batching(
    data: Any, model: nn.Module, batch_size: int, device: torch.device, seed: int
) -> tuple[int | None, Callable[[int], Iterator[Any]]]:
    """The number of batches in an epoch, if it is known, and a function that yields them as (x, y) on `device`."""
    if not batches.in_memory(data):
        source = batches.loader(data, batch_size)
        length = operator.length_hint(source, -1) if isinstance(source, Sized) else -1
        if not length:
            raise ValueError("the DataLoader must not be empty")
        return None if length < 0 else length, lambda _: (
            batches.move(batches.prepared(batch, model), device) for batch in source
        )
    pair = batches.prepared(data, model)
    rows, pair = batches.check_rows(pair), batches.move(pair, device)
    remember_columns(model, *batches.split(data))

    def shuffled(epoch: int) -> Iterator[Any]:
        order = torch.randperm(rows, generator=torch.Generator().manual_seed(derive(seed, "order", epoch)))
        return batches.slices(pair, batch_size, order.to(device))

    return math.ceil(rows / batch_size), shuffled


def _validate(
    model: nn.Module,
    x: batches.Batched,
    y: list[Tensor],
    likelihood: Likelihood,
    samples: int | None,
    seed: int,
    history: History,
) -> None:
    found = []
    for block in blocks(model, x, draw_seeds(model, samples, seed)):
        outputs, targets = torch.cat(list(block.draws)), torch.cat(y[block.batches])
        if not outputs.isfinite().all():
            raise DivergenceError(history.steps, "the validation outputs")
        found.append((likelihood.scores(outputs, targets), likelihood.counts(targets)))
    for name, record in (("nll", history.validation_nll), ("accuracy", history.validation_accuracy)):
        if name in found[0][0]:
            parts = [(scores[name], counts.get(name, counts["nll"])) for scores, counts in found]
            if not (total := sum(count for _, count in parts)):
                raise ValueError("every label of the validation data is ignored")
            record.append(sum(score * (count / total) for score, count in parts if count))
