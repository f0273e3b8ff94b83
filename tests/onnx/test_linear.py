import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_ml480 as ml
from tests.onnx.runtime import assert_same_answers, fitted, queries, run, table


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_classifier(loss, n_classes, gaps):
    X, signal = table(gaps)
    model = fitted(ml.LinearClassifier(loss), X, signal, n_classes)
    assert_same_answers(model, queries(X), tolerance=1e-10)  # the offset times a rounding error


def test_a_loss_without_probabilities_gives_its_scores():
    X, signal = table()
    model = fitted(ml.LinearClassifier("squared_hinge"), X, signal)
    labels, scores = run(model, X)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(scores, model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("gaps", [False, True])
def test_regressor_of_one_and_of_two_targets(gaps):
    X, signal = table(gaps)
    for y in (signal, np.column_stack([signal, -signal])):
        assert_same_answers(ml.LinearRegressor().fit(X, y), queries(X))
