"""Tests of conditional independence, run in batches.

A batch is an integer array with one row (a, b, given...) of column positions for each test. A
p-value is NaN where the data cannot say, since a or b does not vary once the rest is given.
"""

from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np
from scipy import special

from .._base.blocks import row_blocks
from .._base.sklearn_private import StrOptions
from .._base.types import Floats, Indices
from .._data.statistics import column_moments
from .._data.weights import distinct_rows
from ._independence_kernels import cell_statistics, count_statistics, wilks_statistics
from ._table import (
    CodedTable,
    cardinalities,
    check_enough_rows,
    indicator_widths,
    inlier_rows,
    numeric_columns,
    with_indicators,
)

TEST_CONSTRAINT = [StrOptions({"auto", "rank"}), callable]
# The number of tests grows with the square of the columns at least.
MAX_COLUMNS = 1000
# These bound the correlation matrix, in which each label has an indicator column.
MAX_LABELS_BESIDE_NUMBERS, MAX_INDICATORS = 100, 4000
# A contingency table of up to this many cells is counted whole; a larger one by its filled cells.
DENSE_CELLS = 2**16


class IndependenceTest(Protocol):
    # How many tests to run at once, in a search that stops at the first independence.
    batch_size: int
    # Roughly how many operations one test takes.
    cost: float

    def p_values(self, tests: Indices) -> Floats: ...


class ChiSquaredTest:
    """Pearson's chi-squared test within the strata of the given labels.

    One row in a cell that expects next to none gives Pearson's statistic a far too small p-value.
    A ``conservative`` test therefore takes the smaller of it and the likelihood ratio G.
    """

    def __init__(self, table: CodedTable, conservative: bool) -> None:
        self.conservative = conservative
        self.sizes = np.array(cardinalities(table.schema))
        self.codes = np.zeros(table.values.shape[::-1], np.uint16)
        self.codes[self.sizes > 0] = table.values.T[self.sizes > 0]
        self.weight = table.weight

    def p_values(self, tests: Indices) -> Floats:
        pearson, ratio, dof = self._statistics(tests).T
        statistic = np.minimum(pearson, ratio) if self.conservative else pearson
        return np.where(dof > 0, special.chdtrc(np.maximum(dof, 1), statistic), np.nan)

    def likelihood_ratios(self, tests: Indices) -> tuple[Floats, Floats]:
        """Return twice the gain in log-likelihood from joining a and b, and its parameters."""
        seen = np.array([np.count_nonzero(np.bincount(column)) for column in self.codes], float)
        sizes = seen[tests]
        return self._statistics(tests)[:, 1], (sizes[:, :2] - 1).prod(1) * sizes[:, 2:].prod(1)

    def _statistics(self, tests: Indices) -> Floats:
        """Return, for each test, Pearson's statistic, G and the degrees of freedom."""
        out = np.zeros((len(tests), 3))
        small = self.sizes[tests].prod(axis=1, dtype=float) <= DENSE_CELLS
        dense = out[small]
        count_statistics(self.codes, self.sizes, self.weight, tests[small], dense)
        out[small] = dense
        for t in np.flatnonzero(~small):
            a, b, *given = tests[t]
            key = distinct_rows(self.codes[given].T)[1] if given else np.intp(0)
            key = (key * self.sizes[a] + self.codes[a]) * self.sizes[b] + self.codes[b]
            keys, which = np.unique(key, return_inverse=True)
            cell_statistics(keys, np.bincount(which, self.weight), *self.sizes[[a, b]], out[t])
        return out


class PartialCorrelationTest:
    """Wilks' test of the partial correlations, with labels as indicators.

    Between two numbers it is the exact t-test of their partial correlation.
    """

    def __init__(self, table: CodedTable) -> None:
        sizes, columns = cardinalities(table.schema), range(table.values.shape[1])
        self.starts = np.cumsum([0, *indicator_widths(sizes, columns)])
        if max(sizes) > MAX_LABELS_BESIDE_NUMBERS or self.starts[-1] > MAX_INDICATORS:
            raise ValueError(
                f"Beside numeric columns, the limit is {MAX_LABELS_BESIDE_NUMBERS} labels a "
                f"column and {MAX_INDICATORS} in all. There are {sum(sizes)}, and column "
                f"{table.schema['names'][np.argmax(sizes)]!r} has {max(sizes)}. Group rare labels."
            )
        self.n_rows = table.weight.sum()
        self.correlation = _correlation_matrix(table)

    def p_values(self, tests: Indices) -> Floats:
        """Use Rao's F, which is exact if a or b is a number or has up to three labels."""
        log_ratio, p, q, n_given = self._statistics(tests).T
        testable = (p * q > 0) & (self.n_rows - 1 - n_given - p - q > -1e-9)
        p, q = np.maximum(p, 1), np.maximum(q, 1)
        s = np.sqrt(np.maximum((p * q) ** 2 - 4, 1) / np.maximum(p**2 + q**2 - 5, 1))
        residual_dof = s * (self.n_rows - 1 - n_given - (p + q + 1) / 2) - p * q / 2 + 1
        explained = -np.expm1(-np.maximum(log_ratio, 0) / s)
        tail = special.betainc(np.maximum(residual_dof, 1) / 2, p * q / 2, 1 - explained)
        return np.where(testable, tail, np.nan)

    def likelihood_ratios(self, tests: Indices) -> tuple[Floats, Floats]:
        """Return twice the gain in log-likelihood from joining a and b, and its parameters."""
        log_ratio, p, q, _ = self._statistics(tests).T
        return self.n_rows * log_ratio, p * q

    def _statistics(self, tests: Indices) -> Floats:
        """Return, for each test, -log of Wilks' lambda and the ranks of a, b and the given."""
        out = np.empty((len(tests), 4))
        wilks_statistics(self.correlation, self.starts, np.ascontiguousarray(tests), out)
        return out


