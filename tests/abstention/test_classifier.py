import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from joblib import parallel_config
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_ml480 import AbstainingClassifier, BayesClassifier, SurrogateAbstainingClassifier
from tests.abstention.known import echo, two_normals
from tests.tables import shop_frame, with_identifier

LINE = np.arange(6.0)[:, None]
QUERY = [[-9], [2.5], [14]]
BOTH = pytest.mark.parametrize("kind", [AbstainingClassifier, SurrogateAbstainingClassifier])


@BOTH
@pytest.mark.parametrize(
    ("classes", "label", "dtype_kind"),
    [
        (["n", "y"], "unsure", "U"),
        (["negative", "positive"], "?", "U"),
        (["n", "y"], -1, "O"),
        (np.array(["n", "y"], dtype=object), "unsure", "O"),
        ([0, 1], "unsure", "O"),
        ([0, 1], 0.5, "O"),
        (np.array([0, 1], np.uint8), -1, "i"),
        (np.array([0, 1], np.int8), 1000, "i"),
        (np.array([0, 2**63 + 1], np.uint64), -1, "O"),
        ([False, True], -1, "O"),
        ([0.0, 1.0], 0.5, "f"),
    ],
)
def test_label_and_classes_come_back_whole(kind, classes, label, dtype_kind):
    classes = np.asarray(classes)
    model = make_pipeline(StandardScaler(), kind(abstain_label=label))
    predicted = model.fit(LINE, classes.repeat(3)).predict(QUERY)
    expected = [classes.tolist()[0], label, classes.tolist()[1]]
    assert [(type(v), v) for v in predicted.tolist()] == [(type(v), v) for v in expected]
    assert predicted.dtype.kind == dtype_kind


@BOTH
@pytest.mark.parametrize(
    ("classes", "label"),
    [([-1, 1], -1), ([-1, 1], -1.0), (["n", "y"], "y"), ([False, True], 0), ([0, 1], True)],
)
def test_a_label_that_is_a_class_is_refused(kind, classes, label):
    y = np.repeat(classes, 3)
    with pytest.raises(ValueError, match="also one of the classes"):
        kind(abstain_label=label).fit(LINE, y)
    with pytest.raises(ValueError, match="also one of the classes"):
        kind().fit(LINE, y).set_params(abstain_label=label).predict(QUERY)


@BOTH
def test_a_label_can_be_set_after_fitting(kind):
    model = kind().fit(LINE, np.repeat([0, 1], 3))
    assert set(model.predict(QUERY)) == {0, 1}
    assert np.isnan(model.set_params(abstain_label=np.nan).predict(QUERY)[1])


@BOTH
def test_score_refuses_labels_of_another_type(kind):
    with pytest.raises(ValueError, match="Mix of label"):
        kind().fit(LINE, np.repeat([0, 1], 3)).score(QUERY, ["0", "0", "1"])


@pytest.mark.parametrize("estimator", [None, LinearSVC()])
def test_cross_fitting_copes_with_a_class_of_one_row(estimator):
    X, y = load_iris(return_X_y=True)
    model = AbstainingClassifier(estimator, calibration="sigmoid", random_state=0)
    assert model.fit(X[:101], y[:101]).predict(X[:100]).tolist() == y[:100].tolist()


@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(4)])
def test_a_fold_may_lack_a_class(cv):
    X, y = load_iris(return_X_y=True)
    X, y = np.r_[X[:100:2], X[1:100:2], X[100:]], np.r_[y[:100:2], y[1:100:2], y[100:]]
    model = AbstainingClassifier(GaussianNB(), coverage=0.8, cv=cv).fit(X, y)
    assert model.coverage_ == pytest.approx(0.8, abs=0.05)


def test_any_n_jobs_gives_the_same_model():
    X, y, _ = two_normals(200)
    model = AbstainingClassifier(coverage=0.7, calibration="sigmoid", random_state=0)
    serial = model.fit(X, y).max_doubt_
    with parallel_config("threading"):
        assert model.set_params(n_jobs=2).fit(X, y).max_doubt_ == pytest.approx(serial)


@pytest.mark.parametrize("rule", [{}, {"coverage": 1.0}, {"max_risk": 0.2}])
@pytest.mark.parametrize("form", ["list", "pandas", "polars", "coo"])
def test_raw_input_reaches_the_wrapped_model(form, rule):
    words, y = ["red", "blue", "green"] * 100, ["warm", "cold", "cold"] * 100
    encoded = make_pipeline(make_column_transformer((OneHotEncoder(), ["c"])), MultinomialNB())
    estimator, X, y = {
        "list": (make_pipeline(CountVectorizer(), MultinomialNB()), words, y),
        "pandas": (encoded, pd.DataFrame({"c": words}, index=range(300, 0, -1)), pd.Series(y)),
        "polars": (encoded, pl.DataFrame({"c": words}), pl.Series(y)),
        "coo": (None, sparse.coo_array(np.tile(np.eye(3), (100, 1))), y),
    }[form]
    model = AbstainingClassifier(estimator, abstain_label="?", random_state=0, **rule)
    assert model.fit(X, y).predict(X).tolist() == list(y)


