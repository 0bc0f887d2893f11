"""Likelihoods: what a model's outputs say about the targets."""

from torch import nn

from .._support import checks, models
from .base import Function, Likelihood, LikelihoodLike
from .classification import Bernoulli, Categorical
from .labels import Classification, Items, hard_labels
from .logits import class_logits, probabilities
from .regression import Gaussian, mean_and_log_sd, rescaled

__all__ = [
    "Bernoulli", "Categorical", "Classification", "Function", "Gaussian", "Items", "Likelihood", "LikelihoodLike",
    "class_logits", "hard_labels", "mean_and_log_sd", "probabilities", "rescaled", "resolve",
]  # fmt: skip

categorical, bernoulli, gaussian = Categorical(), Bernoulli(), Gaussian()


def resolve(likelihood: LikelihoodLike | None, model: nn.Module | None = None) -> Likelihood:
    """What a name, a function or a `Likelihood` stands for. None is Gaussian if `model` is a regression."""
    if likelihood is None:
        return gaussian if model is not None and models.is_regression(model) else categorical
    if callable(likelihood):
        return likelihood if isinstance(likelihood, Likelihood) else Function(likelihood)
    named = {"categorical": categorical, "bernoulli": bernoulli, "gaussian": gaussian}
    checks.choice("likelihood", likelihood, named)
    return named[likelihood]
