"""A plain encoding of a coded matrix, for methods that need finite numbers in every column.

================ =========================================== ==================================
A column of      Becomes                                     A gap becomes
================ =========================================== ==================================
Numbers          Itself                                      The mean
Times            Standard deviations from the mean           The mean
Labels           An indicator for each: ``city=Oslo``        The labels' shares
Ordered labels   An indicator for each step: ``size>=M``     The steps' shares
Identifiers      Nothing
================ =========================================== ==================================

If ``fit`` saw gaps in a column, it also gets an indicator of them: ``age is missing``. For labels,
that indicator alone marks a gap.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices
from .features import TableReader
from .outliers import inlier_moments
from .schema import IGNORED, Feature, features_or_numbers
from .statistics import weighted_quantile
from .validation import check_array, refuse_lazy
from .weights import check_weights

# An order of more steps is cut at its quantiles into this many ramps, each rising from 0 to 1.
MAX_STEPS = 16
# An encoding that is this many times as wide as its table is sparse, if the method accepts that.
MAX_DENSE_GROWTH = 16
# Rarer labels have no part in filling a gap, so that the row stays sparse.
LEAST_SHARE = 0.01
# The unit of times that do not vary, as in the first row of a stream.
DAY = 86400.0

# The ``_max_levels`` of a method whose cost hardly grows with the labels.
MANY_LEVELS = 2**16

NUMBER, LABEL, STEP, GAP = range(4)


class Encoding(NamedTuple):
    """What each encoded column is. Every field has an entry for each of them."""

    # The table's column that it comes from, in increasing order.
    source: Indices
    # A LABEL is ``x == origin``, a NUMBER is ``(x - origin) / scale``, a STEP is that clipped to
    # [0, 1], and a GAP is zero.
    kind: Indices
    origin: Floats
    scale: Floats
    # Its value where x is missing.
    fill: Floats

    def apply(self, X: Array, as_sparse: bool = False) -> Any:
        """Return the encoding of a coded matrix, in float64."""
        gaps, shape = np.isnan(X), (len(X), len(self.source))
        is_label = self.kind == LABEL
        others, firsts = np.flatnonzero(~is_label), np.flatnonzero(is_label & (self.origin == 0))
        values = (X[:, self.source[others]] - self.origin[others]) / self.scale[others]
        np.clip(values, 0, 1, out=values, where=self.kind[others] == STEP)
        codes = X[:, self.source[firsts]]
        rows, which = np.nonzero(codes == codes)
        hot = firsts[which] + codes[rows, which].astype(np.intp)
        if not as_sparse:
            encoded = np.zeros(shape)
            encoded[:, others], encoded[rows, hot] = values, 1
            np.copyto(encoded, self.fill, where=gaps[:, self.source])
            return encoded
        at, which = np.nonzero(np.abs(values) > 0)
        cells = np.append(values[at, which], np.ones(len(hot)))
        places = np.append(at, rows), np.append(others[which], hot)
        matrix = sparse.csr_array((cells, places), shape)
        if gaps.any():
            filled = np.flatnonzero(self.fill)
            fills = sparse.csr_array(
                (self.fill[filled], (self.source[filled], filled)), (X.shape[1], shape[1])
            )
            matrix = (matrix + sparse.csr_array(gaps) @ fills).sorted_indices()
        if matrix.nnz < 2**31:  # scikit-learn's trees take no other indices
            matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
        return matrix

    def names(self, columns: list[str], features: list[Feature] | None) -> Iterator[str]:
        for j, kind, origin, scale, _ in zip(*self, strict=True):
            name, levels = columns[j], features[j].levels if features else []
            if kind == NUMBER:
                yield name
            elif kind == GAP:
                yield f"{name} is missing"
            elif kind == LABEL:
                yield f"{name}={levels[int(origin)]}" if origin < len(levels) else f"{name} is rare"
            elif scale == 1:
                yield f"{name}>={levels[int(origin) + 1]}"
            else:
                yield f"{name} from {levels[int(origin)]} to {levels[int(origin + scale)]}"


def learn_encoding(X: Any, features: list[Feature] | None, weight: Floats) -> Encoding:
    """Return the encoding of a coded matrix, from its rows of positive weight."""
    weight, n_columns = weight / weight.max(), X.shape[1]
    share = weight / weight.sum()
    if sparse.issparse(X):
        means = X.T @ share
    else:
        means = sum(share[rows] @ X[rows] for rows in row_blocks(*X.shape))
    if features is None and not np.isnan(means).any():
        zeros = np.zeros(n_columns)
        return Encoding(np.arange(n_columns), zeros.astype(np.intp), zeros, zeros + 1, means)
    kept, columns = np.flatnonzero(weight), []
    for j, feature in enumerate(features_or_numbers(features, range(n_columns))):
        if feature.kind in IGNORED:
            continue
        present = kept[~np.isnan(X[kept, j])]
        has_gaps = len(present) < len(kept)
        values, share = X[present, j].astype(np.float64), weight[present]
        if not len(present):  # a stream's later rows may have values
            values, share = np.zeros(1), np.ones(1)
        encoded = _encoded_columns(feature, values, share / share.sum(), has_gaps)
        columns += [(j, *column) for column in encoded]
        if has_gaps:
            columns.append((j, GAP, 0.0, np.inf, 1.0))
    return Encoding(*map(np.array, zip(*columns, strict=True)))


def _encoded_columns(
    feature: Feature, values: Floats, share: Floats, has_gaps: bool
) -> list[tuple[int, float, float, float]]:
    """Return the kind, origin, scale and fill of the columns that a column's values become."""
    if feature.kind == "number":
        return [(NUMBER, 0.0, 1.0, float(share @ values))]
    if feature.kind != "category":
        (mean,), (deviation,) = inlier_moments(values[:, None], np.arange(len(values)), share)
        return [(NUMBER, mean, deviation or DAY, 0.0)]
    if feature.ordered and feature.n_levels > 1:
        knots = np.arange(feature.n_levels, dtype=np.float64)
        if len(knots) > MAX_STEPS + 1:
            inner = weighted_quantile(values, share, np.arange(1, MAX_STEPS) / MAX_STEPS)
            knots = np.union1d(inner, knots[[0, -1]])
        return [
            (STEP, low, span, float(share @ np.clip((values - low) / span, 0, 1)))
            for low, span in zip(knots[:-1], np.diff(knots), strict=True)
        ]
    shares = np.bincount(values.astype(np.intp), share, feature.n_levels)
    shares[has_gaps | (shares.round(12) < LEAST_SHARE)] = 0
    return [(LABEL, float(code), 1.0, fill) for code, fill in enumerate(shares)]


