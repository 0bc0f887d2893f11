"""Finding a data set's files in a folder as people keep it."""

import filecmp
import re
from pathlib import Path

from .. import names


class DataError(OSError):
    """Data are missing or damaged."""


def places(folder: Path, name: str) -> list[Path]:
    """Where the files of the data set `name` may be: in `folder`, a folder of that name in it, or its `raw`."""
    own = [path for path in _entries(folder) if names.key(path.name) == name and path.is_dir()]
    named = [folder, *own] if names.key(folder.resolve().name) == name else own  # FashionMNIST/raw has MNIST's names
    return [folder, *own, *(place / "raw" for place in named if (place / "raw").is_dir())]


def find(folder: Path, name: str, *files: str) -> Path | None:
    """The first of `files` in the first place that has one. Dots count for as little as hyphens in a file's name."""
    for place in places(folder, name):
        for file in files:
            if found := [path for path in _entries(place) if _key(path.name) == _key(file) and path.is_file()]:
                return _one(found, file)
    return None


def shards(folder: Path, name: str, split: str) -> dict[int, Path]:
    """The files NAME-SPLIT-NUMBER.npz by their numbers, from the first place that has any."""
    for place in places(folder, name):
        found: dict[int, list[Path]] = {}
        for path in _entries(place):
            if numbered := re.fullmatch(rf"{name}{split}(\d+)npz", _key(path.name)):
                found.setdefault(int(numbered[1]), []).append(path)
        if found:
            return {number: _one(paths, f"{name}-{split}-{number}.npz") for number, paths in found.items()}
    return {}


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if not path.name.startswith("."))


def _key(file: str) -> str:
    return names.key(file).replace(".", "")


def _one(found: list[Path], file: str) -> Path:
    """Of several spellings the exact one. Without that, they must be copies."""
    first, *others = [path for path in found if path.name == file] or found
    for other in others:
        if not filecmp.cmp(first, other, shallow=False):
            raise DataError(f"{first} and {other} could both be {file}, and they differ; move one away")
    return first
