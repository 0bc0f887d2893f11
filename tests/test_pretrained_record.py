"""The comparison on a pretrained network: its record, its page, and its parts on made-up features."""

import json
from pathlib import Path

import nbformat
import pytest
import torch

import bnn_core as bnn

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "data" / "benchmarks"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_the_page_and_the_chapter_show_the_record():
    from benchmarks import features, pretrained, pretrained_page

    record = json.loads((FOLDER / "pretrained.json").read_text())
    page, method = pretrained_page.render(record), record["method"]
    assert page == (FOLDER / "pretrained.md").read_text(encoding="utf-8")
    cells = nbformat.read(ROOT / "chapters" / "11-your-own-model.ipynb", 4).cells
    assert page in [out.get("data", {}).get("text/markdown") for cell in cells for out in cell.get("outputs", ())]
    assert (method["side"], method["rows"], method["draws"]) == (features.SIDE, features.ROWS, pretrained.DRAWS)
    assert any(f"bnn.Predictor(posterior, samples={method['draws']}," in cell.source for cell in cells)
    for name, draws in {"ours": method["draws"], "ours, default": method["default_draws"]}.items():
        assert pretrained_page.METHODS[name].endswith(f" {draws} draws")


@pytest.mark.parametrize(
    ("metric", "gaps", "expected"),
    [
        ("nll", [-0.1, -0.11, -0.12], "better: -0.110 (-0.135 to -0.085)"),
        ("SVHN_auroc", [-0.1, -0.11, -0.12], "worse: -0.110 (-0.135 to -0.085)"),
        ("SVHN_auroc", [0.01, 0.1, 0.19], "undecided: +0.100 (-0.124 to +0.324)"),
    ],
)
def test_a_lead_is_judged_by_its_paired_interval(metric, gaps, expected):
    from benchmarks.pretrained_page import lead

    runs = [{"a": {metric: seed + gap}, "b": {metric: seed}} for seed, gap in enumerate(gaps)]
    assert lead(runs, metric, "a", "b") == expected


def test_scoring_from_probabilities_is_what_assess_gives():
    from benchmarks import features, pretrained

    with bnn.seeded(0):
        x = {name: (1 + k) * torch.randn(60, 4) for k, name in enumerate(features.ROWS)}
        rows = features.Rows(x, {name: x[name].argmax(1) for name in ("train", "validation", "test")})
    posterior = bnn.fit_laplace(pretrained.trained_head(rows, 0, stop_early=True), (x["train"], rows.y["train"]))
    predictor = bnn.Predictor(posterior, 5, temperature=1.5)
    found = pretrained._served(predictor, rows)
    for name in pretrained.UNSEEN:
        expected = bnn.assess(predictor, (x["test"], rows.y["test"]), unseen=x[name]).scores["model"]
        assert {metric: found[metric.replace("unseen", name)] for metric in expected} == pytest.approx(expected)
