"""
Mixtures for outliers, missing cells and piecewise regression
=============================================================

:class:`~sklearn_ml480.StudentMixture` keeps its centres under gross outliers,
:class:`~sklearn_ml480.GMMImputer` draws missing cells from a curved distribution, and
:class:`~sklearn_ml480.MixtureOfExperts` finds linear pieces with their own noise levels.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture

from sklearn_ml480 import GMMImputer, MixtureOfExperts, StudentMixture

rng = np.random.default_rng(0)
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")

X, _ = make_blobs(600, centers=[[-6, -4], [6, -4], [0, 6]], random_state=0)
X[:60] = rng.uniform(-50, 50, size=(60, 2))
left.scatter(*X.T, s=6, color="0.7")
for estimator, marker in [(StudentMixture, "o"), (GaussianMixture, "X")]:
    means = estimator(3, random_state=0).fit(X).means_
    left.scatter(*means.T, marker=marker, s=50, label=estimator.__name__)
left.set(title="Centres under 10% outliers, most out of view", xlim=(-18, 18), ylim=(-18, 18))

angle = rng.uniform(0, 2 * np.pi, 1000)
ring = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.04, (1000, 2))
ring[:150, 1] = np.nan
imputer = GMMImputer(12, reg_covar=1e-3, random_state=0).fit(ring)
middle.scatter(*ring[150:].T, s=6, color="0.7")
middle.scatter(*imputer.sample_imputations(ring[:150], random_state=0)[0].T, s=9, label="draws")
middle.scatter(*imputer.transform(ring[:150]).T, s=9, label="conditional means")
middle.set(title="Filling in the vertical coordinate", ylim=(-1.55, 1.2))

x = np.sort(rng.uniform(-3, 3, 600))
piece = np.digitize(x, [-1, 1])
y = rng.normal(np.choose(piece, [-2 * x - 3, 0.5 * x + 2, x - 2]), 0.1 + 0.15 * piece)
experts = MixtureOfExperts(3, random_state=0).fit(x[:, None], y)
mean, std = experts.predict(x[:, None], return_std=True)
right.scatter(x, y, s=6, color="0.7")
right.plot(x, mean, label="mean")
right.fill_between(x, mean - 2 * std, mean + 2 * std, alpha=0.25, label="two deviations")
right.set_title("Three experts")

for ax in (left, middle, right):
    ax.legend(loc="lower right")
plt.show()
