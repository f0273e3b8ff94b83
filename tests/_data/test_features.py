"""The reader of raw tables, through the smallest estimator that uses it."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from sklearn_ml480 import HuberMean
from sklearn_ml480._base.estimator import atomic_fit
from sklearn_ml480._data.features import CATEGORICAL_FEATURES, TableReader

NAN = np.nan
DAY = 86400.0


class Coder(TableReader):
    _parameter_constraints = CATEGORICAL_FEATURES

    def __init__(self, categorical_features="from_dtype"):
        self.categorical_features = categorical_features

    @atomic_fit
    def fit(self, X, **options):
        self.coded_ = self._read_table(X, **options)
        return self

    def code(self, X):
        return self._read_query(X)


def frame(cells, **others):
    return pd.DataFrame({"x": cells, **others})


def coded(cells, **parameters):
    table = pl.DataFrame({"x": cells}) if isinstance(cells, pl.Series) else frame(cells)
    return Coder(**parameters).fit(table).coded_[:, 0]


def test_fractional_labels_are_the_same_in_either_precision():
    wide = frame([0, 0.07, 0.19, 0.25])
    for fitted, asked in [(wide, wide.astype("float32")), (wide.astype("float32"), wide)]:
        assert_array_equal(Coder(["x"]).fit(fitted).code(asked)[:, 0], [0, 1, 2, 3])


def test_the_intervals_of_a_cut_are_the_same_labels_as_objects():
    X = frame(pd.cut([np.nan, 1, 5, 9], [0, 3, 6, 10]))
    assert_array_equal(Coder().fit(X).code(X.astype(object))[:, 0], [NAN, 0, 1, 2])


def test_a_numeric_array_is_left_alone():
    X = np.array([[1, NAN], [2, 3]], dtype=np.float32)
    model = Coder().fit(X)
    assert model.coded_ is X
    assert model.is_categorical_ is None
    assert sparse.issparse(Coder().fit(sparse.csr_array(X), accept_sparse=True).coded_)


LABELS = ["b", None, "a", "b"]


@pytest.mark.parametrize(
    "cells",
    [
        LABELS,
        pd.Series(LABELS, dtype=object),
        pd.Series(LABELS, dtype="string"),
        pd.Series(LABELS, dtype=pd.ArrowDtype(pa.string())),
        pd.Categorical(LABELS, ["unused", "b", "a"]),
        pd.Categorical(pd.array([7, None, 3, 7], dtype="Int64")),
        pl.Series(LABELS),
        pl.Series(LABELS, dtype=pl.Categorical),
        pl.Series(["2", None, "1", "2"], dtype=pl.Categorical),
        pl.Series(LABELS, dtype=pl.Enum(["a", "b"])),
    ],
)
def test_categories_are_coded_by_label(cells):
    assert_array_equal(coded(cells), [1, NAN, 0, 1])


def test_an_ordered_category_keeps_its_order():
    cells = ["low", "high", "mid"]
    order = ["low", "mid", "high"]
    assert_array_equal(coded(pd.Categorical(cells, order, ordered=True)), [0, 2, 1])
    assert_array_equal(coded(pl.Series(cells, dtype=pl.Enum(order))), [0, 2, 1])


@pytest.mark.parametrize(
    "cells",
    [
        [True, None, False],
        pd.array([True, None, False], dtype="boolean"),
        pd.Series([1, pd.NA, 0], dtype=object),
        [Decimal(1), None, Decimal(0)],
        ["1.0", None, " 0"],
        pd.Series([1, None, 0], dtype="int8[pyarrow]"),
        pl.Series([True, None, False]),
        pl.Series([Decimal(1), None, Decimal(0)]),
    ],
)
def test_numbers_are_read_however_they_are_held(cells):
    assert_array_equal(coded(cells), [1, NAN, 0])


DATES = [datetime.date(1970, 1, 3), None, datetime.date(1969, 12, 31)]
TIMES = pd.Series(pd.to_datetime(DATES))
WAITS = TIMES - pd.Timestamp(0)


@pytest.mark.parametrize(
    "cells",
    [
        DATES,
        ["1970-01-03", None, "1969-12-31T00:00:00"],
        TIMES.dt.as_unit("s"),
        TIMES.dt.as_unit("ns"),
        TIMES.astype(object),
        TIMES.dt.to_period("D"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("dateutil/Asia/Tokyo").astype(object),
        TIMES.astype("timestamp[ms][pyarrow]"),
        pd.Series(DATES, dtype="date32[pyarrow]"),
        WAITS,
        WAITS.astype(object),
        pl.Series(DATES),
        pl.Series(DATES).cast(pl.Datetime("ns", "UTC")),
        pl.Series(DATES) - datetime.date(1970, 1, 1),
    ],
)
def test_times_are_read_in_seconds(cells):
    assert_array_equal(coded(cells), [2 * DAY, NAN, -DAY])


def test_a_time_of_day_is_read_in_seconds():
    cells = [datetime.time(1, 0, 30), None]
    assert_array_equal(coded(cells), [3630, NAN])
    assert_array_equal(coded(pl.Series(cells)), [3630, NAN])


def test_a_time_has_one_value_in_every_unit():
    times = pd.Series(pd.to_datetime(["2024-05-06 07:08:09.123"]))
    assert len({coded(times.dt.as_unit(unit))[0] for unit in ("ms", "us", "ns")}) == 1


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        ([1.0, 2.0], ["1", "?"], r"'x' holds '\?'.*held numbers"),
        ([1.0, 2.0], TIMES, "'x' holds times, but it held numbers"),
        (TIMES, [1, 2], "'x' holds numbers, but it held times"),
        (TIMES, WAITS, "'x' holds durations, but it held times"),
        (TIMES, TIMES.dt.tz_localize("UTC"), "'x' holds zoned times, but it held times"),
        (["Private", "State"], [" Private"], r"'x' .*\[' Private'\].*\['Private'\]"),
        (pd.Categorical([1, 2]), ["1", "2"], r"'x' .*\['1', '2'\].*\[1, 2\]"),
        (["F", "M"] * 2, ["female", "male"] * 15, r"'x' .*30 of 30.*'female'.*'F'"),
        (["a", "b"] * 2, [0, 1] * 15, "'x' has labels that fit never saw"),
        (TIMES, ["inf"], "'x' holds numbers"),
    ],
)
def test_a_mistyped_or_misspelt_column_is_named(fitted, later, message):
    model = Coder().fit(frame(fitted))
    with pytest.raises(ValueError, match=message):
        model.code(frame(later))


@pytest.mark.parametrize(("fitted", "later"), [(["a", "b"], [1]), ([1, 2], ["one"])])
def test_one_row_shows_that_labels_have_changed_their_type(fitted, later):
    with pytest.raises(ValueError, match="'x' has labels that fit never saw in 1 of 1"):
        Coder(["x"]).fit(frame(fitted)).code(frame(later))


def test_a_row_of_zeros_can_probe_a_model():
    assert np.isnan(Coder().fit(frame(["a", "b"])).code(frame([0.0]))).all()


def test_one_misspelt_label_is_refused_if_many_rows_have_it():
    model = Coder().fit(frame(["Oslo", "Rome"]))
    with pytest.raises(ValueError, match=r"30 of 101 rows: it holds \['oslo'\].*\['Oslo'\]"):
        model.code(frame(["oslo"] * 30 + ["Rome"] * 70 + ["Bern"]))
    assert np.isnan(model.code(frame(["oslo"] + ["Rome"] * 99))).sum() == 1


def test_digits_joined_by_underscores_are_labels():
    assert_array_equal(coded(["1_11", "11_1"]), [1, 0])


@pytest.mark.parametrize(
    "cells",
    [pl.Series([[1], [2, 3]]), pl.Series([{"a": 1, "b": 2}] * 2), pl.Series(np.eye(2))],
    ids=["list", "struct", "array"],
)
def test_a_nested_column_is_named(cells):
    with pytest.raises(TypeError, match="'x' holds values of dtype"):
        coded(cells)


def test_integers_wider_than_numpys_are_numbers():
    X = pl.DataFrame({"x": pl.Series([2**70, None], dtype=pl.Int128), "label": ["a", "b"]})
    assert_array_equal(Coder().fit(X).coded_[:, 0], [2.0**70, NAN])


def test_unseen_and_missing_cells_are_nan():
    model = Coder().fit(frame(["a", "b"], number=[1, 2], time=TIMES[[0, 2]].to_numpy()))
    later = frame(["new", "b"], number=[None, None], time=[pd.NA, pd.NA])
    assert_array_equal(model.code(later), [[NAN, NAN, NAN], [1, NAN, NAN]])


def test_a_column_of_mostly_single_labels_may_have_mostly_unseen_ones():
    model = Coder().fit(frame([f"u{k}" for k in range(80)] + ["common"] * 20))
    assert np.isnan(model.code(frame([f"v{k}" for k in range(100)]))).all()


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        ([*map(str, range(20, 60)), "?"], "?"),
        ([*range(20, 60), *["?"] * 30], "?"),
        (["0", "1"] * 20 + [""], ""),
        (["1,5", "2", "3,25"], "1,5"),
        (["$1,200", "$15"], "$1,200"),
        (["31/01/2024", "01/02/2024"], "31/01/2024"),
        (["2024-01-31"] * 20 + ["unknown"], "unknown"),
        (["2024-01-31", "2024-02-31"], "2024-02-31"),
        ([datetime.date(2024, 1, 1), "?"], "?"),
    ],
)
def test_text_that_is_nearly_numbers_or_dates_is_refused(cells, odd):
    with pytest.raises(ValueError, match="Column 'x'") as raised:
        coded(cells)
    assert repr(odd) in str(raised.value)


@pytest.mark.parametrize("listed", [["x"], [0], [-2], [True, False]])
def test_a_listed_column_is_a_category(listed):
    model = Coder(listed).fit(frame(["10", "?", "9"], other=pd.Categorical([5, 6, 7])))
    assert_array_equal(model.coded_, [[0, 5], [2, 6], [1, 7]])
    assert_array_equal(model.is_categorical_, [True, False])


def test_codes_in_an_array_can_be_listed():
    model = Coder([0]).fit(np.array([[30, 1], [10, 2]]))
    assert_array_equal(model.code([[10.0, 5], [20, 6], [30, 7]]), [[0, 5], [NAN, 6], [1, 7]])


def test_an_identifier_is_ignored_and_never_stored():
    X = frame(np.arange(40), mail=[f"person{k}@example.org" for k in range(40)], empty=None)
    with pytest.warns(UserWarning, match=r"ignores the columns \['mail'\]"):
        model = Coder().fit(X)
    assert b"example.org" not in pickle.dumps(vars(model))
    assert not model.code(X.assign(mail="other", empty=3.0))[:, 1:].any()
    assert Coder(["mail"]).fit(X)._n_levels.tolist() == [0, 40, 0]


def test_an_empty_column_of_an_array_is_ignored():
    model = Coder().fit([[1, NAN], [2, NAN]])
    assert_array_equal(model.code(np.array([[3.0, 4.0]])), [[3, 0]])


def test_rare_labels_share_the_last_code():
    cells = [f"rare{k}" for k in range(1000)] * 2 + ["usual"] * 3
    model = Coder().fit(frame(cells))
    assert model._n_levels.tolist() == [255]
    assert_array_equal(model.code(frame(["usual", "rare999", "new"]))[:, 0], [253, 254, NAN])


def test_rows_without_weight_teach_nothing():
    model = Coder().fit(frame(["a", "b", "c"], n=[5, NAN, NAN]), sample_weight=[0, 1, 2])
    assert_array_equal(model.coded_, [[NAN, 0], [0, 0], [1, 0]])


def test_a_stream_keeps_declared_labels_and_columns_that_are_still_empty():
    first = frame(pd.Categorical(["b"], ["b", "a"]), later=NAN)
    model = Coder().fit(first, streaming=True)
    assert_array_equal(model.code(frame(["a"], later=[2.0])), [[0, 2]])


def test_an_estimator_of_numbers_names_the_column_of_text():
    with pytest.raises(ValueError, match=r"'city' holds 'Oslo'.*OneHotEncoder"):
        HuberMean().fit(frame([0.5, 0.1], city=["Oslo", "Rome"]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "c ", "é", None]), max_size=12), st.randoms())
def test_codes_depend_on_neither_row_order_nor_library(cells, random):
    cells = ["a", *cells]
    order = random.sample(range(len(cells)), len(cells))
    assert_array_equal(coded(cells)[order], coded(pl.Series([cells[k] for k in order])))
