"""Which rows each member of a bag learns from, and how their outputs are randomised."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._base.errors import refuse_oversized
from ..._base.types import Array
from ..._data.copies import DuplicateGroups
from ..._data.labels import class_factors

# The most memory that writing weights out as repeated rows may take.
MAX_COPY_BYTES = 4 * 2**30
# Heavy rows are split into folds, and each fold is left out of some extra bags.
N_HEAVY_FOLDS, BAGS_PER_FOLD = 3, 4
# The purposes of a member's random streams.
COUNTS, ORDER, OUT_OF_BAG = range(3)

State = dict[str, Any]  # of a bit generator


class SamplingPool(NamedTuple):
    """The *entries* that bags are drawn from: one or more for each group of duplicate rows.

    A group's count is shared evenly among its entries, so a weighted row and a repeated row give
    the same pool.
    """

    rows: Array  # each entry's position in X
    weight: Array
    group: Array  # for each entry
    group_of_row: Array  # for each row of X
    share_of_row: Array  # the chance that a draw of its group is a draw of this row


def make_pool(X: Any, groups: DuplicateGroups, weight: Array, max_copies: float) -> SamplingPool:
    """Give each group one entry for each observation, up to ``max_copies``."""
    of_row, first, count, recurs = groups.of_row, groups.first, groups.counts, groups.recurs
    whole = np.maximum(np.floor(count * (1 + 1e-9)), count > 0)
    copies = np.minimum(whole, max_copies)
    refuse_copies(X, copies.sum())
    group = np.repeat(np.arange(len(count)), copies.astype(np.intp))
    share = np.divide(weight, groups.totals[of_row], out=np.zeros(len(weight)), where=weight > 0)
    # The copies of one observation are in or out of a bag together.
    observations = np.maximum(count * recurs, 1)[of_row]
    share = np.maximum(share, (weight > 0) / observations)
    return SamplingPool(first[group], count[group] / copies[group], group, of_row, share)


def refuse_copies(X: Any, n_rows: float) -> None:
    """Refuse to write X out as ``n_rows`` rows if the added ones take too much memory."""
    cells = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]
    refuse_oversized(
        "Repeating the rows",
        8 * (cells + 8) * (n_rows - X.shape[0]),
        MAX_COPY_BYTES,
        "Whole weights count as copies of a row: divide them by their mean, or lower max_samples.",
    )


def resolve_count(wanted: float | None, available: float) -> int:
    """Return a count given as itself, as a share of ``available``, or as None for all."""
    if wanted is None:
        return round(available)
    if isinstance(wanted, int | np.integer):
        return int(wanted)
    return max(1, int(wanted * available * (1 + 1e-12)))


def weigh_classes(class_weight: Any, classes: list[Array], codes: Array, weight: Array) -> Array:
    """Return the weights times the factor of each entry's class in each output."""
    wanted = [class_weight] * len(classes) if isinstance(class_weight, str) else class_weight
    wanted = [wanted] if isinstance(wanted, dict) else wanted
    kind = str if isinstance(class_weight, str) else dict
    if len(wanted) != len(classes) or not all(isinstance(item, kind) for item in wanted):
        raise ValueError(f"class_weight needs one dict for each of y's {len(classes)} outputs.")
    product = weight.copy()
    for rule, names, column in zip(wanted, classes, codes.T, strict=True):
        product *= class_factors(rule, names, np.bincount(column, weight, len(names)))[column]
    if not 0 < product.sum() < np.inf:
        raise ValueError(f"With class_weight, the weights add up to {product.sum():g}.")
    return product


