"""The choice of ``n_components`` and ``reg_covar``, by the error on held-out cells."""

import copy
import functools
from collections.abc import Callable, Iterable
from itertools import accumulate

import numpy as np

from ..._base.types import Floats
from ..._kernels.threads import single_threaded_blas
from .._covariance import CovarianceType, most_components
from .._em import Run
from .._fitting import first_minimum
from .._rows import ArrayRows
from ..gaussian._estimator import GMMEM
from ._imputation import hidden_cell_errors
from ._regression import OneHotRegression
from ._sparse_columns import refit_sparse_columns

# The search for reg_covar begins at the default, and tries larger values before smaller ones.
DEFAULT_REG_COVAR, LARGER, SMALLER = 1e-2, [0.03, 0.1, 0.3], [1e-3, 1e-4, 1e-6]
# The search fits at most SEARCH_ROWS rows, and holds out a quarter as many.
SEARCH_ROWS, MIN_SEARCH_ROWS = 16_384, 20
# Imputations settle long before the likelihood does.
TRIAL_ITERATIONS = 10
# The search goes on only while a step takes this share off the squared error.
MIN_GAIN = 0.005


def search(
    model: GMMEM,
    X: Floats,
    rows: ArrayRows,
    deviations: Floats,
    max_components: int | None,
    tune_reg_covar: bool,
    rng: np.random.Generator,
    report: Callable[[], object],
) -> tuple[GMMEM, OneHotRegression | None]:
    """Return the variant of an unfitted model that best restores hidden cells, fitted to a part.

    ``rows`` are those of X, a standardised coded matrix. Errors count in ``deviations``.
    If ``max_components`` is None, the model's own number of components is kept. Otherwise, if a
    regression on the labels restores some columns better, it is returned too.
    """
    (train, weight), (held_out, held_weight) = _split(X, rows, rng)
    rows, n_samples = model._distinct_rows(train, weight)

    # Trials call _fit, which does not warn: most of them are thrown away.
    def with_count(k: int | str) -> GMMEM:
        trial = copy.copy(model)
        trial.n_components, trial.max_iter = k, min(model.max_iter, TRIAL_ITERATIONS)
        trial._fit(rows, n_samples, resume=False)
        return with_sparse_columns_refitted(trial, rows)

    def with_reg_covar(start: GMMEM, value: float) -> GMMEM:
        trial = _to_continue(start).set_params(reg_covar=value)
        trial._fit(rows, n_samples, resume=True)
        return with_sparse_columns_refitted(trial, rows)

    @functools.cache
    def errors(trial: GMMEM) -> Floats:
        report()
        impute = functools.partial(trial._complete, n_jobs=trial.n_jobs)
        return hidden_cell_errors(impute, held_out, deviations, trial.is_categorical_)

    def error(trial: GMMEM) -> float:
        return float(errors(trial).sum())

    counts: Iterable[int | str] = [model.n_components]
    if max_components is not None:
        counts = _counts(model._roles.kind(model.covariance_type), max_components, *rows.X.shape)
    default = best = first_minimum(map(with_count, counts), error, patience=1, min_gain=MIN_GAIN)[0]
    for values in (LARGER, SMALLER):
        if tune_reg_covar and rows.n_columns and best is default:
            trials = accumulate(values, with_reg_covar, initial=default)
            best = first_minimum(trials, error, patience=1, min_gain=MIN_GAIN)[0]
    chosen = _to_continue(best).set_params(max_iter=model.max_iter)
    if max_components is None or rows.indicators is None or not rows.n_columns:
        return chosen, None

    regression = _fit_regression(OneHotRegression.unfitted(best, rows), train, weight)
    rival = hidden_cell_errors(lambda X: regression.refill(X, X.copy()), held_out, deviations)
    targets = np.flatnonzero((rival < (1 - MIN_GAIN) * errors(best))[regression.numbers])
    if not len(targets):
        return chosen, None
    # The search's rows are enough for a linear model, and bound the memory of the indicators.
    gaussian = _to_continue(regression.gaussian).set_params(max_iter=model.max_iter)
    regression = regression._replace(gaussian=gaussian, targets=targets)
    return chosen, _fit_regression(regression, np.r_[train, held_out], np.r_[weight, held_weight])


def _fit_regression(regression: OneHotRegression, X: Floats, weight: Floats) -> OneHotRegression:
    gaussian = regression.gaussian
    rows, n_samples = gaussian._distinct_rows(regression.design(X), weight)
    gaussian._fit(rows, n_samples, resume=hasattr(gaussian, "means_"))
    with_sparse_columns_refitted(gaussian, rows)
    return regression


def _counts(kind: CovarianceType, max_components: int, n: int, d: int) -> list[int]:
    """Return the powers of four up to the most that have twice the rows they need, and that too."""
    most = min(max_components, n // (2 * kind.rows_needed(d)), most_components(kind, d))
    top = int(max(most, 1)).bit_length() - 1
    return [2**power for power in [*range(0, top, 2), top]]


def with_sparse_columns_refitted(model: GMMEM, rows: ArrayRows) -> GMMEM:
    """Apply ``refit_sparse_columns`` to a fitted model in place, and return it."""
    with single_threaded_blas():
        mixture = refit_sparse_columns(model._em(rows, rows.total_weight), model._mixture(), rows)
    model._store(Run(mixture, model.lower_bounds_, model.converged_, model.n_restarts_))
    return model


def _to_continue(model: GMMEM) -> GMMEM:
    """Return a copy to fit further, whose last likelihood cannot be taken for convergence."""
    model = copy.copy(model)
    model.lower_bound_ = -np.inf
    return model


def _split(X: Floats, rows: ArrayRows, rng: np.random.Generator) -> list[tuple[Floats, Floats]]:
    """Return rows to fit and rows to hold out, each with their weights.

    Copies of a row stay together. Empty rows are left out, and no column is left without a value.
    """
    observed = ~np.isnan(X)[rows.index]
    order = rng.permutation(np.flatnonzero(observed.any(axis=1)))
    size = min(len(order) * 4 // 5, SEARCH_ROWS)
    train = np.union1d(order[:size], order[observed[order].argmax(axis=0)])
    held_out = order[size : size + SEARCH_ROWS // 4]
    return [(X[rows.index[at]], rows.share[at] * rows.total_weight) for at in (train, held_out)]
