"""The fixed, column-by-column part of a flow, computed in float64 on the user's own units.

Each column is freed from its bounds, has its tails drawn in by ``asinh``, and is standardised.
While fitting, repeated values are first spread over a cell, so that no spike can form on them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Floats = NDArray[np.float64]

N_POINT_MASSES = 16
MIN_POINT_MASS = 0.005
N_WARP_POINTS = 1024
N_WARP_WINDOWS = 16
MAX_SHARPENING = 1.2
WARP_CENTRES = np.array([0.5, 0.0, 0.03, 0.1, 0.25, 0.75, 0.9, 0.97, 1.0])
WARP_WIDTHS = 2.0 ** np.arange(3, -5, -1)
# A width, in ranges of the column, at which asinh is linear to within rounding on any real data.
STRAIGHT = 1e30
# Beyond this, squares overflow. The density there is zero in floating point anyway.
FARTHEST = 1e100
LOG_LARGEST = 700.0
# A column is in a linear relation if the others leave this share of its deviation or less.
RELATION_SLACK = 0.05
# What straightening a column must gain, in nats a row, to be worth its lighter tails.
RELATION_GAIN = 0.3


class Cells(NamedTuple):
    """The width over which each value of one column is spread."""

    step: float
    masses: Floats
    mass_widths: Floats
    n_values: int

    def width(self, values: Floats) -> Floats:
        width = np.full(len(values), self.step)
        for mass, mass_width in zip(self.masses, self.mass_widths, strict=True):
            width[values == mass] = mass_width
        return width


def weighted_quantile(ordered: Floats, weight: Floats, levels: Any) -> Any:
    """Return quantiles of values that are already sorted."""
    total = np.cumsum(weight)
    return ordered[np.searchsorted(total, levels * total[-1]).clip(max=len(ordered) - 1)]


def find_cells(column: Floats, weight: Floats) -> Cells:
    """Return the cells of one column.

    A column of whole numbers, or one whose values mostly repeat, lies on a grid, and every value
    gets the median gap. A point mass (a cap, a run of zeros) gets its share of the rows times
    half the median distance to the others, which holds its density near that of its column.
    """
    values, codes, n_rows = np.unique(column, return_inverse=True, return_counts=True)
    if len(values) == 1:
        return Cells(1.0, np.empty(0), np.empty(0), 1)
    mass = np.bincount(codes, weight)
    share = mass / mass.sum()
    repeated = (n_rows > 1) | (mass >= 2) | (share > min(0.5, 5 * np.median(share)))
    # Every large enough float is whole, which says nothing about a grid.
    whole = (values == np.round(values)).all() and np.ptp(values) < 2**32
    on_grid = whole or repeated.mean() >= 0.5
    step = float(np.quantile(np.diff(values), 0.5, method="lower")) if on_grid else 0.0
    heavy = np.flatnonzero(repeated & (share >= MIN_POINT_MASS))
    heavy = heavy[np.argsort(-share[heavy], kind="stable")[:N_POINT_MASSES]]
    widths = np.empty(len(heavy))
    for k, position in enumerate(heavy):
        distance = np.abs(values - values[position])
        others = np.argsort(distance, kind="stable")[1:]
        widths[k] = share[position] * weighted_quantile(distance[others], share[others], 0.5) / 2
    wider = widths > step
    return Cells(step, values[heavy[wider]], widths[wider], len(values))


class Support(NamedTuple):
    """Each column's bounds, and the point from which it is measured: a bound, if it has one."""

    low: Floats
    high: Floats
    origin: Floats

    def read(self, X: NDArray[Any]) -> Floats:
        """Return X in float64, with a bound that float32 rounded put back exactly."""
        exact = X.astype(np.float64)
        if X.dtype == np.float32:
            for bound in (self.low, self.high):
                exact = np.where(bound.astype(np.float32) == X, bound, exact)
        return exact

    def offsets(self, X: NDArray[Any], width: Floats, uniform: Floats) -> Floats:
        """Return ``X - origin``, moved to the fraction ``uniform`` of its cell within bounds."""
        offset = X - self.origin
        start = np.maximum(offset - width / 2, self.low - self.origin)
        stop = np.minimum(offset + width / 2, self.high - self.origin)
        return start + (stop - start) * uniform

    def release(self, offset: Floats) -> tuple[Floats, Floats]:
        """Map onto the whole line, by a logarithm or a logit. Also return the log slope."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        if not (has_low | has_high).any():
            return offset, np.zeros_like(offset)
        tiny = np.finfo(np.float64).tiny
        above = np.log(np.where(has_low, offset, 1).clip(tiny))
        below = np.log(np.where(has_high, self.high - self.origin - offset, 1).clip(tiny))
        log_span = np.log(np.where(has_low & has_high, self.high - self.low, 1))
        return np.where(has_low | has_high, above - below, offset), log_span - above - below

    def confine(self, free: Floats) -> Floats:
        """Invert ``release``, and return values in the user's units."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        offset = free.copy()
        both, lower, upper = has_low & has_high, has_low & ~has_high, has_high & ~has_low
        offset[:, both] = (self.high - self.low)[both] * expit(free[:, both])
        offset[:, lower] = np.exp(free[:, lower].clip(max=LOG_LARGEST))
        offset[:, upper] = -np.exp(-free[:, upper].clip(min=-LOG_LARGEST))
        return (self.origin + offset).clip(self.low, self.high)


