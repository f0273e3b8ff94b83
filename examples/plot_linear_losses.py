"""
Losses and penalties of linear models
=====================================

One mislabelled cluster moves each loss's boundary by a different amount. Huber's loss ignores the
outliers that tilt least squares. An L1 penalty brings columns in one at a time.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

from sklearn_ml480 import LinearClassifier, LinearRegressor

rng = np.random.default_rng(0)
_, (losses, robust, lasso) = plt.subplots(1, 3, figsize=(13, 4.3), layout="constrained")

X = np.vstack([rng.normal(c, 0.7, (n, 2)) for c, n in [(-1, 100), (1, 100), ([-4, -1.5], 5)]])
y = np.arange(len(X)) >= 100
losses.scatter(*X.T, c=np.where(y, "0.2", "0.7"), s=10)
for k, loss in enumerate(["logistic", "hinge", "squared_hinge", "exponential", "perceptron"]):
    model = LinearClassifier(loss, random_state=0).fit(X, y)
    (a, b), c = model.coef_[0], model.intercept_[0]
    losses.axline((0, -c / b), slope=-a / b, color=f"C{k}", label=loss)
losses.set_title("Decision boundaries")
losses.legend(loc="lower right")

x = np.sort(rng.uniform(0, 10, 80))[:, None]
target = 2 * x[:, 0] + rng.normal(size=80)
target[-16::2] -= 30
robust.scatter(x, target, color="0.5", s=10)
for loss in ("squared", "huber"):
    robust.plot(x, LinearRegressor(loss, penalty=None).fit(x, target).predict(x), label=loss)
robust.set_title("Outlying targets")
robust.legend()

X, y = load_diabetes(return_X_y=True)
alphas = np.geomspace(1e-3, 3, 50)
lasso.semilogx(alphas, [LinearRegressor(penalty="l1", alpha=a).fit(X, y).coef_ for a in alphas])
lasso.set(title="The lasso on the diabetes data", xlabel="alpha", ylabel="Coefficient")
plt.show()
