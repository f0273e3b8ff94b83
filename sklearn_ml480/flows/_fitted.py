"""A fitted density in the user's units: the column transform and the flow, applied by blocks."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from .._base.blocks import row_blocks
from .._base.types import Array, Floats
from .._torch import for_inference
from ._boundary import BoundaryCells
from ._columns import ColumnTransform
from ._context import encode_context, no_context
from ._maps import LOG_ROOT_TWO_PI
from ._mixed import MixedFlow
from ._network import DensityNetwork, Flow, InvertibleNetwork
from ._reduction import MixedReducedFlow, ReducedFlow
from ._states import CONTINUOUS, UNSEEN, UNSEEN_PROBABILITY, States

# How often ``sample`` draws a far row again before it keeps it.
MAX_REDRAWS = 10


def make_flow(**layout: Any) -> DensityNetwork:
    """Return the kind of flow that a layout describes."""
    if "n_inputs" in layout:
        return MixedReducedFlow(**layout) if "frequencies" in layout else ReducedFlow(**layout)
    return MixedFlow(**layout) if "frequencies" in layout else Flow(**layout)


def _defensive_mixture(log_density: Floats, log_simple: Floats) -> Floats:
    """Give a tiny share of the mass to a simple law, which bounds what any one row can cost.

    Away from the training rows, a network may predict a narrow conditional in the wrong place, and
    layers multiply the error. Such rows are too rare for a few held-out ones to reveal them.
    """
    return np.logaddexp(
        np.log1p(-UNSEEN_PROBABILITY) + log_density, np.log(UNSEEN_PROBABILITY) + log_simple
    )


class FittedDensity:
    """Rebuilt from the saved arrays on first use. ``y`` has a row for each row of ``X``.

    ``numbers`` and ``places`` are the two parts of a table that ``States.encode`` returns.
    """

    def __init__(
        self, state: dict[str, Any], network: Callable[..., DensityNetwork] = make_flow
    ) -> None:
        self.columns = ColumnTransform.from_arrays(state["columns"])
        self.states = States.from_saved(state["states"])
        self.support, self.boundary = self.columns.support, self.columns.boundary
        self.context, self.order = state["context"], state["order"]
        self.flow = for_inference(network(**state["layout"]), state["weights"])
        self.is_triangular = state["layout"].get("triangular", False)
        self.has_normal_share = state.get("has_normal_share", False)

    def log_density(self, X: Array, y: Array) -> Floats:
        """Return the log-density in the units of X, which is ``-inf`` outside the bounds."""
        result = np.empty(len(X))
        for rows in self.flow.blocks(len(X)):
            result[rows] = self._block_log_density(X[rows], y[rows])
        return result

    def _block_log_density(self, X: Array, y: Array) -> Floats:
        """Return ``_change_of_variables``, corrected beside the bounds and for constant columns."""
        numbers, places = self._encode(X)
        if self.boundary.widths.any():
            log_density = self.boundary.log_density(
                lambda rows, at: self._change_of_variables(rows, y[at], places[at]),
                numbers + self.support.inset(numbers),
            )
        else:
            log_density = self._change_of_variables(numbers, y, places)
        log_density += self.columns.log_cell_factors(numbers) + self.states.log_fixed_probability(X)
        return np.where(self.support.outside(numbers).any(axis=1), -np.inf, log_density)

    def _change_of_variables(self, numbers: Floats, y: Array, places: Floats) -> Floats:
        """Return the network's log-density plus the column transform's log-determinant."""
        standard, log_det = self.columns.forward(numbers)
        log_density = self._on_arrays(self.flow, standard, y, places)
        if self.has_normal_share:
            starting = self._on_arrays(cast(Flow, self.flow).starting_log_density, standard, y)
            log_density = _defensive_mixture(log_density, starting)
        # The network has not learnt to do without a number that was never missing, and would read
        # the others as outliers. The rest of such a row is scored as independent columns.
        lacking = ((np.floor(places) == UNSEEN) & self.states.has_numbers).any(axis=1)
        if not (lacking.any() or self.states.is_mixed.any()):
            return log_density + log_det
        normal = np.nansum(-0.5 * standard**2 - LOG_ROOT_TWO_PI, axis=1)
        independent = normal + self.states.log_frequency(places)
        if self.states.is_mixed.any():
            log_density = _defensive_mixture(log_density, independent)
        return np.where(lacking, independent, log_density) + log_det

    def evaluate(self, function: Callable[..., torch.Tensor], X: Array) -> Floats:
        """Return a number for each row, from a method of a network that takes no y."""
        result = np.empty(len(X))
        for rows in self.flow.blocks(len(X)):
            numbers, places = self._encode(X[rows])
            standard, _ = self.columns.forward(numbers)
            result[rows] = self._on_arrays(function, standard, no_context(standard), places)
        return result

    def _encode(self, X: Array) -> tuple[Floats, Floats]:
        numbers, places = self.states.encode(X)
        return self.support.to_float64(numbers), places

    def _on_arrays(
        self,
        method: Callable[..., torch.Tensor],
        values: Array,
        y: Array,
        places: Floats | None = None,
    ) -> Floats:
        """Call a method of the network, with the columns in its order and y encoded."""
        ordered = np.nan_to_num(values[:, self.order].astype(np.float64, copy=False), copy=False)
        context = encode_context(y, self.context)
        if places is not None and self.states.is_mixed.any():
            context = np.hstack([context, places[:, self.order]])
        return method(torch.from_numpy(ordered), torch.from_numpy(context)).numpy()


class FittedFlow(FittedDensity):
    """A fitted density that is also a map."""

    flow: InvertibleNetwork

    @cached_property
    def _divided_cells(self) -> BoundaryCells:
        """The boundary cells that the map uses: those of a triangular flow's continuous columns."""
        is_divided = self.is_triangular & ~self.states.is_mixed
        return self.boundary._replace(widths=self.boundary.widths * is_divided)

    def to_normal(self, X: Array, y: Array) -> Floats:
        """Return the normal scores. A value beyond a bound is read as the bound."""
        (numbers, places), cells = self._encode(X), self._divided_cells
        numbers = numbers.clip(self.support.low, self.support.high)
        if not cells.widths.any():
            return self._forward(numbers, y, places)
        numbers += self.support.inset(numbers)
        return cells.to_normal(numbers, self._forward(cells.to_inner_end(numbers), y, places))

    def from_normal(self, Z: Array, y: Array) -> Floats:
        (X, places), cells = self._inverse(Z, y), self._divided_cells
        if not cells.widths.any():
            return self._decode(X, places)
        Z_end, sign = Z.astype(np.float64), np.zeros(Z.shape)
        # Later columns are conditioned on the inner end of a cell, so each pass can move only the
        # first value of a row that lies in one.
        while (pending := cells.signs(X) * (sign == 0)).any():
            rows = np.flatnonzero(pending.any(axis=1))
            first = self.order[np.abs(pending[rows])[:, self.order].argmax(axis=1)]
            sign[rows, first] = pending[rows, first]
            scores = self._forward(cells.to_inner_end(X[rows]), y[rows], places[rows])
            Z_end[rows, first] = scores[np.arange(len(rows)), first]
            X[rows], places[rows] = self._inverse(Z_end[rows], y[rows])
        return self._decode(cells.from_normal(Z, Z_end, X, sign), places)

    def _decode(self, numbers: Floats, places: Floats) -> Floats:
        """Return a coded matrix. A mass on a bound may have been rounded past it, in float32."""
        return self.states.decode(numbers, places).clip(self.support.low, self.support.high)

    def _forward(self, numbers: Floats, y: Array, places: Floats) -> Floats:
        Z = np.empty(numbers.shape)
        for rows in self.flow.blocks(len(Z)):
            standard, _ = self.columns.forward(numbers[rows])
            scores = self._on_arrays(self.flow.to_normal, standard, y[rows], places[rows])
            Z[rows, self.order] = scores
        return np.where(np.floor(places) == UNSEEN, 0.0, Z)

    def _inverse(self, Z: Array, y: Array) -> tuple[Floats, Floats]:
        """Return the numbers and the places that have these normal scores."""
        X, places = np.empty(Z.shape), np.full(Z.shape, CONTINUOUS + 0.5)
        for rows in row_blocks(len(Z), self.flow.inverse_width):
            result = self._on_arrays(self.flow.from_normal, Z[rows], y[rows])
            if isinstance(self.flow, MixedFlow):
                result, places[rows, self.order] = np.hsplit(result, 2)
            X[rows, self.order] = result
            X[rows] = self.columns.inverse(X[rows])
        return np.where(np.floor(places) == CONTINUOUS, X, np.nan), places

    def sample(self, y: Array, rng: np.random.Generator) -> Floats:
        """Return a draw for each condition, of values that the columns can hold.

        The density's tails are heavy, so that an outlier cannot ruin a score. A draw over one range
        beyond the data would dominate a mean or a variance, so it is drawn again.
        """
        n_columns, (least, most), states = len(self.order), self.columns.extremes, self.states

        def draw(y: Array) -> tuple[Floats, Floats]:
            X, places = self._inverse(rng.standard_normal((len(y), n_columns)), y)
            return states.to_grid(self.boundary.redraw(X, rng)), places

        def is_outside(X: Floats, low: Floats, high: Floats) -> Any:
            return ((np.fmax(low, states.floor) > X) | (np.fmin(high, states.cap) < X)).any(axis=1)

        (X, places), span = draw(y), most - least
        far = np.flatnonzero(is_outside(X, least - span, most + span))
        # The limits widen to include each condition's own median, which may lie beyond the data.
        centre, _ = self._inverse(np.zeros((len(far), n_columns)), y[far])
        low, high = np.fmin(least, centre) - span, np.fmax(most, centre) + span
        for _ in range(MAX_REDRAWS):
            is_far = is_outside(X[far], low, high)
            far, low, high = far[is_far], low[is_far], high[is_far]
            X[far], places[far] = draw(y[far])
        return self._decode(X.clip(states.floor, states.cap), places)
