"""What "auto" stands for: a perceptron's architecture, and the settings of one training run.

A *planned* run has a fixed length, over which its schedule shapes the learning rate. An
*open-ended* run goes on until the loss stalls.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from ..._base.types import Floats
from ..._data.weights import canonical_rows
from ..._torch import Recipe
from ..._torch.network import OPEN_ENDED_EPOCHS, SOLVER_RATES, SolverRates
from ..._torch.options import resolve
from ..._torch.recipe import DECAY_SCHEDULES, PLANNED_SCHEDULES
from ._adaptive import (
    MIN_ROWS,
    TOLERANCE,
    BoostedGapRegularization,
    CalibratedRegularization,
    GapRegularization,
    Regularization,
    standard_error,
)

BATCH_SIZE = 256
# Under automatic layers, a planned run cuts a small table into this many batches. That is quicker,
# and without the noise of mini-batches a network memorises rows even under the strongest decay.
MIN_BATCHES, SMALLEST_BATCH = 4, 32
# The size of the automatic ensemble, the layers of its networks, and those of a single network.
N_NETWORKS, ENSEMBLE_LAYERS, SINGLE_LAYERS = 5, [96, 96], [192, 192]
# An open-ended run has no adaptive regularisation. So on a small table, where a larger network
# would memorise rows, it gets scikit-learn's layers, initialisation and learning rate.
SMALL_LAYERS, SMALL_TABLE_ROWS = [100], 3000
# With more columns, the first layer is most of the work, and one network is trained.
MAX_ENSEMBLE_COLUMNS = 1024
# A short table gets fewer bins for each number, and so does a wide one, to bound the ramps in all.
N_BINS, ROWS_PER_BIN, MAX_RAMPS = 48, 16, 640
# A long table gets fewer epochs, to stay near MAX_STEPS, but never fewer than MIN_EPOCHS.
MAX_STEPS, MIN_EPOCHS = 20_000, 5
# A tiny table needs no more than this many steps per row, or SHORTEST_RUN if that is more.
STEPS_PER_ROW, SHORTEST_RUN = 3, 150
# A large max_iter lengthens a run by at most this factor: without weight decay, and with it.
LONGEST_RUN = 2, 4
# A lower learning rate lengthens it in proportion, up to this many epochs. A cycle averages half of
# its peak rate, so these match scikit-learn's 200 at a constant rate.
SLOW_EPOCHS = 400
# Below this many rows, the peak rate falls with the square root of their number.
FULL_RATE_ROWS = 3000
# The weight decay of an open-ended run.
OPEN_ENDED_DECAY = 0.01


class TaskDefaults(NamedTuple):
    """The settings that differ between classification and regression."""

    epochs: int
    # A short table gets more epochs, to reach this many steps.
    min_steps: int
    # The share of the full peak rate that the smallest tables get.
    min_rate_share: float
    # A run of fewer steps has no time to warm up or to recover from overshooting: it peaks lower.
    full_rate_steps: int
    # The input noise and the total weight decay, with no overfitting and with the most.
    noise_range: tuple[float, float]
    decay_range: tuple[float, float]
    # Whether a table of plain numbers gets bins and several networks, as a frame does. They trace
    # a numeric target more closely, but separate classes no better, and take four times as long.
    bins_numbers: bool
    # A factor on the solver's peak rate.
    rate_factor: float = 1.0

    def for_ensemble(self) -> "TaskDefaults":
        """Return longer and larger steps, whose noise an ensemble averages away."""
        return self._replace(min_steps=self.min_steps + 150, min_rate_share=1, rate_factor=1.5)

    def n_epochs(self, n_rows: int, n_batches: int) -> int:
        """Return the length of a run under a planned schedule."""
        epochs = min(self.epochs, MAX_STEPS // n_batches)
        min_steps = min(self.min_steps, max(SHORTEST_RUN, STEPS_PER_ROW * n_rows))
        return max(epochs, MIN_EPOCHS, -(-min_steps // n_batches))

    def peak_rate(self, rates: SolverRates, n_rows: int, n_steps: int) -> float:
        """Return a planned schedule's peak rate, which is lower for few rows or few steps."""
        share_for_rows = max(self.min_rate_share, (n_rows / FULL_RATE_ROWS) ** 0.5)
        share_for_steps = max(rates.steady / rates.peak, n_steps / self.full_rate_steps)
        return min(1, share_for_rows, share_for_steps) * self.rate_factor * rates.peak


