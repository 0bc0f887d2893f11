"""The papers' claims, each as comparisons between recorded rows. A row is a label, such as "bdk (T=1)"."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from .priors import ONE_OF_EACH
from .records import Record
from .verdicts import Comparison, Quantity, Trial

TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "cifar5": "CIFAR5", "svhn5": "SVHN5"}
IMAGES, CHAINS = ("mnist", "cifar10", "cifar100"), ("mnist", "cifar5", "svhn5")
STUDENTS = ("v-bdk", "bdpk")
ACCURACY, ECE, ENTROPY, AUROC = "accuracy (%)", "ECE (%)", "unseen entropy (bits)", "unseen AUROC"


@dataclass(frozen=True)
class Claim:
    """`evidence` is what the paper offers. `chapter` is where the book explains it."""

    id: str
    text: str
    evidence: str
    chapter: int
    trials: Sequence[Trial]


def metric(row: str, name: str, note: str = "") -> Quantity:
    return Quantity(row + note, (row,), lambda r: r.metrics[name], name)


def derived(row: str, read: Callable[[Record], float], note: str = "") -> Quantity:
    return Quantity(row + note, (row,), read)


def points(dataset: str) -> float:
    """The smallest difference in accuracy or ECE that matters, in percentage points."""
    return 0.1 if dataset == "mnist" else 0.5


def beyond(dataset: str) -> str:
    """A data set's title, for a claim that the paper shows on colour images only."""
    return TITLES[dataset] + ", where the paper offers no evidence" * (dataset == "mnist")


def over(
    what: str, name: str, rows: Sequence[str], rivals: Sequence[str], matters: float, bar: float = 0.0
) -> list[Comparison]:
    """Each of `rows` exceeds each of `rivals` in the metric `name`."""
    return [Comparison(what, metric(a, name), metric(b, name), matters, bar) for a, b in product(rows, rivals)]


def accuracy(dataset: str, rows: Sequence[str], rivals: Sequence[str], bar: float = 0.0) -> list[Comparison]:
    return over(ACCURACY, "accuracy", rows, rivals, points(dataset), bar)


def a1(noise: str) -> Trial:
    what, name = "coverage outside (%)", "coverage_outside"
    nll = [derived(row, lambda r: min(r.metrics["nll_outside"], 10)) for row in ("exact", "mmd-weight")]
    tests = [
        Comparison(what, metric("mmd-weight", name), None, 5, bar=80),
        Comparison("NLL outside, capped at 10", nll[0], nll[1], 0.5, bar=-2),
        *over(what, name, ["mmd-weight"], ["dnn", "mc-dropout", "bbb-weight"], 5),
    ]
    controls = over(what, name, ["mmd-weight"], ["no-regulariser"], 5)
    return Trial(f"{noise} noise", "regression", f"gp-{noise}", tests, controls)


def a2(d: str) -> Trial:
    tests = accuracy(d, ["mmd-weight"], ["dnn", "mc-dropout"])
    return Trial(TITLES[d], "classification", d, tests, accuracy(d, ["mmd-weight"], ["no-regulariser"]))


def a3(d: str, row: str = "bbb-weight", note: str = "") -> Trial:
    tests = accuracy(d, ["dnn"], [row], bar=10) + accuracy(d, ["dnn"], ["bbb-neuron"])
    return Trial(TITLES[d] + note, "classification", d, tests, accuracy(d, ["dnn"], ["bbb-weight (tuned)"], bar=10))


def a4() -> Trial:
    def across(method: str, combine: Callable[[list[float]], float]) -> Quantity:
        priors = [prior for prior in ONE_OF_EACH if not (method == "bbb-neuron" and prior.startswith("U"))]
        rows = tuple(f"{method} ({prior})" for prior in priors)
        return Quantity(method, rows, lambda r: 0 if r.status == "diverged" else r.metrics["accuracy"], combine=combine)

    what, mmd = "range of accuracy over priors (%)", across("mmd-weight", np.ptp)
    tests = [Comparison(what, None, mmd, 0.5, bar=-3), Comparison(what, across("bbb-neuron", np.ptp), mmd, 0.5)]
    control = Comparison(ACCURACY, across("mmd-weight", np.mean), metric("no-regulariser", "accuracy"), 0.5)
    return Trial("CIFAR-10", "priors", "cifar10", tests, [control])


