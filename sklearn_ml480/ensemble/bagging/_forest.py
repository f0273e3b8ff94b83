"""Random forests."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import ensemble
from sklearn.base import MultiOutputMixin
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import public
from ..._base.seeds import Seed
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array
from ..._data.columns import by_label, fitted_columns
from ._base import Bagger
from ._member_trees import plain_tree
from ._sampling import weigh_classes
from ._targets import BaggedClassifier, BaggedRegressor

TREE_PARAMETERS = (
    "criterion",
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_features",
    "max_leaf_nodes",
    "min_impurity_decrease",
    "ccp_alpha",
    "monotonic_cst",
)


def _tree_constraints(tree: Any) -> dict[str, list[Any]]:
    """Return the constraints of the parameters that a forest hands to its trees."""
    return {name: tree._parameter_constraints[name] for name in TREE_PARAMETERS}


class _Forest(MultiOutputMixin, Bagger):
    """The member is a tree, built from the forest's parameters."""

    _tree: Any

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators)
            Node numbers.
        """
        check_is_fitted(self)
        X = self._member_input(self._check_input(X, reset=False))
        return np.column_stack(
            [tree.tree_.apply(self._ranked(tree, X)) for tree in self.estimators_]
        )

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """Return the nodes through which each row passes.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            1 for each node on a row's paths, with the trees side by side.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            Where each tree's columns start.
        """
        check_is_fitted(self)
        X = self._member_input(self._check_input(X, reset=False))
        paths = [plain_tree(t).decision_path(self._ranked(t, X), False) for t in self.estimators_]
        return sparse.hstack(paths, format="csr"), np.cumsum([0, *(p.shape[1] for p in paths)])

    @property
    def feature_importances_(self) -> Array:
        """Each column's mean share of the fall in impurity."""
        check_is_fitted(self)
        total = np.sum([tree.feature_importances_ for tree in self.estimators_], axis=0)
        return total / (total.sum() or 1)

    def _member(self, n_rows: float) -> Any:
        params = {name: getattr(self, name) for name in TREE_PARAMETERS}
        params["monotonic_cst"] = by_label(
            self.monotonic_cst, fitted_columns(self), "monotonic_cst"
        )
        if params["criterion"] == "friedman_mse":  # it chooses the same splits
            params["criterion"] = "squared_error"
        signs = np.ravel(params["monotonic_cst"])
        if self._categories and len(signs) == self.n_features_in_:
            for j in self._categories.columns:
                if signs[j]:
                    name = self._column_names()[j]
                    raise ValueError(f"monotonic_cst constrains {name!r}, which has no order.")
        # A tree would take a share of the rows that are left once copies are merged.
        for name, least in (("min_samples_leaf", 1), ("min_samples_split", 2)):
            if not isinstance(params[name], Integral):
                params[name] = max(least, math.ceil(params[name] * n_rows))
        return self._tree(**params)


