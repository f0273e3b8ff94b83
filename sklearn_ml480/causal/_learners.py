"""Fit the user's estimators, or the default models, to rows whose weights are counts.

A fitted model is either the user's estimator or, for a default model, a plain dictionary.
"""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.validation import has_fit_parameter

from .._base.errors import refuse_oversized
from .._base.seeds import seeded_clone
from .._base.types import Floats, Indices
from .._data.splits import deal_folds
from ._smooth_models import fit_logistic, fit_ridge, linear_predictor

N_FOLDS = 5
# The default models solve a dense system in the inputs, from a dense matrix of all the rows.
MAX_INPUTS, MAX_DESIGN_BYTES = 1000, 2**31
# Rows are repeated in place of weights as long as the copies fill no more cells than this.
MAX_REPEATED_CELLS = 2**24


def refuse_large_design(n_rows: int, width: int, what: str) -> None:
    way_out = "Use fewer columns, or group rare labels."
    if width > MAX_INPUTS:
        raise ValueError(
            f"{what} has {width} inputs, counting each label as one, over the limit of "
            f"{MAX_INPUTS}. {way_out}"
        )
    refuse_oversized(what, 8 * n_rows * width, MAX_DESIGN_BYTES, way_out)


def fit_regression(
    estimator: Any, X: Floats, y: Floats, weight: Floats, rng: np.random.Generator
) -> Any:
    kept = weight > 0
    if estimator is None or not X.shape[1]:
        return fit_ridge(X[kept], y[kept], weight[kept])
    return _fit_with_counts(estimator, X[kept], y[kept], weight[kept], rng)


def predict_numbers(model: Any, X: Floats) -> Floats:
    if isinstance(model, dict):
        return linear_predictor(model, X)
    return _finite(model, np.asarray(model.predict(X), dtype=np.float64).reshape(len(X)))


def out_of_fold_residuals(
    estimator: Any, X: Floats, y: Floats, weight: Floats, rng: np.random.Generator
) -> Floats:
    """Return residuals on held-out rows. A flexible model's on its own rows are far too small."""
    residuals, pending = np.zeros(len(y)), np.ones(len(y), dtype=bool)
    for outside, inside in deal_folds(weight, np.zeros(len(y), np.intp), N_FOLDS, rng):
        if (rows := pending & (inside > 0)).any():
            model = fit_regression(estimator, X, y, outside, rng)
            residuals[rows] = y[rows] - predict_numbers(model, X[rows])
            pending &= ~rows
    return residuals


def fit_classification(
    estimator: Any, X: Floats, codes: Indices, weight: Floats, rng: np.random.Generator
) -> Any:
    """The default is the continuation-ratio model: a logit of P(y = k | y >= k) for each label."""
    kept = weight > 0
    X, codes, weight = X[kept], codes[kept], weight[kept]
    classes = np.unique(codes)
    if estimator is not None and X.shape[1] and len(classes) > 1:
        return _fit_with_counts(estimator, X, codes, weight, rng)
    chain = []
    for code in classes[:-1]:
        rows = codes >= code
        chain.append(fit_logistic(X[rows], (codes[rows] == code).astype(float), weight[rows]))
    return {"classes": classes, "chain": chain}


def predict_probabilities(model: Any, X: Floats, n_labels: int) -> Floats:
    probabilities = np.zeros((len(X), n_labels))
    if not isinstance(model, dict):
        probabilities[:, model.classes_] = _finite(model, model.predict_proba(X))
        return probabilities
    remaining = np.ones(len(X))
    for code, logistic in zip(model["classes"], model["chain"], strict=False):
        log_odds = linear_predictor(logistic, X)
        probabilities[:, code] = remaining * expit(log_odds)
        remaining *= expit(-log_odds)
    probabilities[:, model["classes"][-1]] = remaining
    return probabilities


def _fit_with_counts(
    estimator: Any, X: Floats, y: Any, weight: Floats, rng: np.random.Generator
) -> Any:
    """Repeat rows where possible: few estimators treat a weight exactly as a count."""
    model = seeded_clone(estimator, rng, keep_seeds=True)
    counts = np.rint(weight)
    whole = np.allclose(weight, counts, rtol=0, atol=1e-9)
    if whole and counts.sum() * X.shape[1] <= max(MAX_REPEATED_CELLS, 4 * X.size):
        rows = rng.permutation(np.repeat(np.arange(len(X)), counts.astype(np.intp)))
        return model.fit(X[rows], y[rows])
    if not has_fit_parameter(model, "sample_weight"):
        raise ValueError(
            f"{type(model).__name__} takes no sample_weight, and the rows cannot be repeated, "
            "since their counts are fractional or very large."
        )
    rows = rng.permutation(len(X))
    return model.fit(X[rows], y[rows], sample_weight=weight[rows])


def _finite(model: Any, predictions: Floats) -> Floats:
    if not np.isfinite(predictions).all():
        raise ValueError(f"{type(model).__name__} predicted NaN or infinity.")
    return predictions
