"""The API page: its examples do what it says, and it leaves out no public name, base or argument of `fit`."""

import contextlib
import inspect
import pkgutil
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import bnn_core as bnn

PAGE = (Path(__file__).resolve().parents[1] / "book" / "api.md").read_text(encoding="utf-8")
EXAMPLES = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S))
DOCUMENTED = [pkgutil.resolve_name(name) for name in re.findall(r"^\.\. auto\w+:: (\S+)", PAGE, re.M)]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the examples define. A reader who copies them must meet none of the package's warnings."""
    folder = tmp_path_factory.mktemp("api")
    with contextlib.chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        exec(compile(EXAMPLES, "the examples of api.md", "exec"), names := {"__name__": "examples"})
    return SimpleNamespace(**names, folder=folder)


def accuracy(model, x, y):
    return bnn.metrics.accuracy(bnn.summarize(model, x, seed=0).probs, y)


def test_every_classifier_is_accurate_and_its_draws_differ(page):
    for model in (*page.posteriors.values(), page.head_only, page.student.model, page.cloud):
        summary = bnn.summarize(model, page.x_new, seed=0)
        assert bnn.metrics.accuracy(summary.probs, page.y_new) > 0.85
        assert summary.mutual_information.mean() > 1e-4
    assert len(page.bank) == 30
    assert_close(page.at_mean.state_dict(), page.net.state_dict())


def test_the_measures_are_as_the_comments_say(page):
    assert page.outputs.shape == (30, 297, 10)
    assert_close(page.summary.probs.float(), page.probs.mean(0))
    assert_close(page.from_the_data + page.from_the_weights, page.total)
    assert 0.7 < page.accepted.double().mean() < 0.9
    assert set(page.to_label.tolist()) == set(page.from_the_weights.topk(10).indices.tolist())
    assert accuracy(page.model, page.attacked, page.y_new) < 0.6


def test_the_predictor_and_the_regressor_keep_their_promises(page):
    decisions = page.predictor.decide(page.x_new)
    assert decisions.accepted.double().mean() > 0.6
    assert (decisions.label != page.y_new)[decisions.accepted].double().mean() < 0.05
    assert list(page.loaded.decide(page.x_new)) == list(decisions)
    y, answer = page.table_new[1], page.answer
    assert ((answer.lower <= y) & (y <= answer.upper)).double().mean() > 0.78  # three standard errors under 0.9
    assert (answer.mean - y).square().mean() < 0.8 * y.var()


def test_the_extensions_work(page):
    w = torch.linspace(-9, 9, 7)
    assert_close(page.Cauchy().log_prob(w), torch.distributions.Cauchy(0.0, 1.0).log_prob(w))
    assert_close(
        page.Poisson()(page.x, page.counts), -torch.distributions.Poisson(page.x[:, 0].exp()).log_prob(page.counts)
    )
    assert bnn.predict(page.counter, [[0.0], [1.0]]).mean(0)[:, 0].tolist() == pytest.approx([1, 1.5], abs=0.2)
    assert len(page.norms.state_dict()["values"]) == 20
    again = bnn.load(page.folder / "cloud.safetensors", page.net)
    assert torch.equal(*(bnn.predict(model, page.x_new, 3, seed=0) for model in (again, page.cloud)))


def test_each_main_call_has_an_example():
    calls = re.findall(r"`(\w+)`", PAGE[PAGE.index("| To | Call |") : PAGE.index("```python")])
    assert len(calls) > 15
    assert [name for name in calls if f"bnn.{name}(" not in EXAMPLES] == []


def test_every_argument_of_fit_is_explained():
    assert bnn.fit in DOCUMENTED  # so the page shows its docstring
    assert set(re.findall(r"^- (\w+): \S", inspect.getdoc(bnn.fit), re.M)) == set(inspect.signature(bnn.fit).parameters)


def test_every_public_name_is_on_the_page():
    public = {name: getattr(bnn, name) for name in bnn.__all__}
    assert [name for name, value in public.items() if not inspect.ismodule(value) and value not in DOCUMENTED] == []


def test_each_base_is_documented_and_its_table_names_what_a_subclass_must_write():
    lines = re.findall(
        r"^\| [^|]+ \| `([\w.]+)`[^|]*\| ([^|]+) \| `([\w.]+)` \|", PAGE.partition("## Extending")[2], re.M
    )
    assert len(lines) == 8
    for name, methods, example in lines:
        base = pkgutil.resolve_name(f"bnn_core.{name}")
        assert base in DOCUMENTED or inspect.getmodule(base) in DOCUMENTED
        assert issubclass(pkgutil.resolve_name(f"bnn_core.{example}"), base)
        assert set(getattr(base, "__abstractmethods__", ())) <= set(re.findall(r"`(\w+)\(", methods))
