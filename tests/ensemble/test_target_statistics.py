"""Categories in the boosters: sets of a few levels, and target statistics of many."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_regressor
from sklearn.metrics import roc_auc_score

import sklearn_ml480 as ml
from sklearn_ml480.ensemble._sample import WeightedSample
from sklearn_ml480.ensemble._target_statistics import level_priors, ordered_statistics, prior_weight

BOOSTERS = [
    ml.AdaBoostHedge,
    ml.AdaBoostRegressor,
    ml.GradBoostClassifier,
    ml.GradBoostRegressor,
    ml.LogitBoost,
    ml.L2Boost,
    ml.RankBoost,
]


@pytest.fixture(params=BOOSTERS)
def model(request):
    return request.param(n_estimators=40, random_state=0)


def labels(codes):
    return pd.Categorical.from_codes(codes, [f"c{k}" for k in range(codes.max() + 1)])


def held_out_auc(model, X, y):
    half = len(y) // 2
    model.fit(X[:half], y[:half])
    score = model.predict if is_regressor(model) else model.decision_function
    return roc_auc_score(y[half:], score(X[half:]))


def equal_rows(n_rows):
    return WeightedSample(np.arange(n_rows), np.zeros(n_rows, int), *np.ones((2, n_rows)), 1)


def test_a_row_gets_the_shrunken_mean_of_the_rows_before_it():
    rng = np.random.default_rng(0)
    level = rng.integers(10, size=100)
    y = rng.normal(3 * level)
    y = (y - y.mean()) / y.std()
    X, sample = np.where(level == 9, np.nan, level)[:, None], equal_rows(100)
    (statistic,), (column,) = ordered_statistics(
        X, {0: 9}, y[:, None], sample, np.random.default_rng(1)
    )
    time, prior = np.random.default_rng(1).permutation(100), prior_weight(level, y, sample)
    before = (level[:, None] == level) & (time[:, None] > time)
    assert_allclose(column, before @ y / (before.sum(axis=1) + prior), atol=1e-9)
    assert_allclose(statistic["values"], np.bincount(level, y) / (np.bincount(level) + prior))


def test_the_prior_weight_is_the_ratio_of_the_variances():
    rng = np.random.default_rng(0)
    level = rng.integers(4000, size=20_000)
    y = rng.normal(rng.normal(size=4000)[level], 2)
    ratio = prior_weight(level, (y - y.mean()) / y.std(), equal_rows(len(y)))
    assert ratio == pytest.approx(4, rel=0.1)


def test_one_large_level_is_not_hidden_by_thousands_that_are_alike():
    rng = np.random.default_rng(0)
    level = np.where(rng.random(4000) < 0.03, 0, rng.integers(2500, size=4000))
    X, y = pd.DataFrame({"shop": labels(level)}), rng.random(4000) < np.where(level, 0.15, 0.5)
    rates = ml.GradBoostClassifier().fit(X, y).predict_proba(X)[:, 1]
    assert rates[level == 0].mean() == pytest.approx(y[level == 0].mean(), abs=0.1)


@pytest.mark.parametrize(("law", "arguments"), [("binomial", [1, 0.01]), ("lognormal", [0, 2])])
def test_no_level_stands_out_by_chance_though_the_target_is_skewed(law, arguments):
    rng, sample, n_false = np.random.default_rng(0), equal_rows(2000), 0
    for y in getattr(rng, law)(*arguments, size=(100, 2000)):
        level, y = rng.zipf(1.2, 2000) % 1000, (y - y.mean()) / y.std()
        n_false += (level_priors(level, y, sample, 1000) < prior_weight(level, y, sample)).any()
    assert n_false <= 5


def test_one_split_finds_any_set_of_levels(model):
    level = np.arange(300) % 10
    X, y = pd.DataFrame({"a": labels(level)}), np.isin(level, [1, 4, 5, 8]).astype(int)
    assert held_out_auc(model.set_params(n_estimators=1), X, y) == 1


def test_an_ordered_category_keeps_its_order():
    level = np.arange(300) % 10
    X = pd.DataFrame({"a": labels(level).as_ordered()})
    predicted = ml.L2Boost(n_estimators=1).fit(X, level % 2).predict(X[:10])
    assert np.count_nonzero(np.diff(predicted)) == 1


@pytest.mark.parametrize("n_levels", [60, 500])
def test_a_column_of_noise_does_not_hurt(model, n_levels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    y = (rng.logistic(X["a"] + X["b"]) > 0).astype(int)
    plain = held_out_auc(model, X, y)
    assert (
        held_out_auc(model, X.assign(c=labels(rng.integers(n_levels, size=3000))), y) > plain - 0.01
    )
    assert model.feature_importances_[2] < 0.15


@pytest.mark.parametrize("alone", [False, True])
def test_an_effect_of_many_levels_is_learnt(model, alone):
    rng = np.random.default_rng(0)
    level = rng.integers(1000, size=16_000)
    y = (rng.logistic(2 * rng.normal(size=1000)[level]) > 0).astype(int)
    X = pd.DataFrame({"a": 0.0 if alone else rng.normal(size=len(y)), "b": labels(level)})
    means = (np.bincount(level[:8000], y[:8000], 1000) + 1) / (
        np.bincount(level[:8000], None, 1000) + 2
    )
    assert held_out_auc(model, X, y) > roc_auc_score(y[8000:], means[level[8000:]]) - 0.02
    assert model.feature_importances_[1] > 0.8


def test_a_strong_column_does_not_hide_the_effect_of_the_levels():
    rng = np.random.default_rng(0)
    level, x = rng.integers(200, size=4000), rng.uniform(size=4000)
    X, y = pd.DataFrame({"a": x, "b": labels(level)}), 40 * x + rng.normal(size=200)[level]
    predicted = ml.GradBoostRegressor(n_estimators=100).fit(X[:3000], y[:3000]).predict(X[3000:])
    assert np.std(predicted - y[3000:]) < 0.5  # without the levels it is 1


@pytest.mark.parametrize("n_levels", [40, 200])
@pytest.mark.parametrize("kind", [ml.AdaBoostHedge, ml.LogitBoost])
def test_levels_tell_several_classes_apart(kind, n_levels):
    rng = np.random.default_rng(0)
    level = rng.integers(n_levels, size=3000)
    X, y = pd.DataFrame({"a": labels(level)}), rng.integers(5, size=n_levels)[level]
    assert kind(n_estimators=20).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.99


def test_a_weight_is_so_many_copies():
    rng = np.random.default_rng(0)
    level, weight = rng.integers(100, size=600), rng.integers(3, size=600)
    X, y = pd.DataFrame({"a": labels(level)}), rng.normal(level % 3)
    rows = rng.permutation(np.arange(600).repeat(weight))
    expected = ml.L2Boost().fit(X.iloc[rows], y[rows]).predict(X)
    assert_allclose(ml.L2Boost().fit(X, y, weight).predict(X), expected)
