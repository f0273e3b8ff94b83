"""The ensembles beside their counterparts, given the arguments that users commonly pass."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, ensemble
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import sklearn_ml480

from ..harness import Row, Settings, benchmark, cpu_time

MOST_ROWS = 600
COUNTERPARTS = {
    "AdaBoostHedge": ensemble.AdaBoostClassifier,
    "GradBoostClassifier": ensemble.GradientBoostingClassifier,
    "GradBoostRegressor": ensemble.GradientBoostingRegressor,
}
FOREST: list[dict[str, Any]] = [
    {"n_estimators": 30},
    {"n_estimators": 30, "max_depth": 5, "min_samples_leaf": 4, "min_samples_split": 10},
    {"n_estimators": 30, "max_features": "log2", "max_samples": 0.5},
]
BOOSTING: list[dict[str, Any]] = [
    {"n_estimators": 100},
    {"n_estimators": 100, "learning_rate": 1.0, "max_depth": 1},
    {"n_estimators": 100, "learning_rate": 0.05, "max_depth": 4, "min_samples_split": 5},
    {"n_estimators": 100, "subsample": 0.5, "max_features": "sqrt", "min_samples_leaf": 10},
    {"n_estimators": 500, "n_iter_no_change": 5, "validation_fraction": 0.2, "tol": 0.01},
    {"n_iter_no_change": 10},
    {"learning_rate": 0.1, "max_depth": 3},
]
GRID: dict[str, list[dict[str, Any]]] = {
    "AdaBoostHedge": [
        {},
        {"n_estimators": 100, "learning_rate": 0.1},
        {"n_estimators": 50, "learning_rate": 1.5},
        {"estimator": DecisionTreeClassifier(max_depth=1), "n_estimators": 30},
        {"estimator": DecisionTreeClassifier(max_depth=3), "n_estimators": 20},
        {"estimator": GaussianNB(), "n_estimators": 10},
    ],
    "AdaBoostRegressor": [
        {},
        {"n_estimators": 50, "learning_rate": 0.1, "loss": "square"},
        {"estimator": DecisionTreeRegressor(max_depth=6), "n_estimators": 30},
    ],
    "RandomForestClassifier": [*FOREST, {"n_estimators": 30, "class_weight": "balanced"}],
    "RandomForestRegressor": FOREST,
    "BaggingClassifier": [
        {"n_estimators": 20},
        {"estimator": KNeighborsClassifier(), "max_samples": 0.5, "max_features": 0.5},
    ],
    "BaggingRegressor": [
        {"n_estimators": 20},
        {"estimator": KNeighborsRegressor(), "max_samples": 0.5, "bootstrap": False},
    ],
    "GradBoostClassifier": BOOSTING,
    "GradBoostRegressor": [
        *BOOSTING,
        {"n_estimators": 100, "loss": "huber"},
        {"n_estimators": 100, "loss": "absolute_error"},
        {"n_estimators": 100, "loss": "quantile", "alpha": 0.95},
        {"n_estimators": 100, "init": LinearRegression(), "ccp_alpha": 0.01},
    ],
}


def small_tables(settings: Settings, classes: bool) -> list[tuple[Any, Any]]:
    loaders = [datasets.load_diabetes]
    names = ["concrete", "wine_red"]
    if classes:
        loaders, names = [datasets.load_wine], ["ionosphere", "satimage"]
    tables = [load(return_X_y=True) for load in loaders]
    for name in [] if settings.quick else names:
        X = settings.table(name).drop(columns="split", errors="ignore")
        X = X.sample(min(len(X), MOST_ROWS), random_state=0)
        tables.append((X.drop(columns="target").to_numpy(), X["target"].to_numpy()))
    return tables


def cross_validated(kind: Any, arguments: dict[str, Any], tables: list[Any]) -> list[float]:
    """Return the loss on each table."""
    losses = []
    for X, y in tables:
        predicted = np.empty_like(y, dtype=y.dtype if is_classifier(kind()) else np.float64)
        for seed, (train, test) in enumerate(KFold(3, shuffle=True, random_state=0).split(X)):
            model = kind(**arguments, random_state=seed)
            predicted[test] = model.fit(X[train], y[train]).predict(X[test])
        if is_classifier(model):
            losses.append(100 * np.mean(predicted != y))
        elif arguments.get("loss") == "quantile":
            losses.append(100 * mean_pinball_loss(y, predicted, alpha=model.alpha) / y.std())
        else:
            losses.append(100 * np.sqrt(np.mean((predicted - y) ** 2)) / y.std())
    return losses


@benchmark("The same arguments, here and in scikit-learn", one_thread=True)
def ensemble_settings(settings: Settings) -> list[Row]:
    """Each model and its counterpart get the same arguments, and three folds of small tables.

    The classifiers' tables are wine, ionosphere and 600 rows of satimage, and their loss is the
    error rate in per cent. The regressors' are diabetes and 600 rows each of concrete and red wine.
    Their loss is the RMSE, or a quantile's pinball loss, in per cent of the target's standard
    deviation. A cell lists the three tables' losses, and the time is the CPU time of all nine fits.
    """
    rows = []
    for name, grid in GRID.items():
        ours = getattr(sklearn_ml480, name)
        theirs = COUNTERPARTS.get(name) or getattr(ensemble, name)
        tables = small_tables(settings, is_classifier(ours()))
        for arguments in grid[:1] if settings.quick else grid:
            listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
            row: Row = {"Model": name, "Arguments": f"`{listed}`" if listed else "None"}
            with warnings.catch_warnings(action="ignore"):
                for X, y in tables:  # compiles the kernels
                    ours(**arguments | {"n_estimators": 2}).fit(X, y)
                for label, kind in {"Ours": ours, "scikit-learn": theirs}.items():
                    seconds, losses = cpu_time(partial(cross_validated, kind, arguments, tables))
                    row[label] = " / ".join(f"{loss:.1f}" for loss in losses)
                    row[f"{label} (s)"] = seconds
            rows.append(row)
    return rows


@benchmark("Gradient boosting: coverage of quantiles", one_thread=True)
def boosting_quantiles(settings: Settings) -> list[Row]:
    """The band between the 0.05 and 0.95 quantiles, each 100 trees of depth 3 at a rate of 0.1.

    Each model is fitted to 600 rows, or half the table if that is less. A cell gives the per cent
    of the other rows that the band covers, which should be 90, and in brackets the two quantiles'
    mean pinball loss there, in per cent of the target's standard deviation.
    """
    shared = {"loss": "quantile", "max_depth": 3, "random_state": 0}
    models = {
        "GradBoostRegressor": lambda level: sklearn_ml480.GradBoostRegressor(
            alpha=level, n_estimators=100, **shared
        ),
        "GradientBoostingRegressor": lambda level: ensemble.GradientBoostingRegressor(
            alpha=level, **shared
        ),
        "HistGradientBoostingRegressor": lambda level: ensemble.HistGradientBoostingRegressor(
            quantile=level, **shared
        ),
    }
    names, rows = ["concrete", "energy", "kin8nm", "power_plant", "california_housing"], []
    for name in names[:1] if settings.quick else names:
        table = settings.table(name).drop(columns="split", errors="ignore")
        table = table.sample(frac=1, random_state=0)
        y, X, n = table.pop("target").to_numpy(), table.to_numpy(), min(MOST_ROWS, len(table) // 2)
        row: Row = {"Table": name}
        for label, make in models.items():
            band = {q: make(q).fit(X[:n], y[:n]).predict(X[n:]) for q in (0.05, 0.95)}
            covered = np.mean((band[0.05] <= y[n:]) & (y[n:] <= band[0.95]))
            loss = np.mean([mean_pinball_loss(y[n:], band[q], alpha=q) for q in band]) / y.std()
            row[label] = f"{100 * covered:.1f} ({100 * loss:.2f})"
        rows.append(row)
    return rows
