"""The variants' local problems, against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist
from sklearn.datasets import make_swiss_roll

from sklearn_ml480 import LLE
from sklearn_ml480.manifold._reconstruction import Options, barycenter_weights, hessian_residuals
from sklearn_ml480.manifold._spaces import Coordinates

pytestmark = pytest.mark.filterwarnings("error")
patch_methods = pytest.mark.parametrize("method", ["ltsa", "hessian"])


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(("method", "reg"), [("ltsa", 1e-3), ("hessian", 1e-3), ("standard", 0)])
def test_a_flat_manifold_gives_back_its_coordinates(method, reg, d, solver):
    rng = np.random.default_rng(0)
    truth = rng.uniform(size=(200, d))
    X = truth @ rng.normal(size=(d, 6)) + 5
    model = LLE(n_neighbors=16, n_components=d, method=method, reg=reg, eigen_solver=solver).fit(X)
    assert subspace_angles(model.embedding_, truth - truth.mean(axis=0)).max() < 1e-6
    assert model.reconstruction_error_ < 1e-14


def test_the_hessian_estimator_sees_quadratics_and_the_rest_of_the_patch_does_not():
    X = np.random.default_rng(0).normal(size=(40, 2))
    neighbors = np.argsort(cdist(X, X))[:, 1:11]
    R = hessian_residuals(Coordinates(X, 1), neighbors, Options(2, 0, 1e-4, 0, 1))
    assert_allclose(R @ np.c_[X, np.ones(40)], 0, atol=1e-12)
    seen = (R @ np.c_[X**2, X.prod(axis=1)]).reshape(-1, 7, 3)
    assert (np.linalg.matrix_rank(seen[:, :3]) == 3).all()
    assert_allclose(seen[:, 3:], 0, atol=1e-12)


def test_points_on_a_circle_determine_only_two_second_derivatives():
    angles = np.random.default_rng(0).uniform(0, 6, 7)
    X = np.c_[np.cos(angles), np.sin(angles)]
    problem = Coordinates(X, 1), np.argsort(cdist(X, X))[:, 1:]
    for tol, n_equations in [(0, 3), (1e-4, 2)]:
        R = hessian_residuals(*problem, Options(2, 0, tol, 0, 1))
        assert (R**2).sum() == pytest.approx(7 * n_equations)


@patch_methods
def test_a_row_that_is_nobodys_neighbour_takes_no_eigenvector(method):
    X = np.r_[np.random.default_rng(0).uniform(size=(200, 2)), [[1.5, 1.5]]]
    Y = LLE(n_neighbors=10, method=method).fit_transform(np.c_[X, 0.01 * X[:, 0] ** 2])
    assert subspace_angles(Y, X - X.mean(axis=0)).max() < 0.01


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 6))
def test_no_ridge_gives_the_shortest_of_the_best_weights(seed, k, width):
    offsets = np.random.default_rng(seed).normal(size=(k, width))
    centred = offsets - offsets.mean(axis=0)
    expected = 1 / k - np.linalg.pinv(centred.T, rtol=1e-12) @ offsets.mean(axis=0)
    assert_allclose(barycenter_weights((offsets @ offsets.T)[None], 0)[0], expected, atol=1e-6)


def test_modified_tol_turns_the_reflections_off():
    X = make_swiss_roll(200, random_state=0)[0]
    errors = [
        LLE(n_neighbors=10, method="modified", modified_tol=tol).fit(X).reconstruction_error_
        for tol in (1e-12, 1e9)
    ]
    assert errors[1] > 10 * errors[0]
