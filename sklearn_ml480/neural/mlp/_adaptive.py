"""Adaptive regularisation, whose strength follows rows that are withheld during the fit.

No fixed strength suits both clean and noisy tables. So for the first part of a run each network
withholds one fold: those rows pass through it with their batch, but send back no gradient. For the
rest of the run the strength is fixed, and every network learns every row.

A network that overfits is overconfident on its fold, so that shrinking its scores would lower the
loss there, and one that underfits would gain by stretching them. With ``a`` the derivative of a
withheld row's loss in the logarithm of a factor on the scores, each step does::

    log(strength) += GAIN / n_steps * mean(a) / sqrt(mean(a^2))

The strength settles where ``mean(a) = 0``: out-of-fold predictions are then calibrated, as a
posterior mean is under the right prior. The same rule scales the vectors of each large category.

That rule is ``CalibratedRegularization``. One fold is too few rows for it, so a single network
without bins uses ``GapRegularization``, whose strength is the generalisation gap::

    level = clip((loss of the fold - loss of the other rows) / (FULL_GAP * null loss), 0, 1)

The decay and noise at level 1 suit the automatic layers. A regressor with other layers may need
more, so ``BoostedGapRegularization`` multiplies the level by a factor that follows the first rule,
while the overconfidence exceeds the fold's standard error.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..._base.types import Array, Floats
from ..._data.copies import count_observations
from ..._data.near_copies import near_copies_among
from ..._data.splits import shuffle_within
from ..._torch import tensor_like
from .._regularization import MIN_DECAY_STEPS, decay_per_step, fading_smoothing
from .._supervised import Examples

# Fewer rows cannot tell how well a network generalises.
MIN_ROWS = 20
# A network withholds a quarter of the rows, or on a long table a smaller share, near this many.
MIN_FOLDS, TARGET_WITHHELD = 4, 1000
# The withheld rows of several steps are pooled, for about N_UPDATES updates of the strength.
N_UPDATES, MAX_STEPS_PER_UPDATE = 60, 20
# The decays suit this peak rate and width. A slower run decays less, and so does a narrower plain
# network, which needs larger weights to express the same function.
REFERENCE_RATE, REFERENCE_WIDTH = 0.02, 192
# The strength of a run that withholds no folds.
DEFAULT_STRENGTH = 0.15

GAIN = 100
# The decay of the moving sums at each update.
EMA_DECAY = 0.85
# An ensemble is less confident than its networks, so they may be overconfident by this much.
TOLERANCE = 0.005
MAX_TABLE_GAIN = 4
# The gap, as a share of the null loss, at which the level reaches 1.
FULL_GAP = 0.2


def withheld_shares(
    examples: Examples, strata: Array | None, n_networks: int, rng: np.random.Generator
) -> Floats:
    """Return the share of each distinct row that each network withholds.

    Copies and near-copies of a row share a fold, or memorising them would pass for learning. The
    exception is a row that recurs because the table is coarse: it is divided among the folds.
    """
    X, target, rows, weight = examples
    n_folds = max(n_networks, MIN_FOLDS, min(len(rows) // TARGET_WITHHELD, 4 * MIN_FOLDS))
    labels = np.zeros(len(rows), np.intp) if strata is None else strata[rows]
    groups = near_copies_among(X, target, rows)
    groups = np.arange(len(rows)) if groups is None else groups
    first = np.unique(groups, return_index=True)[1]
    folds = np.empty(len(first), np.intp)
    folds[shuffle_within(labels[first], rng)] = np.arange(len(first)) % n_folds
    shares = (folds[groups, None] == np.arange(n_networks)).astype(np.float64)
    unit, recurs = count_observations(X, target, rows, weight, weight)
    shares[recurs & (weight >= 2 * unit)] = 1 / n_folds
    return shares


def standard_error(n_rows: int) -> float:
    """Return about how far chance moves the overconfidence of one fold of so many rows."""
    return min(n_rows / MIN_FOLDS, TARGET_WITHHELD) ** -0.5


def _concatenate(parts: tuple[Any, ...]) -> Floats:
    """Return arrays or tensors end to end, having waited for their device only once."""
    if isinstance(parts[0], Tensor):
        parts = (torch.cat(parts, -1).numpy(force=True),)
    return np.concatenate(parts, -1, dtype=np.float64)


@dataclass(kw_only=True)
class Regularization(ABC):
    """The amount of each regulariser as a run goes on. One that is not fixed is automatic."""

    # The shares of the run at which monitoring starts, and at which the folds rejoin training.
    monitored_span: ClassVar[tuple[float, float]]

    l2: float
    l1: float
    fixed_decay: float | None
    fixed_noise: float | None
    fixed_smoothing: float | None
    # The input noise and the total weight decay, with no overfitting and with the most.
    noise_range: tuple[float, float]
    decay_range: tuple[float, float]
    strength: float
    peak_rate: float
    width: int  # Of the narrowest hidden layer.
    # A run longer than this many steps keeps the decay per step of a run of this many.
    usual_steps: float
    tolerance: float = TOLERANCE
    n_steps: int = 0
    null_loss: float = 1.0
    monitored_steps: range = range(0)
    pending: list[tuple[Any, ...]] = field(default_factory=list)
    # Moving sums over the withheld rows: of their weights, and of their weighted a^2.
    total: Any = 0.0
    squares: Any = 0.0
    # And of the weighted losses and the weights, of the trained rows and of the withheld ones.
    sums: Any = 0.0

    @property
    def is_adaptive(self) -> bool:
        """Whether the strength has any effect."""
        return None in (self.fixed_decay, self.fixed_noise)

    @property
    def decay_steps(self) -> int:
        return int(min(self.n_steps, self.usual_steps))

    @property
    def max_decay(self) -> float:
        """The decay at which a step at the peak rate leaves nothing of the earlier weights."""
        return max(self.decay_steps, MIN_DECAY_STEPS) / 2

    def start(self, n_steps: int, null_loss: float, has_folds: bool) -> None:
        self.n_steps, self.null_loss = n_steps, null_loss
        if has_folds and null_loss > 0:
            self.monitored_steps = range(*(int(share * n_steps) for share in self.monitored_span))

    def observe(self, batch: tuple[Any, ...], table_gains: Tensor) -> None:
        """Take in a batch's losses, weights, withheld shares and ``a``, and adapt now and then.

        ``a`` has a row for the scores, and one for each large category.
        """
        self.pending.append(batch)
        n_pending = len(self.pending)
        if n_pending < min(len(self.monitored_steps) / N_UPDATES, MAX_STEPS_PER_UPDATE):
            return
        losses, weight, withheld, a = map(_concatenate, zip(*self.pending, strict=True))
        self.pending.clear()
        held = weight * withheld
        if not (held.any() and np.isfinite(losses).all() and np.isfinite(a).all()):
            return  # The training loop reports any divergence.
        # A few errors dominate the squares, so their scale is a moving average over updates.
        self.total = EMA_DECAY * self.total + held.sum()
        self.squares = EMA_DECAY * self.squares + a**2 @ held
        overconfidence = a @ held / held.sum() / np.sqrt(self.squares / self.total + 1e-30)
        overconfidence[0] -= self.tolerance
        factors = np.exp(np.clip(GAIN * n_pending / self.n_steps * overconfidence, -1, 1))
        if len(factors) > 1:
            # A gain scales both a vector and its steps.
            table_gains.div_(tensor_like(factors[1:, None, None] ** 0.5, table_gains))
            table_gains.clamp_(max=MAX_TABLE_GAIN)
        sides = np.array([weight - held, held])
        self.sums = EMA_DECAY * self.sums + np.array([sides @ losses, sides.sum(axis=1)])
        if self.sums[1].all():
            trained_loss, withheld_loss = self.sums[0] / self.sums[1]
            self._adapt(float(factors[0]), float(withheld_loss - trained_loss) / self.null_loss)

    def input_noise(self) -> float:
        """Return the standard deviation of the noise on the columns' values."""
        return self._noise() if self.fixed_noise is None else self.fixed_noise

    def weight_decay(self, part: str = "weights") -> float:
        """Return AdamW's decoupled decay of the "weights", the "ramps" or the "factors"."""
        if self.fixed_decay is not None:
            return 0.0 if part == "factors" else self.fixed_decay
        rate = max(self.peak_rate, REFERENCE_RATE)
        return decay_per_step(self._total_decay(part), rate, self.decay_steps)

    def label_smoothing(self, step: int) -> float:
        """Return the share of each label that the base rates replace."""
        if self.fixed_smoothing is not None:
            return self.fixed_smoothing
        return fading_smoothing(step / self.n_steps)

    @abstractmethod
    def _adapt(self, factor: float, gap: float) -> None:
        """Update the strength. The generalisation ``gap`` is a share of the null loss."""

    @abstractmethod
    def _noise(self) -> float: ...

    @abstractmethod
    def _total_decay(self, part: str) -> float:
        """Return the decay over a whole run, which shrinks an unused weight by ``exp(-decay)``."""


