"""Constant columns, far outliers and placeholders, in every density network."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sklearn_ml480 import VAE, EnergyDensity, FlowDensity, FlowNoveltyDetector, PotentialFlow
from sklearn_ml480._data.compression import OutlierCompression, outlier_knots
from tests.generative.helpers import normal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DENSITIES = [FlowDensity, PotentialFlow, VAE, EnergyDensity]


def quick(kind):
    return kind(hidden_layer_sizes=(8,), max_iter=2, random_state=0)


@pytest.mark.parametrize("kind", DENSITIES)
def test_a_constant_column_is_drawn_as_it_is_and_costs_no_likelihood(kind):
    rounded = np.where(np.arange(200) % 2, 0.3, 0.1 + 0.2)
    X = np.column_stack([normal(200, 1), np.full(200, 0.001), rounded, np.full(200, -7.0)])
    model = quick(kind).fit(X)
    np.testing.assert_allclose(model.sample(50, random_state=0)[:, 1:], X[:50, 1:], rtol=1e-14)
    assert model.score(X) == pytest.approx(stats.norm.logpdf(X[:, 0]).mean(), abs=2)
    assert model.score(X + np.array([0, 0.1, 0, 0])) < model.score(X) - 10


@pytest.mark.parametrize("kind", [*DENSITIES, FlowNoveltyDetector])
@pytest.mark.parametrize(("n_spoilt", "value"), [(1, 1e12), (90, -99_999)])
def test_a_huge_cell_or_a_placeholder_does_not_set_the_scale(kind, n_spoilt, value):
    X, new = normal(300, 2), normal(300, 2, 1)
    X[:n_spoilt, 0] = value
    # With the scale of the whole column, this would be 10 nats or more below the truth.
    assert quick(kind).fit(X).score(new) > stats.norm.logpdf(new).sum(axis=1).mean() - 2.5


@pytest.mark.parametrize("far", [[-999], [1e90], [-1e7, -999, 500, 501, 1e20]])
def test_shortened_gaps_leave_the_inliers_and_can_be_undone(far):
    X = np.append(normal(50, 1), far)[:, None]
    compression = OutlierCompression([outlier_knots(X[:, 0])])
    closed, log_determinant = compression.forward(X)
    np.testing.assert_allclose(closed[:50], X[:50], atol=1e-12)
    np.testing.assert_allclose(log_determinant[:50], 0, atol=1e-12)
    np.testing.assert_allclose(compression.inverse(closed), X)
    assert np.ptp(closed) < 4 * np.ptp(X[:50])


def test_a_density_with_a_shortened_gap_integrates_to_one():
    X = normal(200, 1)
    X[:40] -= 999
    edges = np.unique(
        np.r_[np.arange(-1100, 100, 0.5), np.arange(-20, 20, 0.01), np.arange(-1019, -979, 0.01)]
    )
    for kind in (PotentialFlow, EnergyDensity):
        density = np.exp(quick(kind).fit(X).score_samples((edges[1:] + edges[:-1])[:, None] / 2))
        assert density @ np.diff(edges) == pytest.approx(1, abs=0.03)


def test_a_vaes_codes_are_matched_by_label():
    model = quick(VAE).fit(normal(30, 2))
    codes = pd.DataFrame(normal(5, 2), columns=model.get_feature_names_out())
    reordered = model.inverse_transform(codes.iloc[:, ::-1])
    np.testing.assert_array_equal(reordered, model.inverse_transform(codes))
