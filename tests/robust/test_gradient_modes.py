"""What needs gradients gives the same result when the caller has turned them off."""

import copy
from functools import partial

import pytest
import torch
from numpy.testing import assert_array_equal

from sklearn_ml480 import RobustClassifier
from sklearn_ml480.robust import certify, fgsm, lipschitz_bound, pgd

pytestmark = pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])


@pytest.mark.parametrize("kind", ["batch norm, two classes", "linear", "averaged"])
def test_attacks_and_certificates(fitted, kind, mode):
    model, X, y = fitted(kind)
    tools = [fgsm, partial(pgd, max_iter=2, random_state=0), certify]

    def results(model):
        return [lipschitz_bound(model), *(tool(model, X[:4], y[:4], radius=0.1) for tool in tools)]

    with mode():
        found = results(copy.deepcopy(model))
    for actual, expected in zip(found, results(model), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["adversarial", "interval", "lipschitz"])
def test_training(fitted, method, mode):
    _, X, y = fitted("linear")
    model = RobustClassifier((4,), method=method, norm=2, max_iter=2, random_state=0)
    with mode():
        found = model.fit(X, y).predict_proba(X)
    assert_array_equal(found, model.fit(X, y).predict_proba(X))
