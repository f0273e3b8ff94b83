"""
Divergences, and the bias-variance trade
========================================

On the left, four divergences of a coin from one that lands heads 20% of the time. On the right,
more neighbours trade variance for bias.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_friedman1

from sklearn_ml480 import KNNRegressor
from sklearn_ml480.metrics import f_divergence
from sklearn_ml480.model_selection import bias_variance_decomposition

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
heads = np.linspace(0.01, 0.99, 99)
for f in ["kl", "reverse_kl", "js", "total_variation"]:
    left.plot(heads, [f_divergence([p, 1 - p], [0.2, 0.8], f) for p in heads], label=f)
left.set(xlabel="Probability of heads", ylabel="Divergence", ylim=(0, 1.6))
left.legend()

X, y = make_friedman1(600, random_state=0)
counts = [1, 2, 4, 8, 16, 32, 64]
parts = [
    bias_variance_decomposition(
        KNNRegressor(n_neighbors=k), X[:300], y[:300], X[300:], y[300:], n_rounds=20, random_state=0
    )
    for k in counts
]
for term in ["error", "squared_bias", "variance"]:
    right.semilogx(counts, [part[term] for part in parts], "o-", label=term, base=2)
right.set(xlabel="n_neighbors", ylabel="Mean over test rows")
right.legend()
plt.show()
