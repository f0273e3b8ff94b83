"""HuberMean."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import median_abs_deviation

from sklearn_ml480 import HuberMean
from sklearn_ml480.privacy import influence_function

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("share", "k"), [(0.01, 1.945), (0.05, 1.399), (0.1, 1.140), (0.5, 0.436)])
def test_the_threshold_is_hubers(share, k):
    assert HuberMean(share).fit([[0]]).threshold_ == pytest.approx(k, abs=1e-3)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-99, 99), st.integers(1, 4)), min_size=1, max_size=12))
def test_the_location_solves_its_equation_on_repeated_rows(pairs):
    x, counts = np.array(pairs).T
    model, repeated = HuberMean().fit(x[:, None], sample_weight=counts), x.repeat(counts)
    assert model.scale_[0] == pytest.approx(median_abs_deviation(repeated, scale="normal"))
    limit = model.threshold_ * model.scale_[0]
    assert abs((repeated - model.location_[0]).clip(-limit, limit).sum()) < 1e-9
    assert limit > 0 or model.location_[0] == np.median(repeated)


def test_it_runs_from_the_mean_to_the_median():
    x = np.random.default_rng(0).exponential(size=(101, 2))
    assert_allclose(HuberMean(1e-100).fit(x).location_, x.mean(axis=0))
    assert_allclose(HuberMean(1 - 1e-9).fit(x).location_, np.median(x, axis=0), atol=1e-8)
    assert_allclose(
        HuberMean().fit(x + 1.7e9).location_ - 1.7e9, HuberMean().fit(x).location_, 1e-6
    )


def test_its_influence_is_bounded():
    x = np.random.default_rng(0).normal(size=(200, 1))
    model = HuberMean(scale=1).fit(x)
    inside = (np.abs(x - model.location_) < model.threshold_).mean()

    def location(rows, weights):
        return HuberMean(scale=1).fit(rows, sample_weight=weights).location_[0]

    influence = influence_function(location, x, [[-1e12], [10], [1e12]], step=1e-6)
    assert_allclose(influence, np.array([-1, 1, 1]) * model.threshold_ / inside, rtol=1e-4)


def test_a_gap_is_left_out_of_its_column():
    X = np.random.default_rng(0).standard_t(2, size=(50, 2))
    gappy = np.where(np.arange(50)[:, None] < [0, 20], np.nan, X)
    expected = [HuberMean().fit(column).location_[0] for column in (X[:, :1], X[20:, 1:])]
    model = HuberMean().fit(gappy)
    assert_allclose(model.location_, expected)
    assert model.score(gappy) == pytest.approx(-np.nanmean(np.abs(gappy - expected)))
    with pytest.raises(ValueError, match="Column 1 has no value"):
        HuberMean().fit(gappy[:20])
