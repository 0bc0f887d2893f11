"""Data, models and files as users have them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from problems import data, scores
from sklearn.datasets import load_wine
from torch import nn
from torch.testing import assert_close
from torch.utils.data import Subset, TensorDataset

import bnn_core as bnn
from bnn_core.datasets import tables
from bnn_core.datasets.folders import DataError

pytestmark = pytest.mark.filterwarnings("ignore:.*(collapsed|weight_norm|HMC's samples)")
X = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(autouse=True)
def seed():
    with bnn.seeded(0):
        yield


def mlp(inputs=5, outputs=3, *tail):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs), *tail)


def regression(inputs=5):
    return mlp(inputs, 1, bnn.ConstantNoise())


def fast(parameters):
    return torch.optim.Adam(parameters, 0.03)


@pytest.mark.parametrize(
    "call",
    [
        lambda: bnn.run_hmc(regression(6), data("smooth")[0]),
        lambda: bnn.fit(regression(), (X, 5.6 + 0.8 * X[:, 0])),
        lambda: bnn.fit(bnn.to_bayesian(mlp(13)), load_wine(return_X_y=True), bnn.ELBO(bnn.priors.Normal())),
    ],
    ids=["hmc", "targets", "wine"],
)
def test_unscaled_data_are_refused_with_the_cure(call):
    with pytest.raises(ValueError, match="bnn.standardised"):
        call()


def test_unscaled_data_are_taken_where_they_do_no_harm():
    class Dividing(nn.Sequential):
        def forward(self, x):
            return super().forward(x / 1000)

    for net, rows in ((regression(), (X, 5.6 + 0.8 * X[:, 0])), (Dividing(*regression()), (1000 * X, X[:, 0]))):
        bnn.fit(net, rows, epochs=100, optimizer=fast)
        assert scores(net, rows)["rmse"] < 0.2
    bnn.fit(net := mlp(), (100 * X, Y), epochs=50, optimizer=fast, check=False)
    assert bnn.fit(net, (100 * X, Y), epochs=1).steps == 2  # it fits them already


@pytest.mark.parametrize("method", ["fit", "laplace", "hmc"])
@pytest.mark.parametrize("where", ["input", "target"])
def test_a_large_offset_changes_nothing(where, method, tmp_path):
    def answer(offset):
        x = X.double().numpy() + (offset if where == "input" else 0)
        y = (X[:, 0] + 0.3 * X[:, 1].flip(0)).double().numpy() + (offset if where == "target" else 0)
        with bnn.seeded(0):
            model = bnn.standardised(net := regression(), train := (x[:100], y[:100]))
        bnn.fit(model, train, epochs=20, optimizer=fast, seed=0)
        if method == "laplace":
            model = bnn.fit_laplace(model, train)
        if method == "hmc":
            model = bnn.run_hmc(model, train, samples=16, chains=2, warmup=20, leapfrog=10, start_steps=100, seed=0)
        bnn.save(bnn.Regressor(model).calibrate((x[100:], y[100:])), tmp_path / "saved")
        found = bnn.load(tmp_path / "saved", net).predict(pd.DataFrame(x))
        return found.mean - (offset if where == "target" else 0), found.upper - found.lower

    for ours, plain in zip(answer(1.7e9), answer(0), strict=True):
        assert (ours - plain).abs().mean() < (0.2 if method == "hmc" else 0.01)


@pytest.mark.parametrize(
    "names", [[2019, 2020, 2021, 2022, 2023], list(range(5)), ["a", 1, 2.5, ("b", 1), None]], ids=str
)
def test_columns_with_any_names_are_put_in_order(names, tmp_path):
    frame = pd.DataFrame(X.numpy(), columns=names)
    bnn.fit(net := mlp(), (frame, Y), epochs=1)
    bnn.save(net, tmp_path / "saved")
    for model in (net, bnn.load(tmp_path / "saved", mlp())):
        assert_close(bnn.predict(model, frame.iloc[:, ::-1]), bnn.predict(net, X))


def test_a_nan_in_a_frame_is_refused_with_its_column():
    frame = pd.DataFrame(X.numpy().copy(), columns=list("abcde"))
    frame.loc[7, "d"] = np.nan
    for call in (lambda: bnn.fit(mlp(), (frame, Y)), lambda: bnn.predict(mlp(), frame)):
        with pytest.raises(ValueError, match=r"columns \['d'\] hold NaN"):
            call()


def chain(net):
    bnn.run_chain(net, (X, Y), bnn.SGLD(net.parameters(), 1e-3), [bank := bnn.SampleBank()], steps=6)
    return bank


POSTERIORS = {"bbb": bnn.to_bayesian, "laplace": lambda net: bnn.fit_laplace(net, (X, Y)), "bank": chain}


def compiled(how):
    net = mlp()
    if how == "module":
        return torch.compile(net, backend="eager")
    if how == "in place":
        net.compile(backend="eager")
    else:
        net.forward = torch.compile(net.forward, backend="eager")
    return net


@pytest.mark.parametrize("kind", POSTERIORS)
@pytest.mark.parametrize("how", ["module", "forward", "in place"])
def test_a_compiled_model_has_draws_that_differ_and_loads_into_the_plain_one(how, kind, tmp_path):
    bnn.predict(net := compiled(how), X)
    draws = bnn.predict(posterior := POSTERIORS[kind](net), X, 3, seed=0)
    assert len(draws.unique(dim=0)) == 3
    for saved, expected in ((posterior, draws), (net, bnn.predict(net, X, 3))):
        bnn.save(saved, tmp_path / "saved")
        for template in (mlp(), compiled(how)):
            assert_close(bnn.predict(bnn.load(tmp_path / "saved", template), X, 3, seed=0), expected)


def test_a_forward_that_holds_the_original_is_refused():
    net = mlp()
    forward = net.forward
    net.forward = lambda x: 2 * forward(x)
    with pytest.raises(ValueError, match="original's weights"):
        bnn.to_bayesian(net)


def test_the_old_weight_norm_converts():
    net = nn.Sequential(nn.utils.weight_norm(nn.Linear(5, 4)), nn.Linear(4, 3))
    with pytest.warns(UserWarning, match="left deterministic: 0"):
        model = bnn.to_bayesian(net)
    with bnn.posterior_mean(model):
        assert_close(model(X), net(X))


def test_a_dataset_trains_as_its_rows_do():
    def history(rows):
        with bnn.seeded(0):
            return bnn.fit(mlp(), rows, epochs=2, batch_size=64, validation=rows, seed=0)

    assert history(TensorDataset(X, Y)) == history(Subset(TensorDataset(X, Y), range(200))) == history((X, Y))


def test_scores_take_arrays_and_lists():
    probs = X[:, :3].softmax(1)
    for form in (torch.Tensor.numpy, torch.Tensor.tolist):
        for score in (bnn.metrics.accuracy, bnn.metrics.nll, bnn.metrics.brier, bnn.metrics.ece):
            assert score(form(probs), form(Y)) == pytest.approx(score(probs, Y))
        assert_close(bnn.uncertainty.entropy(form(probs)).float(), bnn.uncertainty.entropy(probs))


def test_a_prior_says_that_it_takes_no_centre():
    with pytest.raises(TypeError, match="takes only the sd"):
        bnn.priors.Normal(0, 0.1)
    with pytest.raises(TypeError, match="takes only the bound"):
        bnn.priors.Uniform(-1, 1)


def test_no_flipped_bit_of_a_description_goes_unnoticed(tmp_path):
    net, path = nn.Linear(2, 2), tmp_path / "saved"
    bnn.save(bnn.Predictor(net, rule=0.8125), path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            bnn.load(path, net)


@posix
def test_saving_over_a_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "saved").touch(0o600)
    bnn.save(mlp(), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_predict_refuses_too_many_outputs_before_the_work():
    net, rows = nn.Linear(1, 1000), []
    net.register_forward_hook(lambda _, x, outputs: rows.append(len(outputs)))
    with pytest.raises(ValueError, match="limit is 2"):
        bnn.predict(net, torch.zeros(1_000_000, 1))
    assert rows == [512]


@posix
@pytest.mark.parametrize(
    ("call", "gigabytes"),
    [
        ("bnn.summarize(bnn.to_bayesian(nn.Linear(4, 1000)), torch.randn(50_000, 4), 2).mutual_information", 0.4 + 0.4),
        ("bnn.assess(bnn.to_bayesian(nn.Linear(4, 400)), (x, x[:, :1].expand(-1, 200)), likelihood='gaussian')", 0.8),
    ],
    ids=["summarize", "assess"],
)
def test_many_rows_stream(call, gigabytes):
    code = (
        "import resource, torch, bnn_core as bnn; from torch import nn; x = torch.randn(10_000, 4);"
        f"peak = lambda: resource.getrusage(0).ru_maxrss / 1e6; before = peak(); {call}; print(peak() - before)"
    )
    assert float(subprocess.check_output([sys.executable, "-W", "ignore", "-c", code])) < gigabytes


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["a,b,c", "1,n/a,3", "1,2,3"], "line 2: the cell in column 2 is empty or is not a number"),
        (["a,b,c,name", "1,2,3,x", "1,2,3,y"], "line 2: 4 columns, and the table has 3"),
    ],
)
def test_a_tables_fault_is_named_by_its_line(lines, cause, tmp_path):
    (tmp_path / "table.csv").write_text("\n".join(lines))
    with pytest.raises(DataError, match=cause):
        tables.read(tmp_path / "table.csv", tables.Source(2, 3, "c", 3.0, ""))
