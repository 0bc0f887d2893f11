"""What lets threads predict with one model, although torch keeps modes on modules and noise in global generators."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import batches, calls, models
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


@contextmanager
def training_mode(model: nn.Module) -> Iterator[None]:
    """`train()` inside the block, but for parts that were put in `eval()`, which keep their BatchNorm statistics.

    If the whole model is in `eval()`, as a loaded one often is, only its frozen parts stay so.
    """
    idle = [module for module in model.modules() if not module.training]
    frozen = [module for module in idle if {p.requires_grad for p in module.parameters()} == {False}]
    chosen = idle if models.unwrapped(model).training and model.training else []
    with keeping_modes(model):
        model.train()
        for module in frozen:
            module.eval()
        for module in chosen:
            module.training = False
        yield


@contextmanager
def lone_row(model: nn.Module) -> Iterator[None]:
    """Inside the block, a BatchNorm that gets one value for each channel uses its running statistics."""

    def choose(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm.training = norm.training and inputs[0].numel() > inputs[0].shape[1]

    with keeping_modes(model), ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, models.BATCH_NORMS):
                hooks.enter_context(module.register_forward_pre_hook(choose))
        yield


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
    foreign = has_foreign_code(model)
    shared = any(map(is_foreign, sources)) or (foreign and batches.device_of(model).type != "cpu")

    def apart(x: Any, seed: int) -> tuple[Tensor, bool]:
        with own_generator(seed) as scope:
            return calls.call_on_rows(model, x), bool(scope.generators)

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
            return calls.call_on_rows(model, x)

    return call
