"""The optimal plan between two samples under the squared distance, and the maps that it gives.

Shifting or scaling either sample adds only a term for each row and each column to the costs, and
so changes no plan. Each sample is therefore standardised, so that neither an offset nor a unit
loses digits. For the same reason the cost is ``-2 x . y``: the square of a far row would round the
rest away.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices
from .._data.outliers import inlier_moments
from ._inputs import Measure
from ._solvers import soft_minimum, solve_entropic, solve_with_refinement

# The automatic regularisation, in standardised units, where ordinary costs are of about size 1.
AUTO_REG = 0.05
# A row within this share of the typical spacing from a fitted one is that row, rounded.
SAME_ROW = 1e-4


class Marginal(NamedTuple):
    """One of a plan's two samples. A fitted model stores it as a dict of these fields."""

    points: Floats
    shares: Floats
    mean: Floats
    radius: float  # the root mean squared distance from the mean; both leave out far outliers
    potential: Floats  # for the cost between standardised points

    @classmethod
    def of(cls, measure: Measure) -> "Marginal":
        """Start from the potential ``-|x|^2``, whose reduced costs are squared distances."""
        points, shares = measure
        mean, deviations = inlier_moments(points, np.arange(len(points)), shares)
        radius = float(np.linalg.norm(deviations)) or 1.0
        return cls(points, shares, mean, radius, -np.square((points - mean) / radius).sum(axis=1))

    def standardize(self, points: Array) -> Floats:
        return (points - self.mean) / self.radius

    def original_potential(self, other: "Marginal") -> Floats:
        """Return the potential for the cost ``|x - y|^2`` in the original units.

        That cost is ``-2 radius_x radius_y x' . y' + r(x) + r(y)``, where ' standardises.
        """
        centred, shift = self.points - self.mean, self.mean - other.mean
        r = np.square(centred).sum(axis=1) + 2 * centred @ shift + shift @ shift / 2
        return self.radius * other.radius * self.potential + r


class OptimalPlan(NamedTuple):
    source: Marginal
    target: Marginal
    plan: Floats
    reg: float  # in standardised units; 0 for an exact plan
    n_iter: int


def optimal_plan(
    mu: Measure, nu: Measure, *, exact: bool, reg: float | None, max_iter: int, tol: float, bar: Any
) -> OptimalPlan:
    """Minimise ``sum P_ij |x_i - y_j|^2``, plus ``reg KL(P | a x b)`` unless ``exact``.

    ``reg`` is in the units of the squared distance, or None to choose it.
    """
    source, target = Marginal.of(mu), Marginal.of(nu)
    x, a = source.standardize(mu.points), mu.shares
    y, b = target.standardize(nu.points), nu.shares
    cost = -2 * x @ y.T
    if exact:
        reg, detail = 0.0, typical_spacing(x) * typical_spacing(y)
        solution = solve_with_refinement(a, b, cost, source.potential, target.potential, detail)
        bar.update()
    else:
        reg = AUTO_REG if reg is None else reg / (source.radius * target.radius)
        solution = solve_entropic(a, b, cost, reg, max_iter, tol, bar)
    plan, f, g, n_iter = solution
    return OptimalPlan(
        source._replace(potential=f), target._replace(potential=g), plan, reg, n_iter
    )


def typical_spacing(points: Floats) -> float:
    """Return a typical distance within a cluster of sorted points, which far rows do not change."""
    if len(points) < 2:
        return np.inf
    lag = len(points) // 20 or 1
    return float(np.quantile(np.linalg.norm(points[lag:] - points[:-lag], axis=1), 0.25))


class Coupling(ABC):
    """A plan as a map from its source to its target. Exchanging the two gives the map back."""

    def __init__(self, source: Marginal, target: Marginal) -> None:
        self.source, self.target = source, target
        self.standardized_target = target.standardize(target.points)

    def push(self, X: Array) -> Floats:
        """Return the image of each row."""
        images = np.empty(X.shape)
        for rows in row_blocks(len(X), max(self.target.points.shape)):
            images[rows] = self._images(X[rows])
        return images

    @abstractmethod
    def plan(self) -> Floats:
        """Return the mass sent from each source point to each target point."""

    @abstractmethod
    def _images(self, X: Array) -> Floats:
        """Return the images of one block of rows."""

    def _reduced_costs(self, X: Array) -> Floats:
        """Return ``cost(x, y) - g(y)`` for each target point y."""
        return -2 * self.source.standardize(X) @ self.standardized_target.T - self.target.potential


class EntropicCoupling(Coupling):
    """The barycentric projection: the targets' mean, by ``b(y) exp((g(y) - cost(x, y)) / reg)``."""

    def __init__(self, source: Marginal, target: Marginal, reg: float) -> None:
        super().__init__(source, target)
        self.reg = reg

    def _images(self, X: Array) -> Floats:
        barycenters = self._conditional(X) @ self.standardized_target
        return self.target.mean + self.target.radius * barycenters

    def plan(self) -> Floats:
        return self.source.shares[:, None] * self._conditional(self.source.points)

    def _conditional(self, X: Array) -> Floats:
        """Return the plan's P(y | x)."""
        return soft_minimum(self._reduced_costs(X), self.target.shares, self.reg)[1]


class ExactCoupling(Coupling):
    """A row goes to the target point that minimises ``cost(x, y) - g(y)``.

    A fitted row ties between several, so it goes to the mean of those to which the plan sends it.
    So does a rounded copy of it, for which rounding would otherwise break the tie. Either image is
    a subgradient of one convex function, so the whole map is cyclically monotone.
    """

    def __init__(self, source: Marginal, target: Marginal, edges: Indices, masses: Floats) -> None:
        super().__init__(source, target)
        self.edges, self.masses = edges, masses  # the plan's nonzero entries
        starts, ends = edges
        conditional = masses / np.bincount(starts, masses)[starts]
        barycenters = np.zeros(source.points.shape)
        np.add.at(barycenters, starts, conditional[:, None] * target.points[ends])
        sent, points = np.unique(starts), source.points / source.radius
        self.fitted_rows, self.barycenters = KDTree(points[sent]), barycenters[sent]
        self.tolerance = SAME_ROW * typical_spacing(points)

    def _images(self, X: Array) -> Floats:
        images = self.target.points[self._reduced_costs(X).argmin(axis=1)]
        points = X.astype(np.float64) / self.source.radius
        distance, nearest = self.fitted_rows.query(points, distance_upper_bound=self.tolerance)
        is_fitted = np.isfinite(distance)
        images[is_fitted] = self.barycenters[nearest[is_fitted]]
        return images

    def plan(self) -> Floats:
        plan = np.zeros((len(self.source.points), len(self.target.points)))
        plan[tuple(self.edges)] = self.masses
        return plan
