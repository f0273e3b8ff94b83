"""Fit a flow by maximum likelihood on dequantised batches."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._base.types import Array, Floats, Indices
from .._data.grids import Cells
from .._data.weights import WeightedRows
from .._torch import Batches, Outcome, Recipe, dump_weights, load_weights, to_tensor, train
from .._torch.convergence import slowed_down
from ._columns import ColumnTransform, fit_columns, keep_linear_relations
from ._context import encode_context, no_context
from ._maps import TAIL_BOUND
from ._network import ARCHITECTURES, DensityNetwork
from ._states import CONTINUOUS, FIRST_ATOM, MAX_ATOM_STATES, ColumnStates, States

# The cap on the rows that _separate_grid_copies returns.
MAX_GRID_COPIES = 2**14
# The training rows that set the starting normal, and on which divergence is judged.
N_SUBSAMPLE_ROWS = 16_384
MAX_MARGINAL_BINS = 32
# The weight, in nats over all rows, of the total variation of a marginal spline's log-derivative.
# It keeps edges and caps, and flattens the ripples of sampling noise.
ROUGHNESS_PENALTY = 1.0
# Ending this many nats per column below the starting normal is divergence, finite or not.
DIVERGED_NATS = 2.0
MIN_AUTO_EPOCHS = 4


class TrainingSet(NamedTuple):
    """The user's rows, and all that turns a batch of them into the inputs of a network."""

    X: Array
    rows: WeightedRows
    columns: ColumnTransform
    cells: list[Cells]
    order: Indices
    y: Array
    context: dict[str, Any]
    states: States
    cell_states: Array | None  # The state of each cell of X, unless all are continuous.
    noise: Floats | None = None  # The deviation of normal noise for each standardised column.

    def inputs(self, positions: Indices, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return freshly dequantised and standardised rows of X, and their context."""
        u = self.columns.dequantise(self._numbers(positions), self.cells, rng)
        x, context = self.columns.standardise(u)[0], encode_context(self.y[positions], self.context)
        if self.noise is not None:
            x += self.noise * rng.standard_normal(x.shape)
        if self.cell_states is not None:
            context = np.hstack([context, self.cell_states[positions][:, self.order]])
        return x[:, self.order], context

    def subsample(self) -> tuple[Array, Floats]:
        """Return the continuous cells of enough rows for a covariance, and their weights."""
        rows, weight = subsample(self.rows, self.X.shape[1])
        return self._numbers(rows), weight

    def state_layout(self) -> dict[str, Any]:
        """Return the arguments that ``MixedFlow`` adds to those of ``Flow``, if it is needed."""
        if self.cell_states is None:
            return {}
        columns = self.states.columns
        values = np.full((FIRST_ATOM + MAX_ATOM_STATES, len(columns)), np.nan)
        for j, column in enumerate(columns):
            values[column.starts.astype(np.intp), j] = column.atoms
        # An atom's anchor is its own standardised value, unless that is far out. A gap's is 0.
        anchors = np.nan_to_num(self.columns.forward(values)[0]).clip(-TAIL_BOUND, TAIL_BOUND)
        return {
            "frequencies": [columns[j].frequencies for j in self.order],
            "anchors": [anchors[: len(columns[j].frequencies), j].copy() for j in self.order],
        }

    def _numbers(self, positions: Indices) -> Array:
        if self.cell_states is None:
            return self.X[positions]
        return np.where(self.cell_states[positions] == CONTINUOUS, self.X[positions], np.nan)

    def with_linear_relations(self, rng: np.random.Generator) -> "TrainingSet":
        """Return this set with no warp on columns that are nearly linear in the others."""
        columns = keep_linear_relations(self.columns, self.cells, *self.subsample(), rng)
        return self._replace(columns=columns)


def make_training_set(
    X: Array, rows: WeightedRows, states: States | None = None, **column_options: Any
) -> TrainingSet:
    """Fit the column transform. The result is unconditional, with the columns in their order."""
    states, cell_states = states or States([ColumnStates()] * X.shape[1]), None
    if states.is_mixed.any():
        cell_states = np.floor(states.encode(X)[1]).astype(np.int16)
        column_options["continuous"] = cell_states == CONTINUOUS
    columns, cells = fit_columns(X, rows, **column_options)
    rows, order = _separate_grid_copies(rows, cells, states), np.arange(X.shape[1])
    return TrainingSet(X, rows, columns, cells, order, no_context(X), {}, states, cell_states)


def auto_batch_size(n_rows: int) -> int:
    return int(np.clip(n_rows // 8, 64, 256 if n_rows < 100_000 else 1024))


def auto_epochs(n_rows: int) -> int:
    """Return about 800 steps' worth, within 30 to 80; past 20,000 rows, work grows as the root."""
    if n_rows > 20_000:
        return max(MIN_AUTO_EPOCHS, int(30 * math.sqrt(20_000 / n_rows)))
    return int(np.clip(800 * auto_batch_size(n_rows) / n_rows, 30, 80))


def short_auto_epochs(n_rows: int) -> int:
    """Return ``auto_epochs``, but fewer on a table too small to show much beyond its normal fit."""
    return min(auto_epochs(n_rows), max(15, n_rows // 10))


def auto_dropout(n_rows: int) -> float:
    return 0.15 * min(1, 2000 / n_rows) if n_rows < 20_000 else 0.0


def marginal_bins(flow: str, n_rows: int) -> int:
    n_bins = int(np.clip(math.sqrt(n_rows), 4, MAX_MARGINAL_BINS))
    return n_bins if ARCHITECTURES[flow].marginal_splines else 0


def _separate_grid_copies(rows: WeightedRows, cells: list[Cells], states: States) -> WeightedRows:
    """Undo the merging of equal rows where a table has fewer possible rows than rows.

    There, rows repeat by chance, and holding out every copy of one would cut a hole in the density.
    """
    total = rows.weight.sum()
    n_values = (
        grid.n_values * bool(column.frequencies[CONTINUOUS]) + len(column.atoms)
        for grid, column in zip(cells, states.columns, strict=True)
    )
    if math.prod(n_values) > float(total):
        return rows
    copies = np.ceil(rows.weight * min(1, MAX_GRID_COPIES / total)).astype(np.intp)
    return WeightedRows(np.repeat(rows.rows, copies), np.repeat(rows.weight / copies, copies))


def subsample(rows: WeightedRows, n_columns: int) -> WeightedRows:
    """Return evenly spaced rows, enough for a covariance."""
    stride = math.ceil(len(rows.rows) / max(N_SUBSAMPLE_ROWS, 8 * n_columns))
    return WeightedRows(rows.rows[::stride], rows.weight[::stride])


def maximise_likelihood(
    flow: DensityNetwork,
    data: TrainingSet,
    held: WeightedRows | None,
    recipe: Recipe,
    batch_size: int,
    dropout: float,
    rng: np.random.Generator,
    generator: torch.Generator,
) -> Outcome:
    """Train ``flow`` in place. It ends no worse than it began, on ``data.rows`` and ``held``."""
    device, (positions, weights) = generator.device, data.rows
    some = subsample(data.rows, flow.n_columns)
    parts = (*data.inputs(some.rows, rng), some.weight / some.weight.sum())
    x, context, share = (to_tensor(part, device) for part in parts)
    flow.to(device, torch.float32).initialise(x, context, share, generator, dropout)

    batches = Batches(lambda at: data.inputs(positions[at], rng), weights, batch_size, generator)
    training_score = _scorer(flow, data, some, rng, device)
    divergence_level = training_score() - DIVERGED_NATS * flow.n_columns
    validation_score = None if held is None else _scorer(flow, data, held, rng, device)

    def scores() -> Floats:
        return np.array([score() for score in (training_score, validation_score) if score])

    def loss(x: Tensor, context: Tensor, weight: Tensor) -> Tensor:
        """Return what each step descends: ``-mean(log p(x))``, plus the splines' roughness."""
        nll = flow.negative_log_likelihood(x, context, weight)
        return nll + ROUGHNESS_PENALTY / len(positions) * flow.roughness()

    def train_or_revert(stage: Recipe) -> Outcome:
        """Undo a run that lowers either score, and retry one that diverges with smaller steps."""
        weights_before, before = dump_weights(flow), scores()
        for attempt in (stage, slowed_down(stage)):
            outcome = train(flow, batches, attempt, loss=loss, score=validation_score)
            after = scores()
            diverged = not after[0] > divergence_level  # The training score, which may be NaN.
            if diverged or (after < before).any():
                load_weights(flow, weights_before)
            if not diverged:
                return outcome
        raise recipe.diverged("it fits the training rows far worse than at the start")

    outcome = train_or_revert(recipe)
    if epochs_left := recipe.epochs - len(outcome.losses):
        # An early stop may be due only to the noise of large steps, so go on with smaller ones.
        rest = train_or_revert(replace(slowed_down(recipe), epochs=epochs_left))
        return Outcome(outcome.losses + rest.losses, outcome.scores + rest.scores)
    return outcome


def _scorer(
    flow: DensityNetwork,
    data: TrainingSet,
    rows: WeightedRows,
    rng: np.random.Generator,
    device: torch.device,
) -> Callable[[], float]:
    """Return the mean log-density of ``rows``, dequantised once so that epochs compare fairly."""
    share = rows.weight / rows.weight.sum()
    blocks = [
        [to_tensor(part, device) for part in (*data.inputs(rows.rows[block], rng), share[block])]
        for block in flow.blocks(len(share))
    ]

    @torch.no_grad()
    def score() -> float:
        flow.eval()
        return float(sum(flow(x, context) @ weight for x, context, weight in blocks))

    return score
