"""The BayesianLinearRegression estimator."""

from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import BayesianRidge
from sklearn.utils.validation import check_is_fitted

from .._base.blocks import row_blocks
from .._base.errors import refuse_oversized
from .._base.estimator import atomic_fit, public
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Floats
from .._data.columns import fitted_columns
from .._data.encoding import TableEncoder
from .._data.features import CATEGORICAL_FEATURES
from .._data.lazy_results import keeps_lazy
from .._data.partitions import Block, Partitions, check_table, refuse_lazy_alone
from .._data.validation import is_lazy
from .._data.weights import check_weights
from ._evidence import RidgeSpectrum
from ._given import read_mean, read_root, times_root
from ._moments import MEMORY_LIMIT, Scatter, ScatterRoot, refuse_overflow

_PRECISION = [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})]


@public
class BayesianLinearRegression(RegressorMixin, TableEncoder):
    r"""Linear regression with a Gaussian prior on the weights, and Gaussian noise.

    Let :math:`y = X w + \varepsilon`, with the prior :math:`w \sim \mathcal N(m, S / \lambda)` and
    the noise :math:`\varepsilon \sim \mathcal N(\mu, C / \alpha)`. The posterior of the weights is
    :math:`\mathcal N(\bar w, \Sigma)`, with

    .. math::

        \Sigma = (\lambda S^{-1} + \alpha X^T C^{-1} X)^{-1}, \quad
        \bar w = \Sigma \big(\lambda S^{-1} m + \alpha X^T C^{-1} (y - \mu)\big).

    By default m and :math:`\mu` are zero and S and C are identities, and a new target has the law
    :math:`\mathcal N(\bar w \cdot x, \; 1 / \alpha + x^T \Sigma x)`. The noise belongs to the rows,
    so ``fit`` takes its mean and covariance.

    The intercept has a flat prior, so X and y are centred, and its own variance is added. The
    model keeps a triangular factor of the rows, and not the rows.

    X may be a Dask array or frame of numbers without gaps, which is read partition by partition.
    Methods that answer row by row are then lazy too.

    Parameters
    ----------
    noise_precision : float or "auto", default="auto"
        :math:`\alpha`, one over the variance of the noise. ``"auto"`` maximises the evidence, or is
        1 if ``noise_covariance`` is given.
    weight_precision : float or "auto", default="auto"
        :math:`\lambda`. ``"auto"`` maximises the evidence, or is 1 if S is given.
    prior_mean : float or array-like of shape (n_encoded,), default=None
        m. Like S, it is matched to ``encoded_feature_names_`` if it has labels.
    prior_covariance : float or array-like, default=None
        S: one variance for all the weights, one for each, or a positive definite matrix.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_encoded,)
        The posterior mean of the weights.
    intercept_ : float
        That of the intercept.
    encoded_feature_names_ : ndarray of shape (n_encoded,)
        What each weight is for: a column of numbers, or an indicator such as ``"city=Oslo"``.
    sigma_ : ndarray of shape (n_encoded, n_encoded)
        The posterior covariance of the weights, computed on request.
    alpha_ : float
        The noise precision.
    lambda_ : float
        The prior precision.
    log_evidence_ : float
        The log marginal likelihood of y; with an intercept, of its deviations from their mean.
    n_samples_seen_ : float
        The total weight of the rows so far.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    LinearRegressor : Other losses and penalties, and sparse rows.

    References
    ----------
    - MacKay (1992), *Bayesian interpolation*; as described in the documentation of
      scikit-learn's ``BayesianRidge``.

    Examples
    --------
    >>> from sklearn_ml480 import BayesianLinearRegression
    >>> model = BayesianLinearRegression().fit([[0], [1], [2], [3]], [0.1, 0.9, 2.1, 2.9])
    >>> mean, std = model.predict([[1.5], [30]], return_std=True)
    >>> std.round(1)
    array([0.1, 1.6])
    """

    n_samples_seen_: float
    _origin: Floats
    _shift: Floats
    _root: Floats
    # The Cholesky factor of S, if that is given.
    _prior_root: Floats | None = None
    # If C is given: ``1' C^-1 1`` and ``log det C``, over the rows so far.
    _given_noise_: tuple[float, float] | None = None

    _parameter_constraints = {
        "noise_precision": _PRECISION,
        "weight_precision": _PRECISION,
        "prior_mean": [None, Real, dict, "array-like"],
        "prior_covariance": [None, Real, dict, "array-like"],
        "fit_intercept": ["boolean"],
        **CATEGORICAL_FEATURES,
    }
    _max_levels = 255

    def __init__(
        self,
        *,
        noise_precision: float | str = "auto",
        weight_precision: float | str = "auto",
        prior_mean: Any = None,
        prior_covariance: Any = None,
        fit_intercept: bool = True,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.noise_precision = noise_precision
        self.weight_precision = weight_precision
        self.prior_mean = prior_mean
        self.prior_covariance = prior_covariance
        self.fit_intercept = fit_intercept
        self.categorical_features = categorical_features

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        noise_mean: ArrayLike | None = None,
        noise_covariance: ArrayLike | None = None,
    ) -> Self:
        r"""Find the posterior.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row occurs. It cannot go with ``noise_covariance``.
        noise_mean : float or array-like of shape (n_samples,), default=None
            :math:`\mu`, which is subtracted from y and is no part of a prediction.
        noise_covariance : float or array-like, default=None
            C: one variance for all the rows, one for each, or a positive definite matrix.

        Returns
        -------
        BayesianLinearRegression
            This estimator.
        """
        return self._update(X, y, sample_weight, noise_mean, noise_covariance)

    @atomic_fit
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        noise_mean: ArrayLike | None = None,
        noise_covariance: ArrayLike | None = None,
    ) -> Self:
        """Add rows. The result is that of one ``fit`` on all of them, in the first's encoding.

        The noise of one batch is independent of another's.
        """
        return self._update(X, y, sample_weight, noise_mean, noise_covariance, streaming=True)

    @keeps_lazy
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the predictive mean and, if asked, the standard deviation of a new target.

        After a fit with ``noise_covariance``, a new row's noise is unknown, and is left out.
        """
        rows = self._encode_query(X)
        mean, variance = np.empty(len(rows)), np.full(len(rows), self._least_variance)
        for block in row_blocks(*rows.shape):
            offsets = rows[block] - self._center[:-1]
            mean[block] = offsets @ self.coef_ + self._center[-1]
            if return_std:
                if self._prior_root is not None:
                    offsets = times_root(offsets, self._prior_root)
                projected = offsets @ self._basis.T
                variance[block] += projected**2 @ self._variances
                if len(self._basis) < rows.shape[1]:  # where X never varied, the prior remains
                    unseen = offsets - projected @ self._basis
                    unseen[np.abs(unseen) < 1e-14 * np.abs(offsets)] = 0  # only rounding
                    variance[block] += (unseen**2).sum(axis=1) / self.lambda_
        return (mean, np.sqrt(variance)) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination."""
        self._require_target(y)
        if not is_lazy(X):
            refuse_lazy_alone(y, sample_weight)
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        center, coef = self._center, self.coef_

        def errors(block: Block) -> Scatter:
            error = (block.X - center[:-1]) @ coef + (center[-1] - block.y)
            return Scatter.of(block._replace(X=error[:, None]))

        table: Any = self._partitions(X, y, sample_weight, reset=False)
        moments = table.reduce(errors)
        residual_sum = (
            moments.matrix[0, 0] + moments.count * (moments.origin + moments.shift)[0] ** 2
        )
        total_sum = moments.matrix[1, 1]
        return float(1 - residual_sum / total_sum if total_sum else not residual_sum)

    @property
    def sigma_(self) -> Floats:
        check_is_fitted(self)
        rank, d = self._basis.shape
        refuse_oversized("sigma_", 8 * d**2, MEMORY_LIMIT, "Use predict(X, return_std=True).")
        seen = (self._basis.T * self._variances) @ self._basis
        sigma = seen + (rank < d) * (np.eye(d) - self._basis.T @ self._basis) / self.lambda_
        if (root := self._prior_root) is None:
            return sigma
        return times_root(times_root(sigma, root.T).T, root.T)

    def _require_target(self, y: ArrayLike | None) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )

    def _partitions(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Partitions | Block:
        listed = self._listed()
        if not self._is_plain or (listed is not None and len(listed)):
            raise TypeError(
                "A Dask table must be plain numbers, but this model reads categories, times or "
                "gaps. Call .compute() on the table, or encode it first."
            )
        return check_table(self, X, y, sample_weight, reset=reset)

    def _update(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        noise_mean: Any,
        noise_covariance: Any,
        streaming: bool = False,
    ) -> Self:
        self._require_target(y)
        first = not hasattr(self, "n_samples_seen_")
        if not first and (noise_covariance is None) != (self._given_noise_ is None):
            raise ValueError("Give noise_covariance with every batch, or with none.")
        if noise_covariance is not None and sample_weight is not None:
            raise ValueError("Give sample_weight or noise_covariance, not both.")
        if is_lazy(X):
            if noise_mean is not None or noise_covariance is not None:
                raise TypeError("noise_mean and noise_covariance need X in memory, not in Dask.")
            table = self._partitions(X, y, sample_weight, reset=first)
        else:
            refuse_lazy_alone(y, sample_weight)
            learn = partial(self._encode_table, sample_weight=sample_weight, streaming=streaming)
            X, y = (learn if first else self._encode_query)(X, y, y_numeric=True)
            if noise_mean is not None:
                y = y - read_mean(noise_mean, len(y), None, "noise_mean")
            table = Block(X, y, check_weights(sample_weight, X))
        earlier, width, n_before = None, len(self._source_columns) + 1, 0.0
        n_rows = len(table.X if isinstance(table, Block) else table)
        if not first:
            n_before = self.n_samples_seen_
            count = self._given_noise_[0] if self._given_noise_ else n_before
            earlier = ScatterRoot(count, self._origin, self._shift, self._root)
            n_rows += len(self._root)
        n_bytes = 8 * width * min(width, n_rows)
        refuse_oversized("The posterior", n_bytes, MEMORY_LIMIT, "Use LinearRegressor, or PCA.")
        if noise_covariance is None:
            moments = ScatterRoot.of(table, earlier)
            self.n_samples_seen_ = float(moments.count)
        else:
            moments = self._add_correlated(np.column_stack([X, y]), noise_covariance, earlier)
            self.n_samples_seen_ = n_before + len(y)
        with np.errstate(over="ignore"):
            refuse_overflow(squares := moments.matrix**2)
        constant = moments.is_constant(squares.sum(axis=0), table) & squares.any(axis=0)
        moments.matrix[:, np.flatnonzero(constant[:-1])] = 0
        self._origin, self._shift, self._root = moments.origin, moments.shift, moments.matrix
        self._store_posterior(self._root, moments.origin + moments.shift, moments.count)
        return self

    def _add_correlated(
        self, rows: Floats, covariance: Any, earlier: ScatterRoot | None
    ) -> ScatterRoot:
        root = read_root(covariance, len(rows), None, "noise_covariance")
        moments = ScatterRoot.of_correlated(rows.astype(np.float64), root)
        log_det = 2 * np.log(root if root.ndim == 1 else root.diagonal()).sum()
        if earlier is not None and self._given_noise_:
            moments, log_det = earlier + moments, self._given_noise_[1] + log_det
        self._given_noise_ = float(moments.count), float(log_det)
        return moments

    def _standard_problem(self, root: Floats) -> tuple[Floats, Floats | float]:
        """Return the root of ``[X L, y - X m]``, and m. Its weights are ``L^-1 (w - m)``."""
        mean: Any = 0.0
        self._prior_root, size = None, root.shape[1] - 1
        if self.prior_mean is None and self.prior_covariance is None:
            return root, mean
        labels = (self._is_plain and fitted_columns(self)) or list(self.encoded_feature_names_)
        X, y = root[:, :-1], root[:, -1]
        if self.prior_mean is not None:
            mean = read_mean(self.prior_mean, size, labels, "prior_mean")
            y = y - X @ mean
        if self.prior_covariance is not None:
            self._prior_root = read_root(self.prior_covariance, size, labels, "prior_covariance")
            X = times_root(X, self._prior_root)
        return np.column_stack([X, y]), mean

    def _store_posterior(self, root: Floats, center: Floats, count: float) -> None:
        noise = _precision(self.noise_precision, self._given_noise_)
        prior = _precision(self.weight_precision, self.prior_covariance)
        if noise is None and count <= self.fit_intercept * (1 + 1e-9):
            raise ValueError(
                f"The noise cannot be estimated from n_samples={count:g}, counting sample_weight "
                "as rows. Give more rows or larger weights, or set noise_precision."
            )
        if not self.fit_intercept:
            root, center = np.vstack([root, np.sqrt(count) * center]), np.zeros_like(center)
        root, prior_mean = self._standard_problem(root)
        _refuse_underflow(np.abs(root).max(axis=0))
        spectrum = RidgeSpectrum(root, self.n_samples_seen_ - self.fit_intercept)
        log_ratio = spectrum.best_log_ratio(noise, prior)
        evidence, _, precision = spectrum.evidence(log_ratio, noise, prior)
        if self._given_noise_:  # the Jacobian of whitening, less its part along the intercept
            along = self.fit_intercept * np.log(count / self.n_samples_seen_)
            evidence -= (self._given_noise_[1] + along) / 2
        ratio, self.alpha_ = np.exp(log_ratio), float(precision)
        self.lambda_, self.log_evidence_ = prior or float(ratio * precision), float(evidence)
        change = spectrum.coefficients(ratio)
        if self._prior_root is not None:
            change = times_root(change, self._prior_root.T)
        self.coef_ = prior_mean + change
        self.intercept_ = float(center[-1] - center[:-1] @ self.coef_)
        self._center, self._basis = center, spectrum.basis
        self._variances = 1 / (self.alpha_ * (spectrum.singular_values**2 + ratio))
        new_noise = self._given_noise_ is None
        self._least_variance = float((new_noise + self.fit_intercept / count) / self.alpha_)

    def _baseline(self) -> BaseEstimator:
        return BayesianRidge(fit_intercept=self.fit_intercept)


def _precision(value: float | str, covariance: Any) -> float | None:
    """Return None for a precision that is to be learnt. A given covariance is taken as it is."""
    if not isinstance(value, str):
        return float(value)
    return None if covariance is None else 1.0


def _refuse_underflow(scales: Floats) -> None:
    """Check the sizes of the columns of X and, last, of y."""
    if 0 < scales[:-1].max() < 1e-140 or 0 < scales[-1] < 1e-140:
        raise ValueError("The squares of the data underflow. Rescale it.")
