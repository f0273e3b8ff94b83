import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_wine, make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import train_test_split

from sklearn_ml480 import WGANSampler
from sklearn_ml480.generative.gan import _adversarial
from sklearn_ml480.generative.gan import _training as _training
from sklearn_ml480.generative.gan._critics import Critic
from sklearn_ml480.generative.gan._training import PairedBatch
from sklearn_ml480.generative.gan._wasserstein import LIPSCHITZ_METHODS
from sklearn_ml480.generative.tables import _sampler
from sklearn_ml480.metrics import energy_distance, two_sample_auc
from tests.generative.helpers import normal, quick_wgan


def parabola(n=1000):
    """Return uncorrelated columns, so that Gaussian noise starts with none of their relation."""
    x, noise = normal(n, 2).T
    return np.column_stack([x, x**2 + 0.2 * noise])


def bend(X):
    return stats.spearmanr(np.abs(X[:, 0]), X[:, 1]).statistic


CLASSIC = {"n_components": 1, "rejection": False}
ADVERSARIAL = {**CLASSIC, "learning_rate_init": 2e-3, "batch_size": 128, "random_state": 0}


@pytest.mark.parametrize("lipschitz", LIPSCHITZ_METHODS)
def test_the_game_learns_what_the_noise_lacks(lipschitz):
    X = parabola()
    assert abs(bend(quick_wgan(**CLASSIC).fit(X).sample(2000, 0))) < 0.1
    model = WGANSampler((32, 32), lipschitz=lipschitz, max_iter=500, **ADVERSARIAL).fit(X)
    assert bend(model.sample(2000, 0)) > 0.7


def test_the_classic_wgan_converges_by_itself():
    model = WGANSampler((32, 32), random_state=0, **CLASSIC).fit(parabola(400))
    assert bend(model.sample(2000, 0)) > 0.7
    assert model.validation_scores_.max() > model.validation_scores_[0] + 0.2


@pytest.mark.system
def test_the_game_gains_on_the_mixture_at_default_settings():
    def rows(n, seed):
        """Return a sharp peak with long tails in six of twelve directions."""
        z = normal(n, 12, seed)
        z[:, 6:] = z[:, :6] + 0.5 * z[:, 6:] ** 3
        return z

    def auc(model):
        return two_sample_auc(rows(5000, 1), model.fit(rows(5000, 0)).sample(5000, 0))

    model = WGANSampler(rejection=False, random_state=0)
    untrained = clone(model).set_params(max_iter=1, learning_rate_init=1e-12)
    assert auc(model) < auc(untrained) - 0.02
    assert model.best_iter_ > 0


def test_a_game_that_only_harms_stops_and_leaves_the_untrained_generator():
    X = normal(1000, 3)
    model = WGANSampler(8, learning_rate_init=30.0, random_state=0, **CLASSIC).fit(X)
    assert model.best_iter_ == 0
    assert model.n_iter_ < 500
    assert np.abs(np.corrcoef(model.sample(2000, 0).T) - np.eye(3)).max() < 0.15


def test_the_game_ties_one_category_to_another():
    X = np.array([["a", "x"], ["b", "y"], ["c", "y"]] * 50)
    X[:3, 1] = ["y", "x", "x"]  # with no exception it would be a rule, which needs no learning

    def consistency(model):
        draws = model.fit(X).sample(2000, 0)
        return np.mean((draws[:, 0] == "a") == (draws[:, 1] == "x"))

    assert consistency(quick_wgan(**CLASSIC)) < 0.6
    assert consistency(WGANSampler((32, 32), max_iter=300, **ADVERSARIAL)) > 0.85


