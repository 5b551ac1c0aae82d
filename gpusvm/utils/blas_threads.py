"""A limit on BLAS threads that concurrent callers can enter and exit in any order."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

_owner_lock = threading.Lock()


@contextmanager
def limit_blas_threads(thread_count: int) -> Iterator[None]:
    """Limit BLAS to `thread_count` threads, unless another caller's limit is already active.

    The count is process-wide, so a second `threadpool_limits` would record the first one's limit as the
    original value, and restore it permanently if it exits last.
    """
    if not _owner_lock.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(thread_count, "blas"):
            yield
    finally:
        _owner_lock.release()
