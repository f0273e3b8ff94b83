"""Find the columns that name people or records, and make stand-ins for their values.

A *stand-in* is a dictionary that says where fresh values come from: text with a prefix that no
real value has, or a range of integers that holds none. It stores no real value. If an identifier
has gaps, the model learns where, as a column of labels: see ``presence``.
"""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from ..._base.types import Array, Floats, Indices, Mask
from ..._data.cells import first_odd
from ..._data.frames import Column, as_category
from ..._data.placeholders import placeholder_range
from ..._data.schema import ENOUGH_ROWS, NEARLY_ALL, identifier_names
from ..._data.weights import distinct_rows
from ._calendars import YEARS, date_digits
from ._marginals import FEW_VALUES
from ._rules import same
from ._text import are_dates, blanks_as_gaps, find_spelling, is_blank

StandIn = dict[str, Any]
PRESENT = "present"

# An identifier of a few people repeats as a category does, so only its name or format shows it.
_PERSON = (
    "account|applicant|borrower|client|customer|cust|driver|employee|household|member|owner"
    "|participant|passenger|patient|person|respondent|student|subject|user"
)
_KEY = "id|no|nr|nbr|num|number|key|code|ref|name"
# Names are matched whole, as lower-case words, so the head noun decides and not what qualifies it:
# a store's customer is a person, and a customer's store is not.
_PERSONAL_NAME = re.compile(
    rf"{_PERSON}|(.* )?({_PERSON}) ?({_KEY})|(id|name)( of)? ({_PERSON})"
    r"|[pu]?id|name|(.* )?(first|last|full|sur) ?name"
    r"|(.* )?(e ?mail|(tele)?phone|ssn|mrn|iban|passport|uuid|guid)( address| number| no)?"
)
_ADDRESS_NAME = re.compile(r"(.* )?addr(ess)?( line)?")
_KEY_NAME = re.compile(
    r".* id|(booking|case|invoice|order|record|serial|ticket) (no|nr|num|number)"
)
_NUMBER_NAME = re.compile(r".* (no|nr|num|number|key)")
_THING = (
    "product|sku|item|article|barcode|ean|gtin|upc|isbn|store|shop|branch|brand|category|type|model"
    "|species|zip|post(al)?(?! ?addr)|region|country|state|county|district|city|town|airport"
    "|station"
)
# A word that describes or groups the noun before it is no head noun.
_ATTRIBUTE = f"{_KEY}|full|title|desc|description|label|group|line|prefix|area|location|address"
_THING_NAME = re.compile(rf"(.* )?(sub)?({_THING})+s?( ?({_ATTRIBUTE}))*( of .*)?")
# Integers under such a name count or measure something, even if they run 1, 2, 3.
_MEASURE = re.compile(
    r"t|(.* )?(year|quarter|month|week|day|hour|minute|second|m|time|timestamp|date|period|step"
    r"|epoch|age|rank|count|total|price|amount|cost|cent|salary|income|revenue|balance|score"
    r"|population|depth|distance|mileage|odometer)s?( (no|nr|num|number|key))?"
)
# An e-mail address, a UUID, an international telephone number or an IP address.
PERSONAL_TEXT = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
    r"|\+(\d[ ()-]*){9,15}|(\d{1,3}\.){3}\d{1,3}"
)
# Nine digits or more, which may be grouped, as those of a telephone or an account are.
_LONG_CODE = re.compile(r"[+(]*(\d[ ().-]{0,2}){9,18}")
_SERIAL = re.compile(r"(\D+)\d{3,}")
# The fewest values of a column with a person's name, and of one with a key's name or spelling.
MIN_NAMED_PEOPLE, MIN_KEYS = 10, 25
# Integers that all differ are identifiers if chance would have made this many of them tie.
EXPECTED_TIES = 40
# A column's cardinality is high from this many values on, if that is also this many times the rows
# that share a typical value.
MIN_CARDINALITY, CARDINALITY_RATIO = 60, 10
# Integers of one length are codes from this many digits on: if very many repeat, and otherwise.
REPEATED_CODE_DIGITS, CODE_DIGITS = 6, 9


