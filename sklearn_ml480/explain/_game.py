"""Shapley values of the game v(S) = mean over b of f(x on the columns S, b on the others).

They are the weighted mean of the values against each background row b, where the players are only
the k columns in which b differs from x. Each b is solved in one of two ways:

    enumeration     phi_j = sum over S without j of (v(S + j) - v(S)) / (k C(k - 1, |S|))
    sampling        phi_j = mean over permutations, each with its reverse, of
                            v(the players before j, and j) - v(the players before j)
A coalition S is evaluated as a hybrid row, with x's cells on S and b's elsewhere. Cells here are
unsigned integers (see ``_hybrid_rows``). A ``Game`` never calls the model: it yields jobs, so that
``_batches`` can fill each call of the model with the rows of many games.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._kernels.jit import kernel
from ._allocation import Budget, allocate
from ._permutations import herded_permutations, longest_block
from ._standard_errors import ContributionMoments, background_variance, permutation_variance

# Bounds the memory that one job holds for its outputs and permutations.
JOB_ROWS = 2**16


class Background(NamedTuple):
    """Distinct rows, their weights, which add up to 1, and the model's outputs for each."""

    cells: Array
    weight: Array
    outputs: Array


class ShapleyEstimate(NamedTuple):
    values: Array
    standard_errors: Array
    n_evaluations: int


class Job(NamedTuple):
    """Hybrid rows to evaluate, with room for one ``column`` of the model's outputs.

    ``write(out, first)`` fills ``out`` with the rows from ``first`` on. ``collect(outputs)`` is
    called once, when all have been evaluated.
    """

    outputs: Array
    column: int
    write: Callable[[Array, int], None]
    collect: Callable[[Array], None]


