"""
Classifying the nodes of a graph
================================

Three communities, noisy features, and five labels from each. The edges let the network label the
rest, where the features alone cannot. They are also its weak point: an adversary who changes a few
does far more harm than chance.
"""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from sklearn.linear_model import LogisticRegression

from sklearn_ml480 import GraphNodeClassifier
from sklearn_ml480.graph import edge_robustness_curve

graph = nx.planted_partition_graph(3, 70, 0.1, 0.003, seed=1)
nodes = np.arange(210)
community = nodes // 70
features = np.eye(3)[community] + np.random.default_rng(0).normal(0, 0.9, size=(210, 3))
train, test = nodes[nodes % 14 == 0], nodes[nodes % 14 != 0]

alone = LogisticRegression().fit(features[train], community[train])
network = GraphNodeClassifier(graph, node_features=features, random_state=0)
network.fit(train, community[train])
curve = edge_robustness_curve(network, test, community[test], random_state=0)

figure, (*maps, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
place = nx.spring_layout(graph, seed=0)
guesses = {"Features alone": alone.predict(features), "With the graph": network.predict(nodes)}
for axes, (title, guess) in zip(maps, guesses.items(), strict=True):
    colors = plt.get_cmap("tab10")(guess)
    nx.draw(graph, place, axes, node_color=colors, node_size=22, edge_color="0.85")
    axes.scatter(*np.transpose([place[node] for node in train]), 70, "none", edgecolors="black")
    axes.set_title(f"{title}: {np.mean(guess[test] == community[test]):.0%} right")

right.plot(100 * curve.fractions, curve.random, "o-", color="0.4", label="At random")
right.plot(100 * curve.fractions, curve.adversarial, "o-", color="C3", label="By an adversary")
right.set(xlabel="Edges changed (%)", ylabel="Accuracy", title="Robustness")
right.legend()
plt.show()
