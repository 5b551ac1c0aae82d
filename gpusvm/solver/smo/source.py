"""Where a batch's kernel values come from: recomputed, cached by row, or read from the Gram matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpusvm.backends import get_cache_budget
from gpusvm.backends.records import IDENTITY, Points
from gpusvm.operators import FeatureOperator, KernelOperator
from gpusvm.problems import Problems
from gpusvm.solver.smo.cache import RowCache
from gpusvm.solver.smo.precision import GradientVerifier, choose_precision
from gpusvm.solver.smo.spatial_partition import SpatialPartition, build_spatial_partition
from gpusvm.solver.smo.working_set_size import get_initial_capacity
from gpusvm.utils.arrays import FLOAT64, Integers, to_host

SUPPORT_FRACTION = 0.125
"""A low estimate of the fraction of a problem's variables whose kernel rows it needs."""
RESOLUTION = 2 * float(np.finfo(FLOAT64).eps)
"""The least reachable gap, per unit of the kernel's magnitude and of the largest |β|."""


@dataclass(frozen=True)
class Source:
    points: Points
    cache: RowCache
    resolution: float
    """As in `WorkingSets`."""
    partition: SpatialPartition | None = None
    """Present if problems may be split in space. The points are then sorted by leaf."""

    @property
    def dtype(self) -> np.dtype:
        return self.points.bias.dtype


class StoredSourceSelector:
    """A stored matrix serves every batch, and its sums need no verification."""

    def __init__(self, operator: KernelOperator) -> None:
        points, gram_matrix = operator.build_records(FLOAT64)
        cache = RowCache(operator.backend, points.bias.dtype)
        cache.gram_matrix = gram_matrix
        self._source = Source(points, cache, RESOLUTION * float(abs(operator.compute_diagonal()).max()))

    def select_source(self, problems: Problems, needs_float64: bool) -> Source:
        return self._source

    def create_verifier(self, problems: Problems, source: Source) -> None:
        return None


class ComputedSourceSelector:
    """Chooses the precision and the caching for each batch, and keeps what later batches can reuse."""

    def __init__(self, operator: FeatureOperator, cache_size: float | None) -> None:
        self._operator = operator
        self._cache_size = cache_size
        self._cache: RowCache | None = None
        self._sorted_points: Points | None = None
        self._requested_entries = 0.0

    def select_source(self, problems: Problems, needs_float64: bool) -> Source:
        operator, traits = self._operator, self._operator.backend.traits
        points = operator.get_points(FLOAT64 if needs_float64 else choose_precision(operator, problems))
        dtype = points.bias.dtype
        resolution = RESOLUTION * operator.estimate_magnitude(operator.typical_norm)
        if operator.entry_cost >= traits.cache_cost_threshold:
            return Source(points, self._prepare_cache(points, problems.sizes), resolution)
        is_large = problems.sizes.max() >= 8 * min(traits.split_working_set_size, traits.max_working_set_size)
        may_split = is_large and (traits.splits_sparse or not operator.is_sparse)
        partition = self._partition if may_split else None
        if partition is not None:
            if self._sorted_points is None or self._sorted_points.bias.dtype != dtype:
                sorted_points = operator.encode_subset(to_host(partition.order), dtype)
                self._sorted_points = partition.attach_leaves(sorted_points, partition.order)
            points = self._sorted_points
        return Source(points, RowCache(operator.backend, dtype), resolution, partition)

    def create_verifier(self, problems: Problems, source: Source) -> GradientVerifier:
        return GradientVerifier(self._operator, problems, source.partition)

    @cached_property
    def _partition(self) -> SpatialPartition | None:
        return build_spatial_partition(self._operator)

    def _prepare_cache(self, points: Points, sizes: Integers) -> RowCache:
        """Cache rows until the batches so far have cost as much as the Gram matrix; then precompute that."""
        backend, dtype = self._operator.backend, points.bias.dtype
        cache = self._cache
        if cache is None or cache.values.dtype != dtype:
            if cache is not None:
                cache.release_memory()
            self._cache = cache = RowCache(backend, dtype, get_cache_budget(backend, self._cache_size))
        if cache.gram_matrix is not None:
            return cache
        max_size = int(sizes.max())
        capacity = get_initial_capacity(backend.traits, max_size)
        needs_rows = not (points.function == IDENTITY and backend.traits.collapses_linear_sums)
        row_counts = np.maximum(np.minimum(sizes, capacity), needs_rows * SUPPORT_FRACTION * sizes)
        self._requested_entries += sizes @ row_counts
        gram_cost = len(points.bias) ** 2 / backend.traits.gram_speedup
        if self._requested_entries >= gram_cost and cache.can_store_gram(points):
            cache.precompute_gram(points)
        if cache.gram_matrix is None and max_size > capacity and needs_rows:
            cache.limit = max(cache.limit, min(cache.max_size, max_size * int(sizes.sum())))
        return cache


def create_source_selector(
    operator: KernelOperator, cache_size: float | None
) -> StoredSourceSelector | ComputedSourceSelector:
    if isinstance(operator, FeatureOperator):
        return ComputedSourceSelector(operator, cache_size)
    return StoredSourceSelector(operator)
