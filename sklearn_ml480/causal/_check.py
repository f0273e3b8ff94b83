"""Test the independences that a DAG implies against data."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import combinations
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from .._base.sklearn_private import Interval, validate_params
from .._base.types import Floats
from ._graphs import UNOBSERVED_HINT, dag_over_columns, node_list
from ._independence import TEST_CONSTRAINT, make_test, refuse_wide
from ._table import CATEGORICAL_CONSTRAINT, RawTable, preview


@validate_params(
    {
        "dag": [nx.DiGraph, "array-like"],
        "alpha": [Interval(Real, 0, 1, closed="neither")],
        "test": TEST_CONSTRAINT,
        "unobserved": ["array-like", None],
        "categorical_features": CATEGORICAL_CONSTRAINT,
    },
    prefer_skip_nested_validation=True,
)
def check_causal_model(
    dag: Any,
    X: Any,
    *,
    alpha: float = 0.05,
    test: Any = "auto",
    unobserved: Any = None,
    categorical_features: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Bunch:
    """Test each independence that a DAG implies, and name those that fail.

    Every missing edge is one claim: its ends are independent given the parents of the later
    one, or, if some of those are unobserved, given a minimal separating set of columns. A DAG
    that passes is not thereby true, since every Markov equivalent DAG makes the same claims.

    Parameters
    ----------
    dag : networkx.DiGraph or list of (cause, effect) pairs
        A graph over column names, or positions for an array. Other columns are ignored.
    X : array-like or data frame of shape (n_samples, n_features)
        The data.
    alpha : float, default=0.05
        The chance that a true DAG has any failure, held by Holm's correction where the tests suit
        the data.
    test : {"auto", "rank"} or callable, default="auto"
        As in :class:`~sklearn_ml480.PC`. Among labels, the smaller of Pearson's statistic and the
        likelihood ratio is used, so that rare labels do not fail a true DAG.
    unobserved : list of nodes, default=None
        The nodes of the DAG that were not measured.
    categorical_features : "all" or array-like of str, int or bool, default=None
        Numeric columns that are really labels.
    sample_weight : array-like of shape (n_samples,), default=None
        How often each row occurs.

    Returns
    -------
    Bunch
        ``consistent`` is True if no claim failed. ``tests`` has a dictionary for each claim, with
        the keys ``a``, ``b``, ``given``, ``p_value`` and ``adjusted_p_value``, from the least
        plausible up. ``failures`` has those that failed. ``untestable`` has the claims on which
        the data is silent, because ``a`` or ``b`` does not vary once the others are given.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480.causal import check_causal_model
    >>> chain = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=1)
    >>> check_causal_model([(0, 1), (1, 2)], chain).consistent
    True
    >>> check_causal_model([(0, 1), (2, 1)], chain).failures
    [{'a': 0, 'b': 2, 'given': [], 'p_value': ..., 'adjusted_p_value': ...}]
    """
    raw, hidden = RawTable("check_causal_model", X), node_list(unobserved)
    graph = dag_over_columns(dag, raw.names, hidden, UNOBSERVED_HINT)
    if stray := [node for node in hidden if node not in graph]:
        raise ValueError(f"unobserved names {preview(stray)}, which dag does not have.")
    columns = [j for j, name in enumerate(raw.names) if name in graph and name not in hidden]
    if not columns:
        raise ValueError("dag names no column of X. Use a networkx.DiGraph for lone nodes.")
    refuse_wide(len(columns), "check_causal_model")
    table = raw.read(sample_weight, categorical_features, columns).merged()
    names = table.schema["names"]
    tester = make_test(test, X, table, sample_weight is not None, conservative=True)
    by_length = defaultdict(list)  # the tests of a batch must be of one length
    for claim in _implied_independences(graph, names):
        by_length[len(claim)].append(claim)
    tests, untestable = [], []
    for claims in by_length.values():
        for (a, b, *given), p_value in zip(claims, tester.p_values(np.array(claims)), strict=True):
            named = {"a": names[a], "b": names[b], "given": [names[j] for j in given]}
            if np.isnan(p_value):
                untestable.append(named)
            else:
                tests.append(named | {"p_value": float(p_value)})
    tests.sort(key=lambda result: result["p_value"])
    adjusted = _holm(np.array([result["p_value"] for result in tests]))
    for result, p_value in zip(tests, adjusted.tolist(), strict=True):
        result["adjusted_p_value"] = p_value
    failures = [result for result in tests if result["adjusted_p_value"] <= alpha]
    return Bunch(consistent=not failures, failures=failures, tests=tests, untestable=untestable)


def _implied_independences(graph: nx.DiGraph, names: list[Hashable]) -> Iterator[list[int]]:
    """Yield [a, b, given...], as positions among the observed ``names``."""
    position = {name: j for j, name in enumerate(names)}
    order = nx.lexicographical_topological_sort(graph, key=lambda node: position.get(node, -1))
    for a, b in combinations([node for node in order if node in position], 2):
        if graph.has_edge(a, b):
            continue
        given = set(graph.pred[b])
        if not given <= position.keys():
            given = nx.find_minimal_d_separator(graph, a, b, restricted=set(position) - {a, b})
        if given is not None:
            yield [position[a], position[b], *sorted(position[node] for node in given)]


def _holm(ascending: Floats) -> Floats:
    """Return Holm's step-down adjustment of p-values that are sorted in ascending order."""
    return np.maximum.accumulate(ascending * np.arange(len(ascending), 0, -1)).clip(max=1)
