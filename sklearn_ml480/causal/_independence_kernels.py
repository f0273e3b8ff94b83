"""Compiled statistics of conditional independence. A test is a row (a, b, given...) of columns.

Among labels, with observed counts O and counts E expected under independence in each stratum:

    Pearson = sum (O - E)^2 / E,    G = 2 sum O log(O / E).

With numbers, from the correlation matrix R of the columns a, b and the given ones z:

    Wilks' lambda = det R[z, a, b] det R[z] / (det R[z, a] det R[z, b]).
"""

import numpy as np

from .._base.types import Floats, Indices
from .._kernels.jit import kernel

# A column that keeps less than this share of its variance follows from those before it.
DETERMINED = 1e-12


@kernel()
def cell_statistics(keys: Indices, counts: Floats, n_a: int, n_b: int, out: Floats) -> None:
    """Write Pearson's statistic, the likelihood ratio G and the degrees of freedom.

    The cells that hold rows come sorted by their key, (stratum * n_a + a) * n_b + b. Labels
    that a stratum lacks add no degrees of freedom.
    """
    totals_a, totals_b = np.zeros(n_a), np.zeros(n_b)
    pearson = ratio = dof = 0.0
    start = 0
    while start < len(keys):
        stop, stratum = start, keys[start] // (n_a * n_b)
        total, seen_a, seen_b = 0.0, 0, 0
        while stop < len(keys) and keys[stop] // (n_a * n_b) == stratum:
            a, b = keys[stop] // n_b % n_a, keys[stop] % n_b
            seen_a += totals_a[a] == 0
            seen_b += totals_b[b] == 0
            totals_a[a] += counts[stop]
            totals_b[b] += counts[stop]
            total += counts[stop]
            stop += 1
        if seen_a > 1 and seen_b > 1:
            dof += (seen_a - 1) * (seen_b - 1)
            for cell in range(start, stop):
                expected = totals_a[keys[cell] // n_b % n_a] * totals_b[keys[cell] % n_b] / total
                # Summed over the filled cells, this is the sum of (O - E)^2 / E over all.
                pearson += counts[cell] * (counts[cell] / expected - 1)
                ratio += 2 * counts[cell] * np.log(counts[cell] / expected)
        for cell in range(start, stop):
            totals_a[keys[cell] // n_b % n_a] = totals_b[keys[cell] % n_b] = 0
        start = stop
    out[0], out[1], out[2] = max(pearson, 0.0), max(ratio, 0.0), dof


@kernel()
def count_statistics(
    codes: Indices, sizes: Indices, weight: Floats, tests: Indices, out: Floats
) -> None:
    """Run tests whose whole tables are small. ``codes`` has one row for each column."""
    key = np.empty(len(weight), np.uint32)
    for t in range(len(tests)):
        width, n_cells = tests.shape[1], 1
        key[:] = 0
        for step in range(width):
            column = tests[t, (step + 2) % width]  # the given columns first, then a and b
            size, column_codes = np.uint32(sizes[column]), codes[column]
            for row in range(len(key)):
                key[row] = key[row] * size + column_codes[row]
            n_cells *= sizes[column]
        # Sorted rows hit the same cell many times in a row, and each addition would wait for the
        # one before. Counting into four tables in turn lets the additions overlap.
        n_tables = 4 if 16 * n_cells <= len(key) else 1
        tables = np.zeros((n_tables, n_cells))
        for row in range(len(key)):
            tables[row & (n_tables - 1), key[row]] += weight[row]
        counts = tables[0]
        for other in range(1, n_tables):
            counts += tables[other]
        filled, n_filled = np.empty(n_cells, np.intp), 0
        for cell in range(n_cells):
            if counts[cell] > 0:
                filled[n_filled], counts[n_filled] = cell, counts[cell]
                n_filled += 1
        n_a, n_b = sizes[tests[t, 0]], sizes[tests[t, 1]]
        cell_statistics(filled[:n_filled], counts[:n_filled], n_a, n_b, out[t])


@kernel()
def _eliminate(matrix: Floats, start: int, stop: int, size: int) -> int:
    """Regress the later columns on those from start to stop, and return the rank of those."""
    rank = 0
    for k in range(start, stop):
        if matrix[k, k] > DETERMINED:
            rank += 1
            for i in range(k + 1, size):
                coef = matrix[k, i] / matrix[k, k]
                for j in range(i, size):
                    matrix[i, j] -= coef * matrix[k, j]
    return rank


@kernel()
def wilks_statistics(correlation: Floats, starts: Indices, tests: Indices, out: Floats) -> None:
    """Write -log of Wilks' lambda, and the ranks of a, of b and of the given columns.

    Column j of the table owns the rows ``starts[j]:starts[j + 1]`` of the correlation matrix.
    """
    width = tests.shape[1]
    index = np.empty(len(correlation), np.intp)
    for t in range(len(tests)):
        size = first_a = first_b = 0
        for step in range(width):
            column = tests[t, (step + 2) % width]  # the given columns first, then a and b
            first_a, first_b = first_b, size
            for i in range(starts[column], starts[column + 1]):
                index[size] = i
                size += 1
        with_a = np.empty((size, size))
        for i in range(size):
            for j in range(size):
                with_a[i, j] = correlation[index[i], index[j]]
        # Gaussian elimination leaves on the diagonal each column's residual variance given those
        # before it. Lambda is the product, over b's columns, of its ratio with and without a.
        out[t, 3] = _eliminate(with_a, np.intp(0), first_a, size)
        without_a = with_a.copy()
        out[t, 2] = _eliminate(without_a, first_b, size, size)
        out[t, 1] = _eliminate(with_a, first_a, first_b, size)
        _eliminate(with_a, first_b, size, size)
        out[t, 0] = 0
        for k in range(first_b, size):
            if without_a[k, k] > DETERMINED:
                out[t, 0] += np.log(
                    without_a[k, k] / max(with_a[k, k], DETERMINED * without_a[k, k])
                )
