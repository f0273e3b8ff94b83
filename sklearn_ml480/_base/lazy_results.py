"""Methods that answer row by row, and so can answer a Dask table lazily."""

import copy
import functools
from typing import Any, cast

import numpy as np

from .estimator import Method
from .partitions import row_partitions, stand_in
from .sklearn_private import get_output_config
from .validation import is_lazy


def keeps_lazy(method: Method) -> Method:
    """Have a method return Dask arrays for a Dask table, with nothing computed."""
    name = method.__name__

    @functools.wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_lazy(X):
            return method(self, X, *args, **kwargs)
        if name == "transform" and get_output_config(name, self)["dense"] != "default":
            raise TypeError(
                "set_output would load the result for a Dask table whole. "
                'Use set_output(transform="default").'
            )
        import dask
        import dask.array as da

        # One row shows the result's types, and any fault in the model or the columns.
        probe = method(self, stand_in(self, X), *args, **kwargs)
        likes = probe if isinstance(probe, tuple) else (probe,)
        # The copy keeps a later fit from changing the result.
        call = functools.partial(_answer, copy.copy(self), name, args, kwargs, likes)
        shared, blocks = dask.delayed(call), row_partitions(X)
        answers = [shared(block) for block in blocks]
        sizes = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(blocks)
        results = tuple(
            da.concatenate(
                [
                    da.from_delayed(answer[i], (size, *like.shape[1:]), meta=like[:0])
                    for answer, size in zip(answers, sizes, strict=True)
                ]
            )
            for i, like in enumerate(likes)
        )
        return results if isinstance(probe, tuple) else results[0]

    return cast(Method, wrapper)


def _answer(
    model: Any, name: str, args: Any, kwargs: Any, likes: tuple[Any, ...], block: Any
) -> list[Any]:
    if not len(block):
        return [like[:0] for like in likes]
    answer = getattr(model, name)(block, *args, **kwargs)
    parts = answer if isinstance(answer, tuple) else (answer,)
    return [np.asarray(part, like.dtype) for part, like in zip(parts, likes, strict=True)]