CLASSIFICATION = TaskDefaults(
    epochs=30,
    min_steps=150,
    min_rate_share=0.25,
    full_rate_steps=1,
    noise_range=(0.04, 0.35),
    decay_range=(0.5, 6),
    bins_numbers=False,
)
REGRESSION = TaskDefaults(
    epochs=40,
    min_steps=300,
    min_rate_share=1.0,
    full_rate_steps=100,
    noise_range=(0, 0.15),
    decay_range=(0.5, 32),
    bins_numbers=True,
)


def schedule_of(model: Any, partial: bool) -> str:
    """Return the schedule that a call runs under. A stream has no end to plan for."""
    # SGD's progress follows the sum of its rates, which a cycle would halve.
    automatic = "constant" if model.solver == "sgd" else "one_cycle"
    schedule = automatic if model.learning_rate == "auto" else str(model.learning_rate)
    counts_epochs = schedule == "invscaling" or schedule in DECAY_SCHEDULES
    return "constant" if partial and not counts_epochs else schedule


def is_small_and_open_ended(model: Any, X: Any, weight: Floats, partial: bool) -> bool:
    """Tell whether ``fit`` runs until the loss stalls, on a small table."""
    if partial or _is_planned(model, partial):
        return False
    return len(canonical_rows(X, None, weight).rows) < SMALL_TABLE_ROWS


def _is_planned(model: Any, partial: bool) -> bool:
    return model.solver != "lbfgs" and schedule_of(model, partial) in PLANNED_SCHEDULES


def plan_architecture(model: Any, sizes: Any, partial: bool) -> tuple[list[int], int, int, str]:
    """Return the hidden layers, the number of networks, the most bins and the activation."""
    # An ensemble with bins needs the adaptive weight decay.
    is_ensemble = _is_planned(model, partial) and model.solver == "adamw"
    is_ensemble &= model.weight_decay == "auto"
    is_ensemble &= sizes != [] and model.n_features_in_ <= MAX_ENSEMBLE_COLUMNS
    if model._features is None:  # With layers given, plain numbers get scikit-learn's network.
        is_ensemble &= sizes == "auto" and model._defaults.bins_numbers
    n_networks = int(resolve(model.n_networks, N_NETWORKS if is_ensemble else 1))
    n_bins = int(resolve(model.n_bins, N_BINS if is_ensemble else 1))
    single = SMALL_LAYERS if model._is_small_and_open else SINGLE_LAYERS
    sizes = list(resolve(sizes, ENSEMBLE_LAYERS if n_networks > 1 else single))
    activation = model.activation
    if activation == "auto":
        # Frames tend to hold thresholds and rules, and plain numbers smooth measurements.
        activation = "relu" if model._features or model._is_small_and_open else "gelu"
    return sizes, n_networks if sizes else 1, n_bins, activation


