import os
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import psutil
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs, make_s_curve, make_swiss_roll
from sklearn.manifold import LocallyLinearEmbedding, trustworthiness
from sklearn.model_selection import GridSearchCV

from sklearn_ml480 import LLE
from sklearn_ml480.manifold import _spectrum

pytestmark = pytest.mark.filterwarnings("error")
both_methods = pytest.mark.parametrize("method", ["standard", "modified"])
all_methods = pytest.mark.parametrize("method", ["standard", "modified", "ltsa", "hessian"])


@pytest.fixture(scope="module")
def roll():
    return make_swiss_roll(600, random_state=0)[0]


def fit_quietly(X, **parameters):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return LLE(**parameters).fit(X), bool(caught)


@all_methods
@pytest.mark.parametrize("solver", ["dense", "arpack"])
def test_spans_the_subspace_of_scikit_learns_dense_solver(roll, method, solver):
    ours = LLE(n_neighbors=12, method=method, eigen_solver=solver).fit(roll)
    peer = LocallyLinearEmbedding(n_neighbors=12, method=method, eigen_solver="dense").fit(roll)
    assert subspace_angles(ours.embedding_, peer.embedding_).max() < 1e-4
    assert ours.reconstruction_error_ == pytest.approx(peer.reconstruction_error_, rel=1e-4)
    new = roll[:50] + 0.1
    assert_allclose(np.abs(ours.transform(new)), np.abs(peer.transform(new)), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 30, "method": "hessian", "hessian_tol": 1e-6},
        {"n_neighbors": 30, "method": "ltsa", "eigen_solver": "arpack"},
        {"n_neighbors": 10, "method": "modified", "modified_tol": 1e-9, "n_jobs": -1},
        {"n_neighbors": 10, "reg": 0.1, "neighbors_algorithm": "ball_tree", "n_components": 1},
        {"n_neighbors": 10, "tol": 1e-6, "max_iter": 100, "neighbors_algorithm": "brute"},
    ],
    ids=str,
)
def test_common_settings_give_scikit_learns_subspace(roll, options):
    models = (LLE, LocallyLinearEmbedding)
    ours, peer = (model(random_state=0, **options).fit_transform(roll[:300]) for model in models)
    assert subspace_angles(ours, peer).max() < 1e-4


@pytest.mark.parametrize("method", ["standard", "modified"])
def test_dense_factors_of_a_graph_that_fills_in_give_the_same_subspace(method, monkeypatch):
    X = np.random.default_rng(0).normal(size=(1100, 10))
    expected = LLE(n_neighbors=12, method=method, eigen_solver="dense").fit_transform(X)
    monkeypatch.setattr(_spectrum._eigensolvers, "splu", None)
    one, two = (LLE(n_neighbors=12, method=method, n_jobs=n).fit_transform(X) for n in (1, 2))
    assert subspace_angles(one, expected).max() < 1e-6
    assert_array_equal(one, two)


def test_tol_and_max_iter_bound_the_solver():
    X = np.random.default_rng(0).normal(size=(300, 18))
    strict, loose = (LLE(n_neighbors=20, method="modified", tol=tol).fit(X) for tol in (0, 0.1))
    assert loose.n_iter_ < strict.n_iter_
    with pytest.raises(ValueError, match="max_iter=1"):
        LLE(n_neighbors=20, method="modified", max_iter=1).fit(X)


@given(st.integers(0, 10**6), st.integers(2, 8), st.integers(4, 12), st.integers(1, 2))
def test_reaches_the_smallest_singular_values_of_naive_weights(seed, width, k, n_components):
    X = np.random.default_rng(seed).normal(size=(70, width))
    model, warned = fit_quietly(X, n_neighbors=k, n_components=n_components, eigen_solver="arpack")
    assume(not warned)
    residuals = np.eye(len(X))
    for i, near in enumerate(np.argsort(cdist(X, X))[:, 1 : k + 1]):
        gram = (X[near] - X[i]) @ (X[near] - X[i]).T
        weights = np.linalg.solve(gram + 1e-3 * gram.trace() * np.eye(k), np.ones(k))
        residuals[i, near] = -weights / weights.sum()
    smallest = np.linalg.svdvals(residuals)[::-1][1 : n_components + 1]
    Y = model.embedding_
    assert_allclose(np.linalg.norm(residuals @ Y, axis=0), smallest, rtol=1e-6, atol=1e-12)
    assert_allclose(Y.T @ Y, np.eye(n_components), atol=1e-9)
    assert_allclose(Y.sum(axis=0), 0, atol=1e-9)


@all_methods
def test_order_offset_unit_and_seed_change_nothing(roll, method):
    expected = LLE(n_neighbors=12, method=method).fit_transform(roll)
    order = np.random.default_rng(0).permutation(len(roll))
    assert_array_equal(
        LLE(n_neighbors=12, method=method).fit_transform(roll[order]), expected[order]
    )
    for moved in (roll + 1e7, roll * 1e-30):
        actual = LLE(n_neighbors=12, method=method, random_state=5).fit_transform(moved)
        assert_allclose(actual, expected, atol=1e-5)


