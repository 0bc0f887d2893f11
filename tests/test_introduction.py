"""The introduction's five findings are prose. New records that upset one must fail here."""

import pytest

from bnn_core.datasets.tables import UCI
from bnn_core.evidence import scorecard, verdicts
from bnn_core.evidence.claims import CLAIMS
from bnn_core.experiments import fidelity, read_records


@pytest.fixture(scope="module")
def records():
    return read_records()


def test_doubt_saves_more_than_half_the_labels(records):
    runs = verdicts.current(records, "active-learning", "mnist", "paper")
    bald, random, margin = (
        runs.row(f"mc-dropout{rule}").values("labels_to_95").mean() for rule in ("", " (random)", " (margin)")
    )
    assert bald < random / 2 and margin < 1.2 * bald


def test_one_student_chooses_better_than_the_plain_one(records):
    runs = verdicts.current(records, "active-learning", "mnist", "paper")
    plain = runs.row("bdk").values("accuracy")
    assert runs.row("v-bdk").values("accuracy").min() > plain.max() > runs.row("bdpk").values("accuracy").mean()


def test_sghmc_is_nearest(records):
    runs = verdicts.current(records, "fidelity", "digits", "paper")
    assert {next(iter(fidelity.ranking(runs, m).distances)) for m in fidelity.DISTANCES["digits"]} == {"sghmc"}


@pytest.mark.parametrize("table", UCI)
def test_hmc_beats_the_plain_network(records, table):
    runs = verdicts.current(records, "uci", table, "paper")
    hmc = runs.row("hmc")
    plain = runs.row("dnn").where(seed=tuple(r.seed for r in hmc))
    assert hmc.values("nll").mean() < plain.values("nll").mean()


def test_the_papers_verdicts(records):
    found = {claim.id: scorecard.overall(scorecard.judgements(claim, records)) for claim in CLAIMS}
    assert found["A1"] == found["A5"] == found["B1"] == verdicts.NOT_REPRODUCED
    assert found["A2"] == found["A3"] == found["A4"] == verdicts.PARTLY
    assert found["B7"] == verdicts.REPRODUCED
    assert found["B3"] == found["B6"] == verdicts.PARTLY
    assert found["B5"] == verdicts.CANNOT_TEST


def test_the_long_chain_is_accurate_and_survives_only_the_papers_attack(records):
    runs = verdicts.current(records, "distillation", "mnist", "paper")
    assert runs.row("sgld-all (long chain)").values("accuracy").mean() > runs.row("sgd").values("accuracy").max()
    last = runs.row("sgld-100 (long chain)")
    assert last.values("accuracy_fgsm_0.3").min() > 85 and last.values("accuracy_margin_0.3").max() < 5


def test_one_student_keeps_the_long_chains_accuracy_and_all_doubt_letters(records):
    runs = verdicts.current(records, "distillation", "mnist", "paper").where(variant="long chain")
    teacher, kept, lost, untaught = (runs.where(method=m) for m in ("sgld-all", "v-bdk", "bdpk", "bbb"))
    assert len(teacher) == len(kept) == len(lost) == 3  # as the README's limits say
    assert kept.values("accuracy").mean() > teacher.values("accuracy").mean() - 0.05
    assert lost.values("accuracy").mean() < untaught.values("accuracy").mean() + 0.05
    noisy = verdicts.current(records, "distillation", "mnist", "paper").row("bbb (long chain noisy inputs)")
    assert len(noisy) == 3 and kept.values("accuracy").mean() <= noisy.values("accuracy").mean()
    assert all(row.values("ood_auroc").min() > 0.99 for row in (kept, lost, untaught))


def test_the_estimator_beats_the_gaussian_process_and_trees_guess_better(records):
    def lower(row, other, metric):
        runs = [verdicts.current(records, "uci", table, "paper") for table in UCI]
        shared = [found.where(seed=tuple(r.seed for r in found.row("estimator"))) for found in runs]
        return sum(found.row(row).values(metric).mean() < found.row(other).values(metric).mean() for found in shared)

    assert lower("estimator", "gp", "nll") == 4 and lower("trees", "estimator", "rmse") >= 3
