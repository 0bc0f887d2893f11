"""Stochastic gradient Langevin dynamics (Welling and Teh; Eq. 6 of Shen et al.) as a torch optimiser."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import checks
from .randomness import derive, new_seed, standard_normal
from .training import GPU_CHECK_EVERY, DivergenceError

# Multiples of the step size, as functions of step / decay_steps.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda t: 1.0,
    "polynomial": lambda t: (1 + t) ** -0.55,
    "cosine": lambda t: (1 + math.cos(math.pi * (t % 1))) / 2,  # starts again every decay_steps
}


class SGLD(torch.optim.Optimizer):
    """Sample p(w | data)^(1 / T) under the prior N(0, 1 / prior_precision).

        w <- w - (eta / 2) (prior_precision * w + N * g) + sqrt(eta * T) * eps,    eps ~ N(0, I)

    `step()` follows `backward()` of the batch's MEAN negative log-likelihood, whose gradient is g; N is
    `num_data` and T is `temperature`. eta is `lr`, raised linearly over `warmup` steps and multiplied by the
    `schedule` ("constant", or "polynomial" or "cosine" on the time scale `decay_steps`).

    With `precondition`, each weight's eta is divided by `eps` + the root of a running mean of g^2 (RMSprop,
    with decay `alpha`). The term for that factor's dependence on w is left out, so it is biased unless
    `alpha` is near 1. The factor is capped so that eta * prior_precision stays under 0.1.

    The noise is a function of the seed and the step, both in `state_dict()`, so a resumed chain continues
    exactly. Without a `seed`, the first step takes one from torch's generator.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        num_data: int,
        prior_precision: float = 1.0,
        temperature: float = 1.0,
        *,
        warmup: int = 0,
        schedule: str = "constant",
        decay_steps: int = 1000,
        precondition: bool = False,
        alpha: float = 0.99,
        eps: float = 1e-5,
        seed: int | None = None,
    ) -> None:
        defaults = {"lr": lr, "num_data": num_data, "prior_precision": prior_precision}
        defaults |= {"temperature": temperature, "warmup": warmup, "decay_steps": decay_steps, "step": 0}
        more = {"schedule": schedule, "precondition": precondition, "alpha": alpha, "eps": eps, "seed": seed}
        super().__init__(params, {**defaults, **more})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self.defaults | param_group
        for name in ("lr", "eps", "prior_precision", "temperature"):
            checks.positive(name, group[name], or_zero=name not in ("lr", "eps"))
        for name in ("num_data", "decay_steps", "warmup"):
            checks.count(name, group[name], least=int(name != "warmup"))
        checks.choice("schedule", group["schedule"], SCHEDULES)
        checks.fraction("alpha", group["alpha"])
        super().add_param_group(param_group)
        if any(p.element_size() < 4 for p in param_group["params"]):
            raise ValueError("half-precision weights would round SGLD's noise away: use float32, with autocast")

    def step_size(self, group: int = 0) -> float:
        """eta of the next step."""
        options = self.param_groups[group]
        ramp = min(1.0, (options["step"] + 1) / max(1, options["warmup"]))
        return options["lr"] * ramp * SCHEDULES[options["schedule"]](options["step"] / options["decay_steps"])

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for index, group in enumerate(self.param_groups):
            eta, n, precision = self.step_size(index), group["num_data"], group["prior_precision"]
            noise_sd = math.sqrt(eta * group["temperature"])
            group["seed"] = new_seed() if group["seed"] is None else group["seed"]
            group["step"] += 1
            for position, w in enumerate(group["params"]):
                if w.grad is None:
                    continue
                noise = standard_normal(w, derive(group["seed"], index, position, group["step"]))
                g = w.grad.to_dense()
                if group["precondition"]:
                    scale = self._preconditioner(w, g, group)
                    w.addcmul_(scale, precision * w + n * g, value=-eta / 2)
                    w.addcmul_(scale.sqrt_(), noise, value=noise_sd)
                else:
                    w.mul_(1 - eta / 2 * precision).add_(g, alpha=-eta / 2 * n).add_(noise, alpha=noise_sd)
                if (w.is_cpu or group["step"] % GPU_CHECK_EVERY == 0) and not math.isfinite(w.sum()):
                    raise DivergenceError(group["step"], "the chain's weights")
        return loss

    def _preconditioner(self, w: torch.Tensor, g: torch.Tensor, group: dict[str, Any]) -> torch.Tensor:
        state = self.state[w]
        state["square_average"] = state.get("square_average", g * g).lerp(g * g, 1 - group["alpha"])
        least = 10 * group["lr"] * group["prior_precision"]  # or a weight with no gradient overshoots its prior
        return 1 / (group["eps"] + state["square_average"].sqrt()).clamp(min=least)