@both_methods
@pytest.mark.parametrize("copies", [5, np.arange(50) % 7 + 1], ids=["five", "uneven"])
def test_copies_share_the_position_that_one_copy_has(method, copies):
    X = np.random.default_rng(0).normal(size=(50, 3))
    once, _ = fit_quietly(X, n_neighbors=4, method=method)
    repeated, _ = fit_quietly(X.repeat(copies, axis=0), n_neighbors=4, method=method)
    assert_array_equal(repeated.embedding_, once.embedding_.repeat(copies, axis=0))
    assert pdist(once.embedding_).min() > 0


@both_methods
def test_transform_and_its_inverse_are_exact_on_training_rows(method):
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = LLE(n_neighbors=8, method=method)
    embedded = model.fit_transform(X)
    assert_array_equal(model.transform(X), embedded)
    assert_array_equal(model.inverse_transform(embedded), X)


@both_methods
def test_new_rows_of_a_plane_come_back_from_the_embedding(method):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(400, 2)) @ rng.normal(size=(2, 5))
    model = LLE(n_neighbors=10, method=method, reg=1e-7).fit(X[:300])
    assert_allclose(model.inverse_transform(model.transform(X[300:])), X[300:], atol=1e-4)


@both_methods
@pytest.mark.parametrize("sizes", [(40, 40), (200, 25), (40, 30, 50, 40, 20)], ids=str)
@pytest.mark.parametrize("axis", [0, 2])
def test_disconnected_helices_keep_their_shapes_and_stay_apart(method, sizes, axis):
    turns = [np.linspace(0, 2 * np.pi, size) for size in sizes]
    helices = [np.c_[np.cos(t), np.sin(t), t / 2] for t in turns]
    X = np.vstack([helix + 100 * i * np.eye(3)[axis] for i, helix in enumerate(helices)])
    with pytest.warns(UserWarning, match=f"{len(sizes)} pieces"):
        model = LLE(n_neighbors=5, method=method).fit(X)
    parts = np.split(model.embedding_, np.cumsum(sizes)[:-1])
    for t, part in zip(turns, parts, strict=True):
        assert spearmanr(pdist(t[:, None]), pdist(part)).statistic > 0.7
        assert trustworthiness(t[:, None], part) > 0.98
        assert pdist(part).max() > 2e-3 * pdist(model.embedding_).max()
    assert cdist(parts[0], parts[1]).min() > pdist(parts[0]).max()
    assert_array_equal(model.transform(X), model.embedding_)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 2))
def test_sparse_graphs_of_any_shape_give_one_answer_from_both_solvers(seed, k, n_components):
    X, _ = make_blobs(80, n_features=3, centers=5, random_state=seed)
    fits = [
        fit_quietly(X, n_neighbors=k, n_components=n_components, eigen_solver=solver)[0]
        for solver in ("dense", "arpack")
    ]
    assert all(np.isfinite(fit.embedding_).all() for fit in fits)
    assert fits[1].reconstruction_error_ == pytest.approx(fits[0].reconstruction_error_, abs=1e-10)


def test_groups_linked_only_from_outside_do_not_collapse():
    t = np.r_[np.linspace(0, 1, 20), 1.5, np.linspace(2, 3, 20)]
    X = np.c_[t, np.random.default_rng(0).normal(scale=1e-3, size=len(t))]
    with pytest.warns(UserWarning, match="no neighbour outside"):
        model = LLE(n_neighbors=4, n_components=1).fit(X)
    assert model.n_connected_components_ == 1
    assert model.reconstruction_error_ > 1e-20
    assert np.ptp(model.embedding_[:20]) > 0.01


def test_digits_at_default_settings_beat_a_collapsed_embedding():
    X = load_digits().data[:600]
    model, warned = fit_quietly(X)
    peer = LocallyLinearEmbedding(eigen_solver="dense").fit_transform(X)
    assert warned
    assert trustworthiness(X, model.embedding_) > trustworthiness(X, peer)


