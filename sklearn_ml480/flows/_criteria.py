"""How normal a row is under a fitted density, and where to draw the line."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._cells import Floats
from ._fitted import FittedDensity, no_context
from ._network import Flow
from ._reduction import ReducedFlow


def by_density(fitted: FittedDensity, X: NDArray[Any]) -> Floats:
    return fitted.log_density(X, no_context(X))


def by_quantile(fitted: FittedDensity, X: NDArray[Any]) -> Floats:
    return fitted.evaluate(partial(_log_mass_farther_out, fitted.flow), X)


CRITERIA: dict[str, Callable[[FittedDensity, NDArray[Any]], Floats]] = {
    "density": by_density,
    "quantile": by_quantile,
}


def _log_mass_farther_out(network: Flow | ReducedFlow, x: Tensor, context: Tensor) -> Tensor:
    """Return ``log(1 - s^d)``, where ``s`` is the side of the centred cube through ``Phi(z)``.

    The work is on ``log(1 - s)``, since ``Phi(z)`` itself rounds to 1 from ``z = 8``.
    """

    def log_tails(z: Tensor) -> Tensor:
        return torch.special.log_ndtr(-z.abs()) + math.log(2)

    if isinstance(network, ReducedFlow):
        code, error = network.split(x)
        of_code = log_tails(network.flow.to_normal(code, context))
        tails = torch.column_stack([of_code, network.log_residual_tail(error)])
    else:
        tails = log_tails(network.to_normal(x, context))
    least, n_sides = tails.amin(1).clamp(max=0), tails.shape[1]
    exact = torch.log(-torch.expm1(n_sides * torch.log1p(-least.exp())))
    return torch.where(least < -100, least + math.log(n_sides), exact)


def threshold(scores: Floats, weight: Floats, share: float) -> float:
    """Return a level with as much of the weight below it as ``share`` allows.

    It lies between two scores, so that rounding cannot move a training row across it.
    """
    levels, codes = np.unique(scores, return_inverse=True)
    below = np.cumsum(np.bincount(codes, weight))
    n_flagged = np.searchsorted(below, share * below[-1] * (1 + 1e-12), side="right")
    if not n_flagged:
        return float(levels[0] - 1e-6 * (1 + abs(levels[0])))
    return float(levels[n_flagged - 1 : n_flagged + 1].mean())
