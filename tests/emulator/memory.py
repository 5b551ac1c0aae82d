"""Device memory: host buffers with exact bounds, which the memory checker tracks even after a free."""

import math
import weakref
from collections import deque

import numpy as np

from .build import load_runtime
from .state import Pool, get_state

BLOCK_SIZE = 512  # CuPy's pool rounds sizes and addresses to this
RED_ZONE = 2048
QUARANTINE_BYTES = 64 << 20


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


class Allocation:
    """Freed with its last reference: a raw pointer to it keeps nothing alive."""

    def __init__(self, size: int, dtype: np.dtype):
        self.device = get_state().selection.device
        self.dtypes = {dtype}  # every type that an array has viewed it as
        reserved = -(-size // BLOCK_SIZE) * BLOCK_SIZE
        pool = _reserve_bytes(reserved, self.device)

        padded = np.empty(size + BLOCK_SIZE + 2 * RED_ZONE, np.uint8)
        start = RED_ZONE + -padded.ctypes.data % BLOCK_SIZE
        self.bytes = padded[start : start + size]
        self.bytes.fill(0xFF if dtype.kind == "f" else 0x7B)  # NaN, or an integer too large for an index
        self.address = padded.ctypes.data + start

        load_runtime().add_allocation(self.address, size, self.device)
        _live_allocations[self.address] = self
        weakref.finalize(self, _release_allocation, self.address, padded, reserved, pool).atexit = False


def find_allocation(address: int) -> Allocation | None:
    """Return the live allocation that contains `address`, or None."""
    return _live_allocations.get(load_runtime().find_allocation_start(address))


def create_view(
    address: int, shape: tuple[int, ...], dtype: np.dtype, strides=None
) -> tuple[np.ndarray, Allocation]:
    """Return a view of the elements at `address`, all of which must lie in one live allocation."""
    allocation = find_allocation(address)
    if allocation is None:
        raise ValueError(f"{address:#x} does not point into live device memory")
    try:
        values = np.ndarray(shape, dtype, allocation.bytes, address - allocation.address, strides)
    except (TypeError, ValueError):
        raise ValueError(f"{shape} elements of {dtype} overrun {allocation.bytes.size} bytes") from None
    return values, allocation


def _reserve_bytes(size: int, device: int) -> Pool:
    pool = get_state().pools[device]
    counters = get_state().counters
    if pool.used + size > min(get_state().memory_bytes, pool.limit or math.inf):
        pool.cached = 0
        raise OutOfMemoryError(size, pool.used)
    pool.used += size
    pool.cached = max(pool.cached - size, 0)
    counters.peak_bytes = max(counters.peak_bytes, pool.used)
    return pool


class _Quarantine:
    """Delays the reuse of freed buffers, so that a use after free is detected."""

    def __init__(self) -> None:
        self.buffers: deque[tuple[int, np.ndarray]] = deque()
        self.size = 0

    def add_buffer(self, address: int, buffer: np.ndarray) -> None:
        load_runtime().mark_freed(address)
        self.buffers.append((address, buffer))
        self.size += buffer.size
        while self.size > QUARANTINE_BYTES and len(self.buffers) > 1:
            address, buffer = self.buffers.popleft()
            self.size -= buffer.size
            load_runtime().remove_allocation(address)


def _release_allocation(address: int, buffer: np.ndarray, reserved: int, pool: Pool) -> None:
    pool.used -= reserved
    pool.cached += reserved
    _quarantine.add_buffer(address, buffer)


_live_allocations: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
_quarantine = _Quarantine()
