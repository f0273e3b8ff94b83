"""The update rules and the error bound, against naive versions and the counterpart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_ml480 import AdaBoostHedge
from sklearn_ml480.ensemble.adaboost._algorithm import RULES, Hypothesis, hedge_update

ALGORITHMS = ["real", "discrete"]


def noisy_classes(seed, n_classes, n_rows=90):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    return rng.normal(size=(n_classes, 4))[y] + rng.normal(size=(n_rows, 4)), y


def first_weights(y, n_classes):
    """Return the 0/1 target of each pair, and Hedge's first weights."""
    if n_classes == 2:
        return y[:, None], np.full((len(y), 1), 1 / len(y))
    target = np.eye(n_classes)[y]
    return target, np.where(target, 1, 1 / (n_classes - 1)) / (2 * len(y))


def sides(stump, X):
    return (X[:, stump["feature"]] > stump["threshold"]).astype(int)


@pytest.mark.parametrize("alpha", [-3.0, 0.0, 0.7])
def test_the_compiled_update_is_the_plain_one(alpha):
    rng = np.random.default_rng(0)
    p, margin = rng.dirichlet(np.ones(12)).reshape(4, 3), rng.normal(size=(4, 3))
    Z = np.sum(p * np.exp(-alpha * margin))
    plain = np.exp(-alpha * margin) / Z, np.log(Z), np.sum(p * np.abs(alpha * margin))
    for found, expected in zip(hedge_update(p, margin, alpha), plain, strict=True):
        assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_discrete_stumps_follow_freund_and_schapire(n_classes):
    X, y = noisy_classes(0, n_classes)
    model = AdaBoostHedge(algorithm="discrete", n_estimators=15).fit(X, y)
    target, p = first_weights(y, n_classes)
    score, bound = 0, np.sqrt(n_classes - 1)
    for t, stump in enumerate(model.estimators_):
        h = np.array(stump["votes"])[sides(stump, X)] + 0.5
        assert set(h.flat) <= {0, 1}
        error = np.sum(p * np.abs(h - target))
        least = min(
            sum(
                np.minimum((p * target)[part].sum(0), (p * (1 - target))[part].sum(0)).sum()
                for part in (x <= cut, x > cut)
            )
            for x in X.T
            for cut in x
        )
        beta = error / (1 - error)
        bound *= 2 * np.sqrt(error * (1 - error))
        assert error == pytest.approx(least)
        assert model.estimator_errors_[t] == pytest.approx(error)
        assert model.estimator_weights_[t] == pytest.approx(np.log(1 / beta))
        assert model.training_error_bounds_[t] == pytest.approx(min(bound, 1))
        score += np.log(1 / beta) * (h - 0.5)
        p = p * beta ** (1 - np.abs(h - target))
        p /= p.sum()
    assert t == 14
    assert_allclose(model.decision_function(X), score.squeeze(), atol=1e-12)


def test_a_hypothesis_between_zero_and_one_follows_the_same_rule():
    X, y = noisy_classes(1, 2)
    learner = DecisionTreeRegressor(max_depth=1)
    model = AdaBoostHedge(learner, algorithm="discrete", n_estimators=8).fit(X, y)
    p, errors = np.full(len(y), 1 / len(y)), []
    for _ in range(8):
        h = learner.fit(X, y, sample_weight=p).predict(X)
        errors.append(error := p @ np.abs(h - y))
        p = p * (error / (1 - error)) ** (1 - np.abs(h - y))
        p /= p.sum()
    errors = np.array(errors)
    assert_allclose(model.estimator_errors_, errors)
    assert model.training_error_bound_ == pytest.approx(np.prod(2 * np.sqrt(errors * (1 - errors))))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_line_search_finds_the_closed_form_of_votes_of_one_size(sign):
    p, margin = np.array([[0.8], [0.2]]), sign * np.array([[0.5], [-0.5]])
    h, rule = Hypothesis(None, p, margin, 0.2, has_optimal_votes=False), RULES["real"]
    assert rule.alpha(h, 0.01) == pytest.approx(sign * np.log(0.8 / 0.2), abs=1e-5)
    perfect = h._replace(margin=sign * np.abs(margin))
    assert rule.alpha(perfect, 0.01) == pytest.approx(sign * np.log(1 / 0.01))
    assert rule.alpha(h._replace(margin=0 * margin), 0.01) == 0