def plan_bins(n_rows: int, n_numbers: int) -> int:
    """Return the most bins that each number gets."""
    return max(1, min(N_BINS, 2 + n_rows // ROWS_PER_BIN, MAX_RAMPS // max(1, n_numbers)))


def plan_batch_size(model: Any, n_rows: int, partial: bool) -> int:
    """Return the most rows in a batch."""
    automatic = BATCH_SIZE
    if isinstance(model.hidden_layer_sizes, str) and _is_planned(model, partial):
        automatic = min(BATCH_SIZE, max(SMALLEST_BATCH, -(-n_rows // MIN_BATCHES)))
    return int(min(resolve(model.batch_size, automatic), n_rows))


def plan_run(model: Any, n_rows: int, batch_size: int, partial: bool) -> tuple[Recipe, int]:
    """Return the run's settings with "auto" resolved, and the epochs that it usually takes."""
    schedule = schedule_of(model, partial)
    rates, n_batches = SOLVER_RATES[model.solver], -(-n_rows // batch_size)
    if is_planned := schedule in PLANNED_SCHEDULES:
        task = model._defaults.for_ensemble() if model.n_networks_ > 1 else model._defaults
        usual = task.n_epochs(n_rows, n_batches)
        epochs = int(resolve(model.max_iter, usual))
        # An infinite patience is how scikit-learn's users ask for all of max_iter.
        if model.learning_rate == "auto" and model.n_iter_no_change < np.inf:
            peak = task.peak_rate(rates, n_rows, usual * n_batches)
            slowness = peak / resolve(model.learning_rate_init, peak)
            epochs = _capped_epochs(
                usual, n_batches, slowness, model.max_iter, model.solver == "adamw"
            )
        rate = task.peak_rate(rates, n_rows, epochs * n_batches)
    else:
        usual = epochs = 1 if partial else int(resolve(model.max_iter, OPEN_ENDED_EPOCHS))
        rate = rates.steady / (2 if model._is_small_and_open and not partial else 1)
    recipe = model._recipe(
        epochs=epochs,
        first_epoch=len(model.loss_curve_),
        learning_rate=resolve(model.learning_rate_init, rate),
        nesterov=model.nesterovs_momentum,
        # Under a steady rate, a large beta_2 lets the steps shrink as the gradients do.
        betas=(model.beta_1, resolve(model.beta_2, 0.95 if is_planned else 0.999)),
        epsilon=model.epsilon,
        schedule=schedule,
        power=model.power_t,
        rate_decay=model.rate_decay,
        halving_epochs=model.halving_epochs,
        patience=model.n_iter_no_change if model.early_stopping or not is_planned else None,
        n_snapshots=int(model.n_snapshots),
        remedy=None if model.scale_inputs else "scale X, as scale_inputs=True does",
    )
    return recipe, usual


def _capped_epochs(
    usual: int, n_batches: int, slowness: float, max_iter: int | str, decays: bool
) -> int:
    """Return the length of a run whose rate is ``slowness`` times lower than the usual one."""
    most = max(usual, min(SLOW_EPOCHS, MAX_STEPS // n_batches))
    epochs = int(min(usual * max(1, slowness), most))
    return epochs if isinstance(max_iter, str) else min(int(max_iter), LONGEST_RUN[decays] * epochs)


def penalty_divisor(model: Any, n_rows: float) -> float:
    """Return the number of terms in the mean loss of so many rows, which share the penalties."""
    return float(n_rows * (model.n_outputs_ if is_regressor(model) else 1))


def plan_regularization(
    model: Any, recipe: Recipe, batch_size: int, weight: Floats, usual_epochs: int
) -> Regularization:
    """Return the regularisers: the user's amounts, and the rule for the automatic ones."""
    n_rows = len(weight)
    decay = resolve(model.weight_decay, None if recipe.is_planned else OPEN_ENDED_DECAY)
    smoothing = getattr(model, "label_smoothing", 0.0)  # A regressor has none.
    is_plain = model.n_networks_ == 1 and model._n_bins == 1
    # With one output, label smoothing would distort the confidence that calibration measures.
    is_tiny = n_rows < MIN_ROWS
    smooths = recipe.is_planned and (is_plain or is_tiny or model.out_activation_ == "softmax")
    # A table too small for folds keeps the initial strength of the calibrated rule.
    uses_initial_strength = is_tiny and not is_plain and not model.loss_curve_
    is_scaled = model.input_scaling_ is not None and model.input_scaling_["gain"].any()
    # In an epoch of a few batches, input noise would make the loss seem to have stalled.
    adds_noise = is_scaled and not model._is_small_and_open
    # Copies of a row have been merged, but each still counts against the penalties.
    in_batch = min(resolve(model.batch_size, BATCH_SIZE), max(n_rows, weight.sum()))
    divisor = penalty_divisor(model, in_batch)
    is_capped = model.learning_rate == "auto" and recipe.epochs > usual_epochs
    rule: type[Regularization] = GapRegularization if is_plain else CalibratedRegularization
    if is_plain and is_regressor(model) and not isinstance(model.hidden_layer_sizes, str):
        rule = BoostedGapRegularization
    return rule(
        l2=model.alpha / divisor,
        l1=model.l1_alpha / divisor,
        fixed_decay=decay if model.solver == "adamw" else 0.0,
        fixed_noise=resolve(model.input_noise, None if adds_noise else 0.0),
        fixed_smoothing=resolve(smoothing, None if smooths else 0.0),
        noise_range=model._defaults.noise_range,
        decay_range=model._defaults.decay_range,
        strength=CalibratedRegularization.initial_strength
        if uses_initial_strength
        else model._strength,
        usual_steps=usual_epochs * -(-n_rows // batch_size) if is_capped else np.inf,
        tolerance=standard_error(n_rows) if rule is BoostedGapRegularization else TOLERANCE,
        peak_rate=recipe.learning_rate,
        width=min(model._hidden_sizes, default=1),
    )
