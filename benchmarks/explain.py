"""Explanations: the race with shap, the standard errors, adult, flipped labels and refits."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import sklearn_ml480 as ml
from sklearn_ml480.ensemble import tree_sum

from .datasets import standardised_split
from .harness import Row, Settings, benchmark, cpu_time, time_and_memory, time_in_turn

N_COLUMNS = 14


class Counted(BaseEstimator):
    """One number from a fitted model, with a count of the rows and the time that it took."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.n_rows_, self.seconds_ = function, 0, 0.0

    def fit(self, X: Any, y: Any = None) -> "Counted":
        return self

    def predict(self, X: Any) -> Any:
        self.n_rows_ += len(X)
        start = time.perf_counter()
        outputs = self.function(X)
        self.seconds_ += time.perf_counter() - start
        return outputs


def shuffled_split(settings: Settings, name: str) -> tuple[Any, ...]:
    X, X_test, y, y_test = standardised_split(settings, name, stratify=name != "california_housing")
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], X_test, y[order], y_test


def models(settings: Settings) -> Iterator[tuple[str, Callable[[Any], Any], Any, Any]]:
    """Yield a name, a probability, and training and test rows of 14 columns."""
    cases = [
        ("Logistic regression", "satimage", LogisticRegression(max_iter=1000)),
        ("Perceptron", "pendigits", MLPClassifier((32,), learning_rate_init=0.02, max_iter=30)),
        ("Boosted trees", "letter", HistGradientBoostingClassifier(max_iter=30, max_depth=5)),
    ]
    for label, name, model in cases:
        X, X_test, y, _ = shuffled_split(settings, name)
        X, X_test = X[:4000, :N_COLUMNS].copy(), X_test[:, :N_COLUMNS].copy()
        with warnings.catch_warnings(action="ignore"):
            model.set_params(random_state=0).fit(X, np.unique(y[:4000], return_inverse=True)[1] % 2)
        yield f"{label}, {name}", lambda X, m=model: m.predict_proba(X)[:, 1], X, X_test


def by_definition(function: Callable[[Any], Any], background: Any, rows: Any) -> Any:
    """Return exact values from every coalition, with none of the package's code."""
    d = rows.shape[1]
    masks = (np.arange(2**d)[:, None] >> np.arange(d) & 1).astype(bool)
    share = np.array([1 / (d * math.comb(d - 1, size)) for size in range(d)] + [0])
    sizes = masks.sum(axis=1, keepdims=True)
    worth = [sum(function(np.where(masks, x, b)) for b in background) for x in rows]
    return worth @ np.where(masks, share[sizes - 1], -share[sizes]) / len(background)


def relative_error(values: Any, exact: Any) -> float:
    return float(100 * np.linalg.norm(values - exact) / np.linalg.norm(exact))


def ours(model: Counted, background: Any, rows: Any, budget: int, seed: int = 0) -> Any:
    explainer = ml.ShapleyExplainer(
        FrozenEstimator(model), max_evaluations=budget, random_state=seed
    )
    return explainer.fit(background).explain(rows)


def race(function: Any, peer: str, background: Any, rows: Any, exact: Any, n_sets: int) -> Row:
    import shap

    model = Counted(function)

    def theirs() -> Any:
        np.random.seed(0)  # noqa: NPY002
        if peer == "kernel":
            explainer = shap.KernelExplainer(model.predict, background)
            return explainer.shap_values(rows, nsamples=n_sets, l1_reg=False, silent=True)
        masker = shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.PermutationExplainer(model.predict, masker, seed=0)
        return explainer(rows, max_evals=n_sets, silent=True).values

    def error_with(budget: int) -> float:
        return relative_error(ours(model, background, rows, budget).shapley_values, exact)

    def seconds_in_model() -> float:
        model.seconds_ = 0.0
        error_with(equal)
        return model.seconds_

    their_error = relative_error(theirs(), exact)
    equal = fewer = (model.n_rows_ - len(background)) // len(rows)
    while error_with(int(fewer / 2**0.5)) < their_error:
        fewer = int(fewer / 2**0.5)
    timed = time_in_turn(
        {"shap": theirs, "equal": seconds_in_model, "fewer": lambda: error_with(fewer)}, 2
    )
    seconds = timed["shap"].seconds
    return {
        "Background": len(background),
        "shap's explainer": peer,
        "Calls a row": f"{equal:,}",
        "Error, ours (%)": error_with(equal),
        "Error, shap (%)": their_error,
        "Sooner at equal calls": seconds / timed["equal"].seconds,
        "Ceiling": seconds / timed["equal"].result,
        "Sooner at a lower error": seconds / timed["fewer"].seconds,
    }