def _correlation_matrix(table: CodedTable) -> Floats:
    """Correlate the numbers and the labels' indicators. A constant correlates with nothing."""
    sizes, columns = cardinalities(table.schema), range(table.values.shape[1])
    width, shares = sum(indicator_widths(sizes, columns)), table.weight / table.weight.sum()
    # Numbers are standardised first, so that an offset costs no precision. Codes stay as they are.
    centre, scale = column_moments(table.values, np.arange(len(shares)), table.weight)
    numeric = np.equal(sizes, 0)
    centre, scale = centre * numeric, np.where(numeric & (scale > 0), scale, 1)
    mean, products = np.zeros(width), np.zeros((width, width))
    for rows in row_blocks(len(shares), width):
        root = np.sqrt(shares[rows])
        block = with_indicators((table.values[rows] - centre) / scale, sizes, columns)
        block *= root[:, None]
        mean += root @ block
        products += block.T @ block
    covariance = products - np.outer(mean, mean)
    variance = covariance.diagonal()
    deviation = np.sqrt(np.where(variance > 1e-12 * products.diagonal(), variance, np.inf))
    return covariance / np.outer(deviation, deviation)


class MixedTest:
    """The chi-squared test where all of a test's columns hold labels, else partial correlation."""

    def __init__(self, table: CodedTable, conservative: bool = False) -> None:
        self.is_label = np.array(cardinalities(table.schema)) > 0
        numeric = numeric_columns(table.schema)
        kept = inlier_rows(table.values, table.weight, numeric, 'Impute, or use test="rank".')
        if not kept.all():
            table = table._replace(values=table.values[kept], weight=table.weight[kept])
        self.n_rows = table.weight.sum()
        # By whether the columns of a test all hold labels.
        self.tests: dict[bool, ChiSquaredTest | PartialCorrelationTest] = {}
        self.batch_size, self.cost = 256, 1000.0
        if self.is_label.any():
            self.tests[True] = ChiSquaredTest(table, conservative)
            self.batch_size, self.cost = 16, 1000.0 + len(table.weight)
        if not self.is_label.all():
            self.tests[False] = PartialCorrelationTest(table)

    def p_values(self, tests: Indices) -> Floats:
        return self._run(tests, lambda test, batch: test.p_values(batch))

    def bic_gains(self, tests: Indices) -> Floats:
        """Return the rise in BIC, in nats, from making b a parent of a beside the given ones."""

        def gain(test: ChiSquaredTest | PartialCorrelationTest, batch: Indices) -> Floats:
            ratio, n_parameters = test.likelihood_ratios(batch)
            return (ratio - n_parameters * np.log(max(self.n_rows, 2))) / 2

        return self._run(tests, gain)

    def _run(self, tests: Indices, measure: Callable[[Any, Indices], Floats]) -> Floats:
        out, all_labels = np.empty(len(tests)), self.is_label[tests].all(axis=1)
        for kind, test in self.tests.items():
            if (chosen := all_labels == kind).any():
                out[chosen] = measure(test, tests[chosen])
        return out


class UserTest:
    """A function ``test(X, a, b, given)`` of the user's table and column names."""

    batch_size, cost = 1, 1e5

    def __init__(self, function: Callable[..., float], X: Any, names: Sequence[Hashable]) -> None:
        self.function, self.X, self.names = function, X, names

    def p_values(self, tests: Indices) -> Floats:
        out = np.empty(len(tests))
        for t, columns in enumerate(tests):
            a, b, *given = (self.names[j] for j in columns)
            p_value = self.function(self.X, a, b, given)
            if not isinstance(p_value, Real | np.bool_) or not 0 <= float(p_value) <= 1:
                raise ValueError(f"test must return a p-value from 0 to 1, not {p_value!r}.")
            out[t] = p_value
        return out


def make_test(
    test: Any, X: Any, table: CodedTable, weighted: bool, *, conservative: bool = False
) -> IndependenceTest:
    """Return the test that the user chose, for the merged rows of ``table``."""
    if callable(test):
        if weighted:
            raise ValueError("A function as test is not given sample_weight. Repeat the rows.")
        return UserTest(test, X, table.schema["names"])
    check_enough_rows(table, "A test")
    return MixedTest(normal_scores(table) if test == "rank" else table, conservative)


def refuse_wide(n_columns: int, what: str, way_out: str = "Select fewer columns.") -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{what} takes up to {MAX_COLUMNS} columns, got {n_columns}. {way_out}")


def normal_scores(table: CodedTable) -> CodedTable:
    """Replace each number by the normal quantile of its middle rank."""
    values = table.values.copy()
    for j in np.flatnonzero(np.equal(cardinalities(table.schema), 0)):
        which = np.unique(values[:, j], return_inverse=True)[1]
        share = np.bincount(which, table.weight) / table.weight.sum()
        values[:, j] = special.ndtri((share.cumsum() - share / 2).clip(1e-15, 1 - 1e-15))[which]
    return table._replace(values=values)
