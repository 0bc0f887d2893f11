"""The claims of Shen et al., part by part."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..harness.records import Record
from .statements import AUROC, ECE, ENTROPY, TITLES, Claim, accuracy, at, derived, metric, on_target, over, points
from .verdicts import Check, Comparison, Quantity, Trial

CHAINS = ("mnist", "cifar5", "svhn5")
NAMES = {"v-bdk": "V-BDK", "bdpk": "BDPK"}
STUDENTS = tuple(NAMES)
LONG = "long chain"
Comparisons = Callable[[str], Sequence[Comparison]]  # of the rows of a variant


def teacher(d: str) -> Check:
    """A student can inherit only what its teacher has. Half the published lead over SGD is 2.5 and 0.9 points."""
    if d == "mnist":
        return on_target("distillation", d, f"sgld-all ({LONG})")
    lead = {"cifar5": 2.5, "svhn5": 0.9}[d]
    (comparison,) = accuracy(d, ["sgld-all (T=1)"], ["sgd"], bar=lead)
    return Check(f"a chain at T = 1 that leads SGD by {lead} points", comparison)


def saturated(d: str) -> Check:
    """The regime in which the paper sees resistance to FGSM."""
    zeros = metric(f"sgld-100 ({LONG if d == 'mnist' else 'T=1'})", "zero_gradient_entries_percent_fgsm")
    comparison = Comparison("zero entries (%)", zeros, None, 1, bar=97)
    return Check("a chain for which 97% of the input gradient's entries are zero, as in the paper", comparison)


def _part(
    d: str, says: str, tests: Comparisons, controls: Comparisons = lambda v: (), *needs: Check, weaker: str = ""
) -> Trial:
    """On the chain that is nearest to the paper's or, until that has runs, on the variant `weaker`."""

    def on(variant: str) -> Trial:
        title = f"{TITLES[d]}, {variant or 'cold chain'}"
        return Trial(title, "distillation", d, tests(variant), controls(variant), says, (teacher(d), *needs))

    return replace(on(LONG if d == "mnist" else "T=1"), otherwise=on(weaker))


def _untaught(variant: str) -> list[str]:
    """The BBB that takes as many steps as that variant's students."""
    return at(variant, "bbb") if variant == LONG else ["bbb"]


def accuracies(d: str) -> Iterator[Trial]:
    """On MNIST each student has parts of its own, so that one's failure does not hide the other's success."""
    if d != "mnist":
        yield from _beats(d, STUDENTS, "the students beat")
        return
    for method, name in NAMES.items():
        yield from _beats(d, [method], f"{name} beats")


def _beats(d: str, students: Sequence[str], says: str) -> Iterator[Trial]:
    def beat(*rivals: str) -> Comparisons:
        return lambda v: accuracy(d, at(v, *students), at(v, *rivals))

    def beat_alone(rivals: Callable[[str], list[str]]) -> Comparisons:
        return lambda v: accuracy(d, at(v, *students), rivals(v))

    def controls(v: str) -> list[str]:
        """V-BDK's inputs are noisy, and BBB's are not."""
        return ["ensemble", f"bbb ({LONG} noisy inputs)"] if v == LONG and "v-bdk" in students else ["ensemble"]

    yield _part(d, f"{says} BBB", beat_alone(_untaught), beat_alone(controls))
    yield _part(d, f"{says} BDK", beat("bdk"))
    yield _part(d, f"{says} the last 100 samples", beat("sgld-100"), beat("sgld-spread"))
    for kind in ("offline", "online") if d == "mnist" else ():
        spread = Comparison("spread", metric(f"apd-{kind} ({LONG})", "spread_over_chain"), None, 0.05, bar=0.5)
        trained = Check(f"an {kind} APD whose samples spread at least half as far as the chain's", spread)
        yield _part(d, f"{says} {kind} APD", beat(f"apd-{kind}"), lambda v: (), trained)