def find_identifiers(columns: list[Column]) -> list[int]:
    """Return the positions of the columns that name their rows, or their rows' owners."""
    columns = list(map(blanks_as_gaps, columns))
    codes = [np.where(column.missing, np.nan, column.values.astype(float)) for column in columns]
    cells = np.column_stack(codes)
    distinct = distinct_rows(cells)[0]
    is_measured = np.array(
        [
            column.kind != "category" and len(np.unique(column.values[distinct])) > FEW_VALUES
            for column in columns
        ]
    )
    return [
        j for j, each in enumerate(columns) if _is_identifier(each, cells, distinct, is_measured)
    ]


def _is_identifier(column: Column, cells: Floats, distinct: Indices, is_measured: Mask) -> bool:
    """``distinct`` omits copies of rows, and ``is_measured`` marks columns of many numbers."""
    name = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(column.name))).lower()
    seen = column.values[distinct][~column.missing[distinct]]
    if not len(seen) or not (column.kind == "category" or _is_whole(column)):
        return False
    values = np.unique(seen)
    fewest = 2 if name.endswith("id") else min(MIN_NAMED_PEOPLE, max(3, len(seen)))
    labels = [str(column.levels[code]) for code in values] if column.kind == "category" else []
    is_thing = bool(_THING_NAME.fullmatch(name))
    is_personal = _PERSONAL_NAME.fullmatch(name) or (labels and _ADDRESS_NAME.fullmatch(name))
    if is_personal and not is_thing and len(values) >= fewest:
        return True
    if labels and all(map(PERSONAL_TEXT.fullmatch, labels)):
        return True
    all_differ = len(values) >= max(ENOUGH_ROWS, NEARLY_ALL * len(seen))
    if is_thing and len(values) < NEARLY_ALL * len(column.values):
        return False
    if column.kind == "number":
        low, high = placeholder_range(seen.astype(np.float64))  # such as 99991231, or 0 for a gap
        usual = values[(values > max(low, 0)) & (values <= min(high, 2**62 - 1))].astype(np.int64)
        if len(usual) and date_digits(usual):
            return False
    elif are_dates(labels):
        return False
    if _KEY_NAME.fullmatch(name) and len(values) >= MIN_KEYS:
        return True
    if column.kind == "number":
        if _MEASURE.fullmatch(name) or (len(usual) and _are_times(usual)):
            return False
        is_counter = column.values.dtype.kind != "f" and len(values) == len(distinct)
        if _NUMBER_NAME.fullmatch(name) and _has_fixed_attributes(column, cells, is_measured):
            return True
        return (is_counter and _are_serial_numbers(values)) or _are_codes(column, usual)
    if find_spelling(column):
        is_digits = all(map(str.isdigit, labels))
        is_code = is_digits and len(set(map(len, labels))) == 1
        return is_code and (all_differ or _has_high_cardinality(column))
    is_owner = _has_high_cardinality(column) or _has_fixed_attributes(column, cells, is_measured)
    if (is_owner or _are_long_codes(labels)) and not are_quantities(labels):
        return True
    prefixes = {match and match[1] for match in map(_SERIAL.fullmatch, labels)}
    if len(prefixes) == 1 and None not in prefixes and len(values) >= MIN_KEYS:
        return True
    # A label for each distinct row names a person if measurements go with it, and else a kind.
    is_person = (
        len(values) >= NEARLY_ALL * len(seen) and len(values) * is_measured.sum() >= MIN_KEYS
    )
    return (is_person and len(values) >= MIN_NAMED_PEOPLE) or bool(identifier_names([column]))


