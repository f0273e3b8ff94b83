"""Kantorovich's problem, on POT: minimise ``<plan, cost>`` over plans with marginals ``a``, ``b``.

POT reports a failure by a warning and returns a plan anyway, so each result is checked here.
"""

from typing import Any, NamedTuple

import numpy as np
import ot
from sklearn.exceptions import ConvergenceWarning

from .._base.errors import refuse_oversized, warn
from .._base.types import Floats
from ._inputs import MAX_BYTES
from ._interrupts import interruptible

# The costs, the plan, and the solver's own arrays.
BYTES_PER_PAIR = 48
# The largest limit that POT's network simplex accepts, and its result code for success.
MAX_PIVOTS, OPTIMAL = 2**31 - 1, 1
# The simplex tells costs apart down to about this share of the largest, times the number of points.
RESOLUTION = 1e-13
# That bound on its error is cautious, and must be within this share of the costs that matter.
MAX_RELATIVE_ERROR = 1e-3
ROUNDING = 8 * np.finfo(np.float64).eps
TOO_FAR = (
    "Some rows of X or the target are so far out that rounding hides the distances between the "
    "others. Remove or clip them."
)

# Epsilon scaling: Sinkhorn starts at a large regularisation, where it converges quickly, and
# divides it by this until it reaches the one asked for.
EPSILON_DECAY = 4.0
# The range of tolerances for those earlier stages, which only provide a start.
WARM_UP_TOL, MIN_TOL = 1e-2, 1e-8
# POT takes this many steps before its scalings are absorbed into the potentials.
STEPS_PER_ROUND = 100
# The kernel is kept above exp(-this), so that no scaling overflows and no number is subnormal.
MAX_EXPONENT = 250.0


class Solution(NamedTuple):
    """A plan, and the dual potentials f and g."""

    plan: Floats
    source_potential: Floats
    target_potential: Floats
    n_iter: int = 1


def refuse_large_plan(n_source: int, n_target: int, way_out: str) -> None:
    what = f"A transport plan between {n_source} and {n_target} distinct rows"
    refuse_oversized(what, BYTES_PER_PAIR * n_source * n_target, MAX_BYTES, way_out)


def resolution(cost: Floats) -> float:
    """Return the share of the largest cost below which the simplex may confuse two costs."""
    return RESOLUTION * sum(cost.shape)


def rounding_mass(a: Floats, b: Floats) -> float:
    """Return the mass up to which an entry of a plan is rounding.

    Such entries must be dropped: across a wide gap, their cost can outweigh all the rest.
    """
    rounding = np.finfo(np.float64).eps * (len(a) + len(b))
    return float(min(rounding, a.min() / 1000, b.min() / 1000))


def solve_exactly(a: Floats, b: Floats, cost: Floats, cap: float) -> Solution:
    """Run the network simplex on costs cut at ``cap``. Then ``f[i] + g[j] <= cost[i, j]``."""
    # Its tolerances are absolute, so small costs would all look equal.
    scaled = np.minimum(cost, cap)
    unit = scaled.max() or 1.0
    scaled /= unit
    plan, log = interruptible(lambda: ot.emd(a, b, scaled, numItermax=MAX_PIVOTS, log=True))
    if log["result_code"] != OPTIMAL:
        raise RuntimeError(f"The network simplex did not reach the optimum: {log['warning']}")
    return Solution(plan, unit * log["u"], unit * log["v"])


