"""Seeing through the pipelines, searches and frozen wrappers around a user's model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


def is_search(model: Any) -> bool:
    """Say whether a model tunes an ``estimator`` and then predicts with ``best_estimator_``."""
    return all(hasattr(model, name) for name in ("estimator", "cv", "refit"))


def flatten(model: Any) -> list[Any]:
    """Return a model's steps, out of any pipelines, fitted searches and frozen wrappers."""
    if isinstance(model, FrozenEstimator):
        return flatten(model.estimator)
    if is_search(model) and hasattr(model, "best_estimator_"):
        return flatten(model.best_estimator_)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [part for step in steps for part in flatten(step)]
    return [model]


def weight_arguments(model: Any) -> list[str]:
    """Return the arguments of ``fit`` that carry weights, with metadata routing off.

    There are none if the last step takes none.
    """
    if isinstance(model, FrozenEstimator):
        return ["sample_weight"]
    if is_search(model):
        return weight_arguments(model.estimator)
    if isinstance(model, Pipeline):
        steps = [(name, step) for name, step in model.steps if hasattr(step, "fit")]
        names = [f"{name}__{inner}" for name, step in steps for inner in weight_arguments(step)]
        return names if weight_arguments(model[-1]) else []
    return ["sample_weight"] if has_fit_parameter(model, "sample_weight") else []


def group_arguments(model: Any) -> list[str]:
    """Return the arguments of ``fit`` that carry groups, with metadata routing off."""
    if isinstance(model, FrozenEstimator):
        return []
    if isinstance(model, Pipeline):
        steps = [(name, step) for name, step in model.steps if hasattr(step, "fit")]
        return [f"{name}__{inner}" for name, step in steps for inner in group_arguments(step)]
    if is_search(model):
        # A search keeps the plain name for its splitter, and hands on only those of steps.
        of_steps = [name for name in group_arguments(model.estimator) if name != "groups"]
        return of_steps + ["groups"] * requests_groups(model.cv, "split")
    return ["groups"] * has_fit_parameter(model, "groups")


def requested(consumer: Any, method: str, names: Iterable[str]) -> set[str]:
    """Return the arguments that metadata routing would take to a model or to any part of it."""
    try:
        return set(get_routing_for_object(consumer).consumes(method, list(names)))
    except NotImplementedError:  # it, or a part of it, does not support routing
        return set()


def requests_groups(model: Any, method: str = "fit") -> bool:
    return bool(requested(model, method, ["groups"]))


def clone_for_subsets(model: Any, y: Any) -> Any:
    """Return a clone whose ``class_weight`` keeps its meaning on rows that lack a class of y.

    scikit-learn refuses the key of an absent class, unless every class has a key.
    """
    model = clone(model)
    for name, value in model.get_params().items():
        if name.rpartition("__")[2] == "class_weight" and isinstance(value, dict):
            ones = dict.fromkeys(np.unique(y).tolist(), 1.0)
            if value.keys() < ones.keys():
                model.set_params(**{name: ones | value})
    return model


def refuse_scores_of_pairs(model: Any) -> None:
    """Refuse decision values of one class against one. With three classes, no shape shows them."""
    shape = getattr(flatten(model)[-1], "decision_function_shape", None)
    if shape == "ovo" and len(model.classes_) > 2:
        raise ValueError(
            "decision_function_shape='ovo' scores pairs of classes, not classes. Use 'ovr'."
        )
