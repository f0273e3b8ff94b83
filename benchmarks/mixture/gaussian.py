"""GMMEM beside scikit-learn and pomegranate."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import GMMEM

from ..datasets import standardised_features
from ..harness import (
    Row,
    Settings,
    benchmark,
    best_time,
    cpu_time,
    machine_gflops,
    quiet,
    time_and_memory,
    time_in_turn,
)

SHAPES = [(200_000, 16, 16), (1_000_000, 2, 8), (50_000, 64, 10)]
LABELLED = ["penguins", "letter", "satimage", "pendigits", "spambase", "ionosphere", "magic"]
LABELLED += ["pima_missing", "thyroid", "cardio", "adult", "student_dropout", "online_shoppers"]


def shapes(settings: Settings) -> list[tuple[int, int, int]]:
    return [(n // 50 if settings.quick else n, d, k) for n, d, k in SHAPES]


def blobs(n: int, d: int, k: int) -> np.ndarray:
    return make_blobs(n, d, centers=k, cluster_std=4.0, random_state=0)[0]


def label(n: int, d: int, k: int) -> str:
    return f"{n:,} x {d} x {k}"


def with_mean(rows: list[Row]) -> list[Row]:
    """Return the rows, and under them the geometric mean of their speed-ups."""
    mean = dict.fromkeys(rows[0], "")
    mean[next(iter(mean))] = "Geometric mean"
    mean["Speed-up"] = float(gmean([row["Speed-up"] for row in rows]))
    return [*rows, mean]


def iteration_seconds(
    estimator: type, X: np.ndarray, start: GMMEM, iterations: int, repeats: int
) -> float:
    """Return the time that one more iteration adds to a fit from the given start."""

    def fit(max_iter: int) -> Any:
        return estimator(
            start.n_components_,
            weights_init=start.weights_,
            means_init=start.means_,
            precisions_init=start.precisions_,
            tol=0,
            max_iter=max_iter,
        ).fit(X)

    with quiet():
        jobs = {"short": partial(fit, 1), "long": partial(fit, 1 + iterations)}
        timed = time_in_turn(jobs, repeats)
    return (timed["long"].seconds - timed["short"].seconds) / iterations


def pomegranate_iteration(X: np.ndarray, start: GMMEM) -> Callable[[], None]:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    def tensor(array: np.ndarray) -> Any:
        return torch.tensor(array, dtype=torch.float32)

    pairs = zip(start.means_, start.covariances_, strict=True)
    components = [Normal(tensor(mean), tensor(covariance)) for mean, covariance in pairs]
    model, data = GeneralMixtureModel(components, priors=tensor(start.weights_)), tensor(X)

    def iterate() -> None:
        model.summarize(data)
        model.from_summaries()

    return iterate


@benchmark("GMMEM: one iteration")
def gmm_iteration(settings: Settings) -> list[Row]:
    """Full covariances on `make_blobs` data with a standard deviation of 4, with every library
    given the same initial parameters.

    For GMMEM and scikit-learn, in float64, the figure is the difference in time between a long fit
    and a fit of one iteration, divided by the extra iterations. GMMEM runs 20 extra, best of three,
    and scikit-learn runs 3 extra, once. pomegranate, in its native float32, is timed on one
    `summarize` and `from_summaries`, the best of two.

    The last columns give the distance from the machine's arithmetic limit, the float64 rate of a
    large matrix product. For d columns, GMMEM needs d(d + 1) operations for each row and component
    in the E-step, and as many in the M-step where the responsibility exceeds 2^-53. Exponentials
    and reading the rows are not counted, and with two columns they are most of the work.
    """
    rows = []
    for n, d, k in shapes(settings):
        X = blobs(n, d, k)
        start = GMMEM(k, init_params="kmeans", max_iter=0, random_state=0).fit(X)
        ours = iteration_seconds(GMMEM, X, start, 20, repeats=3)
        theirs = iteration_seconds(GaussianMixture, X, start, 3, repeats=1)
        pomegranate = best_time(pomegranate_iteration(X, start), repeats=2).seconds
        visited = np.mean(start.predict_proba(X[:10_000]) > 2**-53)
        gflops = float(n * k * d * (d + 1) * (1 + visited) / ours / 1e9)
        rows.append(
            {
                "Rows x columns x components": label(n, d, k),
                "Ours (s)": ours,
                "scikit-learn (s)": theirs,
                "pomegranate (s)": pomegranate,
                "Speed-up": theirs / ours,
                "Ours (GFLOP/s)": gflops,
                "Share of the limit": f"{gflops / machine_gflops(np.float64):.0%}",
            }
        )
    return with_mean(rows)


def default_fits(name: str, X: np.ndarray, k: int, seeds: range) -> Row:
    for estimator in (GMMEM, GaussianMixture):  # warm up
        estimator(k).fit(X[:5000])
    runs = [
        time_in_turn(
            {
                "ours": partial(GMMEM(k, random_state=seed).fit, X),
                "theirs": partial(GaussianMixture(k, random_state=seed).fit, X),
            },
            repeats=1,
        )
        for seed in seeds
    ]
    seconds = {who: float(np.mean([run[who].seconds for run in runs])) for who in runs[0]}
    score = {who: np.mean([run[who].result.score(X) for run in runs]) for who in runs[0]}
    return {
        "Data": name,
        "Ours (s)": seconds["ours"],
        "scikit-learn (s)": seconds["theirs"],
        "Speed-up": seconds["theirs"] / seconds["ours"],
        "Our log-likelihood": f"{score['ours']:.3f}",
        "scikit-learn's": f"{score['theirs']:.3f}",
    }


@benchmark("GMMEM: a whole default fit")
def gmm_fit(settings: Settings) -> list[Row]:
    """A whole `fit`, initialisation included, with only `n_components` set. The data is from
    `make_blobs` with a standard deviation of 4, and is given as rows x columns x components.

    The log-likelihood is the mean over the training rows.
    """
    rows = [default_fits(label(*s), blobs(*s), s[2], range(1)) for s in shapes(settings)]
    return with_mean(rows)


@benchmark("GMMEM: a whole default fit on real tables")
def gmm_fit_tables(settings: Settings) -> list[Row]:
    """A whole default `fit` of 10 components on standardised tables, averaged over three seeds.

    The two stop at different local maxima, so either can be ahead on one table. pendigits holds
    whole numbers: GMMEM keeps each component wide enough that no such value gets a probability
    above 1, while scikit-learn can gain likelihood by shrinking a component on to one value.
    """
    rows = []
    for name in ["magic", "california_housing", "power_plant", "pendigits", "satimage"]:
        rows.append(default_fits(name, standardised_features(settings, name), 10, range(3)))
    return with_mean(rows)


def labelled_tables(settings: Settings) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the numeric columns and the classes of each table's complete rows."""
    for load in (load_iris, load_wine, load_breast_cancer, load_digits):
        yield load.__name__.removeprefix("load_"), *load(return_X_y=True)
    for name in LABELLED[: 1 if settings.quick else None]:
        table = settings.table(name).dropna()
        table = table.sample(min(len(table), 4000), random_state=0)
        y = table.pop("target").to_numpy()
        yield name, table.select_dtypes("number").to_numpy(float), y
        if name == "penguins":
            yield "penguins, one-hot", pd.get_dummies(table).to_numpy(float), y


