import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from sklearn_ml480 import MixtureDensityNetwork, MLPClassifier, MLPRegressor
from sklearn_ml480.neural._supervised import merge_copies
from sklearn_ml480.neural.mlp._adaptive import withheld_shares

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def shops(n_rows, n_shops=100, seed=0):
    """Return a frame, and a target to which each column and the gaps in one of them add."""
    rng = np.random.default_rng(seed)
    shop, colour = rng.integers(n_shops, size=n_rows), rng.integers(3, size=n_rows)
    size, is_unknown = rng.normal(size=n_rows), rng.random(n_rows) < 0.2
    X = pd.DataFrame(
        {
            "shop": [f"shop {k}" for k in shop],
            "colour": np.array(["red", "green", "blue"])[colour],
            "size": np.where(is_unknown, np.nan, size),
        }
    )
    return X, np.sin(shop**2) + (colour == 1) + np.where(is_unknown, 2, size)


@pytest.mark.parametrize("kind", [MLPRegressor, MixtureDensityNetwork])
def test_levels_and_gaps_are_learnt(kind):
    X, y = shops(1500)
    model = kind(hidden_layer_sizes=(24,), max_iter=50, random_state=0).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.95
    unseen = X[1000:1020].assign(shop="new")
    assert_allclose(model.predict(unseen).mean(), y[1000:1020].mean(), atol=0.4)


def test_a_large_category_of_noise_is_not_memorised():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "id": rng.integers(500, size=3000)})
    y = X["x"] + rng.normal(size=3000)
    model = MLPRegressor((24,), categorical_features=["id"], random_state=0).fit(X[:1500], y[:1500])
    assert np.mean((model.predict(X[1500:]) - X["x"][1500:]) ** 2) < 0.05


def test_a_gap_that_fit_never_saw_stands_for_an_average():
    X = np.random.default_rng(0).uniform(-2, 2, (600, 2))
    model = MLPRegressor(max_iter=40, random_state=0).fit(X, X[:, 0] ** 2 + X[:, 1])
    assert_allclose(model.predict([[np.nan, -1], [np.nan, 1]]), [1 / 3, 7 / 3], atol=0.25)


def test_a_stream_learns_a_gap_that_comes_late():
    rng = np.random.default_rng(0)
    model = MLPRegressor((16,), learning_rate_init=0.03, random_state=0)
    for batch in range(80):
        x = rng.normal(size=100)
        is_gap = (rng.random(100) < 0.3) & (batch > 5)
        model.partial_fit(np.where(is_gap, np.nan, x)[:, None], np.where(is_gap, 2, x))
    assert_allclose(model.predict([[np.nan], [0]]), [2, 0], atol=0.2)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_the_ensemble_is_one_wide_network(batch_norm):
    X, y = shops(400)
    model = MLPClassifier((20, 7), batch_norm=batch_norm, max_iter=5, random_state=0).fit(X, y > 1)
    assert [coef.shape for coef in model.coefs_] == [(3, 100), (100, 35), (35, 1)]
    X = X.mask(np.eye(400, 3, dtype=bool))
    expected = model.predict_proba(X)[:, 1:]
    module = model.to_torch()
    assert_allclose(module(torch.tensor(model._read_query(X))).detach(), expected, rtol=1e-6)
    scores = model.hidden_features(X) @ model.coefs_[-1] + model.intercepts_[-1]
    assert_allclose(1 / (1 + np.exp(-scores)), expected, rtol=1e-6)


def test_a_warm_start_continues_every_network():
    X, y = shops(400)
    model = MLPRegressor((20, 7), max_iter=5, warm_start=True, random_state=0).fit(X, y)
    expected = model.predict(X)
    model.set_params(learning_rate_init=1e-12).fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-5)


def test_layers_given_for_plain_numbers_mean_one_plain_network():
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = MLPRegressor((5,), max_iter=1).fit(X, X[:, 0])
    assert (model.n_networks_, model.coefs_[0].shape, len(model.embeddings_)) == (1, (3, 5), 0)
    model.set_params(n_networks=2, n_bins=4).fit(X, X[:, 0])
    assert (model.coefs_[0].shape, model.embeddings_.shape) == ((3, 10), (3 * 4 + 3, 10))


def test_a_placeholder_in_most_rows_leaves_the_others_their_detail():
    rng = np.random.default_rng(0)
    x, is_known = rng.normal(size=2000), rng.random(2000) < 0.2
    X, y = np.where(is_known, x, 99999)[:, None], np.sin(2 * x) * is_known
    model = MLPRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.95


def test_one_huge_target_is_clipped_but_a_rare_large_one_is_learnt():
    X = np.random.default_rng(0).normal(size=(600, 2))
    y, model = X @ [2, -1], MLPRegressor((16,), learning_rate_init=0.2, random_state=0)
    with pytest.warns(UserWarning, match=r"y holds \[1000000000.0\]"):
        model.fit(X[:300], np.r_[1e9, y[1:300]])
    assert r2_score(y[300:], model.predict(X[300:])) > 0.95
    assert model.fit(X, np.where(X[:, 0] > 1.7, 1e4, y)).predict([[2.5, 0]]) > 5e3


@pytest.mark.parametrize(("noise", "together"), [(0, 1), (0.1, 0)])
def test_near_copies_share_a_fold_if_they_share_their_target(noise, together):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 6)).repeat(4, axis=0) + 1e-4 * rng.normal(size=(400, 6))
    y = rng.normal(rng.normal(size=(100, 1)).repeat(4, axis=0), noise)
    examples = merge_copies(X, y, np.ones(400))
    shares = withheld_shares(examples, None, 5, rng)[np.argsort(examples.rows)]
    assert_array_equal(shares.sum(axis=1), 1)
    in_one_fold = np.ptp(shares.argmax(axis=1).reshape(100, 4), axis=1) == 0
    assert abs(in_one_fold.mean() - together) < 0.05


def test_a_fixed_decay_means_one_plain_network():
    X, y = shops(60)
    model = MLPRegressor(weight_decay=1e-4, max_iter=1).fit(X, y)
    assert (model.n_networks_, model.coefs_[0].shape) == (1, (3, 192))


def test_a_few_noisy_rows_give_no_certainty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    y = X[:, 0] + rng.normal(size=500) > 0
    model = MLPClassifier(random_state=0).fit(X[:14], y[:14])
    assert np.median(model.predict_proba(X[14:]).max(axis=1)) < 0.99
