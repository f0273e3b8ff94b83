"""What the estimators that fit a flow share: reading rows, training, and storing the result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from .._base.errors import warn
from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats, Indices, Mask
from .._data.features import CATEGORICAL_FEATURES, TableReader
from .._data.weights import WeightedRows, check_weights
from .._torch import dump_weights
from .._torch.network import Network
from .._torch.options import (
    AUTO,
    COUNT,
    EARLY_STOPPING_CONSTRAINTS,
    NETWORK_CONSTRAINTS,
    RATE,
    resolve,
)
from ._network import ARCHITECTURES, DensityNetwork
from ._states import States, find_atoms, fit_states
from ._training import (
    MIN_AUTO_EPOCHS,
    TrainingSet,
    auto_batch_size,
    auto_dropout,
    maximise_likelihood,
)

MAX_VALIDATION_ROWS = 10_000


def mean_score(scores: Floats, sample_weight: ArrayLike | None) -> float:
    """Return the weighted mean. A row of no weight does not count, even if it scores ``-inf``."""
    weight = check_weights(sample_weight, scores)
    return float(np.average(scores[weight > 0], weights=weight[weight > 0]))


class BaseFlow(Network):
    """An estimator that trains a ``DensityNetwork`` by maximum likelihood."""

    _parameter_constraints = {
        **NETWORK_CONSTRAINTS,
        **EARLY_STOPPING_CONSTRAINTS,
        "hidden_layer_sizes": ["array-like", COUNT, AUTO],
        "batch_size": [COUNT, AUTO],
    }

    def _batch_size(self, n_rows: int) -> int:
        return int(resolve(self.batch_size, auto_batch_size(n_rows)))

    def _dropout(self, n_rows: int) -> float:
        return float(resolve(self.dropout, auto_dropout(n_rows)))

    def _train(
        self,
        network: Callable[..., DensityNetwork],
        layout: dict[str, Any],
        data: TrainingSet,
        rng: np.random.Generator,
        generator: torch.Generator,
        *,
        auto_epochs: int,
    ) -> WeightedRows | None:
        """Train ``network(**layout)``, store it and its curves, and return any held-out rows."""
        layout = layout | data.state_layout()
        flow, n_rows = network(**layout), len(data.rows.rows)
        rows, held = data.rows, None
        if self.early_stopping:
            rows, held = self._hold_out(rows, rng, min_rows=3, max_held=MAX_VALIDATION_ROWS)
        epochs = self._resolve_max_iter(
            auto_epochs, len(rows.rows) * flow.width, generator.device, least=MIN_AUTO_EPOCHS
        )
        recipe = self._recipe(
            epochs=epochs,
            weight_decay=0.01,
            betas=(0.9, 0.99),
            clip_norm=5.0,
            schedule="one_cycle",
            warmup=0.1,
            average_decay=0.99,
            patience=None if held is None else self.n_iter_no_change,
            tol=self.tol,
        )
        batch_size, dropout = self._batch_size(n_rows), self._dropout(n_rows)
        outcome = maximise_likelihood(
            flow, data._replace(rows=rows), held, recipe, batch_size, dropout, rng, generator
        )
        self._state: dict[str, Any] = {
            "layout": layout,
            "weights": dump_weights(flow),
            "columns": data.columns.to_arrays(),
            "states": data.states.to_saved(),
            "context": data.context,
            "order": data.order,
        }
        self.n_iter_ = len(outcome.losses)
        self.loss_curve_ = outcome.losses
        self.validation_scores_ = outcome.scores or None

        scores = outcome.scores or [-loss for loss in outcome.losses]
        is_rising = scores[-1] > max(scores[:-1], default=-np.inf) + self.tol
        if self.max_iter != "auto" and epochs < auto_epochs and is_rising:
            warn(
                f"The likelihood was still rising after max_iter={epochs} epochs.",
                ConvergenceWarning,
            )
        return held


class TableFlow(TableReader, BaseFlow):
    """A flow that takes raw tables."""

    _parameter_constraints = {
        **BaseFlow._parameter_constraints,
        **CATEGORICAL_FEATURES,
        "flow": [StrOptions(set(ARCHITECTURES))],
        "n_layers": [COUNT, AUTO],
        "warp": ["boolean"],
        "dropout": [RATE, AUTO],
    }
    # Each label has a probability of its own, so the reader pools none.
    _max_levels = sys.maxsize

    @property
    def point_masses_(self) -> dict[Any, Floats]:
        """The values that have a probability of their own, for each column of numbers with any."""
        columns = zip(self._column_names(), self._state["states"], self._is_label, strict=True)
        return {
            name: column["atoms"]
            for name, column, is_label in columns
            if not is_label and len(column.get("atoms", ()))
        }

    @property
    def _is_label(self) -> Mask:
        """An ignored column is a category of one label, which adds nothing to a score."""
        return (self._n_levels > 0) | ~self._is_used

    @contextmanager
    def _as_template(self, X: Any, groups: Indices, weight: Floats) -> Iterator[Array]:
        """Give the groups the same point masses, since a probability is not a density."""
        with super()._as_template(X, groups, weight) as coded:
            members = [np.flatnonzero((groups == g) & (weight > 0)) for g in np.unique(groups)]
            parts = [WeightedRows(rows, weight[rows]) for rows in members if len(rows)]
            self._atoms = find_atoms(coded, parts, self._is_label)
            self._gap_shares = np.average(np.isnan(coded), axis=0, weights=weight)
            yield coded

    def _fit_states(self, X: Array, rows: WeightedRows) -> States:
        if (template := self._template) is None:
            return fit_states(X, rows, self._is_label)
        # A gap unseen in this group gets the whole table's share, up to half a row of the group.
        least = np.minimum(template._gap_shares, 0.5 / max(rows.weight.sum(), 1)).tolist()
        columns = zip(
            fit_states(X, rows, self._is_label, template._atoms).columns, least, strict=True
        )
        return States([c._replace(unseen=max(c.unseen, p)) if c.unseen else c for c, p in columns])