class Warp(NamedTuple):
    """``(asinh((u - centre) / width) - mean) / deviation``, for each column."""

    centre: Floats
    width: Floats
    mean: Floats
    deviation: Floats

    def forward(self, free: Floats) -> tuple[Floats, Floats]:
        """Return the standardised values and the log slope."""
        with np.errstate(over="ignore"):
            scaled = ((free - self.centre) / self.width).clip(-FARTHEST, FARTHEST)
        log_slope = -0.5 * np.log1p(scaled**2) - np.log(self.width * self.deviation)
        return (np.arcsinh(scaled) - self.mean) / self.deviation, log_slope

    def inverse(self, standard: Floats) -> Floats:
        limit = np.arcsinh(FARTHEST)
        bent = (standard * self.deviation + self.mean).clip(-limit, limit)
        return self.centre + self.width * np.sinh(bent)


def fit_warp(points: Floats, n_rows: float, bend: bool) -> tuple[float, float, float, float]:
    """Return the warp under which one column's quantiles ``points`` are most nearly normal.

    This is Johnson's SU family, which runs from the normal to the log-normal, fitted by maximum
    likelihood on a grid. The gentlest warp is kept unless another wins by the BIC's margin.
    """
    if bend:
        spread = np.subtract(*np.quantile(points, [0.84, 0.16])) / 2 or np.ptp(points)
        centres, widths = np.meshgrid(np.quantile(points, WARP_CENTRES), spread * WARP_WIDTHS)
        centres, widths = centres.reshape(-1, 1), widths.reshape(-1, 1)
    else:
        centres, widths = np.array([[points.mean()]]), np.array([[STRAIGHT * np.ptp(points)]])
    scaled = (points - centres) / widths
    bent = np.arcsinh(scaled)
    deviations = bent.std(axis=1)
    fit = -np.log(deviations * widths[:, 0]) - 0.5 * np.log1p(scaled**2).mean(axis=1)
    fit[0] += np.log(n_rows) / n_rows
    # A warp can also look more normal by crushing one of two clusters, which helps no flow.
    marks = np.argsort(points)[:: len(points) // N_WARP_WINDOWS]
    gaps = np.diff(bent[:, marks]) / deviations[:, None]
    peakedness = (1 / gaps[:, (gaps > 0).all(axis=0)]).sum(axis=1)
    fit[peakedness > MAX_SHARPENING * peakedness[0]] = -np.inf
    best = fit.argmax()
    return centres[best, 0], widths[best, 0], bent[best].mean(), deviations[best]


class Columns(NamedTuple):
    """The whole column-by-column map."""

    support: Support
    warp: Warp
    # A value that lies on a bound, where the map is infinite, is read as this far inside it.
    insets: Floats

    def forward(self, X: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return the standardised rows and the log-determinant of each."""
        low, high, origin = self.support
        X = self.support.read(X)
        offset = X - origin + self.insets[0] * (low == X) - self.insets[1] * (high == X)
        free, log_release = self.support.release(offset)
        standard, log_warp = self.warp.forward(free)
        return standard, (log_release + log_warp).sum(axis=1)

    def inverse(self, standard: Floats) -> Floats:
        return self.support.confine(self.warp.inverse(standard))

    def outside(self, X: NDArray[Any]) -> NDArray[np.bool_]:
        X = self.support.read(X)
        return (self.support.low > X) | (self.support.high < X)

    def dequantise(self, X: NDArray[Any], cells: list[Cells], rng: np.random.Generator) -> Floats:
        """Return standardised rows, with each value moved to a random place in its cell."""
        X = self.support.read(X)
        width = np.column_stack([c.width(values) for c, values in zip(cells, X.T, strict=True)])
        width = _widen_on_bounds(X, width, self.support, self.insets)
        offset = self.support.offsets(X, width, rng.random(X.shape))
        return self.warp.forward(self.support.release(offset)[0])[0]

    def to_arrays(self) -> dict[str, Floats]:
        return {**self.support._asdict(), **self.warp._asdict(), "insets": self.insets}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Floats]) -> "Columns":
        support = Support(*(arrays[name] for name in Support._fields))
        return cls(support, Warp(*(arrays[name] for name in Warp._fields)), arrays["insets"])


def _widen_on_bounds(X: Floats, width: Floats, support: Support, insets: Floats) -> Floats:
    """Give values on a bound the cell whose inner half has the inset at its middle."""
    return np.where(
        support.low == X, 4 * insets[0], np.where(support.high == X, 4 * insets[1], width)
    )


def fit_columns(
    X: NDArray[Any], rows: NDArray[np.intp], weight: Floats, bounds: Floats, bend: bool
) -> tuple[Columns, list[Cells]]:
    """Fit the map and the cells to ``X[rows]``. ``bounds`` has shape (2, n_columns)."""
    fitted = [_fit_column(X[rows, j], weight, bounds[:, j], j, bend) for j in range(X.shape[1])]
    cells, origin, warp, insets = zip(*fitted, strict=True)
    support = Support(bounds[0], bounds[1], np.array(origin))
    return Columns(support, Warp(*np.transpose(warp)), np.transpose(insets)), list(cells)


def keep_linear_relations(
    columns: Columns, cells: list[Cells], X: NDArray[Any], weight: Floats, rng: np.random.Generator
) -> Columns:
    """Leave unbent the columns of a tight linear relation, such as parts and their total.

    Bending them would curve a relation that whitening otherwise captures exactly. They are
    straightened only if a normal then fits the rows ``X`` clearly better.
    """
    if len(X) < 4 * X.shape[1]:
        return columns
    share = weight / weight.sum()
    free = columns.warp.inverse(columns.dequantise(X, cells, rng))
    span, centre = np.ptp(free, axis=0), share @ free
    if not span.all():
        return columns
    deviation = np.sqrt(share @ ((free - centre) / span) ** 2) / STRAIGHT
    straight = Warp(centre, STRAIGHT * span, np.zeros_like(centre), deviation)

    def covariance(standard: Floats) -> Floats:
        centred = standard - share @ standard
        return (centred.T * share) @ centred + 1e-6 * np.eye(len(centre))

    def likelihood(warp: Warp) -> float:
        standard, log_slope = warp.forward(free)
        return share @ log_slope.sum(axis=1) - np.linalg.slogdet(covariance(standard))[1] / 2

    slack = np.linalg.inv(covariance(straight.forward(free)[0])).diagonal() ** -0.5
    tight = slack < RELATION_SLACK
    mixed = Warp(*np.where(tight, straight, columns.warp))
    gain = likelihood(mixed) - likelihood(columns.warp)
    return columns._replace(warp=mixed) if gain > RELATION_GAIN * tight.sum() else columns


def _fit_column(
    column: NDArray[Any], weight: Floats, bounds: Floats, position: int, bend: bool
) -> tuple[Cells, float, tuple[float, ...], Floats]:
    low, high = bounds
    column = Support(low, high, low).read(column)
    least, most = column.min(), column.max()
    if least < low or most > high:
        raise ValueError(
            f"Column {position} of X runs from {least} to {most}, "
            f"outside its bounds ({low}, {high})."
        )
    if max(-least, most) > FARTHEST:
        raise ValueError(f"Column {position} of X has values beyond {FARTHEST:g}. Rescale it.")
    cells = find_cells(column, weight)
    order = np.argsort(column, kind="stable")
    levels = (np.arange(N_WARP_POINTS) + 0.5) / N_WARP_POINTS
    points = weighted_quantile(column[order], weight[order], levels)
    origin = next(value for value in (low, high, points[len(points) // 2]) if np.isfinite(value))
    support = Support(*np.array([[low], [high], [origin]]))

    insets = np.zeros(2)
    for side, bound in enumerate((low, high)):
        if np.isfinite(bound):
            nearest = np.abs(column[column != bound] - bound).min(initial=np.inf)
            cell = cells.width(np.array([bound]))[0] or nearest
            insets[side] = min(cell, high - low) / 4

    width = _widen_on_bounds(points, cells.width(points), support, insets)
    # Multiples of the golden ratio fill each cell evenly, with no random draw.
    uniform = ((np.arange(N_WARP_POINTS) + 1) * (np.sqrt(5) - 1) / 2) % 1
    free = support.release(support.offsets(points[:, None], width[:, None], uniform[:, None]))[0]
    n_rows = max(len(column), weight.sum(), 2)
    return cells, origin, fit_warp(free[:, 0], n_rows, bend), insets
