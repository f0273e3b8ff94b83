"""The Gaussian mixture estimator."""

import math
from dataclasses import asdict
from itertools import compress
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Array, Indices
from ..._data.columns import fitted_columns
from ..._data.features import CATEGORICAL_FEATURES
from ..._data.lazy_results import keeps_lazy
from ..._data.validation import refuse_lazy
from ..._kernels.threads import N_JOBS_CONSTRAINT, single_threaded_blas
from .._categoricals import MixedEM
from .._covariance import COVARIANCE_TYPES, check_size
from .._em import EM, Run
from .._fitted import FittedMixture, fit_progress, warn_unless_converged
from .._floor import automatic_floor, make_floor, refine_floor
from .._gaussians import Gaussians
from .._profile import DataProfile, profile_of
from .._rows import AnyRows, ArrayRows, check_row_count
from .._starts import STARTS
from ._algorithms import complete, conditional_mixture, stepwise_em
from ._arguments import UserStart, check_start, known_row, start_by_label
from ._assigned import MATRICES, assigned_shape, checksums, gaussians_from
from ._selection import GaussianFitter, check_search, most_components


@public
class GMMEM(FittedMixture):
    r"""Gaussian mixture fitted by expectation-maximisation, on tables with categories and gaps.

    Each iteration computes the responsibilities, and from them the next parameters:

    .. math::

        r_{ik} \propto \pi_k \, N(x_i \mid \mu_k, \Sigma_k), \quad
        \pi_k \propto \sum_i w_i r_{ik}, \quad
        \mu_k = \frac{\sum_i w_i r_{ik} x_i}{\sum_i w_i r_{ik}}, \quad
        \Sigma_k = \frac{\sum_i w_i r_{ik} (x_i - \mu_k)(x_i - \mu_k)^T}{\sum_i w_i r_{ik}}

    where :math:`\pi`, :math:`\mu` and :math:`\Sigma` are ``weights_``, ``means_`` and
    ``covariances_``, and :math:`w` is ``sample_weight``. For a row with NaN, the density is that
    of its observed cells, and its terms in the sums are their expectations given those cells.
    Each :math:`\Sigma_k` is then constrained by ``covariance_type`` and ``reg_covar``.

    Each categorical column multiplies :math:`r_{ik}` by the component's probability of the row's
    label, from ``category_probabilities_``. Those are the labels' frequencies under the weights
    :math:`w_i r_{ik}`, with a small Dirichlet prior towards their overall frequencies.

    X may be a numeric Dask array or frame, which is read partition by partition. Methods that
    answer row by row are then lazy too.

    Every method follows ``weights_``, ``means_`` and whichever of the covariances, precisions or
    their factors was assigned or edited. Assigning them to a new model makes it usable.

    Parameters
    ----------
    n_components : int or "auto", default=1
        The number of components. "auto" counts upwards and keeps the count with the lowest BIC,
        stopping after four that bring no gain.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a diagonal for each, or one variance each.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this.
    reg_covar : float or "auto", default="auto"
        "auto" keeps each covariance above ``covariance_floor_``, which follows each column's
        scale and the step of its grid, and leaves it untouched otherwise. A number is added to
        each variance, as in ``GaussianMixture``.
    max_iter : int, default=100
        The most iterations over all rows, after each start has been chosen.
    n_init : int, default=1
        The number of starts. The likeliest result is kept.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        How a sample of the rows is first divided. "auto" tries k-means in several metrics, and
        keeps the likeliest after a few EM iterations, giving no credit for sitting on one value
        of a discrete column.
    weights_init : array-like of shape (n_components,), default=None
        Starting weights.
    means_init : array-like of shape (n_components, n_features), default=None
        Starting means. Parts of the start that are not given come from the rows nearest to each.
        A frame's columns are matched by label, as are the labels of the other two parts.
    precisions_init : array-like, default=None
        Starting inverse covariances, in the shape of ``covariances_``.
    max_components : int, default=30
        The largest count that ``n_components="auto"`` tries.
    learning_decay : float in (0.5, 1], default=0.7
        ``partial_fit`` steps by (the batch's weight / all weight seen) to this power. At 1 all
        batches count equally; lower values forget early ones sooner.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that are categories, by name, position or mask. By default, text and
        categorical dtypes and, beside those, columns of two values. See :doc:`/guide/tables`.
    random_state : int, RandomState instance or None, default=None
        Seeds the starts.
    warm_start : bool, default=False
        Whether ``fit`` continues from the fitted parameters.
    device : str, default="cpu"
        Where a fit's passes over the complete rows run: "cpu", "cuda", "cuda:N" or "auto". A GPU
        holds those rows, and works in float64. Every other method runs on the CPU. A Dask table
        needs "cpu", and a table with categories is always fitted there.
    n_jobs : int, default=None
        The number of threads; ``None`` follows OpenMP's setting. Results do not depend on it.
    verbose : bool or int, default=False
        Whether to show a progress bar.
    verbose_interval : int, default=10
        With ``verbose``, a line with the log-likelihood is written after this many iterations.

    Attributes
    ----------
    n_components_ : int
        The number of components.
    weights_ : ndarray of shape (n_components,)
        The components' probabilities.
    means_ : ndarray of shape (n_components, n_features)
        The components' means, with times in seconds. This and the next four attributes are NaN
        in the columns that are categories or are ignored.
    covariances_ : ndarray
        For k components and d columns, of shape (k, d, d) if full, (d, d) if tied, (k, d) if
        diagonal and (k,) if spherical.
    precisions_ : ndarray
        The inverse covariances, in the same shape.
    precisions_cholesky_ : ndarray
        Upper-triangular factors U with ``U @ U.T`` the precision, in the same shape.
    covariance_floor_ : ndarray of shape (n_features,)
        The least variances that ``reg_covar="auto"`` allows.
    categories_ : list of length n_features
        An array of each categorical column's labels, and None for any other column.
    category_probabilities_ : list of length n_features
        For each categorical column, an array of shape (n_components, n_labels), and else None.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    converged_ : bool
        Whether the last call met ``tol``.
    n_iter_ : int
        The iterations over all rows in the run that was kept.
    lower_bound_ : float
        The mean log-likelihood before the last update.
    lower_bounds_ : list of float
        The same, for each iteration.
    n_restarts_ : int
        How often a collapsed component was restarted in that run.
    bic_path_ : ndarray of shape (n_counts,)
        The criterion for 1, 2, ... components, without the credit for sitting on a few rows or on
        one value of a column. Only after a search by ``n_components="auto"``.
    n_samples_seen_ : float
        The total weight of the rows fitted so far.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    StudentMixture : Heavy-tailed components, for data with outliers.
    GMMImputer : A transformer that tunes a mixture for filling in missing cells.
    sklearn.mixture.GaussianMixture : The counterpart in scikit-learn.

    References
    ----------
    - Dempster, Laird and Rubin (1977), *Maximum Likelihood from Incomplete Data via the EM
      Algorithm*, Journal of the Royal Statistical Society B 39.
    - Ghahramani and Jordan (1994), *Supervised learning from incomplete data via an EM approach*,
      Advances in Neural Information Processing Systems 6.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import GMMEM
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> X[200:] += 10
    >>> model = GMMEM("auto", random_state=0).fit(X)
    >>> model.n_components_
    2
    >>> model.impute([[10.0, np.nan]]).round()
    array([[10., 10.]])
    """

    device = "cpu"  # for saved models that have no such parameter
    _shared: tuple[int, ...] = ()  # the numeric columns in which the components do not differ
    _pooled_rows = 0.0  # ``Floor.pooling`` in rows; only the imputer's mixture has this prior

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "covariance_type": [StrOptions(set(COVARIANCE_TYPES))],
        "tol": [Interval(Real, 0, None, closed="left")],
        "reg_covar": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "init_params": [StrOptions(set(STARTS))],
        "weights_init": ["array-like", None],
        "means_init": ["array-like", None],
        "precisions_init": ["array-like", None],
        "max_components": [Interval(Integral, 1, None, closed="left")],
        "learning_decay": [Interval(Real, 0.5, 1, closed="right")],
        **CATEGORICAL_FEATURES,
        "random_state": ["random_state"],
        "warm_start": ["boolean"],
        "device": [str],
        "n_jobs": N_JOBS_CONSTRAINT,
        "verbose": ["verbose"],
        "verbose_interval": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        max_components: int = 30,
        learning_decay: float = 0.7,
        categorical_features: ArrayLike | str | None = "from_dtype",
        random_state: Seed = None,
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        verbose: bool | int = False,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.max_components = max_components
        self.learning_decay = learning_decay
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.warm_start = warm_start
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    @atomic_fit
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, as an array or a raw frame. Any cell may be missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self : GMMEM
            The fitted mixture.
        """
        resume = self.warm_start and hasattr(self, "means_")
        profile = self._fit(*self._training_rows(X, sample_weight, resume), resume)
        self._warn_of_placeholders(profile)
        warn_unless_converged(self.converged_, self.max_iter)
        return self

    @atomic_fit
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take one step of stepwise EM on a batch. An unfitted model is fitted to the batch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The batch. The first must show every cluster, so shuffle sorted data.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self : GMMEM
            The updated mixture.
        """
        if not hasattr(self, "n_samples_seen_"):
            resume = hasattr(self, "means_")  # from assigned parameters
            self._fit(*self._training_rows(X, sample_weight, resume, streaming=not resume), resume)
            return self
        rows, n_samples = self._training_rows(X, sample_weight, resume=True)
        self.n_samples_seen_ += rows.total_weight
        step_size = (rows.total_weight / self.n_samples_seen_) ** self.learning_decay
        em = self._em(rows, n_samples * self.n_samples_seen_ / rows.total_weight)
        with single_threaded_blas():
            self._store(stepwise_em(em, self._mixture(), rows, step_size))
        return self

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Fit the mixture, and return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The components.
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def condition(self, columns: Any, values: ArrayLike) -> Self:
        """Return the distribution of the other columns, given the values of some.

        Parameters
        ----------
        columns : int, str or sequence of them
            The known columns, by label or by position. An integer that is a label is read as one.
        values : scalar, array-like of shape (n_known,), Series, dict or frame of one row
            Their values. Any that have labels are matched to the columns by them.

        Returns
        -------
        conditional : GMMEM
            A fitted mixture over the other columns, in their original order.
        """
        self._check_fitted()
        labels = fitted_columns(self)
        row = known_row(columns, values, self.n_features_in_, labels, self._features)
        free = np.isnan(row)
        if not self._is_used[free].any():
            raise ValueError("columns must leave a column that is neither an identifier nor empty.")
        mixture = conditional_mixture(self._mixture(), self._roles, row, self._covariance_type)
        model = clone(self).set_params(
            n_components=self.n_components_,
            covariance_type=self._covariance_type,
            weights_init=None,
            means_init=None,
            precisions_init=None,
        )
        model._keep_columns(self, free)
        model._store(Run(mixture, [], getattr(self, "converged_", False), 0))
        if hasattr(self, "n_samples_seen_"):
            model.covariance_floor_ = self.covariance_floor_[free]
            model.n_samples_seen_ = self.n_samples_seen_
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[free]
        elif labels is not None:
            model._column_labels_ = list(compress(labels, free))
        return model

    def impute(self, X: ArrayLike) -> Any:
        """Return a copy of X with each gap filled by its mean, or its likeliest label.

        Both are conditional on the row's other cells.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        X_imputed : ndarray or frame of shape (n_samples, n_features)
            The completed rows: a table like X if ``fit`` saw categories or times, else an array.
            Observed cells, identifiers and columns that were empty in ``fit`` are unchanged.
        """
        if not self._is_plain:
            refuse_lazy("impute with categories or times", X)
        return self._impute(X)

    @keeps_lazy
    def _impute(self, X: ArrayLike) -> Any:
        return self._fill_table(X, self._complete(self._read_query(X), self.n_jobs))

    def _numeric_components(self) -> Gaussians:
        weights, means = self._weights_and_means()
        matrices = {name: self._matrices(name) for name in MATRICES if name in vars(self)}
        now, stored = checksums(vars(self)), vars(self).get("_checksums", {})
        assigned = [name for name in matrices if now[name] != stored.get(name)]
        return gaussians_from(self._kind, weights, means, matrices, assigned)

    def _adopt_assigned(self) -> None:
        """Complete a model that was never fitted, but has had its parameters assigned."""
        if "_checksums" in vars(self) or "means_" not in vars(self):
            return
        self.n_components_, self.n_features_in_ = assigned_shape(vars(self))
        self._covariance_type, self._cache = self.covariance_type, {}

    def _complete(self, coded: Array, n_jobs: int | None) -> Array:
        roles = self._roles
        has_gaps = bool(np.isnan(roles.narrow(coded).min(initial=0)))
        check_size(self._kind, self.n_components_, int(roles.is_numeric.sum()), has_gaps)
        return complete(self._mixture(), roles, coded, n_jobs)

    def _keep_columns(self, source: "GMMEM", kept: Any) -> None:
        """Read and write tables as another model does, with only some of its columns."""
        self._cache, self.n_features_in_ = {}, int(kept.sum())
        if source._features is not None:
            self._schema_ = [asdict(feature) for feature in compress(source._features, kept)]
        if layout := vars(source).get("_layout_"):
            parts = {key: list(compress(layout[key], kept)) for key in ("names", "dtypes")}
            self._layout_ = layout | parts
        if self._listed() is not None:
            self.categorical_features = self._n_levels > 0

    def _baseline(self) -> Any:
        from ._baseline import GaussianMixtureBaseline  # sklearn.mixture is slow to import

        shared = GaussianMixtureBaseline().get_params()
        return GaussianMixtureBaseline(**{name: getattr(self, name) for name in shared})

    def _em(self, rows: AnyRows, n_samples: float) -> EM:
        roles = self._roles
        floor = make_floor(self.reg_covar, roles.narrow(self.covariance_floor_))
        floor = floor._replace(
            shared=tuple(self._shared) if floor.automatic else (),
            pooling=self._pooled_rows / n_samples,
        )
        em = EM(roles.kind(self.covariance_type), floor, self.tol, self.max_iter)
        if isinstance(rows, ArrayRows) and rows.indicators is not None:
            return MixedEM.beside(em, rows, roles.bounds, n_samples)
        if self.device == "cpu":
            return em
        from ._device import on_device  # imports torch

        return on_device(em, self.device, rows)

    def _training_rows(
        self, X: Any, sample_weight: ArrayLike | None, resume: bool, streaming: bool = False
    ) -> tuple[AnyRows, float]:
        if resume:
            self._adopt_assigned()
            has_count = self.n_components in ("auto", self.n_components_)
            if self.covariance_type != self._covariance_type or not has_count:
                raise ValueError(
                    "n_components and covariance_type cannot change while a fit is continued. "
                    "Call fit with warm_start=False."
                )
        if self.device != "cpu":
            refuse_lazy(f"GMMEM with device={self.device!r}", X)
        rows, n_samples = self._read_rows(X, sample_weight, not resume, streaming)
        if resume:
            check_size(self._kind, self.n_components_, rows.n_columns, rows.incomplete)
        return rows, n_samples

    def _fit(self, rows: AnyRows, n_samples: float, resume: bool) -> DataProfile:
        """Measure the columns, set the covariance floor from them, and run EM above it."""
        given = UserStart() if resume else self._check_arguments(rows, n_samples)
        with fit_progress(type(self).__name__, self.verbose, self.verbose_interval) as report:
            profile, roles = profile_of(rows), self._roles
            self.covariance_floor_ = roles.widen(automatic_floor(profile.scales, profile.steps))
            kept = self._shared if resume else ()
            self._shared = tuple(j for j in kept if j in profile.point_masses.unrelated)
            em = self._em(rows, n_samples)
            if resume:
                run = em.run(
                    self._mixture(), rows, getattr(self, "lower_bound_", -math.inf), report
                )
            else:
                rng = make_rng(self.random_state)
                fitter = GaussianFitter(
                    em, profile, self.init_params, self.n_init, rng, report, given
                )
                run, criteria = fitter.choose(self.n_components, self.max_components)
                if criteria:
                    self.bic_path_ = np.array(criteria)
            em, run = refine_floor(em, run, profile)
            if em.floor.automatic:
                self.covariance_floor_ = roles.widen(em.floor.min_variances)
            self._shared = em.floor.shared
            self._store(run)
        self.n_samples_seen_ = rows.total_weight
        return profile

    def _check_arguments(self, rows: AnyRows, n_samples: float) -> UserStart:
        """Refuse parameters that do not suit these rows, and return the user's start."""
        # The attributes span all the columns.
        kind, d = COVARIANCE_TYPES[self.covariance_type], self.n_features_in_
        given = self.weights_init, self.means_init, self.precisions_init
        if isinstance(self.n_components, str):
            check_search(rows, any(part is not None for part in given) or not self.max_iter)
            check_size(kind, most_components(kind, rows, self.max_components), d, rows.incomplete)
            return UserStart()
        check_row_count(self.n_components, n_samples)
        check_size(kind, self.n_components, d, rows.incomplete)
        given = start_by_label(*given, kind, fitted_columns(self))
        return check_start(*given, kind, self.n_components, self._roles)

    def _store(self, run: Run) -> None:
        self._store_run(run)
        mixture = run.mixture.gaussians
        self.covariances_ = self._published(mixture.covariances)
        self.precisions_cholesky_ = self._published(mixture.factors)
        self.precisions_ = self._published(mixture.precisions(mixture.factors))
        self._checksums = checksums(vars(self))
        self.n_restarts_ = run.n_restarts
