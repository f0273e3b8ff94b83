"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Lets sums vectorise and multiply-adds fuse, while NaN and infinity keep their meaning.
REASSOCIATE = {"reassoc", "contract", "nsz"}


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a serial function which releases the GIL.

    Kernels never use ``prange``, which aborts the process under threads or after a fork.
    ``threads.map_chunks`` runs them in parallel.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(**options)(function)

    return compile_lazily
