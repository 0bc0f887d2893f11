"""Table 2 of Pomponi et al.: fifteen priors, beside a network that has none (claim A4)."""

from dataclasses import replace

from ..harness.protocol import Arm, Experiment
from . import classification
from .classification import Classification, bbb, wide, with_mmd

PRIORS = (
    *("N(0, 1)", "N(0, 0.1)", "N(0, 0.01)"),
    *("Laplace(0, 1)", "Laplace(0, 0.1)", "Laplace(0, 0.01)", "Laplace(0, 0.05)"),
    *("U(-1, 1)", "U(-0.1, 0.1)", "U(-0.2, 0.2)"),
    *("SN(1, 0.1, 0.5)", "SN(1, 0.1, 0.2)", "SN(0.1, 0.001, 0.5)", "SN(0.1, 0.001, 0.7)", "SN(0.01, 0.001, 0.8)"),
)
ONE_OF_EACH = ("N(0, 0.01)", "Laplace(0, 1)", "U(-0.2, 0.2)", "SN(0.1, 0.001, 0.5)")  # the rows with several seeds
WIDE_PRIORS = PRIORS[:3]  # tried again with a penalty that acts


def arms(scale: str, dataset: str) -> list[Arm[Classification]]:
    base = replace(classification.settings(scale, dataset), epsilons=(), noise_sds=())
    methods = {
        "bbb-neuron": bbb(base, "neuron"),
        "mmd-neuron": with_mmd(base, "neuron"),
        "mmd-weight": with_mmd(base, "weight"),
    }
    rows = [Arm(method, replace(s, prior=prior), prior) for prior in PRIORS for method, s in methods.items()]
    free, acting = replace(base, posterior="weight"), wide(methods["mmd-weight"])
    wide_rows = [Arm("mmd-weight", replace(acting, prior=prior), f"wide, {prior}") for prior in WIDE_PRIORS]
    return [Arm("no-regulariser", free), *rows, Arm("no-regulariser", wide(free), "wide"), *wide_rows]


EXPERIMENT = Experiment(
    name="priors",
    summary="Accuracy under fifteen priors (the paper's table is on cifar10)",
    datasets=classification.EXPERIMENT.datasets,
    headline=("accuracy", "median_sigma"),
    arms=arms,
    run=classification.run,
    methods=classification.METHODS,
)
