"""Find the columns that are a function of a time's year, month, week, day, weekday or hour.

They make lookups whose keys are all the days or hours of the range, seen or not.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._base.seeds import make_rng
from ..._base.types import Array, Floats
from ._calendars import floor_to
from ._implications import SCREEN_ROWS
from ._marginals import DAY, Marginal, from_quantities, quantile, resolution, to_quantities
from ._rules import Lookup, same

MAX_KEYS = 50_000
# Draws in a month or week that no row has are rejected, so at most this share may fall there.
MAX_UNSEEN = 0.5
HOUR = 3600


def _within(seconds: Floats, unit: str) -> Array:
    """Return the day of the month or year, from 0."""
    return (floor_to(seconds, "D") - floor_to(seconds, unit)).astype(np.int64)


def _week(seconds: Floats, shift: int) -> Array:
    """Number the weeks, cut in two at New Year. The first day, 1 January 1970, is a Thursday."""
    return (seconds // DAY + shift) // 7 + floor_to(seconds, "Y").astype(np.int64)


# Coarse parts come first, since the rows are likelier to show all their values.
PARTS: dict[str, Callable[[Floats], Array]] = {
    "weekday": lambda seconds: seconds // DAY % 7,
    "year": lambda seconds: floor_to(seconds, "Y").astype(np.int64),
    "month": lambda seconds: floor_to(seconds, "M").astype(np.int64) % 12,
    "day": lambda seconds: _within(seconds, "M"),
    "hour": lambda seconds: seconds // HOUR % 24,
    "ISO week": lambda seconds: _within((seconds // DAY + 3) // 7 * 7 * DAY, "Y") // 7,
    "year and month": lambda seconds: floor_to(seconds, "M").astype(np.int64),
    "year and week from Monday": lambda seconds: _week(seconds, 3),
    "year and week from Sunday": lambda seconds: _week(seconds, 4),
    "day of the year": lambda seconds: _within(seconds, "Y"),
}


def date_part_lookups(
    cells: Floats, marginal: Marginal, key: int, targets: list[int]
) -> Iterator[tuple[Lookup, float]]:
    """Yield each lookup from the column ``key`` that holds in every row, with its evidence."""

    def parts(name: str, numbers: Floats) -> Floats:
        seconds = to_quantities(numbers, marginal)
        return np.where(np.isnan(seconds), np.nan, PARTS[name](np.nan_to_num(seconds)))

    first, last = to_quantities(marginal["knots"][[0, -1]], marginal)
    draws, screen = quantile(make_rng(0).random(SCREEN_ROWS), marginal), cells[:SCREEN_ROWS]
    for name in PARTS:
        period = HOUR if name == "hour" else DAY
        _, example, which = np.unique(parts(name, screen[:, key]), True, True)
        agrees = np.all(same(screen[example[which]], screen), axis=0)
        if last - first > MAX_KEYS * period or not agrees[targets].any():
            continue
        seen, example, which, counts = np.unique(parts(name, cells[:, key]), True, True, True)
        if np.isin(parts(name, draws), seen, invert=True).mean() > MAX_UNSEEN:
            continue
        starts = from_quantities(np.arange(first // period * period, last + 1, period), marginal)
        keys = np.unique(np.ceil(starts - 1e-6).clip(*marginal["knots"][[0, -1]]))
        keys = np.append(keys, np.nan) if marginal["missing_share"] else keys
        at = seen.searchsorted(parts(name, keys)) % len(seen)
        # The model draws the weekday too, as a hint, if a date can move by whole days.
        is_hint = name == "weekday" and resolution(marginal) == DAY
        options: dict[str, Any] = {"computes": True, "replaces_target": not is_hint}
        options["barred_keys"] = keys[~same(seen[at], parts(name, keys))]
        for target in targets:
            values = cells[example, target]
            if agrees[target] and same(values[which], cells[:, target]).all():
                _, level = np.unique(values, return_inverse=True)
                # Gaps that coincide say nothing of the calendar.
                n_dated = np.where(np.isnan(seen), 1, counts)
                surprise = -np.log(np.bincount(level, n_dated) / n_dated.sum())[level]
                lookup = Lookup(target, [key], keys, values[at], not is_hint, **options)
                yield lookup, float((n_dated - 1) @ surprise)
