from dataclasses import replace

import pytest
import torch

import bnn_core as bnn
from bnn_core.datasets import ImageData, Split
from bnn_core.experiments import active_learning, dropout_learner, teaching
from bnn_core.harness.protocol import SCALES, Arm, Job
from bnn_core.harness.runner import run_arms
from bnn_core.plots import active


def images(shape=(1, 4, 4), rows=60, seed=0):
    generator = torch.Generator().manual_seed(seed)
    centres = torch.rand(10, *shape, generator=generator)

    def split(count):
        y = torch.arange(count) % 10
        return Split((centres[y] + torch.rand(count, *shape, generator=generator)) / 2, y)

    return ImageData("synthetic", 10, split(rows), split(10), split(20))


def small(method="sgld-spread", **changes):
    base = active_learning.settings("quick")
    short = replace(base, chain=replace(base.chain, steps=8, burn_in=2), samples=3, per_round=5, budget=33)
    return Arm(method, replace(short, **changes))


def watch(monkeypatch, stop_at=None):
    """The settings and the number of labels of each chain that runs; Ctrl-C arrives at `stop_at` labels."""
    seen, teach = [], teaching.teach

    def watched(s, net, observers, data, job):
        if len(data.train.y) == stop_at:
            raise KeyboardInterrupt
        seen.append((s, len(data.train.y)))
        teach(s, net, observers, data, job)

    monkeypatch.setattr(teaching, "teach", watched)
    return seen


def test_paper_scale_is_the_published_protocol():
    s = active_learning.settings("paper")
    assert (s.start, s.per_round, s.budget, s.samples, s.network.dense) == (20, 10, 1000, 20, (400, 400))
    assert (s.candidates, s.test_every) == (4000, 5)
    assert active_learning.settings("reduced").per_round == 50


@pytest.mark.parametrize("scale", SCALES)
def test_main_rows_have_the_papers_rule_and_every_method_has_the_controls(scale):
    rows = active_learning.arms(scale, "mnist")
    main = {arm.method: arm.settings.rule for arm in rows if not arm.variant}
    assert main == {"sgld-spread": "bald", "bdk": "entropy", "v-bdk": "bald", "bdpk": "bald", "mc-dropout": "bald"}
    wanted = {(m, r) for m in active_learning.PAPER_RULES for r in ("entropy", "random")}
    wanted |= {("sgld-spread", "power"), *(("mc-dropout", r) for r in ("power", "margin", "random"))}
    assert {(arm.method, arm.settings.rule) for arm in rows if arm.variant or arm.method == "bdk"} == wanted


def test_untested_rounds_pick_the_same_rows():
    each, some = (active_learning.learn(small(per_round=2, test_every=k), images(), Job()) for k in (1, 3))
    assert some.curves["labels"] == [20, 26, 32, 33]
    assert some.curves["picked"] == each.curves["picked"]
    assert some.curves["accuracy"] == [each.curves["accuracy"][k] for k in (0, 3, 6, 7)]


@pytest.mark.parametrize(("accuracy", "needed"), [([90, 94, 98], 82.5), ([96, 90, 99], 20), ([1, 2, 94.9], None)])
def test_labels_to_a_goal_are_interpolated(accuracy, needed):
    assert active_learning.labels_to(95, [20, 70, 120], accuracy) == needed


def test_pick_variety():
    pool = Split(torch.tensor([[1.0, 0], [2, 0], [0, 3], [1, 1]]), torch.tensor([0, 0, 1, 2]))
    found = active_learning.pick_variety(pool, [0, 1, 2, 3], together=2)
    assert found == pytest.approx({"pick_class_share": 0.75, "pick_similarity": (1 + 0.5**0.5) / 2})


def test_the_dropout_learners_draws_share_its_convolutions():
    s, data, passes = replace(active_learning.control("quick"), steps=2), images((1, 28, 28)), []
    model = dropout_learner.train(s, data, Job())
    model[0].register_forward_hook(lambda *_: passes.append(1))
    found = bnn.predict(model, data.test.x, 5, seed=0)
    assert len(passes) == 1
    assert found.std(0).min() > 0