def test_weights_reach_every_step_inside_a_search():
    X, y, _ = two_normals(60)
    weight = np.arange(60) % 4
    steps = make_pipeline(StandardScaler(), LogisticRegression())
    model = AbstainingClassifier(GridSearchCV(steps, {"logisticregression__tol": [1e-6]}, cv=2))
    repeated = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).predict_proba(X)
    assert model.fit(X, y, weight).predict_proba(X) == pytest.approx(repeated)


def test_fit_parameters_are_cut_to_each_fold_with_or_without_routing():
    X, y, _ = two_normals(90)
    weight, groups = 1.0 + np.arange(90) % 3, np.arange(90) // 5

    def fit(estimator, **params):
        grid = {"fit_intercept": [False]}
        search = GridSearchCV(estimator, grid, cv=GroupKFold(2), scoring=lambda *_, **k: 0)
        model = AbstainingClassifier(search, coverage=0.5, cv=3, random_state=0)
        return model.fit(X, y, groups=groups, **params).estimator_.predict_proba(X)

    expected = LogisticRegression(fit_intercept=False).fit(X, y, weight).predict_proba(X)
    with pytest.warns(UserWarning, match="scoring"):
        assert fit(LogisticRegression(), sample_weight=weight) == pytest.approx(expected)
    with sklearn.config_context(enable_metadata_routing=True):
        asking = LogisticRegression().set_fit_request(sample_weight="w")
        assert fit(asking, w=weight) == pytest.approx(expected)


def test_a_frozen_model_is_not_refitted():
    X, y, _ = two_normals(200)
    fitted = LogisticRegression().fit(X, y)
    before = fitted.predict_proba(X)
    model = AbstainingClassifier(FrozenEstimator(fitted)).fit(X[:5], 1 - y[:5])
    np.testing.assert_array_equal(model.predict_proba(X), before)
    with pytest.raises(NotFittedError):
        AbstainingClassifier(FrozenEstimator(LogisticRegression())).fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"coverage": 0.5, "max_risk": 0.1}, {}, "not both"),
        ({"max_risk": 0.1}, {"sample_weight": np.ones(6)}, "refused under max_risk"),
        ({"max_risk": 0.1, "cost_matrix": 1 - np.eye(2)}, {}, "no cost_matrix"),
        ({"cost_matrix": 1 - np.eye(3)}, {}, "each of the 2 classes"),
        ({"cost_matrix": [[0, np.nan], [1, 0]]}, {}, "cost_matrix contains NaN"),
        ({"cost_matrix": pd.DataFrame(1 - np.eye(2), [1, 2], [1, 0])}, {}, "labels must be"),
        ({"estimator": LinearSVC()}, {}, "Set calibration"),
        ({"estimator": KNeighborsClassifier()}, {"sample_weight": np.ones(6)}, "does not take"),
        ({"estimator": KNeighborsClassifier(metric="precomputed"), "coverage": 0.5}, {}, "kernel"),
        ({"estimator": echo([0, 2])}, {}, "not among the frozen"),
        ({"estimator": echo(), "coverage": 0.5}, {}, "one finite score per row and class"),
        ({"coverage": 0.5}, {"groups": [1, 2]}, "inconsistent"),
        ({"coverage": 0.5, "cv": []}, {}, "no rows to hold out"),
        ({"max_risk": 0.1}, {"groups": np.ones(6)}, "too few"),
    ],
)
def test_a_bad_request_names_its_cause(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        AbstainingClassifier(**parameters).fit(LINE, np.repeat([0, 1], 3), **arguments)


def test_no_cv_means_five_folds():
    X, y, _ = two_normals(200)
    models = [AbstainingClassifier(coverage=0.5, cv=cv, random_state=0) for cv in (None, 5)]
    assert models[0].fit(X, y).max_doubt_ == models[1].fit(X, y).max_doubt_


def test_scores_of_pairs_are_not_taken_for_scores_of_three_classes():
    X, y = np.arange(30.0)[:, None], np.arange(30) // 10
    pairs = make_pipeline(SVC(decision_function_shape="ovo"))
    search = GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2)
    for model in (pairs, search, FrozenEstimator(pairs.fit(X, y))):
        with pytest.raises(ValueError, match="pairs of classes"):
            AbstainingClassifier(model, calibration="sigmoid", cv=2).fit(X, y)


