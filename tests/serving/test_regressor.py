"""From a table in its own units to saved intervals."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    x = pd.DataFrame({"mass": random.normal(900, 300, rows), "gap": random.normal(0, 1e-3, rows), "batch": 7})
    noise = random.standard_t(3, (2, rows))
    return x, pd.DataFrame({"load": x.mass / 10 + 2 * noise[0], "sag": 1e3 * x.gap + 0.1 * noise[1]})


def network(targets=1):
    return nn.Sequential(nn.Linear(3, targets), bnn.ConstantNoise(targets=targets))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_the_net_sees_unit_scales_and_the_wrapper_gives_the_datas():
    (x, y), net = table(50), network(2)
    unit = torch.tensor(((x - x.mean()) / x.std(ddof=0)).fillna(0).to_numpy(np.float32))
    centre, spread = (torch.tensor(values.to_numpy(np.float32)) for values in (y.mean(), y.std(ddof=0)))
    mean, log_sd = net(unit).chunk(2, 1)
    expected = torch.cat([centre + spread * mean, log_sd + spread.log()], 1)
    assert_close(bnn.predict(bnn.standardised(net, (x, y)), x)[0], expected)
    assert_close(bnn.predict(bnn.standardised(nn.Identity(), x), x)[0], unit)


def test_images_are_scaled_by_channel():
    images = torch.randn(6, 2, 4, 4) * torch.tensor([1.0, 50.0])[:, None, None] + 9
    scaled = bnn.standardised(nn.Identity(), images)(images)
    assert_close(torch.std_mean(scaled, (0, 2, 3), correction=0), (torch.ones(2), torch.zeros(2)))


def test_a_table_becomes_saved_intervals_that_know_its_columns(tmp_path):
    (x, y), (held_x, held_y), (new_x, new_y) = table(200), table(1000, 1), table(2000, 2)
    model = bnn.to_bayesian(bnn.standardised(network(2), (x, y)), 0.01)
    elbo = bnn.ELBO(bnn.priors.Normal(1), len(x), likelihood="gaussian")
    bnn.fit(model, (x, y), elbo, 100, optimizer=lambda p: torch.optim.Adam(p, 0.03), seed=0)
    regressor = bnn.Regressor(model, coverage=0.9).calibrate((held_x, held_y[["sag", "load"]]))
    bnn.save(regressor, tmp_path / "saved")
    loaded = bnn.load(tmp_path / "saved", network(2))
    answer, y = loaded.predict(new_x[["batch", "gap", "mass"]]), torch.tensor(new_y.to_numpy())
    assert_close(answer, regressor.predict(new_x), atol=0, rtol=0)
    assert {column.shape for column in answer} == {y.shape}
    covered = ((answer.lower <= y) & (y <= answer.upper)).double()
    assert covered.mean(0).tolist() == pytest.approx([0.9, 0.9], abs=0.035)  # three standard errors
    assert ((answer.mean - y).std(0) < y.std(0) / 4).all() and (answer.model_sd < answer.noise_sd).double().mean() > 0.9
    assert bnn.assess(loaded, (new_x, new_y)).scores["model"]["interval_coverage"] == pytest.approx(covered.mean())
    with pytest.raises(ValueError, match="lacks or repeats.*gap"):
        loaded.predict(new_x.drop(columns="gap"))


def test_the_coverage_is_exact_for_any_model():
    """With 9 rows and a coverage of 0.8 the factor is the 8th score, which a tenth row's exceeds in 2 orders of 10."""
    x, y, covered = torch.randn(10, 3), torch.randn(10) ** 3, 0
    regressor = bnn.Regressor(bnn.to_bayesian(network(), 0.3), 3, coverage=0.8)
    for row in range(10):
        answer = regressor.calibrate((x[torch.arange(10) != row], y[torch.arange(10) != row])).predict(x[row][None])
        covered += bool(answer.lower <= y[row] <= answer.upper)
    assert covered == 8


def test_before_calibration_there_are_sds_and_no_interval():
    model, x = bnn.to_bayesian(network(), 0.3), torch.randn(5, 3)
    mean, noise, spread = bnn.uncertainty.gaussian(bnn.predict(model, x, seed=0).double())
    assert_close(tuple(answer := bnn.Regressor(model).predict(x)), (mean, noise.sqrt(), spread.sqrt()))
    for end in ("lower", "upper"):
        with pytest.raises(ValueError, match="call calibrate"):
            getattr(answer, end)


@pytest.mark.parametrize("columns", ["load", ["load"]], ids=str)
def test_every_posterior_of_a_standardised_net_loads_from_the_plain_one(columns, tmp_path):
    x, y = table(30)
    scaled = bnn.standardised(network(), data := (x, y[columns]))
    inside = bnn.standardised(bnn.to_bayesian(network(), 0.1), data)
    for model in (scaled, inside, bnn.Ensemble([scaled, inside]), bnn.fit_laplace(scaled, data, "gaussian")):
        bnn.save(regressor := bnn.Regressor(model), tmp_path / "saved")
        for net in (network(), scaled):
            answer = bnn.load(tmp_path / "saved", net).predict(x.iloc[:, ::-1])
            assert_close(answer, regressor.predict(x))
            assert answer.mean.shape == y[columns].shape


def test_what_cannot_give_an_interval_is_named():
    x, y = table(20)
    with pytest.raises(ValueError, match="at least 9 calibration rows, got 8"):
        bnn.Regressor(network()).calibrate((x[:8], y.load[:8]))
    with pytest.raises(ValueError, match=r"targets have shape \(20, 2\)"):
        bnn.Regressor(network()).calibrate((x, y))
    with pytest.raises(ValueError, match="ConstantNoise"):
        bnn.Regressor(nn.Linear(3, 1)).predict(x)
    with pytest.raises(ValueError, match="targets need 4"):
        bnn.predict(bnn.standardised(network(), (x, y)), x)
