"""What a fitted mixture says about new rows."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._em import UNDERFLOW, posterior
from ._gaussians import Gaussians
from ._lanes import Floats
from ._rows import Chunk, Index, Rows


def _for_each_chunk(mixture: Gaussians, rows: Rows, work: Callable[[Chunk], None]) -> None:
    deque(rows.map(work, len(mixture.means)), maxlen=0)


def log_densities(mixture: Gaussians, rows: Rows) -> Floats:
    """Return the log-density of each row's observed cells."""
    out = np.empty(len(rows))

    def work(chunk: Chunk) -> None:
        out[chunk.rows] = posterior(mixture, chunk, UNDERFLOW)[1].ravel()[: len(chunk.rows)]

    _for_each_chunk(mixture, rows, work)
    return out


def responsibilities(mixture: Gaussians, rows: Rows) -> Floats:
    """Return each component's probability given each row."""
    out = np.empty((len(rows), len(mixture.means)))

    def work(chunk: Chunk) -> None:
        out[chunk.rows] = chunk.by_row(posterior(mixture, chunk, UNDERFLOW)[0])

    _for_each_chunk(mixture, rows, work)
    return out


def labels(mixture: Gaussians, rows: Rows) -> Index:
    """Return each row's likeliest component."""
    out = np.empty(len(rows), dtype=np.intp)

    def work(chunk: Chunk) -> None:
        out[chunk.rows] = chunk.by_row(posterior(mixture, chunk, UNDERFLOW)[0]).argmax(axis=1)

    _for_each_chunk(mixture, rows, work)
    return out


def imputed(mixture: Gaussians, rows: Rows) -> NDArray[Any]:
    """Return a copy of X in which each missing cell is its conditional mean."""
    out = np.array(rows.X)

    def work(chunk: Chunk) -> None:
        if chunk.incomplete:
            expected = mixture.expected_cells(chunk, posterior(mixture, chunk, UNDERFLOW)[0])
            cells = out[chunk.rows]
            out[chunk.rows] = np.where(np.isnan(cells), expected, cells)

    _for_each_chunk(mixture, rows, work)
    return out


def draw(mixture: Gaussians, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Index]:
    """Return independent draws, and the component of each."""
    k, d = mixture.means.shape
    components = rng.choice(k, size=n_samples, p=mixture.weights / mixture.weights.sum())
    X = rng.standard_normal((n_samples, d))
    for c in range(k):
        members = components == c
        X[members] = mixture.means[c] + mixture.colour(c, X[members])
    return X, components
