from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_ml480.causal import (
    adjustment_set,
    d_separated,
    equivalence_class,
    markov_equivalent,
    moralize,
)
from tests.causal.worlds import linear_covariance, random_dag, subsets

seeds = st.integers(0, 10**6)


def independences(dag):
    return {
        (a, b, held)
        for a, b in combinations(sorted(dag), 2)
        for held in subsets(set(dag) - {a, b})
        if nx.is_d_separator(dag, a, b, set(held))
    }


def redirections(dag):
    edge_sets = {
        frozenset(tuple(sorted(edge, key=order.index)) for edge in dag.edges)
        for order in permutations(dag)
    }
    return [nx.compose(nx.create_empty_copy(dag), nx.DiGraph(list(edges))) for edges in edge_sets]


@given(seeds)
def test_separation_is_a_zero_partial_correlation_and_a_cut_of_the_moral_graph(seed):
    dag = random_dag(5, 0.4, seed)
    covariance, _ = linear_covariance(dag, seed)
    for held in subsets([2, 3, 4]):
        nodes = [0, 1, *held]
        separated = d_separated(dag, 0, 1, held)
        assert separated == (abs(np.linalg.inv(covariance[np.ix_(nodes, nodes)])[0, 1]) < 1e-10)
        moral = moralize(dag.subgraph(set(nodes).union(*(nx.ancestors(dag, v) for v in nodes))))
        moral.remove_nodes_from(held)
        assert separated != nx.has_path(moral, 0, 1)


@given(seeds)
def test_the_class_is_the_union_of_the_dags_with_the_same_independences(seed):
    dag = random_dag(4, 0.6, seed)
    implied, union = independences(dag), set()
    for other in redirections(dag):
        same = independences(other) == implied
        assert markov_equivalent(dag, other) == same
        union |= set(other.edges) if same else set()
    assert set(equivalence_class(dag).edges) == union


def test_shared_parents_do_not_direct_an_edge_but_a_further_one_does():
    dag = [(parent, child) for parent in "pq" for child in "ab"] + [("a", "b")]
    assert set(equivalence_class(dag).edges) == {*dag, ("b", "a")}
    assert set(equivalence_class([*dag, ("r", "a")]).edges) == {*dag, ("r", "a")}


@given(seeds)
def test_adjustment_is_unbiased_and_refused_only_if_no_set_would_do(seed):
    dag = random_dag(6, 0.55, seed)
    covariance, total_effect = linear_covariance(dag, seed)

    def is_unbiased(cause, effect, held):
        inputs = [cause, *held]
        slope = np.linalg.solve(covariance[np.ix_(inputs, inputs)], covariance[inputs, effect])[0]
        return abs(slope - total_effect[cause, effect]) < 1e-9

    for cause, effect in nx.transitive_closure(dag.subgraph(range(5))).edges:
        if any(is_unbiased(cause, effect, s) for s in subsets(set(range(5)) - {cause, effect})):
            held = adjustment_set(dag, cause, effect, unobserved=[5])
            assert is_unbiased(cause, effect, held)
            assert not set(held) & {5, *nx.descendants(dag, cause)}
        else:
            with pytest.raises(ValueError, match=r"cannot be identified.*\[5\]"):
                adjustment_set(dag, cause, effect, unobserved=[5])


def test_edges_come_in_any_container():
    edges = [("rain", "wet"), ("hose", "wet")]
    for dag in [set(edges), np.array(edges), pd.DataFrame(edges), nx.DiGraph(edges).edges]:
        assert markov_equivalent(dag, edges)


@pytest.mark.parametrize(
    ("dag", "error", "message"),
    [
        ([("a", "b"), ("b", "c"), ("c", "a")], ValueError, "cycle: 'a' -> 'b' -> 'c' -> 'a'"),
        ([("a", "b"), ("b", "b")], ValueError, "cycle: 'b' -> 'b'"),
        (nx.Graph([("a", "b")]), TypeError, "directed"),
        (["ab"], ValueError, "pairs"),
        ([("a", "c")], ValueError, r"no node \['b'\]"),
    ],
)
def test_bad_graphs(dag, error, message):
    with pytest.raises(error, match=message):
        d_separated(dag, "a", "b")
