"""The base class of VAE and EnergyDensity: their input, their training, score and sample."""

from abc import abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .. import _torch
from .._base.blocks import row_blocks
from .._base.errors import warn
from .._base.seeds import Seed, make_rng
from .._base.types import Array, Floats
from .._data.validation import check_fit_input
from .._data.weights import WeightedRows, check_weights
from .._torch.convergence import slowed_down
from .._torch.limits import density_rows
from .._torch.network import MAX_VALIDATION_ROWS, Network
from .._torch.options import COUNT, NETWORK_CONSTRAINTS, hidden_sizes
from ._scaling import ColumnScaling

# Heavily weighted rows are repeated, so that an epoch over few distinct ones has up to this many.
MAX_REPEATED_ROWS = 2000
# max_iter="auto" takes one step for each row when there are this many rows for each column.
# With fewer it takes proportionally fewer, since long training puts spikes on single rows.
ROWS_PER_COLUMN, MAX_COUNTED_COLUMNS = 50, 20
MAX_STEPS_PER_ROW = 2
MIN_AUTO_STEPS, MAX_AUTO_STEPS, MAX_AUTO_EPOCHS = 10, 3000, 200
# A run that never beats its start, and ends this many nats a column below it, has diverged.
MAX_SETBACK = 0.5


class DeviceRows(NamedTuple):
    """Some rows, standardised and on the device, with weights that sum to 1."""

    rows: Tensor
    weight: Tensor


class NeuralDensity(DensityMixin, Network):
    """A subclass sets ``_scaling``, trains with ``_train`` and defines the abstract methods."""

    _scaling: dict[str, Any]

    _parameter_constraints = {**NETWORK_CONSTRAINTS, "hidden_layer_sizes": ["array-like", COUNT]}

    @abstractmethod
    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log-density of each row, in the units of X."""

    @abstractmethod
    def _make_module(self, generator: torch.Generator) -> nn.Module:
        """Return the untrained network."""

    @abstractmethod
    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Return a block of standardised draws."""

    @abstractmethod
    def _validation_scorer(
        self, module: Any, rows: DeviceRows, generator: torch.Generator
    ) -> Callable[[], float]:
        """Return the rows' mean log-density, as a function with fixed noise."""

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean of ``score_samples``. y is ignored."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weights(sample_weight, scores)))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Draw rows from the density. Without ``random_state``, each call gives fresh ones."""
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng, draws = make_rng(random_state), np.empty((n_samples, self.n_features_in_))
        for block in row_blocks(int(n_samples), self._width):
            draws[block] = self._units.restore(self._draw(block.stop - block.start, rng))
        return draws

    @property
    def _units(self) -> ColumnScaling:
        return ColumnScaling(**self._scaling)

    @property
    def _width(self) -> int:
        """The number of cells that one row takes in the widest layer."""
        return max([self.n_features_in_, *self._hidden])

    def _map_rows(self, function: Callable[[Tensor], Tensor], X: Array, n_draws: int = 1) -> Floats:
        """Return ``function`` of the standardised rows, by blocks."""
        width = n_draws * self._width
        return _torch.map_blocks(function, X, width=width, prepare=self._units.standardise)

    def _read_fit_input(
        self, X: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Array, WeightedRows]:
        data = check_fit_input(self, X, ensure_min_samples=2)
        self._hidden = hidden_sizes(self.hidden_layer_sizes)
        return data, density_rows(data, sample_weight)

    def _auto_steps(self, n_distinct: int, n_rows: int) -> float:
        """Return how many steps can be taken before the density overfits single rows."""
        # Copies of a row prevent no overfitting, so they count only if a coarse grid causes them.
        counted = n_rows if self._units.log_n_cells <= np.log(n_rows) else n_distinct
        ample = ROWS_PER_COLUMN * min(self.n_features_in_, MAX_COUNTED_COLUMNS)
        return counted * min(MAX_STEPS_PER_ROW, counted / ample)

    def _subset(
        self,
        X: Array,
        rows: WeightedRows,
        limit: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> DeviceRows:
        """Return up to ``limit`` of the rows, at random."""
        chosen = rng.permutation(len(rows.rows))[:limit]
        weight = rows.weight[chosen]
        parts = self._units.dequantise(X[rows.rows[chosen]], rng), weight / weight.sum()
        return DeviceRows(*(_torch.to_tensor(part, device) for part in parts))

    def _train(
        self,
        module: nn.Module,
        X: Array,
        rows: WeightedRows,
        held: WeightedRows | None,
        loss: Callable[[Tensor], Tensor],
        row_cells: float,
        rng: np.random.Generator,
        generator: torch.Generator,
    ) -> None:
        """Minimise the weighted mean of ``loss(rows)``, and keep the epoch that scores best.

        ``row_cells`` is the work that ``loss`` takes for one row.
        """
        units = self._units
        copies = max(1, int(min(rows.weight.sum(), MAX_REPEATED_ROWS)) // len(rows.rows))
        positions = rows.rows.repeat(copies)
        batches = _torch.Batches(
            lambda part: [units.dequantise(X[positions[part]], rng)],
            rows.weight.repeat(copies),
            self.batch_size,
            generator,
        )
        n_steps = self._auto_steps(len(rows.rows), len(positions))
        n_steps = np.clip(n_steps, MIN_AUTO_STEPS, MAX_AUTO_STEPS)
        automatic = min(MAX_AUTO_EPOCHS, int(np.ceil(n_steps / len(batches))))
        epochs = self._resolve_max_iter(
            automatic, len(positions) * row_cells, generator.device, least=1
        )
        recipe = self._recipe(
            epochs=epochs,
            solver="adam",
            betas=(0.9, 0.99),
            clip_norm=10.0,
            schedule="one_cycle",
            warmup=0.1,
        )
        scored = self._subset(X, held or rows, MAX_VALIDATION_ROWS, rng, generator.device)
        score = torch.no_grad()(self._validation_scorer(module, scored, generator))
        initial_weights, initial_score = _torch.dump_weights(module), score()
        # A run that diverges gets one more attempt, with smaller steps.
        for attempt in (recipe, slowed_down(recipe)):
            outcome = _torch.train(
                module,
                batches,
                attempt,
                loss=lambda z, weight: (loss(z) * weight).mean(),
                score=score if held else None,
            )
            scores = [initial_score, *(outcome.scores or [score()])]
            best = int(np.nanargmax(scores))
            if best == 0:
                _torch.load_weights(module, initial_weights)
            if best > 0 or scores[-1] > initial_score - MAX_SETBACK * X.shape[1]:
                break
        else:
            warn(
                f"{type(self).__name__} did not converge: training lowered the mean log-density by "
                f"{scores[0] - scores[-1]:.3g}. Lower learning_rate_init (it is "
                f"{self.learning_rate_init:g}), or max_iter if there are few rows.",
                ConvergenceWarning,
            )
        self.n_iter_, self.best_iter_ = epochs, best if held else best * epochs
        self.loss_curve_ = np.array(outcome.losses)
        self.validation_scores_ = None
        if held:
            log_det = np.average(units.log_determinant(X[held.rows]), weights=held.weight)
            self.validation_scores_ = np.array(scores) + log_det
        self._weights = _torch.dump_weights(module)
