"""The marginal distribution of a column, as a plain dictionary that can be saved with a model.

A categorical marginal has ``labels`` and their ``shares``. A numeric one has a piecewise linear
quantile function through the points ``(levels, knots)``, which never leaves the observed range.
A value seen once is a vertex. A value seen more often is a flat stretch as long as its share of the
rows, so point masses survive. New values are therefore drawn about as often as values were seen
only once, which is the Good-Turing estimate of how often they appear in fresh data.

A numeric column's cells have three forms. *Numbers* are what is stored: whole numbers and times are
counted in steps from their minimum, along their calendar if they have one, which keeps them exact.
*Quantities* are in the user's units, with times in seconds, so that columns can be compared.
*Grid indices* are whole exactly where a value is on the column's grid. A few common values, such as
a placeholder or a cap, may be ``off_grid``, and are kept as they are. A placeholder among times,
such as 9999-12-31, may be on no calendar and too long for a float, so ``remote`` lists its forms.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, ndtr

from ..._base.types import Array, Floats, Indices, Mask
from ..._data import frames
from ..._data.frames import Column
from ..._data.grids import decimal_places, off_grid_values, without_rounding_noise
from ..._data.placeholders import placeholder_range
from ..._data.statistics import equal_up_to_rounding
from . import _calendars

Marginal = dict[str, Any]

MAX_CATEGORIES = 1000
# Beyond this many distinct values the quantile function is thinned, to keep the model small.
MAX_KNOTS = 2000
KOLMOGOROV_95 = 1.36
# Clumps are real if Moran's statistic is this many standard errors from that of uniform values.
CLUMP_EVIDENCE = 4
# A numeric column with no more values than this is much like a category.
FEW_VALUES = 12
DAY = 86_400
# Ticks up to this size can move to the next time on any calendar without overflow.
MAX_TICKS = 9 * 10**18


def check_cells(column: Column) -> None:
    """Refuse objects that cannot be drawn, and numbers whose differences would overflow."""
    frames.check_kind(column, "number", "category", "time")
    name, x = column.name, column.values
    if x.dtype.kind == "f" and np.isinf(x).any():
        raise ValueError(f"Column {name!r} contains infinity. Replace it with NaN or a number.")
    if (
        column.kind == "number"
        and x.dtype.kind != "f"
        and max(int(x.max()), -int(x.min())) >= 2**62
    ):
        raise ValueError(f"Column {name!r} has integers beyond 2**62. Cast it to float.")


def without_decimals(column: Column) -> Column:
    """Return ``Decimal`` objects as integers if they are whole, and otherwise as floats."""
    if column.kind != "number" or column.values.dtype != object:
        return column
    x = column.values.astype(np.float64)
    is_whole = ((x == np.rint(x)) & (np.abs(x) < 2**62)).all()
    return column._replace(values=column.values.astype(np.int64) if is_whole else x)


def _to_64_bits(column: Column) -> Column:
    """Return numbers in 64 bits. A float32 that prints as 19.99 becomes that, not 19.98999977."""
    x = column.values
    wide = x.astype(np.float64 if x.dtype.kind == "f" else np.int64, copy=False)
    if x.dtype == np.float32:
        scale = 10.0 ** (6 - np.floor(np.log10(np.abs(wide).clip(1e-2, 1e6))))  # seven digits
        short = np.rint(wide * scale) / scale
        wide = np.where(short.astype(np.float32) == x, short, wide)
    return column._replace(values=wide)


def labels_in_use(category: Column) -> list[Any]:
    counts = np.bincount(category.values[~category.missing])
    return [category.levels[code] for code in np.flatnonzero(counts).tolist()]


def fit_categorical(column: Column) -> Marginal:
    """Return a column's labels in a fixed order, with None for "missing", and their shares."""
    column = frames.as_category(_to_64_bits(column))
    labels = frames.sort_labels(labels_in_use(column))
    if len(labels) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {column.name!r} has {len(labels)} categories, over the limit of "
            f"{MAX_CATEGORIES}. List it in identifiers if it names people or is free text, or "
            "merge its rare categories."
        )
    if column.missing.any():
        labels.append(None)
    marginal: Marginal = {"name": column.name, "labels": labels}
    return marginal | {"shares": np.bincount(read_codes(column, marginal)) / len(column.values)}