class CalibratedRegularization(Regularization):
    """The strength is the weights' total decay, and calibrates the out-of-fold predictions."""

    monitored_span = 0.1, 0.8  # A network starts out underconfident.
    # The strength rises at its full pace only if the generalisation gap is this large.
    full_gap = 0.01
    min_strength, initial_strength = 0.5, 10.0
    # At this strength the input noise is half of its largest.
    half_noise_strength = 25
    # The ramps get this much more decay, which keeps an effect smooth unless the data bend it.
    ramp_decay = 15
    # The factors decay a little, or they would grow to undo the weights' decay.
    factor_share = 0.01

    def start(self, n_steps: int, null_loss: float, has_folds: bool) -> None:
        super().start(n_steps, null_loss, has_folds)
        if self.monitored_steps:
            self.strength = self.initial_strength
        else:
            self.strength = max(self.strength, 2 * self.min_strength)

    def _adapt(self, factor: float, gap: float) -> None:
        if factor > 1:
            # Without a generalisation gap, overconfidence only means that nothing is learnt yet.
            factor **= min(max(gap / self.full_gap, 0), 1)
        self.strength = min(max(self.strength * float(factor), self.min_strength), self.max_decay)

    def _noise(self) -> float:
        return self.noise_range[1] * self.strength / (self.strength + self.half_noise_strength)

    def _total_decay(self, part: str) -> float:
        total = min(self.strength + self.ramp_decay * (part == "ramps"), self.max_decay)
        return total * (self.factor_share if part == "factors" else 1)