def held_out_clustering(estimator: type, X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    """Return the Rand index on raw and on standardised columns, and the latter's likelihood."""
    train, test, _, y_test = train_test_split(X, y, random_state=seed, stratify=y)
    figures = []
    for scaler in (StandardScaler(with_mean=False, with_std=False), StandardScaler()):
        with quiet():
            model = estimator(len(set(y)), random_state=seed).fit(scaler.fit_transform(train))
        figures.append(adjusted_rand_score(y_test, model.predict(scaler.transform(test))))
    return [*figures, float(np.median(model.score_samples(scaler.transform(test))))]


@benchmark("GMMEM: clustering real tables")
def gmm_clustering(settings: Settings) -> list[Row]:
    """A default fit with one component for each class, judged on a held-out quarter of the rows.

    Each figure is a mean over five splits and seeds, on up to 4,000 complete rows and their numeric
    columns. The adjusted Rand index (ARI) is 1 if the components are the classes, and 0 for chance.
    The log-likelihood is the median over the test rows, on standardised columns. A mean would be
    dominated by any test row that differs in a column that was constant in training. The
    log-likelihood is lower for GMMEM on discrete columns, where scikit-learn's components shrink on
    to single values.
    """
    rows, seeds, indices = [], range(1 if settings.quick else 5), []
    columns = ["ARI, raw", "ARI, standardised", "Log-likelihood"]

    def row(name: str, figures: np.ndarray) -> Row:
        cells = dict.fromkeys(f"{c}: {who}" for c in columns for who in ("ours", "scikit-learn"))
        texts = [f"{round(value, 2) + 0.0:.2f}" for value in figures.T.ravel()]
        return {"Data": name} | cells | dict(zip(cells, texts, strict=False))

    for name, X, y in labelled_tables(settings):
        runs = [[held_out_clustering(e, X, y, s) for e in (GMMEM, GaussianMixture)] for s in seeds]
        figures = np.mean(runs, axis=0)
        rows.append(row(name, figures))
        indices.append(figures[:, :2])
    return [*rows, row("Mean", np.mean(indices, axis=0))]


COMMON_SETTINGS: list[dict[str, Any]] = [
    {},
    {"n_init": 5},
    *({"init_params": name} for name in ["kmeans", "k-means++", "random", "random_from_data"]),
    *({"reg_covar": value} for value in [1e-6, 1e-3, 0.1]),
    {"tol": 0.1},
    {"tol": 1e-6, "max_iter": 500},
    {"max_iter": 5},
    {"max_iter": 1, "warm_start": True},
    *({"covariance_type": name} for name in ["tied", "diag", "spherical"]),
    {"weights_init": ...},
    {"means_init": ...},
    {"precisions_init": ...},
    {"weights_init": ..., "means_init": ..., "precisions_init": ...},
]
SETTINGS_TABLES = ["iris", "wine", "breast_cancer", "penguins", "satimage", "magic", "pima_missing"]


def with_settings(estimator: type, options: Row, X: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Return the held-out Rand index and log-likelihood, and the CPU time of the fit."""
    train, test, y_train, y_test = train_test_split(X, y, random_state=seed, stratify=y)
    classes = np.unique(y)
    start = {
        "weights_init": np.full(len(classes), 1 / len(classes)),
        "means_init": np.array([train[y_train == label].mean(axis=0) for label in classes]),
        "precisions_init": np.array([np.eye(X.shape[1])] * len(classes)),
    }
    given = {name: start.get(name, value) for name, value in options.items()}
    model = estimator(len(classes), random_state=seed, **given)
    with quiet():
        n_calls = 20 if model.warm_start else 1
        seconds = sum(cpu_time(model.fit, train).seconds for _ in range(n_calls))
    log_likelihood = np.median(model.score_samples(test))
    return adjusted_rand_score(y_test, model.predict(test)), log_likelihood, seconds


@benchmark("GMMEM: the settings that GaussianMixture's users pass", one_thread=True)
def gmm_settings(settings: Settings) -> list[Row]:
    """Both classes get the same arguments, with one component for each class.

    Figures are means over three splits of up to 1,500 standardised rows of iris, wine, breast
    cancer, penguins, satimage, magic and pima: the adjusted Rand index (ARI) and the median
    log-likelihood of held-out rows, and the CPU time. `warm_start` is 20 calls of `fit`. The
    `*_init` arrays are equal weights, the classes' means and identity matrices.
    """
    tables = [
        (StandardScaler().fit_transform(X[:1500]), y[:1500])
        for name, X, y in labelled_tables(settings)
        if name in SETTINGS_TABLES[: 1 if settings.quick else None]
    ]
    rows, seeds = [], range(1 if settings.quick else 3)
    for options in COMMON_SETTINGS:
        with_settings(GMMEM, options, *tables[0], 0)  # compiles the kernels
        ours, theirs = (
            np.mean([with_settings(kind, options, *t, s) for t in tables for s in seeds], axis=0)
            for kind in (GMMEM, GaussianMixture)
        )
        words = [name if value is ... else f"{name}={value!r}" for name, value in options.items()]
        rows.append(
            {
                "Settings": f"`{', '.join(words)}`" if words else "Defaults",
                "ARI: ours": ours[0],
                "ARI: scikit-learn": theirs[0],
                "Log-likelihood: ours": f"{ours[1]:.2f}",
                "Log-likelihood: scikit-learn": f"{theirs[1]:.2f}",
                "Speed-up": theirs[2] / ours[2],
            }
        )
    return rows


@benchmark("GMMEM: a grid search on small data")
def gmm_grid_search(settings: Settings) -> list[Row]:
    """`GridSearchCV` over 1 to 5 components and the four covariance types, on 5 shuffled folds."""
    grid = {
        "n_components": [2] if settings.quick else [1, 2, 3, 4, 5],
        "covariance_type": ["full", "tied", "diag", "spherical"],
    }
    folds = KFold(5, shuffle=True, random_state=0)
    rows = []
    for name, X in {"iris": load_iris().data, "wine": load_wine().data}.items():
        models = {"ours": GMMEM(random_state=0), "theirs": GaussianMixture(random_state=0)}
        timed = time_in_turn(
            {who: partial(GridSearchCV(m, grid, cv=folds).fit, X) for who, m in models.items()}, 2
        )
        rows.append(
            {
                "Data": name,
                "Ours (s)": timed["ours"].seconds,
                "scikit-learn (s)": timed["theirs"].seconds,
                "Speed-up": timed["theirs"].seconds / timed["ours"].seconds,
                "Our best score": timed["ours"].result.best_score_,
                "scikit-learn's": timed["theirs"].result.best_score_,
            }
        )
    return rows


@benchmark("GMMEM: time and memory at ten times the rows")
def gmm_scaling(settings: Settings) -> list[Row]:
    """A default fit of 16 components on blobs of 16 columns.

    Memory is the rise of the resident set at its peak, beyond X. scikit-learn takes no missing
    values; in the rows that have them, a tenth of the cells are hidden at random.
    """
    rows = []
    for missing in (0.0, 0.1):
        for n in (5_000, 10_000) if settings.quick else (25_000, 250_000):
            X = blobs(n, 16, 16)
            X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
            GMMEM(16).fit(X[:5000])
            row: Row = {"Rows": f"{n:,}", "Missing": f"{missing:.0%}", "X (MiB)": X.nbytes / 2**20}
            for who, estimator in {"Ours": GMMEM, "scikit-learn": GaussianMixture}.items():
                row[f"{who} (s)"] = row[f"{who} (MiB)"] = ""
                if estimator is GMMEM or not missing:
                    job = partial(estimator(16, random_state=0).fit, X)
                    row[f"{who} (s)"], row[f"{who} (MiB)"], _ = time_and_memory(job)
            rows.append(row)
    return rows
