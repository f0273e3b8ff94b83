"""The compiled Gaussian kernels, against their plain NumPy versions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_ml480._kernels.gaussian import plain
from sklearn_ml480._kernels.gaussian.covariances import floor_and_factorise
from sklearn_ml480._kernels.gaussian.kmeans import TiledKMeans
from sklearn_ml480.mixture._covariance import COVARIANCE_TYPES
from sklearn_ml480.mixture._em import gaussian_e_step
from sklearn_ml480.mixture._rows import ArrayRows


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 2, 3), (45, 6, 18), (270, 9, 2), (30, 35, 2)])
def test_e_step(kind, missing, n, d, k):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(n, d)), rng.dirichlet(np.ones(n))
    X[rng.random(X.shape) < missing] = np.nan
    weights, (means, centres) = rng.dirichlet(np.ones(k)), rng.normal(size=(2, k, d))
    roots = rng.normal(size=(k, d, 2 * d))
    covariances = roots @ roots.transpose(0, 2, 1) * (1 if kind == "full" else np.eye(d))

    def stored(matrices):
        return matrices if kind == "full" else matrices.diagonal(0, 1, 2)

    mixture = COVARIANCE_TYPES[kind].build(weights, means, stored(covariances))
    rows = ArrayRows(X, np.arange(n), weight, 1)
    found = rows.reduce(lambda chunk: gaussian_e_step(mixture, centres, chunk), k)

    resp, log_likelihood = plain.normalise(plain.log_joint(X, weights, means, covariances), weight)
    count, first, second = plain.moments(X, resp, centres, means, covariances)
    assert_allclose(found.log_likelihood, log_likelihood, rtol=1e-12)
    assert_allclose(found.count, count, atol=1e-12)
    assert_allclose(found.first, first, atol=1e-12)
    assert_allclose(found.second, stored(second), atol=1e-12)


@pytest.mark.parametrize(("d", "rank"), [(3, 1), (5, 50), (40, 7), (40, 400)])
def test_floor(d, rank):
    rng = np.random.default_rng(0)
    root, floor = rng.normal(size=(d, rank)), rng.uniform(0.01, 0.1, d)
    (raised,), _ = floor_and_factorise((root @ root.T)[None], floor)
    assert_allclose(raised, plain.raise_to_floor(root @ root.T, floor), atol=1e-9)


def test_nearest_centres():
    rng = np.random.default_rng(0)
    X, centres = rng.normal(size=(101, 4)), rng.normal(size=(5, 4))
    X[::3, 1] = np.nan
    labels = TiledKMeans(X, np.ones(101)).nearest(centres)
    assert_array_equal(labels, plain.nearest_centres(X, centres))
