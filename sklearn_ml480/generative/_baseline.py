"""What ``compare`` sets beside a sampler: draws from scikit-learn's Gaussian mixture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.mixture import GaussianMixture

from .._base.estimator import atomic_fit
from .._base.seeds import Seed, draw_seed, make_rng
from ._sampler import TableSampler
from ._table import Rows

MAX_COMPONENTS = 30


class MixtureSampler(TableSampler):
    """A ``GaussianMixture`` on standardised numbers and indicators, scored as our samplers are."""

    display_name = "GaussianMixture"

    _parameter_constraints: dict[str, Any] = {}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        conditional: bool = False,
        categorical_features: Any = None,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.conditional = conditional
        self.categorical_features = categorical_features
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> "MixtureSampler":
        rng = make_rng(self.random_state)
        rows, labels = self._read_fit_input(X, y)
        table = self._table
        missing = np.isnan(rows.numbers)
        choices = np.hstack([rows.codes, missing[:, table.gappy]])
        parts = [np.where(missing, 0, (rows.numbers - table.means) / table.scales)]
        parts += [c[:, None] == range(len(s)) for c, s in zip(choices.T, table.shares, strict=True)]
        points = np.hstack(parts)
        self.mixtures_ = [
            self._fit_mixture(points[labels == label], draw_seed(rng))
            for label in range(len(self._class_shares))
        ]
        self._reference_seed = draw_seed(rng)
        return self

    def _fit_mixture(self, points: NDArray[np.float64], seed: int) -> GaussianMixture:
        wanted = self.n_components
        if isinstance(wanted, str):
            wanted = min(MAX_COMPONENTS, max(1, len(points) // (20 + 5 * points.shape[1])))
        points = points if len(points) > 1 else points.repeat(2, axis=0)
        return GaussianMixture(min(wanted, len(points)), random_state=seed).fit(points)

    def _draw(self, labels: NDArray[np.intp], rng: np.random.Generator) -> Rows:
        table = self._table
        points = np.empty((len(labels), self.mixtures_[0].n_features_in_))
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            points[labels == label] = rng.permutation(self.mixtures_[label].sample(count)[0])
        numbers, indicators = np.hsplit(points, [len(table.numeric)])
        return table.assemble(numbers * table.scales + table.means, table.choose(indicators))
