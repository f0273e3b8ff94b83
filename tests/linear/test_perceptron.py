import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import label_binarize, scale

from sklearn_ml480 import LinearClassifier
from sklearn_ml480.optimize import minimize
from tests.linear.problems import (
    classes,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def test_a_strong_l1_penalty_empties_the_perceptron():
    X, y, _ = classes()
    model = LinearClassifier("perceptron", penalty="l1", C=1e-5, random_state=0)
    assert not model.fit(X, y).coef_.any()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_perceptron_is_averaged_stochastic_descent_on_its_loss(n_classes):
    rng = np.random.default_rng(0)
    X = scale(rng.normal(size=(203, 5)) @ rng.normal(size=(5, 5)))
    X = X[X[:, 0].argsort()]  # the order that the fit puts rows in
    y = (X[:, :n_classes] + rng.normal(0, 0.1, (203, n_classes))).argmax(axis=1)
    Z, signs = np.c_[X, np.ones(203)], label_binarize(y, classes=range(n_classes), neg_label=-1).T
    penalty = np.tile(np.r_[[0.5 / 203] * 5, 0], (len(signs), 1))

    def gradient(theta, rows=slice(None)):
        pull = signs[:, rows] * (signs[:, rows] * (theta @ Z[rows].T) <= 0)
        return penalty / (1 + penalty) * theta - pull @ Z[rows] / len(Z[rows])

    model = LinearClassifier("perceptron", penalty="elasticnet", random_state=0).fit(X, y)
    first = signs @ Z / 203
    means = [first - first.clip(-penalty, penalty)]
    minimize(
        lambda theta: 0.0,
        means[0],
        gradient=gradient,
        direction="stochastic",
        step="constant",
        l1=penalty,
        batch_gradient=gradient,
        n_terms=203,
        batch_size=26,
        average=True,
        max_iter=model.n_iter_,
        callback=means.append,
        random_state=0,
    )
    best = min(means, key=lambda theta: np.sum(signs * (theta @ Z.T) <= 0))
    assert best is not means[0]
    assert_allclose(np.c_[model.coef_, model.intercept_], best, atol=1e-12)
