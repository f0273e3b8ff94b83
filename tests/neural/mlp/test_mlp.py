import pickle
import signal
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import config_context, datasets, neural_network
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, recall_score
from sklearn.pipeline import make_pipeline
from skorch import callbacks
from skorch.callbacks import Callback, EarlyStopping

from sklearn_ml480 import MLPClassifier, MLPRegressor
from sklearn_ml480._torch import ACTIVATIONS, SCHEDULES, SOLVERS
from sklearn_ml480._torch.models import as_module
from sklearn_ml480.neural.mlp import _dataset

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = datasets.load_wine(return_X_y=True)
Z = (X - X.mean(axis=0)) / X.std(axis=0)
# Each class drawn in towards its mean: any network that trains at all separates these.
EASY = 0.2 * X + 0.8 * np.array([X[label == Y].mean(axis=0) for label in Y])
BOTH = [MLPClassifier, MLPRegressor]
# With these a network is a convex model, which scikit-learn solves exactly.
LINEAR = {
    "hidden_layer_sizes": (),
    "scale_inputs": False,
    "input_noise": 0.0,
    "weight_decay": 0.0,
    "learning_rate_init": 0.1,
    "max_iter": 400,
    "random_state": 0,
}


def small(kind=MLPClassifier, **options):
    return kind(**{"hidden_layer_sizes": (16,), "max_iter": 30, "random_state": 0, **options})


def output(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("y", [Y, Y == 1], ids=["softmax", "logistic"])
def test_no_hidden_layer_is_logistic_regression(y):
    weight = np.random.default_rng(0).uniform(0.7, 1.3, len(y))
    weight /= weight.mean()
    ours = MLPClassifier(alpha=5, label_smoothing=0, **LINEAR).fit(Z, y, weight)
    exact = LogisticRegression(C=1 / 5, tol=1e-8).fit(Z, y, weight)
    assert_allclose(ours.predict_proba(Z), exact.predict_proba(Z), atol=2e-3)


def test_penalties_and_losses_match_the_linear_models():
    X, y = Z[:, 1:], Z[:, 0]
    counts = np.exp(y) / np.exp(y).mean()
    for options, exact, target in [
        ({"alpha": 30}, Ridge(30), y),
        ({"l1_alpha": 0.1 * len(y)}, Lasso(0.1), y),
        ({"alpha": 0.1 * len(y), "loss": "poisson"}, PoissonRegressor(alpha=0.1), counts),
    ]:
        ours = MLPRegressor(**options, **LINEAR).fit(X, target)
        assert_allclose(ours.predict(X), exact.fit(X, target).predict(X), atol=0.01)


def test_input_noise_and_dropped_weights_act_as_ridge_penalties():
    X, y = Z[:, 1:], Z[:, 0]
    exact = Ridge(len(y)).fit(X, y).coef_
    for options in ({"input_noise": 1.0}, {"weight_dropout": 0.5}):
        settings = {**LINEAR, "learning_rate_init": 0.005, "max_iter": 1000, **options}
        assert_allclose(MLPRegressor(**settings).fit(X, y).coefs_[0][:, 0], exact, atol=0.03)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_smoothing_moves_labels_towards_the_base_rates(n_classes):
    y = np.repeat(np.arange(n_classes), [30, 10, 5][:n_classes])
    one_hot = np.eye(n_classes)[y]
    model = MLPClassifier(label_smoothing=0.2, **LINEAR).fit(one_hot, y)
    assert_allclose(model.predict_proba(one_hot), 0.8 * one_hot + 0.2 * one_hot.mean(0), atol=0.01)


@pytest.mark.parametrize("y", [Y, Y == 1], ids=["softmax", "logistic"])
def test_the_weights_mean_what_the_counterparts_do(y):
    ours = small(activation="tanh", scale_inputs=False, hidden_layer_sizes=(7, 5)).fit(Z, y)
    theirs = neural_network.MLPClassifier((7, 5), "tanh", max_iter=1).fit(Z, y)
    for name in ("n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(theirs, name)
    theirs.coefs_, theirs.intercepts_ = ours.coefs_, ours.intercepts_
    assert_allclose(ours.predict_proba(Z), theirs.predict_proba(Z), atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"solver": name} for name in SOLVERS]
    + [{"learning_rate": name, "max_iter": 70} for name in SCHEDULES]
    + [{"activation": name} for name in ACTIVATIONS]
    + [{"batch_norm": True, "batch_size": 4, "max_iter": 4}, {"clip_norm": 0.1}],
    ids=str,
)
def test_each_option_learns_at_its_automatic_rate(options):
    assert small(**{"batch_size": 64, **options}).fit(EASY, Y).score(EASY, Y) > 0.85


