"""MLPClassifier and MLPRegressor against scikit-learn and stock skorch."""

import subprocess
import sys
import timeit
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, neural_network
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import sklearn_ml480
from sklearn_ml480._kernels.simd.matmul import multiply
from sklearn_ml480.neural.mlp._fused import aligned_zeros

from ..harness import Row, Settings, benchmark, quiet, time_and_memory, time_in_turn


def scaled(peer: Any) -> Any:
    return make_pipeline(StandardScaler(), peer(random_state=0))


def warm_up() -> None:
    sklearn_ml480.MLPClassifier(4).fit(np.eye(2), [0, 1])


def fit_in_turn(models: dict[str, Any], X: Any, y: Any, settings: Settings) -> dict[str, Any]:
    warm_up()
    n_rows = 300 if settings.quick else len(X)
    with quiet():
        jobs = {name: partial(model.fit, X[:n_rows], y[:n_rows]) for name, model in models.items()}
        return time_in_turn(jobs, repeats=1)


@benchmark("MLPClassifier: default settings on five tables")
def mlp_tables(settings: Settings) -> list[Row]:
    """Each model is fitted once at its defaults and scored on the table's test rows. The peers,
    scikit-learn's `MLPClassifier` and `HistGradientBoostingClassifier` (boosting), get a
    `StandardScaler`; ours gets the raw columns. Accuracy is in percent.
    """
    names = ["letter", "satimage", "pendigits", "spambase", "magic"]
    figures = []
    for name in names:
        X, X_test, y, y_test = settings.split(name)
        order = np.random.default_rng(0).permutation(len(X))
        models = {
            "ours": sklearn_ml480.MLPClassifier(random_state=0),
            "MLP": scaled(neural_network.MLPClassifier),
            "boosting": scaled(HistGradientBoostingClassifier),
        }
        fits = fit_in_turn(models, X.iloc[order], y.iloc[order], settings).values()
        figures.append(
            [
                [
                    100 * model.score(X_test, y_test),
                    log_loss(y_test, model.predict_proba(X_test)),
                    seconds,
                ]
                for seconds, model in fits
            ]
        )

    def row(name: str, values: Any) -> Row:
        accuracy, loss, seconds = np.transpose(values)
        return {
            "Table": name,
            "Accuracy: ours / MLP / boosting": " / ".join(f"{x:.2f}" for x in accuracy),
            "Log loss: ours / MLP": f"{loss[0]:.3f} / {loss[1]:.3f}",
            "Fit (s): ours / MLP": f"{seconds[0]:.1f} / {seconds[1]:.1f}",
            "Points over MLP": f"{accuracy[0] - accuracy[1]:+.2f}",
            "Speed-up": seconds[1] / seconds[0],
        }

    return [*map(row, names, figures), row("mean", np.mean(figures, axis=0))]


@benchmark("MLPClassifier: default settings on small tables")
def mlp_small_tables(settings: Settings) -> list[Row]:
    """Stratified four-fold cross-validation, three times over, on the same folds: a single test
    set of these tables has too few rows to tell two models apart. scikit-learn's `MLPClassifier`
    gets a `StandardScaler`. Accuracy is in percent.
    """
    tables = {"wine": datasets.load_wine(return_X_y=True)}
    tables["iris"] = datasets.load_iris(return_X_y=True)
    for name in ("sonar", "ionosphere"):
        table = settings.table(name)
        tables[name] = table.drop(columns="target"), table["target"]
    n_splits, n_repeats = (2, 1) if settings.quick else (4, 3)
    folds = RepeatedStratifiedKFold(n_splits=n_splits, n_repeats=n_repeats, random_state=0)
    models = [sklearn_ml480.MLPClassifier(random_state=0), scaled(neural_network.MLPClassifier)]
    rows = []
    for name, (X, y) in tables.items():
        with quiet():
            runs = [
                cross_validate(model, X, y, cv=folds, scoring=["accuracy", "neg_log_loss"])
                for model in models
            ]
        accuracy = [f"{100 * run['test_accuracy'].mean():.1f}" for run in runs]
        loss = [f"{-run['test_neg_log_loss'].mean():.3f}" for run in runs]
        rows.append(
            {
                "Table": name,
                "Accuracy: ours / MLP": " / ".join(accuracy),
                "Log loss: ours / MLP": " / ".join(loss),
            }
        )
    return rows


