"""RankBoost against sums over the listed pairs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.tree import DecisionTreeRegressor

from sklearn_ml480 import RankBoost
from sklearn_ml480.ensemble.gradient._pairs import PairwiseExponential


def queries(seed, n_levels, n_queries):
    rng = np.random.default_rng(seed)
    X, weight = rng.normal(size=(60, 3)).astype(np.float32), rng.uniform(1, 3, 60)
    y = np.argsort(np.argsort(X[:, 0] + rng.normal(size=60))) * n_levels // 60
    qid = rng.integers(n_queries, size=60)
    pairs = np.outer(weight, weight) * (y[:, None] > y) * (qid[:, None] == qid)
    return X, y, weight, qid, pairs / pairs.sum()


@given(
    seed=st.integers(0, 10**6), n_levels=st.sampled_from([2, 4, 60]), n_queries=st.integers(1, 5)
)
def test_loss_score_and_bound_are_those_of_the_listed_pairs(seed, n_levels, n_queries):
    X, y, weight, qid, pairs = queries(seed, n_levels, n_queries)
    model = RankBoost(n_estimators=5).fit(X, y, weight, qid)
    for scores, loss in zip(model.staged_predict(X), model.train_score_, strict=True):
        lead = scores[:, None] - scores
        assert loss == pytest.approx(np.sum(pairs * np.exp(-lead)))
        assert pairs[lead <= 0].sum() <= loss
    assert model.score(X, y, weight, qid) == pytest.approx(np.sum(pairs * (np.sign(lead) + 1) / 2))


@pytest.mark.parametrize(("n_levels", "n_queries"), [(2, 1), (4, 3)])
def test_rounds_follow_the_potentials_of_the_listed_pairs(n_levels, n_queries):
    X, y, weight, qid, pairs = queries(0, n_levels, n_queries)
    scores = np.zeros(len(y))
    stages = list(RankBoost(n_estimators=8).fit(X, y, weight, qid).staged_predict(X))
    assert len(stages) == 8
    for staged in stages:
        D = pairs * np.exp(scores - scores[:, None])
        potential, mass = D.sum(axis=1) - D.sum(axis=0), D.sum(axis=1) + D.sum(axis=0)
        scores += 0.5 * DecisionTreeRegressor(max_depth=1).fit(X, potential / mass, mass).predict(X)
        assert_allclose(staged, scores, atol=1e-9)


def test_bipartite_score_is_the_auc_and_level_with_the_baseline():
    X, y = load_breast_cancer(return_X_y=True)
    y = np.array(["no", "yes"])[y]
    model = RankBoost().fit(X[::2], y[::2])
    auc = model.score(X[1::2], y[1::2])
    assert auc == pytest.approx(get_scorer("roc_auc")(model, X[1::2], y[1::2]))
    assert auc > model._baseline().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) - 0.002


def test_routed_queries_reverse_a_trend_across_them():
    rng = np.random.default_rng(0)
    qid, within = np.repeat(np.arange(20), 10), rng.random(200)
    X, y = np.column_stack([within + qid % 2]), within - 2 * (qid % 2)
    assert RankBoost().fit(X, y).predict([[0.5], [1.5]]).argmax() == 0
    with sklearn.config_context(enable_metadata_routing=True):
        model = RankBoost().set_fit_request(qid=True).set_score_request(qid=True)
        scores = cross_val_score(
            model, X, y, cv=GroupKFold(2), params={"qid": qid, "groups": qid // 10}
        )
    assert scores.min() > 0.9


@pytest.mark.parametrize(
    ("y", "qid", "message"),
    [
        ([1, 1, 1, 1], None, "different y"),
        ([0, 0, 1, 1], list("aabb"), "different y"),
        (["low", "mid", "high", "low"], None, "order is unknown"),
        ([0, 1, 0, 1], [0, 0, 1], "inconsistent"),
        ([0, 1, 0, 1], [0, 0, 1, np.nan], "qid contains NaN"),
        ([0, 1, 0, 1], ["a", "a", None, "b"], "qid has missing"),
        ([0, 1, 0, 1], pd.Series(["a", "a", None, "b"], dtype="string"), "qid has missing"),
        ([0, 1, None, 1], None, "y has missing"),
        (pd.Series(pd.Categorical([0, 1, None, 1], ordered=True)), None, "y contains NaN"),
    ],
)
def test_bad_input_names_its_cause(y, qid, message):
    with pytest.raises(ValueError, match=message):
        RankBoost().fit([[0], [1], [2], [3]], y, qid=qid)


@pytest.mark.parametrize("names", [["low", "high"], ["low", "mid", "high"]])
def test_ordered_categories_keep_their_order(names):
    X, y, *_ = queries(0, len(names), 1)
    labels, model = [names[level] for level in y], RankBoost(n_estimators=3)
    expected, score = model.fit(X, y).predict(X), model.score(X, y)
    ordered = pd.Categorical(labels, names, ordered=True)
    columns = pd.Series(ordered), pl.Series(labels, dtype=pl.Enum(names))
    for target in (ordered, *columns, *(column.to_frame() for column in columns)):
        assert_allclose(model.fit(X, target).predict(X), expected)
        assert model.score(X, target) == score


def test_unordered_categories_rank_as_text_does():
    X, labels = [[0], [1], [2], [3]], ["b", "b", "a", "a"]
    for target in (pd.Series(labels, dtype="category"), pl.Series(labels, dtype=pl.Categorical)):
        assert RankBoost(n_estimators=1).fit(X, target).score(X, [1, 1, 0, 0]) == 1


def test_long_nullable_query_numbers_stay_apart():
    X, y = [[0], [1], [2], [3]], [2, 3, 0, 1]
    qid = pd.Series(2**60 + np.array([0, 0, 1, 1]), dtype="Int64")
    model = RankBoost(n_estimators=5).fit(X, [0, 1, 2, 3])
    assert model.score(X, y, qid=qid) == 1


def test_rows_without_a_pair_cannot_be_scored():
    with pytest.raises(ValueError, match="no ranking to score"):
        RankBoost(n_estimators=1).fit([[0], [1]], [0, 1]).score([[0], [1]], [1, 1])


@pytest.mark.parametrize("spread", [1, 1000])
def test_scores_may_differ_by_any_amount_between_queries(spread):
    X, y, weight, qid, pairs = queries(0, 4, 3)
    loss, scores = PairwiseExponential(np.column_stack([qid, y]), weight), X[:, 0].astype(float)
    weights = pairs * np.exp(scores - scores[:, None])
    assert loss.evaluate((scores + spread * qid)[None]) == pytest.approx(weights.sum())
    assert_allclose(loss.negative_gradient[0], weights.sum(axis=1) - weights.sum(axis=0))
