from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine, make_blobs
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_ml480 import DPNaiveBayes, DPScaler, PrivacyBudget
from sklearn_ml480.privacy._class_conditionals import shrink_to_pooled
from sklearn_ml480.privacy._mechanisms import Laplace

pytestmark = pytest.mark.filterwarnings("ignore:.*was given a random_state")

NOISELESS = 1e15


@pytest.mark.parametrize(("classes", "priors"), [([2, 0, 1], None), ([0, 1, 2], [0.5, 0.1, 0.4])])
def test_without_noise_it_is_gaussian_naive_bayes(classes, priors):
    X, y = load_wine(return_X_y=True)
    bounds = (X.min(axis=0), X.max(axis=0))
    ours = DPNaiveBayes(NOISELESS, bounds=bounds, classes=classes, priors=priors).fit(X, y)
    exact = GaussianNB(priors=priors, var_smoothing=0).fit(X, y)
    for name in ("classes_", "class_count_", "class_prior_", "theta_", "var_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(exact, name), rtol=1e-6)
    for name in ("predict_joint_log_proba", "predict_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(exact, name)(X), atol=1e-5)


def test_mixed_columns_multiply_gaussian_and_categorical_likelihoods():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    X = pd.DataFrame({"job": rng.binomial(3, 0.3 + 0.3 * y), "age": rng.normal(40 + 9 * y, 5)})
    options = {"classes": [0, 1], "n_categories": {"job": 4}}
    ours = DPNaiveBayes(NOISELESS, bounds={"age": (0, 99)}, **options).fit(X, y)
    job = CategoricalNB().fit(X[["job"]], y)
    age = GaussianNB(var_smoothing=0).fit(X[["age"]], y)
    joint = job.predict_joint_log_proba(X[["job"]]) + age.predict_joint_log_proba(X[["age"]])
    expected = joint - job.class_log_prior_
    np.testing.assert_allclose(ours.predict_joint_log_proba(X), expected, atol=1e-6)
    with pytest.raises(ValueError, match="codes 0 to 3"):
        ours.predict(X.assign(job=-1))


def test_a_missing_value_is_left_out():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    X = np.c_[rng.normal(y), rng.normal(2 * y), rng.integers(2, size=400)]
    X[::3, 1:] = np.nan
    options = {"bounds": (-9, 9), "classes": [0, 1], "missing": "skip"}
    model = DPNaiveBayes(NOISELESS, n_categories={2: 2}, **options).fit(X, y)
    assert model.theta_[1, 1] == pytest.approx(np.nanmean(X[y == 1, 1]))
    first_only = GaussianNB(var_smoothing=0).fit(X[:, :1], y).predict_proba(X[::3, :1])
    np.testing.assert_allclose(model.predict_proba(X[::3]), first_only, atol=1e-6)


@pytest.mark.parametrize("options", [{"bounds": (-4, 4)}, {"delta": 1e-6}], ids=str)
def test_a_private_pipeline_nears_the_exact_one_on_enough_rows(options):
    X, y = make_blobs(20_000, n_features=4, cluster_std=5, random_state=0)
    model = make_pipeline(
        DPScaler(0.2, random_state=0),
        DPNaiveBayes(0.8, classes=[0, 1, 2], random_state=1, **options),
    )
    assert model.fit(X, y).score(X, y) > GaussianNB().fit(X, y).score(X, y) - 0.02


def test_wide_bounds_warn_of_the_numeric_column_by_name():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = pd.DataFrame({"job": y, "near": rng.normal(size=2000), "far": rng.normal(1.7e12, 1, 2000)})
    with pytest.warns(UserWarning, match=r"centre its bounds on 1 of 2 columns.*'far'"):
        DPNaiveBayes(0.82, classes=[0, 1], n_categories={"job": 2}, random_state=0).fit(X, y)


def test_a_thin_budget_goes_to_the_columns_that_matter():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(UserWarning, match="left out 29 of 30 columns"):
        fits = [DPNaiveBayes(classes=[0, 1], random_state=seed).fit(X, y) for seed in range(9)]
    assert np.median([model.score(X, y) for model in fits]) > 0.75  # the commonest class has 0.63
    assert np.isnan(fits[0].theta_).all(axis=0).sum() == 29


@pytest.mark.parametrize(
    ("n_columns", "options"),
    [(20, {}), (150, {"bounds": (0, 3)}), (20, {"n_categories": {0: 4, 1: 4}})],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_overwhelming_noise_does_not_overturn_the_prior(n_columns, options):
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(1000, n_columns)), rng.random(1000) < 0.25
    model = DPNaiveBayes(0.5, classes=[False, True], **options)
    minority = [model.set_params(random_state=s).fit(X, y).predict(X).mean() for s in range(9)]
    assert np.median(minority) < 0.02


def test_a_difference_is_shrunk_to_its_posterior_mean():
    # Two equal classes with Laplace noise of scale 1/2: each deviation has noise of variance 1/4.
    estimates, scale, counts = np.array([[9.0], [11.0]]), np.full((2, 1), 0.5), np.ones((2, 1))
    for unit, kept in ((1.0, 1 / 2), (3.0, 9 / 10)):
        shrunk = shrink_to_pooled(estimates, scale, counts, Laplace(Fraction(1)), np.array([unit]))
        assert shrunk.ravel() == pytest.approx([10 - kept, 10 + kept])


def test_priors_keep_the_order_of_the_counts_and_less_of_their_noise():
    X, y = np.zeros((200, 1)), np.arange(200) % 10
    model = DPNaiveBayes(bounds=(0, 1), classes=range(10), random_state=0).fit(X, y)
    shares = model.class_count_ / model.class_count_.sum()
    np.testing.assert_array_equal(model.class_prior_.argsort(), shares.argsort())
    assert model.class_prior_.sum() == pytest.approx(1)
    assert model.class_prior_.std() < 0.9 * shares.std()


def test_undeclared_classes_warn():
    with pytest.warns(UserWarning, match="read its classes from y"):
        DPNaiveBayes(bounds=(0, 1)).fit([[0], [1]] * 2, ["a", "b"] * 2)


@pytest.mark.parametrize(
    ("n_rows", "n_rare", "epsilon"), [(5000, 1, 1), (5000, 19, 50), (5000, 150, 0.1), (6, 1, 1)]
)
def test_a_rare_label_is_refused_and_not_named(n_rows, n_rare, epsilon):
    model = DPNaiveBayes(epsilon, budget=PrivacyBudget(100))
    y = np.where(np.arange(n_rows) < n_rare, "secret", "common")
    with pytest.raises(ValueError, match=r"classes=\[") as refusal:
        model.fit(np.zeros((n_rows, 1)), y)
    assert "secret" not in str(refusal.value)
    assert model.budget.spent == 0
    assert not hasattr(model, "classes_")


def test_priors_are_matched_by_label():
    priors = pd.Series({"b": 0.9, "a": 0.1})
    model = DPNaiveBayes(bounds=(0, 1), classes=["b", "a"], priors=priors).fit([[0]], ["a"])
    assert model.class_prior_.tolist() == [0.1, 0.9]


def test_a_declared_class_with_no_rows_is_not_given_away():
    model = DPNaiveBayes(0.1, bounds=(0, 1), classes=["common", "rare"])
    X, y = [[0.5]] * 200, ["common"] * 200
    counts = [model.set_params(random_state=s).fit(X, y).class_count_[1] for s in range(20)]
    assert max(counts) > 10
    assert np.isfinite(model.predict_log_proba([[1e300], [0.5]])).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"classes": [0, 2]}, "not in classes"),
        ({"classes": ["0", "1"]}, "not in classes"),
        ({"classes": [0, 1, 1]}, "distinct"),
        ({"priors": [0.5, 0.6]}, "priors"),
        ({"priors": [1.0]}, "priors"),
        ({"classes": [1, 0], "priors": [0.9, 0.1]}, "sorted order"),
        ({"n_categories": {0: 2}}, "codes 0 to 1"),
        ({"n_categories": {1: 9}}, "codes 0 to 8"),
        ({"n_categories": {0: 2.5}}, "positive integers"),
        ({"n_categories": {"job": 3}}, "not a column of X"),
        ({"n_categories": {0: 10**9}}, "over the limit"),
        ({"bounds": [(0, 1), (0, 2)]}, "ambiguous"),
    ],
)
def test_bad_parameters_are_refused_before_anything_is_spent(parameters, message):
    budget = PrivacyBudget(5)
    model = DPNaiveBayes(**{"classes": [0, 1], "bounds": (0, 2), **parameters}, budget=budget)
    with pytest.raises(ValueError, match=message):
        model.fit([[0, 0.5], [2, 1]], [0, 1])
    assert budget.spent == 0
