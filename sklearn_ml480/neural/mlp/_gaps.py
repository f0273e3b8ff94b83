"""Learn the weights of a missing cell (a gap) in the columns that had none in training.

With the networks frozen, one cell of each row is blanked, and the weights of that column's gap
learn to reproduce the prediction for the whole row. So a gap comes to stand for an average over
the values that the cell might have had, and predictions for complete rows do not change.
"""

import numpy as np
import torch
from torch import nn

from ..._base.types import Array, Indices
from ..._torch import Recipe, descend, make_optimizer, to_tensor
from ..._torch.threads import one_thread
from ._dataset import ScaledExamples
from ._network import Weights

N_STEPS, BATCH_SIZE, FIRST_RATE = 30, 256, 0.1


@one_thread()
@torch.enable_grad()
def learn_gaps(
    weights: Weights,
    link: nn.Module,
    data: ScaledExamples,
    columns: Indices,
    rng: np.random.Generator,
) -> Array:
    """Return what a gap in each of these columns should add to the first layer."""
    bias, *later = weights.intercepts
    gaps = bias.new_zeros(len(columns), len(bias)).requires_grad_()
    optimizer = make_optimizer([gaps], Recipe(epochs=1, solver="adam", betas=(0.7, 0.95)))
    embedding, share = data.embedding, data.weight / data.weight.sum()
    sources = np.append(embedding.columns, embedding.table_columns)
    n_columns = len(embedding.is_number)
    blank = to_tensor(np.pad(embedding.means[:n_columns], (0, len(sources) - n_columns)))
    batch_size = min(BATCH_SIZE, len(share) * len(columns))
    for step, rows in enumerate(rng.choice(len(share), (N_STEPS, batch_size), p=share)):
        x, chosen = data.inputs(rows), rng.choice(columns, (batch_size, 1))
        blanked = torch.where(to_tensor(sources == chosen), blank, x)
        with_gaps = weights._replace(
            intercepts=[bias + to_tensor(columns == chosen).float() @ gaps, *later]
        )
        error = link(with_gaps.scores(blanked)) - link(weights.scores(x))
        optimizer.param_groups[0]["lr"] = FIRST_RATE * (1 - step / N_STEPS) ** 2
        descend(optimizer, error.square().mean())
    return gaps.numpy(force=True)