@pytest.mark.parametrize("learning_rate", [1.0, 0.4])
def test_discrete_boosting_of_trees_is_the_counterpart(learning_rate):
    X, y = make_classification(300, 6, flip_y=0.1, random_state=0)
    options = {"n_estimators": 12, "learning_rate": learning_rate, "random_state": 0}
    tree = DecisionTreeClassifier(max_depth=1)
    ours = AdaBoostHedge(tree, algorithm="discrete", calibrate=False, **options).fit(X, y)
    theirs = AdaBoostClassifier(tree, **options).fit(X, y)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("n_classes", [2, 5])
def test_confidence_rated_votes_are_smoothed_log_odds(n_classes):
    X, y = noisy_classes(2, n_classes, n_rows=1000)
    model = AdaBoostHedge(n_estimators=150, calibrate=False).fit(X, y)
    target, p = first_weights(y, n_classes)
    smoothing, product = 8 / p.size, np.sqrt(n_classes - 1)
    rounds = model.estimators_, model.estimator_weights_, model.training_error_bounds_
    for stump, weight, bound in zip(*rounds, strict=True):
        side = sides(stump, X)
        in_favour, against = (np.eye(2)[side].T @ (p * part) for part in (target, 1 - target))
        votes = np.log((in_favour + smoothing) / (against + smoothing)) / 2
        assert_allclose(weight * np.array(stump["votes"]), votes, atol=1e-9)
        assert weight == pytest.approx(2 * np.sum(p * np.abs(votes[side])))
        p = p * np.exp(-(2 * target - 1) * votes[side])
        product *= p.sum()
        p /= p.sum()
        assert bound == pytest.approx(min(product, 1))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("learner", [None, GaussianNB(var_smoothing=0.1)], ids=["stumps", "bayes"])
@given(
    seed=st.integers(0, 10**6),
    n_classes=st.sampled_from([2, 3, 6]),
    learning_rate=st.sampled_from([0.1, 1, 1.7, 4]),
)
def test_the_bound_holds_in_every_round(algorithm, learner, seed, n_classes, learning_rate):
    X, y = noisy_classes(seed, n_classes, n_rows=30)
    weight = np.random.default_rng(seed).lognormal(size=30)
    model = AdaBoostHedge(
        learner,
        n_estimators=2 if learner else 30,
        algorithm=algorithm,
        learning_rate=learning_rate,
        calibrate=False,
    ).fit(X, y, weight)
    errors = 1 - np.array(list(model.staged_score(X, y, weight)))
    assert (errors <= model.training_error_bounds_ + 1e-12).all()
    if learning_rate <= 1:
        assert (np.diff(model.training_error_bounds_) <= 1e-12).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("learner", [None, DecisionTreeClassifier(max_depth=1)])
@pytest.mark.parametrize("learning_rate", [15, 50, 1e6])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_large_learning_rate_stays_finite_and_warns(algorithm, learner, learning_rate, n_classes):
    X, y = noisy_classes(0, n_classes, n_rows=300)
    model = AdaBoostHedge(
        learner,
        algorithm=algorithm,
        learning_rate=learning_rate,
        n_estimators=4 if learner else 100,
        random_state=0,
    )
    with pytest.warns(ConvergenceWarning, match="overshoots"):
        model.fit(X, y)
    for values in (model.estimator_weights_, model.estimator_errors_, model.predict_log_proba(X)):
        assert np.isfinite(values).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert 1 - model.score(X, y) <= model.training_error_bound_


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_thousands_of_rounds_keep_the_bound_equal_to_the_loss(algorithm):
    X, y = load_breast_cancer(return_X_y=True)
    model = AdaBoostHedge(algorithm=algorithm, n_estimators=3000, calibrate=False).fit(X, y)
    loss = np.exp(-(2 * y - 1) * model.decision_function(X)).mean()
    assert model.n_iter_ == 3000
    assert model.training_error_bound_ == pytest.approx(loss, rel=1e-6, abs=0)
    assert loss < 1e-20


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_stops_when_a_stump_is_perfect_or_useless(algorithm):
    model = AdaBoostHedge(algorithm=algorithm)
    assert model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).n_iter_ == 1
    assert model.estimators_[0]["threshold"] == 1.5
    parity = [[0, 0], [0, 1], [1, 0], [1, 1]]
    with pytest.warns(ConvergenceWarning, match="no better than chance"):
        assert model.fit(parity, [0, 1, 1, 0]).n_iter_ == 1
    assert_allclose(model.predict_proba(parity), 0.5)
    assert_array_equal(model.feature_importances_, 0)


@pytest.mark.parametrize(("algorithm", "least"), [("real", 0.9), ("discrete", 0.85)])
def test_fifty_stumps_learn_ten_classes(algorithm, least):
    X, y = load_digits(return_X_y=True)
    assert AdaBoostHedge(algorithm=algorithm).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > least
