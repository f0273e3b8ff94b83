"""Kernels on tiles: ``WIDTH`` rows at a time, one row in each lane.

``tiles[t, j, lane]`` is column j of row ``t * WIDTH + lane``, and ``joint`` and ``resp`` have
components in place of columns. A mean is always subtracted before anything is multiplied, so
offsets cost no accuracy.
"""

import numpy as np

from ..._base.types import Array, Floats, Indices
from ..jit import kernel
from ..simd.cpu import lowest_bit
from ..simd.lanes import (
    WIDTH,
    aligned,
    exp_above,
    fill_nan,
    lane_min,
    lane_sum,
    load,
    log,
    padded,
    positive_lanes,
    prefetch,
    splat,
    store,
    where_less,
)

# Every component visits this many rows while they are in the first-level cache.
GROUP_ROWS = 256
GROUP = GROUP_ROWS // WIDTH
# Columns handled together, one running sum for each.
PANEL = 4
# Up to this many columns, visiting every row costs less than picking out a component's own.
NARROW = 6
# Beyond that, picking out a row costs as much as about this many of its d^2 products.
PICKING_COST = 180

# For each component: the sums of r, of r (x - centre), and of r (x - centre)(x - centre)'.
Moments = tuple[Floats, Floats, Floats]


def to_tiles(X: Array, index: Indices) -> Floats:
    """Return ``X[index]`` as float64 tiles, the last row repeated to fill the last of them."""
    if spare := -len(index) % WIDTH:
        index = np.concatenate([index, np.full(spare, index[-1])])
    tiles = aligned(len(index) // WIDTH, X.shape[1], WIDTH)
    X = X.view()
    X.flags.writeable = False  # one compiled version serves memory maps too
    _gather(X, index, tiles)
    return tiles


def tile_values(values: Array) -> Floats:
    """Return one value for each row as (n_tiles, WIDTH), filled up with zeros."""
    tiled = np.zeros(padded(len(values)))
    tiled[: len(values)] = values
    return tiled.reshape(-1, WIDTH)


@kernel()
def _gather(X: Array, index: Indices, tiles: Floats) -> None:
    """Copy ``X[index]`` into tiles. The index fills whole tiles."""
    n_tiles, d, _ = tiles.shape
    step = max(1, 64 // max(1, abs(X.strides[1])))  # columns to a cache line
    for t in range(n_tiles):
        for lane in range(WIDTH):
            row = t * WIDTH + lane
            ahead = index[min(row + 2 * WIDTH, len(index) - 1)]
            j = 0
            while j < d:
                prefetch(X, (ahead, j))
                j += step
            prefetch(X, (ahead, d - 1))
            source = np.uintp(index[row])
            for i in range(d):
                tiles[t, i, lane] = X[source, i]


@kernel()
def column_summary(tiles: Floats, weight: Floats, out: Floats) -> None:
    """Write five rows of statistics of each column's observed cells.

    They are the minimum, the maximum, the total weight, the mean less the minimum, and the sum of
    squared deviations.
    """
    for i in range(tiles.shape[1]):
        lows, highs, mass = splat(np.inf), splat(-np.inf), splat(0.0)
        for t in range(len(tiles)):
            x = load(tiles, (t, i))
            lows, highs = where_less(x, lows, x, lows), where_less(highs, x, x, highs)
            mass += where_less(x, np.inf, load(weight, (t,)), 0.0)
        low = lane_min(lows)
        linear = square = splat(0.0)
        for t in range(len(tiles)):
            linear += load(weight, (t,)) * fill_nan(load(tiles, (t, i)) - low, 0.0)
        mean = lane_sum(linear) / max(lane_sum(mass), 1e-300)
        for t in range(len(tiles)):
            x = fill_nan(load(tiles, (t, i)) - low - mean, 0.0)
            square += load(weight, (t,)) * x * x
        out[0, i], out[1, i] = low, -lane_min(0.0 - highs)
        out[2, i], out[3, i], out[4, i] = lane_sum(mass), mean, lane_sum(square)


def to_panels(factors: Floats) -> Floats:
    """Return (k, d, d) factors as (k, n_panels, d, PANEL), the layout of ``full_log_joint``.

    The first panel has the columns that are left over, which may be none.
    """
    k, d, _ = factors.shape
    spare, wide = d % PANEL, np.zeros((k, d, PANEL * (d // PANEL + 1)))
    wide[:, :, :spare], wide[:, :, PANEL:] = factors[:, :, :spare], factors[:, :, spare:]
    return wide.reshape(k, d, -1, PANEL).transpose(0, 2, 1, 3).copy()


@kernel(_nrt=False)
def full_log_joint(
    tiles: Floats, means: Floats, panels: Floats, constants: Floats, centred: Floats, joint: Floats
) -> None:
    """Write ``constant - |(x - mean) U|^2 / 2``, for the upper-triangular U in ``panels``."""
    n_tiles, d, _ = tiles.shape
    spare = d % PANEL
    for start in range(0, n_tiles, GROUP):
        for c in range(len(means)):
            for t in range(start, min(start + GROUP, n_tiles)):
                distance = splat(0.0)
                for j in range(spare):
                    store(centred, (j,), load(tiles, (t, j)) - means[c, j])
                    z = splat(0.0)
                    for i in range(j + 1):
                        z += load(centred, (i,)) * panels[c, 0, i, j]
                    distance += z * z
                for p in range(1, panels.shape[1]):
                    j = spare + PANEL * (p - 1)
                    mean, u = means[c, j:], panels[c, p, j:]
                    x0, x1 = load(tiles, (t, j)) - mean[0], load(tiles, (t, j + 1)) - mean[1]
                    x2, x3 = load(tiles, (t, j + 2)) - mean[2], load(tiles, (t, j + 3)) - mean[3]
                    store(centred, (j,), x0)
                    store(centred, (j + 1,), x1)
                    store(centred, (j + 2,), x2)
                    store(centred, (j + 3,), x3)
                    z0 = x0 * u[0, 0]  # the block on the diagonal, and then the rows above it
                    z1 = x0 * u[0, 1] + x1 * u[1, 1]
                    z2 = x0 * u[0, 2] + x1 * u[1, 2] + x2 * u[2, 2]
                    z3 = x0 * u[0, 3] + x1 * u[1, 3] + x2 * u[2, 3] + x3 * u[3, 3]
                    for i in range(j):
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
        value = peak + log(total) + 0.0 * total  # the last term propagates a NaN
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


def full_moments(tiles: Floats, resp: Floats, centres: Floats) -> Moments:
    """Return the moments of complete rows about the centres, with whole second moments."""
    k, d = centres.shape
    if d <= NARROW or d * d < _density(resp) * (PICKING_COST + d * d):
        even = padded(d, 2)
        count, first, lower = np.zeros(k), np.zeros((k, even)), np.zeros((k, even, even))
        _dense_moments(tiles, resp, centres, aligned(even + 2, GROUP, WIDTH), count, first, lower)
        return count, first[:, :d].copy(), from_lower_triangles(lower, d)
    width = padded(d)
    wide_centres = np.zeros((k, width))
    wide_centres[:, :d] = centres
    # The spare cache line keeps rows of a power-of-two length from sharing cache sets.
    scratch = aligned(2, GROUP_ROWS, width + 8 * (width >= 32))
    scratch[0, :, d:] = 0
    count, first, lower = np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width))
    _sparse_moments(tiles, resp, wide_centres, scratch, np.empty(GROUP_ROWS), count, first, lower)
    return count, first[:, :d].copy(), from_lower_triangles(lower, d)


def _density(resp: Floats) -> float:
    """Estimate the share of the responsibilities that are not zero."""
    sample = resp[::GROUP]
    return np.count_nonzero(sample > 0) / max(sample.size, 1)


@kernel()
def _dense_moments(
    tiles: Floats,
    resp: Floats,
    centres: Floats,
    scratch: Floats,
    count: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add moments about the centres, visiting every row, in blocks of two columns by two.

    ``scratch`` holds a group's centred columns, and then the present two times r.
    """
    n_tiles, d, _ = tiles.shape
    weighted = len(scratch) - 2
    for start in range(0, n_tiles, GROUP):
        n = min(GROUP, n_tiles - start)
        for c in range(len(centres)):
            mass = splat(0.0)
            for t in range(n):
                mass += load(resp, (start + t, c))
            if not positive_lanes(mass):
                continue
            count[c] += lane_sum(mass)
            for i in range(0, d, 2):
                after = min(i + 1, d - 1)  # an odd last column is taken twice
                x_centre, y_centre = centres[c, i], centres[c, after]
                x_sum = y_sum = xx = xy = yy = splat(0.0)
                for t in range(n):
                    r = load(resp, (start + t, c))
                    x = load(tiles, (start + t, i)) - x_centre
                    y = load(tiles, (start + t, after)) - y_centre
                    rx, ry = r * x, r * y
                    store(scratch, (i, t), x)
                    store(scratch, (i + 1, t), y)
                    store(scratch, (weighted, t), rx)
                    store(scratch, (weighted + 1, t), ry)
                    x_sum, y_sum = x_sum + rx, y_sum + ry
                    xx, xy, yy = xx + rx * x, xy + ry * x, yy + ry * y
                first[c, i] += lane_sum(x_sum)
                first[c, i + 1] += lane_sum(y_sum)
                second[c, i, i] += lane_sum(xx)
                second[c, i + 1, i] += lane_sum(xy)
                second[c, i + 1, i + 1] += lane_sum(yy)
                for j in range(0, i, 2):
                    s0 = s1 = s2 = s3 = splat(0.0)
                    for t in range(n):
                        rx, ry = load(scratch, (weighted, t)), load(scratch, (weighted + 1, t))
                        x, y = load(scratch, (j, t)), load(scratch, (j + 1, t))
                        s0, s1, s2, s3 = s0 + rx * x, s1 + rx * y, s2 + ry * x, s3 + ry * y
                    second[c, i, j] += lane_sum(s0)
                    second[c, i, j + 1] += lane_sum(s1)
                    second[c, i + 1, j] += lane_sum(s2)
                    second[c, i + 1, j + 1] += lane_sum(s3)


@kernel()
def _sparse_moments(
    tiles: Floats,
    resp: Floats,
    centres: Floats,
    scratch: Floats,
    shares: Floats,
    count: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add moments about the centres, visiting only the rows that a component has a share in.

    Here the lanes run along a row, so the arrays' columns are padded with zeros to whole lanes.
    """
    n_tiles, d, _ = tiles.shape
    raw, centred = 0, 1  # the two blocks of rows in scratch
    for start in range(0, n_tiles, GROUP):
        stop = min(start + GROUP, n_tiles)
        for t in range(start, stop):
            for i in range(d):
                for lane in range(WIDTH):
                    scratch[raw, np.uintp((t - start) * WIDTH + lane), i] = tiles[t, i, lane]
        for c in range(len(centres)):
            n = 0
            mass = splat(0.0)
            for t in range(start, stop):
                mass += load(resp, (t, c))
                members = positive_lanes(load(resp, (t, c)))
                while members:
                    lane = lowest_bit(members)
                    members &= members - 1
                    shares[np.uintp(n)] = resp[t, c, np.uintp(lane)]
                    row = (t - start) * WIDTH + lane
                    for j in range(0, d, WIDTH):
                        x = load(scratch, (raw, row, j)) - load(centres, (c, j))
                        store(scratch, (centred, n, j), x)
                    n += 1
            if not n:
                continue
            count[c] += lane_sum(mass)
            for j in range(0, d, WIDTH):
                linear = load(first, (c, j))
                for row in range(n):
                    linear += shares[row] * load(scratch, (centred, row, j))
                store(first, (c, j), linear)
                for p in range(j // PANEL, (d + PANEL - 1) // PANEL):  # the lower triangle
                    i = PANEL * p
                    s0 = s1 = s2 = s3 = splat(0.0)
                    for row in range(n):
                        x = shares[row] * load(scratch, (centred, row, j))
                        s0 += x * scratch[centred, row, np.uintp(i)]
                        s1 += x * scratch[centred, row, np.uintp(i + 1)]
                        s2 += x * scratch[centred, row, np.uintp(i + 2)]
                        s3 += x * scratch[centred, row, np.uintp(i + 3)]
                    store(second, (c, i, j), load(second, (c, i, j)) + s0)
                    store(second, (c, i + 1, j), load(second, (c, i + 1, j)) + s1)
                    store(second, (c, i + 2, j), load(second, (c, i + 2, j)) + s2)
                    store(second, (c, i + 3, j), load(second, (c, i + 3, j)) + s3)


def from_lower_triangles(lower: Floats, d: int) -> Floats:
    """Return symmetric d x d matrices from the lower triangles of ones that may be padded."""
    out = np.empty((len(lower), d, d))
    _symmetrise(lower, out)
    return out


@kernel()
def _symmetrise(lower: Floats, out: Floats) -> None:
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(i + 1):
                out[c, i, j] = out[c, j, i] = lower[c, i, j]
