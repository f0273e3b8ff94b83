"""
Decline the unsure digits
=========================

A classifier that may say "I don't know" can promise a low error rate on the rest. Here a
Gaussian naive Bayes model, which is often wrong, is held to 5% error with 95% confidence.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

from sklearn_ml480 import AbstainingClassifier, ErrorRejectDisplay
from sklearn_ml480.abstention import class_risk, coverage_scorer, selective_accuracy_scorer

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = AbstainingClassifier(
    GaussianNB(var_smoothing=0.05), max_risk=0.05, abstain_label=-1, random_state=0
).fit(X_train, y_train)

print(f"Error when answering everything: {1 - model.estimator_.score(X_test, y_test):.1%}")
print(f"Rows answered: {coverage_scorer(model, X_test):.1%}")
print(f"Error among them: {1 - selective_accuracy_scorer(model, X_test, y_test):.1%}")

# %%
# The dot marks the certified rule. It stands to the right of where the curve meets 5%, since
# the bound allows for chance. The promise covers all answers together, so some digits fare
# worse than others.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.axhline(0.05, color="grey", linestyle=":", label="max_risk")
ErrorRejectDisplay.from_estimator(model, X_test, y_test, name="naive Bayes", ax=left)
left.set_title("Error falls as doubtful rows are rejected")

table = class_risk(model, X_test, y_test)
right.bar(table.classes - 0.2, 100 * (1 - table.coverage), 0.4, label="rejected")
right.bar(table.classes + 0.2, 100 * table.risk, 0.4, label="wrong, of those answered")
right.set(xticks=np.arange(10), xlabel="True digit", ylabel="%", title="By class")
right.legend()
plt.show()
