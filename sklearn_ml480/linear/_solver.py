"""One fit's rows, penalty and settings, and the minimisation of a smooth loss under them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult

from .._base.seeds import Seed
from .._base.types import Floats, Indices
from .._data.weights import WeightedRows, canonical_rows
from .._glm.design import StandardisedDesign
from .._glm.losses import Loss
from .._glm.newton import gradient_tolerance, newton
from .._glm.objective import PenalisedLoss
from ..optimize import minimize

# For variance-reduced steps. Smaller batches would spend their time in Python.
BATCHES_PER_EPOCH, MIN_BATCH_SIZE = 64, 16


class Batches:
    """The distinct rows that batches are drawn from, in an order that ignores the user's."""

    def __init__(self, design: StandardisedDesign, distinct: WeightedRows) -> None:
        counts = design.share[distinct.rows] > 0
        self.design, self.rows, share = design, distinct.rows[counts], distinct.weight[counts]
        self.n_rows, self.weight = len(share), share / share.mean()

    def gradient(self, loss: Loss, theta: Floats, batch: Indices) -> Floats:
        """Return an unbiased estimate of the mean loss's gradient."""
        weight = self.weight[batch] / len(batch)
        return self.design.forward_backward(
            theta, lambda scores, rows: loss(scores, rows)[1] * weight, self.rows[batch]
        )


@dataclass
class Solver:
    """Minimises a mean loss plus ``l1 |w|_1 + l2 |w|^2 / 2``, with w in the user's units.

    A fit may take several runs. ``n_iter`` and ``converged`` sum up those that were recorded.
    """

    design: StandardisedDesign
    y: Any
    l1: float
    l2: float
    direction: str
    max_iter: int
    tol: float
    seed: Seed
    on_step: Callable[[], object]
    n_iter: int = 0
    converged: bool = True
    _distinct: WeightedRows | None = None

    def __post_init__(self) -> None:
        if self.design.leverage:  # no one step length suits both a far row and the others
            self.direction = "newton"
        variance, is_penalised = self.design.variance, self.l1 or self.l2
        if not is_penalised:  # under a penalty, a tiny column rightly counts for nothing
            _refuse_underflow(self.design)
        if is_penalised or self.direction != "gradient":
            self.design.rescale(variance + self.l2)  # every curvature is then near 1
            self._smallest_deviation = 1.0
        else:
            # Gradient descent picks among equal fits by its geometry, which must be the user's.
            # A small column then has a small gradient, and the tolerance must allow for it.
            self.design.rescale(variance.mean())
            smallest = variance[variance > 0].min(initial=np.inf) / (variance.mean() or 1)
            self._smallest_deviation = min(1.0, math.sqrt(smallest))

    def penalties(self) -> tuple[Floats, Floats]:
        """Return the weights of the L1 and L2 penalties on a row of theta."""
        return self.design.penalty_weights(self.l1, 1), self.design.penalty_weights(self.l2, 2)

    def penalty(self, theta: Floats) -> float:
        l1, l2 = self.penalties()
        return float(np.sum(l1 * np.abs(theta) + l2 * theta**2 / 2))

    def zeros(self, n_scores: int = 1) -> Floats:
        return np.zeros((n_scores, self.design.width))

    def batches(self) -> Batches:
        """Sort the rows only once. A later design may leave some out, but must not add any."""
        if self._distinct is None:
            self._distinct = canonical_rows(self.design.rows.X, self.y, self.design.share)
        return Batches(self.design, self._distinct)

    def run(
        self,
        loss: Loss,
        start: Floats,
        damping: float = 0.0,
        tol: float | None = None,
        step_size: float = 1.0,
        gradient_unit: float = 1.0,
    ) -> OptimizeResult:
        """Minimise a smooth loss, whose curvature is about ``1 / step_size``."""
        l1, l2 = self.penalties()
        tol = self.tol if tol is None else tol
        objective = PenalisedLoss(self.design, loss, l2, len(start))
        options: dict[str, Any] = {"l1": np.tile(l1, (len(start), 1)), "max_iter": self.max_iter}
        if self.direction == "newton":
            gtol = gradient_tolerance(self.tol, self.design.leverage) * gradient_unit
            options |= {"damping": damping, "on_step": self.on_step}
            return newton(objective, start, ftol=tol, gtol=gtol, **options)
        if self.direction == "variance_reduced":
            batches = self.batches()
            options |= {
                "batch_gradient": lambda x, batch: batches.gradient(loss, x, batch) + l2 * x,
                "n_terms": batches.n_rows,
                "batch_size": max(MIN_BATCH_SIZE, batches.n_rows // BATCHES_PER_EPOCH),
                "random_state": self.seed,
            }

        def callback(theta: Floats) -> None:
            self.on_step()

        return minimize(
            objective,
            start,
            gradient=True,
            direction=self.direction,
            step_size=step_size,
            tol=tol * gradient_unit * self._smallest_deviation,
            callback=callback,
            **options,
        )

    def record(self, result: OptimizeResult) -> Any:
        """Note how a run ended, and return its solution."""
        self.n_iter = max(self.n_iter, result.nit, 1)
        self.converged &= result.success
        return result.x


def _refuse_underflow(design: StandardisedDesign) -> None:
    """Raise if a column seems constant only because its squares round to zero."""
    flat = np.flatnonzero(design.variance < 1e-300)
    if not len(flat):
        return
    X = design.rows.X
    sizes = abs(X[:, flat]).max(axis=0)
    sizes = sizes.data if sparse.issparse(X) else sizes.astype(np.float64)
    if ((sizes > 0) & (sizes < 1e-140)).any():
        raise ValueError("X has a column so small that its squares underflow. Rescale it.")
