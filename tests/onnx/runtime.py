"""Export a model, run it in onnxruntime, and hold it to the model's own answers."""

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.base import clone, is_classifier

import sklearn_ml480.onnx  # noqa: F401

TOLERANCE = {np.float32: 2e-7, np.float64: 1e-11}


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def run(model, X, **arguments):
    return session_of(to_onnx(model, X[:1], **arguments)).run(None, {"X": X})


def table(gaps=True, n_rows=150):
    """Return columns with an offset, a tiny unit and ties, and a signal in them."""
    X = np.random.default_rng(0).normal(size=(n_rows, 4))
    X[:, 3] = X[:, 3].round()
    signal = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 3]
    if gaps:
        X[::7, 0] = X[::5, 1] = np.nan
    return X * [1, 1e-4, 1, 1] + [0, 0, 1e5, 0], signal


def queries(X):
    """Return the training rows, rows between them, and gaps where there were none."""
    rows = np.vstack([X, (X[:60] + X[-60:]) / 2])
    rows[-9:-1, 2] = rows[-1] = np.nan
    return rows


def fitted(model, X, signal, n_classes=3, **arguments):
    edges = np.quantile(signal, np.arange(1, n_classes) / n_classes)
    labels = np.array(["low", "médium", "high"])[np.digitize(signal, edges)]
    return clone(model).fit(X, labels if is_classifier(model) else signal, **arguments)


def assert_same_answers(model, rows, dtypes=(np.float32, np.float64), tolerance=0.0, **arguments):
    for dtype in dtypes:
        X, slack = rows.astype(dtype), max(tolerance, TOLERANCE[dtype])
        exact = X.astype(np.float64)
        if is_classifier(model):
            labels, found = run(model, X, options={"zipmap": False}, **arguments)
            assert_array_equal(labels, model.predict(exact))
            expected = model.predict_proba(exact)
        else:
            (found,) = run(model, X, **arguments)
            expected = model.predict(exact).reshape(len(X), -1)
        assert (found.dtype, found.shape) == (dtype, expected.shape)
        scale = np.abs(expected).max(axis=0).clip(1e-300)
        assert_allclose(found / scale, expected / scale, rtol=0, atol=slack, equal_nan=False)
