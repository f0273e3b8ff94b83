"""
Gradient boosting on a loss of your choice
==========================================

One row in ten is a gross outlier. The squared error follows those rows, and a Cauchy loss, written
here in two lines, ignores them. Two quantile models give a band that holds the middle 60% of
the rows.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_ml480 import GradBoostRegressor, L2Boost

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 1500)
y = x * np.sin(x) + rng.normal(scale=0.3 + x / 8)
y[:150] += rng.uniform(10, 30, 150)
grid = np.linspace(0, 10, 400)
truth = grid * np.sin(grid)


def cauchy(y: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    error = score - y
    return np.log1p(error**2), 2 * error / (1 + error**2)


options = {"max_depth": 2, "n_estimators": 150}
models = {
    "Squared error": L2Boost(**options),
    "Huber": GradBoostRegressor(loss="huber", alpha=0.7, **options),
    "Cauchy": GradBoostRegressor(loss=cauchy, **options),
}

figure, (fits, curves) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
fits.plot(x, y, ".", color="0.7", markersize=2)
band = [
    GradBoostRegressor(loss="quantile", alpha=alpha, **options)
    .fit(x[:, None], y)
    .predict(grid[:, None])
    for alpha in (0.2, 0.8)
]
fits.fill_between(grid, *band, color="0.4", alpha=0.3, label="20% to 80%")
for name, model in models.items():
    stages = np.array(list(model.fit(x[:, None], y).staged_predict(grid[:, None])))
    fits.plot(grid, stages[-1], label=name)
    curves.plot(np.arange(1, len(stages) + 1), np.abs(stages - truth).mean(axis=1), label=name)
fits.set(xlabel="x", ylabel="y", ylim=(-9, 20), title="Predictions")
curves.set(xlabel="Round", ylabel="Mean absolute error", title="Distance from the true curve")
fits.legend(loc="upper left")
curves.legend()
plt.show()