def a5(d: str) -> Trial:
    what, name = "mutual information (nats)", "mutual_information"
    growth = derived("mmd-weight", lambda r: r.metrics["median_sigma"] / r.metrics["median_sigma_initial"])
    tests = [Comparison("median sigma over its start", growth, None, 0.05, bar=2)]
    tests += over(what, name, ["mmd-weight"], ["bbb-neuron"], 0.001)
    return Trial(beyond(d), "classification", d, tests, over(what, name, ["mmd-weight"], ["no-regulariser"], 0.001))


def a6(d: str) -> Trial:
    controls = over(ECE, "ece", ["mc-dropout-no-decay", "no-regulariser"], ["mmd-weight"], points(d))
    controls += [Comparison(ECE, metric("dnn", "ece_scaled", ", scaled"), metric("mmd-weight", "ece"), points(d))]
    return Trial(TITLES[d], "classification", d, over(ECE, "ece", ["dnn"], ["mmd-weight"], points(d)), controls)


def a7(d: str) -> Trial:
    def kept(row: str, inputs: str, measure: str, curve: str) -> Quantity:
        def read(r: Record) -> float:  # under the strongest attack or noise, averaged over the thresholds
            name = [name for name in r.curves["rejection"] if name.startswith(inputs.lower())][-1]
            return float(np.nanmean(np.array(r.curves["rejection"][name][measure][curve], dtype=float)))

        return derived(row, read, ", " + measure.replace("_", " ").replace("bcu", "BCU"))

    def lead(row: str, inputs: str, rival: str, curve: str, how: str) -> Comparison:
        sides = kept(row, inputs, "bcu", curve), kept(row, inputs, rival, curve)
        return Comparison(f"accuracy of kept rows under {inputs}, {how} (%)", *sides, 0.5)

    cases = list(product(("mmd-weight", "mc-dropout"), ("FGSM", "noise")))
    tests = [lead(*case, "expected_entropy", "accuracy", "by Eq. 15") for case in cases]
    controls = [
        lead(*case, rival, "accuracy_at_coverage", "at equal coverage")
        for case, rival in product(cases, ("expected_entropy", "predictive_entropy"))
    ]
    return Trial(beyond(d), "classification", d, tests, controls)


def _at(variant: str, *methods: str) -> list[str]:
    return [f"{method} ({variant})" if variant else method for method in methods]


def _chain_trial(d: str, variant: str, tests: Sequence[Comparison], controls: Sequence[Comparison]) -> Trial:
    return Trial(f"{TITLES[d]}, {variant or 'cold chain'}", "distillation", d, tests, controls)


def b1(d: str, v: str = "") -> Trial:
    apd = ["apd-online", "apd-offline"] if (d, v) == ("mnist", "") else []
    tests = accuracy(d, _at(v, *STUDENTS), ["bbb", *_at(v, "bdk", "sgld-100"), *apd])
    return _chain_trial(d, v, tests, accuracy(d, _at(v, *STUDENTS), [*_at(v, "sgld-spread"), "ensemble"]))


def b2(d: str, v: str = "") -> Trial:
    students, name = _at(v, *STUDENTS), "ood_entropy_bits"
    tests = over(ENTROPY, name, students, _at(v, "bdk", "sgld-100"), 0.05)
    tests += over(ENTROPY, name, students[1:], students[:1], 0.05)
    alone, ranked = over(ENTROPY, name, students, ["bbb"], 0.05), over(AUROC, "ood_auroc", students, ["bbb"], 0.005)
    return _chain_trial(d, v, tests, alone + ranked) if d == "mnist" else _chain_trial(d, v, tests + alone, ranked)


