"""Bags and forests on raw frames."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from sklearn_ml480 import (
    BaggingRegressor,
    KNNRegressor,
    LinearRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn_ml480.ensemble.bagging._categories import draw_effects
from tests.tables import shop_frame, with_identifier


def test_the_draws_are_distributed_as_the_true_effects():
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=4000), rng.integers(4000, size=12_000)
    response = effects[codes] + rng.normal(0, 2, len(codes))
    drawn = draw_effects(codes, 4000, response, np.ones(len(codes)), rng)
    assert_allclose(np.cov(drawn[codes], response), np.cov(effects[codes], response), atol=0.15)


def test_one_split_finds_a_set_of_labels():
    X = shop_frame(n_shops=20)[0][["shop"]]
    y = X["shop"].str[1:].astype(int) % 2
    forest = RandomForestClassifier(5, max_depth=1, random_state=0).fit(X, y)
    assert forest.score(X, y) == 1
    assert all(len(set(zip(leaves, y, strict=True))) == 2 for leaves in forest.apply(X).T)


def test_many_labels_of_noise_mislead_neither_the_trees_nor_the_out_of_bag_score():
    X, y = shop_frame(2000)
    noise = pd.Categorical(np.random.default_rng(1).integers(500, size=2000))
    forest, scores = RandomForestRegressor(25, oob_score=True, random_state=0), []
    for table in X, X.assign(noise=noise):
        scores.append(forest.fit(table[:1000], y[:1000]).score(table[1000:], y[1000:]))
    assert_allclose([scores[1], forest.oob_score_], scores[0], atol=0.03)
    assert forest.feature_importances_.argmin() == 3


def test_a_vote_depends_on_neither_the_batch_nor_the_threads():
    X, y = shop_frame()
    forest = RandomForestRegressor(7, random_state=0).fit(X, y)
    expected = forest.predict(X)
    assert forest.predict(X[:1]) == expected[0]
    assert (forest.predict(pd.concat([X] * 300))[:300] == expected).all()
    assert (forest.set_params(n_jobs=2).predict(X) == expected).all()


def test_only_an_ordered_category_can_be_monotonic():
    X, y = shop_frame()
    RandomForestRegressor(2, monotonic_cst=[0, 0, 1]).fit(X.dropna(), y[X["age"].notna()])
    with pytest.raises(ValueError, match="'shop', which has no order"):
        RandomForestRegressor(2, monotonic_cst=[0, 1, 0]).fit(X, y)


@pytest.mark.parametrize(
    "member", [LinearRegressor(), KNNRegressor(5), make_pipeline(LinearRegressor())], ids=repr
)
def test_members_that_read_frames_store_no_identifier(member):
    X, y = shop_frame()
    with pytest.warns(UserWarning, match="identifier"):
        bag = BaggingRegressor(member, 3, random_state=0).fit(with_identifier(X), y)
    assert b"example.org" not in pickle.dumps(bag)
    assert bag.score(with_identifier(X), y) > 0.8


def test_a_users_member_decides_what_the_bag_takes():
    assert get_tags(BaggingRegressor(LinearRegressor())).input_tags.string
    assert not get_tags(BaggingRegressor(Ridge())).input_tags.string
    with pytest.raises(ValueError, match="categorical_features would be ignored"):
        BaggingRegressor(Ridge(), categorical_features=[0]).fit([[0], [1]], [0, 1])


@pytest.mark.filterwarnings("ignore:.*identifier")
@pytest.mark.parametrize("member", [None, LinearRegressor()], ids=repr)
def test_no_member_draws_only_identifiers_and_empty_columns(member):
    X, y = shop_frame()
    X = with_identifier(X).assign(empty=np.nan)
    bag = BaggingRegressor(member, 12, max_features=1, random_state=0).fit(X, y)
    assert set(X.columns[np.concatenate(bag.estimators_features_)]) <= set(shop_frame()[0])
    numbers = np.column_stack([np.full(len(y), np.nan), y])
    assert all(bag.fit(numbers, y).estimators_features_)
