"""A reject option for any classifier."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_consistent_length, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._base.errors import warn
from .._base.estimator import Estimator, atomic_fit, public
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import HasMethods, Interval, StrOptions
from .._base.types import Array, Floats, Indices, Mask
from .._data.features import (
    CATEGORICAL_FEATURES,
    inherit_columns,
    inherit_input_tags,
    refuse_listed_categories,
    warn_of_identifiers,
)
from .._data.labels import check_classes, class_positions, label_column
from .._data.near_copies import near_copy_groups
from .._data.validation import check_array, exact_labels, refuse_lazy, validate_data
from .._data.weights import check_weights
from ._baseline import AlwaysAnswers, DefaultClassifier
from ._calibration import Calibrator, calibrate, fit_calibrator
from ._chow import Decisions, chow_rule, include_ties, threshold_for_coverage
from ._class_thresholds import first_to_answer
from ._decisions import (
    LABEL_CONSTRAINT,
    check_abstain_label,
    check_cost_matrix,
    check_max_risk,
    mean_cost,
    predicted_labels,
    unused_label,
)
from ._guarantee import certify
from ._splits import RowSplit, certificate_split, cross_fitting_split, is_fold_count, make_folds
from ._wrapped import (
    class_scores,
    default_classifier,
    fit_on,
    out_of_fold_scores,
    take,
    unrouted_arguments,
)

# Missing the requested coverage by more than this is worth a warning.
COVERAGE_TOLERANCE = 0.05


@public
class AbstainingClassifier(ClassifierMixin, MetaEstimatorMixin, Estimator):
    r"""A classifier that declines the rows it is unsure of.

    With the wrapped classifier's probabilities :math:`p(i \mid x)` and the ``cost_matrix``
    :math:`C`, a row's *doubt* is the expected cost of its best class. The model abstains where
    that is above a threshold :math:`t`, which is ``max_doubt_``:

    .. math::

        d(x) = \min_j \sum_i p(i \mid x) \, C_{ij}, \qquad \text{abstain if } d(x) > t.

    By default every error costs 1, so :math:`d(x) = 1 - \max_i p(i \mid x)`. Chow's rule sets
    :math:`t` to ``cost``. With ``coverage``, :math:`t` is that quantile of out-of-sample doubts.
    With ``max_risk`` :math:`r`, it is the largest candidate that passes a binomial test on
    held-out rows, so that over training sets

    .. math::

        \Pr\big[\, P(\hat y \ne y \mid d(x) \le t) \le r \,\big] \ge \text{confidence}.

    With a risk :math:`r_c` for each class, each predicted class has a threshold of its own, and

    .. math::

        \Pr\big[\, P(\hat y \ne y \mid y = c,\ d(x) \le t_{\hat y}) \le r_c
        \text{ for every } c \,\big] \ge \text{confidence}.

    Parameters
    ----------
    estimator : classifier, default=None
        A classifier, pipeline or search with ``predict_proba`` (``decision_function`` will do
        with ``calibration``). X reaches it untouched. Wrap a fitted one in ``FrozenEstimator``.
        None is a logistic regression that takes raw frames, and scales numbers by their inliers.
    cost : float, default=0.2
        The price of abstaining, where an error costs 1. It is a fact about your problem and
        cannot be tuned: the lowest price always scores best.
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        The price of answering class j when the truth is class i, in the units of ``cost``. A
        frame or a dict of dicts is matched by label; anything else follows ``classes_``.
    coverage : float, default=None
        Answer this share of rows, by a threshold found on cross-fitted doubts.
    max_risk : float or dict, default=None
        Answer as many rows as can be shown, by exact binomial tests on held-out rows, to have
        at most this error rate. ``{label: risk}`` bounds the error among the answered rows of each
        of those true classes, all at once, and no other class's. The classifier is not refitted on
        the held-out rows. Put every step that learns from y, and all tuning, inside ``estimator``.
    confidence : float, default=0.95
        The least probability, over training sets, that ``max_risk`` holds.
    abstain_label : str, number or bool, default=None
        What ``predict`` returns where the model abstains. It may not be a class. Under
        ``max_risk``, None is -1, or "abstain" for text. Under another rule, ``predict`` then gives
        the best class everywhere, and ``abstains`` tells the rows apart.
        It can be set after ``fit``.
    calibration : {"sigmoid", "temperature", "isotonic"}, default=None
        Correct the probabilities by a map fitted on cross-fitted scores: a slope on the logits
        with a bias per class, the slope alone, or any rising map per class.
    cv : int, splitter or iterable of splits, default=5
        The folds for cross-fitting. An integer gives shuffled, stratified folds, and None means 5.
        With a splitter or splits, ``max_risk`` is certified on the last folds' test rows.
    validation_fraction : float, default=0.4
        The share of rows, or of groups, held out for ``max_risk``, as nearly as the folds of a
        splitter allow. A frozen model holds out all.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    n_jobs : int, default=None
        The number of folds fitted at once, as in joblib.
    verbose : bool, default=False
        Show a progress bar over the fits.
    random_state : int, RandomState or None, default=None
        Seeds the splits. The wrapped classifier keeps its own seed.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        The classes.
    max_doubt_ : float or ndarray of shape (n_classes,)
        The most doubt that is still answered; -inf if no row is, inf if all are. If ``max_risk``
        is by class, there is one for each predicted class.
    max_risk_ : float, ndarray of shape (n_classes,) or None
        The checked ``max_risk``. A class with no bound has 1.
    abstain_label_ : str, number, bool or None
        What ``predict`` returns where the model abstains. If the default of -1 or "abstain" is a
        class, it is the first of -2, -3, ... or "abstain_", "abstain__", ... that is not.
    coverage_ : float or None
        The share of out-of-sample rows answered, under ``coverage`` or ``max_risk``.
    cost_matrix_ : ndarray of shape (n_classes, n_classes) or None
        The checked cost matrix.
    calibrator_ : dict or None
        The arrays of the calibration map.
    n_features_in_ : int
        The number of columns, if the classifier reports it.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if the classifier reports them.

    See Also
    --------
    SurrogateAbstainingClassifier : A linear model that learns its reject region directly.
    ErrorRejectDisplay : The error among answered rows at every threshold.

    References
    ----------
    - Chow (1970), *On Optimum Recognition Error and Reject Tradeoff*, IEEE Transactions on
      Information Theory 16.
    - Angelopoulos et al. (2021), *Learn then Test: Calibrating Predictive Algorithms to Achieve
      Risk Control*, arXiv:2110.01052.

    Examples
    --------
    >>> from sklearn_ml480 import AbstainingClassifier
    >>> X, y = [[0], [1], [2], [3], [4], [5]], ["n", "n", "n", "y", "y", "y"]
    >>> model = AbstainingClassifier(cost=0.25, abstain_label="unsure").fit(X, y)
    >>> model.predict([[0], [2.4], [5]]).tolist()
    ['n', 'unsure', 'y']
    """

    _parameter_constraints = {
        "estimator": [
            HasMethods(["fit", "predict_proba"]),
            HasMethods(["fit", "decision_function"]),
            None,
        ],
        "cost": [Interval(Real, 0, None, closed="left")],
        "cost_matrix": ["array-like", None],
        "coverage": [Interval(Real, 0, 1, closed="right"), None],
        "max_risk": [Interval(Real, 0, 1, closed="neither"), Mapping, None],
        "confidence": [Interval(Real, 0, 1, closed="neither")],
        "abstain_label": LABEL_CONSTRAINT,
        "calibration": [StrOptions({"sigmoid", "temperature", "isotonic"}), None],
        "cv": ["cv_object"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        **CATEGORICAL_FEATURES,
    }
    __metadata_request__fit = {"groups": True}

    max_doubt_: float | Floats
    coverage_: float | None
    _path: Floats | None  # under max_risk by class, the candidate thresholds, strictest first

    def __init__(
        self,
        estimator: Any = None,
        *,
        cost: float = 0.2,
        cost_matrix: ArrayLike | None = None,
        coverage: float | None = None,
        max_risk: float | Mapping[Any, float] | None = None,
        confidence: float = 0.95,
        abstain_label: Any = None,
        calibration: str | None = None,
        cv: Any = 5,
        validation_fraction: float = 0.4,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.cost = cost
        self.cost_matrix = cost_matrix
        self.coverage = coverage
        self.max_risk = max_risk
        self.confidence = confidence
        self.abstain_label = abstain_label
        self.calibration = calibration
        self.cv = cv
        self.validation_fraction = validation_fraction
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the classifier, and find how much doubt to accept.

        Parameters
        ----------
        X : any input of the wrapped classifier
            The rows.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies, given to every step that takes them. Refused under ``max_risk``.
        groups : array-like of shape (n_samples,), default=None
            Marks rows that depend on each other, such as one patient's. No split divides a
            group, and ``max_risk`` then holds for a random row of a new group. With None,
            rows that are copies or near-copies of each other are found and grouped.
        **params : dict
            Passed to the wrapped classifier's ``fit``.
        """
        refuse_lazy(self, X, y)
        if (model := self.estimator) is None:
            model = default_classifier(self.categorical_features)
        else:
            refuse_listed_categories(self)
        self._check_request(model, weighted=sample_weight is not None)
        y = validate_data(self, y=exact_labels(y))  # X is left to the wrapped model to check
        check_classes(y)
        check_consistent_length(X, y)
        if not len(y):
            raise ValueError("Found 0 sample(s), and a classifier needs some.")
        weight = check_weights(sample_weight, y)
        arguments = self._fit_arguments(
            model, None if sample_weight is None else weight, groups, params
        )
        group_codes = None if groups is None else _encode_groups(groups, y)

        # The rows of a kernel matrix cannot be dropped without its columns.
        rows = np.flatnonzero((weight > 0) | get_tags(model).input_tags.pairwise)
        truth = self._read_classes(model, y, rows)
        if self._splits_rows or len(rows) < len(y):
            (X,) = indexable(X)
        # The pilot rows are scored out of sample, to calibrate and to place the threshold.
        split = self._split(model, X, y, rows, group_codes)
        self.estimator_, pilot_scores = self._cross_fit(model, X, y, split, arguments)
        if self.estimator is None:
            warn_of_identifiers(self, self.estimator_[0]._features or [])
        self.calibrator_ = self._fit_calibrator(pilot_scores, truth, weight, split)
        self._fit_threshold(X, self._probabilities(pilot_scores), truth, weight, split)
        inherit_columns(self, X)
        return self

    @property
    def abstain_label_(self) -> Any:
        """What ``predict`` returns where the model abstains."""
        check_is_fitted(self)
        return self._default_label if self.abstain_label is None else self.abstain_label

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, calibrated if ``calibration`` is set."""
        check_is_fitted(self)
        refuse_lazy(self, X)
        if hasattr(self, "_column_labels_") and is_pandas_dataframe(X):
            validate_data(self, X, reset=False, skip_check_array=True)
        return self._probabilities(class_scores(self.estimator_, X, self.classes_))

    def doubt(self, X: Any) -> Floats:
        """Return the expected cost of each row's best class, by which to rank rows for review."""
        return self._decide(X).doubt

    def abstains(self, X: Any) -> Mask:
        """Return a mask of the rows that the model declines to answer."""
        return self._decide(X).rejected

    def predict(self, X: Any) -> Array:
        """Return the best class, or ``abstain_label_``, unless None, where the model abstains."""
        decisions = self._decide(X)
        if self._price is None and self.abstain_label_ is None:
            warn(
                "This model was saved in format 2 with no abstain_label, so predict answers every "
                "row and max_risk does not hold for its output. Set abstain_label, or fit it again."
            )
        classes = self.classes_
        uses_default = self.abstain_label is None and self._default_label is not None
        # Beside -1, bool or uint classes make an object array, which metrics refuse.
        if uses_default and classes.dtype.kind in "bu" and classes.max() <= np.iinfo(np.intp).max:
            classes = classes.astype(np.intp)
        return predicted_labels(decisions, classes, self.abstain_label_)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return 1 - (error + cost x rejection rate), or the coverage under ``max_risk``.

        The error is that of the answered rows as a share of all rows, priced by
        ``cost_matrix`` if there is one.
        """
        decisions = self._decide(X)
        if self._price is None:
            weight = check_weights(sample_weight, decisions.best)
            return float(np.average(~decisions.rejected, weights=weight))
        return 1 - mean_cost(
            decisions, self.classes_, y, sample_weight, self._price, self.cost_matrix_
        )

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes by which metadata reaches this model and the wrapped one."""
        router = MetadataRouter(owner=self).add_self_request(self)
        if self.estimator is None:
            return router
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is None:
            inherit_input_tags(tags, [default_classifier(None)[0]])
        else:
            wrapped = get_tags(self.estimator)
            tags.input_tags = wrapped.input_tags
            if wrapped.classifier_tags:
                tags.classifier_tags.multi_class = wrapped.classifier_tags.multi_class
        return tags

    @property
    def _score_kind(self) -> str:
        """What ``score`` is, where it cannot stand beside a plain classifier's accuracy."""
        if self.max_risk is not None:
            return "a coverage"
        return "" if self.cost_matrix is None else "priced by a cost matrix"

    def _baseline(self) -> Any:
        model = DefaultClassifier() if self.estimator is None else clone(self.estimator)
        return AlwaysAnswers(model, self.cost_matrix) if self._score_kind else model

    @property
    def _splits_rows(self) -> bool:
        return bool(self.calibration or self.coverage or self.max_risk)

    def _check_request(self, model: Any, *, weighted: bool) -> None:
        if self.max_risk is not None:
            if self.coverage is not None:
                raise ValueError("Set coverage or max_risk, not both: each one decides the other.")
            if self.cost_matrix is not None:
                raise ValueError(
                    "max_risk bounds the plain error rate, so it takes no cost_matrix."
                )
            if weighted:
                raise ValueError(
                    "sample_weight is refused under max_risk: the binomial bound holds only for "
                    "independent rows that count once each."
                )
        if self.calibration is None and not hasattr(model, "predict_proba"):
            raise ValueError(
                f"{model!r} has no predict_proba. Set calibration='sigmoid' to turn its decision "
                "values into probabilities."
            )
        frozen = isinstance(model, FrozenEstimator)
        if self._splits_rows and not frozen and get_tags(model).input_tags.pairwise:
            raise ValueError(
                "calibration, coverage and max_risk cannot split a precomputed kernel or distance "
                "matrix. Fit the classifier first, and wrap it in FrozenEstimator."
            )

    def _read_classes(self, model: Any, y: Array, rows: Indices) -> Indices:
        """Store the classes, and the parameters that refer to them. Return each row's class."""
        if isinstance(model, FrozenEstimator):
            check_is_fitted(model)
            self.classes_ = np.array(model.classes_)
        else:
            self.classes_ = np.unique(y[rows])
        truth = class_positions(self.classes_, y)
        if (truth[rows] < 0).any():
            raise ValueError(
                f"y holds a class that is not among the frozen model's {self.classes_}."
            )
        check_abstain_label(self.abstain_label, self.classes_)
        self.cost_matrix_ = check_cost_matrix(self.cost_matrix, self.classes_)
        self.max_risk_ = check_max_risk(self.max_risk, self.classes_)
        self._default_label = None if self.max_risk is None else unused_label(self.classes_)
        # What score charges for abstaining. None marks a fit under max_risk.
        self._price = self.cost if self.max_risk is None else None
        return truth

    def _fit_arguments(
        self, model: Any, weight: Floats | None, groups: Any, params: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the keyword arguments of the wrapped model's ``fit``."""
        if not get_config()["enable_metadata_routing"]:
            return {**unrouted_arguments(model, weight, groups), **params}
        given = {"sample_weight": weight, "groups": groups, **params}
        given = {name: value for name, value in given.items() if value is not None}
        routed = process_routing(self, "fit", **given)
        if self.estimator is None:
            for _, step in model.steps:
                step.set_fit_request(sample_weight=True)
            return {"sample_weight": weight}
        return dict(routed["estimator"]["fit"])

    def _split(
        self, model: Any, X: Any, y: Array, rows: Indices, groups: Indices | None
    ) -> RowSplit:
        """Divide the rows into training, pilot and held-out rows, as the rule needs."""
        frozen, rng = isinstance(model, FrozenEstimator), make_rng(self.random_state)
        if not self._splits_rows:
            return RowSplit(rows)
        if frozen and self.max_risk is None:
            return RowSplit(rows, pilot=rows)
        # A list of splits is not changed to keep near-copies together, unless max_risk needs it.
        is_listed = not (is_fold_count(self.cv) or hasattr(self.cv, "split"))
        if groups is None and (self.max_risk is not None or not is_listed):
            groups = near_copy_groups(X, y)
        if self.max_risk is None:
            return cross_fitting_split(rows, make_folds(self.cv, X, y, groups, rows, rng))
        if frozen or any(isinstance(part, FrozenEstimator) for part in model.get_params().values()):
            warn(
                "max_risk holds for a frozen model only if these rows are new to it: none of them "
                "may have been used to train, tune or choose it."
            )
        risks = self.max_risk.values() if isinstance(self.max_risk, Mapping) else [self.max_risk]
        return certificate_split(
            self.cv,
            X,
            y,
            groups,
            rng,
            fraction=self.validation_fraction,
            max_risk=min(risks),
            frozen=frozen,
            large_pilot=isinstance(self.max_risk, Mapping) or self.calibration is not None,
        )

    def _cross_fit(
        self, model: Any, X: Any, y: Array, split: RowSplit, arguments: dict[str, Any]
    ) -> tuple[Any, Floats]:
        """Return the fitted classifier, and out-of-sample scores of the pilot rows."""
        folds, frozen = split.folds, isinstance(model, FrozenEstimator)
        with progress_bar(
            label="AbstainingClassifier", verbose=self.verbose, total=len(folds) + 1, unit="fit"
        ) as bar:
            fitted = model if frozen else fit_on(model, X, y, split.train, arguments)
            bar.update()
            scores = []
            for fold_scores in Parallel(self.n_jobs if folds else 1, return_as="generator")(
                delayed(out_of_fold_scores)(model, X, y, fold, arguments, self.classes_)
                for fold in folds
            ):
                scores.append(fold_scores)
                bar.update()
        return fitted, np.vstack(scores) if folds else self._scores(fitted, X, split.pilot)

    def _fit_calibrator(
        self, scores: Floats, truth: Indices, weight: Floats, split: RowSplit
    ) -> Calibrator | None:
        if self.calibration is None:
            return None
        # A fold's model has no score for a class that it never saw, so those rows are left out.
        known = [np.isin(truth[test], truth[train]) for train, test in split.folds]
        used = np.concatenate(known) if known else slice(None)
        rows, is_proba = split.pilot[used], hasattr(self.estimator_, "predict_proba")
        return fit_calibrator(self.calibration, scores[used], is_proba, truth[rows], weight[rows])

    def _fit_threshold(
        self, X: Any, pilot: Floats, truth: Indices, weight: Floats, split: RowSplit
    ) -> None:
        """Set ``max_doubt_`` by ``max_risk``, ``coverage`` or ``cost``, given the pilot rows."""
        self._path = None
        if self.max_risk_ is not None:
            held_out = self._probabilities(self._scores(self.estimator_, X, split.held_out))
            self.max_doubt_, self.coverage_, self._path = certify(
                np.vstack([pilot, held_out]),
                truth,
                split,
                self.classes_,
                self.max_risk_,
                self.confidence,
                in_order=not is_fold_count(self.cv),
            )
        elif self.coverage is not None:
            self.max_doubt_, self.coverage_ = _reach_coverage(
                chow_rule(pilot, self.cost_matrix_), weight[split.pilot], self.coverage
            )
        else:
            self.max_doubt_, self.coverage_ = float(include_ties(self.cost)), None

    def _scores(self, fitted: Any, X: Any, rows: Indices) -> Floats:
        if not len(rows):
            return np.empty((0, len(self.classes_)))
        return class_scores(fitted, take(X, rows), self.classes_)

    def _probabilities(self, scores: Floats) -> Floats:
        return scores if self.calibrator_ is None else calibrate(self.calibrator_, scores)

    def _decide(self, X: Any) -> Decisions:
        return chow_rule(self.predict_proba(X), self.cost_matrix_, self.max_doubt_)

    def _ranked(self, decisions: Decisions) -> Decisions:
        """Replace each doubt by its position on ``_path``, if the thresholds are by class."""
        if self._path is None:
            return decisions
        return decisions._replace(doubt=first_to_answer(self._path, *decisions[:2]))


def _encode_groups(groups: ArrayLike, y: Array) -> Indices:
    groups = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")
    check_consistent_length(y, groups)
    return np.unique(label_column(groups), return_inverse=True)[1]


def _reach_coverage(pilot: Decisions, weight: Floats, coverage: float) -> tuple[float, float]:
    """Return the threshold for ``coverage``, and the share of the pilot rows that it answers."""
    threshold = threshold_for_coverage(pilot.doubt, weight, coverage)
    reached = float(np.average(pilot.doubt <= threshold, weights=weight))
    if abs(reached - coverage) > COVERAGE_TOLERANCE:
        warn(
            f"coverage={coverage} cannot be met, and the nearest share is {reached:.3g}: rows of "
            "equal doubt are answered together. Give more rows, or a classifier with finer "
            "probabilities (more trees or neighbours)."
        )
    return threshold, reached