def b3(d: str) -> Trial:
    evbe, centre = ["evbe"], ["evbe (mean weights)"]
    if d == "mnist":
        return _chain_trial(d, "", accuracy(d, evbe, ["sgld-all"], bar=-0.5), accuracy(d, evbe, centre))
    return _chain_trial(d, "", accuracy(d, ["sgld-all"], evbe, bar=5), accuracy(d, centre, evbe, bar=5))


def _resists(rows: Sequence[str], rival: str, attack: str) -> list[Comparison]:
    def left(row: str) -> Quantity:
        return derived(row, lambda r: r.curves["attacks"][attack]["accuracy"][-1])

    what = f"accuracy under the strongest {'FGSM' if attack == 'fgsm' else 'margin'} attack (%)"
    return [Comparison(what, left(row), left(rival), 1, bar=10) for row in rows]


def b4(v: str) -> Trial:
    rows = _at(v, "sgld-100", "bdpk")
    return _chain_trial("mnist", v, _resists(rows, "sgd", "fgsm"), _resists(rows, "sgd", "margin"))


def b5(d: str) -> Trial:
    scaled = metric("sgd", "ece_scaled", ", scaled")
    controls = [Comparison(ECE, scaled, metric(row, "ece"), points(d)) for row in STUDENTS]
    tests = over(ECE, "ece", ["bdk"], STUDENTS, points(d))
    return Trial(f"{beyond(d)}, cold chain", "distillation", d, tests, controls)


def b6() -> Trial:
    def ahead(rows: Sequence[str], rival: str, bar: float = 0.0) -> list[Comparison]:
        return over("accuracy, mean over rounds (%)", "mean_accuracy", rows, [rival], 0.5, bar)

    controls = [c for row in STUDENTS for c in ahead([row], f"{row} (random)")]
    controls += ahead(_at("entropy", *STUDENTS), "bdk")
    tests = ahead(STUDENTS, "bdk") + ahead(STUDENTS, "sgld-spread", bar=-1)
    return Trial("MNIST, cold chain", "active-learning", "mnist", tests, controls)


def b7() -> Trial:
    def size(row: str, name: str = "stored_bytes", note: str = "") -> Quantity:
        return Quantity(row + note, (row, "sgd"), lambda r: r.metrics.get(name, r.metrics["stored_bytes"]), "", ratio)

    def ratio(sizes: list[float]) -> float:
        return max(sizes) / min(sizes)  # a plain network is the smaller

    what, both = "bytes, in plain networks", size("apd-online", "stored_bytes_with_critic", " with critic")
    tests = [Comparison(what, None, size(row), 0, bar=-4, exact=True) for row in STUDENTS]
    tests += [Comparison(what, q, None, 0, bar, exact=True) for q, bar in ((size("apd-online"), 90), (both, 180))]
    return Trial("MNIST", "distillation", "mnist", tests)


def b8(d: str) -> Trial:
    def entropy(row: str, attack: str, rise: bool = True) -> Quantity:
        def read(r: Record) -> float:
            curve = r.curves["attacks"][attack]["entropy"]
            return max(curve) - curve[0] if rise else curve[-1]

        return derived(row, read)

    if d == "mnist":
        what, others = "largest rise in entropy under {} (nats)", ("sgld-100", "bdk", *STUDENTS)
        tests = [Comparison(what.format("FGSM"), entropy("bbb", "fgsm"), None, 0.02, bar=0.1)]
        tests += [Comparison(what.format("FGSM"), None, entropy(row, "fgsm"), 0.02, bar=-0.1) for row in others]
        what = what.format("the margin attack")
        controls = [Comparison(what, entropy("bbb", "margin"), entropy(row, "margin"), 0.02) for row in STUDENTS]
        return _chain_trial(d, "", tests, controls)
    what, plain = "entropy under the strongest FGSM (nats)", entropy("bdk", "fgsm", False)
    tests = [Comparison(what, entropy(row, "fgsm", False), plain, 0.02) for row in STUDENTS]
    return _chain_trial(d, "", _resists(["sgld-100"], "bdpk", "fgsm") + tests, _resists(["sgld-100"], "bdpk", "margin"))


