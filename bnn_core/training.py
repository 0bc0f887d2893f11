"""The one training loop. A method is an objective or an optimiser, never a trainer of its own."""

import itertools
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from ._support import batches, checks
from ._support.feed import Feed, Pair
from ._support.randomness import derive, new_seed, seeded
from ._support.sharing import lone_row, training_mode
from .divergence import DivergenceError, has_finite_weights, not_finite
from .history import Checkpoint, Epochs, History, Validation, total_steps
from .inspection import admit
from .likelihoods import resolve
from .losses import default_objective
from .mmd import GridTooLarge

Objective = Callable[..., Tensor]


class Step(NamedTuple):
    """What `on_step` receives after each update. `number` and `epoch` count from 1."""

    number: int
    epoch: int
    x: Any
    y: Tensor
    loss: Tensor


def adam(model: nn.Module, lr: float = 1e-3, **options: Any) -> Optimizer:
    """Adam over the trainable parameters, in torch's fused form where the device has one."""
    parameters = [p for p in model.parameters() if p.requires_grad]
    fused = all((p.is_cpu or p.is_cuda) and p.is_floating_point() and p.is_contiguous() for p in parameters)
    return torch.optim.Adam(parameters, lr, fused=fused, **options)


def descend(loss: Tensor, optimizer: Optimizer, step: int, what: str = "the loss") -> None:
    """One update of the optimiser's weights, down the gradient of `loss`."""
    if not_finite(loss, step):
        raise DivergenceError(step, what)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def fit(
    model: nn.Module,
    data: Any,
    objective: Objective | None = None,
    epochs: int | None = None,
    *,
    steps: int | None = None,
    batch_size: int = 128,
    even_batches: bool = True,
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    scheduler: LRScheduler | Literal["cosine"] | None = None,
    validation: Any = None,
    validation_samples: int | None = None,
    monitor: str = "nll",
    patience: int | None = None,
    on_step: Callable[[Step], None] | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    checkpoint: Checkpoint | None = None,
    check: bool = True,
) -> History:
    """Train `model` in place for `epochs` or `steps`, whichever ends first (20 epochs if neither is given).

    - model: any `nn.Module`, Bayesian or plain. Parts of it that are in `eval()` stay so, unless all of it is: then
      all that is not frozen trains. Its modes are put back afterwards.
    - data: `(x, y)` as tensors, arrays, lists or data frames, or a Dataset, shuffled in each epoch; or a DataLoader
      of tuples or dicts. A model keeps a frame's column names, and later frames are put in their order.
    - objective: what to minimise. By default it is the `NLL`, or for a model with Bayesian layers the `ELBO` under
      `priors.FanIn(8)`; a model that has a `ConstantNoise` is a regression, and any other a classifier. It is called
      as `objective(model, x, y, batch=(i, B))` on batch i of B, or with `batch=None` if the loader has no length.
    - epochs: the most passes over `data`.
    - steps: the most updates, one for each batch. They may end inside an epoch.
    - batch_size: the most rows in a batch. A DataLoader keeps its own.
    - even_batches: share the rows evenly among an epoch's batches. If not, the last takes what is left over.
    - optimizer: an optimiser or a `Sampler`, or a function from parameters to one; by default Adam at 0.001.
    - scheduler: a learning-rate scheduler of that optimiser, stepped after every update. With "cosine" the rate
      falls to zero over the run.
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
    - check: refuse data that are too far from unit scale, and name `standardised`.

    Returns each epoch's loss and validation scores, as a `History`. Raises `DivergenceError` if the loss stops being
    finite, or stays 10,000 times above its start.
    """
    from tqdm import tqdm

    objective = default_objective(model) if objective is None else objective
    likelihood, seed = resolve(getattr(objective, "likelihood", None), model), new_seed() if seed is None else seed
    checks.choice("monitor", monitor, likelihood.monitors)
    optimizer = _optimizer(optimizer, model if device is None else model.to(checks.device(device)))
    feed = data if isinstance(data, Feed) else Feed(data, model, batch_size, seed, even=even_batches)
    feed.count_for(objective, optimizer)
    epochs = 20 if epochs is None and steps is None else epochs
    total = total_steps(epochs, steps, feed.per_epoch)
    if isinstance(scheduler, str):
        checks.choice("scheduler", scheduler, ["cosine"])
        if total is None:
            raise ValueError("the cosine schedule needs the run's length: these data have none, so give steps")
        scheduler = CosineAnnealingLR(optimizer, total)
    if validation is not None:
        validation = Validation(validation, model, likelihood, validation_samples, derive(seed, "validation"))

    with admit(model, feed, objective, scales=check), training_mode(model), seeded(seed):
        run = Epochs(
            {"model": model, "optimizer": optimizer, "scheduler": scheduler},
            feed.per_epoch,
            epochs=epochs,
            total=total,
            validation=validation,
            monitor=monitor,
            patience=patience,
            checkpoint=checkpoint,
        )
        history, hidden = run.history, None if progress is None else not progress  # None: tqdm looks for a terminal
        with closing(tqdm(total=total, initial=history.steps, disable=hidden, leave=False)) as bar:
            while not run.over:
                epoch, losses, sizes = len(history.loss) + 1, [], list[int]()
                for i, (x, y) in enumerate(itertools.islice(feed.epoch(epoch), total and total - history.steps)):
                    history.steps += 1
                    with lone_row(model) if len(y) == 1 < max(sizes[:1], default=0) else nullcontext():
                        loss = _loss(
                            objective, model, (x, y), feed.per_epoch and (i + 1, feed.per_epoch), history.steps
                        )
                    descend(loss, optimizer, history.steps)
                    if scheduler is not None:
                        scheduler.step()
                    losses.append(loss.detach())
                    sizes.append(len(y))
                    if on_step is not None:
                        on_step(Step(history.steps, epoch, x, y, loss.detach()))
                    bar.update()
                run.close(losses, sizes)
                bar.set_postfix(epoch=epoch, loss=history.loss[-1])
        if run.best_state is not None:
            model.load_state_dict(run.best_state)
    return history


def _optimizer(given: Optimizer | Callable[..., Optimizer] | None, model: nn.Module) -> Optimizer:
    optimizer = given if isinstance(given, Optimizer) else adam(model) if given is None else given(model.parameters())
    if set(model.parameters()).isdisjoint(p for group in optimizer.param_groups for p in group["params"]):
        raise ValueError("the optimizer holds none of this model's parameters; was it made for another copy?")
    return optimizer


def _loss(objective: Objective, model: nn.Module, pair: Pair, batch: Any, step: int) -> Tensor:
    """The objective, with a failure traced to its cause."""
    try:
        loss = objective(model, *pair, batch=batch)
    except ValueError as error:  # a penalty may refuse weights that have run away
        if step > 1 and (isinstance(error, GridTooLarge) or not has_finite_weights(model)):
            raise DivergenceError(step, "the weights") from error
        raise
    if not_finite(loss, step):
        batches.check_rows(pair)  # NaN in the data is no divergence
    return loss
