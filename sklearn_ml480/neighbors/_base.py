"""What KNN and KNNRegressor share: the fit, the search methods and leave-one-out."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import Tags, check_scalar, gen_batches
from sklearn.utils.validation import check_is_fitted, check_non_negative

from .._base.blocks import BLOCK_CELLS, row_blocks
from .._base.errors import refuse_oversized, warn
from .._base.progress import progress_bar
from .._base.sklearn_private import (
    Interval,
    KNeighborsMixin,
    NeighborsBase,
    StrOptions,
    fitted_rows,
)
from .._base.types import Array
from .._data.columns import by_label, fitted_columns
from .._data.distances import RowComparer, has_gaps, set_table_tags
from .._data.features import CATEGORICAL_FEATURES
from .._data.weights import check_weights, distinct_rows
from .._kernels.search import (
    METRICS,
    SPARSE_METRICS,
    STORED_DTYPES,
    GappedQueryIndex,
    Gower,
    GowerIndex,
    Index,
    build_index,
    resolve_metric,
)
from .._kernels.threads import N_JOBS_CONSTRAINT
from ._leave_one_out import Duplicates, LeftOut, find_duplicates, weight_per_place
from ._metric_learning import fit_ranges, fit_weights, widened
from ._neighborhoods import NeighborSearch, Reducer
from ._precomputed import check_training_distances, refuse_padded_format
from ._votes import WEIGHT_RTOL, Neighborhoods, neighbor_votes

# n_neighbors="auto" tries every k up to this. Its search and its scoring both grow with k.
MAX_AUTO_K = 50
MAX_RESULT_BYTES = 16 * 2**30
QUERIES_PER_PROGRESS_STEP = 2048
# The metrics' parameters that hold a value for each column, or for each pair of columns.
PER_COLUMN = ("w", "ranges", "V", "VI")
READ_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "dtype": STORED_DTYPES}


def _by_column(values: Any, labels: list[Any] | None, name: str) -> Any:
    """Return a metric's parameter in the order of the columns, if it has labels."""
    values = by_label(values, labels, f"metric_params[{name!r}]")
    if is_pandas_dataframe(values):
        values = by_label(values.T, labels, f"The index of metric_params[{name!r}]").T
    return values


