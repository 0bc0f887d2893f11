import warnings

import matplotlib
import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn
from bnn_core.rejection import Coverage, Quartile, Risk
from bnn_core.serving.assessment import CollapsedPosteriorWarning

matplotlib.use("Agg")


def scaled(factor, classes=3):
    """A network whose logits are its inputs times `factor`."""
    net = nn.Linear(classes, classes, bias=False)
    net.weight.data = factor * torch.eye(classes)
    return net


def rows(n, seed=0):
    """Inputs that are the true logits, and labels drawn from them."""
    generator = torch.Generator().manual_seed(seed)
    x = 5 * torch.randn(n, 3, generator=generator)
    return x, torch.multinomial(x.softmax(1), 1, generator=generator)[:, 0]


def test_probs_are_the_mean_of_predict_at_the_temperature():
    model, x = bnn.to_bayesian(scaled(1), 0.3), rows(20)[0]
    expected = (bnn.predict(model, x, 30, seed=4) / 2).softmax(-1).mean(0)
    torch.testing.assert_close(bnn.Predictor(model, samples=30, seed=4, temperature=2).probs(x), expected)


def test_a_row_gets_the_same_decision_alone():
    predictor, x = bnn.Predictor(bnn.to_bayesian(scaled(1), 0.3), rule=0.3, classes="abc"), rows(20)[0]
    together, alone = predictor.decide(x)[7], predictor.decide(x[7:8])[0]
    assert (alone.label, alone.accepted) == (together.label, together.accepted)
    assert alone.label == "abc"[x[7].argmax()]
    assert alone.uncertainty == pytest.approx(together.uncertainty, rel=1e-4)


def test_the_guarantee_holds_end_to_end():
    future, labels = rows(100_000, seed=1000)
    broken = 0
    for seed in range(40):
        predictor = bnn.Predictor(scaled(3), rule=Risk(0.05, 0.9)).calibrate(rows(1500, seed))
        decisions = predictor.decide(future)
        broken += float((decisions.label != labels)[decisions.accepted].double().mean()) > 0.05
        assert decisions.accepted.double().mean() > 0.2
        assert 2 < predictor.temperature < 4.5
    assert broken <= 4


def test_the_temperature_and_the_threshold_see_different_rows(monkeypatch):
    seen = {}

    class Spy(Coverage):
        def fit(self, scores, correct):
            seen["threshold"] = scores
            return 1.0

    def spy(outputs, y, weights):
        seen["temperature"] = bnn.uncertainty.predictive_entropy(outputs.double().softmax(-1))
        return 1.0

    monkeypatch.setattr("bnn_core.serving.predictor.fit_temperature", spy)
    bnn.Predictor(scaled(1), rule=Spy()).calibrate(rows(100))
    assert (len(seen["temperature"]), len(seen["threshold"])) == (30, 70)
    assert len(torch.cat(list(seen.values())).unique()) == 100


def test_the_other_rules():
    x, y = rows(2000)
    covering = bnn.Predictor(scaled(1), rule=Coverage(0.6)).calibrate((x, y), temperature_share=0)
    assert covering.decide(x).accepted.sum() == 1200
    quartile = bnn.Predictor(scaled(1), rule=Quartile(1.0), measure="bcu").calibrate((x, y), temperature_share=0)
    q1, q3 = np.percentile(bnn.uncertainty.bcu(x.double().softmax(1)[None])[x.argmax(1) == y], [25, 75])
    assert quartile.threshold == pytest.approx(2 * q3 - q1)


def test_a_few_tied_scores_are_accepted_together():
    x, y = (part.repeat_interleave(3, 0) for part in rows(15))
    predictor = bnn.Predictor(scaled(1), rule=Coverage(0.5)).calibrate((x, y), temperature_share=0)
    assert predictor.decide(x).accepted.sum() == 24


def test_a_loader_and_numpy_arrays_calibrate_alike():
    x, y = rows(300)
    forms = (x, y), DataLoader(TensorDataset(x, y), batch_size=64), (x.double().numpy(), y.numpy())
    thresholds = [bnn.Predictor(scaled(2), rule=Coverage()).calibrate(data).threshold for data in forms]
    assert thresholds == pytest.approx([thresholds[0]] * 3)


