"""The base of the models that generate each column from its parents."""

import copy
from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._base.blocks import row_blocks
from .._base.seeds import Seed, make_rng
from .._base.types import Floats
from .._data.frames import Schema
from ._graphs import graph_of, graph_of_parents
from ._table import CausalEstimator, RawTable, cardinalities, decode_table, encode_assignments


class DAGModel(DensityMixin, CausalEstimator, ABC):
    """A joint distribution that is the product of one conditional for each column."""

    _schema: Schema
    _parents: list[list[int]]
    _fixed: dict[int, float]  # the value or code of each column that ``do`` has set

    @abstractmethod
    def _draw(self, column: int, values: Floats, rng: np.random.Generator) -> Any:
        """Draw a column, given rows that hold its parents."""

    @abstractmethod
    def _log_density(self, column: int, values: Floats) -> Floats:
        """Return the log-density of a column given its parents."""

    @property
    def dag_(self) -> nx.DiGraph:
        """The fitted DAG as a networkx graph, with a node for every column."""
        check_is_fitted(self)
        return graph_of(self._schema["names"], self.edges_)

    def do(self, interventions: dict[Any, Any]) -> Self:
        """Return a copy in which some columns are set by force, and so have no parents.

        ``interventions`` maps columns to values. This model is left as it is.
        """
        check_is_fitted(self)
        fixed = self._fixed | encode_assignments(interventions, self._schema, "interventions")
        model = copy.copy(self)
        parents = [[] if j in fixed else own for j, own in enumerate(self._parents)]
        model._set_graph(self._schema, parents, fixed)
        return model

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Return draws as the kind of table seen in ``fit``, fresh unless seeded."""
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng, values = make_rng(random_state), np.zeros((n_samples, len(self._parents)), order="F")
        for j in self._topological_order():
            for rows in self._blocks(n_samples, j):
                block = values[rows]
                block[:, j] = self._fixed[j] if j in self._fixed else self._draw(j, block, rng)
        return decode_table(values, self._schema)

    def score_samples(self, X: Any) -> Floats:
        """Return each row's log-density. Columns that ``do`` has set add no term."""
        return self._log_joint(RawTable.for_query(self, X).read_as(self._schema).values)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-density."""
        table = RawTable.for_query(self, X).read_as(self._schema, sample_weight)
        return float(np.average(self._log_joint(table.values), weights=table.weight))

    def _log_joint(self, values: Floats) -> Floats:
        total = np.zeros(len(values))
        for j in range(len(self._parents)):
            for rows in () if j in self._fixed else self._blocks(len(values), j):
                total[rows] += self._log_density(j, values[rows])
        return total

    def _set_graph(self, schema: Schema, parents: list[list[int]], fixed: dict[int, float]) -> None:
        self._schema, self._parents, self._fixed = schema, parents, fixed
        names = schema["names"]
        self.edges_ = [(names[a], names[b]) for a, b in sorted(graph_of_parents(parents).edges)]
        self.categories_ = {
            name: list(labels)
            for name, labels in zip(names, schema["labels"], strict=True)
            if labels
        }

    def _topological_order(self) -> list[int]:
        return list(nx.topological_sort(graph_of_parents(self._parents)))

    def _sizes(self) -> list[int]:
        return self._cached("sizes", lambda: cardinalities(self._schema))

    def _blocks(self, n_rows: int, column: int) -> Any:
        """Split the rows, so that the indicators of a column and its parents stay small."""
        family = [column, *self._parents[column]]
        return row_blocks(n_rows, sum(self._sizes()[j] or 1 for j in family))
