"""Run serial kernels over chunks of rows in threads, with results that ignore the thread count."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from numbers import Integral
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from .._base.sklearn_private import Interval, openmp_threads

T = TypeVar("T")

N_JOBS_CONSTRAINT = [
    None,
    Interval(Integral, 1, None, closed="left"),
    Interval(Integral, None, -1, closed="right"),
]


def effective_threads(n_jobs: int | None) -> int:
    """Return the thread count. ``None`` follows OpenMP, which joblib lowers in its workers."""
    return openmp_threads(n_jobs)


def map_chunks(
    work: Callable[[int, int], T], n_items: int, chunk_size: int, n_jobs: int | None
) -> Iterator[T]:
    """Yield ``work(start, stop)`` for consecutive chunks, in order.

    ``chunk_size`` must not depend on ``n_jobs``: sums of the results then never do. Only a few
    chunks are in flight at once, which bounds both memory and the wait after Ctrl-C.
    """
    starts = range(0, n_items, chunk_size)
    chunks = ((start, min(start + chunk_size, n_items)) for start in starts)
    n_threads = min(effective_threads(n_jobs), len(starts))
    if n_threads <= 1:
        yield from (work(*chunk) for chunk in chunks)
        return
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(n_threads)
    try:
        for chunk in chunks:
            # The context carries the caller's np.errstate.
            pending.append(pool.submit(copy_context().run, functools.partial(work, *chunk)))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_chunks(
    work: Callable[[int, int], object], n_items: int, chunk_size: int, n_jobs: int | None
) -> None:
    """Call ``work(start, stop)`` on every chunk, for kernels that write their own output."""
    deque(map_chunks(work, n_items, chunk_size, n_jobs), maxlen=0)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread while our own threads call it.

    The limit is process-wide, so entries are counted and only the last exit lifts it.
    """
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
