"""The iterates, against scikit-learn and against EM's own theorems."""

import os
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from sklearn_ml480 import GMMEM
from sklearn_ml480._kernels.simd.lanes import WIDTH, exp_above, load, log, store
from sklearn_ml480.mixture._em import gaussian_e_step
from sklearn_ml480.mixture._rows import ArrayRows
from tests.mixture.covariances import TYPES, each_type

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def blobs(n=300, d=3, k=3, seed=0):
    return make_blobs(n, d, centers=k, cluster_std=3.0, random_state=seed)[0]


def expectation(mixture, rows, centres):
    return rows.reduce(lambda chunk: gaussian_e_step(mixture, centres, chunk), len(centres))


def start(X, k, kind):
    d = X.shape[1]
    precisions = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    return {
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k],
        "precisions_init": precisions[kind] / (30 * d),
    }


@each_type
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(70, 1, 2), (601, 6, 3), (333, 7, 2), (900, 17, 3), (700, 37, 2), (999, 2, 19)],
)
def test_follows_scikit_learn_from_the_same_start(kind, n, d, k):
    X = blobs(n, d, k)
    options = {"reg_covar": 1e-3, "max_iter": 8, **start(X, k, kind)}
    ours, theirs = GMMEM(k, **options).fit(X), GaussianMixture(k, **options).fit(X)
    for name in ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-10)
    assert_allclose(ours.lower_bounds_, theirs.lower_bounds_, rtol=1e-12)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    for method in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        expected = getattr(theirs, method)(X + 1)
        assert_allclose(getattr(ours, method)(X + 1), expected, rtol=1e-7, atol=1e-290)


@given(
    kind=st.sampled_from(TYPES),
    n=st.integers(12, 120),
    d=st.integers(1, 9),
    k=st.integers(1, 4),
    missing=st.sampled_from([0, 0.3]),
    rounded=st.booleans(),
    seed=st.integers(0, 999),
)
def test_likelihood_never_falls(kind, n, d, k, missing, rounded, seed):
    rng = np.random.default_rng(seed)
    X = blobs(n, d, k, seed)
    X = (X / 4).round() if rounded else X
    X[1:][rng.random((n - 1, d)) < missing] = np.nan
    model = GMMEM(k, covariance_type=kind, init_params="random", tol=0, max_iter=40)
    model.set_params(random_state=seed).fit(X, sample_weight=rng.uniform(0.5, 2, n))
    assert np.diff(model.lower_bounds_).min() > -1e-7 or model.n_restarts_


def test_likelihood_never_falls_where_the_floor_binds():
    model = GMMEM(4, tol=0, max_iter=25, random_state=0).fit(load_digits().data[:400])
    assert np.diff(model.lower_bounds_).min() > -1e-8


@each_type
def test_statistics_of_parts_add_up_to_the_whole(kind):
    X = blobs(500, 8)
    X[::3, 2] = np.nan
    mixture = GMMEM(3, covariance_type=kind, random_state=0).fit(X)._mixture()

    def summed(index):
        return expectation(mixture, ArrayRows(X, index, None, 1), mixture.means)

    whole, parts = summed(np.arange(500)), summed(np.arange(123)) + summed(np.arange(123, 500))
    for name in ["count", "first", "second", "log_likelihood"]:
        assert_allclose(getattr(parts, name), getattr(whole, name), atol=1e-9)
    with pytest.raises(ValueError, match="same centres"):
        whole + expectation(mixture, ArrayRows(X, np.arange(9), None, 1), mixture.means + 1)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_many_chunks_give_one_result_for_any_threads_and_layout(kind):
    X = blobs(70_000, 16, 4).astype(np.float32)
    X[::50, 3] = np.nan
    one, two = (
        GMMEM(4, covariance_type=kind, random_state=0, n_jobs=n_jobs).fit(data)
        for n_jobs, data in [(1, X.astype(np.float64)), (2, np.asfortranarray(X[::-1]))]
    )
    assert_array_equal(one.covariances_, two.covariances_)
    assert_allclose(one.weights_ @ one.means_[:, 0], X[:, 0].mean(dtype=np.float64))
    assert_array_equal(two.predict_proba(X)[-90:], one.predict_proba(X[-90:]))


@each_type
def test_weights_are_frequencies(kind):
    X, counts = blobs(), np.random.default_rng(0).integers(4, size=300)
    repeated = X.repeat(counts, axis=0)
    options = {"reg_covar": 1e-6, **start(X, 3, kind)}
    ours = GMMEM(3, **options).fit(X, sample_weight=counts)
    theirs = GaussianMixture(3, **options).fit(repeated)
    assert_allclose(ours.covariances_, theirs.covariances_)
    assert_allclose(ours.bic(X, sample_weight=counts), theirs.bic(repeated))
    assert_allclose(ours.score(X, sample_weight=counts), theirs.score(repeated))


@each_type
def test_warm_start_continues(kind):
    X = blobs()
    whole = GMMEM(3, tol=0, max_iter=6, **start(X, 3, kind)).fit(X)
    halves = GMMEM(3, tol=0, max_iter=3, warm_start=True, **start(X, 3, kind)).fit(X).fit(X)
    assert_allclose(halves.covariances_, whole.covariances_)
    with pytest.raises(ValueError, match="cannot change"):
        halves.set_params(n_components=2).fit(X)


def test_warns_when_out_of_iterations():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        GMMEM(3, max_iter=1).fit(blobs())


def test_vector_exp_and_log_are_accurate():
    @numba.njit
    def apply(x, y):
        for t in range(len(x)):
            store(x, (t,), exp_above(load(x, (t,)), -708.0))
            store(y, (t,), log(load(y, (t,))))

    rng = np.random.default_rng(0)
    x, y = -rng.uniform(0, 708, (500, WIDTH)), 10 ** rng.uniform(-300, 300, (500, WIDTH))
    x[0, :3], y[:9] = [0, -np.inf, np.nan], rng.uniform(0.5, 2, (9, WIDTH))
    expected = np.exp(x), np.log(y)
    apply(x, y)
    assert_allclose((x, y), expected, rtol=1e-15)


def test_arrays_laid_out_for_this_cpu_are_not_pickled():
    X = blobs()
    X[::3, 2] = np.nan
    used = GMMEM(3, random_state=0).fit(X)._mixture()
    unused = pickle.dumps(used)
    expectation(used, ArrayRows(X, np.arange(len(X)), None, 1), used.means)
    assert pickle.dumps(used) == unused


@pytest.mark.system  # it compiles the kernels again
def test_runs_on_a_cpu_without_wide_vectors(tmp_path):
    script = """
import numpy as np
from sklearn_ml480 import GMMEM
X = np.random.default_rng(0).normal(size=(100, 11))
model = GMMEM(weights_init=[1.0], means_init=X[:1], precisions_init=[np.eye(11)]).fit(X)
np.testing.assert_allclose(model.covariances_[0], np.cov(X.T, bias=True))
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
