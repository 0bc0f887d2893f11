"""The estimators, as scikit-learn and a messy table meet them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bnn_core as bnn
from bnn_core.estimators import BayesianClassifier, BayesianRegressor

SHORT = {"effort": 0.01, "hidden_layer_sizes": (8,), "random_state": 0}


@parametrize_with_checks([BayesianRegressor(**SHORT), BayesianClassifier(**SHORT)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def messy(rows=600):
    """A price whose noise has the sd 5 in town, and 30 outside."""
    source = np.random.default_rng(0)
    size, town, kind = source.uniform(20, 200, rows), source.random(rows) < 0.5, source.integers(3, size=rows)
    price = 2 * size + 100 * (kind == 1) + source.normal(size=rows) * np.where(town, 5, 30)
    columns = {
        "size": size,
        "town": town,
        "kind": np.array(["flat", "house", None], object)[kind],
        "floor": pd.array(source.choice([1, 2, None], rows), "Int64"),
        "colour": pd.Categorical(source.choice(["red", "blue"], rows)),
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(source.integers(900, size=rows), "D"),
    }
    return pd.DataFrame(columns), price


@pytest.fixture(scope="module")
def fitted():
    table, price = messy()
    return BayesianRegressor(effort=0.3, random_state=0).fit(table[:400], price[:400]), table[400:], price[400:]


def test_intervals_cover_and_follow_the_noise(fitted):
    model, table, price = fitted
    low, high = model.predict_interval(table).T
    assert model.score(table, price) > 0.93
    assert 0.84 < ((low <= price) & (price <= high)).mean() < 0.97
    assert (high - low)[~table.town].mean() > 2.5 * (high - low)[table.town].mean()


def test_the_answers_are_those_of_the_mixture(fitted):
    model, table, price = fitted
    mean, log_sd = bnn.predict(model.posterior_, model.encode(table)).unbind(-1)
    parts = norm(mean.numpy(), log_sd.exp().numpy())
    for end, level in zip(model.predict_interval(table, 0.8).T, (0.1, 0.9), strict=True):
        assert parts.cdf(end).mean(0) == pytest.approx(level, abs=1e-6)
    assert model.log_density(table, price) == pytest.approx(np.log(parts.pdf(price).mean(0)))
    centre, sd = model.predict(table, return_std=True)
    assert sd**2 + centre**2 == pytest.approx(parts.moment(2).mean(0))


def test_it_pickles_and_reads_columns_by_name(fitted):
    model, table, _ = fitted
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(table[table.columns[::-1]]), model.predict(table))
    with pytest.raises(ValueError, match="size"):
        model.predict(table.drop(columns="size"))


def test_a_new_word_or_a_new_gap_gets_an_answer(fitted):
    model, table, price = fitted
    strange = model.predict(table.assign(kind="castle", size=np.nan))
    assert (price.min() < strange).all() and (strange < price.max()).all()


def test_a_classifier_of_words_in_a_search():
    table, price = messy(200)
    labels = np.where(price > 250, "dear", "cheap")
    search = GridSearchCV(BayesianClassifier(effort=0.05, random_state=0), {"method": ["laplace", "mclmc"]}, cv=2)
    assert search.fit(table, labels).best_score_ > 0.8
    assert set(search.predict(table)) == {"dear", "cheap"}


def test_in_a_pipeline():
    table, price = messy(200)
    pipeline = make_pipeline(StandardScaler(), BayesianRegressor(**SHORT))
    assert cross_val_score(pipeline, table[["size"]], price, cv=2).min() > 0.6


def test_grades_do_not_shrink_the_noise_to_nothing():
    x = np.random.default_rng(0).normal(size=(400, 2))
    grades = np.round(x[:, 0] / 2)
    model = BayesianRegressor(effort=0.2, random_state=0).fit(x[:200], grades[:200])
    assert model.predict(x[200:], return_std=True)[1].min() > 0.98 / 12**0.5
    assert model.score(x[200:], grades[200:]) > 0.8


def test_a_table_that_came_as_text_is_read_like_the_clean_one():
    table, price = messy(100)
    clean = table[["size", "sold", "kind"]].assign(size=table["size"].round(2).mask(table.index < 5))
    text = clean.assign(
        size=[f"{value}".replace("nan", "n/a") for value in clean["size"]],
        sold=clean.sold.dt.strftime("%Y-%m-%d"),
        kind=clean.kind.where(table.town, clean.kind.str.upper() + " "),
    )
    one, other = (BayesianRegressor(**SHORT).fit(rows, price).encode(rows) for rows in (clean, text))
    assert other == pytest.approx(one)


def test_far_from_the_data_an_interval_is_wide_but_finite(fitted):
    model, table, price = fitted
    widths = np.diff(model.predict_interval(table[:2].assign(size=[-1e5, 1e5])))
    assert (widths > price.std()).all() and (widths < 1e7).all()
