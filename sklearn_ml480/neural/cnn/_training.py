"""Training a convolutional network on weighted images, through the shared loop."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from scipy import special
from skorch.callbacks import EarlyStopping
from torch import Tensor, nn

from ..._base.errors import warn
from ..._torch import Batches, Outcome, Recipe, to_tensor, train
from ..._torch.convergence import refuse_blow_up
from ..._torch.images import Layout
from ..._torch.optimizers import optimizer_decaying_matrices
from .._output_layers import Logistic, Softmax
from .._regularization import fading_smoothing
from .._supervised import Examples
from ._layers import channels_last

BATCH_SIZE = 64
# A run makes this many passes, but no more than it takes to see so many images.
EPOCHS, IMAGES_SEEN, MIN_EPOCHS = 20, 600_000, 3
# A few images get more passes: enough for this many steps per pixel, within these bounds.
STEPS_PER_PIXEL, MIN_STEPS = 2, (24, 200)
# Those extra passes are capped so that epochs x images x the longer side stays below this.
MAX_LENGTH_SEEN = 24_000_000
# This many training images check that a finished network predicts as well as it trained.
CHECKED_IMAGES = 256


def automatic_epochs(n_images: int, n_pixels: int, batch_size: int) -> int:
    """Return the length of a planned run."""
    n_steps = int(np.clip(STEPS_PER_PIXEL * n_pixels, *MIN_STEPS))
    n_batches = -(-n_images // batch_size)
    return max(min(EPOCHS, IMAGES_SEEN // n_images), MIN_EPOCHS, -(-n_steps // n_batches))


def affordable_epochs(n_images: int, layout: Layout) -> int:
    """Return the most epochs of a run of automatic length. Only long signals reach that."""
    return max(EPOCHS, MAX_LENGTH_SEEN // (n_images * max(layout.planes[1:])))


def augment(images: Tensor, shift: int, flip: bool, generator: torch.Generator) -> Tensor:
    """Move each image by up to ``shift`` pixels each way, repeating its edge, and mirror half."""
    if not (shift or flip):
        return images
    (n_images, _, *sides), device = images.shape, images.device
    offsets = torch.randint(-shift, shift + 1, (2, n_images, 1), generator=generator, device=device)
    rows, columns = (
        (torch.arange(side, device=device) + offset).clamp(0, side - 1)
        for side, offset in zip(sides, offsets, strict=True)
    )
    if flip:
        mirrored = images.new_empty(n_images, 1).uniform_(generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    image = torch.arange(n_images, device=device)[:, None, None]
    return images.movedim(1, -1)[image, rows[:, :, None], columns[:, None, :]].movedim(-1, 1)


class StopWhenSolved(EarlyStopping):
    """Stop once the loss stays under the threshold: it cannot fall by that much again.

    Going on would only fit the images of negligible weight, since Adam ignores a gradient's size.
    """

    misses_: int

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        solved = net.history[-1, "train_loss"] < self.threshold
        self.misses_ = self.misses_ + 1 if solved else 0
        if self.misses_ >= self.patience:
            raise KeyboardInterrupt  # How skorch's EarlyStopping ends a run.


@dataclass(kw_only=True)
class ImageTrainer:
    """Minimises the cross-entropy of a network on augmented batches of images."""

    network: nn.Sequential
    standardize: nn.Module  # From flat float64 rows to standardised images, on the CPU.
    batch_size: int
    shift: int
    flip: bool
    smoothing: float | None  # None fades out over the second half of the run.
    generator: torch.Generator

    def run(self, images: Examples, held: Examples | None, recipe: Recipe) -> Outcome:
        """Train the network in place, starting from the classes' base rates."""
        network, generator = channels_last(self.network), self.generator
        bias = network[-1].get_parameter("bias").detach()
        self.binary = len(bias) == 1
        totals = np.bincount(images.target[images.rows], images.weight, max(2, len(bias)))
        shares = totals.astype(np.float64) / totals.sum()
        kind = Logistic if self.binary else Softmax
        self.output_layer = kind(shares[-len(bias) :], bias.device)
        bias.copy_(to_tensor(self.output_layer.null_scores()))

        batches = Batches(
            lambda part: self._take(images, part), images.weight, self.batch_size, generator
        )
        steps, n_steps = count(), recipe.epochs * len(batches)

        def cross_entropy(x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
            smoothing = self.smoothing
            if smoothing is None:
                smoothing = fading_smoothing(next(steps) / n_steps)
            x = augment(x, self.shift, self.flip, generator)
            return (self._losses(x, target, smoothing) * weight).mean()

        outcome = train(
            network,
            batches,
            recipe,
            loss=cross_entropy,
            score=None if held is None else lambda: self._log_likelihood(held),
            optimizers=[optimizer_decaying_matrices(network, recipe)],
        )
        null_loss = special.entr(shares).sum()
        refuse_blow_up(outcome, recipe, null_loss)
        kept = outcome.best_epoch if recipe.restore_best else None
        self._check_batch_norm(images, outcome.losses[-1 if kept is None else kept], null_loss)
        return outcome

    @torch.no_grad()
    def _check_batch_norm(self, images: Examples, fit_loss: float, null_loss: float) -> None:
        """Warn if the loss is far higher with the running statistics than with each batch's own."""
        # Evenly spaced by weight, so that the sample needs no random draws.
        cumulative = images.weight.cumsum()
        levels = (np.arange(CHECKED_IMAGES) + 0.5) / CHECKED_IMAGES * cumulative[-1]
        picks, counts = np.unique(cumulative.searchsorted(levels), return_counts=True)
        sample = images._replace(rows=images.rows[picks], weight=counts.astype(float))
        loss = -self._log_likelihood(sample)
        if loss > fit_loss + null_loss / 2 + 0.1:
            warn(
                f"CNNClassifier has a loss of {loss:.3g} when it predicts its training images, "
                f"against {fit_loss:.3g} in training. Batch normalisation does this when batches "
                "differ widely, as tiny ones do. Raise batch_size, or use architecture='alexnet'.",
            )

    def _take(self, images: Examples, positions: Any) -> tuple[Tensor, Tensor]:
        rows = images.rows[positions]
        # Standardised before rounding to float32, so that an offset costs no accuracy.
        x = self.standardize(torch.from_numpy(images.X[rows].astype(np.float64, order="C")))
        target = to_tensor(images.target[rows])
        return x.float(), target[:, None].float() if self.binary else target

    def _losses(self, x: Tensor, target: Tensor, smoothing: float = 0.0) -> Tensor:
        scores = self.network(x.contiguous(memory_format=torch.channels_last))
        return self.output_layer.losses(scores, target, smoothing)

    def _log_likelihood(self, held: Examples) -> float:
        """Return minus the mean cross-entropy, which is steadier to stop by than accuracy."""
        size, losses = self.batch_size, []
        for start in range(0, len(held.rows), size):
            batch = self._take(held, slice(start, start + size))
            x, target = (part.to(self.generator.device) for part in batch)
            losses.append(self._losses(x, target))
        return -float(np.average(torch.cat(losses).cpu().numpy(), weights=held.weight))
