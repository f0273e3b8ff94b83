"""Mini-batches of weighted rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from .._base.types import Floats, Indices
from .devices import to_tensor

Build = Callable[[Indices], Sequence[Any]]


class Batches:
    """Shuffled batches ``(*tensors, weight)`` on the generator's device, anew on each pass.

    ``source`` is either arrays or tensors with one row per weight, or a function from positions
    among those rows to the arrays or tensors of a batch, so that memory follows the batch.

    The weights that come out average 1 over an epoch, so ``(losses * weight).mean()`` estimates
    the weighted mean loss without bias. A heavy row is visited several times at a share of its
    weight, which keeps it from swamping one batch; that at most doubles an epoch. Batches hold
    at most ``batch_size`` rows and differ in size by at most one.

    ``order`` lists the positions in a fixed order, in place of shuffling. With ``as_arrays``, a
    source of arrays on the CPU gives batches of arrays.
    """

    def __init__(
        self,
        source: Sequence[Any] | Build,
        weight: Floats,
        batch_size: int,
        generator: torch.Generator,
        *,
        order: Indices | None = None,
        as_arrays: bool = False,
    ) -> None:
        self.generator, self.shuffles, self.as_arrays = generator, order is None, as_arrays
        self.source: Any = source if callable(source) or as_arrays else self._on_device(source)
        order = np.arange(len(weight)) if order is None else order
        relative = (weight / weight.mean())[order]
        visits = np.maximum(1, np.rint(relative)).astype(np.intp)
        share = np.repeat(relative / visits, visits)
        self.positions, self.weight = self._on_device(
            [np.repeat(order, visits), share / share.mean()]
        )
        self.n_batches = -(-len(share) // int(batch_size))
        size, n_larger = divmod(len(share), self.n_batches)
        ends = [k * size + min(k, n_larger) for k in range(self.n_batches + 1)]
        self.spans = [slice(*pair) for pair in pairwise(ends)]

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        positions: Any = self.positions
        weight: Any = self.weight
        order: Any = slice(None)
        if self.shuffles:
            device = self.generator.device
            order = torch.randperm(len(weight), generator=self.generator, device=device)
        if self.as_arrays:
            positions, weight = positions.numpy(), weight.numpy()
            order = order.numpy() if self.shuffles else order
        positions, weight = positions[order], weight[order]
        if callable(self.source) and not self.as_arrays:
            positions = positions.cpu().numpy()
        for span in self.spans:
            yield (*self._gather(positions[span]), weight[span])

    def _gather(self, rows: Any) -> Sequence[Any]:
        if callable(self.source):
            return self.source(rows) if self.as_arrays else self._on_device(self.source(rows))
        if self.as_arrays:
            return [array.take(rows, 0) for array in self.source]
        return [tensor.index_select(0, rows) for tensor in self.source]

    def _on_device(self, items: Sequence[Any]) -> list[torch.Tensor]:
        device = self.generator.device
        return [to_tensor(x, device) if isinstance(x, np.ndarray) else x.to(device) for x in items]
