"""PotentialFlow against autograd, the Gaussian Monge map and Brenier's theorem."""

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.stats import multivariate_normal

from sklearn_ml480 import PotentialFlow
from sklearn_ml480.flows._convex import ConvexFlow
from sklearn_ml480.flows._maps import normal_log_density
from sklearn_ml480.transport import is_cyclically_monotone

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUICK = {"hidden_layer_sizes": (12, 12), "max_iter": 6, "random_state": 0}


def banana(n_rows, seed=0):
    a, b = np.random.default_rng(seed).standard_normal((2, n_rows))
    return np.column_stack([50 + 3 * a, a**2 + 0.5 * b])


@pytest.fixture(scope="module", params=["standardized", "original"])
def flow(request):
    return PotentialFlow(request.param, **{**QUICK, "max_iter": 20}).fit(banana(500))


def coordinates(flow, X):
    return X if flow.coordinates == "original" else (X - flow.mean_) / flow.scale_


@pytest.mark.parametrize("hidden", [[5], [5, 4, 6]])
def test_derivatives_equal_autograd_and_the_map_inverts_for_any_weights(hidden):
    generator = torch.Generator().manual_seed(0)
    x, none = 2 * torch.randn(40, 3, generator=generator, dtype=torch.float64), torch.empty(40, 0)
    network = ConvexFlow(n_columns=3, hidden=hidden).double()
    network.initialise(x + x[:, :1], none, torch.ones(40), generator, 0.0)
    for parameter in network.requires_grad_(False).parameters():
        parameter += 0.5 * torch.randn(parameter.shape, generator=generator)

    def potential(row):
        return network.potential(row[None], none)[0]

    z = torch.func.vmap(torch.func.grad(potential))(x)
    hessian = torch.func.vmap(torch.func.jacrev(torch.func.grad(potential)))(x)
    assert torch.linalg.eigvalsh(hessian).min() > 0
    torch.testing.assert_close(network.to_normal(x, none), z)
    torch.testing.assert_close(network(x, none), normal_log_density(z).sum(1) + hessian.logdet())
    torch.testing.assert_close(network.from_normal(z, none), x)


@pytest.mark.parametrize("kind", ["standardized", "original"])
def test_on_normal_data_it_is_the_gaussian_monge_map(kind):
    law = multivariate_normal([50, -3], [[9, 2.4], [2.4, 1]], seed=0)
    X, new = law.rvs(3000), law.rvs(300)
    flow = PotentialFlow(kind, **QUICK).fit(X)
    scale = np.sqrt(np.diag(law.cov)) if kind == "standardized" else np.ones(2)
    expected = (new - law.mean) / scale @ np.linalg.inv(sqrtm(law.cov / np.outer(scale, scale)))
    assert np.sqrt(np.mean((flow.transform(new) - expected) ** 2)) < 0.08
    assert flow.score(new) == pytest.approx(law.logpdf(new).mean(), abs=0.03)


def test_the_map_is_the_gradient_of_the_potential_and_cyclically_monotone(flow):
    X = banana(200, seed=1)
    assert is_cyclically_monotone(coordinates(flow, X), flow.transform(X))
    for j, step in enumerate(1e-5 * np.eye(2)):
        rise = flow.potential(X + step) - flow.potential(X - step)
        run = (coordinates(flow, X + step) - coordinates(flow, X - step))[:, j]
        np.testing.assert_allclose(rise / run, flow.transform(X)[:, j], atol=1e-5)


def test_the_density_integrates_to_one_and_beats_a_normal(flow):
    x, y = np.meshgrid(np.arange(30, 70, 0.25), np.arange(-8, 25, 0.125))
    grid = np.column_stack([x.ravel(), y.ravel()])
    assert np.exp(flow.score_samples(grid)).sum() / 32 == pytest.approx(1, abs=0.01)
    new = banana(1000, seed=1)
    assert (
        flow.score(new) > multivariate_normal(new.mean(0), np.cov(new.T)).logpdf(new).mean() + 0.3
    )


def test_inverse_and_draws(flow):
    X = np.vstack([banana(50, seed=1), [[1e6, -1e6], [50, 300]]])
    np.testing.assert_allclose(flow.inverse_transform(flow.transform(X)), X, atol=1e-6)
    assert flow.sample(2000, random_state=0).mean(axis=0) == pytest.approx([50, 1], abs=0.4)


@pytest.mark.parametrize("kind", ["standardized", "original", "warped"])
def test_offset_and_unit_only_shift_the_density(kind):
    X = banana(100)
    plain = PotentialFlow(kind, **QUICK).fit(X)
    moved = PotentialFlow(kind, **QUICK).fit(1.7e9 + 100 * X)
    assert moved.score(1.7e9 + 100 * X) == pytest.approx(plain.score(X) - 2 * np.log(100), abs=0.02)


def test_collinear_and_constant_columns_can_be_drawn_from():
    z = np.random.default_rng(0).normal(size=200)
    draws = PotentialFlow(**QUICK).fit(np.c_[z, 3 * z, np.full(200, 7)]).sample(200, 0)
    np.testing.assert_allclose(draws[:, 1], 3 * draws[:, 0], atol=0.1)
    assert draws[:, 2].mean() == pytest.approx(7, abs=0.2)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"coordinates": "original"}, banana(50) * [1, 1e6], "common unit"),
        ({"hidden_layer_sizes": ()}, banana(50), "at least one layer"),
        ({}, np.eye(3, 10_000), "PCA"),
        ({**QUICK, "learning_rate_init": 100.0}, banana(200), "PotentialFlow diverged"),
    ],
)
def test_refusals(options, X, message):
    with pytest.raises(ValueError, match=message):
        PotentialFlow(**options).fit(X)


@pytest.mark.gpu
def test_trains_on_a_gpu():
    X = banana(500)
    on_gpu, on_cpu = (PotentialFlow(device=name, **QUICK).fit(X) for name in ("cuda", "cpu"))
    assert on_gpu.score(X) == pytest.approx(on_cpu.score(X), abs=0.3)
