"""The convolutions against their dense formulas."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from scipy import sparse

from sklearn_ml480.graph import _spectrum
from sklearn_ml480.graph._edges import undirected
from sklearn_ml480.graph._filters import FILTERS, AttributedGraph
from sklearn_ml480.graph._node_network import FixedPointLayer
from sklearn_ml480.graph._sparse import SparseMatrix

LAYOUT = {"degree": 3, "n_eigenvectors": 5, "n_neighbors": 2}
seeds = st.integers(0, 2**16)


def random_adjacency(seed, n=12, weighted=True):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n, n)) < 0.2, 1) * (0.5 + weighted * rng.random((n, n)))
    return upper + upper.T


def make_filter(name, A, n_edge_features=0):
    ends = np.argwhere(A)
    features = np.repeat(A[A != 0][:, None] - 1, n_edge_features, axis=1)
    edges = undirected(len(A), ends, A[A != 0], features)
    graph = AttributedGraph(None, edges, len(A), {})
    return FILTERS[name](graph, LAYOUT | FILTERS[name].learn(graph, LAYOUT))


def matrices(name, A):
    """Return a filter's matrices, by feeding it the identity in each term."""
    graph_filter, n_terms = make_filter(name, A), FILTERS[name].n_terms(LAYOUT)
    probes = np.einsum("kl,ij->kilj", np.eye(n_terms), np.eye(len(A)))
    return np.array([graph_filter(torch.tensor(probe)).numpy() for probe in probes])


def normalised(A):
    root = np.sqrt(A.sum(axis=1).clip(min=1e-300))
    return A / root / root[:, None]


@given(seeds)
def test_gcn_is_the_normalised_adjacency_with_loops(seed):
    A = random_adjacency(seed)
    np.testing.assert_allclose(matrices("gcn", A)[0], normalised(A + np.eye(len(A))))


@given(seeds)
def test_chebyshev_applies_the_polynomials_to_the_eigenvalues(seed):
    A = random_adjacency(seed)
    values, U = np.linalg.eigh(-normalised(A))
    expected = [U * column @ U.T for column in chebyshev.chebvander(values, 3).T]
    np.testing.assert_allclose(matrices("chebyshev", A), expected, atol=1e-10)


@pytest.mark.parametrize("most_dense", [0, 600])
def test_spectral_is_a_spline_on_the_full_spectrum(most_dense, monkeypatch):
    monkeypatch.setattr(_spectrum, "MAX_DENSE_NODES", most_dense)
    A = random_adjacency(0, n=40)
    values, U = np.linalg.eigh(np.eye(40) - normalised(A + np.eye(40)))
    knots = np.linspace(0, values[5], 4)
    expected = [U * np.interp(values, knots, hat) @ U.T for hat in np.eye(4)[:3]]
    np.testing.assert_allclose(matrices("spectral", A)[1:], expected, atol=1e-7)


def test_spectral_finds_every_copy_of_a_repeated_frequency(monkeypatch):
    monkeypatch.setattr(_spectrum, "MAX_DENSE_NODES", 0)
    A = nx.to_numpy_array(nx.balanced_tree(3, 4))
    edges = undirected(len(A), np.argwhere(A), A[A != 0], np.empty((int(A.sum()), 0)))
    values, U = np.linalg.eigh(np.eye(len(A)) - normalised(A + np.eye(len(A))))
    basis, frequencies, cutoff = _spectrum.low_spectrum(edges, 20)
    assert cutoff == pytest.approx(values[20])
    ours = basis.toarray() * (cutoff - frequencies) @ basis.T
    np.testing.assert_allclose(ours, U * (cutoff - values).clip(min=0) @ U.T, atol=1e-7)


def test_spatial_orders_by_weight_and_shares_tied_places():
    graph = nx.Graph([(0, 1), (0, 2, {"weight": 5}), (0, 3), (0, 4), (4, 5)])
    mean, own, first, second = matrices("spatial", nx.to_numpy_array(graph))[:, 0] * 3
    np.testing.assert_allclose(own, [1, 0, 0, 0, 0, 0])
    np.testing.assert_allclose(first, [0, 0, 1, 0, 0, 0])
    np.testing.assert_allclose(second, [0, 0.5, 0, 0.5, 0, 0])
    np.testing.assert_allclose(mean, own + first + second)


@pytest.mark.parametrize("name", FILTERS)
@given(seed=seeds)
def test_renumbering_the_nodes_only_renumbers_the_result(name, seed):
    A, order = random_adjacency(seed, weighted=False), np.random.default_rng(seed).permutation(12)
    moved = matrices(name, A[order][:, order])
    np.testing.assert_allclose(moved, matrices(name, A)[:, order][:, :, order], atol=1e-9)


@pytest.mark.parametrize("graph", [nx.path_graph(12), nx.cycle_graph(12), nx.cycle_graph(4)])
def test_each_frequency_has_a_weight_of_its_own(graph):
    A = nx.to_numpy_array(graph)
    frequencies, U = np.linalg.eigh(np.eye(len(A)) - normalised(A + np.eye(len(A))))
    kept = frequencies < np.append(frequencies, [2, 2])[5] - 1e-9
    distinct, which = np.unique(frequencies[kept].round(9), return_inverse=True)
    theta = np.random.default_rng(0).normal(size=len(distinct))
    terms = torch.tensor(np.stack([np.zeros_like(A), np.eye(len(A))], axis=1))
    result = make_filter("eigenvector", A)(terms, torch.tensor(theta[:, None]))
    np.testing.assert_allclose(result, U[:, kept] * theta[which] @ U[:, kept].T, atol=1e-9)


def test_sparse_product_has_the_right_gradients():
    matrix = SparseMatrix(sparse.csr_array(random_adjacency(0)[:7]))
    dense = torch.tensor(np.random.default_rng(0).normal(size=(12, 3)), requires_grad=True)
    values = matrix.values(dense).clone().requires_grad_()
    assert torch.autograd.gradcheck(matrix.times, (dense, values))


def test_recurrent_layer_reaches_one_fixed_point_with_the_unrolled_gradient():
    generator = torch.Generator().manual_seed(0)
    layer = FixedPointLayer(4, 3, 2, generator).double()
    with torch.no_grad():
        layer.feedback.normal_(std=10, generator=generator)
        layer.from_edges.weight.normal_(generator=generator)
    X = torch.randn(12, 4, generator=generator, dtype=torch.float64)
    graph_filter = make_filter("recurrent", random_adjacency(0), n_edge_features=2)

    update, constants = layer.update_rule(X.matmul, graph_filter)
    unrolled = torch.full((12, 3), 1e3, dtype=torch.float64)
    for _ in range(150):
        unrolled = update(unrolled, *constants)
    implicit = layer(X.matmul, graph_filter)
    torch.testing.assert_close(implicit, unrolled)
    gradients = [
        torch.autograd.grad(state.square().sum(), list(layer.parameters()))
        for state in (implicit, unrolled)
    ]
    torch.testing.assert_close(*gradients)
    assert all(gradient.any() for gradient in gradients[0])