def test_the_loss_is_the_documented_formula():
    options = {"alpha": 2.0, "l1_alpha": 0.5, "label_smoothing": 0.2, "input_noise": 0.0}
    model = small(activation="tanh", scale_inputs=False, max_iter=1, **options)
    model.set_params(learning_rate_init=1e-12).fit(Z, Y)  # One batch, and no movement.
    (W1, W2), (b1, b2) = model.coefs_, model.intercepts_
    log_p = special.log_softmax(np.tanh(Z @ W1 + b1) @ W2 + b2, axis=1)
    one_hot = np.eye(3)[Y]
    cross_entropy = -((0.8 * one_hot + 0.2 * one_hot.mean(axis=0)) * log_p).sum()
    penalty = sum(2.0 / 2 * (W**2).sum() + 0.5 * abs(W).sum() for W in (W1, W2))
    assert_allclose(model.loss_, (cross_entropy + penalty) / len(Z), rtol=1e-5)


def test_defaults_need_no_scaler():
    X, y = datasets.make_moons(600, noise=0.1, random_state=0)
    X = np.column_stack([X[:, 0] * 1e-5, X[:, 1] + 1.7e9, np.full(600, 3.0)])
    X[0, 0] = 1e9
    model = MLPClassifier(random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.97
    assert log_loss(y[300:], model.predict_proba(X[300:])) < 0.1
    assert_array_equal(model.predict_proba(X * [1, 1, 99]), model.predict_proba(X))


@pytest.mark.parametrize("kind", BOTH)
def test_regularisation_follows_the_noise_in_the_targets(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 10))
    clean = (X[:, 0] > 0).astype(int)
    noisy = clean ^ (rng.random(3000) < 0.3)
    light, firm = (kind(random_state=0).fit(X[:600], y[:600]) for y in (clean, noisy))
    assert firm.weight_decay_ > light.weight_decay_
    assert firm.input_noise_ > light.input_noise_
    bare = kind(input_noise=0, weight_decay=0, random_state=0).fit(X[:600], noisy[:600])
    assert (bare.input_noise_, bare.weight_decay_) == (0, 0)
    truth = 0.3 + 0.4 * clean[600:]
    firm_error, bare_error = (
        np.mean((output(model, X[600:]).reshape(2400, -1)[:, -1] - truth) ** 2)
        for model in (firm, bare)
    )
    assert firm_error < bare_error / 2


def test_withheld_rows_are_trained_on_in_the_end():
    X, y = np.eye(40), np.arange(40) % 2
    assert MLPClassifier(random_state=0).fit(X, y).score(X, y) == 1


def test_defaults_learn_fine_detail_from_few_rows():
    rng = np.random.default_rng(0)
    turn, y = rng.uniform(1, 4 * np.pi, 800), rng.integers(2, size=800)
    spirals = turn[:, None] * np.c_[np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)]
    model = MLPClassifier(random_state=0).fit(spirals[:400], y[:400])
    assert model.score(spirals[400:], y[400:]) > 0.95


def test_a_validation_set_goes_through_a_pipeline():
    with config_context(enable_metadata_routing=True):
        model = small().set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(PCA(3), model, transform_input=["X_val"])
        pipeline.fit(X[::2], Y[::2], X_val=X[1::2], y_val=Y[1::2])
    assert model.validation_scores_[-1] == pytest.approx(pipeline.score(X[1::2], Y[1::2]))


def test_targets_come_back_in_their_own_units():
    targets = np.column_stack([1.7e9 + Z[:, 0], 1e-8 * Z[:, 1], np.full(len(Z), 4.0)])
    predicted = small(MLPRegressor, max_iter=150).fit(X, targets).predict(X)
    assert ((predicted - targets).std(axis=0)[:2] < 0.3 * targets.std(axis=0)[:2]).all()
    assert_array_equal(predicted[:, 2], 4)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"], [False, True]], ids=str)