CLAIMS = (
    Claim(
        "A1",
        "Only MMD's interval widens sensibly outside the data",
        "Figs. 1 and 2: one data set for each kind of noise, judged by eye",
        2,
        [a1("homoscedastic"), a1("heteroscedastic")],
    ),
    Claim(
        "A2", "Weight-wise MMD is more accurate than a plain network and MC dropout", "Table 1", 3, [*map(a2, IMAGES)]
    ),
    Claim(
        "A3",
        "Weight-wise Bayes by Backprop fails, and the neuron-wise one lags",
        "Table 1, where the weight-wise one does not converge on either CIFAR",
        3,
        [a3("mnist"), a3("mnist", "bbb-weight (weight=128)", ", KL weighted as in the code"), *map(a3, IMAGES[1:])],
    ),
    Claim("A4", "MMD is robust to the prior, and Bayes by Backprop is not", "Table 2: fifteen priors", 4, [a4()]),
    Claim("A5", "MMD fits a richer posterior", "Fig. 3: histograms of weights on CIFAR-10", 3, [*map(a5, IMAGES)]),
    Claim("A6", "MMD is well calibrated without weight decay", "Table 3", 5, [*map(a6, IMAGES)]),
    Claim(
        "A7",
        "BCU rejects attacked and noisy inputs better than entropy",
        "Figs. 4 and 5: one model on each CIFAR, under the rule of Eq. 15",
        6,
        [*map(a7, IMAGES)],
    ),
    Claim(
        "B1",
        "V-BDK and BDPK are more accurate than Bayes by Backprop, BDK, APD and the last 100 samples",
        "Table 1",
        8,
        [b1("mnist"), b1("mnist", "T=1"), *map(b1, CHAINS[1:])],
    ),
    Claim(
        "B2",
        "On unseen data V-BDK and BDPK are more uncertain than BDK and the last 100 samples, and BDPK the "
        "more so; on colour images they owe that to their teacher",
        "Table 1 and Fig. 1. The table's unit may be nats, so only the order is judged",
        9,
        [b2("mnist"), b2("mnist", "T=1"), *map(b2, CHAINS[1:])],
    ),
    Claim("B3", "EVBE does well on the MLP and collapses on the LeNet", "Table 1", 8, [*map(b3, CHAINS)]),
    Claim("B4", "SGLD and BDPK resist FGSM on MNIST", "Fig. 2", 9, [b4(""), b4("T=1 standard prior")]),
    Claim(
        "B5", "V-BDK and BDPK are better calibrated than BDK", "Fig. 3, on CIFAR5 and SVHN5 only", 9, [*map(b5, CHAINS)]
    ),
    Claim("B6", "In active learning V-BDK and BDPK beat BDK and match SGLD", "Fig. 4", 10, [b6()]),
    Claim(
        "B7",
        "V-BDK and BDPK store a few times the weights; APD stores 100 times, and 200 with its critic",
        "a count of parameters in the text",
        8,
        [b7()],
    ),
    Claim(
        "B8",
        "Under FGSM only Bayes by Backprop grows uncertain on MNIST; on SVHN5 SGLD resists, BDPK does not, "
        "and both students are less overconfident than BDK",
        "Fig. 2",
        9,
        [b8("mnist"), b8("svhn5")],
    ),
)

# The mean accuracy that a faithful implementation should reach, at the paper scale.
TARGETS = {
    ("classification", "mnist", "mmd-weight"): 98.6,
    ("distillation", "mnist", "sgld-all"): 98.5,
    ("distillation", "mnist", "v-bdk"): 98.3,
    ("distillation", "mnist", "bdpk"): 98.4,
    ("classification", "cifar10", "dnn"): 74.73 - 1.5,
    ("classification", "cifar10", "mmd-weight"): 75.64 - 1.5,
}
