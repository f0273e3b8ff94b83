"""The base classes of the graph networks: training, the fitted module, and classification."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special
from sklearn.base import ClassifierMixin
from torch import Tensor, nn

from .._base.types import Array, Floats, Indices
from .._data.labels import CLASS_WEIGHT, class_factors, encode_labels
from .._data.splits import validation_split
from .._data.weights import WeightedRows, canonical_rows
from .._torch import Batches, Recipe, dump_weights, tensor_like, train
from .._torch.network import ConfigurableNetwork
from .._torch.options import RATE


class GraphNetwork(ConfigurableNetwork):
    """A network whose batches are the positions of samples, since graphs do not stack."""

    @abstractmethod
    def _make_module(self, generator: torch.Generator) -> nn.Module:
        """Return an untrained module with the fitted architecture."""

    def _train(
        self,
        module: nn.Module,
        losses: Callable[[Indices], Tensor],
        rows: WeightedRows,
        recipe: Recipe,
        batch_size: int,
        rng: np.random.Generator,
        generator: torch.Generator,
        strata: Array | None = None,
    ) -> None:
        """Minimise the weighted mean of ``losses(positions)``, and store the weights and curves."""

        def loss(positions: Tensor, weight: Tensor) -> Tensor:
            return (losses(positions.cpu().numpy()) * weight).mean()

        def held_out_score() -> float:
            parts = np.array_split(held.rows, -(-len(held.rows) // batch_size))
            values = torch.cat([losses(part) for part in parts])
            return -float(values @ tensor_like(held.weight / held.weight.sum(), values))

        if self.early_stopping:
            rows, held = validation_split(rows, self.validation_fraction, rng, strata)
        batches = Batches([rows.rows], rows.weight, batch_size, generator)
        score = held_out_score if self.early_stopping else None
        self._record(train(module, batches, recipe, loss=loss, score=score), recipe)
        self._weights = dump_weights(module)


class GraphNetworkClassifier(ClassifierMixin, GraphNetwork):
    """A network that gives each sample one score per class."""

    _parameter_constraints = {
        **GraphNetwork._parameter_constraints,
        "dropout": [RATE],
        "class_weight": CLASS_WEIGHT,
        "edge_weight": [None, str],
        "edge_features": [None, str, list, tuple],
    }

    @abstractmethod
    def _class_scores(self, X: Any) -> Floats:
        """Return the logits."""

    def _learn_classes(self, ids: Array, y: Array, weight: Floats) -> tuple[Indices, WeightedRows]:
        """Return each label's code, and the distinct samples with ``class_weight`` applied."""
        self.classes_, codes = encode_labels(y)
        if len(self.classes_) < 2:
            raise ValueError(
                f"{type(self).__name__} needs two or more classes, but the labelled samples hold "
                f"only {len(self.classes_)} class."
            )
        factors = class_factors(self.class_weight, self.classes_, np.bincount(codes, weight))
        if not factors.any():
            raise ValueError("class_weight gives every class a weight of zero.")
        rows, weight = canonical_rows(ids[:, None], codes, weight)
        weight = weight * factors[codes[rows]]
        return codes, WeightedRows(rows[weight > 0], weight[weight > 0])

    def predict(self, X: Any) -> Array:
        """Return each sample's most probable class."""
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class."""
        return special.softmax(self._class_scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``, finite even where that rounds to zero."""
        return special.log_softmax(self._class_scores(X), axis=1)
