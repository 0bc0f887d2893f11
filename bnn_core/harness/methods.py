"""A method is one entry of a table. The book's own are listed by their experiments, and a plug-in adds more."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._support.randomness import derive, seeded

PARTS = ("objective", "sampler", "build", "finish")


@dataclass(frozen=True, kw_only=True)
class Method:
    """A new row of `experiment`. It is run as the row `like` is, such as "bdk (T=1)", but for the parts given here.

    - settings(s): the row's settings, from those of `like`.
    - objective(s, num_data): what `fit` minimises.
    - sampler: takes the place of `SGLD`, and its arguments.
    - build(net, s, data): the model to train or, beside a chain, the observer of `net`.
    - finish(built, s, data): the posterior to score. By default the trained model, or the observer's `model`.
    - cost: its time as a multiple of that of `like`, for `--dry-run`. `colour` is for figures.

    `build` and `finish` also get the run's `seed`, if they have an argument of that name. The book's own methods are
    `Method`s too. They have no `like`, and may have a `train` that puts their parts to work; a plug-in can replace
    any other part that they have.
    """

    name: str = ""
    experiment: str = ""
    like: str = ""
    settings: Callable[[Any], Any] | None = None
    objective: Any = None
    sampler: Any = None
    build: Any = None
    finish: Any = None
    train: Any = None
    cost: float = 1.0
    colour: str = "#44AA99"

    @property
    def parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PARTS if getattr(self, name)}

    def built(self, net: Any, s: Any, data: Any, seed: int) -> Any:
        return _called(self.build, seed, net, s, data) if self.build else net

    def finished(self, built: Any, s: Any, data: Any, seed: int) -> Any:
        with seeded(derive(seed, "finish")):
            return _called(self.finish, seed, built, s, data) if self.finish else built


def _called(part: Callable[..., Any], seed: int, *arguments: Any) -> Any:
    return part(*arguments, **({"seed": seed} if "seed" in inspect.signature(part).parameters else {}))


def same(built: Any, s: Any, data: Any) -> Any:
    """A `build` or `finish` that does nothing, and that a plug-in may replace."""
    return built


# By the text that a row's settings store as `plugin`: the experiment, the name and a digest of the source.
PLUGGED: dict[str, Method] = {}
FILES: dict[str, Path] = {}


def plugged(s: Any) -> Method:
    """What a plug-in replaces in the row with the settings `s`. In the book's own rows that is nothing."""
    if s.plugin and s.plugin not in PLUGGED:
        raise ValueError(f"the plug-in {s.plugin} is not loaded, or was edited after its runs were planned")
    return PLUGGED.get(s.plugin, Method())


def kind(method: str, s: Any) -> str:
    """The name of the book's method that a row is run as."""
    return plugged(s).like.partition(" (")[0] or method


def look_up(table: Mapping[str, Method], method: str, s: Any) -> Method:
    """A row's entry in `table`, with any parts that a plug-in replaces."""
    return replace(table[kind(method, s)], **plugged(s).parts)
