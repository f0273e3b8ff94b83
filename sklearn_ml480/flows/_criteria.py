"""How normal a row is under a fitted density, and where to draw the line."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor

from .._base.types import Array, Floats
from .._data.splits import FREQUENT_SHARE
from .._data.statistics import weighted_quantile
from .._data.weights import WeightedRows
from ._context import no_context
from ._fitted import FittedDensity
from ._maps import normal_log_density
from ._mixed import MixedFlow
from ._reduction import ReducedFlow

# The share of the training rows whose log-determinant is below the cap.
CAP_LEVEL = 0.25
# The threshold is checked on enough held-out rows to flag this many, or else on all the rows.
ENOUGH_FLAGGED = 15
N_FOLDS = 5
# The training rows' own threshold is kept unless held-out rows refute it at this level. It is
# strict, since the flows that score them had fewer rows to learn from, and flag a little too many.
SIGNIFICANCE = 0.01


def density(fitted: FittedDensity, X: Array, cap: float) -> Floats:
    """Return ``log N(z) + log det``.

    A cell that is not continuous gets the log-derivative at its column's centre. Otherwise the
    column's unit would decide whether its zeros or its other values are the more novel.
    """
    is_discrete = np.isnan(fitted.states.encode(X)[0])
    return fitted.log_density(X, no_context(X)) + is_discrete @ fitted.columns.central_log_dets()


def capped_density(fitted: FittedDensity, X: Array, cap: float) -> Floats:
    """Return ``log N(z) + min(log det, cap)``.

    A low log-determinant means sparse data, which is evidence of novelty. A high one mostly comes
    from spikes on repeated values, and would hide extreme values in the row's other columns.
    """
    log_base, log_det = _density_terms(fitted, X)
    return log_base + np.minimum(log_det, cap)


def quantile(fitted: FittedDensity, X: Array, cap: float) -> Floats:
    """Return the log of the share of the unit cube that is farther out than ``Phi(z)``."""
    unseen = np.isnan(X) @ np.log(np.where(fitted.states.unseen > 0, fitted.states.unseen, 1))
    return fitted.evaluate(partial(_log_mass_farther_out, fitted.flow), X) + unseen


CRITERIA = {"capped_density": capped_density, "density": density, "quantile": quantile}


def log_det_cap(fitted: FittedDensity, X: Array, weight: Floats) -> float:
    """Return the ``cap`` of ``capped_density``, from training rows."""
    return float(weighted_quantile(_density_terms(fitted, X)[1], weight, CAP_LEVEL))


def _density_terms(fitted: FittedDensity, X: Array) -> tuple[Floats, Floats]:
    """Return each row's log-density under the base distribution, and its log-determinant."""
    log_base = fitted.evaluate(partial(_log_base_density, fitted.flow), X)
    log_base += fitted.states.log_fixed_probability(X)
    return log_base, density(fitted, X, 0.0) - log_base


def _log_base_density(network: Any, x: Tensor, context: Tensor) -> Tensor:
    if isinstance(network, MixedFlow):
        z, probabilities, _ = network.cell_terms(x, context)
        return (normal_log_density(z) + probabilities.log()).sum(1)
    if not isinstance(network, ReducedFlow):
        return normal_log_density(network.to_normal(x, context)).sum(1)
    rows = network.split(x, context)
    of_code = _log_base_density(network.flow, rows.code, rows.context)
    return of_code + network.log_residual_density(rows)


def _log_tails(network: Any, x: Tensor, context: Tensor) -> Tensor:
    """Return the log of the two-sided p-value along each side of the cube."""
    if isinstance(network, ReducedFlow):
        rows = network.split(x, context)
        of_code = _log_tails(network.flow, rows.code, rows.context)
        return torch.column_stack([of_code, network.log_residual_tail(rows)])
    if isinstance(network, MixedFlow):
        z, _, p_values = network.cell_terms(x, context)
    else:
        z, p_values = network.to_normal(x, context), x.new_ones(())
    return (torch.special.log_ndtr(-z.abs()) + math.log(2)).minimum(p_values.log())


def _log_mass_farther_out(network: Any, x: Tensor, context: Tensor) -> Tensor:
    """Return ``log(1 - s^d)``, where ``s`` is the side of the centred cube through ``Phi(z)``.

    The work is on ``log(1 - s)``, since ``Phi(z)`` itself rounds to 1 from ``z = 8``.
    """
    tails = _log_tails(network, x, context)
    least, n_sides = tails.amin(1).clamp(max=0), tails.shape[1]
    exact = torch.log(-torch.expm1(n_sides * torch.log1p(-least.exp())))
    return torch.where(least < -100, least + math.log(n_sides), exact)


def folds(rows: WeightedRows, rng: np.random.Generator) -> Iterator[list[WeightedRows]]:
    """Yield the rows outside and inside each fold. A frequent row is shared among all the folds."""
    frequent = rows.weight >= max(N_FOLDS, FREQUENT_SHARE * rows.weight.sum())
    dealt = rng.permutation(len(frequent)) % N_FOLDS
    for fold in range(N_FOLDS):
        inside = np.where(frequent, 1 / N_FOLDS, dealt == fold)
        shares = (1 - inside, inside)
        yield [WeightedRows(rows.rows[s > 0], (rows.weight * s)[s > 0]) for s in shares]


def fit_offset(
    scores: Floats, weight: Floats, held: Floats, held_weight: Floats, contamination: float
) -> float:
    """Return the threshold of the ``held`` scores, which come from flows that never saw their rows.

    That of the training ``scores`` flags exactly the share of them that scikit-learn expects. It
    is kept if it flags no more held rows than chance explains, by a binomial test.
    """
    offset = threshold(scores, weight, contamination)
    if not len(held):
        return offset
    share = held_weight / held_weight.sum()
    n_rows, flagged = 1 / (share @ share), min(share @ (held < offset), 1)
    if flagged <= contamination:
        return offset
    p_value = betainc(n_rows * flagged, n_rows * (1 - flagged) + 1, contamination)
    return offset if p_value > SIGNIFICANCE else threshold(held, held_weight, contamination)


def threshold(scores: Floats, weight: Floats, share: float) -> float:
    """Return a level with as much of the weight below it as ``share`` allows.

    It lies between two scores, so that rounding cannot move a training row across it.
    """
    levels, codes = np.unique(scores, return_inverse=True)
    below = np.cumsum(np.bincount(codes, weight))
    n_flagged = np.searchsorted(below, share * below[-1] * (1 + 1e-12), side="right")
    if not n_flagged:
        return float(levels[0] - 1e-6 * (1 + abs(levels[0])))
    return float(levels[n_flagged - 1 : n_flagged + 1].mean())
