"""Kernels for rows with missing cells under full covariances: one component in each lane.

With precision P, and a row's columns split into observed o and missing m, the missing cells have
covariance C = inv(P_mm) and mean ``mean_m - C P_mo (x_o - mean_o)``. The density of the observed
cells is that of the row completed by this mean, times ``sqrt(det(2 pi C))``. So only an m x m
matrix is factorised, and only when the pattern differs from the previous row's.

Each kernel call serves the components from ``first`` on, as many as there are lanes.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.types import Array, Floats
from ..jit import kernel
from ..simd.lanes import WIDTH, aligned, fill_nan, load, log, padded, positive_lanes, splat, store
from .tiles import Moments, from_lower_triangles

LOG_2_PI = math.log(2 * math.pi)
# Completed rows are handled this many at a time, so that a matrix is read once for all of them.
BLOCK = 4
# The slots of ``work`` after those rows.
TEMPORARY, PER_ROW = BLOCK, BLOCK + 1
# The slots of ``square``: P_mm = L D L', as L with 1 / D on its diagonal, and C.
LDL, COVARIANCE = 0, 1
Columns = NDArray[np.uintp]
# Passing their arrays to a call would cost as much as a narrow row's arithmetic.
inlined_kernel = kernel(_nrt=False, forceinline=True)


class PatternKernels:
    """Gaussian components in the layout of these kernels, and the calls to them."""

    def __init__(self, means: Floats, precisions: Floats, factors: Floats) -> None:
        self.k, self.d = means.shape
        self.means, self.precisions = _to_lanes(means), _to_lanes(precisions)
        self.factors = _to_lanes(factors.transpose(0, 2, 1))

    def log_joint(self, tiles: Floats, constants: Floats) -> Floats:
        """Return log joint densities, given the value of each for a complete row at its mean."""
        joint, constants = aligned(len(tiles), self.k, WIDTH), _to_lanes(constants)
        for group, arguments in self._groups(tiles):
            _log_joint(*arguments, self.factors[group], constants[group], joint)
        return joint

    def moments(self, tiles: Floats, resp: Floats, offsets: Floats) -> Moments:
        """Return the expected moments about ``means - offsets``."""
        offsets = _to_lanes(offsets)
        first, lower = aligned(*offsets.shape), aligned(len(offsets), self.d, self.d, WIDTH)
        first[:] = lower[:] = 0
        for group, arguments in self._groups(tiles):
            _moments(*arguments, resp, offsets[group], first[group], lower[group])
        second = from_lower_triangles(_from_lanes(lower, self.k), self.d)
        return resp.sum(axis=0).sum(axis=1), _from_lanes(first, self.k), second

    def expected_cells(self, tiles: Floats, resp: Floats, n_rows: int) -> Floats:
        """Return an (n_rows, d) array with the conditional mean wherever a cell is missing."""
        cells = np.zeros((n_rows, self.d))
        for _, arguments in self._groups(tiles):
            _expected_cells(*arguments, resp, cells)
        return cells

    def _groups(self, tiles: Floats) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Yield each group of ``WIDTH`` components with the arguments that every kernel takes."""
        d = self.d
        work = aligned(PER_ROW + BLOCK, d, WIDTH)
        work[:] = 0
        scratch = np.zeros(d, np.uintp), aligned(2, d, d, WIDTH), work
        for group in range(len(self.means)):
            yield group, (tiles, group * WIDTH, self.means[group], self.precisions[group], *scratch)


def _to_lanes(array: Array) -> Floats:
    """Return (k, ...) as (groups, ..., WIDTH), the last component repeated to fill the lanes."""
    index = np.minimum(np.arange(padded(len(array))), len(array) - 1).reshape(-1, WIDTH)
    lanes = aligned(len(index), *array.shape[1:], WIDTH)
    lanes[:] = np.moveaxis(array[index], 1, -1)
    return lanes


def _from_lanes(lanes: Floats, k: int) -> Floats:
    return np.moveaxis(lanes, -1, 1).reshape(-1, *lanes.shape[1:-1])[:k].copy()