@benchmark("ShapleyExplainer: error and time against shap")
def explain_against_shap(settings: Settings) -> list[Row]:
    """Each model gives a probability from the first 14 columns of a table, and six test rows are
    explained. The error is the root-mean-square distance from the exact Shapley values, as a
    percentage of their own root mean square. shap gets 500 coalitions, its permutation explainer's
    default, and its kernel explainer selects no features. "Calls a row" counts the rows on which
    shap evaluates the model for one explanation, and ours is allowed no more.

    The last three columns are shap's time over another time, with the model's own time included.
    "Sooner at equal calls" is over ours, with that many calls. "Ceiling" is over the time spent in
    the model alone, which no explainer could beat with that many calls. "Sooner at a lower error"
    is over ours with fewer calls: they are divided by the square root of 2 for as long as our error
    stays below shap's.
    """
    table = []
    for name, function, X, X_test in models(settings):
        rows = X_test[: 1 if settings.quick else 6]
        for n_background in (10,) if settings.quick else (1, 10, 100):
            background = X[:n_background]
            exact = by_definition(function, background, rows)
            for peer in ("kernel", "permutation"):
                table.append({"Model": name, **race(function, peer, background, rows, exact, 500)})
    return table


def for_shap(model: Any) -> dict[str, Any]:
    """Return the last score of an ensemble on plain numbers, as shap takes a custom model."""
    trees, described = tree_sum(model), []
    for start, stop in pairwise(trees.roots):
        nodes = trees.nodes[start:stop]
        left, right = (np.where(nodes["left"], nodes[side], -1) for side in ("left", "right"))
        # shap rounds a threshold to float32, which must not carry it up to a row's value.
        rounded = nodes["threshold"].astype(np.float32)
        below = np.nextafter(rounded, np.float32(-np.inf))
        described.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": np.where(nodes["missing_right"], right, left),
                "features": np.where(nodes["left"], nodes["column"], -2),
                "thresholds": np.where(rounded > nodes["threshold"], below, rounded).astype(float),
                "values": trees.values[start:stop, -1:] / trees.divisor,
                "node_sample_weight": np.ones(len(nodes)),
            }
        )
    return {"trees": described, "base_offset": trees.constant[-1]}


@benchmark("ShapleyExplainer: tree ensembles against shap", one_thread=True)
def explain_trees(settings: Settings) -> list[Row]:
    """Each model is fitted at its defaults on 5,000 rows. shap's `TreeExplainer` is given the same
    trees and the whole background, with `feature_perturbation="interventional"`. Times are CPU
    time on one thread, for each of 50 test rows, or of 5 for shap on the larger background.
    "Set-up" is our `fit` and first row, which read the trees and the background once. "Difference"
    is the largest between the two sets of values, as a share of the largest value; shap works in
    float32.
    """
    import shap

    cases = [
        ("magic", ml.AdaBoostHedge(), "decision_function"),
        ("magic", ml.GradBoostClassifier(random_state=0), "decision_function"),
        ("california_housing", ml.GradBoostRegressor(random_state=0), "predict"),
        ("magic", ml.RandomForestClassifier(random_state=0), "predict_proba"),
        ("california_housing", ml.RandomForestRegressor(random_state=0), "predict"),
    ]
    n_rows, table = 300 if settings.quick else 5000, []
    for name, model, output in cases:
        X, X_test, y, _ = shuffled_split(settings, name)
        X, rows = (part.astype(np.float32).astype(float) for part in (X[:n_rows], X_test[:50]))
        described = for_shap(model.fit(X, y[:n_rows]))
        explainer = ml.ShapleyExplainer(FrozenEstimator(model), output=output)
        for size in (1, 100):  # compiles both ways of solving a tree
            explainer.fit(X[:size]).transform(rows[:1])
        for background, n_theirs in ((X[:100], 50), (X, 5)):
            set_up, _ = cpu_time(lambda e=explainer, b=background: e.fit(b).transform(b[:1]))
            seconds, values = cpu_time(explainer.transform, rows)
            masker = shap.maskers.Independent(background, max_samples=len(background))
            peer = shap.TreeExplainer(described, masker, feature_perturbation="interventional")
            explain = partial(peer.shap_values, check_additivity=False)
            their_seconds, theirs = cpu_time(explain, rows[:n_theirs])
            gap = np.abs(values[:n_theirs] - theirs).max() / np.abs(values).max()
            table.append(
                {
                    "Model": f"{type(model).__name__}, {name}",
                    "Trees": len(described["trees"]),
                    "Background": f"{len(background):,}",
                    "Set-up (s)": set_up,
                    "Ours (ms a row)": 1000 * seconds / len(rows),
                    "shap (ms a row)": 1000 * their_seconds / n_theirs,
                    "Difference": f"{gap:.0e}",
                }
            )
    return table


