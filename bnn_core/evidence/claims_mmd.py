"""The claims of Pomponi et al., part by part."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ..experiments.priors import ONE_OF_EACH, PRIORS
from ..harness.records import Record
from .statements import ACCURACY, ECE, TITLES, Claim, accuracy, at, derived, metric, on_target, over, points
from .verdicts import Check, Comparison, Quantity, Trial

IMAGES = ("mnist", "cifar10", "cifar100")
MMD, FREE = "mmd-weight", "no-regulariser"


def _on_images(d: str, says: str, tests: Sequence[Comparison], controls: Sequence[Comparison] = ()) -> Trial:
    return Trial(TITLES[d], "classification", d, tests, controls, says, [on_target("classification", d, MMD)])


def fits(noise: str, row: str) -> Check:
    """With next to no noise the exact posterior is out of any network's reach, so the limit there is absolute."""
    if noise == "homoscedastic":
        limit = Comparison("RMSE inside", None, metric(row, "rmse_inside"), 0.01, bar=-0.1)
        return Check(f"{row} with an RMSE inside under 0.1, a hundredth of the curves' sd", limit)
    allowed = derived("exact", lambda r: 1.5 * r.metrics["rmse_inside"], " × 1.5")
    limit = Comparison("RMSE inside", allowed, metric(row, "rmse_inside"), 0.01)
    return Check(f"{row} with an RMSE inside within 1.5 times the exact posterior's", limit)


def capped_nll(r: Record) -> float:
    """A record leaves out an NLL that is not finite."""
    return min(r.metrics.get("nll_outside", 10), 10)


def intervals() -> Iterator[Trial]:
    """The released code draws its band from the noise output alone, so that is the band of the rows as released."""
    bands = {"as released": ("noise band", "noise_band_coverage_outside"), "tuned": ("interval", "coverage_outside")}
    for noise, (variant, (band, name)) in product(("heteroscedastic", "homoscedastic"), bands.items()):
        mmd, free, *rivals = at(variant, MMD, FREE, "dnn", "mc-dropout", "bbb-weight")
        what, title = f"{band} coverage outside (%)", f"{noise}, {variant}"
        exact, ours = (derived(row, capped_nll) for row in ("exact", mmd))
        covers = [
            Comparison(what, metric(mmd, name), None, 5, bar=80),
            Comparison("NLL outside, capped at 10", exact, ours, 0.5, bar=-2),
        ]
        control, needs = over(what, name, [mmd], [free], 5), [fits(noise, mmd)]
        yield Trial(title, "regression", f"gp-{noise}", covers, control, "MMD's band holds the curve", needs)
        wider = over(what, name, [mmd], rivals, 5)
        if (noise, variant) == ("homoscedastic", "tuned"):  # a rival that overrates the noise covers for no reason
            small = Comparison("noise sd inside", None, metric(rivals[0], "noise_sd_inside"), 0.01, bar=-0.1)
            needs = [*needs, Check(f"{rivals[0]} with a noise sd under 0.1, ten times the true one", small)]
        yield Trial(title, "regression", f"gp-{noise}", wider, (), "MMD's band holds more than its rivals'", needs)


def accuracies() -> Iterator[Trial]:
    for d in IMAGES:
        yield _on_images(d, "MMD beats the plain network", accuracy(d, [MMD], ["dnn"]), accuracy(d, [MMD], [FREE]))
    for d in IMAGES:
        yield _on_images(d, "MMD beats the authors' dropout", accuracy(d, [MMD], ["mc-dropout (as released)"]))
    for d in IMAGES[:2]:
        yield replace(_on_images(d, "MMD beats our dropout", accuracy(d, [MMD], ["mc-dropout"])), decides=False)


def failures() -> Iterator[Trial]:
    released = "bbb-weight (as released)"
    (mended,) = accuracy("mnist", ["bbb-weight (weight=128)"], [released], bar=10)
    cause = Check("the released loss detaches the mean in log q, and without that it trains", mended)
    for d in IMAGES:
        trial = _on_images(d, "weight-wise BBB fails as released", accuracy(d, ["dnn"], [released], bar=10))
        yield replace(trial, switches=[cause])
    for d in IMAGES:
        yield _on_images(d, "neuron-wise BBB lags", accuracy(d, ["dnn"], ["bbb-neuron"]))
    for d in IMAGES[:2]:
        tests = accuracy(d, ["dnn"], ["bbb-weight"], bar=10)
        yield replace(_on_images(d, "weight-wise BBB fails on the true ELBO", tests), decides=False)


