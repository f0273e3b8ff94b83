"""What makes each flow a density, checked through the estimator and in the user's units."""

import functools
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.model_selection import KFold

from sklearn_ml480 import FlowDensity
from sklearn_ml480.flows._network import ARCHITECTURES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SETTINGS = {
    "free": {},
    "bounded, ordered, conditional": {
        "bounds": {0: (None, 1e6 + 40), 1: (0, 1e-3)},
        "order": [1, 0],
        "conditional": True,
    },
}


@functools.cache
def fitted(flow, setting):
    rng = np.random.default_rng(0)
    y, u = rng.normal(size=(2, 400))
    bend = 1 / (1 + np.exp(1 - 0.5 * u**2 - 0.5 * rng.normal(size=400) + 0.3 * y))
    X = np.column_stack([1e6 + 5 * u, 1e-3 * bend])
    options = {"n_layers": 2, "n_components": 4, "hidden_layer_sizes": (16, 16), "max_iter": 6}
    model = FlowDensity(flow, early_stopping=False, random_state=0, **options, **SETTINGS[setting])
    return model.fit(X, y), X, y


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("flow", ARCHITECTURES)
def test_inverse_log_determinant_and_total_mass(flow, setting):
    model, X, y = fitted(flow, setting)
    assert model.loss_curve_[-1] < model.loss_curve_[0] - 0.02  # the map is no longer trivial

    Z = model.transform(X, y)
    np.testing.assert_allclose((model.inverse_transform(Z, y) - X) / X.std(0), 0, atol=1e-8)

    network = model._fitted().flow
    x = torch.tensor(Z[:20], requires_grad=True)
    context = torch.tensor(y[:20, None])[:, : int(model.conditional)]
    z = network.to_normal(x, context)
    rows = [torch.autograd.grad(column.sum(), x, retain_graph=True)[0] for column in z.T]
    log_determinant = torch.stack(rows, dim=1).det().log().numpy()
    expected = stats.norm.logpdf(z.detach()).sum(1) + log_determinant
    np.testing.assert_allclose(network(x, context).detach(), expected, atol=1e-8)

    # The midpoint rule, on a grid that is finer where the draws are.
    draws = model.sample(1000, random_state=0, y=0.5 if model.conditional else None)
    tails = model.inverse_transform(np.outer(np.linspace(-4.5, 4.5, 40), [1, 1]), 0.5)
    reach = np.linspace(-8, 8, 140)
    edges = [
        np.sort([*np.quantile(c, np.linspace(0, 1, 120)), *c.mean() + c.std() * reach, *far])
        for c, far in zip(draws.T, tails.T, strict=True)
    ]
    if model.bounds:
        edges[1] = np.sort([0, 1e-3, *edges[1]])
    grid = np.stack(np.meshgrid(*[(e[1:] + e[:-1]) / 2 for e in edges], indexing="ij"), -1)
    mass = (
        np.exp(model.score_samples(grid.reshape(-1, 2), 0.5))
        * np.outer(*map(np.diff, edges)).ravel()
    )
    assert mass.sum() == pytest.approx(1, abs=0.005)
    # Draws stop one range beyond the data.
    mass *= (np.abs(grid - (X.min(0) + X.max(0)) / 2) < 1.5 * np.ptp(X, axis=0)).all(-1).ravel()
    np.testing.assert_allclose(
        (mass / mass.sum() @ grid.reshape(-1, 2) - draws.mean(0)) / draws.std(0), 0, atol=0.12
    )


@pytest.mark.parametrize("flow", ARCHITECTURES)
def test_cdf_is_triangular_and_its_slopes_multiply_to_the_density(flow):
    model, X, y = fitted(flow, "bounded, ordered, conditional")
    # Right beside a bound, the density is averaged over a cell.
    inner = np.flatnonzero(np.abs(X[:, 1] - 5e-4) < 4e-4)[:20]
    X, y = X[inner], y[inner]
    levels, steps = model.cdf(X, y), np.diag([1e-3, 1e-9])
    np.testing.assert_allclose((model.quantile(levels, y) - X) / X.std(0), 0, atol=1e-7)
    np.testing.assert_array_equal(model.cdf(X + steps[0], y)[:, 1], levels[:, 1])
    slopes = [
        (model.cdf(X + s, y) - model.cdf(X - s, y))[:, j] / (2 * s[j]) for j, s in enumerate(steps)
    ]
    np.testing.assert_allclose(np.log(slopes).sum(0), model.score_samples(X, y), atol=1e-3)


@pytest.mark.parametrize("flow", ARCHITECTURES)
def test_far_outliers_get_low_scores_and_no_nan(flow):
    model, X, _ = fitted(flow, "free")
    far = X.mean(0) + np.array([[1e3, 0], [0, -1e6], [1e30, 1e30], [-1e300, 1e300]])
    assert (model.score_samples(far) < model.score_samples(X).min()).all()
    assert np.isfinite(model.transform(far)).all()
    assert np.isfinite(model.inverse_transform([[40.0, -40.0], [-1e3, 1e3]])).all()


def test_no_row_scores_far_below_the_normal_fit():
    """With this seed, the layers send one new wine 27 deviations out, which costs 12 nats a row."""
    X = load_wine().data
    train, test = list(KFold(3, shuffle=True, random_state=1).split(X))[2]
    model = FlowDensity("maf", random_state=7).fit(X[train])
    normal = stats.multivariate_normal(X[train].mean(0), np.cov(X[train].T), allow_singular=True)
    assert model.score(X[test]) > normal.logpdf(X[test]).mean() - 3


def test_random_orders_differ_between_layers_and_are_saved():
    X = np.random.default_rng(0).gamma(3, size=(200, 6)).cumsum(axis=1)
    options = {"hidden_layer_sizes": (16,), "max_iter": 4, "early_stopping": False}
    model = FlowDensity("maf", order="random", random_state=0, **options).fit(X)
    model = pickle.loads(pickle.dumps(model))
    assert len({tuple(layer.ranks.tolist()) for layer in model._fitted().flow.layers}) == 5
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X)
    jacobian = (model.transform(X[0] + 1e-5 * np.eye(6)) - model.transform(X[:1])) / 1e-5
    expected = stats.norm.logpdf(model.transform(X[:1])).sum() + np.log(np.linalg.det(jacobian))
    assert model.score(X[:1]) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="triangular"):
        model.cdf(X)
    with pytest.raises(ValueError, match=r"Column 0 has .* point masses"):
        model.fit(X * (X > 2))


@pytest.mark.gpu
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("flow", ARCHITECTURES)
def test_a_fit_on_cuda_is_as_good_as_one_on_the_cpu(flow, setting):
    model, X, y = fitted(flow, setting)
    on_gpu = FlowDensity(**{**model.get_params(), "device": "cuda"}).fit(X, y)
    assert on_gpu.score(X, y) == pytest.approx(model.score(X, y), abs=0.15)
    assert all(isinstance(array, np.ndarray) for array in on_gpu._state["weights"].values())


@pytest.mark.gpu
def test_a_default_fit_on_cuda_holds_rows_out_and_finds_a_normal():
    train, test = np.random.default_rng(0).normal(size=(2, 500, 2))
    model = FlowDensity(device="cuda", random_state=0).fit(train)
    assert model.score(test) == pytest.approx(stats.norm.logpdf(test).sum(1).mean(), abs=0.15)
