"""What GMMEM adds to plain EM: stepwise EM, imputation and conditioning."""

from collections import deque
from itertools import compress

import numpy as np

from ..._base.types import Array, Floats
from .._categoricals import Components, MixedComponents
from .._columns import ColumnRoles
from .._em import EM, Run, posterior
from .._rows import AnyRows, Chunk


def stepwise_em(em: EM, mixture: Components, batch: AnyRows, step_size: float) -> Run:
    """Move the mixture's sufficient statistics towards those of a batch, and take an M-step."""
    old = em.statistics_of(mixture, count=mixture.weights)
    new = em.expect(mixture, batch, mixture.means)
    statistics = old * (1 - step_size) + new * step_size
    mixture, n_restarts = em.m_step(mixture, batch, statistics, may_restart=False)
    return Run(mixture, [new.log_likelihood], False, n_restarts)


def complete(mixture: Components, roles: ColumnRoles, X: Array, n_jobs: int | None) -> Array:
    """Return a copy of a coded matrix with its gaps m filled from each row's observed cells o.

    A number is sum_k p(k | x_o) E[x_m | x_o, k], and a label the likeliest under p(k | x_o).
    """
    out, rows = np.array(X), roles.rows(X, n_jobs)

    def fill(chunk: Chunk) -> None:
        if not (chunk.incomplete or isinstance(mixture, MixedComponents)):
            return
        cells, resp = out[chunk.rows], posterior(mixture, chunk)
        if chunk.incomplete:
            expected = roles.widen(mixture.gaussians.expected_cells(chunk, resp))
            cells = np.where(np.isnan(cells), expected, cells)
        if isinstance(mixture, MixedComponents):
            codes = cells[:, roles.is_categorical]
            cells[:, roles.is_categorical] = mixture.fill_likeliest(codes, chunk.by_row(resp))
        out[chunk.rows] = cells

    deque(rows.map(fill, len(mixture.means)), maxlen=0)
    return out


def conditional_mixture(
    mixture: Components, roles: ColumnRoles, row: Floats, covariance_type: str
) -> Components:
    """Return the distribution of a coded row's missing cells, given its other cells."""
    rows, free = roles.rows(row[None], 1), np.isnan(row)
    (weights,) = next(rows.map(lambda chunk: chunk.by_row(posterior(mixture, chunk)), 1))
    left = ColumnRoles(roles.n_levels[free], roles.is_numeric[free])
    means = covariances = np.empty((len(weights), 0))
    if left.is_numeric.any():
        means, covariances = mixture.gaussians.conditional(roles.narrow(row))
    gaussians = left.kind(covariance_type).build(weights.copy(), means, covariances)
    if not (isinstance(mixture, MixedComponents) and left.has_labels):
        return gaussians
    probabilities = np.hstack(list(compress(mixture.by_column, free[roles.is_categorical])))
    return MixedComponents(gaussians, probabilities, left.bounds)
