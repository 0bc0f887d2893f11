"""Saving a model, `Predictor` or `Regressor` as safetensors. A file holds tensors and a JSON description, never code.

The description, under the metadata key "bnn_core", has the format's version, the kind of object, and for each
network where its posteriors sit and the settings of its layers. The architecture comes from the caller. A second key
holds a checksum of the description, and of each tensor's name, type and shape.
"""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._support import models
from .._support.columns import COLUMNS, known_columns
from .._support.copies import copied
from .._support.files import write_atomically
from .._support.randomness import borrowed_generator
from ..convert import COUNTERPARTS, DROPOUTS, attach, keep_on
from ..ensembles import SAVED_KINDS, Ensemble, NetworkSource
from ..layers import BayesianLayer, MCDropout, Standardised
from ..noise import draw_once_per_call
from ..posteriors import GaussianPosterior
from . import settings
from .predictor import Predictor
from .regressor import Regressor

FORMAT_VERSION = 2
KEY, SEAL = "bnn_core", "bnn_core_sha256"
# Settings that change what a layer computes without changing the shape of any tensor.
SETTINGS = ("stride", "padding", "dilation", "groups", "padding_mode", "kernel_size", "num_heads", "batch_first")


class _UnknownKind(Exception):
    """No class has registered the kind of posterior that a file names."""


def save(
    saved: nn.Module | Predictor | Regressor, path: str | os.PathLike[str], *, base: nn.Module | None = None
) -> None:
    """Write a network, a `NetworkSource` such as a bank, a `Predictor` or a `Regressor`, atomically.

    With `base`, the pretrained network that it was made from, the file leaves out every tensor that `base` has too.
    So a Bayesian head is saved without the body under it, and `load` must be given that network with those weights.
    """
    from safetensors.torch import save as serialise

    model = saved.model if isinstance(saved, Predictor | Regressor) else saved
    if not isinstance(model, nn.Module):
        raise TypeError(f"can save a torch module or a Predictor, got {type(saved).__name__}; pass a student's .model")
    tensors, borrowed, known = {}, {}, {} if base is None else _by_checksum(base)
    for name, value in model.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor):
            raise TypeError(f"cannot save {name}: it is a {type(value).__name__}, and the file holds only tensors")
        if known and (checksum := _checksum_of(value)) in known:
            borrowed[name] = checksum
        else:
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()  # tied tensors must not share memory
    description = {
        "version": FORMAT_VERSION,
        "model": _describe(model),
        "sha256": _checksum(tensors),
    }
    optional = {
        "columns": known_columns(model),
        "borrowed": borrowed,
    }
    text = json.dumps(description | settings.of(saved) | {name: value for name, value in optional.items() if value})
    write_atomically(path, serialise(tensors, {KEY: text, SEAL: _seal(text, tensors)}))


def load(path: str | os.PathLike[str], net: nn.Module) -> Any:
    """What `save` wrote, on the device of `net` and in the saved dtype.

    `net` supplies the architecture, and is not changed: the plain network that was converted or standardised, or for
    a `NetworkSource` such as a bank, one member. If the file was saved with a `base`, it supplies those weights too.
    """
    description, tensors = _read(Path(path).expanduser())
    if borrowed := description.get("borrowed"):
        known = _by_checksum(net)
        if lacking := [name for name, checksum in borrowed.items() if checksum not in known]:
            raise ValueError(
                f"{path} was saved without the weights of its base network, and net has other values for "
                f"{len(lacking)} of them, such as {lacking[0]}: pass the network that was given as base="
            )
        tensors |= {name: known[checksum] for name, checksum in borrowed.items()}
    try:
        model = _rebuild(json.loads(_uncompiled(json.dumps(description["model"]))), net)
        _fill(model, {_uncompiled(name): value for name, value in tensors.items()})
    except _UnknownKind as kind:
        raise ValueError(
            f"{path} holds a posterior of the unknown kind '{kind}': first import the module whose class has that "
            f"saved_as, since a file brings no code. The known kinds are {', '.join(SAVED_KINDS)}"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path} was saved from another architecture: {error}") from None
    for module in model.modules():
        vars(module).pop(COLUMNS, None)  # those of `net` belong to other weights
    if "columns" in description:
        vars(model)[COLUMNS] = description["columns"]
    if description["version"] == 1:  # whose draws did not depend on the seed
        for ensemble in (module for module in model.modules() if isinstance(module, Ensemble)):
            served = description.get("regressor") or description.get("predictor") or {}
            ensemble.last_of_each = served.get("samples", len(ensemble)) < len(ensemble)
    return settings.served(model, description)


