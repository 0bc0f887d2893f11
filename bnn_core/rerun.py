"""Rerunning a chapter through papermill. Parameters are checked first, since papermill only warns of a wrong name."""

import logging
import sys
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from . import names, paths
from ._support import checks
from ._support.files import write_atomically
from .harness.protocol import SCALES
from .harness.registry import all_datasets
from .harness.runner import parse_seeds

QUIET = ["--IPKernelApp.log_level=CRITICAL"]  # the kernel's own notices; a cell's error is still reported
FLAGS = ("-p", "--parameter", "--parameters")


def find(name: str) -> Path:
    """The chapter called 3, 03, mmd or 03-mmd."""
    chapters = sorted(paths.CHAPTERS.glob("*.ipynb"))
    typed = names.key(Path(name).name).removesuffix(".ipynb").removeprefix("chapter").lstrip("0")
    for path in chapters:
        number, _, title = path.stem.lstrip("0").partition("-")
        if typed in map(names.key, (number + title, number, title)):
            return path
    raise ValueError(f"unknown chapter {name!r}; choose from {', '.join(path.stem for path in chapters)}")


def parse_parameters(words: Sequence[str]) -> dict[str, Any]:
    """The words `-p KEY VALUE` or `-p KEY=VALUE`, repeated, as a dict. Values stay text, but for seeds and None."""
    starts = [at for at, word in enumerate(words) if not at or word in FLAGS]
    found: dict[str, Any] = {}
    for start, end in pairwise([*starts, len(words)]):
        flag, *given = words[start:end]
        key, *values = [*given[0].split("=", 1), *given[1:]] if given else [""]
        seeds = names.key(key) == "seeds"
        if flag not in FLAGS or not values or not all(values) or (len(values) > 1 and not seeds):
            raise ValueError(f"cannot read {' '.join(words[start:end])!r}: give each parameter as -p KEY VALUE")
        if seeds:
            found["seeds"] = parse_seeds([*found.get("seeds", ()), *parse_seeds(" ".join(values))])
        else:
            _set_once(found, key, None if values[0].lower() == "none" else values[0])
    return found


def _set_once(parameters: dict[str, Any], key: str, value: Any) -> None:
    if parameters.setdefault(key, value) != value:
        raise ValueError(f"the parameter {key} is given twice, as {parameters[key]} and as {value}")


def _checked(parameters: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """The parameters, with names and values spelt as a chapter's cells expect them."""
    found: dict[str, Any] = {}
    for typed, value in parameters.items():
        key = names.match("parameter", typed, known)
        if key == "scale":
            value = names.match(key, value, SCALES)
        elif key == "device":
            checks.device(value := names.key(str(value)))
        elif key == "dataset" and value is not None:
            value = names.match(key, value, all_datasets())
        _set_once(found, key, value)
    return found


def execute(name: str, parameters: dict[str, Any], out: Path | None = None) -> Path:
    """Run a chapter in the current folder, and return the path of the executed copy."""
    try:
        import papermill
        from nbclient.exceptions import DeadKernelError
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            'this needs the `chapters` extra: in the checkout, pip install ".[chapters]"'
        ) from None
    source = find(name)
    parameters = _checked(parameters, papermill.inspect_notebook(str(source)))
    out = paths.expanded(out or Path("runs") / source.name)
    out = out / source.name if out.is_dir() or out.suffix.lower() != ".ipynb" else out
    if out.resolve() == source:
        raise ValueError(f"{out} is the chapter itself; give --out another path")
    out.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    unfinished = out.with_suffix(".unfinished.ipynb")  # so that a failure costs no earlier result
    try:
        options = {"progress_bar": sys.stderr.isatty(), "extra_arguments": QUIET}
        papermill.execute_notebook(source, unfinished, parameters, **options)
    except papermill.PapermillExecutionError as error:
        raise ValueError(f"{source.stem} stopped with {error.ename}: {error.evalue} (see {unfinished})") from None
    except DeadKernelError:
        raise ChildProcessError(
            f"{source.stem} stopped: its kernel died, perhaps for want of memory (see {unfinished})"
        ) from None
    except RuntimeError as error:  # how jupyter_client reports a kernel that never answers
        raise ChildProcessError(f"{source.stem} could not run: {error}") from error
    write_atomically(out, unfinished.read_bytes())
    unfinished.unlink()
    return out
