"""The number of threads that a training run uses, from the size of its tensors.

Threads wait for each other at the end of every operation. On small tensors they gain nothing, and
while another program holds one of their cores, each wait lasts until that thread's next turn.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

CELLS_PER_THREAD = 2**17


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def one_thread() -> Iterator[int]:
    """Hold torch at one thread in the calling thread alone, and yield the number that it had.

    ``torch.set_num_threads`` would also reach every thread that starts in the meantime.
    """
    allowed = torch.get_num_threads()
    with _openmp().limit(limits=1):
        yield allowed


def step_and_add_threads(take_step: Callable[[Any], Any], batch: Any, allowed: int) -> Any:
    """Take a step within ``one_thread``, and then use the threads that its largest tensor can."""
    sizes = [0]

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes.append(tensor.numel())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = take_step(batch)
    _openmp().limit(limits=max(1, min(allowed, max(sizes) // CELLS_PER_THREAD)))
    return loss
