"""The AdaBoostHedge estimator."""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from ..._base.affine import one_per_class
from ..._base.errors import refuse_oversized, warn
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, draw_seed, make_rng
from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Array, Floats
from ..._data.labels import CLASS_WEIGHT, encode_labels
from ..._data.weights import check_weights
from .._boosted_members import OneVsRest, Stump, snapshot
from .._boosting import (
    MAX_BYTES,
    STOPPING_CONSTRAINTS,
    Booster,
    ScoreClassifier,
    limit_rounds,
    n_outputs,
    stop_early,
)
from .._sample import WeightedSample, classification_sample, validation_split
from ._algorithm import RULES, Round, WeakLearner, adaboost, error_bounds
from ._calibration import IDEAL_TEMPERATURE, HeldOutLogLoss, calibration_folds, fit_temperatures
from ._decision_trees import tree_table
from ._learners import (
    EstimatorLearner,
    StumpLearner,
    VoteReader,
    clones_of,
    unit_votes,
    weighted_stumps,
)


@public
class AdaBoostHedge(ScoreClassifier, Booster):
    r"""AdaBoost, as the Hedge algorithm played over the training rows.

    Hedge keeps a weight :math:`p` on each row, or with more than two classes on each (row, label)
    pair, where :math:`y` is 1 for the row's own label and 0 for the others. In each round a weak
    learner casts a vote :math:`f` on each pair. The vote is added to the score :math:`F`, and
    weight moves to where it was wrong:

    .. math::

        F \leftarrow F + \nu \alpha f, \qquad
        p \leftarrow p \, e^{-\nu \alpha (2y - 1) f} / Z

    Here :math:`\nu` is ``learning_rate``, and :math:`Z` makes the weights sum to one. With
    ``algorithm="discrete"``, a hypothesis :math:`h` in [0, 1] has

    .. math::

        f = h - \tfrac12, \qquad e = \sum p \, |h - y|, \qquad
        \beta = \frac{e}{1 - e}, \qquad \alpha = \log \frac{1}{\beta}

    With ``algorithm="real"``, the default, a stump has :math:`\alpha = 1`, and each side votes
    :math:`f = \tfrac12 \log \frac{W_1 + \epsilon}{W_0 + \epsilon}` on each label. :math:`W_y` is
    the weight of the label's pairs on that side with that :math:`y`, and :math:`\epsilon` is the
    weight of eight rows, shared among the labels. A rare class is shrunk towards its overall odds
    instead.

    Parameters
    ----------
    estimator : estimator, default=None
        The weak learner. ``None`` is the compiled stump search, which takes raw frames, NaN and
        sparse input. Any classifier will do, or a regressor, clipped to [0, 1]. It is
        fitted once a round for two classes, and otherwise once a round for each class against
        the rest. Its ``class_weight`` names the labels of y. If it takes no ``sample_weight``, it
        gets rows drawn by weight.
    n_estimators : int, default=50
        The most rounds. Boosting ends sooner if a hypothesis is perfect, or adds nothing.
    learning_rate : float, default=1.0
        Multiplies every vote. Above 2, each round overshoots.
    algorithm : {"real", "discrete"}, default="real"
        The confidence-rated rule, or Freund and Schapire's. With an ``estimator``, "discrete"
        takes ``h`` from ``predict``; "real" takes it from ``predict_proba`` if there is one, and
        searches for the vote weight that minimises ``Z``.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. "balanced" gives all classes the same total.
    calibrate : bool, default=True
        Fit the temperature that turns scores into probabilities. Unless rows are plentiful or
        ``early_stopping`` has set some aside, this boosts up to three more times, on two thirds
        of the rows. ``False`` reads scores as half the log-odds. Predicted classes are the same.
    early_stopping : bool, default=False
        Set rows aside, stop when their log loss no longer falls, and keep the best round.
    validation_fraction : float, default=0.1
        The share of each class that early stopping sets aside.
    n_iter_no_change : int, default=10
        Stop after this many rounds in which the held-out loss has not fallen by ``tol``.
    tol : float, default=1e-4
        The fall in held-out log loss that counts as progress.
    categorical_features : array-like or "from_dtype", default="from_dtype"
        The columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Threads for the stumps. ``None`` follows OpenMP's thread count. Results do not depend on it.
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
    estimator_ : estimator or None
        An unfitted copy of ``estimator``.
    estimators_ : list
        A classifier for each round kept, which takes the same X as the model. A stump is also a
        dict: rows go right where column ``"feature"`` exceeds ``"threshold"``, has a code whose bit
        is set in ``"categories"``, or is NaN and ``"missing_right"`` holds;
        ``"votes"`` lists the left and the right votes, and ``"gain"`` is what the split saved.
        With an ``estimator`` it is a fitted clone, or beyond two classes a list with one a class.
    estimator_weights_ : ndarray of shape (n_rounds,)
        Each round's say, by which its votes are multiplied: ``learning_rate * log(1 / beta)`` if
        discrete. A confidence-rated stump's votes are stored with a mean size of 1/2 under ``p``,
        as discrete ones have, so that its weight is on the same scale.
    estimator_errors_ : ndarray of shape (n_rounds,)
        Each round's ``e``. A confidence-rated stump counts as the sign of its vote.
    training_error_bound_ : float
        An upper bound on the weighted error over the rows that were boosted on: the product of
        the normalisers ``Z`` times ``sqrt(n_classes - 1)``, or 1 if that is less. For the
        discrete rule on two classes at full learning rate, the product of ``2 sqrt(e (1 - e))``.
    training_error_bounds_ : ndarray of shape (n_rounds,)
        That bound after each round.
    temperatures_ : ndarray of shape (n_rounds,)
        After each round, probabilities are the softmax of the scores divided by this.
    validation_scores_ : ndarray of shape (n_iter,) or None
        Minus the held-out log loss after each round, with early stopping.
    n_iter_ : int
        The rounds run, including those that early stopping then dropped.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the stumps' gains, or the weighted mean of the estimators' own.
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
    GradBoostClassifier : Boosts deeper trees, on any loss.
    LogitBoost : Boosts stumps on the log loss.
    AdaBoostRegressor : The same game, for a quantity.
    Hedge : The weights alone, over any experts.

    References
    ----------
    - Freund and Schapire (1997), *A Decision-Theoretic Generalization of On-Line Learning and an
      Application to Boosting*, Journal of Computer and System Sciences 55(1).
    - Schapire and Singer (1999), *Improved Boosting Algorithms Using Confidence-rated
      Predictions*, Machine Learning.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_ml480 import AdaBoostHedge
    >>> X, y = load_wine(return_X_y=True)
    >>> model = AdaBoostHedge(n_estimators=20).fit(X, y)
    >>> 1 - model.score(X, y) <= model.training_error_bound_ < 0.1
    True
    >>> model.predict([[13.5, 1.8, 2.4, 17, float("nan"), 2.8, 3, 0.3, 1.9, 5.5, 1, 3.1, 1100]])
    array([0])
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **Booster._parameter_constraints,
        "learning_rate": [Interval(Real, 0, 1e6, closed="right")],
        "algorithm": [StrOptions(set(RULES))],
        "class_weight": CLASS_WEIGHT,
        "calibrate": ["boolean"],
        **STOPPING_CONSTRAINTS,
    }

    validation_scores_: Floats | None
    # With an estimator, the fields of its VoteReader. Both are None for stumps.
    _response: str | None
    _positive: Any
    _hypotheses: list[Any]

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "real",
        class_weight: dict[Any, float] | str | None = None,
        calibrate: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.algorithm = algorithm
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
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
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. A factor common to all rows changes nothing.

        Returns
        -------
        self : AdaBoostHedge
            The fitted model.
        """
        X, y = self._read_fit(X, y, sample_weight)
        self.estimator_ = None if self.estimator is None else clone(self.estimator)
        self._response = self._positive = None
        labels = y[check_weights(sample_weight, y) > 0]
        if labels[-1] == labels[0] and (labels == labels[0]).all():
            return self._fit_one_class(labels)
        self.classes_, sample = classification_sample(X, y, sample_weight, self.class_weight)
        self.n_classes_ = len(self.classes_)
        refuse_oversized(
            f"Weights for {len(sample.rows)} rows and {self.n_classes_} classes",
            8.0 * len(sample.rows) * n_outputs(self.n_classes_),
            # With an estimator, votes, margins and factors are each as large as the weights.
            MAX_BYTES if self.estimator is None else MAX_BYTES / 4,
            "Fit on fewer rows or merge rare classes. If y is a quantity, use a regressor.",
        )
        X, y, sample = self._add_statistics(X, y, sample)
        if self.estimator is not None:
            reader = VoteReader.of(self.estimator, self.classes_, RULES[self.algorithm])
            self._response, self._positive = reader
        train = self._boost_and_stop_early if self.early_stopping else self._boost_and_calibrate
        rounds = train(X, sample, make_rng(self.random_state))
        if not self.calibrate:
            self.temperatures_ = np.full(len(rounds), IDEAL_TEMPERATURE)
        self._store(rounds)
        return self

    def _fit_one_class(self, labels: Array) -> Self:
        """Store a model of no rounds, which is certain of the only class."""
        self.classes_, self.n_classes_, self.target_statistics_ = encode_labels(labels)[0], 1, []
        self._hypotheses, self.n_iter_, self.validation_scores_ = [], 0, None
        self.estimator_weights_ = self.estimator_errors_ = self.training_error_bounds_ = np.empty(0)
        self.temperatures_, self.training_error_bound_ = np.empty(0), 0.0
        return self

    def _boost(
        self, X: Any, sample: WeightedSample, rng: np.random.Generator, label: str = "AdaBoostHedge"
    ) -> Iterator[Round]:
        rule = RULES[self.algorithm]
        learner: WeakLearner
        if self.estimator is None:
            learner = StumpLearner(X, sample, rule, self._set_columns, self.n_jobs)
        else:
            learner = EstimatorLearner(X, sample, rule, self.estimator, self.classes_, rng)
        rounds = adaboost(learner, rule, float(self.learning_rate))
        return limit_rounds(rounds, self.n_estimators, label, self.verbose)

    def _boost_and_calibrate(
        self, X: Any, sample: WeightedSample, rng: np.random.Generator
    ) -> list[Round]:
        rounds = list(self._boost(X, sample, rng))
        self.n_iter_, self.validation_scores_ = len(rounds), None
        if self.calibrate:
            refit = partial(self._boost, X, rng=rng, label="AdaBoostHedge, calibrating")
            folds = list(calibration_folds(sample, rounds, self.estimator is None, refit))
            self.temperatures_ = fit_temperatures(rounds, folds, X, self._add_votes)
        return rounds

    def _boost_and_stop_early(
        self, X: Any, sample: WeightedSample, rng: np.random.Generator
    ) -> list[Round]:
        train, held = validation_split(sample, self.validation_fraction, draw_seed(rng))
        log_loss = HeldOutLogLoss(held, X, self._add_votes)
        rounds, losses = stop_early(
            self._boost(X, train, rng), log_loss, self.n_iter_no_change, lambda _: self.tol
        )
        self.n_iter_, self.validation_scores_ = len(losses), -losses
        self.temperatures_ = np.array(log_loss.temperatures[: len(rounds)])
        return rounds

    def _store(self, rounds: list[Round]) -> None:
        is_rated = self.estimator is None and self.algorithm == "real"
        models, weights = zip(*(unit_votes(r) if is_rated else r[:2] for r in rounds), strict=True)
        self._hypotheses, self.estimator_weights_ = list(models), np.array(weights)
        self.estimator_errors_ = np.array([r.error for r in rounds])
        log_normalisers = np.array([r.log_normaliser for r in rounds])
        log_factors = RULES[self.algorithm].log_bound_factors(
            log_normalisers, self.estimator_errors_, np.array([r.alpha for r in rounds])
        )
        self.training_error_bounds_ = error_bounds(log_factors, self.n_classes_)
        self.training_error_bound_ = float(self.training_error_bounds_[-1])
        if log_factors.sum() > 1e-9:  # the exponential loss rose by more than rounding
            warn(
                f"Boosting overshoots at learning_rate={self.learning_rate}: the training loss "
                "is higher than before the first round. Use a learning rate below 2.",
                ConvergenceWarning,
            )
        elif np.allclose(self.estimator_errors_, 0.5, rtol=0, atol=1e-9):
            warn(
                "The weak learner is no better than chance, so the model has learnt nothing. If "
                "the columns matter only together, boost deeper trees as the estimator.",
                ConvergenceWarning,
            )

    @property
    def estimators_(self) -> list[Any]:
        """A classifier for each round."""
        check_is_fitted(self)
        rounds = self._hypotheses, self.estimator_weights_
        return self._cached("estimators", lambda: list(map(self._as_classifier, *rounds)))

    def _as_classifier(self, hypothesis: Any, weight: float) -> Any:
        if self.estimator_ is not None and self.n_classes_ == 2:
            return hypothesis
        # The member scores with unweighted votes. Times weight / learning_rate they are half the
        # log-odds, so that factor goes into its temperature.
        temperature = IDEAL_TEMPERATURE * self.learning_rate / max(abs(weight), 1e-100)
        alone = snapshot(
            self,
            _hypotheses=[hypothesis],
            estimator_weights_=np.ones(1),
            temperatures_=np.array([temperature]),
        )
        return (Stump if self.estimator_ is None else OneVsRest)(hypothesis, alone)

    def _add_votes(
        self, scores: Floats, X: Any, models: Sequence[Any], alphas: Sequence[float]
    ) -> None:
        """Add alpha times each model's votes on X to the scores, in place."""
        if self._response is None:
            weighted_stumps(models, alphas).add_to(scores, X, self.n_jobs)
            return
        reader = VoteReader(self._response, self._positive)
        table = tree_table(clones_of(models[0])[0], X)
        for model, alpha in zip(models, alphas, strict=True):
            scores += alpha * reader.votes(model, X, table)

    def _check_query(self, X: Any) -> tuple[Any, Floats]:
        """Return X as the weak models take it, and scores of zero for its rows."""
        check_is_fitted(self)
        X = self._read_rows(X, for_trees=self.estimator_ is None)
        return X, np.zeros((X.shape[0], n_outputs(self.n_classes_)))

    def _scores(self, X: Any) -> Floats:
        X, scores = self._check_query(X)
        if self._hypotheses:
            self._add_votes(scores, X, self._hypotheses, self.estimator_weights_.tolist())
        return scores

    def _logits(self, X: Any) -> Floats:
        scores = self._scores(X)
        return scores if self.n_classes_ == 1 else one_per_class(scores) / self.temperatures_[-1]

    def _staged_scores(self, X: Any) -> Iterator[Floats]:
        X, scores = self._check_query(X)
        for model, alpha in zip(self._hypotheses, self.estimator_weights_, strict=True):
            self._add_votes(scores, X, [model], [alpha])
            yield scores.copy()

    def predict_proba(self, X: Any) -> Floats:
        """Return the softmax of the scores, at the fitted temperature.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``, which stays finite.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return log_softmax(self._logits(X), axis=1)

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield ``predict_proba`` after each round, at that round's temperature.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows to classify.

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probabilities so far.
        """
        for stage, scores in enumerate(self._staged_scores(X)):
            yield softmax(one_per_class(scores) / self.temperatures_[stage], axis=1)

    def staged_score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Iterator[float]:
        """Yield the accuracy after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Yields
        ------
        accuracy : float
            The accuracy so far.
        """
        for labels in self.staged_predict(X):
            yield accuracy_score(y, labels, sample_weight=sample_weight)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the model. All are zero if no split helped."""
        check_is_fitted(self)
        importances = np.zeros(self.n_features_in_ + len(self.target_statistics_))
        for hypothesis, weight in zip(self._hypotheses, self.estimator_weights_, strict=True):
            if self.estimator_ is None:
                importances[hypothesis["feature"]] += hypothesis["gain"]
            else:
                for member in clones_of(hypothesis):
                    importances += abs(weight) * member.feature_importances_
        return self._by_column(importances)

    def _baseline(self) -> AdaBoostClassifier:
        return AdaBoostClassifier(
            None if self.estimator is None else clone(self.estimator),
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            random_state=self.random_state,
        )
