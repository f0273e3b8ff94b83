"""Trustworthiness (Venna and Kaski): are a row's neighbours in an embedding its true ones?"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices
from .._data.weights import distinct_rows

# Fixed, so that the scores of models with different n_neighbors can be compared.
N_NEIGHBORS = 5
# Each query is ranked against every row, so the mean is taken over at most this many.
MAX_QUERIES = 2000


def trustworthiness_among(
    X: Array, embedded: Floats, pairwise: Callable[[Array, Array], Floats] = cdist
) -> float:
    """Score distinct rows against each other. Copies would be neighbours in any embedding."""
    rows, _ = distinct_rows(X)
    if len(rows) == 2:
        return 1.0  # each is the other's only neighbour, in any embedding
    X, embedded = X[rows].astype(np.float64), embedded[rows]
    return _trustworthiness(
        lambda block: pairwise(X[block], X), embedded, embedded, np.arange(len(X))
    )


def euclidean_with_gaps(Q: Array, X: Array) -> Floats:
    """Return Euclidean distances over the shared columns, scaled up to all the columns."""
    origin = np.nan_to_num(np.fmin.reduce(X))  # so that an offset loses no digits
    return np.nan_to_num(nan_euclidean_distances(Q - origin, X - origin), nan=np.inf)


def trustworthiness_against(distances: Array, embedded: Floats, reference: Floats) -> float:
    """Score rows against the reference points that their distances are measured to."""
    own_position = np.where(distances.min(axis=1) == 0, distances.argmin(axis=1), -1)
    return _trustworthiness(
        lambda rows: distances[rows].astype(float), embedded, reference, own_position
    )


def _trustworthiness(
    true_distances: Callable[[Indices], Floats],
    embedded: Floats,
    reference: Floats,
    own_position: Indices,
) -> float:
    """Return T = 1 - mean_i sum_j max(r_ij - k, 0) / (the largest value that the sum can have).

    j runs over the k nearest reference points to row i in the embedding, and r_ij is j's rank by
    true distance. ``own_position`` is each row's own position among the reference points, or -1.
    """
    if len(reference) < 3:
        raise ValueError(f"Trustworthiness needs at least 3 distinct rows, got {len(reference)}.")
    k = min(N_NEIGHBORS, (len(reference) - 1) // 2)
    queries = np.linspace(0, len(embedded) - 1, min(len(embedded), MAX_QUERIES)).round().astype(int)
    penalty = 0.0
    for block in row_blocks(len(queries), len(reference)):
        rows = queries[block]
        true, apparent = true_distances(rows), cdist(embedded[rows], reference)
        is_reference = own_position[rows] >= 0
        itself = is_reference, own_position[rows][is_reference]
        true[itself] = apparent[itself] = np.inf
        radii = np.take_along_axis(true, np.argpartition(apparent, k - 1, axis=1)[:, :k], axis=1)
        ranks = 1 + (true[:, None] < radii[:, :, None]).sum(axis=2)
        worst = k * (2 * (len(reference) - is_reference) - 3 * k + 1) / 2
        penalty += (np.maximum(ranks - k, 0).sum(axis=1) / worst).sum()
    return float(1 - penalty / len(queries))
