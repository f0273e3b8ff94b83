"""What the parameters left at "auto" stand for, and how the number of rounds is chosen."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, count
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..._base.sklearn_private import Interval, RealNotInt, StrOptions
from ..._base.types import Floats, Indices
from ..._data.columns import by_label, column_positions
from .._boosting import STOPPING_CONSTRAINTS, limit_rounds, stop_early
from .._sample import WeightedSample, hold_out
from ._losses import LineSearchLoss, Loss, Poisson

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
SHARE = Interval(Real, 0, 1, closed="right")
STOPPING_OPTIONS: dict[str, list[Any]] = STOPPING_CONSTRAINTS | {
    "early_stopping": ["boolean", AUTO],
    "n_iter_no_change": [COUNT, None],
}
OPTION_CONSTRAINTS: dict[str, list[Any]] = {
    "n_estimators": [COUNT, AUTO],
    "learning_rate": [Interval(Real, 0, 1e6, closed="right"), AUTO],
    "max_depth": [COUNT, None, AUTO],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None, AUTO],
    "min_samples_leaf": [COUNT, Interval(RealNotInt, 0, 1, closed="neither"), AUTO],
    "max_features": [
        COUNT,
        Interval(RealNotInt, 0, 1, closed="right"),
        StrOptions({"sqrt", "log2"}),
        None,
    ],
    "max_thresholds": [COUNT, None, AUTO],
    "subsample": [SHARE, AUTO],
    "l2_regularization": [Interval(Real, 0, None, closed="left"), AUTO],
    "min_samples_split": [
        Interval(Integral, 2, None, closed="left"),
        Interval(RealNotInt, 0, 1, closed="right"),
    ],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "min_impurity_decrease": [Interval(Real, 0, None, closed="left")],
    "ccp_alpha": [Interval(Real, 0, None, closed="left")],
    "criterion": [StrOptions({"squared_error", "friedman_mse"})],
    "monotonic_cst": ["array-like", dict, None],
    "warm_start": ["boolean"],
}

# scikit-learn's gradient boosting, which is what "auto" means beside a given number of rounds.
CLASSIC: dict[str, Any] = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 3,
    "max_leaf_nodes": None,
    "min_samples_leaf": 1,
    "max_thresholds": None,
    "subsample": 1.0,
    "l2_regularization": 0.0,
}
# The limits of the trees that have no "auto", at the values that restrain nothing.
UNLIMITED: dict[str, Any] = {
    "min_samples_split": 2,
    "min_weight_fraction_leaf": 0.0,
    "min_impurity_decrease": 0.0,
    "ccp_alpha": 0.0,
    "max_features": None,
    "monotonic_cst": None,
}
# The trees are large enough for a clean table. Random thresholds and rows make each one differ, so
# that their sum is smooth, and the number of rounds can then do the rest of the regularising.
TUNED = CLASSIC | {
    "max_depth": None,
    "max_thresholds": 3,
    "subsample": 0.75,
    "l2_regularization": 3.0,
}
# A leaf's quantile or line search needs about this many rows, where a shrunken mean does not.
LINE_SEARCH_ROWS = 20


def tuned_params(given: dict[str, Any], n_rows: float, loss: Loss) -> dict[str, Any]:
    """Return the limits of the trees, for a number of rounds that will be chosen."""
    tuned: dict[str, Any] = dict(TUNED)
    if given.get("max_depth") is None:
        tuned["max_leaf_nodes"] = int(np.clip(0.4 * math.sqrt(n_rows), 24, 128))
    if isinstance(loss, LineSearchLoss):
        tuned["min_samples_leaf"] = int(np.clip(n_rows / LINE_SEARCH_ROWS, 1, LINE_SEARCH_ROWS))
    if type(loss) is Poisson:  # its curvature is in the unit of y
        tuned["l2_regularization"] *= math.exp(loss.best_constant()[0])
    return tuned | given


class Schedule:
    """Chooses the number of rounds and their rate, from quick trials on folds of the rows.

    The held-out loss depends mostly on the rounds times their rate. So trials find that product at
    a high rate, and the model itself takes smaller steps, which average out more of the noise.
    """

    TRIAL_RATE, LEAST_RATE = 0.1, 0.02
    # The model has more rows than a trial and takes smaller steps, so it overfits later.
    EXTENSION = 1.2
    # Fewer rows than this cannot tell one length from another.
    MIN_ROWS = 30
    # No more folds are run once this many rows are held out, and none holds out more than the most.
    N_FOLDS, ENOUGH_HELD, MOST_HELD = 5, 2000, 20_000
    # A trial ends after this many rounds in which its loss has not fallen by this share.
    PATIENCE, TOL = 40, 1e-3

    def __init__(self, sample: WeightedSample, n_outputs: int) -> None:
        self._sample = sample
        # Few rows are soon fitted, and each class has its own tree in every round.
        self.most_rounds = int(np.clip(min(2 * sample.copies.sum(), 4500 / n_outputs), 100, 1500))

    def folds(
        self, seed: int, groups: Indices | None
    ) -> Iterator[tuple[WeightedSample, WeightedSample]]:
        """Yield the rows to fit and those to hold out, for each trial."""
        period, n_held = max(self.N_FOLDS, len(self._sample.rows) / self.MOST_HELD), 0.0
        for fold in range(self.N_FOLDS):
            train, held = hold_out(self._sample, period, fold, seed, groups)
            if len(held.rows) and n_held < self.ENOUGH_HELD:
                n_held += held.copies.sum()
                yield train, held

    def choose(
        self,
        trial: Callable[[WeightedSample, WeightedSample, float], Iterator[float]],
        rate: float | None,
        groups: Indices | None,
        seed: int,
        verbose: bool,
    ) -> tuple[int, float, int]:
        """Return the number of rounds, ``rate`` or one that suits, and the trials' best length.

        ``trial(train, held, rate)`` boosts, and yields the held-out loss after each round. No fold
        parts the near-copies in ``groups``, or memorising rows would pass for learning.
        """
        trial_rate = max(rate or 0.0, self.TRIAL_RATE)
        trials = [trial(train, held, trial_rate) for train, held in self.folds(seed, groups)]
        totals = (sum(each) for _, *each in zip(count(), *trials, strict=False))
        losses = limit_rounds(totals, self.most_rounds, "Choosing the number of rounds", verbose)
        first = next(losses)

        def min_fall(loss: float) -> float:
            # A user's loss may hold a constant, which the fall since the first round does not.
            return self.TOL * min(abs(loss), abs(first - loss))

        kept, _ = stop_early(chain([first], losses), float, self.PATIENCE, min_fall)
        length = self.EXTENSION * trial_rate * len(kept)
        rate = rate or float(np.clip(length / self.most_rounds, self.LEAST_RATE, self.TRIAL_RATE))
        return min(math.ceil(length / rate), 10 * self.most_rounds), rate, len(kept)


def feature_share(max_features: Any, n_features: int) -> float:
    """Return ``max_features`` as a share of the columns."""
    if isinstance(max_features, str):
        return int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features)) / n_features
    if isinstance(max_features, Integral):
        return int(max_features) / n_features
    return 1.0 if max_features is None else float(max_features)


def monotonic_directions(given: Any, labels: list[Any], categories: list[int]) -> Floats:
    """Return ``monotonic_cst`` with an entry for each column. A dict may leave columns out."""
    if isinstance(given, Mapping):
        named = dict(
            zip(column_positions(given, labels, "monotonic_cst"), given.values(), strict=True)
        )
        given = [named.get(j, 0) for j in range(len(labels))]
    directions = np.asarray(by_label(given, labels, "monotonic_cst"))
    if directions.shape != (len(labels),) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst needs -1, 0 or 1 for each of the {len(labels)} columns.")
    if unordered := [labels[j] for j in categories if directions[j]]:
        raise ValueError(f"monotonic_cst constrains {unordered}, whose labels have no order.")
    return directions.astype(np.float64)
