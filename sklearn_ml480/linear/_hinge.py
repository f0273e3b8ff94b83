"""The support vector machine: the hinge loss, minimised exactly by the method of multipliers."""

from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._base.types import Floats, Indices
from .._glm.losses import Derivatives, Loss
from .._glm.newton import DAMPING
from .._glm.rows import RowIndex, SparseRows
from .._kernels.jit import REASSOCIATE, kernel
from ..optimize import dual_ascent
from ._rounded_hinge import RoundedHinge
from ._solver import Solver

# Sparse rows wider than this are tried in the dual first, for this many rounds of this many
# sweeps. The duality gap is computed once in a round.
MAX_PRIMAL_WIDTH, DUAL_ROUNDS, SWEEPS_PER_ROUND = 512, 100, 8
# In the primal, the rounded corner of the hinge gets this much sharper in each round.
GROWTH = 2.5
# An exact line search copes with a sharper corner.
EXACT_SEARCH_GROWTH = 4.0
# A far row's corner is this much less sharp, or it would be lost in rounding.
FAR_ROW_STEP = 1e-4
# Up to this size, the general solver would spend most of its time in Python.
MAX_COPIED_WIDTH, MAX_COPIED_CELLS = 128, 2**20


def fit_hinge(solver: Solver, sign: Floats, columns: Floats | None) -> OptimizeResult:
    """Return theta as ``x``, and each row's dual variable, from 0 to 1, as ``duals``.

    ``columns`` comes from ``copy_columns``.
    """
    design = solver.design
    is_wide = isinstance(design.rows, SparseRows) and design.width > MAX_PRIMAL_WIDTH
    is_ridge = solver.l2 and not solver.l1
    suits_dual = is_wide and is_ridge and solver.direction == "newton" and not design.leverage
    if suits_dual and (result := _in_the_dual(solver, sign)):
        return result
    return _in_the_primal(solver, sign, columns)


def _augmented_hinge(sign: Floats, previous: Floats, sharpnesses: Floats) -> Loss:
    """The augmented Lagrangian of the hinge, which rounds its corner.

    It is the maximum over a in [0, 1] of ``a (1 - z) - (a - previous)^2 / (2 sharpness)``.
    """

    def loss(scores: Floats, rows: RowIndex) -> Derivatives:
        y, old, sharpness = sign[rows], previous[rows], sharpnesses[rows]
        gap = 1 - y * scores
        unclipped = old + sharpness * gap
        a = unclipped.clip(0, 1)
        return a * gap - (a - old) ** 2 / (2 * sharpness), -y * a, sharpness * (a == unclipped)

    return loss


def copy_columns(solver: Solver) -> Floats | None:
    """Return ``Z'`` if the problem is a plain one, and small enough to copy."""
    design = solver.design
    is_plain = solver.l2 and not solver.l1 and solver.direction == "newton" and not design.leverage
    is_small = design.width <= MAX_COPIED_WIDTH and design.n_rows * design.width <= MAX_COPIED_CELLS
    return design.block(slice(None), np.arange(design.width)) if is_plain and is_small else None


def _in_the_primal(solver: Solver, sign: Floats, columns: Floats | None) -> OptimizeResult:
    """The loss is a price on violating ``y f(x) >= 1``. Each round solves a rounded problem."""
    design = solver.design
    price = np.maximum(design.share, 1e-300)  # a class weight may be zero
    relative_step = (
        1.0 if design.row_scale is None else np.where(design.row_scale < 1, FAR_ROW_STEP, 1)
    )
    last_run, l2 = OptimizeResult(), solver.penalties()[1]

    def gaps(theta: Floats) -> Floats:
        return 1 - sign * (design.scores(theta)[0] if columns is None else theta[0] @ columns)

    def argmin(theta: Floats, multipliers: Floats, eta: Floats) -> Floats:
        nonlocal last_run
        previous, sharpness, tol = multipliers / price, eta / price, solver.tol / 1000
        if columns is None:
            loss = _augmented_hinge(sign, previous, sharpness)
            last_run = solver.run(loss, theta, DAMPING, tol=tol)
        else:
            rounded = RoundedHinge(
                columns, sign, design.share, previous, float(sharpness.max()), l2
            )
            last_run = rounded.minimise(theta, solver, tol)
        last_run.success |= abs(last_run.fun) < 1e-18  # separated, with no penalty left to lower
        return last_run.x

    result = dual_ascent(
        solver.penalty,
        solver.zeros(),
        constraints=gaps,
        argmin=argmin,
        price=price,
        augmented=True,
        step_size=price * relative_step,
        growth=GROWTH if columns is None else EXACT_SEARCH_GROWTH,
        max_iter=solver.max_iter,
        tol=solver.tol,
        callback=lambda *_: not last_run.success,
    )
    result.success &= last_run.success  # the gap bounds the error only if this was solved
    result.nit, result.duals = max(result.nit, last_run.nit), result.multipliers / price
    return result


