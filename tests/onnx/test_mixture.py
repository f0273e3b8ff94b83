import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import sklearn_ml480 as ml
from tests.onnx.runtime import assert_same_answers, fitted, queries, run, table


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_components_and_densities_with_and_without_gaps(kind, opset):
    X, _ = table()
    model = ml.GMMEM(3, covariance_type=kind, random_state=0).fit(X)
    for rows, slack in [(queries(X), 1e-9), (X[1:4], 1e-9), (queries(X).astype("f4"), 1e-6)]:
        found = run(model, rows, options={"score_samples": True}, target_opset=opset)
        rows = rows.astype(np.float64)
        assert_array_equal(found[0][:, 0], model.predict(rows))
        assert_allclose(found[1], model.predict_proba(rows), atol=slack)
        assert_allclose(found[2][:, 0], model.score_samples(rows), rtol=slack, atol=slack)


def test_gaps_among_nearly_collinear_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 1e-3 * rng.normal(size=(200, 6))
    model = ml.GMMEM(2, random_state=0).fit(X)
    X[rng.random(X.shape) < 0.5] = np.nan
    found = run(model, X, options={"score_samples": True})
    assert_allclose(found[2][:, 0], model.score_samples(X), atol=1e-7)


def test_a_mixture_whose_parameters_were_assigned():
    model = ml.GMMEM(2)
    model.weights_, model.means_ = np.array([0.3, 0.7]), np.array([[0.0, 0], [1, 2]])
    model.covariances_ = np.array([[[1, 0.5], [0.5, 1]], [[2, 0], [0, 3]]])
    rows = np.array([[0.5, 1], [np.nan, 2]])
    found = run(model, rows, options={"score_samples": True})
    assert_allclose(found[2][:, 0], model.score_samples(rows))


MIXTURE = ml.GMMEM(2, random_state=0)


@pytest.mark.parametrize(
    "step",
    [
        MIXTURE,
        make_union(make_pipeline(StandardScaler(), MIXTURE), StandardScaler()),
        make_column_transformer((MIXTURE, [0, 3]), remainder="passthrough"),
    ],
)
def test_a_mixture_before_the_last_step_transforms(step):
    X, signal = table(gaps=False)
    model = fitted(make_pipeline(step, ml.LinearRegressor()), X, signal)
    assert_same_answers(model, X, [np.float64], tolerance=1e-9)
