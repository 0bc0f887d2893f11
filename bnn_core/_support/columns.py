"""A model remembers the columns of the tables that it learns from, and later tables are put in their order."""

from collections.abc import Mapping
from typing import Any

from torch import nn

COLUMNS = "column_names"  # the attribute in which a model keeps {"inputs": [...], "targets": [...]}


def names(values: Any) -> list[str]:
    """The columns of a data frame, as text. Anything else has none."""
    return [str(name) for name in getattr(values, "columns", ())]


def known_columns(model: nn.Module) -> dict[str, list[str]]:
    return next((vars(module)[COLUMNS] for module in model.modules() if COLUMNS in vars(module)), {})


def remember_columns(model: nn.Module, x: Any, y: Any) -> None:
    """Let `model` keep the columns of the first frames that it learns from."""
    if found := {role: names(_lone(frame)) for role, frame in (("inputs", x), ("targets", y)) if names(_lone(frame))}:
        vars(model)[COLUMNS] = found | known_columns(model)


def in_order(values: Any, model: nn.Module | None, role: str) -> Any:
    """A frame with the columns that `model` knows for that role, in their order. Anything else stays as it is."""
    if isinstance(values, Mapping) and len(values) == 1:
        return {key: in_order(value, model, role) for key, value in values.items()}
    if model is None or not (given := names(values)) or (known := known_columns(model).get(role, given)) == given:
        return values
    if wrong := [name for name in known if given.count(name) != 1]:
        if _numbered(known) or _numbered(given):
            return values
        raise ValueError(f"the model's {role} are the columns {known}, but the frame lacks or repeats {wrong}")
    return values[[values.columns[given.index(name)] for name in known]]


def _numbered(columns: list[str]) -> bool:
    """Whether they are 0, 1, 2, ..., as pandas calls the columns that have no names."""
    return columns == [str(place) for place in range(len(columns))]


def _lone(values: Any) -> Any:
    return next(iter(values.values())) if isinstance(values, Mapping) and len(values) == 1 else values