def _seal(text: str, tensors: dict[str, Tensor]) -> str:
    forms = [f"{name}{tensors[name].dtype}{list(tensors[name].shape)}" for name in sorted(tensors)]
    return hashlib.sha256("".join([text, *forms]).encode()).hexdigest()


def _uncompiled(names: str) -> str:
    """`torch.compile` puts "_orig_mod" into the names of a model's parts."""
    return re.sub(r"\b_orig_mod\.|\.?\b_orig_mod\b", "", names)


def _by_checksum(net: nn.Module) -> dict[str, Tensor]:
    return {_checksum_of(value): value for value in net.state_dict().values() if isinstance(value, Tensor)}


def _checksum_of(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}{_checksum({'': tensor.detach().cpu().contiguous()})}"


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise FileNotFoundError(f"there is no saved model at {path}")
    try:
        with safe_open(path, "pt") as file:
            text = (metadata := file.metadata() or {}).get(KEY)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        description = None if text is None else json.loads(text)
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a safetensors file ({error})") from None
    if not isinstance(description, dict):
        raise ValueError(f"{path} is a safetensors file, but bnn.save did not write it, or it is damaged")
    if (version := description.get("version")) not in (1, FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {version}, newer than this release's {FORMAT_VERSION}: upgrade, unless the "
            "file is damaged"
        )
    if (version > 1 or SEAL in metadata) and metadata.get(SEAL) != _seal(text or "", tensors):
        raise ValueError(f"{path} is damaged: its description does not match its checksum")
    if description.get("sha256") != _checksum(tensors):
        raise ValueError(f"{path} is damaged: its tensors do not match their checksum")
    return description, tensors


def _layers(net: nn.Module) -> dict[str, str]:
    """Each of torch's own layers, by name, as its plain type and its settings. Users may rename their own classes."""
    found = {}
    for name, module in net.named_modules():
        kind = type(module).__bases__[-1] if isinstance(module, BayesianLayer) else type(module)
        if isinstance(module, MCDropout):
            found[name] = "MCDropout"
        elif kind.__module__.startswith("torch.nn.modules") and not kind.__module__.endswith(("container", ".module")):
            geometry = ", ".join(f"{key}={getattr(module, key)}" for key in SETTINGS if hasattr(module, key))
            found[name] = f"{'Linear' if issubclass(kind, nn.Linear) else kind.__name__}({geometry})"
    return found


def _describe(model: nn.Module) -> dict[str, Any]:
    if not isinstance(model, NetworkSource):
        return _describe_network(model)
    if model.saved_as is None:
        name = type(model).__name__
        raise TypeError(f"bnn.save does not know how to rebuild a {name}: give its class saved_as= and describe()")
    model.default_samples()  # refuses an empty one
    own = model.describe()
    if any(isinstance(part, dict) and "kind" in part for part in (own, *_parts(own))):
        raise ValueError(f"{type(model).__name__}.describe() must not use the key 'kind', which marks a network")
    own = _convert(own, lambda part: _describe(part) if isinstance(part, nn.Module) else part)
    return {"kind": model.saved_as, **own} | ({"last_of_each": True} if vars(model).get("last_of_each") else {})


def _parts(description: dict[str, Any]) -> list[Any]:
    """The values of a description, with lists opened."""
    return [part for value in description.values() for part in (value if isinstance(value, list | tuple) else [value])]


