"""What a batch is, and how a model is called on one.

Inputs are an array, a tuple of positional arguments, or a dict. A labelled batch is `(inputs..., targets)`,
or a dict with the targets under one of `TARGET_KEYS`. An array is whatever `inputs.tensor` takes.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from . import checks, models
from .inputs import in_order, is_array, targets, tensor

TARGET_KEYS = ("labels", "label", "targets", "target", "y")


def split(batch: Any) -> tuple[Any, Tensor]:
    """A labelled batch as (inputs, targets)."""
    if isinstance(batch, Mapping):
        for key in TARGET_KEYS:
            if key in batch:
                return {name: value for name, value in batch.items() if name != key}, batch[key]
        raise ValueError(f"a batch needs its targets under one of {TARGET_KEYS}; its keys are {list(batch)}")
    if not has_targets(batch):
        raise ValueError("the data need targets: a batch must be (inputs, targets) or a dict with 'labels'")
    return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]


def has_targets(batch: Any) -> bool:
    if isinstance(batch, Mapping):
        return any(key in batch for key in TARGET_KEYS)
    return isinstance(batch, tuple | list) and len(batch) > 1 and not is_array(batch)


def call(model: nn.Module, inputs: Any) -> Tensor:
    """The model's output tensor (its `logits`, if it returns several things by name).

    Of a dict, the entries that name arguments of `forward` are passed by keyword (all, if it takes
    `**kwargs`). If none does, a lone tensor is passed by position, and otherwise the dict is passed whole.
    Inputs take the model's float type, except integers that it may use as indices.
    """
    inputs = _in_float_type(model, inputs)
    if isinstance(inputs, Mapping):
        names = inspect.signature(models.unwrapped(model).forward).parameters
        found = tensors(inputs)
        if named := {key: value for key, value in inputs.items() if key in names}:
            takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in names.values())
            outputs = model(**(inputs if takes_any else named))
        else:
            outputs = model(found[0] if len(found) == 1 else inputs)
    else:
        outputs = _by_position(model, inputs) if isinstance(inputs, tuple) else model(inputs)
    if isinstance(outputs, Mapping):
        outputs = outputs.get("logits", outputs)
    outputs = getattr(outputs, "logits", outputs)
    if not isinstance(outputs, Tensor):
        raise TypeError(
            f"the model must return a tensor or have 'logits', got {type(outputs).__name__}. To pick one of several "
            "outputs, call net.register_forward_hook(lambda module, inputs, outputs: outputs[0])"
        )
    return outputs


def call_on_rows(model: nn.Module, inputs: Any) -> Tensor:
    """`call` on tensors, with outputs of (rows, ...) in two dimensions or more. Refuses a row that is no batch."""
    try:
        outputs = call(model, inputs)
    except (RuntimeError, IndexError, ValueError) as error:
        if len(found := tensors(inputs)) == 1 and models.may_be_one_row(model, found[0]):
            raise _no_batch(found[0]) from error
        raise
    x = inputs if isinstance(inputs, Tensor) else tensors(inputs)[0]
    aligned = outputs.shape[:1] == x.shape[:1]  # which a row is too, if it has as many features as outputs
    if outputs.ndim > 1 and aligned:
        return outputs
    if len(x) == 1 and outputs.ndim < 2 and not (x.ndim > 2 and models.may_be_one_row(model, x)):
        return outputs.reshape(1, -1)  # the model has squeezed a batch of one row
    if (not aligned or (x.ndim == 1 and models.last_width(model) == len(x))) and models.may_be_one_row(model, x):
        raise _no_batch(x)
    return outputs[:, None] if outputs.ndim == 1 else outputs


def _no_batch(x: Tensor) -> ValueError:
    return ValueError(f"inputs of shape {tuple(x.shape)} are no batch of rows for this model; pass one row as x[None]")


def _by_position(model: nn.Module, inputs: tuple[Any, ...]) -> Any:
    try:
        return model(*inputs)
    except TypeError as error:
        error.add_note(f"A tuple or list of {len(inputs)} arrays is that many arguments; if they are rows, stack them.")
        raise


def _in_float_type(model: nn.Module, inputs: Any) -> Any:
    dtype = models.float_type(model) if isinstance(model, nn.Module) else None
    if isinstance(inputs, Tensor) and inputs.dtype == dtype:
        return inputs
    found = tensors(inputs := as_tensors(inputs, dtype))
    if dtype is None or all(x.dtype == dtype for x in found):
        return inputs
    if any(p.dtype != dtype and p.is_floating_point() for p in model.parameters()):
        return inputs  # a model of mixed precision sees to its own types
    numbers = len(found) == 1 and not found[0].is_complex() and models.reads_as_numbers(model, found[0])
    return apply(lambda x: x.to(dtype) if numbers or x.is_floating_point() else x, inputs)


def apply(function: Callable[[Tensor], Any], batch: Any, *, dtype: torch.dtype | None = None) -> Any:
    """`batch` with `function` applied to each array, as the tensor that `inputs.tensor` makes of it."""
    if isinstance(batch, Tensor) or is_array(batch):
        return function(tensor(batch, dtype))
    if isinstance(batch, Mapping):
        return {key: apply(function, value, dtype=dtype) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return tuple(apply(function, value, dtype=dtype) for value in batch)
    return batch


def as_tensors(batch: Any, dtype: torch.dtype | None = None) -> Any:
    """`batch` with tensors for its arrays. Their floats have torch's default type, unless `dtype` is float64."""
    return apply(lambda x: x, batch, dtype=_wide(dtype))


