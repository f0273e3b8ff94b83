"""Weighted k-means on a sample of rows, with distances taken over the observed cells."""

import math

import numpy as np

from .._kernels.jit import kernel
from ._lanes import WIDTH, Floats, fill_nan, lane_sum, load, splat, store, where_less
from ._rows import Index, tile_weights, to_tiles

MAX_ITER = 50
# Lloyd's iterations stop at a relative gain below this; EM does the rest.
TOLERANCE = 1e-3


class Points:
    """Centred, weighted points. A missing coordinate of a new centre starts at zero."""

    def __init__(self, points: Floats, weight: Floats) -> None:
        self.points = points
        self.tiles = to_tiles(points, np.arange(len(points)))
        self.weight = tile_weights(weight)

    def seeds(self, k: int, rng: np.random.Generator) -> Floats:
        """Return centres by greedy k-means++."""
        centres = np.empty((k, self.points.shape[1]))
        uniforms = rng.random((k, 2 + 2 * int(math.log2(k))))
        _seed(self.tiles, self.weight, uniforms, np.empty((4, *self.weight.shape)), centres)
        return centres

    def cluster(self, centres: Floats, max_iter: int = MAX_ITER) -> Index:
        """Run Lloyd's iterations from the centres, which move in place; return the labels."""
        labels = np.empty(self.weight.shape)
        _lloyd(self.tiles, self.weight, max_iter, np.empty((2, *centres.shape)), centres, labels)
        return labels.ravel()[: len(self.points)].astype(np.intp)


@kernel()
def _seed(tiles: Floats, weight: Floats, uniforms: Floats, work: Floats, centres: Floats) -> None:
    n_tiles, d, _ = tiles.shape
    nearest, trial, best, cumulative = 0, 1, 2, 3  # rows of work; the first three swap roles
    for t in range(n_tiles):
        store(work, (nearest, t), np.inf)
    for c in range(len(centres)):
        total = 0.0
        for t in range(n_tiles):
            for lane in range(WIDTH):
                total += weight[t, lane] * (work[nearest, t, lane] if c else 1.0)
                work[cumulative, t, lane] = total
        lowest = np.inf
        for attempt in range(uniforms.shape[1] if c else 1):
            low, high = 0, n_tiles * WIDTH - 1
            while low < high:
                middle = (low + high) // 2
                if work[cumulative, middle // WIDTH, middle % WIDTH] > uniforms[c, attempt] * total:
                    high = middle
                else:
                    low = middle + 1
            cost = splat(0.0)
            for t in range(n_tiles):
                distance = splat(0.0)
                for i in range(d):
                    value = tiles[low // WIDTH, i, low % WIDTH]
                    x = load(tiles, (t, i)) - (value if value == value else 0.0)
                    distance += fill_nan(x * x, 0.0)
                known = load(work, (nearest, t))
                distance = where_less(distance, known, distance, known)
                store(work, (trial, t), distance)
                cost += distance * load(weight, (t,))
            if not attempt or lane_sum(cost) < lowest:
                lowest = lane_sum(cost)
                trial, best = best, trial
                for i in range(d):
                    value = tiles[low // WIDTH, i, low % WIDTH]
                    centres[c, i] = value if value == value else 0.0
        nearest, best = best, nearest


@kernel()
def _lloyd(
    tiles: Floats, weight: Floats, max_iter: int, sums: Floats, centres: Floats, labels: Floats
) -> None:
    n_tiles, d, _ = tiles.shape
    previous = np.inf
    for iteration in range(max_iter + 1):
        cost = splat(0.0)
        for t in range(n_tiles):
            nearest, label = splat(np.inf), splat(0.0)
            for c in range(len(centres)):
                distance = splat(0.0)
                for i in range(d):
                    x = load(tiles, (t, i)) - centres[c, i]
                    distance += fill_nan(x * x, 0.0)
                label = where_less(distance, nearest, c * 1.0, label)
                nearest = where_less(distance, nearest, distance, nearest)
            store(labels, (t,), label)
            cost += nearest * load(weight, (t,))
        if iteration == max_iter or lane_sum(cost) >= previous * (1 - TOLERANCE):
            break
        previous = lane_sum(cost)
        for c in range(len(centres)):
            for i in range(d):
                sums[0, c, i] = sums[1, c, i] = 0.0
        for t in range(n_tiles):
            for lane in range(WIDTH):
                owner, mass = np.uintp(labels[t, lane]), weight[t, lane]
                for i in range(d):
                    if tiles[t, i, lane] == tiles[t, i, lane]:
                        sums[0, owner, i] += mass
                        sums[1, owner, i] += mass * tiles[t, i, lane]
        for c in range(len(centres)):
            for i in range(d):
                if sums[0, c, i] > 0:
                    centres[c, i] = sums[1, c, i] / sums[0, c, i]
