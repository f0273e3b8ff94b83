"""MixtureOfExperts against least squares, a naive likelihood and known pieces."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from sklearn_ml480 import MixtureOfExperts
from sklearn_ml480.mixture._rows import ArrayRows
from sklearn_ml480.mixture.experts._em import _gate_derivatives

SLOPES, LEVELS, NOISE = np.array([-3, 0.5, 2]), np.array([-4, 1, -1]), np.array([0.05, 0.1, 0.2])


def three_pieces(n=900, d=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, size=(n, d))
    piece = np.digitize(X[:, 0], [-1, 1])
    return X, rng.normal(SLOPES[piece] * X[:, 0] + LEVELS[piece], NOISE[piece]), piece


@pytest.mark.parametrize("d", [1, 3, 8])
@pytest.mark.parametrize("seed", range(4))
def test_recovers_piecewise_linear_data(d, seed):
    X, y, piece = three_pieces(d=d, seed=seed)
    model = MixtureOfExperts(3, random_state=seed).fit(X, y)
    order = model.coef_[:, 0].argsort()
    assert_allclose(model.coef_[order], np.outer(SLOPES, np.eye(d)[0]), atol=0.07)
    assert_allclose(model.intercept_[order], LEVELS, atol=0.15)
    assert_allclose(model.noise_variances_[order] ** 0.5, NOISE, rtol=0.15)
    assert np.mean(model.predict_gate(X)[:, order].argmax(axis=1) == piece) > 0.98


def test_one_expert_is_least_squares():
    X, y, _ = three_pieces(d=3)
    ours, theirs = MixtureOfExperts(1, alpha=0).fit(X, y), LinearRegression().fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    assert_allclose(ours.noise_variances_, np.var(y - theirs.predict(X)))


def test_stops_at_a_maximum_of_the_penalised_likelihood():
    X, y, _ = three_pieces(300, 2)
    X, y = stats.zscore(X), stats.zscore(y + np.random.default_rng(1).normal(0, 0.3, 300))
    model = MixtureOfExperts(3, gate_alpha=0.5, tol=1e-13, max_iter=2000, random_state=0).fit(X, y)
    design = np.column_stack([np.ones(len(X)), X])

    def objective(flat):
        gate, lines, log_sd = np.split(flat.reshape(3, -1), [3, 6], axis=1)
        joint = log_softmax(design @ gate.T, axis=1)
        joint += stats.norm.logpdf(y[:, None], design @ lines.T, np.exp(log_sd.T))
        penalty = np.sum(lines[:, 1:] ** 2) / 2 + 0.5 * np.sum(gate**2) / 2
        return (logsumexp(joint, axis=1).sum() - penalty) / len(X)

    parts = [model.gate_intercept_, model.gate_coef_, model.intercept_, model.coef_]
    found = np.column_stack([*parts, np.log(model.noise_variances_) / 2]).ravel()
    assert_allclose(objective(found), model.lower_bounds_[-1], atol=1e-10)
    assert_allclose(optimize.approx_fprime(found, objective), 0, atol=1e-5)


@pytest.mark.parametrize("d", [2, 8])
def test_the_gates_curvature_is_that_of_softmax_regression(d):
    rng = np.random.default_rng(0)
    table, gate, weight = rng.normal(size=(50, d + 1)), rng.normal(size=(3, d + 1)), rng.random(50)
    design = np.column_stack([np.ones(50), table[:, :-1]])
    g = softmax(design @ gate.T, axis=1)
    blocks = g[:, :, None] * (np.eye(3) - g[:, None])
    expected = np.einsum("n,nab,ni,nj->aibj", weight / weight.sum(), blocks, design, design)
    hessian = _gate_derivatives(gate, ArrayRows(table, np.arange(50), weight, 1))[2]
    assert_allclose(hessian, expected.reshape(hessian.shape), atol=1e-12)


@settings(max_examples=25)
@given(st.integers(5, 80), st.integers(1, 8), st.integers(1, 5), st.booleans(), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_objective_never_falls(n, d, k, rounded, seed):
    X, y, _ = three_pieces(n, d, seed)
    model = MixtureOfExperts(k, tol=0, max_iter=12, random_state=seed)
    assert np.diff(model.fit(X, y.round() if rounded else y).lower_bounds_).min() > -1e-7


def test_density_moments_and_draws_agree_where_the_target_has_two_values():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, size=(600, 1))
    y = rng.normal(rng.choice([-2, 2], 600) * X[:, 0], 0.2)
    model = MixtureOfExperts(2, random_state=0).fit(X, y)
    grid, step = np.linspace(-8, 8, 4001, retstep=True)
    mass = np.exp(model.log_density(np.full((len(grid), 1), 1.5), grid)) * step
    mean, std = model.predict([[1.5]], return_std=True)
    assert_allclose([mass.sum(), mass @ grid], [1, mean[0]])
    assert_allclose([mass @ (grid - mean) ** 2], std**2)
    draws = model.sample_y([[1.5]], 50_000, random_state=0)
    assert_allclose(np.abs(draws).mean(), 3, atol=0.03)
    assert stats.kstest(draws[0], lambda v: np.interp(v, grid, mass.cumsum())).pvalue > 1e-6
    assert_array_equal(draws, model.sample_y([[1.5]], 50_000, random_state=0))
    assert not np.array_equal(model.sample_y(X), model.sample_y(X))


def test_units_and_offsets_change_nothing():
    X, y, _ = three_pieces(300, 2)
    moved = X * [1, 1e-9] + [1.7e9, 0]
    plain = MixtureOfExperts(3, random_state=0).fit(X, y)
    model = MixtureOfExperts(3, random_state=0).fit(moved, 1e6 * y + 1e12)
    assert_allclose((model.predict(moved) - 1e12) / 1e6, plain.predict(X), atol=1e-3)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("slope", [0, 2])
def test_noiseless_targets_on_collinear_columns_are_reproduced(alpha, slope):
    x = np.linspace(-1, 1, 60)
    X = np.outer(x, [1, 3e6, 0])
    model = MixtureOfExperts(3, alpha=alpha, random_state=0).fit(X, 5 + slope * x)
    assert_allclose(model.predict(X), 5 + slope * x, atol=1e-4)


def test_bad_input_and_short_fits_say_so():
    X, y, _ = three_pieces(100)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        MixtureOfExperts(max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match="at least as many rows"):
        MixtureOfExperts(101).fit(X, y)
    with pytest.raises(ValueError, match="fewer columns"):
        MixtureOfExperts(5).fit(np.eye(10, 2000), y[:10])


@pytest.mark.parametrize("gap", [None, "nan", "inf"])
def test_a_missing_target_is_refused_however_it_is_held(gap):
    X, y, _ = three_pieces(100)
    for method in (MixtureOfExperts().fit, MixtureOfExperts(1).fit(X, y).log_density):
        with pytest.raises(ValueError, match="Input y contains"):
            method(X, [gap, *y[1:]])


def test_a_column_that_varies_only_by_rounding_is_constant():
    X, y, _ = three_pieces(100)
    model = MixtureOfExperts(random_state=0)
    model.fit(np.column_stack([X, np.resize([0.3, 0.1 + 0.2], 100)]), y)
    assert_array_equal([model.coef_[:, 1], model.gate_coef_[:, 1]], 0)


def test_no_grade_has_a_probability_above_one():
    X = np.random.default_rng(0).normal(size=(600, 1))
    grades = np.digitize(X[:, 0], [0, 1]).astype(float)
    model = MixtureOfExperts(3, random_state=0).fit(X, grades)
    assert model.score(X, grades) > 0.9
    assert model.log_density(X, grades).max() < 1e-9
