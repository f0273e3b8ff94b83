"""Categorical distributions beside the Gaussians, against a naive EM and closed forms."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

from sklearn_ml480 import GMMEM, StudentMixture
from sklearn_ml480._kernels.gaussian import plain
from sklearn_ml480.mixture._categoricals import PRIOR_ROWS_PER_LABEL
from tests.mixture.covariances import each_type
from tests.mixture.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NUMBERS, LABELS = [1, 3], [0, 2, 4, 5]


def indicators(model, X, j):
    return np.array([X.iloc[:, j].isin([label]) for label in model.categories_[j]], float).T


def naive_log_joint(model, X):
    means, covariances = model.means_[:, NUMBERS], model.covariances_[:, NUMBERS][:, :, NUMBERS]
    joint = plain.log_joint(X.iloc[:, NUMBERS].to_numpy(), model.weights_, means, covariances)
    tables = model.category_probabilities_
    return joint + sum(indicators(model, X, j) @ np.log(tables[j]).T for j in LABELS)


@settings(max_examples=8)
@given(k=st.integers(1, 4), missing=st.sampled_from([0, 0.3]), seed=st.integers(0, 99))
def test_a_step_is_that_of_a_naive_em(k, missing, seed):
    X, _ = customers(70, missing, seed)
    weight = np.random.default_rng(seed).integers(1, 4, 70)
    model = GMMEM(k, max_iter=1, reg_covar=0.1, warm_start=True, random_state=seed)
    joint = naive_log_joint(model.fit(X, sample_weight=weight), X)
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), atol=1e-12)
    resp = plain.normalise(joint, weight)[0]
    model.fit(X, sample_weight=weight)
    assert_allclose(model.weights_, resp.sum(axis=0) / weight.sum())
    for j in LABELS:
        counts = resp.T @ indicators(model, X, j)
        counts += PRIOR_ROWS_PER_LABEL * counts.shape[1] * counts.sum(axis=0) / counts.sum()
        assert_allclose(model.category_probabilities_[j], counts / counts.sum(axis=1)[:, None])


@each_type
@pytest.mark.parametrize("start", ["auto", "kmeans"])
def test_groups_are_found_and_attributes_follow_the_columns(kind, start):
    X, group = customers(missing=0.1)
    model = GMMEM(3, covariance_type=kind, init_params=start, random_state=0).fit(X)
    assert adjusted_rand_score(group, model.predict(X)) > 0.95
    assert_array_equal(np.flatnonzero(model.is_categorical_), LABELS)
    assert_array_equal(np.isnan(model.means_), np.tile(model.is_categorical_, (3, 1)))
    assert model.categories_[2].tolist() == ["S", "M", "L"]
    assert model.categories_[1] is model.category_probabilities_[1] is None
    numeric = GMMEM(3, covariance_type=kind, random_state=0).fit(X[["a", "b"]])
    n_parameters = model.aic(X) / 2 + model.score(X) * len(X)
    assert n_parameters == pytest.approx(numeric._n_parameters() + 3 * (2 + 2 + 1 + 2))


@each_type
@pytest.mark.parametrize("k", [3, "auto"])
def test_labels_alone_are_latent_classes_whose_probabilities_sum_to_one(kind, k):
    X, group = customers(missing=0.05)
    X = X.drop(columns=["a", "b"])
    model = GMMEM(k, covariance_type=kind, random_state=0).fit(X)
    assert adjusted_rand_score(group, model.predict(X)) > 0.85
    every_row = pd.MultiIndex.from_product(model.categories_, names=X.columns).to_frame()
    assert np.exp(model.score_samples(every_row)).sum() == pytest.approx(1)


@pytest.mark.parametrize("start", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_more_components_than_kinds_of_row(start):
    X = pd.DataFrame({"x": list("aaab") * 5})
    model = GMMEM(4, init_params=start, random_state=0).fit(X)
    assert_allclose(np.exp(model.score_samples(X[2:4])), [0.75, 0.25], atol=0.02)


def test_draws_are_a_frame_with_the_models_frequencies():
    X = customers(missing=0.1)[0].assign(day=pd.date_range("2024-01-01", periods=450))
    model = GMMEM(3, random_state=0).fit(X)
    draws, components = model.sample(9000, random_state=0)
    assert draws.dtypes.equals(X.dtypes)
    shares = pd.crosstab(components, draws["city"], normalize="index")
    assert_allclose(shares, model.category_probabilities_[0], atol=0.02)
    assert_allclose(draws.groupby(components)["a"].mean(), model.means_[:, 1], atol=0.1)
    assert isinstance(GMMEM().fit(pl.from_pandas(X)).sample()[0], pl.DataFrame)


@pytest.mark.parametrize(
    "known", [["city"], ["a", "job"], ["a", "b"], ["city", "size", "member", "job"]]
)
def test_a_conditional_is_the_joint_over_the_marginal(known):
    X = customers()[0]
    model, row = GMMEM(3, random_state=0).fit(X), X[:1]
    conditional = model.condition(known, row[known])
    marginal = model.score(row.mask(np.array([~X.columns.isin(known)])))
    assert conditional.score(row.drop(columns=known)) == pytest.approx(model.score(row) - marginal)
    assert conditional.sample()[0].dtypes.equals(X.dtypes.drop(known))
    with pytest.raises(ValueError, match="'Bern' for column 'city'"):
        model.condition("city", "Bern")


def test_two_values_are_labels_only_beside_other_labels():
    X = customers()[0].assign(flag=np.arange(450) % 2 * 7)
    model = GMMEM().fit(X)
    assert set(model.sample(50, random_state=0)[0]["flag"]) == {0, 7}
    assert GMMEM().fit(X[["a", "member", "flag"]]).is_categorical_ is None
    assert not GMMEM(categorical_features=["city"]).fit(X).is_categorical_[-1]


def test_weights_are_frequencies_and_the_order_of_rows_is_nothing():
    X, counts = customers(150, 0.1)[0], np.random.default_rng(0).integers(4, size=150)
    weighted = GMMEM(3, random_state=0).fit(X, sample_weight=counts)
    repeated = GMMEM(3, random_state=0).fit(X.loc[X.index.repeat(counts)][::-1])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))
    shares = GMMEM(3, random_state=0).fit(X, sample_weight=np.full(150, 1 / 150))
    assert shares.category_probabilities_[0].max() > 0.8


def test_batches_approach_the_whole_fit():
    X = customers(3000, 0.1)[0]
    whole, streamed = GMMEM(3, random_state=0).fit(X), GMMEM(3, learning_decay=1, random_state=0)
    for start in range(0, 3000, 100):
        streamed.partial_fit(X[start : start + 100])
    assert streamed.score(X) == pytest.approx(whole.score(X), abs=0.01)


def test_a_start_may_be_given_as_a_fitted_models_attributes():
    X = customers()[0]
    first = GMMEM(3, random_state=0).fit(X)
    start = {
        f"{name}_init": getattr(first, f"{name}_") for name in ["weights", "means", "precisions"]
    }
    assert_array_equal(GMMEM(3, **start).fit_predict(X), first.predict(X))


def test_ten_thousand_meaningless_labels_cost_little_and_decide_nothing():
    X, group = customers(30_000)
    X = X[["a", "b"]].assign(
        shop=pd.Categorical(np.random.default_rng(1).integers(10_000, size=len(X)))
    )
    GMMEM(3).fit(X[:99].assign(shop="a"))
    tracemalloc.start()
    labels = GMMEM(3, random_state=0).fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20
    assert adjusted_rand_score(group, labels) > 0.95


def test_uneven_codes_decide_nothing_once_they_are_listed():
    X, group = customers()
    X = np.column_stack([X[["a", "b"]], np.random.default_rng(1).integers(20, size=450) ** 3])
    model = GMMEM("auto", categorical_features=[2], random_state=0).fit(X)
    assert adjusted_rand_score(group, model.predict(X)) > 0.95


def test_an_empty_column_is_ignored_and_stays_empty():
    X = customers()[0][["a", "b"]].to_numpy()
    wide = np.column_stack([X, np.full(len(X), np.nan)])
    model = GMMEM(3, random_state=0).fit(wide)
    assert_array_equal(model.score_samples(wide), GMMEM(3, random_state=0).fit(X).score_samples(X))
    assert_array_equal(model.impute(wide), wide)


def test_what_takes_only_numbers_names_the_column():
    X = customers()[0]
    with pytest.raises(ValueError, match="'city'"):
        GMMEM().fit(dd.from_pandas(X[["a", "city"]], 2))
    with pytest.raises(TypeError, match="'size'"):
        GMMEM().fit(dd.from_pandas(X[["a", "size"]], 2))
    with pytest.raises(ValueError, match="'city'"):
        StudentMixture().fit(dd.from_pandas(X[["a", "city"]], 2))


def test_a_model_of_a_frame_scores_a_dask_table_but_does_not_fill_it():
    X = customers()[0][["a", "city"]].assign(day=pd.date_range("2024-01-01", periods=450))
    model, lazy = GMMEM(3, random_state=0).fit(X), dd.from_pandas(X, 2)
    assert_allclose(model.score_samples(lazy).compute(), model.score_samples(X))
    with pytest.raises(TypeError, match="impute with categories"):
        model.impute(lazy)


def test_a_column_of_many_labels_does_not_hide_the_number_of_clusters():
    rng = np.random.default_rng(0)
    X = np.c_[
        rng.normal(size=(1500, 3)) + 5 * np.eye(3)[np.arange(1500) % 3],
        rng.integers(400, size=1500),
    ]
    assert GMMEM("auto", categorical_features=[3], random_state=0).fit(X).n_components_ == 3


def test_numbers_that_are_noise_settle_no_tie_between_starts():
    rng = np.random.default_rng(0)
    for seed in range(8):
        cluster = rng.integers(3, size=(300, 1))
        labels = np.where(rng.random((300, 4)) < 0.5, cluster, rng.integers(3, size=(300, 4)))
        X = np.c_[labels, rng.normal(size=(300, 4))]
        options = {
            "categorical_features": [0, 1, 2, 3],
            "init_params": "kmeans",
            "random_state": seed,
        }
        one, best = (GMMEM(3, n_init=n, **options).fit(X).lower_bound_ for n in (1, 6))
        assert best >= one - 1e-9
