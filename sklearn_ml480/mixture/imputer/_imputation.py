"""Draws of missing cells, and the error with which an imputer restores known ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.types import Array, Floats, Mask
from ..._kernels.gaussian.tiles import to_tiles
from .._categoricals import Components, MixedComponents
from .._columns import ColumnRoles
from .._em import posterior
from .._rows import one_hot

FOLDS = 5


def conditional_draws(
    mixture: Components, roles: ColumnRoles, X: Array, rng: np.random.Generator
) -> Array:
    """Return a copy of X whose missing cells are drawn jointly, given each row's other cells.

    With e drawn from a component less its mean, the conditional mean of x - e, plus e, is a draw
    from the conditional distribution. So no conditional covariance has to be factorised.
    """
    out, rows, gaussians, k = np.array(X), roles.rows(X, 1), mixture.gaussians, len(mixture.means)
    for chunk in rows.map(lambda chunk: chunk, k):  # in order, to keep the draws repeatable
        cells = out[chunk.rows]
        if not np.isnan(cells).any():
            continue
        resp = chunk.by_row(posterior(mixture, chunk))
        components = (resp[:, :-1].cumsum(axis=1) <= rng.random((len(resp), 1))).sum(axis=1)
        drawn = gaussians.noise(components, rng)
        if chunk.incomplete:
            tiles = to_tiles(roles.narrow(cells) - drawn, np.arange(len(cells)))
            owners = one_hot(components, k, chunk)
            drawn += gaussians.expected_cells(chunk._replace(tiles=tiles), owners)
        drawn = roles.widen(drawn)
        if isinstance(mixture, MixedComponents):
            drawn[:, roles.is_categorical] = mixture.draw_codes(components, rng)
        out[chunk.rows] = np.where(np.isnan(cells), drawn, cells)
    return out


def in_deviations(differences: Array, deviations: Floats) -> Floats:
    """Return differences in units of their columns' deviations. A constant column's are zero."""
    return differences / np.where(deviations > 0, deviations, np.inf)


def label_deviation(codes: Floats) -> float:
    """Return the root of the share of a column's labels that differ from its commonest one."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    return float(np.sqrt(1 - counts.max() / counts.sum()))


def hidden_cell_errors(
    impute: Callable[[Any], Any], X: Array, deviations: Floats, is_categorical: Mask | None = None
) -> Floats:
    """Return each column's part of the mean squared error, in deviations, of restoring X's cells.

    A wrong label is an error of one. Columns whose deviation is NaN are left out.
    The cells are hidden a fifth at a time, in a pattern that depends only on X's shape.
    """
    observed = ~np.isnan(X) & ~np.isnan(deviations)
    if not observed.any():
        raise ValueError("X has no observed cell to hide and restore.")
    folds = np.random.default_rng(0).integers(FOLDS, size=X.shape, dtype=np.int8)
    total = np.zeros(X.shape[1])
    for fold in range(FOLDS):
        hidden = observed & (folds == fold)
        errors = impute(np.where(hidden, np.nan, X)) - X
        if is_categorical is not None:
            errors[:, is_categorical] = errors[:, is_categorical] != 0
        total += np.sum(np.where(hidden, in_deviations(errors, deviations), 0) ** 2, axis=0)
    return total / int(observed.sum())
