"""Hand the same weights to models that name them differently."""

from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._base.sklearn_private import BaseSearchCV


def params_for(model: Any, params: dict[str, Any] | None) -> dict[str, Any] | None:
    """Spread weights meant for a whole pipeline over its steps, unless routing does so."""
    if not params or get_config()["enable_metadata_routing"]:
        return params
    spread, kept = {}, {}
    for name, value in params.items():
        *path, last = name.split("__")
        if last == "sample_weight" and (names := _weight_names(model, path)) != [name]:
            spread.update(dict.fromkeys(names, value))
        else:
            kept[name] = value
    return spread | kept


def _weight_names(model: Any, path: list[str], required: bool = True) -> list[str]:
    """Name the arguments of ``model.fit`` that carry weights to the step at ``path``.

    A last step is always given them, so that one which takes none raises.
    """
    if isinstance(model, BaseSearchCV):
        return _weight_names(model.estimator, path, required)
    if isinstance(model, Pipeline):
        steps = {name: step for name, step in model.steps if hasattr(step, "fit")}
        if not path:
            return [
                f"{name}__{inner}"
                for name, step in steps.items()
                for inner in _weight_names(step, [], required and name == list(steps)[-1])
            ]
        if path[0] in steps:
            return [f"{path[0]}__{inner}" for inner in _weight_names(steps[path[0]], path[1:])]
    if required or has_fit_parameter(model, "sample_weight"):
        return ["__".join([*path, "sample_weight"])]
    return []
