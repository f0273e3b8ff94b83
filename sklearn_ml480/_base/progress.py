"""Progress bars."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress_bar(
    steps: Iterable[Any] | None = None,
    *,
    label: str,
    verbose: bool | int,
    total: int | None = None,
    unit: str = "it",
) -> tqdm:
    """Return a bar on standard error that is silent unless ``verbose``. Use it in a ``with``."""
    return tqdm(steps, desc=label, total=total, unit=unit, disable=not verbose)
