"""A spike on one value of a column must not decide the start, the restarts or the count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from sklearn_ml480 import GMMEM, MixtureOfExperts, StudentMixture
from tests.mixture.covariances import each_type

each_mixture = pytest.mark.parametrize("estimator", [GMMEM, StudentMixture])

NOISE = {
    "coin": lambda rng, n: rng.integers(2, size=n),
    "coin in large units": lambda rng, n: 1000 * rng.integers(2, size=n) - 3.5,
    "three coins": lambda rng, n: rng.integers(2, size=(n, 3)),
    "rare indicator": lambda rng, n: rng.random(n) < 0.1,
    "year": lambda rng, n: rng.integers(2007, 2010, size=n),
    "weekday": lambda rng, n: rng.integers(7, size=n),
    "small counts": lambda rng, n: rng.poisson(0.7, n),
    "one-hot": lambda rng, n: np.hstack([np.eye(m)[rng.integers(m, size=n)] for m in (2, 4)]),
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.4),
    "three mostly zero": lambda rng, n: rng.exponential(size=(n, 3)) * (rng.random((n, 3)) < 0.3),
    "uneven codes": lambda rng, n: rng.choice([1, 2, 3, 10, 20, 50, 100], n),
    "copies of a coin": lambda rng, n: np.outer(rng.integers(2, size=n), [1, 2, -3]),
    "month and season": lambda rng, n: rng.integers(12, size=(n, 1)) // [1, 3, 6],
    "rounding error": lambda rng, n: rng.choice([0.3, 0.1 + 0.2], n),
}


def clusters(rng, n, k=2, gap=12):
    labels = rng.integers(k, size=n)
    return rng.normal(size=(n, 2)) + np.outer(labels, [gap, 0]), labels


def beside(noise, n=500):
    rng = np.random.default_rng(0)
    X, labels = clusters(rng, n)
    return np.column_stack([X, NOISE[noise](rng, n)]), labels


@each_mixture
@pytest.mark.parametrize("noise", NOISE)
def test_clusters_are_found_beside_a_discrete_column(estimator, noise):
    X, labels = beside(noise)
    for table, n_init in [(X, 1), (X / np.maximum(X.std(axis=0), 1e-3), 3)]:
        model = estimator(2, n_init=n_init, random_state=0).fit(table)
        assert adjusted_rand_score(labels, model.predict(table)) > 0.95


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize(
    "noise", ["coin", "weekday", "small counts", "one-hot", "uneven codes", "copies of a coin"]
)
def test_auto_does_not_count_the_values_of_a_discrete_column(kind, noise):
    X, _ = beside(noise, 2000)
    assert GMMEM("auto", covariance_type=kind, random_state=0).fit(X).n_components_ == 2


@each_mixture
@pytest.mark.parametrize("seed", range(3))
def test_overlapping_clusters_do_not_drift_on_to_a_mostly_zero_column(estimator, seed):
    rng = np.random.default_rng(seed)
    X, labels = clusters(rng, 600, gap=5)
    X = np.column_stack([X, rng.exponential(size=600) * (rng.random(600) < 0.2)])
    assert adjusted_rand_score(labels, estimator(2, random_state=0).fit(X).predict(X)) > 0.85


def test_a_cluster_that_is_zero_in_a_column_leaves_the_other_its_variance():
    rng = np.random.default_rng(0)
    labels = rng.random(1000) < 0.3
    model = GMMEM(2, random_state=0).fit((labels * rng.normal(10, 1, 1000))[:, None])
    assert_allclose(np.sort(model.covariances_.ravel()), [0, 1], atol=0.25)


@pytest.mark.parametrize("noise", ["one-hot", "month and season"])
def test_auto_does_not_count_categories_that_have_gaps(noise):
    X, _ = beside(noise, 1500)
    X[::10, 2:4] = X[3::10, 1] = np.nan
    assert GMMEM("auto", random_state=0).fit(X).n_components_ == 2


@each_mixture
@pytest.mark.parametrize("step", [0.5, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_rounded_clusters_are_found(estimator, step, seed):
    X, labels = clusters(np.random.default_rng(seed), 400, k=3, gap=8)
    X = step * np.round(X / step)
    assert adjusted_rand_score(labels, estimator(3, random_state=seed).fit(X).predict(X)) > 0.95


@pytest.mark.parametrize("k", [2, "auto"])
@pytest.mark.parametrize("n_noise", [0, 2])
def test_clusters_that_only_indicators_show_are_found(k, n_noise):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=800)
    X = (rng.random((800, 8)) < 0.08) ^ labels[:, None]
    X = np.column_stack([X, rng.normal(size=(800, n_noise))])
    assert adjusted_rand_score(labels, GMMEM(k, random_state=0).fit_predict(X)) > 0.9


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_no_value_on_a_grid_has_a_probability_above_one(kind):
    steps = np.array([1, 0.25, 10])
    X = steps * np.random.default_rng(0).poisson([0.1, 0.5, 1], size=(500, 3))
    model = GMMEM(4, covariance_type=kind, random_state=0).fit(X)
    assert np.exp(model.score_samples(X)).max() * steps.prod() <= 1


def test_no_value_of_a_target_has_a_probability_above_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = 5 * np.clip(np.round(X[:, 0] + 0.3 * rng.normal(size=500)), -1, 1)
    model = MixtureOfExperts(3, random_state=0).fit(X, y)
    assert 5 * np.exp(model.log_density(X, y)).max() <= 1 + 1e-9
    assert model.score(X, y) > 0.6


@each_type
@pytest.mark.parametrize(
    "X", [[[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]], [[0, 5]] * 90 + [[1, 5]] * 10]
)
def test_clusters_that_are_the_values_of_a_column_have_exact_means(kind, X):
    ours, theirs = (
        estimator(2, covariance_type=kind, random_state=0).fit(X)
        for estimator in (GMMEM, GaussianMixture)
    )
    assert_allclose(np.sort(ours.means_, axis=0), np.sort(theirs.means_, axis=0), atol=1e-9)
    assert adjusted_rand_score(theirs.predict(X), ours.predict(X)) == 1


def test_a_wide_indicator_beside_pure_noise_is_the_cluster():
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=400)
        X = np.column_stack([10 * labels, rng.normal(size=(400, 5))])
        found.append(adjusted_rand_score(labels, GMMEM(2, random_state=0).fit_predict(X)))
    assert np.mean(found) > 0.55


def beside_an_amount(zeros, k=2, n=800):
    rng = np.random.default_rng(0)
    X, labels = clusters(rng, n, k, gap=5)
    return np.column_stack([X, rng.lognormal(4, 1, n) * (rng.random(n) > zeros)]), labels


@each_mixture
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("zeros", "k"), [(0.3, 2), (0.7, 2), (0.7, 3), (0.9, 2)])
def test_neither_the_zeros_nor_the_tail_of_an_unrelated_amount_is_a_cluster(
    estimator, kind, zeros, k
):
    X, labels = beside_an_amount(zeros, k)
    model = estimator(k, covariance_type=kind, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.9


def test_an_unrelated_amount_keeps_its_moments_through_a_search_and_later_fits():
    X, labels = beside_an_amount(0.7)
    model = GMMEM("auto", warm_start=True, random_state=0)
    for step in [model.fit, model.fit, *[model.partial_fit] * 20]:
        step(X)
        assert_allclose(model.means_[:, 2], [X[:, 2].mean()] * 2)
        assert_allclose(model.covariances_[:, 2], [[0, 0, X[:, 2].var()]] * 2)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.9


def test_an_amount_that_marks_the_middle_cluster_is_not_shared():
    rng = np.random.default_rng(0)
    X, labels = clusters(rng, 900, k=3, gap=4)
    X = np.column_stack([X, (labels == 1) * rng.normal(100, 10, 900)])
    assert adjusted_rand_score(labels, GMMEM(3, random_state=0).fit_predict(X)) > 0.98


@pytest.mark.parametrize("k", [3, "auto"])
def test_clusters_within_an_amount_are_kept(k):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=900)
    X = np.column_stack([(labels > 0) * rng.normal(30 * labels), rng.gamma(9, size=900)])
    assert adjusted_rand_score(labels, GMMEM(k, random_state=0).fit_predict(X)) > 0.8