@pytest.mark.parametrize("classes", [["n", "y"], [0, 1]])
def test_a_labelled_cost_matrix_is_matched_by_label(classes):
    prices = pd.DataFrame([[0, 1], [5, 0]], classes, classes)
    y, X = np.repeat(classes, 3), LINE % 4
    expected = AbstainingClassifier(cost_matrix=prices.to_numpy())._baseline().fit(X, y).score(X, y)
    for costs in (prices.iloc[::-1], prices.iloc[::-1, ::-1], prices.iloc[::-1].to_dict("index")):
        model = AbstainingClassifier(cost_matrix=costs).fit(X, y)
        np.testing.assert_array_equal(model.cost_matrix_, prices)
        assert model._baseline().fit(X, y).score(X, y) == expected


def test_a_cost_matrix_reordered_on_its_only_labelled_axis_is_refused():
    model = AbstainingClassifier(cost_matrix=pd.DataFrame([[0, 1], [5, 0]], columns=["y", "n"]))
    with pytest.raises(ValueError, match="one axis only"):
        model.fit(LINE, np.repeat(["n", "y"], 3))


def test_class_weight_keeps_its_meaning_in_a_fold_that_lacks_the_class():
    X, y = load_iris(return_X_y=True)
    tree = DecisionTreeClassifier(class_weight={2: 3})
    model = AbstainingClassifier(tree, coverage=1.0, cv=KFold(3)).fit(X, y)
    assert model.estimator_.class_weight == {2: 3}


@pytest.mark.parametrize("cell", [9999, -1e12])
def test_one_large_cell_leaves_the_default_model_right(cell):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = X[:, 0] > 0
    spoilt = X.copy()
    spoilt[y.argmax(), 0] = cell
    assert np.mean(AbstainingClassifier().fit(spoilt, y).predict(X) == y) > 0.95


def test_reordered_integer_columns_are_refused():
    X, y, _ = two_normals(50)
    model = AbstainingClassifier(GaussianNB()).fit(pd.DataFrame(X), y)
    with pytest.raises(ValueError, match="column labels"):
        model.predict(pd.DataFrame(X)[[1, 0]])


@pytest.mark.parametrize("extra", [[], ["day"], ["u"]], ids=str)
@pytest.mark.parametrize("estimator", [None, BayesClassifier()], ids=["default", "own"])
def test_copies_under_new_identifiers_stay_on_one_side(estimator, extra):
    X, y = shop_frame(400)
    days = pd.to_timedelta(np.random.default_rng(1).integers(900, size=400), "D")
    X = X.assign(day=pd.Timestamp("2024", tz="UTC") + days, u=np.sin(99 * y))[[*X, *extra]]
    case = np.random.default_rng(0).permutation(np.r_[:400, :150])
    X, y = with_identifier(X.iloc[case]), y[case] > 0
    model = AbstainingClassifier(estimator, max_risk=0.2, cv=2, random_state=0)
    split = model._split(BayesClassifier(), X, y, np.arange(len(y)), None)
    assert not np.isin(case[split.held_out], case[split.train]).any()
    with pytest.warns(UserWarning, match="identifier"):
        model.fit(X, y)
    assert model.coverage_ > 0.5
    assert b"example.org" not in pickle.dumps(model)


@pytest.mark.parametrize("options", [{}, {"coverage": 0.8}, {"max_risk": 0.2}], ids=str)
def test_an_identifier_is_named_once_and_by_the_public_class(options):
    X, y = shop_frame(600)
    with pytest.warns(UserWarning, match="identifier") as caught:
        AbstainingClassifier(**options, cv=2, random_state=0).fit(with_identifier(X), y > 0)
    (warning,) = caught
    assert str(warning.message).startswith("AbstainingClassifier ignores the columns ['mail']")
    assert warning.filename == __file__


@pytest.mark.parametrize("columns", [["shop"], ["age", "shop", "size"]])
def test_the_default_model_takes_many_labels(columns):
    (X, y), (X_test, y_test) = shop_frame(900, 70), shop_frame(300, 70, seed=1)
    model = AbstainingClassifier().fit(X[columns], y > 0)
    assert np.mean(model.predict(X_test[columns]) == (y_test > 0)) > 0.75


def test_the_default_model_does_as_well_with_placeholders_as_with_gaps():
    rng = np.random.default_rng(0)
    X = rng.normal(40, 9, (1200, 3)).round()
    y, unknown = X.sum(axis=1) > 120, rng.random(X.shape) < 0.1
    with_gaps, with_codes = (
        AbstainingClassifier().fit(Z[:800], y[:800]).predict_proba(Z[800:])[:, 1]
        for Z in (np.where(unknown, np.nan, X), np.where(unknown, [999, -999, 9999], X))
    )
    assert np.mean((with_codes > 0.5) == y[800:]) > 0.88
    assert np.abs(with_codes - with_gaps).mean() < 0.04
