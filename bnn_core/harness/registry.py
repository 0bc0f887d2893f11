"""The experiments by name. Each is a module with one `EXPERIMENT`."""

from importlib import import_module

from .._support import names
from .plugins import extended
from .protocol import Experiment

EXPERIMENTS = ("regression", "classification", "priors", "sgld", "distillation", "active-learning", "fidelity", "uci")


def get_experiment(name: str, *, plugins: bool = True) -> Experiment:
    name = names.match("experiment", name, EXPERIMENTS)
    experiment = import_module(f"..experiments.{name.replace('-', '_')}", __package__).EXPERIMENT
    return extended(experiment) if plugins else experiment


def all_datasets() -> list[str]:
    """The data sets of every experiment."""
    return list(dict.fromkeys(dataset for name in EXPERIMENTS for dataset in get_experiment(name).datasets))