def are_quantities(labels: list[str]) -> bool:
    """Tell whether labels spell numbers or times, and not codes, which have one length."""
    is_code = all(map(str.isdigit, labels)) and len({len(x) for x in labels}) == 1
    return first_odd(labels) is None and not (is_code and len(labels[0]) > len("2024"))


def _has_high_cardinality(column: Column) -> bool:
    """Tell whether most rows have a value that few others do, among very many such values."""
    counts = np.unique(column.values[~column.missing], return_counts=True)[1]
    typical = np.median(counts.repeat(counts))
    return bool(len(counts) >= max(MIN_CARDINALITY, CARDINALITY_RATIO * typical))


def _has_fixed_attributes(column: Column, cells: Floats, is_measured: Mask) -> bool:
    """Tell whether many small groups of rows each share a measurement and one more column."""
    rows = np.flatnonzero(~column.missing)
    _, first, which, counts = np.unique(column.values[rows], True, True, True)
    if len(counts) < MIN_KEYS or not 1 < np.median(counts[which]) <= len(counts):
        return False
    own = cells[rows[first]]
    is_fixed = same(cells[rows], own[which]).all(axis=0) & ~same(own, own[:1]).all(axis=0)
    return bool(is_fixed.sum() > 2 and is_measured[is_fixed].any())  # the label itself is one


def _are_times(values: Array) -> bool:
    """Tell whether sorted integers can be Unix times since 2001, or begin with a year."""
    first, last = str(int(values[0])), str(int(values[-1]))
    if len(first) != len(last):
        return False
    is_unix = len(first) in (10, 13, 16, 19) and "1001" < first < last < "2"
    return is_unix or (len(first) in (10, 12, 14) and "19" < first < last < "21")


def _are_codes(column: Column, values: Array) -> bool:
    """Tell whether integers are long, of one length and not round, as no measurements are."""
    repeats = np.count_nonzero(~column.missing) >= 2 * len(values)
    if len(values) < (MIN_KEYS if repeats else MIN_CARDINALITY):
        return False
    fewest = REPEATED_CODE_DIGITS if repeats and _has_high_cardinality(column) else CODE_DIGITS
    is_long = len(str(values[0])) == len(str(values[-1])) >= fewest
    return is_long and np.bincount(values % 10).max() < 0.3 * len(values)


def _are_long_codes(labels: list[str]) -> bool:
    """Tell whether nearly all labels have far more digits than it takes to number categories."""
    codes = sorted(int(re.sub(r"\D", "", x)) for x in labels if _LONG_CODE.fullmatch(x))
    is_usual = len(codes) >= max(MIN_NAMED_PEOPLE, NEARLY_ALL * len(labels))
    return is_usual and not _are_times(np.array(codes))


def _is_whole(column: Column) -> bool:
    seen = column.values[~column.missing]
    if column.kind != "number":
        return False
    return bool((np.isfinite(seen) & (seen == np.rint(seen))).all())


def _are_serial_numbers(values: Array) -> bool:
    """Tell whether distinct integers lie too close together to be counts or measurements."""
    if values.max() >= 2**62 or {int(values[0]), int(values[-1])} <= set(YEARS):
        return False
    values = values.astype(np.int64)
    # Neighbours at a mean gap g tie about once in 2 g.
    gaps = (values[4:] - values[:-4]) / 4
    return (1 / (2 * gaps)).sum() >= EXPECTED_TIES


def owners_of(columns: list[Column], n_rows: int) -> Indices | None:
    """Return who each row belongs to, by the identifier with the fewest values, if any repeats."""
    owners = None
    for column in map(blanks_as_gaps, columns):
        codes = np.where(column.missing, -1 - np.arange(n_rows), as_category(column).values)
        codes = np.unique(codes, return_inverse=True)[1]
        if codes.max() + 1 < (n_rows if owners is None else owners.max() + 1):
            owners = codes
    return owners