class TableEncoder(TableReader):
    """A ``TableReader`` that gives finite numbers: call ``_encode_table``, then ``_encode_query``.

    Numbers without gaps pass through untouched. With ``accept_sparse``, a wide encoding is a CSR
    array, and a subclass that always accepts one can afford ``MANY_LEVELS``.
    """

    _max_levels = 64

    @property
    def encoded_feature_names_(self) -> Array:
        """The names of the columns that the model is fitted on."""
        names = [str(name) for name in self._column_names()]
        if not hasattr(self, "feature_names_in_"):
            names = [f"x{name}" for name in names]
        if self._encoding is not None:
            names = list(self._encoding.names(names, self._features))
        return np.array(names, dtype=object)

    @property
    def _encoding(self) -> Encoding | None:
        """None if the model was fitted by another route, as on Dask, and takes no gaps."""
        fields = vars(self).get("_encoding_")
        return None if fields is None else Encoding(**fields)

    @property
    def _is_plain(self) -> bool:
        """Whether the encoded columns are the user's own, so that a weight applies to X itself."""
        return self._encoding is None or (self._features is None and not self._encoding.kind.any())

    @property
    def _source_columns(self) -> Indices:
        """The user's column that each encoded column comes from."""
        return np.arange(self.n_features_in_) if self._encoding is None else self._encoding.source

    def _sum_by_column(self, values: Floats) -> Floats:
        """Add up a last axis of encoded columns into one of the user's columns."""
        totals = np.zeros((*values.shape[:-1], self.n_features_in_))
        np.add.at(totals.T, self._source_columns, values.T)
        return totals

    def _encode_table(
        self, X: Any, y: Any = "no_validation", *, sample_weight: Any = None, **options: Any
    ) -> Any:
        """Learn the encoding, and return X encoded, or X and y, as ``_read_table`` would."""
        refuse_lazy(self, X, y)
        self.__dict__.pop("_encoding_", None)
        self.__dict__.pop("_schema_", None)
        exact: dict[str, Any] = {"dtype": np.float64} if self._needs_schema(X, True) else {}
        checked = self._read_table(X, y, sample_weight=sample_weight, **options | exact)
        coded = checked[0] if isinstance(checked, tuple) else checked
        if sparse.issparse(coded):
            self._refuse_gaps(coded)
        weight = check_weights(sample_weight, coded)
        self._encoding_ = learn_encoding(coded, self._features, weight)._asdict()
        encoded = self._encode(coded, **options)
        return (encoded, checked[1]) if isinstance(checked, tuple) else encoded

    def _encode_query(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        """Return X in the encoding that ``fit`` learnt, or X and y."""
        check_is_fitted(self)
        exact: dict[str, Any] = {"dtype": np.float64} if self._features else {}
        checked = self._read_table(X, y, reset=False, **options | exact, ensure_all_finite=False)
        if isinstance(checked, tuple):
            return self._encode(checked[0], **options), checked[1]
        return self._encode(checked, **options)

    def _encode(self, X: Any, **options: Any) -> Any:
        """Encode a coded matrix, with the options ``accept_sparse``, ``dtype`` and ``order``."""
        encoding, is_plain = self._encoding, self._is_plain
        if encoding is None or (is_plain and sparse.issparse(X)):
            self._refuse_gaps(X)
            return X
        X = X.toarray() if sparse.issparse(X) else X
        with np.errstate(over="ignore", invalid="ignore"):
            is_finite = np.isfinite(X.sum())
        if is_plain and is_finite:
            return X
        if not is_finite:
            assert_all_finite(X, allow_nan=True, input_name="X")
        is_wide = len(encoding.source) > MAX_DENSE_GROWTH * X.shape[1]
        encoded = encoding.apply(X, is_wide and bool(options.get("accept_sparse")))
        layout = {name: options[name] for name in ("dtype", "order") if name in options}
        return check_array(encoded, accept_sparse=True, **layout) if layout else encoded

    def _refuse_gaps(self, X: Any) -> None:
        try:
            assert_all_finite(X, input_name="X")
        except ValueError:
            assert_all_finite(X, allow_nan=True, input_name="X")
            remedy = "Pass a dense array" if sparse.issparse(X) else "Fit it again in memory"
            raise ValueError(
                f"Input X contains NaN, which this {type(self).__name__} cannot fill. {remedy}, "
                "or put an imputer in front."
            ) from None
