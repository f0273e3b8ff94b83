"""The posterior of a linear model with Gaussian weights and noise, and its evidence."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from ._moments import Floats

# How far beyond the spectrum, in log units, the ratio of the precisions is searched for.
MARGIN = 25


class Spectrum:
    """A least-squares problem in the basis of its singular vectors.

    ``root`` is any matrix with the inner products of ``[X, y]``, and ``dof`` counts the rows,
    less one for an intercept. Everything depends on ``ratio``: the precision of the weights over
    that of the noise, which is the penalty of the equivalent ridge regression.
    """

    def __init__(self, root: Floats, dof: float) -> None:
        left, values, right = np.linalg.svd(root[:, :-1], full_matrices=False)
        kept = values > 8 * np.finfo(float).eps * np.sqrt(root.shape[1]) * values[0]
        self.values, self.basis, self.dof = values[kept], right[kept], dof
        self.along = left[:, kept].T @ root[:, -1]
        unexplained = np.sum((root[:, -1] - left[:, kept] @ self.along) ** 2)
        # An exact fit leaves rounding error only, which must not decide the noise level.
        self.unexplained = max(unexplained, 1e-26 * (np.sum(root[:, -1] ** 2) or 1.0))

    def coefficients(self, ratio: float) -> Floats:
        return (self.along * self.values / (self.values**2 + ratio)) @ self.basis

    def evidence(self, log_ratio: Any, noise: float | None, prior: float | None) -> tuple[Any, ...]:
        """Return the log evidence, its slope in ``log_ratio``, and the noise precision.

        With neither precision given, the noise precision is the best one for that ratio.
        """
        ratio = np.exp(log_ratio)
        signal = self.values**2 / ratio[..., None]
        shrink, determined = 1 / (1 + signal), signal / (1 + signal)
        misfit = self.unexplained + shrink @ self.along**2
        precision = noise or (self.dof / misfit if prior is None else prior / ratio)
        twice = self.dof * np.log(precision / (2 * np.pi)) - precision * misfit
        twice -= np.log1p(signal).sum(axis=-1)
        slope = determined.sum(axis=-1) - precision * ((shrink * determined) @ self.along**2)
        if noise is None:
            slope += precision * misfit - self.dof
        return twice / 2, slope / 2, precision

    def best_log_ratio(self, noise: float | None, prior: float | None) -> np.float64:
        """Maximise the evidence: a grid finds the highest peak, and its slope's root the top."""
        if noise and prior:
            return np.log(prior) - np.log(noise)
        landmarks = list(2 * np.log(self.values)) or [0.0]
        if prior:
            misfits = self.unexplained + np.array([0, self.along @ self.along])
            landmarks += list(np.log(prior * misfits / self.dof))
        grid = np.arange(min(landmarks) - MARGIN, max(landmarks) + MARGIN, 0.25)
        heights, slopes, _ = self.evidence(grid, noise, prior)
        # Along a plateau, take its start: which point is highest there is a matter of rounding.
        best = int(np.argmax(heights >= heights.max() - 1e-9 * max(1, self.dof)))
        low, high = max(best - 1, 0), min(best + 1, len(grid) - 1)
        if not slopes[low] > 0 > slopes[high]:
            return grid[best]
        return np.float64(
            brentq(lambda at: self.evidence(np.float64(at), noise, prior)[1], grid[low], grid[high])
        )
