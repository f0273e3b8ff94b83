"""A step that overwrites its input changes neither the user's rows nor the explanation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import KNN, DataShapley, InfluenceExplainer, ShapleyExplainer
from sklearn_ml480.explain import input_jacobian

X = np.random.default_rng(0).normal(5, 3, size=(6, 2))
Y = np.arange(6) % 2


def frozen(model):
    return FrozenEstimator(model.fit(X.copy(), Y))


TOOLS = {
    "columns": (Ridge(), lambda m, X: ShapleyExplainer(m).fit_transform(X, Y)),
    "neighbours": (KNN(2), lambda m, X: DataShapley(m).fit(X, Y).values_),
    "refits": (Ridge(), lambda m, X: DataShapley(m).fit(X[:3], Y[:3], X_val=X, y_val=Y).values_),
    "influence": (Ridge(), lambda m, X: InfluenceExplainer(frozen(m)).fit(X, Y).influence(X, Y)),
    "jacobian": (LogisticRegression(), lambda m, X: input_jacobian(frozen(m), X)),
}


@pytest.mark.parametrize("name", TOOLS)
def test_a_scaler_that_does_not_copy(name):
    (last, tool), rows = TOOLS[name], X.copy()
    expected = tool(make_pipeline(StandardScaler(), last), rows)
    assert_allclose(tool(make_pipeline(StandardScaler(copy=False), last), rows), expected)
    assert_array_equal(rows, X)
