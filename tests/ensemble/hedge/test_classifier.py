import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_circles, make_classification
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_ml480 import KNN, HedgeClassifier, LinearClassifier
from tests.tables import shop_frame, with_identifier


@pytest.mark.parametrize("loss", ["zero_one", "brier"])
@pytest.mark.parametrize("shape", ["rings", "linear"])
def test_the_vote_tracks_the_best_member(shape, loss):
    if shape == "rings":
        X, y = make_circles(2000, noise=0.15, factor=0.5, random_state=0)
    else:
        X = np.random.default_rng(0).normal(size=(2000, 12))
        y = X.sum(axis=1) > 0
    members = [
        ("linear", RidgeClassifier()),
        ("memoriser", DecisionTreeClassifier()),
        ("guess", DummyClassifier()),
    ]
    model = HedgeClassifier(members, loss=loss, random_state=0).fit(X[:400], y[:400])
    scores = [member.score(X[400:], y[400:]) for member in model.estimators_]
    assert model.weights_.argmax() == np.argmax(scores) == (shape == "rings")
    assert model.score(X[400:], y[400:]) >= max(scores) - 0.005


def test_the_losses_are_those_of_cross_validation():
    (X, y), groups, cv = load_iris(return_X_y=True), np.arange(150) % 7, GroupKFold(3)
    members = [("bayes", GaussianNB()), ("guess", DummyClassifier())]
    model = HedgeClassifier(members, loss="brier", beta=0.99, cv=cv).fit(X, y, groups)
    held_out = [
        cross_val_predict(member, X, y, groups=groups, cv=cv, method="predict_proba")
        for _, member in members
    ]
    losses = np.square(held_out - np.eye(3)[y]).sum(axis=(1, 2)) / 2
    assert_allclose(model.hedge_.expert_losses_, losses)
    assert_allclose(model.weights_, 0.99**losses / (0.99**losses).sum())


@pytest.mark.parametrize(
    ("n_common", "n_rare", "settings", "n_folds"),
    [
        (4000, 3000, {}, 2),
        (6500, 500, {}, 5),
        (4000, 3000, {"cv": 5}, 5),
        (4000, 3000, {"beta": 0.999}, 5),
    ],
)
def test_the_default_folds_end_once_enough_rows_are_held_out(n_common, n_rare, settings, n_folds):
    y = np.repeat([0, 1], [n_common, n_rare])
    model = HedgeClassifier([("guess", DummyClassifier())], **settings)
    model.fit(np.arange(len(y))[:, None], y)
    assert model.hedge_.expert_losses_[0] == n_rare * n_folds / 5


def test_the_default_members_fit_fewer_rows_than_five_neighbours():
    X, y = [[0], [1], [10], [11]], [0, 0, 1, 1]
    assert_array_equal(HedgeClassifier(random_state=0).fit(X, y).predict(X), y)


def test_a_stream_is_scored_before_it_is_learnt():
    X, y = make_classification(300, random_state=0)
    frozen = FrozenEstimator(GaussianNB().fit(X[:20], y[:20]))
    model = HedgeClassifier([("fixed", frozen), ("learner", GaussianNB())])
    alone, mistakes = GaussianNB(), 0
    for i, rows in enumerate(np.split(np.arange(300), 6)):
        mistakes += (alone.predict(X[rows]) != y[rows]).sum() if i else 0
        alone.partial_fit(X[rows], y[rows], classes=[0, 1])
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    expected = [(frozen.predict(X[50:]) != y[50:]).sum(), mistakes]
    assert_array_equal(model.hedge_.expert_losses_, expected)
    assert frozen.class_count_.sum() == 20
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="label 7, which is not among"):
        model.partial_fit(X[:2], [0, 7])
    assert pickle.dumps(model) == before
    assert not hasattr(HedgeClassifier(), "partial_fit")


@pytest.mark.parametrize("loss", ["zero_one", "brier"])
def test_a_member_that_cannot_answer_yet_pays_in_full_and_goes_on_learning(loss):
    X, y = load_iris(return_X_y=True)
    rows = np.arange(50).repeat(3) + [0, 50, 100] * 50
    model = HedgeClassifier([("bayes", GaussianNB())], loss=loss)
    for row in rows[:2]:  # one row has no variance
        model.partial_fit(X[[row]], y[[row]], classes=[0, 1, 2])
    assert model.hedge_.total_loss_ == 1
    assert model.partial_fit(X[rows[2:]], y[rows[2:]]).score(X, y) > 0.9


def test_a_cv_that_is_used_up_is_named():
    with pytest.raises(ValueError, match="no folds"):
        HedgeClassifier(cv=iter([])).fit(*load_iris(return_X_y=True))


def test_members_are_tuned_by_name_and_get_text_columns():
    frame = pd.DataFrame({"colour": ["red", "blue"] * 15, "day": pd.Timestamp(0), "size": 1.0})
    encode = make_column_transformer((OneHotEncoder(), ["colour"]))
    members = [("text", make_pipeline(encode, LogisticRegression())), ("guess", DummyClassifier())]
    grid = {"text__logisticregression__C": [3.0]}
    search = GridSearchCV(HedgeClassifier(members, cv=2), grid, cv=2).fit(frame, frame.colour)
    assert search.best_score_ == 1
    assert search.best_estimator_.named_estimators_.text[-1].C == 3


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([], "pairs"),
        ([GaussianNB()], "pairs"),
        ([("a", "drop"), ("b", GaussianNB())], "pairs"),
        ([("a", Ridge())], "not a classifier"),
        ([("a", GaussianNB()), ("a", GaussianNB())], "not unique"),
        ([("a", SVC(kernel="precomputed"))], "precomputed"),
        (
            [("a", FrozenEstimator(GaussianNB().fit(np.eye(4), [0, 1, 2, 9])))],
            "label 9, which is not among",
        ),
    ],
)
def test_bad_members_are_named(members, message):
    with pytest.raises(ValueError, match=message):
        HedgeClassifier(members).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("n_shops", [5, 70], ids=["dense", "sparse"])
def test_the_default_members_share_one_reading_of_a_frame(n_shops):
    X, y = shop_frame(600, n_shops)
    with pytest.warns(UserWarning, match="HedgeClassifier ignores") as caught:
        model = HedgeClassifier(cv=2, random_state=0).fit(with_identifier(X), y > 0)
    X, y = shop_frame(300, n_shops, seed=1)
    assert len(caught) == 1
    assert model.score(with_identifier(X), y > 0) > 0.82


def test_members_that_read_frames_store_no_identifier():
    X, y = shop_frame()
    members = [("linear", LinearClassifier()), ("near", KNN(5))]
    with pytest.warns(UserWarning, match="identifier"):
        model = HedgeClassifier(members, cv=2).fit(with_identifier(X), y > 0)
    assert model.score(with_identifier(X), y > 0) > 0.85
    assert b"example.org" not in pickle.dumps(model)
