"""What earlier releases stored still opens, whole."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_ml480 import PrivacyBudget
from tests.discovery import ESTIMATORS, SAMPLES, assert_same_outputs, outputs
from tests.saved.make import FOLDER


def stored(pattern):
    paths = sorted(Path(__file__).parent.glob(f"format_*/{pattern}"))
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}"
    )


def test_the_current_format_has_every_estimator_and_a_ledger():
    assert sorted(path.stem for path in FOLDER.glob("*.pickle")) == ESTIMATORS
    assert (FOLDER / "ledger.sqlite").exists()


@stored("*.pickle")
def test_a_saved_model_says_what_it_said(path):
    model = pickle.loads(path.read_bytes())
    expected = dict(np.load(path.with_suffix(".npz")))
    data = (expected.pop("X"), expected.pop("y")) if "X" in expected else SAMPLES[path.stem]()
    actual = outputs(model, *data)
    assert_same_outputs({name: actual[name] for name in expected}, expected, 1e-6)
    clone(model)  # fails if a parameter added since has no value


@stored("ledger.sqlite")
def test_a_saved_ledger_remembers_what_was_spent(path, tmp_path):
    budget = PrivacyBudget(1, path=shutil.copy(path, tmp_path))
    assert (budget.spent, budget.remaining) == (0.3, 0.7)
