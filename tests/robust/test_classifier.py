"""RobustClassifier."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_ml480 import RobustClassifier
from sklearn_ml480._torch.images import Layout
from sklearn_ml480._torch.models import as_module
from sklearn_ml480.robust import lipschitz_bound, robust_accuracy
from sklearn_ml480.robust._bounds import BoundPropagation
from sklearn_ml480.robust._layers import bounded_layers
from sklearn_ml480.robust._network import make_network
from sklearn_ml480.robust._regions import REGIONS
from sklearn_ml480.robust._worst_case import METHODS
from tests.test_frames import raw_frame

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
y = rng.choice([-1, 1], 300)
# One large column that is nearly right, and five perfect ones that a small move turns round.
X = np.c_[2 * y + rng.normal(size=300), 0.1 * y[:, None] + 0.01 * rng.normal(size=(300, 5))]


def fit(X=X, y=y, **options):
    quick = {"max_iter": 25, "batch_size": 100, "learning_rate_init": 0.05, "random_state": 0}
    return RobustClassifier(**{"hidden_layer_sizes": (32,)} | quick | options).fit(X, y)


@pytest.fixture(scope="module")
def plain():
    return fit(radius=0, attack_steps=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("norm", "radius"), [(np.inf, 0.25), (2, 0.5)])
def test_training_drops_the_fragile_columns(plain, method, norm, radius):
    threat = {"radius": radius, "norm": norm}
    model = fit(method=method, **threat)
    assert robust_accuracy(plain, X, y, max_iter=5, **threat) < 0.3
    test = "pgd" if method == "adversarial" else "linear"
    assert robust_accuracy(model, X, y, method=test, max_iter=10, **threat) > 0.85
    assert lipschitz_bound(model, norm=norm) < lipschitz_bound(plain, norm=norm) / 4


def test_frozen_columns_may_be_relied_on():
    model = fit(radius=0.25, frozen=[3])
    assert model.radius_.tolist() == [0.25, 0.25, 0.25, 0, 0.25, 0.25]
    assert robust_accuracy(model, X, y, radius=model.radius_) == 1


@pytest.mark.parametrize("norm", [2, np.inf])
@pytest.mark.parametrize("channels", [[], [3]])
def test_the_three_estimates_are_ordered_and_agree_with_certify(norm, channels):
    generator = torch.Generator().manual_seed(0)
    network = make_network(Layout((5, 4), True), channels, [6, 3], generator).double()
    methods = {name: make(network, generator, 5) for name, make in METHODS.items()}
    x, codes = torch.randn(9, 20, generator=generator).double(), torch.arange(9) % 3
    radius = torch.full_like(x[0], 0.1)
    region = REGIONS[norm](radius, -radius.expand_as(x), radius.expand_as(x))

    def leads(name):
        logits = methods[name].logits(x, codes, region).detach()
        return logits.gather(1, codes[:, None]) - logits

    for _ in range(30):  # The power iteration settles.
        lipschitz = leads("lipschitz")
    assert (leads("interval").maximum(lipschitz) <= leads("adversarial") + 1e-12).all()
    bounds = BoundPropagation(*bounded_layers(network.requires_grad_(False)), x, region)
    assert_allclose(leads("interval"), bounds.interval_margins(codes), atol=1e-9)


def test_radius_and_bounds_are_in_the_users_units():
    scale, shift = 2.0 ** np.arange(6), np.array([0, 1e6, 0, -5, 0, 0])
    rows = X.round(2)
    first = fit(rows, radius=0.25, bounds=(rows.min(0), rows.max(0)), method="interval")
    rows = rows * scale + shift
    second = fit(rows, radius=0.25 * scale, bounds=(rows.min(0), rows.max(0)), method="interval")
    assert_allclose(second.predict_proba(rows), first.predict_proba(X.round(2)), atol=1e-2)


def test_images_in_any_layout(fitted):
    model, images, labels = fitted("strided")
    expected = model.predict_proba(images)
    assert model.score(images, labels) > 0.95
    assert_allclose(model.to_torch()(torch.tensor(images).flatten(1)).detach(), expected)
    options = model.get_params()
    for rows, layout in [
        (images.reshape(60, -1), {"image_shape": (7, 6, 3)}),
        (np.moveaxis(images, 3, 1), {"channels_first": True}),
    ]:
        assert fit(rows, labels, **options | layout).score(rows, labels) > 0.95
    assert_allclose(fit(list(images), labels, **options).predict_proba(images), expected)


def test_a_constant_channel_is_ignored(fitted):
    _, images, labels = fitted("strided")
    model = fit(images * [1, 1, 0] + [0, 0, 0.1], labels, max_iter=2)
    assert_allclose(model.predict_proba(images), model.predict_proba(images * [1, 1, 0]))


@pytest.mark.parametrize("method", ["interval", "linear"])
def test_a_model_that_clips_placeholders_is_certified(method):
    rows = np.c_[np.where(y > 0, -999, X[:, 0]), X[:, 1]]
    model = fit(rows, method="interval", radius=1)
    assert_allclose(model.to_torch()(torch.tensor(rows)).detach(), model.predict_proba(rows)[:, 1:])
    assert robust_accuracy(model, rows, y, method=method, radius=1) > 0.95
    assert robust_accuracy(model, rows, y, method=method, radius=2000) == 0


def test_two_classes_export_one_probability(plain):
    x = torch.tensor(X)
    assert_allclose(plain.to_torch()(x).detach(), plain.predict_proba(X)[:, 1:])
    assert_allclose(as_module(plain)(x).softmax(1), plain.predict_proba(X))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"early_stopping": True}, {"learning_rate": "constant"}])
def test_a_run_that_may_stop_early_still_reaches_the_full_radius(method, options):
    model = fit(radius=0.25, method=method, max_iter=60, n_iter_no_change=4, tol=1e-2, **options)
    assert model.n_iter_ < 60
    assert (model.validation_loss_curve_ is not None) == model.early_stopping
    assert robust_accuracy(model, X, y, radius=0.25, max_iter=10) > 0.8


def test_class_weight_moves_the_boundary():
    rows = X[:, :1] + 2 * np.random.default_rng(1).normal(size=(300, 1))
    assert fit(rows, class_weight={1: 20}, max_iter=10).predict(rows).mean() > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, 1)}, "outside bounds"),
        ({"n_filters": (0,)}, "n_filters"),
        ({"hidden_layer_sizes": (30_000, 30_000)}, "over the limit"),
        ({"y": np.ones(300)}, "one class"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("norm", [2, np.inf])
def test_on_a_gpu(fitted, method, norm):
    _, images, labels = fitted("strided")
    model = fit(
        images,
        labels,
        method=method,
        norm=norm,
        device="cuda",
        batch_size=16,
        learning_rate_init="auto",
    )
    assert model.score(images, labels) > 0.6


@pytest.mark.filterwarnings("ignore:RobustClassifier ignores")
def test_only_the_numbers_of_a_raw_frame_have_a_radius():
    frame, group = raw_frame()
    is_number = frame.columns.isin(["amount", "score"])
    assert_allclose(fit(frame, group, radius=0.5, max_iter=1).radius_, 0.5 * is_number)
    automatic = fit(frame, group, max_iter=1, frozen=["score"], bounds=(-20, 20)).radius_
    assert_allclose(automatic, 0.1 * frame["amount"].std(ddof=0) * (frame.columns == "amount"))
    with pytest.raises(ValueError, match="'city', which cannot move"):
        fit(frame, group, radius=dict.fromkeys(frame.columns, 1.0))
    with pytest.raises(ValueError, match="moves only numbers"):
        fit(frame[["city", "size"]], group)


def test_the_automatic_radius_follows_the_cells_that_are_present():
    gaps = np.where(np.arange(300)[:, None] % 10 > np.arange(6), np.nan, X)
    assert_allclose(fit(gaps, max_iter=1).radius_, 0.1 * np.nanstd(gaps, axis=0))


@pytest.mark.parametrize("n_gaps", [0, 30])
def test_placeholders_do_not_move_the_value_that_fills_a_gap(n_gaps):
    column = np.r_[np.full(20, -9999.0), np.full(n_gaps, np.nan), X[20 + n_gaps :, 0]]
    model = fit(np.c_[column, X[:, 1]], max_iter=1)
    assert_allclose(model._encode_query([[np.nan, 0]])[0, 0], X[20 + n_gaps :, 0].mean())


@pytest.mark.parametrize("method", METHODS)
def test_a_label_is_relied_on_where_the_numbers_can_be_turned_round(method):
    label = np.where((y > 0) ^ (np.arange(300) % 20 == 0), "high", "low")
    frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(label=label)
    frame.loc[::7, "x0"] = np.nan
    model = fit(frame, method=method, radius=0.5)
    assert robust_accuracy(model, frame, y, radius=0.5) > 0.85
