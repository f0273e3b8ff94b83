"""Find the rules that hold in every row of a table, and choose how each is kept.

A rule's *evidence* is minus the log of the chance that it would hold in every row if its columns
were independent. It must outweigh the number of rules that were tried (Bonferroni's correction).
Each search screens its candidates on a few rows, and checks the survivors on all of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, permutations

import networkx as nx
import numpy as np
from scipy.special import ndtri

from ..._base.seeds import make_rng
from ..._base.types import Floats, Indices
from . import _marginals
from ._date_parts import date_part_lookups
from ._formulas import propose_formulas
from ._implications import SCREEN_ROWS, find_implications
from ._marginals import FEW_VALUES, Marginal, to_quantities
from ._rules import Formula, Lookup, Order, Rule, same
from ._systems import NEGLIGIBLE_SHARE, SystemSearch

# The chance that one search invents a rule in a table that has none.
FALSE_DISCOVERY = 1e-3
# The most rules of one kind that are kept.
MAX_RULES = 200
# A number that determines another column is drawn as a label if it has no more values than this.
MAX_KEY_LABELS = 100
# Its draws are moved to the keys seen, so at most this share of rows may hold a unique key.
MAX_LONE_KEYS = 0.2
# A column has point masses if they hold over this share of its rows.
NOTABLE_SHARE = 0.05


class RuleSearch:
    """The state of a search. The last ``n_given`` columns are never rewritten.

    ``cells`` are in a random order. Columns that are ``personal`` repeat in all of a person's
    rows, so a rule among them has only the evidence of the rows ``people``, one for each.
    """

    def __init__(
        self,
        cells: Floats,
        marginals: list[Marginal],
        n_given: int,
        personal: set[int],
        people: Indices,
    ) -> None:
        self.cells, self.marginals = np.asfortranarray(cells), marginals
        self.personal, self.people = personal, people
        self.n_free = len(marginals) - n_given
        self.counts = [np.unique(column, return_counts=True) for column in self.cells.T]
        self.varying = [j for j, (values, _) in enumerate(self.counts) if len(values) > 1]
        self.rules: list[Rule] = []
        self.graph = nx.empty_graph(len(marginals), nx.DiGraph)  # from inputs to targets
        self.computed: dict[int, Rule] = {}
        self.determined: set[tuple[int, int]] = set()  # the pairs that a lookup ties

    def run(self) -> list[Rule]:
        """Return the rules, in an order in which each one's inputs are final when it is kept."""
        self._add_date_parts()
        self._add_formulas()
        self._add_lookups()
        self._add_orders()
        self._add_implications()
        place = {j: k for k, j in enumerate(nx.lexicographical_topological_sort(self.graph))}
        return sorted(self.rules, key=lambda rule: place[rule.target])

    def _rows(self, *columns: int) -> Floats:
        return self.cells[self.people] if self.personal.issuperset(columns) else self.cells

    def _can_enforce(self, rule: Rule) -> bool:
        is_cyclic = any(nx.has_path(self.graph, rule.target, j) for j in rule.inputs)
        taken = self.computed.get(rule.target)
        is_free = taken is None or (isinstance(taken, Order) and not rule.computes)
        if isinstance(taken, Formula) and not taken.replaces_target:  # its gaps are still drawn
            is_free = rule.is_about_gaps
        return rule.target < self.n_free and is_free and not is_cyclic

    def _enforce(self, rule: Rule) -> None:
        rule.is_enforced = True
        self.graph.add_edges_from((j, rule.target) for j in rule.inputs)
        if rule.computes:
            self.computed[rule.target] = rule
        self.rules.append(rule)

    def _quantities(self) -> list[int]:
        return [j for j in self.varying if self.marginals[j].get("kind")]

    def _point_masses(self, j: int) -> Floats:
        """Return values that stand out from the grid around them, which arithmetic would blur."""
        values, counts = (part[~np.isnan(self.counts[j][0])] for part in self.counts[j])
        is_next = np.diff(_marginals.to_grid(values, self.marginals[j])) < 1.5
        is_next &= self.marginals[j]["decimals"] is not None
        around = np.maximum(np.append(counts[1:] * is_next, 0), np.append(0, counts[:-1] * is_next))
        is_mass = counts > 3 * around + 3
        return values[is_mass & (counts[is_mass].sum() > NOTABLE_SHARE * counts.sum())]

    # The weekday, month and so on of a date

    def _add_date_parts(self) -> None:
        few = [j for j in self.varying if len(self.counts[j][0]) <= len(self.cells) / 2]
        for key in self._quantities():
            marginal = self.marginals[key]
            # If nearly every date repeats, _add_lookups finds these rules, and any other lookup
            # too.
            if marginal["kind"] not in ("time", "zoned time") or self._repeats(self.counts[key][1]):
                continue
            for lookup, evidence in date_part_lookups(self.cells, marginal, key, few):
                evidence *= len(self._rows(key, lookup.target)) / len(self.cells)
                if evidence > _threshold(len(self.varying) ** 2) and self._can_enforce(lookup):
                    self._enforce(lookup)
                    self.determined |= {(key, lookup.target), (lookup.target, key)}

    # Sums and products

    def _add_formulas(self) -> None:
        columns = self._quantities()
        formulas = []
        for formula in propose_formulas(self.cells, self.marginals, columns):
            rows = self._rows(formula.target, *formula.inputs)
            value, actual = formula.value(rows, self.marginals), rows[:, formula.target]
            formula.replaces_target = bool((np.isnan(value) == np.isnan(actual)).all())
            known = np.isfinite(value + actual)
            shuffled = rows[np.flatnonzero(known)[:SCREEN_ROWS]]
            shuffled[:, formula.target] = np.roll(shuffled[:, formula.target], 1)
            chance = (formula.holds(shuffled, self.marginals).sum() + 1) / (len(shuffled) + 1)
            # Each fitted coefficient can make one row fit.
            evidence = -(known.sum() - len(formula.terms) - 1) * np.log(chance)
            evidence -= len(formula.inputs) * np.log(len(columns))
            if evidence > _threshold(len(columns)) and self._can_enforce(formula):
                formulas.append(formula)
        for rule in SystemSearch(self.cells, self.marginals, self._point_masses).run(formulas):
            if not rule.computes:
                self.rules.append(rule)
            elif self._can_enforce(rule):
                self._enforce(rule)

    # One column determines another

    def _add_lookups(self) -> None:
        # Finer keys come first, and of two that determine each other, the label.
        def precedence(j: int) -> tuple[int, bool, bool]:
            return -len(self.counts[j][0]), j < self.n_free, "knots" in self.marginals[j]

        few = [j for j in self.varying if len(self.counts[j][0]) <= len(self.cells) / 2]
        screen = self.cells[: max(64, SCREEN_ROWS * 64 // len(self.marginals))][:SCREEN_ROWS]
        n_values = np.array([len(self.counts[j][0]) for j in few])
        targets = np.nan_to_num(screen[:, few], nan=np.inf)
        others = []
        for key in sorted(self.varying, key=precedence) if few else []:
            order = screen[:, key].argsort()
            changes = targets[order[1:]] != targets[order[:-1]]
            is_tie = same(screen[order[1:], key], screen[order[:-1], key])
            is_tie &= screen[order[1:], key] != self.marginals[key].get("pool", np.nan)
            may_be_steps = (changes.sum(axis=0) < n_values) & (n_values <= FEW_VALUES)
            is_candidate = ~changes[is_tie].any(axis=0) & (may_be_steps | (key in few))
            for target in np.array(few)[is_candidate].tolist():
                if (
                    target != key
                    and (key, target) not in self.determined
                    and (lookup := self._lookup(key, target))
                ):
                    self.determined |= {(key, target), (target, key)}
                    if self._can_enforce(lookup):
                        self._enforce(lookup)
                    else:
                        others.append(replace(lookup, computes=False, replaces_target=False))
        # Any rule among columns that are all computed from one column holds by itself.
        families: dict[int, list[int]] = {}
        for j in self.varying:
            if len(roots := {j, *nx.ancestors(self.graph, j)} - self.computed.keys()) == 1:
                families.setdefault(roots.pop(), []).append(j)
        implied = {pair for family in families.values() for pair in permutations(family, 2)}
        for rule in others:
            if (rule.target, *rule.inputs) not in implied:
                self._add_constraint(rule.reversed())
        self.determined |= implied

    def _repeats(self, counts: Indices, lone_share: float = MAX_LONE_KEYS) -> bool:
        return bool(np.count_nonzero(counts == 1) <= lone_share * counts.sum())

    def _lookup(self, key: int, target: int) -> Lookup | None:
        rows = self._rows(key, target)
        keys, first, which, counts = np.unique(rows[:, key], True, True, True)
        values, pool = rows[first, target], self.marginals[key].get("pool", np.nan)
        if not (same(values[which], rows[:, target]) | (rows[:, key] == pool)).all():
            return None
        if free_keys := keys[keys == pool].tolist():
            keys, values, counts = (part[keys != pool] for part in (keys, values, counts))
            if len(keys) < 2 or same(values, values[:1]).all():
                return None
        _, level = np.unique(values, return_inverse=True)
        surprise = -np.log(np.bincount(level, counts) / counts.sum())[level]
        n_tried, n_levels = len(self.varying) ** 2, level.max() + 1
        starts = np.flatnonzero(np.append(True, level[1:] != level[:-1]))
        is_label = "labels" in self.marginals[key]
        if not is_label and len(starts) == n_levels <= len(keys) / 2:
            # The target is a step function, such as an age band, whose steps can be in any order.
            evidence = counts @ surprise - n_levels * np.log(n_levels)
            if evidence > _threshold(n_tried) and np.bincount(level, counts).min() > 1:
                starts = np.union1d(starts, np.flatnonzero(np.isnan(keys)))
                steps = Lookup(target, [key], keys[starts], values[starts], by_interval=True)
                return replace(steps, computes=True, replaces_target=True)
        # One point mass, or the gaps, says nothing of whether the other keys repeat.
        if not self._repeats(np.sort(counts)[:-1], 0.5 if is_label else MAX_LONE_KEYS):
            return None
        if np.dot(counts - 1, surprise) <= _threshold(n_tried):
            return None
        if not is_label and key in self.computed:  # it could take a value that is no key
            return None
        is_hint = not is_label and len(keys) > MAX_KEY_LABELS and n_levels <= FEW_VALUES
        lookup = Lookup(target, [key], keys, values, free_keys=free_keys, computes=True)
        return replace(lookup, replaces_target=not (is_hint or free_keys))

    # Inequalities

    def _add_orders(self) -> None:
        below = nx.DiGraph()
        for low, high in self._inequalities():
            if not (high in below and low in below and nx.has_path(below, high, low)):
                below.add_edge(low, high)
        # One that follows from two others is left out, unless a gap can break the chain.
        complete = {j for j in below if not self.marginals[j]["missing_share"]}
        for high in nx.lexicographical_topological_sort(below):
            lows = set(below.predecessors(high))
            lows -= {j for middle in lows & complete for j in below.predecessors(middle)}
            nearest = sorted(lows, key=lambda j: (-self._median(j), j))
            singles = [Order(high, [low]) for low in nearest]
            flipped = [Order(low, [high], -1) for low in nearest]
            for order in [Order(high, sorted(lows))] * (len(lows) > 1) + singles + flipped:
                if lows & {order.target, *order.inputs} and self._can_draw_as_distance(order):
                    self._enforce(replace(order, computes=True))
                    lows -= {order.target, *order.inputs}
            for low in sorted(lows):
                self._add_constraint(Order(high, [low]), Order(low, [high], -1))

    def _median(self, j: int) -> float:
        return float(np.nanmedian(to_quantities(self.cells[:, j], self.marginals[j])))

    def _add_constraint(self, *forms: Rule) -> None:
        """Enforce the first form of a rule whose target is free, or leave it to rejection."""
        if free := [form for form in forms if self._can_enforce(form)]:
            self._enforce(free[0])
        else:
            self.rules.append(forms[0])

    def _inequalities(self) -> Iterator[tuple[int, int]]:
        columns = np.array(self._quantities(), dtype=int)
        if len(columns) < 2:
            return
        kinds = np.array([self.marginals[j]["kind"] for j in columns])
        screen = np.column_stack(
            [to_quantities(self.cells[:SCREEN_ROWS, j], self.marginals[j]) for j in columns]
        )
        ranges = np.array(
            [to_quantities(self.marginals[j]["knots"][[0, -1]], self.marginals[j]) for j in columns]
        )
        low, high = np.nonzero((kinds[:, None] == kinds) & (ranges[:, [1]] > ranges[:, 0]))
        low, high = low[low != high], high[low != high]
        for row in screen:
            kept = ~(row[low] > row[high])
            low, high = low[kept], high[kept]
            if not len(low):
                return
        for i, j in zip(
            columns[low[: 10 * MAX_RULES]].tolist(), columns[high].tolist(), strict=False
        ):
            if self._follows_from_computing(i, j):
                continue
            rows = self._rows(i, j)
            a, b = (to_quantities(rows[:, k], self.marginals[k]) for k in (i, j))
            a, b = a[~np.isnan(a + b)], b[~np.isnan(a + b)]
            if len(a) and (a <= b).all():
                # The share of all pairings that keep the order: the k-th largest of a has its
                # choice among the b that are not below it, less the k that are taken.
                choices = len(b) - np.sort(b).searchsorted(np.sort(a)[::-1]) - np.arange(len(a))
                evidence = np.log(np.arange(len(a), 0, -1) / choices).sum()
                if evidence > _threshold(len(columns) ** 2):
                    yield i, j

    def _follows_from_computing(self, i: int, j: int) -> bool:
        """Tell whether other rules imply that column j is at least column i."""
        if (i, j) in self.determined:
            return True
        if not (i in self.computed or j in self.computed):
            return False
        # It does if it survives the shuffling of every column that is not computed.
        rows = self.cells[:SCREEN_ROWS]
        rng = make_rng(0)
        shuffled = rng.permuted(rows, axis=0)
        for k in nx.topological_sort(self.graph):
            if k in self.computed:
                self.computed[k].apply(shuffled, self.marginals, rng)
        return bool(Order(j, [i]).holds(shuffled, self.marginals).all())

    def _can_draw_as_distance(self, order: Order) -> bool:
        """Tell whether a model should draw the target's distance from its bound.

        A Gaussian copula stands in for the model. It must often break the rule when it draws the
        target, and give the target its own distribution when it draws the distance.
        """
        is_key = any(
            isinstance(r, Lookup) and r.inputs == [order.target] and not r.by_interval
            for r in self.computed.values()
        )
        if is_key or not self._can_enforce(replace(order, computes=True)):
            return False
        index = _marginals.to_grid(self.cells[:, order.target], self.marginals[order.target])
        distance, present = order.distance(self.cells, self.marginals), ~np.isnan(index)
        if not (distance[present] >= 0).all():  # also where every bound is missing
            return False
        index, distance = (x[present][: 4 * SCREEN_ROWS] for x in (order.sign * index, distance))
        bound = index - distance
        if np.mean(_copula_draw(index, bound) < bound - 1e-6) < NEGLIGIBLE_SHARE:
            return False
        drawn = np.sort(bound + _copula_draw(distance, bound))
        index = np.sort(index + 1e-6)
        shift = np.abs(drawn.searchsorted(index) - index.searchsorted(index, "right")).max()
        is_blurred = len(self._point_masses(order.target)) > 0 and np.mean(distance == 0) < 0.5
        return shift / len(index) < NEGLIGIBLE_SHARE + 0.7 / np.sqrt(len(index)) and not is_blurred

    # A label decides a gap or a value

    def _add_implications(self) -> None:
        is_pair = ~np.eye(len(self.marginals), dtype=bool)
        # What a lookup determines needs no second rule, and nor does a key under another name.
        for pair in self.determined:
            is_pair[pair] = False
        for j, rule in self.computed.items():
            if isinstance(rule, Lookup) and not rule.free_keys:
                is_pair[:, j] = False
                is_pair[j] &= len(self.counts[j][0]) < len(rule.keys) or rule.by_interval
        found = find_implications(
            self.cells, self.marginals, self.counts, is_pair, self._rows, _threshold
        )
        for implication in islice(found, MAX_RULES):
            self._add_constraint(implication, implication.contrapositive())


def _threshold(n_tried: int) -> float:
    """Return the evidence that a rule needs."""
    return float(np.log(n_tried / FALSE_DISCOVERY))


def _copula_draw(column: Floats, given: Floats) -> Floats:
    """Return a column's values, rearranged as a Gaussian copula would draw them given another."""
    rng = make_rng(0)  # ties are broken at random, as they are for a model
    ranks = (np.lexsort([rng.random(len(x)), x]).argsort() for x in (given, column))
    a, b = (ndtri((rank + 0.5) / len(rank)) for rank in ranks)
    slope = a @ b / max(a @ a, 1e-12)
    drawn = slope * a + np.roll(b - slope * a, 1)
    return np.sort(column)[drawn.argsort().argsort()]
