"""Huber's M-estimate of location."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from sklearn.utils import Tags

from .._base.estimator import Estimator, atomic_fit, public
from .._base.sklearn_private import Interval
from .._base.types import Floats
from .._data.statistics import weighted_median
from .._data.validation import check_fit_input, check_query
from .._data.weights import check_weights
from ._threat import ColumnLayout

# A normal distribution's median absolute deviation, in standard deviations.
NORMAL_MAD = float(ndtri(0.75))


def minimax_threshold(contamination: float) -> float:
    """Return the k with ``2 pdf(k) / k - 2 cdf(-k) = contamination / (1 - contamination)``."""

    def excess(k: float) -> float:
        density = math.exp(-k * k / 2) / math.sqrt(2 * math.pi)
        return 2 * density / k - 2 * ndtr(-k) - contamination / (1 - contamination)

    return brentq(excess, 1e-20, 40)


def huber_location(x: Floats, weight: Floats, k: float, scale: float | None) -> tuple[float, float]:
    """Return the m with ``sum(weight * clip((x - m) / scale, -k, k)) = 0``, and the scale."""
    median = weighted_median(x, weight)
    deviations = x - median
    if scale is None:
        scale = weighted_median(np.abs(deviations), weight) / NORMAL_MAD
    if k * scale == 0:
        return median, scale
    # In these units the root is within 1 of the median, whatever the column's offset and size.
    with np.errstate(over="ignore"):
        z = deviations / (k * scale)

    def psi_sum(shift: float) -> float:
        return weight @ (z - shift).clip(-1, 1)

    if abs(psi_sum(0)) <= 1e-14 * weight.sum():
        return median, scale
    return median + k * scale * brentq(psi_sum, -2, 2, xtol=1e-15), scale


@public
class HuberMean(Estimator):
    r"""The centre of each column, in spite of a given share of outliers: Huber's estimate.

    With :math:`s` the ``scale`` and :math:`k` the ``threshold_``, the location :math:`m` solves

    .. math::

        \sum_i \psi\Big(\frac{x_i - m}{s}\Big) = 0, \qquad \psi(z) = \max(-k, \min(z, k)),

    so no row pulls harder than one k scales away. Among normal distributions with a share
    ``contamination`` of symmetric outliers, this k gives the least worst-case variance. As the
    share goes to 0 the estimate becomes the mean, and as it goes to 1 the median. Missing cells are
    left out of their column.

    Parameters
    ----------
    contamination : float, default=0.05
        The share of outliers to guard against.
    scale : float or array-like of shape (n_features,), default=None
        The standard deviation of the good values. None estimates it from the median absolute
        deviation. That is zero if most of a column is one value, which is then the location.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The estimate.
    scale_ : ndarray of shape (n_features,)
        The scale that was used.
    threshold_ : float
        The k.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had any.

    See Also
    --------
    VariationalLossClassifier : Limits the pull of each row on a classifier.

    References
    ----------
    - Huber (1964), *Robust Estimation of a Location Parameter*, Annals of Mathematical Statistics
      35.

    Examples
    --------
    >>> from sklearn_ml480 import HuberMean
    >>> HuberMean().fit([[1], [2], [3], [4], [1e9]]).location_.round(2).tolist()
    [3.02]
    """

    _parameter_constraints: dict[str, list[Any]] = {
        "contamination": [Interval(Real, 0, 1, closed="neither")],
        "scale": [None, Interval(Real, 0, None, closed="neither"), "array-like"],
    }

    def __init__(self, contamination: float = 0.05, *, scale: Any = None) -> None:
        self.contamination = contamination
        self.scale = scale

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate each column's location. A weight counts as that many copies of its row."""
        data = check_fit_input(self, X, ensure_all_finite="allow-nan")
        weight = check_weights(sample_weight, data)
        weight = weight / weight.max()
        self.threshold_ = minimax_threshold(self.contamination)
        scales: Any = [None] * data.shape[1]
        if self.scale is not None:
            scales = ColumnLayout.of(X, data.shape[1:]).per_column(self.scale, "scale")
            if not (np.isfinite(scales) & (scales > 0)).all():
                raise ValueError(f"scale must be finite and positive; got {self.scale!r}.")
        self.location_, self.scale_ = np.empty(data.shape[1]), np.empty(data.shape[1])
        for j, scale in enumerate(scales):
            if not len(kept := np.flatnonzero((weight > 0) & ~np.isnan(data[:, j]))):
                label = ColumnLayout.of(X, data.shape[1:]).label(j)
                raise ValueError(f"Column {label!r} has no value to average. Drop it.")
            x, k = data[kept, j].astype(np.float64), self.threshold_
            self.location_[j], self.scale_[j] = huber_location(x, weight[kept], k, scale)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the mean absolute distance from ``location_``, so that higher is better."""
        data = check_query(self, X, ensure_all_finite="allow-nan")
        weight = check_weights(sample_weight, data)
        distances = np.nansum(np.abs(data - self.location_), axis=1)
        return -float(weight @ distances / (weight @ (~np.isnan(data)).sum(axis=1)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
