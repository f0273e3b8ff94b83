"""The automatic component count, partial_fit, and the baseline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_ml480 import GMMEM

each_type = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])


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
        assert GMMEM("auto", max_components=3).fit(X).n_components_ == 3
    with pytest.warns(ConvergenceWarning, match="too few rows"):
        GMMEM("auto").fit(X.reshape(30, 30))
    with pytest.raises(ValueError, match="counts of rows"):
        GMMEM("auto").fit(X, sample_weight=np.full(300, 1 / 300))


@each_type
@pytest.mark.parametrize("reg_covar", ["auto", 0.5])
def test_uneven_batches_add_up_to_the_batch_fit_at_decay_one(kind, reg_covar):
    X = 1.7e9 + blobs(300, 2)[0]
    weight = np.random.default_rng(0).uniform(1, 3, 300)
    model = GMMEM(covariance_type=kind, reg_covar=reg_covar, learning_decay=1.0)
    whole = clone(model).fit(X, sample_weight=weight)
    for rows in np.split(np.arange(300), [40, 41, 200]):
        model.partial_fit(X[rows], sample_weight=weight[rows])
    assert_allclose(model.covariances_, whole.covariances_, rtol=1e-6)
    assert_allclose(model.n_samples_seen_, weight.sum())


@each_type
def test_a_stream_with_missing_values_nears_the_batch_likelihood(kind):
    X, _ = make_blobs(12_000, 3, centers=3, cluster_std=2.0, random_state=1)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    model = GMMEM(3, covariance_type=kind, random_state=0)
    best = clone(model).fit(X).score(X)
    assert model.partial_fit(X[:60]).score(X) < best - 0.03
    for batch in np.array_split(X[60:], 60):
        model.partial_fit(batch)
    assert model.score(X) > best - 0.01


def test_a_batch_from_one_cluster_leaves_the_others_in_place():
    X, labels = blobs(300, 3)
    model = GMMEM(3, random_state=0).fit(X)
    others = np.arange(3) != model.predict(X[labels == 0])[0]
    before = model.means_[others], model.covariances_[others]
    model.partial_fit(X[labels == 0])
    assert_allclose(model.means_[others], before[0])
    assert_allclose(model.covariances_[others], before[1])


@pytest.mark.parametrize("n_components", [3, "auto"])
def test_baseline_scores_alike_and_works_inside_a_pipeline(n_components):
    X, y = blobs(300, 3)
    model = GMMEM(n_components, covariance_type="tied", random_state=0)
    assert_allclose(model._baseline().fit(X).score(X), model.fit(X).score(X))
    assert make_pipeline(model._baseline(), LogisticRegression()).fit(X, y).score(X, y) == 1
