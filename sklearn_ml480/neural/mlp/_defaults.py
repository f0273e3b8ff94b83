"""What "auto" stands for in the length, the learning rate and the regularisation of a fit."""

from typing import NamedTuple

from ..._torch.network import SolverRates

BATCH_SIZE = 256
# Under automatic layers, a planned run cuts a small table into this many batches. That is quicker,
# and without the batches' noise a network memorises rows under the strongest decay.
MIN_BATCHES, SMALLEST_BATCH = 4, 32
# The networks of the automatic ensemble, their layers, and those of one that stands alone.
N_NETWORKS, ENSEMBLE_LAYERS, SINGLE_LAYERS = 5, [96, 96], [192, 192]
# Nothing is measured or decays away in a run that goes on until its loss stalls. On a small table
# it gets scikit-learn's network, first weights and rate, since a larger one would memorise rows.
SMALL_LAYERS, SMALL_TABLE_ROWS = [100], 3000
# With more columns, the first layer is most of the work, and one network is trained.
MAX_ENSEMBLE_COLUMNS = 1024
# A short table gets fewer bins for each number, and so does a wide one, to bound the ramps in all.
N_BINS, ROWS_PER_BIN, MAX_RAMPS = 48, 16, 640
# A long table gets fewer epochs, to stay near MAX_STEPS, but never fewer than MIN_EPOCHS.
MAX_STEPS, MIN_EPOCHS = 20_000, 5
# A tiny table needs no more than this many steps per row, or SHORTEST_RUN if that is more.
STEPS_PER_ROW, SHORTEST_RUN = 3, 150
# A larger max_iter draws a run out up to so many times: without a weight decay, and with one.
LONGEST_RUN = 2, 4
# A lower rate draws it out in proportion, to at most so many epochs. At half of its peak on
# average, it then goes as far as scikit-learn's 200.
SLOW_EPOCHS = 400
# Below this many rows, the peak rate falls with the square root of their number.
FULL_RATE_ROWS = 3000
# The weight decay of a run whose length is not known in advance.
OPEN_ENDED_DECAY = 0.01


def small_batch_size(n_rows: int) -> int:
    """Return the most rows in a batch of a planned run with automatic layers."""
    return min(BATCH_SIZE, max(SMALLEST_BATCH, -(-n_rows // MIN_BATCHES)))


def n_bins(n_rows: int, n_numbers: int) -> int:
    """Return the most bins that each number gets."""
    return max(1, min(N_BINS, 2 + n_rows // ROWS_PER_BIN, MAX_RAMPS // max(1, n_numbers)))


def capped_epochs(
    usual: int, n_batches: int, slowness: float, max_iter: int | str, decays: bool
) -> int:
    """Return the length of a run whose rate is ``slowness`` times lower than the usual one."""
    most = max(usual, min(SLOW_EPOCHS, MAX_STEPS // n_batches))
    epochs = int(min(usual * max(1, slowness), most))
    return epochs if isinstance(max_iter, str) else min(int(max_iter), LONGEST_RUN[decays] * epochs)


class TaskDefaults(NamedTuple):
    """The settings that differ between classification and regression."""

    epochs: int
    # A short table gets more epochs, to reach this many steps.
    min_steps: int
    # The share of the full peak rate that the smallest tables get.
    min_rate_share: float
    # A run of fewer steps has no time to warm up or to recover from overshooting: it peaks lower.
    full_rate_steps: int
    # The input noise and the total weight decay, with no overfitting and with the most.
    noise_range: tuple[float, float]
    decay_range: tuple[float, float]
    # Whether a table of plain numbers gets bins and several networks, as a frame does. They trace
    # a numeric target more closely, but separate classes no better, and take four times as long.
    bins_numbers: bool
    # A factor on the solver's peak rate.
    rate_factor: float = 1.0

    def for_ensemble(self) -> "TaskDefaults":
        """Return longer and larger steps, whose noise an ensemble averages away."""
        return self._replace(min_steps=self.min_steps + 150, min_rate_share=1, rate_factor=1.5)

    def n_epochs(self, n_rows: int, n_batches: int) -> int:
        """Return the length of a run under a planned schedule."""
        epochs = min(self.epochs, MAX_STEPS // n_batches)
        min_steps = min(self.min_steps, max(SHORTEST_RUN, STEPS_PER_ROW * n_rows))
        return max(epochs, MIN_EPOCHS, -(-min_steps // n_batches))

    def peak_rate(self, rates: SolverRates, n_rows: int, n_steps: int) -> float:
        """Return a planned schedule's peak rate, which is lower for few rows or few steps."""
        share_for_rows = max(self.min_rate_share, (n_rows / FULL_RATE_ROWS) ** 0.5)
        share_for_steps = max(rates.steady / rates.peak, n_steps / self.full_rate_steps)
        return min(1, share_for_rows, share_for_steps) * self.rate_factor * rates.peak


CLASSIFICATION = TaskDefaults(
    epochs=30,
    min_steps=150,
    min_rate_share=0.25,
    full_rate_steps=1,
    noise_range=(0.04, 0.35),
    decay_range=(0.5, 6),
    bins_numbers=False,
)
REGRESSION = TaskDefaults(
    epochs=40,
    min_steps=300,
    min_rate_share=1.0,
    full_rate_steps=100,
    noise_range=(0, 0.15),
    decay_range=(0.5, 32),
    bins_numbers=True,
)
