"""Tune all nine estimators in pipelines, and cross-validate them beside their baselines."""

import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_ml480 as ml

OUTPUT = Path("build/demo.png")

digits = load_digits(return_X_y=True)
cancer = load_breast_cancer(return_X_y=True)
wine = load_wine(return_X_y=True)

scale = StandardScaler()
# A fitted scaler would leak exact statistics, so the private mean gets a fixed map.
to_unit = FunctionTransformer(lambda pixels: pixels / 16)

# What the score is, the data, the step in front, the estimator, and the values to try.
TASKS = [
    (
        "log-likelihood on wine",
        wine,
        scale,
        ml.GMMEM(covariance_type="tied"),
        {"n_components": [1, 3]},
    ),
    ("accuracy on digits", digits, scale, ml.AdaBoostHedge(), {"n_estimators": [50, 100]}),
    ("accuracy on digits", digits, scale, ml.KNN(), {"n_neighbors": [3, 7]}),
    ("trustworthiness on breast cancer", cancer, scale, ml.LLE(), {"n_neighbors": [10, 30]}),
    (
        "accuracy on breast cancer",
        cancer,
        scale,
        ml.MLPClassifier(),
        {"activation": ["relu", "tanh"]},
    ),
    ("log-likelihood on wine", wine, scale, ml.FlowDensity(), {"flow": ["spline", "maf"]}),
    (
        "minus the energy distance on wine",
        wine,
        scale,
        ml.WGANSampler(),
        {"lipschitz": ["penalty", "spectral"]},
    ),
    (
        "1 - cost on breast cancer",
        cancer,
        scale,
        ml.AbstainingClassifier(ml.KNN(), cost=0.1),
        {"estimator__n_neighbors": [5, 15]},
    ),
    (
        "minus the squared error on digits",
        digits,
        to_unit,
        ml.DPMean(bounds=(0, 1)),
        {"bounds": [(0, 0.8), (0, 1)]},
    ),
]


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    start = time.perf_counter()
    figure = plt.figure(figsize=(11, 1.6 * len(TASKS)), layout="constrained")
    axes = figure.subplots(len(TASKS), 2)
    for number, (title, (X, y), step, estimator, values) in enumerate(TASKS):
        name = type(estimator).__name__
        print(f"\n[{number + 1}/{len(TASKS)}] {name}: {title}, tuning {values}", flush=True)
        search = GridSearchCV(
            Pipeline([("prepare", step), ("model", estimator)]),
            {f"model__{parameter}": options for parameter, options in values.items()},
            cv=KFold(2, shuffle=True, random_state=0),
            error_score="raise",
        )
        result = ml.compare(search, X, y, cv=KFold(3, shuffle=True, random_state=1), verbose=True)
        print(result, flush=True)
        result.plot(axes[number])
        axes[number, 0].set_xlabel(title[0].upper() + title[1:])
    OUTPUT.parent.mkdir(exist_ok=True)
    figure.savefig(OUTPUT)
    print(f"\nSaved {OUTPUT} after {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
