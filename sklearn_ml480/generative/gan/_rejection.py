"""Rejection sampling by critics.

A classifier of real rows against draws has log-odds that estimate log(p / q). Keeping each draw
with a probability in proportion to p / q therefore turns q into p. The critics here are boosted
trees, and each learns from the draws that the earlier ones keep:

    P(keep x) = min(1, exp(sum_r critic_r(x) + sum_j offset_j(bin of x_j)))

The offsets make that probability average ``keep_rate`` in each class, in each category and in each
quantile bin of each number. So the columns keep their distributions, the cost of a draw is known,
and no set of rows, such as near-copies of training rows, grows over 1 / keep_rate times likelier.
"""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from ..._base.seeds import draw_seed
from ..._base.types import Array, Floats, Indices
from ...ensemble import GradBoostClassifier
from ..tables._codec import CodedRows

Rejection = dict[str, Any]
Propose = Callable[[Indices, np.random.Generator], CodedRows]


class Settings:
    """The sizes of the fit. Rows hold their class as a last code."""

    keep_rate = 1 / 6
    max_critics = 5
    # With fewer real rows, no critic can be shown to help. More only cost time.
    min_rows, max_rows = 200, 30_000
    # The pool of draws is far larger than the table, so that it adds little noise of its own.
    draws_per_row, min_draws, max_draws, max_cells = 25, 20_000, 300_000, 2**24
    held_share = 0.1  # of the draws
    # Large leaves and random thresholds keep a critic smooth, and from learning single rows.
    trees: Mapping[str, Any] = MappingProxyType(
        {
            "n_estimators": 190,
            "learning_rate": 0.16,
            "max_depth": None,
            "max_leaf_nodes": 48,
            "min_samples_leaf": 30,
            "max_thresholds": 3,
            "subsample": 0.75,
            "l2_regularization": 10.0,
            "n_iter_no_change": 30,
        }
    )
    # The smaller critic that scores the generator's checkpoints.
    detector: Mapping[str, Any] = MappingProxyType(
        {**trees, "n_estimators": 60, "learning_rate": 0.25, "n_iter_no_change": None}
    )
    # A critic is kept if it rates held-out rows above draws by this many standard errors.
    # The first has to show more, since it brings the cost of rejection with it.
    first_z_score, later_z_score = 2.0, 1.0
    # The offsets are fitted to the kept draws, with about this many for each offset, or more.
    draws_per_offset, max_bins, n_raking_sweeps, max_raked_draws = 50, 40, 6, 120_000
    # A row is drawn at most this often, which matters only in a class too rare for its offset.
    max_tries = 200