def fit_stand_in(column: Column) -> StandIn:
    is_text = any(type(label) is str for label in column.levels)
    column = blanks_as_gaps(column)
    stand_in: StandIn = {"name": column.name, "has_gaps": bool(column.missing.any())}
    if column.kind == "category" and not is_text:
        column = Column(
            column.name, "number", np.array([*column.levels, 0])[column.values], column.missing
        )
    if column.kind == "category":
        labels = list(map(str, column.levels))
        prefix = "synthetic-"
        while any(label.startswith(prefix) for label in labels):
            prefix = f"re{prefix}"
        suffix = "@example.com" if all("@" in label for label in labels) else ""
        return stand_in | {"prefix": prefix, "suffix": suffix, "start": 10**11, "stop": 10**12}
    if not _is_whole(column):
        raise ValueError(
            f"identifiers lists {column.name!r}, which holds neither text nor whole numbers. "
            "Drop the column, or convert it to text."
        )
    return stand_in | _unused_range(np.unique(column.values[~column.missing]))


def _unused_range(values: Array) -> dict[str, int]:
    """Return round numbers above the values or, if their dtype lacks room, in their widest gap."""
    is_float = values.dtype.kind == "f"
    top = (
        2 ** np.finfo(values.dtype).nmant
        if is_float
        else min(np.iinfo(values.dtype).max, 2**63 - 1)
    )
    taken = [0, *(value for value in map(int, values) if 0 < value < top), top]
    start = 10 ** len(str(taken[-2]))
    if 2 * start <= top:
        return {"start": start, "stop": min(top, start + max(start, 10**9))}
    low, high = max(pairwise(taken), key=lambda gap: gap[1] - gap[0])
    unit = 10 ** max(0, len(str(high - low)) - 2)
    return {"start": ((low + 1) // unit + 1) * unit, "stop": (high - 1) // unit * unit}


def presence(column: Column) -> Column:
    """Return all that a model may learn of an identifier: which cells are present or blank."""
    labels = np.where(blanks_as_gaps(column).missing, column.cells().astype(object), PRESENT)
    return as_category(Column(column.name, "other", labels, column.missing))


def draw_numbers(stand_in: StandIn, n_rows: int, n_kept: int, rng: np.random.Generator) -> Indices:
    """Return fresh numbers for rows of which ``n_kept`` will be kept, distinct if there is room."""
    room = max(0, stand_in["stop"] - stand_in["start"])
    if room < n_kept:
        raise ValueError(
            f"The dtype of the identifier {stand_in['name']!r} has room for {room} fresh values, "
            f"and not for {n_kept}. Fit with that column as 64-bit integers."
        )
    return stand_in["start"] + rng.choice(room, n_rows, replace=room < n_rows)


def write_stand_ins(stand_in: StandIn, numbers: Indices, gaps: Column | None) -> Column:
    """Return the column that these numbers stand for, given its drawn ``presence``, if any."""
    name, missing = stand_in["name"], gaps.missing if gaps else np.zeros(len(numbers), dtype=bool)
    if "prefix" not in stand_in:
        return Column(name, "number", numbers, missing)
    labels = [f"{stand_in['prefix']}{number}{stand_in['suffix']}" for number in numbers.tolist()]
    if gaps:
        labels = [
            old if is_blank(old) else new for old, new in zip(gaps.cells(), labels, strict=True)
        ]
    return as_category(Column(name, "other", np.array(labels, dtype=object), missing))


def with_labels(dtype: dict[str, Any], labels: list[Any]) -> dict[str, Any]:
    """Return a dtype that declares these labels in place of its own, if it declares any."""
    if "made_from" in dtype:  # times, whose ticks are stored beside them
        ticks = dict(zip(dtype["labels"], dtype["made_from"][0], strict=True))
        dtype = dtype | {"made_from": [[ticks[x] for x in labels], dtype["made_from"][1]]}
    if "labels" in dtype:
        return dtype | {"labels": labels}
    if "categories" in dtype.get("options", {}):
        return dtype | {"options": {"categories": labels}}
    return dtype
