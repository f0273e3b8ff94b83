"""L2Boost and GradBoostRegressor."""

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import HasMethods, Interval, StrOptions
from ..._base.types import Floats, Indices
from ..._data.near_copies import near_copies_among
from ..._data.statistics import weighted_quantile
from .._boosting import limit_rounds, real_targets
from .._sample import WeightedSample, regression_sample
from ._algorithm import members_of
from ._base import Data, HeldOut, Monitor, PointwiseBooster
from ._losses import (
    AbsoluteError,
    Gamma,
    Huber,
    Loss,
    LossFunction,
    Poisson,
    Quantile,
    SquaredError,
    UserLoss,
)
from ._settings import OPTION_CONSTRAINTS, STOPPING_OPTIONS, Schedule

# Each takes y, the rows' shares and alpha.
LOSSES: dict[str, Callable[[Floats, Floats, float], Loss]] = {
    "squared_error": lambda y, share, alpha: SquaredError(y, share),
    "absolute_error": lambda y, share, alpha: AbsoluteError(y, share),
    "huber": Huber,
    "quantile": Quantile,
    "poisson": lambda y, share, alpha: Poisson(y, share),
    "gamma": lambda y, share, alpha: Gamma(y, share),
}
LOG_LINK = ("poisson", "gamma")


class GradientBoostedRegressor(RegressorMixin, PointwiseBooster):
    """One score, which is the prediction or its logarithm."""

    loss: str | LossFunction = "squared_error"

    _parameter_constraints: dict[str, list[Any]] = {
        **PointwiseBooster._parameter_constraints,
        **STOPPING_OPTIONS,
    }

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
            Their targets.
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
        y = real_targets(y)
        # A user's function is not kept a second time: predict returns its scores as they are.
        self._keep_loss(self.loss if isinstance(self.loss, str) else None)
        data = Data(X, y, regression_sample(X, y, sample_weight))
        self._fit(raw_X, sample_weight, data, monitor, (X_val, y_val, sample_weight_val))
        return self

    def _validation_targets(self, y: Any, weight: Floats) -> tuple[Any, Indices, Floats]:
        return real_targets(y), np.zeros(len(y), dtype=np.intp), weight

    def _scores_of(self, model: Any, X: Any) -> Floats:
        predicted = np.asarray(model.predict(X), dtype=np.float64).reshape(-1, 1)
        if self._fitted_loss not in LOG_LINK:
            return predicted
        if predicted.min() <= 0:
            raise ValueError(f"With loss={self._fitted_loss!r}, init must predict values above 0.")
        return np.log(predicted)

    @property
    def init_(self) -> Any:
        """The model that the scores start from."""
        check_is_fitted(self)
        if self._init is not None:
            return self._init
        constant = self._predictions(self.init_score_[None])
        return DummyRegressor().fit([[0]], constant)

    def _predictions(self, scores: Floats) -> Floats:
        return np.exp(scores[:, 0]) if self._fitted_loss in LOG_LINK else scores[:, 0]

    def predict(self, X: Any) -> Floats:
        """Return the constant plus the members, or for "poisson" and "gamma" its exponential.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        return self._predictions(self._scores(X))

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
        yield from map(self._predictions, self._staged_scores(X))


@public
class L2Boost(GradientBoostedRegressor):
    r"""Boosting on the squared error: a weak regressor is fitted to the residuals, again and again.

    The scores :math:`F` start at the mean of :math:`y`. With :math:`\nu` the ``learning_rate``,
    each round does:

    .. math::

        h = \arg\min_h \sum (y - F - h)^2, \qquad F \leftarrow F + \nu h

    A round that would raise the training loss, the mean of :math:`(y - F)^2 / 2`, is shortened.

    Parameters
    ----------
    estimator : regressor, default=None
        The weak learner. ``None`` is the built-in tree, which takes raw frames, NaN and
        sparse input. A regressor that takes no ``sample_weight`` gets rows drawn by weight.
    n_estimators : int, default=100
        The number of rounds.
    learning_rate : float, default=0.1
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
    GradBoostRegressor : Other losses, and deeper trees by default.
    LogitBoost : The counterpart for classes.

    References
    ----------
    - Bühlmann and Yu (2003), *Boosting with the L2 Loss: Regression and Classification*, Journal of
      the American Statistical Association 98(462).

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_ml480 import L2Boost
    >>> X, y = load_diabetes(return_X_y=True)
    >>> L2Boost().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.3
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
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
        return SquaredError(y[sample.rows], sample.share)

    def _baseline(self) -> GradientBoostingRegressor:
        return GradientBoostingRegressor(**self._baseline_params())


