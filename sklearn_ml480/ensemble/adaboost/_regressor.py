"""AdaBoostRegressor: Drucker's AdaBoost.R2."""

from collections.abc import Callable, Iterator
from itertools import count
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn import ensemble
from sklearn.base import RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from ..._base.blocks import row_blocks
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Floats
from ..._data.statistics import weighted_quantile
from .._boosting import limit_rounds, real_targets
from .._sample import WeightedSample, regression_sample
from .._weak_regressors import RegressorBooster, TreeSettings, WeakRegressor
from ._algorithm import log_inverse_beta, min_error

LOSSES: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.positive,
    "square": np.square,
    "exponential": lambda error: -np.expm1(-error),
}


def adaboost_r2(
    learner: WeakRegressor,
    y: Floats,
    sample: WeightedSample,
    loss: Callable[[Floats], Floats],
    learning_rate: float,
    rng: np.random.Generator,
) -> Iterator[tuple[Any, float, float]]:
    """Yield each round's member, its weight alpha and its error, until that is 0 or reaches 1/2."""
    log_p, n_draws = np.log(sample.weight), sample.n_draws
    for number in count():
        p = softmax(log_p)
        # Sorted draws are quicker to look up.
        drawn = p.cumsum()[:-1].searchsorted(np.sort(rng.random(n_draws)), side="right")
        fit = learner.fit_drawn(np.bincount(drawn, minlength=len(y)), y)
        residuals = np.abs(fit.direction.move(-y, fit.steps))  # |prediction - y|
        # A leaf's mean can miss equal targets by rounding alone.
        is_perfect = residuals.max() <= 1e-12 * np.ptp(y)
        losses = np.zeros(len(y)) if is_perfect else loss(residuals / residuals.max())
        error = float(np.sum(p * losses))
        alpha = learning_rate * log_inverse_beta(error, min_error(len(y)))
        if error < 0.5:
            yield learner.member(fit, 1.0), alpha, error
        elif number == 0:  # a model needs one member, however poor
            yield learner.member(fit, 1.0), 1.0, error
        if not 0 < error < 0.5:
            return
        log_p -= alpha * (1 - losses)  # p <- p beta^(1 - L)


