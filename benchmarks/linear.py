"""The linear models beside their counterparts in scikit-learn."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler, normalize

from sklearn_ml480 import LinearClassifier, LinearRegressor

from .harness import Row, Settings, benchmark, cpu_time, quiet, time_and_memory, time_in_turn
from .one_hot import beside_one_hot

# A fit is timed again while that takes under this many seconds in all, up to this many times.
TIMING_BUDGET, MAX_REPEATS = 0.15, 5


def _table(settings: Settings, name: str, *, classes: bool, scaled: bool = True) -> list[Any]:
    X, X_test, y, y_test = settings.split(name, stratify=classes)
    both = pd.get_dummies(pd.concat([X, X_test])).to_numpy(float)
    X, X_test = both[: len(y)], both[len(y) :]
    if scaled:
        scaler = StandardScaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if classes:
        codes = pd.factorize(pd.concat([y, y_test]))[0]
        y, y_test = codes[: len(y)], codes[len(y) :]
    keep = slice(None, None, 10 if settings.quick else 1)
    return [np.ascontiguousarray(X[keep]), X_test, np.asarray(y)[keep], y_test]


def _words(n_rows: int, n_columns: int) -> tuple[Any, Any]:
    """Return rows like a bag of words, and a noisy linear function of them."""
    rng = np.random.default_rng(0)
    columns = (n_columns ** rng.random(50 * n_rows)).astype(np.int32)
    rows = np.arange(n_rows, dtype=np.int32).repeat(50)
    X = normalize(sparse.csr_array((np.ones(len(rows)), (rows, columns))).sqrt())
    y = X @ rng.normal(size=X.shape[1])
    return X, y + rng.normal(scale=0.3, size=n_rows)


def _fit(model: Any, X: Any, y: Any) -> bool:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    return not any(issubclass(each.category, ConvergenceWarning) for each in caught)


def _cost(model: Any, X: Any, X_test: Any, y: Any, y_test: Any) -> float:
    """Return the objective of logistic regression at ``C=1``, or else the test error."""
    with quiet():
        model.fit(X, y)
    if not hasattr(model, "predict_proba"):
        return 1 - model.score(X_test, y_test)
    return log_loss(y, model.predict_proba(X), normalize=False) + np.sum(model.coef_**2) / 2


def _stopped_at_peers_quality(model: Any, data: list[Any]) -> Any:
    """Return the model with the least ``max_iter`` whose cost is no higher than its peer's."""
    model = clone(model).set_params(random_state=0, max_iter=1)
    goal = _cost(model._baseline(), *data)
    while _cost(model, *data) > goal and model.n_iter_ == model.max_iter:
        model.max_iter += 1
    return model


def _beside_peer(name: str, data: list[Any], *models: Any, other: Any = None) -> Iterator[Row]:
    X, X_test, y, y_test = data
    for model in models:
        model.set_params(random_state=0)
        peer = other or model._baseline()
        jobs = {"ours": partial(_fit, model, X, y), "peer": partial(_fit, peer, X, y)}
        _fit(model, X[::10], y[::10])  # compiles the kernels
        runs = (time_and_memory(job, cpu_time)[:2] for job in jobs.values())
        seconds, memory = zip(*runs, strict=True)
        repeats = np.clip(int(TIMING_BUDGET / min(seconds)), 1, MAX_REPEATS)
        ours, theirs = time_in_turn(jobs, repeats=repeats).values()
        is_stopped = model.max_iter != type(model)().max_iter
        yield {
            "Data": name,
            "Model": f"{model.loss}, {model.penalty}" + is_stopped * f", max_iter={model.max_iter}",
            "Peer": type(peer).__name__ + ("" if theirs.result else " *"),
            "Our score": f"{model.score(X_test, y_test):.4f}" + ("" if ours.result else " *"),
            "Its score": f"{peer.score(X_test, y_test):.4f}",
            "Ours (s)": ours.seconds,
            "Peer (s)": theirs.seconds,
            "Speed-up": theirs.seconds / ours.seconds,
            "Ours (MiB)": memory[0],
            "Peer (MiB)": memory[1],
        }