def bootstrap(weight: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Return how often each entry comes up in draws with replacement, by weight."""
    return rng.multinomial(n_draws, weight / weight.sum()).astype(np.float64)


def subsample(weight: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Return the weights of entries drawn evenly without replacement, and 0 for the rest."""
    return np.where(rng.permutation(len(weight)) < n_draws, weight, 0.0)


def repeat_entries(counts: Array, rng: np.random.Generator) -> Array:
    """Return each entry as often as its count says, a fraction being rounded at random."""
    whole = np.floor(counts + 1e-9)
    if (fraction := counts - whole).max() > 1e-9:
        whole += rng.random(len(counts)) < fraction
    return np.repeat(np.arange(len(counts)), whole.astype(np.intp))


def shuffled_bag(group: Array, counts: Array, weighted: bool, rng: np.random.Generator) -> Array:
    """Return the entries that a member is shown: once each if ``weighted``, or else repeated.

    They are in random order, with the copies of a row side by side. A member that cuts its rows
    into folds must find them neither sorted nor in two folds at once.
    """
    entries = np.flatnonzero(counts) if weighted else repeat_entries(counts, rng)
    groups, which = np.unique(group[entries], return_inverse=True)
    return entries[np.argsort(rng.permutation(len(groups))[which], kind="stable")]


def stream(state: State, purpose: int) -> np.random.Generator:
    """Return one of the independent generators that follow from a member's random state."""
    bits = np.random.PCG64(0)
    bits.state = state  # type: ignore[assignment]
    return np.random.Generator(bits.jumped(purpose) if purpose else bits)


class Draws(NamedTuple):
    """What a fit keeps to draw its members' bags again, which is far smaller than the bags.

    An array whose values are all equal is kept as one of them.
    """

    group_of_row: Array  # -1 for a row of no weight
    copies: Array  # each group's number of entries
    weight: Array  # for each entry
    n_draws: int
    replace: bool
    weighted: bool  # whether the members take their counts as weights
    states: list[State]  # each member's generator, before it drew its rows

    @classmethod
    def of(cls, pool: SamplingPool, weight: Array, *fields: Any) -> "Draws":
        group_of_row = np.where(pool.share_of_row > 0, pool.group_of_row, -1).astype(np.int32)
        copies, weight = (
            a if np.ptp(a) else a[:1].copy() for a in (np.bincount(pool.group), weight)
        )
        return cls(group_of_row, copies, weight, *fields)

    @property
    def group(self) -> Array:
        """The group of each entry."""
        return np.arange(self.group_of_row.max() + 1).repeat(self.copies)

    def counts(self) -> Iterator[Array]:
        """Yield how often each member drew each entry."""
        draw = bootstrap if self.replace else subsample
        weight = np.resize(self.weight, len(self.group))
        return (draw(weight, self.n_draws, stream(state, COUNTS)) for state in self.states)

    def samples(self) -> Iterator[Array]:
        """Yield the rows of X that each member drew. A group's draws are shared among its rows."""
        group, rows = self.group, np.argsort(self.group_of_row, kind="stable").astype(np.int32)
        sizes = np.bincount(self.group_of_row + 1)
        starts, sizes = sizes.cumsum(), sizes[1:]
        for counts, state in zip(self.counts(), self.states, strict=True):
            n_bytes, rng = 4 * counts.sum() * len(self.states), stream(state, ORDER)
            refuse_oversized("estimators_samples_", n_bytes, MAX_COPY_BYTES, "Lower max_samples.")
            entries = shuffled_bag(group, counts, self.weighted, rng)
            if self.weighted:
                entries = entries.repeat(np.maximum(counts[entries].round(), 1).astype(np.intp))
            drawn = group[entries]
            # A group's draws are side by side, so consecutive numbers deal them out evenly.
            turn = rng.integers(sizes[drawn]) if self.replace else np.arange(len(drawn))
            yield rows[starts[drawn] + turn % sizes[drawn]]


def out_of_bag_rows(pool: SamplingPool, counts: Array, rng: np.random.Generator) -> Array:
    """Return the rows of X that a bootstrap missed.

    Drawing a group puts all its rows in the bag. If its rows are independent observations that
    happen to coincide, it puts only one of them there.
    """
    draws = np.bincount(pool.group, counts, minlength=len(pool.group_of_row))
    missed = (1 - pool.share_of_row) ** draws[pool.group_of_row]
    return np.flatnonzero(rng.random(len(missed)) < missed)


def without_heavy_groups(
    pool: SamplingPool, weight: Array, unscored: Array, rng: np.random.Generator
) -> list[Array]:
    """Return weights for extra bags, which take turns to leave out the heavy ``unscored`` rows.

    A row that weighs as much as five is missed by under 1% of bootstraps, and not by 37%.
    """
    counts = np.bincount(pool.group, pool.weight, minlength=len(unscored))[pool.group_of_row]
    heavy = np.unique(pool.group_of_row[unscored & (counts * pool.share_of_row > 1.5)])
    folds = np.array_split(rng.permutation(heavy), N_HEAVY_FOLDS)
    weights = [weight * ~np.isin(pool.group, fold) for fold in folds if len(fold)]
    return [rest for rest in weights if rest.any()] * BAGS_PER_FOLD


def flip_labels(
    codes: Array, n_classes: list[int], probability: float, rng: np.random.Generator
) -> Array:
    """Move each label, with some probability, to one of the other classes of its column."""
    steps = rng.integers(1, np.maximum(n_classes, 2), size=codes.shape)
    return (codes + steps * (rng.random(codes.shape) < probability)) % n_classes
