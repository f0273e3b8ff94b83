"""Regression on one-hot labels, for the numbers that it restores better than the mixture does.

In the mixture a label acts on a number only through the components, of which it takes one for each
combination of labels that matter. One Gaussian over the numbers and the labels' indicators instead
gives each label an effect of its own, whichever cells of a row are missing.
"""

from typing import NamedTuple

import numpy as np

from ..._base.blocks import row_blocks
from ..._base.types import Floats, Indices
from .._rows import ArrayRows
from .._starts import MAX_INDICATORS
from ..gaussian._estimator import GMMEM
from ._imputation import conditional_draws

# Indicators are collinear, so they need a ridge. This one hardly shrinks a label's effect.
RIDGE = 1e-4


class OneHotRegression(NamedTuple):
    """A Gaussian over the numbers of a standardised coded matrix, and its commonest labels."""

    gaussian: GMMEM
    numbers: Indices  # the numeric columns
    sources: Indices  # for each indicator, its column
    codes: Indices  # and its label
    targets: Indices  # the positions in ``numbers`` of the columns to fill

    @classmethod
    def unfitted(cls, model: GMMEM, rows: ArrayRows) -> "OneHotRegression":
        """Choose the labels from these rows, and take the limits of EM from ``model``."""
        roles, shares = model._roles, rows.share @ rows.indicators[rows.index]
        labels = np.argsort(-shares.round(12), kind="stable")[:MAX_INDICATORS]
        labels = np.sort(labels[shares[labels] > 0])
        owners = roles.bounds.searchsorted(labels, "right") - 1
        numbers, sources = np.flatnonzero(roles.is_numeric), np.flatnonzero(roles.is_categorical)
        shared = {name: getattr(model, name) for name in ["tol", "max_iter", "n_jobs"]}
        gaussian = GMMEM(1, reg_covar=RIDGE, random_state=0, **shared)
        gaussian._cache, gaussian.n_features_in_ = {}, len(numbers) + len(labels)
        codes = labels - roles.bounds[owners]
        return cls(gaussian, numbers, sources[owners], codes, np.arange(len(numbers)))

    def design(self, X: Floats) -> Floats:
        """Return the numbers, and then the indicators, which are NaN for a missing label."""
        return np.c_[X[:, self.numbers], 1 - np.sign(np.abs(X[:, self.sources] - self.codes))]

    def refill(self, X: Floats, filled: Floats, rng: np.random.Generator | None = None) -> Floats:
        """Fill the targets' gaps in X again, by conditional means, in place in ``filled``.

        With ``rng``, draw them given the other cells of ``filled``, so that a row stays coherent.
        """
        columns, gaussian = self.numbers[self.targets], self.gaussian
        rows = np.flatnonzero(np.isnan(X[:, columns]).any(axis=1))
        for block in row_blocks(len(rows), gaussian.n_features_in_):
            cells = np.ix_(rows[block], columns)
            design = self.design((X if rng is None else filled)[rows[block]])
            design[:, self.targets] = X[cells]
            if rng is None:
                design = gaussian._complete(design, gaussian.n_jobs)
            else:
                design = conditional_draws(gaussian._mixture(), gaussian._roles, design, rng)
            filled[cells] = design[:, self.targets]
        return filled