@benchmark("LinearClassifier: accuracy, time and memory")
def linear_classifier(settings: Settings) -> list[Row]:
    """A warm fit at default settings, and test accuracy. Columns are standardised unless marked
    raw, and text is one-hot encoded. The last two data sets are generated. A star marks a fit
    that warned that it had not converged. Memory is the rise in the peak. Short fits are the best
    of up to five.

    A row with `max_iter` compares at equal quality. Ours is stopped after the fewest steps that
    reach the peer's penalised objective, for logistic regression, or its test accuracy, for the
    perceptron. Such a fit warns that it stopped early. Our perceptron averages its weights and
    `Perceptron` does not, so it is also set beside an `SGDClassifier` that does, with unit steps.

    L1 logistic regression is set beside the `saga` solver, which takes any number of classes.
    `liblinear`, which takes two and may be quicker there, is not timed.
    """
    load, model, rows = partial(_table, settings, classes=True), LinearClassifier, []
    margins = [model("squared_hinge"), model("hinge"), model("perceptron")]
    averaged = SGDClassifier(
        "perceptron", penalty=None, learning_rate="constant", eta0=1, average=True, random_state=0
    )
    for name in ("spambase", "magic", "pendigits"):
        data = load(name)
        logistic, perceptron = (_stopped_at_peers_quality(m, data) for m in (model(), margins[-1]))
        rows += _beside_peer(name, data, model(), logistic, model(penalty="l1"), *margins)
        rows += _beside_peer(name, data, perceptron)
        rows += _beside_peer(name, data, margins[-1], other=averaged)
    rows += _beside_peer("letter", load("letter"), model(), model("squared_hinge"))
    rows += _beside_peer("adult", load("adult"), model())
    for name in ("spambase", "satimage"):
        rows += _beside_peer(f"{name}, raw", load(name, scaled=False), model())
    n = 4_000 if settings.quick else 40_000
    X, y = make_classification(3 * n, 100, n_informative=30, random_state=0)
    rows += _beside_peer(f"dense {3 * n:,} x 100", train_test_split(X, y, random_state=0), model())
    X, y = _words(n, n)
    data = train_test_split(X, y > np.median(y), random_state=0)
    sparse_models = [model(), model("squared_hinge"), model("squared_hinge", penalty="l1", C=0.1)]
    return [*rows, *_beside_peer(f"sparse {n:,} x {n:,}", data, *sparse_models, model("hinge"))]


@benchmark("LinearRegressor: R2, time and memory")
def linear_regressor(settings: Settings) -> list[Row]:
    """Measured as for `LinearClassifier`, with R² on the test rows as the score. The lasso's
    `alpha` is a hundredth of the target's standard deviation, and on the sparse data 1e-4.
    """
    load, model, rows = partial(_table, settings, classes=False), LinearRegressor, []
    n = 4_000 if settings.quick else 40_000
    X, y = make_regression(3 * n, 100, noise=50, random_state=0)
    tables = {name: load(name) for name in ("california_housing", "power_plant", "wine_white")}
    tables["california_housing, raw"] = load("california_housing", scaled=False)
    tables[f"dense {3 * n:,} x 100"] = train_test_split(X, y, random_state=0)
    for name, data in tables.items():
        lasso = model(penalty="l1", alpha=float(np.std(data[2])) / 100)
        rows += _beside_peer(name, data, model(), lasso, model("huber", alpha=1e-4))
    data = train_test_split(*_words(n, n), random_state=0)
    lasso = model(penalty="l1", alpha=1e-4)
    return [*rows, *_beside_peer(f"sparse {n:,} x {n:,}", data, model(), lasso)]


@benchmark("Linear models: raw frames", one_thread=True)
def linear_frames(settings: Settings) -> list[Row]:
    """Fit the defaults on a raw frame, and scikit-learn's behind `OneHotEncoder`, `SimpleImputer`
    and `StandardScaler`. The loss is the Brier score or the root mean squared error.
    """
    return beside_one_hot(settings, LinearClassifier(), LinearRegressor())
