"""Free GPU memory, release of pooled memory, and out-of-memory errors."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import cupy

MAX_POOLED_FRACTION = 1 / 64
"""The fraction of GPU memory that may stay in CuPy's pool after a job, for small jobs to reuse."""


def get_free_device_memory() -> int:
    """Return the free bytes of the driver and CuPy's pool, within any limit set on the pool."""
    pool = cupy.get_default_memory_pool()
    free_bytes = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return min(free_bytes, max(0, limit - pool.used_bytes())) if (limit := pool.get_limit()) else free_bytes


@contextmanager
def release_unused_memory() -> Iterator[None]:
    """On exit, return large free blocks to the driver, for other libraries in the process to use."""
    try:
        yield
    except (KeyboardInterrupt, MemoryError) as error:
        # An interactive shell keeps the traceback, whose frames reference the job's arrays.
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        pool = cupy.get_default_memory_pool()
        if pool.free_bytes() > MAX_POOLED_FRACTION * _get_total_memory(cupy.cuda.runtime.getDevice()):
            pool.free_all_blocks()


@cache
def _get_total_memory(device_index: int) -> int:
    return cupy.cuda.Device(device_index).mem_info[1]


@contextmanager
def translate_out_of_memory() -> Iterator[None]:
    """Convert CuPy's `OutOfMemoryError` to a `MemoryError` that reports the free bytes.

    Caches and batches are sized to free memory, so the cause is the size of the data.
    """
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"The data does not fit on cuda:{cupy.cuda.runtime.getDevice()}. {error} "
            f"Only {get_free_device_memory():,} bytes are free. "
            'Free GPU memory, pass float32 data, or use device="cpu".'
        ) from None
