"""The tables show no raw number or setting, and every "±" says what it is."""

import re
from dataclasses import replace

import pytest
from common import FIXTURES

from bnn_core.evidence import claims, report, scorecard
from bnn_core.experiments import EXPERIMENTS, get_experiment, read_records
from bnn_core.harness.records import read_record

RAW = re.compile(r"\d[eE][+-]\d|[-−]0\.0*(?![\d.])|± 0(\.0*)?(?![\d.])")


@pytest.mark.parametrize(
    ("metric", "mean", "sd", "shown"),
    [
        ("nll", 1.22e43, 5.44e43, "over 10¹²"),
        ("nll", 9e6, float("nan"), "9,000,000"),
        ("nll", -0.2514, 0.01, "−0.251 ± 0.010"),
        ("nll", 3e-5, 1.2, "0.000 ± 1.200"),
        ("model_sd", 1e-17, 1e-17, "0"),
        ("ece", -0.001, 0.3, "0.00 ± 0.30"),
        ("median_sigma", 0.03011, 2e-5, "0.03011 ± 0.00002"),
        ("passes", 333, 0, "333"),
    ],
)
def test_a_number_is_written_for_a_reader(metric, mean, sd, shown):
    assert report.number(metric, mean, sd) == shown


def as_record(experiment, scale, arm):
    record = read_record(FIXTURES / "record-v1.json")
    where = {"experiment": experiment.name, "dataset": experiment.default_datasets[0], "scale": scale}
    return replace(record, **where, method=arm.method, variant=arm.variant, settings=arm.settings.values())


def test_settings_that_differ_are_given_in_words():
    said = {}
    for experiment in map(get_experiment, EXPERIMENTS):
        runs = [as_record(experiment, "quick", arm) for arm in experiment.arms("quick", experiment.default_datasets[0])]
        said[experiment.name] = " ".join(report.notes(runs, departures=False))
        assert not RAW.search(said[experiment.name])
        assert not re.search(r"[a-z][._][a-z]|True|False|None|the default", said[experiment.name])
    assert "7.71×10⁻⁵" in said["active-learning"] and "1.35×10⁻⁶" in said["active-learning"]


def test_a_note_says_how_many_runs_it_concerns():
    record = read_record(FIXTURES / "record-v1.json")
    runs = [record, replace(record, seed=1, note="Not finite: nll_outside, rmse.")]
    assert any("1 of 2" in note and "RMSE" in note for note in report.notes(runs))


def test_evidence_shown_in_a_chapter_names_its_interval():
    (claim,) = (claim for claim in claims.CLAIMS if claim.id == "A3")
    text = scorecard.evidence(*scorecard.judgements(claim, read_records(experiment="classification")))
    assert "95%" in text.partition("\n")[0] and re.search(r"[\d.]+ ± [\d.]+", text)


@pytest.mark.parametrize("page", ["results.md", "scorecard.md"])
def test_the_pages_have_no_raw_number(page):
    assert not RAW.search((FIXTURES.parents[1] / "book" / page).read_text(encoding="utf-8"))
