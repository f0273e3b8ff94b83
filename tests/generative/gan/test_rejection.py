"""Rejection by critics, on proposals whose fault is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial import KDTree

from sklearn_ml480 import GANSampler, PotentialGAN, WGANSampler
from sklearn_ml480.generative.gan._rejection import Settings, draw_with_rejection, fit_rejection
from sklearn_ml480.generative.tables._codec import CodedRows
from tests.generative.helpers import normal, quick_wgan


def coins(agreement, n, rng):
    """Return two fair coins that agree this often, a number that is noise, and one class."""
    first = rng.integers(2, size=n)
    codes = np.column_stack([first, first ^ (rng.random(n) > agreement)])
    return CodedRows(rng.normal(size=(n, 1)), codes.astype(np.int16))


def rule_for(agreement, rng):
    def rows(agreement, n):
        return coins(agreement, n, rng).with_code(np.zeros(n))

    real, held = rows(agreement, 10_000), rows(agreement, 5000)
    return fit_rejection(real, held, lambda n: rows(0.5, n), rng, lambda: None)


def test_kept_draws_have_the_real_rows_distribution():
    rng = np.random.default_rng(0)
    rule, proposed = rule_for(0.8, rng), []

    def propose(labels, rng):
        proposed.append(len(labels))
        return coins(0.5, len(labels), rng)

    draws = draw_with_rejection(rule, propose, np.zeros(40_000, np.intp), rng)
    assert np.mean(draws.codes[:, 0] == draws.codes[:, 1]) == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(draws.codes.mean(axis=0), 0.5, atol=0.01)
    assert stats.kstest(draws.numbers[:, 0], "norm").statistic < 0.012
    assert len(np.unique(draws.numbers)) == 40_000
    assert sum(proposed) / 40_000 == pytest.approx(1 / Settings.keep_rate, rel=0.15)


def test_perfect_draws_get_no_critic():
    assert rule_for(0.5, np.random.default_rng(0)) is None


def test_drawing_ends_even_if_nothing_is_kept():
    rng = np.random.default_rng(0)
    rule = rule_for(0.8, rng)
    rule["offsets"][-1] -= 100
    draws = draw_with_rejection(rule, lambda y, rng: coins(0.5, len(y), rng), np.zeros(3, int), rng)
    assert draws.n_rows == 3


def chequers(n, seed=0):
    """Return uncorrelated columns whose signs multiply to a category, and a column with gaps."""
    x, y, noise = normal(n, 3, seed).T
    gappy = np.where(np.abs(x) > 1, np.nan, noise)
    return pd.DataFrame({"x": x, "y": y, "sign": np.where(x * y > 0, "+", "-"), "gappy": gappy})


def consistency(rows):
    return np.mean((rows["x"] * rows["y"] > 0) == (rows["sign"] == "+"))


@pytest.mark.parametrize("kind", [WGANSampler, GANSampler, PotentialGAN])
def test_rejection_is_on_by_default_and_mends_a_poor_generator(kind):
    X = chequers(2000)
    model = kind(hidden_layer_sizes=8, n_components=1, max_iter=1, random_state=0).fit(X)
    draws = model.sample(5000, 0)
    assert model.n_rejection_critics_ > 0
    assert consistency(draws) > 0.9
    assert stats.ks_2samp(draws["x"], X["x"]).statistic < 0.03
    assert draws["gappy"].isna().mean() == pytest.approx(X["gappy"].isna().mean(), abs=0.025)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).sample(5000, 0), draws)
    assert model.set_params(rejection=False).fit(X).n_rejection_critics_ == 0
    assert consistency(model.sample(5000, 0)) < 0.6


def test_classes_keep_their_shares_and_their_own_rows():
    X = chequers(2000)
    y = X.pop("sign").where(np.arange(2000) > 0, "rare")
    model = quick_wgan(conditional=True, n_components=1, validation_fraction=0).fit(X, y)
    assert model.n_rejection_critics_ > 0
    draws, labels = model.sample(5000, 0, return_y=True)
    assert np.mean(labels == "+") == pytest.approx(np.mean(y == "+"), abs=0.025)
    assert consistency(draws.assign(sign=labels)) > 0.9
    assert len(model.sample(5, 0, y="rare")) == 5


def test_draws_are_no_nearer_to_training_rows_than_fresh_rows_are():
    X, fresh = (chequers(n, seed=n) for n in (1000, 5000))
    draws = quick_wgan(n_components=1).fit(X).sample(5000, 0)
    tree = KDTree(X[["x", "y"]])
    from_draws, from_fresh = (tree.query(rows[["x", "y"]])[0] for rows in (draws, fresh))
    assert np.mean(from_draws < np.quantile(from_fresh, 0.05)) < 0.065
