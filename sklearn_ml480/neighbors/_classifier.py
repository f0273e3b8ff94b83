"""Nearest-neighbour classification."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.sklearn_private import StrOptions
from .._base.types import Array
from .._data.labels import class_factors, encode_labels
from ._base import NeighborsEstimator
from ._votes import Neighborhoods, class_probabilities, cover_hart_bracket, share_places


@public
class KNN(MultiOutputMixin, ClassifierMixin, NeighborsEstimator):
    r"""Classification by a vote of the k nearest training rows, found exactly.

    The probability of class :math:`c` at a query :math:`x` is its share of the votes,

    .. math::

        P(c \mid x) = \frac{\sum_i v_i \, [y_i = c]}{\sum_i v_i}, \qquad
        v_i = s_i \, w(d(x, x_i)) \, u_{y_i},

    where :math:`d` is ``metric``, :math:`w` is ``weights`` and :math:`u` is ``class_weight``.
    Without ties or sample weights, :math:`s_i` is 1 for the :math:`k` = ``n_neighbors`` nearest
    rows and 0 for the others. In general it is the row's share of :math:`k` places: rows fill them
    nearest first, each taking as many as its sample weight, and the rows tied at the last distance
    share what is left.

    A tied vote goes to the class with the nearest voter, and only then to the first in
    ``classes_``. Row order never matters.

    Parameters
    ----------
    n_neighbors : int, "auto" or None, default=5
        The number of places in the vote. ``"auto"`` picks the smallest k from 1 to 50 with the
        best leave-one-out accuracy, from one search.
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
    class_weight : dict, list of dict or "balanced", default=None
        A positive factor on each class's votes, with one dict for each output if there are
        several. ``"balanced"`` is inversely proportional to the class's total weight.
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
    classes_ : ndarray of shape (n_classes,), or a list of them
        The labels of the rows that have weight, for each output if there are several.
    outputs_2d_ : bool
        Whether y had several columns.
    n_neighbors_ : int
        The k given or chosen at the fit.
    loo_scores_ : ndarray of shape (n_candidates,)
        With ``n_neighbors="auto"``, the leave-one-out accuracy of k = 1, 2, and so on.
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
    KNNRegressor : The same vote, for numbers.
    sklearn.neighbors.KNeighborsClassifier : The counterpart, whose parameters this shares.

    References
    ----------
    - Gower (1971), as described in the documentation of ``gower.dist`` in R's StatMatch.
    - Weinberger and Tesauro (2007), *Metric Learning for Kernel Regression*; as cited in the
      documentation of Rumale's ``MLKR``.
    - Cover and Hart (1967), *Nearest Neighbor Pattern Classification*; as described in Cover
      (1982), *This Week's Citation Classic: Nearest Neighbor Pattern Classification*.

    Examples
    --------
    >>> from sklearn_ml480 import KNN
    >>> KNN(n_neighbors=2).fit([[1], [9]], ["z", "a"]).predict([[2]]).tolist()
    ['z']
    >>> KNN(n_neighbors=1).fit([[3], [7]], ["z", "a"]).predict_proba([[5]])
    array([[0.5, 0.5]])
    """

    _parameter_constraints = {
        **NeighborsEstimator._parameter_constraints,
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
    }
    _difference = np.not_equal

    def __init__(
        self,
        n_neighbors: int | str | None = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str | Callable[..., float] | DistanceMetric = "auto",
        metric_params: dict[str, Any] | None = None,
        class_weight: dict[Any, float] | list[dict[Any, float]] | str | None = None,
        categorical_features: Any = "from_dtype",
        device: str = "cpu",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_neighbors,
            weights=weights,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            metric=metric,
            metric_params=metric_params,
            categorical_features=categorical_features,
            device=device,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the training rows and index them.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or with ``metric="precomputed"`` the distances between them. The model
            may refer to this array without copying it, so do not change it afterwards.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many of the k places each row can fill. Weights that are fractions, or that are
            nearly all 5 or more, are first scaled to average about 1.
        """
        labels = self._store_training_rows(X, y, sample_weight)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        columns = labels.T if self.outputs_2d_ else [column_or_1d(labels, warn=True)]
        class_weights = self._class_weight_by_output(len(columns))
        classes, codes = zip(*(_encode(column, self._weight) for column in columns), strict=True)
        self._class_factors = [
            _vote_factors(class_weight, names, np.bincount(column, self._weight))
            for class_weight, names, column in zip(class_weights, classes, codes, strict=True)
        ]
        self._y = np.column_stack(codes)
        self.classes_: Any = list(classes) if self.outputs_2d_ else classes[0]
        self._fit_search()
        return self

    def predict(self, X: Any) -> Array:
        """Return the class that wins each query's vote, with a column for each of several outputs.

        ``X=None`` takes the training rows, each left out of its own vote.
        """
        check_is_fitted(self)
        codes = self._predict(X, self._winners, self._y.shape[1], np.intp)
        if not self.outputs_2d_:
            return self.classes_[codes[:, 0]]
        return np.column_stack([names[codes[:, i]] for i, names in enumerate(self.classes_)])

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Return each class's share of the vote, in the order of ``classes_``.

        The first largest is what :meth:`predict` gives, and X is as there. Several outputs give a
        list of arrays.
        """
        check_is_fitted(self)

        def side_by_side(neighbors: Neighborhoods, votes: Array) -> Array:
            return np.hstack(self._probabilities(neighbors, votes))

        proba = self._predict(X, side_by_side, self._cells_per_query(), np.float64)
        if not self.outputs_2d_:
            return proba
        return np.hsplit(proba, np.cumsum([len(names) for names in self.classes_])[:-1])

    def bayes_error_bracket(self) -> tuple[float, float]:
        """Estimate the range in which the lowest possible error rate lies.

        With unlimited rows and c classes, the error E of one nearest neighbour and the Bayes
        error B satisfy ``B <= E <= B (2 - B c / (c - 1))`` (Cover and Hart, 1967). This solves
        that for B, with E from leave-one-out on the training rows. It is not a confidence
        interval: too few rows raise both ends. A row's duplicates are left out with it, unless new
        data would repeat it too. ``n_neighbors``, ``weights`` and ``class_weight`` play no part.

        Returns
        -------
        low : float
            The lower end.
        high : float
            The upper end: E, or the error of a uniform guess if that is lower.
        """
        check_is_fitted(self)
        if self.outputs_2d_:
            raise ValueError("The bracket is for one output. Fit a model on one column of y.")

        def errors(neighbors: Neighborhoods, own_rows: Array | None) -> Array:
            wrong = self._y[neighbors.rows, 0] != self._y[own_rows]
            return (share_places(neighbors, 1)[0] * wrong).sum(axis=1, keepdims=True)

        left_out, weight = self._duplicates().sample()
        wrong = self._reduce(self._training_rows(), 1, errors, np.empty((len(weight), 1)), left_out)
        error = float(np.average(wrong[:, 0], weights=weight))
        return cover_hart_bracket(error, len(self.classes_))

    def _class_weight_by_output(self, n_outputs: int) -> list[Any]:
        """Return the ``class_weight`` of each output."""
        given = self.class_weight
        if given is None or isinstance(given, str):
            return [given] * n_outputs
        listed = given if isinstance(given, list) else [given]
        if len(listed) != n_outputs or not all(isinstance(item, dict) for item in listed):
            raise ValueError(f"class_weight needs one dict for each of y's {n_outputs} outputs.")
        return listed

    def _probabilities(self, neighbors: Neighborhoods, votes: Array) -> list[Array]:
        """Return the class probabilities of each output, after weighting the votes by class."""
        outputs = []
        for codes, factors in zip(self._y.T, self._class_factors, strict=True):
            labels = codes[neighbors.rows].astype(np.intp)
            scaled = votes * factors[labels]
            outputs.append(class_probabilities(neighbors.distances, scaled, labels, len(factors)))
        return outputs

    def _winners(self, neighbors: Neighborhoods, votes: Array) -> Array:
        return np.column_stack([p.argmax(axis=1) for p in self._probabilities(neighbors, votes)])

    def _row_scores(self, neighbors: Neighborhoods, votes: Array, truth: Array) -> Array:
        return (self._winners(neighbors, votes) == truth).all(axis=1)

    def _score_weights(self, rows: Array) -> Array:
        outputs = zip(self._y[rows].T, self._class_factors, strict=True)
        return np.prod([factors[codes] for codes, factors in outputs], axis=0)

    def _cells_per_query(self) -> int:
        return sum(len(factors) for factors in self._class_factors)

    def _baseline(self) -> KNeighborsClassifier:
        return KNeighborsClassifier(**self._shared_params())


def _encode(labels: Array, weight: Array) -> tuple[Array, Array]:
    """Return the classes of the rows that have weight, and each row's code (0 if it has none)."""
    kept = slice(None) if weight.all() else weight > 0
    classes, kept_codes = encode_labels(labels[kept])
    codes = np.zeros(len(labels), np.min_scalar_type(len(classes)))
    codes[kept] = kept_codes
    return classes, codes


def _vote_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """Return each class's factor, at most 1 so that no sum of votes overflows.

    No factor may be 0, or a query among that class's rows would have no vote at all.
    """
    factors = class_factors(class_weight, classes, totals)
    factors /= factors.max() or 1
    if not (factors > 0).all():
        raise ValueError(
            "class_weight must be positive, with ratios that fit in float64. To remove a class, "
            "give its rows a sample_weight of 0."
        )
    return factors