@pytest.mark.parametrize("name", LIPSCHITZ_METHODS)
def test_a_constrained_critic_bounds_the_distance_between_shifted_normals(name):
    noise = torch.Generator().manual_seed(0)
    critic, condition = Critic(1, 1, [16], noise), torch.empty(256, 0)
    objective = LIPSCHITZ_METHODS[name](critic, noise, 50.0)
    optimizer = torch.optim.Adam(critic.parameters(), 0.01)
    for _ in range(250):
        real, fake = torch.randn(2, 256, 1, generator=noise) + torch.tensor([[[2.0]], [[0.0]]])
        loss, _ = objective.critic_loss(PairedBatch(real, fake, condition, torch.ones(256), 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        objective.project()
    objective.finalise()
    bound = (critic(fake + 2, condition) - critic(fake, condition)).mean().item()
    assert {"clip": 0.8}.get(name, 1.6) < bound < {"penalty": 2.2}.get(name, 2.0001)


def test_the_critic_prefers_real_rows_to_a_poor_generators():
    X = parabola()
    model = WGANSampler((32, 32), max_iter=200, learning_rate_init=1e-9, **CLASSIC)
    model.set_params(random_state=0).fit(X)
    assert model.critic(X).mean() > model.critic(model.sample(1000, 0)).mean() + 0.1
    held_out, draws = model.critic(parabola(2000)[1000:]), model.critic(model.sample(1000, 0))
    assert np.mean(held_out[:, None] > draws) > 0.7
    np.testing.assert_allclose(model.critic(X[:7]), model.critic(X)[:7], rtol=1e-10)


def test_defaults_draw_two_moons():
    X, _ = make_moons(600, noise=0.05, random_state=0)
    curve, _ = make_moons(600)
    draws = WGANSampler(max_iter=30, random_state=0).fit(X).sample(1000, 0)
    assert np.mean(cdist(draws, curve).min(axis=1) < 0.15) > 0.9


@pytest.mark.parametrize("batch_size", [1, 16, 10_000])
def test_any_batch_size_keeps_a_column_non_negative(batch_size):
    X = np.random.default_rng(0).exponential(size=(50, 2))
    draws = quick_wgan(batch_size=batch_size, max_iter=10).fit(X).sample(2000, 0)
    assert draws.min() >= 0
    np.testing.assert_allclose(draws.mean(axis=0), X.mean(axis=0), rtol=0.1)


@pytest.mark.parametrize(("offset", "unit"), [(50, 1), (1.7e9, 1), (0, 1e-5), (0, 1e200)])
def test_offsets_and_units_carry_over_to_the_draws(offset, unit):
    X = normal(80, 2)
    plain, moved = quick_wgan().fit(X), quick_wgan().fit(X * unit + offset)
    np.testing.assert_allclose(
        (moved.sample(50, 0) - offset) / unit, plain.sample(50, 0), atol=1e-3
    )
    assert moved.score(X * unit + offset) == pytest.approx(plain.score(X), abs=1e-4)


def test_proportional_columns_stay_so_in_a_wide_table():
    z = 1e6 * normal(200, 1)
    draws = quick_wgan().fit(np.hstack([z, 3 * z, normal(200, 250, seed=1)])).sample(500, 0)
    assert np.corrcoef(draws[:, 0], draws[:, 1])[0, 1] > 0.98


def test_row_order_does_not_matter():
    X = normal(150, 3)
    np.testing.assert_array_equal(
        quick_wgan().fit(X).sample(9, 0), quick_wgan().fit(X[::-1]).sample(9, 0)
    )


def test_repeated_rows_count_as_often_as_they_occur():
    X = np.repeat([["a", "x"], ["a", "y"], ["b", "x"], ["b", "y"]], [450, 50, 50, 450], axis=0)
    draws = quick_wgan().fit(X).sample(2000, 0)
    assert np.mean((draws[:, 0] == "a") == (draws[:, 1] == "x")) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("classes", [[1, 2, 7], ["a", "bb", "ccc"]], ids=str)
def test_sampling_by_class(classes):
    codes = np.repeat([0, 1, 2], [1350, 149, 1])
    X, y = normal(1500, 2) + 8 * codes[:, None], np.array(classes)[codes]
    model = quick_wgan(conditional=True).fit(X, y)
    assert np.median(model.sample(300, 0, y=classes[1])) == pytest.approx(8, abs=0.7)
    assert np.median(model.sample(300, 0, y=classes[2])) > 9
    draws, labels = model.sample(2000, 0, return_y=True)
    assert set(labels.tolist()) == set(classes)
    assert np.mean(labels == classes[0]) == pytest.approx(0.9, abs=0.03)
    # Draws that ignored their class would agree with it 82% of the time.
    assert np.mean((draws[:, 0] < 4) == (labels == classes[0])) > 0.97
    assert model.sample(2, y=classes[:2], return_y=True)[1].tolist() == classes[:2]
    assert model.score(X, y) > model.score(X, y[::-1])
    assert model.critic(X, y).shape == (1500,)


def test_misused_arguments_are_named():
    X, y = normal(30, 2), np.arange(30) % 2
    plain, by_class = quick_wgan().fit(X), quick_wgan(conditional=True).fit(X, y)
    for call, message in [
        (lambda: quick_wgan(conditional=True).fit(X), "requires y"),
        (lambda: quick_wgan(conditional=True).fit(X, X[:, 0]), "Unknown label type"),
        (lambda: WGANSampler((8, 0)).fit(X), "hidden_layer_sizes"),
        (lambda: quick_wgan(device="tpu").fit(X), "device"),
        (lambda: plain.sample(0), "n_samples"),
        (lambda: plain.sample(2, y=1), "conditional=True"),
        (lambda: plain.critic([[0, np.nan]]), "Column 1 contains NaN"),
        (lambda: plain.score([[0, "a"]]), "Column 1 held numbers"),
        (lambda: plain.wasserstein(X, method="fast"), "method"),
        (lambda: plain.report(X, X, target="z"), "target names 'z'"),
        (lambda: by_class.sample(2, y=5), "5, which is not among"),
        (lambda: by_class.sample(3, y=[0, 1]), "2 labels for 3 rows"),
        (lambda: by_class.critic(X), "needs y"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_training_length_follows_the_data_unless_set():
    assert quick_wgan(max_iter="auto").fit(normal(30, 2)).n_iter_ == 15
    model = quick_wgan(max_iter=203, n_critic=2).fit(normal(30, 2))
    assert model.checkpoints_.tolist() == [0, 101, 203]
    assert (model.best_iter_, model.validation_scores_) == (203, None)


def test_the_best_checkpoint_is_kept(monkeypatch):
    seen = []

    def validator(self, generator, real, held, rng):
        def score():
            seen.append(generator.network[-1].weight.detach().numpy().copy())
            return [1.0, 3.0, 2.0][len(seen) - 1]

        return score

    monkeypatch.setattr(WGANSampler, "_validation_scorer", validator)
    model = quick_wgan(max_iter=200).fit(normal(120, 2))
    assert model.best_iter_ == 100
    assert not seen[0].any()
    assert not np.array_equal(seen[1], seen[2])
    np.testing.assert_array_equal(model._weights["generator.network.2.weight"], seen[1])


def test_averaging_changes_the_generator_and_not_the_game():
    X = normal(40, 2)
    averaged, last = (quick_wgan(max_iter=40, average_decay=decay).fit(X) for decay in (0.99, 0))
    np.testing.assert_array_equal(averaged.critic(X), last.critic(X))
    assert not np.array_equal(averaged.sample(9, 0), last.sample(9, 0))


def test_a_diverging_fit_says_so():
    X = normal(90, 3)  # too few rows to hold any out, which would save the untrained generator
    with pytest.warns(ConvergenceWarning, match="learning_rate_init"):
        quick_wgan(learning_rate_init=30.0, max_iter=20).fit(X)
    with pytest.raises(ValueError, match="diverged"):
        quick_wgan(learning_rate_init=1e30, max_iter=20).fit(X)


def test_ctrl_c_stops_a_fit_and_leaves_no_model(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(_training, "descend", interrupt)
    model = quick_wgan()
    with pytest.raises(KeyboardInterrupt):
        model.fit(normal(30, 2))
    with pytest.raises(NotFittedError):
        model.sample()


def test_a_clone_or_a_refit_starts_afresh():
    X, other = normal(40, 2), normal(50, 3, seed=1)
    used, fresh = quick_wgan().fit(other), quick_wgan().fit(X)
    for model in (clone(used), used):
        np.testing.assert_array_equal(model.fit(X).sample(9, 0), fresh.sample(9, 0))


def test_score_holds_the_energy_distance_on_standardised_columns_and_indicators(monkeypatch):
    monkeypatch.setattr(_sampler, "neighbour_divergence", lambda *_: 2.0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(5, 9, 80), "c": rng.choice(["a", "b"], 80)})
    model = quick_wgan().fit(frame)
    draws = model.sample(_sampler.REFERENCE_DRAWS, model._reference_seed)
    test = pd.DataFrame({"x": [1, np.nan, 30], "c": ["a", "new", "b"]})

    def points(rows):
        x = (rows["x"] - frame["x"].mean()) / frame["x"].std(ddof=0)
        return np.column_stack(
            [x.fillna(0), x.isna(), *(rows["c"] == c for c in ("a", "b", "new"))]
        )

    assert model.score(test) == pytest.approx(-2 - energy_distance(points(test), points(draws)))


@pytest.mark.parametrize("limit", [20, 100])
def test_score_ignores_the_order_of_the_rows(monkeypatch, limit):
    monkeypatch.setattr(_sampler, "MAX_SCORED_ROWS", limit)
    X = normal(60, 2)
    model = quick_wgan().fit(X)
    assert model.score(X) == pytest.approx(model.score(X[::-1]), rel=1e-12)


def test_wasserstein_against_scipy(monkeypatch):
    monkeypatch.setattr(_sampler, "MAX_EXACT_ROWS", 50)
    X = normal(50, 3) * [1, 10, 100]
    model = quick_wgan().fit(X)
    draws = model.sample(_sampler.REFERENCE_DRAWS, model._reference_seed)
    cost = cdist(X / X.std(axis=0), draws[:50] / X.std(axis=0))
    assert model.wasserstein(X) == pytest.approx(cost[linear_sum_assignment(cost)].mean())

    x = normal(60, 1)
    model = quick_wgan().fit(x)
    draws = model.sample(_sampler.REFERENCE_DRAWS, model._reference_seed)
    with pytest.warns(UserWarning, match="sliced"):
        sliced = model.wasserstein(x + 1)
    assert sliced == pytest.approx(stats.wasserstein_distance(x[:, 0] + 1, draws[:, 0]) / x.std())


@pytest.fixture(scope="module")
def wine():
    frame = load_wine(as_frame=True).frame
    return train_test_split(frame, test_size=0.3, random_state=0)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_report_at_defaults_on_a_small_real_table(wine):
    train, test = wine
    model = WGANSampler(categorical_features=["target"], random_state=0).fit(train)
    report = model.report(train, test, "target")
    assert report.two_sample_auc < 0.75
    assert list(report.column_distances) == list(train)
    assert report.metric == "accuracy"
    assert min(report.synthetic_score, report.real_score) > 0.8
    assert report.synthetic_nearest > 0.9 * report.test_nearest
    assert report.synthetic_copies == 0


def test_report_of_a_conditional_model_predicts_its_classes(wine):
    (X, y), (X_test, y_test) = ((part.iloc[:, :-1], part["target"]) for part in wine)
    report = quick_wgan(conditional=True).fit(X, y).report(X, X_test, y_train=y, y_test=y_test)
    assert report.metric == "accuracy"
    assert report.synthetic_score > 0.8


def test_the_baseline_is_scored_in_the_same_way(wine):
    train, test = wine
    model = quick_wgan(n_components=3).fit(train)
    baseline = clone(model._baseline()).fit(train)
    assert baseline.mixtures_[0].n_components == 3
    assert baseline.score(test) != model.score(test)
    baseline._fixed_draws = model._fixed_draws
    assert baseline.score(test) == model.score(test)


def test_a_large_table_starts_from_a_subset_with_every_class(monkeypatch):
    monkeypatch.setattr(_adversarial, "MAX_MIXTURE_ROWS", 30)
    y = np.arange(300) == 0
    model = quick_wgan(conditional=True).fit(normal(300, 2) + 50 * y[:, None], y)
    assert np.median(model.sample(200, 0, y=True)) > 1.5


@pytest.mark.gpu
@pytest.mark.parametrize("lipschitz", LIPSCHITZ_METHODS)
def test_a_cuda_fit_learns_repeats_and_opens_on_the_cpu(lipschitz):
    X = parabola()
    frame = pd.DataFrame(X).assign(sign=X[:, 0] > 0, gappy=np.where(X[:, 1] > 1, np.nan, X[:, 0]))
    frame.columns = frame.columns.astype(str)
    model = WGANSampler((32, 32), lipschitz=lipschitz, max_iter=500, device="cuda", **ADVERSARIAL)
    assert bend(clone(model).fit(X).sample(2000, 0)) > 0.7
    model.set_params(max_iter=60, conditional=True)
    first, second = (clone(model).fit(frame, np.arange(len(X)) % 2) for _ in range(2))
    saved = pickle.dumps(first)
    assert b"torch" not in saved
    pd.testing.assert_frame_equal(pickle.loads(saved).sample(20, 0), second.sample(20, 0))
