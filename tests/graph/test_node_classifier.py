"""GraphNodeClassifier: how rows find their nodes, and what it refuses."""

import io
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import GraphNodeClassifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CONVOLUTIONS = ["gcn", "chebyshev", "spectral", "eigenvector", "spatial", "recurrent"]
N = 90
IDS, Y = np.arange(N), np.arange(N) // 30
GRAPH = nx.Graph(nx.planted_partition_graph(3, 30, 0.25, 0.01, seed=0).edges)
X = np.eye(3)[Y] + np.random.default_rng(0).normal(size=(N, 3))
TRAIN, TEST = IDS[::3], np.setdiff1d(IDS, IDS[::3])
FOLDS = KFold(3, shuffle=True, random_state=0)
NAMES = np.array([f"n{i:02}" for i in IDS])


def quick(*graph, **parameters):
    defaults = {"hidden_layer_sizes": 8, "max_iter": 4, "random_state": 0}
    return GraphNodeClassifier(*graph, **defaults | parameters)


def answers(model, ids=IDS):
    return model.fit([ids[i] for i in TRAIN], Y[TRAIN]).predict_proba(ids)


@pytest.fixture(scope="module")
def expected():
    return answers(quick(GRAPH, node_features=X))


@pytest.mark.parametrize("convolution", CONVOLUTIONS)
def test_edges_help_where_features_are_noisy(convolution):
    def accuracy(graph):
        model = GraphNodeClassifier(
            graph, node_features=X, convolution=convolution, n_eigenvectors=8, random_state=0
        )
        return model.fit(TRAIN, Y[TRAIN]).score(TEST, Y[TEST])

    assert accuracy(GRAPH) > accuracy(nx.empty_graph(N)) + 0.15


