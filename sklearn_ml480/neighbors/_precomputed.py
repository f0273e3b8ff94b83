"""Checks of precomputed distances. A zero stored in a sparse graph is a neighbour, not a gap."""

from typing import Any

import numpy as np
from scipy import sparse


def refuse_padded_format(graph: Any) -> None:
    """Refuse a graph whose format hides its zeros: BSR pads its blocks, and DIA its bands."""
    if not sparse.issparse(graph) or graph.format not in ("bsr", "dia"):
        return
    if graph.format == "dia" or (graph.blocksize != (1, 1) and not graph.data.all()):
        raise TypeError(
            f"A sparse graph of distances cannot be in {graph.format.upper()} format, in which a "
            "distance of zero cannot be told from padding. Pass it as it was computed, in CSR."
        )


def check_training_distances(X: Any) -> None:
    """Refuse what cannot be the distances between the training rows."""
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"Precomputed distances must be square, not of shape {X.shape}.")
    if sparse.issparse(X):
        _refuse_padding_zeros(X)


def _refuse_padding_zeros(graph: Any) -> None:
    """Refuse a square CSR graph that is full of zeros between rows that are not one point.

    Padding survives a conversion to CSR, such as cross-validation makes. Rows that do coincide
    are equally far from their nearest other neighbour.
    """
    zeros = np.flatnonzero(graph.data == 0)
    n_rows = graph.shape[0]
    if len(zeros) <= n_rows:
        return
    row = np.repeat(np.arange(n_rows), np.diff(graph.indptr))
    nearest = np.full(n_rows, np.inf)
    np.minimum.at(nearest, row, np.where(graph.data > 0, graph.data, np.inf))
    ends = nearest[row[zeros]], nearest[graph.indices[zeros]]
    is_padding = ~np.isclose(*ends, rtol=1e-3, atol=0) & np.isfinite(ends).all(axis=0)
    if is_padding.mean() > 0.5:
        raise ValueError(
            "Most zeros stored in this sparse graph join rows that have different neighbours, so "
            "they are padding and not distances. Was it converted from BSR format? Pass the "
            "graph as it was computed, or call eliminate_zeros() on it."
        )
