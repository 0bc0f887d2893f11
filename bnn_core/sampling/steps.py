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


def adapt(points: list[Any]) -> None:
    """Take in one step of the warm-up, and set "root", sqrt(eta), in the state of each `Point`."""
    if not points:
        return
    step, warmup, batches = (points[0].options.get(name, 1) for name in ("step", "warmup", "batches"))
    memory = 1 / min(step, 10 if step < 0.75 * warmup else 10 + step - 0.75 * warmup)  # the last quarter averages
    units, whitened = [], []
    for at in points:
        state, budget = at.state, 4 * at.options.get("friction", 1) * at.options["temperature"]
        u = ((gradient := at.gradient) - state.get("gradient", 0)) / 2**0.5
        state["gradient"], state["square"] = gradient, state.get("square", u.square()).lerp(u.square(), memory)
        # The tensor's mean is added, since a unit that is idle now may be busy later.
        size = state["square"] + state["square"].mean() + (at.options["prior_precision"] + 1e-12) * budget
        units.append((budget / size).sqrt())
        whitened.append(u * size.rsqrt())

    top = [at.state.get("top", v) for at, v in zip(points, whitened, strict=True)]
    along = _dot(whitened, top) / _dot(top, top).sqrt().clamp(min=1e-30)
    top = [z.lerp(v * along, memory) for z, v in zip(top, whitened, strict=True)]  # its length is the eigenvalue
    heat = (HOTTEST / _dot(top, top).sqrt()).clamp(max=OWN) * max(min(batches, CANCELLING), _allowance(step / warmup))
    for at, unit, z in zip(points, units, top, strict=True):
        at.state["top"], at.state["root"] = z, unit * heat.sqrt()
        if step == warmup:
            del at.state["gradient"], at.state["square"], at.state["top"]


def _allowance(share: float) -> float:
    """Rises from 1 to `CLIMB` in the first tenth of the warm-up, and is back at 1 for its last quarter."""
    return CLIMB ** max(0.0, min(1.0, share / 0.1, (0.75 - share) / 0.25))


def _dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(first, second, strict=True)]).sum()
