"""KNN and KNNRegressor, with their rules for ties and weights. Each query scans every row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._base.types import Floats
from .._kernels.search import Gower
from .._kernels.search._distances import SAME_DIRECTION
from ..neighbors._votes import DISTANCE_RTOL, TIE_BREAK, WEIGHT_RTOL
from ._graph import Tensor
from ._outputs import Classes, NotExportable

POWERS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": np.inf}


def neighbors_classifier(model: Any, X: Tensor) -> Classes:
    (factors,), codes = model._class_factors, model._y[model._weight > 0, 0].astype(np.int64)

    def probabilities(distances: Tensor, votes: Tensor, voters: Tensor) -> Tensor:
        labels = votes.graph.constant(codes).take(voters, axis=0)
        is_own = labels.equals(np.arange(len(factors))[:, None])  # classes by voters
        totals = is_own.where(votes, 0.0).reduce("Sum", 1, keepdims=False) * factors
        most, total = totals.reduce("Max", 0), totals.reduce("Sum", 0)
        # Of the classes with the most votes, those with the nearest voter are raised a little.
        leads = totals >= most * (1 - WEIGHT_RTOL)
        nearest = is_own.where(distances, np.inf).reduce("Min", 1, keepdims=False)
        loses = leads & _is_farther(nearest, leads.where(nearest, np.inf).reduce("Min", 0))
        any_loses = loses.astype(np.float64).reduce("Max", 0).astype(bool)
        return (
            leads.where(most, totals) / total * (leads & ~loses & any_loses).where(TIE_BREAK, 1.0)
        )

    shares = _by_votes(model, X, probabilities, len(factors))
    return Classes(shares, shares)


def neighbors_regressor(model: Any, X: Tensor) -> Tensor:
    def mean(distances: Tensor, votes: Tensor, voters: Tensor) -> Tensor:
        targets = votes.graph.constant(model._y[model._weight > 0]).take(voters, axis=0)
        return ((votes / votes.reduce("Sum", 0)).unsqueeze(1) * targets).reduce("Sum", 0, False)

    return _by_votes(model, X, mean, model._y.shape[1])


def _by_votes(model: Any, X: Tensor, combine: Callable[..., Tensor], width: int) -> Tensor:
    """Return ``combine`` of each query's voters: their distances, votes and positions."""
    if callable(model.weights):
        raise NotExportable("its weights are a function")
    kept = np.flatnonzero(model._weight)
    rows, weight = model._training_rows()[kept], np.array(model._weight[kept], np.float64)
    if sparse.issparse(rows):
        raise NotExportable("its training rows are sparse, and the graph would hold them dense")

    def answer(x: Tensor) -> Tensor:
        distances = _distances(model, x, rows.T.astype(np.float64))
        distances, votes, voters = _share_places(distances, weight, model._k())
        if model.weights == "distance":
            nearest = distances.reduce("Min", 0)
            votes = votes * (distances > nearest).where(nearest / distances, 1.0)
        return combine(distances, votes, voters)

    if model._takes_gaps:
        return X.map_rows(answer, width)
    # A graph cannot raise an error, so a row that ``predict`` refuses gets NaN.
    return X.op("IsNaN").where(0.0, X).map_rows(answer, width) + (X - X).reduce("Sum", 1)


def _is_farther(distance: Tensor, other: Tensor) -> Tensor:
    return distance * (1 - DISTANCE_RTOL) > other


