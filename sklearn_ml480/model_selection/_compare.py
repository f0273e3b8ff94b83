"""The ``compare`` function."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from .._base.progress import progress_bar
from .._base.sklearn_private import HasMethods, Interval, StrOptions, validate_parameter_constraints
from .._base.wrappers import flatten, is_search
from .._data.validation import refuse_lazy
from ._baselines import DataNeeds, describe, swap_for_baselines
from ._comparison import Comparison, PerFold
from ._fit_params import fit_arguments, split_arguments
from ._folds import report_failures, run_named, scores_by_fold, withhold_unlike_measures
from ._scoring import make_scorer, metric_name, refuse_unlike_scores, refuse_unlike_units

_MODELS = [HasMethods(["fit"]), dict, list]

_CONSTRAINTS = {
    "estimator": _MODELS,
    "baselines": [*_MODELS, None],
    "cv": ["cv_object"],
    "scoring": [str, callable, list, tuple, set, dict, None],
    "n_jobs": [Integral, None],
    "params": [dict, None],
    "confidence": [Interval(Real, 0, 1, closed="neither")],
    "verbose": ["verbose"],
    "pre_dispatch": [Integral, str],
    "return_train_score": ["boolean"],
    "return_estimator": ["boolean"],
    "return_indices": ["boolean"],
    "error_score": [StrOptions({"raise"}), Real],
}


def compare(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    baselines: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    n_jobs: int | None = None,
    groups: Any = None,
    params: dict[str, Any] | None = None,
    confidence: float = 0.95,
    verbose: bool = False,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = "raise",
) -> Comparison:
    r"""Cross-validate models beside scikit-learn's, on the same folds and with the same score.

    It takes every argument of :func:`~sklearn.model_selection.cross_validate`, and fits each model
    once for each fold. Over :math:`k` folds, a model's score minus its baseline's has mean
    :math:`\bar d` and variance :math:`s^2`, and is reported with the corrected Student interval

    .. math:: \bar d \pm t_{k-1} \sqrt{(1 / k + n_\text{test} / n_\text{train}) \, s^2}.

    Parameters
    ----------
    estimator : estimator, list or dict
        An estimator, pipeline or search, or several; a dict gives them names.
    X : array-like of shape (n_samples, n_features)
        The rows, passed to the models as they are. A twin that cannot take text, dates, gaps or
        weights gets the usual preprocessing in front, and the result says so.
    y : array-like, default=None
        The target.
    baselines : estimator, list, dict or None, default=None
        What every model is measured against. ``None`` gives each model a twin in which our
        estimators are swapped for their counterparts, inside pipelines and searches too.
    cv : int, splitter or iterable, default=5
        As in :func:`~sklearn.model_selection.cross_validate`. An integer does not shuffle, and
        keeps each of the ``groups`` in one fold.
    scoring : str, callable, list, dict or None, default=None
        One score or several, as in :func:`~sklearn.model_selection.cross_validate`. ``None`` is
        each model's own ``score``. Densities and distances are compared only behind the same
        preprocessing and on the same measure.
    n_jobs : int or None, default=None
        Folds fitted at once, with joblib's meaning. Times are steadiest with one.
    groups : array-like of shape (n_samples,), default=None
        Passed to the splitter, and to every model or part of one that uses groups, whether
        metadata routing is on or off.
    params : dict or None, default=None
        As in :func:`~sklearn.model_selection.cross_validate`. With metadata routing, each goes to
        the fits, scorers and splitter that request it. Without, ``sample_weight`` reaches each step
        of a pipeline that takes it, and no score.
    confidence : float, default=0.95
        Level of the interval around each difference.
    verbose : bool, default=False
        Show a progress bar.
    pre_dispatch : int or str, default="2*n_jobs"
        Fits handed to joblib ahead of time.
    return_train_score : bool, default=False
        Also score the training rows. The table shows the result, and ``train_metrics`` holds it.
    return_estimator : bool, default=False
        Keep each fold's fitted models in ``estimators``.
    return_indices : bool, default=False
        Keep each fold's rows in ``indices``.
    error_score : "raise" or float, default="raise"
        The score of a fold on which a model fails, with a warning and a note under the table. The
        default differs from scikit-learn's NaN, since a comparison needs every fold.

    Returns
    -------
    Comparison
        Prints as a table, and has ``to_frame`` and ``plot``.

    See Also
    --------
    Comparison : The result.
    sklearn.model_selection.cross_validate : Cross-validates one model.

    References
    ----------
    - Nadeau and Bengio (2003), *Inference for the Generalization Error*.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import KNN, compare
    >>> result = compare(KNN(n_neighbors=3), *load_iris(return_X_y=True))
    >>> result.pairs
    [('KNN', 'KNeighborsClassifier')]
    """
    # Not the decorator, which would report a model's bad parameter as this function's.
    validate_parameter_constraints(_CONSTRAINTS, locals(), "compare")
    models = _named(estimator)
    if not models:
        raise ValueError("compare needs at least one estimator.")
    first = next(iter(models.values()))
    refuse_lazy(first, X, y)
    params = dict(params or {})
    routed_groups = params.pop("groups", None)
    X, y, groups = indexable(X, y, routed_groups if groups is None else groups)
    all_models, pairs = _pair_with_baselines(models, baselines, DataNeeds.of(X, params))
    if scoring is None:
        if baselines is not None:
            refuse_unlike_scores(all_models, pairs)
        refuse_unlike_units(all_models)
    scorers = {name: make_scorer(model, scoring) for name, model in all_models.items()}
    splitter = _splitter(cv, y, groups, first)
    folds = list(splitter.split(X, y, **split_arguments(splitter, params, groups)))
    if not folds:
        raise ValueError("cv gave no folds. A generator of splits can be used only once.")
    options = {}
    for name, scorer in scorers.items():
        parts = list(scorer.values()) if isinstance(scorer, dict) else [scorer]
        metadata = fit_arguments(all_models[name], parts, splitter, params, groups)
        options[name] = {"scoring": scorer, "metadata": metadata}

    run = partial(
        run_named,
        raises=error_score == "raise",
        return_train_score=return_train_score,
        return_estimator=return_estimator,
    )
    # Models alternate within a fold, so that a change in machine load affects their times alike.
    results = Parallel(n_jobs=n_jobs, pre_dispatch=pre_dispatch, return_as="generator")(
        delayed(run)(name, model, X, y, fold, is_baseline=name not in models, **options[name])
        for fold in folds
        for name, model in all_models.items()
    )
    total = len(folds) * len(all_models)
    with progress_bar(results, label=next(iter(models)), total=total, verbose=verbose) as bar:
        done = list(bar)
    runs = {name: done[at :: len(all_models)] for at, name in enumerate(all_models)}
    notes = [*report_failures(runs), *(note for each in done for note in each.notes)]
    keys = next(each.scores for each in done if each.scores)
    headings = {"score": metric_name(first, scoring)} if len(keys) == 1 else {}

    def by_metric(field: str) -> dict[str, PerFold]:
        return {headings.get(k, k): scores_by_fold(runs, field, k, error_score) for k in keys}

    def by_model(field: str, collect: Callable[[list[Any]], Any]) -> dict[str, Any]:
        return {name: collect([getattr(each, field) for each in runs[name]]) for name in runs}

    metrics = by_metric("scores")
    train_metrics = by_metric("train_scores") if return_train_score else {}
    scores = next(iter(metrics.values()))
    if scoring is None:
        chosen = list(models if baselines is None else runs)
        notes += withhold_unlike_measures([scores, *train_metrics.values()], runs, chosen)
    train_rows, test_rows = zip(*folds, strict=True)
    return Comparison(
        scores=scores,
        fit_times=by_model("fit_time", np.array),
        score_times=by_model("score_time", np.array),
        pairs=pairs,
        test_train_ratio=float(np.mean([len(test) / len(train) for train, test in folds])),
        confidence=confidence,
        metrics=metrics,
        notes=tuple(dict.fromkeys(notes)),
        train_metrics=train_metrics or None,
        estimators=by_model("estimator", list) if return_estimator else None,
        indices={"train": train_rows, "test": test_rows} if return_indices else None,
    )


def _splitter(cv: Any, y: Any, groups: Any, model: Any) -> Any:
    """Return the splitter that all models share. An integer ``cv`` keeps each group in one fold."""
    last = flatten(model)[-1]  # Optuna's search does not say that it is a classifier
    classifies = is_classifier(model) or is_classifier(last.estimator if is_search(last) else last)
    splitter = check_cv(cv, y, classifier=classifies)
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        kind = StratifiedGroupKFold if isinstance(splitter, StratifiedKFold) else GroupKFold
        return kind(splitter.n_splits)
    return splitter


def _named(models: Any) -> dict[str, Any]:
    """Return a model, a list or a dict of them as a dict with distinct names."""
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    named: dict[str, Any] = {}
    for model in models if isinstance(models, list) else [models]:
        _register(named, describe(model), model)
    return named


def _register(all_models: dict[str, Any], name: str, model: Any) -> str:
    """Add a model under a name that is still free, unless it is there already."""
    free, number = name, 1
    while all_models.setdefault(free, model) is not model:
        number += 1
        free = f"{name} #{number}"
    return free


def _pair_with_baselines(
    models: dict[str, Any], baselines: Any, needs: DataNeeds
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Return the models and baselines by name, and the (model, baseline) pairs to report."""
    all_models, pairs = dict(models), []
    for name, model in models.items():
        if baselines is None:
            twin = swap_for_baselines(model, needs)
            suffix = " [scikit-learn]" if describe(twin) == describe(model) else ""
            own_baselines = {} if twin is model else {describe(twin) + suffix: twin}
        else:
            own_baselines = _named(baselines)
        pairs += [
            (name, _register(all_models, key, baseline)) for key, baseline in own_baselines.items()
        ]
    if baselines is None and not pairs:
        raise ValueError(
            f"{', '.join(models)} holds no sklearn_ml480 estimator that has a counterpart. "
            "Pass baselines=, or baselines=[] for none."
        )
    return all_models, pairs
