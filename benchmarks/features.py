"""The rows of `benchmarks.pretrained`, and their one pass through the body of the pretrained network."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

import bnn_core as bnn
from bnn_core import datasets
from bnn_core._support.files import write_atomically
from bnn_core.datasets.sources import read

MODEL, SIDE, BATCH = "timm/resnet18.a1_in1k", 128, 50
ROWS = {"train": 5000, "validation": 2000, "test": 5000, "other classes": 2500, "SVHN": 2500}


class Rows(NamedTuple):
    """Images in [0, 1] or their features, for every part in `ROWS`, and the labels of the first three."""

    x: dict[str, Tensor]
    y: dict[str, Tensor]


def images(data_dir: Path | None) -> Rows:
    """CIFAR5 is classes 0 to 4 of CIFAR-10. Its splits come shuffled, and the unseen images are shuffled here."""
    data = datasets.load("cifar5", data_dir=data_dir)
    assert data.unseen is not None
    labelled = {name: getattr(data, name) for name in ("train", "validation", "test")}
    svhn = torch.tensor(read("svhn", "test", data_dir)[0]).permute(0, 3, 1, 2) / 255
    x = {name: split.x for name, split in labelled.items()}
    for name, unseen in {"other classes": data.unseen, "SVHN": svhn}.items():
        x[name] = unseen[np.random.RandomState(0).permutation(len(unseen))]
    return Rows({n: x[n][: ROWS[n]].clone() for n in ROWS}, {n: s.y[: ROWS[n]] for n, s in labelled.items()})


def pretrained() -> Any:
    """The network without its last layer."""
    import timm

    net: Any = timm.create_model(f"hf_hub:{MODEL}", pretrained=True, num_classes=0)
    return net.eval().to(memory_format=torch.channels_last)


def prepared(x: Tensor, net: Any) -> Tensor:
    """Enlarged, and normalised as the network's training images were."""
    mean, sd = (torch.tensor(net.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    return nn.functional.interpolate((x - mean) / sd, size=SIDE, mode="bicubic")


def digest(rows: Rows, net: nn.Module) -> str:
    """Of all that decides the features."""
    found = hashlib.sha256(json.dumps([SIDE, ROWS]).encode())
    for tensor in (*rows.x.values(), *rows.y.values(), *net.state_dict().values()):
        found.update(tensor.contiguous().numpy().tobytes())
    return found.hexdigest()


def features(rows: Rows, net: nn.Module, cache: Path | None = None) -> Rows:
    """The inputs of the last layer. With a `cache` folder, a later run on the same rows and weights reads them."""
    path = cache and cache / f"features-{digest(rows, net)[:16]}.safetensors"
    if path and path.is_file():
        return Rows(load_file(path), rows.y)
    found = {}
    for name, x in rows.x.items():
        print(f"Features: {name}", flush=True)
        found[name] = torch.cat([bnn.predict(net, prepared(part, net))[0] for part in x.split(BATCH)])
    if path:
        write_atomically(path, save(found))
    return Rows(found, rows.y)
