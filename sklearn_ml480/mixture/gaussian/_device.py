"""The E-step over a whole table, in float64 on a torch device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches

from ..._base.types import Floats
from ..._torch import devices
from .._em import EM, SufficientStatistics, check_log_likelihood
from .._gaussians import Gaussians
from .._rows import AnyRows, ArrayRows

# Rows x components x columns in one block.
BLOCK_CELLS = 2**24


class DeviceRows:
    """A table's complete rows, copied to a device. Those with missing cells stay behind."""

    def __init__(self, rows: ArrayRows, device: torch.device) -> None:
        self.source, self.device = rows, device
        n = rows.n_complete
        self.share = torch.tensor(rows.share[:n], device=device)
        dtype = torch.float32 if rows.X.dtype == np.float32 else torch.float64
        self.X = torch.empty((n, rows.n_columns), dtype=dtype, device=device)
        for block in _blocks(n, rows.n_columns):
            self.X[block] = torch.from_numpy(rows.X[rows.index[block]])
        self.incomplete = None
        if rows.incomplete:
            self.incomplete = ArrayRows(
                rows.X, rows.index[n:], rows.share[n:], rows.n_jobs, total_weight=1.0
            )

    def statistics(self, mixture: Gaussians, centres: Floats) -> SufficientStatistics:
        """Return the E-step of the complete rows, per unit of the whole table's weight."""
        arrays = mixture.means, mixture.factors, mixture.log_weights + mixture.log_peaks, centres
        means, factors, constants, origins = (
            torch.tensor(np.ascontiguousarray(array), device=self.device) for array in arrays
        )
        is_full = factors.ndim == 3
        count, first, second = map(torch.zeros_like, (constants, means, factors))
        log_likelihood = constants.new_zeros(())
        for block in _blocks(len(self.X), centres.size):
            x, share = self.X[block].double(), self.share[block]
            white = x - means[:, None]  # components x rows x columns
            white = white @ factors if is_full else white * factors[:, None]
            log_joint = constants[:, None] - white.square().sum(dim=2) / 2
            log_density = log_joint.logsumexp(dim=0)
            resp = (log_joint - log_density).exp() * share
            shifted = x - origins[:, None]
            weighted = resp[:, :, None] * shifted
            count += resp.sum(dim=1)
            first += weighted.sum(dim=1)
            second += weighted.mT @ shifted if is_full else (weighted * shifted).sum(dim=1)
            log_likelihood += share @ log_density
        if is_full:
            second = (second + second.mT) / 2
        count_, first_, second_ = (sums.numpy(force=True) for sums in (count, first, second))
        found = SufficientStatistics(centres, count_, first_, second_, log_likelihood.item())
        check_log_likelihood(found.log_likelihood)
        return found


def _blocks(n_rows: int, cells_per_row: int) -> list[slice]:
    return list(gen_batches(n_rows, max(1, BLOCK_CELLS // cells_per_row))) if n_rows else []


@dataclass(frozen=True)
class DeviceEM(EM):
    """EM whose passes over the table run on a device. The starts' small samples do not."""

    device_rows: DeviceRows

    def expect(self, mixture: Any, rows: AnyRows, centres: Floats) -> SufficientStatistics:
        if rows is not self.device_rows.source:
            return super().expect(mixture, rows, centres)
        statistics = self.device_rows.statistics(mixture, centres)
        if self.device_rows.incomplete is not None:
            statistics += super().expect(mixture, self.device_rows.incomplete, centres)
        return statistics


def on_device(em: EM, device: str, rows: Any) -> EM:
    """Return the same EM on the named device, which "auto" may leave as the CPU."""
    gpu = devices.find_gpu(device)
    return em if gpu is None else DeviceEM(**vars(em), device_rows=DeviceRows(rows, gpu))
