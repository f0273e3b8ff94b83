"""Training mixture density networks by maximum likelihood."""

import math

import numpy as np
import torch
from torch import Tensor

from ..._base.blocks import row_blocks
from ..._base.types import Floats
from ..._data.outliers import inlier_moments
from ..._torch import Batches, Outcome, Recipe, make_optimizer, to_tensor, train
from ..._torch.convergence import refuse_blow_up
from .._embedding import TABLE_EPSILON, Embedding
from .._regularization import COLUMN_RATE
from .._scaling import Scaling
from .._supervised import Examples, target_moments
from ._calibration import Calibration
from ._network import Layers, MixtureNetworks

# A short table gets a step for each row, within these bounds.
MIN_STEPS, USUAL_STEPS = 15, 1000
# A long one gets this many epochs, but is cut back towards so many steps.
USUAL_EPOCHS, MAX_STEPS, MIN_EPOCHS = 30, 20_000, 5
# Weight decay shrinks an unused weight by exp(-TOTAL_DECAY) over a whole run.
TOTAL_DECAY = 3.0
# The vectors of large categories decay this many times as fast, since they can memorise rows.
TABLE_DECAY = 5
PEAK_RATE = 0.02
# Adam moves every weight about equally far, so a step changes a hidden unit's input in proportion
# to the number of columns. Past this many, the first layer's rate falls to make up for that.
FULL_RATE_COLUMNS = 100

# The scale of a constant target: this share of its absolute value, or of 1 if that is more.
CONSTANT_SPREAD = 1e-9
# Outliers get components of their own once they multiply a target's standard deviation by this.
MAX_INFLATION = 2
# Gradients in a larger unit would overflow float32.
MAX_UNIT = 1e30


def fit_target_scaling(examples: Examples, n_components: int) -> tuple[Floats, Floats, Floats]:
    """Return each target's center and scale, and each component's unit, a multiple of the scale.

    Divided by a standard deviation that outliers dominate, the ordinary values would all look
    alike. So the ordinary values set the scale, and half of the components multiply their mean
    and scale by units that rise geometrically to the distance of the farthest outlier.
    """
    _, y, rows, weight = examples
    mean, deviation = target_moments(y, rows, weight)
    inlier_mean, inlier_deviation = inlier_moments(y, rows, weight)
    is_inflated = (deviation > MAX_INFLATION * inlier_deviation) & (inlier_deviation > 0)
    is_inflated &= n_components > 1
    center = np.where(is_inflated, inlier_mean, mean)
    scale = np.where(is_inflated, inlier_deviation, deviation)
    scale = np.where(scale > 0, scale, CONSTANT_SPREAD * np.maximum(abs(mean), 1))
    distance = np.abs(y[rows] - center).max(axis=0)
    scale = np.maximum(scale, distance / MAX_UNIT)
    farthest = np.where(is_inflated, distance / scale, 1)
    powers = np.linspace(-1, 1, n_components).clip(min=0)
    return center, scale, farthest ** powers[:, None]


def automatic_batch_size(n_rows: int) -> int:
    """Return the batch size, which is smaller for a short table so that it gets more steps."""
    return 128 if n_rows < 2000 else 256


