"""LLE on tables with categories and gaps."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import trustworthiness

from sklearn_ml480 import LLE
from sklearn_ml480._kernels.search import Gower
from sklearn_ml480.manifold._spaces import MixedRows

pytestmark = pytest.mark.filterwarnings("error", "ignore:The neighbour graph is disconnected")


@pytest.fixture(scope="module")
def roll():
    X, angle = make_swiss_roll(1500, random_state=0)
    table = pd.DataFrame(X, columns=list("xyz")).assign(part=np.where(angle < 9, "in", "out"))
    return table, angle


def test_the_gram_matrix_is_that_of_scaled_numbers_and_one_hot_labels():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(30, 2)), rng.integers(4, size=30)]
    gower = Gower.of_table(X, np.array([False, False, True]), np.ones(3))
    space, neighbors = MixedRows(X, gower, 1), rng.integers(30, size=(30, 6))
    Z = np.c_[X[:, :2] / np.ptp(X[:, :2], axis=0), np.eye(4)[X[:, 2].astype(int)] / np.sqrt(2)]
    offsets = Z[neighbors] - Z[:, None]
    assert_allclose(space.local_gram(X, neighbors), offsets @ offsets.transpose(0, 2, 1))
    Q, offsets = X + np.array([np.nan, 0, 0]), offsets[:, :, 1:]
    assert_allclose(space.local_gram(Q, neighbors), offsets @ offsets.transpose(0, 2, 1))


@pytest.mark.parametrize("method", ["standard", "modified", "ltsa", "hessian"])
def test_a_roll_with_a_category_and_gaps_is_unrolled(roll, method):
    table, angle = roll
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.05)
    model = LLE(n_neighbors=10, method=method).fit(table[:1400])
    positions = np.r_[model.embedding_, model.transform(table[1400:])]
    for part in ("in", "out"):
        rows = ((table["part"] == part) & table.notna().all(axis=1)).to_numpy()
        design = np.c_[positions[rows], np.ones(rows.sum())]
        fitted = design @ np.linalg.lstsq(design, angle[rows])[0]
        assert spearmanr(fitted, angle[rows]).statistic > 0.98


def test_rows_with_gaps_do_not_move_the_others(roll):
    table = roll[0][:500]
    gaps = table.mask(np.random.default_rng(0).random(table.shape) < 0.7)
    gaps = gaps[gaps.isna().any(axis=1)][:300]
    model = LLE(n_neighbors=10).fit(pd.concat([table, gaps]))
    assert_allclose(model.embedding_[:500], LLE(n_neighbors=10).fit_transform(table), atol=1e-9)
    assert_allclose(model.embedding_[500:][gaps.isna().all(axis=1)], 0, atol=1e-12)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.floats(0, 0.7), st.sampled_from(["standard", "modified"]))
def test_transform_repeats_the_fit_among_ties_and_gaps(seed, gap_share, method):
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((80, 4)) < gap_share, np.nan, rng.integers(4, size=(80, 4)))
    model = LLE(method=method, categorical_features=[0, 1]).fit(X)
    assert np.isfinite(model.embedding_).all()
    assert_allclose(model.transform(X), model.embedding_, atol=1e-12)
    assert_array_equal(model.embedding_[::-1].copy(), model.fit_transform(X[::-1]))


def test_score_ranks_by_gowers_distance(roll):
    table = roll[0][:300]
    numbers, labels = table[list("xyz")].to_numpy(), table["part"].to_numpy()
    distances = (np.abs(numbers[:, None] - numbers) / np.ptp(numbers, axis=0)).sum(axis=2)
    distances += labels[:, None] != labels
    model = LLE(n_neighbors=10).fit(table)
    expected = trustworthiness(distances, model.embedding_, metric="precomputed")
    assert model.score(table) == pytest.approx(expected)


def test_a_gap_that_fit_never_saw_is_placed_by_the_other_columns(roll):
    X = roll[0][list("xyzy")].to_numpy()
    model, Q = LLE(n_neighbors=12).fit(X[:600]), X[600:700].copy()
    expected = model.transform(Q)
    Q[:, 3] = Q[0] = np.nan
    positions = model.transform(Q)
    assert_allclose(positions[0], 0, atol=1e-12)
    assert np.median(np.abs(positions - expected)) < 0.02 * expected.std()
    assert model.score(Q) > 0.8


def test_what_needs_numbers_is_refused(roll):
    table = roll[0][:100]
    with pytest.raises(ValueError, match=r"\['part'\] hold categories"):
        LLE(metric="euclidean").fit(table)
    with pytest.raises(ValueError, match="categories, times or gaps"):
        LLE().fit(table).inverse_transform([[0, 0]])


@pytest.mark.parametrize("method", ["standard", "modified", "ltsa"])
@pytest.mark.parametrize("n_labels", [2, 4])
def test_a_table_of_a_few_labels_gives_each_a_place(method, n_labels):
    table = pd.DataFrame({"a": list("wxyz"[:n_labels]) * 9, "b": "same"})
    with pytest.warns(UserWarning, match=f"only {n_labels} distinct rows"):
        model = LLE(method=method).fit(table)
    assert len(np.unique(model.embedding_.round(9), axis=0)) > 1
    assert_allclose(model.transform(table), model.embedding_, atol=1e-12)


def test_a_row_between_pieces_stays_in_the_picture(roll):
    table = roll[0].assign(part=np.arange(1500) % 3).astype({"part": "category"})
    model = LLE().fit(table[:500])
    positions = model.transform(table[500:].assign(part=None))
    assert (positions >= model.embedding_.min(axis=0)).all()
    assert (positions <= model.embedding_.max(axis=0)).all()


def test_the_pieces_that_labels_make_are_placed_by_their_distances():
    rng = np.random.default_rng(0)
    kind, labels = rng.integers(2, size=500), rng.integers([2, 3], size=(500, 2))
    X = np.c_[labels, rng.normal(size=(500, 6)) + 8 * kind[:, None]]
    with warnings.catch_warnings(action="error"):
        model = LLE(categorical_features=[0, 1]).fit(X)
    assert model.n_connected_components_ == 12
    distances = pdist(X[:, 2:] / np.ptp(X[:, 2:], axis=0), "cityblock") + 2 * pdist(
        labels, "hamming"
    )
    assert spearmanr(distances, pdist(model.embedding_)).statistic > 0.85
    centres = [model.embedding_[kind == each].mean(axis=0) for each in (0, 1)]
    assert_array_equal(cdist(model.embedding_, centres).argmin(axis=1), kind)


@pytest.mark.parametrize("k", [5, 12])
@pytest.mark.parametrize("categorical", [list(range(12)), None])
def test_rows_that_all_differ_in_their_labels_do_not_collapse(k, categorical):
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((400, 12)) < 0.2, rng.lognormal(size=(400, 3))]
    model = LLE(n_neighbors=k, metric="gower", categorical_features=categorical).fit(X)
    lengths = pdist(model.embedding_)
    assert np.median(lengths) > 0.25 * lengths.max()
    assert model.score(X) > 0.75


def test_a_few_odd_labels_leave_the_embedding_of_the_rest_as_it_was(roll):
    table = roll[0].assign(part=np.where(np.arange(1500) < 3, "odd", "usual"))
    Y = LLE(n_neighbors=10).fit_transform(table)[3:]
    alone = LLE(n_neighbors=10).fit_transform(table[3:])
    assert subspace_angles(Y - Y.mean(axis=0), alone).max() < 1e-6


def test_numbers_alone_are_one_group(roll):
    Y = LLE(n_neighbors=10, metric="gower").fit_transform(roll[0][list("xyz")][:400])
    assert_allclose(Y.T @ Y, np.eye(2), atol=1e-9)
