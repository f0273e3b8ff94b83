"""Calendars: the irregular grids that dates lie on.

A calendar numbers the times that a column can hold, so that they become a plain grid of
*positions*. It is a dictionary of ``day``, the ticks in a day, and any of:

=========  ===========================================================================
digits     6 or 8, for dates that are written as integers such as 202401 or 20240131
monthly    one time a month: its ticks from the month's start, negative for its last day
weekdays   the days of the week that occur, each with ``length`` ticks from ``opening``
=========  ===========================================================================
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Calendar = dict[str, Any]
Ticks = NDArray[np.int64]

# A calendar is kept if dates would lie on it by chance less than once in this many tables.
CHANCE_ODDS = 1e4
YEARS = range(1800, 2200)


def date_digits(values: Ticks) -> int:
    """Return 8 or 6 if distinct sorted integers spell dates or months, and otherwise 0."""
    for digits, chance in [(8, 366 / 10_000), (6, 12 / 100)]:
        years = values // 10 ** (digits - 4)
        are_years = int(years[0]) in YEARS and int(years[-1]) in YEARS
        if are_years and _is_significant(chance, len(values)):
            calendar = {"day": 1, "digits": digits}
            if (to_integers(to_days(values, calendar), calendar) == values).all():
                return digits
    return 0


def floor_to(seconds: NDArray[np.float64], unit: str) -> NDArray[np.datetime64]:
    """Return the day, month or year that each time is in, for the unit "D", "M" or "Y"."""
    return np.floor(seconds).astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]")


def find_calendar(values: Ticks, day: int, digits: int = 0) -> Calendar | None:
    """Return the calendar of distinct times, or None if a plain grid describes them."""
    calendar: Calendar = {"day": day, "digits": digits}
    days, times = np.divmod(to_days(values, calendar), day)
    dates = np.unique(days)
    if not np.ptp(times) and _is_significant(1 / 28, len(dates) - 1):
        for shift in (0, 1):  # a month's last day is one before the next one's first
            into_month = dates + shift - _first_days(_months(dates + shift))
            if not np.ptp(into_month) and into_month[0] < 28:
                return calendar | {"monthly": int((into_month[0] - shift) * day + times[0])}
    weekdays = np.unique(dates % 7)
    if not _is_significant(len(weekdays) / 7, len(dates) - 1):
        weekdays = np.arange(7)
    step = int(np.gcd.reduce(np.append(times - times.min(), day)))
    opening, length = int(times.min()), int(np.ptp(times)) + step
    if length > 0.9 * day or not _is_significant(length / day, len(values) // 2 - 2):
        opening, length = opening % step, day
    if len(weekdays) < 7 or length < day:
        return calendar | {"weekdays": weekdays.tolist(), "opening": opening, "length": length}
    return calendar if digits else None


def to_positions(ticks: Ticks, calendar: Calendar) -> Ticks:
    """Return the position of each time, or of the next one that is on the calendar."""
    day = calendar["day"]
    if "monthly" in calendar:
        return _months((ticks - calendar["monthly"] - 1) // day) + 1
    if "weekdays" not in calendar:
        return ticks
    days, times = np.divmod(ticks - calendar["opening"], day)
    weekdays, length = calendar["weekdays"], calendar["length"]
    before = days // 7 * len(weekdays) + np.searchsorted(weekdays, days % 7)
    return before * length + np.isin(days % 7, weekdays) * np.minimum(times, length)


def from_positions(positions: Ticks, calendar: Calendar) -> Ticks:
    day = calendar["day"]
    if "monthly" in calendar:
        return _first_days(positions) * day + calendar["monthly"]
    if "weekdays" not in calendar:
        return positions
    count, times = np.divmod(positions, calendar["length"])
    weeks, which = np.divmod(count, len(calendar["weekdays"]))
    return (7 * weeks + np.array(calendar["weekdays"])[which]) * day + calendar["opening"] + times


def to_days(values: Ticks, calendar: Calendar) -> Ticks:
    """Return integers that spell dates as days since 1970. Real times pass."""
    if not calendar["digits"]:
        return values
    months, days = np.divmod(values, 100) if calendar["digits"] == 8 else (values, 1)
    return _first_days((months // 100 - 1970) * 12 + months % 100 - 1) + days - 1


def to_integers(days: Ticks, calendar: Calendar) -> Ticks:
    """Invert ``to_days``."""
    if not calendar["digits"]:
        return days
    months = _months(days)
    spelt = (1970 + months // 12) * 100 + months % 12 + 1
    return spelt if calendar["digits"] == 6 else 100 * spelt + days - _first_days(months) + 1


def _is_significant(chance: float, n_times: int) -> bool:
    return -n_times * np.log(chance) > np.log(CHANCE_ODDS)


def _months(days: Ticks) -> Ticks:
    return days.astype("M8[D]").astype("M8[M]").astype(np.int64)


def _first_days(months: Ticks) -> Ticks:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)
