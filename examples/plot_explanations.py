"""
Why was this loan refused?
==========================

A pipeline of an encoder and boosted trees decides on generated loan applications, some of which
were recorded with the wrong outcome. Shapley values trace one refusal to its raw columns, and
then find the bad records among the training rows.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_ml480 import (
    KNN,
    DataShapley,
    GradBoostClassifier,
    InfluenceExplainer,
    LinearClassifier,
    ShapleyDisplay,
    ShapleyExplainer,
)

rng = np.random.default_rng(0)
n_rows = 1500
X = pd.DataFrame(
    {
        "income": rng.lognormal(3.9, 0.35, n_rows).round(),
        "debt": rng.exponential(14, n_rows).round(),
        "years in job": rng.integers(0, 20, n_rows),
        "late payments": rng.poisson(0.8, n_rows),
        "housing": rng.choice(["owns", "rents", "with family"], n_rows),
        "purpose": rng.choice(["car", "education", "business", "holiday"], n_rows),
    }
)
merit = X["income"] - X["debt"] + X["years in job"] - 10 * X["late payments"]
merit += 15 * (X["housing"] == "owns") - 15 * (X["purpose"] == "holiday")
is_wrong = np.arange(n_rows) < 80
y = np.where((merit > 35) ^ is_wrong, "granted", "refused")
X, X_test, y, y_test, is_wrong = X[:1000], X[1000:], y[:1000], y[1000:], is_wrong[:1000]


def pipeline(model: object) -> Pipeline:
    text = OneHotEncoder(sparse_output=False), ["housing", "purpose"]
    return make_pipeline(make_column_transformer(text, remainder=StandardScaler()), model)


# %%
# One decision
# ------------
# The bars lead from the mean probability of a refusal over all training rows to this applicant's.

model = pipeline(GradBoostClassifier(random_state=0)).fit(X, y)
explainer = ShapleyExplainer(FrozenEstimator(model), target="refused", random_state=0).fit(X)
row = np.abs(model.predict_proba(X_test)[:, 1] - 0.85).argmin()
ShapleyDisplay.from_estimator(explainer, X_test, row=row)

# %%
# The bad records
# ---------------
# Rows are checked from the least valuable up.

values = DataShapley(pipeline(KNN())).fit(X, y, X_val=X_test, y_val=y_test).values_
effects = InfluenceExplainer(pipeline(LinearClassifier())).fit(X, y).removal_effect(X_test, y_test)

_, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for name, ranking in {"DataShapley": values, "InfluenceExplainer": effects}.items():
    ax.plot(np.arange(1, len(X) + 1), is_wrong[ranking.argsort()].cumsum(), label=name)
ax.plot([0, len(X)], [0, is_wrong.sum()], ":", color="grey", label="At random")
ax.set(xlabel="Rows checked", ylabel="Wrong outcomes found", xlim=(0, 400))
ax.legend()
plt.show()
