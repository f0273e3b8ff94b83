"""Categorical columns beside the Gaussians: within a component, each is independent of the rest.

With indicators z_il of the labels that row i holds, and none for a missing cell,

    E-step   r_ik is proportional to pi_k N(x_i | mu_k, Sigma_k) prod_l theta_kl ^ z_il
    M-step   theta_kl is proportional to a_l + sum_i w_i r_ik z_il, within each column

where a is a Dirichlet prior's pseudo-counts. The labels of all columns share one axis.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from .._base.blocks import row_blocks
from .._base.types import Floats, Indices
from ._em import EM, SufficientStatistics, responsibilities
from ._gaussians import Gaussians
from ._rows import AnyRows, ArrayRows, Chunk

# The prior is worth this many rows for each label of a column, in every component. It has to grow
# with the labels, or rare ones would hold their rows in the components where they started.
PRIOR_ROWS_PER_LABEL = 0.5


@dataclass
class MixedComponents:
    """Weighted components, each a density over the numbers times one for each category."""

    numeric: Any  # Gaussians, or t components
    probabilities: Floats  # (k, n_labels)
    bounds: Indices  # column j has the labels from bounds[j] up to bounds[j + 1]

    def __post_init__(self) -> None:
        self.weights, self.means = self.numeric.weights, self.numeric.means
        self.log_peaks, self.gaussians = self.numeric.log_peaks, self.numeric.gaussians

    @property
    def min_chunk_rows(self) -> int:
        """The chunk size at which the E-step costs more than adding up its statistics."""
        return max(self.numeric.min_chunk_rows, self.probabilities.shape[1])

    @property
    def by_column(self) -> list[Floats]:
        """The probabilities of each column's labels."""
        return [self.probabilities[:, start:stop] for start, stop in pairwise(self.bounds)]

    @cached_property
    def _log_probabilities(self) -> Floats:
        return np.log(np.maximum(self.probabilities.T, 1e-300), order="C")

    def with_numeric(self, numeric: Any) -> Self:
        """Return the same categorical distributions beside other weights and densities."""
        return replace(self, numeric=numeric)

    def log_joint(self, chunk: Chunk) -> Floats:
        """Return log(weight x probability of the observed cells), as (n_tiles, k, WIDTH)."""
        return self.add_labels(self.numeric.log_joint(chunk), chunk)

    def add_labels(self, joint: Floats, chunk: Chunk) -> Floats:
        """Add the labels' log-probabilities to the numbers' log joint densities, in place."""
        n_tiles, k, width = joint.shape
        of_labels = chunk.indicators @ self._log_probabilities
        joint += of_labels.reshape(n_tiles, width, k).transpose(0, 2, 1)
        return joint

    def fill_likeliest(self, codes: Floats, resp: Floats) -> Floats:
        """Replace each missing code by the likeliest, given the rows' responsibilities."""
        for column, probabilities in zip(codes.T, self.by_column, strict=True):
            missing = np.flatnonzero(np.isnan(column))
            for block in row_blocks(len(missing), probabilities.shape[1]):
                column[missing[block]] = (resp[missing[block]] @ probabilities).argmax(axis=1)
        return codes

    def draw_codes(self, components: Indices, rng: np.random.Generator) -> Floats:
        """Return a row of codes from each of the listed components."""
        codes = rng.random((len(components), len(self.bounds) - 1))
        for c in np.unique(components):
            rows = np.flatnonzero(components == c)
            for column, probabilities in zip(codes.T, self.by_column, strict=True):
                column[rows] = probabilities[c, :-1].cumsum().searchsorted(column[rows], "right")
        return codes


Components = Gaussians | MixedComponents


def label_counts(chunk: Chunk, resp: Floats) -> Floats:
    """Return sum_i w_i r_ik z_il, as (k, n_labels)."""
    return (chunk.indicators.T @ resp.transpose(0, 2, 1).reshape(-1, resp.shape[1])).T


def normalised(counts: Floats, bounds: Indices) -> Floats:
    """Return counts as shares of their column's total."""
    totals = np.add.reduceat(counts, bounds[:-1], axis=-1)
    return counts / totals.repeat(np.diff(bounds), axis=-1)


@dataclass(frozen=True, kw_only=True)
class MixedEM(EM):
    """EM for mixed components."""

    bounds: Indices
    prior: Floats  # (n_labels,) pseudo-counts, in rows
    n_rows: float  # that a unit of weight stands for

    @classmethod
    def beside(cls, em: EM, rows: ArrayRows, bounds: Indices, n_rows: float) -> Self:
        """Return ``em`` with a prior that shrinks each component to the overall frequencies."""
        counts, sizes = n_rows * (rows.share @ rows.indicators[rows.index]), np.diff(bounds)
        shares = normalised(np.where(counts > 0, counts, 0.5), bounds)  # a batch may lack a label
        prior = PRIOR_ROWS_PER_LABEL * sizes.repeat(sizes) * shares
        return cls(**vars(em), bounds=bounds, prior=prior, n_rows=n_rows)

    def e_step(
        self, mixture: MixedComponents, centres: Floats, chunk: Chunk
    ) -> SufficientStatistics:
        resp, _, log_likelihood = responsibilities(mixture.log_joint(chunk), chunk)
        count, first, second = mixture.numeric.moments(chunk, resp, centres)
        labels = label_counts(chunk, resp)
        return SufficientStatistics(centres, count, first, second, log_likelihood, labels)

    def components(self, numeric: Any, statistics: SufficientStatistics) -> MixedComponents:
        probabilities = normalised(statistics.labels + self.prior / self.n_rows, self.bounds)
        return MixedComponents(numeric, probabilities, self.bounds)

    def statistics_of(self, mixture: Any, count: Floats) -> SufficientStatistics:
        prior = self.prior / self.n_rows
        strength = PRIOR_ROWS_PER_LABEL * np.diff(self.bounds).repeat(np.diff(self.bounds))
        counts = mixture.probabilities * (count[:, None] + strength / self.n_rows) - prior
        return replace(super().statistics_of(mixture.gaussians, count), labels=counts.clip(min=0))

    def on_sample(self, n_rows: int) -> Self:
        return replace(self, n_rows=min(self.n_rows, n_rows))

    def bic_penalty(self, mixture: MixedComponents, rows: AnyRows) -> float:
        """Charge a column for differing between components no more than that gains.

        Sharing one distribution among the components would lose at most that gain. Otherwise a
        column of thousands of labels would forbid a second component, however clear the clusters.
        """
        n, counts = rows.total_weight, self.expect(mixture, rows, mixture.means).labels
        totals = counts.sum(axis=0)
        gains = xlogy(counts, mixture.probabilities).sum(axis=0)
        gains -= xlogy(totals, normalised(totals + 1e-300, self.bounds))
        gains = 2 * n * np.add.reduceat(gains, self.bounds[:-1]).clip(min=0)
        charges = (len(counts) - 1) * (np.diff(self.bounds) - 1) * np.log(n)
        return super().bic_penalty(mixture, rows) - float(np.maximum(charges - gains, 0).sum())

    def n_parameters(self, k: int, d: int) -> int:
        return super().n_parameters(k, d) + k * int(np.sum(np.diff(self.bounds) - 1))