def _share_places(distances: Tensor, weight: Floats, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distances, the shares of the k places and the positions of the voters."""
    enough, weights = k * (1 - WEIGHT_RTOL), distances.graph.constant(weight)
    width = min(len(weight), int(np.sort(weight).cumsum().searchsorted(enough)) + 1)
    ordered, nearest = distances.smallest(width)
    is_full = weights.take(nearest, axis=0).op("CumSum", 0) >= enough
    radius = is_full.where(ordered, ordered.take([-1], axis=0)).reduce("Min", 0)
    voters = (~_is_farther(distances, radius)).op("NonZero").op("Reshape", [-1])
    distances, weights = distances.take(voters, axis=0), weights.take(voters, axis=0)
    is_inside = _is_farther(radius, distances)
    remaining = float(k) - is_inside.where(weights, 0.0).reduce("Sum", 0)
    tied = is_inside.where(0.0, weights)
    return distances, is_inside.where(weights, remaining * (tied / tied.reduce("Sum", 0))), voters


def _distances(model: Any, x: Tensor, columns: Floats) -> Tensor:
    """Return the distance from a query to each training row, which are given by column."""
    metric, params, x = model.effective_metric_, model.effective_metric_params_, x.unsqueeze(1)
    if metric == "gower":
        return _gower(x, columns, Gower(**model._gower_))
    if metric == "nan_euclidean" or (metric == "euclidean" and model._takes_gaps):
        return _nan_euclidean(x, columns)
    if metric == "cosine":
        return _cosine(x, columns)
    if metric == "sqeuclidean":
        return (x - columns).reduce("SumSquare", 0, keepdims=False)
    if metric == "seuclidean":
        return _norm((x - columns) / np.sqrt(np.float64(params["V"]))[:, None], 2.0)
    if metric == "minkowski":
        weights = np.asarray(params.get("w", [1]), np.float64)[:, None]
        return _norm((x - columns) * (weights ** (1 / params["p"]) * (weights > 0)), params["p"])
    if metric in POWERS:
        return _norm(x - columns, POWERS[metric])
    raise NotExportable(f"metric={metric!r} has no converter")


def _norm(gaps: Tensor, p: float) -> Tensor:
    if p == 2:
        return gaps.reduce("SumSquare", 0, keepdims=False).op("Sqrt")
    if p in (1, np.inf):
        return abs(gaps).reduce("Sum" if p == 1 else "Max", 0, keepdims=False)
    # In units of the largest gap, so that no power overflows.
    largest = _norm(gaps, np.inf)
    powers = (abs(gaps) / (largest > 0.0).where(largest, 1.0)) ** p
    return largest * powers.reduce("Sum", 0, keepdims=False) ** (1 / p)


def _cosine(x: Tensor, columns: Floats) -> Tensor:
    length, lengths = _norm(x, 2.0), np.linalg.norm(columns, axis=0)
    chord = (x / length - columns / np.where(lengths, lengths, 1)).reduce("SumSquare", 0, False)
    distances = (chord > SAME_DIRECTION).where(chord * 0.5, 0.0)
    return ((length > 0.0) & (lengths > 0)).where(distances, 1.0)


def _gower(x: Tensor, columns: Floats, gower: Gower) -> Tensor:
    """Return what ``Gower.pairwise`` does, for one query."""
    scales, weights, medians, gap_terms = (
        each[:, None] for each in (gower.scales, gower.weights, gower.medians, gower.gap_terms)
    )
    is_gap, has_median = np.isnan(columns), ~np.isnan(medians)
    terms = (abs(x - np.nan_to_num(np.where(is_gap, medians, columns))) * scales).minimum(1.0)
    terms = x.op("IsNaN").where(gap_terms * has_median * ~is_gap, terms.maximum(gap_terms * is_gap))
    total = (terms * weights).reduce("Sum", 0, keepdims=False)
    counted = x.op("IsNaN").where(weights * has_median, weights).reduce("Sum", 0, keepdims=False)
    return (counted > 0.0).where(total / counted, 1.0)


def _nan_euclidean(x: Tensor, columns: Floats) -> Tensor:
    """Return the distance over the columns that both rows have, scaled up to all of them."""
    is_shared = ~x.op("IsNaN")
    if np.isnan(columns).any():
        is_shared = is_shared & ~np.isnan(columns)
    total = is_shared.where(x - np.nan_to_num(columns), 0.0).reduce("SumSquare", 0, keepdims=False)
    shared = is_shared.astype(np.float64).reduce("Sum", 0, keepdims=False)
    return (shared > 0.0).where((total * (float(len(columns)) / shared)).op("Sqrt"), np.inf)
