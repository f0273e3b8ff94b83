"""Kernels on tiles: ``WIDTH`` rows at a time, one row in each lane.

``tiles[t, j, lane]`` is column j of row ``t * WIDTH + lane``, and ``joint`` and ``resp`` have
components in place of columns. A mean is always subtracted before anything is multiplied, so
offsets cost no accuracy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.jit import kernel
from ._lanes import (
    WIDTH,
    Floats,
    exp_above,
    fill_nan,
    lane_sum,
    load,
    log,
    lowest_bit,
    positive_lanes,
    splat,
    store,
    where_less,
)

# Every component visits this many rows while they are in the first-level cache.
GROUP_ROWS = 256
GROUP = GROUP_ROWS // WIDTH
# Columns handled together, one running sum for each.
PANEL = 4


@kernel()
def gather(X: NDArray[Any], index: NDArray[np.intp], tiles: Floats) -> None:
    """Copy ``X[index]`` into tiles. The index fills whole tiles."""
    for t in range(tiles.shape[0]):
        for j in range(tiles.shape[1]):
            for lane in range(WIDTH):
                tiles[t, j, lane] = X[np.uintp(index[t * WIDTH + lane]), j]


@kernel()
def full_log_joint(
    tiles: Floats, means: Floats, panels: Floats, constants: Floats, centred: Floats, joint: Floats
) -> None:
    """Write ``constant - |(x - mean) U|^2 / 2``, where ``panels[c, p]`` is 4 columns of U."""
    n_tiles, d, _ = tiles.shape
    for start in range(0, n_tiles, GROUP):
        for c in range(len(means)):
            for t in range(start, min(start + GROUP, n_tiles)):
                for i in range(d):
                    store(centred, (i,), load(tiles, (t, i)) - means[c, i])
                distance = splat(0.0)
                for p in range(panels.shape[1]):
                    z0 = z1 = z2 = z3 = splat(0.0)
                    for i in range(min(PANEL * (p + 1), d)):  # U is upper triangular
                        x = load(centred, (i,))
                        z0 += x * panels[c, p, i, 0]
                        z1 += x * panels[c, p, i, 1]
                        z2 += x * panels[c, p, i, 2]
                        z3 += x * panels[c, p, i, 3]
                    distance = distance + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
                store(joint, (t, c), constants[c] - 0.5 * distance)


@kernel()
def diagonal_log_joint(
    tiles: Floats,
    means: Floats,
    factors: Floats,
    log_scales: Floats,
    log_weights: Floats,
    joint: Floats,
) -> None:
    """Write ``log_weight - sum((x - mean)^2 factor^2 + log_scale) / 2`` over observed columns."""
    for t in range(tiles.shape[0]):
        for c in range(len(means)):
            distance = splat(0.0)
            for i in range(tiles.shape[1]):
                z = (load(tiles, (t, i)) - means[c, i]) * factors[c, i]
                distance += fill_nan(z * z + log_scales[c, i], 0.0)
            store(joint, (t, c), log_weights[c] - 0.5 * distance)


@kernel()
def normalise(joint: Floats, weight: Floats, cutoff: float, log_density: Floats) -> float:
    """Turn log joint densities into weighted responsibilities; return the log-likelihood."""
    n_tiles, k, _ = joint.shape
    log_likelihood = splat(0.0)
    for t in range(n_tiles):
        peak = load(joint, (t, 0))
        for c in range(1, k):
            value = load(joint, (t, c))
            peak = where_less(peak, value, value, peak)
        total = splat(0.0)
        for c in range(k):
            value = exp_above(load(joint, (t, c)) - peak, cutoff)
            store(joint, (t, c), value)
            total += value
        scale = load(weight, (t,)) / total
        for c in range(k):
            store(joint, (t, c), load(joint, (t, c)) * scale)
        value = peak + log(total) + 0.0 * total  # the last term hands on a NaN
        store(log_density, (t,), value)
        log_likelihood += value * load(weight, (t,))
    return lane_sum(log_likelihood)


@kernel()
def diagonal_moments(
    tiles: Floats,
    resp: Floats,
    centres: Floats,
    missing_first: Floats,
    missing_second: Floats,
    count: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add each column's moments about the centres. A missing cell adds its expected ones."""
    n_tiles, d, _ = tiles.shape
    for start in range(0, n_tiles, GROUP):
        stop = min(start + GROUP, n_tiles)
        for c in range(len(centres)):
            mass = splat(0.0)
            for t in range(start, stop):
                mass += load(resp, (t, c))
            if not positive_lanes(mass):
                continue
            count[c] += lane_sum(mass)
            for i in range(d):
                linear = square = splat(0.0)
                for t in range(start, stop):
                    r = load(resp, (t, c))
                    x = load(tiles, (t, i)) - centres[c, i]
                    linear += r * fill_nan(x, missing_first[c, i])
                    square += r * fill_nan(x * x, missing_second[c, i])
                first[c, i] += lane_sum(linear)
                second[c, i] += lane_sum(square)


