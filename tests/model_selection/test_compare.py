import pickle
import re
from inspect import signature

import numba
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ParameterGrid,
    RandomizedSearchCV,
    ShuffleSplit,
    cross_val_score,
    cross_validate,
)
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import (
    GMMEM,
    KNN,
    LLE,
    AbstainingClassifier,
    AdaBoostHedge,
    Comparison,
    DPMean,
    LinearClassifier,
    LinearRegressor,
    MLPClassifier,
    PrivacyBudget,
    SurrogateAbstainingClassifier,
    VariationalLossClassifier,
    WGANSampler,
    compare,
)
from sklearn_ml480.model_selection import _folds
from sklearn_ml480.model_selection._baselines import swap_for_baselines
from tests.abstention.known import patients
from tests.discovery import ESTIMATORS, build, make_data

X, y = load_wine(return_X_y=True)
SHUFFLED = KFold(3, shuffle=True, random_state=0)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_scores_equal_those_of_pipelines_built_by_hand(n_jobs):
    ours = make_pipeline(StandardScaler(), KNN(n_neighbors=7))
    theirs = make_pipeline(StandardScaler(), KNeighborsClassifier(7))
    result = compare(ours, X, y, scoring="neg_log_loss", n_jobs=n_jobs)
    assert result.pairs == [("StandardScaler + KNN", "StandardScaler + KNeighborsClassifier")]
    for model, scores in zip([ours, theirs], result.scores.values(), strict=True):
        assert_array_equal(scores, cross_val_score(model, X, y, scoring="neg_log_loss"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_counterpart_runs_and_is_not_ours(name):
    model = build(name)
    if not hasattr(model, "_baseline") and not hasattr(getattr(model, "estimator", 0), "_baseline"):
        with pytest.raises(ValueError, match="Pass baselines="):
            compare(model, *make_data(model))
        return
    result = compare(model, *make_data(model), cv=ShuffleSplit(1, test_size=0.3, random_state=0))
    assert list(result.scores) == list(result.pairs[0])
    assert not re.search(r"\bnan", str(result))


def test_folds_are_shared_even_if_the_splitter_is_random():
    folds = KFold(4, shuffle=True)
    result = compare(KNeighborsClassifier(), X, y, baselines=KNeighborsClassifier(), cv=folds)
    assert_array_equal(*result.scores.values())


def test_a_search_carries_shared_parameters_and_drops_the_rest():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", KNN())])
    grid = {
        "scale__with_std": [True, False],
        "model__n_neighbors": [1, 9],
        "model__verbose": [0, 1],
    }
    twin = swap_for_baselines(GridSearchCV(pipeline, grid)).fit(X, y)
    del grid["model__verbose"]
    by_hand = GridSearchCV(pipeline.set_params(model=KNeighborsClassifier()), grid).fit(X, y)
    assert sorted(twin.cv_results_["mean_test_score"]) == sorted(
        by_hand.cv_results_["mean_test_score"]
    )


def test_a_search_over_whole_steps_and_distributions():
    pipeline = Pipeline([("model", DummyClassifier())])
    steps = [{"model": [KNN()], "model__n_neighbors": [2, 3]}, {"model": [AdaBoostHedge()]}]
    twin = swap_for_baselines(GridSearchCV(pipeline, steps))
    models = [each["model"] for each in ParameterGrid(twin.param_grid)]
    assert [getattr(model, "n_neighbors", None) for model in models] == [2, 3, None]
    assert all(type(model).__module__.startswith("sklearn.") for model in models)

    search = RandomizedSearchCV(KNN(), {"n_neighbors": stats.randint(6, 99)}, random_state=1)
    drawn = [
        set(each.fit(X, y).cv_results_["param_n_neighbors"])
        for each in (search, swap_for_baselines(search))
    ]
    assert drawn[0] == drawn[1]


def test_a_search_over_wrapped_classifiers():
    grid = {"estimator": [KNN(n_neighbors=3), DummyClassifier()]}
    twin = swap_for_baselines(GridSearchCV(AbstainingClassifier(), grid)).fit(X, y)
    assert twin.best_score_ == pytest.approx(cross_val_score(KNeighborsClassifier(3), X, y).mean())


def test_swaps_at_any_depth_but_not_what_is_frozen():
    frozen = FrozenEstimator(GMMEM().fit(X[:, :2]))
    columns = make_column_transformer((LLE(n_neighbors=9), [2, 3, 4]), (frozen, [0, 1]))
    twin = swap_for_baselines(make_pipeline(columns, LogisticRegression()))
    (_, embedding, _), (_, kept, _) = twin[0].transformers
    assert isinstance(embedding, LocallyLinearEmbedding)
    assert embedding.n_neighbors == 9
    assert kept is frozen
    assert isinstance(columns.transformers[0][1], LLE)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_weights_and_groups_reach_both_models():
    weight, groups = np.where(y == 0, 0.0, 1.0), np.arange(len(X)) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = MLPClassifier(max_iter=5).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        result = compare(
            model, X, y, cv=GroupKFold(3), groups=groups, params={"sample_weight": weight}
        )
    assert all(scores.max() <= 0.7 for scores in result.scores.values())


@pytest.mark.parametrize("place", ["alone", "wrapped", "wrapped step", "wrapped search"])
def test_weights_reach_every_step_of_a_pipeline(place):
    weight = np.where(y == 0, 0.02, 1.0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    by_step = {f"{name}__sample_weight": weight for name in pipeline.named_steps}
    options = {"cv": SHUFFLED, "scoring": "neg_log_loss"}
    model, name = {
        "alone": (pipeline, "sample_weight"),
        "wrapped": (AbstainingClassifier(pipeline), "sample_weight"),
        "wrapped step": (Pipeline([("a", AbstainingClassifier(pipeline))]), "a__sample_weight"),
        "wrapped search": (AbstainingClassifier(GridSearchCV(pipeline, {}, cv=2)), "sample_weight"),
    }[place]
    baselines = [] if place == "alone" else None
    result = compare(model, X, y, baselines=baselines, params={name: weight}, **options)
    for scores in result.scores.values():
        assert_allclose(scores, cross_val_score(pipeline, X, y, params=by_step, **options))


def test_weights_reach_a_search_whose_counterparts_differ_in_type():
    search = GridSearchCV(LinearRegressor(), {"penalty": ["l1", "l2"]}, cv=2)
    rows, weight = StandardScaler().fit_transform(X), np.arange(len(X)) % 2
    target = np.where(weight, rows[:, 0], 100)
    result = compare(
        search,
        rows,
        target,
        cv=[(np.arange(150), np.arange(151, 178, 2))],
        params={"sample_weight": weight},
    )
    assert all(scores[0] > 0 for scores in result.scores.values())


def test_several_metrics_equal_cross_validates():
    scoring = {"log loss": "neg_log_loss", "accuracy": "accuracy"}
    result = compare(KNN(), X, y, scoring=scoring)
    expected = cross_validate(KNeighborsClassifier(), X, y, scoring=scoring)
    for metric in scoring:
        assert_allclose(result.metrics[metric]["KNeighborsClassifier"], expected[f"test_{metric}"])
    assert result.scores is result.metrics["log loss"]
    assert list(result.to_frame()["metric"]) == ["log loss"] * 2 + ["accuracy"] * 2
    assert len(result.plot().axes) == 3
    assert list(compare(KNN(), X, y, scoring=["f1_macro"], cv=2).metrics) == ["f1_macro"]


@pytest.mark.parametrize("alias", ["groups", "patient"])
def test_routed_groups_and_weights_are_taken_as_by_cross_validate(alias):
    params = {alias: np.arange(len(X)) % 7, "sample_weight": 1 + np.arange(len(X)) % 3}
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        cv = GroupKFold(3).set_split_request(groups=alias)
        model = KNN().set_fit_request(sample_weight=True)
        options = {"cv": cv, "scoring": {"accuracy": scorer}, "params": params}
        expected = cross_validate(model, X, y, **options)["test_accuracy"]
        for scores in compare(model, X, y, **options).scores.values():
            assert_allclose(scores, expected, atol=0.04)
        assert_array_equal(compare(model, X, y, **options).scores["KNN"], expected)
        with pytest.raises(TypeError, match="typo"):
            compare(model, X, y, **options | {"params": params | {"typo": y}})


class ForeignSearch(BaseEstimator):
    """Like another library's search: it has no base class of scikit-learn's, and its own names."""

    def __init__(self, estimator, ranges, cv=2, refit=True, scoring=None):
        self.estimator, self.ranges, self.cv = estimator, ranges, cv
        self.refit, self.scoring = refit, scoring

    def fit(self, X, y):
        search = GridSearchCV(self.estimator, self.ranges, cv=self.cv).fit(X, y)
        self.best_estimator_ = search.best_estimator_
        return self

    def score(self, X, y):
        return self.best_estimator_.score(X, y)


@pytest.mark.parametrize("ranges", [{"boost__n_estimators": [1, 4]}, {}])
def test_any_search_keeps_the_settings_that_the_baseline_has(ranges):
    rows = np.where(np.eye(*X.shape), np.nan, X)
    ours = Pipeline([("boost", AdaBoostHedge(n_estimators=2, random_state=0))])
    result = compare(
        ForeignSearch(ours, ranges | {"boost__verbose": [False]}), rows, y, cv=SHUFFLED
    )
    assert result.pairs == [("AdaBoostHedge (tuned)", "AdaBoostClassifier (tuned)")]
    fill = SimpleImputer(strategy="median", add_indicator=True)
    theirs = Pipeline(
        [("fill", fill), ("boost", AdaBoostClassifier(n_estimators=2, random_state=0))]
    )
    expected = cross_val_score(GridSearchCV(theirs, ranges, cv=2), rows, y, cv=SHUFFLED)
    assert_allclose(result.scores["AdaBoostClassifier (tuned)"], expected)


def test_a_search_scored_by_accuracy_stands_beside_a_classifier():
    search = GridSearchCV(KNN(), {}, scoring=["f1_macro", "accuracy"], refit="accuracy", cv=2)
    assert_array_equal(*compare(search, X, y, baselines=KNN(), cv=2).scores.values())


def test_kernel_density_is_scored_by_its_mean():
    result = compare(GMMEM(), X[:, :2], baselines=KernelDensity(), cv=SHUFFLED)
    sums = cross_val_score(KernelDensity(), X[:, :2], cv=SHUFFLED)
    assert_allclose(result.scores["KernelDensity"], sums / [60, 59, 59])


def test_the_budget_pays_for_one_fit_a_fold(tmp_path):
    budget = PrivacyBudget(3, path=tmp_path / "ledger.db")
    compare(DPMean(bounds=(0, 2000), budget=budget), X, cv=3)
    assert budget.spent == 3


def test_compilation_is_not_timed(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.time", lambda: clock[0])

    def work(compiling, running):
        with numba.core.compiler_lock.global_compiler_lock:
            clock[0] += compiling
        clock[0] += running

    class Slow(DummyClassifier):
        def fit(self, X, y):
            work(100, 3)

        def score(self, X, y):
            work(50, 2)
            return 1

    options = {"return_estimator": False, "return_train_score": True}
    result = _folds.run_fold(Slow(), X, y, ([0], [1]), **options)
    assert (result.scores, result.fit_time, result.score_time) == ({"score": 1}, 3, 2)


def test_takes_every_argument_of_cross_validate():
    assert signature(cross_validate).parameters.keys() <= signature(compare).parameters.keys()
    options = dict.fromkeys(["return_train_score", "return_estimator", "return_indices"], True)
    options |= {"scoring": ["accuracy", "f1_macro"], "cv": 3, "pre_dispatch": 1}
    result = compare(KNN(), X, y, **options)
    expected = cross_validate(KNeighborsClassifier(), X, y, **options)
    name = "KNeighborsClassifier"
    assert_allclose(result.train_metrics["f1_macro"][name], expected["train_f1_macro"])
    assert "training f1_macro" in repr(result)
    for fold in range(3):
        assert_array_equal(result.indices["test"][fold], expected["indices"]["test"][fold])
        assert_array_equal(
            result.estimators[name][fold].predict(X), expected["estimator"][fold].predict(X)
        )


@pytest.mark.parametrize("error_score", [0.0, np.nan])
def test_a_failed_fold_gets_the_error_score(error_score):
    folds = [(np.arange(0, 178, 2), np.arange(1, 178, 2)), ([0, 1], [2, 100])]  # then one class
    model = {"linear": make_pipeline(StandardScaler(), LogisticRegression())}
    options = {"cv": folds, "error_score": error_score}
    with pytest.warns(FitFailedWarning):
        expected = cross_val_score(model["linear"], X, y, **options)
    with pytest.warns(FitFailedWarning, match="linear failed on 1 of 2 folds"):
        result = compare(model, X, y, baselines=DummyClassifier(), **options)
    assert_array_equal(result.scores["linear"], expected)
    assert "linear failed on 1 of 2 folds" in repr(result)
    with pytest.raises(ValueError, match="at least 2 classes"):
        compare(model, X, y, baselines=[], cv=folds[1:], error_score=error_score)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (KNN(n_neighbors=-1), {}, "(?s)n_neighbors.*Raised by KNN"),
        (KNeighborsClassifier(), {}, "Pass baselines="),
        (WGANSampler(), {"baselines": GaussianMixture()}, "only one is a log-density"),
        (AbstainingClassifier(max_risk=0.1), {"baselines": KNN()}, "only one is a coverage"),
        (KNN(), {"baselines": Ridge()}, "only one is scored by r2"),
        (KNN(), {"baselines": GridSearchCV(KNN(), {}, scoring="f1")}, "only one is scored by f1"),
        (KNN(), {"baselines": KNeighborsClassifier(-1)}, "Raised by the baseline KNeighbors"),
        ({}, {}, "at least one"),
        (KNN(), {"scoring": lambda *_: np.nan}, "not finite"),
        (KNN(), {"scoring": ["accuracy", "accuracy"]}, "Duplicate"),
        (KNN(), {"cv": iter([])}, "no folds"),
    ],
)
def test_failures_raise(model, options, message):
    with pytest.raises(ValueError, match=message):
        compare(model, X, y, **options)


NAME = "<script>$x^$ {0}"


@pytest.fixture
def result():
    scores = {NAME: np.array([0.9, 0.8, 0.85, 0.95]), "b": np.array([0.8, 0.8, 0.7, 0.9])}
    times = {NAME: np.ones(4), "b": np.array([3, 3, 3, 50.0])}
    return Comparison(scores, times, times, [(NAME, "b")], 1 / 3, 0.9)


def test_the_interval_is_the_paired_t_interval_widened_for_overlap(result):
    plain = stats.ttest_rel(*result.scores.values()).confidence_interval(0.9)
    row = pickle.loads(pickle.dumps(result)).to_frame().loc[NAME]
    assert row.difference == pytest.approx(0.075)
    assert row.ci_high - row.ci_low == pytest.approx((plain.high - plain.low) * np.sqrt(1 + 4 / 3))
    assert row.speed_up == 3


@pytest.mark.parametrize(
    ("gain", "seconds", "words"),
    [
        ([0, 0, 0], 1.05, ["the same on every fold", "time: about the same"]),
        ([0.1, 0.11, 0.1], 102, ["better, +0.103", "102 times slower"]),
        ([-0.1, -0.11, -0.1], 0.4, ["worse, -0.103", "2.5 times faster"]),
        ([0.1, -0.1, 0.1], 1, ["no clear difference"]),
    ],
)
def test_the_verdict_is_in_words(gain, seconds, words):
    times = {"a": np.full(3, seconds), "b": np.ones(3)}
    scores = {"a": np.ones(3) + gain, "b": np.ones(3)}
    text = str(Comparison(scores, times, times, [("a", "b")], 0.5, 0.95))
    assert all(phrase in text for phrase in words)


def test_names_stay_text(result):
    assert NAME in str(result)
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()
    figure = result.plot()
    figure.canvas.draw()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [NAME, "b"]


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize(
    "kind", [LinearClassifier, SurrogateAbstainingClassifier, VariationalLossClassifier]
)
def test_a_logistic_baseline_takes_the_penalty_with_no_deprecation(kind):
    rows, labels = np.array([[-1.0], [1.0]]), [0, 1]
    w = swap_for_baselines(kind(C=0.1)).set_params(tol=1e-10).fit(rows, labels).coef_.item()
    assert w == pytest.approx(2 * 0.1 / (1 + np.exp(w)))  # where the gradient is zero


def test_default_folds_keep_groups_apart():
    rows, labels, who = patients(200, 5)
    assert compare(KNN(), rows, labels, groups=who).scores["KNN"].mean() < 0.7
    regressor = KNeighborsRegressor()
    assert compare(regressor, rows, labels, groups=who, baselines=[]).to_frame().score.item() < 0


class NeedsGroups(AbstainingClassifier):
    def fit(self, X, y, sample_weight=None, groups=None):
        assert (groups == X[:, 0]).all()
        return super().fit(X, y, groups=groups)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("place", ["alone", "step", "search", "search of steps", "splitter"])
def test_groups_reach_the_models_that_use_them(place, routing):
    groups, model = np.arange(len(X)) % 12, NeedsGroups(DummyClassifier())
    model = {
        "alone": model,
        "step": make_pipeline("passthrough", model),
        "search": GridSearchCV(model, {}, cv=GroupKFold(2)),
        "search of steps": GridSearchCV(make_pipeline(model), {}, cv=GroupKFold(2)),
        "splitter": make_pipeline(StandardScaler(), GridSearchCV(KNN(), {}, cv=GroupKFold(2))),
    }[place]
    with sklearn.config_context(enable_metadata_routing=routing):
        compare(model, np.c_[groups, X], y, groups=groups, cv=2)
    if not routing and place in ("alone", "step", "search of steps"):
        params = {"sample_weight": np.ones(len(X))}
        compare(model, np.c_[groups, X], y, groups=groups, cv=2, params=params, baselines=[])


SCALED = make_pipeline(StandardScaler(), GMMEM(1))


@pytest.mark.parametrize(
    ("models", "baselines"),
    [
        (SCALED, GMMEM(1)),
        ([SCALED, GMMEM(1)], None),
        (GridSearchCV(SCALED, {"gmmem__n_components": [1, 2]}), GMMEM(1)),
        (GridSearchCV(SCALED, {"standardscaler__with_std": [True, False]}), None),
        (make_pipeline(StandardScaler(), WGANSampler()), WGANSampler()),
    ],
)
def test_densities_and_distances_in_different_units_are_refused(models, baselines):
    with pytest.raises(ValueError, match="transform them differently"):
        compare(models, X, baselines=baselines)


def test_densities_behind_equal_preprocessing_are_compared():
    columns = make_column_transformer((StandardScaler(), np.arange(2)))
    result = compare(make_pipeline(columns, GMMEM(1)), 1000 * X, cv=SHUFFLED)
    assert_allclose(*result.scores.values(), atol=0.01)
