"""
Gaussian mixtures: thin clusters, missing values and conditioning
=================================================================

k-means cuts long thin clusters across, and EM rarely recovers from that start.
:class:`~sklearn_ml480.GMMEM` also tries a metric in which such clusters are round. Here it
chooses the number of components too, from rows with missing cells.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.mixture import GaussianMixture

from sklearn_ml480 import GMMEM

rng = np.random.default_rng(0)
x = rng.normal(0, 20, 600)
X = np.column_stack([x, 0.05 * x + rng.normal(3 * rng.integers(3, size=600), 0.25)])

# %%
# ``GaussianMixture`` gets the true count and every cell. ``GMMEM`` gets neither.
theirs = GaussianMixture(3, random_state=0).fit(X)
ours = GMMEM("auto", random_state=0).fit(np.where(rng.random(X.shape) < 0.1, np.nan, X))
print(f"GMMEM chose {ours.n_components_} components")

# %%
# Conditioning on the first column gives a fitted mixture over the second.
heights = np.linspace(-4, 10, 400)
density = np.exp(ours.condition(0, 30.0).score_samples(heights[:, None]))

figure, axes = plt.subplots(
    1, 3, figsize=(11, 3.6), sharey=True, width_ratios=[2, 2, 1], layout="constrained"
)
for ax, model in zip(axes, [theirs, ours], strict=False):
    ax.scatter(*X.T, c=[f"C{label}" for label in model.predict(X)], s=8)
    ax.set(title=f"{type(model).__name__}: log-likelihood {model.score(X):.2f}", xlabel="x")
axes[0].set_ylabel("y")
axes[1].axvline(30, color="black", linestyle="--")
axes[2].plot(density, heights, color="black")
axes[2].set(title="y given x = 30", xlabel="density")
plt.show()
