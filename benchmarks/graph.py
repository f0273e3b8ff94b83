"""The graph estimators on citation networks, molecules and ego networks."""

import time
import warnings
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import sklearn_ml480

from .harness import (
    Row,
    Settings,
    benchmark,
    cpu_time,
    peak_memory,
    quiet,
    spread,
    time_in_turn,
)

CITATIONS = ["cora", "citeseer"]


def load(settings: Settings, name: str) -> dict[str, Any]:
    data = dict(np.load(settings.path(f"{name}.npz")))
    if "X" in data:
        data["X"] = sparse.csr_array(data["X"])
    return data


def load_graphs(settings: Settings, name: str) -> tuple[list[nx.Graph], Any]:
    data = load(settings, name)
    owner = data["node_graph"]
    graphs = [nx.Graph() for _ in range(owner.max() + 1)]
    for node, label in enumerate(data.get("node_labels", 0 * owner)):
        graphs[owner[node]].add_node(node, label=label)
    for (u, v), label in zip(
        data["edges"].tolist(), data.get("edge_labels", 0 * data["edges"][:, 0]), strict=True
    ):
        graphs[owner[u]].add_edge(u, v, label=label)
    return graphs, data.get("y")


def length(settings: Settings) -> dict[str, Any]:
    return {"max_iter": 2} if settings.quick else {}


def fit_nodes(data: dict[str, Any], **parameters: Any) -> Any:
    model = sklearn_ml480.GraphNodeClassifier(data["edges"], node_features=data["X"], **parameters)
    with quiet():
        return model.fit(data["train_idx"], data["y"][data["train_idx"]])


def accuracy(model: Any, data: dict[str, Any]) -> float:
    return 100 * model.score(data["test_idx"], data["y"][data["test_idx"]])


def citation_row(settings: Settings, convolution: str) -> Row:
    row: Row = {"Convolution": convolution}
    for name in CITATIONS:
        data, start = load(settings, name), time.process_time()
        scores = [
            accuracy(
                fit_nodes(data, convolution=convolution, random_state=seed, **length(settings)),
                data,
            )
            for seed in range(1 if settings.quick else 10)
        ]
        row[name.title()] = spread(scores)
        row[f"{name.title()} (s)"] = (time.process_time() - start) / len(scores)
    return row


@benchmark("GraphNodeClassifier: Cora and Citeseer", one_thread=True)
def graph_citations(settings: Settings) -> list[Row]:
    """Test accuracy in percent on the Planetoid split, at default settings: the mean and the
    standard deviation over 10 seeds. A fit sees the 20 training labels of each class and no
    validation label. Seconds are CPU time on one thread, for one fit and its predictions.
    The features and edges of all nodes take part, as the protocol allows. Published figures are
    Kipf and Welling's (2017), for Cora and Citeseer. Their network has 16 hidden units to our 64,
    and stops early on the 500 validation labels.
    """
    gcn, chebyshev = (citation_row(settings, name) for name in ("gcn", "chebyshev"))
    return [
        gcn | {"Published": "81.5, 70.3"},
        chebyshev | {"Published": "81.2, 69.6"},
    ]


@benchmark("GraphNodeClassifier: the other convolutions", one_thread=True)
def graph_convolutions(settings: Settings) -> list[Row]:
    """The same protocol as for the default convolution on Cora and Citeseer. Seconds are CPU time
    on one thread.
    """
    return [
        citation_row(settings, name) for name in ("spectral", "eigenvector", "spatial", "recurrent")
    ]


def geometric_accuracy(data: dict[str, Any], epochs: int, *, is_sparse: bool) -> float:
    """Train the two-layer network of Kipf and Welling's paper, and return its test accuracy."""
    import torch
    from torch.nn import functional
    from torch_geometric.nn import GCNConv
    from torch_geometric.utils import to_torch_csr_tensor

    torch.manual_seed(0)
    X = (data["X"] / data["X"].sum(axis=1).clip(min=1)[:, None]).tocsr().astype(np.float32)
    y, train, test = (torch.tensor(data[key]).long() for key in ("y", "train_idx", "test_idx"))
    edges = torch.tensor(np.r_[data["edges"], data["edges"][:, ::-1]].T).long()
    starts, columns, values = (torch.tensor(part) for part in (X.indptr, X.indices, X.data))
    if is_sparse:
        edges = to_torch_csr_tensor(edges, size=X.shape[0])
    else:
        values = torch.tensor(X.toarray())
    first, last = GCNConv(X.shape[1], 16, cached=True), GCNConv(16, int(y.max()) + 1, cached=True)
    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": last.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.01)

    def scores(training: bool) -> Any:
        x = functional.dropout(values, 0.5, training)
        if is_sparse:
            x = torch.sparse_csr_tensor(starts, columns, x, X.shape, check_invariants=False)
        return last(functional.dropout(first(x, edges).relu(), 0.5, training), edges)

    for _ in range(epochs):
        optimizer.zero_grad()
        functional.cross_entropy(scores(True)[train], y[train]).backward()
        optimizer.step()
    return 100 * (scores(False)[test].argmax(1) == y[test]).float().mean().item()


