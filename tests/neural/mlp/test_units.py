import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_wine

from sklearn_ml480 import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_wine(return_X_y=True)
X = np.column_stack([X, np.full(len(X), 3.0)])
CASES = [
    (MLPClassifier, {}, Y),
    (MLPClassifier, {"solver": "lbfgs"}, Y == 1),
    (MLPRegressor, {}, np.column_stack([500 + 30 * Y, np.full(len(Y), 4.0)])),
    (MLPRegressor, {"loss": "poisson"}, 20.0 * Y),
]


def output(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kind", "options", "y"), CASES)
def test_scikit_learn_predicts_the_same_from_our_weights(kind, options, y, form):
    ours = kind((7, 5), "tanh", max_iter=60, random_state=0, **options).fit(form(X), y)
    theirs = getattr(neural_network, kind.__name__)(
        hidden_layer_sizes=(7, 5), activation="tanh", max_iter=1, **options
    ).fit(X, y)
    theirs.coefs_, theirs.intercepts_ = ours.coefs_, ours.intercepts_
    assert_allclose(output(ours, X), output(theirs, X), rtol=1e-9, atol=1e-12)
    assert ours.score(X, y) > 0.8


@pytest.mark.parametrize(("kind", "options", "y"), CASES)
def test_training_continues_from_the_same_function(kind, options, y):
    model = kind((7,), max_iter=10, warm_start=True, random_state=0, **options).fit(X, y)
    rows = np.where(np.eye(*X.shape), np.nan, X)
    expected = output(model, rows)
    model.set_params(solver="adam", learning_rate_init=1e-12).fit(X, y).partial_fit(X[:9], y[:9])
    assert_allclose(output(model, rows), expected, rtol=1e-4, atol=1e-6)


def test_a_gap_is_read_as_the_columns_mean():
    model = MLPRegressor((7,), max_iter=10, random_state=0).fit(X, Y)
    assert_allclose(model.predict(X[:1] * np.nan), model.predict([X.mean(axis=0)]))


@pytest.mark.parametrize("cell", [-999, 100])
def test_a_placeholder_or_a_tail_keeps_its_compression(cell):
    rows = X.copy()
    rows[0, 0] = cell
    assert MLPClassifier((7,), max_iter=1).fit(rows, Y).input_scaling_ is not None


@pytest.mark.parametrize(("offset", "expected"), [(0, np.float32), (1.7e9, np.float64)])
def test_outputs_are_float32_only_if_that_holds_the_targets(offset, expected):
    rows = X.astype(np.float32)
    model = MLPRegressor((7,), random_state=0).fit(rows, offset + Y)
    assert model.predict(rows).dtype == model.coefs_[0].dtype == expected
    assert model.predict(X).dtype == np.float64
    assert model.score(rows, offset + Y) > 0.8
