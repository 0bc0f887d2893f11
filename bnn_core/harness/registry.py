"""The experiments by name. Each is a module with one `EXPERIMENT`."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from .. import names
from . import methods
from .protocol import Arm, Experiment

EXPERIMENTS = ("regression", "classification", "priors", "sgld", "distillation", "active-learning", "fidelity", "uci")


def get_experiment(name: str, *, plugins: bool = True) -> Experiment:
    name = names.match("experiment", name, EXPERIMENTS)
    experiment = import_module(f"..experiments.{name.replace('-', '_')}", __package__).EXPERIMENT
    return extended(experiment) if plugins else experiment


def extended(experiment: Experiment) -> Experiment:
    """`experiment` with the rows that are registered for it."""
    added = {key: method for key, method in methods.PLUGGED.items() if method.experiment == experiment.name}

    def arms(scale: str, dataset: str) -> list[Arm[Any]]:
        rows = {str(arm): arm for arm in experiment.arms(scale, dataset)}
        for key, method in added.items():
            if like := rows.get(method.like):
                settings = method.settings(like.settings) if method.settings else like.settings
                rows[method.name] = Arm(method.name, replace(settings, plugin=key))
        return list(rows.values())

    return replace(experiment, arms=arms) if added else experiment


def all_datasets() -> list[str]:
    """The data sets of every experiment."""
    return list(dict.fromkeys(dataset for name in EXPERIMENTS for dataset in get_experiment(name).datasets))
