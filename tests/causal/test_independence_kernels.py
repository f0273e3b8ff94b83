"""The compiled statistics agree with their plain versions."""

import numpy as np
import pytest
from scipy.special import xlogy

from sklearn_ml480.causal import _independence_kernels as kernels


def plain_count_statistics(counts):
    """Pearson's statistic, G and the degrees of freedom of ``counts[stratum, a, b]``."""
    totals = np.zeros(3)
    for stratum in counts[counts.any(axis=(1, 2))]:
        observed = stratum[np.ix_(stratum.any(axis=1), stratum.any(axis=0))]
        expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
        pearson = ((observed - expected) ** 2 / expected).sum()
        ratio = 2 * xlogy(observed, observed / expected).sum()
        totals += [pearson, ratio, np.prod(np.subtract(observed.shape, 1))]
    return totals


def plain_wilks_statistic(correlation, a, b, z):
    """Minus the log of Wilks' lambda for the sets of rows a and b given z, of full rank."""

    def log_det(rows):
        return np.linalg.slogdet(correlation[np.ix_(rows, rows)])[1]

    return log_det(z + a) + log_det(z + b) - log_det(z + a + b) - log_det(z)


@pytest.mark.parametrize("n_rows", [25, 2000], ids=["empty cells", "four tables"])
def test_count_statistics(n_rows):
    rng, sizes = np.random.default_rng(0), np.array([5, 3, 4])
    codes, weight = rng.integers(sizes[:, None], size=(3, n_rows)), rng.random(n_rows)
    counts, out = np.zeros(sizes), np.zeros((1, 3))
    np.add.at(counts, tuple(codes), weight)
    kernels.count_statistics(codes.astype(np.uint16), sizes, weight, np.array([[1, 2, 0]]), out)
    assert out[0] == pytest.approx(plain_count_statistics(counts))


def test_wilks_statistics():
    correlation = np.corrcoef(np.random.default_rng(0).normal(size=(7, 30)))
    starts, out = np.array([0, 2, 3, 6, 7]), np.zeros((1, 4))
    kernels.wilks_statistics(correlation, starts, np.array([[2, 0, 1, 3]]), out)
    expected = plain_wilks_statistic(correlation, [3, 4, 5], [0, 1], [2, 6])
    assert out[0] == pytest.approx([expected, 3, 2, 2])