@benchmark("ShapleyExplainer: coverage of the standard errors")
def explain_coverage(settings: Settings) -> list[Row]:
    """The share of values within two standard errors of the exact ones, over 3 rows, 14 columns and
    50 seeds, for the three models that are compared with shap. A normal error would give 95%. With
    1,000 evaluations the 200 background rows have to be sampled.
    """
    table = []
    for name, function, X, X_test in models(settings):
        rows, row = X_test[: 1 if settings.quick else 3], {"Model": name}
        for n_background, budgets in {1: [2000], 200: [1000, 8000, 50_000]}.items():
            background = X[: min(n_background, 40) if settings.quick else n_background]
            exact = by_definition(function, background, rows)
            for budget in budgets:
                seeds = range(3 if settings.quick else 50)
                found = [ours(Counted(function), background, rows, budget, seed) for seed in seeds]
                hits = [
                    abs(f.shapley_values - exact) <= 2 * f.standard_errors + 1e-12 for f in found
                ]
                row[f"Background {n_background}, {budget:,} calls (%)"] = 100 * np.mean(hits)
        table.append(row)
    return table


@benchmark("ShapleyExplainer: one decision on adult", one_thread=True)
def explain_adult(settings: Settings) -> list[Row]:
    """A fitted pipeline's probability for one test row, in the 14 raw columns, 8 of them text with
    missing cells, at default settings. The time covers the explainer's fit on the background and
    the explanation, as CPU time on one thread. "Calls" counts the rows on which the pipeline was
    evaluated.
    """
    X, X_test, y, _ = settings.split("adult")
    X, y = (X[:2000], y[:2000]) if settings.quick else (X, y)
    text = make_column_selector(dtype_exclude="number")
    one_hot = OneHotEncoder(handle_unknown="ignore")
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    pipelines = {
        "One-hot, logistic regression": make_pipeline(
            make_column_transformer((one_hot, text), remainder=StandardScaler()),
            LogisticRegression(max_iter=1000),
        ),
        "Ordinal, boosted trees": make_pipeline(
            make_column_transformer((ordinal, text), remainder="passthrough"),
            HistGradientBoostingClassifier(random_state=0),
        ),
    }
    table = []
    for name, pipeline in pipelines.items():
        explainer = ml.ShapleyExplainer(FrozenEstimator(pipeline.fit(X, y)), random_state=0)
        explainer.fit(X[:3]).explain(X_test[:1])
        for background in (X[:100], X):
            seconds, memory, found = time_and_memory(
                lambda e=explainer, b=background: e.fit(b).explain(X_test[2:3]), cpu_time
            )
            table.append(
                {
                    "Pipeline": name,
                    "Background": f"{len(background):,}",
                    "Calls": f"{found.n_evaluations[0]:,}",
                    "Seconds": seconds,
                    "Peak (MiB)": memory,
                    "Largest value": np.abs(found.shapley_values).max(),
                    "Largest standard error": found.standard_errors.max(),
                }
            )
    return table


