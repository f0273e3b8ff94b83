"""The hand-written step, against autograd and torch's AdamW."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from torch import nn

from sklearn_ml480 import MLPClassifier, MLPRegressor
from sklearn_ml480.neural.mlp import _base, _fused

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.normal(size=(101, 4)), RNG.uniform(0.5, 2, 101)
ENSEMBLE = {"n_networks": 3, "n_bins": 4}


@pytest.mark.parametrize(
    "activation", [nn.ReLU(), nn.LeakyReLU(0.3), nn.GELU(), nn.Tanh(), nn.Sigmoid()], ids=str
)
def test_activations_and_their_derivatives(activation):
    z = torch.cat([torch.linspace(-20, 20, 4000), torch.tensor([-1e4, 1e4])]).requires_grad_()
    expected = activation(z)
    expected.sum().backward()
    h, derivative = np.tile(z.detach().numpy(), (2, 1, 1))
    slope = np.float32(getattr(activation, "negative_slope", 0))
    _fused.ACTIVATIONS[type(activation)](h, derivative, slope)
    assert_allclose(h[0], expected.detach(), atol=5e-6)
    assert_allclose(derivative[0], z.grad, atol=2e-5)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPClassifier((7, 5), **ENSEMBLE), X[:, 0] > X[:, 1]),
        (MLPClassifier((6,), "relu", **ENSEMBLE), X.argmax(axis=1)),
        (MLPClassifier((4, 1, 3), early_stopping=True), X[:, :2] > 0),
        (MLPRegressor((5, 6, 7), n_networks=2), X[:, :2] ** 2),
        (MLPRegressor((8,), loss="poisson", n_bins=3), np.exp(X[:, 0])),
        (MLPClassifier((50, 17), "tanh", solver="sgd", alpha=2.0), X.argmax(axis=1)),
        (MLPRegressor((9,), "logistic", solver="adam", learning_rate="constant"), X[:, 0]),
        (MLPRegressor((5, 4), "leaky_relu", alpha=0.5, l1_alpha=0.01, **ENSEMBLE), X[:, 0]),
    ],
)
def test_a_fit_is_that_of_autograd(model, y, monkeypatch):
    model = clone(model).set_params(max_iter=5, batch_size=30, random_state=0)
    rows = np.where(X > 2, np.nan, X) if model.n_bins != "auto" else X
    with monkeypatch.context() as patch:
        patch.setattr(_base.PerceptronLoss, "__call__", None)
        fused = clone(model).fit(rows, y, WEIGHT)
    monkeypatch.setattr(_fused, "MAX_WORK", 0)
    model.fit(rows, y, WEIGHT)
    assert_allclose(fused.loss_curve_, model.loss_curve_, rtol=1e-4)
    assert_allclose(fused.weight_decay_, model.weight_decay_, rtol=1e-3)
    ours, expected = (m.coefs_ + m.intercepts_ for m in (fused, model))
    for part, expected_part in zip(ours, expected, strict=True):
        assert_allclose(part, expected_part, atol=1e-3)