def unseen(d: str) -> Iterator[Trial]:
    def above(rows: Sequence[str], rivals: Sequence[str]) -> list[Comparison]:
        return over(ENTROPY, "ood_entropy_bits", rows, rivals, 0.05)

    def ranked(v: str) -> list[Comparison]:
        return over(AUROC, "ood_auroc", at(v, *STUDENTS), _untaught(v), 0.005)

    says = "the students are less sure than BDK and the last 100 samples"
    yield _part(d, says, lambda v: above(at(v, *STUDENTS), at(v, "bdk", "sgld-100")), ranked)
    yield _part(d, "BDPK is less sure than V-BDK", lambda v: above(at(v, "bdpk"), at(v, "v-bdk")))
    if d != "mnist":
        yield _part(d, "the students are less sure than BBB", lambda v: above(at(v, *STUDENTS), ["bbb"]))


def moments() -> Iterator[Trial]:
    """A cold chain hardly moves, so its moments are nearly one network. Only at T = 1 can EVBE fail."""

    def close(v: str) -> list[Comparison]:
        return accuracy("mnist", at(v, "evbe"), at(v, "sgld-all"), bar=-0.5)

    def collapses(d: str) -> Comparisons:
        return lambda v: accuracy(d, at(v, "sgld-all"), at(v, "evbe"), bar=5)

    yield _part("mnist", "EVBE is close to the chain on the MLP", close, weaker="T=1")
    yield from (_part(d, "EVBE collapses on the LeNet", collapses(d)) for d in CHAINS[1:])


def _resists(row: str, rival: str, attack: str) -> list[Comparison]:
    ours, theirs = (derived(name, lambda r: r.curves["attacks"][attack]["accuracy"][-1]) for name in (row, rival))
    return [
        Comparison(f"accuracy under {'FGSM' if attack == 'fgsm' else 'the margin attack'} (%)", ours, theirs, 1, 10)
    ]


def resistance(method: str, name: str) -> Trial:
    def under(attack: str) -> Comparisons:
        return lambda v: _resists(at(v, method)[0], "sgd", attack)

    says, needed = f"{name} resists FGSM", saturated("mnist")
    return _part("mnist", says, under("fgsm"), under("margin"), needed, weaker="T=1 standard prior")


def calibration(d: str) -> Trial:
    def scaled(v: str) -> list[Comparison]:
        plain = metric("sgd", "ece_scaled", ", scaled")
        return [Comparison(ECE, plain, metric(row, "ece"), points(d)) for row in at(v, *STUDENTS)]

    def better(v: str) -> list[Comparison]:
        return over(ECE, "ece", at(v, "bdk"), at(v, *STUDENTS), points(d))

    trial = _part(d, "the students are better calibrated than BDK", better, scaled)
    if d != "mnist":
        return trial
    return replace(trial, decides=False, otherwise=trial.otherwise and replace(trial.otherwise, decides=False))


def saves_labels() -> Check:
    """The positive control of active learning. A run that never reaches 95% counts as needing its whole budget."""

    def labels(r: Record) -> float:
        return r.metrics.get("labels_to_95", r.settings["budget"])

    allowed = derived("mc-dropout (random)", lambda r: 0.6 * labels(r), " × 0.6")
    comparison = Comparison("labels to reach 95%", allowed, derived("mc-dropout", labels), 10)
    text = "a network for which BALD needs at most 60% of the labels that random picks do"
    return Check(text, comparison, ("active-learning", "mnist", "paper"))


def active_learning() -> Iterator[Trial]:
    def ahead(rows: Sequence[str], rival: str, bar: float = 0.0) -> list[Comparison]:
        return over("final accuracy (%)", "accuracy", rows, [rival], 0.5, bar)

    steady = Comparison("lurches", None, metric("sgld-spread", "lurches"), 1, bar=-5)
    text = "the paper's network and ten picks a round, with a teacher that lurches in at most five rounds"
    needs = [saves_labels(), Check(text, steady)]  # at the scale that is judged, and only `paper` counts lurches
    where = "MNIST", "active-learning", "mnist"
    for row, name in NAMES.items():
        controls = ahead([row], f"{row} (random)") + ahead(at("entropy", row), "bdk")
        yield Trial(*where, ahead([row], "bdk"), controls, f"{name} ends ahead of BDK", needs)
        yield Trial(*where, ahead([row], "sgld-spread", bar=-1), (), f"{name} keeps up with SGLD", needs)


