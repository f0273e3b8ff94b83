"""Float32 stand-ins for rows, whose distances bound the true ones from below.

A screen maps a row x to a vector s(x) and a floor f(x), a little under |s(x)|^2, such that

    (scale * |x - q|)^2  >=  f(x) + f(q) - 2 s(x) . s(q)

holds even when the right side is computed in float32. The floor is smaller than the squared
length by a share that covers the worst case of every rounding. A query passes the screen for a row
if this bound does not rule the row out.
"""

import numpy as np
from scipy import linalg

from ..._base.types import Array
from ._distances import summing_kernel
from ._heap import inner_kernel

# The unit roundoff of float32: u in the bounds below, where d is the number of columns.
UNIT_ROUNDOFF = 2.0**-24
# Products of rows longer than this, squared, might overflow. Such rows pass every screen.
MAX_SQUARED_LENGTH = 1e30
# A packed row is this many steps long, so its entries fit in int16 and its products in int32.
STEPS_PER_LENGTH = 32000
# A row shorter than this, squared, is packed as zeros. The limits' last term covers that.
MIN_SQUARED_LENGTH = 1e-33

# A projection has one axis for this many columns, up to a limit, so that it is much the cheaper.
COLUMNS_PER_AXIS, MAX_AXES = 6, 192
# The axes are fitted to a sample of the rows, of which some are held out to test them.
SAMPLE_ROWS, HELD_OUT_ROWS = 768, 64
# If more of a sample's pairs pass, measuring them costs more than the projection saves.
MAX_PASSING_SHARE = 0.02


@summing_kernel
def _squared_length(rows: Array, i: int) -> float:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        total += rows[i, column] * rows[i, column]
    return np.float64(total)


@inner_kernel
def _centre(
    X: Array,
    inv_norms: Array,
    centre: Array,
    scale: float,
    shrinkage: float,
    out: Array,
    floors: Array,
) -> None:
    for i in range(len(X)):
        factor = inv_norms[i] if len(inv_norms) else 1.0
        for column in range(X.shape[1]):
            out[i, column] = (X[i, column] * factor - centre[column]) * scale
        length = _squared_length(out, i)
        floors[i] = shrinkage * length
        if not length < MAX_SQUARED_LENGTH:
            floors[i] = -np.inf
            for column in range(X.shape[1]):
                out[i, column] = 0


