"""The base class of every estimator that trains a network."""

from typing import Any, NamedTuple

import numpy as np
import torch

from .._base.estimator import Estimator
from .._base.seeds import make_rng
from .._base.types import Array
from .._base.work import affordable_length
from .._data.splits import hold_out
from .._data.weights import WeightedRows
from .convergence import warn_if_unfinished
from .devices import check_device, make_generator
from .options import NETWORK_CONSTRAINTS, TRAINING_CONSTRAINTS, resolve
from .recipe import PLANNED_SCHEDULES, Outcome, Recipe
from .state import for_inference

# A validation score on fewer rows is too noisy to choose weights by. More rows only cost time.
MIN_ROWS_TO_VALIDATE = 100
MAX_VALIDATION_ROWS = 2000
# max_iter="auto" under a schedule that runs until the loss stalls.
OPEN_ENDED_EPOCHS = 200


class SolverRates(NamedTuple):
    """A solver's initial learning rates for a perceptron. Other networks take a share of them."""

    peak: float  # Under a planned schedule, which ends near zero.
    steady: float  # Under any other.


SOLVER_RATES = {
    "adamw": SolverRates(0.02, 0.002),
    "adam": SolverRates(0.02, 0.002),
    "rmsprop": SolverRates(0.005, 0.001),
    "adagrad": SolverRates(0.1, 0.03),
    "adadelta": SolverRates(2.0, 1.0),
    "sgd": SolverRates(0.05, 0.02),
}


class Network(Estimator):
    """An estimator with at least the parameters of ``NETWORK_CONSTRAINTS``.

    Its methods turn those parameters into the arguments of ``train``.
    """

    _parameter_constraints: dict[str, list[Any]] = NETWORK_CONSTRAINTS

    def _generators(self) -> tuple[np.random.Generator, torch.Generator]:
        """Return the fit's random generators: NumPy's, and torch's on the training device."""
        rng = make_rng(self.random_state)
        return rng, make_generator(rng, check_device(self.device))

    def _module(self) -> Any:
        """Return the subclass's ``_make_module`` with its ``_weights``, in float64 on the CPU."""
        return self._cached(
            "module", lambda: for_inference(self._make_module(torch.Generator()), self._weights)
        )

    def _recipe(self, **fields: Any) -> Recipe:
        """Return the training options: ``fields``, and the estimator's own for the rest."""
        own = {
            "learning_rate": self.learning_rate_init,
            "verbose": self.verbose,
            "label": type(self).__name__,
        }
        return Recipe(**own | fields)

    def _resolve_max_iter(
        self, automatic: int, cells_each: float, device: torch.device, *, least: int
    ) -> int:
        """Return ``max_iter``, or for "auto" as much of ``automatic`` as the device can afford.

        ``cells_each`` is the work of one epoch or step, as ``affordable_length`` counts it.
        """
        if self.max_iter != "auto":
            return int(self.max_iter)
        return affordable_length(
            automatic, cells_each, least=least, device_type=device.type, label=type(self).__name__
        )

    def _hold_out(
        self,
        rows: WeightedRows,
        rng: np.random.Generator,
        *,
        strata: Array | None = None,
        min_rows: int = MIN_ROWS_TO_VALIDATE,
        max_held: int = MAX_VALIDATION_ROWS,
    ) -> tuple[WeightedRows, WeightedRows | None]:
        """Return the rows to train on, and those to validate on if any can be spared."""
        if not self.validation_fraction or len(rows.rows) < min_rows:
            return rows, None
        fitted, held = hold_out(
            rows, self.validation_fraction, rng, strata=strata, max_rows=max_held
        )
        return (fitted, held) if len(held.rows) else (rows, None)


class ConfigurableNetwork(Network):
    """A network whose user also chooses the solver, the schedule and the callbacks.

    Its fit calls ``_auto_recipe``, ``train`` with minus the held-out loss as ``score``, and
    ``_record``.
    """

    _parameter_constraints: dict[str, list[Any]] = TRAINING_CONSTRAINTS

    def _recipe(self, **fields: Any) -> Recipe:
        stops_on_stall = self.early_stopping or self.learning_rate not in PLANNED_SCHEDULES
        own = {
            "solver": self.solver,
            "momentum": self.momentum,
            "clip_norm": self.clip_norm,
            "schedule": self.learning_rate,
            "patience": self.n_iter_no_change if stops_on_stall else None,
            "tol": self.tol,
            "restore_best": bool(self.early_stopping),
            "callbacks": self.callbacks,
        }
        return super()._recipe(**own | fields)

    def _auto_recipe(
        self, *, epochs: int, rate: float, weight_decay: float, **fields: Any
    ) -> Recipe:
        """Return ``_recipe``, given what "auto" means for AdamW on a planned schedule."""
        own, adamw = SOLVER_RATES[self.solver], SOLVER_RATES["adamw"]
        if self.learning_rate in PLANNED_SCHEDULES:
            rate = own.peak * min(1, rate / adamw.peak)
        else:
            epochs, rate = OPEN_ENDED_EPOCHS, own.steady * min(1, rate / adamw.steady)
        decay = resolve(self.weight_decay, weight_decay)
        return self._recipe(
            epochs=int(resolve(self.max_iter, epochs)),
            learning_rate=resolve(self.learning_rate_init, rate),
            weight_decay=decay if self.solver == "adamw" else 0.0,
            betas=(0.9, 0.95),
            **fields,
        )

    def _record(self, outcome: Outcome, recipe: Recipe) -> None:
        """Store the curves of a run, and warn if it ended too soon."""
        self.loss_curve_ = outcome.losses
        self.loss_ = outcome.losses[-1]
        self.n_iter_ = len(outcome.losses)
        self.validation_loss_curve_ = [-score for score in outcome.scores] or None
        warn_if_unfinished(outcome, recipe, chosen_length=self.max_iter != "auto")
