"""What the notebook view of an estimator says of its parameters, and where it links to."""

import functools
import inspect
import os
import re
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


@functools.cache
def with_single_entries(cls: type) -> type:
    """Return a class whose docstring has an entry for each parameter, as the view needs.

    Ours list parameters together if they are "as in" another estimator. Each then gets that
    estimator's text as well.
    """
    entries, source = [], None
    for names, kind, text in _parameter_entries(cls):
        if named := re.search(r"[Aa]s in (?::class:)?`+(?:~sklearn_ml480\.)?([A-Z]\w+)", text):
            source = getattr(sys.modules["sklearn_ml480"], named[1], None)
        for name in names.split(", "):
            heading, body = (
                kind or f"default={inspect.signature(cls).parameters[name].default!r}",
                text,
            )
            if source not in (None, cls) and not kind:
                theirs = {entry[0]: entry[2] for entry in _parameter_entries(source)}
                body += f"    In {source.__name__}:\n{theirs[name]}" if name in theirs else ""
            entries.append(f"{name} : {heading}\n{body}")
    return type(cls.__name__, (), {"__doc__": "\nParameters\n----------\n" + "".join(entries)})


def _parameter_entries(cls: type) -> list[tuple[str, str, str]]:
    """Return the names, the type and the indented text of each entry."""
    section = (inspect.getdoc(cls) or "").partition("Parameters\n----------\n")[2] + "\n"
    section = re.split(r"^\w[\w ]*\n---", section, flags=re.MULTILINE)[0]
    return re.findall(r"^(\w[\w, ]*?)(?: : (.*))?\n((?: +.*\n|\n)+)", section, re.MULTILINE)
