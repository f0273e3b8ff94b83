"""The LLE estimator."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, check_non_negative

from .._base.errors import refuse_oversized, warn
from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array, Floats, Indices
from .._data.distances import RowComparer, has_gaps, set_table_tags
from .._data.features import CATEGORICAL_FEATURES
from .._data.validation import check_array
from .._data.weights import distinct_rows
from .._kernels.search import Gower
from .._kernels.threads import N_JOBS_CONSTRAINT, single_threaded_blas
from ._connectivity import rows_to_embed
from ._embedding import N_STAGES, locally_linear_embedding
from ._reconstruction import VARIANTS, Options, interpolate
from ._spaces import Coordinates, Distances, MixedRows, Space, distinct_by_distance
from ._spectrum import MEMORY_LIMIT, Solver
from ._trustworthiness import euclidean_with_gaps, trustworthiness_against, trustworthiness_among


@public
class LLE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RowComparer):
    r"""Locally linear embedding.

    Each row is written as a weighted sum of its ``n_neighbors`` nearest rows :math:`N(i)`. The
    embedding :math:`Y` is the ``n_components`` columns that the same weights reconstruct best:

    .. math::

        W = \arg\min_W \sum_i \Big\| x_i - \sum_{j \in N(i)} W_{ij} x_j \Big\|^2
        \quad \text{subject to} \quad \sum_j W_{ij} = 1,

        Y = \arg\min_Y \| (I - W) Y \|^2
        \quad \text{subject to} \quad Y^T Y = I, \; Y^T 1 = 0.

    A row's weights are proportional to :math:`(G + r \operatorname{tr}(G) I)^{-1} 1`, where
    :math:`G` is the Gram matrix of the offsets to its neighbours and :math:`r` is ``reg``. The
    columns of :math:`Y` are the bottom eigenvectors of :math:`(I - W)^T (I - W)` after the
    constant one.

    In a table with categories, times or gaps, the neighbours are found by Gower's distance, and an
    offset's length along each column is that column's term of the distance.

    Duplicate rows count once and share one position. If the neighbour graph falls apart, each
    piece is embedded on its own and the pieces are joined by their shortest links, with a warning.
    Rows with the same labels are embedded together, and these groups are placed by multidimensional
    scaling. So is each row of a group too small to trace a surface.

    Parameters
    ----------
    n_neighbors : int, default=5
        Distinct rows that reconstruct each row.
    n_components : int, default=2
        Columns of the embedding.
    reg : float, default=1e-3
        Ridge on each local Gram matrix, as a share of its trace. 0 gives the shortest of the
        weight vectors that reconstruct best. ``"ltsa"`` and ``"hessian"`` use it only to place
        new rows.
    method : {"standard", "modified", "ltsa", "hessian"}, default="standard"
        What replaces :math:`I - W`. ``"modified"`` keeps several weight vectors for each row,
        which distorts less. ``"ltsa"`` asks that Y be an affine function of each neighbourhood's
        tangent coordinates, and ``"hessian"`` that its second derivatives in them vanish, which as
        in scikit-learn gives the same embedding unless ``hessian_tol`` drops one. With d =
        ``n_components``, they need more neighbours than d, d + 1 and d (d + 3) / 2.
    hessian_tol : float, default=1e-4
        ``"hessian"`` drops a second derivative that a neighbourhood determines less well than
        this share of the best one.
    modified_tol : float, default=1e-12
        ``"modified"`` skips a Householder reflection whose vector is shorter than this.
    metric : {"auto", "euclidean", "gower", "precomputed"}, default="auto"
        ``"auto"`` is ``"gower"`` if the training table has categories, times or gaps, and
        otherwise ``"euclidean"``. With ``"precomputed"``, X holds distances to the training rows.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories: by dtype, or as names, positions or a mask.
        See :doc:`/guide/tables`.
    eigen_solver : {"auto", "arpack", "dense"}, default="auto"
        ``"auto"`` is dense up to 150 rows, and sparse shift-invert (``"arpack"``) above.
    tol : float, default=1e-10
        ARPACK's relative tolerance. 0 is the machine's precision.
    max_iter : int or None, default=None
        The most restarts of ARPACK. If they do not reach ``tol``, ``fit`` raises an error.
    neighbors_algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The Euclidean search, as ``algorithm`` in :class:`KNN`. Every choice gives the same result.
    random_state : int, RandomState or None, default=None
        Seeds the sparse solver's start, which moves the result only within its tolerance.
        ``None`` is a fixed start.
    n_jobs : int or None, default=None
        Threads for the search, the weights and dense factors. ``None`` follows OpenMP.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Positions of the training rows. In a connected graph, each column's entry of largest
        magnitude is positive.
    reconstruction_error_ : float
        The sum of the eigenvalues behind the embedding, over all pieces. If the rows differ in
        their labels, it is :math:`\|(I - W) Y\|^2`.
    n_iter_ : int
        The times that ARPACK filled its basis, in the piece that took most. A dense solve is 1.
    n_connected_components_ : int
        Pieces of the neighbour graph.
    effective_metric_ : str
        The metric that was used: ``"euclidean"``, ``"gower"`` or ``"precomputed"``.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    sklearn.manifold.LocallyLinearEmbedding : The counterpart, whose parameters this shares.
    sklearn.decomposition.PCA : A linear embedding, for rows that lie near a flat surface.

    References
    ----------
    - Roweis and Saul (2000), *Nonlinear Dimensionality Reduction by Locally Linear Embedding*,
      Science 290(5500), 2323-2326.
    - Gower (1971), as described in the documentation of ``gower.dist`` in R's StatMatch.
    - Zhang and Wang, *MLLE: Modified Locally Linear Embedding Using Multiple Weights*; Zhang and
      Zha's local tangent space alignment; and Donoho and Grimes's Hessian eigenmaps; all as
      described in scikit-learn's documentation of ``LocallyLinearEmbedding``.

    Examples
    --------
    >>> from sklearn.datasets import make_swiss_roll
    >>> from sklearn_ml480 import LLE
    >>> X, _ = make_swiss_roll(1000, random_state=0)
    >>> model = LLE(n_neighbors=12).fit(X)
    >>> model.transform(X[:3]).shape
    (3, 2)
    >>> model.score(X) > 0.98
    True
    """

    _parameter_constraints = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "reg": [Interval(Real, 0, None, closed="left")],
        "method": [StrOptions(set(VARIANTS))],
        "hessian_tol": [Interval(Real, 0, None, closed="left")],
        "modified_tol": [Interval(Real, 0, None, closed="left")],
        "metric": [StrOptions({"auto", "euclidean", "gower", "precomputed"})],
        **CATEGORICAL_FEATURES,
        "eigen_solver": [StrOptions({"auto", "arpack", "dense"})],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "neighbors_algorithm": [StrOptions({"auto", "kd_tree", "ball_tree", "brute"})],
        "random_state": ["random_state"],
        "n_jobs": N_JOBS_CONSTRAINT,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        method: str = "standard",
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        metric: str = "auto",
        categorical_features: Any = "from_dtype",
        eigen_solver: str = "auto",
        tol: float = 1e-10,
        max_iter: int | None = None,
        neighbors_algorithm: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.method = method
        self.hessian_tol = hessian_tol
        self.modified_tol = modified_tol
        self.metric = metric
        self.categorical_features = categorical_features
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.neighbors_algorithm = neighbors_algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Embed the rows of X. ``y`` is ignored."""
        data = self._read_table(X, ensure_min_samples=2)
        self._choose_metric(data)
        distinct, inverse = self._choose_points(data)
        k, method = self._k, VARIANTS[self.method]
        if k < self.n_neighbors:
            warn(
                f"X has only {k + 1} distinct rows, so each is reconstructed from all the others, "
                f"and not from n_neighbors={self.n_neighbors}."
            )
            method = method if k > method.too_few(self.n_components) else VARIANTS["standard"]
        options = Options(
            self.n_components, self.reg, self.hessian_tol, self.modified_tol, self.n_jobs
        )
        rng = make_rng(0 if self.random_state is None else self.random_state)
        solver = Solver(self.eigen_solver, self.tol, self.max_iter, rng, self.n_jobs)
        total = N_STAGES * len(self._rows)
        with (
            progress_bar(label="LLE", total=total, verbose=self.verbose) as bar,
            single_threaded_blas(),
        ):
            result = locally_linear_embedding(self._space(), k, method, options, solver, bar.update)
        if result.repaired:
            self._warn_disconnected(result.n_pieces)
        positions = np.empty((len(data), self.n_components))
        positions[self._rows] = result.positions
        if len(distinct) > len(self._rows):
            others = np.setdiff1d(distinct, self._rows)
            positions[others] = self._place(data[others], result.positions)
        self.embedding_ = positions[distinct[inverse]]
        self.reconstruction_error_ = result.reconstruction_error
        self.n_iter_ = result.n_iter
        self.n_connected_components_ = int(result.n_pieces)
        self._n_features_out = self.n_components
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Floats:
        """Embed the rows of X and return their positions, exactly as ``transform`` would."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: ArrayLike) -> Floats:
        """Place rows by their weights on the nearest training rows."""
        return self._embed_queries(self._read_queries(X))

    @available_if(lambda self: not self._precomputed)
    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Map positions back to rows, by their weights on the nearest embedded rows.

        This needs training rows that are all numbers, with no gap.
        """
        check_is_fitted(self)
        if self._columns_not_numbers() or has_gaps(self._points):
            raise ValueError(
                "inverse_transform averages training rows, which it cannot do if they have "
                "categories, times or gaps. Look up the nearest rows of embedding_ instead."
            )
        positions = check_array(X, dtype=np.float64, estimator=self, input_name="X")
        if positions.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {positions.shape[1]} columns, but the embedding has {self._n_features_out}."
            )
        space = self._cached(
            "embedded", lambda: Coordinates(self.embedding_[self._rows], self.n_jobs)
        )
        return self._interpolate(space, self._points, positions)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the trustworthiness of ``transform(X)`` at 5 neighbours; 1 is best.

        Distinct rows are ranked among themselves or, with precomputed distances, against the
        training rows. Above 2,000 rows the mean is taken over a fixed 2,000 of them.
        """
        queries = self._read_queries(X)
        if self._precomputed:
            reference = self.embedding_[self._rows]
            return trustworthiness_against(queries, self._embed_queries(queries), reference)
        embedded = self._embed_queries(queries)
        if self.effective_metric_ == "gower":
            gower = Gower(**self._gower_).with_gaps_of(queries, distinct_rows(queries)[0])
            return trustworthiness_among(queries, embedded, gower.pairwise)
        if has_gaps(queries):
            return trustworthiness_among(queries, embedded, euclidean_with_gaps)
        return trustworthiness_among(queries, embedded)

    @property
    def _precomputed(self) -> bool:
        return getattr(self, "effective_metric_", self.metric) == "precomputed"

    @property
    def _k(self) -> int:
        """The neighbours of each point. A table of a few labels may have few distinct rows."""
        return min(self.n_neighbors, len(self._points) - 1)

    def _choose_metric(self, data: Array) -> None:
        self.effective_metric_, self._takes_gaps = self.metric, self.metric in ("auto", "gower")
        if self.metric == "auto":
            self.effective_metric_ = "gower" if self._needs_gower(data) else "euclidean"
        if self.effective_metric_ == "gower":
            self._gower_: dict[str, Any] = self._learn_gower(data)
        else:
            self._refuse_what_needs_gower(data, self.metric, allow_gaps=self._takes_gaps)

    def _choose_points(self, data: Array) -> tuple[Indices, Indices]:
        """Store the rows to embed as ``_points``, and their positions in X as ``_rows``.

        Return the distinct rows, and which of them each row of X is.
        """
        if self._precomputed:
            check_non_negative(data, "LLE, as precomputed distances")
            distinct, inverse = distinct_by_distance(data)
            self._rows, self._points = distinct, data[np.ix_(distinct, distinct)]
        else:
            distinct, inverse = distinct_rows(data)
            self._rows = distinct[self._has_value(data)[distinct]] if has_gaps(data) else distinct
            self._points = data[self._rows]
        self._check_sizes(len(data))
        if self.effective_metric_ == "gower" and has_gaps(self._points):
            kept = rows_to_embed(self._build_space(), self._k)
            self._rows, self._points = self._rows[kept], self._points[kept]
        return distinct, inverse

    def _has_value(self, X: Array) -> Any:
        return ~np.isnan(X[:, self._is_used]).all(axis=1)

    def _check_sizes(self, n_samples: int) -> None:
        (n_rows, n_features), k = self._points.shape, self.n_neighbors
        if k >= n_samples or n_rows < 2:
            raise ValueError(
                f"n_neighbors={k} needs at least {k + 1} distinct rows, but X has {n_rows}."
            )
        if self.n_components > n_features:
            raise ValueError(f"n_components={self.n_components} exceeds {n_features=}.")
        method = VARIANTS[self.method]
        if k <= method.too_few(self.n_components):
            raise ValueError(
                f"method={self.method!r} needs n_neighbors > {method.too_few_text}, "
                f"got {k} and {self.n_components}."
            )
        # A weight is held several times over, with its position, while I - W is assembled.
        n_bytes = 48 * n_rows * self._k ** (1 if method.one_equation_per_point else 2)
        refuse_oversized("The weights", n_bytes, MEMORY_LIMIT, "Lower n_neighbors.")

    def _warn_disconnected(self, n_pieces: int) -> None:
        fault = f"it has {n_pieces} pieces"
        if n_pieces == 1:
            fault = "some groups of rows have no neighbour outside themselves"
        warn(
            f"The neighbour graph is disconnected at n_neighbors={self.n_neighbors}: {fault}. "
            "They were joined by their shortest links, so their places relative to each "
            "other mean little. A larger n_neighbors may connect them.",
        )

    def _build_space(self) -> Space:
        if self._precomputed:
            return Distances(self._points)
        if self.effective_metric_ == "gower":
            return MixedRows(self._points, Gower(**self._gower_), self.n_jobs)
        return Coordinates(self._points, self.n_jobs, self.neighbors_algorithm)

    def _space(self) -> Space:
        return self._cached("space", self._build_space)

    def _read_queries(self, X: ArrayLike) -> Array:
        queries = self._read_query(X, ensure_all_finite=self._precomputed or "allow-nan")
        if not self._takes_gaps:
            self._refuse_what_needs_gower(queries, self.effective_metric_, allow_gaps=False)
        if self._precomputed:
            check_non_negative(queries, "LLE, as precomputed distances")
            return queries[:, self._rows]
        return queries

    def _embed_queries(self, queries: Array) -> Floats:
        return self._place(queries, self.embedding_[self._rows])

    def _place(self, queries: Array, positions: Floats) -> Floats:
        """Interpolate the points' positions. A query with no value at all goes to their centre."""
        if not has_gaps(queries):
            return self._interpolate(self._space(), positions, queries)
        placed = np.tile(positions.mean(axis=0), (len(queries), 1))
        if (known := self._has_value(queries)).any():
            placed[known] = self._interpolate(self._space(), positions, queries[known])
        return placed

    def _interpolate(self, space: Space, values: Array, queries: Array) -> Floats:
        k = min(self.n_neighbors, len(space))
        with single_threaded_blas():
            return interpolate(space, values, queries, k, self.reg, self.n_jobs)

    def _baseline(self) -> BaseEstimator:
        from ._baseline import ScoredLocallyLinearEmbedding

        if self.metric == "precomputed":
            raise ValueError(
                "LocallyLinearEmbedding takes no precomputed distances. Pass baselines=."
            )
        shared = self.get_params()
        del shared["metric"], shared["categorical_features"], shared["verbose"]
        if self.max_iter is None:  # our tolerance might not be reached within its iterations
            del shared["max_iter"], shared["tol"]
        return ScoredLocallyLinearEmbedding(**shared)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        set_table_tags(tags, self.metric in ("auto", "gower"))
        return tags
