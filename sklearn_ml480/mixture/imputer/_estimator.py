"""The imputer that stands on a Gaussian mixture."""

from collections.abc import Callable
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar

from ..._base.estimator import atomic_fit, public
from ..._base.progress import progress_bar
from ..._base.seeds import Seed, draw_seed, make_rng
from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Array, Floats
from ..._data.features import CATEGORICAL_FEATURES
from ..._data.schema import Feature
from ..._data.validation import check_array
from ..._data.weights import canonical_rows
from .._columns import MixedTableReader
from .._covariance import COVARIANCE_TYPES, check_size
from .._fitted import warn_unless_converged
from .._profile import standardise
from .._rows import ArrayRows, check_row_count
from ..gaussian._estimator import GMMEM
from ._imputation import conditional_draws, hidden_cell_errors, in_deviations, label_deviation
from ._outliers import mask_outliers, outlier_limits
from ._regression import OneHotRegression
from ._search import DEFAULT_REG_COVAR, MIN_SEARCH_ROWS, search, with_sparse_columns_refitted

_SHARED = ["n_components", "covariance_type", "max_components", "tol"]
_SHARED += ["random_state", "n_jobs", "verbose"]


@public
class GMMImputer(OneToOneFeatureMixin, TransformerMixin, MixedTableReader):
    r"""Fill missing numbers and labels from the rest of their row, under a mixture model.

    A :class:`GMMEM` is fitted to the observed cells of the standardised columns. A row's missing
    cells m then follow from its observed cells o:

    .. math::

        \hat x_m = \sum_k p(k \mid x_o) \,
        (\mu_{k,m} + \Sigma_{k,mo} \Sigma_{k,oo}^{-1} (x_o - \mu_{k,o}))

    where :math:`\mu_k` and :math:`\Sigma_k` are the means and covariances of ``mixture_``. A
    missing label is the likeliest one under the same :math:`p(k \mid x_o)`.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of components. "auto" tries 1, 4, 16, ... and keeps the one that best restores
        hidden cells of held-out rows. One component is linear regression on the other columns.
        "auto" also fills a number by regression on one-hot labels where that restores it better.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        As in :class:`GMMEM`.
    reg_covar : float or "auto", default="auto"
        The share of each column's variance that is added to the components' variances. More
        gives smoother imputations. "auto" chooses it on the same held-out rows.
    max_components : int, default=64
        The largest count that ``n_components="auto"`` may try.
    tol : float, default=1e-2
        EM stops when the mean log-likelihood changes by less than this.
    max_iter : int, default=100
        The most iterations of each run of EM.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that are categories, by name, position or mask. By default, text and
        categorical dtypes and, beside those, columns of two values. See :doc:`/guide/tables`.
    random_state : int, RandomState instance or None, default=None
        Seeds the held-out rows and the starts.
    n_jobs : int, default=None
        The number of threads; ``None`` follows OpenMP's setting. Results do not depend on it.
    verbose : bool or int, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    mixture_ : GMMEM
        The mixture over the standardised columns, with each label's position in place of it.
    ranges_ : ndarray of shape (2, n_features)
        The lower and upper limits beyond which a cell is taken for a slip or a placeholder. Such a
        cell is returned unchanged, but is otherwise treated as missing. Most limits are infinite.
    mean_ : ndarray of shape (n_features,)
        The mean of each numeric column's observed cells within those limits, and else NaN.
    scale_ : ndarray of shape (n_features,)
        Their standard deviation. For a category, the root of the share of cells that differ from
        its commonest label.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    n_components_ : int
        The number of components.
    reg_covar_ : float
        The share of the variances that was added.
    n_iter_ : int
        The iterations of the last run of EM, on all rows.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    GMMEM : The mixture itself, whose ``impute`` does no standardising or tuning.
    sklearn.impute.IterativeImputer : Regresses each column on the others in turn.

    References
    ----------
    - Ghahramani and Jordan (1994), *Supervised learning from incomplete data via an EM approach*,
      Advances in Neural Information Processing Systems 6.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import GMMImputer
    >>> x = np.random.default_rng(0).uniform(-5, 5, 1000)
    >>> imputer = GMMImputer(random_state=0).fit(np.column_stack([x, np.abs(x)]))
    >>> imputer.transform([[-3, np.nan], [4, np.nan]]).round(1)
    array([[-3.,  3.],
           [ 4.,  4.]])
    """

    _parameter_constraints = {
        "reg_covar": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        **CATEGORICAL_FEATURES,
        **{name: GMMEM._parameter_constraints[name] for name in _SHARED},
    }

    _regression_: dict[str, Any] | None = None  # the fields of ``OneHotRegression``, if it is used

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        covariance_type: str = "full",
        reg_covar: float | str = "auto",
        max_components: int = 64,
        tol: float = 1e-2,
        max_iter: int = 100,
        categorical_features: ArrayLike | str | None = "from_dtype",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.max_components = max_components
        self.tol = tol
        self.max_iter = max_iter
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit the mixture to the observed cells.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, as an array or a raw frame.
        y : None
            Ignored.

        Returns
        -------
        self : GMMImputer
            The fitted imputer.
        """
        checked = self._read_table(X)
        if empty := [feature.name for feature in self._features or [] if feature.kind == "empty"]:
            raise ValueError(
                f"Columns {empty} of X have no observed value to learn from. Drop them."
            )
        table, dtype, roles = checked.astype(np.float64), checked.dtype, self._roles
        del checked  # may be a copy of X
        k = 1 if isinstance(self.n_components, str) else self.n_components
        check_row_count(k, len(table))
        check_size(COVARIANCE_TYPES[self.covariance_type], k, table.shape[1], incomplete=True)
        self.ranges_ = outlier_limits(table, roles.is_numeric)
        table = mask_outliers(table, self.ranges_)
        rows, means, deviations = standardise(
            roles.rows(table, self.n_jobs, *canonical_rows(table)), dtype
        )
        self.mean_, self.scale_ = roles.widen(means), roles.widen(deviations)
        if rows.X is not table:
            table[:, roles.is_numeric] = rows.X
            self.scale_[roles.is_categorical] = [
                label_deviation(codes) for codes in table.T[roles.is_categorical]
            ]
        with progress_bar(label=type(self).__name__, verbose=self.verbose, unit="fit") as bar:
            mixture, regression = self._choose(table, rows, k, bar.update)
            self._regression_ = None if regression is None else regression._asdict()
            mixture._fit(rows, len(table), resume=hasattr(mixture, "means_"))
            self.mixture_ = with_sparse_columns_refitted(mixture, rows)
            bar.update()
        warn_unless_converged(mixture.converged_, self.max_iter)
        self.n_components_ = mixture.n_components_
        self.reg_covar_ = mixture.reg_covar
        self.n_iter_ = mixture.n_iter_
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Return a copy of X with each gap filled by its conditional mean or likeliest label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        X_imputed : ndarray or frame of shape (n_samples, n_features)
            The completed rows: a table like X if ``fit`` saw categories or times, else an array.
            Observed cells and identifiers are unchanged.
        """
        return self._fill_table(X, self._impute(self._read_query(X)))

    def sample_imputations(
        self, X: ArrayLike, n_imputations: int = 1, random_state: Seed = None
    ) -> Any:
        """Return copies of X whose missing cells are drawn from their conditional distribution.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        n_imputations : int, default=1
            The number of independent copies.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws. Without it, each call gives fresh ones.

        Returns
        -------
        X_imputed : ndarray of shape (n_imputations, n_samples, n_features), or list
            The completed tables, as a list of tables like X if ``fit`` saw categories or times.
            The missing cells of one row are drawn jointly.
        """
        checked = self._read_query(X)
        check_scalar(n_imputations, "n_imputations", Integral, min_val=1)
        rng = make_rng(random_state)
        mixture, standard = self.mixture_._mixture(), self._standardised(checked)
        out = np.empty((n_imputations, *checked.shape), checked.dtype)
        for table in out:
            drawn = conditional_draws(mixture, self._roles, standard, rng)
            table[:] = self._fill(checked, self._regressed(standard, drawn, rng))
        return out if self._is_plain else [self._fill_table(X, table) for table in out]

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Hide each observed cell in turn, a fifth at a time, and score how it is restored.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Minus the mean squared error, in units of ``scale_``, where a wrong label is an error
            of one. Column means and commonest labels score about -1.
        """
        checked = self._read_query(X, dtype=np.float64)
        checked = mask_outliers(checked, self.ranges_)
        errors = hidden_cell_errors(self._impute, checked, self.scale_, self.is_categorical_)
        return -float(errors.sum())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _baseline(self) -> Any:
        from ._baseline import IterativeImputerBaseline

        return IterativeImputerBaseline(
            categorical_features=self.categorical_features, random_state=self.random_state
        )

    def _impute(self, X: Array) -> Array:
        standard = self._standardised(X)
        filled = self.mixture_._complete(standard, self.n_jobs)
        return self._fill(X, self._regressed(standard, filled))

    def _regressed(self, standard: Floats, filled: Floats, rng: Any = None) -> Floats:
        if self._regression_ is None:
            return filled
        return OneHotRegression(**self._regression_).refill(standard, filled, rng)

    @property
    def _origin_and_unit(self) -> tuple[Floats, Floats]:
        """What standardises the numeric columns, and leaves the codes as they are."""
        is_numeric = self._roles.is_numeric
        return np.where(is_numeric, self.mean_, 0), np.where(is_numeric, self.scale_, 1)

    def _standardised(self, X: Array) -> Floats:
        origin, unit = self._origin_and_unit
        standard = in_deviations(mask_outliers(X, self.ranges_) - origin, unit)
        return check_array(standard, ensure_all_finite="allow-nan", input_name="X")

    def _fill(self, X: Array, standard: Floats) -> Array:
        """Return X completed from standardised rows, which are overwritten."""
        origin, unit = self._origin_and_unit
        standard *= unit
        standard += origin
        np.copyto(standard, X, where=~np.isnan(X))
        return standard.astype(X.dtype, copy=False)

    def _choose(
        self, table: Floats, rows: ArrayRows, k: int, report: Callable[[], object]
    ) -> tuple[GMMEM, OneHotRegression | None]:
        """Return the mixture to fit to all rows, which a search has begun, and any regression."""
        rng = make_rng(self.random_state)
        tune_count, tune_reg_covar = self.n_components == "auto", self.reg_covar == "auto"
        model = GMMEM(
            k,
            reg_covar=DEFAULT_REG_COVAR if tune_reg_covar else self.reg_covar,
            init_params="kmeans",
            categorical_features=self.is_categorical_,
            random_state=draw_seed(rng),
            **{
                name: getattr(self, name)
                for name in ["covariance_type", "tol", "max_iter", "n_jobs"]
            },
        )
        # Trials see only some of the rows, so the codes are fixed here.
        model._cache, model.n_features_in_ = {}, self.n_features_in_
        if self._features is not None:
            model._schema_ = [asdict(_as_coded(feature)) for feature in self._features]
        # Without this prior, a small component would extrapolate from a few outliers.
        model._pooled_rows = model._roles.kind(self.covariance_type).rows_needed(rows.n_columns)
        if not (tune_count or tune_reg_covar) or len(rows) < max(MIN_SEARCH_ROWS, 2 * k):
            return model, None
        max_components = self.max_components if tune_count else None
        units = np.where(self._roles.is_numeric, np.sign(self.scale_), self.scale_)
        return search(model, table, rows, units, max_components, tune_reg_covar, rng, report)


def _as_coded(feature: Feature) -> Feature:
    """Return what a column is in a coded matrix."""
    kind = feature.kind if feature.kind in ("category", "identifier") else "number"
    return Feature(feature.name, kind, list(range(feature.n_levels)))
