"""One public schema serves every private estimator, and no cell changes how another is read."""

import datetime
import traceback
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_ml480 import DPMean, DPNaiveBayes, DPScaler, PrivacyBudget, RandomizedResponse
from sklearn_ml480.privacy._schema import DeclaredTable

pytestmark = pytest.mark.filterwarnings("ignore:.*was given a random_state")

BOUNDS = {"age": (0, 99), "joined": ("2020-01-01", datetime.date(2030, 1, 1))}
CATEGORIES = {"job": ["nurse", "cook", "pilot"]}
SCHEMA = {"bounds": BOUNDS, "categories": CATEGORIES, "classes": [0, 1], "random_state": 0}


def people(n_rows=200):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    X = {
        "job": np.array(["nurse", "cook", "pilot", "spy", None])[rng.binomial(4, 0.2 + 0.3 * y)],
        "age": rng.normal(40 + 9 * y, 5),
        "member": rng.random(n_rows) < 0.3 + 0.4 * y,
        "joined": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
    }
    return pd.DataFrame(X), y


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_naive_bayes_on_a_raw_frame_is_naive_bayes_on_its_codes(form):
    X, y = people()
    seconds = (X["joined"] - pd.Timestamp(0)).dt.total_seconds()
    coded = X.assign(job=X["job"].map({"nurse": 0, "cook": 1, "pilot": 2}), joined=seconds)
    bounds = {"age": (0, 99), "joined": (1577836800, 1893456000)}
    options = {"n_categories": {"job": 3, "member": 2}, "missing": "skip", "random_state": 0}
    plain = DPNaiveBayes(1e15, bounds=bounds, classes=[0, 1], **options).fit(coded, y)
    raw = DPNaiveBayes(1e15, **SCHEMA).fit(form(X), y)
    np.testing.assert_allclose(raw.predict_proba(form(X)), plain.predict_proba(coded), atol=1e-6)
    with pytest.raises(ValueError, match="'age' contains NaN"):
        raw.predict(X.assign(age=np.nan))


@pytest.mark.parametrize("estimator", [DPMean, DPScaler])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_the_same_bounds_serve_any_of_the_columns(estimator, unit):
    X = people()[0].astype({"joined": f"M8[{unit}]"})
    for column in BOUNDS:
        mean = estimator(1e15, bounds=BOUNDS).fit(X[[column]]).mean_
        assert mean == pytest.approx(X[column].to_numpy().astype(float).mean())


def test_the_same_categories_serve_a_survey():
    survey = RandomizedResponse(50, categories={"town": ["a", "b"], **CATEGORIES})
    answers = pd.DataFrame({"job": ["cook", "cook", "pilot", "nurse"]})
    assert survey.fit(survey.privatize(answers)).shares_[0] == pytest.approx([0.25, 0.5, 0.25])


@pytest.mark.parametrize("odd", ["text", 0.5, None, Decimal("1.00"), datetime.date(2020, 1, 1)])
def test_one_cell_changes_neither_a_columns_kind_nor_another_cells_code(odd):
    def read(first):
        cells = [first, 2**53 + 1, True, 1]
        table = DeclaredTable(pd.DataFrame({"a": cells, "b": cells}, dtype=object))
        features = table.declare(None, {"a": [1, 2**53 + 1]}, find_labels=True)
        return features, table.encode(features)[1:, 0].tolist()

    assert read(odd) == read(7)
    assert read(odd)[1] == [1, 0, 0]


@pytest.mark.parametrize(
    "model", [DPMean(), DPNaiveBayes(), DPNaiveBayes(categories={"a": [0]})], ids=repr
)
def test_an_error_names_the_column_and_quotes_no_cell(model):
    X = pd.DataFrame({"a": [0, 0], "b": [1.5, "secret"]})
    with pytest.raises(ValueError, match="'b' must hold only numbers") as refusal:
        model.fit(X, [0, 1])
    assert "secret" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"categories": {"jbo": ["cook"]}}, "'jbo', which is not a column"),
        ({"categories": {"job": "cook"}}, "list of distinct"),
        ({"categories": {"job": []}}, "list of distinct"),
        ({"categories": {"job": 3}}, "list of distinct"),
        ({"categories": {"job": ["cook", "cook"]}}, "list of distinct"),
        ({"bounds": {"age": (0, 99), "jioned": (0, 1)}}, "no entry.*joined.*jioned"),
        ({"bounds": {**BOUNDS, "age": BOUNDS["joined"]}}, "'age' are times"),
    ],
)
def test_a_bad_schema_is_refused_before_anything_is_spent(parameters, message):
    model = DPNaiveBayes(**SCHEMA | parameters, budget=PrivacyBudget(5))
    with pytest.raises(ValueError, match=message):
        model.fit(*people())
    assert model.budget.spent == 0
