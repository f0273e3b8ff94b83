"""The private mean."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.sklearn_private import Interval, validate_params
from .._base.types import Array, Floats
from .._data.lazy_results import keeps_lazy
from ._base import MomentTransformer
from ._budget import PrivacyBudget
from ._clipping import clipping_margins
from ._mechanisms import GRID, MECHANISMS
from ._scores import ExactMean, squared_error_score


@public
class DPMean(MomentTransformer):
    r"""Differentially private column means, and centring by them.

    With :math:`n` rows and :math:`d` columns, each column is clipped to its ``bounds``
    :math:`(a, b)` and released by the Laplace mechanism:

    .. math::
        \hat\mu = \frac{1}{n} \sum_{i=1}^n \operatorname{clip}(x_i, a, b)
        + \operatorname{Laplace}\left(\frac{(b - a) / n}{\varepsilon / d}\right).

    The numerator is the sensitivity: the most that replacing one row can move the clipped mean.
    The denominator is the column's share of ``epsilon``. The number of rows is public.

    The sum is exact, in fixed point, and the noise is drawn exactly on the same grid from the
    operating system's generator. No fitted attribute holds an exact statistic.

    With ``bounds=None``, the rows beyond each bound are counted apart. If noise can explain such a
    count, those rows enter the mean at the middle of the bounds, and not at the bound.

    X may be a Dask array or frame, which is read partition by partition. Methods that answer row
    by row are then lazy too.

    Parameters
    ----------
    epsilon : float, default=1.0
        The privacy loss of one fit, split equally between the columns.
    delta : float, default=0.0
        Above zero, the noise is discrete Gaussian. It grows as the square root of d, and is the
        smaller from about 10 columns on. Keep delta well below 1 / n.
    bounds : tuple or dict, default=None
        ``(low, high)``, each a number or one per column, or ``{column: (low, high)}``. They must
        not come from the data. None spends 70% or more of the privacy cost on finding
        them, which needs ``n * epsilon / d`` above about 80. Where none are found, the fit warns
        and tries the range 1 either side of the centre, or of zero.
    missing : {"error", "skip"}, default="error"
        Refuse NaN, or average the observed values. Skipping spends a third of the rest of each
        column's cost on a noisy count.
    budget : PrivacyBudget, default=None
        The ledger that each fit charges before it draws noise.
    random_state : int or RandomState, default=None
        For tests only, and warns: seeded noise can be cancelled.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The private means. With given bounds they are unbiased for the clipped data, so noise can
        carry them outside the bounds; with ``missing="skip"`` they are ratios, and are kept
        inside. With ``bounds=None``, a mean is NaN unless noisy counts show most of the column
        within ``bounds_``, and ``transform`` then leaves that column as it is.
    bounds_ : tuple of two ndarrays of shape (n_features,)
        The low and high bounds used.
    bounds_found_ : ndarray of shape (n_features,)
        False where the search for bounds failed, or left them far wider than the data.
    clipped_counts_ : ndarray of shape (2, n_features) or None
        The noisy numbers of rows below and above ``bounds_``. None if bounds were given.
    mechanism_ : {"laplace", "gaussian"}
        The kind of noise.
    noise_scale_ : ndarray of shape (n_features,)
        The Laplace scale, or the Gaussian standard deviation, of the noise on each mean.
    counts_ : ndarray of shape (n_features,)
        The number of values in each mean: n, or a noisy count with ``missing="skip"``.
    count_noise_scale_ : float
        The scale of the noise on ``counts_``.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had string names.

    See Also
    --------
    DPScaler : Releases variances too.
    PrivacyBudget : Adds up the privacy loss of several fits.
    laplace_mechanism : Releases a query of your own.

    References
    ----------
    - Dwork, McSherry, Nissim and Smith (2006), *Calibrating Noise to Sensitivity in Private Data
      Analysis*.
    - Canonne, Kamath and Steinke (2020), *The Discrete Gaussian for Differential Privacy*.
    - Durfee (2023), *Unbounded Differentially Private Quantile and Maximum Estimation*.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import DPMean
    >>> ages = np.tile([[30.0], [50.0]], (50_000, 1))
    >>> DPMean(epsilon=1.0, bounds=(0, 100)).fit(ages).mean_.round(1)
    array([40.])
    """

    def __init__(
        self,
        epsilon: float = 1.0,
        *,
        delta: float = 0.0,
        bounds: Any = None,
        missing: str = "error",
        budget: PrivacyBudget | None = None,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.missing = missing
        self.budget = budget
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Release the means, at a cost of ``epsilon`` and ``delta``. Each row of X is a person."""
        release = self._release(X, with_variance=False)
        moments = release.moments  # by group and column; all the rows are one group here
        mean = np.where(release.located, moments.mean[0], np.nan)
        self.mean_ = np.clip(mean, *self.bounds_) if self.missing == "skip" else mean
        self.clipped_counts_ = None if moments.clipped is None else moments.clipped[:, 0]
        self.bounds_found_ = release.found & release.located & ~release.too_wide
        self.mechanism_ = release.mechanism
        self.noise_scale_ = moments.mean_scale[0]
        self.counts_ = moments.counts[0]
        self.count_noise_scale_ = moments.count_scale
        return self

    @keeps_lazy
    def transform(self, X: ArrayLike) -> Array:
        """Subtract the private means. The rows that come out are neither clipped nor private."""
        data = self._check_query(X)
        return np.subtract(data, np.nan_to_num(self.mean_), out=np.empty_like(data))

    @keeps_lazy
    def inverse_transform(self, X: ArrayLike) -> Array:
        """Add the private means back."""
        data = self._check_transformed(X)
        return np.add(data, np.nan_to_num(self.mean_), out=np.empty_like(data))

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return minus the mean squared difference from ``mean_``. It is not private."""
        return squared_error_score(self._check_scored(X), np.nan_to_num(self.mean_))

    @validate_params(
        {
            "level": [Interval(Real, 0, 1, closed="neither")],
            "outlier_share": [Interval(Real, 0, 1, closed="both")],
        },
        prefer_skip_nested_validation=True,
    )
    def confidence_interval(
        self, level: float = 0.95, *, outlier_share: float = 0.002
    ) -> tuple[Floats, Floats]:
        """Return, at no privacy cost, an interval for each column's exact mean.

        With given bounds, it is for the mean of the values clipped to them, which is the rows'
        mean if none lies outside. With ``bounds=None`` it is for the rows' mean: it is unbounded
        where no bounds were found, open on a side where the noisy counts show clipped rows or
        cannot rule out ``outlier_share`` of them, and otherwise widened for those that the noise
        may hide. Sampling error is not included.

        Parameters
        ----------
        level : float, default=0.95
            The probability that a column's interval holds its mean. With ``bounds=None`` or
            ``missing="skip"`` the probability is at least this.
        outlier_share : float, default=0.002
            With ``bounds=None``, the smallest share of rows that the interval allows to lie
            arbitrarily far out. No finite private interval can allow for every share. Intervals
            are mostly finite once ``n * epsilon / d`` is above ``30 / outlier_share``.

        Returns
        -------
        low, high : ndarray of shape (n_features,)
            The ends of the intervals, which may be infinite.
        """
        check_is_fitted(self)
        width = self.bounds_[1] - self.bounds_[0]
        if self.count_noise_scale_:
            level = (1 + level) / 2  # the sum and the count may each miss
        # Noise on the count moves the mean by at most half a width for each row miscounted.
        scale = self.noise_scale_ + width / 2 * self.count_noise_scale_ / self.counts_
        mechanism = MECHANISMS[self.mechanism_]
        # There is a margin below and one above. width / GRID covers the fixed-point rounding.
        margins = np.tile(mechanism.half_width(level) * scale + width / GRID, (2, 1))
        if self.clipped_counts_ is not None:
            shares = self.clipped_counts_ / self.counts_
            share_scale = 2 * self.noise_scale_ / width  # a clipped row adds 1/2 to a noisy sum
            margins += width * clipping_margins(
                shares, share_scale, mechanism, level, outlier_share
            )
        return (
            np.where(self.bounds_found_, self.mean_ - margins[0], -np.inf),
            np.where(self.bounds_found_, self.mean_ + margins[1], np.inf),
        )

    def _baseline(self) -> ExactMean:
        return ExactMean(with_std=False)
