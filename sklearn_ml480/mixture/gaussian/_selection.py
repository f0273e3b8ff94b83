"""The choice of GMMEM's starts, and of its number of components."""

from collections.abc import Callable
from dataclasses import dataclass

from sklearn.exceptions import ConvergenceWarning

from ..._base.errors import warn
from .._categoricals import Components
from .._covariance import CovarianceType
from .._em import Run
from .._fitting import Fitter, T, first_minimum
from .._rows import AnyRows
from .._starts import find_start
from ._arguments import UserStart

# BIC is not monotone on either side of its minimum, so the search looks this many counts ahead.
PATIENCE = 4


@dataclass(frozen=True)
class GaussianFitter(Fitter):
    """Starts from whatever the user has fixed, and can search for the number of components."""

    given: UserStart

    def best_run(self, k: int) -> Run:
        # Given means leave nothing to chance.
        return super().best_run(k) if self.given.means is None else self._run(k)

    def start(self, k: int) -> Components:
        weights, means, covariances = self.given
        is_whole = weights is not None and means is not None and covariances is not None
        if is_whole and self.profile.rows.indicators is None:
            return self.em.kind.build(*self.given)  # type: ignore[arg-type]
        found = find_start(self.em, self.profile, k, self.method, means, self.rng)
        weights = found.weights if weights is None else weights
        means = found.means if means is None else means
        covariances = found.gaussians.covariances if covariances is None else covariances
        return found.with_numeric(self.em.kind.build(weights, means, covariances))

    def choose(self, k: int | str, max_components: int) -> tuple[Run, list[float] | None]:
        """Return the best run with k components. For "auto", the BIC of each count follows."""
        n_distinct = self.profile.n_distinct
        if not isinstance(k, str):
            if n_distinct < k:
                warn(
                    f"X has only {n_distinct} distinct rows, so some components coincide.",
                    ConvergenceWarning,
                )
            return self.fit(k), None
        most = most_components(self.em.kind, self.profile.rows, min(max_components, n_distinct))
        run, criteria = self._search_beside_unrelated(most) or self._search(most)
        if len(run.mixture.weights) == most < n_distinct:
            warn(
                f"BIC was lowest at max_components={most}. Raise it."
                if most == max_components
                else f"X has too few rows to try more than {most} components of this "
                "covariance_type. Use a simpler one, or fewer columns.",
                ConvergenceWarning,
            )
        return run, criteria

    def _search_beside_unrelated(self, most: int) -> tuple[Run, list[float]] | None:
        """Count the clusters that the other columns have, unless they have none."""
        if shared := self._with_unrelated_shared():
            run, criteria = shared._search(most)
            if (k := len(run.mixture.weights)) > 1:
                return self._shared_if_better(run, self.best_run(k)), criteria
        return None

    def _search(self, most: int) -> tuple[Run, list[float]]:
        best, criteria = lowest_bic(self.best_run, self.bic, most)
        # A spare component makes up for a poor start, so the count below gets a second try.
        while (k := len(best.mixture.weights) - 1) > 1:
            run = self.best_run(k)
            criteria[k - 1] = min(criteria[k - 1], self.bic(run))
            if criteria[k - 1] >= criteria[k]:
                break
            best = run
        return best, criteria


def lowest_bic(
    fit: Callable[[int], T], bic: Callable[[T], float], max_components: int
) -> tuple[T, list[float]]:
    """Fit 1, 2, ... components until ``PATIENCE`` counts in a row bring no lower criterion.

    Return the best fit, and the criterion of each count tried.
    """
    return first_minimum(map(fit, range(1, max_components + 1)), bic, PATIENCE)


def most_components(kind: CovarianceType, rows: AnyRows, limit: int) -> int:
    """Return the largest count to try. Singular covariances would make BIC meaningless."""
    return max(1, min(limit, len(rows), int(rows.total_weight / kind.rows_needed(rows.n_columns))))


def check_search(rows: AnyRows, has_start: bool) -> None:
    """Refuse what a search for the count cannot work with."""
    if has_start:
        raise ValueError(
            'n_components="auto" cannot be used with weights_init, means_init, '
            "precisions_init or max_iter=0."
        )
    if rows.total_weight < min(2, len(rows)):
        raise ValueError(
            f"sample_weight sums to {rows.total_weight:g}, but BIC reads weights as "
            'counts of rows. Scale them to sum to the row count for n_components="auto".'
        )
