"""What lets threads predict with one model, although torch keeps modes on modules and noise in global generators."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import batches, models
from .randomness import borrowed_generator, own_generator

_MODE_LOCK = threading.RLock()
_MODES: dict[nn.Module, list[bool]] = {}  # a module's `training` flag as each running prediction found it


@contextmanager
def keeping_modes(model: nn.Module) -> Iterator[None]:
    """Restore every submodule's `training` flag after the block."""
    modes = [(module, module.training) for module in models.modules(model)]
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """`eval()` inside the block. Of overlapping blocks, the last to end gives back the modes that the first found."""
    modules = models.modules(model)
    try:
        with _MODE_LOCK:
            for module in modules:
                _MODES.setdefault(module, []).append(module.training)
            if model.training or len(_MODES[model]) == 1:
                model.eval()
        yield
    finally:
        with _MODE_LOCK:
            for module in modules:
                module.training = _MODES[module].pop()
                if not _MODES[module]:
                    del _MODES[module]


def is_foreign(code: Any) -> bool:
    """Whether a module or a hook may draw from torch's global generator in evaluation mode, as a user's may."""
    known = str(getattr(code, "__module__", "")).startswith(("torch.nn.modules.", "bnn_core."))
    return not known or isinstance(code, nn.FractionalMaxPool2d | nn.FractionalMaxPool3d)


def has_foreign_code(model: nn.Module) -> bool:
    return any(
        is_foreign(code) or "forward" in vars(module)
        for module in models.modules(model)
        for code in (module, *module._forward_pre_hooks.values(), *module._forward_hooks.values())
    )


def seeded_call(model: nn.Module, sources: list[Any]) -> Callable[[Any, int], Tensor]:
    """`model` as a function of a batch and of a seed for its noise. `sources` are its noisy modules."""
    # A GPU's dropout takes no generator, and masks made in another way would change a saved predictor's answers.
    shared = any(map(is_foreign, sources)) or batches.device_of(model).type != "cpu"
    foreign = has_foreign_code(model)

    def apart(x: Any, seed: int) -> tuple[Tensor, bool]:
        with own_generator(seed) as scope:
            return batches.call_on_rows(model, x), bool(scope.generators)

    def call(x: Any, seed: int) -> Tensor:
        if not (shared or foreign):
            return apart(x, seed)[0]
        if not shared:
            with borrowed_generator(seed):
                before = torch.get_rng_state()
                outputs, we_drew = apart(x, seed)
                # If the global generator has moved too, either the model or another thread drew from it. Only in
                # the first case does a second call differ, and then all the model's noise must be one stream.
                if not we_drew or torch.equal(before, torch.get_rng_state()) or torch.equal(outputs, apart(x, seed)[0]):
                    return outputs
        with borrowed_generator(seed):
            return batches.call_on_rows(model, x)

    return call