def _wide(dtype: torch.dtype | None) -> torch.dtype | None:
    return dtype if dtype == torch.float64 else None


def prepared(batch: Any, model: nn.Module | None = None, classes: Sequence[Any] | None = None) -> tuple[Any, Tensor]:
    """A labelled batch as (inputs, targets) in tensors, with the columns and the precision that `model` has."""
    (x, y), dtype = split(batch), None if model is None else _wide(models.float_type(model))
    return as_tensors(in_order(x, model, "inputs"), dtype), targets(in_order(y, model, "targets"), dtype, classes)


def tensors(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    apply(found.append, batch)
    return found


def move(batch: Any, device: torch.device) -> Any:
    if torch.device(device).type == "mps":  # which has no float64
        return apply(lambda x: (x.float() if x.dtype == torch.float64 else x).to(device), batch)
    return apply(lambda x: x.to(device), batch)


def device_of(model: nn.Module) -> torch.device:
    return next((t.device for t in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def in_memory(data: Any) -> bool:
    """Whether `data` holds all its rows in arrays, as opposed to yielding batches like a DataLoader."""
    if isinstance(data, list) and not is_array(data):  # [x, y], or a list of batches?
        return all(is_array(item) or (isinstance(item, list) and item and isinstance(item[0], str)) for item in data)
    return is_array(data) or isinstance(data, Mapping | tuple)


def check_rows(data: Any, name: str = "the data") -> int:
    """The number of rows of in-memory data, which must be finite, aligned and not empty."""
    found = tensors(data)
    lengths = [len(x) if x.ndim else 0 for x in found]
    if len(set(lengths)) > 1:
        raise ValueError(f"{name} must have the same number of rows in each tensor, got {lengths}")
    if not any(lengths):
        raise ValueError(f"{name} must not be empty: there are no rows of numbers")
    for x in found:
        checks.finite(name, x)
    return lengths[0]


def row_count(batch: Any) -> int:
    return len(batch if isinstance(batch, Tensor) else tensors(batch)[0])


def slices(data: Any, batch_size: int, order: Tensor | None = None) -> Iterator[Any]:
    """In-memory data as batches, with the rows in `order` if one is given."""
    data = as_tensors(data)
    for start in range(0, row_count(data), batch_size):
        yield take(data, slice(start, start + batch_size) if order is None else order[start : start + batch_size])


def take(batch: Any, rows: Tensor | slice) -> Any:
    return apply(lambda x: x[rows], batch)


class Batched(list[Any]):
    """Checked input batches, read once so that every draw sees the same rows in the same order."""


def inputs_of(data: Any, batch_size: int, *, model: nn.Module | None = None) -> Batched:
    """Batches of in-memory inputs, or of a loader, whose targets are dropped if it has any."""
    checks.count("batch_size", batch_size)
    if isinstance(data, Batched):
        return data
    dtype = models.float_type(model) if isinstance(model, nn.Module) else None
    if in_memory(data):
        data = as_tensors(in_order(data, model, "inputs"), dtype)
        data = move(data, tensors(data)[0].device) if tensors(data) else data
        check_rows(data, "the inputs")
        return Batched(slices(data, batch_size))

    found = (split(batch)[0] if has_targets(batch) else batch for batch in loader(data, batch_size))
    return _checked([as_tensors(in_order(x, model, "inputs"), dtype) for x in found])


def pairs(
    data: Any, batch_size: int, *, model: nn.Module | None = None, classes: Sequence[Any] | None = None
) -> tuple[Batched, list[Tensor]]:
    """The input batches of `(x, y)` or of a loader, and the targets of each."""
    if in_memory(data):
        x, y = prepared(data, model, classes)
        check_rows((x, y))
        return inputs_of(x, batch_size), list(y.split(batch_size))
    found = [prepared(batch, model, classes) for batch in loader(data, batch_size)]
    return _checked([x for x, _ in found]), [y for _, y in found]


def labelled(data: Any, batch_size: int, *, model: nn.Module | None = None) -> tuple[Batched, Tensor]:
    """The input batches and all the targets of `(x, y)` or of a loader."""
    x, y = pairs(data, batch_size, model=model)
    return x, torch.cat(y)


def loader(data: Any, batch_size: int = 512) -> Any:
    """What yields the batches of `data`. An `IterableDataset` is taken to yield rows."""
    if isinstance(data, torch.utils.data.IterableDataset):
        return torch.utils.data.DataLoader(data, batch_size)
    if isinstance(data, torch.utils.data.Dataset | str) or not hasattr(data, "__iter__"):
        raise TypeError(f"data must be tensors, arrays, data frames or a DataLoader, got {type(data).__name__}")
    return data


def _checked(found: list[Any]) -> Batched:
    for batch in found or [()]:
        check_rows(batch, "the inputs")
    return Batched(found)
