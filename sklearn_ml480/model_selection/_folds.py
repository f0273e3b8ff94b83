"""Fit and score a model on one fold, and gather the results of all the folds."""

import time
from typing import Any, NamedTuple

import numpy as np
from numba.core import event
from sklearn import config_context
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import cross_validate

from .._base.errors import warn
from ._adapter import notes_of
from ._comparison import PerFold
from ._fit_params import FitArguments
from ._scoring import measure_of


class FoldResult(NamedTuple):
    """What one fit gave. Scores are by metric, a lone one is "score", and a failed fit has none."""

    scores: dict[str, float] = {}
    train_scores: dict[str, float] = {}
    fit_time: float = np.nan
    score_time: float = np.nan
    # What was done so that a baseline could take the data.
    notes: tuple[str, ...] = ()
    measure: str = ""  # see ``measure_of``
    estimator: Any = None
    error: Exception | None = None


# Each model's results by its name, with one for each fold.
Runs = dict[str, list[FoldResult]]


def run_fold(
    model: Any, X: Any, y: Any, fold: Any, *, return_estimator: bool, **options: Any
) -> FoldResult:
    """Fit and score, with the time spent compiling kernels taken out.

    That is the time under numba's compiler lock, which also covers loading from its cache. A
    warm-up fit would instead cost time, could miss a kernel, and could spend a privacy budget.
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


def run_named(
    name: str, *args: Any, is_baseline: bool, metadata: FitArguments, raises: bool, **options: Any
) -> FoldResult:
    """Return ``run_fold(*args, **options)``, and add the name of the model to any error."""
    try:
        with config_context(enable_metadata_routing=metadata.routed):
            return run_fold(*args, params=metadata.params, **options)
    except Exception as error:
        note = f"Raised by the baseline {name}. Pass baselines= for another, or [] for none."
        error.add_note(note if is_baseline else f"Raised by {name}.")
        if raises:
            raise
        return FoldResult(error=error)


def scores_by_fold(runs: Runs, field: str, metric: str, error_score: Any) -> PerFold:
    """Return each model's ``scores`` or ``train_scores`` of one metric, by fold."""
    scores = {
        name: np.array([getattr(run, field).get(metric, error_score) for run in own], dtype=float)
        for name, own in runs.items()
    }
    for name, values in scores.items():
        if error_score == "raise" and not np.isfinite(values).all():
            raise ValueError(f"{name} has a {metric} that is not finite: {values}.")
    return scores


def report_failures(runs: Runs) -> list[str]:
    """Warn of each model that failed on some folds, and raise if one failed on all of them."""
    notes = []
    for name, own in runs.items():
        errors = [run.error for run in own if run.error is not None]
        if len(errors) == len(own):
            raise errors[0]
        if errors:
            notes.append(f"{name} failed on {len(errors)} of {len(own)} folds: {errors[0]!r}")
            warn(notes[-1], FitFailedWarning)
    return notes


def withhold_unlike_measures(tables: list[PerFold], runs: Runs, chosen: list[str]) -> list[str]:
    """Set to NaN the scores that measure something else than the first model's, and say why.

    That is for automatic baselines. If the user has ``chosen`` such a model, raise instead.
    """
    measures = {name: {run.measure for run in own if run.scores} for name, own in runs.items()}
    notes, first = [], chosen[0]
    for name in (name for name in runs if measures[name] != measures[first]):
        causes = [f"{each} {way}" for each in (first, name) if (way := max(measures[each]))]
        reason = (
            f"The scores of {first} and {name} are not on the same measure: "
            f"{', and '.join(causes)}. Pass a scoring that has no units."
        )
        if name in chosen:
            raise ValueError(reason)
        for scores in tables:
            scores[name][:] = np.nan
        notes.append(reason)
    return notes
