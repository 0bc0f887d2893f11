"""What a `Predictor` answers, and the names of its classes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor


class Decision(NamedTuple):
    """One row's answer. `label` is a class name if the predictor has them, else the class's number.

    With a label on each token or pixel, every field is a list of that shape. So it is for a multi-label row, except
    that, given names, `label` lists those that are present.
    """

    label: Any
    confidence: float
    uncertainty: float
    accepted: bool


@dataclass(frozen=True)
class Decisions:
    """The answers for many rows, by column. Indexing or iterating gives each row's `Decision`."""

    label: Tensor
    confidence: Tensor
    uncertainty: Tensor
    accepted: Tensor
    classes: tuple[Any, ...] | None = None
    multi_label: bool = False

    @property
    def names(self) -> list[Any]:
        return [decision.label for decision in self]

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, row: int) -> Decision:
        def named(label: Any) -> Any:
            if isinstance(label, list):
                return list(map(named, label))
            return label if self.classes is None else self.classes[label]

        label: Any = self.label[row].tolist()
        if not self.multi_label:
            label = named(label)
        elif self.classes is not None:
            label = [name for name, there in zip(self.classes, self.label[row], strict=True) if there.any()]
        others: list[Any] = [column[row].tolist() for column in (self.confidence, self.uncertainty, self.accepted)]
        return Decision(label, *others)

    def __iter__(self) -> Iterator[Decision]:
        return (self[row] for row in range(len(self)))


def class_names(classes: Iterable[Any]) -> tuple[Any, ...]:
    """The names in order, from a sequence, or from a mapping to or from their numbers."""
    if isinstance(classes, Mapping):
        places = [str(place) for place in range(len(classes))]
        by_key, by_value = {str(k): v for k, v in classes.items()}, {str(v): k for k, v in classes.items()}
        if (names := next((found for found in (by_key, by_value) if found.keys() == set(places)), None)) is None:
            raise ValueError(f"a mapping of classes must number them from 0 to {len(classes) - 1}, got {classes}")
        classes = [names[place] for place in places]
    return tuple(name.item() if hasattr(name, "item") else name for name in classes)
