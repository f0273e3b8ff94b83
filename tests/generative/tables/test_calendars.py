"""Dates stay on their calendar, and in the form in which they came."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

from sklearn_ml480.generative.tables._calendars import find_calendar, from_positions, to_positions
from tests.generative.helpers import quick_wgan

BUSINESS_DAYS = pd.bdate_range("1968", "1974")
DAYS = pd.date_range("2019", "2025")
CALENDARS = {
    "month starts": pd.date_range("1950", "2030", freq="MS"),
    "month ends": pd.date_range("1950", "2030", freq="ME"),
    "quarters": pd.date_range("1900", "2030", freq="QS"),
    "pay days": pd.date_range("1950", "2030", freq="MS") + pd.Timedelta(days=24, hours=9),
    "zoned months": pd.date_range("1990", "2030", freq="MS", tz="Europe/Paris"),
    "business days": BUSINESS_DAYS,
    "business hours": pd.date_range("2024-01-01", "2024-06-01", freq="bh"),
    "yyyymmdd": DAYS.strftime("%Y%m%d").astype(int),
    "yyyymmdd business days": BUSINESS_DAYS.strftime("%Y%m%d").astype(float),
    "yyyymm": pd.date_range("1950", "2030", freq="MS").strftime("%Y%m").astype(int),
    "dateutil": DAYS.tz_localize(tz.gettz("America/New_York")),
    "date objects": pd.Index(BUSINESS_DAYS.date),
    "periods": pd.period_range("1950", "2030", freq="M"),
    "text": BUSINESS_DAYS.strftime("%Y-%m-%d"),
    **{
        form: BUSINESS_DAYS.strftime(form)
        for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%B %d, %Y")
    },
    "oracle": BUSINESS_DAYS.strftime("%d-%b-%Y").str.upper(),
    "unpadded": pd.Index([f"{t.month}/{t.day}/{t.year}" for t in DAYS]),
    "text months": pd.date_range("1950", "2030", freq="MS").strftime("%Y-%m"),
    "am and pm": pd.date_range("2024", periods=2000, freq="h").strftime("%m/%d/%Y %I:%M %p"),
    "text with hours": pd.date_range("2024", periods=2000, freq="h").strftime("%Y-%m-%d %H:%M:%S"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_new_dates_are_on_the_calendar(name):
    rng = np.random.default_rng(0)
    dates = CALENDARS[name]
    frame = pd.DataFrame({"when": dates[rng.integers(len(dates), size=120)], "x": rng.random(120)})
    draws = quick_wgan(n_components=1).fit(frame).sample(500, random_state=0)
    assert draws.dtypes.equals(frame.dtypes)
    assert type(draws["when"][0]) is type(frame["when"][0])
    assert draws["when"].isin(dates).all()
    assert draws["when"].isin(frame["when"]).mean() < 0.7


@pytest.mark.parametrize(
    ("name", "unit", "codes"),
    [
        ("month ends", "us", [dt.datetime.max, dt.datetime.min]),
        ("business hours", "us", [dt.datetime(1899, 12, 30), dt.datetime(9999, 12, 31)]),
        ("business days", "ns", [pd.Timestamp.max, pd.Timestamp.min]),
        ("date objects", None, [dt.date(2999, 12, 31), dt.date.min]),
        ("yyyymmdd", None, [0, 99991231]),
        ("yyyymmdd business days", None, [-9, -8, 99999999]),
        ("yyyymm", None, [0, 999912]),
        ("text", None, ["", "9999-12-31"]),
        ("%d/%m/%Y", None, [" ", "01/01/0001"]),
    ],
)
def test_placeholders_come_back_exactly_and_hide_no_calendar(name, unit, codes):
    rng = np.random.default_rng(0)
    dates = CALENDARS[name].as_unit(unit) if unit else CALENDARS[name]
    when = pd.Series(dates[rng.integers(len(dates), size=400)])
    for k, code in enumerate(codes):
        when[k::10] = code
    frame = pd.DataFrame({"when": when, "x": rng.random(400)})
    draws = quick_wgan().fit(frame).sample(2000, random_state=0)["when"]
    assert (draws.isin(dates) | draws.isin(codes)).all()
    assert [(draws == code).mean() for code in codes] == pytest.approx([0.1] * len(codes), abs=0.04)


@pytest.mark.parametrize("name", ["valid_to", "date_id"])
def test_repeated_integer_dates_beside_a_placeholder_are_no_identifier(name):
    dates = np.append(CALENDARS["yyyymmdd"][:200].repeat(3), [99991231] * 50)
    frame = pd.DataFrame({name: dates, "x": np.random.default_rng(0).random(650)})
    assert quick_wgan().fit(frame).sample(300, 0)[name].isin(dates).all()


def test_a_categorical_dtype_of_written_dates_keeps_them():
    frame = pd.DataFrame({"due": CALENDARS["%d/%m/%Y"][:99].astype("category"), "x": 0.5})
    assert quick_wgan().fit(frame).sample(50, 0)["due"].isin(frame["due"]).all()


def test_dates_in_two_formats_are_read_as_the_same_days():
    start = DAYS[np.random.default_rng(0).integers(2000, size=300)]
    end = start + pd.to_timedelta(np.arange(300) % 9, "D")
    frame = pl.DataFrame(
        {"a": list(start.strftime("%d/%m/%Y")), "b": list(end.strftime("%m/%d/%Y"))}
    )
    draws = quick_wgan().fit(frame).sample(50, 0, conditions={"a": "02/03/2021"})
    assert set(draws["a"]) == {"02/03/2021"}
    assert set(draws["b"]) <= {f"03/{day:02d}/2021" for day in range(2, 11)}


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (DAYS[DAYS.day <= 12][:99].strftime("%d/%m/%Y"), "the day or the month comes first"),
        (DAYS[:99].strftime("%d/%m/%y"), "'01/01/19' cannot be read"),
        ([*DAYS[:98].strftime("%d/%m/%Y"), "01/31/2024"], "'01/31/2024' cannot be read"),
        ([*DAYS[:98].strftime("%Y-%m-%d"), "soon"], "'soon' cannot be read"),
    ],
)
def test_dates_that_cannot_be_read_for_sure_are_refused(dates, cause):
    frame = pd.DataFrame({"due": list(dates) * 2, "x": np.random.default_rng(0).random(198)})
    with pytest.raises(ValueError, match=f"'due' .*{cause}.*categorical_features"):
        quick_wgan().fit(frame)
    model = quick_wgan(categorical_features=["due"]).fit(frame)
    assert model.sample(20, 0)["due"].isin(dates).all()


def test_a_rule_holds_beside_a_placeholder_for_no_end():
    rng = np.random.default_rng(0)
    start = pd.Series(DAYS[rng.integers(1000, size=600)]).astype("M8[us]")
    is_open = rng.random(600) < 0.4
    end = (start + pd.to_timedelta(rng.integers(200, size=600), "D")).mask(is_open, dt.datetime.max)
    frame = pd.DataFrame({"start": start, "end": end, "status": np.where(is_open, "open", "shut")})
    draws = quick_wgan().fit(frame).sample(1000, random_state=0)
    assert (draws["end"] >= draws["start"]).all()
    assert (draws["end"] == dt.datetime.max).equals(draws["status"] == "open")
    assert draws["end"][draws["status"] == "shut"].isin(DAYS).all()


def test_polars_dates_with_gaps_keep_their_calendar():
    months = [dt.date(2000 + k // 12, 1 + k % 12, 1) if k % 5 else None for k in range(0, 200, 3)]
    draws = quick_wgan().fit(pl.DataFrame({"month": months})).sample(300, random_state=0)
    assert draws["month"].drop_nulls().dt.day().unique().to_list() == [1]


@given(st.sets(st.integers(0, 6), min_size=1, max_size=6), st.integers(-20_000, 20_000))
def test_positions_count_the_days_as_numpy_does(weekdays, first):
    days, mask = np.arange(first, first + 700), [k in weekdays for k in range(7)]
    is_open = np.is_busday(days.astype("M8[D]"), mask)
    calendar = find_calendar(days[is_open], 1)
    np.testing.assert_array_equal(np.diff(to_positions(days, calendar)), is_open[:-1])
    following = np.busday_offset(days.astype("M8[D]"), 0, "forward", mask).astype(int)
    np.testing.assert_array_equal(from_positions(to_positions(days, calendar), calendar), following)


def test_a_few_dates_make_no_calendar():
    assert find_calendar(BUSINESS_DAYS[:15].to_numpy("M8[D]").astype(int), 1) is None
