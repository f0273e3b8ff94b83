"""The automatic count of components, and its baseline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_ml480 import GMMEM
from sklearn_ml480.mixture._starts import find_start
from tests.mixture.covariances import each_type


def blobs(n, k, seed=0):
    return make_blobs(n, 3, centers=k, center_box=(-40, 40), random_state=seed)


@each_type
@pytest.mark.parametrize("k", [1, 3, 9])
def test_auto_finds_the_true_count(kind, k):
    X, _ = blobs(60 * k, k)
    model = GMMEM("auto", covariance_type=kind, random_state=0).fit(X)
    assert model.n_components_ == k == model.bic_path_.argmin() + 1
    assert_allclose(model.bic_path_.min(), model.bic(X), rtol=1e-4)
    assert model.transform(X).shape[1] == len(model.get_feature_names_out()) == k


def test_auto_is_not_fooled_by_components_on_a_few_rows():
    tables = [np.random.default_rng(seed).normal(size=(30, 4)) for seed in range(10)]
    assert [GMMEM("auto", random_state=0).fit(X).n_components_ for X in tables] == [1] * 10


def test_auto_takes_missing_values():
    X, _ = blobs(400, 4)
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    assert GMMEM("auto", random_state=0).fit(X).n_components_ == 4


def test_auto_warns_at_its_limit_and_refuses_normalised_weights():
    X, _ = blobs(300, 5)
    with pytest.warns(ConvergenceWarning, match="max_components=3"):
        assert GMMEM("auto", max_components=3, random_state=0).fit(X).n_components_ == 3
    with pytest.warns(ConvergenceWarning, match="too few rows"):
        GMMEM("auto", random_state=0).fit(X.reshape(30, 30))
    with pytest.raises(ValueError, match="counts of rows"):
        GMMEM("auto").fit(X, sample_weight=np.full(300, 1 / 300))


@pytest.mark.parametrize("n_components", [3, "auto"])
def test_baseline_scores_alike_and_works_inside_a_pipeline(n_components):
    X, y = blobs(300, 3)
    model = GMMEM(n_components, covariance_type="tied", random_state=0)
    assert_allclose(model._baseline().fit(X).score(X), model.fit(X).score(X))
    assert make_pipeline(model._baseline(), LogisticRegression()).fit(X, y).score(X, y) == 1


def test_one_poor_start_does_not_raise_the_count(monkeypatch):
    def find_start_badly_once(em, profile, k, method, *others):
        tried.append(k)
        poor = k == 3 and tried.count(3) == 1
        return find_start(em, profile, k, "random" if poor else method, *others)

    tried = []
    monkeypatch.setattr(
        "sklearn_ml480.mixture.gaussian._selection.find_start", find_start_badly_once
    )
    model = GMMEM("auto", covariance_type="tied", random_state=0).fit(blobs(600, 3)[0])
    assert model.n_components_ == 3 == model.bic_path_.argmin() + 1
    assert tried.count(3) == 2
