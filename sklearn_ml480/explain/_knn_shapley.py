"""The Shapley values of a nearest-neighbour classifier's training rows, in closed form.

For one query, a set of rows is worth 1/k for each of its k nearest that has the query's label.
Rank the rows from the nearest, let m_i be 1 if row i has that label, and a_i = 1 / max(i, k). Then

    phi_i = m_i a_i - sum over j > i of m_j (a_(j-1) - a_j).
"""

from .._base.types import Array
from .._kernels.jit import kernel

# Distances that differ by less than this share of themselves are tied.
TIE_TOLERANCE = 1e-12


@kernel()
def add_knn_shapley(
    distances: Array,
    neighbors: Array,
    labels: Array,
    groups: Array,
    query_labels: Array,
    query_groups: Array,
    k: int,
    totals: Array,
) -> None:
    """Add each query's values to ``totals``, leaving out the rows of its own group.

    ``neighbors`` ranks all rows, the nearest first. It and ``distances`` are overwritten. Tied rows
    get the mean of the formula over their possible ranks.
    """
    for query in range(len(neighbors)):
        ranked, distance = neighbors[query], distances[query]
        stop = 0
        for at in range(len(ranked)):
            ranked[stop], distance[stop] = ranked[at], distance[at]
            stop += groups[ranked[at]] != query_groups[query]
        # From the farthest run of ties to the nearest. ``farther`` is the sum over those passed.
        farther = 0.0
        while stop:
            start, nearest_tied = stop - 1, distance[stop - 1] * (1 - TIE_TOLERANCE)
            while start and distance[start - 1] >= nearest_tied:
                start -= 1
            size = stop - start
            n_matches, mean_a, per_tied_match, drops = 0, 0.0, 0.0, 0.0
            for at in range(start, stop):
                drop = 1 / max(at, k) - 1 / max(at + 1, k)
                n_matches += labels[ranked[at]] == query_labels[query]
                mean_a += 1 / max(at + 1, k) / size
                per_tied_match += drop * (at - start) / (size * max(size - 1, 1))
                drops += drop
            for row in ranked[start:stop]:
                match = labels[row] == query_labels[query]
                totals[row] += match * mean_a - (n_matches - match) * per_tied_match - farther
            stop, farther = start, farther + drops * n_matches / size