@benchmark("MLPRegressor: default settings")
def mlp_regression(settings: Settings) -> list[Row]:
    """Root mean squared error on a quarter of the rows, after training on at most 5,000 of the
    others. scikit-learn's `MLPRegressor` and `HistGradientBoostingRegressor` get standardised
    columns and a standardised target.
    """

    def peer(kind: Any) -> Any:
        return TransformedTargetRegressor(scaled(kind), transformer=StandardScaler())

    rows = []
    for name in ("california_housing", "kin8nm", "power_plant", "concrete", "energy"):
        X, X_test, y, y_test = settings.split(name, stratify=False)
        models = {
            "Ours": sklearn_ml480.MLPRegressor(random_state=0),
            "MLP": peer(neural_network.MLPRegressor),
            "Boosting": peer(HistGradientBoostingRegressor),
        }
        errors = {
            label: root_mean_squared_error(y_test, fit.result.predict(X_test))
            for label, fit in fit_in_turn(models, X[:5000], y[:5000], settings).items()
        }
        rows.append({"Table": name, **errors})
    return rows


COMMON_SETTINGS: list[dict[str, Any]] = [
    {},
    {"max_iter": 50},
    {"max_iter": 1000},
    {"hidden_layer_sizes": (100,), "learning_rate_init": 0.001},
    {"hidden_layer_sizes": (100,), "solver": "adam", "learning_rate_init": 0.001, "max_iter": 200},
    {"hidden_layer_sizes": (100, 50), "activation": "relu", "solver": "adam", "max_iter": 500},
    {"hidden_layer_sizes": (10,), "max_iter": 1000},
    {"hidden_layer_sizes": (50, 50), "activation": "tanh", "alpha": 0.05},
    {"activation": "logistic", "max_iter": 500},
    {"alpha": 1.0, "max_iter": 1000},
    {"learning_rate_init": 0.01, "batch_size": 32},
    {"early_stopping": True, "max_iter": 500},
    {"solver": "adam", "learning_rate": "adaptive", "max_iter": 500},
    {"solver": "sgd", "max_iter": 500},
    {"solver": "sgd", "learning_rate": "constant", "learning_rate_init": 0.01},
    {"solver": "lbfgs"},
    {"hidden_layer_sizes": (5, 2), "solver": "lbfgs", "alpha": 1e-5},
    {"hidden_layer_sizes": (50,), "shuffle": False},
]


