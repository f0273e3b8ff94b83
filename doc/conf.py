"""Sphinx configuration."""

import os
from typing import Any

import sklearn_ml480

# The gallery's notebook views link to the reference from one folder down.
os.environ["SKLEARN_ML480_DOCS"] = ".."

project = "sklearn_ml480"
release = sklearn_ml480.__version__
copyright = "2026, the sklearn_ml480 developers"

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["benchmarks/results"]
templates_path = ["_templates"]
myst_enable_extensions = ["amsmath", "colon_fence", "dollarmath"]
myst_heading_anchors = 3
default_role = "literal"

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": r"(^|[/\\])(?!plot_)[^/\\]*\.py$",
    "parallel": True,
    "download_all_examples": False,
    "within_subsection_order": "FileNameSortKey",
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_static_path = ["_static"]
html_css_files = ["tables.css"]
html_theme_options = {
    "secondary_sidebar_items": {"**": ["page-toc"], "limits": [], "guide/index": []}
}
html_sidebars = {
    "architecture": [],
    "changelog": [],
    "limits": [],
    "saving": [],
    "contributing": [],
    "auto_examples/index": [],
}


def unlink_inherited_reference(app: Any, env: Any, node: Any, text: Any) -> Any:
    """Inherited docstrings cite scikit-learn's guide, which an offline build cannot resolve."""
    return text if "docstring of sklearn." in (node.source or "") else None


def setup(app: Any) -> None:
    app.connect("missing-reference", unlink_inherited_reference)
