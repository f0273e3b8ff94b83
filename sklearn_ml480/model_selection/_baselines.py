"""Turn a model that holds our estimators into the same model built from scikit-learn's."""

from pickle import PicklingError
from typing import Any, NamedTuple

import joblib
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import BaseEnsemble
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    ParameterSampler,
    RandomizedSearchCV,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._base.estimator import Estimator
from .._base.sklearn_private import (
    BaseSearchCV,
    copy_requests_and_output,
    validate_parameter_constraints,
)
from .._base.wrappers import is_search, weight_arguments
from .._data.coder import is_raw
from .._data.features import TableReader
from ._adapter import Adapter, needs_scaled_target


class DataNeeds(NamedTuple):
    """Whether a baseline must take a raw table (text, dates or gaps), and weights."""

    raw: bool = False
    weights: bool = False

    @classmethod
    def of(cls, X: Any, params: dict[str, Any]) -> "DataNeeds":
        # Under metadata routing, weights may go by any name.
        return cls(is_raw(X), weights=bool(params))


PLAIN_DATA = DataNeeds()


def is_tuner(model: Any) -> bool:
    """Tell whether a model is a search, from any library, with a space of parameters to try."""
    return isinstance(model, BaseSearchCV) or (is_search(model) and bool(_space_name(model)))


def describe(model: Any) -> str:
    """Return a short name for a table."""
    if isinstance(model, Pipeline):
        return " + ".join(describe(step) for _, step in model.steps if _is_estimator(step))
    if is_tuner(model):
        return f"{describe(model.estimator)} (tuned)"
    if isinstance(model, Adapter):
        return describe(model.estimator)
    return getattr(model, "display_name", type(model).__name__)


def swap_for_baselines(model: Any, needs: DataNeeds = PLAIN_DATA) -> Any:
    """Return a copy with each of ours swapped, at any depth, or the model itself if it has none."""
    if is_tuner(model):
        return _swap_search(model, needs)
    if hasattr(model, "_baseline") and not isinstance(model, FrozenEstimator):
        baseline = clone(swap_for_baselines(model._baseline(), needs))
        copy_requests_and_output(model, baseline)
        return _adapted(model, baseline, needs)
    return _swap_parts(model, needs)


def _adapted(model: Any, baseline: Any, needs: DataNeeds) -> Any:
    """Return a model's baseline, in an ``Adapter`` if it may not take what the model takes."""
    tags = get_tags(baseline).input_tags
    if isinstance(baseline, Adapter) or tags.pairwise:
        return baseline
    listed = model.categorical_features if isinstance(model, TableReader) else "from_dtype"
    raw = needs.raw or not isinstance(listed, str | None)
    if getattr(model, "estimator", None) is not None or getattr(model, "estimators", None):
        # The user's members read X for themselves, unless scikit-learn's ensemble converts it.
        has_pipeline = any(isinstance(part, Pipeline) for part in baseline.get_params().values())
        if has_pipeline or not isinstance(baseline, BaseEnsemble):
            return baseline
    raw &= not isinstance(baseline, Estimator) and (
        isinstance(model, TableReader) or not isinstance(baseline, Pipeline)
    )
    takes_weights = not needs.weights or weight_arguments(baseline)
    if not raw and takes_weights and not needs_scaled_target(baseline):
        return baseline
    adapter = Adapter(baseline, raw=raw, categorical_features=listed)
    copy_requests_and_output(model, adapter)
    return adapter


def candidates(search: Any) -> list[Any] | None:
    """Return the models that a search tries, or None if it does not say."""
    if hasattr(search, "param_grid"):
        settings = ParameterGrid(search.param_grid)
    elif isinstance(search, RandomizedSearchCV):
        settings = ParameterSampler(
            search.param_distributions, search.n_iter, random_state=search.random_state or 0
        )
    else:
        return None
    return [clone(search.estimator).set_params(**clone(each, safe=False)) for each in settings]


def _is_estimator(value: Any) -> bool:
    return isinstance(value, BaseEstimator)


def _swap_parts(model: Any, needs: DataNeeds) -> Any:
    """Swap within the items of a list or the parameters of an estimator."""
    if type(model) in (list, tuple):
        items = [swap_for_baselines(item, needs) for item in model]
        unchanged = all(new is old for new, old in zip(items, model, strict=True))
        return model if unchanged else type(model)(items)
    if not _is_estimator(model) or isinstance(model, FrozenEstimator):
        return model
    changed = {
        name: swapped
        for name, part in model.get_params(deep=False).items()
        if (swapped := swap_for_baselines(part, needs)) is not part
        and _accepts(model, name, swapped)
    }
    return clone(model).set_params(**changed) if changed else model


