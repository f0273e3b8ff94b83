"""Token sequences in the forms that users hold them, and their integer codes."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._base.errors import warn
from ..._base.types import Array, Floats
from ._ragged import Ragged

# One code serves as both the start and the end token. The vocabulary's codes come last.
BOUNDARY, UNKNOWN, FIRST_TOKEN = range(3)

Tokens = Sequence[Any]


def read_tokens(X: Any, name: str, *, allow_single: bool = False) -> list[Tokens]:
    """Return a list of strings and lists of tokens, without any padding.

    With ``allow_single``, a string or a flat collection of numbers is one sequence.
    """
    if sparse.issparse(X):
        raise TypeError(f"{name} must hold token sequences, which a sparse matrix does not.")
    if isinstance(X, Mapping | Set) or not isinstance(X, Iterable):
        raise TypeError(f"{name} must be a list of token sequences; got {type(X).__name__}.")
    items = [X] if isinstance(X, str | bytes) else _as_list(X)
    if not items:
        raise ValueError(f"{name} holds no sequences.")
    if isinstance(X, str | bytes) or not any(isinstance(item, Iterable) for item in items):
        if not allow_single:
            raise ValueError(
                f"{name} must hold a sequence for each sample, but it is one sequence. "
                "Put a single sample in a list."
            )
        items = items if isinstance(X, str | bytes) else [items]
    return [_as_sequence(item, f"Sequence {i} of {name}") for i, item in enumerate(items)]


def _as_list(X: Any) -> list[Any]:
    if len(getattr(X, "shape", ())) == 2:
        rows = np.asanyarray(X, None if isinstance(X, np.ndarray) else object).tolist()
        # One column of texts, as a frame or a ColumnTransformer gives it.
        is_column = X.shape[1] == 1 and any(isinstance(row[0], Iterable) for row in rows)
        return [row[0] for row in rows] if is_column else rows
    return X.tolist() if hasattr(X, "tolist") else list(X)


def _as_sequence(item: Any, label: str) -> Tokens:
    if isinstance(item, str):
        return str(item)
    if isinstance(item, Mapping | Set) or not isinstance(item, Iterable):
        raise ValueError(f"{label} must be a string or a list of tokens; got {item!r:.60}.")
    tokens = item.tolist() if hasattr(item, "tolist") else list(item)
    try:
        distinct = set(tokens)
    except TypeError as error:
        raise TypeError(f"{label} has a token that is not hashable: {error}.") from None
    if all(type(token) in (str, int) for token in distinct):
        return tokens
    while tokens and _is_missing(tokens[-1]):
        tokens.pop()
    return [_plain(token, label) for token in tokens]


def _is_missing(token: Any) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    return token is None or (token == token) not in {True}


def _plain(token: Any, label: str) -> Any:
    if _is_missing(token):
        raise ValueError(f"{label} has NaN or None inside it. They may only pad its end.")
    token = token.item() if isinstance(token, np.generic) else token
    if isinstance(token, float) and not token.is_integer():
        raise ValueError(
            f"{label} holds {token}, which is a measurement and not a token. Bin such values first."
        )
    return int(token) if isinstance(token, float) else token


def are_texts(sequences: Iterable[Tokens]) -> bool:
    return all(isinstance(sequence, str) for sequence in sequences)


def learn_vocabulary(sequences: list[Tokens], weight: Floats, name: str) -> list[Any]:
    """Return the sorted tokens of the sequences that have any weight."""
    tokens = set(chain.from_iterable(sequences[row] for row in np.flatnonzero(weight)))
    if not tokens:
        raise ValueError(f"Every sequence of {name} is empty.")
    return sorted(tokens, key=lambda t: (type(t).__name__, t if type(t) in (str, int) else repr(t)))


def encode(sequences: list[Tokens], vocabulary: list[Any], *, framed: bool) -> Ragged:
    """Return the codes of sequences. ``framed`` puts the boundary before and after each."""
    code = {token: FIRST_TOKEN + place for place, token in enumerate(vocabulary)}
    codes = np.fromiter((code.get(t, UNKNOWN) for t in chain.from_iterable(sequences)), np.int64)
    plain = Ragged(codes, [len(sequence) for sequence in sequences])
    if not framed:
        return plain
    edges = np.concatenate([plain.starts, plain.starts + plain.lengths])
    return Ragged(np.insert(codes, edges, BOUNDARY), plain.lengths + 2)


def drop_unused(vocabulary: list[Any], fitted: Ragged) -> list[Any]:
    """Return the tokens that ``fitted`` has, and recode its values for them, in place.

    Held-out sequences share those values, so a token of theirs alone becomes unknown. Left in the
    vocabulary, it would keep a random embedding and be trained to have no probability.
    """
    used = np.unique(fitted.values[fitted.positions()])
    used = used[used >= FIRST_TOKEN]
    if not len(used):
        raise ValueError("early_stopping leaves no token to train on. Pass a validation set.")
    code = np.full(FIRST_TOKEN + len(vocabulary), UNKNOWN)
    code[BOUNDARY], code[used] = BOUNDARY, FIRST_TOKEN + np.arange(len(used))
    fitted.values[:] = code[fitted.values]
    return [vocabulary[place] for place in used - FIRST_TOKEN]


def warn_if_mostly_unknown(codes: Ragged, name: str) -> None:
    """Warn if most tokens are unknown, as when words are given to a model of characters."""
    unknown, known = (codes.values == UNKNOWN).sum(), (codes.values >= FIRST_TOKEN).sum()
    if unknown > known:
        warn(
            f"{unknown} of the {unknown + known} tokens of {name} were not seen in the fit, and "
            "all read as one unknown token. A string is read as characters, a list as tokens.",
        )


def before_boundary(codes: Array) -> Array:
    return codes[: np.append(codes == BOUNDARY, True).argmax()]


def decode(codes: Array, vocabulary: list[Any], as_text: bool) -> Any:
    """Return the tokens before the first boundary."""
    tokens = [vocabulary[code - FIRST_TOKEN] for code in before_boundary(codes).tolist()]
    return "".join(tokens) if as_text else tokens


class RareTokenDropout:
    """Replaces tokens that occur once by the unknown token, half of the time, so that it is learnt.

    Tokens that occur once are the best evidence of how often, and where, new ones will turn up.
    """

    def __init__(self, codes: Ragged, weight: Floats, generator: torch.Generator) -> None:
        copies = np.repeat(np.maximum(weight, 1), codes.lengths)
        is_rare = np.bincount(codes.values[codes.positions()], copies) < 2
        is_rare[:FIRST_TOKEN] = False
        self.chance = torch.tensor(is_rare / 2, dtype=torch.float32, device=generator.device)
        self.generator = generator

    def hide(self, codes: Tensor) -> Tensor:
        draws = self.chance.new_empty(codes.shape).uniform_(generator=self.generator)
        return codes.masked_fill(draws < self.chance[codes], UNKNOWN)
