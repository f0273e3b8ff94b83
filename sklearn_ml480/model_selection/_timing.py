"""Fit and score on one fold, with compilation taken out of the times."""

import time
from typing import Any, NamedTuple

import numpy as np
from numba.core import event
from sklearn.model_selection import cross_validate

from ._adapter import notes_of
from ._scoring import measure_of


class FoldResult(NamedTuple):
    """What one fit gave. Scores are by metric, a lone one is "score", and a failed fit has none."""

    scores: dict[str, float] = {}
    train_scores: dict[str, float] = {}
    fit_time: float = np.nan
    score_time: float = np.nan
    # What was done so that a baseline could take the data.
    notes: tuple[str, ...] = ()
    measure: str = ""
    estimator: Any = None
    error: Exception | None = None


def run_fold(
    model: Any, X: Any, y: Any, fold: Any, *, return_estimator: bool, **options: Any
) -> FoldResult:
    """Subtract the time under numba's compiler lock, which also covers loading from its cache.

    A warm-up fit would instead cost time, could miss a kernel, and could spend a privacy budget.
    ``options`` are those of ``cross_validate``.
    """
    with event.install_recorder("numba:compiler_lock") as recorder:
        start = time.time()  # the recorder's clock
        result = cross_validate(
            model, X, y, cv=[fold], error_score="raise", return_estimator=True, **options
        )
    fit_time, score_time = result["fit_time"][0], result["score_time"][0]
    # The lock is re-entrant: it is held between two events if more starts than ends precede them.
    stamps = np.array([stamp - start for stamp, _ in recorder.buffer])
    locked = np.cumsum([1 if change.is_start else -1 for _, change in recorder.buffer])[:-1] > 0

    def unlocked(since: float, seconds: float) -> float:
        return max(seconds - np.diff(stamps.clip(since, since + seconds))[locked].sum(), 0.0)

    def scores(prefix: str) -> dict[str, float]:
        keys = [key for key in result if key.startswith(prefix)]
        return {key.removeprefix(prefix): float(result[key][0]) for key in keys}

    (fitted,) = result["estimator"]
    return FoldResult(
        scores("test_"),
        scores("train_"),
        unlocked(0.0, fit_time),
        unlocked(fit_time, score_time),
        tuple(notes_of(fitted)),
        measure_of(fitted, X, fold[1]),
        fitted if return_estimator else None,
    )
