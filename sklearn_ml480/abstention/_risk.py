"""A linear model's penalised loss of the margin, with the derivatives that ``minimize`` needs."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .._base.blocks import row_blocks
from .._base.margins import Curve, Floats

# Past this width, products with the Hessian are cheaper than forming it.
MAX_DIRECT_COLUMNS = 400


class Risk:
    """``sum_i weight_i l(design_i . theta) + penalty . theta^2 / 2``."""

    def __init__(self, design: Any, weight: Floats, penalty: Floats, curve: Curve) -> None:
        self.design, self.weight, self.penalty, self.curve = design, weight, penalty, curve
        self._theta = self._curvature = np.empty(0)

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        value, slope, curvature = self.curve(self.design @ theta)
        self._theta, self._curvature = theta, self.weight * curvature
        pull = self.penalty * theta
        objective = float(self.weight @ value + pull @ theta / 2)
        return objective, (self.weight * slope) @ self.design + pull

    def hessian(self, theta: Floats) -> Any:
        if not np.array_equal(theta, self._theta):
            self(theta)
        if len(theta) > MAX_DIRECT_COLUMNS:
            return _Hessian(self.design, self._curvature, self.penalty)
        hessian = np.diag(self.penalty)
        for rows in row_blocks(*self.design.shape):
            block = self.design[rows]
            block = block.toarray() if sparse.issparse(block) else block
            scaled = block * np.sqrt(self._curvature[rows, None])
            hessian += scaled.T @ scaled
        return hessian


class _Hessian(LinearOperator):
    def __init__(self, design: Any, curvature: Floats, penalty: Floats) -> None:
        super().__init__(np.float64, (len(penalty), len(penalty)))
        self.design, self.curvature, self.penalty = design, curvature, penalty

    def _matvec(self, vector: Floats) -> Floats:
        return self.design.T @ (self.curvature * (self.design @ vector)) + self.penalty * vector

    def diagonal(self) -> Floats:
        if sparse.issparse(self.design):
            return self.penalty + self.design.power(2).T @ self.curvature
        return self.penalty + np.einsum("ij,ij,i->j", self.design, self.design, self.curvature)
