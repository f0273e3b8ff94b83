"""The start of a t mixture, which leaves isolated rows out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ..._base.types import Floats, Mask
from .._categoricals import Components, MixedComponents
from .._em import EM
from .._fitting import Fitter
from .._profile import SAMPLE_ROWS, DataProfile
from .._rows import ArrayRows
from .._starts import Partition, find_start, fit_partition
from ._em import StudentEM

# The start measures each row's distance to its few nearest among some reference rows. A row is
# isolated if that distance is over ISOLATION times its upper quartile.
ISOLATION, REFERENCES, NEIGHBOURS = 3.0, 256, 4


@dataclass(frozen=True)
class StudentFitter(Fitter):
    """Starts from a Gaussian mixture of the rows that are not isolated.

    k-means would spend its centres on gross outliers, and EM does not win them back.
    """

    em: StudentEM
    gaussian_em: EM
    inliers: DataProfile
    isolated: ArrayRows | None

    def start(self, k: int) -> Any:
        em = replace(self.gaussian_em, floor=self.em.floor)
        start = find_start(em, self.inliers, k, self.method, None, self.rng)
        isolated = self.isolated
        if k > 1 and isolated and len(isolated) >= 2 * em.kind.rows_needed(isolated.n_columns):
            fewer = find_start(em, self.inliers, k - 1, self.method, None, self.rng)
            if self._inlier_bic(em, fewer) < self._inlier_bic(em, start):
                # The inliers have a component to spare, so the isolated rows may be a wide cluster.
                start = self._with_component_for(isolated, em, fewer)
        return self.em.from_gaussians(start)

    def _inlier_bic(self, em: EM, start: Components) -> float:
        fitter = Fitter(
            replace(em, max_iter=1), self.inliers, self.method, 1, self.rng, self.report
        )
        return fitter.bic(fitter.em.run(start, self.inliers.rows))

    def _with_component_for(self, rows: ArrayRows, em: EM, others: Components) -> Components:
        X = rows.X[rows.index].astype(np.float64)
        X = np.where(np.isnan(X), self.profile.means, X)
        share = rows.total_weight / self.profile.rows.total_weight
        whole = Partition(
            X, rows.share, np.zeros(len(X), dtype=np.intp), rows.indicators_of(rows.index)
        )
        wide = fit_partition(em, whole, 1, np.zeros(rows.n_columns), rows.n_jobs)
        gaussians = em.kind.build(
            np.append(others.weights * (1 - share), share),
            np.vstack([others.means, wide.means]),
            np.vstack([others.gaussians.covariances, wide.gaussians.covariances]),
        )
        if isinstance(others, MixedComponents):
            probabilities = np.vstack([others.probabilities, wide.probabilities])
            return MixedComponents(gaussians, probabilities, others.bounds)
        return gaussians


def split_inliers(profile: DataProfile) -> tuple[DataProfile, ArrayRows | None]:
    """Return the profile of a sample's rows that are not isolated, and the others if any."""
    rows = profile.sample(SAMPLE_ROWS)
    isolated, weight = _isolated(rows, profile), rows.share * profile.rows.total_weight

    # The start needs every column, so rows are not left out for having a rarely filled one.
    observed = ~np.isnan(rows.X[rows.index])
    isolated &= ~observed[:, 2 * observed[isolated].sum(axis=0) > observed.sum(axis=0)].any(axis=1)
    if not observed[~isolated].any(axis=0).all():
        return profile, None

    def part(kept: Mask) -> ArrayRows:
        return rows.part(rows.index[kept], weight[kept])

    return DataProfile(part(~isolated)), part(isolated) if isolated.any() else None


def _isolated(rows: ArrayRows, profile: DataProfile) -> Mask:
    """Return which rows lie in very sparse regions. They hold at most a quarter of the weight."""
    steps = (np.arange(REFERENCES) + 0.5) / REFERENCES
    references = rows.X[rows.index[np.unique(rows.share.cumsum().searchsorted(steps))]].astype(
        np.float64
    )
    if len(references) <= 2 * NEIGHBOURS or not rows.n_columns:
        return np.zeros(len(rows), dtype=bool)
    references = np.where(np.isnan(references).all(axis=0), profile.means, references)
    low, middle, high = np.nanquantile(references, [0.25, 0.5, 0.75], axis=0)
    references = np.where(np.isnan(references), middle, references)
    units = np.where(high > low, high - low, profile.units)
    units[profile.point_masses.categorical_columns] = np.inf  # a rare category is no outlier
    radius, references = np.empty(len(rows)), (references - low) / units
    for start in range(0, len(rows), REFERENCES):
        block = slice(start, start + REFERENCES)
        distances = _squared_distances((rows.X[rows.index[block]] - low) / units, references)
        distances.partition(NEIGHBOURS, axis=1)
        radius[block] = distances[:, NEIGHBOURS]
    usual = np.quantile(radius, 0.75, weights=rows.share, method="inverted_cdf")
    return radius > ISOLATION**2 * usual


def _squared_distances(points: Floats, references: Floats) -> Floats:
    """Return the distances over each point's observed cells."""
    has_gaps = np.isnan(points).any(axis=0)
    distances = cdist(points[:, ~has_gaps], references[:, ~has_gaps], "sqeuclidean")
    for j in np.flatnonzero(has_gaps):
        distances += np.fmax((points[:, [j]] - references[:, j]) ** 2, 0)
    return distances