@public
class GradBoostRegressor(GradientBoostedRegressor):
    r"""Gradient boosting for quantities, on any differentiable loss.

    A round fits a weak regressor :math:`h` to the negative gradient of the ``loss`` :math:`L`, and
    moves the scores :math:`F` along it by ``learning_rate`` :math:`\nu` of the best step:

    .. math::

        h \approx -\frac{\partial L}{\partial F}, \qquad
        t = \arg\min_t \sum L(y, F + t h), \qquad F \leftarrow F + \nu t h

    A tree has a step for each leaf. A round that would raise the training loss is shortened.
    For the squared error, :math:`t = 1`.

    By default the trees are large and partly random, and cross-validation chooses how many to
    add. Raw frames go in as they are, and categories are split into sets of levels.

    Parameters
    ----------
    estimator : regressor, default=None
        The weak learner. ``None`` is the built-in tree, which takes raw frames, NaN and
        sparse input. A regressor that takes no ``sample_weight`` gets rows drawn by weight.
    loss : str or callable, default="squared_error"
        "squared_error", "absolute_error", "huber", "quantile", "poisson" or "gamma". A callable
        ``loss(y, score)`` takes two arrays, and returns each row's loss and its derivative in the
        score. ``predict`` returns that score, so undo any link yourself.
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
    alpha : float, default=0.9
        The quantile that "quantile" predicts, or the share of rows on which "huber" is squared.
        A quantile is shifted to cover this share of held-out rows.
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
    GradBoostClassifier : The same method, for classes.
    L2Boost : The squared error, with stumps by default.

    References
    ----------
    - Friedman (2001), *Greedy Function Approximation: A Gradient Boosting Machine*; as described
      in the documentation of scikit-learn's ``GradientBoostingRegressor``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_ml480 import GradBoostRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> upper = GradBoostRegressor(loss="quantile", alpha=0.9, n_estimators=100)
    >>> covered = y[1::2] <= upper.fit(X[::2], y[::2]).predict(X[1::2])
    >>> round(float(covered.mean()), 1)
    0.9
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **GradientBoostedRegressor._parameter_constraints,
        **OPTION_CONSTRAINTS,
        "init": [StrOptions({"zero"}), HasMethods(["fit", "predict"]), None],
        "loss": [StrOptions(set(LOSSES)), callable],
        "alpha": [Interval(Real, 0, 1, closed="neither")],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str | LossFunction = "squared_error",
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
        alpha: float = 0.9,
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
        self.alpha = alpha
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
        leaves : ndarray of shape (n_samples, n_estimators)
            Positions among each tree's nodes.
        """
        return self._leaves(X)[:, :, 0]

    def _make_loss(self, sample: WeightedSample, y: Any) -> Loss:
        if callable(self.loss):
            return UserLoss(y[sample.rows], sample.share, 1, self.loss)
        return LOSSES[self.loss](y[sample.rows], sample.share, float(self.alpha))

    def _calibrate(self, data: Data, models: list[HeldOut]) -> None:
        """Shift a quantile so that it covers ``alpha`` of the held-out rows.

        Boosting pulls it towards the median, as it follows the training rows beyond it.
        """
        if self.loss != "quantile" or self.alpha == 0.5:
            return
        if not (models := models or self._cross_fit(data)):
            return
        residuals = [
            held.y[held.sample.rows] - self._scores_at(held, constant, members)[0]
            for held, constant, members in models
        ]
        weight = np.concatenate([model.data.sample.weight for model in models])
        shift = weighted_quantile(np.concatenate(residuals), weight, self.alpha)
        self.init_score_ = self.init_score_ + shift

    def _cross_fit(self, data: Data) -> list[HeldOut]:
        """Return models like the fitted one, each fitted without a fold. Few rows give none."""
        if data.sample.copies.sum() < Schedule.MIN_ROWS:
            return []
        seed, rate, models = self._random["split"], self.params_["learning_rate"], []
        groups, rng = near_copies_among(data.X, data.y, data.sample.rows), make_rng(seed)
        for train, held in Schedule(data.sample, 1).folds(seed, groups):
            constant, rounds = self._fit_fold(data._replace(sample=train), rate, rng)
            label = "Calibrating the quantile"
            kept = list(limit_rounds(rounds, self.n_estimators_, label, self.verbose))
            models.append(HeldOut(data._replace(sample=held), constant, members_of(kept)))
        return models

    def _baseline(self) -> GradientBoostingRegressor | HistGradientBoostingRegressor:
        if self.loss in LOG_LINK:
            return HistGradientBoostingRegressor(loss=self.loss, random_state=self.random_state)
        loss = "squared_error" if callable(self.loss) else self.loss
        return GradientBoostingRegressor(loss=loss, alpha=self.alpha, **self._baseline_params())
