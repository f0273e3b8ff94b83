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
    weights : {"uniform", "distance"} or callable, default="uniform"
        How distance scales a vote: not at all; by its inverse, where rows at distance 0 take the
        whole vote; or by a function from an array of distances to weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        ``"auto"`` picks from the shape of the data. Either tree's name insists on the k-d tree,
        for the metrics that have one. Every choice gives the same result.
    leaf_size : int, default=30
        The most rows in a leaf of the tree.
    p : float, default=2
        The power of the Minkowski metric.
    metric : str, callable or DistanceMetric, default="auto"
        If the training table has categories, times or gaps, ``"auto"`` is ``"gower"`` with each
        column's range and weight fitted to predict y. Otherwise it is ``"minkowski"``, as it also
        is if ``p`` or ``metric_params`` is changed. Any metric of scikit-learn's neighbour search
        works on numbers. With ``"precomputed"``, X holds distances to the training rows, and in a
        sparse X only the stored entries are neighbours.
    metric_params : dict, default=None
        The metric's own arguments, such as ``V`` or ``VI``, the columns' weights ``w``, or
        Gower's ``ranges``.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories: by dtype, or as names, positions or a mask.
        See :doc:`/guide/tables`.
    device : str, default="cpu"
        Where to search: "cpu", "cuda", "cuda:N" or "auto". A GPU serves dense rows under the
        cosine and the Euclidean family of metrics, and gives the same neighbours.
    n_jobs : int, default=None
        Threads for the search. ``None`` follows OpenMP, which by default means every core.
    verbose : bool, default=False
        Show a progress bar while choosing k and while predicting.

    Attributes
    ----------
    n_neighbors_ : int
        The k given or chosen at the fit.
    loo_scores_ : ndarray of shape (n_candidates,)
        With ``n_neighbors="auto"``, minus the leave-one-out mean squared error of k = 1, 2, ...
    effective_metric_ : str or callable
        The metric under its standard name, such as ``"euclidean"`` for Minkowski with p = 2.
    effective_metric_params_ : dict
        Its arguments, which include the ``w`` and ``ranges`` that ``metric="auto"`` fitted.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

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
        """Keep the training rows and index them.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or with ``metric="precomputed"`` the distances between them. The model
            may refer to this array without copying it, so do not change it afterwards.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many of the k places each row can fill. Weights that are fractions, or that are
            nearly all 5 or more, are first scaled to average about 1.

        Returns
        -------
        self : object
            The fitted model.
        """
        targets = self._store_training_rows(X, y, sample_weight)
        self._flat = targets.ndim == 1
        columns = targets.reshape(len(targets), -1)
        self._y = check_array(columns, dtype=np.float64, copy=True, input_name="y")
        self._fit_search()
        return self

    def predict(self, X: Any) -> Array:
        """Return the mean target of each query's neighbours.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. ``None`` takes the training rows, each left out of its own vote.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions.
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
