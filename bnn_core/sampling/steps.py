"""How a sampler that is given no step size finds one for each weight.

A step eta heats a chain above its temperature T in two ways: it carries the noise of a batch's gradient G, and it
overshoots where the curvature is large. Both show in u = (G - the last G) / sqrt(2), which a steady climb does not.
Along a direction in which u has the mean square s, the excess variance is about the share

    heat = eta s / (4 friction T)

of the posterior's. So each weight gets the eta at which its own heat is `OWN`. The weights' errors are correlated,
and all steps then shrink until the hottest direction, which a running power iteration finds, is at `HOTTEST`.
"""

from typing import Any

import torch
from torch import Tensor

OWN, HOTTEST = 0.05, 2.0
CANCELLING = (
    8  # the errors of an epoch's batches sum to zero, so with several batches up to this many times are allowed
)
CLIMB = 25.0  # and at first this many, so that a network that is far from the posterior gets there


def adapt(points: list[Any], options: dict[str, Any]) -> None:
    """Take in one step of the warm-up, and set "root", sqrt(eta), in the state of each `Point`."""
    if not points:
        return
    step, warmup, states = options["step"], options["warmup"], [at.state for at in points]
    budget, floor = 4 * options.get("friction", 1) * options["temperature"], options["prior_precision"] + 1e-12
    memory = 1 / min(step, 10 if step < 0.75 * warmup else 10 + step - 0.75 * warmup)  # the last quarter averages
    units, whitened = [], []
    for gradient, state in ((at.gradient, at.state) for at in points):
        u = (gradient - state.get("gradient", 0)) / 2**0.5
        state["gradient"], state["square"] = gradient, state.get("square", u.square()).lerp(u.square(), memory)
        # The tensor's mean is added, since a unit that is idle now may be busy later.
        units.append((state["square"] + state["square"].mean() + floor * budget).rsqrt())
        whitened.append(units[-1] * u)

    top = [state.get("top", v) for state, v in zip(states, whitened, strict=True)]
    along = _dot(whitened, top) / _dot(top, top).sqrt().clamp(min=1e-30)
    top = [z.lerp(v * along, memory) for z, v in zip(top, whitened, strict=True)]  # its length is the eigenvalue
    cancelling = min(options.get("batches", 1), CANCELLING)
    heat = (HOTTEST / _dot(top, top).sqrt()).clamp(max=OWN) * max(cancelling, _allowance(step / warmup))
    for state, unit, z in zip(states, units, top, strict=True):
        state["top"], state["root"] = z, unit * (budget * heat).sqrt()
        if step == warmup:
            del state["gradient"], state["square"], state["top"]


def _allowance(share: float) -> float:
    """Rises from 1 to `CLIMB` in the first tenth of the warm-up, and is back at 1 for its last quarter."""
    return CLIMB ** max(0.0, min(1.0, share / 0.1, (0.75 - share) / 0.25))


def _dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(first, second, strict=True)]).sum()