def _accepts(model: Any, name: str, value: Any) -> bool:
    """Tell whether a parameter accepts a value. A part that must be our class is not swapped."""
    constraints = getattr(model, "_parameter_constraints", {})
    try:
        validate_parameter_constraints(constraints, {name: value}, type(model).__name__)
    except ValueError:
        return False
    return True


def _swap_search(search: Any, needs: DataNeeds) -> Any:
    """Swap every candidate, so that the baseline is tuned over whatever carries across."""
    base = swap_for_baselines(search.estimator, needs)
    ours = candidates(search)
    if ours is None:
        return search if base is search.estimator else _swap_space(search, base)
    theirs = [swap_for_baselines(candidate, needs) for candidate in ours]
    if all(new is old for new, old in zip(theirs, ours, strict=True)):
        return search
    # set_params cannot change the class of the outermost model, but can replace a pipeline step.
    if any(type(candidate) is not type(base) for candidate in theirs):
        base, *theirs = (Pipeline([("model", candidate)]) for candidate in [base, *theirs])
    # Candidates that differed only in parameters that the baseline lacks are merged.
    changes = (_changes(base, candidate) for candidate in theirs)
    grid = [
        {name: [value] for name, value in change.items()}
        for change in {fingerprint(change): change for change in changes}.values()
    ]
    if isinstance(search, RandomizedSearchCV):
        return clone(search).set_params(estimator=base, param_distributions=grid, n_iter=len(grid))
    return _search_over(search, base).set_params(param_grid=grid)


def _swap_space(search: Any, base: Any) -> Any:
    """Swap in a search that picks its candidates as it goes: it keeps the settings that exist."""
    name = _space_name(search)
    if name is None:
        return _search_over(search, base)
    space = getattr(search, name)
    kept = [
        {new: values for old, values in part.items() if (new := _name_in(base, old))}
        for part in ([space] if isinstance(space, dict) else space)
    ]
    if not any(kept):
        scoring = getattr(search, "scoring", None)
        return GridSearchCV(base, {}, scoring=scoring, cv=search.cv, refit=search.refit)
    kept = [part for part in kept if part]
    return _search_over(search, base).set_params(
        **{name: kept[0] if isinstance(space, dict) else kept}
    )


def _search_over(search: Any, base: Any) -> Any:
    """Return a copy of a search with another estimator, and no record of the first one's trials."""
    search = clone(search).set_params(estimator=base)
    if getattr(search, "study", None) is not None:
        search.set_params(study=None)
    if resource := _name_in(base, getattr(search, "resource", "")):
        search.set_params(resource=resource)
    return search


def _space_name(search: Any) -> str | None:
    """Return the parameter of a search that maps its estimator's parameters to their ranges."""
    known = search.estimator.get_params().keys() if _is_estimator(search.estimator) else set()
    for name, value in search.get_params(deep=False).items():
        parts = value if isinstance(value, list) else [value]
        if all(isinstance(part, dict) for part in parts) and known & set().union(*parts):
            return name
    return None


def _name_in(model: Any, name: str) -> str | None:
    """Return what a parameter of ours is called in a baseline, or None if it has no such one."""
    if isinstance(model, Adapter):
        return (inner := _name_in(model.estimator, name)) and f"estimator__{inner}"
    head, _, rest = name.partition("__")
    params = model.get_params() if _is_estimator(model) else {}
    if head not in params or not rest:
        return head if head in params else None
    return (inner := _name_in(params[head], rest)) and f"{head}__{inner}"


def _changes(base: Any, candidate: Any) -> dict[str, Any]:
    """Return the arguments of ``set_params`` that turn one model into the other."""
    old, changes = base.get_params(), dict[str, Any]()
    for name, value in sorted(candidate.get_params().items()):
        if any(name.startswith(f"{replaced}__") for replaced in changes):
            continue
        if name not in old or fingerprint(value, deep=False) != fingerprint(old[name], deep=False):
            changes[name] = value
    return changes


def fingerprint(value: Any, deep: bool = True) -> Any:
    """Return a key that is equal for equal settings. Unless ``deep``, estimators count by type."""
    if isinstance(value, FrozenEstimator):
        return id(value)
    if _is_estimator(value):
        return type(value), fingerprint(value.get_params(deep=False)) if deep else None
    if isinstance(value, dict):
        return fingerprint(list(value.items()), deep)
    if isinstance(value, list | tuple):
        return tuple(fingerprint(item, deep) for item in value)
    if isinstance(value, str | int | float | None):
        return type(value), value
    try:
        return joblib.hash(value)  # cloning copies arrays and column selectors
    except (PicklingError, TypeError, AttributeError):
        return id(value)
