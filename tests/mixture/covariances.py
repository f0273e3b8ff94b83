"""The four forms in which a mixture holds its covariances."""

import numpy as np
import pytest

TYPES = ["full", "tied", "diag", "spherical"]
each_type = pytest.mark.parametrize("kind", TYPES)


def as_matrices(model, covariances):
    """Return a square matrix for each component, whatever the model's ``covariance_type``."""
    k, d = model.means_.shape
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(covariances, (k, d, d))
    return covariances.reshape(k, -1, 1) * np.eye(d)