def automatic_epochs(n_rows: int, n_batches: int) -> int:
    """Return the length of a planned run."""
    passes = min(USUAL_EPOCHS, MAX_STEPS // n_batches) if n_rows > USUAL_STEPS else 0
    n_steps = min(max(n_rows, MIN_STEPS), USUAL_STEPS)
    return max(-(-n_steps // n_batches), passes, MIN_EPOCHS)


def fit_networks(
    network: MixtureNetworks,
    examples: Examples,
    held: Examples | None,
    scaling: Scaling,
    embedding: Embedding,
    left_out: Floats,
    batch_size: int,
    recipe: Recipe,
    generator: torch.Generator,
) -> tuple[Outcome, Layers, float]:
    """Train, and return the run, the layers to keep and the factor on their scales.

    ``left_out`` is the share of each row that each network keeps for calibration.
    """
    device = generator.device
    tensors = _as_tensors(examples, scaling, embedding, device)
    held_tensors = [] if held is None else _as_tensors(held, scaling, embedding, device)
    trained_share = (1 - left_out) / np.average(1 - left_out, axis=0, weights=examples.weight)
    calibration = None
    if left_out.any():
        calibration = Calibration(network, tensors, left_out * examples.weight[:, None])

    def negative_log_likelihood(x: Tensor, y: Tensor, share: Tensor, weight: Tensor) -> Tensor:
        """The mean of ``-log p(y | x)`` over the networks and the rows that each trains on."""
        return -(network(x.T).log_density(y.T) * (share.T * weight)).mean()

    def score() -> float:
        log_likelihood, factor = 0.0, 1.0
        if calibration is not None:
            log_likelihood, factor = calibration.evaluate()
            calibration.keep_if_best(log_likelihood, factor)
        if held is not None:
            return _validation_log_likelihood(network, held_tensors, held.weight, factor)
        return log_likelihood

    outcome = train(
        network,
        Batches([*tensors, trained_share], examples.weight, batch_size, generator),
        recipe,
        loss=negative_log_likelihood,
        score=None if held is None and calibration is None else score,
        optimizers=[_optimizer(network, examples.X.shape[1], batch_size, recipe)],
    )
    # The loss of a model that ignores X: the entropy of one Gaussian as wide as the widest unit.
    null_loss = (network.units.amax(0).log() + math.log(2 * math.pi * math.e) / 2).sum().item()
    refuse_blow_up(outcome, recipe, null_loss)
    if calibration is None:
        return outcome, network.layers(), 1.0
    if recipe.restore_best:  # Early stopping has chosen the epoch.
        return outcome, network.layers(), calibration.evaluate()[1]
    return outcome, calibration.best_layers, calibration.best_factor


def _optimizer(
    network: MixtureNetworks, n_columns: int, batch_size: int, recipe: Recipe
) -> torch.optim.Optimizer:
    first, *later = network.coefs
    rate, slowdown = recipe.learning_rate, max(1, n_columns / FULL_RATE_COLUMNS)
    groups = [
        {"params": later},
        {"params": [first], "weight_decay": recipe.weight_decay * slowdown, "lr": rate / slowdown},
        {"params": list(network.intercepts), "weight_decay": 0.0},
        {"params": [network.column_factors], "weight_decay": 0.0, "lr": COLUMN_RATE * rate},
    ]
    if network.table is not None:
        # The loss is a mean over the networks, which divides each one's gradient.
        epsilon = TABLE_EPSILON / (batch_size * len(first))
        groups.append(
            {
                "params": [network.table],
                "eps": epsilon,
                "weight_decay": TABLE_DECAY * recipe.weight_decay,
            }
        )
    return make_optimizer(groups, recipe)


def _as_tensors(
    examples: Examples, scaling: Scaling, embedding: Embedding, device: torch.device
) -> list[Tensor]:
    """Return the scaled inputs and the targets of the distinct rows, in float32."""
    X, target, rows, _ = examples
    inputs = np.empty(
        (len(rows), len(embedding.columns) + len(embedding.table_columns)), np.float32
    )
    for block in row_blocks(*inputs.shape):
        inputs[block] = embedding.apply(X[rows[block]], scaling)
    return [to_tensor(inputs, device), to_tensor(target[rows], device)]


def _validation_log_likelihood(
    network: MixtureNetworks, tensors: list[Tensor], weight: Floats, factor: float
) -> float:
    """Return the mean log-density of some rows under the equal mixture of the networks."""
    x, y = tensors
    width = max(bias.numel() for bias in network.intercepts)
    by_network = torch.cat(
        [network(x[rows].T).log_density(y[rows].T, factor) for rows in row_blocks(len(x), width)], 1
    )
    densities = by_network.logsumexp(0) - math.log(len(by_network))
    return float(np.average(densities.cpu().numpy(), weights=weight))
