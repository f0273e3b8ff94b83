"""Bagging of any classifier or regressor."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import public
from ..._base.seeds import Seed
from ..._base.sklearn_private import HasMethods, Interval, RealNotInt
from ..._base.types import Array, Mask
from ..._base.wrappers import requested
from ..._data.features import inherit_input_tags
from .._members import check_member, informative_cells, take
from ._base import Bagger
from ._sampling import resolve_count
from ._targets import BaggedClassifier, BaggedRegressor

_CONSTRAINTS: dict[str, list[Any]] = {
    "estimator": [HasMethods(["fit", "predict"]), None],
    "max_features": [
        Interval(Integral, 1, None, closed="left"),
        Interval(RealNotInt, 0, 1, closed="right"),
    ],
    "bootstrap_features": ["boolean"],
}


def _metadata_names(routing: Any) -> set[str]:
    """Return the names of the metadata that any method of a model, or of its parts, could take."""
    if isinstance(routing, MetadataRouter):
        return {name for _, part in routing for name in _metadata_names(part.router)}
    methods = (getattr(method, "requests", {}) for method in vars(routing).values())
    return {
        alias if isinstance(alias, str) else name
        for requests in methods
        for name, alias in requests.items()
    }


class _EstimatorBagger(MetaEstimatorMixin, Bagger):
    """The member is the user's, and may read only some of the columns."""

    estimator: Any
    max_features: float
    bootstrap_features: bool
    _tree: type

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        member = get_tags(self._tree() if self.estimator is None else self.estimator)
        if self.estimator is not None:
            inherit_input_tags(tags, [self.estimator])
        tags.target_tags.multi_output = (
            bool(tags.regressor_tags) and member.target_tags.multi_output
        )
        return tags

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the bag's own requests for metadata, and where it has none, its estimator's."""
        # A router would be sent the weights whenever its member takes any, even if declined.
        request = get_routing_for_object(super().get_metadata_routing())
        callees = dict.fromkeys(
            ["predict", "predict_proba", "predict_log_proba"], self._vote_method
        )
        callees |= {"fit": "fit", "decision_function": "decision_function"}
        with suppress(NotImplementedError):  # the estimator does not support routing
            names = _metadata_names(get_routing_for_object(self.estimator))
            for caller, callee in callees.items():
                method = getattr(request, caller)
                for name in requested(self.estimator, callee, names):
                    if method.requests.get(name) is None:
                        method.add_request(param=name, alias=True)
        return request

    @property
    def estimators_features_(self) -> list[Array]:
        """The columns that each member reads."""
        check_is_fitted(self)
        return [np.arange(self.n_features_in_) if c is None else c for c in self._columns]

    def _member(self, n_rows: float) -> Any:
        if resolve_count(self.max_features, self.n_features_in_) > self.n_features_in_:
            raise ValueError(
                f"max_features={self.max_features} is more than n_features={self.n_features_in_}."
            )
        if self.estimator is None:
            return self._tree()
        if isinstance(self.estimator, FrozenEstimator):
            raise ValueError("A FrozenEstimator cannot be refitted, so it cannot be bagged.")
        check_member(self.estimator, get_tags(self).estimator_type)
        return self.estimator

    @property
    def _draws_columns(self) -> bool:
        n_columns = resolve_count(self.max_features, self.n_features_in_)
        return n_columns < self.n_features_in_ or self.bootstrap_features

    def _informative_cells(self, table: Any, identifiers: list[Any]) -> Mask | None:
        if not self._draws_columns:
            return None
        if self._own_trees:
            return None if self._is_used.all() else np.broadcast_to(self._is_used, table.shape)
        return informative_cells(table, identifiers)

    def _draw_columns(self, rng: np.random.Generator) -> Array | None:
        if not self._draws_columns:
            return None
        n_columns = resolve_count(self.max_features, self.n_features_in_)
        return np.sort(rng.choice(self.n_features_in_, n_columns, replace=self.bootstrap_features))


@public
class BaggingClassifier(_EstimatorBagger, BaggedClassifier):
    r"""The mean vote of classifiers, each fitted on a random version of the data.

    Each of the :math:`B` = ``n_estimators`` members is fitted on its own draw :math:`D_b` of the
    rows and, if asked, its own flips of the labels:

    .. math::

        P(y \mid x) = \frac{1}{B} \sum_{b=1}^{B} P(y \mid x; D_b)

    A member with no ``predict_proba`` gives 1 to the class that it predicts.

    Parameters
    ----------
    estimator : classifier, default=None
        The member. ``None`` is a fully grown tree, which reads raw frames as a forest's does. A
        frame reaches any other untouched.
    n_estimators : int, default=10
        The number of members.
    max_samples : int or float, default=None
        The rows drawn for each member: a count, a share of the rows, or ``None`` for all.
    max_features : int or float, default=1.0
        The columns drawn for each member: a count or a share.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement.
    bootstrap_features : bool, default=False
        Whether columns are drawn with replacement.
    flip_probability : float in [0, 0.5), default=0.0
        The chance that a member sees a label replaced by another class, picked evenly.
    voting : {"soft", "hard"}, default="soft"
        "soft" averages the members' probabilities. "hard" is the majority vote: each member gives
        1 to the class that it predicts, and a tie goes to the first in ``classes_``.
    oob_score : bool or callable, default=False
        Score each row by the members that did not draw it: by accuracy, or by a function
        ``metric(y_true, y_pred)``, which also gets ``sample_weight`` if ``fit`` did.
    warm_start : bool, default=False
        Have ``fit`` keep the members, and add more until there are ``n_estimators``.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Members that fit or predict at once, as in joblib: ``None`` is 1 and -1 is every core.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the draws, the noise and the members.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted model of which the members are copies.
    estimators_samples_ : list of ndarray
        The rows that each member drew, with repeats.
    estimators_ : list of classifiers
        The members. The default trees predict positions in ``classes_``.
    estimators_features_ : list of ndarray
        The columns that each one reads.
    classes_ : ndarray of shape (n_classes,)
        The labels of the rows that have weight.
    n_classes_ : int
        Their number.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        With ``oob_score``, the out-of-bag probabilities. NaN for a row that was in every bag.
    oob_score_ : float
        With ``oob_score``, their score.
    feature_offsets_, feature_scales_ : ndarray of shape (n_features,)
        The default trees' thresholds are on ``(X - feature_offsets_) * feature_scales_``. These are
        0 and 1 except where a column would lose digits in float32. Labels are read as ranks.
    n_outputs_ : int
        The number of columns of y.
    n_features_in_ : int
        The number of columns seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    See Also
    --------
    BaggingRegressor : The same method, for a quantity.
    RandomForestClassifier : Bagged trees that draw columns at each split.
    HedgeClassifier : A weighted vote of different classifiers.

    References
    ----------
    - Breiman (1996), *Bagging Predictors*; as described in the documentation of scikit-learn's
      ``BaggingClassifier``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import BaggingClassifier
    >>> model = BaggingClassifier(n_estimators=30, oob_score=True, random_state=0)
    >>> model.fit(*load_iris(return_X_y=True)).oob_score_ > 0.9
    True
    """

    _parameter_constraints = {**BaggedClassifier._parameter_constraints, **_CONSTRAINTS}
    _tree = DecisionTreeClassifier

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        flip_probability: float = 0.0,
        voting: str = "soft",
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.flip_probability = flip_probability
        self.voting = voting
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Array:
        """Return the mean of the members' ``decision_function``.

        A member whose bag lacked a class has no score for it, and is left out.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.
        **params : dict
            For the members.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            As the members give them.
        """
        check_is_fitted(self)
        X = self._check_input(X, reset=False)
        params = self._route(params, "decision_function", "decision_function")
        members = zip(self.estimators_, self._columns, strict=True)
        complete = [(m, c) for m, c in members if len(m.classes_) == self.n_classes_ > 1]
        if not complete:
            raise ValueError(
                "No member saw every class, so none has a score for each. Use predict_proba, or "
                "raise max_samples."
            )
        total = sum(m.decision_function(take(X, None, c), **params) for m, c in complete)
        return np.divide(total, len(complete))

    def _baseline(self) -> ensemble.BaggingClassifier:
        return ensemble.BaggingClassifier(
            **self._baseline_params() | {"oob_score": bool(self.oob_score)}
        )


@public
class BaggingRegressor(_EstimatorBagger, BaggedRegressor):
    r"""The mean of regressors, each fitted on a random version of the data.

    Each of the :math:`B` = ``n_estimators`` members is fitted on its own draw :math:`D_b` of the
    rows and, if asked, its own Gaussian noise on the targets:

    .. math::

        f(x) = \frac{1}{B} \sum_{b=1}^{B} f(x; D_b)

    Averaging lowers variance, so unstable members such as trees gain most.

    Parameters
    ----------
    estimator : regressor, default=None
        The member. ``None`` is a fully grown tree, which reads raw frames as a forest's does. A
        frame reaches any other untouched.
    n_estimators : int, default=10
        The number of members.
    max_samples : int or float, default=None
        The rows drawn for each member: a count, a share of the rows, or ``None`` for all.
    max_features : int or float, default=1.0
        The columns drawn for each member: a count or a share.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement.
    bootstrap_features : bool, default=False
        Whether columns are drawn with replacement.
    target_noise : float, default=0.0
        The standard deviation of the Gaussian noise that each member sees added to the targets,
        as a multiple of their own.
    oob_score : bool or callable, default=False
        Score each row by the members that did not draw it: by R squared, or by a function
        ``metric(y_true, y_pred)``, which also gets ``sample_weight`` if ``fit`` did.
    warm_start : bool, default=False
        Have ``fit`` keep the members, and add more until there are ``n_estimators``.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        Members that fit or predict at once, as in joblib: ``None`` is 1 and -1 is every core.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the draws, the noise and the members.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted model of which the members are copies.
    estimators_samples_ : list of ndarray
        The rows that each member drew, with repeats.
    estimators_ : list of regressors
        The members.
    estimators_features_ : list of ndarray
        The columns that each one reads.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With ``oob_score``, the out-of-bag predictions. NaN for a row that was in every bag.
    oob_score_ : float
        With ``oob_score``, their score.
    feature_offsets_, feature_scales_ : ndarray of shape (n_features,)
        The default trees' thresholds are on ``(X - feature_offsets_) * feature_scales_``. These are
        0 and 1 except where a column would lose digits in float32. Labels are read as ranks.
    n_outputs_ : int
        The number of columns of y.
    n_features_in_ : int
        The number of columns seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    See Also
    --------
    BaggingClassifier : The same method, for classes.
    RandomForestRegressor : Bagged trees that draw columns at each split.

    References
    ----------
    - Breiman (1996), *Bagging Predictors*; as described in the documentation of scikit-learn's
      ``BaggingRegressor``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_ml480 import BaggingRegressor
    >>> model = BaggingRegressor(n_estimators=30, target_noise=0.2, oob_score=True, random_state=0)
    >>> model.fit(*load_diabetes(return_X_y=True)).oob_score_ > 0.3
    True
    """

    _parameter_constraints = {**BaggedRegressor._parameter_constraints, **_CONSTRAINTS}
    _tree = DecisionTreeRegressor

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        target_noise: float = 0.0,
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.target_noise = target_noise
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _baseline(self) -> ensemble.BaggingRegressor:
        return ensemble.BaggingRegressor(
            **self._baseline_params() | {"oob_score": bool(self.oob_score)}
        )
