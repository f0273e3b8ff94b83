"""Candidates for the nearest rows, from float64 matrix products on a device."""

from functools import partial
from typing import Any

import numpy as np
import torch

from .._base.blocks import row_blocks
from .._base.types import Array, Floats
from . import devices

# Queries x rows in one product.
PAIRS_PER_BLOCK = 2**26
# Squares below this may have lost their digits to underflow.
TINY = 1e-290


class NearestRows:
    """Holds the rows on a device, each times its factor if there are any, and centred."""

    def __init__(self, X: Array, factors: Array, device: torch.device) -> None:
        self.rows = torch.empty(X.shape, dtype=torch.float64, device=device)
        for block in row_blocks(*X.shape):
            part = X[block].astype(np.float64)
            self.rows[block] = torch.from_numpy(
                part * factors[block, None] if len(factors) else part
            )
        self.centre = self.rows.mean(dim=0)
        self.rows -= self.centre
        # Squared lengths shrink by more than all rounding error, so distances are lower bounds.
        self.shrink = 1 - (X.shape[1] + 8) * 2.0**-50
        self.squares = torch.einsum("ij,ij->i", self.rows, self.rows) * self.shrink

    def __call__(self, Q: Floats, m: int) -> tuple[Array, Array]:
        """Return each query's m likeliest rows, and a lower bound on its distance to the rest."""
        queries = torch.from_numpy(Q).to(self.rows.device) - self.centre
        own = queries.square().sum(dim=1, keepdim=True) * self.shrink - TINY
        bounds = queries.new_empty((len(Q), 0))
        rows = bounds.long()
        size = max(PAIRS_PER_BLOCK // len(Q), m + 1)
        for start in range(0, len(self.rows), size):
            block = slice(start, start + size)
            new = torch.addmm(self.squares[block], queries, self.rows[block].T, alpha=-2).add_(own)
            # An overflow proves nothing about a row.
            new.nan_to_num_(nan=0, posinf=0, neginf=0)
            new, positions = new.topk(min(m + 1, new.shape[1]), largest=False)
            bounds, rows = torch.hstack([bounds, new]), torch.hstack([rows, positions + start])
            bounds, kept = bounds.topk(min(m + 1, bounds.shape[1]), largest=False)
            rows = rows.gather(1, kept)
        candidates = rows[:, :m].contiguous().numpy(force=True)
        if len(self.rows) <= m:
            return candidates, np.full(len(Q), np.inf)
        return candidates, bounds[:, m].clamp(min=0).sqrt().numpy(force=True)


def proposer_on(device: str) -> Any:
    """Return what makes ``NearestRows`` on the named GPU, or None for the CPU."""
    gpu = devices.find_gpu(device)
    return None if gpu is None else partial(NearestRows, device=gpu)
