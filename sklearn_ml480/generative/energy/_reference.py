"""The Gaussian mixture that an energy model starts from, and draws its proposals from."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from ..._base.types import Floats
from ...mixture import GMMEM

# Up to this many columns, one product with every component's factor beats a loop over them.
MAX_BATCHED_COLUMNS = 128
# Each variance is inflated by at least this share of itself, and then by the floor.
MIN_INFLATION, VARIANCE_FLOOR = 1e-4, 1e-10
# One wide component gives the reference tails that the bounded network can then raise or lower.
WIDE_WEIGHT, WIDE_VARIANCE = 0.005, 9.0


def fit_reference(
    Z: Floats, weight: Floats, cell: Floats, n_components: int, seed: int
) -> tuple[Floats, Floats, Floats]:
    """Return the weights, means and covariances of a mixture, with a wide component last.

    ``Z`` is standardised, and ``cell`` is the step of each column's grid in the same units.
    """
    n_rows, n_columns = Z.shape
    mixture = GMMEM(n_components, max_iter=300, random_state=seed)
    # Advice on finding clusters does not apply to a density that is only a starting point.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mixture.fit(Z, sample_weight=weight * max(1, n_rows / weight.sum()))
    # A component of few rows per column underestimates its variances, so it is inflated more.
    inflation = MIN_INFLATION + n_columns / (4 * n_rows * mixture.weights_[:, None] + 1)
    variances = mixture.covariances_.diagonal(axis1=1, axis2=2)
    added = inflation * variances + cell**2 / 12 + VARIANCE_FLOOR
    covariances = mixture.covariances_ + added[:, None] * np.eye(n_columns)
    return (
        np.append((1 - WIDE_WEIGHT) * mixture.weights_, WIDE_WEIGHT),
        np.vstack([mixture.means_, np.zeros(n_columns)]),
        np.vstack([covariances, WIDE_VARIANCE * np.eye(n_columns)[None]]),
    )


class ReferenceMixture(nn.Module):
    """A fixed Gaussian mixture, with a differentiable log-density."""

    shares: Tensor  # the mixing weights
    means: Tensor
    factors: Tensor  # the upper Cholesky factors of the covariances
    whiteners: Tensor  # their inverses

    def __init__(self, n_components: int, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.zeros(n_components))
        self.register_buffer("means", torch.zeros(n_components, n_columns))
        for name in ("factors", "whiteners"):
            self.register_buffer(name, torch.zeros(n_components, n_columns, n_columns))

    def set_components(self, weights: Tensor, means: Tensor, covariances: Tensor) -> None:
        factors = torch.linalg.cholesky(covariances).mT
        self.shares.copy_(weights)
        self.means.copy_(means)
        self.factors.copy_(factors)
        self.whiteners.copy_(torch.linalg.inv(factors))

    def forward(self, x: Tensor) -> Tensor:
        """Return the log-density."""
        white = (x - self.means[:, None]) @ self.whiteners
        log_det = self.whiteners.diagonal(dim1=1, dim2=2).log().sum(dim=1)
        log_joint = (self.shares.log() + log_det)[:, None] - white.square().sum(dim=2) / 2
        # This is logsumexp, with a floor that keeps slow denormal numbers out of the gradients.
        top = log_joint.detach().amax(dim=0)
        total = (log_joint - top).clamp(min=-30).exp().sum(dim=0).log() + top
        return total - x.shape[1] * math.log(2 * math.pi) / 2

    def draw(self, n_rows: int, generator: torch.Generator) -> Tensor:
        component = torch.multinomial(self.shares, n_rows, replacement=True, generator=generator)
        normal = self.means.new_empty(n_rows, self.means.shape[1]).normal_(generator=generator)
        if normal.shape[1] <= MAX_BATCHED_COLUMNS:
            every = normal @ self.factors + self.means[:, None]
            return every[component, torch.arange(n_rows, device=normal.device)]
        for k in component.unique().tolist():
            members = component == k
            normal[members] = torch.addmm(self.means[k], normal[members], self.factors[k])
        return normal