def test_frames_and_the_users_labels(labels, early_stopping):
    frame, y = pd.DataFrame(EASY).add_prefix("x"), pd.Series(np.array(labels)[np.minimum(Y, 1)])
    model = small(early_stopping=early_stopping, learning_rate_init=0.05, max_iter=15).fit(frame, y)
    assert model.classes_.tolist() == labels
    assert np.mean(model.predict(frame) == y) > 0.9


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_bad_number_is_refused_wherever_it_is(kind, value):
    bad_X, bad_y = X.copy(), Y.astype(float)
    bad_X[5, 5], bad_y[5] = np.inf, value
    model = small(kind, max_iter=1).fit(X, Y)
    for call in (
        lambda: model.predict(bad_X),
        lambda: model.hidden_features(sparse.csr_array(bad_X)),
        lambda: model.fit(bad_X, Y),
        lambda: model.fit(X, bad_y),
        lambda: model.partial_fit(bad_X, Y),
        lambda: model.fit(X, Y, X_val=bad_X, y_val=Y),
    ):
        with pytest.raises(ValueError, match=r"NaN|inf"):
            call()


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_clone_starts_from_fresh_weights(warm_start):
    fitted = small(warm_start=warm_start).fit(X, 2 - Y)
    assert clone(fitted).fit(X, Y).loss_curve_ == small().fit(X, Y).loss_curve_


def test_early_stopping_keeps_the_epoch_with_the_lowest_validation_loss():
    X, y = datasets.make_classification(300, 30, flip_y=0.4, random_state=0)
    model = small(early_stopping=True, max_iter=200, hidden_layer_sizes=64)
    model.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    curve = model.validation_loss_curve_
    assert len(curve) == len(model.validation_scores_) == model.n_iter_ < 200
    assert model.t_ == 100 * model.n_iter_
    assert log_loss(y[100:], model.predict_proba(X[100:])) == pytest.approx(min(curve), rel=1e-5)
    assert model.score(X[100:], y[100:]) == pytest.approx(model.best_validation_score_)


def test_a_validation_set_alone_only_watches():
    watched = small(MLPRegressor).fit(X, Y, X_val=X[::3], y_val=Y[::3])
    assert_array_equal(watched.predict(X), small(MLPRegressor).fit(X, Y).predict(X))
    assert watched.validation_scores_[-1] == pytest.approx(watched.score(X[::3], Y[::3]))


def test_early_stopping_on_a_few_rows_repeated_many_times():
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1)), np.tile([0, 1, 1, 0], 100)
    assert MLPClassifier(early_stopping=True, random_state=0).fit(X, y).score(X, y) == 1


def test_class_weights_are_weights_on_rows():
    X, y = datasets.make_classification(600, weights=[0.93], class_sep=0.5, random_state=0)
    weighted = small(class_weight={1: 8}).fit(X, y)
    assert_array_equal(output(weighted, X), output(small().fit(X, y, np.where(y, 8, 1)), X))
    on_digits = small(class_weight={"1": 8}).fit(X, y.astype(str))
    assert_array_equal(output(on_digits, X), output(weighted, X))
    plain, balanced = (small(class_weight=value).fit(X, y) for value in (None, "balanced"))
    assert recall_score(y, balanced.predict(X)) > recall_score(y, plain.predict(X)) + 0.2


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_several_labels(hold):
    labels = (Z[:, :3] > 0).astype(int)
    model = small(max_iter=150, learning_rate_init=0.03).fit(X, hold(labels))
    assert model.predict_proba(X).shape == labels.shape
    assert np.mean(model.predict(X) == labels) > 0.93