class CentredScreen:
    """The rows themselves, centred and scaled to suit float32."""

    dtype = np.float32

    def __init__(self, X: Array, inv_norms: Array) -> None:
        self.width = X.shape[1]
        # Medians, since one wild row would move a mean far from all the others.
        step = -(-len(X) // 63)
        sample = X[::step].astype(np.float64)
        if len(inv_norms):
            sample *= inv_norms[::step, None]
        self.centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
        radii = np.sort(np.abs(sample / 2 - self.centre / 2).max(axis=1))
        radius = radii[len(radii) // 2] or radii[-1]
        # A power of two, so that scaling rounds nothing.
        self.scale = 2.0 ** -max(int(np.frexp(radius)[1]), -1000)
        # Rounding the rows costs 4 u, their lengths d u, and the products 2 (d + 2) u.
        self.shrinkage = 1 - 4 * (self.width + 4) * UNIT_ROUNDOFF

    def __call__(self, rows: Array, inv_norms: Array, n_padded: int) -> tuple[Array, Array]:
        """Return the stand-ins and floors of ``rows``, followed by zeros up to ``n_padded``."""
        out, floors = np.empty((n_padded, self.width), np.float32), np.zeros(n_padded, np.float32)
        out[len(rows) :] = 0
        _centre(rows, inv_norms, self.centre, self.scale, self.shrinkage, out, floors)
        return out, floors


class ProjectedScreen:
    """The rows' leading principal components, and the length of what they leave out.

    Two rows are no nearer than they would be if the parts left out pointed the same way.
    """

    dtype = np.float32

    def __init__(self, centred: CentredScreen, axes: Array) -> None:
        self.centred, self.axes = centred, axes
        self.scale, self.width = centred.scale, axes.shape[1] + 1
        # On m axes a projection is off by at most e = sqrt(m) (d + 3) u of the row's length.
        # That costs 2 e in a product or a squared length, and the other roundings under 4 d u.
        self.slack = 3 * (self.width**0.5 + 3) * (centred.width + 4) * UNIT_ROUNDOFF

    def __call__(self, rows: Array, inv_norms: Array, n_padded: int) -> tuple[Array, Array]:
        rows, floors = self.centred(rows, inv_norms, n_padded)
        projected = rows @ self.axes
        lengths = floors.clip(0) * ((1 + self.slack) / self.centred.shrinkage)
        residual = np.sqrt((lengths - np.einsum("ij,ij->i", projected, projected)).clip(0))
        return np.column_stack([projected, residual]), floors * (1 - self.slack)


@inner_kernel
def _pack(rows: Array, floors: Array, slack: float, steps: Array, multiples: Array) -> None:
    for i in range(len(rows)):
        length = _squared_length(rows, i)
        floors[i] -= slack * length
        steps[i, 0] = np.sqrt(length) / STEPS_PER_LENGTH
        factor = np.float32(1) / steps[i, 0] if length > MIN_SQUARED_LENGTH else np.float32(0)
        multiples[i, -1] = 0
        for column in range(rows.shape[1]):
            multiples[i, np.uintp(column + 2)] = np.int32(np.rint(rows[i, column] * factor))


class PackedScreen:
    """Another screen's stand-ins, rounded to int16 in the form that ``screen_tile`` takes."""

    dtype = np.int32

    def __init__(self, inner: CentredScreen | ProjectedScreen) -> None:
        self.inner, self.scale, self.width = inner, inner.scale, 1 + (inner.width + 1) // 2
        # Rounding moves a row by at most sqrt(d) / 2 steps, a share e of its length. That costs
        # 2 e + e^2 of each squared length.
        self.slack = 1.1 * inner.width**0.5 / STEPS_PER_LENGTH

    def __call__(self, rows: Array, inv_norms: Array, n_padded: int) -> tuple[Array, Array]:
        rows, floors = self.inner(rows, inv_norms, n_padded)
        packed = np.empty((n_padded, self.width), np.int32)
        _pack(rows, floors, self.slack, packed.view(np.float32), packed.view(np.int16))
        return packed, floors


Screen = CentredScreen | ProjectedScreen | PackedScreen


def principal_axes(X: Array, inv_norms: Array, centred: CentredScreen) -> Array | None:
    """Return orthonormal axes on which most rows can be ruled out, or None if there are none.

    The choice decides speed alone: the search is exact on any orthonormal axes.
    """
    n_axes = min(X.shape[1] // COLUMNS_PER_AXIS // 16 * 16, MAX_AXES)
    sample = np.empty((SAMPLE_ROWS, X.shape[1]), np.float32)
    for i, row in enumerate(np.linspace(0, len(X) - 1, SAMPLE_ROWS).astype(int).tolist()):
        sample[i] = centred(X[row : row + 1], inv_norms[row : row + 1], 1)[0]
    sample /= max(sample.max(), -sample.min(), 1)
    sample -= sample.mean(axis=0)
    fitted, held_out = sample[HELD_OUT_ROWS:], sample[:HELD_OUT_ROWS]
    # Subspace iteration, started from rows of the data.
    axes = fitted[:: len(fitted) // n_axes][:n_axes].T
    for _ in range(2):
        axes = linalg.qr(fitted.T @ (fitted @ axes), mode="economic", overwrite_a=True)[0]
        if np.square(held_out @ axes).sum() < 0.6 * np.square(held_out).sum():
            return None
    # The error bound needs axes that are orthonormal before they are rounded to float32.
    axes = linalg.qr(axes.astype(np.float64), mode="economic", overwrite_a=True)[0]
    axes = axes.astype(np.float32)
    nearest = _squared_distances(held_out, fitted).min(axis=1, keepdims=True)
    passing = _squared_distances(held_out @ axes, fitted @ axes) <= nearest
    return axes if passing.mean() < MAX_PASSING_SHARE else None


def _squared_distances(A: Array, B: Array) -> Array:
    return np.einsum("ij,ij->i", A, A)[:, None] + np.einsum("ij,ij->i", B, B) - 2 * A @ B.T
