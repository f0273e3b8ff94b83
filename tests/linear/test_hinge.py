import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from sklearn_ml480 import LinearClassifier
from sklearn_ml480.linear._hinge import dual_coordinate_sweep
from tests.linear.problems import (
    assert_same_fit,
    classes,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def test_hinge_with_an_intercept_is_libsvms():
    X, y, weight = classes()
    theirs = SVC(kernel="linear", tol=1e-9).fit(X, y, weight)
    assert_same_fit(LinearClassifier("hinge").fit(X, y, weight), theirs, 1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("first_column", [0.0, 30.0], ids=["in the dual", "handed to the primal"])
def test_hinge_on_wide_sparse_rows_matches_dense(first_column, fit_intercept, monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.random((120, 520)) < 0.02) * 1.0
    y, weight = X @ rng.normal(size=520) > 1.5, rng.integers(1, 4, size=120)
    X[:, 0] = first_column * rng.normal(3, size=120)
    model = LinearClassifier("hinge", fit_intercept=fit_intercept, C=0.1, tol=1e-8)
    expected = clone(model).fit(X, y, weight)
    if not first_column:
        monkeypatch.delattr("sklearn_ml480.linear._hinge._in_the_primal")
    assert_same_fit(model.fit(sparse.csr_array(X), y, weight), expected, 1e-4)


@pytest.mark.parametrize("penalty", ["l1", None])
def test_hinge_without_l2_solves_its_linear_programme(penalty):
    X, y = load_breast_cancer(return_X_y=True)
    X, sign = X[::2, :10], 2 * y[::2] - 1
    price, signed = float(penalty == "l1"), sign[:, None] * X
    A = -np.c_[signed, -signed, sign, -sign, np.eye(len(X))]
    best = optimize.linprog(np.r_[[price] * 20, 0, 0, np.ones(len(X))], A, -np.ones(len(X))).fun
    model = LinearClassifier("hinge", penalty=penalty).fit(X, sign)
    loss = np.maximum(1 - sign * model.decision_function(X), 0).sum()
    assert loss + price * np.abs(model.coef_).sum() == pytest.approx(best, rel=2e-6)


def test_the_dual_sweep_is_its_plain_version():
    X, y, weight = classes(n=40)
    rows, sign, upper = sparse.csr_array(X), 2.0 * y - 1, weight / 10
    order = np.random.default_rng(0).integers(40, size=100)
    a, w, bias = np.zeros(40), np.zeros(6), 0.3
    fast_a, fast_w = a.copy(), w.copy()
    fast_bias = dual_coordinate_sweep(
        rows.data, rows.indices, rows.indptr, order, sign, upper, 0.5, bias, fast_a, fast_w
    )
    for i in order:
        x = X[i]
        new = np.clip(a[i] + (1 - sign[i] * (w @ x + bias)) / (x @ x + 0.5), 0, upper[i])
        change, a[i] = (new - a[i]) * sign[i], new
        w += change * x
        bias += change * 0.5
    assert_allclose(np.r_[fast_a, fast_w, fast_bias], np.r_[a, w, bias], atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_the_tuned_rounds_reach_the_optimum_of_the_plain_ones(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n, d = [(200, 6), (20, 40)][seed % 2]
    X, weight = rng.normal(size=(n, d)) * 10 ** rng.uniform(-2, 2, d), rng.integers(4, size=n)
    sign = np.sign(X[:, 0] / X[:, 0].std() + rng.normal(0, 0.5, n))
    model = LinearClassifier("hinge", C=10.0 ** (seed - 3), fit_intercept=seed % 3 > 0)

    def objective():
        scores = model.fit(X, sign, weight).decision_function(X)
        return model.C * weight @ (1 - sign * scores).clip(0) + (model.coef_**2).sum() / 2

    tuned = objective()
    monkeypatch.setattr("sklearn_ml480.linear._hinge.MAX_COPIED_CELLS", 0)
    assert tuned == pytest.approx(objective(), rel=3e-6)
