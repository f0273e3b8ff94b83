"""Pool the labels that would give their few holders away, in a column that is no identifier.

A few rare labels are just rare categories. Many of them are likely to be names, small places or
remarks, as is any that reads like free text. The model learns and draws one label in their place.
A label that a dtype declares and no row holds is the rarest of all, and needs no replacement.
"""

import re
from itertools import compress
from typing import Any

import numpy as np

from ..._base.types import Indices
from ..._data.frames import Column, as_category, level_codes
from ..._data.schema import NEARLY_ALL
from ._exposure import MIN_PEOPLE
from ._identifiers import PERSONAL_TEXT, are_quantities
from ._marginals import labels_in_use
from ._text import DATE

POOL = "(rare)"
MANY_RARE_LABELS, SENTENCE_WORDS = 20, 5
# In a small table, up to this many labels that together have this share of the rows can be rare
# only for lack of rows.
MAX_RARE_KINDS, MIN_RARE_KINDS_SHARE = 100, 0.05
# Words that each begin with a capital, or with a letter beyond ASCII.
_FULL_NAME = re.compile(r"[^\W\d_a-z][\w'.-]*,?( [^\W\d_a-z][\w'.-]*)+")
_INTERVAL = re.compile(r"[(\[].+, .+[)\]]")
# An e-mail address, or the digits of a telephone or an account.
_CONTACT = re.compile(r"\w@[\w-]+\.\w|(\d[ -]?){9}")


def labels_to_keep(column: Column, owners: Indices | None) -> list[Any] | None:
    """Return the labels that draws may show, with the pool last, or None if that is all of them."""
    labels = list(column.levels) if column.kind == "category" else []
    # Only text can give anyone away, and the intervals of a binned number do not.
    texts = [x if isinstance(x, str) and not _INTERVAL.fullmatch(x) else "" for x in labels]
    if not any(texts):
        return None
    present = ~column.missing
    codes = column.values[present].astype(np.intp)
    rows = holders = np.bincount(codes, minlength=len(labels))
    if owners is not None:
        held = np.unique(owners[present] * len(labels) + codes) % len(labels)
        holders = np.bincount(held, minlength=len(labels))
    is_hidden = ((rows < MIN_PEOPLE) | (holders == 1)) & list(map(bool, texts))
    is_rare = is_hidden & (rows > 0)
    are_many = is_rare.sum() >= min(MANY_RARE_LABELS, max(MIN_PEOPLE, NEARLY_ALL * len(codes)))
    rare_texts = list(compress(texts, is_rare))
    if not are_many or _from_short_list(rare_texts, holders[is_rare], len(codes)):
        is_hidden &= list(map(_is_free_text, texts, holders.tolist()))
    is_hidden |= [bool(PERSONAL_TEXT.fullmatch(text)) for text in texts]
    hidden = list(compress(texts, is_hidden))
    if not rows[is_hidden].any() or are_quantities(hidden) or all(map(DATE.fullmatch, hidden)):
        return None
    return [x for x in compress(labels, ~is_hidden & (rows > 0)) if x != POOL] + [POOL]


def _from_short_list(labels: list[str], holders: Indices, n_rows: int) -> bool:
    """Tell whether rare labels come from a short list, as states do, and would be common in time.

    By Chao's estimate, f1^2 / (2 f2) labels are yet unseen if f1 have one holder and f2 have two.
    """
    f1, f2 = (np.count_nonzero(holders == k) for k in (1, 2))
    return bool(
        len(labels) <= MAX_RARE_KINDS
        and holders.sum() >= MIN_RARE_KINDS_SHARE * n_rows
        and f1 * (f1 - 1) / (2 * (f2 + 1)) < 1.5 * len(labels)
        and sum(bool(_FULL_NAME.fullmatch(x)) for x in labels) < len(labels) / 2
    )


def has_revealing_unused_labels(column: Column) -> bool:
    """Tell whether the labels that no row holds are many, or include one that reads as personal.

    A few others, such as an answer that nobody gave, stay in the dtype, and so keep its codes.
    """
    if column.kind != "category":
        return False
    unused = list(map(str, set(column.levels) - set(labels_in_use(column))))
    if all(map(_INTERVAL.fullmatch, unused)):
        return False
    if not column.ordered and any(map(_FULL_NAME.fullmatch, unused)):  # a scale has no names
        return True
    is_personal = any(_is_free_text(x, 0) or PERSONAL_TEXT.fullmatch(x) for x in unused)
    return is_personal or len(unused) >= MANY_RARE_LABELS


def _is_free_text(label: str, n_holders: int) -> bool:
    return (n_holders <= 1 and len(label.split()) >= SENTENCE_WORDS) or bool(_CONTACT.search(label))


def pooled(column: Column, labels: list[Any]) -> Column:
    """Return the column with the pool in place of each label that is not among these."""
    codes = level_codes(as_category(column), labels)
    codes = np.where(column.missing, -1, np.where(codes < 0, labels.index(POOL), codes))
    return Column(
        column.name, "category", codes, column.missing, [x for x in labels if x is not None]
    )


def rare_cells(column: Column, labels: list[Any]) -> Column:
    """Return the column with a gap in place of each label that is among these."""
    column = as_category(column)
    missing = column.missing | (level_codes(column, labels) >= 0)
    codes = np.where(missing, -1, column.values)
    return Column(f"rare value of {column.name}", "category", codes, missing, column.levels)