def settings_tables() -> dict[str, tuple[Any, Any]]:
    line = np.linspace(-6, 6, 400)
    return {
        "digits": datasets.load_digits(return_X_y=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "moons": datasets.make_moons(400, noise=0.25, random_state=0),
        "sine": (line[:, None], np.sin(line)),
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "Friedman 1": datasets.make_friedman1(600, noise=1.0, random_state=0),
    }


def settings_score(library: Any, options: dict[str, Any], X: Any, y: Any, seed: int) -> float:
    """Return the score on half of the rows of a fit to the others, all standardised."""
    is_regression = y.dtype.kind == "f"
    kind = library.MLPRegressor if is_regression else library.MLPClassifier
    X, X_test, y, y_test = train_test_split(
        scale(X), scale(y) if is_regression else y, test_size=0.5, random_state=seed
    )
    with quiet():
        return 100 * kind(random_state=seed, **options).fit(X, y).score(X_test, y_test)


@benchmark("The perceptrons under scikit-learn's common settings", one_thread=True)
def mlp_settings(settings: Settings) -> list[Row]:
    """Ours / scikit-learn's, given the same arguments, columns and targets, which are standardised.
    A cell is the accuracy, or for the last three tables R², in percent, averaged over three random
    splits in half. Differences of a point or so are within the noise of those splits.
    """
    rows = []
    for options in COMMON_SETTINGS[: 2 if settings.quick else None]:
        row = {"Arguments": ", ".join(f"`{k}={v!r}`" for k, v in options.items()) or "None"}
        for name, (X, y) in settings_tables().items():
            seeds = range(1 if settings.quick else 3)
            row[name] = " / ".join(
                f"{np.mean([settings_score(library, options, X, y, seed) for seed in seeds]):.1f}"
                for library in (sklearn_ml480, neural_network)
            )
        rows.append(row)
    return rows


@benchmark("MLPClassifier: the same network")
def mlp_speed(settings: Settings) -> list[Row]:
    """Five epochs on 20,000 rows of 16 columns and 4 classes: layers (128, 128), ReLU, Adam at a
    constant 0.001, batches of 200, no noise and no penalty. The best of three fits. Stock skorch
    is `NeuralNetClassifier` on float32 arrays, with its own data loader, its default callbacks
    and torch's default Adam. Its validation split is off, so that all three train on the same
    rows, and so is its printing.
    """
    import skorch
    from torch import nn, optim

    X, y = datasets.make_classification(
        2000 if settings.quick else 20_000, 16, n_informative=10, n_classes=4, random_state=0
    )
    X = StandardScaler().fit_transform(X)
    shared = {
        "activation": "relu",
        "solver": "adam",
        "alpha": 0.0,
        "beta_2": 0.999,
        "batch_size": 200,
        "learning_rate": "constant",
        "learning_rate_init": 1e-3,
        "max_iter": 5,
        "random_state": 0,
    }
    ours = sklearn_ml480.MLPClassifier(
        (128, 128), dropout=0.0, input_noise=0.0, label_smoothing=0.0, **shared
    )
    counterpart = neural_network.MLPClassifier((128, 128), **shared)
    X32 = X.astype(np.float32)

    def stock() -> Any:
        layers = nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)
        return skorch.NeuralNetClassifier(
            nn.Sequential(*layers),
            criterion=nn.CrossEntropyLoss,
            optimizer=optim.Adam,
            lr=1e-3,
            batch_size=200,
            max_epochs=5,
            train_split=None,
            iterator_train__shuffle=True,
            verbose=0,
        ).fit(X32, y)

    jobs = {
        "ours": partial(ours.fit, X, y),
        "scikit-learn": partial(counterpart.fit, X, y),
        "stock skorch": stock,
    }
    with quiet():
        timed = time_in_turn(jobs)
    return [
        {
            "Model": name,
            "Fit (s)": seconds,
            "Training accuracy": model.score(X32, y),
            "Ours is faster by": seconds / timed["ours"].seconds,
        }
        for name, (seconds, model) in timed.items()
    ]


def speed_row(work: str, ours: Any, theirs: Any, n_calls: int = 1) -> Row:
    with quiet():
        timed = time_in_turn({"ours": ours, "theirs": theirs})
    own, other = (1000 * timing.seconds / n_calls for timing in timed.values())
    return {"Work": work, "Ours (ms)": own, "scikit-learn (ms)": other, "Speed-up": other / own}


@benchmark("MLPClassifier: the same layers and epochs")
def mlp_same_layers(settings: Settings) -> list[Row]:
    """Four epochs in batches of 200 on 40,000 standardised rows of 9 columns, with everything else
    at its default. The best of three fits, whose time includes our scaling of the columns and our
    measuring of the regularisation. "Of the limit" is the rate of our matrix products over the
    whole fit, as a share of the best rate of the same kernel on one core. That kernel uses the
    widest vectors that the processor has, and scikit-learn those that its BLAS is set to use.
    """
    X, y = datasets.make_classification(
        2000 if settings.quick else 40_000, 9, n_informative=6, random_state=0
    )
    X, shared = scale(X), {"max_iter": 4, "batch_size": 200, "random_state": 0}
    a, b, product = (aligned_zeros(*shape) for shape in [(512, 96), (96, 96), (512, 96)])
    seconds = min(timeit.repeat(partial(multiply, a, b, b[0], product, False), number=200))
    limit = 200 * 2 * a.size * len(b) / seconds
    rows = []
    for sizes in (32,), (96, 96), (256, 256):
        models = [kind.MLPClassifier(sizes, **shared) for kind in (sklearn_ml480, neural_network)]
        row = speed_row(str(sizes), *(partial(model.fit, X, y) for model in models))
        # Forward, the gradient in the weights, and except in the first layer that in the inputs.
        n_weights = [coef.size for coef in models[0].coefs_]
        flops = 2 * (3 * sum(n_weights) - n_weights[0]) * shared["max_iter"] * len(X)
        row["Of the limit"] = f"{flops / (row['Ours (ms)'] / 1000) / limit:.0%}"
        accuracy = " / ".join(f"{model.score(X, y):.3f}" for model in models)
        rows.append(row | {"Training accuracy: ours / scikit-learn": accuracy})
    return rows


