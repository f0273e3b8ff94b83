"""Precomputed distances, dense and sparse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline

from sklearn_ml480 import KNN


@pytest.mark.parametrize("k", [4, "auto"])
def test_precomputed_equals_computed(data, k):
    X, y, Q = data
    weight = np.arange(150) % 3
    given_, computed = KNN(k, metric="precomputed"), KNN(k)
    given_.fit(cdist(X, X), y, weight)
    computed.fit(X, y, weight)
    assert_allclose(given_.predict_proba(cdist(Q, X)), computed.predict_proba(Q))
    assert_allclose(given_.kneighbors(), computed.kneighbors())
    assert_allclose(cross_val_score(given_, cdist(X, X), y), cross_val_score(computed, X, y))


def test_a_sparse_graph_of_distances(data):
    X, y, Q = data
    graph = KNeighborsTransformer(n_neighbors=6)
    pipeline = make_pipeline(graph, KNN(7, metric="precomputed")).fit(X, y)
    assert_allclose(pipeline.predict_proba(Q), KNN(7).fit(X, y).predict_proba(Q))
    model = KNN("auto", metric="precomputed").fit(graph.transform(X), y)
    assert_allclose(model.loo_scores_, KNN("auto").fit(X, y).loo_scores_[:6])
    for method in (model.set_params(n_neighbors=8).predict, model.kneighbors):
        with pytest.raises(ValueError, match="must store 8"):
            method(graph.transform(Q))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_padding_is_not_read_as_distances(data):
    X, y, _ = data
    graph, model = KNeighborsTransformer().fit_transform(X), KNN(metric="precomputed")
    for padded in (graph.tobsr(blocksize=(3, 3)), graph.todia()):
        with pytest.raises(TypeError, match="padding"):
            model.fit(padded, y)
        with pytest.raises(TypeError, match="padding"):
            model.fit(graph, y).predict(padded)
    with pytest.raises(ValueError, match="padding"):
        model.fit(graph.tobsr(blocksize=(3, 3)).tocsr(), y)


def test_a_dok_graph_keeps_its_stored_zeros(data):
    X, y, _ = data
    graph = KNeighborsTransformer().fit_transform(X).todok()
    model = KNN(metric="precomputed").fit(graph, y)
    assert_allclose(model.predict_proba(graph), KNN().fit(X, y).predict_proba(X))
