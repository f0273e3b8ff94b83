"""A whole fit: starts, repeated runs, and the choice of the number of components."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._checks import GivenStart
from ._covariance import CovarianceType
from ._em import EM, Run
from ._search import lowest_bic
from ._starts import find_start
from ._survey import Survey


def n_parameters(kind: CovarianceType, k: int, d: int) -> int:
    """Return the number of free parameters in a mixture."""
    return kind.n_parameters(k, d) + k * d + k - 1


@dataclass(frozen=True)
class Fitter:
    """Runs EM on the surveyed rows from ``n_init`` starts and keeps the best."""

    em: EM
    survey: Survey
    method: str
    given: GivenStart
    n_init: int
    rng: np.random.Generator
    report: Callable[[float], object]

    def fit(self, k: int) -> Run:
        """Return the best run with k components."""
        # Given means, or a single component, leave nothing to chance.
        n_init = self.n_init if self.given.means is None and k > 1 else 1
        return max((self._run(k) for _ in range(n_init)), key=self._merit)

    def search(self, most: int) -> tuple[Run, list[float]]:
        """Return the run whose component count has the lowest BIC, and each count's BIC."""
        return lowest_bic(self.fit, self._bic, most)

    def _run(self, k: int) -> Run:
        weights, means, covariances = self.given
        if weights is None or means is None or covariances is None:
            start = find_start(self.em, self.survey, k, self.method, means, self.rng)
            weights, means, covariances = self.given.over(start)
        start = self.em.kind.build(weights, means, covariances)
        return self.em.run(start, self.survey.rows, report=self.report)

    def _merit(self, run: Run) -> float:
        return self.em.merit(run, self.survey.rows.total_weight)

    def _bic(self, run: Run) -> float:
        n = self.survey.rows.total_weight
        size = n_parameters(self.em.kind, *run.mixture.means.shape)
        return size * math.log(n) - 2 * n * self._merit(run)
