"""What makes a flow with labels, gaps and point masses a distribution."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from sklearn_ml480.flows._network import ARCHITECTURES
from tests.flows.small_flows import longer, orders, quick, true_log_likelihood

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def model():
    return longer().fit(orders(2000))


def test_the_likelihood_of_a_known_law_is_approached(model):
    new = orders(3000, seed=1)
    assert -0.02 < true_log_likelihood(new).mean() - model.score(new) < 0.1


def test_draws_follow_the_law_and_are_a_frame(model):
    draws = model.sample(4000, random_state=0)
    pd.testing.assert_series_equal(draws.dtypes, orders(5).dtypes)
    assert draws["refund"].min() == 0
    refunded = (draws["refund"] > 0).groupby(draws["shop"]).mean()
    np.testing.assert_allclose(refunded[["mall", "web"]], [0.1, 0.6], atol=0.05)
    assert draws["tip"].isna().mean() == pytest.approx(0.2, abs=0.03)
    assert stats.iqr((draws["tip"] - draws["basket"]).dropna(), scale="normal") < 0.6


@pytest.mark.parametrize("flow", ARCHITECTURES)
def test_probabilities_and_densities_sum_to_one_and_the_map_is_inverted(flow, rng):
    y, u = rng.normal(size=(2, 300))
    X = pd.DataFrame(
        {
            "change": np.where(u > 0.5, 0, u + y),
            "kind": np.where(u + rng.normal(size=300) > 0, "a", "b"),
            "level": np.where(rng.random(300) < 0.2, np.nan, rng.normal(u).clip(max=1)),
        }
    )
    options = {"n_layers": 2, "n_components": 4, "order": ["level", "kind", "change"]}
    model = quick(flow=flow, conditional=True, early_stopping=False, **options).fit(X, y)

    # The midpoint rule, and a weight of 1 for each point mass and for a gap.
    edges = np.sinh(np.linspace(-4, 4, 101))
    points, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    grid = pd.MultiIndex.from_product(
        [[*points, 0, np.nan], ["a", "b", None], [*points, 1, np.nan]], names=list(X)
    ).to_frame(index=False)
    weight = np.einsum("i,j,k", [*widths, 1, 1], np.ones(3), [*widths, 1, 1]).ravel()
    mass = np.exp(model.score_samples(grid, 0.3)) * weight
    assert mass.sum() == pytest.approx(1, abs=0.01)

    noise = model.inverse_transform(rng.normal(size=(2000, 3)), 0.3)
    for event in ("change == 0", "change < 0 and kind == 'a'", "level == 1", "level != level"):
        assert noise.eval(event).mean() == pytest.approx(mass[grid.eval(event)].sum(), abs=0.035)
    pd.testing.assert_frame_equal(model.inverse_transform(model.transform(X, y), y), X, atol=1e-6)


def test_probabilities_of_labels_sum_to_one_with_rare_and_unseen_ones(rng):
    X = pd.DataFrame({"shop": rng.choice(["a", "b"], 1500), "item": rng.integers(400, size=1500)})
    model = quick(categorical_features=["item"]).fit(X)
    items = [*np.unique(X["item"]), -1]
    grid = pd.MultiIndex.from_product([["a", "b", "new"], items], names=list(X)).to_frame(False)
    chances = np.exp(model.score_samples(grid))
    assert chances.min() > 0
    assert chances.sum() == pytest.approx(1, abs=1e-9)
    pd.testing.assert_frame_equal(model.inverse_transform(model.transform(X)), X)


def test_quantiles_step_over_a_mass_among_the_values(rng):
    X = (rng.normal(size=2000) * (rng.random(2000) < 0.6))[:, None]
    model = quick(max_iter=8).fit(X)
    levels = np.array([0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95])
    np.testing.assert_allclose(
        model.quantile(levels[:, None]), np.quantile(X, levels, 0), atol=0.15
    )
    assert (np.diff(model.cdf(np.arange(-20, 21)[:, None] / 10)[:, 0]) > 0).all()


@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_of_zero_inflated_amounts_gets_valid_draws(dtype, bounds, rng):
    X = ((rng.random(1000) < 0.3) * rng.lognormal(4, 1, 1000).round(2))[:, None].astype(dtype)
    model = quick(bounds=bounds).fit(X)
    draws = model.sample(4000, random_state=0)
    assert draws.min() == 0
    np.testing.assert_array_equal(draws, draws.round(2))
    assert np.mean(draws == 0) == pytest.approx(np.mean(X == 0), abs=0.03)
    assert np.exp(model.score([[0]])) == pytest.approx(np.mean(X == 0), abs=0.02)


@pytest.mark.parametrize("flow", ["mixture", "maf"])
def test_a_gap_that_fit_never_saw_costs_a_fixed_amount(flow, rng):
    x = rng.normal(size=300)
    model = quick(flow=flow).fit(np.column_stack([x, x + 1e-3 * rng.normal(size=300)]))
    grid = np.column_stack([np.full(400, np.nan), np.arange(-200, 200) * 0.05])
    assert np.exp(model.score_samples(grid)).sum() * 0.05 == pytest.approx(1e-6, rel=0.01)
    assert (model.transform(grid)[:, 0] == 0).all()


def test_a_slip_in_a_tight_relation_is_unlikely_but_does_not_ruin_a_score(rng):
    X = orders(300).assign(total=lambda X: X["basket"] + 1e-3 * rng.normal(size=300))
    model = quick().fit(X)
    assert 10 < model.score(X) - model.score(X.assign(total=X["total"] + 1)) < 40


def test_dates_and_booleans_come_back_in_the_library_that_they_came_in(rng):
    days = np.datetime64("2024-01-01") + 7 * rng.integers(50, size=100)
    X = pl.DataFrame({"week": days, "member": rng.random(100) < 0.5, "n": rng.poisson(1, 100)})
    draws = quick().fit(X).sample(200, random_state=0)
    assert draws.schema == X.schema
    assert set(draws["week"].dt.weekday()) == {1}
    assert draws["n"].min() == 0


def test_ten_thousand_labels_do_not_widen_the_network(rng):
    X = pd.DataFrame({"item": np.arange(20_000) // 2, "price": rng.normal(size=20_000)})
    model = quick(categorical_features=["item"], max_iter=1, batch_size=2000).fit(X)
    assert sum(array.size for array in model._state["weights"].values()) < 20_000
    assert model.sample(3000, random_state=0)["item"].nunique() > 2400


@pytest.mark.gpu
def test_trains_on_a_gpu():
    new = orders(1000, seed=1)
    assert (
        true_log_likelihood(new).mean() - longer(device="cuda").fit(orders(2000)).score(new) < 0.2
    )


@pytest.mark.parametrize(("step", "odd"), [(100, -999), (1, 54.321987654321)])
def test_a_point_mass_off_the_grid_does_not_hide_it(rng, step, odd):
    X = np.where(rng.random(600) < 0.1, odd, step * np.rint(rng.lognormal(5, 0.8, 600)))
    draws = np.ravel(quick().fit(X[:, None]).sample(2000, random_state=0))
    assert (draws == odd).any()
    assert (draws[draws != odd] % step == 0).all()


def test_survey_codes_and_placeholders_are_drawn_as_they_are(rng):
    n = 1000

    def with_codes(values, codes):
        return np.where(rng.random(n) < 0.12, rng.choice(codes, n), values)

    days = np.datetime64("2020-01-01", "s") + 86_400 * rng.integers(900, size=n)
    X = pd.DataFrame(
        {
            "rating": with_codes(rng.integers(1, 6, n), [-9, -8, -7]),
            "hours": with_codes(rng.normal(40, 9, n).round(), [997, 998, 999]),
            "income": with_codes(rng.lognormal(8, 1, n).round(-1), [-999]),
            "bmi": with_codes(rng.normal(27, 1, n).round(1), [27.0312]),
            "end": with_codes(days, [np.datetime64("9999-12-31", "s")]),
        }
    )
    draws = quick().fit(X).sample(4000, random_state=0)
    assert set(draws["rating"]) == set(X["rating"])
    assert not draws["hours"].between(150, 996).any()
    assert ((draws["income"] >= 0) | (draws["income"] == -999)).all()
    for name, code in [("hours", 998), ("bmi", 27.0312), ("end", X["end"].max())]:
        assert (draws[name] == code).mean() == pytest.approx((X[name] == code).mean(), abs=0.03)