class NeighborsEstimator(KNeighborsMixin, RowComparer):
    """Keeps the training rows, and finds and weighs each query's neighbours among them."""

    _parameter_constraints: dict[str, list[Any]] = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "algorithm": [StrOptions({"auto", "kd_tree", "ball_tree", "brute"})],
        "leaf_size": [Interval(Integral, 1, None, closed="left")],
        "p": [Interval(Real, 0, None, closed="right"), None],
        "metric": [StrOptions({"auto", *METRICS}), callable, DistanceMetric],
        "metric_params": [dict, None],
        **CATEGORICAL_FEATURES,
        "device": [str],
        "n_jobs": N_JOBS_CONSTRAINT,
        "verbose": ["verbose"],
    }

    _gower_: dict[str, Any]  # the fields of ``Gower``, if that is the metric
    _is_supervised = False  # whether its weights were fitted to y
    _takes_gaps: bool  # whether a query may have missing cells
    n_neighbors_: Any
    _difference: np.ufunc  # between two targets
    _y: Array  # targets or class codes, with one column for each output
    _sample_weight: Array | None  # scaled so that a weight of 1 counts as one of the k neighbours

    def __init__(
        self,
        n_neighbors: int | str | None = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str | Callable[..., float] | DistanceMetric = "auto",
        metric_params: dict[str, Any] | None = None,
        categorical_features: Any = "from_dtype",
        device: str = "cpu",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_named = isinstance(self.metric, str)
        tags.input_tags.sparse = not is_named or self.metric in ("auto", *SPARSE_METRICS)
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        set_table_tags(tags, self._metric_is_auto or self.metric == "gower")
        tags.input_tags.allow_nan |= self.metric == "nan_euclidean"
        return tags

    @property
    def _metric_is_auto(self) -> bool:
        """Whether the table decides the metric. Setting p or metric_params means Minkowski's."""
        return self.metric == "auto" and self.p == 2 and not self.metric_params

    @property
    def _named_metric(self) -> Any:
        return "minkowski" if self.metric == "auto" else self.metric

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows of each query, nearest first.

        Rows at equal distances come in their training order. Rows of zero weight are never
        returned; other weights play no part here.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries. ``None`` takes the training rows, and none is its own neighbour.
        n_neighbors : int, default=None
            How many to find. ``None`` means ``n_neighbors_``.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Returned only if ``return_distance``.
        indices : ndarray of shape (n_queries, n_neighbors)
            Positions in the training data.
        """
        check_is_fitted(self)
        k = self._k() if n_neighbors is None else n_neighbors
        k = int(check_scalar(k, "n_neighbors", Integral, min_val=1))
        Q = self._read_queries(X)
        search, n_queries, width = self._search(), Q.shape[0], k + (X is None)
        if width > search.index.n_rows:
            raise ValueError(
                f"Expected n_neighbors <= {search.index.n_rows - (X is None)}, the number of "
                f"training rows to choose from, but n_neighbors = {k}."
            )
        way_out = "Ask for fewer neighbours, or pass the queries in batches."
        refuse_oversized("The neighbours", 16 * n_queries * k, MAX_RESULT_BYTES, way_out)
        if X is not None:
            distances, rows = search.nearest(Q, k)
        else:
            distances, rows = np.empty((n_queries, k)), np.empty((n_queries, k), np.intp)
            for block in row_blocks(n_queries, width):
                own_rows = np.arange(block.start, block.stop)
                distances[block], rows[block] = search.nearest(Q[block], k, own_rows)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return :meth:`kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Each query has an edge to each of its neighbours. It holds 1 if ``mode`` is "connectivity",
        and their distance if it is "distance".
        """
        if mode not in ("connectivity", "distance"):
            raise ValueError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
        distances, rows = self.kneighbors(X, n_neighbors)
        edges = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        as_array = get_config()["sparse_interface"] == "sparray"
        csr = sparse.csr_array if as_array else sparse.csr_matrix
        return csr((edges, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))

    def _read_queries(self, X: Any) -> Any:
        """Return the checked queries, which are the training rows if X is None."""
        if X is None:
            return self._training_rows()
        if self._is_precomputed:
            refuse_padded_format(X)
        X = self._read_query(
            X, ensure_all_finite=self._is_precomputed or "allow-nan", **READ_OPTIONS
        )
        if self.effective_metric_ != "gower":
            allow_gaps = self._takes_gaps and not sparse.issparse(X)
            self._refuse_what_needs_gower(X, self.effective_metric_, allow_gaps=allow_gaps)
        if self._is_precomputed:
            check_non_negative(X, "a precomputed matrix of distances")
        return X

    def _store_training_rows(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None) -> Array:
        """Check the data, store X and the weights, and return y as a dense array."""
        self._proposer()  # so that a missing device fails in fit
        self.effective_metric_, self.effective_metric_params_ = resolve_metric(
            self._named_metric, self.p, self.metric_params
        )
        if (self.metric_params or {}).get("p") is not None and self.p is not None:
            warn(f"metric_params has a p, so p={self.p} is ignored. Pass p=None.", SyntaxWarning)
        if isinstance(X, BallTree | KDTree | NeighborsBase):
            X = self._rows_of_search(X)
        if self._is_precomputed:
            refuse_padded_format(X)
        X, y = self._read_table(
            X, y, sample_weight=sample_weight, multi_output=True, order="C", **READ_OPTIONS
        )
        self.effective_metric_params_ = {
            name: _by_column(value, fitted_columns(self), name) if name in PER_COLUMN else value
            for name, value in self.effective_metric_params_.items()
        }
        self.n_samples_fit_ = X.shape[0]
        self._sample_weight = (
            None if sample_weight is None else check_weights(sample_weight, X).copy()
        )
        self._choose_metric(X)
        if self._is_precomputed:
            check_non_negative(X, "a precomputed matrix of distances")
            check_training_distances(X)
        # A sparse matrix is stored as plain arrays, which every format for saving can hold.
        self._fit_X = (X.data, X.indices, X.indptr) if sparse.issparse(X) else X
        return y.toarray() if sparse.issparse(y) else y

    def _rows_of_search(self, search: Any) -> Any:
        """Return the rows in a search of scikit-learn's, which must measure them as we will."""
        is_tree = not isinstance(search, NeighborsBase)
        if not is_tree:
            check_is_fitted(search)
        X = np.asarray(search.data) if is_tree else fitted_rows(search)
        probes, k = X[:16], min(X.shape[0], 8)
        theirs = (search.query if is_tree else search.kneighbors)(probes, k)[0]
        index = build_index(X, self.effective_metric_, self.effective_metric_params_)
        if not np.allclose(index.query(probes, k)[0], theirs, atol=1e-3 * theirs.max()):
            raise ValueError(
                f"The {type(search).__name__} given as X does not measure its rows by "
                f"metric={self.effective_metric_!r}. Give {type(self).__name__} the same metric."
            )
        return X

    def _choose_metric(self, X: Any) -> None:
        """Use Gower's distance if the table needs it, or refuse what the metric cannot take."""
        metric, is_auto = self.effective_metric_, self._metric_is_auto
        self._takes_gaps = metric in ("gower", "nan_euclidean") or (
            is_auto and not sparse.issparse(X)
        )
        counted = X if self._weight.all() or not self._takes_gaps else X[self._weight > 0]
        if metric == "gower" or (is_auto and self._needs_gower(counted)):
            self.effective_metric_ = "gower"
            gower = Gower(**self._learn_gower(counted, **self.effective_metric_params_))
            if has_gaps(counted):  # distinct rows, so that weights act as copies
                gower = gower.with_gaps_of(counted, distinct_rows(counted)[0])
            self._gower_ = gower._asdict()
            return
        self._refuse_what_needs_gower(X, metric, allow_gaps=self._takes_gaps)
        if metric == "nan_euclidean" and not self._is_used.all():
            X[:, ~self._is_used] = np.nan  # the reader's zeros would count as shared cells

    @property
    def _weight(self) -> Array:
        if self._sample_weight is None:
            return np.broadcast_to(1.0, self.n_samples_fit_)
        return self._sample_weight

    @property
    def _is_precomputed(self) -> bool:
        return self.effective_metric_ == "precomputed"

    def _fit_search(self) -> None:
        """Rescale the sample weights to places, fit the distance, choose k, and build the index."""
        is_auto = self.n_neighbors == "auto"
        given_k = None if is_auto else int(self.n_neighbors or 1)
        if is_auto or self._sample_weight is not None:
            X, weight = self._training_rows(), self._weight
            unit = weight_per_place(X, self._y, weight, self._is_precomputed, given_k)
            if unit != 1:
                self._sample_weight = weight / unit
        self._total_weight = float(self._weight.sum())
        self._is_supervised = self.effective_metric_ == "gower" and self.metric == "auto"
        if self._is_supervised:
            self._fit_gower()
        if is_auto:
            self.loo_scores_ = self._leave_one_out_scores()
            best = self.loo_scores_.max()  # the smallest k that is best up to rounding wins
            self.n_neighbors_ = int(np.argmax(self.loo_scores_ >= best - 1e-9 * abs(best))) + 1
        else:
            self.n_neighbors_ = self.n_neighbors and self._k()
        self._search()

    def _fit_gower(self) -> None:
        X = self._training_rows()
        duplicates = find_duplicates(X, self._y, self._weight, precomputed=False)
        gower, factors = fit_ranges(Gower(**self._gower_), X, duplicates)
        gower = fit_weights(gower, X, self._y, duplicates, self._difference, self.n_jobs)
        gower = widened(gower, factors)
        self._gower_ = gower._asdict()
        with np.errstate(divide="ignore", over="ignore"):
            self.effective_metric_params_ = {"w": gower.weights.copy(), "ranges": 1 / gower.scales}

    def _k(self) -> int:
        """Return k. As in scikit-learn, ``set_params`` changes it with no new fit."""
        k = self.n_neighbors_ if self.n_neighbors == "auto" else self.n_neighbors
        if k is None:
            raise TypeError(
                "n_neighbors is None, so there is no k. Pass one to kneighbors, or call "
                "set_params(n_neighbors=k)."
            )
        k = int(check_scalar(k, "n_neighbors", Integral, min_val=1))
        self._require_weight(k, f"n_neighbors={k}")
        return k

    def _require_weight(self, needed: int, what: str) -> None:
        total = self._total_weight
        if not needed * (1 - WEIGHT_RTOL) <= total < np.inf:
            raise ValueError(
                f"{what} needs at least {needed} training rows, but n_samples="
                f"{self.n_samples_fit_}, which count as {total:g}. Lower n_neighbors."
            )

    def _training_rows(self) -> Any:
        if isinstance(self._fit_X, tuple):
            return sparse.csr_array(self._fit_X, shape=(self.n_samples_fit_, self.n_features_in_))
        return self._fit_X

    def _proposer(self) -> Any:
        """Return the search for candidate neighbours on a GPU, or None on the CPU."""
        if self.device == "cpu":
            return None
        from .._torch.nearest import proposer_on  # loads torch

        return proposer_on(self.device)

    def _build_index(self, X: Any, gower: Gower | None) -> Index:
        if self.effective_metric_ == "gower":
            return GowerIndex(X, gower or Gower(**self._gower_))
        proposer = None
        with suppress(ValueError):  # a model saved beside a GPU gives the same answers without
            proposer = self._proposer()
        index = build_index(
            X,
            self.effective_metric_,
            self.effective_metric_params_,
            algorithm=self.algorithm,
            leaf_size=self.leaf_size,
            proposer=proposer,
        )
        if self._takes_gaps and self.effective_metric_ == "euclidean":
            return GappedQueryIndex(index, X)
        return index

    def _build_search(self, gower: Gower | None = None) -> NeighborSearch:
        X, weight = self._training_rows(), self._weight
        rows = None if weight.all() else np.flatnonzero(weight)
        index = self._build_index(X if rows is None else X[rows], gower)
        mean_weight, n_outputs = self._total_weight / index.n_rows, self._y.shape[1]
        return NeighborSearch(
            index, rows, weight, mean_weight, n_outputs, self._is_precomputed, self.n_jobs
        )

    def _search(self) -> NeighborSearch:
        """Return the search over the training rows, whose index is built on first use."""
        search = self._cached(f"search on {self.device}", self._build_search)
        return replace(search, n_jobs=self.n_jobs)

    def _held_out_searches(self, rows: Array) -> Iterator[tuple[Array, NeighborSearch]]:
        """Yield positions in ``rows``, and a search whose distance never saw those rows' targets.

        Weights that were fitted to a row's target pull its own class nearer, even if y is noise.
        """
        if not self._is_supervised:
            yield np.arange(len(rows)), self._search()
            return
        X = self._training_rows()
        duplicates = find_duplicates(X, self._y, self._weight, precomputed=False)
        fitted, factors = fit_ranges(Gower(**self._gower_), X, duplicates)
        for in_fold, rest in duplicates.folds():
            if in_fold[rows].any():
                gower = fit_weights(fitted, X, self._y, rest, self._difference, self.n_jobs)
                yield np.flatnonzero(in_fold[rows]), self._build_search(widened(gower, factors))

    def _reduce(
        self, Q: Any, k: int, reducer: Reducer, out: Array, left_out: LeftOut | None
    ) -> Array:
        """Fill ``out`` by reducing the neighbourhood of each row of Q, or of those left out."""
        # Steps are shortened to bound the memory of their results, such as a column for each class.
        step = QUERIES_PER_PROGRESS_STEP if self.verbose or left_out else BLOCK_CELLS
        step = min(step, max(1, 4 * BLOCK_CELLS // self._cells_per_query()))
        label = type(self).__name__
        with progress_bar(label=label, verbose=self.verbose, total=len(out), unit="row") as bar:
            if left_out is None:
                for block in gen_batches(len(out), step):
                    self._search().reduce(Q[block], k, reducer, out[block], None)
                    bar.update(block.stop - block.start)
                return out
            for positions, search in self._held_out_searches(left_out.rows):
                for at in np.split(positions, range(step, len(positions), step)):
                    own, results = left_out.subset(at), out[at]
                    search.reduce(Q[own.rows], k, reducer, results, own)
                    out[at] = results
                    bar.update(len(at))
        return out

    def _predict(
        self, X: Any, combine: Callable[[Neighborhoods, Array], Array], size: int, dtype: type
    ) -> Array:
        """Find each query's neighbours and their votes, which ``combine`` makes ``size`` values."""
        Q, k, left_out = self._read_queries(X), self._k(), None
        n_queries, way_out = Q.shape[0], "Pass the queries in batches."
        refuse_oversized("The result", 8 * n_queries * size, MAX_RESULT_BYTES, way_out)
        if X is None:  # each training row is left out of its own vote, but its duplicates stay
            self._require_weight(k + 1, f"Leaving one row out with n_neighbors={k}")
            rows = np.arange(n_queries)
            left_out = LeftOut(rows, group=rows, share=np.ones(n_queries))

        def predict(neighbors: Neighborhoods, own_rows: Array | None) -> Array:
            return combine(neighbors, neighbor_votes(neighbors, k, self.weights))

        return self._reduce(Q, k, predict, np.empty((n_queries, size), dtype), left_out)

    def _duplicates(self) -> Duplicates:
        groups = find_duplicates(self._training_rows(), self._y, self._weight, self._is_precomputed)
        if len(groups.weight) == 1:
            raise ValueError(
                f"Leaving one row out needs two distinct rows, but of n_samples="
                f"{self.n_samples_fit_}, all that have weight are equal."
            )
        return groups

    def _leave_one_out_scores(self) -> Array:
        """Return the leave-one-out score of k = 1, 2, ..., from one search for the largest."""
        X, duplicates = self._training_rows(), self._duplicates()
        # No k may exceed the weight that stays in a row's vote when the row is left out.
        rows, _, share = duplicates.left_out
        available: Any = self._total_weight
        if self._is_precomputed and sparse.issparse(X):
            stored = sparse.csr_array((np.ones(X.nnz), X.indices, X.indptr), shape=X.shape)
            available = (stored @ self._weight)[rows]
        available = np.min(available - duplicates.weight * share[rows])
        max_k = max(1, int(min(MAX_AUTO_K, available * (1 + WEIGHT_RTOL / 2))))

        def score_each_k(neighbors: Neighborhoods, own_rows: Array | None) -> Array:
            truth = self._y[own_rows]
            votes = (neighbor_votes(neighbors, k, self.weights) for k in range(1, max_k + 1))
            return np.column_stack([self._row_scores(neighbors, v, truth) for v in votes])

        left_out, weight = duplicates.sample()
        scores = self._reduce(X, max_k, score_each_k, np.empty((len(weight), max_k)), left_out)
        return np.average(scores, axis=0, weights=weight * self._score_weights(left_out.rows))

    @abstractmethod
    def _row_scores(self, neighbors: Neighborhoods, votes: Array, truth: Array) -> Array:
        """Return how good each query's prediction is. Higher is better."""

    def _score_weights(self, rows: Array) -> Array:
        """Return the factor on each row's sample weight in a leave-one-out score."""
        return np.ones(len(rows))

    def _cells_per_query(self) -> int:
        """Return the number of values that a prediction needs, besides its neighbours."""
        return self._y.shape[1]

    def _shared_params(self) -> dict[str, Any]:
        """Return the parameters that scikit-learn's estimator takes too."""
        names = {"n_neighbors", "weights", "algorithm", "leaf_size", "n_jobs"}
        if self.n_neighbors == "auto":
            names.remove("n_neighbors")
        if self.metric != "gower":  # which scikit-learn lacks
            names |= {"p", "metric_params"}
        metric = "minkowski" if self.metric == "gower" else self._named_metric
        return {"metric": metric, **{name: getattr(self, name) for name in names}}
