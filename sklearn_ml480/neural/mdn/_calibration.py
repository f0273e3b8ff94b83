"""Choose the epoch to keep, and a factor on the predicted scales, on rows left out of training.

Maximum likelihood shrinks the scales to the residuals of the training rows, which are smaller
than those of new rows. So each network leaves out some rows of its own, and after each epoch
their log-likelihood is computed under several factors on the scales.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..._base.blocks import row_blocks
from ..._base.types import Floats
from ..._data.splits import hold_out
from ..._data.weights import WeightedRows
from ..._torch import to_tensor
from ._network import MixtureNetworks

# The share of the rows that each network leaves out, and a cap: more would add little precision.
LEFT_OUT_SHARE, MAX_LEFT_OUT = 0.1, 500
# Fewer rows cannot spare enough to tell one epoch or factor from another.
MIN_ROWS_TO_CALIBRATE = 20
SCALE_FACTORS = 2 ** np.array([0, 0.2, 0.4, 0.7, 1, 1.4, 1.8, 2.4, 3])


def leave_out(weight: Floats, n_networks: int, rng: np.random.Generator) -> Floats:
    """Return the share of each row's weight that each network does not train on."""
    shares = np.zeros((len(weight), n_networks))
    if len(weight) >= MIN_ROWS_TO_CALIBRATE:
        rows = WeightedRows(np.arange(len(weight)), weight)
        for share in shares.T:
            _, held = hold_out(rows, LEFT_OUT_SHARE, rng, max_rows=MAX_LEFT_OUT)
            share[held.rows] = held.weight / weight[held.rows]
    return shares


class Calibration:
    """Scores each network on the rows that it left out, and keeps the best layers and factor."""

    def __init__(self, network: MixtureNetworks, tensors: list[Tensor], weight: Floats) -> None:
        """``weight`` is by row and network, and 0 where the network trains on the whole row."""
        self.network, device = network, tensors[0].device
        # Each network's left-out rows, padded to one length with rows of weight 0.
        n_held = np.count_nonzero(weight, axis=0).max()
        rows = np.argsort(weight == 0, axis=0, kind="stable")[:n_held]
        self.weight = to_tensor(np.take_along_axis(weight, rows, 0).T / weight.sum(), device)
        self.x, self.y = (tensor[to_tensor(rows.T, device)].mT.contiguous() for tensor in tensors)
        self.factors = to_tensor(SCALE_FACTORS, device).view(-1, 1, 1, 1, 1)
        self.best_score = -math.inf
        self.best_factor, self.best_layers = 1.0, network.layers()

    @torch.no_grad()
    def evaluate(self) -> tuple[float, float]:
        """Return the mean log-likelihood under the best factor, and that factor."""
        mixture = self.network(self.x)
        blocks = row_blocks(len(self.factors), mixture.means.numel())
        log_p = torch.cat([mixture.log_density(self.y, self.factors[block]) for block in blocks])
        score, best = (log_p * self.weight).sum((1, 2)).max(0)
        return score.item(), float(SCALE_FACTORS[int(best)])

    def keep_if_best(self, score: float, factor: float) -> None:
        """Remember the present layers if no earlier epoch scored as well."""
        if score > self.best_score:
            self.best_score, self.best_factor = score, factor
            self.best_layers = self.network.layers()
