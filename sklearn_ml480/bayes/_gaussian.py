"""The GaussianDensity estimator."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._base.errors import refuse_oversized, warn
from .._base.estimator import Estimator, atomic_fit, public
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array, Floats, Indices
from .._data.columns import fitted_columns
from .._data.lazy_results import keeps_lazy
from .._data.partitions import check_table, weighted_total
from .._data.statistics import equal_up_to_rounding
from .._data.validation import check_query
from ._discriminant import pool_covariances
from ._given import covariance_root, in_order
from ._moments import MEMORY_LIMIT, Scatter, refuse_overflow
from ._normal import (
    expected_rows,
    factorise_covariance,
    log_density,
    marginal_log_density,
    posterior_mode,
    squared_mahalanobis,
)


@public
class GaussianDensity(DensityMixin, Estimator):
    r"""One multivariate normal, by maximum likelihood or as the mode of a conjugate posterior.

    With :math:`n` rows of mean :math:`\bar x` and scatter :math:`S`, maximum likelihood gives
    :math:`\bar x` and :math:`S / n`. Under the normal-inverse-Wishart prior
    :math:`(\mu_0, \kappa, \nu, \Psi)`, the joint mode in :math:`d` columns is

    .. math::

        \mu = \frac{\kappa \mu_0 + n \bar x}{\kappa + n}, \quad
        \Sigma = \frac{\Psi + S + \frac{\kappa n}{\kappa + n} (\bar x - \mu_0)(\bar x - \mu_0)^T}
        {\nu + n + d + 2}.

    X may be a Dask array or frame, which is read partition by partition. Methods that answer row
    by row are then lazy too.

    Parameters
    ----------
    method : {"ml", "map"}, default="ml"
        Maximum likelihood, or the posterior mode. The four priors need ``"map"``.
    reg_covar : float, default=0.0
        Added to the diagonal of the covariance. A covariance that is still singular is widened
        just enough to have a density, with a warning.
    mean_prior : array-like of shape (n_features,), default=None
        :math:`\mu_0`. By default, the mean of the rows. Like ``covariance_prior``, it is matched
        to a frame's columns by label.
    mean_precision_prior : float, default=None
        :math:`\kappa`, the number of rows that ``mean_prior`` is worth. By default, 1.
    degrees_of_freedom_prior : float, default=None
        :math:`\nu > d - 1`. By default, :math:`d + 2`.
    covariance_prior : array-like of shape (n_features, n_features), default=None
        :math:`\Psi`. By default, :math:`\nu + d + 2` times the columns' variances, which shrinks
        the correlations and leaves the variances as they are.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The mean.
    covariance_ : ndarray of shape (n_features, n_features)
        The covariance.
    precision_ : ndarray of shape (n_features, n_features)
        Its inverse.
    n_samples_seen_ : float
        The total weight of the rows so far.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    GMMEM : A mixture of normals, for data with several modes or missing values.
    BayesClassifier : One density for each class.

    References
    ----------
    - Bishop (2006), *Pattern Recognition and Machine Learning*, sections 2.3.4 and 2.3.6.

    Examples
    --------
    >>> from sklearn_ml480 import GaussianDensity
    >>> model = GaussianDensity().fit([[0.0], [2.0], [4.0], [6.0]])
    >>> model.location_, model.covariance_
    (array([3.]), array([[5.]]))
    """

    n_samples_seen_: float
    _origin: Floats
    _shift: Floats
    _scatter: Floats

    _parameter_constraints = {
        "method": [StrOptions({"ml", "map"})],
        "reg_covar": [Interval(Real, 0, None, closed="left")],
        "mean_prior": ["array-like", None],
        "mean_precision_prior": [Interval(Real, 0, None, closed="neither"), None],
        "degrees_of_freedom_prior": [Interval(Real, 0, None, closed="neither"), None],
        "covariance_prior": ["array-like", None],
    }

    def __init__(
        self,
        *,
        method: str = "ml",
        reg_covar: float = 0.0,
        mean_prior: ArrayLike | None = None,
        mean_precision_prior: float | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
    ) -> None:
        self.method = method
        self.reg_covar = reg_covar
        self.mean_prior = mean_prior
        self.mean_precision_prior = mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the normal. Weights count rows, and ``y`` is ignored."""
        return self._update(X, sample_weight)._warn_if_singular()

    @atomic_fit
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one ``fit`` on all the rows so far."""
        return self._update(X, sample_weight)._warn_if_singular()

    @keeps_lazy
    def mahalanobis(self, X: ArrayLike) -> Floats:
        """Return each row's squared Mahalanobis distance from the mean."""
        return squared_mahalanobis(check_query(self, X), self.location_, self._whitening)

    @keeps_lazy
    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each row's log-density."""
        return self._log_density(check_query(self, X))

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-density."""
        total, weight = weighted_total(self.score_samples(X), sample_weight)
        return total / weight

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Return draws, which are fresh on each call unless ``random_state`` is set."""
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        white = make_rng(random_state).normal(size=(self.n_features_in_, n_samples))
        return self.location_ + np.linalg.solve(self._whitening.T, white).T

    def _log_density(self, X: Array) -> Floats:
        return log_density(X, self.location_, self._whitening, self._log_determinant)

    def _update(self, X: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        first = not hasattr(self, "n_samples_seen_")
        table = check_table(self, X, None, sample_weight, reset=first)
        d = self.n_features_in_
        _refuse_wide(d)
        self._check_prior(d)
        earlier = None
        if not first:
            earlier = Scatter(self.n_samples_seen_, self._origin, self._shift, self._scatter)
        moments = Scatter.of(table, earlier)
        refuse_overflow(moments.matrix)
        constant = moments.is_constant(moments.matrix.diagonal(), table)
        moments.matrix[constant] = moments.matrix[:, constant] = 0
        self.n_samples_seen_, self._scatter = float(moments.count), moments.matrix
        self._origin, self._shift = moments.origin, moments.shift
        self.location_, covariance = self._estimate()
        self._store(covariance, covariance.diagonal())
        return self

    def _warn_if_singular(self) -> Self:
        if self._n_widened:
            warn(
                f"The covariance is singular in {self._n_widened} direction(s): a column is "
                "constant or follows from others, or there are too few rows. The density is "
                'very sharp there. Set reg_covar, or method="map" for columns that vary.',
            )
        return self

    def _estimate(self) -> tuple[Floats, Floats]:
        """Return the mean and the covariance, which may be singular."""
        n, d, scatter = self.n_samples_seen_, self.n_features_in_, self._scatter
        mean, covariance = self._origin + self._shift, scatter / n
        if self.method == "map":
            kappa, nu = self.mean_precision_prior or 1.0, self.degrees_of_freedom_prior or d + 2
            mu0 = mean if self.mean_prior is None else self._prior("mean_prior")
            psi = np.diag(covariance.diagonal() * (nu + d + 2))
            if self.covariance_prior is not None:
                psi = self._prior("covariance_prior")
            mean, covariance = posterior_mode(n, mean, scatter, mu0, kappa, nu, psi)
        return mean, covariance + self.reg_covar * np.eye(d)

    def _prior(self, name: str) -> Floats:
        """Return a prior's values in the order of the columns."""
        return in_order(getattr(self, name), fitted_columns(self), name)

    def _check_prior(self, d: int) -> None:
        params = vars(self).items()
        given = [name for name, value in params if name.endswith("_prior") and value is not None]
        if given and self.method != "map":
            raise ValueError(f'{", ".join(given)} would be ignored. Set method="map".')
        if (self.degrees_of_freedom_prior or d) <= d - 1:
            raise ValueError(f"degrees_of_freedom_prior must exceed n_features - 1 = {d - 1}.")
        for name, shape in [("mean_prior", (d,)), ("covariance_prior", (d, d))]:
            if name in given and (found := self._prior(name).shape) != shape:
                raise ValueError(f"{name} must have shape {shape}, not {found}.")
        if self.covariance_prior is not None:
            covariance_root(self._prior("covariance_prior"), "covariance_prior")

    def _store(self, covariance: Floats, variances: Floats) -> None:
        factored = factorise_covariance(covariance, variances)
        self.covariance_, self._whitening, self._log_determinant, self._n_widened = factored
        self.precision_ = self._whitening @ self._whitening.T

    def _baseline(self) -> BaseEstimator:
        return EmpiricalCovariance()


def fit_quietly(density: GaussianDensity, X: Any, sample_weight: Any = None) -> GaussianDensity:
    """Fit with no warning of a singular covariance, for a caller that will ``regularise``."""
    return density._update(X, sample_weight)


def fit_with_gaps(X: Array, weight: Floats, fallback: Floats) -> tuple[GaussianDensity, Floats]:
    """Return a normal for a caller that will ``regularise``, and the ``expected_rows``."""
    _refuse_wide(X.shape[1])
    filled, lacking = expected_rows(X, weight, fallback)
    density = fit_quietly(GaussianDensity(), filled, weight)
    density._scatter += lacking
    covariance = density._estimate()[1]
    density._store(covariance, covariance.diagonal())
    return density, filled


def _refuse_wide(d: int) -> None:
    way_out = 'Use GMMEM(covariance_type="diag"), or PCA in front.'
    refuse_oversized(f"The covariance of {d} columns", 8 * d**2, MEMORY_LIMIT, way_out)


def regularise(densities: list[GaussianDensity], X: Any, codes: Indices, weight: Floats) -> Indices:
    """Make the classes' covariances invertible, and return the columns that are constant in all.

    A direction in which no class varies is widened equally for all. If each class used its own
    units, a repeated column would change their densities unequally, and so decide between them.
    """
    if not any(each._n_widened for each in densities):
        return np.empty(0, dtype=np.intp)
    X = check_query(densities[0], X)
    means, covariances = map(np.array, zip(*(each._estimate() for each in densities), strict=True))
    covariances = pool_covariances(X, codes, weight, means, covariances)
    within = covariances.diagonal(axis1=1, axis2=2).mean(axis=0)
    is_constant = (within == 0) & equal_up_to_rounding(means[0], means, X.dtype).all(axis=0)
    variances = np.where(within > 0, within, ~is_constant * np.ptp(means, axis=0) ** 2)
    for each, covariance in zip(densities, covariances, strict=True):
        each.location_[is_constant] = means[0, is_constant]
        each._store(covariance, variances)
    return np.flatnonzero(is_constant)


def log_densities(densities: list[GaussianDensity], X: Array, ignored: Indices) -> Floats:
    """Return a column for each normal, with the ``ignored`` columns of X at their one value."""
    if len(ignored):
        X = X.astype(np.float64)
        X[:, ignored] = densities[0].location_[ignored]
    density = marginal_log_density if np.isnan(X.min()) else log_density
    return np.column_stack(
        [density(X, each.location_, each._whitening, each._log_determinant) for each in densities]
    )
