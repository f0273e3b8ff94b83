"""The parameters that both perceptrons share: their ranges, and what "auto" stands for."""

from numbers import Integral, Real
from typing import Any

from .._base.sklearn_private import Interval, StrOptions
from .._torch import ACTIVATIONS, DEVICE_CONSTRAINT, SCHEDULES, SOLVERS, Recipe

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
RATE = Interval(Real, 0, 1, closed="left")

CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", COUNT],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "scale_inputs": ["boolean"],
    "batch_norm": ["boolean"],
    "alpha": [NON_NEGATIVE],
    "l1_alpha": [NON_NEGATIVE],
    "weight_decay": [AUTO, NON_NEGATIVE],
    "dropout": [RATE, "array-like"],
    "weight_dropout": [RATE],
    "input_noise": [AUTO, NON_NEGATIVE],
    "solver": [StrOptions(set(SOLVERS))],
    "batch_size": [AUTO, COUNT],
    "learning_rate": [StrOptions(set(SCHEDULES))],
    "learning_rate_init": [AUTO, POSITIVE],
    "power_t": [NON_NEGATIVE],
    "momentum": [RATE],
    "nesterovs_momentum": ["boolean"],
    "beta_1": [RATE],
    "beta_2": [RATE],
    "epsilon": [POSITIVE],
    "clip_norm": [None, POSITIVE],
    "max_iter": [AUTO, COUNT],
    "tol": [NON_NEGATIVE],
    "early_stopping": ["boolean"],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [COUNT],
    "n_snapshots": [COUNT],
    "warm_start": ["boolean"],
    "callbacks": [None, list, tuple],
    "device": DEVICE_CONSTRAINT,
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}

# These shape the rate over the whole run, so they have no use for a plateau of the training loss.
PLANNED_SCHEDULES = {"one_cycle", "cosine", "step", "exponential"}
# The first rate of each solver, under a planned schedule and under any other.
RATES = {
    "adamw": (0.01, 0.002),
    "adam": (0.01, 0.002),
    "rmsprop": (0.003, 0.001),
    "adagrad": (0.05, 0.03),
    "adadelta": (2.0, 1.0),
    "sgd": (0.1, 0.03),
}
BATCH_SIZE = 256
EPOCHS = 30
MIN_STEPS = 200
MAX_STEPS = 20_000
MIN_EPOCHS = 5
OPEN_ENDED_EPOCHS = 200
# How many e-folds weight decay takes off a weight that gets no gradient, over a planned run.
TOTAL_DECAY = 2.0


def hidden_sizes(value: Any) -> list[int]:
    """Return ``hidden_layer_sizes`` as a checked list."""
    sizes = [value] if isinstance(value, Integral) else list(value)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must be positive integers; got {value!r}.")
    return [int(size) for size in sizes]


def dropout_rates(value: Any, n_layers: int) -> list[float]:
    """Return ``dropout`` as one checked rate per hidden layer."""
    rates = [value] * n_layers if isinstance(value, Real) else list(value)
    if len(rates) != n_layers or not all(RATE.is_satisfied_by(rate) for rate in rates):
        raise ValueError(
            f"dropout must be a rate in [0, 1), or one for each of the {n_layers} hidden layers; "
            f"got {value!r}."
        )
    return [float(rate) for rate in rates]


def resolve(value: Any, automatic: Any) -> Any:
    """Return a parameter's value, or what "auto" stands for."""
    return automatic if isinstance(value, str) else value


def make_recipe(model: Any, n_batches: int, *, one_pass: bool) -> Recipe:
    """Return the training options of an estimator, for one ``fit`` or one ``partial_fit``."""
    schedule = model.learning_rate
    if one_pass and schedule != "invscaling":
        schedule = "constant"
    planned = schedule in PLANNED_SCHEDULES
    rate = resolve(model.learning_rate_init, RATES[model.solver][0 if planned else 1])
    epochs = max(min(EPOCHS, MAX_STEPS // n_batches), MIN_EPOCHS, -(-MIN_STEPS // n_batches))
    epochs = int(resolve(model.max_iter, epochs if planned else OPEN_ENDED_EPOCHS))
    steps = max(epochs * n_batches, MIN_STEPS)
    decay = resolve(model.weight_decay, 2 * TOTAL_DECAY / (rate * steps) if planned else 0.01)
    return Recipe(
        epochs=1 if one_pass else epochs,
        first_epoch=model.n_iter_,
        solver=model.solver,
        learning_rate=rate,
        weight_decay=float(decay) if model.solver == "adamw" else 0.0,
        momentum=model.momentum,
        nesterov=model.nesterovs_momentum,
        betas=(model.beta_1, model.beta_2),
        epsilon=model.epsilon,
        clip_norm=model.clip_norm,
        schedule=schedule,
        power=model.power_t,
        patience=model.n_iter_no_change if model.early_stopping or not planned else None,
        tol=model.tol,
        restore_best=bool(model.early_stopping),
        n_snapshots=model.n_snapshots,
        callbacks=model.callbacks,
        verbose=model.verbose,
        label=type(model).__name__,
    )
