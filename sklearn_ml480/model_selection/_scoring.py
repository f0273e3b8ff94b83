"""Score every model in one way, or refuse."""

import reprlib
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.covariance import EmpiricalCovariance
from sklearn.frozen import FrozenEstimator
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.metrics import check_scoring
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from .._base.wrappers import flatten
from ._adapter import Adapter
from ._baselines import candidates, fingerprint, is_tuner


def make_scorer(model: Any, scoring: Any) -> Any:
    if scoring is None and isinstance(_score_owner(model), KernelDensity):
        return _mean_log_density  # its own score is a sum
    if isinstance(scoring, list | tuple | set | dict):
        check_scoring(model, scoring)
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        names = sorted(named) if isinstance(scoring, set) else named
        return {name: check_scoring(model, named[name]) for name in names}
    return check_scoring(model, scoring)


def metric_name(model: Any, scoring: Any) -> str:
    """Return a heading for a lone score."""
    if scoring is not None:
        return scoring if isinstance(scoring, str) else "score"
    owner = _score_owner(model)
    kind = _score_kind(owner)
    if is_tuner(owner):
        name = kind.removeprefix("scored by ") or "accuracy"
        return name if name.isidentifier() else "score"
    usual = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "R²"}
    other = "log-likelihood" if kind == "a log-density" else "score"
    return usual.get(getattr(type(owner), "score", None), other)


def measure_of(fitted: Any, X: Any, rows: Any) -> str:
    """Say how a model's own score differs from a density of the numbers that are present in X."""
    *steps, last = flatten(fitted)
    if isinstance(last, Adapter):
        has_units = not (
            get_tags(last).target_tags.required
            or is_classifier(last)  # a pipeline does not say that it needs a target
            or isinstance(last.estimator, LocallyLinearEmbedding)
        )
        is_changed = has_units and last.changes_ and last.likelihood_ is None
        return "scores the preprocessed columns" * is_changed
    if not hasattr(last, "point_masses_"):
        return ""
    if last.point_masses_:
        return f"gives probabilities to point masses in {reprlib.repr(list(last.point_masses_))}"
    X = _safe_indexing(X, rows)
    for step in steps:
        X = step.transform(X)
    return "gives probabilities to gaps" * bool(np.isnan(last._read_query(X)).any())


def refuse_unlike_scores(models: dict[str, Any], pairs: list[tuple[str, str]]) -> None:
    """Refuse a pair whose own ``score`` methods measure different things."""
    for pair in pairs:
        kinds = {_score_kind(_score_owner(models[name])) for name in pair}
        if len(kinds) > 1:
            raise ValueError(
                f"The scores of {' and '.join(pair)} cannot be compared: only one is "
                f"{max(kinds)}. Pass scoring=, or leave baselines=None for a twin scored alike."
            )


def refuse_unlike_units(models: dict[str, Any]) -> None:
    """Refuse densities and distances if the models preprocess X differently."""
    found: dict[tuple[Any, ...], str] = {}
    for name, model in models.items():
        owner = _score_owner(model)
        if not is_tuner(owner) and not get_tags(owner).target_tags.required:
            found = dict.fromkeys(_preprocessing(model), name) | found
    if len(found) > 1:
        names = " and ".join(sorted(set(found.values())))
        raise ValueError(
            f"The scores of {names} cannot be compared: a density or a distance is in the units "
            "of the transformed rows, and these models or search candidates transform them "
            "differently. Give all the same preprocessing, or pass a scoring that has no units."
        )


def _preprocessing(model: Any) -> set[tuple[Any, ...]]:
    """Return each chain of steps that may come before a model's last."""
    if isinstance(model, FrozenEstimator):
        return {tuple(map(id, flatten(model)[:-1]))}
    if is_tuner(model):
        return set().union(*map(_preprocessing, candidates(model) or [model.estimator]))
    if isinstance(model, Pipeline):
        *steps, last = [step for _, step in model.steps if step not in (None, "passthrough")]
        return {fingerprint(steps) + rest for rest in _preprocessing(last)}
    return {()}


def _score_owner(model: Any) -> Any:
    """Return the part that decides what ``score`` means: the last step, or a search's scoring."""
    if isinstance(model, Pipeline):
        return _score_owner(model[-1])
    if isinstance(model, FrozenEstimator) or (
        is_tuner(model) and getattr(model, "scoring", None) is None
    ):
        return _score_owner(model.estimator)
    return model


def _score_kind(model: Any) -> str:
    """Describe a model's score for an error message. Accuracy and unknown scores give ``""``."""
    if is_tuner(model):
        scoring = model.scoring
        if isinstance(scoring, dict | list | tuple | set):  # ``refit`` names the one that counts
            scoring = scoring.get(model.refit) if isinstance(scoring, dict) else model.refit
        return "" if scoring == "accuracy" else f"scored by {scoring}"
    if is_regressor(model):
        return "scored by r2"
    is_density = hasattr(model, "score_samples") or isinstance(model, EmpiricalCovariance)
    if is_density and not is_classifier(model):
        return "a log-density"
    return getattr(model, "_score_kind", "")


def _mean_log_density(model: Any, X: Any, y: Any = None) -> float:
    return float(model.score_samples(X).mean())
