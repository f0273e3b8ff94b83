"""What every network shares: the one training loop, batches, layers and saved weights.

Each estimator derives from ``network.Network``, which reads its training parameters. At its
plainest, a fit reads::

    generator = make_generator(rng, check_device(device))
    fitted, held = hold_out(canonical_rows(X, y, weight), validation_fraction, rng)
    module = dense_stack([n_in, 64, n_out], "relu", generator)
    batches = Batches([inputs, targets], fitted.weight, batch_size, generator)
    outcome = train(module, batches, Recipe(epochs=30), loss=loss, score=score)
    weights = dump_weights(module)

and a prediction ``map_blocks(for_inference(new_module, weights), X)``.
"""

from .batches import Batches
from .devices import check_device, make_generator, tensor_like, to_tensor
from .layers import (
    ACTIVATIONS,
    BatchNorm,
    Dense,
    Dropout,
    clip_layers,
    dense_stack,
    keep_mask,
    seeded,
)
from .loop import train
from .optimizers import SOLVERS, descend, make_optimizer
from .recipe import SCHEDULES, Outcome, Recipe
from .state import (
    dump_optimizer,
    dump_weights,
    for_inference,
    load_optimizer,
    load_weights,
    map_blocks,
)

__all__ = [
    "ACTIVATIONS",
    "SCHEDULES",
    "SOLVERS",
    "BatchNorm",
    "Batches",
    "Dense",
    "Dropout",
    "Outcome",
    "Recipe",
    "check_device",
    "clip_layers",
    "dense_stack",
    "descend",
    "dump_optimizer",
    "dump_weights",
    "for_inference",
    "keep_mask",
    "load_optimizer",
    "load_weights",
    "make_generator",
    "make_optimizer",
    "map_blocks",
    "seeded",
    "tensor_like",
    "to_tensor",
    "train",
]
