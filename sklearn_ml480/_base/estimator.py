"""The base class of every estimator, and the decorators that go with it."""

import functools
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

from .migrations import migrate
from .reference import reference_link, with_single_entries
from .saved_trees import pack_trees, unpack_trees
from .sklearn_private import fit_context

FORMAT_VERSION = 3

T = TypeVar("T")
Class = TypeVar("Class", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])


def public(cls: Class) -> Class:
    """Have a class pickle as ``sklearn_ml480.<name>``, so that its module is free to move."""
    cls._defined_in, cls.__module__ = cls.__module__, "sklearn_ml480"  # type: ignore[attr-defined]
    return cls


def atomic_fit(method: Method) -> Method:
    """Make ``fit`` or ``partial_fit`` check its parameters, then succeed or change nothing.

    The earlier state is restored from a shallow copy, so a method that continues from it
    must replace fitted arrays and never write into them.
    """
    checked = fit_context(prefer_skip_nested_validation=False)(method)

    @functools.wraps(method)
    def wrapper(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        try:
            if method.__name__ == "partial_fit":
                # scikit-learn checks on the first call only, which lets set_params slip by.
                self._validate_params()
            elif not getattr(self, "warm_start", False):
                for name in before:
                    if name.endswith("_"):
                        delattr(self, name)
            self._cache = {}
            return checked(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, wrapper)


class Estimator(BaseEstimator, metaclass=ABCMeta):
    """A scikit-learn estimator with a versioned saved form and a cache that is never saved."""

    _cache: dict[str, Any]
    # scikit-learn's notebook view shows the parameters' documentation only if it has a link.
    _doc_link_module = "sklearn_ml480"
    _doc_link_template = "{link}"

    def _doc_link_url_param_generator(self) -> dict[str, str]:
        name, module = type(self).__name__, vars(type(self)).get("_defined_in")
        return {"link": reference_link(name, module) if module and name[0] != "_" else ""}

    def _get_params_html(self, *args: Any, **kwargs: Any) -> Any:
        params = super()._get_params_html(*args, **kwargs)
        if params.doc_link:
            params.estimator_class = with_single_entries(type(self))
        return params

    def _cached(self, key: str, build: Callable[[], T]) -> T:
        """Return something derived from the fitted state, building it on first use."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__(), _format_version=FORMAT_VERSION)
        if "_cache" in state:
            state["_cache"] = {}
        return _map_fitted(pack_trees, state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release of "
                f"sklearn_ml480 reads formats up to {FORMAT_VERSION}. Upgrade sklearn_ml480."
            )
        state = _map_fitted(unpack_trees, state)
        migrate(type(self), state, version)
        super().__setstate__(state)


def _map_fitted(function: Callable[[Any], Any], state: dict[str, Any]) -> dict[str, Any]:
    """Apply a function to the fitted and private attributes, and leave the parameters alone."""
    return {
        name: function(value) if name.endswith("_") or name.startswith("_") else value
        for name, value in state.items()
    }
