"""FlowNoveltyDetector beside scikit-learn's outlier detectors."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import FlowNoveltyDetector
from sklearn_ml480.metrics import anomaly_auc_scorer

from .harness import Row, Settings, benchmark

TABLES = ["thyroid", "annthyroid", "cardio", "mammography"]


def flow(**options: Any) -> Callable[[int], FlowNoveltyDetector]:
    return lambda seed: FlowNoveltyDetector(random_state=seed, **options)


DETECTORS: dict[str, tuple[Callable[[int], Any], int]] = {
    'FlowNoveltyDetector, `criterion="capped_density"` (default)': (flow(), 3),
    '`criterion="density"`': (flow(criterion="density"), 3),
    '`criterion="quantile"`': (flow(criterion="quantile"), 3),
    "`n_components=3`": (flow(n_components=3), 1),
    "IsolationForest": (lambda seed: IsolationForest(random_state=seed), 3),
    "LocalOutlierFactor": (
        lambda _: make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)),
        1,
    ),
}


def halves(settings: Settings, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the normal rows of one half, and the other half with its labels."""
    table = settings.table(name)
    y = table.pop("target").to_numpy()
    X, X_test, y, y_test = train_test_split(
        table.to_numpy(float), y, test_size=0.5, random_state=0, stratify=y
    )
    return X[y == 0][: 60 if settings.quick else None], X_test, y_test


@benchmark("FlowNoveltyDetector: AUC on four anomaly tables", one_thread=True)
def novelty_auc(settings: Settings) -> list[Row]:
    """ROC AUC on one stratified half of each table, after a fit on the normal rows of the other.

    The default criterion, `"capped_density"`, was chosen partly on the labelled training halves of
    these same four tables, anomalies included, and partly on one-class splits of five other
    tables. So were the detector's other defaults. Its figures here may therefore flatter it beside
    scikit-learn's detectors, which were not tuned. All three criteria are shown, on the same seeds.

    Labels pick out the normal rows to fit, and no fit sees them. Options that are not named are at
    their defaults. The target is a higher mean than the isolation forest's. Time is CPU time on one
    thread, to fit and score all four tables once.
    """
    splits = {name: halves(settings, name) for name in TABLES}
    rows: list[Row] = []
    for label, (build, n_seeds) in DETECTORS.items():
        seeds, start = range(1 if settings.quick else n_seeds), time.process_time()
        aucs = {
            name: np.mean([anomaly_auc_scorer(build(seed).fit(X), *test) for seed in seeds])
            for name, (X, *test) in splits.items()
        }
        seconds = (time.process_time() - start) / len(seeds)
        mean = float(np.mean(list(aucs.values())))
        rows.append(
            {"Detector": label, **aucs, "Mean": mean, "Seeds": len(seeds), "CPU (s)": seconds}
        )
    return rows
