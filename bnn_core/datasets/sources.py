"""Reading a data set's split from a folder, or downloading it. Images come as uint8, N x H x W (x 3)."""

import gzip
import io
import lzma
import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

Arrays = tuple[np.ndarray, np.ndarray]
NOTMNIST_URL = "http://yaroslavvb.com/upload/notMNIST/notMNIST_small.tar.gz"
NOTMNIST_MD5 = "c9890a473a9769fda4bdf314aaf500dd"


class DataError(OSError):
    """Data are missing or damaged."""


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
    if data_dir is not None:
        folder = Path(data_dir).expanduser()
        if not folder.is_dir():
            raise DataError(f"the data folder {folder} does not exist; {_what_goes_where(name, split, folder)}")
        return _read(name, split, folder)
    folder = user_cache_path("bnn_core")
    try:
        return _read(name, split, folder)
    except MissingData:
        _download(name, split, folder)
    return _read(name, split, folder)


def _what_goes_where(name: str, split: str, folder: Path) -> str:
    return (
        f"put {name}-{split}.npz (arrays 'images' and 'labels'; or shards {name}-{split}-0.npz, ...) "
        f"or the original {SOURCES[name].originals} into {folder}"
    )


def _read(name: str, split: str, folder: Path) -> Arrays:
    if shards := _shards(name, split, folder):
        parts = [_checked(_npz(path, path.stat().st_mtime_ns), name, path) for path in shards]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    if (found := _originals(name, split, folder)) is None:
        raise MissingData(f"the {split} split of {name} is missing: {_what_goes_where(name, split, folder)}")
    return _checked(found, name, folder)


def _checked(arrays: Arrays, name: str, where: Path) -> Arrays:
    (images, labels), source = arrays, SOURCES[name]
    if images.dtype != np.uint8 or images.shape[1:] != source.shape or not len(images):
        raise DataError(f"{where}: images must be uint8 of shape N x {source.shape}, got {images.dtype} {images.shape}")
    if labels.shape != (len(images),) or labels.dtype.kind not in "iu":
        raise DataError(f"{where}: {len(images)} images need as many integer labels, got {labels.dtype} {labels.shape}")
    if labels.min() < 0 or labels.max() >= source.classes:
        raise DataError(f"{where}: labels must be 0 to {source.classes - 1}, got {labels.min()} to {labels.max()}")
    return images, labels.astype(np.int64)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    archives = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error)
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, *archives) as error:
        raise DataError(f"{path} is truncated or damaged ({error}); replace it") from error


def _shards(name: str, split: str, folder: Path) -> list[Path]:
    if (whole := folder / f"{name}-{split}.npz").is_file():
        return [whole]
    matches = (re.fullmatch(rf"{name}-{split}-(\d+)\.npz", path.name) for path in folder.glob("*.npz"))
    shards = {int(match[1]): folder / match[0] for match in matches if match}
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
            return arrays["images"], arrays["labels"]


def _originals(name: str, split: str, folder: Path) -> Arrays | None:
    if name == "mnist":
        stem = "train" if split == "train" else "t10k"
        images, labels = (_find(folder, f"{stem}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1"))
        return (_idx(images), _idx(labels)) if images and labels else None
    if name == "notmnist":
        archive = folder / "notMNIST_small.tar.gz"
        return _letters(archive) if archive.is_file() else None
    path = folder / (f"{split}_32x32.mat" if name == "svhn" else SOURCES[name].originals)
    if not path.exists():
        return None
    with _naming(path):
        return _torchvision(name, split, folder, download=False)


def _find(folder: Path, stem: str) -> Path | None:
    places = (folder / sub / (stem + end) for sub in ("", "mnist", "MNIST/raw") for end in ("", ".gz"))
    return next((path for path in places if path.is_file()), None)


def _idx(path: Path) -> np.ndarray:
    with _naming(path):
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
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
        names = sorted(found)
        return np.stack([found[n] for n in names]), np.array(["ABCDEFGHIJ".index(Path(n).parent.name) for n in names])


def _torchvision(name: str, split: str, folder: Path, *, download: bool) -> Arrays:
    from torchvision import datasets

    if name == "svhn":
        svhn = datasets.SVHN(folder, split=split, download=download)
        return svhn.data.transpose(0, 2, 3, 1), svhn.labels
    loader = {"mnist": datasets.MNIST, "cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]
    loaded = loader(folder, train=split == "train", download=download)
    return np.asarray(loaded.data), np.asarray(loaded.targets)


def _download(name: str, split: str, folder: Path) -> None:
    from torchvision.datasets.utils import download_url

    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            if name == "notmnist":
                download_url(NOTMNIST_URL, folder, md5=NOTMNIST_MD5)
            else:
                _torchvision(name, split, folder, download=True)
    except (OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:150]
        raise DataError(
            f"could not download {name} ({reason}); {_what_goes_where(name, split, folder)}, or give a data folder"
        ) from error
