import math
import pickle
import struct
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from sklearn_ml480 import BudgetExceeded, DPBoostClassifier, PrivacyBudget
from sklearn_ml480.privacy import _boost, _mechanisms
from sklearn_ml480.privacy._binning import label_threshold
from sklearn_ml480.privacy._mechanisms import GaussianDP, largest_mu

pytestmark = pytest.mark.filterwarnings("ignore:.*was given a random_state")

SCHEMA = {"bounds": {"x": (-3, 3), "noise": (0, 1)}, "categories": {"job": ["cook", "pilot"]}}


def additive_table(n_rows, n_classes=2):
    """Return X, y and the true probabilities. Gaps and undeclared labels carry signal."""
    rng = np.random.default_rng(0)
    x, job = rng.uniform(-3, 3, n_rows), rng.integers(3, size=n_rows)
    x[rng.random(n_rows) < 0.15] = np.nan
    first, second = np.nan_to_num(1.5 * np.sin(1.5 * x), nan=-2), job - 1.0
    p = softmax(np.c_[0 * first, first + second, -second][:, :n_classes], axis=1)
    y = (rng.random((n_rows, 1)) > p.cumsum(axis=1)).sum(axis=1)
    labels = np.array(["cook", "pilot", "spy"])[job]
    return pd.DataFrame({"x": x, "job": labels, "noise": rng.random(n_rows)}), y, p


def model_of(epsilon=1.0, n_classes=2, **options):
    return DPBoostClassifier(epsilon, **{"classes": range(n_classes), "random_state": 0} | options)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, SCHEMA), (3, SCHEMA), (2, {}), (2, {**SCHEMA, "delta": 0})],
    ids=["two classes", "three", "no schema", "pure"],
)
@pytest.mark.filterwarnings("error", "ignore:.*was given a random_state")
def test_it_recovers_the_probabilities_of_an_additive_model(n_classes, options):
    X, y, p = additive_table(20_000, n_classes)
    model = model_of(1.0, n_classes, **options).fit(X, y)
    assert np.abs(model.predict_proba(X) - p).mean() < 0.04
    assert model.feature_importances_[2] < 0.1


def test_the_attributes_are_the_model():
    X, y, _ = additive_table(3000)
    model = model_of(**SCHEMA).fit(X, y)
    total = model.intercept_[0] + model.effects_[1][X["job"].map({"cook": 0, "pilot": 1, "spy": 2})]
    for j in (0, 2):
        edges = [-np.inf, *model.bin_edges_[j][1:-1], np.inf]
        total += model.effects_[j][pd.cut(X.iloc[:, j], edges).cat.codes]
    np.testing.assert_allclose(model.decision_function(X), total[:, 0])
    assert model.categories_ == [None, ["cook", "pilot"], None]


@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("n_rows", [30, 2000])
@pytest.mark.parametrize("declared", [["bounds", "categories"], ["categories"], ["bounds"], []])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_steps_of_a_fit_cost_what_it_charges(declared, n_rows, delta, monkeypatch):
    costs, release = [], _mechanisms.Mechanism.release
    search_bounds, select_columns = _boost.search_bounds, _boost.select_columns

    def watched_release(noise, totals, sensitivity, rng):
        assert (sensitivity, budget.spent, budget.spent_delta) == (2, 3, delta)
        costs.append(noise.cost)
        return release(noise, totals, sensitivity, rng)

    def watched_selection(X, columns, y, shares, offered, *rest):
        used, each = select_columns(X, columns, y, shares, offered, *rest)
        costs.append(offered.cost - each.cost * int(used.sum()))
        return used, each

    def watched_search(X, columns, offered, rng):
        found = search_bounds(X, columns, offered, rng)
        costs.append(len(columns) * (offered.cost - found.unspent.cost))
        return found

    monkeypatch.setattr(_mechanisms.Mechanism, "release", watched_release)
    monkeypatch.setattr(_boost, "select_columns", watched_selection)
    monkeypatch.setattr(_boost, "search_bounds", watched_search)
    X, y, _ = additive_table(n_rows)
    finds_labels, budget = "categories" not in declared, PrivacyBudget(3, 1e-6)
    X = X.drop(columns="job") if finds_labels and not delta else X
    model_of(3, delta=delta, budget=budget, **{key: SCHEMA[key] for key in declared}).fit(X, y)
    assert sum(costs) == (Fraction(largest_mu(3, delta / (1 + finds_labels))) ** 2 if delta else 3)


@pytest.mark.parametrize("epsilon", [0.1, 1, 30])
def test_a_label_of_one_row_passes_the_threshold_rarely_enough(epsilon):
    mechanism = GaussianDP(Fraction(largest_mu(epsilon, 1e-6)) ** 2 / 10)
    threshold = label_threshold(mechanism, epsilon, Fraction(1, 10**6))
    assert stats.norm.sf(threshold, 1, mechanism.scale(2)) * (1 + math.exp(epsilon)) < 1e-6


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("options", [SCHEMA, {"bounds": SCHEMA["bounds"]}], ids=["given", "found"])
def test_a_rare_label_leaves_no_trace(dtype, options):
    X, y, _ = additive_table(2000)
    X.loc[0, "job"] = "secret"
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = model_of(**options).fit(X.astype({"job": dtype}), y)
    assert len(caught) == 1  # of the seed
    assert b"secret" not in pickle.dumps(model)
    assert model.categories_[1] == ["cook", "pilot", "spy"][: 2 if options is SCHEMA else 3]


