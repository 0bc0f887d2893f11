"""Searches over settings. They never see a test row: the validation rows stand in its place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import names
from .._support import checks
from ..paths import PACKAGE
from .protocol import Arm, Job
from .records import Record
from .registry import get_experiment
from .runner import of_methods, run_arms, writable


@dataclass(frozen=True)
class Search:
    """Candidate rows of an experiment. Each one's variant says what it changes."""

    experiment: str
    scale: str
    dataset: str
    candidates: Callable[[], list[Arm[Any]]]
    letters: bool = False  # also score them on `ImageData.with_letters`


def candidate(method: str, base: Any, **changes: Any) -> Arm[Any]:
    return Arm(method, replace(base, **changes), describe(changes))


def describe(changes: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in changes.items())


def searches() -> dict[str, Search]:
    """Every search by name. Each module of `experiments/searches/` has its own `SEARCHES`."""
    found: dict[str, Search] = {}
    for path in sorted((PACKAGE / "experiments" / "searches").glob("[!_]*.py")):
        found |= import_module(f"..experiments.searches.{path.stem}", __package__).SEARCHES
    return found


def tune(
    name: str,
    *,
    methods: Sequence[str] | None = None,
    device: str = "cpu",
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
) -> Iterator[tuple[Record, bool]]:
    """Run a search, or the candidates of some `methods`, into `out`/`name`. It uses seed 0 and validation data."""
    name = names.match("search", name, searches())
    search, job = searches()[name], Job(0, checks.device(names.key(str(device))), None)
    experiment, arms = get_experiment(search.experiment), of_methods(search.candidates(), methods)
    data = experiment.load(arms[0].settings, search.dataset, data_dir).without_test()
    data = data.with_letters() if search.letters else data
    folder = writable(None if out is None else Path(out) / name)
    return run_arms(experiment, arms, f"{search.scale}-tuning", search.dataset, data, job, folder)
