import numpy as np
import pandas as pd
import pytest

from sklearn_ml480 import KNN, BaggingClassifier

X = np.arange(20.0)[:, None]
BITS = X[:, 0] > 9
LONG = 2**60 + BITS


@pytest.mark.parametrize("model", [KNN(1), BaggingClassifier(random_state=0)], ids=["KNN", "bag"])
@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (pd.Series(LONG, dtype="Sparse[int64]"), LONG),
        (pd.Series(BITS, dtype="Sparse[bool]"), BITS),
        (pd.Series(BITS, dtype="category"), BITS),
        (pd.array(LONG, dtype="Int64"), LONG),
        (pd.Index(LONG, dtype="Int64"), LONG),
    ],
    ids=["sparse integers", "sparse booleans", "boolean categories", "array", "index"],
)
def test_labels_in_any_pandas_container_stay_exact(model, y, labels):
    np.testing.assert_array_equal(model.fit(X, y).classes_, np.unique(labels), strict=True)


def test_a_frame_of_labels_may_mix_signed_and_unsigned_columns():
    y = pd.DataFrame({"a": pd.array(LONG, dtype="Int64"), "b": pd.array(BITS, dtype="UInt8")})
    np.testing.assert_array_equal(KNN(1).fit(X, y).predict(X), np.c_[LONG, BITS], strict=True)


@pytest.mark.parametrize("hold", [pd.Series, pd.DataFrame])
def test_a_missing_label_is_refused(hold):
    with pytest.raises(ValueError, match="NaN"):
        KNN(1).fit(X, hold([None, *range(19)], dtype="Int64"))