def test_a_single_logit_is_two_classes():
    net = nn.Sequential(nn.Flatten(0))
    decisions = bnn.Predictor(net, classes=np.array(["no", "yes"])).decide(torch.tensor([[-2.0], [1.0]]))
    assert decisions.names == ["no", "yes"]
    torch.testing.assert_close(decisions.confidence.float(), torch.tensor([2.0, 1.0]).sigmoid())


@pytest.mark.filterwarnings("ignore:.*(missing|misclassified)")
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (rows(1), "too few"),
        (rows(50), "at least 150 rows"),
        ((rows(900)[0], rows(900, seed=1)[1]), "no threshold can guarantee"),
        ((torch.zeros(0, 3), torch.zeros(0).long()), "empty"),
        ((torch.full((9, 3), torch.nan), torch.zeros(9).long()), "NaN"),
        ((torch.zeros(9, 3), torch.full((9,), 3)), "label 3 is out of range"),
    ],
)
def test_a_failed_calibration_names_its_cause_and_changes_nothing(data, cause):
    predictor = bnn.Predictor(scaled(3), rule=Risk(0.02))
    with pytest.raises(ValueError, match=cause):
        predictor.calibrate(data)
    assert (predictor.temperature, predictor.threshold) == (1.0, None)


def test_a_missing_class_is_named():
    x, y = rows(400)
    with pytest.warns(UserWarning, match=r"missing.*\['c'\]"):
        bnn.Predictor(scaled(1), classes="abc").calibrate((x[y < 2], y[y < 2]))


def test_deciding_refuses_what_it_cannot_answer():
    x = rows(5)[0]
    with pytest.raises(ValueError, match="call calibrate"):
        bnn.Predictor(scaled(1), rule=Risk()).decide(x)
    with pytest.raises(ValueError, match="2 class names for 3"):
        bnn.Predictor(scaled(1), classes="ab").decide(x)
    for inputs, cause in ((x[:0], "empty"), (x * torch.nan, "NaN")):
        with pytest.raises(ValueError, match=cause):
            bnn.Predictor(scaled(1)).decide(inputs)


def test_assess_agrees_with_scikit_learn():
    (x, y), unseen = rows(500), 0.2 * rows(100, seed=1)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # neither a plain network nor a wide posterior has collapsed
        result = bnn.assess({"plain": scaled(1), "<b>$": bnn.to_bayesian(scaled(1), 0.3)}, (x, y), unseen=unseen)
    probs, scores = x.double().softmax(1), result.scores["plain"]
    entropy, other = (torch.special.entr(t.double().softmax(1)).sum(1) for t in (x, unseen))
    assert scores["nll"] == pytest.approx(log_loss(y, probs))
    assert scores["error_auroc"] == pytest.approx(roc_auc_score(probs.argmax(1) != y, entropy))
    assert scores["unseen_auroc"] == pytest.approx(roc_auc_score([0] * 500 + [1] * 100, torch.cat([entropy, other])))
    assert f"{scores['accuracy']:.1%}" in repr(result)
    assert "&lt;b&gt;" in result._repr_html_()
    assert list(result.table.index) == ["plain", "<b>$"]
    style = dict(matplotlib.rcParams)
    assert len(result.plot().axes) == 3
    assert {**matplotlib.rcParams, "backend": None} == {**style, "backend": None}


def test_assess_warns_of_a_collapsed_posterior():
    with pytest.warns(CollapsedPosteriorWarning, match="'narrow' has collapsed"):
        bnn.assess({"narrow": bnn.to_bayesian(scaled(1), 1e-4)}, rows(50))


def test_assess_takes_one_row():
    scores = bnn.assess(scaled(1), (torch.tensor([[3.0, 0, 0]]), torch.tensor([0]))).scores["model"]
    assert scores["accuracy"] == 1
    assert np.isnan(scores["error_auroc"])


def test_assess_of_a_regression_counts_the_noise():
    torch.manual_seed(0)
    x = torch.randn(4000, 1)
    model = nn.Sequential(scaled(2, classes=1), bnn.ConstantNoise(0.5, learn=False))
    result = bnn.assess(model, (x, 2 * x[:, 0] + 0.5 * torch.randn(4000)), likelihood="gaussian")
    assert result.scores["model"]["rmse"] == pytest.approx(0.5, abs=0.025)
    assert result.scores["model"]["coverage"] == pytest.approx(0.9, abs=0.02)
    assert len(result.plot().axes) == 2
