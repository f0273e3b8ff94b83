"""GMMEM, whose density at a row with gaps is the marginal over the cells that it has."""

from typing import Any

import numpy as np

from .._base.types import Floats
from ._graph import Tensor
from ._outputs import Classes

LOG_ROOT_2_PI = np.log(2 * np.pi) / 2


def gaussian_mixture(model: Any, X: Tensor) -> Classes:
    mixture, is_gap = model._mixture(), X.op("IsNaN")
    means, factors = mixture.means, mixture.factors
    # Components by rows by columns. The mean is taken off first, so an offset costs no digits.
    residuals = is_gap.where(0.0, X - means[:, None])
    z = residuals @ factors if factors.ndim == 3 else residuals * factors[:, None]
    exponent = z.reduce("SumSquare", 2, keepdims=False).op("Transpose") * -0.5
    if factors.ndim == 3:
        exponent = _with_marginals(exponent, X, is_gap, means, factors)
    else:
        exponent = exponent + is_gap.astype(np.float64) @ (LOG_ROOT_2_PI - np.log(factors)).T
    log_joint = exponent + (mixture.log_weights + mixture.log_peaks)
    largest = log_joint.reduce("Max", 1)
    joint = (log_joint - largest).op("Exp")
    total = joint.reduce("Sum", 1)
    return Classes(log_joint, joint / total, largest + total.op("Log"))


def _with_marginals(
    exponent: Tensor, X: Tensor, is_gap: Tensor, means: Floats, factors: Floats
) -> Tensor:
    """Replace the exponents of the rows that have gaps."""
    rows = is_gap.astype(np.float64).reduce("Max", 1, keepdims=False).astype(bool).op("NonZero")
    rows = rows.op("Transpose")
    # Scan needs at least one row, so one is put in front and its result dropped.
    gapped = X.graph.op("Concat", means[:1], X.op("GatherND", rows), axis=0)
    marginals = gapped.map_rows(lambda x: _marginal_exponent(x, means, factors), len(means))
    return exponent.op("ScatterND", rows, marginals.op("Slice", [1], [np.iinfo(np.int64).max]))


def _marginal_exponent(x: Tensor, means: Floats, factors: Floats) -> Tensor:
    """Integrate exp(-|z|^2 / 2), with z = (x - mean) U, over one missing cell after another.

    Cell j moves z along row j of U, which is u. The integral multiplies by sqrt(2 pi) / |u|, and
    leaves what is orthogonal to u of z and of the other rows.
    """
    is_gap, U = x.op("IsNaN"), x.graph.constant(factors)
    z = is_gap.where(0.0, x - means[:, None]) @ U
    # For each component, the rows of U that belong to the gaps, and then z.
    vectors = U.op("Compress", is_gap, axis=1).op("Concat", z, axis=1)

    def integrate(j: Tensor, go_on: Tensor, vectors: Tensor, logs: Tensor) -> list[Tensor]:
        u = vectors.take(j.op("Reshape", [1]), axis=1)
        length = u.reduce("SumSquare", 2).op("Sqrt")
        unit = u / length
        vectors = vectors - (vectors * unit).reduce("Sum", 2) * unit
        return [go_on & True, vectors, logs + (LOG_ROOT_2_PI - length.op("Log"))]

    state, n_gaps = [bool, np.float64, np.float64], is_gap.astype(np.int64).reduce("Sum", 0, False)
    body = x.graph.body(integrate, [np.int64, *state], state)
    for scalar in body.input[:2]:
        scalar.type.tensor_type.shape.SetInParent()
    zeros = np.zeros((len(means), 1, 1))
    vectors, logs = x.graph.ops("Loop", 2, n_gaps, True, vectors, zeros, body=body)
    return logs - vectors.take([-1], axis=1).reduce("SumSquare", 2) * 0.5