EDGES = np.array(GRAPH.edges)
ADJACENCY = nx.to_scipy_sparse_array(GRAPH, IDS)
FORMS = {
    "sparse": ADJACENCY,
    "old sparse, other unit": sparse.lil_matrix(1000 * ADJACENCY),
    "one triangle": sparse.triu(ADJACENCY),
    "dense": ADJACENCY.toarray(),
    "labelled frame": nx.to_pandas_adjacency(GRAPH),
    "frame with its columns reversed": nx.to_pandas_adjacency(GRAPH).iloc[:, ::-1],
    "edge view of a multigraph": nx.MultiGraph(GRAPH).edges,
    "dict of weights": dict.fromkeys(GRAPH.edges, 2) | {(0, 89): 0},
    "frame with no names": pd.DataFrame([*np.c_[EDGES, np.ones(len(EDGES), int)], (0, 89, 0)]),
    "edge array": EDGES[::-1],
    "edge view": GRAPH.edges,
    "both directions": [*map(tuple, EDGES), *map(tuple, EDGES[:, ::-1])],
    "weighted tuples": [(u, v, 0.5) for u, v in EDGES] + [(0, 89, 0)],
    "pandas": nx.to_pandas_edgelist(GRAPH),
    "polars": pl.DataFrame(EDGES, schema=["from", "to"]),
    "directed": nx.DiGraph(list(GRAPH.edges)),
    "loops and repeats": nx.MultiGraph([*GRAPH.edges, *list(GRAPH.edges)[:9], (4, 4)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_graph_gives_one_model(form, expected):
    np.testing.assert_array_equal(answers(quick(FORMS[form], node_features=X)), expected)


@pytest.mark.parametrize("ids", [NAMES, [(i // 10, i % 10) for i in range(N)], 7 * IDS - 99])
def test_features_are_matched_by_id_and_not_by_position(ids, expected):
    graph = nx.relabel_nodes(GRAPH, dict(enumerate(ids)))
    by_id = dict(zip(ids[::-1], X[::-1], strict=True))
    nx.set_node_attributes(graph, by_id, "x")
    for features in (by_id, pd.DataFrame(by_id.values(), index=list(by_id)), "x"):
        np.testing.assert_array_equal(answers(quick(graph, node_features=features), ids), expected)


@pytest.mark.parametrize("hold", [list, pd.Series, pl.Series, pd.DataFrame, pd.Index, np.vstack])
def test_ids_as_users_hold_them(hold, expected):
    model = quick(GRAPH, node_features=X).fit(hold(TRAIN), Y[TRAIN])
    np.testing.assert_array_equal(model.predict_proba(hold(IDS)), expected)


def test_a_clone_shares_the_graph_so_ids_that_are_objects_still_match():
    people = [object() for _ in IDS]
    model = quick(nx.relabel_nodes(GRAPH, dict(enumerate(people))), max_iter=30)
    assert clone(model).graph is model.graph
    assert cross_val_score(model, people, Y, cv=FOLDS).mean() > 0.8


FRAME = pd.DataFrame(X, columns=list("abc"), index=NAMES)
NAMED = nx.relabel_nodes(GRAPH, dict(enumerate(NAMES)))
SETUPS = {
    "ids": (quick(NAMED, node_features=FRAME), NAMES),
    "index": (
        make_pipeline(StandardScaler(), quick(NAMED, node_id="index")).set_output(
            transform="pandas"
        ),
        FRAME,
    ),
    "column": (
        make_pipeline(
            make_column_transformer((StandardScaler(), [1, 2, 3]), remainder="passthrough"),
            quick(GRAPH, node_id=-1),
        ),
        np.c_[IDS, X],
    ),
    "no graph": (quick(), X),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_no_test_label_leaks_in_cross_validation(setup):
    def out_of_fold(y):
        return cross_val_predict(*SETUPS[setup], y, cv=FOLDS, method="predict_proba")

    train, test = next(FOLDS.split(X))
    changed = Y.copy()
    changed[test] = (Y[test] + 1) % 3
    before, after = out_of_fold(Y), out_of_fold(changed)
    np.testing.assert_array_equal(after[test], before[test])
    assert not np.allclose(after[train], before[train])


def test_a_label_stored_on_the_graph_is_never_read(expected):
    graph = GRAPH.copy()
    nx.set_node_attributes(graph, dict(enumerate(Y)), "label")
    np.testing.assert_array_equal(answers(quick(graph, node_features=X)), expected)


def test_grid_search_prefers_the_true_graph():
    grid = {"graph": [nx.gnp_random_graph(N, 0.1, seed=0), GRAPH]}
    search = GridSearchCV(quick(node_features=X, max_iter=30), grid, cv=FOLDS).fit(IDS, Y)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.85


def test_unlabelled_nodes_features_are_used_in_training():
    swapped = X.copy()
    swapped[TEST] = X[TEST[::-1]]
    models = [quick(GRAPH, node_features=x).fit(TRAIN, Y[TRAIN]) for x in (X, swapped)]
    weights = [np.concatenate(list(model._weights.values()), axis=None) for model in models]
    assert np.abs(np.subtract(*weights)).max() > 1e-3


@pytest.mark.parametrize(
    ("rows", "node_id"),
    [
        (np.c_[X, IDS], 3),
        (sparse.coo_array(np.c_[IDS, X]), 0),
        (np.c_[IDS, X].tolist(), 0),
        (pd.DataFrame(X), "index"),
        (pl.DataFrame(X).with_columns(id=IDS), "id"),
    ],
)
def test_unlabelled_rows_equal_features_that_come_with_the_graph(rows, node_id, expected):
    y = np.where(np.isin(IDS, TRAIN), Y, -1)
    model = quick(GRAPH, node_id=node_id, unlabeled=-1).fit(rows, y)
    np.testing.assert_allclose(model.predict_proba(rows), expected)
    assert model.score(rows, y) == np.mean(expected.argmax(axis=1)[TRAIN] == Y[TRAIN])


@pytest.mark.parametrize("hold", [list, pd.Series, lambda y: pd.Series(map(str, y))])
def test_minus_one_among_text_labels(hold):
    model = quick(GRAPH, unlabeled=-1).fit([0, 1, 40], hold(["a", -1, "b"]))
    assert model.classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("convolution", CONVOLUTIONS)
def test_with_no_graph_a_row_is_classified_on_its_own(convolution):
    rows, y = make_moons(120, noise=0.1, random_state=0)
    model = GraphNodeClassifier(convolution=convolution, random_state=0).fit(rows[:80], y[:80])
    together = model.predict_proba(np.r_[rows[80:], [[1e9, 1e9]]])
    np.testing.assert_allclose(model.predict_proba(rows[85:86]), together[5:6], atol=1e-12)
    assert model.score(rows[80:], y[80:]) >= 0.85


def test_offsets_and_units_do_not_matter(expected):
    moved = X * [1e-200, 1e200, 1] + [0, 0, 1.7e9]
    np.testing.assert_allclose(answers(quick(GRAPH, node_features=moved)), expected, atol=1e-4)


def test_sparse_and_dense_features_agree():
    words = np.c_[np.random.default_rng(0).random((N, 200)) < 0.06, 50 + X[:, 0]]
    models = [quick(GRAPH, node_features=x) for x in (words, sparse.csc_matrix(words))]
    np.testing.assert_array_equal(*map(answers, models))


def test_half_precision_features():
    models = [quick(GRAPH, node_features=np.eye(N, dtype=kind)) for kind in ("f2", "f8")]
    np.testing.assert_array_equal(*map(answers, models))


def test_nothing_is_dense_in_nodes_squared_or_in_nodes_by_columns():
    n = 100_000  # Either would take 80 GB.
    ring = sparse.eye_array(n, k=1)
    model = quick(ring, hidden_layer_sizes=2, max_iter=1).fit([0, 500], [0, 1])
    assert model.predict([n - 1]).shape == (1,)
    assert len(pickle.dumps(model)) < 200 * n
    with pytest.raises(ValueError, match=r"20,000 nodes.*chebyshev"):
        quick(ring, convolution="spectral").fit([0, 500], [0, 1])


@pytest.mark.parametrize("route", ["node_features", "index", "column", "polars"])
def test_the_features_may_be_a_raw_frame(route):
    frame = pd.DataFrame(
        {
            "topic": np.array(["art", "law", "war"])[IDS % 3],
            "added": pd.Timestamp("2024-01-01") + pd.to_timedelta(IDS % 7, "D"),
            "length": np.where(IDS % 5, X[:, 0], np.nan),
        }
    )
    options = {"convolution": "chebyshev", "max_iter": 40}
    if route == "node_features":
        model, rows = quick(GRAPH, node_features=frame, **options), IDS
    else:
        model = quick(GRAPH, node_id="index" if route == "index" else "id", **options)
        rows = frame if route == "index" else frame.assign(id=IDS)
        rows = pl.from_pandas(rows) if route == "polars" else rows
    assert model.fit(rows[:75], IDS[:75] % 3).score(rows[75:], IDS[75:] % 3) > 0.9


def test_the_recurrent_layer_reads_edge_features():
    rng = np.random.default_rng(0)
    features = np.eye(3)[Y] + 0.6 * rng.normal(size=(N, 3))
    pairs = rng.integers(N, size=(1500, 2))
    edges = [(u, v, {"alike": float(Y[u] == Y[v])}) for u, v in pairs]

    def accuracy(edge_features):
        model = GraphNodeClassifier(
            edges, node_features=features, convolution="recurrent", edge_features=edge_features
        )
        return model.set_params(random_state=0).fit(IDS[::2], Y[::2]).score(IDS[1::2], Y[1::2])

    assert accuracy("alike") > accuracy(None) + 0.15


def test_weights_are_frequencies_and_class_weight_tilts():
    weight = np.arange(len(TRAIN)) % 3
    weighted = quick(GRAPH).fit(TRAIN, Y[TRAIN], weight)
    repeated = quick(GRAPH).fit(TRAIN.repeat(weight), Y[TRAIN].repeat(weight))
    np.testing.assert_array_equal(weighted.predict_proba(IDS), repeated.predict_proba(IDS))
    tilted = quick(GRAPH, max_iter=30, class_weight={0: 0, 1: 0, 2: 1}).fit(TRAIN, Y[TRAIN])
    assert (tilted.predict(IDS) == 2).all()


def test_early_stopping_ends_a_fit_to_noise():
    noise = np.random.default_rng(0).integers(3, size=N)
    options = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 3}
    model = quick(GRAPH, max_iter=300, batch_size=32, **options).fit(IDS, noise)
    assert len(model.validation_loss_curve_) == model.n_iter_ < 300


@pytest.mark.parametrize("setup", ["ids", "index"])
def test_fitted_state_is_plain_and_outlives_the_parameters(setup):
    class Plain(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.partition(".")[0] in ("numpy", "builtins", "sklearn_ml480")
            return super().find_class(module, name)

    model, rows = SETUPS[setup]
    model = clone(model if setup == "ids" else model[-1]).fit(rows, Y)
    before = model.predict_proba(rows)
    model.set_params(graph=None, node_features=None, node_id=None, convolution="spatial")
    opened = Plain(io.BytesIO(pickle.dumps(model))).load()
    np.testing.assert_array_equal(opened.predict_proba(rows), before)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({}, [0, 900], r"1 unknown node id.*900"),
        ({}, ["0", "1"], r"unknown node id.*'0'.*like \[0, 1, 2\]"),
        ({}, [False, True], "mask"),
        ({}, X[:2], "one node id per row"),
        ({"graph": nx.Graph()}, [0, 1], "no nodes"),
        ({"graph": []}, [0, 1], "no nodes"),
        ({"graph": sparse.eye_array(4, 5)}, [0, 1], "square"),
        ({"graph": pd.DataFrame(np.eye(4), columns=list("abcd"))}, [0, 1], "index equals"),
        ({"graph": EDGES.T}, [0, 1], "Transpose"),
        ({"graph": np.ones((3, 3))}, [0, 1], "adjacency matrix or an edge list"),
        ({"graph": pd.DataFrame([[0, 1], [1, 2]])}, [0, 1], "adjacency matrix or an edge list"),
        ({"graph": pd.DataFrame({"u": [0, 1], "v": [1, pd.NA]})}, [0, 1], "missing node id"),
        ({"graph": ADJACENCY, "node_features": np.r_[X, X]}, [0, 1], "90 rows.*has 180"),
        ({"node_id": 0}, [[0], [1]], "no feature beside its ids"),
        ({"node_id": 0}, np.float32([[0, 1], [2**24 + 1, 1]]), "too large for float32"),
        ({"graph": np.full((4, 4), np.nan)}, [0, 1], "NaN"),
        ({"graph": [(0, 1, -2.0)]}, [0, 1], "not negative"),
        ({"graph": [(0, 1), (1, None)]}, [0, 1], "missing node id"),
        ({"graph": iter([(0, 1)])}, [0, 1], "read only once"),
        ({"graph": "edges.csv"}, [0, 1], "edge list"),
        ({"edge_weight": "cost"}, [0, 1], "lack the attribute 'cost'"),
        ({"node_features": "x"}, [0, 1], "lack the attribute 'x'"),
        ({"node_features": X[:80]}, [0, 1], "10 unknown node id.*node_features"),
        ({"node_features": X * np.nan}, [0, 1], "(?s)is empty.*node_features"),
        ({"node_features": X, "graph": NAMED}, NAMES[:2], "not numbers"),
        ({"node_features": X, "node_id": 0}, X[:2], "not from both"),
        ({"node_id": "index"}, X[:2], "no such column or index"),
        ({"node_id": 0}, [[0, 1.0], [0, 2.0]], "same node id"),
        ({"graph": None, "node_id": 0}, X[:2], "graph is None"),
        ({"hidden_layer_sizes": 10**7}, [0, 1], "over the limit"),
    ],
)
def test_bad_input_is_named(parameters, rows, message):
    with pytest.raises(ValueError, match=message):
        quick(**{"graph": GRAPH} | parameters).fit(rows, [0, 1])


def test_a_set_of_ids_is_refused():
    with pytest.raises(TypeError, match="no order"):
        quick(GRAPH).fit({0, 89}, [0, 1])


@pytest.mark.parametrize("graph", [nx.path_graph(4), nx.path_graph("abcd", nx.MultiDiGraph)])
def test_skops_saves_a_model_with_its_networkx_graph(graph):
    model = quick(graph).fit(list(graph), [0, 0, 1, 1])
    saved = skops.io.dumps(model)
    opened = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert model.graph is graph
    assert nx.utils.graphs_equal(opened.graph, graph)
    np.testing.assert_array_equal(*(m.predict_proba(list(graph)) for m in (opened, model)))


@pytest.mark.gpu
@pytest.mark.parametrize("convolution", CONVOLUTIONS)
def test_trains_on_a_gpu(convolution):
    model = quick(GRAPH, convolution=convolution, device="cuda", max_iter=60)
    assert model.fit(IDS, Y).score(IDS, Y) > 0.8