@benchmark("GraphNodeClassifier: time against PyTorch Geometric")
def graph_speed(settings: Settings) -> list[Row]:
    """One fit and its test predictions, with one seed. Ours is at its defaults, with 64 hidden
    units. PyTorch Geometric (PyG) trains two cached `GCNConv` layers by the published recipe: 16
    hidden units, 200 epochs. It runs with dense features and an edge index, as its data sets come,
    and with both as sparse tensors. The ratio is against the quicker of the two.
    """
    rows, epochs = [], 2 if settings.quick else 200
    for name in CITATIONS:
        data = load(settings, name)

        def ours(data: Any = data, **parameters: Any) -> float:
            return accuracy(fit_nodes(data, random_state=0, **parameters), data)

        with warnings.catch_warnings(action="ignore"):
            ours(max_iter=2), geometric_accuracy(data, 2, is_sparse=True)
            jobs = {
                "Ours": partial(ours, **length(settings)),
                "PyG dense": partial(geometric_accuracy, data, epochs, is_sparse=False),
                "PyG sparse": partial(geometric_accuracy, data, epochs, is_sparse=True),
            }
            timed = time_in_turn(jobs, repeats=1)
        row: Row = {"Data": name.title()}
        for job, (seconds, score) in timed.items():
            row |= {f"{job} (s)": seconds, f"{job} (%)": score}
        ratio = min(row["PyG dense (s)"], row["PyG sparse (s)"]) / row["Ours (s)"]
        rows.append(row | {"Ratio": f"{ratio:.1f}x"})
    return rows


