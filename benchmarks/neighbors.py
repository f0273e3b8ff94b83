"""KNN beside scikit-learn, faiss and scikit-learn-intelex."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import gmean
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_iris, load_wine
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_ml480 import KNN, KNNRegressor

from .datasets import MIXED_REGRESSION, MIXED_TABLES, fashion_mnist, mixed_split
from .harness import Row, Settings, benchmark, machine_gflops, time_and_memory, time_in_turn

SHAPES = [(200_000, 20_000, 3), (100_000, 5000, 10), (100_000, 5000, 32), (60_000, 2000, 784)]
K = 10

Search = Callable[[np.ndarray, np.ndarray], np.ndarray]


def search_with(estimator: Callable[..., Any], X: np.ndarray, Q: np.ndarray) -> np.ndarray:
    return estimator(n_neighbors=K, n_jobs=-1).fit(X, np.arange(len(X)) % 2).kneighbors(Q)[1]


def searches() -> dict[str, Search]:
    import faiss
    from sklearnex.neighbors import KNeighborsClassifier as Intelex

    def flat_index(X: np.ndarray, Q: np.ndarray) -> np.ndarray:
        index = faiss.IndexFlatL2(X.shape[1])
        index.add(X)
        return index.search(Q, K)[1]

    return {
        "Ours": partial(search_with, KNN),
        "scikit-learn": partial(search_with, KNeighborsClassifier),
        "faiss": flat_index,
        "intelex": partial(search_with, Intelex),
    }


def normal(n_rows: int, n_queries: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    both = np.random.default_rng(0).standard_normal((n_rows + n_queries, n_columns), np.float32)
    return both[:n_rows], both[n_rows:]


def race(X: np.ndarray, Q: np.ndarray, repeats: int) -> Row:
    """Time every library, and check ours against float64 distances on some of the queries."""
    jobs = searches()
    for search in jobs.values():
        search(X[:40_000], Q[:50])
    timed = time_in_turn({name: partial(job, X, Q) for name, job in jobs.items()}, repeats)
    ours, rows = timed["Ours"]
    truth = np.hstack([cdist(Q[:50], block) for block in np.array_split(X, 20)])
    exact = np.array_equal(rows[:50], np.argsort(truth, axis=1, kind="stable")[:, :K])
    share = 2 * X.size * len(Q) / ours / 1e9 / machine_gflops(np.float32)
    return {
        "Rows x queries x columns": f"{len(X):,} x {len(Q):,} x {X.shape[1]}",
        **{f"{name} (s)": timing.seconds for name, timing in timed.items()},
        **{f"vs {name}": timed[name].seconds / ours for name in list(jobs)[1:]},
        "Of the limit": f"{share:.0%}",
        "Exact": "yes" if exact else "NO",
    }


@benchmark("KNN: search time")
def knn_speed(settings: Settings) -> list[Row]:
    """Fit and find 10 neighbours on float32 normal data, every library on every core, best of two.

    faiss is its exact `IndexFlatL2`, and intelex is scikit-learn-intelex. Each "vs" column is that
    library's time over ours. "Exact" compares our neighbours for 50 queries with a float64 search.
    "Of the limit" is the arithmetic of comparing every pair (2 x rows x queries x columns) over our
    time, as a share of the machine's rate on a large float32 matrix product. A method that skips
    pairs, as our tree search does in 3 columns, or that screens them in 16 bits, can pass 100%.
    """
    shrink = 20 if settings.quick else 1
    rows = [race(*normal(n // shrink, q // shrink, d), repeats=2) for n, q, d in SHAPES]
    ratios = [column for column in rows[0] if column.startswith("vs ")]
    means = {column: gmean([row[column] for row in rows]) for column in ratios}
    label = next(iter(rows[0]))
    return [*rows, {label: "Geometric mean", **means}]


@benchmark("KNN: Fashion-MNIST")
def knn_fashion_mnist(settings: Settings) -> list[Row]:
    """Fit on the training images and find 10 neighbours of each test image, as float32, run once.

    The columns are those of the table of search times. Our time includes finding the principal
    components, which bound the distances from below and so rule out most pairs.
    """
    shrink = 20 if settings.quick else 1
    X, Q = (part[::shrink].reshape(-1, 784).astype(np.float32) for part in fashion_mnist()[:2])
    return [race(X, Q, repeats=1)]


def fit_predict(estimator: Any, X: Any, y: np.ndarray, Q: Any) -> np.ndarray:
    return estimator.fit(X, y).predict(Q)


@benchmark("KNN: other metrics and awkward data")
def knn_predict(settings: Settings) -> list[Row]:
    """Fit and predict with 5 neighbours, on 40,000 generated rows and 1,000 queries, best of two.

    The data is float64 and normal unless stated. The last case has two groups 100,000 standard
    deviations apart. That is our worst case, since we first rule out pairs in float32, which is
    then too coarse. The ratio is scikit-learn's time over ours.
    """
    n_rows, n_queries = (2000, 50) if settings.quick else (40_000, 1000)
    rng, size = np.random.default_rng(0), n_rows + n_queries
    X, y = rng.normal(size=(size, 32)), rng.integers(5, size=n_rows)
    words = sparse.random_array((size, 20_000), density=0.002, rng=rng, format="csr")
    cases = {
        "Cosine, 32 columns": (X, "cosine"),
        "Manhattan, 32 columns": (X, "manhattan"),
        "10% missing, 32 columns": (
            np.where(rng.random(X.shape) < 0.1, np.nan, X),
            "nan_euclidean",
        ),
        "Sparse cosine, 40 of 20,000 columns": (words, "cosine"),
        "Many ties, 16 binary columns": ((X[:, :16] > 0) * 1.0, "euclidean"),
        "Distant groups, 32 columns": (X + 1e5 * rng.integers(2, size=(size, 1)), "euclidean"),
    }
    rows = []
    for name, (data, metric) in cases.items():
        models = {
            "ours": KNN(metric=metric),
            "peer": KNeighborsClassifier(metric=metric, n_jobs=-1),
        }
        split = data[:n_rows], y, data[n_rows:]
        timed = time_in_turn({key: partial(fit_predict, m, *split) for key, m in models.items()}, 2)
        ours, peer = timed["ours"].seconds, timed["peer"].seconds
        rows.append(
            {"Data": name, "Ours (s)": ours, "scikit-learn (s)": peer, "Ratio": peer / ours}
        )
    return rows


def behind_encoder(model: Any) -> Any:
    categories = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return make_pipeline(encoder, model)


def fit_score(model: Any, X: Any, X_test: Any, y: Any, y_test: Any) -> float:
    return model.fit(X, y).score(X_test, y_test)


def predict_each(model: Any, rows: list[Any]) -> list[Any]:
    return [model.predict(row) for row in rows]


@benchmark("KNN: raw mixed tables")
def knn_mixed_tables(settings: Settings) -> list[Row]:
    """Fit and score with 5 neighbours, best of three, and then predict 50 rows one at a time.

    Ours takes the raw frame, and fits its columns' weights; "Plain Gower" is `metric="gower"`.
    scikit-learn's is behind one-hot encoding, mean imputation and standardisation.
    The score is accuracy, or R² for a regression. adult has its own split, and of
    the others at most 6,000 rows are used, with a third held out.
    """
    rows = []
    for name in ["adult", *MIXED_TABLES]:
        whole = name == "adult" and not settings.quick
        split = settings.split(name) if whole else mixed_split(settings, name)
        regression = name in MIXED_REGRESSION
        ours, peer = (
            (KNNRegressor, KNeighborsRegressor) if regression else (KNN, KNeighborsClassifier)
        )
        models = {"Ours": ours(), "scikit-learn": behind_encoder(peer(n_jobs=-1))}
        repeats = 1 if settings.quick else 3
        timed = time_in_turn({k: partial(fit_score, m, *split) for k, m in models.items()}, repeats)
        singles = [split[1].iloc[[i]] for i in range(5 if settings.quick else 50)]
        jobs = {key: partial(predict_each, model, singles) for key, model in models.items()}
        one_row = time_in_turn(jobs, repeats)
        rows.append(
            {
                "Table": name + " (R²)" * regression,
                **{f"{key}: score": timing.result for key, timing in timed.items()},
                "Plain Gower: score": fit_score(ours(metric="gower"), *split),
                **{f"{key} (s)": timing.seconds for key, timing in timed.items()},
                **{
                    f"{k}: one row (ms)": 1e3 * t.seconds / len(singles) for k, t in one_row.items()
                },
            }
        )
    return rows


@benchmark("KNN: a mixed table at ten times the rows")
def knn_mixed_scaling(settings: Settings) -> list[Row]:
    """Fit on a generated frame and predict 1,000 rows, run once.

    It has eight normal columns with 5% of their cells missing, and two categories, one of 5 labels
    and one of 10,000. Memory is the rise of the process's peak, beyond the frame itself.
    """
    rng, shrink, rows = np.random.default_rng(0), 20 if settings.quick else 1, []
    for n_rows in (50_000 // shrink, 500_000 // shrink):
        X = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
        X = X.mask(rng.random(X.shape) < 0.05)
        for n_labels in (5, 10_000 // shrink):
            X[f"of {n_labels}"] = [f"label {code}" for code in rng.integers(n_labels, size=n_rows)]
        y = rng.integers(2, size=n_rows)
        fit_predict(KNN(), X[:20], y[:20], X[:5])
        seconds, memory, _ = time_and_memory(partial(fit_predict, KNN(), X, y, X[:1000]))
        rows.append({"Rows": f"{n_rows:,}", "Time (s)": seconds, "Memory (MiB)": memory})
    return rows


@benchmark("KNN: a grid search on small data")
def knn_grid_search(settings: Settings) -> list[Row]:
    """`GridSearchCV` over 8 values of k and both weightings, with 5 folds, best of three."""
    grid = {
        "n_neighbors": range(1, 3 if settings.quick else 17, 2),
        "weights": ["uniform", "distance"],
    }
    rows = []
    for name, load in {"iris": load_iris, "wine": load_wine}.items():
        models = {"ours": KNN(), "peer": KNeighborsClassifier()}
        data = load(return_X_y=True)
        timed = time_in_turn(
            {k: partial(GridSearchCV(m, grid).fit, *data) for k, m in models.items()}
        )
        ours, peer = timed["ours"].seconds, timed["peer"].seconds
        rows.append(
            {"Data": name, "Ours (s)": ours, "scikit-learn (s)": peer, "Ratio": peer / ours}
        )
    return rows


@benchmark("KNN: time and memory at ten times the rows")
def knn_scaling(settings: Settings) -> list[Row]:
    """Fit and find 10 neighbours of 1,000 queries, run once, on float32 data unless stated.

    Memory is the rise of the process's peak, beyond the data itself.
    """
    shrink = 20 if settings.quick else 1
    n_queries = 1000 // shrink

    def low_rank(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        mixing = normal(20, 0, 256)[0]
        X, Q = normal(n_rows, n_queries, 20)
        return X @ mixing, Q @ mixing

    cases: list[tuple[str, int, Callable[[int], Any]]] = [
        ("3 columns", 100_000, lambda n: normal(n, n_queries, 3)),
        (
            "3 columns, float64",
            100_000,
            lambda n: [a.astype(float) for a in normal(n, n_queries, 3)],
        ),
        ("32 columns", 100_000, lambda n: normal(n, n_queries, 32)),
        ("784 columns", 6000, lambda n: normal(n, n_queries, 784)),
        ("256 columns of rank 20", 10_000, low_rank),
    ]
    rows = []
    for name, base, make in cases:
        for n_rows in (base // shrink, 10 * base // shrink):
            X, Q = make(n_rows)
            row: Row = {"Data": name, "Rows": f"{n_rows:,}"}
            for label, estimator in {"Ours": KNN, "scikit-learn": KNeighborsClassifier}.items():
                search_with(estimator, X[:10_000], Q[:600])
                job = partial(search_with, estimator, X, Q)
                row[f"{label} (s)"], row[f"{label} (MiB)"], _ = time_and_memory(job)
            rows.append(row)
    return rows