class GapRegularization(Regularization):
    """The strength is the level of overfitting, from 0 to 1."""

    monitored_span = 0.0, 0.6

    def _adapt(self, factor: float, gap: float) -> None:
        self.strength = min(max(gap / FULL_GAP, 0.0), 1.0)

    def _noise(self) -> float:
        low, high = self.noise_range
        return low + (high - low) * self.strength**2  # Noise blurs fine detail, so it comes late.

    def _total_decay(self, part: str) -> float:
        low, high = self.decay_range
        total = (low + (high - low) * self.strength) * min(1, self.width / REFERENCE_WIDTH) ** 0.5
        return 0.0 if part == "factors" else total


class BoostedGapRegularization(GapRegularization):
    """The strength is that level, times a boost that grows while the fold is overconfident."""

    boost, max_boost = 1.0, 20.0
    # The input noise follows the strength up to here.
    max_noise_strength = 4.0

    def _adapt(self, factor: float, gap: float) -> None:
        super()._adapt(factor, gap)
        if factor > 1:
            factor **= self.strength**2  # Without a gap, overconfidence is not overfitting.
        self.boost = min(max(self.boost * factor, 1.0), self.max_boost)
        self.strength *= self.boost

    def _noise(self) -> float:
        if self.strength <= 1:
            return super()._noise()
        return self.noise_range[1] * min(self.strength, self.max_noise_strength)

    def _total_decay(self, part: str) -> float:
        return min(super()._total_decay(part), self.max_decay)
