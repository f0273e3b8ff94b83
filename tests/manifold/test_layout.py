"""Multidimensional scaling from landmarks."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from sklearn_ml480.manifold._layout import landmark_mds


@pytest.mark.parametrize(("n_rows", "n_columns"), [(2, 1), (40, 1), (40, 2), (600, 2)])
def test_the_distances_of_a_flat_cloud_are_restored(n_rows, n_columns):
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    np.testing.assert_allclose(pdist(landmark_mds(cdist, X, 2)), pdist(X), atol=1e-3)
