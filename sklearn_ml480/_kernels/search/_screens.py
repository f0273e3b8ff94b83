"""Float32 stand-ins for rows, whose distances bound the true ones from below.

A screen maps a row x to a vector s(x) and a floor f(x), a little under |s(x)|^2, such that

    (scale * |x - q|)^2  >=  f(x) + f(q) - 2 s(x) . s(q)

holds even when the right side is computed in float32. The floor gives up a share of the centred
row's squared length that covers the worst case of every rounding.
"""

from typing import Protocol

import numpy as np

from ..._base.blocks import row_blocks
from ..threads import run_chunks, single_threaded_blas
from ._distances import summing_kernel
from ._heap import Array, inner_kernel
from ._index import read_only

ROUNDING = 2.0**-24
# Products of rows longer than this, squared, might overflow. Such rows pass every screen.
LONGEST = 1e30
NO_FACTORS = np.empty(0)

AXES_RATIO, MOST_AXES = 6, 256
SAMPLE_ROWS, PROBES = 1536, 64
# Measuring a row costs about ten times as much as screening it in full.
MOST_PASSING = 0.05


class Screen(Protocol):
    width: int
    scale: float

    def queries(self, Q: Array) -> tuple[Array, Array]:
        """Return the stand-ins and floors of float64 queries."""

    def rows(self, start: int, stop: int, out: Array, floors: Array) -> None:
        """Write the stand-ins and floors of some training rows."""


@summing_kernel
def _squared_length(rows: Array, i: int) -> float:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        total += rows[i, column] * rows[i, column]
    return np.float64(total)


@inner_kernel
def _centre(
    X: Array, factors: Array, centre: Array, scale: float, keep: float, out: Array, floors: Array
) -> None:
    for i in range(len(X)):
        factor = factors[i] if len(factors) else 1.0
        for column in range(X.shape[1]):
            out[i, column] = (X[i, column] * factor - centre[column]) * scale
        length = _squared_length(out, i)
        floors[i] = keep * length
        if not length < LONGEST:
            floors[i] = -np.inf
            for column in range(X.shape[1]):
                out[i, column] = 0


class CentredScreen:
    """The rows themselves, centred and scaled a block at a time, so that X is never copied."""

    def __init__(self, X: Array, factors: Array) -> None:
        self.X, self.factors, self.width = X, factors, X.shape[1]
        # Medians, since one wild row would move a mean far from all the others.
        step = -(-len(X) // 63)
        sample = X[::step].astype(np.float64)
        if len(factors):
            sample *= factors[::step, None]
        self.centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
        radii = np.sort(np.abs(sample / 2 - self.centre / 2).max(axis=1))
        radius = radii[len(radii) // 2] or radii[-1]
        self.scale = 2.0 ** -max(int(np.frexp(radius)[1]), -1000)
        # Rounding the rows costs 4 u, their lengths d u, and the products 2 (d + 2) u.
        self.keep = 1 - 4 * (self.width + 4) * ROUNDING

    def queries(self, Q: Array) -> tuple[Array, Array]:
        out, floors = np.empty(Q.shape, np.float32), np.empty(len(Q), np.float32)
        _centre(Q, NO_FACTORS, self.centre, self.scale, self.keep, out, floors)
        return out, floors

    def rows(self, start: int, stop: int, out: Array, floors: Array) -> None:
        rows, factors = self.X[start:stop], self.factors[start:stop]
        _centre(rows, factors, self.centre, self.scale, self.keep, out, floors)

    def block(self, rows: slice) -> tuple[Array, Array]:
        out = np.empty((rows.stop - rows.start, self.width), np.float32)
        floors = np.empty(len(out), np.float32)
        self.rows(rows.start, rows.stop, out, floors)
        return out, floors


class ProjectedScreen:
    """The rows' leading principal components, and the length of what they leave out.

    Two rows are no nearer than they would be if the parts left out pointed the same way.
    """

    def __init__(self, centred: CentredScreen, axes: Array, n_jobs: int | None) -> None:
        self.centred, self.axes = centred, axes
        self.scale, self.width = centred.scale, axes.shape[1] + 1
        # On m axes a projection is off by at most e = sqrt(m) (d + 3) u of the row's length.
        # That costs 2 e in a product or a squared length, and the other roundings under 4 d u.
        self.slack = 3 * (self.width**0.5 + 3) * (centred.width + 4) * ROUNDING
        n_rows = len(centred.X)
        self.projected = np.empty((n_rows, self.width), np.float32)
        self.floors = np.empty(n_rows, np.float32)

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            self.projected[rows], self.floors[rows] = self._project(*centred.block(rows))

        with single_threaded_blas():
            run_chunks(work, n_rows, 512, n_jobs)

    def _project(self, rows: Array, floors: Array) -> tuple[Array, Array]:
        projected = rows @ self.axes
        lengths = floors.clip(0) * ((1 + self.slack) / self.centred.keep)
        left_out = np.sqrt((lengths - np.einsum("ij,ij->i", projected, projected)).clip(0))
        return np.column_stack([projected, left_out]), floors * (1 - self.slack)

    def queries(self, Q: Array) -> tuple[Array, Array]:
        with single_threaded_blas():
            return self._project(*self.centred.queries(Q))

    def rows(self, start: int, stop: int, out: Array, floors: Array) -> None:
        out[: stop - start] = self.projected[start:stop]
        floors[: stop - start] = self.floors[start:stop]


def principal_axes(centred: CentredScreen) -> Array | None:
    """Return orthonormal axes on which most rows can be ruled out, or None if there are none.

    The choice decides speed alone: the search is exact on any orthonormal axes.
    """
    n_rows, n_columns = centred.X.shape
    n_axes = min(n_columns // AXES_RATIO // 16 * 16, MOST_AXES)
    step = max(1, n_rows // SAMPLE_ROWS)
    picked = np.arange(0, n_rows, step)
    sample = np.empty((len(picked), n_columns), np.float32)
    for rows in row_blocks(len(picked), n_columns):
        block = centred.X[picked[rows]].astype(np.float64)
        if len(centred.factors):
            block *= centred.factors[picked[rows], None]
        sample[rows] = centred.queries(read_only(block))[0]
    sample /= max(np.abs(sample).max(), 1)
    sample -= sample.mean(axis=0)
    fitted, held_out = sample[PROBES:], sample[:PROBES]
    # Subspace iteration, started from rows of the data.
    axes = fitted[:: len(fitted) // n_axes][:n_axes].T
    for _ in range(2):
        axes = np.linalg.qr((fitted.T @ (fitted @ axes)).astype(np.float64))[0].astype(np.float32)
        if np.square(held_out @ axes).sum() < 0.6 * np.square(held_out).sum():
            return None
    nearest = _squared_gaps(held_out, fitted).min(axis=1, keepdims=True)
    passing = _squared_gaps(held_out @ axes, fitted @ axes) <= nearest
    return axes if passing.mean() < MOST_PASSING else None


def _squared_gaps(A: Array, B: Array) -> Array:
    return np.einsum("ij,ij->i", A, A)[:, None] + np.einsum("ij,ij->i", B, B) - 2 * A @ B.T