@pytest.mark.parametrize("kind", BOTH)
def test_partial_fit_learns_from_a_stream_and_survives_saving(kind):
    extra = {"classes": [0, 1, 2]} if kind is MLPClassifier else {}
    steady, saved = (small(kind, learning_rate_init=0.02, batch_norm=True) for _ in range(2))
    rng = np.random.default_rng(0)
    for rows in [[0], *rng.integers(len(X), size=(40, 30))]:
        steady.partial_fit(X[rows], Y[rows], **extra)
        saved = pickle.loads(pickle.dumps(saved.partial_fit(X[rows], Y[rows], **extra)))
    assert (steady.n_iter_, len(steady.loss_curve_)) == (1, 41)
    assert steady.score(X, Y) > 0.8
    assert_array_equal(output(saved, X), output(steady, X))


@pytest.mark.parametrize("max_iter", [2, 3])
def test_a_run_of_a_few_steps_does_not_overshoot(max_iter):
    X = np.random.default_rng(0).normal(size=(1300, 2))
    y = X @ [2, -1]
    model = MLPRegressor(max_iter=max_iter, random_state=0).fit(X[:130], y[:130])
    assert model.score(X[130:], y[130:]) > 0


def test_one_pass_over_large_inputs_is_no_divergence():
    assert small(MLPRegressor, scale_inputs=False).partial_fit(X, Y).loss_ > 100


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_widening_the_targets_scale_leaves_the_predictions(loss):
    model = small(MLPRegressor, loss=loss, max_iter=10, n_bins=2).fit(X, Y)
    expected, scale = model.predict(X), model.target_scale_
    model.set_params(learning_rate_init=1e-12).partial_fit(X, np.r_[1e9, Y[1:]])
    assert model.target_scale_ == scale
    model.partial_fit(X, 100 + Z[:, 0])
    assert model.target_scale_ > 50 * scale
    assert_allclose(model.predict(X), expected, atol=1e-4)


def test_automatic_noise_does_not_drown_unscaled_columns():
    assert small(scale_inputs=False, max_iter=1).fit(Z / 100, Y).input_noise_ == 0


def test_early_stopping_scores_two_rows_at_least():
    model = small(MLPRegressor, early_stopping=True, max_iter=2).fit(X[:6], Z[:6, 0])
    assert np.isfinite(model.validation_scores_).all()


def test_passes_continue_the_optimiser_exactly():
    options = {"learning_rate": "invscaling", "input_noise": 0.0, "learning_rate_init": 0.01}
    whole = small(MLPRegressor, max_iter=6, **options).fit(X, Y)
    warm = small(MLPRegressor, max_iter=2, warm_start=True, **options).fit(X, Y).fit(X, Y)
    warm.partial_fit(X, Y).partial_fit(X, Y)
    assert_allclose(warm.loss_curve_, whole.loss_curve_, rtol=1e-5)


def test_snapshots_are_averaged():
    options = {"learning_rate": "constant", "input_noise": 0.0, "tol": 0}
    path = [small(max_iter=n, **options).fit(X, Y).coefs_[1] for n in (3, 4, 5)]
    averaged = small(max_iter=5, n_snapshots=3, **options).fit(X, Y)
    assert_allclose(averaged.coefs_[1], np.mean(path, axis=0), atol=1e-6)


def test_dropout_acts_on_the_layers_that_ask_for_it():
    class Silenced(Callback):
        def on_grad_computed(self, net, **kwargs):
            self.shares = [(b.grad == 0).float().mean().item() for b in net.module_.intercepts]

    seen = Silenced()
    options = {"hidden_layer_sizes": (500, 500), "activation": "tanh", "batch_size": 1}
    small(dropout=[0, 0.6], max_iter=1, callbacks=[seen], **options).fit(X[::20], Y[::20])
    assert_allclose(seen.shares[:2], [0, 0.6], atol=0.08)


@pytest.mark.parametrize("n_empty", [0, 1100], ids=["narrow", "wide"])
@pytest.mark.parametrize("scale_inputs", [True, False])
def test_sparse_rows_give_the_dense_result(n_empty, scale_inputs):
    dense = np.hstack([Z * (Z > -0.5), np.zeros((len(Z), n_empty))])
    model = small(input_noise=0.0, scale_inputs=scale_inputs, max_iter=10)
    expected = output(clone(model).fit(dense, Y), dense)
    model.fit(sparse.csc_array(dense), Y)
    assert_allclose(output(model, sparse.coo_array(dense)), expected, atol=1e-4)