@benchmark("MLPClassifier: tiny tables and single rows")
def mlp_small_work(settings: Settings) -> list[Row]:
    """Both models have their default settings and standardised columns. The best of three fits,
    and of three runs of 200 predictions.
    """

    def one_by_one(model: Any, X: Any) -> list[Any]:
        return [model.predict(X[:1]) for _ in range(200)]

    rows = []
    for name, load in {"iris": datasets.load_iris, "wine": datasets.load_wine}.items():
        X, y = load(return_X_y=True)
        X = scale(X)
        models = [kind.MLPClassifier(random_state=0) for kind in (sklearn_ml480, neural_network)]
        rows.append(speed_row(f"Fit on {name}", *(partial(m.fit, X, y) for m in models)))
        jobs = [partial(one_by_one, model, X) for model in models]
        rows.append(speed_row(f"Predict one row of {name}", jobs[0], jobs[1], 200))
    return rows


@benchmark("Small networks beside a busy core")
def network_busy_core(settings: Settings) -> list[Row]:
    """The best of three fits on 4,000 rows of 9 columns, on an idle machine and then while another
    process spins on one core. Dropout takes the perceptron through autograd.
    """
    X, y = datasets.make_classification(400 if settings.quick else 4000, 9, random_state=0)
    steps = 2 if settings.quick else 20
    models = {
        "MLPClassifier": sklearn_ml480.MLPClassifier(random_state=0),
        "MLPClassifier with dropout": sklearn_ml480.MLPClassifier(dropout=0.1, random_state=0),
        "FlowDensity": sklearn_ml480.FlowDensity(max_iter=steps, random_state=0),
        "WGANSampler": sklearn_ml480.WGANSampler(max_iter=10 * steps, random_state=0),
    }
    jobs = {
        name: partial(model.fit, X, y if is_classifier(model) else None)
        for name, model in models.items()
    }
    repeats = 1 if settings.quick else 3
    with quiet():
        idle = time_in_turn(jobs, repeats)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
            try:
                busy = time_in_turn(jobs, repeats)
            finally:
                spinner.kill()
    return [
        {
            "Model": name,
            "Idle (s)": idle[name].seconds,
            "One core busy (s)": busy[name].seconds,
            "Ratio": busy[name].seconds / idle[name].seconds,
        }
        for name in jobs
    ]


@benchmark("MLPClassifier: time and memory as the rows grow")
def mlp_growth(settings: Settings) -> list[Row]:
    """One epoch of a (64,) network on float32 rows of 200 columns. Memory is the rise in the
    process's peak during the fit, beside the size of X itself.
    """
    warm_up()
    rows = []
    for n_rows in (1000, 10_000) if settings.quick else (50_000, 500_000):
        X = np.random.default_rng(0).standard_normal((n_rows, 200), np.float32)
        fit = partial(sklearn_ml480.MLPClassifier(64, max_iter=1).fit, X, X[:, 0] > X[:, 1])
        with quiet():
            seconds, memory, _ = time_and_memory(fit)
        rows.append(
            {
                "Rows": f"{n_rows:,}",
                "X (MiB)": X.nbytes / 2**20,
                "Fit (s)": seconds,
                "Fit (MiB)": memory,
            }
        )
    return rows