def solve_with_refinement(
    a: Floats, b: Floats, cost: Floats, f: Floats, g: Floats, detail: float
) -> Solution:
    """Solve exactly from the potentials ``f`` and ``g``, until costs of size ``detail`` count.

    The simplex's error grows with the largest cost, so one far row would hide the small costs.
    Subtracting potentials changes no plan, and leaves the pairs of the last plan at a reduced cost
    of about zero. So the large reduced costs can be capped, and the problem solved again.
    """
    cap, negligible = np.inf, rounding_mass(a, b)
    while True:
        reduced = cost - g
        reduced -= f[:, None]
        if np.isfinite(cap):
            # A far row's reduced costs are differences of large numbers.
            reduced[np.abs(reduced) <= ROUNDING * (np.abs(f)[:, None] + np.abs(g))] = 0
            least = reduced.min(axis=1)
            reduced -= least[:, None]
            f = f + least
        plan, step_f, step_g, _ = solve_exactly(a, b, reduced, cap)
        plan[plan <= negligible] = 0
        if reduced[plan > 0].max() > cap:
            raise ValueError(TOO_FAR)
        shift = np.median(g + step_g)  # a common offset would cost the small ones their digits
        f, g = f + step_f + shift, g + step_g - shift
        error_bound = resolution(cost) * min(cap, reduced.max())
        if error_bound <= MAX_RELATIVE_ERROR * detail:
            return Solution(plan, f, g)
        cap = max(error_bound / MAX_RELATIVE_ERROR, detail)


def soft_minimum(values: Floats, shares: Floats, reg: float) -> tuple[Floats, Floats]:
    """Return ``-reg log sum_j shares[j] exp(-values[i, j] / reg)``, and each term's share of it."""
    least = values.min(axis=1)
    terms = least[:, None] - values
    terms /= reg
    np.exp(terms.clip(-MAX_EXPONENT, None, out=terms), out=terms)
    terms *= shares
    total = terms.sum(axis=1)
    terms /= total[:, None]
    return least - reg * np.log(total), terms


def solve_entropic(
    a: Floats, b: Floats, cost: Floats, reg: float, max_iter: int, tol: float, bar: Any
) -> Solution:
    """Add ``reg KL(plan | a x b)``, so that ``plan = a b exp((f + g - cost) / reg)``.

    Sinkhorn's algorithm alternates ``f = soft_minimum(cost - g, b)`` and
    ``g = soft_minimum(cost.T - f, a)``. Here each round takes one such step in the log domain,
    where no cost is too large, and lets POT take many more by matrix products from that plan.
    The costs between ordinary rows should be of about size 1.
    """
    g, n_iter = np.zeros(len(b)), 0
    epsilon = max(reg, float(np.sqrt(np.einsum("ij,ij,j->i", cost, cost, b) @ a)) / EPSILON_DECAY)
    while True:
        f, plan = soft_minimum(cost - g, b, epsilon)
        plan *= a[:, None]
        error = np.abs(plan.sum(axis=0) - b).sum()
        # A potential moves by about epsilon in one step. The small mass that depends on a far row
        # must therefore be placed, to a tight tolerance, while epsilon is above ordinary costs.
        warm_up_tol = np.clip(tol / 4, MIN_TOL, WARM_UP_TOL) if epsilon > 1 else WARM_UP_TOL
        stage_tol = tol if epsilon == reg else warm_up_tol
        if error <= stage_tol or n_iter >= max_iter:
            if epsilon == reg:
                break
            epsilon = max(reg, epsilon / EPSILON_DECAY)
            continue
        n_steps = min(STEPS_PER_ROUND, max_iter - n_iter)
        exponent = -np.log(plan.clip(np.exp(-MAX_EXPONENT), None, out=plan), out=plan)
        # POT measures the error by its 2-norm, which this makes a bound on the 1-norm.
        stop = stage_tol / np.sqrt(len(b))
        log = ot.bregman.sinkhorn_knopp(a, b, exponent, 1, n_steps, stop, log=True, warn=False)[1]
        g = g + epsilon * np.log(log["v"])
        g -= np.median(g)
        n_iter += log["niter"] + 1
        bar.update(log["niter"] + 1)
    if not error <= tol:
        warn(
            f"Sinkhorn's plan misplaces {error / 2:.2g} of the target's mass after "
            f"max_iter={max_iter} steps. Raise reg or max_iter, or use solver='exact'.",
            ConvergenceWarning,
        )
    return Solution(plan, f, g, max(1, n_iter))
