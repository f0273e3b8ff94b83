import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag, null_space
from sklearn.linear_model import BayesianRidge

from sklearn_ml480 import BayesianLinearRegression
from tests.tables import encode_by_hand, shop_frame

pytestmark = pytest.mark.filterwarnings("error")
shapes = st.sampled_from([(30, 3), (8, 20), (12, 12)])


def linear(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + 1
    return X, X @ rng.normal(size=d) + rng.normal(scale=0.5, size=n)


@given(st.integers(0, 999), shapes, st.booleans())
def test_posterior_and_predictions_equal_the_closed_form(seed, shape, intercept):
    (X, y), d = linear(*shape, seed), shape[1]
    model = BayesianLinearRegression(noise_precision=4, weight_precision=2, fit_intercept=intercept)
    design = np.c_[X, np.ones(len(X))][:, : d + intercept]
    sigma = np.linalg.inv(4 * design.T @ design + 2 * np.diag(np.arange(d + intercept) < d))
    weights = 4 * sigma @ design.T @ y
    new = np.c_[linear(5, d, seed + 1)[0], np.ones(5)][:, : d + intercept]
    mean, std = model.fit(X, y).predict(new[:, :d], return_std=True)
    assert_allclose(model.sigma_, sigma[:d, :d], atol=1e-10)
    assert_allclose(mean, new @ weights)
    assert_allclose(mean, new[:, :d] @ model.coef_ + model.intercept_)
    assert_allclose(std**2, 1 / 4 + np.diag(new @ sigma @ new.T))


@given(st.integers(0, 999), shapes, st.sampled_from([1, 3, 7]))
def test_batches_give_the_one_shot_posterior(seed, shape, size):
    X, y = linear(*shape, seed)
    whole, batched = BayesianLinearRegression().fit(X, y), BayesianLinearRegression()
    for rows in np.split(np.arange(len(X)), range(2, len(X), size)):
        batched.partial_fit(X[rows], y[rows])
    assert_allclose(batched.predict(X + 1, True), whole.predict(X + 1, True), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("fixed", [{}, {"noise_precision": 9.0}, {"weight_precision": 1e-3}])
def test_the_free_precisions_maximise_the_evidence(fixed):
    X, y = linear(40, 5)
    model = BayesianLinearRegression(fit_intercept=False, **fixed).fit(X, y)

    def evidence(noise_precision, weight_precision):
        covariance = np.eye(40) / noise_precision + X @ X.T / weight_precision
        return stats.multivariate_normal(cov=covariance).logpdf(y)

    best = {"noise_precision": model.alpha_, "weight_precision": model.lambda_}
    assert fixed.items() <= best.items()
    assert model.log_evidence_ == pytest.approx(evidence(**best))
    for name in best.keys() - fixed.keys():
        for factor in (0.1, 0.999, 1.001, 10):
            assert evidence(**{**best, name: factor * best[name]}) < evidence(**best)


def test_agrees_with_bayesian_ridge():
    X, y = linear(200, 6)
    ours = BayesianLinearRegression(fit_intercept=False).fit(X, y)
    peer = BayesianRidge(fit_intercept=False, tol=1e-10).fit(X, y)
    assert_allclose([ours.alpha_, ours.lambda_], [peer.alpha_, peer.lambda_], rtol=1e-4)
    assert_allclose(ours.predict(X, True), peer.predict(X, True), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_offsets_and_units_change_nothing(unit):
    X, y = linear(50_000, 3)
    X = np.round(X * 64) / 64
    mean, std = BayesianLinearRegression().fit(X, y).predict(X[:5], True)
    moved = BayesianLinearRegression().fit(X + 1.7e9, y * unit).predict(X[:5] + 1.7e9, True)
    assert_allclose(moved, [mean * unit, std * unit], atol=1e-6 * unit)


@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_target_is_recovered(slope):
    X, _ = linear(20, 2)
    mean, std = BayesianLinearRegression().fit(X, slope * X[:, 0] + 5).predict(X + 1, True)
    assert_allclose(mean, slope * (X[:, 0] + 1) + 5)
    assert std.max() < 1e-4


def test_weights_that_sum_to_one_row_are_refused():
    with pytest.raises(ValueError, match="counting sample_weight as rows"):
        BayesianLinearRegression().fit(*linear(20, 2), sample_weight=np.full(20, 1 / 20))


@pytest.mark.parametrize("units", [(1e-200, 1), (1, 1e-200)])
def test_underflow_is_refused(units):
    X, y = linear(20, 2)
    with pytest.raises(ValueError, match="underflow"):
        BayesianLinearRegression().fit(X * units[0], y * units[1])


@pytest.mark.parametrize("n", [40, 600])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_timestamp_in_nanoseconds_leaves_the_other_slopes_alone(n, copies):
    rng = np.random.default_rng(0)
    X, hours = rng.normal(size=(n, 2)), np.arange(n)
    y = X @ [2, -1] + rng.normal(size=n)
    wide = np.column_stack([X, *[1.7e18 + 3.6e12 * hours] * copies, np.ones(n)])
    model = BayesianLinearRegression().fit(wide, y)
    # In those units the prior on the time's slope is flat, as the intercept's is.
    design = np.c_[X, hours, np.ones(n)]
    sigma = np.linalg.inv(model.alpha_ * design.T @ design + model.lambda_ * np.diag([1, 1, 0, 0]))
    mean, std = model.predict(wide, return_std=True)
    assert_allclose(mean, design @ (model.alpha_ * sigma @ design.T @ y), atol=1e-8)
    assert_allclose(std**2, 1 / model.alpha_ + np.sum(design @ sigma * design, axis=1))
    assert_allclose(model.coef_[:2], np.linalg.lstsq(design, y)[0][:2], rtol=0.15)


def test_a_frame_is_fitted_as_its_encoding():
    X, y = shop_frame()
    ours = BayesianLinearRegression().fit(X, y).predict(X, return_std=True)
    by_hand = BayesianLinearRegression().fit(encode_by_hand(X), y)
    assert_allclose(ours, by_hand.predict(encode_by_hand(X), return_std=True))


def test_a_stream_learns_declared_labels_that_its_first_batch_lacks():
    X, y = shop_frame()
    X = X.astype({"shop": "category"}).assign(age=X["age"].fillna(0))
    first, model = (X["shop"] == "s0").to_numpy(), BayesianLinearRegression()
    model.partial_fit(X[first], y[first]).partial_fit(X[~first], y[~first])
    assert_allclose(model.coef_, BayesianLinearRegression().fit(X, y).coef_)


def test_dask_is_refused_beside_an_encoding():
    da = pytest.importorskip("dask.array")
    X, y = pd.DataFrame({"day": pd.date_range("2024", periods=9)}), np.arange(9.0) ** 2
    with pytest.raises(TypeError, match="plain numbers"):
        BayesianLinearRegression().fit(X, y).score(da.ones((9, 1)), y)


def covariance(rng, size, form):
    """Return a covariance as it is given, and as a matrix."""
    root = rng.normal(size=(size, size + 3))
    given = {"number": 0.7, "vector": rng.uniform(0.1, 3, size), "matrix": root @ root.T}[form]
    return given, given if form == "matrix" else given * np.eye(size)


@given(st.integers(0, 999), shapes, st.booleans(), st.sampled_from(["number", "vector", "matrix"]))
def test_any_prior_and_noise_give_the_closed_form(seed, shape, intercept, form):
    rng, (X, y), (n, d) = np.random.default_rng(seed), linear(*shape, seed), shape
    m, mu = rng.normal(size=d), rng.normal(size=n)
    (prior, S), (noise, C) = covariance(rng, d, form), covariance(rng, n, form)
    model = BayesianLinearRegression(prior_mean=m, prior_covariance=prior, fit_intercept=intercept)
    model.fit(X, y, noise_mean=mu, noise_covariance=noise)

    design = np.c_[X, np.ones(n)][:, : d + intercept]
    precision = np.pad(np.linalg.inv(S), (0, int(intercept)))
    sigma = np.linalg.inv(precision + design.T @ np.linalg.solve(C, design))
    weights = sigma @ (precision[:, :d] @ m + design.T @ np.linalg.solve(C, y - mu))
    new = np.c_[linear(5, d, seed + 1)[0], np.ones(5)][:, : d + intercept]
    mean, std = model.predict(new[:, :d], return_std=True)
    assert_allclose(model.coef_, weights[:d], atol=1e-9)
    assert_allclose(model.sigma_, sigma[:d, :d], atol=1e-9)
    assert_allclose([mean, std**2], [new @ weights, np.diag(new @ sigma @ new.T)], atol=1e-9)

    contrasts = null_space(np.ones((1, n))).T if intercept else np.eye(n)
    marginal = stats.multivariate_normal(cov=contrasts @ (C + X @ S @ X.T) @ contrasts.T)
    assert model.log_evidence_ == pytest.approx(marginal.logpdf(contrasts @ (y - mu - X @ m)))


def test_batches_have_independent_noise():
    rng, (X, y) = np.random.default_rng(0), linear(30, 3)
    blocks = [covariance(rng, 15, "matrix")[0] for _ in range(2)]
    whole = BayesianLinearRegression().fit(X, y, noise_covariance=block_diag(*blocks))
    batched = BayesianLinearRegression().partial_fit(X[:15], y[:15], noise_covariance=blocks[0])
    batched.partial_fit(X[15:], y[15:], noise_covariance=blocks[1])
    assert_allclose(batched.predict(X, True), whole.predict(X, True))
    assert batched.log_evidence_ == pytest.approx(whole.log_evidence_)
    with pytest.raises(ValueError, match="every batch"):
        batched.partial_fit(X, y)
    assert whole.fit(X, y).alpha_ == BayesianLinearRegression().fit(X, y).alpha_


def test_a_prior_is_matched_by_label():
    X, y = linear(10, 3)
    X, S = (
        pd.DataFrame(X, columns=list("abc")),
        covariance(np.random.default_rng(0), 3, "matrix")[0],
    )
    expected = BayesianLinearRegression(prior_mean=[1, 2, 3], prior_covariance=S).fit(X, y)
    labelled = pd.DataFrame(S, X.columns, X.columns).iloc[::-1, [1, 0, 2]]
    model = BayesianLinearRegression(prior_mean={"c": 3, "a": 1, "b": 2}, prior_covariance=labelled)
    assert_allclose(model.fit(X, y).coef_, expected.coef_)


@pytest.mark.parametrize(
    ("parameters", "noise", "message"),
    [
        ({"prior_mean": [0, 1]}, {}, r"prior_mean .* shape \(3,\)"),
        ({"prior_covariance": np.ones((3, 3))}, {}, "prior_covariance .* positive definite"),
        ({"prior_covariance": np.tril(np.ones((3, 3)))}, {}, "symmetric"),
        ({}, {"noise_covariance": np.eye(10, 12)}, r"noise_covariance .* \(10, 10\)"),
        ({}, {"noise_covariance": 0}, "positive definite"),
        ({}, {"noise_mean": np.nan}, "noise_mean contains NaN"),
        ({}, {"noise_covariance": 1, "sample_weight": np.ones(10)}, "not both"),
    ],
)
def test_a_bad_prior_or_noise_is_named(parameters, noise, message):
    with pytest.raises(ValueError, match=message):
        BayesianLinearRegression(**parameters).fit(*linear(10, 3), **noise)