@public
class AdaBoostRegressor(RegressorMixin, RegressorBooster):
    r"""AdaBoost.R2: Hedge played over the training rows, with a weighted median of regressors.

    Each round fits a regressor to rows drawn by the weights :math:`p`. With :math:`r` a row's
    absolute error as a share of the largest, :math:`L(r)` its ``loss`` in [0, 1], and :math:`\nu`
    the ``learning_rate``:

    .. math::

        e = \sum p L, \qquad \beta = \frac{e}{1 - e}, \qquad
        p \leftarrow p \, \beta^{\nu (1 - L)} / Z

    The prediction is the median of the members', each weighing :math:`\nu \log(1 / \beta)`.

    Parameters
    ----------
    estimator : regressor, default=None
        The weak learner. ``None`` is the built-in tree, which takes raw frames, NaN and
        sparse input.
    n_estimators : int, default=50
        The most rounds. Boosting ends sooner if a member is perfect, or ``e`` reaches one half.
    learning_rate : float, default=1.0
        Multiplies ``log(1 / beta)``, in the votes and in the update.
    loss : {"linear", "square", "exponential"}, default="linear"
        ``L`` is ``r``, ``r^2`` or ``1 - exp(-r)``.
    max_depth : int or None, default=3
        The depth of the built-in trees: 1 for stumps, or ``None`` for no limit.
    categorical_features : array-like or "from_dtype", default="from_dtype"
        The columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Threads for the trees. ``None`` follows OpenMP's thread count. Results do not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the draws of rows, and ``estimator``.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimator_ : regressor
        An unfitted copy of ``estimator``, or the ``DecisionTreeRegressor`` that the built-in trees
        stand in for.
    estimators_ : list
        A regressor for each round kept, which takes the same X as the model. A tree is indexed as
        its nodes, and any other member as a dict that holds the fitted ``"estimator"``.
    nodes_ : structured ndarray or None
        The nodes of all the built-in trees, end to end. The guide gives their fields.
    roots_ : ndarray of shape (n_trees + 1,) or None
        Where each tree starts in ``nodes_``.
    estimator_weights_ : ndarray of shape (n_rounds,)
        Each member's weight in the median.
    estimator_errors_ : ndarray of shape (n_rounds,)
        Each round's ``e``.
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
    AdaBoostHedge : The same game, for classes.
    GradBoostRegressor : Adds up regressors that are fitted to the gradient of a loss.

    References
    ----------
    - Drucker (1997), *Improving Regressors using Boosting Techniques*; as described in the
      documentation of scikit-learn's ``AdaBoostRegressor``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_ml480 import AdaBoostRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> AdaBoostRegressor(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.3
    True
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **RegressorBooster._parameter_constraints,
        "learning_rate": [Interval(Real, 0, 1e6, closed="right")],
        "loss": [StrOptions(set(LOSSES))],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        max_depth: int | None = 3,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.loss = loss
        self.max_depth = max_depth
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Boost the weak learner.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.

        Returns
        -------
        self : object
            The fitted model.
        """
        X, y = self._read_fit(X, y, sample_weight)
        y, rng = real_targets(y), make_rng(self.random_state)
        X, y, sample = self._add_statistics(X, y, regression_sample(X, y, sample_weight))
        learner = self._learner(X, sample, TreeSettings(self.max_depth), rng)
        loss, rate = LOSSES[self.loss], float(self.learning_rate)
        rounds = adaboost_r2(learner, y[sample.rows], sample, loss, rate, rng)
        rounds = limit_rounds(rounds, self.n_estimators, type(self).__name__, self.verbose)
        members, weights, errors = zip(*rounds, strict=True)
        self._store(list(members))
        self.estimator_ = self._baseline().estimator
        self.estimator_weights_, self.estimator_errors_ = np.array(weights), np.array(errors)
        return self

    @property
    def estimators_(self) -> list[Any]:
        """A regressor for each round."""
        check_is_fitted(self)
        settings = {"max_depth": self.max_depth}
        return self._cached("estimators", lambda: self._as_regressors(self._members(), 1, settings))

    def _each_prediction(self, X: Any) -> Floats:
        predictions = np.zeros((X.shape[0], len(self.estimator_weights_)))
        self._sum.add_to(predictions, X, self.n_jobs)
        return predictions

    def predict(self, X: Any) -> Floats:
        """Return the weighted median of the members' predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        X = self._check_query(X)
        blocks = (
            _safe_indexing(X, rows) for rows in row_blocks(X.shape[0], len(self.estimator_weights_))
        )
        return np.concatenate(
            [
                weighted_quantile(self._each_prediction(block), self.estimator_weights_, 0.5)
                for block in blocks
            ]
        )

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Yield ``predict`` after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The predictions so far.
        """
        predictions = self._each_prediction(self._check_query(X))
        for stop in range(1, len(self.estimator_weights_) + 1):
            yield weighted_quantile(predictions[:, :stop], self.estimator_weights_[:stop], 0.5)

    def staged_score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Iterator[float]:
        """Yield R squared after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Yields
        ------
        score : float
            The score so far.
        """
        for predicted in self.staged_predict(X):
            yield r2_score(y, predicted, sample_weight=sample_weight)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the model. All are zero if no split helped."""
        check_is_fitted(self)
        return self._importances(self.estimator_weights_)

    def _baseline(self) -> ensemble.AdaBoostRegressor:
        tree = DecisionTreeRegressor(max_depth=self.max_depth)
        return ensemble.AdaBoostRegressor(
            tree if self.estimator is None else clone(self.estimator),
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            loss=self.loss,
            random_state=self.random_state,
        )