@benchmark("DataShapley and InfluenceExplainer: finding flipped labels", one_thread=True)
def explain_flipped_labels(settings: Settings) -> list[Row]:
    """A tenth of the training labels are changed to another class. Rows are ranked by their value,
    or by the effect of removing them, on 500 clean test rows. The AUC is that of telling the
    changed rows from the rest. Seconds are CPU time on one thread.
    """
    X, X_test, y, y_test = shuffled_split(settings, "pendigits")
    held, rng, table = (X_test[:500], y_test[:500]), np.random.default_rng(0), []

    def valued(model: Any, **options: Any) -> Callable[[Any, Any], Any]:
        explainer = ml.DataShapley(model, random_state=0, **options)
        return lambda X, y: explainer.fit(X, y, X_val=held[0], y_val=held[1]).values_

    def removed(model: Any) -> Callable[[Any, Any], Any]:
        return lambda X, y: ml.InfluenceExplainer(model).fit(X, y).removal_effect(*held)

    refits = {"max_evaluations": 300 if settings.quick else "auto"}
    methods = {
        "DataShapley, KNN, closed form": (5000, valued(None)),
        "DataShapley, logistic regression, refits": (100, valued(LogisticRegression(), **refits)),
        "Influence, logistic regression": (5000, removed(None)),
        "Influence, perceptron": (1000, removed(ml.MLPClassifier((32,), random_state=0))),
    }
    for name, (n_rows, method) in methods.items():
        n_rows = 60 if settings.quick else n_rows
        flipped = rng.permutation(n_rows) < n_rows // 10
        labels = np.where(flipped, (y[:n_rows] + rng.integers(1, 10, n_rows)) % 10, y[:n_rows])
        seconds, values = cpu_time(method, X[:n_rows], labels)
        auc = roc_auc_score(flipped, -values)
        table.append({"Method": name, "Rows": n_rows, "AUC": auc, "Seconds": seconds})
    return table


@benchmark("InfluenceExplainer: agreement with real refits")
def explain_influence(settings: Settings) -> list[Row]:
    """Each model is fitted on 2,000 standardised rows. For 100 of them, the estimated change in the
    mean test loss is compared with that from a real refit: with the row left out ("Removal"), and
    with the row moved by 0.1 in a random direction ("Poisoning"). The figures are Pearson
    correlations.
    """
    exact = {"solver": "newton-cholesky", "tol": 1e-10}
    cases = {
        "magic": LogisticRegression(**exact),
        "satimage": ml.LinearClassifier(C=0.1, tol=1e-12),
        "california_housing": Ridge(),
    }
    table, rng, n_refits = [], np.random.default_rng(0), 5 if settings.quick else 100
    for name, model in cases.items():
        X, X_test, y, y_test = shuffled_split(settings, name)
        X, y, rows = X[:2000], y[:2000], np.arange(2000)

        def refit(X: Any, y: Any, model: Any = model, test: Any = (X_test, y_test)) -> float:
            fitted = clone(model).fit(X, y)
            if hasattr(fitted, "classes_"):
                return log_loss(test[1], fitted.predict_proba(test[0]))
            return mean_squared_error(test[1], fitted.predict(test[0])) / 2

        moves = rng.normal(size=(n_refits, X.shape[1]))
        moves *= 0.1 / np.linalg.norm(moves, axis=1, keepdims=True)
        removed = [refit(X[rows != i], y[rows != i]) for i in range(n_refits)]
        moved = [refit(X + np.outer(rows == i, move), y) for i, move in enumerate(moves)]
        explainer = ml.InfluenceExplainer(model).fit(X, y)
        removal = explainer.removal_effect(X_test, y_test)[:n_refits]
        poisoning = (explainer.perturbation_effect(X_test, y_test)[:n_refits] * moves).sum(axis=1)
        table.append(
            {
                "Data": name,
                "Model": type(model).__name__,
                "Removal": f"{np.corrcoef(removal, removed)[0, 1]:.4f}",
                "Poisoning": f"{np.corrcoef(poisoning, moved)[0, 1]:.4f}",
            }
        )
    return table
