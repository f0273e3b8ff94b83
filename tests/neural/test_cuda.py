import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, make_friedman1

from sklearn_ml480 import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.gpu
X, Y = load_digits(return_X_y=True)


def test_every_option_trains_repeatably_and_saves_no_tensor():
    options = {
        "batch_norm": True,
        "dropout": 0.1,
        "weight_dropout": 0.05,
        "alpha": 1e-3,
        "l1_alpha": 1e-4,
        "clip_norm": 1.0,
        "early_stopping": True,
        "n_snapshots": 3,
        "max_iter": 12,
    }
    state = torch.cuda.get_rng_state()
    first, second = (
        MLPClassifier(device="cuda", random_state=0, **options).fit(X[::2], Y[::2])
        for _ in range(2)
    )
    assert first.score(X[1::2], Y[1::2]) > 0.93
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert b"torch" not in pickle.dumps(first)
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_partial_fit_moves_between_devices():
    X, y = make_friedman1(2000, random_state=0)
    model = MLPRegressor(batch_size=64, random_state=0)
    for device in ["cuda", "cpu", "cuda:0", "auto"]:
        model.set_params(device=device).partial_fit(X, y)
    assert model.score(X, y) > 0.7


def test_wide_sparse_rows():
    wide = sparse.hstack([X, sparse.csr_array((len(X), 2000))], format="csr")
    model = MLPClassifier((32,), max_iter=15, device="cuda", random_state=0).fit(wide, Y)
    assert np.mean(model.predict(wide) == Y) > 0.9
