"""Hedge over classifiers."""

import math
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MetaEstimatorMixin
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import atomic_fit, public
from ..._base.progress import progress_bar
from ..._base.seeds import Seed, make_rng, seeded_clone
from ..._base.sklearn_private import BaseComposition, StrOptions
from ..._base.types import Array
from ..._data.copies import group_duplicates
from ..._data.encoding import MANY_LEVELS, NUMBER, TableEncoder
from ..._data.features import CATEGORICAL_FEATURES, inherit_input_tags, refuse_listed_categories
from ..._data.labels import encode_labels, label_codes
from ..._data.scaler import _InlierScaler
from ..._data.splits import deal_folds
from ..._kernels.threads import N_JOBS_CONSTRAINT
from ...neighbors import KNN
from .._members import (
    check_member,
    check_member_input,
    check_targets,
    class_votes,
    comparable_rows,
    fit_member,
    raw_class_votes,
    take,
)
from ..gradient._classifiers import GradBoostClassifier
from ._hedge import Hedge

# Held-out rows outside the largest class. On so many, a member that loses by chance is hardly
# better than the one that wins.
ENOUGH_ROWS = 1000


def zero_one(votes: Array, codes: Array) -> Array:
    return (votes.argmax(axis=1) != codes).astype(np.float64)


def half_brier(votes: Array, codes: Array) -> Array:
    """Return half the squared distance from the one-hot label, which lies in [0, 1]."""
    own = votes[np.arange(len(codes)), codes]
    return ((np.square(votes).sum(axis=1) + 1) / 2 - own).clip(0, 1)


LOSSES = {"zero_one": zero_one, "brier": half_brier}


def _fold_losses(
    member: Any, X: Any, codes: Array, classes: Array, fold: tuple[Array, Array], loss: str
) -> Array:
    train, test = fold
    member = fit_member(deepcopy(member), take(X, train), classes[codes[train]], classes)
    return LOSSES[loss](class_votes(member, take(X, test), classes), codes[test])


def _stream_losses(member: Any, X: Any, codes: Array, classes: Array, loss: str) -> Array:
    # A member that has seen too few rows may answer NaN. Raising would keep it from learning.
    with np.errstate(divide="ignore", invalid="ignore"):
        votes = raw_class_votes(member, X, classes)
        return np.where(np.isfinite(votes).all(axis=1), LOSSES[loss](votes, codes), 1.0)


def _can_stream(self: "HedgeClassifier") -> bool:
    members = (member for _, member in self._named_members())
    return all(isinstance(m, FrozenEstimator) or hasattr(m, "partial_fit") for m in members)


