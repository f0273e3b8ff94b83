import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import sklearn_ml480 as ml
from sklearn_ml480._torch import ACTIVATIONS
from sklearn_ml480.onnx._graph import Graph
from sklearn_ml480.onnx._mlp import _asinh
from tests.onnx.runtime import assert_same_answers, fitted, queries, table

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHORT = {"max_iter": 3, "random_state": 0}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    X, signal = table()
    model = fitted(ml.MLPRegressor((8, 5), activation=activation, **SHORT), X, signal)
    assert_same_answers(model, queries(X))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("options", "n_classes"),
    [
        ({}, 3),
        ({"hidden_layer_sizes": (6, 4), "n_networks": 3, "n_bins": 4, "batch_norm": True}, 2),
        ({"hidden_layer_sizes": (6,), "n_networks": 1, "n_bins": 1}, 2),
        ({"hidden_layer_sizes": ()}, 3),
    ],
)
def test_classifiers(options, n_classes, gaps):
    X, signal = table(gaps)
    X[::9, 3] = -9999  # a placeholder, which is clipped
    model = fitted(ml.MLPClassifier(**options, **SHORT), X, signal, n_classes)
    # ``predict`` rescales the last weights of several networks in float32, which rounds them.
    assert_same_answers(model, queries(X), tolerance=1e-7 if model.n_networks_ > 1 else 0)


@pytest.mark.parametrize(
    "options", [{"solver": "lbfgs"}, {"activation": "leaky_relu", "negative_slope": 0.3}]
)
def test_a_plain_network_whose_scaling_may_be_folded_into_its_weights(options):
    X, signal = table(gaps=False)
    for rows in (X, X * [1, 1e4, 1, 1] - [0, 0, 1e5, 0]):
        model = ml.MLPRegressor((6,), n_networks=1, n_bins=1, **options, **SHORT)
        assert_same_answers(model.fit(rows, signal), queries(rows), tolerance=1e-10)


def test_unscaled_inputs_counts_and_several_targets():
    X, signal = table()
    X[:, 2] -= 1e5
    y = np.exp(np.column_stack([signal, -signal]) / 3).round()
    model = ml.MLPRegressor((6,), loss="poisson", scale_inputs=False, **SHORT).fit(X, y)
    assert_same_answers(model, queries(X), target_opset=13)


def test_the_inverse_hyperbolic_sine_keeps_its_digits_at_every_size():
    z = np.outer([-1, 0, 1], np.logspace(-200, 200, 801))
    numbers = itertools.count()
    graph = Graph(lambda name: f"{name}{next(numbers)}", 18)
    body = graph.body(lambda x: [_asinh(x)], [np.float64], [np.float64])
    with np.errstate(all="ignore"):
        (found,) = ReferenceEvaluator(body, opsets={"": 18}).run(None, {body.input[0].name: z})
    assert_allclose(found, np.arcsinh(z), rtol=1e-12)


def test_cells_whose_squares_overflow():
    X, signal = table()
    assert_same_answers(fitted(ml.MLPRegressor((6,), **SHORT), X, signal), X * 1e200, [np.float64])
