"""Raw frames at default settings, beside CatBoost, LightGBM, HistGradientBoosting and RealMLP."""

import contextlib
import logging
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import sklearn_ml480 as ml
from sklearn_ml480.generative.tables._marginals import MAX_CATEGORIES

from .datasets import MIXED_REGRESSION, MIXED_TABLES, mixed_split
from .harness import Row, Settings, benchmark, cpu_time, quiet, time_and_memory

# Takes a training frame and any other, and returns the other in the form that a model needs.
Preparation = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]


def text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def raw(train: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    return X


def as_categories(train: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(text_columns(train), "category"))


def gaps_as_labels(train: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    text = text_columns(train)
    return X.fillna(dict.fromkeys(text, "missing")).astype(dict.fromkeys(text, object))


def no_gaps(train: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    numbers = train.columns.drop(text_columns(train))
    X = gaps_as_labels(train, X).astype(dict.fromkeys(numbers, float))
    return as_categories(train, X.fillna(train[numbers].astype(float).median().fillna(0)))


class Entry(NamedTuple):
    model: Any
    prepare: Preparation


def entries(X: pd.DataFrame, regression: bool, quick: bool) -> dict[str, Entry]:
    """Return each model at its defaults, CatBoost first."""
    import catboost
    import lightgbm
    import pytabkit

    def make(classifier: type, regressor: type, **options: Any) -> Any:
        return (regressor if regression else classifier)(random_state=0, **options)

    cat = make(
        catboost.CatBoostClassifier,
        catboost.CatBoostRegressor,
        cat_features=text_columns(X),
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
        iterations=20 if quick else None,
    )
    real = make(
        pytabkit.RealMLP_TD_Classifier,
        pytabkit.RealMLP_TD_Regressor,
        device="cpu",
        n_threads=1,
        n_epochs=1 if quick else None,
        **({} if regression else {"val_metric_name": "cross_entropy", "use_ls": False}),
    )
    light = make(lightgbm.LGBMClassifier, lightgbm.LGBMRegressor, n_jobs=1, verbose=-1)
    hist = make(HistGradientBoostingClassifier, HistGradientBoostingRegressor)
    return {
        "CatBoost": Entry(cat, gaps_as_labels),
        "Our gradient boosting": Entry(make(ml.GradBoostClassifier, ml.GradBoostRegressor), raw),
        "Our MLP": Entry(make(ml.MLPClassifier, ml.MLPRegressor), raw),
        "LightGBM": Entry(light, as_categories),
        "HistGradientBoosting": Entry(hist, as_categories),
        "RealMLP": Entry(real, no_gaps),
    }


@contextlib.contextmanager
def out_of_the_way() -> Iterator[None]:
    """Silence the peers, and let whatever Lightning writes go to a folder that is removed."""
    logging.disable(logging.WARNING)
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def fit_each(
    X: pd.DataFrame,
    X_test: pd.DataFrame,
    y: pd.Series,
    *,
    regression: bool,
    quick: bool,
    without: str = "",
) -> Iterator[tuple[str, float, np.ndarray]]:
    """Yield each model's name, its CPU seconds to fit, and its predictions or probabilities."""
    for name, (model, prepare) in entries(X, regression, quick).items():
        if name == without:
            continue
        train, test = prepare(X, X), prepare(X, X_test)
        with out_of_the_way():
            if prepare is raw:  # compile, or load what is compiled
                clone(model).fit(train[:300], y[:300])
            seconds = cpu_time(model.fit, train, y.to_numpy()).seconds
            answers = model.predict(test) if regression else model.predict_proba(test)
        yield name, seconds, np.asarray(answers)


@benchmark("Test loss on eleven mixed tables", one_thread=True)
def tables_loss(settings: Settings) -> list[Row]:
    """Each table is cut to at most 6,000 rows, of which a third are held out, stratified. The loss
    is the log loss, or the RMSE for the last four tables. A model's cell is its loss over
    CatBoost's, so lower is better. Times are CPU seconds to fit, on one thread.

    Every model has its default settings, except that RealMLP (pytabkit's) stops on cross-entropy
    and has no label smoothing, which suits this loss. Ours get the raw frame, and the peers get its
    text as categories. For RealMLP, which takes no gaps, numbers are filled with their medians.
    """
    rows, ratios, times = [], [], []
    for table in ["sick", "abalone"] if settings.quick else MIXED_TABLES:
        X, X_test, y, y_test = mixed_split(settings, table)
        regression = table in MIXED_REGRESSION
        loss = root_mean_squared_error if regression else log_loss
        fits = list(fit_each(X, X_test, y, regression=regression, quick=settings.quick))
        losses = pd.Series({name: loss(y_test, answers) for name, _, answers in fits})
        ratios.append(losses / losses["CatBoost"])
        times.append(pd.Series({name: seconds for name, seconds, _ in fits}))
        cells = ratios[-1].map("{:.3f}".format)
        rows.append({"Table": table, "CatBoost's loss": losses["CatBoost"], **cells})
    means = pd.DataFrame(ratios).apply(gmean).map("{:.3f}".format)
    return [*rows, {"Table": "Geometric mean", **means}, {"Table": "Total time (s)", **sum(times)}]


def adult(settings: Settings) -> list[Any]:
    return [part[: 500 if settings.quick else None] for part in settings.split("adult")]


@benchmark("All of adult", one_thread=True)
def tables_adult(settings: Settings) -> list[Row]:
    """The same models on the standard split of adult: 32,561 training rows with six numeric and
    eight text columns, and gaps. Times are CPU seconds on one thread. RealMLP, which takes minutes
    on this many rows, is left out.
    """
    X, X_test, y, y_test = adult(settings)
    is_rich = y_test == ">50K"
    return [
        {
            "Model": name,
            "Log loss": f"{log_loss(y_test, probabilities):.4f}",
            "Accuracy (%)": f"{100 * np.mean((probabilities[:, 1] > 0.5) == is_rich):.2f}",
            "AUC": f"{roc_auc_score(is_rich, probabilities[:, 1]):.4f}",
            "Fit (s)": seconds,
        }
        for name, seconds, probabilities in fit_each(
            X, X_test, y, regression=False, quick=settings.quick, without="RealMLP"
        )
    ]


@benchmark("One row from a raw frame", one_thread=True)
def tables_one_row(settings: Settings) -> list[Row]:
    """The median time of `predict_proba` on a pandas frame of one row of adult, over 300 rows, on
    one thread. The models are fitted on all the training rows at their defaults, and timed in turn.
    Each figure is the best of ten such rounds.
    `HistGradientBoostingClassifier` is given rows whose text is already of the dtype `category`.
    """
    X, X_test, y, _ = adult(settings)
    ours = ["GradBoostClassifier", "MLPClassifier", "AdaBoostHedge", "RandomForestClassifier"]
    ours += ["LinearClassifier", "KNN"]
    models = {name: Entry(getattr(ml, name)(), raw) for name in ours}
    models["HistGradientBoostingClassifier"] = Entry(
        HistGradientBoostingClassifier(), as_categories
    )
    calls = {}
    for name, (model, prepare) in models.items():
        with quiet():
            model.fit(prepare(X, X), y)
        test = prepare(X, X_test)
        calls[name] = [partial(model.predict_proba, test[at : at + 1]) for at in range(300)]
    medians = [
        [np.median([timeit.timeit(call, number=1) for call in own]) for own in calls.values()]
        for _ in range(1 if settings.quick else 10)
    ]
    best = zip(calls, np.min(medians, axis=0), strict=True)
    return [{"Model": name, "Time (ms)": 1000 * seconds} for name, seconds in best]


def made_table(n_rows: int, n_labels: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return rows of every kind of column, one with ``n_labels`` labels, and two classes."""
    rng = np.random.default_rng(0)
    numbers, shop = rng.normal(size=(n_rows, 4)), rng.permutation(n_rows) % n_labels
    X = pd.DataFrame(numbers, columns=list("abcd")).mask(rng.random((n_rows, 4)) < 0.05)
    X["region"] = rng.choice(["north", "east", "south", "west"], n_rows)
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1000, size=n_rows), "D")
    X["shop"] = [f"shop {k}" for k in shop]
    signal = numbers[:, 0] * numbers[:, 1] + (X["region"] == "east") + np.sin(shop)
    return X, (signal + rng.logistic(size=n_rows) > 0).to_numpy()


def fit_and_answer(model: Any, X: pd.DataFrame, y: np.ndarray) -> None:
    with quiet():
        model.fit(X, y)
    method = next(filter(partial(hasattr, model), ["predict_proba", "transform", "sample"]))
    getattr(model, method)(1000 if method == "sample" else X[:1000])


@benchmark("Ten times the rows, and 10,000 categories", one_thread=True)
def tables_growth(settings: Settings) -> list[Row]:
    """CPU seconds on one thread and peak memory, to fit a made-up frame and then answer for 1,000
    rows. The frame has four numbers with gaps, a date, a category of four labels, and one of 10 or
    10,000. Settings are the defaults, but for five components in `GMMEM`. A sampler refuses a
    column of more than 1,000 labels.
    """
    models = [ml.GMMEM(5), ml.AdaBoostHedge(), ml.GradBoostClassifier(), ml.KNN(), ml.LLE()]
    models += [ml.MLPClassifier(), ml.FlowDensity(), ml.WGANSampler(), ml.AbstainingClassifier()]
    rows = []
    for model in models:
        n_rows = 40 if settings.quick else 2000 if isinstance(model, ml.LLE) else 5000
        if settings.quick and "max_iter" in model.get_params():
            model.set_params(max_iter=2)
        cases = {
            "Those rows": (n_rows, 10),
            "Ten times": (10 * n_rows, 10),
            "Ten times, 10,000 labels": (10 * n_rows, 200 if settings.quick else 10_000),
        }
        fit_and_answer(clone(model), *made_table(min(n_rows, 500), 10))
        row: Row = {"Estimator": type(model).__name__, "Rows": f"{n_rows:,}"}
        for case, size in cases.items():
            if isinstance(model, ml.WGANSampler) and size[1] > MAX_CATEGORIES:
                row[case] = "Refused"
                continue
            job = partial(fit_and_answer, clone(model), *made_table(*size))
            seconds, memory, _ = time_and_memory(job, cpu_time)
            row[case] = f"{seconds:.2f} s, {memory:.0f} MiB"
        rows.append(row)
    return rows
