"""
Choosing k, and how low the error can go
========================================

``KNN(n_neighbors="auto")`` scores every k by leave-one-out from a single search. The error of one
neighbour also brackets the Bayes error, which no classifier can beat. Here the classes are noisy
rings of known density, so the bracket can be checked.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm
from sklearn.inspection import DecisionBoundaryDisplay

from sklearn_ml480 import KNN

rng = np.random.default_rng(0)
y = rng.integers(2, size=2000)
radius = 2 + y + rng.normal(scale=0.45, size=len(y))
angle = rng.uniform(0, 2 * np.pi, size=len(y))
X = np.c_[radius * np.cos(angle), radius * np.sin(angle)]
bayes_error = norm.cdf(-0.5 / 0.45)

model = KNN(n_neighbors="auto").fit(X, y)
low, high = model.bayes_error_bracket()
print(f"k = {model.n_neighbors_}; Bayes error {bayes_error:.3f}, bracket {low:.3f} to {high:.3f}")

# %%
# The leave-one-out error falls from the top of the bracket towards the Bayes error.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
DecisionBoundaryDisplay.from_estimator(
    model, X, response_method="predict_proba", eps=0.2, cmap="coolwarm", alpha=0.5, ax=left
)
left.scatter(*X.T, c=y, cmap="coolwarm", s=5)
left.set(title=f"Share of the vote with k = {model.n_neighbors_}", aspect="equal")

errors = 1 - model.loo_scores_
right.axhspan(low, high, color="0.92", label="Cover-Hart bracket")
right.axhline(bayes_error, color="black", linestyle="--", label="Bayes error")
right.plot(np.arange(1, len(errors) + 1), errors, label="Leave-one-out error")
right.plot(model.n_neighbors_, errors[model.n_neighbors_ - 1], "o", label="Chosen k")
right.set(title="Every k from one search", xlabel="k", ylabel="Error rate")
right.legend()
plt.show()