def robustness() -> Iterator[Trial]:
    def across(method: str, priors: Sequence[str], combine: Callable[[list[float]], float]) -> Quantity:
        rows = tuple(f"{method} ({p})" for p in priors if not (method == "bbb-neuron" and p.startswith("U")))
        return Quantity(method, rows, lambda r: 0 if r.status == "diverged" else r.metrics["accuracy"], combine=combine)

    def part(says: str, tests: list[Comparison], controls: list[Comparison]) -> Trial:
        best = Comparison(ACCURACY, across(MMD, PRIORS, max), free, 0.5, bar=-1.5)
        needs = [Check("a prior under which MMD is within 1.5 points of no penalty", best)]
        return Trial("CIFAR-10, 15 priors", "priors", "cifar10", tests, controls, says, needs)

    def steady(method: str, priors: Sequence[str]) -> Comparison:
        return Comparison(what, None, across(method, priors, np.ptp), 0.5, bar=-3)

    def less_steady(priors: Sequence[str]) -> Comparison:
        return Comparison(what, across("bbb-neuron", priors, np.ptp), across(MMD, priors, np.ptp), 0.5)

    what, free = "range of accuracy over priors (%)", metric(FREE, "accuracy")
    for method, kind in ((MMD, "weight"), ("mmd-neuron", "neuron")):
        acts = Comparison(ACCURACY, across(method, PRIORS, np.mean), free, 0.5)
        yield part(f"{kind}-wise MMD hardly minds its prior", [steady(method, PRIORS)], [acts])
    yield part("BBB minds its prior more", [less_steady(PRIORS)], [])
    sample = part("MMD hardly minds its prior, and BBB does", [steady(MMD, ONE_OF_EACH), less_steady(ONE_OF_EACH)], [])
    yield replace(sample, title="CIFAR-10, 4 priors", decides=False)


def richness() -> Iterator[Trial]:
    def spread(method: str) -> Quantity:
        return derived(f"{method} (Laplace(0, 1))", lambda r: float(np.mean([w["sd"] for w in r.curves["weights"]])))

    broader = Comparison("sd of a layer's weights", spread(MMD), spread("bbb-neuron"), 0.005)
    (trains,) = accuracy("cifar10", [f"{MMD} (Laplace(0, 1))"], [FREE], bar=-1.5)
    needs = [Check("MMD within 1.5 points of no penalty", trains)]
    yield Trial("CIFAR-10", "priors", "cifar10", [broader], (), "MMD's weights spread wider than BBB's", needs)
    what, name = "mutual information (nats)", "mutual_information"
    growth = derived(MMD, lambda r: r.metrics["median_sigma"] / r.metrics["median_sigma_initial"])
    tests = [Comparison("median sigma over its start", growth, None, 0.05, bar=2)]
    tests += over(what, name, [MMD], ["bbb-neuron"], 0.001)
    (start,) = over(what, name, [f"{FREE} (wide)"], [FREE], 0.001)
    text = "sigma stays where it starts: on MNIST a wider start makes the draws differ, even with no penalty"
    cause = Check(text, start, ("classification", "mnist", "paper"))
    for d in ("cifar10", "mnist"):
        trial = _on_images(d, "MMD learns how unsure each weight is", tests, over(what, name, [MMD], [FREE], 0.001))
        yield replace(trial, switches=[cause], decides=d == "cifar10")


def calibration() -> Iterator[Trial]:
    for d in IMAGES:
        controls = over(ECE, "ece", ["mc-dropout-no-decay", FREE], [MMD], points(d))
        controls += [Comparison(ECE, metric("dnn", "ece_scaled", ", scaled"), metric(MMD, "ece"), points(d))]
        yield _on_images(
            d, "MMD is better calibrated than the plain network", over(ECE, "ece", ["dnn"], [MMD], points(d)), controls
        )


def rejection() -> Iterator[Trial]:
    def kept(row: str, measure: str, curve: str) -> Quantity:
        def read(r: Record) -> float:  # under the strongest attack, averaged over the thresholds
            name = [name for name in r.curves["rejection"] if name.startswith("fgsm")][-1]
            return float(np.nanmean(np.array(r.curves["rejection"][name][measure][curve], dtype=float)))

        return Quantity(measure.replace("_", " ").replace("bcu", "BCU"), (row,), read)

    def lead(row: str, rival: str, curve: str, how: str) -> Comparison:
        return Comparison(f"accuracy of kept rows, {how} (%)", kept(row, "bcu", curve), kept(row, rival, curve), 0.5)

    for d, row, decides in (("cifar100", MMD, True), ("cifar10", "mc-dropout", True), ("cifar10", MMD, False)):
        tests = [lead(row, "expected_entropy", "accuracy", "by Eq. 15")]
        rivals = ("expected_entropy", "predictive_entropy")
        controls = [lead(row, rival, "accuracy_at_coverage", "keeping equal shares") for rival in rivals]
        trial = _on_images(d, "BCU keeps more accurate rows under FGSM", tests, controls)
        yield replace(trial, title=f"{TITLES[d]}, {row}", decides=decides)


CLAIMS = (
    Claim("A1", "Only MMD's interval widens sensibly outside the data", "Figs. 1 and 2", 2, [*intervals()]),
    Claim("A2", "Weight-wise MMD is more accurate than a plain network and MC dropout", "Table 1", 3, [*accuracies()]),
    Claim("A3", "Weight-wise Bayes by Backprop fails, and the neuron-wise one lags", "Table 1", 3, [*failures()]),
    Claim("A4", "MMD is robust to the prior, and Bayes by Backprop is not", "Table 2", 4, [*robustness()]),
    Claim("A5", "MMD fits a richer posterior", "Fig. 3", 4, [*richness()]),
    Claim("A6", "MMD is well calibrated without weight decay", "Table 3", 5, [*calibration()]),
    Claim("A7", "BCU rejects attacked inputs better than entropy", "Figs. 4 and 5", 6, [*rejection()]),
)
