"""A whole fit: EM from several starts, and the choice among the results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from ._em import EM, Mixture, Run, mean_log_likelihood
from ._floor import (
    on_grid,
    restore_floor,
    sharing,
    snap_to_grid_values,
    without_grid_floor,
)
from ._profile import DataProfile
from ._starts import MIN_GAIN, best_of, find_start, selection_score

T = TypeVar("T")


@dataclass(frozen=True)
class Fitter:
    """Runs EM from ``n_init`` starts and keeps the best. A variant overrides ``start``."""

    em: EM
    profile: DataProfile
    method: str  # a key of STARTS
    n_init: int
    rng: np.random.Generator
    report: Callable[[float], object]

    def fit(self, k: int) -> Run:
        """Return the best fit with k components."""
        free, shared = self.best_run(k), self._with_unrelated_shared() if k > 1 else None
        return self._shared_if_better(shared.best_run(k), free) if shared else free

    def best_run(self, k: int) -> Run:
        """Return the best of ``n_init`` runs with k components."""
        if self.n_init == 1 or k == 1:
            return self._run(k)
        runs = (self._run(k) for _ in range(self.n_init))
        return best_of(self.em, runs, self.profile.rows, self.profile)

    def start(self, k: int) -> Mixture:
        """Return the mixture from which one run begins."""
        return find_start(self.em, self.profile, k, self.method, None, self.rng)

    def bic(self, run: Run) -> float:
        """Return the criterion, with the selection score in place of the log-likelihood."""
        rows = self.profile.rows
        penalty = self.em.bic_penalty(run.mixture, rows)
        return penalty - 2 * rows.total_weight * self._selection_score(run)

    def _run(self, k: int) -> Run:
        em, profile = self.em, self.profile
        if em.floor.automatic and em.max_iter and profile.n_distinct <= k:
            # Each distinct row is a component, which the grid's floor would merge with the next.
            lowered = without_grid_floor(em, on_grid(profile))
            run = lowered.run(replace(self, em=lowered).start(k), profile.rows, report=self.report)
            return run._replace(mixture=restore_floor(em, run.mixture, profile.rows))
        run = em.run(self.start(k), profile.rows, report=self.report)
        return snap_to_grid_values(em, run, profile)

    def _with_unrelated_shared(self) -> Self | None:
        """Return a fitter whose components cannot differ in the unrelated columns, if any.

        Fitting a mostly-zero amount's own shape gains more than most clusters do. However well it
        starts, EM drifts from the clusters on to the zeros, or on to the tail.
        """
        em, profile = self.em, self.profile
        if not (em.floor.automatic and em.max_iter and em.kind.is_anisotropic):
            return None
        columns = profile.point_masses.unrelated
        return replace(self, em=sharing(em, columns, profile)) if columns else None

    def _shared_if_better(self, shared: Run, free: Run) -> Run:
        """Compare two runs by the likelihood of the other columns, given the unrelated ones.

        A column's own shape then counts for nothing, and any relation to the rest counts in full.
        """
        rows, found = self.profile.rows, self.profile.point_masses
        given = np.isin(np.arange(rows.n_columns), found.unrelated)
        others = replace(found, spikes=[spike for spike in found.spikes if not given[spike.column]])

        def score(run: Run) -> float:
            run = run._replace(log_likelihoods=[mean_log_likelihood(run.mixture, rows)])
            joint = selection_score(self.em, run, rows, rows.total_weight, others)
            return joint - mean_log_likelihood(run.mixture.numeric, rows, given)

        # Components that are fitted to noise gain a little on each column.
        noise_gain = MIN_GAIN * rows.n_columns * (len(free.mixture.weights) - 1)
        if (score(shared) - score(free)) * self.profile.n_distinct > noise_gain:
            return shared._replace(floor=sharing(self.em, found.unrelated, self.profile).floor)
        return free

    def _selection_score(self, run: Run) -> float:
        rows = self.profile.rows
        return selection_score(self.em, run, rows, rows.total_weight, self.profile.point_masses)


def first_minimum(
    candidates: Iterable[T], cost: Callable[[T], float], patience: int, min_gain: float = 0.0
) -> tuple[T, list[float]]:
    """Take candidates until ``patience`` in a row bring no gain. Return the best, and all costs.

    A gain counts if it exceeds ``min_gain``, as a share of a positive cost.
    """
    costs: list[float] = []
    at_best = 0
    for i, candidate in enumerate(candidates):
        costs.append(cost(candidate))
        if not i or costs[i] < costs[at_best] * (1 - min_gain):
            best, at_best = candidate, i
        if i - at_best == patience:
            break
    return best, costs
