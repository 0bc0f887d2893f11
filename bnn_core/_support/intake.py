"""The door: whatever form a user's data have, they leave here as checked batches of tensors.

Inputs are an array, a tuple of positional arguments, or a dict. A labelled batch is `(inputs..., targets)`,
or a dict with the targets under one of `TARGET_KEYS`. An array is whatever `inputs.tensor` takes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from . import checks, models
from .batches import Batched, check_rows, move, slices, tensors
from .columns import in_order
from .inputs import is_array, targets, tensor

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


def in_memory(data: Any) -> bool:
    """Whether `data` holds all its rows in arrays, as opposed to yielding batches like a DataLoader."""
    if isinstance(data, list) and not is_array(data):  # [x, y], or a list of batches?
        return all(is_array(item) or (isinstance(item, list) and item and isinstance(item[0], str)) for item in data)
    return is_array(data) or isinstance(data, Mapping | tuple)


def as_tensors(batch: Any, dtype: torch.dtype | None = None) -> Any:
    """`batch` with tensors for its arrays. Their floats have torch's default type, unless `dtype` is float64."""
    if is_array(batch):
        return tensor(batch, _wide(dtype))
    if isinstance(batch, Mapping):
        return {key: as_tensors(value, dtype) for key, value in batch.items()}
    return tuple(as_tensors(value, dtype) for value in batch) if isinstance(batch, tuple | list) else batch


def _wide(dtype: torch.dtype | None) -> torch.dtype | None:
    return dtype if dtype == torch.float64 else None


def prepared(
    batch: Any, model: nn.Module | None = None, classes: Sequence[Any] | None = None, *, wide: bool = False
) -> tuple[Any, Tensor]:
    """A labelled batch as (inputs, targets) in tensors, with the columns and the precision that `model` has."""
    (x, y), dtype = split(batch), torch.float64 if wide else None if model is None else _wide(models.data_type(model))
    return as_tensors(in_order(x, model, "inputs"), dtype), targets(in_order(y, model, "targets"), dtype, classes)


def inputs_of(data: Any, batch_size: int, *, model: nn.Module | None = None) -> Batched:
    """Batches of in-memory inputs, or of a loader, whose targets are dropped if it has any."""
    checks.count("batch_size", batch_size)
    if isinstance(data, Batched):
        return data
    dtype = models.data_type(model) if isinstance(model, nn.Module) else None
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


def loader(data: Any, batch_size: int = 512) -> Any:
    """What yields the batches of `data`. A `Dataset` holds rows."""
    if isinstance(data, Dataset):
        return DataLoader(data, batch_size, generator=torch.Generator())  # torch's own generator stays as it is
    if isinstance(data, str) or not hasattr(data, "__iter__"):
        raise TypeError(f"data must be tensors, arrays, frames, a Dataset or a DataLoader, got {type(data).__name__}")
    return data


def _checked(found: list[Any]) -> Batched:
    for batch in found or [()]:
        check_rows(batch, "the inputs")
    return Batched(found)
