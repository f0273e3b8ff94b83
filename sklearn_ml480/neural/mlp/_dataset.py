"""The user's rows as the network's tensors, converted in blocks so that X is never copied whole."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._base.blocks import row_blocks
from ..._base.types import Array, Floats
from ..._torch import Batches, to_tensor
from .._embedding import Embedding
from .._output_layers import OutputLayer
from .._scaling import Scaling, stays_sparse
from .._supervised import Examples

# Scaled rows are cached, rather than scaled again for each batch, up to this many cells.
MAX_CACHED_CELLS = 2**24


def network_input(block: Any, scaling: Scaling | None, embedding: Embedding, dtype: Any) -> Tensor:
    """Return a block of the user's rows as the network's input, sparse if it is wide."""
    block = embedding.apply(block, scaling)
    if not sparse.issparse(block):
        with np.errstate(over="ignore"):  # The training loop reports it.
            return torch.from_numpy(np.require(block, dtype, ["C", "W"]))
    block = block.tocoo()
    where = torch.from_numpy(np.array(block.coords, np.int64))
    values = torch.from_numpy(block.data.astype(dtype))
    return torch.sparse_coo_tensor(where, values, block.shape, check_invariants=False).coalesce()


def cells_per_row(X: Any, embedding: Embedding) -> int:
    """Return about how many numbers one row of X takes as the network's input."""
    return 4 * X.nnz // X.shape[0] + 1 if stays_sparse(X) else len(embedding.columns)


class ScaledExamples:
    """Weighted rows of X, scaled on demand, and their targets: class codes, or one column each.

    ``positions`` count among those rows, not in X.
    """

    def __init__(self, examples: Examples, scaling: Scaling | None, embedding: Embedding) -> None:
        self.examples = examples
        self.X, self.target, self.rows, self.weight = examples
        self.scaling, self.embedding = scaling, embedding
        self.withheld = np.zeros((len(self.rows), 1))  # Each row's share, for each network.

    def inputs(self, positions: Any, dtype: Any = np.float32) -> Tensor:
        return network_input(self.X[self.rows[positions]], self.scaling, self.embedding, dtype)

    def targets(self, positions: Any) -> Tensor:
        return to_tensor(self.exact_targets(positions))

    def exact_targets(self, positions: Any) -> Array:
        target = self.target[self.rows[positions]]
        return target if target.ndim == 1 else target.astype(np.float64)

    def blocks(self, width: int = 1) -> list[slice]:
        return list(row_blocks(len(self.rows), max(width, cells_per_row(self.X, self.embedding))))

    def mean_target(self, n_outputs: int) -> Floats:
        """Return the share of each class code, or the mean of each column of targets."""
        share = self.weight / self.weight.sum()
        if self.target.ndim == 1:
            return np.bincount(self.target[self.rows], share, n_outputs).astype(np.float64)
        parts = [share[block] @ self.target[self.rows[block]] for block in self.blocks(n_outputs)]
        return np.sum(parts, axis=0)

    def null_loss(self, output_layer: OutputLayer) -> float:
        """Return the loss of the best constant prediction."""
        device = output_layer.prior_tensor.device
        scores = to_tensor(output_layer.null_scores(), device)
        targets = (self.targets(block).to(device) for block in self.blocks(len(scores)))
        losses = [output_layer.losses(scores.expand(len(part), -1), part) for part in targets]
        return float(np.average(torch.cat(losses).cpu().numpy(), weights=self.weight))

    def batches(
        self, batch_size: int, generator: torch.Generator, *, shuffle: bool, as_arrays: bool
    ) -> Batches:
        """Return batches of inputs, targets, withheld shares and weights."""
        source: Any = self._take
        n_cells = len(self.rows) * (len(self.embedding.columns) + self.target[0].size)
        if not stays_sparse(self.X) and n_cells <= MAX_CACHED_CELLS:
            blocks = map(self._take, self.blocks())
            source = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
        order = None if shuffle else np.argsort(self.rows)
        return Batches(source, self.weight, batch_size, generator, order=order, as_arrays=as_arrays)

    def _take(self, positions: Any) -> list[Any]:
        """Return the parts of a batch as arrays, or sparse inputs as a tensor."""
        parts = self.inputs(positions), self.targets(positions), to_tensor(self.withheld[positions])
        return [part if part.is_sparse else part.numpy() for part in parts]
