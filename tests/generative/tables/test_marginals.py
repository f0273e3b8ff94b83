"""Each column keeps its own distribution and grid."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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


@pytest.mark.parametrize(
    ("step", "odd"),
    [(100, -999), (100, 9_999_999), (0.5, -99.9), (1, 54.321987654321), (0.1, -1.25)],
)
def test_a_common_value_off_the_grid_does_not_hide_it(step, odd):
    rng = np.random.default_rng(0)
    ticks = np.rint(rng.lognormal(5, 0.8, 600))
    X = np.where(rng.random(600) < 0.1, odd, (ticks * step).round(1))[:, None]
    model = quick_wgan(identifiers=None).fit(X)
    draws = model.sample(5000, random_state=0)
    assert (draws == odd).mean() == pytest.approx((odd == X).mean(), abs=0.02)
    grid = (np.arange(ticks.min(), ticks.max() + 1) * step).round(1)
    assert np.isin(draws[draws != odd], grid).all()
    assert not np.isin(draws, X).all()
    assert not model.report(X, X, draws=draws).off_grid


def test_nothing_is_drawn_between_a_placeholder_and_the_measurements():
    rng = np.random.default_rng(0)
    measured = rng.normal(20, 3, 200)
    X = np.r_[measured, [-999] * 20, [999] * 20][:, None]
    draws = quick_wgan().fit(X).sample(20_000, random_state=0)
    others = draws[np.abs(draws) != 999]
    assert measured.min() <= others.min() < others.max() <= measured.max()


def test_ordered_columns_keep_the_placeholder_that_they_share():
    rng = np.random.default_rng(0)
    low = 100 * rng.integers(50, 900, 1500)
    frame = pd.DataFrame({"low": low, "high": low + 100 * rng.integers(1, 40, 1500)})
    frame[:150] = -999
    draws = quick_wgan(identifiers=None).fit(frame).sample(4000, random_state=0)
    assert (draws["high"] >= draws["low"]).all()
    assert ((draws % 100 == 0) & (draws >= low.min()) | (draws == -999)).all(axis=None)
    assert (draws["high"] == -999).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("library", ["objects", "arrow", "polars"])
def test_decimals_are_drawn_as_their_numbers_would_be(library):
    rng = np.random.default_rng(0)
    cents, units = rng.integers(100, 9000, N).tolist(), rng.integers(1, 9, N).tolist()
    cells = {"price": [Decimal(c).scaleb(-2) for c in cents], "units": list(map(Decimal, units))}
    cells["price"][0] = None
    frame = {
        "objects": pd.DataFrame(cells),
        "arrow": pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.DataFrame(cells),
    }[library]
    numbers = pd.DataFrame({"price": [np.nan] + [c / 100 for c in cents[1:]], "units": units})
    model = quick_wgan().fit(frame)
    draws = model.sample(300, random_state=0)
    assert list(draws.dtypes) == list(frame.dtypes)
    assert all(isinstance(cell, Decimal) for cell in draws["units"].to_list())
    for name, expected in quick_wgan().fit(numbers).sample(300, random_state=0).items():
        drawn = [np.nan if pd.isna(cell) else float(cell) for cell in draws[name].to_list()]
        np.testing.assert_array_equal(drawn, expected)
    given = model.sample(5, random_state=0, conditions={"units": Decimal(3)})
    assert given["units"].to_list() == [Decimal(3)] * 5


def test_decimal_identifiers_are_replaced():
    rng = np.random.default_rng(0)
    keys = [Decimal(10**17 + int(key)) for key in rng.choice(10**9, N, replace=False)]
    frame = pd.DataFrame({"account_id": keys, "age": rng.integers(20, 70, N)})
    with pytest.warns(UserWarning, match="account_id.*identifiers"):
        model = quick_wgan().fit(frame)
    drawn = model.sample(100, random_state=0)["account_id"]
    assert set(map(type, drawn)) == {Decimal}
    assert set(drawn).isdisjoint(keys)
    assert model.report(frame, frame, draws=frame).leaked_identifiers
