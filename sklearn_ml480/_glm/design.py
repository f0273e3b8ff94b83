"""The design matrix ``Z = [(X - mean) * scale, 1]``, used by blocks of rows and never formed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._base.types import Floats, Indices
from .._data.statistics import equal_up_to_rounding
from .leverage import INFLATION, Leverage, find_leverage
from .rows import DenseRows, RowIndex, SparseRows


class DesignMatrix:
    """Products with Z, and the map from coefficients on Z back to the columns of X.

    Z starts as ``[X, 1]``. Its last column is ``bias``, which is 0 if there is no intercept. Each
    row of Z is multiplied by its ``row_scale``, if that is set.
    """

    def __init__(self, X: Any, share: Floats, fit_intercept: bool, centre: bool = False) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.rows = (SparseRows if sparse.issparse(X) else DenseRows)(X, share, centre)
        self.X, self.share, self.bias = X, share, float(fit_intercept)
        self.n_rows, self.width = X.shape[0], X.shape[1] + 1
        self.mean, self.scale = self.rows.mean, np.ones(X.shape[1])
        self.leverage: Leverage | None = None
        self.row_scale: Floats | None = None

    def to_user(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and intercepts that give the same scores on X."""
        coef, intercept = self._on_rows(theta)
        origin = self.rows.origin
        return coef, intercept if origin is None else intercept - coef @ origin

    def scores(self, theta: Floats) -> Floats:
        """Return ``theta Z'``."""
        coef, intercept = self._on_rows(theta)
        blocks = (self.rows.take(rows) for rows in self.rows.slices(read_only=True))
        return self._row_scaled(np.hstack([_scores(block, coef, intercept) for block in blocks]))

    def sums(self, weight: Floats) -> Floats:
        """Return ``weight Z``."""
        weight, slices = self._row_scaled(weight), self.rows.slices(read_only=True)
        sums = sum(weight[:, rows] @ self.rows.take(rows) for rows in slices)
        return self._standardise(np.column_stack([sums, weight.sum(axis=1)]))

    def forward_backward(
        self,
        theta: Floats,
        function: Callable[[Floats, RowIndex], Floats],
        batch: Indices | None = None,
    ) -> Floats:
        """Return ``function(theta Z') Z``, reading X, or a batch of its rows, only once.

        ``function`` gets the scores of a block of rows, which it may overwrite, and their index.
        """
        coef, intercept = self._on_rows(theta)
        sums = np.zeros_like(theta)
        for rows in self.rows.slices(2 * len(theta), read_only=True) if batch is None else [batch]:
            block = self.rows.take(rows)
            scores = self._row_scaled(_scores(block, coef, intercept), rows)
            weight = self._row_scaled(function(scores, rows), rows)
            sums[:, :-1] += weight @ block
            sums[:, -1] += weight.sum(axis=1)
        return self._standardise(sums)

    def squares(self, weight: Floats) -> Floats:
        """Return ``weight Z**2``: the diagonal of ``Z' W Z`` for each row of weights."""
        sums, weight = self.sums(self._row_scaled(weight)), self._row_scaled(weight, power=2)
        total, shift = weight.sum(axis=1, keepdims=True), self.mean * self.scale
        squares = self.rows.squares(weight) * self.scale**2
        squares -= shift * (2 * sums[:, :-1] + total * shift)
        return np.hstack([np.maximum(squares, 0), self.bias * total])

    def gram(self, weight: Floats, index: Indices) -> Floats:
        """Return ``Z' W Z`` over some columns, given in increasing order."""
        columns, weight = index[index < self.width - 1], self._row_scaled(weight, power=2)
        inner, sums = self.rows.gram(weight, columns)
        mean, scale, total = self.mean[columns], self.scale[columns], weight.sum()
        centred_sums = sums - total * mean
        inner -= mean[:, None] * sums
        inner -= centred_sums[:, None] * mean
        inner *= scale
        gram = np.empty((len(columns) + 1, len(columns) + 1))
        np.multiply(inner, scale[:, None], out=gram[:-1, :-1])
        gram[-1, :-1] = gram[:-1, -1] = self.bias * centred_sums * scale
        gram[-1, -1] = self.bias * total
        return np.ascontiguousarray(gram[: len(index), : len(index)])

    def block(self, rows: RowIndex, index: Indices) -> Floats:
        """Return ``Z[rows, index]'``, for columns given in increasing order."""
        columns = index[index < self.width - 1]
        values = self.rows.take_dense(rows, columns)
        values -= self.mean[columns]
        values *= self.scale[columns]
        block = np.full((len(index), len(values)), self.bias)
        block[: len(columns)] = values.T
        return self._row_scaled(block, rows)

    def _on_rows(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and intercepts that give the same scores on ``self.rows``."""
        coef = theta[:, :-1] * self.scale
        return coef, self.bias * theta[:, -1] - coef @ self.mean

    def _standardise(self, sums: Floats) -> Floats:
        """Turn weighted sums of ``[self.rows, 1]`` into those of Z, in place."""
        sums[:, :-1] -= sums[:, -1:] * self.mean
        sums[:, :-1] *= self.scale
        sums[:, -1] *= self.bias
        return sums

    def _row_scaled(self, values: Floats, rows: RowIndex = slice(None), power: int = 1) -> Floats:
        return values if self.row_scale is None else values * self.row_scale[rows] ** power


class StandardisedDesign(DesignMatrix):
    """Z with columns of unit variance, centred if there is an intercept.

    A constant column becomes zero. A column whose deviation outliers multiply by ``inflation`` is
    standardised by its inliers, and ``leverage`` then describes those outliers.
    """

    def __init__(
        self, X: Any, share: Floats, fit_intercept: bool = True, inflation: float = INFLATION
    ) -> None:
        super().__init__(X, share, fit_intercept, centre=fit_intercept)
        self.variance = variance = self.rows.variance
        if not np.isfinite(variance).all():
            raise ValueError("X has values so large that their squares overflow. Rescale it.")
        centre = self.mean + (0 if self.rows.origin is None else self.rows.origin)
        variance[equal_up_to_rounding(centre, centre + 2 * np.sqrt(variance), X.dtype)] = 0
        if inflation < np.inf:
            self.leverage = find_leverage(self.rows.X, share, np.sqrt(variance), inflation)
        if self.leverage:
            columns, mean, deviation, _ = self.leverage
            variance[columns] = deviation**2 + (0 if fit_intercept else mean**2)
            if fit_intercept:
                self.rows.recentre(columns, mean)
        self.rescale(variance)

    def rescale(self, variance: Any) -> None:
        """Standardise as if the columns that vary had this variance."""
        varies = self.variance > 0
        self.scale = varies / np.sqrt(np.where(varies, variance, 1))

    def penalty_weights(self, strength: Any, power: int) -> Floats:
        """Return the weights on ``|theta|^power`` that add up to ``strength |coef|^power``."""
        return np.append(strength * self.scale**power, 0)


def _scores(block: Any, coef: Floats, intercept: Floats) -> Floats:
    scores = np.ascontiguousarray((block @ coef.T).T) if sparse.issparse(block) else coef @ block.T
    scores += intercept[:, None]
    return scores
