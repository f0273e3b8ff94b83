"""Parameters that a user has assigned or edited.

Three attributes say the same thing. Checksums show which of them is no longer as ``fit`` left it.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ..._base.types import Floats
from ..._kernels.gaussian.covariances import variances_of
from .._covariance import CovarianceType
from .._gaussians import Gaussians

MATRICES = ("covariances_", "precisions_cholesky_", "precisions_")
# Assigned matrices agree if their covariances are this close, in units of the deviations. An
# inverse that was computed in float32 keeps few digits.
AGREEMENT = 1e-2


def checksums(state: Mapping[str, Any]) -> dict[str, int]:
    """Return a checksum of each of the matrices that a model has."""
    names = filter(state.__contains__, MATRICES)
    return {name: zlib.crc32(np.asarray(state[name], "<f8").tobytes()) for name in names}


def assigned_shape(state: Mapping[str, Any]) -> tuple[int, int]:
    """Return the numbers of components and of columns in a model that was never fitted."""
    if "weights_" not in state or set(state).isdisjoint(MATRICES):
        raise NotFittedError("Call fit, or assign all of weights_, means_ and covariances_.")
    if len(shape := np.shape(state["means_"])) != 2 or 0 in shape:
        raise ValueError(f"means_ must have a row for each component, but its shape is {shape}.")
    return shape[0], shape[1]


def gaussians_from(
    kind: CovarianceType,
    weights: Floats,
    means: Floats,
    matrices: dict[str, Floats],
    assigned: list[str],
) -> Gaussians:
    """Return the components that the ``assigned`` matrices describe, or else the fitted ones."""
    if not (assigned and means.size):
        return kind.family(weights, means, *(matrices[name] for name in MATRICES[:2]))
    first, *others = (_as_covariances(kind, name, matrices[name]) for name in assigned)
    units = np.sqrt(variances_of(first))
    units = units[:, :, None] * units[:, None] if first.ndim == 3 else first
    if any((np.abs(other - first) > AGREEMENT * units).any() for other in others):
        raise ValueError(
            f"{' and '.join(assigned)} were assigned, and contradict each other. Assign only one."
        )
    return kind.build(weights, means, first)


def _as_covariances(kind: CovarianceType, name: str, matrices: Floats) -> Floats:
    is_factor = name == "precisions_cholesky_"
    try:
        inverse = kind.family.invert(kind.family.precisions(matrices) if is_factor else matrices)
    except np.linalg.LinAlgError:
        wanted = "invertible" if is_factor else "symmetric and positive definite"
        raise ValueError(f"{name} must be {wanted}.") from None
    return matrices if name == "covariances_" else inverse
