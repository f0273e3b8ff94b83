"""The notebook view documents every parameter, and links to something that exists."""

import html
import inspect
import re
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from numpydoc.docscrape import NumpyDocString
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import sklearn_ml480 as ml
from sklearn_ml480._base import reference
from tests.discovery import exported_estimators

API_PAGES = "".join(page.read_text() for page in Path(__file__).parents[2].glob("doc/api/*.rst"))
PARAMETER = r'<a class="param-doc-link".*?href="(.*?)">\s*(\w+)\s*<span.*?>(.*?)</span>'


@pytest.fixture(autouse=True)
def no_docs(monkeypatch, tmp_path):
    monkeypatch.delenv("SKLEARN_ML480_DOCS", raising=False)
    monkeypatch.setattr(reference, "BUILT_DOCS", tmp_path)


def shown(model):
    """Return each documented parameter's link, without its fragment, and its text."""
    found = re.findall(PARAMETER, estimator_html_repr(model), re.DOTALL)
    return {name: (link.partition("#")[0], html.unescape(text)) for link, name, text in found}


@pytest.mark.parametrize("name", exported_estimators())
def test_every_parameter_has_its_documentation_and_a_link(name):
    model = getattr(ml, name)()
    found, entries = shown(model), NumpyDocString(inspect.getdoc(model))["Parameters"]
    assert found.keys() == model.get_params(deep=False).keys()
    for entry in entries:
        for link, text in map(found.get, entry.name.split(", ")):
            assert all(line in text for line in entry.desc)
            assert f"class {name}(" in Path(url2pathname(urlparse(link).path)).read_text()
    # The entry from which Sphinx makes the page that the other links name.
    assert re.search(rf"^ +sklearn_ml480\.{name}$", API_PAGES, re.MULTILINE)


def test_a_parameter_that_is_as_in_another_estimator_gets_its_text():
    original = shown(ml.MLPClassifier())["clip_norm"][1].partition("<br><br>")[2]
    assert original in shown(ml.GraphClassifier())["clip_norm"][1]


def test_built_docs_are_preferred_and_then_a_host(monkeypatch, tmp_path):
    page = tmp_path / "api" / "generated" / "sklearn_ml480.KNN.html"
    page.parent.mkdir(parents=True)
    page.touch()
    assert shown(make_pipeline(ml.KNN()))["weights"][0] == page.as_uri()
    monkeypatch.setenv("SKLEARN_ML480_DOCS", "/docs/")
    assert shown(ml.KNN())["weights"][0] == "/docs/api/generated/sklearn_ml480.KNN.html"


def test_a_fitted_attribute_is_documented_and_a_subclass_is_not_linked():
    assert "classes_" in shown(ml.LinearClassifier().fit([[0], [1]], [0, 1]))
    assert not shown(type("Mine", (ml.KNN,), {})())
