"""Every answer follows the attributes, whoever set them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import config_context
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

from sklearn_ml480 import GMMEM
from tests.mixture.covariances import each_type
from tests.mixture.tables import customers

X = load_iris().data
MATRICES = ["covariances_", "precisions_", "precisions_cholesky_"]


def assigned(model, source, matrices=("covariances_",)):
    for name in ["weights_", "means_", *matrices]:
        setattr(model, name, getattr(source, name).tolist())
    return model


@each_type
@pytest.mark.parametrize("matrices", [*zip(MATRICES), MATRICES])
@pytest.mark.parametrize("was_fitted", [False, True])
def test_assigned_parameters_give_scikit_learns_answers(kind, matrices, was_fitted):
    theirs = GaussianMixture(3, covariance_type=kind, reg_covar=0.5, random_state=0).fit(X)
    ours = GMMEM(3, covariance_type=kind, random_state=0)
    ours = assigned(ours.fit(X) if was_fitted else ours, theirs, matrices)
    for model in (pickle.loads(pickle.dumps(ours)), ours):
        assert_allclose(model.bic(X), theirs.bic(X))
        assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-12)


def test_draws_conditionals_and_imputations_follow_a_new_model():
    def model():
        new = GMMEM()
        new.weights_, new.means_, new.covariances_ = [1], [[1, 2]], [[[4, 1], [1, 1]]]
        return new

    assert_allclose(np.cov(model().sample(50_000, 0)[0].T), [[4, 1], [1, 1]], rtol=0.05)
    assert_allclose(model().condition(1, 3).covariances_, [[[3]]])
    assert_allclose(model().impute([[np.nan, 3]]), [[2, 3]])


def test_a_covariance_edited_in_place_beside_categories_is_used():
    frame = customers()[0]
    model = GMMEM().fit(frame)
    model.covariances_ *= 100
    assert_allclose(model.sample(20_000, 0)[0]["a"].std(), 10 * frame["a"].std(), rtol=0.03)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_fit_continues_from_assigned_parameters(method):
    theirs = GaussianMixture(3, tol=1e-9, random_state=1).fit(X)
    ours = assigned(GMMEM(3, reg_covar=1e-6, warm_start=True), theirs)
    assert_allclose(getattr(ours, method)(X).means_, theirs.means_, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"covariances_": [-np.eye(4)]}, "positive definite"),
        ({"covariances_": [np.tri(4)]}, "symmetric"),
        ({"covariances_": np.eye(4)}, "covariances_ has"),
        ({"covariances_": [np.eye(4)], "precisions_": [2 * np.eye(4)]}, "contradict"),
        ({"means_": [[np.nan] * 4]}, "finite"),
        ({"weights_": [-1]}, "non-negative"),
    ],
)
def test_impossible_parameters_are_named(changes, message):
    model = GMMEM().fit(X)
    vars(model).update(changes)
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_half_a_model_is_not_fitted():
    with pytest.raises(NotFittedError, match="covariances_"):
        assigned(GMMEM(), GaussianMixture().fit(X), ()).predict(X)


def test_verbose_interval_spaces_the_lines(capsys):
    GMMEM(3, init_params="random", verbose=True, verbose_interval=3, random_state=0).fit(X)
    lines = capsys.readouterr().err
    assert [f"Iteration {i}:" in lines for i in range(2, 7)] == [False, True, False, False, True]


def test_tensors_are_read_under_array_api_dispatch():
    torch = pytest.importorskip("torch")
    expected = GMMEM(3, means_init=X[::50]).fit(X).score(X)
    with config_context(array_api_dispatch=True):
        tensor = torch.tensor(X)
        assert GMMEM(3, means_init=tensor[::50]).fit(tensor).score(tensor) == expected


def test_weights_are_read_as_proportions():
    model = GMMEM(3, random_state=0).fit(X)
    model.weights_[1:] = 0
    expected = stats.multivariate_normal(model.means_[0], model.covariances_[0]).logpdf(X)
    assert_allclose(model.score_samples(X), expected)


def test_edited_label_probabilities_are_read_as_proportions_and_checked():
    frame = pd.DataFrame({"city": ["Lima", "Oslo", "Rome"] * 10})
    model = GMMEM().fit(frame)
    model.category_probabilities_[0] = [[1, 3, 0]]
    assert_allclose(np.exp(model.score_samples(frame[:3])), [0.25, 0.75, 0], atol=1e-12)
    assert set(model.sample(200, 0)[0]["city"]) == {"Lima", "Oslo"}
    for wrong in [[1, 3]], [[0, 0, 0]], [[-1, 1, 1]], [[np.nan, 1, 1]]:
        model.category_probabilities_[0] = wrong
        with pytest.raises(ValueError, match="category_probabilities_"):
            model.predict(frame)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_every_attribute_of_a_float32_model_can_be_copied(kind):
    rows = scale(load_breast_cancer().data).astype(np.float32)
    theirs = GaussianMixture(3, covariance_type=kind, random_state=0).fit(rows)
    ours = assigned(GMMEM(3, covariance_type=kind), theirs, MATRICES)
    assert len(ours.get_feature_names_out()) == 3
    assert_allclose(ours.score(rows), theirs.score(rows), atol=1e-3)
