import numpy as np
import pytest
from sklearn.neighbors import KernelDensity

from sklearn_ml480.metrics import anomaly_auc_scorer

X = np.array([[0.0], [0.5], [0.7], [9.0]])
# Its density falls with the distance from 0, and is zero at the last row.
MODEL = KernelDensity(kernel="linear").fit([[0.0]])


@pytest.mark.parametrize("y", [[0, 1, 0, 1], [False, True, False, True], [1, -1, 1, -1]])
def test_counts_the_pairs_in_the_right_order(y):
    assert anomaly_auc_scorer(MODEL, X, y) == 3 / 4


@pytest.mark.parametrize("y", [[0, 0, 0, 0], [1, 2, 1, 2], ["ok", "bad", "ok", "bad"]])
def test_labels_that_do_not_say_which_are_anomalies_are_refused(y):
    with pytest.raises(ValueError, match="both normal rows and anomalies"):
        anomaly_auc_scorer(MODEL, X, y)