def _convert(description: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """The description with `change` applied to each of its `_parts`."""
    return {
        name: list(map(change, value)) if isinstance(value, list | tuple) else change(value)
        for name, value in description.items()
    }


def _describe_network(model: nn.Module) -> dict[str, Any]:
    modules = list(model.named_modules(remove_duplicate=False))
    first_name = {module: name for name, module in reversed(modules)}
    posteriors = {
        name: {
            "kind": q.kind,
            "init_sigma": q.init_sigma,
            "anchor": q.anchor is not None,
            "local": getattr(model.get_submodule(name.rpartition(".")[0]), "local", False),
            "same_as": first_name[q],
        }
        for name, q in modules
        if isinstance(q, GaussianPosterior)
    }
    masks = {
        name: {"shared": module.shared, "sequences": module.sequences}
        for name, module in modules
        if isinstance(module, MCDropout) and (module.shared or module.sequences)
    }
    optional: dict[str, Any] = {"masks": masks} if masks else {}
    if isinstance(scaled := models.unwrapped(model), Standardised):
        shapes = [None if mean is None else mean.shape for mean in (scaled.x_mean, scaled.y_mean)]
        optional["standardised"] = [*shapes, scaled.noise is not None]
    return optional | {
        "kind": "network",
        "layers": _layers(model),
        "posteriors": posteriors,
        "dropout": {name: module.p for name, module in modules if isinstance(module, MCDropout)},
        "frozen": [name for name, p in model.named_parameters() if not p.requires_grad],
        "evaluating": [name for name, module in modules if not module.training],
    }


def _rebuild(description: dict[str, Any], net: nn.Module) -> nn.Module:
    if (kind := description["kind"]) == "network":
        return _rebuild_network(description, copied(net))
    if kind not in SAVED_KINDS:
        raise _UnknownKind(kind)
    given = _parts(net.describe()) if isinstance(net, NetworkSource) else [net]
    templates = itertools.cycle(part for part in given if isinstance(part, nn.Module))

    def revive(part: Any) -> Any:
        if not (isinstance(part, dict) and "kind" in part):
            return part
        if (template := next(templates, None)) is None:
            raise ValueError("net is an empty ensemble; pass one member's network")
        return _rebuild(part, template)

    own = _convert({name: value for name, value in description.items() if name not in ("kind", "last_of_each")}, revive)
    with borrowed_generator(0):  # a constructor may draw first weights, which must not move the caller's generator
        model = SAVED_KINDS[kind].rebuild(own)
    if description.get("last_of_each"):
        vars(model)["last_of_each"] = True
    return model


def _rebuild_network(description: dict[str, Any], model: nn.Module) -> nn.Module:
    if "standardised" in description:
        model = Standardised(model.net if isinstance(model, Standardised) else model, *description["standardised"])
    for name, module in model.named_modules():
        if name in description["dropout"] and type(module) in DROPOUTS:
            keep_on(module, sequences=False)
    ours, theirs = _layers(model), description["layers"]
    for name in theirs | ours:
        if ours.get(name) != theirs.get(name):
            raise ValueError(
                f"layer {name!r} is {theirs.get(name, 'absent')} there, but {ours.get(name, 'absent')} in net"
            )
    modules, made = dict(model.named_modules(remove_duplicate=False)), {}
    for name in (*description["dropout"], *(name.rpartition(".")[0] for name in description["posteriors"])):
        if name not in modules:
            raise ValueError(f"net has no layer {name!r}")
    for name, options in description["posteriors"].items():
        parent, _, child = name.rpartition(".")
        layer, role = modules[parent], child.removesuffix("_posterior")
        existing = layer._modules.get(child)
        mu: Any = layer._parameters.get(role) if existing is None else existing.mu
        if mu is None or not (isinstance(layer, BayesianLayer) or type(layer) in COUNTERPARTS):
            raise ValueError(f"layer {parent!r} of net has no {role} that could be Bayesian")
        if options["same_as"] not in made:
            made[name] = GaussianPosterior(mu, options["kind"], 1.0, anchor=options["anchor"])
            made[name].init_sigma = options["init_sigma"]
        attach(layer, role, made[options["same_as"]], local=options["local"])
    if made:
        draw_once_per_call(model)
    for name, p in description["dropout"].items():
        layer, mask = modules[name], description.get("masks", {}).get(name, {})
        vars(layer).update(p=p, shared=tuple(mask.get("shared", ())), sequences=mask.get("sequences", False))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(parameter.is_floating_point() and name not in description["frozen"])
    evaluating = set(description["evaluating"])
    for name, module in model.named_modules():
        module.training = name not in evaluating
    return model


def _fill(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    targets = model.state_dict(keep_vars=True)
    filled: dict[int, str] = {}
    for name in tensors | targets:
        there, here = (f"has shape {tuple(t[name].shape)}" if name in t else "is absent" for t in (tensors, targets))
        if there != here:
            raise ValueError(f"{name} {there} there, but {here} in net")
    for name, target in targets.items():
        first = filled.setdefault(id(target), name)
        if first != name and not torch.equal(tensors[first], tensors[name]):
            raise ValueError(f"{first} and {name} are tied in net, but differ there")
        target.data = target.data.to(tensors[name].dtype)
    model.load_state_dict(tensors)
