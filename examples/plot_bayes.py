"""
Bayesian models: error bars and Bayes' rule
===========================================

The predictive interval of a polynomial regression narrows as batches arrive.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay

from sklearn_ml480 import GMMEM, BayesClassifier, BayesianLinearRegression, GaussianDensity

rng = np.random.default_rng(0)
x, grid = rng.uniform(-1, 1, 60), np.linspace(-1.1, 1.1, 200)
y = np.sin(3 * x) + rng.normal(scale=0.15, size=len(x))
model = BayesianLinearRegression(noise_precision=1 / 0.15**2, weight_precision=0.2)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
for ax, (start, stop) in zip(axes, [(0, 3), (3, 10), (10, 60)], strict=True):
    model.partial_fit(np.vander(x[start:stop], 6)[:, :-1], y[start:stop])
    mean, std = model.predict(np.vander(grid, 6)[:, :-1], return_std=True)
    ax.fill_between(grid, mean - 2 * std, mean + 2 * std, alpha=0.25, label="2 deviations")
    ax.plot(grid, mean, label="mean")
    ax.plot(x[:stop], y[:stop], "k.")
    ax.set(title=f"{stop} rows", ylim=(-2.5, 2.5))
axes[-1].legend()

# %%
# Bayes' rule is as flexible as its densities. Colour is the posterior probability.

X, labels = make_moons(500, noise=0.2, random_state=0)
figure, axes = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
for ax, density in zip(axes, [GaussianDensity(), GMMEM(3, random_state=0)], strict=True):
    classifier = BayesClassifier(density).fit(X, labels)
    DecisionBoundaryDisplay.from_estimator(classifier, X, ax=ax, cmap="RdBu", alpha=0.5, eps=0.2)
    ax.scatter(*X.T, c=labels, cmap="RdBu", s=6)
    ax.set_title(f"{type(density).__name__}: accuracy {classifier.score(X, labels):.2f}")
plt.show()
