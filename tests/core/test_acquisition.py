"""Active learning."""

import pytest
import torch
from torch import nn

import bnn_core as bnn
from bnn_core import active


@pytest.mark.parametrize(("rule", "score"), [("bald", "mutual_information"), ("entropy", "predictive_entropy")])
def test_acquire_takes_the_highest_scores_in_order(rule, score):
    torch.manual_seed(0)
    model, pool = bnn.BayesianLinear(2, 3, init_sigma=0.5).double(), torch.randn(50, 2).double()
    scores = getattr(bnn.uncertainty, score)(bnn.probabilities(bnn.predict(model, pool, 5, seed=1)))
    picks = active.acquire(model, pool, 6, rule=rule, samples=5, batch_size=7, seed=1)
    assert torch.equal(picks, scores.topk(6).indices)


def test_bald_on_a_deterministic_model_warns_and_picks_at_random():
    net, pool = nn.Linear(2, 3), torch.randn(100, 2)
    with pytest.warns(UserWarning, match="BALD is zero"):
        picks = active.acquire(net, pool, 10, samples=10, seed=0)
    assert torch.equal(picks, active.acquire(net, pool, 10, rule="random", seed=0))
    assert not torch.equal(picks, active.acquire(net, pool, 10, rule="random", seed=1))


def test_the_start_is_balanced():
    y = torch.tensor([0] * 50 + [1] * 5 + [2] * 9)
    rows = active.balanced_start(y, 12, seed=0)
    assert len(set(rows)) == 12 and y[rows].bincount().tolist() == [4, 4, 4]


@pytest.mark.parametrize("rule", active.RULES)
def test_rounds_reach_the_budget_without_repeats_and_resume_exactly(rule):
    torch.manual_seed(0)
    x = torch.randn(30, 2)
    y = (x[:, 0] > 0).long()

    def train(x, y, seed):
        with bnn.seeded(seed):
            model = bnn.BayesianLinear(2, 2, init_sigma=0.3)
        bnn.fit(model, (x, y), epochs=2, seed=seed)
        return model

    def run(start):
        return [result[1:] for result in active.rounds(train, x, y, start, per_round=4, budget=13, rule=rule)]

    whole = run([0, 1, 2])
    assert [len(set(rows)) for rows, _ in whole] == [3, 7, 11, 13]
    assert all(rows + picks == later for (rows, picks), (later, _) in zip(whole, whole[1:], strict=False))
    assert run(whole[1][0]) == whole[1:]
