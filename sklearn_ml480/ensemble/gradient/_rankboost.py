"""The RankBoost estimator."""

from collections.abc import Iterator
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.utils import Tags

from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed
from ..._base.types import Floats
from .._sample import WeightedSample, regression_sample
from ._base import Data, GradientBooster
from ._losses import Loss
from ._pairs import PairwiseExponential, in_stated_order, ranking_keys, ranking_score


@public
class RankBoost(GradientBooster):
    r"""Boosting for rankings, with weights on the pairs of rows that should be in a known order.

    A pair is two rows of one query with :math:`y_i > y_j`. Two values of ``y`` give bipartite
    ranking. With :math:`w` the ``sample_weight`` and :math:`F` the scores, the weight of a pair,
    the potential of a row, and the total weight of a row's pairs are:

    .. math::

        D_{ij} = w_i w_j e^{F_j - F_i}, \qquad \pi_i = \sum_j (D_{ij} - D_{ji}), \qquad
        m_i = \sum_j (D_{ij} + D_{ji})

    Each round fits a regressor to :math:`\pi_i / m_i` under the weights :math:`m_i`, and adds
    ``learning_rate`` of it to :math:`F`. That is a Newton step on the sum of :math:`D`, shortened
    if the sum would rise. The pairs are never listed, so a round is linear in the rows.

    Parameters
    ----------
    estimator : regressor, default=None
        The weak learner. ``None`` is the built-in tree, which takes raw frames, NaN and
        sparse input. A regressor that takes no ``sample_weight`` gets rows drawn by weight.
    n_estimators : int, default=100
        The number of rounds.
    learning_rate : float, default=0.5
        The share of each step that is taken, in (0, 1].
    max_depth : int or None, default=1
        The depth of the built-in trees: 1 for stumps, or ``None`` for no limit.
    categorical_features : array-like or "from_dtype", default="from_dtype"
        The columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Threads for the trees. ``None`` follows OpenMP's thread count. Results do not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds ``estimator``. Without one, a fit is deterministic.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    init_score_ : ndarray of shape (n_outputs,)
        The constant that the scores start from.
    estimators_ : ndarray of shape (n_rounds, n_outputs)
        For each round kept, a regressor for each score, which takes the same X as the model and
        predicts its step before the learning rate. The guide says what else it holds.
    nodes_ : structured ndarray or None
        The nodes of all the built-in trees, end to end. The guide gives their fields.
    roots_ : ndarray of shape (n_trees + 1,) or None
        Where each tree starts in ``nodes_``.
    n_estimators_ : int
        The number of rounds kept.
    params_ : dict
        The number of rounds, their rate and the limits of the trees, with no "auto" left.
    train_score_ : ndarray of shape (n_rounds,)
        The mean of ``exp(F_j - F_i)`` over the pairs after each round. The share of training pairs
        that are out of order or tied is at most this.
    n_iter_ : int
        The rounds run.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the trees' gains, or the weighted mean of the estimators' own.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns were read as categories.
    target_statistics_ : list of dicts
        The ``"values"``, by level, that stand for a ``"column"`` of many levels. To a split, the
        i-th is column ``n_features_in_ + i``.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    GradBoostRegressor : Predicts the relevance itself, and not only its order.
    AdaBoostHedge : Puts the weights on rows, to classify them.

    References
    ----------
    - Freund, Iyer, Schapire and Singer (2003), *An Efficient Boosting Algorithm for Combining
      Preferences*, Journal of Machine Learning Research 4.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_ml480 import RankBoost
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> RankBoost().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.97
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 100,
        learning_rate: float = 0.5,
        max_depth: int | None = 1,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        qid: ArrayLike | None = None,
    ) -> Self:
        """Boost the weak learner.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their relevance: numbers or ordered categories, higher ranking first, or two labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        qid : array-like of shape (n_samples,), default=None
            Each row's query. Only rows of one query are compared. By default, all are.

        Returns
        -------
        self : object
            The fitted model.
        """
        X, y = self._read_fit(X, in_stated_order(y), sample_weight)
        keys = ranking_keys(y, qid)
        self._boost(self._prepare(Data(X, keys, regression_sample(X, keys, sample_weight))))
        return self

    def _make_loss(self, sample: WeightedSample, y: Any) -> Loss:
        return PairwiseExponential(y[sample.rows], sample.share)

    def predict(self, X: Any) -> Floats:
        """Return the scores F. Higher ranks first, and only their order has a meaning.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            One for each row.
        """
        return self._scores(X)[:, 0]

    def decision_function(self, X: Any) -> Floats:
        """Return ``predict``, under the name that scorers such as "roc_auc" look for.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            One for each row.
        """
        return self.predict(X)

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Yield ``predict`` after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Yields
        ------
        scores : ndarray of shape (n_samples,)
            The scores so far.
        """
        for scores in self._staged_scores(X):
            yield scores[:, 0]

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        qid: ArrayLike | None = None,
    ) -> float:
        """Return the share of pairs that are in order, a tie counting half.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their relevance: numbers or ordered categories, higher ranking first, or two labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        qid : array-like of shape (n_samples,), default=None
            Each row's query. Only rows of one query are compared. By default, all are.

        Returns
        -------
        concordance : float
            For two values of ``y`` and one query, the area under the ROC curve.
        """
        return ranking_score(y, self.predict(X), sample_weight, qid)

    def _baseline(self) -> "GradientBoostingRanker":
        return GradientBoostingRanker(**self._baseline_params())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class GradientBoostingRanker(GradientBoostingRegressor):
    """RankBoost's baseline in ``compare``: a regression on relevance, scored as a ranking."""

    display_name = "GradientBoostingRegressor"

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        qid: ArrayLike | None = None,
    ) -> Self:
        return super().fit(X, ranking_keys(y, qid)[:, 1], sample_weight)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        qid: ArrayLike | None = None,
    ) -> float:
        return ranking_score(y, self.predict(X), sample_weight, qid)
