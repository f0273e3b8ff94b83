"""The threat model: a row may move within a ball around it, and a box. It needs no torch."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._base.sklearn_private import Interval, Options
from .._base.types import Array, Floats, Indices, Mask
from .._data.columns import by_label, column_positions, labels_of
from .._data.encoding import NUMBER, Encoding

RADIUS = [Interval(Real, 0, None, closed="left"), "array-like"]
THREAT_CONSTRAINTS: dict[str, list[Any]] = {
    "norm": [Options(Real, {2, np.inf})],
    "bounds": [None, tuple, list],
    "frozen": [None, "array-like"],
}
# A move is shortened by this share, which covers the rounding of its length.
SHRINKAGE = 1e-13
# Lengths in L2 square the radius, which must not overflow.
MAX_RADIUS = 1e150


class ThreatModel(NamedTuple):
    """The points z with ``|(z - x) / radius| <= 1`` in ``norm`` and ``low <= z <= high``.

    The arrays hold one value per column. A frozen column has radius 0.
    """

    radius: Floats
    norm: float
    low: Floats
    high: Floats

    def on_encoding(self, encoding: Encoding) -> "ThreatModel":
        """Return the same threat to the encoded columns, among which only numbers move."""
        source, is_number = encoding.source, encoding.kind == NUMBER
        low = np.where(is_number, self.low[source], -np.inf)
        high = np.where(is_number, self.high[source], np.inf)
        return ThreatModel(self.radius[source] * is_number, self.norm, low, high)

    def move_limits(self, X: Array) -> tuple[Floats, Floats]:
        """Return how far down and how far up each cell may go. A missing one stays put."""
        down, up = (self.low - X).clip(-self.radius, 0), (self.high - X).clip(0, self.radius)
        down[np.isnan(X)] = up[np.isnan(X)] = 0
        return down, up

    def apply(self, X: Array, move: Floats) -> Array:
        """Return ``X + move`` in X's dtype, rounded towards X so that it breaks no limit."""
        move = move * (1 - SHRINKAGE)
        exact = X + move
        exact = np.where(np.abs(exact - X) > np.abs(move), np.nextafter(exact, X), exact)
        exact = exact.clip(np.minimum(self.low, X), np.maximum(self.high, X))
        largest = np.finfo(X.dtype).max
        rounded = exact.clip(-largest, largest).astype(X.dtype)
        too_far = np.where(exact > X, rounded > exact, rounded < exact)
        return np.where(too_far, np.nextafter(rounded, X), rounded)


class ColumnLayout(NamedTuple):
    """The shape of one sample as the user holds it, and the names of a frame's columns."""

    shape: tuple[int, ...]
    names: list[Any] | None
    # The columns of a raw table that hold numbers. None if any column can move.
    numbers: Mask | None = None

    @classmethod
    def of(cls, X: Any, shape: tuple[int, ...]) -> "ColumnLayout":
        """Return the columns of X, whose samples have this shape."""
        return cls(shape, list(X.columns) if hasattr(X, "columns") else None)

    def per_column(self, value: Any, what: str) -> Floats:
        """Return one number per flat column. By label, those that cannot move may be left out."""
        size, given = math.prod(self.shape), labels_of(value)
        if self.numbers is not None and self.names and given is not None:
            fixed = [self.names[j] for j in np.flatnonzero(~self.numbers)]
            if not set(fixed) & set(given) and given != list(range(len(given))):
                value = dict.fromkeys(fixed, 0) | dict(value.items())
        array = np.asarray(by_label(value, self.names or range(size), what), dtype=np.float64)
        if np.isnan(array).any():
            raise ValueError(f"{what} contains NaN.")
        try:
            return np.broadcast_to(array, size if array.shape == (size,) else self.shape).flatten()
        except ValueError:
            raise ValueError(
                f"{what} has shape {array.shape}, but a sample has shape {self.shape}."
            ) from None

    def radii(self, radius: Any) -> Floats:
        """Return a checked radius for each column."""
        radii = self.per_column(radius, "radius")
        if not ((radii >= 0) & (radii <= MAX_RADIUS)).all():
            raise ValueError(f"radius must be from 0 to {MAX_RADIUS:g}; got {radius!r}.")
        if self.numbers is None:
            return radii
        is_one = np.ndim(radius) == 0 and labels_of(radius) is None
        if not is_one and len(asked := np.flatnonzero(radii * ~self.numbers)):
            raise ValueError(
                f"radius is not 0 for column {self.label(asked[0])!r}, which cannot move: only "
                "numbers do, and not categories, booleans or dates."
            )
        return radii * self.numbers

    def label(self, j: Any) -> Any:
        return self.names[j] if self.names else int(j)

    def positions(self, frozen: Any) -> Indices:
        """Return the flat columns that a mask, or a list of positions or names, picks."""
        # Flags held as objects would otherwise pass for the positions 0 and 1.
        items = frozen.values() if isinstance(frozen, dict) else np.asarray(frozen, object).flat
        if {type(item) for item in items} in ({bool}, {np.bool_}, {bool, np.bool_}):
            return np.flatnonzero(self.per_column(frozen, "frozen"))
        labels = self.names or range(math.prod(self.shape))
        return np.array(column_positions(frozen, labels, "frozen"), dtype=np.intp)


def check_threat(
    X: Array, columns: ColumnLayout, radius: Any, norm: float, bounds: Any, frozen: Any
) -> ThreatModel:
    """Return the threat to some flat rows, which must lie within the bounds."""
    radii = columns.radii(radius)
    if frozen is not None:
        radii[columns.positions(frozen)] = 0
    low, high = _check_bounds((None, None) if bounds is None else bounds, columns)
    if columns.numbers is not None:
        low[~columns.numbers], high[~columns.numbers] = -np.inf, np.inf
    least, most = np.fmin.reduce(X), np.fmax.reduce(X)
    # In float32, 0.1 is a little over a bound of 0.1.
    dtype = X.dtype if X.dtype.kind == "f" else np.float64
    with np.errstate(over="ignore"):
        outside = np.flatnonzero((least < low.astype(dtype)) | (most > high.astype(dtype)))
    if len(outside):
        j = int(outside[0])
        raise ValueError(
            f"X is outside bounds: column {columns.label(j)!r} runs from "
            f"{least[j]:g} to {most[j]:g}, and its bounds are ({low[j]:g}, {high[j]:g})."
        )
    return ThreatModel(radii, float(norm), low, high)


def _check_bounds(bounds: Any, columns: ColumnLayout) -> tuple[Floats, Floats]:
    if len(bounds) != 2:
        raise ValueError(f"bounds must be (low, high); got {len(bounds)} items.")
    is_square = all(np.shape(side) == (2,) for side in bounds)
    if is_square and (isinstance(bounds, list) or any(isinstance(s, tuple) for s in bounds)):
        raise ValueError(
            f"bounds={bounds!r} is ambiguous for two columns: it could be (low, high) or one "
            "pair per column. Write a tuple of two arrays (low, high)."
        )
    low, high = (
        columns.per_column(default if side is None else side, "bounds")
        for side, default in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if (low > high).any():
        raise ValueError(f"bounds must be (low, high) with low <= high; got {bounds!r}.")
    return low, high
