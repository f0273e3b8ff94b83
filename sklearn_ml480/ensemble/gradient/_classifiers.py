"""LogitBoost and GradBoostClassifier."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed
from ..._base.sklearn_private import HasMethods, StrOptions
from ..._base.types import Floats, Indices
from ..._data.labels import CLASS_WEIGHT, class_factors, weighted_label_codes
from .._boosting import ScoreClassifier, n_outputs
from .._sample import WeightedSample, classification_sample
from ._base import Data, Monitor, PointwiseBooster
from ._losses import (
    Exponential,
    LogLoss,
    Loss,
    LossFunction,
    NewtonLogLoss,
    UserLoss,
    log_probabilities,
)
from ._settings import OPTION_CONSTRAINTS, STOPPING_OPTIONS

LOSSES: dict[str, type[LogLoss]] = {"log_loss": LogLoss, "exponential": Exponential}
# Keeps the scores finite where an initial estimator is certain.
MIN_PROBABILITY = float(np.finfo(np.float32).eps)


class GradientBoostedClassifier(ScoreClassifier, PointwiseBooster):
    """The loss says what probabilities the scores stand for."""

    _parameter_constraints: dict[str, list[Any]] = {
        **PointwiseBooster._parameter_constraints,
        **STOPPING_OPTIONS,
    }

    loss: str | LossFunction
    class_weight: dict[Any, float] | str | None = None

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        monitor: Monitor | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Boost the weak learner.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.
        monitor : callable, default=None
            Is called after each round as ``monitor(i, self, data)``, and ends the fit by returning
            true. ``self`` is the model so far. ``data`` is a dict of the distinct training rows'
            ``"X"``, ``"y"``, ``"sample_weight"`` and ``"raw_predictions"``.
        X_val : {array-like, sparse matrix, dataframe} of shape (n_val, n_features), default=None
            Rows for early stopping to watch, in place of a share of X.
        y_val : array-like of shape (n_val,), default=None
            Their targets.
        sample_weight_val : array-like of shape (n_val,), default=None
            How much each of them counts.

        Returns
        -------
        self : object
            The fitted model.
        """
        raw_X = X
        X, y = self._read_fit(X, y, sample_weight, reset=not self._is_warm)
        classes, sample = classification_sample(X, y, sample_weight, self.class_weight)
        if self._is_warm and not np.array_equal(classes, self.classes_):
            raise ValueError(f"warm_start needs the classes {self.classes_}, and y has {classes}.")
        self._keep_loss(self.loss)
        self.classes_, self.n_classes_ = classes, len(classes)
        self._fit(
            raw_X, sample_weight, Data(X, y, sample), monitor, (X_val, y_val, sample_weight_val)
        )
        return self

    def _validation_targets(self, y: Any, weight: Floats) -> tuple[Any, Indices, Floats]:
        labels = weighted_label_codes(y, weight, self.classes_)
        totals = np.bincount(labels, weight, self.n_classes_)
        return y, labels, weight * class_factors(self.class_weight, self.classes_, totals)[labels]

    def _scores_of(self, model: Any, X: Any) -> Floats:
        if callable(self._fitted_loss):
            raise ValueError("init cannot be an estimator beside your own loss, which has no link.")
        p = np.clip(model.predict_proba(X), MIN_PROBABILITY, 1 - MIN_PROBABILITY, dtype=np.float64)
        if p.shape[1] != self.n_classes_:
            raise ValueError(f"init knows {p.shape[1]} classes, and y has {self.n_classes_}.")
        if self._fitted_loss == "log_loss" and self.n_classes_ > 2:
            return np.log(p) - np.log(p).mean(axis=1, keepdims=True)
        log_odds = logit(p[:, -n_outputs(self.n_classes_) :])
        return log_odds if self._fitted_loss == "log_loss" else log_odds / 2

    @property
    def init_(self) -> Any:
        """The model that the scores start from."""
        check_is_fitted(self)
        if self._init is not None:
            return self._init
        prior = np.exp(log_probabilities(self.init_score_[None], self._fitted_loss)[0])
        return DummyClassifier().fit(np.zeros((len(prior), 1)), self.classes_, prior)

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities under which the scores minimise the expected loss.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``, which stays finite.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return log_probabilities(self._scores(X), self._fitted_loss)

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield ``predict_proba`` after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probabilities so far.
        """
        for scores in self._staged_scores(X):
            yield np.exp(log_probabilities(scores, self._fitted_loss))

    def _baseline(self) -> GradientBoostingClassifier:
        # scikit-learn's exponential loss refuses more than two classes.
        return GradientBoostingClassifier(**self._baseline_params())


@public
class LogitBoost(GradientBoostedClassifier):
    r"""Additive logistic regression: Newton steps on the log loss, each fitted by a weak regressor.

    With :math:`p` the current probability of a class and :math:`y` 1 for its rows, a round fits
    :math:`f` by weighted least squares and adds ``learning_rate`` :math:`\nu` of it to the
    log-odds :math:`F`:

    .. math::

        w = p (1 - p), \qquad z = \frac{y - p}{w}, \qquad
        f = \arg\min_f \sum w (z - f)^2, \qquad F \leftarrow F + \nu f

    :math:`w` is raised where need be to keep :math:`|z|` within 4. With K > 2 classes, each has its
    own :math:`f`, times (K - 1) / K. A round that would raise the training loss is shortened.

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
    early_stopping : bool or "auto", default="auto"
        Stop when the loss of held-out rows no longer falls, and keep the best round. "auto" does
        so if ``n_iter_no_change`` or ``X_val`` is given.
    validation_fraction : float, default=0.1
        The share of the rows that early stopping sets aside.
    n_iter_no_change : int, default=None
        Stop after this many rounds in which the held-out loss has not fallen by ``tol``. ``None``
        is 10, or 80 if the number of rounds is "auto".
    tol : float, default=1e-4
        The fall that counts as progress, as a share of the held-out loss, or of its fall so far if
        that is less.
    categorical_features : array-like or "from_dtype", default="from_dtype"
        The columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Threads for the trees. ``None`` follows OpenMP's thread count. Results do not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the early-stopping split and ``estimator``. Without those, a fit is deterministic.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have rows of positive weight.
    n_classes_ : int
        Their number.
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
        The deviance of the training rows after each round, as scikit-learn scales it.
    validation_scores_ : ndarray of shape (n_iter,) or None
        Minus the held-out loss after each round, with early stopping.
    n_iter_ : int
        The rounds run, including those that early stopping then dropped.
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
    GradBoostClassifier : Fits the gradient, and then finds a step along it.
    AdaBoostHedge : Boosts stumps on the exponential loss.

    References
    ----------
    - Friedman, Hastie and Tibshirani (2000), *Additive Logistic Regression: A Statistical View of
      Boosting*, Annals of Statistics 28(2).

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_ml480 import LogitBoost
    >>> X, y = load_wine(return_X_y=True)
    >>> LogitBoost(n_estimators=20).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss = "log_loss"

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 100,
        learning_rate: float = 0.5,
        max_depth: int | None = 1,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _make_loss(self, sample: WeightedSample, y: Any) -> Loss:
        return NewtonLogLoss(sample.labels, sample.share, n_outputs(sample.n_classes))


