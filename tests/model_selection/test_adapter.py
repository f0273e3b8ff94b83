"""Baselines on raw frames and weights equal the pipelines that a user would write."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, HalvingRandomSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import get_tags

from sklearn_ml480 import (
    GMMEM,
    KNN,
    AbstainingClassifier,
    BayesianLinearRegression,
    FlowDensity,
    GMMImputer,
    MLPRegressor,
    compare,
)
from sklearn_ml480.model_selection._adapter import Adapter, rows_by_weight
from sklearn_ml480.model_selection._baselines import swap_for_baselines
from tests.discovery import TAKE_FRAMES, build
from tests.test_frames import N, raw_frame

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, y = raw_frame()
FOLDS = KFold(2, shuffle=True, random_state=0)


def by_hand():
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    labels = OneHotEncoder(handle_unknown="ignore", min_frequency=5)
    columns = make_column_transformer(
        (numbers, ["amount", "member", "joined", "score"]), (labels, ["city", "size"])
    )
    table = X.astype({"joined": "int64", "member": float})
    return make_pipeline(columns, KNeighborsClassifier()), table


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pd.DataFrame.to_numpy])
def test_the_preprocessing_is_the_standard_one(convert):
    model, table = by_hand()
    adapter = Adapter(KNeighborsClassifier()).fit(convert(X)[:100], y[:100])
    expected = model.fit(table[:100], y[:100]).predict_proba(table[100:])
    assert_allclose(adapter.predict_proba(convert(X)[100:]), expected)


def prices():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    return X, 2e6 + 3e5 * (X[:, 0] + 0.1 * rng.normal(size=200)), rng.random(200)


def test_a_baseline_s_target_is_scaled_in_a_search_with_weights_and_several_metrics():
    X, y, weight = prices()
    search = GridSearchCV(BayesianLinearRegression(), {"fit_intercept": [False, True]}, cv=2)
    scoring, params = ["r2", "neg_mean_absolute_error"], {"sample_weight": weight}
    result = compare(search, X, y, cv=FOLDS, scoring=scoring, params=params)
    for scores in result.metrics.values():
        assert_allclose(*scores.values(), rtol=0.02)
    assert "BayesianRidge's target was scaled" in str(result)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_perceptron_s_target_is_scaled_as_by_hand(n_outputs):
    X, y, _ = prices()
    y = y if n_outputs == 1 else np.c_[y, 1e-4 * X[:, 1]]
    peer = neural_network.MLPRegressor(random_state=0)
    peer = TransformedTargetRegressor(peer, transformer=StandardScaler()).fit(X, y)
    baseline = swap_for_baselines(MLPRegressor(random_state=0)).fit(X, y)
    assert_allclose(baseline.predict(X), peer.predict(X))
    assert baseline.score(X, y) == pytest.approx(peer.score(X, y))


def test_scaling_keeps_counts_positive_and_deviations_in_the_target_s_units():
    X, y, _ = prices()
    baseline = swap_for_baselines(MLPRegressor(loss="poisson", random_state=0))
    assert baseline.fit(X, y).score(X, y) > 0.5
    deviations = Adapter(linear_model.BayesianRidge()).fit(X, y).predict(X, return_std=True)[1]
    assert_allclose(deviations, 3e4, rtol=0.1)


def test_what_a_pipeline_has_prepared_is_left_alone():
    theirs, table = by_hand()
    result = compare(make_pipeline(theirs[0], KNN()), table, y, cv=FOLDS)
    assert_allclose(list(result.scores.values())[1], cross_val_score(theirs, table, y, cv=FOLDS))
    assert not result.notes


def test_a_gap_in_the_test_rows_alone_is_filled():
    rows = X[["amount"]].assign(other=np.where(X.index == N - 1, np.nan, 0))
    compare(KNN(), rows, y, cv=[(np.arange(100), np.arange(100, N))])


def test_whole_weights_repeat_the_rows():
    rows, weight = X[["amount"]].to_numpy(), np.arange(N) % 4
    result = compare(make_pipeline(KNN()), rows, y, cv=FOLDS, params={"sample_weight": weight})
    for score, (train, test) in zip(
        result.scores["KNeighborsClassifier"], FOLDS.split(X), strict=True
    ):
        train = np.repeat(train, weight[train])
        assert score == KNeighborsClassifier().fit(rows[train], y[train]).score(rows[test], y[test])
    assert "repeated by their weights" in str(result)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_other_weights_are_resampled_within_one_row(scale):
    weight = scale * np.random.default_rng(0).exponential(size=500) * (np.arange(500) % 5 > 0)
    counts = np.bincount(rows_by_weight(weight)[0], minlength=500)
    assert np.abs(counts - 400 * weight / weight.sum()).max() < 1
    assert not counts[weight == 0].any()


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_a_mixture_is_scored_on_the_cells_that_are_there(covariance_type):
    table = X[["amount", "city"]].assign(amount=1e4 + 50 * X["amount"])
    adapter = Adapter(GMMEM(1, covariance_type=covariance_type)._baseline()).fit(table)
    variance = table["amount"].var(ddof=0)
    if covariance_type == "spherical":
        variance *= adapter.estimator_.mixture_.covariances_[0]
    density = stats.norm(table["amount"].mean(), np.sqrt(variance)).logpdf(1e4)
    share = np.log((table["city"].dropna() == "Oslo").mean())
    for amount, city, expected in [
        (1e4, "Oslo", density + share),
        (np.nan, "Oslo", share),
        (1e4, None, density),
    ]:
        row = pd.DataFrame({"amount": [amount], "city": [city]})
        assert adapter.score(row) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", TAKE_FRAMES)
def test_every_estimator_of_frames_has_a_baseline_for_them(name):
    model = build(name)
    if not hasattr(model, "_baseline"):
        return
    is_regression = get_tags(model).estimator_type == "regressor"
    target = y + np.sin(np.arange(N)) if is_regression else y % 2
    result = compare(model, X, target, cv=list(FOLDS.split(X))[:1])
    assert not re.search(r"\bnan", str(result))
    if get_tags(model).target_tags.required:
        assert np.isfinite(list(result.scores.values())).all()


def test_a_mixture_and_its_baseline_agree_where_both_are_exact():
    result = compare(GMMEM(1), X[["amount", "joined", "city"]], cv=FOLDS)
    assert_allclose(*result.scores.values(), atol=0.02)


@pytest.mark.parametrize("cause", ["gaps", "point masses"])
def test_densities_on_unlike_measures_are_not_set_side_by_side(cause):
    table = X[["amount", "score"]].fillna(np.nan if cause == "gaps" else 0)
    result = compare(FlowDensity(max_iter=1), table, cv=FOLDS)
    assert np.isnan(result.scores["KernelDensity"]).all()
    assert f"FlowDensity gives probabilities to {cause}" in result.notes[-1]
    assert "not comparable" in str(result)
    with pytest.raises(ValueError, match="not on the same measure"):
        compare(FlowDensity(max_iter=1), table, baselines=GMMEM(1), cv=FOLDS)


@pytest.mark.parametrize("kind", [GridSearchCV, HalvingRandomSearchCV])
def test_a_search_over_a_wrapped_model_takes_polars_and_weights(kind):
    model = make_pipeline(AbstainingClassifier(KNN(), cost=0.2))
    search = kind(model, {"abstainingclassifier__estimator__n_neighbors": [3, 9]}, cv=2)
    params = {"sample_weight": 1 + np.arange(N) % 2}
    result = compare(search, pl.from_pandas(X), y, cv=FOLDS, params=params)
    assert min(map(np.min, result.scores.values())) > 0.6
    assert ["OneHotEncoder" in note for note in result.notes] == [True, False]


def test_an_imputers_baseline_hands_on_the_frame_and_fills_its_gaps_itself():
    columns = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["score"]))
    model = make_pipeline(GMMImputer(1), columns, KNeighborsClassifier())
    assert "got the commonest" in str(compare(model, X, y, cv=FOLDS))
    alone = compare(GMMImputer(1), X[["city"]], cv=FOLDS)  # both give the commonest label
    assert_allclose(*alone.scores.values())
    rows = np.c_[X["amount"], 2 * X["amount"].mask(X["score"].isna())]
    result = compare(GMMImputer(1), rows, cv=FOLDS)
    assert not result.notes
    assert result.scores["IterativeImputer"].min() > -0.5  # the columns' means score about -1
