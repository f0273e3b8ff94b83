"""Averages of a module's weights along the path of training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    """A running average of the floating-point parameters and buffers of a module."""

    def __init__(self, module: nn.Module) -> None:
        tensors = [*module.parameters(), *module.buffers()]
        self.live = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
        self.mean: list[torch.Tensor] = []
        self.snapshots: list[list[torch.Tensor]] = []
        self.count = 0

    def add(self, decay: float) -> None:
        """Take in the present weights, forgetting the earlier ones at ``decay``."""
        self.count += 1
        if self.count == 1:
            self.mean = [tensor.clone() for tensor in self.live]
        else:
            # A short memory at first, or the random start would linger in a short run.
            torch._foreach_lerp_(self.mean, self.live, max(1 - decay, 9 / (self.count + 9)))

    def add_snapshot(self, n_kept: int) -> None:
        """Take in the present weights, and average the last ``n_kept`` sets alike."""
        # They are all kept because a run that stops on a stall cannot tell which will be last.
        self.count += 1
        self.snapshots.append([tensor.clone() for tensor in self.live])
        del self.snapshots[:-n_kept]
        self.mean = [torch.stack(same).mean(0) for same in zip(*self.snapshots, strict=True)]

    def apply(self) -> None:
        """Put the average into the module, if anything has been averaged."""
        if self.count:
            torch._foreach_copy_(self.live, self.mean)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Have the module hold the average for the length of a block."""
        if not self.count:
            yield
            return
        kept = [tensor.clone() for tensor in self.live]
        self.apply()
        try:
            yield
        finally:
            torch._foreach_copy_(self.live, kept)
