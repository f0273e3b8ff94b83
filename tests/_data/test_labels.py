import numpy as np

from sklearn_ml480._data.labels import encode_labels


def test_text_labels_are_coded_as_numpy_codes_them():
    y = np.array(["b", "", "ä", "B", "b", "aa", "a"], dtype=object)
    for found, expected in zip(encode_labels(y), np.unique(y, return_inverse=True), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
