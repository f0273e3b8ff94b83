"""Nearest-neighbour regression."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.types import Array
from .._data.validation import check_array
from ._base import NeighborsEstimator
from ._votes import Neighborhoods, weighted_mean


@public
class KNNRegressor(MultiOutputMixin, RegressorMixin, NeighborsEstimator):
    r"""Regression by the mean target of the k nearest training rows, found exactly.

    The prediction at a query :math:`x` is

    .. math::

        \hat y(x) = \frac{\sum_i v_i \, y_i}{\sum_i v_i}, \qquad v_i = s_i \, w(d(x, x_i)),

    where :math:`d` is ``metric`` and :math:`w` is ``weights``. Without ties or sample weights,
    :math:`s_i` is 1 for the :math:`k` = ``n_neighbors`` nearest rows and 0 for the others. In
    general it is the row's share of :math:`k` places: rows fill them nearest first, each taking as
    many as its sample weight, and the rows tied at the last distance share what is left.

    Parameters
    ----------
    n_neighbors : int, "auto" or None, default=5
        The number of places in the vote. ``"auto"`` picks the smallest k from 1 to 50 with the
        best leave-one-out squared error, from one search.
        ``None`` leaves k to ``kneighbors`` or to a later ``set_params``.
    weights, algorithm, leaf_size, p, metric, metric_params
        How neighbours are found and weighted, as in :class:`KNN`.
    categorical_features, device, n_jobs, verbose
        As in :class:`KNN`.

    Attributes
    ----------
    n_neighbors_ : int
        The k given or chosen at the fit.
    loo_scores_ : ndarray of shape (n_candidates,)
        With ``n_neighbors="auto"``, minus the leave-one-out mean squared error of k = 1, 2, ...
    effective_metric_, effective_metric_params_, is_categorical_
        As in :class:`KNN`.
    n_samples_fit_, n_features_in_, feature_names_in_
        As in :class:`KNN`.

    See Also
    --------
    KNN : The same vote, for classes.
    sklearn.neighbors.KNeighborsRegressor : The counterpart, whose parameters this shares.

    References
    ----------
    - Gower (1971), as described in the documentation of ``gower.dist`` in R's StatMatch.
    - Weinberger and Tesauro (2007), *Metric Learning for Kernel Regression*; as cited in the
      documentation of Rumale's ``MLKR``.
    - The scikit-learn developers, *KNeighborsRegressor*, in the scikit-learn API reference.

    Examples
    --------
    >>> from sklearn_ml480 import KNNRegressor
    >>> model = KNNRegressor(n_neighbors=1).fit([[3], [7]], [10.0, 20.0])
    >>> model.predict([[4], [5]])
    array([10., 15.])
    """

    _difference = np.subtract

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the training rows and index them. y may have a column for each of several outputs.

        X and ``sample_weight`` are as in :meth:`KNN.fit`. The model may refer to X without copying
        it, so do not change it afterwards.
        """
        targets = self._store_training_rows(X, y, sample_weight)
        self._flat = targets.ndim == 1
        columns = targets.reshape(len(targets), -1)
        self._y = check_array(columns, dtype=np.float64, copy=True, input_name="y")
        self._fit_search()
        return self

    def predict(self, X: Any) -> Array:
        """Return the mean target of each query's neighbours.

        ``X=None`` takes the training rows, each left out of its own vote.
        """
        check_is_fitted(self)
        means = self._predict(X, self._means, self._y.shape[1], np.float64)
        return means[:, 0] if self._flat else means

    def _means(self, neighbors: Neighborhoods, votes: Array) -> Array:
        return weighted_mean(votes, self._y[neighbors.rows])

    def _row_scores(self, neighbors: Neighborhoods, votes: Array, truth: Array) -> Array:
        errors = weighted_mean(votes, self._y[neighbors.rows] - truth[:, None])
        return -np.square(errors).mean(axis=1)

    def _baseline(self) -> KNeighborsRegressor:
        return KNeighborsRegressor(**self._shared_params())