def test_rounds_start_balanced_and_label_each_row_once():
    data = images()
    outcome = active_learning.learn(small(), data, Job())
    picked = outcome.curves["picked"]
    assert outcome.curves["labels"] == [20, 25, 30, 33]
    assert len(set(picked)) == len(picked) == 33
    assert data.train.y[picked[:20]].bincount().tolist() == [2] * 10
    assert outcome.metrics["accuracy"] == outcome.curves["accuracy"][-1]


def test_random_acquisition_gives_every_method_the_same_rows():
    first, second = (active_learning.learn(small(m, rule="random"), images(), Job()) for m in ("sgld-spread", "bdk"))
    assert first.curves["picked"] == second.curves["picked"]


def test_eta_times_n_is_constant_and_no_batch_is_tiny(monkeypatch):
    seen, arm = watch(monkeypatch), small(per_round=90, budget=110)
    active_learning.learn(arm, images(rows=120), Job())
    assert [s.chain.lr * rows for s, rows in seen] == pytest.approx([arm.settings.chain.lr * 3500] * 2)
    assert [s.batch_size for s, _ in seen] == [20, 55]


@pytest.mark.parametrize("method", active_learning.PAPER_RULES)
def test_a_resumed_run_equals_an_uninterrupted_one(method, tmp_path, monkeypatch):
    arm, data, job = small(method, rule=active_learning.PAPER_RULES[method]), images(), Job(3, scratch=tmp_path)
    whole = active_learning.learn(arm, data, Job(3))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        watch(patch, stop_at=30)
        active_learning.learn(arm, data, job)
    assert len(list(tmp_path.rglob("*.json"))) == 1
    seen = watch(monkeypatch)
    assert active_learning.learn(arm, data, job) == whole
    assert [rows for _, rows in seen] == [30, 33]
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_progress_is_keyed_by_row_settings_data_and_seed(tmp_path):
    arm, data, job = small(), images(), Job(scratch=tmp_path)
    runs = [
        (arm, data, job),
        (small("bdpk"), data, job),
        (small(samples=4), data, job),
        (arm, images(seed=1), job),
        (arm, data, replace(job, seed=1)),
    ]
    assert len({active_learning.progress_file(*run) for run in runs}) == len(runs)


def test_damaged_progress_is_named(tmp_path):
    run = small(), images(), Job(scratch=tmp_path)
    path = active_learning.progress_file(*run)
    path.parent.mkdir()
    path.write_text('{"picked": [1, ')
    with pytest.raises(ValueError, match="damaged: delete it"):
        active_learning.learn(*run)


def test_a_budget_larger_than_the_pool_is_refused():
    with pytest.raises(ValueError, match="pool of 60"):
        active_learning.learn(small(budget=61), images(), Job())


def test_divergence_is_recorded_and_figures_pass_over_it():
    rows = [small("bdpk", lr_rows=10**14), small()]
    found = run_arms(active_learning.EXPERIMENT, rows, "quick", "mnist", images(), Job(), None)
    records = [record for record, _ in found]
    assert [record.status for record in records] == ["diverged", "ok"]
    assert len(active.by_method(records).axes[0].lines) == 1
    assert [len(ax.lines) for ax in active.by_rule(records).axes] == [1, 0, 0, 0]


@pytest.mark.parametrize("arm", active_learning.arms("paper", "mnist"), ids=str)
def test_paper_rows_run_on_the_real_network(arm):
    s = replace(arm.settings, budget=30, samples=2)
    s = replace(s, steps=2) if arm.method == "mc-dropout" else replace(s, chain=replace(s.chain, steps=3, burn_in=1))
    outcome = active_learning.learn(replace(arm, settings=s), images((1, 28, 28), rows=40), Job())
    assert outcome.curves["labels"] == [20, 30]
    assert outcome.metrics["nll"] > 0
