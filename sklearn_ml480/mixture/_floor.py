"""The choice of the covariance floor, and the cases in which a fit revises it.

The floor keeps covariances invertible, and components from shrinking on to one value.
"""

from dataclasses import replace

import numpy as np

from .._base.types import Array, Floats, Mask
from .._data.statistics import equal_up_to_rounding
from .._kernels.gaussian.covariances import min_relative_variance, variances_of
from ._covariance import Floor
from ._em import EM, Mixture, Run, gaussian_m_step, likeliest_components
from ._gaussians import FullGaussians
from ._profile import SAMPLE_ROWS, DataProfile
from ._rows import AnyRows, ArrayRows

# The automatic floor of a continuous column, as a share of its squared scale.
RELATIVE_FLOOR = 1e-6
# With missing cells, moments include the floor's own variance, so it is lowered in stages.
MAX_STAGES = 4
# Variances this many times apart are taken to be of different orders of magnitude.
MARGIN = 10


def automatic_floor(scales: Floats, steps: Floats) -> Floats:
    """Return a millionth of each squared scale, or more for a column on a grid.

    On a grid, a value's probability is its density times the step. That is at most 1 if the
    variance is at least step^2 / (2 pi).
    """
    return np.maximum(RELATIVE_FLOOR * scales**2, steps**2 / (2 * np.pi))


def on_grid(profile: DataProfile) -> Mask:
    """Return the columns whose floor is set by the step of their grid."""
    return automatic_floor(profile.scales, profile.steps) > RELATIVE_FLOOR * profile.scales**2


def make_floor(reg_covar: float | str, automatic: Floats) -> Floor:
    """Return the automatic floor, or one that adds ``reg_covar`` to every variance.

    The latter keeps a far lower minimum, only to prevent singularity. At ``reg_covar=0`` nothing
    else stops a collapse, so a component that reaches that minimum is restarted.
    """
    if isinstance(reg_covar, str):
        return Floor(0.0, automatic, restarts=False, automatic=True)
    guard = np.minimum(RELATIVE_FLOOR * automatic, reg_covar / 2 or np.inf)
    return Floor(reg_covar, guard, restarts=reg_covar == 0)


def refine_floor(em: EM, run: Run, profile: DataProfile) -> tuple[EM, Run]:
    """Lower the floor where the data are really thinner than it, and let EM continue."""
    em = replace(em, floor=run.floor or em.floor)
    for _ in range(MAX_STAGES):
        left = em.max_iter - len(run.log_likelihoods)
        if not (em.floor.automatic and run.converged and left):
            break
        covariances = gaussian_m_step(run.statistics)[2]  # as they were before the floor
        # A component with few rows is thin by chance.
        n_rows = min(profile.rows.total_weight, profile.n_distinct)
        trusted = ~em.has_few_rows(run.mixture.weights, n_rows)
        lowered = _floor_for_tight_clusters(
            em.floor, run.mixture.means[trusted], variances_of(covariances)[trusted], profile
        )
        if em.kind.family is FullGaussians:
            lowered = np.minimum(
                lowered,
                _floor_for_collinearity(em, run.mixture.weights, covariances, trusted, profile),
            )
        if (lowered == em.floor.min_variances).all():
            break
        em = replace(em, floor=em.floor._replace(min_variances=lowered))
        more = replace(em, max_iter=left).run(run.mixture, profile.rows)
        run = more._replace(
            log_likelihoods=run.log_likelihoods + more.log_likelihoods,
            n_restarts=run.n_restarts + more.n_restarts,
        )
    return em, run


def _floor_for_tight_clusters(
    floor: Floor, means: Floats, variances: Floats, profile: DataProfile
) -> Floats:
    """Return a floor below each small variance that is owed neither to ties nor to rounding."""
    current = floor.min_variances
    real = (variances < current) & (variances > RELATIVE_FLOOR**2 * current) & ~profile.has_ties
    real &= ~equal_up_to_rounding(means, means + np.sqrt(np.abs(variances)))
    return np.minimum(current, np.min(variances / MARGIN, axis=0, where=real, initial=np.inf))


