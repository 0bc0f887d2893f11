"""Table 2 of Pomponi et al.: fifteen priors, beside a network that has none (claim A4)."""

from dataclasses import replace

from . import classification
from .classification import Classification, bbb, with_mmd
from .protocol import Arm, Experiment

PRIORS = (
    *("N(0, 1)", "N(0, 0.1)", "N(0, 0.01)"),
    *("Laplace(0, 1)", "Laplace(0, 0.1)", "Laplace(0, 0.01)", "Laplace(0, 0.05)"),
    *("U(-1, 1)", "U(-0.1, 0.1)", "U(-0.2, 0.2)"),
    *("SN(1, 0.1, 0.5)", "SN(1, 0.1, 0.2)", "SN(0.1, 0.001, 0.5)", "SN(0.1, 0.001, 0.7)", "SN(0.01, 0.001, 0.8)"),
)


def arms(scale: str, dataset: str) -> list[Arm[Classification]]:
    base = replace(classification.settings(scale, dataset), epsilons=(), noise_sds=())
    methods = {
        "bbb-neuron": bbb(base, "neuron"),
        "mmd-neuron": with_mmd(base, "neuron"),
        "mmd-weight": with_mmd(base, "weight"),
    }
    rows = [Arm(method, replace(s, prior=prior), prior) for prior in PRIORS for method, s in methods.items()]
    return [Arm("no-regulariser", replace(base, posterior="weight")), *rows]


EXPERIMENT = Experiment(
    name="priors",
    summary="Accuracy under fifteen priors (the paper's table is on cifar10)",
    datasets=classification.EXPERIMENT.datasets,
    headline=("accuracy", "median_sigma"),
    arms=arms,
    run=classification.run,
)
