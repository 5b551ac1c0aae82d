"""Stored kernel values: the rows that rounds compute, or the Gram matrix."""

from contextlib import suppress

import numpy as np

from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Cache, Points


class RowCache:
    """An append-only cache of kernel rows, within `budget` bytes.

    There is no LRU eviction: rounds cycle through the support vectors, so the least recently used row is the
    next one needed. Shrinking flushes the cache instead if it is over half full, since rows over fewer active
    variables are shorter. If an allocation fails because other programs took the memory, the limits drop.
    """

    def __init__(self, backend: Backend, dtype: np.dtype, budget: int = 0) -> None:
        self.backend = backend
        self.values = backend.xp.empty(0, dtype)
        self.max_size = budget // dtype.itemsize
        """The maximum number of stored values."""
        self.limit = 0
        """The maximum number of values stored as rows. It is 0 if caching rows gives no speedup."""
        self.gram_matrix: Cache | None = None
        self.generation = 0
        """Slots assigned in an earlier generation are invalid."""

    def can_store_gram(self, points: Points) -> bool:
        return self.gram_matrix is None and len(points.bias) ** 2 <= self.max_size

    def precompute_gram(self, points: Points) -> None:
        """Free the cached rows and store the Gram matrix of `points`.

        On `MemoryError`, fall back to a smaller row cache.
        """
        self.release_memory()
        self.generation += 1
        try:
            matrix = self.backend.compute_block(points, points)
            self.gram_matrix = Cache(
                matrix.ravel(), stride=len(matrix), slot_count=len(matrix), is_gram_matrix=1
            )
            self.limit = 0
        except MemoryError:
            self.max_size = len(points.bias) ** 2 // 4
            self.limit = min(self.limit, self.max_size)

    def release_memory(self) -> None:
        self.values = self.backend.xp.empty(0, self.values.dtype)
        self.gram_matrix = None

    def reserve_slots(self, stride: int, slot_count: int, used_slots: int) -> Cache:
        """The cache as rows of `stride` values, grown towards `slot_count` rows with `used_slots` kept."""
        if self.gram_matrix is not None:
            return self.gram_matrix
        size = len(self.values)
        requested_size = slot_count * stride
        if size < min(requested_size, self.limit):
            new_size = (
                self.limit if self.backend.traits.has_lazy_allocation else max(requested_size, 2 * size)
            )
            # The old and new buffers coexist while the used slots are copied.
            new_size = min(new_size, self.limit - size if used_slots else self.limit)
            if new_size > size and not self._grow_buffer(new_size, used_slots * stride):
                self.limit = self.max_size = new_size // 2
        return Cache(self.values, stride, len(self.values) // stride, is_gram_matrix=0)

    def is_over_half_full(self, stride: int, used_slots: int) -> bool:
        return 0 < self.limit < 2 * used_slots * stride

    def _grow_buffer(self, new_size: int, used_size: int) -> bool:
        """Return whether the allocation succeeded. The first `used_size` values are kept either way."""
        if not used_size:
            self.release_memory()
        with suppress(MemoryError):
            values = self.backend.xp.empty(new_size, self.values.dtype)
            values[:used_size] = self.values[:used_size]
            self.values = values
        return len(self.values) == new_size
