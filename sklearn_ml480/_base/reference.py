"""Where the notebook view of an estimator links to."""

import os
import sys
from pathlib import Path

BUILT_DOCS = Path(__file__).parents[2] / "build" / "html"


def reference_link(name: str, module: str) -> str:
    """Return the address of a public class's reference, which has no public host.

    It is the page on the user's own host, or else in a checkout's built docs, or else the source
    file with the docstring from which that page is made.
    """
    page = f"api/generated/sklearn_ml480.{name}.html"
    if host := os.environ.get("SKLEARN_ML480_DOCS"):
        return f"{host.rstrip('/')}/{page}"
    path = BUILT_DOCS / page if (BUILT_DOCS / page).exists() else sys.modules[module].__file__
    return Path(str(path)).absolute().as_uri()