def read_codes(column: Column, marginal: Marginal) -> NDArray[np.int16]:
    """Return each cell's position among the marginal's labels, or -1 if fit never saw it."""
    column, labels = frames.as_category(_to_64_bits(column)), marginal["labels"]
    was_text = {isinstance(label, str) for label in labels if label is not None}
    is_text = {isinstance(label, str) for label in labels_in_use(column)}
    if was_text and is_text and was_text.isdisjoint(is_text):
        then, now = ("text", "numbers") if True in was_text else ("numbers", "text")
        raise ValueError(f"Column {marginal['name']!r} held {then} in fit, and now holds {now}.")
    codes = frames.level_codes(column, labels).astype(np.int16)
    if None in labels:
        codes[column.missing] = labels.index(None)
    return codes


def write_codes(codes: Array, marginal: Marginal) -> Column:
    labels = marginal["labels"]
    missing = np.array([label is None for label in labels])[codes]
    return Column(marginal["name"], "category", codes, missing, labels)


def fit_numeric(column: Column) -> Marginal:
    """Return a numeric column's grid, moments and quantile function."""
    precision = column.values.dtype if column.values.dtype.kind == "f" else np.float64
    marginal: Marginal = {"name": column.name, "missing_share": float(column.missing.mean())}
    marginal["epsilon"] = float(np.finfo(precision).eps)
    marginal |= _fit_grid(_to_64_bits(column), marginal["epsilon"])
    numbers = read_numbers(column, marginal)[~column.missing]
    size = np.abs(numbers).max() or 1.0  # dividing by it keeps the squares finite
    marginal["mean"] = float(np.mean(numbers / size) * size)
    is_constant = equal_up_to_rounding(numbers.min(), numbers.max(), precision)
    marginal["scale"] = 1.0 if is_constant else float(np.std(numbers / size) * size)
    return with_quantiles(marginal | _fit_off_grid(numbers, marginal), numbers)


def _fit_off_grid(numbers: Floats, marginal: Marginal) -> Marginal:
    """Return any common values that would hide the grid of the others."""
    distinct, counts = np.unique(numbers, return_counts=True)
    is_off = off_grid_values(distinct, counts, marginal["epsilon"])
    if not is_off.any():
        return {}
    if (decimals := marginal["decimals"]) is None:  # with none at all, numbers would be integers
        decimals = decimal_places(distinct[~is_off], marginal["epsilon"]) or 1
    return {"off_grid": distinct[is_off], "decimals": decimals}


def _fit_grid(column: Column, epsilon: float) -> Marginal:
    """Return the grid, and the ``kind`` of quantity with its ``tick``. None compares with none."""
    cells = column.values[~column.missing]
    grid: Marginal = {"kind": "number", "tick": 1.0, "origin": 0, "step": 1, "decimals": 0}
    if cells.dtype.kind == "f":
        if (decimals := decimal_places(np.unique(cells), epsilon)) != 0:
            return grid | {"decimals": decimals}
        cells = np.rint(cells).astype(np.int64)
    seen = np.unique(cells)
    low, high = placeholder_range(cells.astype(np.float64))
    is_usual = (low <= seen) & (seen <= high)
    if is_usual.all() or not (column.kind == "time" or _calendars.date_digits(seen[is_usual])):
        return grid | _fit_integer_grid(column, seen)
    grid |= _fit_integer_grid(column, seen[is_usual])
    return grid | {"remote": _remote_forms(seen[~is_usual], grid)}