def test_no_attribute_holds_an_exact_statistic():
    X, y, _ = additive_table(2500)
    counts = [*X["job"].value_counts(), int(X["x"].isna().sum()), int(y.sum())]
    exact = [*counts, *X["x"].agg(["min", "max", "mean", "median"]), y.mean()]
    traces = [struct.pack(form, value) for value in exact for form in ("<d", ">d")]
    traces += [struct.pack("<q", count) for count in counts]
    saved = pickle.dumps(model_of().fit(X, y))
    assert not any(trace in saved for trace in traces)


def test_the_order_of_the_rows_has_no_effect():
    X, y, _ = additive_table(500)
    forward, backward = (model_of(**SCHEMA).fit(X[::k], y[::k]).predict_proba(X) for k in (1, -1))
    np.testing.assert_array_equal(forward, backward)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, SCHEMA | {"categories": {"job": ["Cook"]}}, "known label in hardly any.*'job'"),
        ({"noise": 50.0}, SCHEMA, "beyond the bounds.*'noise'"),
        ({"job": np.arange(3000).astype(str)}, {}, "no label.*'job'"),
        ({"job": pd.period_range("2000", periods=3000)}, {}, "no label.*'job'"),
        ({}, {"epsilon": 0.05, "categories": SCHEMA["categories"]}, "left out 1 of 2"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_column_that_was_of_no_use_is_named(change, options, message):
    X, y, _ = additive_table(3000)
    with pytest.warns(UserWarning, match=message):
        model = model_of(**options).fit(X.assign(**change), y)
    assert np.isfinite(model.predict_proba(X.assign(**change)[:20].assign(job=None))).all()


@pytest.mark.parametrize(("epsilon", "gaps"), [(0.3, 0), (5, 0.6)], ids=["thin budget", "gaps"])
def test_a_column_far_from_zero_is_learnt_or_named(epsilon, gaps):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(3000) < gaps, np.nan, rng.normal(size=3000))
    for seed in range(3):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = model_of(epsilon, random_state=seed).fit(1e9 + x[:, None], x > 0)
        is_named = any("starting with [0]" in str(each.message) for each in caught)
        assert is_named or model.score(1e9 + x[:, None], x > 0) > 0.9


@pytest.mark.filterwarnings("error", "ignore:.*was given a random_state")
def test_a_column_of_mostly_one_value_is_not_taken_for_lost():
    rng = np.random.default_rng(0)
    X = [0, 40] + rng.exponential(size=(5000, 2)) * (rng.random((5000, 2)) < 0.1)
    model_of(10).fit(X, X[:, 0] > 0)


@pytest.mark.filterwarnings("ignore:.*read its classes")
def test_the_classes_do_not_show_the_sign_of_one_rows_zero():
    model = model_of(bounds=(0, 1), classes=None).fit(np.zeros((4, 1)), [-0.0, 0.0, 1.0, 1.0])
    assert not np.signbit(model.classes_).any()


@pytest.mark.parametrize("epsilon", [1e-12, 1e15])
@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.filterwarnings("error", "ignore::UserWarning")
def test_extreme_budgets_and_values_give_finite_scores(epsilon, delta):
    X = np.finfo(float).max * np.array([[1], [-1], [np.nan], [0]] * 5)
    model = model_of(epsilon, 3, delta=delta, bounds=(0, 1)).fit(X, [0, 1] * 10)
    assert np.isfinite(model.predict_log_proba(X)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_overwhelming_noise_does_not_overturn_the_prior():
    rng = np.random.default_rng(0)
    X, y = rng.random((2000, 20)), rng.random(2000) < 0.25
    fits = [model_of(0.5, bounds=(0, 1), random_state=seed).fit(X, y) for seed in range(5)]
    assert np.median([model.predict(X).mean() for model in fits]) < 0.05


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"epsilon": 0}, ValueError, "epsilon"),
        ({"delta": 1}, ValueError, "delta"),
        ({"classes": [0, 2]}, ValueError, "not in classes"),
        ({"bounds": {"x": (0, 1)}}, ValueError, "no entry.*noise"),
        ({"bounds": (1, 0)}, ValueError, "low < high"),
        ({"categories": {"jbo": ["cook"]}}, ValueError, "jbo"),
        ({"categories": None, "delta": 0}, ValueError, "'job' must hold only numbers"),
        ({"epsilon": 6}, BudgetExceeded, "needs"),
        ({"delta": 1e-3}, BudgetExceeded, "needs"),
    ],
)
def test_a_refused_fit_spends_nothing(parameters, error, message):
    model = model_of(**SCHEMA | parameters, budget=PrivacyBudget(5, 1e-5))
    with pytest.raises(error, match=message):
        model.fit(*additive_table(50)[:2])
    assert model.budget.spent == 0
    assert not hasattr(model, "classes_")