@kernel(fastmath=REASSOCIATE)
def dual_coordinate_sweep(
    data: Floats,
    indices: Any,
    indptr: Any,
    order: Indices,
    sign: Floats,
    upper: Floats,
    bias_step: float,
    bias: float,
    a: Floats,
    w: Floats,
) -> float:
    """Minimise the dual over each row's ``a`` in turn, in place, and return the new bias.

    For each row i in ``order``, with x that row of the CSR matrix::

        new = clip(a[i] + (1 - sign[i] * (w @ x + bias)) / (x @ x + bias_step), 0, upper[i])
        change, a[i] = (new - a[i]) * sign[i], new
        w += change * x
        bias += change * bias_step
    """
    for row in order:
        score, curvature = bias, bias_step + 1e-300
        for entry in range(indptr[row], indptr[row + 1]):
            score += w[np.uintp(indices[entry])] * data[entry]
            curvature += data[entry] * data[entry]
        new = min(max(a[row] + (1 - sign[row] * score) / curvature, 0.0), upper[row])
        change, a[row] = (new - a[row]) * sign[row], new
        if change != 0:
            bias += bias_step * change
            for entry in range(indptr[row], indptr[row + 1]):
                w[np.uintp(indices[entry])] += change * data[entry]
    return bias


def _in_the_dual(solver: Solver, sign: Floats) -> OptimizeResult | None:
    """Dual coordinate descent. Return None if it does not converge.

    It minimises ``|w|^2 / 2 - sum(a)``, for ``w = sum(a y x)``, ``0 <= a <= upper`` and
    ``a.y = 0``, whose multiplier is the bias. That is quick on rows that are nearly orthogonal,
    as text is, and slow on others.
    """
    design = solver.design
    X: Any = design.rows.X
    upper, w = design.share / solver.l2, np.zeros(X.shape[1])
    step_size = 0.1 * (X.data @ X.data) / len(upper) or 1.0  # a tenth of a row's squared norm
    rng = np.random.default_rng(0)  # the order changes the path and not the optimum
    active, converged = np.arange(len(upper)), False

    def argmin(a: Floats, multiplier: Floats, eta: Floats) -> Floats:
        bias_step = design.bias * float(eta)
        bias = float(multiplier) + bias_step * (a @ sign)
        for _ in range(SWEEPS_PER_ROUND):
            order = rng.permutation(active)
            bias = dual_coordinate_sweep(
                X.data, X.indices, X.indptr, order, sign, upper, bias_step, bias, a, w
            )
        return a

    def gap_has_closed(a: Floats, bias: Floats) -> bool:
        nonlocal active, converged
        solver.on_step()
        slack = 1 - sign * (X @ w + bias)
        loss = upper @ np.maximum(slack, 0)
        gap = loss - a @ slack + design.bias * (1 + abs(bias)) * abs(a @ sign)
        converged = bool(gap <= solver.tol * (w @ w / 2 + loss))
        # Rows that are rightly at a bound sit out the next round.
        active = np.flatnonzero(np.where(slack > 0, a < upper, a > 0))
        return converged

    result = dual_ascent(
        lambda a: w @ w / 2 - a.sum(),
        np.zeros(len(upper)),
        constraints=lambda a: design.bias * (a @ sign),
        argmin=argmin,
        equality=True,
        augmented=True,
        step_size=step_size,
        max_iter=min(DUAL_ROUNDS, solver.max_iter),
        tol=None,
        callback=gap_has_closed,
    )
    solver.n_iter = max(solver.n_iter, result.nit)
    if not converged:
        return None
    scaled = np.divide(w, design.scale, out=np.zeros_like(w), where=design.scale > 0)
    theta = np.append(scaled, result.multipliers + w @ design.mean)[None]
    duals = result.x / np.maximum(upper, 1e-300)
    return OptimizeResult(x=theta, duals=duals, nit=result.nit, success=True)