@kernel()
def narrow_moments(
    tiles: Floats, resp: Floats, centres: Floats, count: Floats, first: Floats, second: Floats
) -> None:
    """Add moments about the centres, visiting every row: the faster way for few columns."""
    n_tiles, d, _ = tiles.shape
    for start in range(0, n_tiles, GROUP):
        stop = min(start + GROUP, n_tiles)
        for c in range(len(centres)):
            mass = splat(0.0)
            for t in range(start, stop):
                mass += load(resp, (t, c))
            if not positive_lanes(mass):
                continue
            count[c] += lane_sum(mass)
            for i in range(d):
                for j in range(i + 1):
                    linear = product = splat(0.0)
                    for t in range(start, stop):
                        x = load(resp, (t, c)) * (load(tiles, (t, i)) - centres[c, i])
                        linear += x
                        product += x * (load(tiles, (t, j)) - centres[c, j])
                    second[c, i, j] += lane_sum(product)
                    if j == i:
                        first[c, i] += lane_sum(linear)


@kernel()
def wide_moments(
    tiles: Floats,
    resp: Floats,
    centres: Floats,
    scratch: Floats,
    count: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add moments about the centres, visiting only the rows that a component has a share in.

    Here the lanes run along a row, so the arrays' columns are padded with zeros to whole lanes.
    """
    n_tiles, d, _ = tiles.shape
    raw, centred, weighted = 0, 1, 2  # the three blocks of rows in scratch
    for start in range(0, n_tiles, GROUP):
        stop = min(start + GROUP, n_tiles)
        for t in range(start, stop):
            for i in range(d):
                for lane in range(WIDTH):
                    scratch[raw, np.uintp((t - start) * WIDTH + lane), i] = tiles[t, i, lane]
        for c in range(len(centres)):
            n = 0
            mass = 0.0
            for t in range(start, stop):
                members = positive_lanes(load(resp, (t, c)))
                while members:
                    lane = lowest_bit(members)
                    members &= members - 1
                    r = resp[t, c, lane]
                    mass += r
                    row = (t - start) * WIDTH + lane
                    for j in range(0, d, WIDTH):
                        x = load(scratch, (raw, row, j)) - load(centres, (c, j))
                        store(scratch, (centred, n, j), x)
                        store(scratch, (weighted, n, j), r * x)
                    n += 1
            if not n:
                continue
            count[c] += mass
            for j in range(0, d, WIDTH):
                linear = load(first, (c, j))
                for row in range(n):
                    linear += load(scratch, (weighted, row, j))
                store(first, (c, j), linear)
                for p in range(j // PANEL, (d + PANEL - 1) // PANEL):  # the lower triangle
                    i = PANEL * p
                    s0 = s1 = s2 = s3 = splat(0.0)
                    for row in range(n):
                        x = load(scratch, (centred, row, j))
                        s0 += x * scratch[weighted, row, np.uintp(i)]
                        s1 += x * scratch[weighted, row, np.uintp(i + 1)]
                        s2 += x * scratch[weighted, row, np.uintp(i + 2)]
                        s3 += x * scratch[weighted, row, np.uintp(i + 3)]
                    store(second, (c, i, j), load(second, (c, i, j)) + s0)
                    store(second, (c, i + 1, j), load(second, (c, i + 1, j)) + s1)
                    store(second, (c, i + 2, j), load(second, (c, i + 2, j)) + s2)
                    store(second, (c, i + 3, j), load(second, (c, i + 3, j)) + s3)


@kernel()
def symmetrise(lower: Floats, out: Floats) -> None:
    """Fill each matrix of ``out`` from the lower triangle of a matrix that may be padded."""
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(i + 1):
                out[c, i, j] = out[c, j, i] = lower[c, i, j]
