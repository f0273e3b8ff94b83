"""Direct steps for columns that many rows lack, on which plain EM hardly moves.

EM fills such a column from its present regression on the others, and then learns that regression
mostly from what it filled in. But the rows that lack the column say nothing about the regression,
so it can be fitted to the other rows alone.
"""

import numpy as np

from .._categoricals import Components
from .._em import EM, SufficientStatistics, gaussian_m_step
from .._gaussians import FullGaussians, Gaussians
from .._rows import ArrayRows

# A column is sparse if it lacks this much more of the rows than the fullest column does.
SPARSER_BY = 0.25
# Each column costs passes over its rows, so only the sparsest are refitted, in a few steps.
MAX_COLUMNS, STEPS = 16, 2


def refit_sparse_columns(em: EM, mixture: Components, rows: ArrayRows) -> Components:
    """Regress each sparse column on the rows that have it. The columns must be standardised."""
    if not rows.incomplete or em.kind.family is not FullGaussians:
        return mixture
    missing = np.array([rows.share @ np.isnan(column[rows.index]) for column in rows.X.T])
    sparsest = np.argsort(missing, kind="stable")[-MAX_COLUMNS:]
    for column in sparsest[missing[sparsest] > missing.min() + SPARSER_BY]:
        has = ~np.isnan(rows.X[rows.index, column])
        observed = rows.part(rows.index[has], rows.share[has] * rows.total_weight)
        # The prior counts as the rows that one regression needs, so that it decides only where
        # a component has too few rows. Statistics are per unit of weight, hence the division.
        prior_strength = max(em.kind.rows_needed(rows.n_columns) / observed.total_weight, 1e-9)
        # The first prior is the regression through all these rows, whatever their component.
        prior = _with_regression(
            em, mixture, _pooled(em, mixture, observed, prior_strength), column
        )
        for _ in range(STEPS):
            pseudo_rows = em.statistics_of(prior, count=np.ones(len(prior.means))) * prior_strength
            statistics = pseudo_rows + em.expect(mixture, observed, prior.means)
            local = em.constrain(*gaussian_m_step(statistics))[0]
            prior = mixture = _with_regression(em, mixture, local, column)
    return mixture


def _pooled(em: EM, mixture: Components, observed: ArrayRows, prior_strength: float) -> Gaussians:
    """Return one Gaussian for all the rows, shrunk towards the standard normal."""
    found = em.expect(mixture, observed, np.zeros_like(mixture.means))
    sums = (part.sum(axis=0, keepdims=True) for part in (found.count, found.first, found.second))
    origin = found.centres[:1]
    standard = SufficientStatistics.from_moments(
        np.ones(1), origin, em.kind.identity(observed.n_columns)
    )
    return em.constrain(
        *gaussian_m_step(standard * prior_strength + SufficientStatistics(origin, *sums))
    )[0]


def _with_regression(em: EM, mixture: Components, source: Gaussians, column: int) -> Components:
    """Return the mixture with the source's distribution of the column given the others."""
    precision = np.einsum("cij,cj->ci", source.factors, source.factors[:, column])
    slopes = -precision / precision[:, [column]]
    slopes[:, column] = 0
    means, covariances = mixture.means.copy(), mixture.gaussians.covariances.copy()
    means[:, column] = source.means[:, column] + np.sum(slopes * (means - source.means), axis=1)
    cross = np.sum(covariances * slopes[:, None], axis=2)
    cross[:, column] = np.sum(slopes * cross, axis=1) + 1 / precision[:, column]
    covariances[:, column] = covariances[:, :, column] = cross
    matrices = FullGaussians.raise_to_floor(covariances, em.floor.min_variances)
    return mixture.with_numeric(FullGaussians(mixture.weights, means, *matrices))
