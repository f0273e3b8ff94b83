"""The StructuralCausalModel estimator."""

from typing import Any, Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier, is_regressor

from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import HasMethods
from .._base.types import Floats, Indices
from .._data.columns import column_positions
from .._data.statistics import column_moments
from . import _conditionals as conditionals
from . import _learners as learners
from ._dag_model import DAGModel
from ._graphs import DAG_CONSTRAINT, dag_over_columns, graph_of_parents, parent_lists
from ._table import (
    CATEGORICAL_CONSTRAINT,
    CodedTable,
    RawTable,
    decode_table,
    encode_assignments,
    indicator_widths,
    with_indicators,
)

# With dag=None every column is regressed on all those before it.
MAX_ORDERED_COLUMNS = 200
# A classifier that is certain and wrong would score minus infinity.
MIN_PROBABILITY = 1e-15


@public
class StructuralCausalModel(DAGModel):
    r"""Each column as a function of its parents and of noise, for what-if questions.

    A number has additive noise, and a label follows the Gumbel-max model:

    .. math::

        x_j = f_j(\text{parents}_j) + u_j, \qquad
        x_j = \arg\max_k \left[ \log p_{jk}(\text{parents}_j) + g_{jk} \right]

    The regressor :math:`f_j` and the classifier :math:`p_j` come from ``estimator``. The noise
    :math:`u_j` is drawn from the residuals, and each :math:`g_{jk}` is standard Gumbel. A
    counterfactual infers a row's noise, sets some columns, and computes their descendants again
    with that same noise. The noises are independent, so no common cause of two columns may be
    missing. ``score`` takes the numeric noise to be normal.

    Parameters
    ----------
    dag : networkx.DiGraph or list of (cause, effect) pairs, default=None
        A graph over column names, or positions for an array. A column that it leaves out is
        independent of the rest. By default the columns are in causal order, and each may depend
        on all those before it.
    estimator : regressor, classifier or dict, default=None
        One regressor for every numeric column that has parents, one classifier for every such
        column of labels, or a dictionary from column to either. It gets the parents in the order
        of X, with an indicator for each label but the first, and its noise is measured out of
        fold. Where none is given, a number is linear in its parents, and a label has a table of
        frequencies, or smooth logistic models if a parent is numeric.
    categorical_features : "all" or array-like of str, int or bool, default=None
        Names, positions or a mask of numeric columns that are really labels. Text, boolean and
        categorical columns always are.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the folds, and estimators that have no seed of their own.

    Attributes
    ----------
    edges_ : list of tuple
        The (cause, effect) pairs.
    estimators_ : dict
        The fitted copies of ``estimator``, by column.
    coef_ : dict
        For each column that is linear by default, a dictionary from its numeric parents, and
        from the (parent, label) pairs of the others, to their coefficients.
    categories_ : dict
        The labels of each column that has them.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    BayesianNetwork : Tables and linear regressions, with exact queries.
    BackdoorEffect : One average effect, with a confidence interval.

    References
    ----------
    * Oberst and Sontag (2019), *Counterfactual off-policy evaluation with Gumbel-max structural
      causal models*, ICML.

    Examples
    --------
    >>> from sklearn_ml480 import StructuralCausalModel
    >>> X = [[0, 1], [0, -1], [1, 3], [1, 1]]
    >>> model = StructuralCausalModel([(0, 1)]).fit(X)
    >>> model.counterfactual([[0, 1]], {0: 5}).round(6)
    array([[ 5., 11.]])
    """

    _parameter_constraints = {
        "dag": DAG_CONSTRAINT,
        "estimator": [HasMethods(["fit", "predict"]), dict, None],
        "categorical_features": CATEGORICAL_CONSTRAINT,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        dag: Any = None,
        estimator: Any = None,
        *,
        categorical_features: Any = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.dag = dag
        self.estimator = estimator
        self.categorical_features = categorical_features
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit each column's mechanism. Weights count rows, and ``y`` is ignored."""
        raw = RawTable(self, X)
        names, parents = raw.names, self._given_parents(raw.names)
        table = raw.read(sample_weight, self.categorical_features).merged()
        self._set_graph(table.schema, parents, {})
        chosen = self._choose_estimators(table)
        rng = make_rng(self.random_state)
        label = type(self).__name__
        with progress_bar(range(len(names)), label=label, verbose=self.verbose) as columns:
            fit = [self._fit_labels if size else self._fit_numbers for size in self._sizes()]
            self._mechanisms = [fit[j](table, j, chosen.get(j), rng) for j in columns]
        self._shares = table.weight / table.weight.sum()
        self.estimators_ = {names[j]: self._mechanisms[j]["model"] for j in chosen}
        self.coef_ = {
            names[j]: dict(zip(self._input_names(j), each["coef"].tolist(), strict=True))
            for j, each in enumerate(self._mechanisms)
            if "coef" in each
        }
        return self

    def do(self, interventions: dict[Any, Any]) -> Self:
        """Return a copy in which some columns are set by force, and so have no parents.

        ``interventions`` maps columns to values. This model is left as it is.
        """
        model = super().do(interventions)
        forced = {self._schema["names"][j] for j in model._fixed}
        model.coef_, model.estimators_ = (
            {name: each for name, each in by_column.items() if name not in forced}
            for by_column in (self.coef_, self.estimators_)
        )
        return model

    def counterfactual(
        self, X: Any, interventions: dict[Any, Any], random_state: Seed = None
    ) -> Any:
        """Return the rows as they would have been, had some columns been set otherwise.

        Each row keeps its own noise. That of a number follows from the row. That of a label does
        not, so it is drawn given the row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows as they were.
        interventions : dict
            From column to one value, or to one value for each row, in the order of X.
        random_state : int, RandomState or None, default=None
            Seeds the labels that an intervention reaches.

        Returns
        -------
        array or data frame of shape (n_samples, n_features)
            The same kind of table as X. Columns that no intervention reaches keep their values.
        """
        raw = RawTable.for_query(self, X)
        factual = raw.read_as(self._schema).values
        forced = encode_assignments(interventions, self._schema, "interventions", len(factual))
        forced = self._fixed | forced
        rng, values = make_rng(random_state), factual.copy()
        layers = nx.bfs_layers(graph_of_parents(self._parents), list(forced))
        reached = {j for layer in layers for j in layer}
        for j in (j for j in self._topological_order() if j in reached):
            if j in forced:
                values[:, j] = forced[j]
                continue
            for rows in self._blocks(len(values), j):
                before, after = self._predict(j, factual[rows]), self._predict(j, values[rows])
                if self._sizes()[j]:
                    values[rows, j] = gumbel_max_counterfactual(
                        before, after, factual[rows, j], rng
                    )
                else:
                    values[rows, j] += after - before  # the noise, x - before, is kept
        schema = self._schema | {"library": raw.library, "names": raw.names}
        return decode_table(values, schema, like=X)

    def _given_parents(self, names: list[Any]) -> list[list[int]]:
        if self.dag is not None:
            return parent_lists(dag_over_columns(self.dag, names), names)
        if len(names) > MAX_ORDERED_COLUMNS:
            raise ValueError(
                f"dag=None takes up to {MAX_ORDERED_COLUMNS} columns, got {len(names)}. Pass a dag."
            )
        return [list(range(j)) for j in range(len(names))]

    def _choose_estimators(self, table: CodedTable) -> dict[int, Any]:
        """Return the user's estimators by column, having checked every mechanism's size."""
        names, sizes, chosen = self._schema["names"], self._sizes(), {}
        if isinstance(self.estimator, dict):
            columns = column_positions(self.estimator, names, "estimator")
            chosen = dict(zip(columns, self.estimator.values(), strict=True))
        elif self.estimator is not None:
            for_labels = is_classifier(self.estimator)
            suited = [j for j, size in enumerate(sizes) if (size > 0) == for_labels]
            chosen = {j: self.estimator for j in suited if self._parents[j]}
            if not chosen and any(self._parents):
                kind = "labels" if for_labels else "numbers"
                raise ValueError(
                    f"estimator would not be used: no column of {kind} has parents. Numeric "
                    "columns hold labels only if categorical_features lists them."
                )
        for j, estimator in chosen.items():
            if not self._parents[j]:
                raise ValueError(f"Column {names[j]!r} has no parents, so it takes no estimator.")
            if not (hasattr(estimator, "predict_proba") if sizes[j] else is_regressor(estimator)):
                wanted = "a classifier with predict_proba" if sizes[j] else "a regressor"
                raise TypeError(f"Column {names[j]!r} needs {wanted}, got {estimator!r}.")
        for j, parents in enumerate(self._parents):
            if j not in chosen and self._has_table(j):
                conditionals.refuse_large_table(table, j, parents)
            else:
                width = sum(indicator_widths(sizes, parents))
                learners.refuse_large_design(len(table.weight), width, f"Column {names[j]!r}")
        return chosen

    def _has_table(self, j: int) -> bool:
        """Tell whether a column and its parents all hold labels, so that counting will do."""
        return all(self._sizes()[k] for k in [j, *self._parents[j]])

    def _fit_labels(
        self, table: CodedTable, j: int, estimator: Any, rng: np.random.Generator
    ) -> dict[str, Any]:
        if estimator is None and self._has_table(j):
            return conditionals.fit_table(table, j, self._parents[j], alpha=1 / self._sizes()[j])
        inputs, codes = self._inputs(j, table.values), table.values[:, j].astype(np.intp)
        return {"model": learners.fit_classification(estimator, inputs, codes, table.weight, rng)}

    def _fit_numbers(
        self, table: CodedTable, j: int, estimator: Any, rng: np.random.Generator
    ) -> dict[str, Any]:
        inputs, target, weight = self._inputs(j, table.values), table.values[:, j], table.weight
        if estimator is None:
            mechanism = conditionals.fit_line(inputs, target, weight)
            noise = target - mechanism["intercept"] - inputs @ mechanism["coef"]
        else:
            if weight.sum() < 2:
                raise ValueError(f"Measuring noise needs 2 rows, got n_samples={weight.sum():g}.")
            mechanism = {"model": learners.fit_regression(estimator, inputs, target, weight, rng)}
            noise = learners.out_of_fold_residuals(estimator, inputs, target, weight, rng)
        deviation = column_moments(target[:, None], np.arange(len(target)), weight)[1].item()
        variance = conditionals.floor_variance(np.average(noise**2, weights=weight), deviation)
        return mechanism | {"noise": noise, "variance": float(variance)}

    def _inputs(self, j: int, values: Floats) -> Floats:
        return with_indicators(values, self._sizes(), self._parents[j])

    def _input_names(self, j: int) -> list[Any]:
        inputs = []
        for parent in self._parents[j]:
            name, labels = self._schema["names"][parent], self._schema["labels"][parent]
            inputs += [(name, label) for label in labels[1:]] if labels else [name]
        return inputs

    def _predict(self, j: int, values: Floats) -> Floats:
        """Return a number's mean, or the probabilities of a column's labels."""
        mechanism = self._mechanisms[j]
        if "probabilities" in mechanism:
            return conditionals.label_probabilities(mechanism, values)
        inputs = self._inputs(j, values)
        if "coef" in mechanism:
            return mechanism["intercept"] + inputs @ mechanism["coef"]
        if self._sizes()[j]:
            return learners.predict_probabilities(mechanism["model"], inputs, self._sizes()[j])
        return learners.predict_numbers(mechanism["model"], inputs)

    def _draw(self, column: int, values: Floats, rng: np.random.Generator) -> Any:
        predicted = self._predict(column, values)
        if self._sizes()[column]:
            return conditionals.draw_labels(predicted, rng)
        residuals = self._mechanisms[column]["noise"]
        return predicted + rng.choice(residuals, len(values), p=self._shares)

    def _log_density(self, column: int, values: Floats) -> Floats:
        predicted, actual = self._predict(column, values), values[:, column]
        if self._sizes()[column]:
            chosen = predicted[np.arange(len(values)), actual.astype(np.intp)]
            return np.log(np.maximum(chosen, MIN_PROBABILITY))
        variance = self._mechanisms[column]["variance"]
        return conditionals.normal_log_density(actual - predicted, variance)


def gumbel_max_counterfactual(
    before: Floats, after: Floats, observed: Floats, rng: np.random.Generator
) -> Indices:
    """Draw the label under probabilities ``after``, given that ``before`` gave ``observed``.

    With exponential noise u = exp(-g), the label is the argmin of u / p. Whichever label attains
    it, that minimum is standard exponential. An exponential has no memory, so each other label's
    noise is the least that lets it lose, plus a fresh draw.
    """
    before, after = (np.maximum(p, MIN_PROBABILITY) for p in (before, after))
    is_other = np.arange(before.shape[1]) != observed[:, None]
    minimum = rng.exponential(size=(len(before), 1))
    noise = minimum * before + is_other * rng.exponential(size=is_other.shape)
    return (noise / after).argmin(axis=1)
