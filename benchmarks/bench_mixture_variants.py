"""StudentMixture, GMMImputer and MixtureOfExperts beside scikit-learn."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.datasets import make_blobs
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

from sklearn_ml480 import GMMImputer, MixtureOfExperts, StudentMixture

from .datasets import standardised_features
from .harness import Row, Settings, benchmark, best_time, quiet, time_and_memory


@benchmark("StudentMixture: means under 10% gross outliers")
def student_outliers(settings: Settings) -> list[Row]:
    """`make_blobs` clusters of unit variance, a tenth of the rows replaced by uniform noise.

    The noise spans -1000 to 1000 in every column. The error is the largest distance from a true
    centre to the nearest fitted mean. For scale, the last error is that of `GaussianMixture` on
    the clean rows alone.
    """
    rows = []
    for n, d, k in [(1000, 2, 3), (10_000, 8, 5), (20_000, 30, 8)][: 1 if settings.quick else 3]:
        X, _, centres = make_blobs(n, d, centers=k, random_state=1, return_centers=True)
        X[: n // 10] = np.random.default_rng(0).uniform(-1000, 1000, size=(n // 10, d))
        models = {
            "Our error": StudentMixture(k, random_state=0).fit(X),
            "GaussianMixture's": GaussianMixture(k, random_state=0).fit(X),
            "On clean rows": GaussianMixture(k, random_state=0).fit(X[n // 10 :]),
        }
        errors = {who: cdist(centres, m.means_).min(axis=1).max() for who, m in models.items()}
        shape = {"Rows x columns x components": f"{n:,} x {d} x {k}"}
        rows.append(shape | errors | {"Target": "near the clean error"})
    return rows


@benchmark("StudentMixture: real tables")
def student_tables(settings: Settings) -> list[Row]:
    """Five full components on 75% of a standardised table, beside `GaussianMixture`.

    The score is the mean log-density of the other 25%. Memory is the rise of the resident set.
    """
    rows = []
    for name in ["magic", "california_housing", "wine_white", "satimage"]:
        train, test = train_test_split(standardised_features(settings, name), random_state=0)
        for model in (StudentMixture(5, random_state=0), GaussianMixture(5, random_state=0)):
            model.fit(train[:300])
            seconds, memory, _ = time_and_memory(partial(model.fit, train))
            rows.append(
                {
                    "Data": name,
                    "Model": type(model).__name__,
                    "Score": f"{model.score(test):.3f}",
                    "Time (s)": seconds,
                    "Memory (MiB)": memory,
                    "Target": "level or better" if isinstance(model, StudentMixture) else "",
                }
            )
    return rows


@benchmark("GMMImputer: 20% of cells hidden")
def imputer_error(settings: Settings) -> list[Row]:
    """`fit_transform` at default settings, on standardised tables with cells hidden at random.

    The error is the root mean square over the hidden cells; column means would score 1. Our time
    includes the search for `n_components` and `reg_covar`. Memory is the rise of the resident set.
    """
    GMMImputer().fit_transform(np.where(np.eye(60, 8), np.nan, np.arange(480).reshape(60, 8) % 7))
    rows, wins = [], 0
    for name in ["concrete", "wine_white", "pendigits", "satimage"]:
        X = standardised_features(settings, name)
        hidden = np.random.default_rng(0).random(X.shape) < 0.2
        holes = np.where(hidden, np.nan, X)
        for model in (GMMImputer(random_state=0), KNNImputer(), IterativeImputer(random_state=0)):
            with quiet():
                seconds, memory, filled = time_and_memory(partial(model.fit_transform, holes))
            rows.append(
                {
                    "Data": name,
                    "Imputer": type(model).__name__,
                    "Error": float(np.sqrt(np.mean((filled - X)[hidden] ** 2))),
                    "Time (s)": seconds,
                    "Memory (MiB)": memory,
                    "Target": "",
                }
            )
        wins += rows[-3]["Error"] < min(row["Error"] for row in rows[-2:])
    total = {"Data": "Tables where ours is lowest", "Error": f"{wins} of 4", "Target": "3 of 4"}
    return [*rows, dict.fromkeys(rows[0], "") | total]


@benchmark("MixtureOfExperts: real tables")
def experts_tables(settings: Settings) -> list[Row]:
    """Eight experts on 75% of a table, scored on the rest.

    scikit-learn has no counterpart, so the baseline is one expert: `LinearRegression`, with normal
    noise of its training residuals' variance. The log-density is that of y given X, per row.
    """
    rows = []
    for name in ["concrete", "energy", "kin8nm", "power_plant", "california_housing"]:
        X, X_test, y, y_test = settings.split(name, stratify=False)
        if settings.quick:
            X, y = X[:500], y[:500]
        ours, linear = MixtureOfExperts(8, random_state=0), LinearRegression().fit(X, y)
        ours.fit(X[:500], y[:500])
        seconds, _ = best_time(partial(ours.fit, X, y))
        normal = norm(linear.predict(X_test), np.std(y - linear.predict(X)))
        rows.append(
            {
                "Data": name,
                "Our R²": ours.score(X_test, y_test),
                "Linear R²": linear.score(X_test, y_test),
                "Our log-density": ours.log_density(X_test, y_test).mean(),
                "Linear log-density": normal.logpdf(y_test).mean(),
                "Our time (s)": seconds,
                "Target": "above linear",
            }
        )
    return rows
