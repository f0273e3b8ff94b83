"""
Boosting stumps on ten classes
==============================

A stump in ``AdaBoostHedge`` votes on every digit at once, where one in scikit-learn's
``AdaBoostClassifier`` names a single digit on each side. The training error stays under its
bound in every round, and the probabilities match how often the model is right.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_digits
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import train_test_split

from sklearn_ml480 import AdaBoostHedge

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)

ours = AdaBoostHedge(n_estimators=200).fit(X_train, y_train)
theirs = AdaBoostClassifier(n_estimators=200, random_state=0).fit(X_train, y_train)


rounds = np.arange(1, 201)
figure, (test, bound, reliability) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")

for model in (ours, theirs):
    name = type(model).__name__
    test.plot(rounds, [1 - score for score in model.staged_score(X_test, y_test)], label=name)
    right, confidence = calibration_curve(
        model.predict(X_test) == y_test, model.predict_proba(X_test).max(axis=1), n_bins=5
    )
    reliability.plot(confidence, right, "o-", label=name)
test.set(title="Test error", xlabel="Stumps", ylim=(0, 0.9))
reliability.plot([0, 1], [0, 1], ":", color="grey")
reliability.set(title="Calibration", xlabel="Top probability", ylabel="Share that is right")

errors = [1 - score for score in ours.staged_score(X_train, y_train)]
bound.plot(rounds, errors, label="Training error")
bound.plot(rounds, ours.training_error_bounds_, "--", color="black", label="Its bound")
bound.set(title="The bound of AdaBoostHedge", xlabel="Stumps")

test.legend()
bound.legend()
reliability.legend(loc="lower right")
plt.show()