@public
class GradBoostClassifier(GradientBoostedClassifier):
    r"""Gradient boosting for classes, on any differentiable loss.

    A round fits a weak regressor :math:`h` to the negative gradient of the ``loss`` :math:`L`, and
    moves the scores :math:`F` along it by ``learning_rate`` :math:`\nu` of the best step:

    .. math::

        h \approx -\frac{\partial L}{\partial F}, \qquad
        t = \arg\min_t \sum L(y, F + t h), \qquad F \leftarrow F + \nu t h

    A tree has a step for each leaf. A round that would raise the training loss is shortened.
    For the named losses, :math:`t` is one step of Newton's method.

    By default the trees are large and partly random, and cross-validation chooses how many to
    add. Raw frames go in as they are, and categories are split into sets of levels.

    Parameters
    ----------
    estimator : regressor, default=None
        The weak learner. ``None`` is the built-in tree, which takes raw frames, NaN and
        sparse input. A regressor that takes no ``sample_weight`` gets rows drawn by weight.
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        A callable ``loss(y, score)`` takes two arrays, with ``y`` 0 or 1, and returns each row's
        loss and its derivative in the score. Positive scores must stand for ``y = 1``. Beyond two
        classes, any loss but "log_loss" sets each class against the rest.
    n_estimators : int or "auto", default="auto"
        The number of rounds. "auto" chooses it by cross-validation. Beside a number or an
        ``estimator``, every other "auto" is scikit-learn's default, given below in brackets.
    learning_rate : float or "auto", default="auto"
        The share of each step that is taken. "auto" is from 0.02 to 0.1 [0.1].
    max_depth : int, None or "auto", default="auto"
        The depth of the trees: 1 for stumps, or ``None`` for no limit. "auto" is ``None`` [3].
    max_leaf_nodes : int, None or "auto", default="auto"
        The most leaves in a tree, which then takes its best split first. "auto" is from 24 to 128
        by the number of rows, unless ``max_depth`` is a number [``None``].
    min_samples_leaf : int, float or "auto", default="auto"
        The fewest rows in a leaf, or their share. "auto" is 1, or up to 20 for a loss whose steps
        are quantiles or line searches [1].
    max_features : int, float, "sqrt" or "log2", default=None
        The number or share of the columns that is drawn for each split. ``None`` is all.
    max_thresholds : int, None or "auto", default="auto"
        The thresholds tried in each column at each split, evenly spaced from a random start.
        ``None`` is all. "auto" is 3 [``None``].
    subsample : float or "auto", default="auto"
        The share of the rows that is drawn for each round. "auto" is 0.75 [1].
    l2_regularization : float or "auto", default="auto"
        Added to each leaf's sum of second derivatives, which shrinks its value. "auto" is 3 [0].
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split, or their share.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a tree's weight in a leaf.
    min_impurity_decrease : float, default=0.0
        The least fall in a tree's mean squared error that earns a split.
    ccp_alpha : float, default=0.0
        The price of a leaf in cost-complexity pruning, in the same unit.
    criterion : {"squared_error", "friedman_mse"}, default="squared_error"
        Two names for the rule that picks a split: the greatest fall in squared error.
    init : estimator or "zero", default=None
        What the scores start from: an estimator, which is fitted first and gets X as it is, or
        zero. ``None`` is the constant of least loss.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1 or -1 for each column in which the score must rise or fall, and 0 for the others.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. "balanced" gives all classes the same total.
    early_stopping : bool or "auto", default="auto"
        Stop when the loss of held-out rows no longer falls, and keep the best round. "auto" does
        so if ``n_iter_no_change`` or ``X_val`` is given.
    validation_fraction : float, default=0.1
        The share of the rows that early stopping sets aside.
    n_iter_no_change : int, default=None
        Stop after this many rounds in which the held-out loss has not fallen by ``tol``. ``None``
        is 10, or 80 if the number of rounds is "auto".
    tol : float, default=1e-4
        The fall that counts as progress, as a share of the held-out loss, or of its fall so far if
        that is less.
    warm_start : bool, default=False
        Have ``fit`` keep the fitted rounds, and add more until there are ``n_estimators``.
    categorical_features : array-like or "from_dtype", default="from_dtype"
        The columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Threads for the trees. ``None`` follows OpenMP's thread count. Results do not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds every draw. With ``None``, a fit is still repeatable unless you ask for draws, by
        ``subsample``, ``max_features``, ``max_thresholds``, early stopping or an ``estimator``.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have rows of positive weight.
    n_classes_ : int
        Their number.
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
        The deviance of the training rows after each round, as scikit-learn scales it.
    oob_scores_, oob_improvement_ : ndarray of shape (n_rounds,)
        If you give a ``subsample`` under 1: the deviance of the rows that each round left out, or
        NaN if it left none, and how far that round lowered it.
    oob_score_ : float
        The last of ``oob_scores_``.
    init_ : estimator
        The fitted ``init``, or a dummy estimator that predicts the first constant.
    max_features_ : int
        The number of columns that is drawn for each split.
    validation_scores_ : ndarray of shape (n_iter,) or None
        Minus the held-out loss after each round, with early stopping.
    n_iter_ : int
        The rounds run, including those that early stopping then dropped.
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
    GradBoostRegressor : The same method, for a quantity.
    LogitBoost : Fits the Newton step of the log loss directly.
    AdaBoostHedge : One stump votes on every class, which is quicker when there are many.

    References
    ----------
    - Friedman (2001), *Greedy Function Approximation: A Gradient Boosting Machine*; as described
      in the documentation of scikit-learn's ``GradientBoostingClassifier``.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_ml480 import GradBoostClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> def squared(y, score):
    ...     return (score - (2 * y - 1)) ** 2 / 2, score - (2 * y - 1)
    >>> model = GradBoostClassifier(loss=squared, n_estimators=50).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **GradientBoostedClassifier._parameter_constraints,
        **OPTION_CONSTRAINTS,
        "init": [StrOptions({"zero"}), HasMethods(["fit", "predict_proba"]), None],
        "class_weight": CLASS_WEIGHT,
        "loss": [StrOptions(set(LOSSES)), callable],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str | LossFunction = "log_loss",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | str | None = "auto",
        min_samples_leaf: float | str = "auto",
        max_features: float | str | None = None,
        max_thresholds: int | str | None = "auto",
        subsample: float | str = "auto",
        l2_regularization: float | str = "auto",
        min_samples_split: float = 2,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        criterion: str = "squared_error",
        init: Any = None,
        monotonic_cst: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_thresholds = max_thresholds
        self.subsample = subsample
        self.l2_regularization = l2_regularization
        self.min_samples_split = min_samples_split
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.criterion = criterion
        self.init = init
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def apply(self, X: Any) -> Indices:
        """Return the leaf at which each row ends in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators, n_outputs)
            Positions among each tree's nodes.
        """
        return self._leaves(X)

    def _make_loss(self, sample: WeightedSample, y: Any) -> Loss:
        rows = sample.labels, sample.share, n_outputs(sample.n_classes)
        if callable(self.loss):
            return UserLoss(*rows, self.loss)
        # The penalty is defined on the loss's second-order expansion, so the trees must fit that.
        return LOSSES[self.loss](*rows, second_order=self.params_["l2_regularization"] > 0)