def _floor_for_collinearity(
    em: EM, weights: Floats, covariances: Floats, trusted: Mask, profile: DataProfile
) -> Floats:
    """Return a floor well below each continuous column's residual variance given the others."""
    current, d = em.floor.min_variances, profile.rows.n_columns
    floored, floored_factors = em.kind.estimate(weights, covariances, em.floor)
    if np.array_equal(floored, covariances):
        return current
    # Regress each column on the others, under a floor that only prevents singularity.
    guard = Floor(0.0, min_relative_variance(d) * current, restarts=False)
    raw, factors = em.kind.estimate(weights, covariances, guard)
    precisions, variances = FullGaussians.precisions(factors), variances_of(raw)
    residuals = 1 / variances_of(precisions)
    squared_slopes = (precisions * residuals[:, :, None]) ** 2
    # A residual counts if the floor has widened it, and it is owed neither to rounding nor to rows
    # that share a value. A loose fit does not: the lower floor would also free a column on a grid.
    rounding = min_relative_variance(d) * np.sum(squared_slopes * variances[:, None], axis=2)
    widened = residuals * np.sum(floored_factors**2, axis=2) < 1 - 1 / MARGIN
    real = widened & (residuals > MARGIN * rounding) & (variances > MARGIN * current)
    real &= trusted[:, None] & ~on_grid(profile) & (variances > MARGIN * residuals)
    if real.any():
        real[:, [spike.column for spike in profile.point_masses.spikes]] = False
    # Each column's floor, times its squared slope, is added to the residual.
    added = np.max(squared_slopes[real] / residuals[real][:, None], axis=0, initial=0) * current
    return current / np.maximum(MARGIN * d * added, 1)


def sharing(em: EM, columns: tuple[int, ...], profile: DataProfile) -> EM:
    """Return EM under which all components have one distribution in each of these columns."""
    min_variances = em.floor.min_variances.copy()
    for spike in profile.point_masses.spikes:
        if spike.column in columns:  # or t components would shrink on to it together
            min_variances[spike.column] = max(min_variances[spike.column], spike.deviation**2)
    return replace(em, floor=em.floor._replace(min_variances=min_variances, shared=columns))


def snap_to_grid_values(em: EM, run: Run, profile: DataProfile) -> Run:
    """Return exact parameters for components that each hold one value of a column on a grid.

    The floor gives such a component some of the next value's rows, which shifts its mean.
    """
    k = len(run.mixture.weights)
    few = np.flatnonzero(on_grid(profile) & (profile.n_levels <= k))
    if not (em.floor.automatic and run.converged and len(few)):
        return run
    # Of the columns with few values, find those in which every component's rows have just one.
    sample = profile.sample(SAMPLE_ROWS)
    X = sample.X[sample.index]
    indicators = sample.indicators_of(sample.index)
    rows = ArrayRows(X, np.arange(len(X)), None, sample.n_jobs, indicators=indicators)
    labels = likeliest_components(run.mixture, rows)
    low, high = np.full((k, len(few)), np.inf), np.full((k, len(few)), -np.inf)
    np.fmin.at(low, labels, X[:, few])
    np.fmax.at(high, labels, X[:, few])
    pure = few[(high - low < profile.steps[few] / 2).all(axis=0)]
    if not len(pure):
        return run
    exact = without_grid_floor(em, pure).run(run.mixture, profile.rows).mixture
    return run._replace(mixture=restore_floor(em, exact, profile.rows))


def without_grid_floor(em: EM, columns: Array) -> EM:
    """Return EM under which a component may shrink on to one value of these columns."""
    min_variances = em.floor.min_variances.copy()
    min_variances[columns] *= RELATIVE_FLOOR
    return replace(em, floor=em.floor._replace(min_variances=min_variances))


def restore_floor(em: EM, mixture: Mixture, rows: AnyRows) -> Mixture:
    """Return the mixture after one step of ``em``, whose M-step imposes its floor."""
    return replace(em, max_iter=1).run(mixture, rows).mixture
