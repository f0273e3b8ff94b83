"""The mixture behind a generator's noise, against distributions that are known."""

import numpy as np
import pytest
from scipy import stats

from sklearn_ml480.generative.gan._mixture import _truncated_normal, fit_class_mixtures
from sklearn_ml480.generative.tables._codec import Ranks
from tests.generative.helpers import normal


def fit(low, high, choices=None, n_labels=(), classes=None, n_components=1):
    choices = np.empty((len(low), 0), np.int16) if choices is None else choices
    classes = np.zeros(len(low), np.intp) if classes is None else classes
    ranks = Ranks(*(stats.norm.cdf(z).clip(1e-7, 1 - 1e-7) for z in (low, high)), choices)
    rng = np.random.default_rng(0)
    return fit_class_mixtures(ranks, list(n_labels), classes, n_components, rng, lambda n: None)


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (-np.inf, -3), (9, 10)])
def test_truncated_normal_against_scipy(low, high):
    draws = _truncated_normal(np.full(3000, low), np.full(3000, high), np.random.default_rng(0))
    assert stats.kstest(draws, stats.truncnorm(low, high).cdf).pvalue > 0.01


@pytest.mark.parametrize("hidden", ["tied", "missing"])
def test_ties_and_gaps_do_not_weaken_a_correlation(hidden):
    z = normal(4000, 2) @ np.linalg.cholesky([[1, 0.9], [0.9, 1]]).T
    low, high = z.copy(), z.copy()
    rows = z[:, 1] < 0.5 if hidden == "tied" else np.arange(4000) % 2 == 0
    low[rows, 1], high[rows, 1] = -np.inf, 0.5 if hidden == "tied" else np.inf
    (mixture,), scores = fit(low, high)
    covariance = mixture.factors[0] @ mixture.factors[0].T
    np.testing.assert_allclose(covariance, [[1, 0.9], [0.9, 1]], atol=0.08)
    assert ((low - 1e-6 <= scores) & (scores <= high + 1e-6)).all()


def test_the_effects_and_shares_of_categories_are_found():
    rng = np.random.default_rng(0)
    codes, classes = rng.choice(3, (3000, 1), p=[0.6, 0.3, 0.1]), np.arange(3000) % 2
    codes[(classes == 1) & (codes[:, 0] == 0)] = 1
    z = 0.3 * normal(3000, 1) + np.array([-1, 0, 1.5])[codes]
    (first, second), _ = fit(z, z, codes, [3], classes)
    np.testing.assert_allclose((first.means + first.effects)[:, 0], [-1, 0, 1.5], atol=0.06)
    np.testing.assert_allclose(np.exp(first.logits[0]), [0.6, 0.3, 0.1], atol=0.03)
    np.testing.assert_allclose(np.exp(second.logits[0]), [0, 0.9, 0.1], atol=0.03)
    assert first.factors[0, 0, 0] == pytest.approx(0.3, abs=0.02)


def test_no_component_collapses_onto_a_row():
    z = normal(20, 3)
    (mixture,), _ = fit(z, z, n_components=10)
    assert np.linalg.svd(mixture.factors, compute_uv=False).min() > 0.1
