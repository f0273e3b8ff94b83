"""Matplotlib, which is optional."""

from typing import Any


def pyplot() -> Any:
    """Return ``matplotlib.pyplot``, or say which extra brings it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Install it, or the "plot" extra of sklearn_ml480.'
        ) from error
    return plt
