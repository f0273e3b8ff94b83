import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import scale

from sklearn_ml480 import MLPClassifier, MLPRegressor
from sklearn_ml480._base import blocks

X, Y = load_wine(return_X_y=True)
X, WEIGHT = scale(X), np.tile([0.5, 1.5], 89)
EXACT = {"solver": "lbfgs", "scale_inputs": False, "tol": 1e-9, "random_state": 0}


@pytest.mark.parametrize("block_cells", [500, blocks.BLOCK_CELLS])
@pytest.mark.parametrize("y", [Y, Y == 1], ids=["softmax", "logistic"])
def test_no_hidden_layer_gives_the_linear_models(y, block_cells, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", block_cells)
    ours = MLPClassifier((), alpha=5, **EXACT).fit(X, y, WEIGHT)
    exact = LogisticRegression(C=1 / 5, tol=1e-10).fit(X, y, WEIGHT)
    assert_allclose(ours.coefs_[0].T, exact.coef_, atol=1e-3)
    ours = MLPRegressor((), alpha=30, **EXACT).fit(X, 7 * y, WEIGHT)
    assert_allclose(ours.coefs_[0][:, 0], Ridge(30).fit(X, 7 * y, WEIGHT).coef_, atol=1e-3)


def test_the_loss_falls_until_max_fun_ends_the_run():
    with pytest.warns(ConvergenceWarning, match="max_fun"):
        model = MLPRegressor((5,), max_fun=10, **EXACT).fit(X, Y)
    assert 1 < model.n_iter_ <= 10
    assert (np.diff(model.loss_curve_) < 0).all()
    assert not hasattr(model, "partial_fit")