@public
class HedgeClassifier(ClassifierMixin, MetaEstimatorMixin, TableEncoder, BaseComposition):
    r"""A weighted vote of classifiers that tracks the best of them.

    Member :math:`m` has a total ``loss`` :math:`L_m` on rows that it had not seen: out of fold in
    ``fit``, and before it learns from each batch in ``partial_fit``. With :math:`\beta` set by
    ``beta``, its weight and the ensemble's probabilities are

    .. math::

        w_m = \frac{\beta^{L_m}}{\sum_j \beta^{L_j}}, \qquad P(y \mid x) = \sum_m w_m P_m(y \mid x)

    A member with no ``predict_proba`` gives 1 to the class that it predicts.

    Parameters
    ----------
    estimators : list of (str, classifier), default=None
        The members. One in a ``FrozenEstimator`` is weighed and never refitted. ``None`` takes
        a logistic regression and five nearest neighbours, on columns standardised without their
        outliers, and 20 rounds of boosted trees. These share one encoding of a raw frame; yours
        get X untouched.
    loss : {"zero_one", "brier"}, default="zero_one"
        A member's loss on a row: 1 for a mistake, or half the squared error of its probabilities.
    beta : float in (0, 1), "adaptive" or "horizon", default="adaptive"
        As in :class:`Hedge`. Nearer 1 keeps the weights more even.
    horizon : int, default=None
        As in :class:`Hedge`, counted in rows.
    cv : "auto", int, splitter or iterable of (train, test), default="auto"
        The folds of ``fit``. A number gives shuffled, stratified folds, which keep duplicates of
        a row together. "auto" is five of these. With ``beta="adaptive"``, it runs no more of them
        once 1,000 rows outside the largest class have been held out.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Fits run at once, as in joblib: ``None`` is 1 and -1 is every core.
    verbose : bool, default=False
        Show a progress bar in ``fit``.
    random_state : int, RandomState or None, default=None
        Seeds the folds, the order of the rounds, and members that have no seed.

    Attributes
    ----------
    estimators_ : list of classifiers
        The members, fitted on all the rows.
    named_estimators_ : Bunch
        The same, by name.
    weights_ : ndarray of shape (n_members,)
        Their weights, which sum to 1.
    hedge_ : Hedge
        The game behind the weights, with each member's loss and the regret. It is unfitted
        until some rows have been scored.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    n_features_in_ : int
        The number of columns seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    See Also
    --------
    Hedge : The weights alone, from losses that you supply.
    BaggingClassifier : An equal vote of copies of one classifier.

    References
    ----------
    - Freund and Schapire (1997), *A Decision-Theoretic Generalization of On-Line Learning and an
      Application to Boosting*, Journal of Computer and System Sciences 55(1).
    - de Rooij, van Erven, Grünwald and Koolen (2013), *Follow the Leader If You Can, Hedge If You
      Must*.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_ml480 import HedgeClassifier
    >>> members = [("guess", DummyClassifier()), ("bayes", GaussianNB())]
    >>> HedgeClassifier(members).fit(*load_iris(return_X_y=True)).weights_.round(2)
    array([0., 1.])
    """

    _parameter_constraints: dict[str, list[Any]] = {
        "estimators": [list, None],
        "loss": [StrOptions(set(LOSSES))],
        "beta": Hedge._parameter_constraints["beta"],
        "horizon": Hedge._parameter_constraints["horizon"],
        "cv": ["cv_object", StrOptions({"auto"})],
        "n_jobs": N_JOBS_CONSTRAINT,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        **CATEGORICAL_FEATURES,
    }
    _max_levels = MANY_LEVELS

    def __init__(
        self,
        estimators: list[tuple[str, Any]] | None = None,
        *,
        loss: str = "zero_one",
        beta: float | str = "adaptive",
        horizon: int | None = None,
        cv: Any = "auto",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.estimators = estimators
        self.loss = loss
        self.beta = beta
        self.horizon = horizon
        self.cv = cv
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and if ``deep`` each member's as ``name__parameter``."""
        return self._get_params("estimators", deep=deep)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, a member's as ``name__parameter``, or a whole member by its name."""
        return self._set_params("estimators", **params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self.estimators is not None:
            inherit_input_tags(tags, [member for _, member in self._named_members()])
        return tags

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Weigh the members by their out-of-fold losses, then fit each on all the rows.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Labels.
        groups : array-like of shape (n_samples,), default=None
            For a ``cv`` that keeps groups together.

        Returns
        -------
        self : object
            The fitted model.
        """
        rng = make_rng(self.random_state)
        indicators = None
        if self.estimators is None:
            X = self._encode_table(X, accept_sparse="csr")
            indicators = self._encoding_["kind"] != NUMBER
        else:
            X = check_member_input(self, X, reset=True)
        members = self._new_members(rng, indicators)
        y = check_targets(self, X, y)
        self.classes_, codes = encode_labels(y)
        folds = self._folds(X, codes, groups, rng)
        if self.estimators is None:
            knn = members[self._names.index("neighbour")][-1]
            knn.n_neighbors = min(knn.n_neighbors, *(len(train) for train, _ in folds))
        data = X, codes, self.classes_
        jobs = [delayed(_fold_losses)(m, *data, f, self.loss) for m in members for f in folds]
        jobs += [delayed(member.fit)(X, y) for member in deepcopy(members)]
        running = Parallel(self.n_jobs, return_as="generator")(jobs)
        with progress_bar(
            running, label="HedgeClassifier", verbose=self.verbose, total=len(jobs), unit="fit"
        ) as bar:
            results = list(bar)
        self.estimators_ = results[-len(members) :]
        losses = np.concatenate(results[: -len(members)]).reshape(len(members), -1).T
        self.hedge_ = Hedge(self.beta, horizon=self.horizon).fit(rng.permutation(losses))
        self.weights_ = self.hedge_.weights_
        return self

    @available_if(_can_stream)
    @atomic_fit
    def partial_fit(self, X: Any, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Score the members on a batch, update the weights, then let the members learn from it.

        Each member must have ``partial_fit`` or be frozen. The first batch is scored only if
        all are frozen. A member that cannot answer yet, and gives NaN, loses 1 on that row.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The batch.
        y : array-like of shape (n_samples,)
            Its labels.
        classes : array-like of shape (n_classes,), default=None
            Every label that the stream will hold. The first call needs it.

        Returns
        -------
        self : object
            The updated model.
        """
        is_first = not hasattr(self, "estimators_")
        X = check_member_input(self, X, reset=is_first)
        y = check_targets(self, X, y)
        if is_first:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            if self.beta == "horizon" and self.horizon is None:
                raise ValueError("beta='horizon' needs horizon, the number of rows, in a stream.")
            self.classes_ = encode_labels(classes)[0]
            self.estimators_ = self._new_members(make_rng(self.random_state))
            self.hedge_ = Hedge()
            self.weights_ = np.full(len(self.estimators_), 1 / len(self.estimators_))
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes must stay {self.classes_.tolist()}, not {classes}.")
        codes = label_codes(y, self.classes_)
        frozen = [isinstance(member, FrozenEstimator) for member in self.estimators_]
        if not is_first or all(frozen):
            batch = X, codes, self.classes_, self.loss
            losses = np.column_stack([_stream_losses(m, *batch) for m in self.estimators_])
            hedge = deepcopy(self.hedge_).set_params(beta=self.beta, horizon=self.horizon)
            self.hedge_ = hedge.partial_fit(losses)
            self.weights_ = self.hedge_.weights_
        # Copies learn, so that a batch that fails changes nothing.
        self.estimators_ = [
            member if is_frozen else deepcopy(member).partial_fit(X, y, classes=self.classes_)
            for member, is_frozen in zip(self.estimators_, frozen, strict=True)
        ]
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the weighted mean of the members' probabilities.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        check_is_fitted(self)
        if self._encoding is None:
            X = check_member_input(self, X, reset=False)
        else:
            X = self._encode_query(X, accept_sparse="csr")
        weighted = zip(self.weights_, self.estimators_, strict=True)
        proba = sum(weight * class_votes(member, X, self.classes_) for weight, member in weighted)
        return np.minimum(proba, 1)  # the weights sum to 1 only up to rounding

    def predict(self, X: Any) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The labels.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members, by name."""
        check_is_fitted(self)
        return Bunch(**dict(zip(self._names, self.estimators_, strict=True)))

    def _named_members(self, indicators: Array | None = None) -> list[tuple[str, Any]]:
        if self.estimators is None:
            scaler = partial(_InlierScaler, indicators)
            trees = GradBoostClassifier(
                n_estimators=20, learning_rate=0.3, max_depth=5, l2_regularization=1.0
            )
            return [
                ("linear", make_pipeline(scaler(), LogisticRegression(max_iter=1000))),
                ("neighbour", make_pipeline(scaler(), KNN(5, weights="distance"))),
                ("tree", trees),
            ]
        pairs = self.estimators if isinstance(self.estimators, list) else []
        pairs = [pair for pair in pairs if isinstance(pair, tuple | list) and len(pair) == 2]
        return [pair for pair in pairs if hasattr(pair[1], "fit")]

    def _new_members(self, rng: np.random.Generator, indicators: Array | None = None) -> list[Any]:
        if self.estimators is not None:
            refuse_listed_categories(self)
        named = self._named_members(indicators)
        if not named or len(named) != len(self.estimators or named):
            raise ValueError("estimators must be a list of one or more (name, classifier) pairs.")
        self._names = [name for name, _ in named]
        self._validate_names(self._names)
        for _, member in named:
            check_member(member, "classifier")
        return [seeded_clone(member, rng, keep_seeds=True) for _, member in named]

    def _folds(
        self, X: Any, codes: Array, groups: Any, rng: np.random.Generator
    ) -> list[tuple[Array, Array]]:
        is_auto = isinstance(self.cv, str)
        splitter = check_cv(None if is_auto else self.cv, codes, classifier=True)
        if not isinstance(self.cv, str | Integral | None):
            if not (folds := list(splitter.split(X, codes, groups))):
                raise ValueError(
                    "cv gave no folds. A generator is used up by one fit: pass a list."
                )
            return folds
        if groups is not None:
            raise ValueError("groups needs a cv that keeps them together, such as GroupKFold.")
        if len(codes) < 2:
            raise ValueError("Out-of-fold losses need at least 2 rows, but n_samples=1.")
        duplicates = group_duplicates(comparable_rows(X), codes, np.ones(len(codes)))
        # Duplicates share a fold, unless new data would hold the same row again.
        is_apart = duplicates.recurs[duplicates.of_row] | (len(duplicates.first) == 1)
        leader = np.where(is_apart, np.arange(len(codes)), duplicates.first[duplicates.of_row])
        leaders, unit = np.unique(leader, return_inverse=True)
        dealt = deal_folds(np.ones(len(leaders)), codes[leaders], splitter.n_splits, rng)
        folds = [(np.flatnonzero(train[unit]), np.flatnonzero(test[unit])) for train, test in dealt]
        # Any other beta is set for a number of rows, and would give other weights on fewer.
        if is_auto and self.beta == "adaptive":
            per_fold = (len(leaders) - np.bincount(codes[leaders]).max()) / len(folds)
            return folds[: math.ceil(ENOUGH_ROWS / max(per_fold, 1))]
        return folds

    def _baseline(self) -> StackingClassifier:
        cv = self.cv if isinstance(self.cv, Integral) else None  # it takes no groups
        return StackingClassifier(self._named_members(), cv=cv, n_jobs=self.n_jobs)
