"""FlowNoveltyDetector's criteria, threshold and learnt reduction."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from sklearn_ml480 import FlowNoveltyDetector, compare
from sklearn_ml480.flows._criteria import threshold
from sklearn_ml480.flows._reduction import min_norm_weight
from tests.flows.small_flows import orders

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CRITERIA = ["capped_density", "density", "quantile"]
LAW = stats.multivariate_normal([50, 0], [[4, 1.6], [1.6, 1]])


def detector(*criterion, **options):
    quick = {"hidden_layer_sizes": (16,), "max_iter": 3, "random_state": 0}
    return FlowNoveltyDetector(*criterion, **{**quick, **options})


def test_density_is_the_log_density_in_the_users_units():
    new = LAW.rvs(300, random_state=1)
    fitted = detector("density", noise=0, learning_rate_init=2e-3).fit(
        LAW.rvs(2000, random_state=0)
    )
    assert np.abs(fitted.score_samples(new) - LAW.logpdf(new)).mean() < 0.15
    assert fitted.score(new) == pytest.approx(fitted.score_samples(new).mean())


@pytest.mark.parametrize("n_components", [None, 1])
def test_quantile_scores_are_log_p_values(n_components):
    fitted = detector("quantile", noise=0, n_components=n_components)
    fitted.fit(LAW.rvs(2000, random_state=0))
    levels = np.exp(fitted.score_samples(LAW.rvs(2000, random_state=1)))
    assert stats.kstest(levels, "uniform").statistic < 0.06


@pytest.mark.parametrize("n_components", [None, 1])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_far_rows_stay_finite_and_in_order(criterion, n_components):
    X = LAW.rvs(200, random_state=0)
    fitted = detector(criterion, n_components=n_components, contamination=0.1).fit(X)
    far = LAW.mean + np.outer([0, 5, 50, 1e4, 1e12], [1, -1])
    scores = fitted.score_samples(far)
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()
    assert fitted.predict(far).tolist() == [1, -1, -1, -1, -1]
    assert (fitted.predict(X) == -1).sum() == 20


@pytest.mark.parametrize(("n_rows", "n_columns"), [(300, 100), (200, 25)])
def test_the_flagged_share_holds_on_new_rows_where_the_flow_has_overfitted(n_rows, n_columns):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(n_columns, n_columns))
    X, new = np.split(rng.normal(size=(n_rows + 1000, n_columns)) @ mixing, [n_rows])
    assert np.mean(detector(max_iter=1).fit(X).predict(new) == -1) < 0.08


@pytest.mark.parametrize("criterion", CRITERIA)
def test_odd_pairs_and_unseen_cells_are_novel_in_any_unit(criterion):
    X = orders(700)
    fitted = detector(criterion, max_iter=12, contamination=0.02).fit(X.drop(columns="tip"))
    new = orders(200, seed=1).drop(columns="tip")
    assert np.mean(fitted.predict(new) == -1) < 0.08
    swapped = new["shop"].map({"web": "mall", "mall": "web"})
    assert np.mean(fitted.predict(new.assign(shop=swapped)) == -1) > 0.8
    assert (fitted.predict(new[:5].assign(shop="kiosk")) == -1).all()
    assert (fitted.predict(new[:5].assign(basket=np.nan)) == -1).all()


def test_the_unit_of_a_column_does_not_make_its_zeros_novel():
    X = orders(320)
    tables = X, X.assign(refund=1e6 * X["refund"])
    verdicts = [detector().fit(table).predict(table) for table in tables]
    np.testing.assert_array_equal(*verdicts)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_an_unseen_label_is_novel_where_a_gap_is_not(criterion):
    X = orders(400)
    X.loc[::3, "shop"] = None
    fitted, gaps = detector(criterion).fit(X), X[X["shop"].isna()][:20]
    assert np.mean(fitted.predict(gaps) == -1) < 0.3
    assert (fitted.predict(gaps.assign(shop="kiosk")) == -1).all()


def test_no_unit_favours_the_settings_that_find_point_masses():
    X = orders(320)[["basket", "refund"]].to_numpy()
    leads = [
        detector(noise=0).fit(rows).score(rows) - detector().fit(rows).score(rows)
        for rows in (X, X * [1, 1e6])
    ]
    assert leads[0] == pytest.approx(leads[1], abs=0.05)


def sensors(n_rows, seed):
    """Twelve readings of one load, which depends on the site. A tenth of them are missing."""
    rng = np.random.default_rng(seed)
    north = rng.random(n_rows) < 0.5
    load = rng.normal(6 * north, 1)
    readings = np.outer(load, np.linspace(-2, 2, 12)) + rng.normal(0, 0.1, (n_rows, 12))
    X = pd.DataFrame(readings).add_prefix("sensor ").mask(rng.random((n_rows, 12)) < 0.1)
    return X.assign(site=np.where(north, "north", "south"))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_reduction_keeps_labels_and_looks_past_gaps(criterion):
    fitted = detector(criterion, n_components=1, noise=0.05, max_iter=15, contamination=0.2).fit(
        sensors(800, 0)
    )
    new = sensors(400, 1)
    flagged, n_gaps = fitted.predict(new) == -1, new.isna().sum(axis=1)
    assert flagged.mean() < 0.3
    assert flagged[n_gaps == 1].mean() < 0.3
    swapped = new.assign(site=new["site"].map({"north": "south", "south": "north"}))
    off_the_line = new.assign(**{name: new[name] + 3 for name in new.columns[:4]})
    for novel in (swapped, off_the_line):
        scores = np.r_[fitted.score_samples(new), fitted.score_samples(novel)]
        assert roc_auc_score(np.repeat([1, 0], 400), scores) > 0.8
    assert (fitted.predict(new[:5].assign(site="east")) == -1).all()


def test_a_reduction_beside_labels_is_a_density():
    X = orders(400)[["shop", "basket"]].assign(tip=lambda X: X["basket"] + np.sin(np.arange(400)))
    fitted = detector(n_components=1).fit(X)
    axis = np.arange(-20, 30, 0.25)
    grid = pd.MultiIndex.from_product([["web", "mall"], axis, axis], names=X.columns).to_frame()
    rows = fitted._read_query(grid)
    mass = np.exp(fitted._fitted().log_density(rows, rows[:, :0])).sum() * 0.25**2
    assert mass == pytest.approx(1, abs=0.01)


def test_the_default_finds_a_row_in_the_gap_between_clusters():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2)) + np.outer(rng.choice([-8, 8], 600), [1, 0])
    assert detector(max_iter=15).fit(X).predict([[0, 0], [8, 0], [-8, 0]]).tolist() == [-1, 1, 1]


def test_the_cap_lowers_three_quarters_of_the_rows_and_leaves_the_rest():
    X = np.random.default_rng(0).normal(size=(400, 3)).clip(0)
    capped, plain = (detector(name).fit(X) for name in CRITERIA[:2])
    loss = plain.score_samples(X) - capped.score_samples(X)
    assert loss.min() > -1e-9
    assert np.mean(loss > 1e-9) == pytest.approx(0.75, abs=0.01)
    assert capped.score(X) == plain.score(X)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.floats(0.01, 0.5))
def test_the_threshold_flags_as_many_tied_rows_as_contamination_allows(values, share):
    scores = np.array(values, dtype=float)
    level = threshold(scores, np.ones(len(scores)), share)
    assert np.mean(scores < level) <= share + 1e-9
    assert np.mean(scores <= scores[scores >= level].min()) > share


@given(st.integers(0, 1000))
def test_the_least_norm_combination_descends_both_objectives(seed):
    a, b = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, 3)) * [[1], [seed % 7]])
    share = min_norm_weight([a], [b])
    step = share * a + (1 - share) * b
    assert min(step @ a, step @ b) >= step @ step - 1e-12


@pytest.fixture(scope="module")
def curve():
    """Rows near a parabola, and a detector that reduces them to one number."""
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 900)
    X = np.column_stack([t, t**2 + t]) + 0.1 * rng.normal(size=(900, 2))
    return X[600:], detector(n_components=1, noise=0.05, max_iter=20).fit(X[:600])


def test_the_reduction_bends_with_the_data_and_is_still_a_density(curve):
    new, fitted = curve
    shuffled = np.column_stack([new[:, 0], np.roll(new[:, 1], 1)])
    rows, is_normal = np.vstack([new, shuffled]), np.arange(600) < 300
    linear = PCA(1).fit(new)
    ours, theirs = (roc_auc_score(is_normal, each.score_samples(rows)) for each in (fitted, linear))
    assert ours > theirs + 0.15
    assert fitted.score(new) > linear.score(new) + 1
    x, y = np.meshgrid(np.arange(-5, 5, 0.05), np.arange(-4, 10, 0.05))
    grid = np.column_stack([x.ravel(), y.ravel()])
    density = np.exp(fitted._fitted().log_density(grid, np.empty((len(grid), 0))))
    assert density.sum() * 0.05**2 == pytest.approx(1, abs=0.02)


def test_the_encoder_gets_the_balanced_gradient_and_the_rest_their_own(curve):
    new, fitted = curve
    built = fitted._fitted()
    network = built.flow.requires_grad_(True)
    x, none = torch.from_numpy(built.columns.forward(new)[0]), torch.empty(len(new), 0).double()
    shared, own = list(network.encoder.parameters()), list(network.decoder.parameters())
    of_code, of_residual = (-part.mean() for part in network._log_densities(x, none))
    first = torch.autograd.grad(of_code, shared, retain_graph=True)
    second = torch.autograd.grad(of_residual, shared + own)
    actual = torch.autograd.grad(
        network.negative_log_likelihood(x, none, torch.ones(len(x))), shared + own
    )
    network.requires_grad_(False)
    share = min_norm_weight(first, second[: len(shared)])
    balanced = [share * a + (1 - share) * b for a, b in zip(first, second, strict=False)]
    torch.testing.assert_close(list(actual), balanced + list(second[len(shared) :]))


def test_wide_tables_are_refused_and_the_way_out_works():
    X = np.random.default_rng(0).normal(size=(3, 10_000))
    with pytest.raises(ValueError, match="n_components"):
        FlowNoveltyDetector().fit(X)
    with pytest.raises(ValueError, match="more than n_features"):
        detector(n_components=3).fit(X[:, :2])
    assert np.isfinite(detector(n_components=5).fit(X[:, :300]).score_samples(X[:, :300])).all()


def test_compare_has_a_baseline_with_the_same_score():
    result = compare(detector(), LAW.rvs(200, random_state=0), cv=2)
    assert result.pairs == [("FlowNoveltyDetector", "KernelDensity")]
    ours, theirs = (scores.mean() for scores in result.scores.values())
    assert ours == pytest.approx(theirs, abs=0.3)


@pytest.mark.gpu
@pytest.mark.parametrize("n_components", [None, 1])
def test_trains_on_a_gpu(n_components):
    fitted = detector(device="cuda", n_components=n_components).fit(LAW.rvs(300, random_state=0))
    assert fitted.predict([[50, 0], [55, -5]]).tolist() == [1, -1]
