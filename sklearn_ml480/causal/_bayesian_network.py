"""The BayesianNetwork estimator."""

import copy
from itertools import product
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.sklearn_private import Interval
from .._base.types import Floats
from .._data.columns import column_positions
from . import _conditionals as conditionals
from ._chow_liu import chow_liu_forest
from ._dag_model import DAGModel
from ._graphs import DAG_CONSTRAINT, dag_over_columns, graph_of_parents, node_list, parent_lists
from ._independence import MixedTest, refuse_wide
from ._table import (
    CATEGORICAL_CONSTRAINT,
    CodedTable,
    RawTable,
    cardinalities,
    encode_assignments,
    preview,
)
from ._variable_elimination import ExactQuery


@public
class BayesianNetwork(DAGModel):
    r"""A joint distribution that factorises over a DAG, with exact queries.

    .. math::

        p(x) = \prod_j p(x_j \mid \text{parents}_j)

    For each combination :math:`c` of its label parents, a column with :math:`K` labels has a table
    of counts :math:`n_{ck}` smoothed by ``alpha``, and a numeric column is normal around a linear
    function of its numeric parents :math:`z`:

    .. math::

        p(x_j = k \mid c) = \frac{n_{ck} + \alpha}{n_c + K \alpha}, \qquad
        x_j \mid c, z \sim \mathcal{N}(b_c + w_c^\top z, \sigma_c^2)

    This is a conditional Gaussian network, and queries are answered by variable elimination. A
    label cannot have a numeric parent: use ``StructuralCausalModel`` for that.

    Parameters
    ----------
    dag : networkx.DiGraph or list of (cause, effect) pairs, default=None
        A graph over column names, or positions for an array. A column that it leaves out is
        independent of the rest. By default, the forest of highest BIC is learnt (Chow and Liu).
        Its arrows are not causal, so ``do`` is then refused.
    alpha : float, default=1.0
        Added to each count of a table. 0 is maximum likelihood, under which a combination that
        was never seen scores minus infinity.
    categorical_features : "all" or array-like of str, int or bool, default=None
        Names, positions or a mask of numeric columns that are really labels. Text, boolean and
        categorical columns always are.

    Attributes
    ----------
    edges_ : list of tuple
        The (cause, effect) pairs.
    categories_ : dict
        The labels of each column that has them, in the order of the tables' axes.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    StructuralCausalModel : Any regressor or classifier for each column, with counterfactuals.
    PC : Find the graph from the data.

    References
    ----------
    * Chow and Liu (1968), *Approximating discrete probability distributions with dependence
      trees*, IEEE Transactions on Information Theory 14.
    * Cowell (2005), *Local propagation in conditional Gaussian Bayesian networks*, JMLR 6.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_ml480 import BayesianNetwork
    >>> X = pd.DataFrame({"sky": ["rain", "rain", "sun", "sun"], "wet": [True, False] * 2})
    >>> model = BayesianNetwork([("sky", "wet")], alpha=0).fit(X, sample_weight=[3, 1, 1, 3])
    >>> round(model.query("sky", given={"wet": True})["rain"], 3)
    0.75
    >>> round(model.do({"wet": True}).query("sky")["rain"], 3)
    0.5
    """

    _parameter_constraints = {
        "dag": DAG_CONSTRAINT,
        "alpha": [Interval(Real, 0, None, closed="left")],
        "categorical_features": CATEGORICAL_CONSTRAINT,
    }

    def __init__(
        self, dag: Any = None, *, alpha: float = 1.0, categorical_features: Any = None
    ) -> None:
        self.dag = dag
        self.alpha = alpha
        self.categorical_features = categorical_features

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit each column given its parents. Weights count rows, and ``y`` is ignored."""
        raw = RawTable(self, X)
        self._is_causal = self.dag is not None
        if self._is_causal:
            parents = parent_lists(dag_over_columns(self.dag, raw.names), raw.names)
        else:
            refuse_wide(len(raw.names), "Learning the graph", "Pass a dag.")
        table = raw.read(sample_weight, self.categorical_features).merged()
        if not self._is_causal:
            parents = chow_liu_forest(MixedTest(table))
        _check_parents(table, parents)
        self._nodes = [
            conditionals.fit_table(table, j, own, self.alpha)
            if table.schema["labels"][j]
            else conditionals.fit_gaussian(table, j, own)
            for j, own in enumerate(parents)
        ]
        self._set_graph(table.schema, parents, {})
        return self

    @property
    def conditionals_(self) -> dict[Any, dict[str, Any]]:
        """Each column's ``probabilities``, or its ``intercept``, ``coef`` and ``variance``.

        The leading axes of these arrays are the column's ``label_parents``. The last axis of
        ``coef`` is its ``numeric_parents``, and that of ``probabilities`` its own labels.
        """
        check_is_fitted(self)
        names, nodes = self._schema["names"], copy.deepcopy(self._current_nodes())
        for node, key in product(nodes, ["label_parents", "numeric_parents"]):
            node[key] = [names[j] for j in node[key]]
        return dict(zip(names, nodes, strict=True))

    def do(self, interventions: dict[Any, Any]) -> Self:
        """Return a copy in which some columns are set by force. It needs a ``dag`` that was given.

        ``interventions`` maps columns to values. This model is left as it is.
        """
        check_is_fitted(self)
        if not self._is_causal:
            raise ValueError(
                "The arrows learnt with dag=None point in arbitrary directions, so they say "
                "nothing about interventions. Fit with a causal dag."
            )
        return super().do(interventions)

    def query(self, columns: Any, given: dict[Any, Any] | None = None) -> dict[Any, Any]:
        """Return the exact distribution of some columns, given the values of others.

        Parameters
        ----------
        columns : column or list of columns
            What is asked about: labels or numbers, but not both.
        given : dict, default=None
            The observed value of each of some other columns.

        Returns
        -------
        dict
            For a column of labels, the probability of each label, and for a list, of each tuple
            of labels. For a number, its ``"mean"`` and ``"variance"``, and for a list, their
            ``"mean"`` and ``"covariance"``. Numbers are normal if their label ancestors are given,
            and otherwise a mixture of normals.
        """
        check_is_fitted(self)
        names, labels = self._schema["names"], self._schema["labels"]
        targets = column_positions(node_list(columns), names, "columns")
        evidence = encode_assignments({} if given is None else given, self._schema, "given")
        if not targets or len({*targets, *evidence}) < len(targets) + len(evidence):
            raise ValueError("Ask about at least one column, each once, and none that is given.")
        if forced := [names[j] for j in evidence if j in self._fixed]:
            raise ValueError(f"{preview(forced)} was set by do, so it cannot also be given.")
        if len({labels[j] is None for j in targets}) > 1:
            raise ValueError("Ask about labels and numbers in separate queries.")
        dag, single = graph_of_parents(self._parents), np.isscalar(columns)
        query = ExactQuery(self._current_nodes(), dag, self._sizes(), targets, evidence)
        if labels[targets[0]]:
            table = query.probabilities().ravel().tolist()
            keys = labels[targets[0]] if single else product(*(labels[j] for j in targets))
            return dict(zip(keys, table, strict=True))
        mean, covariance = query.moments()
        if single:
            return {"mean": mean.item(), "variance": covariance.item()}
        return {"mean": mean, "covariance": covariance}

    def _current_nodes(self) -> list[conditionals.Conditional]:
        """Return the conditionals, with a point mass for each column that ``do`` has set."""
        nodes = list(self._nodes)
        for j, value in self._fixed.items():
            nodes[j] = conditionals.fixed_conditional(value, self._sizes()[j])
        return nodes

    def _draw(self, column: int, values: Floats, rng: np.random.Generator) -> Any:
        return conditionals.draw(self._nodes[column], values, rng)

    def _log_density(self, column: int, values: Floats) -> Floats:
        return conditionals.log_density(self._nodes[column], values, column)


def _check_parents(table: CodedTable, parents: list[list[int]]) -> None:
    names, sizes = table.schema["names"], cardinalities(table.schema)
    for child, own in enumerate(parents):
        if sizes[child] and (numeric := [names[j] for j in own if not sizes[j]]):
            raise ValueError(
                f"Column {names[child]!r} holds labels, so it cannot have the numeric parent(s) "
                f"{preview(numeric)}. List those in categorical_features, bin them, or use "
                "StructuralCausalModel."
            )
        conditionals.refuse_large_table(table, child, own)
