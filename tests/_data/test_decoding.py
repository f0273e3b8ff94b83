"""A table that is read and decoded comes back as it went in."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sklearn_ml480._base.estimator import atomic_fit
from sklearn_ml480._data.decoding import TableWriter
from sklearn_ml480._data.features import CATEGORICAL_FEATURES
from tests._data.mixed_frames import N, pandas_frame, polars_frame

pytestmark = pytest.mark.filterwarnings("ignore:Writer ignores")

TIMES = pd.Series(pd.to_datetime(["2024-01-31 10:30:00.25", None, "1960-07-01 00:00:00.00"]))
PRICES = [Decimal("1.50"), None, Decimal("-20.25")]
DATES = [dt.date(2024, 1, 31), None, dt.date(1960, 7, 1)]
CLOCKS = [dt.time(10, 30), None, dt.time(0, 0, 1)]
TOKYO = TIMES.dt.tz_localize("dateutil/Asia/Tokyo")


class Writer(TableWriter):
    _parameter_constraints = CATEGORICAL_FEATURES

    def __init__(self, categorical_features="from_dtype"):
        self.categorical_features = categorical_features

    @atomic_fit
    def fit(self, X, y=None):
        self._read_table(X)
        return self

    def rebuild(self, X):
        return self.fit(X)._write_table(self._read_query(X), np.random.default_rng(0))


def test_every_dtype_comes_back():
    X = pandas_frame().drop(columns=["huge", "mixed"])
    pd.testing.assert_frame_equal(Writer().rebuild(X), X)
    assert Writer().rebuild(polars_frame()).equals(polars_frame())


@pytest.mark.parametrize("listed", ["from_dtype", ["x"]])
@pytest.mark.parametrize(
    "series",
    [
        pd.Series(DATES),
        pd.Series(CLOCKS),
        pd.Series(PRICES),
        pd.Series(DATES, dtype="date32[pyarrow]"),
        pd.Series(PRICES, dtype=pd.ArrowDtype(pa.decimal128(6, 2))),
        pd.Series(PRICES, dtype="category"),
        pd.Series(["1", None, "2.5"]),
        pd.Series(["2024-01-31", None, "1960-07-01"]),
        TIMES.dt.as_unit("ns"),
        TIMES.dt.to_period("M"),
        TIMES.astype("category"),
        TIMES.astype("timestamp[ms][pyarrow]"),
        TIMES.dt.tz_localize(dt.timezone(dt.timedelta(hours=-2), "ship")),
        TOKYO,
        TOKYO.dropna().astype(object).reset_index(drop=True),
    ],
    ids=lambda series: str(series.dtype),
)
def test_times_decimals_and_text_come_back_from_pandas(series, listed):
    X = series.to_frame("x")
    pd.testing.assert_frame_equal(Writer(listed).rebuild(X), X)


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_times_and_decimals_come_back_from_arrow(convert):
    X = convert({"date": DATES, "clock": CLOCKS, "price": PRICES, "text": ["a", None, "b"]})
    assert pl.DataFrame(Writer().rebuild(X)).equals(pl.DataFrame(X))


@pytest.mark.parametrize(
    "X",
    [
        np.array([["a", "1.5"], ["b", "2"]]),
        np.array([["a", 1.5, DATES[0]], ["b", 2.5, DATES[2]]], dtype=object),
        np.array([["2024-01"], ["NaT"]], dtype="M8[M]"),
    ],
)
def test_arrays_come_back(X):
    np.testing.assert_array_equal(Writer().rebuild(X), X, strict=True)


@pytest.mark.parametrize(
    ("unit", "codes"),
    [
        ("ns", [pd.Timestamp.min, pd.Timestamp.max]),
        ("us", [dt.datetime.min, dt.datetime(9999, 12, 31, 23, 59, 59, 997000), dt.datetime.max]),
    ],
)
def test_the_first_and_last_times_of_a_type_come_back_exactly(unit, codes):
    X = pd.DataFrame({"when": pd.Series([dt.datetime(2020, 1, 1), *codes], dtype=f"M8[{unit}]")})
    pd.testing.assert_frame_equal(Writer().rebuild(X), X)


def test_new_values_are_rounded_to_their_dtype_which_widens_for_gaps():
    writer = Writer().fit(
        pd.DataFrame({"n": np.uint8([1, 2]), "b": [True, False], "d": DATES[::2]})
    )
    X = writer._write_table(np.array([[1.6, 0.7, 86000], [-3, 0.2, 1e30], [np.nan] * 3]), None)
    assert X.dtypes.astype(str).tolist() == ["UInt8", "boolean", "object"]
    assert X.iloc[0].tolist() == [2, True, dt.date(1970, 1, 2)]
    assert X.iloc[1].tolist() == [0, False, dt.date(9999, 12, 30)]
    assert X.iloc[2].isna().all()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_identifiers_are_missing_and_not_stored(convert, dtype):
    mails = pd.Series([f"{k}@example.org" for k in range(N)], dtype=dtype)
    X = pd.DataFrame({"mail": mails, "n": range(N), "kind": pd.Categorical(["a"] * N)})
    writer = Writer()
    assert pl.DataFrame(writer.rebuild(convert(X)))["mail"].is_null().all()
    assert b"example.org" not in pickle.dumps(writer)


def test_a_pooled_code_is_drawn_among_its_labels_by_their_frequency():
    writer = Writer()
    writer._max_levels = 2
    X = pd.DataFrame({"x": ["a"] * 6000 + ["b"] * 1000 + ["c"] * 3000})
    shares = writer.rebuild(X)["x"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares, [0.6, 0.1, 0.3], atol=0.01)
    assert writer._write_table(np.ones((1, 1)), None)["x"].tolist() == ["c"]
