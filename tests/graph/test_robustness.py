"""edge_robustness_curve."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import GraphNodeClassifier
from sklearn_ml480.graph import edge_robustness_curve
from sklearn_ml480.graph._attacks import flipped, pairs_of, random_changes
from sklearn_ml480.graph._edges import undirected

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

IDS, Y = 100 + np.arange(80), np.arange(80) // 40
GRAPH = nx.relabel_nodes(nx.planted_partition_graph(2, 40, 0.1, 0.005, seed=0), IDS.item)
FRAME = pd.DataFrame(np.eye(2)[Y] + np.random.default_rng(0).normal(0, 0.7, (80, 2)), index=IDS)


@pytest.mark.parametrize(
    "convolution", ["gcn", "chebyshev", "spectral", "eigenvector", "spatial", "recurrent"]
)
def test_an_adversary_does_more_harm_than_chance(convolution):
    model = GraphNodeClassifier(
        GRAPH, node_features=FRAME, convolution=convolution, hidden_layer_sizes=8, random_state=0
    ).fit(IDS[::2], Y[::2])
    clean, asked = model.score(IDS[1::2], Y[1::2]), (IDS[1::2], Y[1::2])
    with torch.inference_mode():  # the attack needs gradients all the same
        curve = edge_robustness_curve(model, *asked, fractions=[0.4, 0], random_state=0)
    assert curve.n_changes.tolist() == [round(0.4 * GRAPH.size()), 0]
    assert curve.random[1] == pytest.approx(clean)
    assert curve.adversarial[1] == clean == model.score(*asked)
    assert curve.adversarial[0] < curve.random[0] - 0.1
    assert len(set(curve.adversarial_edges)) == curve.n_changes[0]


def test_the_reported_edges_give_the_reported_accuracy():
    def fit(graph):
        model = GraphNodeClassifier(graph, node_id="index", random_state=0)
        return make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit(FRAME, Y)

    pipeline = fit(GRAPH)
    curve = edge_robustness_curve(pipeline, FRAME, Y, fractions=[0.1], random_state=0)
    attacked = GRAPH.copy()
    for pair in curve.adversarial_edges:
        (attacked.remove_edge if attacked.has_edge(*pair) else attacked.add_edge)(*pair)
    transplanted = fit(attacked)
    transplanted[-1]._weights = pipeline[-1]._weights
    assert transplanted.score(FRAME, Y) == curve.adversarial[0] < pipeline.score(FRAME, Y)


@pytest.mark.parametrize("graph", [nx.path_graph(30), nx.complete_graph(6)])
def test_random_changes_are_as_many_as_asked(graph):
    ends, count = np.array(graph.edges), graph.size()
    edges = undirected(len(graph), ends, np.ones(count), np.empty((count, 0)))
    changed = flipped(edges, random_changes(edges, count, np.random.default_rng(0)))
    assert len(np.setxor1d(pairs_of(edges), pairs_of(changed))) == count


def test_bad_calls_are_named():
    model = GraphNodeClassifier(GRAPH, max_iter=1).fit(IDS, Y)
    with pytest.raises(ValueError, match="from 0 to 1"):
        edge_robustness_curve(model, IDS, Y, fractions=[5])
    with pytest.raises(ValueError, match="not among the model's classes"):
        edge_robustness_curve(model, IDS, Y + 7)
    with pytest.raises(ValueError, match="graph=None"):
        edge_robustness_curve(GraphNodeClassifier(max_iter=1).fit(FRAME, Y), FRAME, Y)