def fit_rejection(
    real: CodedRows,
    held: CodedRows,
    draw_pool: Callable[[int], CodedRows],
    rng: np.random.Generator,
    on_progress: Callable[[], object],
) -> Rejection | None:
    """Return the critics and offsets, or None if no critic can tell held-out rows from draws."""
    n_draws = min(max(Settings.draws_per_row * real.n_rows, Settings.min_draws), Settings.max_draws)
    n_draws = min(n_draws, Settings.max_cells // sum(part.shape[1] for part in real))
    pool = draw_pool(n_draws)
    features, edges = np.hstack(pool), _bin_edges(pool)
    bins = list(_bins(pool, edges))
    offsets = [np.zeros(column.max() + 2) for column in bins]  # the last for unseen codes
    critics: list[GradBoostClassifier] = []
    log_odds = np.full(n_draws, np.log(Settings.keep_rate))
    is_held = np.arange(n_draws) < n_draws * Settings.held_share
    for _ in range(Settings.max_critics):
        is_kept = _keep(log_odds, rng)
        draws = features[is_kept & ~is_held], features[is_kept & is_held]
        critic, z_score = _fit_critic(real, held, *draws, draw_seed(rng))
        if z_score < (Settings.later_z_score if critics else Settings.first_z_score):
            break
        critics.append(critic)
        log_odds = _rake(log_odds + critic.decision_function(features), bins, offsets)
        on_progress()
    if not critics:
        return None
    # The critics overfit their own pool of draws, so the final offsets are fitted on a new one.
    pool = draw_pool(min(n_draws, Settings.max_raked_draws))
    rejection = {"critics": critics, "edges": edges, "offsets": offsets}
    _rake(log_keep_probability(rejection, pool), list(_bins(pool, edges)), offsets)
    return rejection


def log_keep_probability(rejection: Rejection, rows: CodedRows) -> Floats:
    """Return the logarithm of the probability of keeping each row, before it is capped at 0."""
    features = np.hstack(rows)
    log_odds = sum(critic.decision_function(features) for critic in rejection["critics"])
    total = np.log(Settings.keep_rate) + log_odds
    for offsets, column in zip(rejection["offsets"], _bins(rows, rejection["edges"]), strict=True):
        total += offsets.take(column, mode="clip")
    return total


def draw_with_rejection(
    rejection: Rejection, propose: Propose, labels: Indices, rng: np.random.Generator
) -> CodedRows:
    """Return, for each label, the first of its own fresh draws that is kept."""
    result = propose(labels, rng)
    pending = np.flatnonzero(~_keep(log_keep_probability(rejection, result.with_code(labels)), rng))
    n_tried = 1
    while len(pending) and n_tried < Settings.max_tries:
        n_tries = int(np.clip(4096 // len(pending), 1, 32))  # a call costs as much as many rows
        repeated = labels[pending].repeat(n_tries)
        draws = propose(repeated, rng)
        is_kept = _keep(log_keep_probability(rejection, draws.with_code(repeated)), rng)
        is_kept = is_kept.reshape(-1, n_tries)
        first = draws.take(n_tries * np.arange(len(pending)) + is_kept.argmax(axis=1))
        result.numbers[pending], result.codes[pending] = first
        pending, n_tried = pending[~is_kept.any(axis=1)], n_tried + n_tries
    return result


def _keep(log_probability: Floats, rng: np.random.Generator) -> Array:
    return -rng.standard_exponential(len(log_probability)) < log_probability


def _fit_critic(
    real: CodedRows, held: CodedRows, draws: Array, held_draws: Array, seed: int
) -> tuple[GradBoostClassifier, float]:
    """Return boosted trees that tell real rows from draws, and their z-score on held-out ones."""
    (X, y), (X_val, y_val) = _labelled(real, draws), _labelled(held, held_draws)
    critic = _trees(Settings.trees, real, seed)
    values = critic.fit(X, y, X_val=X_val, y_val=y_val).decision_function(X_val)
    gap = values[y_val].mean() - values[~y_val].mean()
    error = values.std() * np.sqrt(1 / held.n_rows + 1 / len(held_draws))
    return critic, gap / max(error, 1e-9)


def held_out_auc(
    real: CodedRows, held: CodedRows, draws: CodedRows, held_draws: CodedRows, seed: int
) -> float:
    """Return how well a few trees, fitted on ``real`` and ``draws``, tell the others apart."""
    critic = _trees(Settings.detector, real, seed).fit(*_labelled(real, np.hstack(draws)))
    X, y = _labelled(held, np.hstack(held_draws))
    return float(roc_auc_score(y, critic.decision_function(X)))


def _trees(options: Mapping[str, Any], like: CodedRows, seed: int) -> GradBoostClassifier:
    is_code = np.repeat([False, True], [part.shape[1] for part in like])
    return GradBoostClassifier(
        **options, class_weight="balanced", categorical_features=is_code, random_state=seed
    )


def _labelled(rows: CodedRows, draws: Floats) -> tuple[Floats, Array]:
    X = np.vstack([np.hstack(rows), draws])
    return X, np.arange(len(X)) < rows.n_rows


def _bin_edges(pool: CodedRows) -> list[Floats]:
    """Return quantiles of each number, and infinity, beyond which NaN has a bin of its own."""
    n_offsets = Settings.keep_rate * pool.n_rows / Settings.draws_per_offset
    n_bins = int(np.clip(n_offsets / (pool.numbers.shape[1] + 1), 2, Settings.max_bins))
    ranks = np.arange(1, n_bins) * pool.n_rows // n_bins
    return [np.unique(np.append(np.sort(x)[ranks], np.inf)) for x in pool.numbers.T]


def _bins(rows: CodedRows, edges: list[Floats]) -> Iterator[Array]:
    yield from map(np.searchsorted, edges, rows.numbers.T)
    yield from np.ascontiguousarray(rows.codes.T, dtype=np.intp)


def _rake(log_odds: Floats, bins: list[Array], offsets: list[Floats]) -> Floats:
    """Move the offsets by iterative proportional fitting, and return the new log-odds."""
    odds = np.exp(log_odds)
    bins = [np.minimum(b, len(offset) - 1) for b, offset in zip(bins, offsets, strict=True)]
    counts = [np.bincount(b, minlength=len(o)) for b, o in zip(bins, offsets, strict=True)]
    for _ in range(Settings.n_raking_sweeps):
        for column, offset, count in zip(bins, offsets, counts, strict=True):
            kept = np.bincount(column, np.minimum(odds, 1), len(offset))
            factor = (Settings.keep_rate * count + 0.1) / (kept + 0.1)  # an empty bin stays
            odds *= factor[column]
            offset += np.log(factor)
    return np.log(odds)