class Game:
    """The row ``x``, for which the model gives ``output``, against the background."""

    def __init__(
        self,
        x: Array,
        output: float,
        column: int,
        background: Background,
        budget: Budget,
        seed: int,
    ) -> None:
        self._x, self._output, self._column, self._cells = x, output, column, background.cells
        self._baselines = background.outputs[:, column]
        self._total = background.weight @ (output - self._baselines)
        self._rng = np.random.default_rng(seed)
        n_players = _count_differences(background.cells, x)
        self._allocation = allocate(
            n_players, background.weight, self._baselines, budget, self._rng
        )
        self._n_players = n_players[self._allocation.rows]
        self._moments = ContributionMoments.zeros(len(self._n_players), len(x))
        # For each background row, the variance of its mean over that of one permutation.
        self._variance_ratio = np.zeros(len(self._n_players))
        self._n_evaluations = 0
        self.n_cells = self._moments.means.size + len(n_players)

    def jobs(self) -> Iterator[Job]:
        """Yield the work, for background rows with the same number of players at a time."""
        n_players, sampled = self._n_players, self._allocation.n_permutations > 0
        for k in np.unique(n_players[~sampled & (n_players > 0)]).tolist():
            yield from self._enumerate(np.flatnonzero(~sampled & (n_players == k)), k)
        for k in np.unique(n_players[sampled]).tolist():
            yield from self._sample(np.flatnonzero(sampled & (n_players == k)), k)

    def estimate(self) -> ShapleyEstimate:
        """Return the values, once every job is done."""
        allocation, means = self._allocation, self._moments.means
        values = allocation.weight @ means
        variance = permutation_variance(allocation, self._moments, self._variance_ratio)
        if len(allocation.rows) < len(self._cells) or (allocation.inclusion < 1).any():
            # The sum of the values is known for the whole background: a control variate.
            correction = (self._total - values.sum()) * _slopes_on_sum(means, allocation.weight)
            values = values + correction
            # The slopes may give the correction to the wrong columns, so it counts as error too.
            variance += background_variance(allocation, means) + correction**2
        return ShapleyEstimate(values, np.sqrt(variance), self._n_evaluations)

    def _enumerate(self, slots: Array, k: int) -> Iterator[Job]:
        """Yield every coalition, for the background rows at these slots of the allocation."""
        rows, means = self._allocation.rows[slots], self._moments.means
        players, baselines = _list_differences(self._cells, rows, self._x, k), self._baselines[rows]
        # The empty and the full coalition need no evaluation.
        means[slots[:, None], players] = ((self._output - baselines) / k)[:, None]
        weights = np.array([1 / (k * math.comb(k - 1, size)) for size in range(k)])
        n_rows = len(slots) * (2**k - 2)
        for offset in range(0, n_rows, JOB_ROWS):
            write = partial(_write_coalitions, offset, players, rows, self._x, self._cells)
            collect = partial(_add_coalitions, means, slots, players, baselines, weights, offset)
            yield self._job(min(JOB_ROWS, n_rows - offset), write, collect)

    def _sample(self, slots: Array, k: int) -> Iterator[Job]:
        """Yield the permutations' prefixes, for the background rows at these slots.

        A row's permutations come in blocks. Each block is the same herded sequence under a random
        relabelling of the players, which makes every permutation uniform and the mean unbiased.
        """
        counts = self._allocation.n_permutations
        n_blocks = -(-counts // longest_block(k))
        position, nth = _repeat_positions(n_blocks[slots])
        block_slots = slots[position]
        lengths = (counts[block_slots] + nth) // n_blocks[block_slots]
        herded = herded_permutations(k, int(lengths.max()))
        ratios = herded.variance_ratio[lengths - 1] * (lengths / counts[block_slots]) ** 2
        self._variance_ratio += np.bincount(block_slots, ratios, len(counts))

        blocks_per_job = max(1, JOB_ROWS // (2 * k * int(lengths.max())))
        for start in range(0, len(block_slots), blocks_per_job):
            part = slice(start, start + blocks_per_job)
            rows = self._allocation.rows[block_slots[part]]
            labels = self._rng.permuted(_list_differences(self._cells, rows, self._x, k), axis=1)
            block, nth = _repeat_positions(lengths[part])
            permutations = _relabel(herded.permutations, nth, labels, block)
            write = partial(_write_prefixes, permutations, rows[block], self._x, self._cells)
            ends = self._baselines[rows[block]], self._output
            collect = partial(
                _add_contributions, *self._moments, block_slots[part][block], permutations, *ends
            )
            yield self._job(len(permutations) * 2 * (k - 1), write, collect)

    def _job(self, n_rows: int, write: Callable[..., None], collect: Callable[..., None]) -> Job:
        self._n_evaluations += n_rows
        return Job(np.empty(n_rows), self._column, write, collect)


def _slopes_on_sum(means: Array, weight: Array) -> Array:
    """Return each column's regression slope on the sum of the columns. The slopes add up to 1."""
    centred = means - weight @ means
    covariance = (weight * centred.sum(axis=1)) @ centred
    if covariance.sum() > 1e-12 * (weight @ means**2).sum():
        return covariance / covariance.sum()
    # The sum does not vary, so share by the size of the values.
    size = weight @ np.abs(means)
    return size / size.sum() if size.any() else np.full(len(size), 1 / len(size))


def _repeat_positions(counts: Array) -> tuple[Array, Array]:
    """Return each position repeated ``counts`` times, and the number of each repeat."""
    positions = np.repeat(np.arange(len(counts)), counts)
    return positions, np.arange(len(positions)) - (np.cumsum(counts) - counts)[positions]


@kernel()
def _count_differences(cells: Array, x: Array) -> Array:
    """Return ``(cells != x).sum(axis=1)``."""
    counts = np.zeros(len(cells), np.int64)
    for row in range(len(cells)):
        for j in range(len(x)):
            counts[row] += cells[row, j] != x[j]
    return counts


@kernel()
def _list_differences(cells: Array, rows: Array, x: Array, k: int) -> Array:
    """Return ``np.nonzero(cells[rows] != x)[1].reshape(-1, k)``."""
    players = np.empty((len(rows), k), np.int64)
    for i in range(len(rows)):
        found = 0
        for j in range(len(x)):
            if cells[rows[i], j] != x[j]:
                players[i, found] = j
                found += 1
    return players


@kernel()
def _relabel(herded: Array, nth: Array, labels: Array, block: Array) -> Array:
    """Return ``labels[block[:, None], herded[nth]]``."""
    permutations = np.empty((len(nth), herded.shape[1]), np.int64)
    for t in range(len(nth)):
        for place in range(herded.shape[1]):
            permutations[t, place] = labels[block[t], herded[nth[t], place]]
    return permutations


@kernel()
def _write_coalitions(
    offset: int, players: Array, rows: Array, x: Array, cells: Array, out: Array, first: int
) -> None:
    """Write the coalitions 1 to 2^k - 2, read as bits, of one background row after another."""
    k = players.shape[1]
    for at in range(len(out)):
        i, coalition = divmod(offset + first + at, 2**k - 2)
        b = cells[rows[i]]
        for j in range(len(x)):
            out[at, j] = b[j]
        for bit in range(k):
            if (coalition + 1) >> bit & 1:
                out[at, players[i, bit]] = x[players[i, bit]]


@kernel()
def _add_coalitions(
    means: Array,
    slots: Array,
    players: Array,
    baselines: Array,
    weights: Array,
    offset: int,
    outputs: Array,
) -> None:
    """Give each member of S v(S) weights[|S| - 1], and each other player -v(S) weights[|S|]."""
    k = players.shape[1]
    for at in range(len(outputs)):
        i, coalition = divmod(offset + at, 2**k - 2)
        size = 0
        for bit in range(k):
            size += (coalition + 1) >> bit & 1
        value = outputs[at] - baselines[i]
        inside, outside = value * weights[size - 1], -value * weights[size]
        for bit in range(k):
            means[slots[i], players[i, bit]] += inside if (coalition + 1) >> bit & 1 else outside


@kernel()
def _write_prefixes(
    permutations: Array, rows: Array, x: Array, cells: Array, out: Array, first: int
) -> None:
    """For each permutation, turn b into x one cell at a time, and then x into b.

    The second pass visits the coalitions of the reversed permutation. b and x themselves are left
    out. Neighbouring rows differ in one cell, which also suits the branch prediction of trees.
    """
    n_steps, at, hybrid = permutations.shape[1] - 1, 0, x.copy()
    n_passes, skipped = divmod(first, n_steps)
    while at < len(out):
        t, is_reversed = divmod(n_passes, 2)
        b = rows[t]
        for j in range(len(x)):
            hybrid[j] = x[j] if is_reversed else cells[b, j]
        for step in range(min(n_steps, skipped + len(out) - at)):
            player = permutations[t, step]
            hybrid[player] = cells[b, player] if is_reversed else x[player]
            if step >= skipped:
                for j in range(len(x)):
                    out[at, j] = hybrid[j]
                at += 1
        n_passes, skipped = n_passes + 1, 0


@kernel()
def _add_contributions(
    counts: Array,
    means: Array,
    squares: Array,
    gaps: Array,
    slots: Array,
    permutations: Array,
    baselines: Array,
    output: float,
    outputs: Array,
) -> None:
    """Add each permutation's contributions to its background row's moments, by Welford's update."""
    n_steps = permutations.shape[1] - 1
    for t in range(len(permutations)):
        rising, falling, at, slot = baselines[t], output, 2 * n_steps * t, slots[t]
        counts[slot] += 1
        rate = 1 / counts[slot]
        for step in range(n_steps + 1):
            next_rising = outputs[at + step] if step < n_steps else output
            next_falling = outputs[at + n_steps + step] if step < n_steps else baselines[t]
            forward, reverse = next_rising - rising, falling - next_falling
            player = permutations[t, step]
            deviation = (forward + reverse) / 2 - means[slot, player]
            means[slot, player] += deviation * rate
            squares[slot, player] += deviation**2 * (1 - rate)
            gaps[slot, player] += (forward - reverse) ** 2
            rising, falling = next_rising, next_falling