def _fit_integer_grid(column: Column, seen: Indices) -> Marginal:
    """Return the grid or calendar of distinct whole numbers or ticks."""
    grid: Marginal = {}
    calendar, is_huge = None, max(seen[-1], -seen[0]) >= 2**53
    if column.kind == "time" and column.unit not in "YM":
        tick = float(np.ones((), f"m8[{column.unit}]") / np.timedelta64(1, "s"))
        grid |= {"kind": column.clock, "tick": tick}
        if is_huge and column.unit == "ns":  # seconds, as floats, hold no more than microseconds
            grid["floor"], seen = 1000, np.unique(seen // 1000 * 1000)
        if column.clock != "duration" and 1e-9 <= tick <= DAY:
            calendar = _calendars.find_calendar(seen, round(DAY / tick))
    elif column.kind == "time" or is_huge:
        grid["kind"] = None
    elif digits := _calendars.date_digits(seen):
        grid |= {"kind": "time", "tick": float(DAY)}
        calendar = _calendars.find_calendar(seen, 1, digits)
    if calendar:
        grid["calendar"] = calendar
        seen = _calendars.to_positions(_calendars.to_days(seen, calendar), calendar)
    distances = (seen - seen[0]).view(np.uint64)  # 292 years of nanoseconds overflow an int64
    return grid | {"origin": int(seen[0]), "step": max(1, int(np.gcd.reduce(distances)))}


def _remote_forms(values: Indices, grid: Marginal) -> dict[str, Array]:
    """Return sorted placeholders as values, as quantities, and as distinct numbers on the grid."""
    calendar = grid.get("calendar")
    ticks = _calendars.to_days(values, calendar) if calendar else values
    positions, rank = ticks.clip(-MAX_TICKS, MAX_TICKS), np.arange(len(values))
    if calendar:
        positions = _calendars.to_positions(positions, calendar)
    numbers = np.maximum.accumulate(np.rint(_steps(positions, grid)) - rank) + rank
    return {"value": values, "quantity": _in_seconds(ticks, grid["tick"]), "number": numbers}


def _with_remote(converted: Array, given: Array, marginal: Marginal, old: str, new: str) -> Array:
    """Return cells converted from one form to another, with the placeholders among them exact."""
    if remote := marginal.get("remote"):
        for before, after in zip(remote[old], remote[new], strict=True):
            converted = np.where(given == before, after, converted)
    return converted


def with_quantiles(marginal: Marginal, numbers: Floats, owners: Indices | None = None) -> Marginal:
    """Add the quantile function. A value that only one of the ``owners`` has is no point mass."""
    present = ~np.isnan(numbers)
    distinct, which, counts = np.unique(numbers[present], return_inverse=True, return_counts=True)
    repeats = counts > 1
    if owners is not None:
        one_owner = np.empty(len(distinct), dtype=np.intp)
        one_owner[which] = owners[present]
        repeats = np.bincount(which, owners[present] != one_owner[which]) > 0
    levels, knots = _quantile_function(distinct, counts, repeats)
    return marginal | {
        "levels": levels,
        "knots": knots,
        "is_thinned": len(knots) < 2 * len(distinct),
    }


def _quantile_function(distinct: Floats, counts: Indices, repeats: Mask) -> tuple[Floats, Floats]:
    """Return the levels and knots: two points for each value, at the ends of its flat stretch."""
    share = counts / counts.sum()
    middle = np.cumsum(share) - share / 2
    keep = np.ones(len(distinct), dtype=bool)
    if len(distinct) > MAX_KNOTS:
        # Even steps on the normal scale keep the tails row by row and thin out the centre.
        wanted = ndtr(np.linspace(-5, 5, MAX_KNOTS))
        is_point_mass = share > 1 / MAX_KNOTS
        keep = np.convolve(is_point_mass, [1, 1, 1], mode="same") > 0  # with their neighbours
        keep[np.searchsorted(middle[:-1], wanted)] = True
        keep[[0, -1]] = True
    for start, stop in _uniform_stretches(distinct, counts):
        keep[start:stop] = False
        keep[[start, stop]] = True
    half_width = np.where(repeats, share / 2, 0)
    lower, upper = middle - half_width, middle + half_width
    if len(single := np.flatnonzero(~repeats)) > 1:
        # The point masses beyond these two may be placeholders, so nothing is drawn towards them.
        first, last = single[[0, -1]]
        lower[first] -= share[first] / 2 * (first > 0)
        upper[last] += share[last] / 2 * (last < len(distinct) - 1)
    levels = np.column_stack([lower, upper])[keep].ravel()
    return np.maximum.accumulate(levels), np.repeat(distinct[keep], 2)


def read_numbers(column: Column, marginal: Marginal) -> Floats:
    """Return the cells in the marginal's steps, with NaN for the missing."""
    if column.missing.all():
        return np.full(len(column.values), np.nan)
    if column.kind == "category":
        raise ValueError(f"Column {marginal['name']!r} held numbers in fit, and now holds labels.")
    values = np.where(column.missing, 0, _to_64_bits(column).values)
    if values.dtype.kind == "f" and marginal["decimals"] is not None:
        values = without_rounding_noise(values, marginal["decimals"], marginal.get("epsilon", 0))
    ticks = values // marginal["floor"] * marginal["floor"] if "floor" in marginal else values
    if calendar := marginal.get("calendar"):
        days = _calendars.to_days(ticks.astype(np.int64), calendar)
        ticks = _calendars.to_positions(days, calendar)
    numbers = _with_remote(_steps(ticks, marginal), values, marginal, "value", "number")
    return np.where(column.missing, np.nan, numbers)


def write_numbers(numbers: Floats, marginal: Marginal) -> Column:
    """Invert ``read_numbers``."""
    values = _ticks(numbers, marginal)
    if calendar := marginal.get("calendar"):
        values = _calendars.to_integers(values, calendar)
    values = _with_remote(values, numbers, marginal, "number", "value")
    return Column(marginal["name"], "number", values, np.isnan(numbers))


def _steps(ticks: Array, marginal: Marginal) -> Floats:
    """Count from the origin. Integers are divided first, since they may not fit a float."""
    if ticks.dtype.kind == "f":
        return (ticks - marginal["origin"]) / marginal["step"]
    first, shift = divmod(marginal["origin"], marginal["step"])
    whole, rest = np.divmod(ticks - shift, marginal["step"])
    return whole - first + rest / marginal["step"]


def _ticks(numbers: Floats, marginal: Marginal) -> Array:
    if marginal["decimals"] != 0:
        return numbers
    ticks = marginal["origin"] + marginal["step"] * np.nan_to_num(numbers).astype(np.int64)
    calendar = marginal.get("calendar")
    return _calendars.from_positions(ticks, calendar) if calendar else ticks


def is_off_grid(column: Column, marginal: Marginal) -> Mask:
    """Return which cells are not on the marginal's grid or calendar."""
    numbers = read_numbers(column, marginal)
    if marginal["decimals"] is None or column.missing.all():
        return np.zeros(len(numbers), dtype=bool)
    if marginal["decimals"] or not (marginal.get("calendar") or column.kind == "time"):
        return ~column.missing & (snap(numbers, marginal) != numbers)
    error = np.abs(write_numbers(numbers, marginal).values - _to_64_bits(column).values)
    return ~column.missing & (error >= marginal.get("floor", 0.5))


def to_quantities(numbers: Floats, marginal: Marginal) -> Floats:
    quantities = _in_seconds(_ticks(numbers, marginal), marginal["tick"])
    quantities = _with_remote(quantities, numbers, marginal, "number", "quantity")
    return np.where(np.isnan(numbers), np.nan, quantities)


def _in_seconds(ticks: Array, tick: float) -> Floats:
    if tick >= 1:
        return ticks * tick
    # Whole seconds and their fraction are converted apart, so every unit gives the same float.
    seconds, rest = np.divmod(ticks, round(1 / tick))
    return seconds + rest / round(1 / tick)


def from_quantities(quantities: Floats, marginal: Marginal) -> Floats:
    """Invert ``to_quantities``. A time that is off the calendar moves on to the next on it."""
    known = np.isfinite(quantities)
    values: Array = np.where(known, quantities, 0) / marginal["tick"]
    if marginal["tick"] < 1e-6 and np.abs(values).max(initial=0) >= 2**52:
        micro = np.rint(np.where(known, quantities, 0).clip(-9e9, 9e9) * 1e6).astype(np.int64)
        values = micro * round(1e-6 / marginal["tick"])
    elif marginal["tick"] < 1:
        values = np.rint(values)
    if calendar := marginal.get("calendar"):
        ticks = values if values.dtype.kind == "i" else np.ceil(values).astype(np.int64)
        values = _calendars.to_positions(ticks, calendar)
    numbers = _with_remote(_steps(values, marginal), quantities, marginal, "quantity", "number")
    return np.where(known, numbers, np.nan)


def _grid(marginal: Marginal) -> tuple[int, int, int]:
    """Return the origin, step and scale of the grid: its numbers are (origin + k step) / scale."""
    if not (marginal["decimals"] or "off_grid" in marginal):
        return 0, 1, 1
    knots, scale = marginal["knots"], 10 ** marginal["decimals"]
    ticks = np.rint(knots[~np.isin(knots, marginal.get("off_grid", ()))] * scale).astype(np.int64)
    return ticks[0], max(1, np.gcd.reduce(ticks - ticks[0])), scale  # 5 for halves, 25 for quarters


def _uniform_stretches(distinct: Floats, counts: Indices) -> list[tuple[int, int]]:
    """Return runs of root-n single values that could be uniform, and so need no knots inside.

    A knot at every value would follow chance clumps, and so draw too near the training rows. The
    tails stay as they are, and so does a run that fails Kolmogorov's test or has a wide gap. Many
    small clusters show only in all the runs together, by Moran's sum of the spacings' logarithms.
    """
    size, stretches, moran = math.isqrt(len(distinct)), [], 0.0
    for start in range(size, len(distinct) - 2 * size, size):
        run = slice(start, start + size + 1)
        ranks = size * (distinct[run] - distinct[start]) / np.ptp(distinct[run])
        is_even = np.abs(ranks - np.arange(size + 1)).max() < KOLMOGOROV_95 * math.sqrt(size)
        spacings = np.diff(ranks)
        if is_even and spacings.max() < 2 * math.log(size) and counts[run].max() == 1:
            stretches.append((start, start + size))
            moran += size * (digamma(1) - digamma(size)) - np.log(spacings / size + 1e-12).sum()
    error = math.sqrt(len(stretches) * size * (math.pi**2 / 6 - 1))
    return stretches if moran < CLUMP_EVIDENCE * error else []


def resolution(marginal: Marginal) -> float:
    """Return the step of the grid as a quantity, or 0 for a continuous column."""
    _, step, scale = _grid(marginal)
    return (marginal["decimals"] is not None) * step / scale * marginal["step"] * marginal["tick"]


def to_grid(numbers: Floats, marginal: Marginal) -> Floats:
    origin, step, scale = _grid(marginal)
    return (numbers * scale - origin) / step


def from_grid(indices: Floats, marginal: Marginal) -> Floats:
    """Return the numbers at the nearest whole indices. A continuous column is left as it is."""
    if marginal["decimals"] is None:
        return indices
    origin, step, scale = _grid(marginal)
    kept = off_grid_at(indices, marginal)
    return np.where(np.isnan(kept), (origin + step * np.rint(indices)) / scale, kept)


def off_grid_at(indices: Floats, marginal: Marginal) -> Floats:
    """Return the ``off_grid`` value that each index stands for, or NaN."""
    found = np.full(np.shape(indices), np.nan)
    for value in marginal.get("off_grid", ()):
        found[np.abs(indices - to_grid(value, marginal)) < 1e-6] = value
    return found


def snap(numbers: Floats, marginal: Marginal) -> Floats:
    return from_grid(to_grid(numbers, marginal), marginal)


def level_range(numbers: Floats, marginal: Marginal) -> tuple[Floats, Floats]:
    """Return the lowest and highest levels at which the quantile function takes each value."""
    levels, knots = marginal["levels"], marginal["knots"]
    return np.interp(-numbers, -knots[::-1], levels[::-1]), np.interp(numbers, knots, levels)


def quantile(levels: Floats, marginal: Marginal) -> Floats:
    """Return the column's values at these levels, on the grid that the data was on, if any."""
    knots = marginal["knots"]
    return snap(np.interp(levels, marginal["levels"], knots), marginal).clip(knots[0], knots[-1])
