"""
Novel rows, by a flow and by an isolation forest
================================================

Normal rows lie on two moons. Each panel shades the region that a detector accepts when it flags 2%
of its training rows. The flow follows the shape, and so also catches rows between the moons.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.ensemble import IsolationForest

from sklearn_ml480 import FlowNoveltyDetector
from sklearn_ml480.metrics import anomaly_auc_scorer

train, _ = make_moons(800, noise=0.06, random_state=0)
normal, _ = make_moons(300, noise=0.06, random_state=1)
novel = np.random.default_rng(0).uniform([-1.3, -0.8], [2.3, 1.3], size=(100, 2))
test, is_novel = np.vstack([normal, novel]), np.arange(400) >= 300

options = {"contamination": 0.02, "random_state": 0}
detectors = {
    "Flow, capped density": FlowNoveltyDetector(noise=0.05, **options),
    "Flow, quantile": FlowNoveltyDetector("quantile", noise=0.05, **options),
    "Isolation forest": IsolationForest(**options),
}

x, y = np.meshgrid(np.linspace(-1.5, 2.5, 121), np.linspace(-1, 1.5, 81))
figure, axes = plt.subplots(1, 3, figsize=(12, 3.2), layout="constrained")
for axis, (name, detector) in zip(axes, detectors.items(), strict=True):
    margin = detector.fit(train).decision_function(np.column_stack([x.ravel(), y.ravel()]))
    axis.contourf(x, y, margin.reshape(x.shape), levels=[0, np.inf], colors="lightblue")
    axis.scatter(*normal.T, s=4, label="normal")
    axis.scatter(*novel.T, s=12, marker="x", color="C3", linewidths=0.8, label="novel")
    auc = anomaly_auc_scorer(detector, test, is_novel)
    axis.set(title=f"{name}: AUC {auc:.2f}", aspect="equal")
axes[0].legend(loc="lower left")
plt.show()
