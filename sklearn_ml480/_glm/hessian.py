"""The Hessian of a penalised loss, as an operator on the flattened theta.

Besides products, it offers what ``optimize.minimize`` can use to solve faster: its ``diagonal``,
any ``submatrix``, and the ``cost`` of forming it.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._base.blocks import row_blocks
from .._base.types import Floats, Indices
from .design import DesignMatrix
from .losses import Loss, Softmax
from .rows import CACHED_CELLS, RowIndex

# Among more classes than this, each has its rows in a small region, far from the common mean.
MANY_CLASSES = 32


class Hessian(LinearOperator):
    """``Z' diag(share * curvature) Z + diag(l2)``, with an independent block for each score."""

    def __init__(self, design: DesignMatrix, curvature: Floats, l2: Floats) -> None:
        size = len(curvature) * design.width
        super().__init__(np.float64, (size, size))
        self.design, self.curvature = design, curvature
        self.l2 = (l2 + np.zeros((len(curvature), design.width))).ravel()

    @property
    def cost(self) -> float:
        """Return about how many products take as long as forming and factorising the matrix.

        A product is limited by memory, and does some 30 times fewer operations in a second.
        """
        n_rows, cells = self.design.n_rows, self.design.rows.cells_per_row
        n_scores, size = len(self.curvature), self.shape[0]
        forming = n_rows * (cells if n_scores == 1 else size) ** 2 + size**3
        python_overhead = 2e6
        return forming / (30 * n_rows * cells * (1 + n_scores / 6) + python_overhead)

    @staticmethod
    def own_curvature(curvature: Floats) -> Floats:
        """Return the second derivative of each row's loss in each of its scores."""
        return curvature

    def curve(self, change: Floats, rows: RowIndex) -> Floats:
        """Return the change in the rows' loss gradients for one in their scores, in place."""
        change *= self.curvature[:, rows]
        return change

    def _matvec(self, vector: Floats) -> Floats:
        def weighted(change: Floats, rows: RowIndex) -> Floats:
            return np.multiply(self.curve(change, rows), self.design.share[rows], out=change)

        step = vector.reshape(-1, self.design.width)
        return self.design.forward_backward(step, weighted).ravel() + self.l2 * step.ravel()

    def diagonal(self) -> Floats:
        weight = self.own_curvature(self.curvature) * self.design.share
        return self.design.squares(weight).ravel() + self.l2

    def submatrix(self, index: Indices) -> Floats:
        """Return the rows and columns at these positions, given in increasing order."""
        scores, columns = np.divmod(index, self.design.width)
        matrix = np.diag(self.l2[index])
        for score in set(scores.tolist()):
            own = slice(*scores.searchsorted([score, score + 1]))
            weight = self.curvature[score] * self.design.share
            matrix[own, own] += self.design.gram(weight, columns[own])
        return matrix

    def roots(self, rows: Indices, columns: Indices) -> Iterator[Floats]:
        """Yield blocks B whose ``B' B`` add up to these rows' part of the loss's Hessian."""
        design, n_scores = self.design, len(self.curvature)
        for part in row_blocks(len(rows), n_scores**2 * len(columns)):
            z = (design.block(rows[part], columns) * np.sqrt(design.share[rows[part]])).T
            root = self._curvature_root(self.curvature[:, rows[part]].T[:, :, None])
            yield (root[..., None] * z[:, None, None]).reshape(-1, n_scores * len(columns))

    @staticmethod
    def _curvature_root(curvature: Floats) -> Floats:
        return np.sqrt(curvature) * np.eye(curvature.shape[1])


class SoftmaxHessian(Hessian):
    """The sum over rows of ``share kron(diag(p) - p p', z z')``, where ``curvature`` holds p."""

    @staticmethod
    def own_curvature(curvature: Floats) -> Floats:
        own = 1 - curvature
        own *= curvature
        return own

    def curve(self, change: Floats, rows: RowIndex) -> Floats:
        change -= np.einsum("ki,ki->i", change, self.curvature[:, rows])
        return super().curve(change, rows)

    def submatrix(self, index: Indices) -> Floats:
        design, side = self.design, len(index)
        classes, columns = np.divmod(index, design.width)
        used, place = np.unique(columns, return_inverse=True)
        matrix, within_class = np.zeros((side, side)), np.zeros((side, len(used)))
        size = max(256, CACHED_CELLS // max(side, 1))
        for start in range(0, design.n_rows, size):
            rows = slice(start, start + size)
            z = design.block(rows, used) * np.sqrt(design.share[rows])
            pz = z[place]
            pz *= self.curvature[classes, rows]
            matrix -= pz @ pz.T
            within_class += pz @ z.T
        matrix += within_class[:, place] * (classes[:, None] == classes)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0) + self.l2[index])
        return matrix

    @staticmethod
    def _curvature_root(curvature: Floats) -> Floats:
        """Return a root of ``diag(p) - p p'`` for each column vector p in a stack.

        Adding one number to every score changes nothing, so rounding would decide it. The last
        row gives that direction a trace of curvature.
        """
        p, n_classes = curvature, curvature.shape[1]
        root = np.sqrt(p) * (np.eye(n_classes) - p.transpose(0, 2, 1))
        common = 1e-4 * np.sqrt(p.min(axis=1, keepdims=True))
        return np.concatenate([root, common.repeat(n_classes, axis=2)], axis=1)


class ManyClassHessian(SoftmaxHessian):
    """Lets the solver centre the columns on each class's own rows, as a preconditioner.

    With hundreds of classes this makes a fit two to three times faster.
    """

    def couplings(self) -> tuple[Indices, Floats]:
        """Return the position of each coefficient's intercept, and the entry between the two."""
        design, width = self.design, self.design.width
        entries = design.sums(self.own_curvature(self.curvature) * design.share)
        entries[:, :-1] *= design.bias
        entries[:, -1] = 0
        return np.arange(width - 1, entries.size, width).repeat(width), entries.ravel()


def hessian_type(loss: Loss, n_scores: int) -> type[Hessian]:
    """Return the Hessian that reads this loss's curvature."""
    if not isinstance(loss, Softmax):
        return Hessian
    return ManyClassHessian if n_scores > MANY_CLASSES else SoftmaxHessian
