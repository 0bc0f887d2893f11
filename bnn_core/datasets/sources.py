"""Reading a data set's split from a folder, or downloading it. Images come as uint8, N x H x W (x 3)."""

import gzip
import io
import lzma
import math
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from .. import names
from ..paths import expanded
from . import folders
from .folders import DataError

Arrays = tuple[np.ndarray, np.ndarray]
NOTMNIST_URL = "http://yaroslavvb.com/upload/notMNIST/notMNIST_small.tar.gz"
NOTMNIST_MD5 = "c9890a473a9769fda4bdf314aaf500dd"


class Source(NamedTuple):
    shape: tuple[int, ...]
    classes: int
    rows: dict[str, int]  # of each complete split
    originals: str


SOURCES = {
    "mnist": Source((28, 28), 10, {"train": 60_000, "test": 10_000}, "four *-ubyte(.gz) files"),
    "notmnist": Source((28, 28), 10, {"test": 18_724}, "notMNIST_small.tar.gz"),
    "cifar10": Source((32, 32, 3), 10, {"train": 50_000, "test": 10_000}, "cifar-10-batches-py/"),
    "cifar100": Source((32, 32, 3), 100, {"train": 50_000, "test": 10_000}, "cifar-100-python/"),
    "svhn": Source((32, 32, 3), 10, {"train": 73_257, "test": 26_032}, "train_32x32.mat and test_32x32.mat"),
}


class MissingData(DataError):
    """No file of this split is there."""


def read(name: str, split: str, data_dir: str | Path | None = None) -> Arrays:
    """One split. A `data_dir` is only read; without one, the user's cache is used, and filled by download."""
    name = names.match("source of data", name, SOURCES)
    folder = user_cache_path("bnn_core") if data_dir is None else expanded(data_dir)
    if data_dir is not None and not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise DataError(f"the data folder {folder} {cause}; {_what_goes_where(name, split, folder)}")
    if shards := _shards(name, split, folder):
        parts = [_checked(_npz(path, path.stat().st_mtime_ns), name, path) for path in shards]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    try:
        return _read(name, split, folder)
    except DataError:  # in the cache, a damaged file is what an interrupted download left
        if data_dir is not None:
            raise
    _download(name, split, folder)
    return _read(name, split, folder)


def _what_goes_where(name: str, split: str, folder: Path) -> str:
    return (
        f"put {name}-{split}.npz (arrays 'images' and 'labels'; or shards {name}-{split}-0.npz, ...) "
        f"or the original {SOURCES[name].originals} into {folder}"
    )


def _read(name: str, split: str, folder: Path) -> Arrays:
    if (found := _originals(name, split, folder)) is None:
        raise MissingData(f"the {split} split of {name} is missing: {_what_goes_where(name, split, folder)}")
    return _checked(found, name, folder)


def _checked(arrays: Arrays, name: str, where: Path) -> Arrays:
    source = SOURCES[name]
    images, labels = _channels_last(arrays[0], source.shape), arrays[1]
    if images.dtype.kind in "iu" and images.size and images.min() >= 0 and images.max() <= 255:
        images = images.astype(np.uint8, copy=False)
    if images.dtype != np.uint8 or images.shape[1:] != source.shape or not len(images):
        raise DataError(f"{where}: images must be uint8 of shape N x {source.shape}, got {images.dtype} {images.shape}")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    whole = labels.dtype.kind in "iu" or (labels.dtype.kind == "f" and (labels == labels.round()).all())
    if labels.shape != (len(images),) or not whole:
        raise DataError(f"{where}: {len(images)} images need as many integer labels, got {labels.dtype} {labels.shape}")
    if labels.min() < 0 or labels.max() >= source.classes:
        raise DataError(f"{where}: labels must be 0 to {source.classes - 1}, got {labels.min()} to {labels.max()}")
    return images, labels.astype(np.int64)