def test_very_wide_sparse_rows_are_never_made_dense():
    rng = np.random.default_rng(0)
    words = sparse.random_array((2000, 50_000), density=2e-4, rng=rng)
    y = rng.integers(2, size=2000)
    model = small(hidden_layer_sizes=4, max_iter=6)
    tracemalloc.start()
    model.fit(words, y)
    accuracy, (_, peak) = model.score(words, y), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert accuracy > 0.9
    assert peak < 30e6


def test_rows_scaled_batch_by_batch_give_the_same_network(monkeypatch):
    kept = small(batch_size=50).fit(X, Y)
    monkeypatch.setattr(_dataset, "MAX_CACHED_CELLS", 0)
    assert_array_equal(output(small(batch_size=50).fit(X, Y), X), output(kept, X))


@pytest.mark.parametrize(
    "model",
    [small(batch_norm=True, dropout=0.2), small(MLPRegressor), small(MLPRegressor, loss="poisson")],
    ids=["classifier", "regressor", "poisson"],
)
def test_the_torch_module_predicts_the_same_and_is_differentiable(model):
    model = clone(model).fit(X, Y)
    module, rows = model.to_torch(), torch.tensor(X[:3], requires_grad=True)
    assert_allclose(module(rows).detach().squeeze(), output(model, X[:3]), rtol=1e-10)
    assert torch.autograd.gradcheck(module, rows, atol=1e-4)


@pytest.mark.parametrize("sizes", [(16,), "auto"], ids=["folded", "asinh"])
def test_the_torch_module_takes_gaps_that_the_fit_never_saw(sizes):
    model = small(hidden_layer_sizes=sizes).fit(X, Y)
    rows = np.where(np.eye(5, 13), np.nan, X[:5]).astype(np.float32)
    expected = model.predict_proba(rows.astype(float))
    for module in model.to_torch(), as_module(model, rows).append(torch.nn.Softmax(1)):
        assert_allclose(module(torch.tensor(rows)).detach(), expected, rtol=1e-10)


@pytest.mark.parametrize("solver", ["adamw", "lbfgs"])
def test_alpha_is_that_of_ridge_with_repeated_rows_and_several_targets(solver):
    rows = np.repeat(Z[::15], 10, axis=0)
    x, y = rows[:, :3], rows[:, 3:6]
    model = MLPRegressor(alpha=30, solver=solver, **LINEAR).fit(x, y)
    assert_allclose(model.predict(x), Ridge(30).fit(x, y).predict(x), atol=5e-3)


def test_a_narrow_regressor_does_not_memorise_a_small_noisy_table():
    shortfalls = []
    for seed in range(5):
        x, y = datasets.make_regression(1200, 15, n_informative=8, noise=150, random_state=seed)
        models = Ridge(), MLPRegressor((10,), max_iter=1000, random_state=seed)
        best, ours = (m.fit(x[:200], y[:200]).score(x[200:], y[200:]) for m in models)
        shortfalls.append(best - ours)
    assert np.mean(shortfalls) < 0.18  # Following the gap alone gives 0.3.


def test_hidden_features_are_what_the_last_layer_reads():
    model = small(hidden_layer_sizes=(9, 5)).fit(X, Y)
    scores = model.hidden_features(X) @ model.coefs_[-1] + model.intercepts_[-1]
    assert_allclose(special.softmax(scores, axis=1), model.predict_proba(X))


def test_predictions_follow_the_fitted_network_and_not_later_parameters():
    model = small().fit(X, Y)
    expected = output(model, X)
    model.set_params(activation="tanh", scale_inputs=False, batch_norm=True, device="cuda:99")
    assert_array_equal(output(model, X), expected)


@pytest.mark.parametrize(("solver", "rate"), [("sgd", 1e3), ("adam", 1e3), ("adamw", 1e30)])
def test_a_diverging_fit_says_so(solver, rate):
    model = small(MLPRegressor, solver=solver, learning_rate_init=rate)
    with pytest.raises(ValueError, match=r"MLPRegressor diverged.*learning_rate_init"):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_model():
    class CtrlC(Callback):
        def on_epoch_end(self, net, **kwargs):
            signal.default_int_handler(signal.SIGINT, None)

    model = small(warm_start=True).fit(X, Y)
    before = pickle.dumps(model)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[CtrlC()]).fit(X, 2 - Y)
    assert pickle.dumps(model.set_params(callbacks=None)) == before


