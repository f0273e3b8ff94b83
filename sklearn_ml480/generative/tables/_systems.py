"""Choose which column each formula computes, by trying whole systems of formulas on new rows.

A relation holds in the data whichever column it is solved for, but not in draws. Rounding loses
information, so ``salary = 12 * pay`` does not give back ``pay = salary / 12``, and a difference of
two drawn numbers is never exactly 0. A local search finds the system that loses least.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import cycle, islice

import networkx as nx
import numpy as np

from ..._base.seeds import make_rng
from ..._base.types import Floats, Mask
from ._marginals import Marginal, from_grid, quantile, resolution, to_grid
from ._rules import Formula

# The rows of a trial, and how many formulas may be checked on them for one group of columns.
TRIAL_ROWS, MAX_CHECKS = 1024, 4000
# The share of draws that may be rejected to keep a point mass, or a formula that computes nothing.
MAX_REJECTED = 0.5
# A share of rows that may be exchanged, out of place, or past the rounding of a fitted formula.
NEGLIGIBLE_SHARE = 0.01


class SystemSearch:
    """Trials on rows made from ``cells``. ``point_masses`` returns a column's, if it has any."""

    def __init__(
        self, cells: Floats, marginals: list[Marginal], point_masses: Callable[[int], Floats]
    ) -> None:
        self.marginals, self.point_masses, self.rng = marginals, cache(point_masses), make_rng(0)
        self.real = cells[np.arange(TRIAL_ROWS) % len(cells)]
        self.jittered, self.shuffled = self.real.copy(), self.rng.permuted(self.real, axis=0)

    def run(self, formulas: list[Formula]) -> Iterator[Formula]:
        """Yield the formulas to compute, and then those that are left to rejection."""
        links = nx.Graph((each.target, j) for each in formulas for j in each.inputs)
        for columns in nx.connected_components(links):
            for j in sorted(columns):
                self._jitter(j)
            group = sorted((each for each in formulas if each.target in columns), key=_plainness)
            system = self._search(group)
            rows = self._computed(system, self.jittered)
            for formula in system:  # it may be exact only for the inputs seen
                if not formula.holds(rows, self.marginals).all():
                    formula.tolerance += resolution(self.marginals[formula.target]) / 2
            yield from system
            # Other rounded formulas follow from the plainest, or else hold only by luck.
            checked = _system(group) + [each for each in group if not each.is_rounded]
            rejected = np.zeros(TRIAL_ROWS, dtype=bool)
            for formula, broken in zip(checked, self._broken(checked, rows), strict=True):
                if rejected.mean() < (rejected | broken).mean() <= MAX_REJECTED:
                    rejected |= broken
                    yield replace(formula, computes=False, replaces_target=False)

    def _jitter(self, j: int) -> None:
        """Move a column far enough to round differently, but not so far as to leave the others."""
        marginal = self.marginals[j]
        spread = np.ptp(to_grid(quantile(np.array([0.1, 0.9]), marginal), marginal))
        steps = self.rng.normal(0, spread / 100 + 2 * (resolution(marginal) > 0), TRIAL_ROWS)
        moved = from_grid(to_grid(self.real[:, j], marginal) + steps, marginal)
        self.jittered[:, j] = moved.clip(*marginal["knots"][[0, -1]])

    def _search(self, group: list[Formula]) -> list[Formula]:
        """Give each formula in turn the first choice, and keep the change if it lowers the loss."""

        def is_lossy(formula: Formula) -> bool:
            used = {formula.target, *formula.inputs}
            forms = [other for other in group if {other.target, *other.inputs} == used]
            return self._loss([formula], forms)[0] > 0

        order = sorted(group, key=is_lossy)
        loss, n_failed = self._loss(system := _system(order), group), 0
        for formula in islice(cycle(order), MAX_CHECKS // len(group)):
            if (n_failed := n_failed + 1) > len(group):
                break
            if formula in system or (formula.is_rounded and not loss[0]):
                continue
            other = _system([formula, *system, *order])
            new = self._loss(other, group)
            if new < loss and (new[1:] < loss[1:] or new[0] < loss[0] - NEGLIGIBLE_SHARE):
                system, loss, n_failed = other, new, 0
        return system

    def _loss(self, system: list[Formula], group: list[Formula]) -> tuple[float, ...]:
        """Return what the draws would lose, and then the counts that break ties.

        Roundings fail too rarely to show in a trial. A difference of two drawn columns keeps its
        distribution less well than a sum does.
        """
        broken = self._broken(group, self._computed(system, self.jittered))
        if (loss := broken.any(axis=0).mean()) > MAX_REJECTED:
            loss += broken.mean()  # shows progress while most rows still break some formula
        for j in (each.target for each in system if len(each.terms) > 1):
            if len(masses := self.point_masses(j)):
                drawn = self._computed(system, self.shuffled)[:, j]
                is_lost = np.isin(drawn, masses).sum() < np.isin(self.real[:, j], masses).sum() / 2
                loss += MAX_REJECTED * is_lost
        n_rounded = sum(each.is_rounded for each in system)
        return loss, n_rounded, sum(map(_subtracts, system)), sum(map(_length, system))

    def _computed(self, system: list[Formula], rows: Floats) -> Floats:
        rows = rows.copy()
        for formula in system:
            formula.apply(rows, self.marginals, self.rng)
        return rows

    def _broken(self, group: list[Formula], rows: Floats) -> Mask:
        return np.array([~each.holds(rows, self.marginals) for each in group])


def _system(formulas: list[Formula]) -> list[Formula]:
    """Take each formula whose target is free and that closes no cycle, and sort inputs first."""
    chosen: dict[int, Formula] = {}
    graph = nx.empty_graph({j for f in formulas for j in (f.target, *f.inputs)}, nx.DiGraph)
    for each in formulas:
        if each.target not in chosen and nx.descendants(graph, each.target).isdisjoint(each.inputs):
            chosen[each.target] = each
            graph.add_edges_from((j, each.target) for j in each.inputs)
    return [chosen[j] for j in nx.topological_sort(graph) if j in chosen]


def _plainness(formula: Formula) -> tuple[int, ...]:
    """Prefer total = price * quantity to the same relation solved for another column."""
    divides = any(f[3] < 0 for _, factors in formula.terms for f in factors)
    rank = divides, len(formula.terms) > 1, _subtracts(formula), _length(formula), -formula.target
    return not formula.replaces_target, *rank


def _subtracts(formula: Formula) -> bool:
    return any(coefficient < 0 for coefficient, _ in formula.terms)


def _length(formula: Formula) -> int:
    return sum(
        min(len(f"{abs(x):.10g}") for x in (c, 1 / (c or 1))) + len(factors)
        for c, factors in formula.terms
    )
