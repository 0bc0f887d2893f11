"""The experiments by name. Each is a module with one `EXPERIMENT`."""

from importlib import import_module

from .. import checks
from .protocol import Experiment

EXPERIMENTS = ("regression", "classification", "priors", "sgld", "distillation", "active-learning")


def get_experiment(name: str) -> Experiment:
    checks.choice("experiment", name, EXPERIMENTS)
    return import_module(f".{name.replace('-', '_')}", __package__).EXPERIMENT