def test_a_skorch_callback_can_end_a_fit():
    stop = EarlyStopping("train_loss", patience=3, threshold=0.9)
    assert small(callbacks=[stop]).fit(X, Y).n_iter_ == 4


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (callbacks.EpochScoring("accuracy"), "EpochScoring.*validation_loss_curve_"),
        (("named", callbacks.BatchScoring("accuracy")), "BatchScoring.*validation_loss_curve_"),
        (callbacks.LRScheduler("StepLR", step_size=1), "learning_rate='constant'"),
        (callbacks.InputShapeSetter, "shape from X"),
        (callbacks.Checkpoint(f_pickle="net.pkl"), "cannot be pickled"),
        (EarlyStopping(), "'valid_loss'.*given validation rows"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(callback, message):
    with pytest.raises(ValueError, match=message):
        small(callbacks=[callback]).fit(X, Y)


def test_a_scheduler_acts_and_leaves_no_tensor_in_the_model():
    halt = callbacks.LRScheduler("StepLR", step_size=1, gamma=0.0)
    model = small(learning_rate="constant", max_iter=4, callbacks=[halt]).fit(X, Y)
    one_epoch = small(learning_rate="constant", max_iter=1, callbacks=[Callback()]).fit(X, Y)
    assert_array_equal(output(model, X), output(one_epoch, X))
    assert b"_rebuild_tensor" not in pickle.dumps(model)


def test_frozen_parameters_keep_the_values_that_a_callback_gave_them():
    chosen = [
        callbacks.Initializer("coefs.0", fn=torch.nn.init.ones_),
        callbacks.Freezer("coefs.0"),
    ]
    model = small(max_iter=3, scale_inputs=False, callbacks=chosen)
    assert_array_equal(model.fit(Z, Y).coefs_[0], 1)


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"learning_rate": "halving", "halving_epochs": 2}, [1, 1, 0.5, 0.5, 0.25]),
        ({"learning_rate": "exponential_decay", "rate_decay": 0.3}, np.exp(-0.3 * np.arange(5))),
        ({"learning_rate": "inverse_time", "rate_decay": 2}, 1 / (1 + 2 * np.arange(5))),
    ],
)
def test_a_decay_follows_the_epochs_through_partial_fit(options, factors):
    rates = []

    class Rates(Callback):
        def on_epoch_end(self, net, **kwargs):
            rates.append(net.optimizer_.param_groups[0]["lr"])

    model = small(MLPRegressor, learning_rate_init=0.01, max_iter=3, callbacks=[Rates()], **options)
    model.fit(X, Y).partial_fit(X, Y).partial_fit(X, Y)
    assert_allclose(rates, 0.01 * np.array(factors))


def test_the_slope_of_leaky_relu():
    model = small(activation="leaky_relu", negative_slope=0.3).fit(X, Y)
    z = X @ model.coefs_[0] + model.intercepts_[0]
    assert_allclose(model.hidden_features(X), np.maximum(z, 0.3 * z), atol=1e-12)
    assert model.to_torch()[2].negative_slope == 0.3


def test_unshuffled_batches_follow_the_rows():
    targets = []

    class Targets(Callback):
        def on_batch_begin(self, net, batch, **kwargs):
            targets.extend(batch[1].tolist())

    small(shuffle=False, batch_size=50, max_iter=2, callbacks=[Targets()]).fit(X[::-1], Y[::-1])
    assert targets == 2 * Y[::-1].tolist()


def test_max_iter_is_a_cap_unless_the_length_is_asked_for():
    def length(**options):
        return small(hidden_layer_sizes=2, **options).fit(X, Y).n_iter_

    usual = length(max_iter="auto")
    assert length(max_iter=7) == 7
    assert usual < length(max_iter="auto", learning_rate_init=1e-3) < length(max_iter=10**9) < 700
    assert length(max_iter=700, learning_rate="one_cycle") == 700
    assert length(max_iter=700, n_iter_no_change=np.inf) == 700


