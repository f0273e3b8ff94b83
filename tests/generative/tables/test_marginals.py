"""Each column keeps its own distribution and grid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sklearn_ml480._data.frames import Frame
from sklearn_ml480._data.writing import write_table
from sklearn_ml480.generative.tables._marginals import _quantile_function, _to_64_bits
from tests._data.mixed_frames import N
from tests.generative.helpers import quick_wgan


def test_each_column_keeps_its_distribution():
    rng = np.random.default_rng(0)
    n = 5000
    frame = pd.DataFrame(
        {
            "claim": np.where(rng.random(n) < 0.7, 0, rng.lognormal(5, 2, n)),
            "capped": np.minimum(rng.normal(size=n), 1.25),
            "price": rng.gamma(2, 30, n).round(2),
            "tens": 10.0 * rng.poisson(3, n),
            "rare": rng.choice(["x", "y", "z"], n, p=[0.9, 0.095, 0.005]),
        }
    )
    draws = quick_wgan(n_components=2).fit(frame).sample(20_000, random_state=0)
    for name in frame.columns[:4]:
        assert stats.ks_2samp(frame[name], draws[name]).statistic < 0.015
    for name, mass in [("claim", 0), ("capped", 1.25), ("rare", "z")]:
        share = (frame[name] == mass).mean()
        assert (draws[name] == mass).mean() == pytest.approx(share, abs=4 * (share / 2e4) ** 0.5)
    assert draws["claim"].mean() == pytest.approx(frame["claim"].mean(), rel=0.2)
    assert draws["price"].equals(draws["price"].round(2))
    assert set(draws["tens"] % 10) == {0}
    assert not draws["capped"].isin(frame["capped"])[draws["capped"].abs() < 1].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cents", [1, 5, 25, 50])
def test_fractions_stay_on_their_grid(cents, dtype):
    X = (np.random.default_rng(0).integers(-900, 900, (N, 1)) * cents / 100).astype(dtype)
    model = quick_wgan().fit(X)
    draws = model.sample(200, random_state=0)
    assert np.isin(draws, (np.arange(-900, 900) * cents / 100).astype(dtype)).all()
    assert not np.isin(draws, X).all()
    assert model.score(X) == model.score(X.astype(np.float64).round(2))


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_any_float32_is_written_as_it_was_read(values):
    X = np.array(values, dtype=np.float32)[:, None]
    frame = Frame(X)
    widened = [_to_64_bits(column) for column in frame.columns()]
    np.testing.assert_array_equal(write_table(widened, frame.schema()), X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_noise_in_a_constant_column_does_not_count_in_the_score(dtype):
    X = np.column_stack([np.arange(N), np.full(N, 0.3)]).astype(dtype)
    noisy = X.copy()
    noisy[::2, 1] = np.nextafter(X[0, 1], 1)
    model = quick_wgan().fit(noisy)
    assert model.score(X) == pytest.approx(model.score(noisy), abs=1e-4)


@given(seed=st.integers(0, 1000), n=st.integers(30, 3000))
def test_the_quantile_function_smooths_chance_clumps_and_keeps_real_gaps(seed, n):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.normal(size=n) + 20 * (rng.random(n) < 0.4))
    levels, knots = _quantile_function(values, np.ones(n, int), np.zeros(n, bool))
    cdf = np.interp([*values, 5, 15], knots, levels)
    assert np.abs(cdf[:n] - (np.arange(n) + 0.5) / n).max() < 1.36 * n**-0.75 + 4 / n
    assert cdf[-1] - cdf[-2] < np.log(n) / n
    assert n < 300 or len(knots) / 2 < n / 2


@pytest.mark.parametrize(("n_clusters", "size"), [(100, 4), (300, 3), (40, 3)])
def test_the_gaps_between_many_small_clusters_are_not_smoothed_away(n_clusters, size):
    n = n_clusters * size
    values = np.sort(np.arange(n) // size + 0.1 * np.random.default_rng(0).random(n))
    levels, knots = _quantile_function(values, np.ones(n, int), np.zeros(n, bool))
    draws = np.interp(np.linspace(0, 1, 20_000), levels, knots)
    assert np.mean(draws % 1 > 0.1) < 1 / size  # one spacing in each cluster's leads to the next
