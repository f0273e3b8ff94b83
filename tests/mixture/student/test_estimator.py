"""StudentMixture against SciPy's t distribution, and under outliers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from sklearn_ml480 import GMMEM, StudentMixture
from tests.mixture.covariances import as_matrices, each_type
from tests.mixture.tables import customers


def two_students(n=600, d=2):
    rng = np.random.default_rng(0)
    shape = np.eye(d) + 0.5
    parts = [stats.multivariate_t(np.full(d, m), shape, df) for m, df in [(0, 2.5), (12, 6)]]
    return np.vstack([part.rvs(n, random_state=rng) for part in parts])


@each_type
@pytest.mark.parametrize("d", [2, 9])
def test_densities_are_scipys(kind, d):
    X = two_students(100, d)
    model = StudentMixture(2, covariance_type=kind, random_state=0).fit(X)
    scales = as_matrices(model, model.scales_)
    parts = zip(model.means_, scales, model.degrees_of_freedom_, strict=True)
    joint = np.log(model.weights_) + np.transpose(
        [stats.multivariate_t.logpdf(X, *p) for p in parts]
    )
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), rtol=1e-10)
    assert_allclose(model.predict_proba(X), np.exp(joint - model.score_samples(X)[:, None]))


def test_one_component_is_the_maximum_likelihood_estimate():
    x = stats.t.rvs(3, 5, 2, size=1000, random_state=0)
    model = StudentMixture(tol=1e-12, max_iter=1000).fit(x[:, None])
    found = model.degrees_of_freedom_[0], model.means_[0, 0], model.scales_[0, 0, 0] ** 0.5
    assert_allclose(found, stats.t.fit(x, 3, loc=5, scale=2), rtol=1e-3)


def with_gaps(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


@each_type
@pytest.mark.parametrize("missing", [0, 0.3])
def test_the_likelihood_rises_to_a_maximum_in_every_parameter(kind, missing):
    X = with_gaps(two_students(), missing)
    model = StudentMixture(2, covariance_type=kind, tol=1e-10, max_iter=1000, random_state=0).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-10
    best = model.score(X)
    for name in ["means_", "scales_", "degrees_of_freedom_"]:
        value = getattr(model, name)
        for factor in (0.999, 1.001):
            setattr(model, name, value * factor)
            assert model.score(X) < best
        setattr(model, name, value)


def test_each_component_learns_its_degrees_of_freedom():
    model = StudentMixture(2, tol=1e-5, random_state=0).fit(two_students(10_000))
    assert_allclose(np.sort(model.degrees_of_freedom_), [2.5, 6], rtol=0.1)


def test_many_fixed_degrees_of_freedom_give_the_gaussian_mixture():
    X = make_blobs(300, centers=[[0, 0], [9, 9]], random_state=0)[0]
    ours = StudentMixture(2, degrees_of_freedom=1e6, random_state=0).fit(X)
    gaussian = GMMEM(2, random_state=0).fit(X)
    assert_array_equal(ours.degrees_of_freedom_, 1e6)
    assert_allclose(ours.bic(X), gaussian.bic(X), rtol=1e-6)


@each_type
@pytest.mark.parametrize(("n", "d"), [(600, 1), (600, 3), (1500, 20), (10_000, 3)])
@pytest.mark.parametrize("reach", [100, 1e7, 1e30])
def test_means_hold_under_a_tenth_of_gross_outliers(kind, n, d, reach):
    centres = np.outer([0, 10, 20], np.ones(d)) / np.sqrt(d)
    X = make_blobs(n, centers=centres, random_state=0)[0]
    X[: n // 10] = np.random.default_rng(0).uniform(-reach, 3 * reach, size=(n // 10, d))
    model = StudentMixture(3, covariance_type=kind, random_state=0).fit(X)
    assert cdist(centres, model.means_).min(axis=1).max() < 0.4


def test_a_small_tight_distant_cluster_is_not_taken_for_outliers():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    X[:100] += 1000
    assert_allclose(StudentMixture(2, random_state=0).fit(X).weights_.min(), 0.05, rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_wide_cluster_is_not_taken_for_outliers(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 1000, p=[0.47, 0.47, 0.06])
    X = rng.normal(size=(1000, 6)) * np.array([1, 1, 10])[labels, None]
    X[:, 0] += np.array([0, 10, 100])[labels]
    assert adjusted_rand_score(labels, StudentMixture(3, random_state=0).fit(X).predict(X)) > 0.95


@pytest.mark.parametrize(("scale", "offset"), [(1e-40, 0), (1e40, 0), (1, 1.7e9)])
def test_units_and_offsets_change_nothing(scale, offset):
    X = two_students(100)
    plain, moved = (StudentMixture(2, random_state=0).fit(Z) for Z in (X, X * scale + offset))
    assert_allclose(moved.scales_ / scale**2, plain.scales_, rtol=1e-4)
    assert_allclose(moved.degrees_of_freedom_, plain.degrees_of_freedom_, rtol=1e-4)


@each_type
@pytest.mark.parametrize("reg_covar", ["auto", 0])
@pytest.mark.parametrize("n_distinct", [1, 2, 30])
def test_repeated_rows_and_collinear_columns_give_a_finite_fit(kind, reg_covar, n_distinct):
    X = np.outer(np.arange(60) % n_distinct, [1e6, 3e6, 0])
    model = StudentMixture(3, covariance_type=kind, reg_covar=reg_covar, tol=0.1, random_state=0)
    assert np.isfinite(model.fit(X).score_samples(X)).all()


def test_draws_follow_the_model():
    model = StudentMixture(2, random_state=0).fit(two_students())
    draws, components = model.sample(200_000, random_state=0)
    for c, freedom in enumerate(model.degrees_of_freedom_):
        distances = cdist(
            draws[components == c],
            model.means_[[c]],
            "mahalanobis",
            VI=np.linalg.inv(model.scales_[c]),
        )
        assert stats.kstest(distances.ravel() ** 2 / 2, stats.f(2, freedom).cdf).pvalue > 1e-6


def test_bad_input_and_short_fits_say_so():
    X = two_students(50)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = StudentMixture(2, max_iter=1).fit(X)
    with pytest.raises(ValueError, match="infinity"):
        model.predict([[0, np.inf]])
    with pytest.raises(ValueError, match="overflows"):
        model.score_samples([[1e200, 1e200]])
    with pytest.raises(ValueError, match="at least as many rows"):
        StudentMixture(101).fit(X)


@each_type
def test_a_frames_density_is_a_marginal_t_times_the_labels_probabilities(kind):
    X = customers(150, missing=0.2)[0][["a", "b", "city"]]
    model = StudentMixture(2, covariance_type=kind, degrees_of_freedom=3, random_state=0).fit(X)
    scales, codes = as_matrices(model, model.scales_), list(model.categories_[2])
    joint = np.tile(np.log(model.weights_), (len(X), 1))
    for i, c in np.ndindex(joint.shape):
        x, city = X.iloc[i, :2].to_numpy(float), X["city"][i]
        if len(o := np.flatnonzero(~np.isnan(x))):
            shape = scales[c][np.ix_(o, o)]
            joint[i, c] += stats.multivariate_t.logpdf(x[o], model.means_[c, o], shape, 3)
        if city in codes:
            joint[i, c] += np.log(model.category_probabilities_[2][c, codes.index(city)])
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), atol=1e-10)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_frames_clusters_are_found_among_outliers(missing):
    X, group = customers(900, missing)
    X.loc[:59, ["a", "b"]] = np.random.default_rng(0).uniform(-1e4, 1e4, (60, 2))
    model = StudentMixture(3, random_state=0).fit(X)
    assert adjusted_rand_score(group[60:], model.predict(X[60:])) > 0.9
    assert_allclose(np.sort(model.means_[:, 1]), [0, 5, 10], atol=0.3)
    assert model.sample(5)[0].dtypes.equals(X.dtypes)


def test_labels_alone_give_the_latent_class_model():
    X = customers()[0].drop(columns=["a", "b"])
    ours, gaussian = (kind(3, random_state=0).fit(X) for kind in (StudentMixture, GMMEM))
    assert_allclose(ours.score(X), gaussian.score(X), rtol=1e-3)


def test_a_column_of_three_cells_is_kept_in_the_start():
    X = np.column_stack([two_students(6000), np.full(12_000, np.nan)])
    X[:3, 2] = 1, 2, 4
    assert np.isfinite(StudentMixture(2, random_state=0).fit(X).score(X))


def test_labels_alone_have_no_degrees_of_freedom_to_pay_for():
    labels = [["Lima"], ["Oslo"], ["Oslo"], ["Rome"]] * 10
    assert_allclose(StudentMixture().fit(labels).bic(labels), GMMEM().fit(labels).bic(labels))
