"""Tables come out of a sampler as they went in."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from scipy import sparse

from tests._data.mixed_frames import N, pandas_frame, polars_frame
from tests.generative.helpers import quick_wgan


def test_a_pandas_frame_keeps_its_dtypes_values_and_gaps_when_saved():
    frame = pandas_frame()
    saved = skops.io.dumps(quick_wgan().fit(frame))
    assert skops.io.get_untrusted_types(data=saved) == ["sklearn_ml480.WGANSampler"]
    model = skops.io.loads(saved, trusted=["sklearn_ml480.WGANSampler"])
    assert b"pandas.core" not in pickle.dumps(model)
    draws = model.sample(3000, random_state=0)
    pd.testing.assert_series_equal(draws.dtypes, frame.dtypes)
    np.testing.assert_allclose(draws.isna().mean(), frame.isna().mean(), atol=0.04)
    for name, categorical in zip(frame, model.is_categorical_, strict=True):
        if categorical:
            assert set(draws[name].dropna()) == set(frame[name].dropna())
        else:
            assert draws[name].dropna().between(frame[name].min(), frame[name].max()).all()
    assert (draws["day"].dropna().dt.hour == 0).all()
    assert draws["huge"].nunique() > 30
    assert np.isfinite(model.score(frame))
    assert np.isfinite(model.critic(frame)).all()


def test_polars_and_arrow_keep_their_schema():
    frame = polars_frame()
    draws = quick_wgan().fit(frame).sample(500, random_state=0)
    assert draws.schema == frame.schema
    assert 50 < draws["date"].null_count() < 150
    table = pa.table(
        {"n": [1, None, 3] * 9, "s": ["a", "b", None] * 9, "d": [dt.date(2024, 1, 1)] * 27}
    )
    assert quick_wgan().fit(table).sample(5).schema == table.schema


def test_lists_and_object_arrays_keep_numbers_apart_from_text():
    rows = [[k / 7, "ab"[k % 2]] for k in range(N)]
    for X in (rows, np.array([*rows, [pd.NA, None]], dtype=object)):
        model = quick_wgan().fit(X)
        assert model.is_categorical_.tolist() == [False, True]
        assert {type(value) for value in model.sample(20, random_state=0)[:, 0]} == {float}


def test_gaps_keep_their_cause_and_do_not_weaken_correlations():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    X = np.column_stack([x, x + 0.3 * rng.normal(size=1000), rng.normal(size=1000)])
    X[rng.random(1000) < 0.4, 1] = np.nan
    draws = pd.DataFrame(quick_wgan(n_components=1).fit(X).sample(3000, random_state=0))
    assert draws.corr().loc[0, 1] == pytest.approx(0.958, abs=0.02)
    X[x > 0.5, 2] = np.nan
    draws = pd.DataFrame(quick_wgan().fit(X).sample(3000, random_state=0))
    assert (draws[2].isna() == (draws[0] > 0.5)).mean() > 0.88


@pytest.mark.parametrize("features", [["zip"], [1], [-1], [False, True]], ids=str)
def test_numbers_can_be_declared_labels(features):
    frame = pd.DataFrame({"x": np.arange(N) / 7, "zip": np.arange(N) ** 2})
    assert not quick_wgan().fit(frame).sample(200, 0)["zip"].isin(frame["zip"]).all()
    model = quick_wgan(categorical_features=features).fit(frame)
    assert model.sample(200, 0)["zip"].isin(frame["zip"]).all()


@pytest.mark.parametrize(
    ("X", "options", "error", "message"),
    [
        (pd.DataFrame({"id": map(str, range(1001))}), {}, ValueError, "is an identifier"),
        (
            pd.DataFrame({"a": map(hex, range(1001))}),
            {"identifiers": None},
            ValueError,
            "'a' has 1001 categories",
        ),
        (np.eye(2, 5000), {}, ValueError, "5000 columns"),
        (np.eye(9, 2000), {"n_components": 100}, ValueError, "GiB"),
        (pd.DataFrame({"a": [1, np.inf]}), {}, ValueError, "'a' contains infinity"),
        (pd.DataFrame({"a": [[1], [2]]}), {}, TypeError, "'a' holds a list"),
        (pd.DataFrame({"a": [2**63 - 1]}), {}, ValueError, "'a' has integers beyond"),
        (pd.DataFrame({"a": []}), {}, ValueError, "at least one row"),
        (pl.DataFrame({"a": [[1], [2]]}), {}, TypeError, "'a' holds values of dtype List"),
        (pl.LazyFrame({"a": [1]}), {}, TypeError, "LazyFrame"),
        (sparse.eye_array(3), {}, TypeError, "Sparse"),
        (pd.DataFrame({"a": pd.arrays.SparseArray([0, 1])}), {}, TypeError, "'a' is sparse"),
        (np.eye(3), {"categorical_features": ["b"]}, ValueError, "'b', which is not a column"),
        (np.eye(3), {"categorical_features": [True]}, ValueError, "mask of length 1"),
    ],
)
def test_bad_tables_are_refused_by_name(X, options, error, message):
    with pytest.raises(error, match=message):
        quick_wgan(**options).fit(X)


def test_columns_that_changed_kind_or_place_are_refused():
    days = pd.date_range("2020", periods=N)
    frame = pd.DataFrame({0: days, 1: np.arange(N), 2: ["1", "2"] * 30, 3: [1, 2] * 30})
    model = quick_wgan(categorical_features=[3]).fit(frame)
    for changed, message in [
        (frame.astype({0: "int64"}), "0 held times"),
        (frame.astype({1: "datetime64[s]"}), "1 did not hold times"),
        (frame.astype({2: int}), "2 held text"),
        (frame.astype({3: str}), "3 held numbers"),
        (frame[[0, 3, 2, 1]], "same order"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.score(changed)


def test_gaps_in_labels_and_targets():
    X = np.random.default_rng(0).normal(size=(N, 3))
    with pytest.raises(ValueError, match="y has missing labels"):
        quick_wgan(conditional=True).fit(X, pd.Series(["a", "b", None] * 20))
    X[1:, 2] = np.nan
    model = quick_wgan().fit(X)
    with pytest.raises(ValueError, match="target 2 is missing"):
        model.report(X[:40], X[40:], target=2)
    assert np.isfinite(model.report(X[1:40], X[40:], target=0).real_score)


def test_a_mask_of_categorical_features_is_matched_by_label():
    frame = pd.DataFrame({"a": np.arange(N) % 3, "b": np.arange(N)})
    model = quick_wgan(categorical_features=pd.Series({"b": False, "a": True})).fit(frame)
    assert model.is_categorical_.tolist() == [True, False]
