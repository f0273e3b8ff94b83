"""Attacks and certificates on raw frames move the numbers that are present, and nothing else."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import LinearClassifier, MLPClassifier, RobustClassifier
from sklearn_ml480._torch.models import as_module
from sklearn_ml480.robust import (
    certify,
    fgsm,
    lipschitz_bound,
    minimal_linear_attack,
    pgd,
    robust_accuracy,
)
from tests.test_frames import raw_frame

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, y = raw_frame()
X.index += 1000
NUMBERS = ["amount", "score"]
MODELS = {
    "linear": LinearClassifier(),
    "network": MLPClassifier((16,), max_iter=40, random_state=0),
    "robust": RobustClassifier((16,), max_iter=40, random_state=0),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param].fit(X, y)


def shifted(move):
    return X.assign(amount=X["amount"] + move[0], score=X["score"] + move[1])


def holds_on_a_grid(model, radius, norm):
    """With two columns to move, the ball can be searched."""
    steps = np.linspace(-radius, radius, 9)
    moves = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    moves = moves[np.linalg.norm(moves, norm, axis=1) <= radius]
    return np.all([model.predict(shifted(move)) == y for move in moves], axis=0)


def test_the_module_is_the_model(model):
    coded = model._read_query(X)
    logits = as_module(model, coded)(torch.tensor(coded))
    assert_allclose(logits.softmax(dim=1), model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("attack", [fgsm, pgd])
def test_only_the_numbers_that_are_present_move(model, attack):
    moved = attack(model, X, y, radius=0.5, bounds=(-9, 12))
    pd.testing.assert_frame_equal(moved.drop(columns=NUMBERS), X.drop(columns=NUMBERS))
    assert moved.isna().equals(X.isna())
    assert 0.49 < (moved[NUMBERS] - X[NUMBERS]).abs().max().max() <= 0.5
    assert model.score(moved, y) < model.score(X, y)


def test_polars_goes_in_and_comes_out(model):
    table = pl.from_pandas(X)
    moved = fgsm(model, table, radius={"amount": 0.5, "score": 0.1})
    expected = fgsm(model, X, radius=pd.Series({"score": 0.1, "amount": 0.5}))
    assert moved.equals(pl.from_pandas(expected))


@pytest.mark.parametrize("norm", [2, np.inf])
def test_certificates_and_attacks_enclose_a_search_of_the_ball(model, norm):
    holds, threat = holds_on_a_grid(model, 0.4, norm), {"radius": 0.4, "norm": norm}
    proved = certify(model, X, y, **threat)
    assert not (proved & ~holds).any()
    assert not (certify(model, X, y, method="interval", **threat) & ~proved).any()
    assert holds.mean() - 0.1 < proved.mean() <= robust_accuracy(model, X, y, **threat)
    assert robust_accuracy(model, X, y, **threat) <= holds.mean() + 0.01


def test_the_lipschitz_bound_is_over_the_numbers():
    model = LinearClassifier().fit(X, y == 0)
    weights = pd.Series(model.coef_[0], model.encoded_feature_names_)[[*NUMBERS, "member"]]
    assert lipschitz_bound(model) == pytest.approx(np.linalg.norm(weights))


def test_the_least_move_is_the_score_over_the_weights_that_are_present():
    model = LinearClassifier().fit(X, y == 0)
    weights = pd.Series(model.coef_[0], model.encoded_feature_names_)[NUMBERS]
    moved = minimal_linear_attack(model, X)
    assert (model.predict(moved) != model.predict(X)).all()
    expected = np.abs(model.decision_function(X)) / np.sqrt(
        X[NUMBERS].notna().astype(float) @ weights**2
    )
    assert_allclose(np.sqrt(((moved[NUMBERS] - X[NUMBERS]) ** 2).sum(axis=1)), expected, rtol=1e-6)


def test_a_gap_stays_in_a_model_that_saw_none():
    rows = X[NUMBERS].to_numpy()
    model = LinearClassifier().fit(np.nan_to_num(rows), y)
    for moved in pgd(model, rows, radius=1), minimal_linear_attack(model, rows):
        assert_array_equal(np.isnan(moved), np.isnan(rows))
    holds = model.predict(pgd(model, rows, radius=0.3)) == model.predict(rows)
    assert_array_equal(certify(model, rows, radius=0.3), holds)


def test_what_cannot_move_is_refused_by_name(model):
    with pytest.raises(ValueError, match="column 'city', which cannot move"):
        pgd(model, X, radius=dict.fromkeys(X, 1.0))
    with pytest.raises(ValueError, match="no column of them"):
        certify(LinearClassifier().fit(X[["city"]], y), X[["city"]], radius=1)
    codes = np.c_[X["amount"], y]
    piped = make_pipeline(StandardScaler(), LinearClassifier(categorical_features=[1]))
    with pytest.raises(TypeError, match="LinearClassifier reads categories"):
        fgsm(piped.fit(codes, y), codes, radius=1)
