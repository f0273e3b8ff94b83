"""The options of gradient boosting against scikit-learn's, and what "auto" chooses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_gamma_deviance, mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_sample_weight

from sklearn_ml480 import GradBoostClassifier, GradBoostRegressor
from tests.ensemble.gradient.test_algorithm import squared, table
from tests.tables import shop_frame

X, y = table()


@pytest.mark.parametrize(
    "options",
    [
        {"min_samples_leaf": 15},
        {"min_samples_leaf": 0.1, "max_depth": None},
        {"max_leaf_nodes": 7, "max_depth": None},
        {"max_leaf_nodes": 6},
    ],
    ids=str,
)
def test_limits_on_the_trees_follow_the_counterpart(options):
    ours = GradBoostRegressor(n_estimators=6, **options).fit(X, y)
    theirs = GradientBoostingRegressor(n_estimators=6, random_state=0, **options).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X))
    for mine, its in zip(ours.apply(X).T, theirs.apply(X).T, strict=True):
        assert_array_equal(mine[:, None] == mine, its[:, None] == its)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "log_loss"])
def test_the_penalty_and_the_log_links_follow_histogram_boosting(loss):
    options = {"loss": loss, "l2_regularization": 4.0, "max_depth": 3, "min_samples_leaf": 10}
    if loss == "log_loss":
        kinds, target = (GradBoostClassifier, HistGradientBoostingClassifier), y > 14
    else:
        kinds, target = (GradBoostRegressor, HistGradientBoostingRegressor), y
    ours = kinds[0](n_estimators=6, **options).fit(X, target)
    theirs = kinds[1](max_iter=6, **options).fit(X, target)
    method = "predict_proba" if is_classifier(ours) else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=1e-5)
    if deviance := {"poisson": mean_poisson_deviance, "gamma": mean_gamma_deviance}.get(loss):
        assert_allclose(ours.train_score_, [deviance(y, each) for each in ours.staged_predict(X)])


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "huber", "poisson", "log_loss"])
@given(seed=st.integers(0, 10**6), sign=st.sampled_from([-1, 1]))
def test_a_constrained_score_never_moves_the_wrong_way(loss, seed, sign):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(80, 3)), columns=list("abc"))
    target = np.exp(np.sin(3 * frame["b"]) + frame["a"] * frame["b"] / 2)
    kind = GradBoostClassifier if loss == "log_loss" else GradBoostRegressor
    model = kind(loss=loss, n_estimators=3, max_depth=5, learning_rate=1, monotonic_cst={"b": sign})
    model.fit(frame, target > 1 if is_classifier(model) else target)
    grid = frame.loc[np.arange(10).repeat(40)].assign(b=np.tile(np.linspace(-3, 3, 40), 10))
    scores = getattr(model, "decision_function", model.predict)(grid).reshape(10, 40)
    assert (sign * np.diff(scores) >= -1e-12).all()


def test_a_true_constraint_helps():
    tables = [table(1200, seed=seed) for seed in range(8)]

    def score(signs):
        model = GradBoostRegressor(n_estimators=50, monotonic_cst=signs)
        return np.mean([model.fit(X[:200], y[:200]).score(X[200:], y[200:]) for X, y in tables])

    assert score([0, 0, 0, 1, 1]) > score(None)


def test_a_subsample_is_a_share_of_the_rows_and_the_only_ones_to_set_a_step():
    model = GradBoostRegressor(n_estimators=40, subsample=0.3, random_state=0).fit(X, y)
    assert model.nodes_["n_rows"][model.roots_[:-1]].mean() == pytest.approx(60, rel=0.05)
    searched = clone(model).set_params(loss=squared, n_estimators=1).fit(X, y)
    assert_allclose(searched.predict(X), next(model.staged_predict(X)), atol=0.02)


@pytest.mark.parametrize("max_features", [1, 0.2, "log2", "sqrt"])
def test_each_split_draws_its_columns(max_features):
    model = GradBoostRegressor(n_estimators=300, learning_rate=1e-6, max_depth=1, random_state=0)
    model.set_params(max_features=max_features).fit(X, X[:, 3])
    expected = 2 / 5 if isinstance(max_features, str) else 1 / 5
    assert np.mean(model.nodes_["feature"][::3] == 3) == pytest.approx(expected, abs=0.07)


def test_class_weight_is_a_weight_on_each_row():
    model, labels = GradBoostClassifier(n_estimators=5), np.where(y > 19, "rare", "usual")
    expected = clone(model).fit(X, labels, compute_sample_weight("balanced", labels))
    model.set_params(class_weight="balanced").fit(X, labels)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "options", [{}, {"subsample": 0.5, "max_features": 2}, {"estimator": Ridge()}]
)
def test_a_warm_start_continues_the_same_fit(options):
    labels = np.digitize(y, [12, 16])
    whole = GradBoostClassifier(n_estimators=7, random_state=0, **options).fit(X, labels)
    model = clone(whole).set_params(warm_start=True)
    for n_rounds in (3, 3, 7):
        model.set_params(n_estimators=n_rounds).fit(X, labels).predict(X)
    assert_allclose(model.predict_proba(X), whole.predict_proba(X))
    assert_allclose(model.train_score_, whole.train_score_)
    with pytest.raises(ValueError, match="at least the 7 rounds"):
        model.set_params(n_estimators=6).fit(X, labels)
    with pytest.raises(ValueError, match="needs the classes"):
        model.set_params(n_estimators=9).fit(X, labels + 1)


def test_a_warm_start_on_new_rows_starts_from_the_model_s_own_predictions():
    rng = np.random.default_rng(0)
    levels = rng.integers(100, size=(1060, 1))
    y = np.sin(7.0 * levels[:, 0]) + 0.1 * rng.normal(size=1060)
    model = GradBoostRegressor(n_estimators=40, categorical_features=[0], warm_start=True)
    error = np.mean((model.fit(levels[60:], y[60:]).predict(levels[:60]) - y[:60]) ** 2)
    model.set_params(n_estimators=41, learning_rate=1e-9).fit(levels[:60], y[:60])
    assert model.target_statistics_
    assert model.train_score_[-1] == pytest.approx(error)


def test_patience_alone_stops_early():
    model = GradBoostRegressor(n_estimators=500, n_iter_no_change=5, random_state=0)
    assert model.fit(X, y).n_estimators_ < model.n_iter_ < 300
    assert model.set_params(early_stopping=False).fit(X, y).n_estimators_ == 500


@pytest.mark.parametrize("n_estimators", [300, "auto"])
def test_early_stopping_watches_the_given_rows(n_estimators):
    (X, y), (X_val, y_val) = (table(n_classes=3, seed=seed) for seed in (0, 1))
    weight, model = np.arange(200) % 3, GradBoostClassifier(n_estimators=n_estimators)
    model.set_params(random_state=0).fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weight)
    expected = log_loss(y_val, model.predict_proba(X_val), sample_weight=weight)
    assert -model.validation_scores_.max() == pytest.approx(expected)
    assert model.n_estimators_ < model.n_iter_


def test_auto_is_short_on_noise_and_long_on_a_clean_table():
    X, y = make_friedman1(1400, 6, random_state=0)
    noise = np.random.default_rng(0).normal(size=1400)
    short, long = (GradBoostRegressor().fit(X[:400], target[:400]) for target in (noise, y))
    assert short.score(X[400:], noise[400:]) > -0.03
    classic = GradientBoostingRegressor(random_state=0).fit(X[:400], y[:400])
    assert 1 - long.score(X[400:], y[400:]) < 0.7 * (1 - classic.score(X[400:], y[400:]))
    assert long.n_estimators_ == long.params_["n_estimators"] > 10 * short.n_estimators_
    assert_array_equal(clone(short).fit(X[:400], noise[:400]).nodes_, short.nodes_)


@pytest.mark.parametrize("options", [{}, {"early_stopping": True, "validation_fraction": 0.4}])
@pytest.mark.parametrize("alpha", [0.1, 0.9])
def test_a_quantile_covers_its_share_of_new_rows(alpha, options):
    covered = []
    for seed in range(4):  # one fit's coverage has a standard error of 0.015
        X, y = make_friedman1(6000, noise=1, random_state=seed)
        model = GradBoostRegressor(loss="quantile", alpha=alpha, random_state=seed, **options)
        covered.append(y[1000:] <= model.fit(X[:1000], y[:1000]).predict(X[1000:]))
    assert np.mean(covered) == pytest.approx(alpha, abs=0.02)


def test_a_tiny_table_gives_no_false_certainty():
    X, y = make_friedman1(1020, noise=3, random_state=0)
    model = GradBoostClassifier().fit(X[:20], y[:20] > 14)
    assert log_loss(y[20:] > 14, model.predict_proba(X[20:])) < 1


def test_the_chosen_parameters_can_be_given():
    chosen = GradBoostRegressor().fit(X, y)
    again = GradBoostRegressor(**chosen.params_, random_state=0).fit(X, y)
    assert again.params_ == chosen.params_
    assert again.train_score_[-1] == pytest.approx(chosen.train_score_[-1], rel=0.2)


def test_a_table_of_counts_is_fitted_in_full():
    cells, labels = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 2, axis=0), [0, 1] * 4
    model = GradBoostClassifier().fit(cells, labels, [901, 99, 200, 800, 300, 700, 950, 50])
    assert_allclose(model.predict_proba(cells[::2])[:, 1], [0.1, 0.8, 0.7, 0.05], atol=0.02)


def test_auto_leaves_given_parameters_alone():
    model = GradBoostRegressor(max_depth=1, learning_rate=0.3, subsample=1.0).fit(X, y)
    assert model.params_["learning_rate"] == 0.3
    assert set(np.diff(model.roots_)) == {3}
    assert set(model.nodes_["n_rows"][::3]) == {200}


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (GradBoostRegressor(monotonic_cst=[1, 0]), {}, "each of the 5 columns"),
        (GradBoostRegressor(monotonic_cst={"a": 1}), {}, "not a column"),
        (GradBoostRegressor(monotonic_cst={0: 1}, categorical_features=[0]), {}, "no order"),
        (GradBoostClassifier(monotonic_cst=[1] * 5), {}, "more than two classes"),
        (GradBoostRegressor(Ridge(), min_samples_leaf=3), {}, "built-in trees"),
        (GradBoostRegressor(Ridge(), categorical_features=[0]), {}, "built-in trees"),
        (GradBoostRegressor(loss="poisson"), {}, "at least 0"),
        (GradBoostRegressor(loss="gamma"), {}, "positive y"),
        (GradBoostRegressor(), {"X_val": X}, "both X_val and y_val"),
        (
            GradBoostRegressor(early_stopping=False),
            {"X_val": X, "y_val": y},
            "early_stopping=False",
        ),
        (GradBoostClassifier(), {"X_val": X[:2], "y_val": [0, 7]}, "label 7"),
    ],
)
def test_bad_options_name_their_cause(model, params, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.arange(200) % 3 - 1, **params)


def test_near_copies_of_the_rows_do_not_pass_for_new_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2300, 8))
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.7 * rng.logistic(size=len(X)) > 0
    visits = X[:300].repeat(6, axis=0) + rng.normal(0, 0.01, (1800, 8))
    once, repeated = (
        log_loss(y[300:], GradBoostClassifier().fit(*data).predict_proba(X[300:]))
        for data in [(X[:300], y[:300]), (visits, y[:300].repeat(6))]
    )
    assert repeated < 1.1 * once


def test_the_level_of_each_repeated_shop_is_learnt():
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=3000)
    X = np.c_[rng.normal(size=(100, 4))[shop], rng.normal(size=3000)]
    y = rng.normal(rng.normal(size=100)[shop], 0.2)  # at best, R^2 is 0.96
    assert GradBoostRegressor().fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.9


def test_each_value_of_a_code_gets_a_bin_however_few_the_distinct_rows():
    rng = np.random.default_rng(0)
    code = rng.integers(150, size=(3000, 1))
    price = rng.normal(size=150)[code[:, 0]]
    assert GradBoostRegressor().fit(code, price).score(code, price) > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"min_samples_split": 50},
        {"min_samples_split": 0.4},
        {"min_weight_fraction_leaf": 0.13},
        {"min_impurity_decrease": 0.01},
        {"ccp_alpha": 0.01},
        {"learning_rate": 1.3},
        {"init": "zero"},
        {"init": "linear"},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_an_option_gives_scikit_learns_model(options, kind):
    X, y = make_friedman1(150, 5, noise=1, random_state=0)
    y = (y - y.mean()) / y.std()
    y, method = (y, "predict") if kind == "Regressor" else (y > 0, "decision_function")
    if options.get("init") == "linear":
        options = {"init": LinearRegression() if kind == "Regressor" else LogisticRegression()}
    ours = GradBoostRegressor if kind == "Regressor" else GradBoostClassifier
    found, expected = (
        getattr(model(n_estimators=3, max_depth=2, **options).fit(X, y), method)(X)
        for model in (ours, getattr(ensemble, f"GradientBoosting{kind}"))
    )
    assert_allclose(found, expected, atol=1e-5)  # scikit-learn fits init in float32


def test_an_initial_estimator_stays_with_its_rows():
    X, y = shop_frame(900, 70)
    init = make_pipeline(GradBoostRegressor(n_estimators=30))
    model = GradBoostRegressor(n_estimators=3, learning_rate=1e-9, init=init)
    model.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    errors = (model.init_.predict(X) - y) ** 2
    assert model.train_score_[0] == pytest.approx(errors[:600].mean())
    assert -2 * model.validation_scores_[0] == pytest.approx(errors[600:].mean())


def test_out_of_bag_rows_show_when_boosting_fits_noise():
    X, y = make_friedman1(300, noise=3, random_state=0)
    model = GradBoostRegressor(n_estimators=60, learning_rate=0.3, subsample=0.5, random_state=0)
    assert (model.fit(X, y).oob_improvement_[:3] > 0).all()
    assert model.oob_improvement_[30:].sum() < 0
    assert model.oob_scores_[:20].mean() == pytest.approx(model.train_score_[:20].mean(), rel=0.2)


def test_a_monitor_sees_the_model_so_far_and_can_stop_it():
    def monitor(i, model, data):
        assert model.n_estimators_ == i + 1
        assert_allclose(model.predict(data["X"]), data["raw_predictions"][:, 0])
        return i == 2

    assert GradBoostRegressor(n_estimators=9).fit(X, y, monitor=monitor).n_estimators_ == 3


def test_a_given_number_of_rounds_covers_its_share_of_new_rows_also_from_a_warm_start():
    X, y = make_friedman1(5000, noise=1, random_state=0)
    model = GradBoostRegressor(loss="quantile", n_estimators=60, learning_rate=0.3, warm_start=True)
    predicted = clone(model).fit(X[:400], y[:400]).predict(X[400:])
    assert np.mean(y[400:] <= predicted) == pytest.approx(0.9, abs=0.04)
    for n_rounds in (2, 60):
        model.set_params(n_estimators=n_rounds).fit(X[:400], y[:400])
    assert np.mean(y[400:] <= model.predict(X[400:])) == pytest.approx(0.9, abs=0.04)