def sizes() -> Iterator[Trial]:
    def size(row: str, name: str = "stored_bytes", note: str = "") -> Quantity:
        return Quantity(row + note, (row, "sgd"), lambda r: r.metrics.get(name, r.metrics["stored_bytes"]), "", ratio)

    def ratio(sizes: list[float]) -> float:
        return max(sizes) / min(sizes)  # a plain network is the smaller

    what, both = "bytes, in plain networks", size("apd-online", "stored_bytes_with_critic", " with critic")
    small = [Comparison(what, None, size(row), 0, bar=-4, exact=True) for row in STUDENTS]
    large = [Comparison(what, q, None, 0, bar, exact=True) for q, bar in ((size("apd-online"), 90), (both, 180))]
    yield Trial("MNIST", "distillation", "mnist", small, says="the students store a few times the weights")
    yield Trial("MNIST", "distillation", "mnist", large, says="APD stores 100 times, and 200 with its critic")


def attacked() -> Iterator[Trial]:
    def rise(row: str) -> Quantity:
        return derived(row, lambda r: max(curve := r.curves["attacks"]["fgsm"]["entropy"]) - curve[0])

    def last(row: str) -> Quantity:
        return derived(row, lambda r: r.curves["attacks"]["fgsm"]["entropy"][-1])

    def flat(*methods: str) -> Comparisons:
        return lambda v: [Comparison(what, None, rise(row), 0.02, bar=-0.1) for row in at(v, *methods)]

    def resists(attack: str) -> Comparisons:
        return lambda v: _resists(at(v, "sgld-100")[0], at(v, "bdpk")[0], attack)

    def humbler(v: str) -> list[Comparison]:
        plain = last(at(v, "bdk")[0])
        return [Comparison("entropy under FGSM (nats)", last(row), plain, 0.02) for row in at(v, *STUDENTS)]

    what = "rise in entropy under FGSM (nats)"
    (trains,) = accuracy("mnist", ["bbb"], ["sgd"], bar=-0.5)
    grows, needs = Comparison(what, rise("bbb"), None, 0.02, bar=0.1), [Check("BBB about as accurate as SGD", trains)]
    yield Trial("MNIST", "distillation", "mnist", [grows], (), "BBB grows unsure under FGSM", needs)
    yield _part("mnist", "SGLD stays sure", flat("sgld-100"), lambda v: (), saturated("mnist"))
    yield _part("mnist", "the students stay sure", flat("bdk", *STUDENTS), lambda v: (), saturated("mnist"))
    yield _part("svhn5", "SGLD resists FGSM better than BDPK", resists("fgsm"), resists("margin"), saturated("svhn5"))
    yield _part("svhn5", "the students are less overconfident than BDK", humbler)


CLAIMS = (
    Claim(
        "B1",
        "V-BDK and BDPK are more accurate than Bayes by Backprop, BDK, APD and the last 100 samples",
        "Table 1",
        8,
        [trial for d in CHAINS for trial in accuracies(d)],
    ),
    Claim(
        "B2",
        "V-BDK and BDPK inherit their teacher's doubt about unseen images",
        "Table 1 and Fig. 1",
        9,
        [trial for d in CHAINS for trial in unseen(d)],
    ),
    Claim("B3", "EVBE does well on the MLP and collapses on the LeNet", "Table 1", 8, [*moments()]),
    Claim(
        "B4",
        "SGLD and BDPK resist FGSM on MNIST",
        "Fig. 2",
        9,
        [resistance("sgld-100", "SGLD"), resistance("bdpk", "BDPK")],
    ),
    Claim("B5", "V-BDK and BDPK are better calibrated than BDK", "Fig. 3", 9, [*map(calibration, CHAINS[::-1])]),
    Claim("B6", "In active learning V-BDK and BDPK beat BDK and match SGLD", "Fig. 4", 10, [*active_learning()]),
    Claim("B7", "V-BDK and BDPK are far smaller than APD", "Section 3.3", 8, [*sizes()]),
    Claim(
        "B8",
        "Under FGSM only Bayes by Backprop grows unsure on MNIST, and on SVHN5 only SGLD resists",
        "Fig. 2",
        9,
        [*attacked()],
    ),
)
