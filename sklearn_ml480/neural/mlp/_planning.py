"""Turn an estimator's parameters into the settings of one run on mini-batches."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from ..._base.types import Floats
from ..._torch import Recipe
from ..._torch.network import OPEN_ENDED_EPOCHS, SOLVER_RATES
from ..._torch.options import resolve
from ..._torch.recipe import DECAY_SCHEDULES, PLANNED_SCHEDULES
from . import _defaults as defaults
from ._adaptive import (
    MIN_ROWS,
    TOLERANCE,
    Calibrating,
    FollowingTheGap,
    PastTheGap,
    Regularization,
    standard_error,
)


def plan_batch_size(model: Any, n_rows: int, partial: bool) -> int:
    """Return the most rows in a batch."""
    is_cut_up = isinstance(model.hidden_layer_sizes, str)
    is_cut_up &= schedule_of(model, partial) in PLANNED_SCHEDULES
    automatic = defaults.small_batch_size(n_rows) if is_cut_up else defaults.BATCH_SIZE
    return int(min(resolve(model.batch_size, automatic), n_rows))


def schedule_of(model: Any, partial: bool) -> str:
    """Return the schedule that a call runs under. A stream has no end to plan for."""
    # SGD gets as far as the sum of its rates, which a cycle would halve.
    automatic = "constant" if model.solver == "sgd" else "one_cycle"
    schedule = automatic if model.learning_rate == "auto" else str(model.learning_rate)
    counts_epochs = schedule == "invscaling" or schedule in DECAY_SCHEDULES
    return "constant" if partial and not counts_epochs else schedule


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
            epochs = defaults.capped_epochs(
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
        # A long memory of the squared gradient lets the steps shrink where the rate does not.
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


def penalty_divisor(model: Any, n_rows: float) -> float:
    """Return the number of terms in the mean loss of so many rows, which share the penalties."""
    return float(n_rows * (model.n_outputs_ if is_regressor(model) else 1))


def plan_regularization(
    model: Any, recipe: Recipe, batch_size: int, weight: Floats, usual_epochs: int
) -> Regularization:
    """Return the regularisers: the user's amounts, and the rule for the automatic ones."""
    n_rows = len(weight)
    decay = resolve(model.weight_decay, None if recipe.is_planned else defaults.OPEN_ENDED_DECAY)
    smoothing = getattr(model, "label_smoothing", 0.0)  # A regressor has none.
    is_plain = model.n_networks_ == 1 and model._n_bins == 1
    # With one output, smoothing would hide from the calibration how confident a network ends.
    is_tiny = n_rows < MIN_ROWS
    smooths = recipe.is_planned and (is_plain or is_tiny or model.out_activation_ == "softmax")
    # Too few rows to measure anything are too few to trust, so they get the usual first guess.
    is_guessed = is_tiny and not is_plain and not model.loss_curve_
    knows_units = model.input_scaling_ is not None and model.input_scaling_["gain"].any()
    # In an epoch of a few batches, noise would pass for a stall.
    adds_noise = knows_units and not model._is_small_and_open
    # Copies of a row have been merged, but each still counts against the penalties.
    in_batch = min(resolve(model.batch_size, defaults.BATCH_SIZE), max(n_rows, weight.sum()))
    divisor = penalty_divisor(model, in_batch)
    is_capped = model.learning_rate == "auto" and recipe.epochs > usual_epochs
    rule: type[Regularization] = FollowingTheGap if is_plain else Calibrating
    if is_plain and is_regressor(model) and not isinstance(model.hidden_layer_sizes, str):
        rule = PastTheGap
    return rule(
        l2=model.alpha / divisor,
        l1=model.l1_alpha / divisor,
        fixed_decay=decay if model.solver == "adamw" else 0.0,
        fixed_noise=resolve(model.input_noise, None if adds_noise else 0.0),
        fixed_smoothing=resolve(smoothing, None if smooths else 0.0),
        defaults=model._defaults,
        strength=Calibrating.first if is_guessed else model._strength,
        usual_steps=usual_epochs * -(-n_rows // batch_size) if is_capped else np.inf,
        tolerance=standard_error(n_rows) if rule is PastTheGap else TOLERANCE,
        peak_rate=recipe.learning_rate,
        width=min(model._hidden_sizes, default=1),
    )
