"""What a file holds of a `Predictor` or a `Regressor` beside its model, as plain data."""

from dataclasses import asdict
from statistics import NormalDist
from typing import Any

from torch import nn

from ..likelihoods import Bernoulli, Categorical, categorical
from ..rejection import RULES
from .predictor import Predictor
from .regressor import Regressor

LIKELIHOODS = {kind.__name__: kind for kind in (Categorical, Bernoulli)}


def of(served: Any) -> dict[str, Any]:
    """Entries of the file's description. A calibration that no longer holds is refused."""
    if isinstance(served, Predictor | Regressor) and served.grounds is not None:
        served.grounds.require(served)
    if isinstance(served, Regressor):
        names = "samples seed coverage batch_size factors target_shape"
        return {"regressor": {name: getattr(served, name) for name in names.split()}}
    if not isinstance(served, Predictor):
        return {}
    if served.rule is not None and type(served.rule) not in RULES.values():
        raise TypeError(f"cannot store the rule {served.rule}; use rule=predictor.threshold in its place")
    if (kind := type(served.likelihood)) not in LIKELIHOODS.values():
        raise TypeError(f"cannot store a {kind.__name__} likelihood; save the model, and make the Predictor anew")
    names = "samples seed temperature classes measure batch_size threshold"
    settings = {name: getattr(served, name) for name in names.split()}
    settings["rule"] = None if served.rule is None else {"kind": type(served.rule).__name__, **asdict(served.rule)}
    if served.likelihood is not categorical:
        settings["likelihood"] = {"kind": kind.__name__, **served.likelihood.settings()}
    return {"predictor": settings}


def served(model: nn.Module, description: dict[str, Any]) -> nn.Module | Predictor | Regressor:
    """`model`, inside whatever the description has around it."""
    if options := dict(description.get("regressor", {})):
        factors, shape = options.pop("factors"), options.pop("target_shape")
        regressor = Regressor(model, **options)
        if factors is None and description["version"] == 1:  # which had intervals before it was calibrated
            factors = [NormalDist().inv_cdf((1 + regressor.coverage) / 2)]
        regressor.factors, regressor.target_shape = factors, shape
        return regressor if factors is None else regressor._vouch()
    if not (options := dict(description.get("predictor") or {})):
        return model
    threshold, rule = options.pop("threshold"), dict(options.pop("rule") or {})
    if likelihood := dict(options.get("likelihood", {})):
        options["likelihood"] = LIKELIHOODS[likelihood.pop("kind")](**likelihood)
    predictor = Predictor(model, rule=RULES[rule.pop("kind")](**rule) if rule else None, **options)
    predictor.threshold = threshold
    return predictor if threshold is None and predictor.temperature == 1 else predictor._vouch()
