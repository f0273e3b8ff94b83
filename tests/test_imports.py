"""The classic estimators load neither torch nor POT."""

import subprocess
import sys

PROGRAM = """
import sys
import sklearn_ml480 as ml
assert not {"sklearn", "numba", "torch"} & set(sys.modules)
from sklearn.datasets import load_iris
X, y = load_iris(return_X_y=True)
classic = [ml.GMMEM, ml.AdaBoostHedge, ml.KNN, ml.LLE, ml.AbstainingClassifier, ml.DPMean]
for estimator in classic:
    ml.compare(estimator(), X, y, cv=2)
print(sorted({"torch", "skorch", "ot"} & set(sys.modules)))
"""


def test_classic_estimators_import_no_torch():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