def test_one_row_is_predicted_as_among_others():
    model = small().fit(X, Y)
    assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1])
    with pytest.raises(ValueError, match="infinity"):
        model.predict(np.full((1, 13), np.inf))
    with pytest.warns(UserWarning, match="feature names"):
        model.fit(pd.DataFrame(X).add_prefix("x"), Y).predict(X[:1])


def test_only_a_run_cut_short_warns():
    for options in ({"max_iter": 1}, {"max_iter": 5, "learning_rate": "constant"}):
        with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
            small(**options).fit(X, Y)
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        small(max_iter="auto").fit(X, Y)
        small(learning_rate="constant", tol=1).fit(X, Y)
        small().partial_fit(X, Y, classes=[0, 1, 2])


def continued(**changes):
    return small(max_iter=1, warm_start=True).fit(X, Y).set_params(**changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small(hidden_layer_sizes=(4, 0)).fit(X, Y), "hidden_layer_sizes"),
        (lambda: small(hidden_layer_sizes=(10**5,) * 2).fit(X, Y), "GiB.*hidden_layer_sizes"),
        (lambda: small(dropout=[0.1, 0.1]).fit(X, Y), "dropout"),
        (lambda: small(n_snapshots=10**9).fit(X, Y), "GiB.*n_snapshots"),
        (lambda: small(scale_inputs=False).fit(X, Y), "diverged.*scale_inputs=True"),
        (lambda: small(dropout=[1.0]).fit(X, Y), "dropout"),
        (lambda: small(device="tpu").fit(X, Y), "device"),
        (lambda: small(callbacks=[print]).fit(X, Y), "callbacks"),
        (lambda: small().fit(X, Y * 0), "1 class"),
        (lambda: small().fit(X, np.c_[Y, Y]), "MultiOutputClassifier"),
        (lambda: small().fit(X, Y, X_val=X), "both X_val and y_val"),
        (lambda: small().fit(X, Y, X_val=X[:, 1:], y_val=Y), "12 features"),
        (lambda: small().fit(X, Y, X_val=X, y_val=Y + 1), "label 3, which is not among"),
        (lambda: small(early_stopping=True).fit(X[:2], [0, 1]), "cannot spare"),
        (lambda: small(MLPRegressor).fit(X, Y, X_val=X[:1], y_val=Y[:1]), "one distinct row"),
        (lambda: small(class_weight={0: -1}).fit(X, Y), "class_weight"),
        (lambda: small(class_weight="balanced").fit(X, Z > 0), "one class per row"),
        (lambda: small().partial_fit(X, Y), "classes must be passed"),
        (lambda: continued().partial_fit(X, Y, classes=[0, 1]), "not the same"),
        (lambda: continued(class_weight="balanced").partial_fit(X, Y), "dict"),
        (lambda: continued(early_stopping=True).partial_fit(X, Y), "early_stopping"),
        (lambda: continued().fit(X, Y % 2), r"lacks the classes \[2\]"),
        (lambda: small(solver="lbfgs", dropout=[0.1]).fit(X, Y), "lbfgs.*dropout"),
        (lambda: small(solver="lbfgs", callbacks=[Callback()]).fit(X, Y), "lbfgs.*callbacks"),
        (lambda: small(solver="lbfgs").fit(X, Y, X_val=X, y_val=Y), "lbfgs.*X_val"),
        (lambda: continued(activation="tanh").fit(X, Y), "cannot continue with activation"),
        (lambda: small(MLPRegressor, loss="poisson").fit(X, Y - 1), "non-negative"),
        (lambda: small(MLPRegressor).fit(X, Y * 1e200), "too large"),
        (lambda: small(MLPRegressor).partial_fit(X, Y).partial_fit(X, Z), "13 column"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_baseline_carries_only_what_the_user_set():
    assert MLPClassifier()._baseline().hidden_layer_sizes == (100,)
    baseline = MLPRegressor((7, 3), "tanh", random_state=4)._baseline()
    assert isinstance(baseline, neural_network.MLPRegressor)
    assert (baseline.hidden_layer_sizes, baseline.activation) == ((7, 3), "tanh")
    assert baseline.random_state == 4
    assert MLPClassifier(activation="sigmoid")._baseline().activation == "logistic"
