"""
Generating graphs
=================

Two generators learn from small wheels and fans, which are wheels with a gap in the rim. Random
graphs of the same sizes and densities show how much of the draws' structure is learnt.
"""

import warnings

import matplotlib.pyplot as plt
import networkx as nx
from sklearn.exceptions import ConvergenceWarning

from sklearn_ml480 import FlowDensity, GraphFlow, GraphRNN

graphs = []
for size in range(6, 10):
    wheel, fan = nx.wheel_graph(size), nx.wheel_graph(size)
    fan.remove_edge(1, 2)
    graphs += [wheel, fan]

# The flow's run is cut short to keep the example quick.
warnings.simplefilter("ignore", ConvergenceWarning)
flow = FlowDensity(hidden_layer_sizes=(48, 48), max_iter=25, dropout=0.0, early_stopping=False)
rows = {
    "Training graphs": graphs[2:],
    "GraphRNN": GraphRNN(max_iter=300, random_state=0).fit(graphs).sample(6, 0),
    "GraphFlow": GraphFlow(3, beta=0.03, flow=flow, max_iter=600, random_state=0)
    .fit(graphs)
    .sample(6, 0),
    "Same size and density": [nx.gnm_random_graph(len(g), g.size(), seed=0) for g in graphs[2:]],
}

figure = plt.figure(figsize=(10, 7), layout="constrained")
for number, (strip, title) in enumerate(zip(figure.subfigures(4), rows, strict=True)):
    strip.suptitle(title)
    for axes, graph in zip(strip.subplots(1, 6), rows[title], strict=True):
        nx.draw_kamada_kawai(graph, ax=axes, node_size=30, node_color=f"C{number}")
plt.show()