@benchmark("GraphNodeClassifier: memory")
def graph_memory(settings: Settings) -> list[Row]:
    """The rise in resident memory, in MiB, during a fit of two epochs and its predictions. The
    graphs are random, with 5 edges and 20 of 10,000 sparse features per node. The last column is
    what one dense float32 adjacency matrix would take.
    """
    rng, rows = np.random.default_rng(0), []
    for n_nodes in [100, 1000] if settings.quick else [100, 10_000, 30_000, 100_000]:
        nodes = np.arange(n_nodes)
        words = nodes.repeat(20), rng.integers(10_000, size=20 * n_nodes)
        data = {
            "edges": np.c_[nodes.repeat(5), rng.integers(n_nodes, size=5 * n_nodes)],
            "X": sparse.csr_array((np.ones(20 * n_nodes), words), (n_nodes, 10_000)),
            "y": nodes % 5,
            "train_idx": nodes[: n_nodes // 10],
            "test_idx": nodes,
        }
        row: Row = {"Nodes": f"{n_nodes:,}", "Edges": f"{5 * n_nodes:,}"}
        for convolution in ("gcn", "chebyshev", "spatial"):
            row[convolution] = peak_memory(
                lambda data=data, name=convolution: accuracy(
                    fit_nodes(data, convolution=name, max_iter=2), data
                )
            )
        rows.append(row | {"Dense adjacency": 4 * n_nodes**2 / 2**20})
    return rows[1:]  # The first size only warms up.


@benchmark("edge_robustness_curve: Cora")
def graph_robustness(settings: Settings) -> list[Row]:
    """Test accuracy in percent of one default `GraphNodeClassifier`, whose weights stay fixed while
    edges are added and removed. Edges are changed either at random or by an adversary that aims at
    the 1,000 test nodes. The share is that of the graph's edges.
    """
    data = load(settings, "cora")
    model, test = fit_nodes(data, random_state=0, **length(settings)), data["test_idx"]
    curve = sklearn_ml480.graph.edge_robustness_curve(model, test, data["y"][test], random_state=0)
    columns = curve.fractions, curve.n_changes, curve.random, curve.adversarial
    return [
        {"Share": f"{share:.0%}", "Changes": count, "Random": 100 * a, "Adversarial": 100 * b}
        for share, count, a, b in zip(*columns, strict=True)
    ]


@benchmark("GraphClassifier and WeisfeilerLehman: MUTAG", one_thread=True)
def graph_mutag(settings: Settings) -> list[Row]:
    """Accuracy in percent over 10 stratified folds, with the atoms and the bonds as labels: the
    mean and the standard deviation over folds. The set is so small that one graph moves the
    accuracy by half a point, so the cross-validation is repeated. Both estimators are at their
    defaults, and the linear support vector machine's C is chosen inside each training fold. Seconds
    are CPU time on one thread, for 10 folds. The published figure is DGL's for a graph isomorphism
    network, under a protocol that it does not state.
    """
    graphs, y = load_graphs(settings, "mutag")
    labels = {"node_labels": "label", "edge_labels": "label"}
    machine = GridSearchCV(SVC(kernel="linear"), {"C": [0.001, 0.01, 0.1, 1, 10]})
    kernel = make_pipeline(sklearn_ml480.WeisfeilerLehman(**labels), machine)
    network = sklearn_ml480.GraphClassifier(random_state=0, **labels, **length(settings))
    rows = []
    for name, model, n_repeats in [
        ("WeisfeilerLehman + SVC", kernel, 10),
        ("GraphClassifier", network, 3),
    ]:
        n_splits, n_repeats = (2, 1) if settings.quick else (10, n_repeats)
        folds = RepeatedStratifiedKFold(n_splits=n_splits, n_repeats=n_repeats, random_state=0)
        start = time.process_time()
        with quiet():
            scores = 100 * cross_val_score(model, graphs, y, cv=folds, error_score="raise")
        row = {"Model": name, "Repeats": n_repeats, "Accuracy": spread(scores)}
        seconds = (time.process_time() - start) / n_repeats
        rows.append(row | {"Published": "89.4", "Seconds": seconds})
    return rows


def histograms(graphs: list[nx.Graph]) -> dict[str, Any]:
    """Return each graph's cumulative shares of nodes by degree, and by clustering coefficient."""

    def cumulative(values: Any, grid: Any) -> Any:
        return (np.array(list(values))[:, None] <= grid).mean(axis=0)

    return {
        "Degree": [cumulative(dict(g.degree).values(), np.arange(40)) for g in graphs],
        "Clustering": [cumulative(nx.clustering(g).values(), np.arange(100) / 100) for g in graphs],
    }


def discrepancies(drawn: list[nx.Graph], real: list[nx.Graph]) -> dict[str, float]:
    ours, theirs = histograms(drawn), histograms(real)
    return {
        f"{name} MMD²": sklearn_ml480.metrics.mmd(ours[name], theirs[name], bandwidth=width)
        for name, width in (("Degree", 0.5), ("Clustering", 2.0))
    }


def erdos_renyi(graphs: list[nx.Graph], n_samples: int) -> list[nx.Graph]:
    """Draw graphs that each have the size and the density of a random training graph."""
    rng = np.random.default_rng(0)
    models = (graphs[i] for i in rng.integers(len(graphs), size=n_samples))
    return [nx.gnp_random_graph(len(g), nx.density(g), seed=rng) for g in models]


@benchmark("GraphRNN and GraphFlow: ego-small", one_thread=True)
def graph_generation(settings: Settings) -> list[Row]:
    """Each generator is fitted at its defaults on 160 ego networks, and 1,000 draws are compared
    with the other 40. The distance is the unbiased squared maximum mean discrepancy (MMD): lower is
    better, and it can be negative. It has a Gaussian kernel on each graph's cumulative histogram of
    degrees (bandwidth 0.5) or of clustering coefficients (100 bins, bandwidth 2). Each Erdős-Rényi
    draw takes the size and the density of a training graph. Seconds are CPU time on one thread, for
    the fit.
    """
    graphs, _ = load_graphs(settings, "ego_small")
    test, train, n_draws = graphs[:40], graphs[40:], 50 if settings.quick else 1000
    rows = []
    for generator in (sklearn_ml480.GraphRNN, sklearn_ml480.GraphFlow):
        with quiet():
            seconds, model = cpu_time(generator(random_state=0, **length(settings)).fit, train)
        distances = discrepancies(model.sample(n_draws, random_state=0), test)
        rows.append({"Draws": generator.__name__, **distances, "Seconds": seconds})
    for name, drawn in (("Erdős-Rényi", erdos_renyi(train, n_draws)), ("Training graphs", train)):
        rows.append({"Draws": name, **discrepancies(drawn, test), "Seconds": None})
    return rows