def _channels_last(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Images in any layout that can mean only one thing. A flat row of a colour image could mean two."""
    if len(shape) == 2 and images.shape[1:] in ((1, *shape), (*shape, 1), (math.prod(shape),)):
        return images.reshape(-1, *shape)
    return images.transpose(0, 2, 3, 1) if len(shape) == 3 and images.shape[1:] == (3, *shape[:2]) else images


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    archives = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error)
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, *archives) as error:
        raise DataError(f"{path} is truncated or damaged ({error}); replace it") from error


def _shards(name: str, split: str, folder: Path) -> list[Path]:
    shards, whole = folders.shards(folder, name, split), folders.find(folder, name, f"{name}-{split}.npz")
    if whole and (not shards or len(whole.parts) <= len(shards[min(shards)].parts)):
        return [whole]
    for number in range(len(shards)):
        if number not in shards:
            raise DataError(f"{name}-{split}-{number}.npz is missing from {folder}, though later shards are there")
    return [shards[number] for number in range(len(shards))]


@lru_cache(maxsize=8)
def _npz(path: Path, modified: int) -> Arrays:
    with _naming(path), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz archive")
        file.seek(0)
        with np.load(file) as arrays:
            keys = {names.key(key): key for key in arrays.files} | {key: key for key in arrays.files}
            if "images" in keys and "labels" in keys:
                return arrays[keys["images"]], arrays[keys["labels"]]
    raise DataError(
        f"{path} holds the arrays {arrays.files}, and needs 'images' and 'labels': "
        "save it with numpy.savez(path, images=..., labels=...)"
    )


def _originals(name: str, split: str, folder: Path) -> Arrays | None:
    if name == "mnist":
        stem = "train" if split == "train" else "t10k"
        files = (f"{stem}-{kind}-ubyte" for kind in ("images-idx3", "labels-idx1"))
        images, labels = (folders.find(folder, name, file, f"{file}.gz") for file in files)
        return (_idx(images), _idx(labels)) if images and labels else None
    if name == "notmnist":
        archive = folders.find(folder, name, "notMNIST_small.tar.gz", "notMNIST_small.tar")
        return _letters(archive) if archive else None
    original = f"{split}_32x32.mat" if name == "svhn" else SOURCES[name].originals  # torchvision needs these names
    for path in (*(place / original for place in folders.places(folder, name)), folder.resolve()):
        if path.name == Path(original).name and path.exists():
            with _naming(path):
                return _torchvision(name, split, path.parent, download=False)
    return None


def _idx(path: Path) -> np.ndarray:
    with _naming(path):
        raw = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        if len(raw) < 4 or raw[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(raw, ">u4", raw[3], 4).tolist()
        values = np.frombuffer(raw, np.uint8, offset=4 + 4 * len(shape))
        if len(values) != math.prod(shape):
            raise ValueError(f"its header promises {math.prod(shape):,} values, and it has {len(values):,}")
        return values.reshape(shape)


def _letters(archive: Path) -> Arrays:
    from PIL import Image

    found = {}
    with _naming(archive), tarfile.open(archive) as tar:
        for member in tar:
            if member.name.endswith(".png") and member.size and (file := tar.extractfile(member)):  # two are empty
                found[member.name] = np.asarray(Image.open(io.BytesIO(file.read())).convert("L"))
        files = sorted(found)
        return np.stack([found[f] for f in files]), np.array(["ABCDEFGHIJ".index(Path(f).parent.name) for f in files])


def _torchvision(name: str, split: str, folder: Path, *, download: bool) -> Arrays:
    from torchvision import datasets

    if name == "svhn":
        svhn = datasets.SVHN(folder, split=split, download=download)
        return svhn.data.transpose(0, 2, 3, 1), svhn.labels
    loader = {"mnist": datasets.MNIST, "cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]
    loaded = loader(folder, train=split == "train", download=download)
    return np.asarray(loaded.data), np.asarray(loaded.targets)


@contextmanager
def downloading(name: str, advice: str) -> Iterator[None]:
    """Keeps a library's download quiet, and says what to do if it fails."""
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except (OSError, RuntimeError, HTTPException) as error:
        raise DataError(f"could not download {name} ({' '.join(str(error).split())[:150]}); {advice}") from error


def _download(name: str, split: str, folder: Path) -> None:
    from torchvision.datasets.utils import download_url

    with downloading(name, f"{_what_goes_where(name, split, folder)}, or give a data folder"):
        if name == "mnist":  # torchvision checks the packed files, and takes an unpacked one on trust
            for packed in folder.glob("MNIST/raw/*-ubyte.gz"):
                packed.with_suffix("").unlink(missing_ok=True)
        if name == "notmnist":
            download_url(NOTMNIST_URL, folder, md5=NOTMNIST_MD5)
        else:
            _torchvision(name, split, folder, download=True)
