"""The BackdoorEffect estimator."""

from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any, Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import is_regressor
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import HasMethods, Interval, StrOptions
from .._base.types import Floats
from .._data.columns import column_positions
from .._data.frames import Column, read_values, read_vector
from .._data.splits import deal_folds
from .._data.validation import refuse_lazy
from .._data.weights import canonical_rows
from ._effects import (
    AIPW,
    CONTROL,
    OTHER,
    TREATED,
    EffectMethod,
    Observations,
    PartiallyLinear,
    cross_fit,
    standard_error,
)
from ._graphs import (
    DAG_CONSTRAINT,
    UNOBSERVED_HINT,
    adjustment_set,
    dag_over_columns,
    graph_of,
    node_list,
)
from ._learners import refuse_large_design
from ._table import (
    CATEGORICAL_CONSTRAINT,
    CausalEstimator,
    CodedTable,
    RawTable,
    cardinalities,
    check_enough_rows,
    encode,
    indicator_widths,
    inlier_rows,
    learn_labels,
    numeric_columns,
    positive_rows,
    preview,
    with_indicators,
)


@public
class BackdoorEffect(CausalEstimator):
    r"""The effect of a treatment on an outcome, adjusted for what a DAG says confounds them.

    The DAG gives an adjustment set :math:`z` that blocks every back-door path. With outcome models
    :math:`m_t(z) = E[y \mid t, z]` (``outcome_estimator``) and the propensity
    :math:`e(z) = P(t = 1 \mid z)` (``treatment_estimator``), the average effect of a treatment
    :math:`t` with two arms is estimated by augmented inverse-propensity weighting (AIPW):

    .. math::

        \hat\theta = \frac{1}{n} \sum_i \left[ m_1 - m_0 + \frac{t (y - m_1)}{e}
        - \frac{(1 - t)(y - m_0)}{1 - e} \right]_i

    It is doubly robust: consistent if either the outcome models or the propensity is right. Each
    row is predicted by models fitted on the other ``n_folds - 1`` folds, so flexible models do not
    bias the interval. A numeric treatment with more than two values is a dose, and its effect is
    the slope in the partially linear model :math:`y = \theta t + g(z) + \text{noise}`:

    .. math::

        \hat\theta = \frac{\sum_i \tilde t_i \tilde y_i}{\sum_i \tilde t_i^2}, \qquad
        \tilde t = t - E[t \mid z], \quad \tilde y = y - E[y \mid z]

    Parameters
    ----------
    dag : networkx.DiGraph or list of (cause, effect) pairs, default=None
        A graph over the outcome and column names, or positions for an array. Columns that it
        leaves out are ignored. By default, every other column is a confounder that comes before
        the treatment, and is adjusted for.
    treatment : str or int, default=0
        The treatment's column.
    outcome : str or int, default=None
        The outcome's name in the DAG. If it is a column of X, ``y`` may be left out. By default,
        the name of ``y`` if it is a named series, else ``"y"``.
    estimand : {"average", "treated"}, default="average"
        The effect averaged over all the rows, or over those that were treated.
    contrast : (control, treated), default=None
        The two values of the treatment to compare. By default, its two values in sorted order,
        or in the order of a categorical dtype.
    unobserved : list of nodes, default=None
        The nodes of the DAG that were not measured.
    outcome_estimator : regressor, default=None
        Gets the adjustment set, with an indicator for each label but the first. By default, ridge
        regression on those columns, their hinges and their pairwise products.
    treatment_estimator : classifier or regressor, default=None
        The model of the arm, or of the dose. By default, logistic or ridge regression on the
        same terms.
    n_folds : int, default=5
        The folds of cross-fitting.
    confidence : float, default=0.95
        The interval's nominal coverage.
    min_propensity : float, default=0.01
        Smaller propensities are raised to this, which is scaled down for an arm with under a
        fifth of the rows. If that happens to over 1% of the rows that the effect is about, there
        is a warning, and over 5%, an error.
    categorical_features : "all" or array-like of str, int or bool, default=None
        Names, positions or a mask of numeric columns that are really labels. Text, boolean and
        categorical columns always are.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the folds, and estimators that have no seed of their own.

    Attributes
    ----------
    effect_ : float
        The outcome under treatment less that under control, or the change for a unit of dose.
    standard_error_ : float
        Its standard error.
    interval_ : tuple of float
        Its confidence interval.
    naive_effect_ : float
        The difference of means, or the slope, with no adjustment.
    simpson_reversal_ : bool
        True if adjusting changes the sign, and moves the estimate by more than chance would.
    adjustment_set_ : list
        The columns that were adjusted for.
    contrast_ : tuple or None
        The (control, treated) values, or None for a dose.
    outcome_labels_ : list or None
        For an outcome of two labels, those counted as 0 and 1.
    edges_ : list of tuple
        The (cause, effect) pairs that were assumed.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    StructuralCausalModel : What would have happened to each row, under stronger assumptions.
    PC : Find the graph from the data.

    References
    ----------
    * Chernozhukov, Chetverikov, Demirer, Duflo, Hansen, Newey and Robins (2018), *Double/debiased
      machine learning for treatment and structural parameters*, Econometrics Journal 21.
    * Henckel, Perković and Maathuis (2022), *Graphical criteria for efficient total effect
      estimation via adjustment in causal linear models*, JRSS B 84.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import BackdoorEffect
    >>> rng = np.random.default_rng(0)
    >>> ill = rng.random(4000) < 0.5
    >>> drug = rng.random(4000) < np.where(ill, 0.8, 0.2)
    >>> health = drug - 3.0 * ill + rng.normal(scale=0.5, size=4000)
    >>> model = BackdoorEffect(random_state=0).fit(np.column_stack([drug, ill]), health)
    >>> round(model.naive_effect_, 1), round(model.effect_, 1), model.simpson_reversal_
    (-0.7, 1.0, True)
    """

    _parameter_constraints = {
        "dag": DAG_CONSTRAINT,
        "treatment": [str, Integral],
        "outcome": [str, Integral, None],
        "estimand": [StrOptions({"average", "treated"})],
        "contrast": ["array-like", None],
        "unobserved": ["array-like", None],
        "outcome_estimator": [HasMethods(["fit", "predict"]), None],
        "treatment_estimator": [HasMethods(["fit", "predict"]), None],
        "n_folds": [Interval(Integral, 2, None, closed="left")],
        "confidence": [Interval(Real, 0, 1, closed="neither")],
        "min_propensity": [Interval(Real, 0, 0.5, closed="neither")],
        "categorical_features": CATEGORICAL_CONSTRAINT,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        dag: Any = None,
        *,
        treatment: str | int = 0,
        outcome: str | int | None = None,
        estimand: str = "average",
        contrast: Any = None,
        unobserved: Any = None,
        outcome_estimator: Any = None,
        treatment_estimator: Any = None,
        n_folds: int = 5,
        confidence: float = 0.95,
        min_propensity: float = 0.01,
        categorical_features: Any = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.dag = dag
        self.treatment = treatment
        self.outcome = outcome
        self.estimand = estimand
        self.contrast = contrast
        self.unobserved = unobserved
        self.outcome_estimator = outcome_estimator
        self.treatment_estimator = treatment_estimator
        self.n_folds = n_folds
        self.confidence = confidence
        self.min_propensity = min_propensity
        self.categorical_features = categorical_features
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the effect on ``y``, which has numbers or two labels. Weights count rows."""
        raw = RawTable(self, X)
        self._choose_columns(raw.names, y)
        table = raw.read(sample_weight, self.categorical_features, self._columns)
        self._used_schema, self._schema = table.schema, {"names": raw.names}
        sizes = cardinalities(table.schema)
        width = sum(indicator_widths(sizes, range(1, len(sizes))))
        refuse_large_design(len(table.weight), width, "The adjustment set")
        check_enough_rows(table, "An effect")
        self._choose_contrast(table)
        self._check_estimators()
        outcome = self._read_outcome(raw, y, sample_weight)
        self.outcome_labels_ = labels = learn_labels(outcome)
        if labels and len(labels) > 2:
            raise ValueError(
                f"The outcome must hold numbers or two labels, but has {preview(labels)}."
            )
        rows = self._observations(table, outcome)
        if self.dag is None:
            _refuse_copy_of_outcome(table, rows.outcome)
        self._estimate(_distinct_inliers(table, rows))
        return self

    @property
    def dag_(self) -> nx.DiGraph:
        """The assumed DAG as a networkx graph."""
        check_is_fitted(self)
        return graph_of([], self.edges_)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean R² of the models of the outcome and of the treatment.

        It serves to tune those two. No score can tell whether the DAG is right.
        """
        raw = RawTable.for_query(self, X)
        table = raw.read_as(self._used_schema, sample_weight, self._columns)
        rows = self._observations(table, self._read_outcome(raw, y, sample_weight))
        method = self._method()
        return method.score(rows, method.predict(self._models, rows.X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.outcome is None
        # It takes categories, but under this tag scikit-learn's checks round a column into a copy
        # of the outcome, which must be refused.
        tags.input_tags.categorical = False
        return tags

    def _choose_columns(self, names: list[Hashable], y: Any) -> None:
        """Find the outcome's name, the adjustment set, and the columns to read: treatment first."""
        treatment = names[column_positions([self.treatment], names, "treatment")[0]]
        outcome: Any = self.outcome
        if outcome is None:
            own_name = getattr(y, "name", None)
            outcome = own_name if own_name and isinstance(own_name, str) else "y"
        elif not isinstance(outcome, str):
            outcome = names[column_positions([outcome], names, "outcome")[0]]
        self._outcome, hidden = outcome, node_list(self.unobserved)
        self._outcome_column = names.index(outcome) if outcome in names else None
        if treatment == outcome:
            raise ValueError(f"Column {treatment!r} cannot be both treatment and outcome.")
        if self.dag is None:
            if hidden:
                raise ValueError("unobserved names nodes of a dag, but dag is None.")
            adjusted = [name for name in names if name not in (treatment, outcome)]
            self.edges_ = [(name, end) for name in adjusted for end in (treatment, outcome)]
            self.edges_.append((treatment, outcome))
        else:
            hint = f"The outcome is called {outcome!r}; set outcome= if not. {UNOBSERVED_HINT}"
            graph = dag_over_columns(self.dag, names, [outcome, *hidden], hint)
            adjusted = adjustment_set(graph, treatment, outcome, unobserved=hidden)
            self.edges_ = list(graph.edges)
        columns = sorted(column_positions(adjusted, names, "dag"))
        self.adjustment_set_ = [names[j] for j in columns]
        self._columns = [names.index(treatment), *columns]

    def _choose_contrast(self, table: CodedTable) -> None:
        """Find the codes of the two arms, unless the treatment is a dose."""
        name, labels = table.schema["names"][0], table.schema["labels"][0]
        treatment, seen = table.values[:, 0], np.unique(table.values[:, 0])
        if self.contrast is not None:
            seen = encode(read_values(self.contrast, name), labels)
            if len(seen) != 2 or seen[0] == seen[1]:
                raise ValueError("contrast must be two different values, (control, treated).")
        values = [labels[int(code)] for code in seen] if labels else seen.tolist()
        if len(seen) == 1:
            raise ValueError(
                f"The effect cannot be identified: every row has the treatment {values[0]!r}."
            )
        if len(seen) > 2 and (labels or self.estimand == "treated"):
            raise ValueError(
                f"The treatment {name!r} has the values {preview(values)}. Choose two with "
                "contrast=(control, treated)."
            )
        self._arms = seen.tolist() if len(seen) == 2 else []
        self.contrast_ = tuple(values) if self._arms else None
        for code, value in zip(self._arms, values, strict=False):
            if (count := table.weight[treatment == code].sum()) < 2:
                raise ValueError(f"Each arm needs at least 2 rows, but {value!r} has {count:g}.")

    def _check_estimators(self) -> None:
        outcome, treatment = self.outcome_estimator, self.treatment_estimator
        if outcome is not None and not is_regressor(outcome):
            raise TypeError("outcome_estimator must be a regressor, for two labels too.")
        if treatment is not None and self._arms and not hasattr(treatment, "predict_proba"):
            raise TypeError("treatment_estimator must be a classifier with predict_proba.")
        if treatment is not None and not self._arms and not is_regressor(treatment):
            raise TypeError("treatment_estimator must be a regressor, as the treatment is a dose.")

    def _read_outcome(self, raw: RawTable, y: Any, sample_weight: Any) -> Column:
        """Return the outcome in the rows of positive weight, from ``y`` or else from X."""
        refuse_lazy(self, y)
        in_table = None if self._outcome_column is None else raw.column(self._outcome_column)
        outcome = in_table if y is None else read_vector(y, self._outcome)
        if outcome is None:
            raise ValueError(
                "BackdoorEffect requires y to be passed, but the target y is None, and X has no "
                f"column {self._outcome!r} to take as the outcome."
            )
        if len(outcome.values) != raw.n_rows:
            raise ValueError(f"X has {raw.n_rows} rows, but y has {len(outcome.values)}.")
        if in_table and not np.array_equal(outcome.cells(), in_table.cells()):
            raise ValueError(
                f"The outcome is called {self._outcome!r}, but X has a different column of that "
                "name. Give y another name with outcome=."
            )
        return positive_rows(outcome, raw.weights(sample_weight))

    def _observations(self, table: CodedTable, outcome: Column) -> Observations:
        sizes, treatment = cardinalities(table.schema), table.values[:, 0]
        if self._arms:
            in_arm = [treatment == code for code in self._arms]
            treatment = np.select(in_arm, [CONTROL, TREATED], OTHER).astype(np.float64)
        X = with_indicators(table.values, sizes, range(1, len(sizes)))
        return Observations(X, treatment, encode(outcome, self.outcome_labels_), table.weight)

    def _method(self) -> EffectMethod:
        if not self._arms:
            return PartiallyLinear()
        return AIPW(self.estimand == "treated", self.min_propensity)

    def _estimate(self, rows: Observations) -> None:
        method, rng = self._method(), make_rng(self.random_state)
        estimators = self.outcome_estimator, self.treatment_estimator
        folds = deal_folds(rows.weight, method.strata(rows), self.n_folds, rng)
        label = type(self).__name__
        with progress_bar(folds, label=label, verbose=self.verbose, total=self.n_folds) as bar:
            held_out, predicted = cross_fit(method, rows, bar, estimators, rng)
        adjusted, naive = method.estimate(held_out, predicted), method.naive(held_out)
        self.effect_, self.naive_effect_ = adjusted.effect, naive.effect
        self.standard_error_ = standard_error(adjusted.influence, held_out.weight)
        # Student's t, with the degrees of freedom of the smaller arm.
        counts: Floats = np.bincount(method.strata(rows), rows.weight)[:2].astype(float)
        quantile = float(special.stdtrit(counts.min() - 1, (1 + self.confidence) / 2))
        margin = quantile * self.standard_error_
        self.interval_ = (self.effect_ - margin, self.effect_ + margin)
        change_error = standard_error(adjusted.influence - naive.influence, held_out.weight)
        is_significant = abs(adjusted.effect - naive.effect) > quantile * change_error
        self.simpson_reversal_ = bool(is_significant and adjusted.effect * naive.effect < 0)
        self._models = method.fit(rows, estimators, rng)


def _refuse_copy_of_outcome(table: CodedTable, outcome: Floats) -> None:
    is_copy = (table.values[:, 1:] == outcome[:, None]).all(axis=0)
    if is_copy.any() and np.ptp(outcome):
        raise ValueError(
            f"Column {table.schema['names'][1 + is_copy.argmax()]!r} equals the outcome, so "
            "adjusting for it would hide any effect. Drop it, or name it in outcome=."
        )


def _distinct_inliers(table: CodedTable, rows: Observations) -> Observations:
    """Merge equal rows, and drop those with an unexplained outlier in the adjustment set."""
    order, weight = canonical_rows(table.values, rows.outcome, table.weight)
    values = np.column_stack([table.values, rows.outcome])[order]
    adjusted = {j: name for j, name in numeric_columns(table.schema).items() if j > 0}
    kept = inlier_rows(values, weight, adjusted, "Impute those cells, or take logarithms.")
    order = order[kept]
    return Observations(rows.X[order], rows.treatment[order], rows.outcome[order], weight[kept])
