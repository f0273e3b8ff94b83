"""The private standard scaler."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.types import Array
from .._data.lazy_results import keeps_lazy
from ._base import MomentTransformer
from ._budget import PrivacyBudget
from ._scores import ExactScaler, normal_score


@public
class DPScaler(MomentTransformer):
    r"""Standardisation by differentially private means and variances.

    Each column is clipped to its ``bounds``, of midpoint :math:`m` and width :math:`w`. With
    :math:`n` rows and :math:`d` columns, the clipped values :math:`x_i` give

    .. math::
        \hat\mu = \frac{1}{n} \sum_i x_i + w Z_1, \qquad
        \hat\sigma^2 = \frac{1}{n} \sum_i (x_i - m)^2 + \frac{w^2}{4} Z_2 - (\hat\mu - m)^2,

    where each :math:`Z` is Laplace noise of scale :math:`2 d / (n \varepsilon)`, drawn as in
    :class:`DPMean`. A variance is kept between the scale of its own noise and the most that the
    bounds allow, so it is never zero.

    X may be a Dask array or frame, which is read partition by partition. Methods that answer row
    by row are then lazy too.

    Parameters
    ----------
    epsilon : float, default=1.0
        The privacy loss of one fit, split equally between the columns.
    delta : float, default=0.0
        Above zero, the noise is discrete Gaussian, which is smaller for many columns.
    bounds : tuple or dict, default=None
        Public bounds, as in :class:`DPMean`. None spends 70% or more of the cost on
        finding them.
    missing : {"error", "skip"}, default="error"
        Refuse NaN, or skip it and pay for noisy counts. ``transform`` then passes NaN through.
    with_mean : bool, default=True
        Whether ``transform`` subtracts the mean.
    with_std : bool, default=True
        Whether ``transform`` divides by the deviation. If not, the mean gets the whole cost.
    budget : PrivacyBudget, default=None
        The ledger that each fit charges before it draws noise.
    random_state : int or RandomState, default=None
        For tests only, and warns: seeded noise can be cancelled.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The private means, within the bounds. With ``bounds=None``, a mean is NaN unless noisy
        counts show most of the column within ``bounds_``, and ``transform`` then leaves that
        column as it is.
    var_ : ndarray of shape (n_features,) or None
        The private variances, or None without ``with_std``. NaN where the mean is.
    scale_ : ndarray of shape (n_features,) or None
        Their square roots, or 1 in place of NaN.
    bounds_ : tuple of two ndarrays of shape (n_features,)
        The low and high bounds used.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had string names.

    See Also
    --------
    DPMean : Releases means alone, with confidence intervals.
    sklearn.preprocessing.StandardScaler : The exact counterpart.

    References
    ----------
    - Dwork, McSherry, Nissim and Smith (2006), *Calibrating Noise to Sensitivity in Private Data
      Analysis*.
    - Canonne, Kamath and Steinke (2020), *The Discrete Gaussian for Differential Privacy*.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import DPScaler
    >>> ages = np.tile([[30.0], [50.0]], (50_000, 1))
    >>> scaler = DPScaler(epsilon=1.0, bounds=(0, 100)).fit(ages)
    >>> scaler.mean_.round(), scaler.scale_.round()
    (array([40.]), array([10.]))
    """

    _parameter_constraints = {
        **MomentTransformer._parameter_constraints,
        "with_mean": ["boolean"],
        "with_std": ["boolean"],
    }

    def __init__(
        self,
        epsilon: float = 1.0,
        *,
        delta: float = 0.0,
        bounds: Any = None,
        missing: str = "error",
        with_mean: bool = True,
        with_std: bool = True,
        budget: PrivacyBudget | None = None,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.missing = missing
        self.with_mean = with_mean
        self.with_std = with_std
        self.budget = budget
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Release the means and variances, at a cost of ``epsilon`` and ``delta``.

        X has one row for each person.
        """
        release = self._release(X, with_variance=bool(self.with_std))
        moments, located = release.moments, release.located
        self.mean_ = np.where(located, np.clip(moments.mean[0], *self.bounds_), np.nan)
        self.var_ = np.where(located, moments.variance[0], np.nan) if self.with_std else None
        self.scale_ = None if self.var_ is None else np.sqrt(np.where(located, self.var_, 1.0))
        return self

    @keeps_lazy
    def transform(self, X: ArrayLike) -> Array:
        """Standardise rows. The rows that come out are neither clipped nor private."""
        data = self._check_query(X)
        out = np.subtract(data, self._shift(), out=np.empty_like(data))
        return out if self.scale_ is None else np.divide(out, self.scale_, out=out)

    @keeps_lazy
    def inverse_transform(self, X: ArrayLike) -> Array:
        """Undo ``transform``."""
        data = self._check_transformed(X)
        out = np.multiply(
            data, 1.0 if self.scale_ is None else self.scale_, out=np.empty_like(data)
        )
        return np.add(out, self._shift(), out=out)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean log-density under the fitted independent normals. It is not private.

        Without ``with_std`` the deviations are 1, and without ``with_mean`` too the means are 0.
        """
        data = self._check_scored(X)
        if self.scale_ is None:
            return normal_score(data, self._shift(), 1.0)
        return normal_score(data, np.nan_to_num(self.mean_), self.scale_)

    def _shift(self) -> Array | float:
        return np.nan_to_num(self.mean_) if self.with_mean else 0.0

    def _baseline(self) -> ExactScaler:
        return ExactScaler(with_mean=self.with_mean, with_std=self.with_std)