@all_methods
@pytest.mark.parametrize("gap", [0, 500])
def test_precomputed_distances_equal_coordinates(roll, method, gap):
    X = np.vstack([roll[:300], roll[300:] + gap, roll[:5]])
    X = X[np.lexsort(X.T[::-1])]
    new = X[::20] + 0.1
    expected, _ = fit_quietly(X, n_neighbors=10, method=method)
    actual, _ = fit_quietly(cdist(X, X), n_neighbors=10, method=method, metric="precomputed")
    assert_allclose(actual.embedding_, expected.embedding_, atol=1e-6)
    assert_allclose(actual.transform(cdist(new, X)), expected.transform(new), atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_score_is_trustworthiness_on_distances(roll, metric):
    distances = cdist(roll, roll, metric)
    model = LLE(n_neighbors=12, metric="precomputed").fit(distances)
    expected = trustworthiness(distances, model.embedding_, metric="precomputed")
    assert model.score(distances) == pytest.approx(expected)
    assert expected > 0.85


def test_score_is_trustworthiness_on_new_rows(roll):
    model = LLE(n_neighbors=9).fit(roll[:400])
    expected = trustworthiness(roll[400:], model.transform(roll[400:]))
    assert model.score(roll[400:]) == pytest.approx(expected)
    assert model.score(roll[400:].repeat(6, axis=0)) == pytest.approx(expected)


def test_rows_too_far_to_place_are_refused(roll):
    model = LLE(n_neighbors=12).fit(roll)
    for call, rows in [(model.transform, roll), (model.inverse_transform, model.embedding_)]:
        with pytest.raises(ValueError, match="overflow"):
            call(rows[:2] + 1e154)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_search_avoids_too_few_and_too_many_neighbours(metric):
    X, _ = make_s_curve(600, random_state=0)
    search = GridSearchCV(LLE(metric=metric), {"n_neighbors": [2, 12, 60]}, cv=3)
    with pytest.warns(UserWarning, match="disconnected"):
        search.fit(cdist(X, X) if metric == "precomputed" else X)
    assert search.best_params_ == {"n_neighbors": 12}


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({}, np.ones((20, 3)), "6 distinct rows, but X has 1"),
        ({"n_components": 9}, np.eye(8), "exceeds n_features=8"),
        ({"method": "modified", "n_neighbors": 2}, np.eye(8), "n_neighbors > n_components"),
        ({"method": "ltsa", "n_neighbors": 3}, np.eye(8), r"n_components \+ 1"),
        ({"method": "hessian"}, np.eye(8), "3. / 2, got 5"),
        ({"metric": "precomputed"}, np.ones((8, 3)), "square"),
        ({"metric": "precomputed"}, np.eye(8), "similarities"),
        ({"metric": "precomputed"}, np.tri(8, k=-1), "symmetric"),
        ({}, 1e-160 * np.eye(8), "underflow"),
        ({"metric": "precomputed"}, 1e-200 * (1 - np.eye(8)), "underflow"),
        ({"eigen_solver": "dense"}, np.arange(60000.0).reshape(-1, 2), "Fit on a sample"),
        ({"n_neighbors": 9000}, np.arange(60000.0).reshape(-1, 2), "Lower n_neighbors"),
    ],
)
def test_bad_input_is_named(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        LLE(**parameters).fit(X)


def test_heavy_fill_is_refused_and_a_surface_of_that_size_is_not(monkeypatch):
    monkeypatch.setattr(_spectrum, "MEMORY_LIMIT", 2**20)
    LLE(n_neighbors=10).fit(make_swiss_roll(2000, random_state=0)[0])
    with pytest.raises(ValueError, match="no low-dimensional surface"):
        LLE(n_neighbors=10).fit(np.random.default_rng(0).normal(size=(2000, 30)))


def test_the_metric_is_that_of_the_fit(roll):
    expected = (model := LLE(n_neighbors=12).fit(roll)).transform(roll[:9] + 0.1)
    assert_array_equal(model.set_params(metric="precomputed").transform(roll[:9] + 0.1), expected)


@pytest.mark.parametrize("solver", ["arpack", "dense"])
def test_a_child_process_gives_the_same_embedding(roll, monkeypatch, solver):
    model = LLE(n_neighbors=12, eigen_solver=solver)
    expected = model.fit_transform(roll)
    monkeypatch.setattr(_spectrum, "SLOW_WIDTH", 0)
    monkeypatch.setattr(_spectrum._eigensolvers, "linalg", None)  # only a child can solve
    monkeypatch.setattr(_spectrum._eigensolvers, "splu", None)
    assert_allclose(model.fit_transform(roll), expected, atol=1e-6)


def test_an_error_in_the_child_process_is_reported():
    with pytest.raises(RuntimeError, match=r"(?s)eigensolver failed.*AttributeError"):
        _spectrum._solve(_spectrum._eigensolvers.dense, None, 2, is_slow=True)


@pytest.mark.system
@pytest.mark.parametrize("options", [{"n_neighbors": 20}, {"eigen_solver": "dense"}], ids=str)
def test_ctrl_c_ends_a_long_solve(options, request):
    # A program that is started in the background ignores SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    X = np.random.default_rng(0).normal(size=(9000 if "eigen_solver" in options else 16_000, 20))
    LLE(n_neighbors=20).fit(X[:300])
    # Another process sends the signal, since a solver may hold the interpreter's lock.
    with subprocess.Popen(["sh", "-c", f"sleep 3; kill -INT {os.getpid()}"]):
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            LLE(**options).fit(X)
    assert time.monotonic() - start < 8


@pytest.mark.system
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_a_killed_program_leaves_no_solver_running():
    program = (
        "import numpy as np; from sklearn_ml480 import LLE; "
        "LLE(eigen_solver='dense').fit(np.random.default_rng(0).normal(size=(9000, 20)))"
    )
    with psutil.Popen([sys.executable, "-c", program]) as parent:
        while not (busy := [c for c in parent.children() if c.memory_info().rss > 2**28]):
            assert parent.poll() is None
            time.sleep(0.05)
        parent.kill()
    time.sleep(2)
    assert not busy[0].is_running() or busy[0].status() == psutil.STATUS_ZOMBIE
