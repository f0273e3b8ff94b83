"""GMMImputer beside scikit-learn's imputers."""

from functools import partial

import numpy as np
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from sklearn_ml480 import GMMImputer

from ..datasets import standardised_features
from ..harness import Row, Settings, benchmark, best_time, quiet, time_and_memory


@benchmark("GMMImputer: 20% of cells hidden")
def imputer_error(settings: Settings) -> list[Row]:
    """`fit_transform` at default settings, on standardised tables with cells hidden at random.

    The error is the root mean square over the hidden cells; column means would score 1. Our time
    includes the search for `n_components` and `reg_covar`. `GMMImputer(1)` has one component, so
    it is a linear model as `IterativeImputer` is, and is the comparison of time at like quality.
    The speed-up is over `IterativeImputer`. A run of under half a second is the best of three.
    Memory is the rise of the resident set.
    """
    GMMImputer().fit_transform(np.where(np.eye(60, 8), np.nan, np.arange(480).reshape(60, 8) % 7))
    rows, wins = [], 0
    for name in ["concrete", "wine_white", "pendigits", "satimage"]:
        X = standardised_features(settings, name)
        hidden = np.random.default_rng(0).random(X.shape) < 0.2
        holes = np.where(hidden, np.nan, X)
        models = {
            "GMMImputer": GMMImputer(random_state=0),
            "GMMImputer(1)": GMMImputer(1, random_state=0),
            "KNNImputer": KNNImputer(),
            "IterativeImputer": IterativeImputer(random_state=0),
        }
        for imputer, model in models.items():
            job = partial(model.fit_transform, holes)
            with quiet():
                seconds, memory, filled = time_and_memory(job)
                if seconds < 0.5:
                    seconds = min(seconds, best_time(job, repeats=2).seconds)
            rows.append(
                {
                    "Data": name,
                    "Imputer": imputer,
                    "Error": float(np.sqrt(np.mean((filled - X)[hidden] ** 2))),
                    "Time (s)": seconds,
                    "Memory (MiB)": memory,
                }
            )
        for row in rows[-len(models) :]:
            row["Speed-up"] = rows[-1]["Time (s)"] / row["Time (s)"]
        wins += rows[-4]["Error"] < min(row["Error"] for row in rows[-2:])
    total = {"Data": "Tables where ours is lowest", "Error": f"{wins} of 4"}
    return [*rows, dict.fromkeys(rows[0], "") | total]