@public
class RandomForestClassifier(_Forest, BaggedClassifier):
    r"""Bagged classification trees, whose splits each choose among a few random columns.

    Each of the :math:`B` = ``n_estimators`` trees is grown on its own draw of the rows, and each
    split chooses among ``max_features`` random columns, which makes the trees less alike:

    .. math::

        P(y \mid x) = \frac{1}{B} \sum_{b=1}^{B} P_b(y \mid x)

    The trees are scikit-learn's. The forest takes raw frames, and several outputs. Each tree puts a
    category's labels in an order of its own, so a split is on a set of them.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity that a split lowers.
    max_depth : int, default=None
        The most splits between the root and a leaf.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a count, or a share of all the rows.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf, likewise.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a bag's weight in a leaf.
    max_features : {"sqrt", "log2"}, int, float or None, default="sqrt"
        The columns drawn for each split: a function of their number, a count, a share, or all.
    max_leaf_nodes : int, default=None
        The most leaves in a tree, which then grows by its best split first.
    min_impurity_decrease : float, default=0.0
        The least fall in weighted impurity that earns a split.
    ccp_alpha : float, default=0.0
        The price of a leaf in cost-complexity pruning.
    monotonic_cst : array-like of shape (n_features,), default=None
        For each column, 1 if the second of two classes may only rise with it, -1 only fall, else 0.
    class_weight : dict, list of dict, "balanced" or "balanced_subsample", default=None
        A factor on the chance that a class's rows are drawn, with one dict for each output if
        there are several. ``"balanced_subsample"`` instead evens out the classes in each bag.
    max_samples : int or float, default=None
        The rows drawn for each member: a count, a share of the rows, or ``None`` for all.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement.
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
    estimators_ : list of DecisionTreeClassifier
        The trees. They take the same X as the forest, and predict positions in ``classes_``.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's mean share of the fall in impurity.
    classes_ : ndarray of shape (n_classes,), or a list of them
        The labels of the rows that have weight, for each output if there are several.
    n_classes_ : int, or a list of them
        Their number.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes), or a list of them
        With ``oob_score``, the out-of-bag probabilities. NaN for a row that was in every bag.
    oob_score_ : float
        With ``oob_score``, their score.
    feature_offsets_, feature_scales_ : ndarray of shape (n_features,)
        The trees' thresholds are on ``(X - feature_offsets_) * feature_scales_``. These are 0 and 1
        except where a column would lose digits in float32. Labels are read as ranks.
    n_outputs_ : int
        The number of columns of y.
    n_features_in_ : int
        The number of columns seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    See Also
    --------
    BaggingClassifier : Bags any classifier.
    AdaBoostHedge : Adds up stumps that correct each other.

    References
    ----------
    - Breiman (2001), *Random Forests*; as described in the documentation of scikit-learn's
      ``RandomForestClassifier``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import RandomForestClassifier
    >>> model = RandomForestClassifier(30, max_features=2, oob_score=True, random_state=0)
    >>> model.fit(*load_iris(return_X_y=True)).oob_score_ > 0.9
    True
    """

    _tree = DecisionTreeClassifier
    _parameter_constraints = {
        **BaggedClassifier._parameter_constraints,
        **_tree_constraints(_tree),
        "class_weight": [dict, list, StrOptions({"balanced", "balanced_subsample"}), None],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: ArrayLike | None = None,
        class_weight: Any = None,
        max_samples: float | None = None,
        bootstrap: bool = True,
        flip_probability: float = 0.0,
        voting: str = "soft",
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.max_samples = max_samples
        self.bootstrap = bootstrap
        self.flip_probability = flip_probability
        self.voting = voting
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _draw_weights(self, y: Array, weight: Array) -> Array:
        if self.class_weight is None or self.class_weight == "balanced_subsample":
            return weight
        return weigh_classes(self.class_weight, self._classes(), y, weight)

    def _tree_weights(self, y: Array, counts: Array) -> Array:
        if self.class_weight != "balanced_subsample":
            return counts
        return weigh_classes("balanced", self._classes(), y, counts)

    def _baseline(self) -> ensemble.RandomForestClassifier:
        return ensemble.RandomForestClassifier(**self._baseline_params())


@public
class RandomForestRegressor(_Forest, BaggedRegressor):
    r"""Bagged regression trees, whose splits each choose among a few random columns.

    Each of the :math:`B` = ``n_estimators`` trees is grown on its own draw of the rows, and each
    split chooses among ``max_features`` random columns, which makes the trees less alike:

    .. math::

        f(x) = \frac{1}{B} \sum_{b=1}^{B} f_b(x)

    The trees are scikit-learn's. The forest takes raw frames, and several outputs. Each tree puts a
    category's labels in an order of its own, so a split is on a set of them.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The impurity that a split lowers. "friedman_mse" is another name for "squared_error".
    max_depth : int, default=None
        The most splits between the root and a leaf.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a count, or a share of all the rows.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf, likewise.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a bag's weight in a leaf.
    max_features : {"sqrt", "log2"}, int, float or None, default=1.0
        The columns drawn for each split: a function of their number, a count, a share, or all.
    max_leaf_nodes : int, default=None
        The most leaves in a tree, which then grows by its best split first.
    min_impurity_decrease : float, default=0.0
        The least fall in weighted impurity that earns a split.
    ccp_alpha : float, default=0.0
        The price of a leaf in cost-complexity pruning.
    monotonic_cst : array-like of shape (n_features,), default=None
        For each column, 1 if the prediction may only rise with it, -1 only fall, else 0.
    max_samples : int or float, default=None
        The rows drawn for each member: a count, a share of the rows, or ``None`` for all.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement.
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
    estimators_ : list of DecisionTreeRegressor
        The trees. They take the same X as the forest.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's mean share of the fall in impurity.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With ``oob_score``, the out-of-bag predictions. NaN for a row that was in every bag.
    oob_score_ : float
        With ``oob_score``, their score.
    feature_offsets_, feature_scales_ : ndarray of shape (n_features,)
        The trees' thresholds are on ``(X - feature_offsets_) * feature_scales_``. These are 0 and 1
        except where a column would lose digits in float32. Labels are read as ranks.
    n_outputs_ : int
        The number of columns of y.
    n_features_in_ : int
        The number of columns seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    See Also
    --------
    BaggingRegressor : Bags any regressor.
    GradBoostRegressor : Adds up small trees that correct each other.

    References
    ----------
    - Breiman (2001), *Random Forests*; as described in the documentation of scikit-learn's
      ``RandomForestRegressor``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_ml480 import RandomForestRegressor
    >>> model = RandomForestRegressor(30, max_features=2, oob_score=True, random_state=0)
    >>> model.fit(*load_diabetes(return_X_y=True)).oob_score_ > 0.3
    True
    """

    _tree = DecisionTreeRegressor
    _parameter_constraints = {
        **BaggedRegressor._parameter_constraints,
        **_tree_constraints(_tree),
        "criterion": [*_tree_constraints(_tree)["criterion"], StrOptions({"friedman_mse"})],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: ArrayLike | None = None,
        max_samples: float | None = None,
        bootstrap: bool = True,
        target_noise: float = 0.0,
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.max_samples = max_samples
        self.bootstrap = bootstrap
        self.target_noise = target_noise
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _encode_targets(self, y: Array, weight: Array) -> Array:
        targets = super()._encode_targets(y, weight)
        if self.criterion == "poisson":
            if self.target_noise:
                raise ValueError("criterion='poisson' takes no target_noise: it makes y negative.")
            if targets[weight > 0].min() < 0 or not targets[weight > 0].any():
                raise ValueError("criterion='poisson' needs y that is not negative, nor all zero.")
        return targets

    def _baseline(self) -> ensemble.RandomForestRegressor:
        return ensemble.RandomForestRegressor(**self._baseline_params())