@inlined_kernel
def _complete(
    tiles: Floats,
    row: int,
    means: Floats,
    precision: Floats,
    missing: Columns,
    m: int,
    square: Floats,
    work: Floats,
    slot: int,
) -> Any:
    """Leave the completed row, less the means, in ``work[slot]``.

    ``missing[:m]`` and ``square[LDL]`` describe the previous row on entry and this one on return.
    Return the new m, and whether the pattern has changed.
    """
    d = len(means)
    t, lane = np.uintp(row // WIDTH), np.uintp(row % WIDTH)
    previous, m, same = m, 0, True
    for i in range(d):  # without branches, since gaps are unpredictable
        cell = tiles[t, i, lane]
        store(work, (slot, i), fill_nan(cell - load(means, (i,)), 0.0))
        is_gap, known = cell != cell, missing[np.uintp(m)]
        same &= (known == np.uintp(i)) | (not is_gap)
        missing[np.uintp(m)] = np.uintp(i) if is_gap else known
        m += is_gap
    changed = m != previous or not same
    if changed:
        for p in range(m):
            for a in range(p, m):
                rest = load(precision, (missing[a], missing[p]))
                for b in range(p):  # above the diagonal is (L D)'
                    rest -= load(square, (LDL, a, b)) * load(square, (LDL, b, p))
                if a == p:
                    store(square, (LDL, p, p), 1.0 / rest)
                else:
                    store(square, (LDL, p, a), rest)
                    store(square, (LDL, a, p), rest * load(square, (LDL, p, p)))
    for a in range(0, m, 2):
        one, other = missing[a], missing[min(a + 1, m - 1)]
        g0 = g1 = splat(0.0)
        for i in range(d):
            x = load(work, (slot, i))
            g0, g1 = g0 + load(precision, (one, i)) * x, g1 + load(precision, (other, i)) * x
        store(work, (TEMPORARY, min(a + 1, m - 1)), g1)
        store(work, (TEMPORARY, a), g0)
    for a in range(m):  # solve P_mm shift = -gradient, forwards and then backwards
        value = load(work, (TEMPORARY, a))
        for b in range(a):
            value -= load(square, (LDL, a, b)) * load(work, (TEMPORARY, b))
        store(work, (TEMPORARY, a), value)
    for a in range(m - 1, -1, -1):
        shift = 0.0 - load(work, (TEMPORARY, a)) * load(square, (LDL, a, a))
        for b in range(m - 1, a, -1):
            shift -= load(square, (LDL, b, a)) * load(work, (slot, missing[b]))
        store(work, (slot, missing[a]), shift)
    return m, changed


@inlined_kernel
def _invert(square: Floats, m: int) -> None:
    """Write C from the factors of its inverse, by L' C = inv(D) inv(L), from the last row up."""
    for a in range(m - 1, -1, -1):
        for b in range(m - 1, a - 1, -1):
            value = load(square, (LDL, a, a)) if a == b else splat(0.0)
            for p in range(m - 1, a, -1):
                value -= load(square, (LDL, p, a)) * load(square, (COVARIANCE, b, p))
            store(square, (COVARIANCE, a, b), value)
            store(square, (COVARIANCE, b, a), value)


@kernel(_nrt=False)
def _log_joint(
    tiles: Floats,
    first: int,
    means: Floats,
    precision: Floats,
    missing: Columns,
    square: Floats,
    work: Floats,
    factor: Floats,
    constants: Floats,
    joint: Floats,
) -> None:
    """Write the log joint density of each row's observed cells. ``factor`` is U transposed."""
    m, log_det = np.intp(-1), splat(0.0)  # of 2 pi C
    for start in range(0, len(tiles) * WIDTH, BLOCK):
        for b in range(BLOCK):
            m, changed = _complete(tiles, start + b, means, precision, missing, m, square, work, b)
            if changed:
                log_det = splat(m * LOG_2_PI)
                for a in range(m):
                    log_det += log(load(square, (LDL, a, a)))
            store(work, (PER_ROW + b, 0), log_det)
        for j in range(len(means)):
            z0 = z1 = z2 = z3 = splat(0.0)
            for i in range(j + 1):
                u = load(factor, (j, i))
                z0, z1 = z0 + u * load(work, (0, i)), z1 + u * load(work, (1, i))
                z2, z3 = z2 + u * load(work, (2, i)), z3 + u * load(work, (3, i))
            store(work, (PER_ROW, 0), load(work, (PER_ROW, 0)) - z0 * z0)
            store(work, (PER_ROW + 1, 0), load(work, (PER_ROW + 1, 0)) - z1 * z1)
            store(work, (PER_ROW + 2, 0), load(work, (PER_ROW + 2, 0)) - z2 * z2)
            store(work, (PER_ROW + 3, 0), load(work, (PER_ROW + 3, 0)) - z3 * z3)
        t, lane = np.uintp(start // WIDTH), start % WIDTH
        for c in range(min(WIDTH, joint.shape[1] - first)):
            for b in range(BLOCK):
                value = constants[c] + 0.5 * work[PER_ROW + b, 0, c]
                joint[t, np.uintp(first + c), np.uintp(lane + b)] = value


@kernel(_nrt=False)
def _moments(
    tiles: Floats,
    first: int,
    means: Floats,
    precision: Floats,
    missing: Columns,
    square: Floats,
    work: Floats,
    resp: Floats,
    offsets: Floats,
    linear: Floats,
    second: Floats,
) -> None:
    """Add the expected moments about ``means - offsets``, to the lower triangle of ``second``."""
    m, n_waiting = np.intp(-1), np.intp(0)
    for row in range(len(tiles) * WIDTH):
        store(work, (PER_ROW + n_waiting, 0), 0.0)
        t, lane = np.uintp(row // WIDTH), np.uintp(row % WIDTH)
        for c in range(min(WIDTH, resp.shape[1] - first)):
            work[np.uintp(PER_ROW + n_waiting), 0, c] = resp[t, np.uintp(first + c), lane]
        r = load(work, (PER_ROW + n_waiting, 0))
        if not positive_lanes(r):
            continue
        m, changed = _complete(tiles, row, means, precision, missing, m, square, work, n_waiting)
        if changed:
            _invert(square, m)
        for i in range(len(means)):
            store(work, (n_waiting, i), load(work, (n_waiting, i)) + load(offsets, (i,)))
        for a in range(m):
            for b in range(a + 1):
                cell = (missing[a], missing[b])
                store(second, cell, load(second, cell) + r * load(square, (COVARIANCE, a, b)))
        n_waiting = (n_waiting + 1) % BLOCK
        if not n_waiting:
            _add_products(work, linear, second)
    for b in range(n_waiting, BLOCK):
        store(work, (PER_ROW + b, 0), 0.0)
    _add_products(work, linear, second)


@inlined_kernel
def _add_products(work: Floats, linear: Floats, second: Floats) -> None:
    """Add the moments of a block of completed rows, with their weights in ``work[PER_ROW:]``."""
    for i in range(len(linear)):
        x0 = load(work, (0, i)) * load(work, (PER_ROW, 0))
        x1 = load(work, (1, i)) * load(work, (PER_ROW + 1, 0))
        x2 = load(work, (2, i)) * load(work, (PER_ROW + 2, 0))
        x3 = load(work, (3, i)) * load(work, (PER_ROW + 3, 0))
        store(linear, (i,), load(linear, (i,)) + x0 + x1 + x2 + x3)
        for j in range(i + 1):
            total = load(second, (i, j)) + x0 * load(work, (0, j)) + x1 * load(work, (1, j))
            store(second, (i, j), total + x2 * load(work, (2, j)) + x3 * load(work, (3, j)))


@kernel(_nrt=False)
def _expected_cells(
    tiles: Floats,
    first: int,
    means: Floats,
    precision: Floats,
    missing: Columns,
    square: Floats,
    work: Floats,
    resp: Floats,
    out: Floats,
) -> None:
    """Add each missing cell's conditional means, weighted by responsibility, to ``out``."""
    m = np.intp(-1)
    for row in range(len(out)):
        m, _ = _complete(tiles, row, means, precision, missing, m, square, work, np.intp(0))
        for a in range(m):
            i = missing[a]
            for c in range(min(WIDTH, resp.shape[1] - first)):
                r = resp[row // WIDTH, first + c, row % WIDTH]
                out[row, i] += r * (means[i, c] + work[0, i, c])
