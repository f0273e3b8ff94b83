"""
compare: ours beside scikit-learn's
===================================

Two classifiers on the digits, each beside its counterpart on the same five folds.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sklearn_ml480 import KNN, AdaBoostHedge, compare

result = compare([AdaBoostHedge(), KNN()], *load_digits(return_X_y=True))
print(result)
result.plot()
plt.show()
