"""The primitives on one GPU, queued asynchronously on CuPy's current stream."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise
from types import ModuleType
from typing import Any, Self

import cupy
import numpy as np
import scipy.sparse

from gpusvm.backends.cuda.costs import SPARSE_COST, TENSOR_CORE_SPEEDUP, count_multiprocessors
from gpusvm.backends.cuda.dispatch import bind_sums, compute_matrix, make_single_job
from gpusvm.backends.cuda.launch import divide_up, get_kernel
from gpusvm.backends.cuda.memory import get_free_device_memory, release_unused_memory, translate_out_of_memory
from gpusvm.backends.cuda.programs import (
    MAX_SPLIT_WORKING_SETS,
    MIN_TENSOR_CORE_CAPABILITY,
    TILE,
    TILE_THREADS,
    WARP,
)
from gpusvm.backends.cuda.resources import Resources
from gpusvm.backends.cuda.rounds import CudaRounds
from gpusvm.backends.cuda.sums import SumOperands, bind_cached_sums
from gpusvm.backends.protocol import Rows, Traits
from gpusvm.backends.records import Accumulators, Cache, Points, Round, Terms
from gpusvm.utils.arrays import Array, Floats, Integers, Matrix, to_device
from gpusvm.utils.memory import WORKER_MEMORY_FRACTION, is_worker

MAX_DENSIFIED_WIDTH = 4096
CHUNK_ENTRIES = 1 << 27
TRUNCATION = 1 / 12
"""An mma aligns its 16 products and its accumulator to the largest, and truncates each one and the sum."""


class CudaBackend:
    xp: ModuleType = cupy

    def __init__(self, device_index: int | None) -> None:
        self._device = cupy.cuda.Device(device_index)
        self.name = f"cuda:{self._device.id}"
        self._has_tensor_cores = int(self._device.compute_capability) >= MIN_TENSOR_CORE_CAPABILITY

    def __enter__(self) -> Self:
        with ExitStack() as contexts:
            contexts.enter_context(self._device)
            contexts.enter_context(translate_out_of_memory())
            contexts.enter_context(release_unused_memory())
            self._contexts = contexts.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._contexts.__exit__(*exception)

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self._has_tensor_cores, self.get_free_memory() // 8, cupy.zeros(1, np.uint64))

    @cached_property
    def traits(self) -> Traits:
        # The float64 kernel blocks of a round's working sets must fit in `sub_batch_bytes`.
        sub_batch_bytes = min(self._resources.spare_bytes, 4 << 30)
        alignment = 4 * WARP
        working_set_size = min(1024, max(1, math.isqrt(sub_batch_bytes // 8) // alignment) * alignment)
        max_sets_in_memory = sub_batch_bytes // (8 * working_set_size**2)
        split_count = max(1, min(count_multiprocessors(), MAX_SPLIT_WORKING_SETS, max_sets_in_memory))
        return Traits(
            max_working_set_size=working_set_size,
            min_working_set_size=min(512, working_set_size),
            split_working_set_size=working_set_size,
            split_gap_reduction=0.05,
            alignment=alignment,
            max_split_count=split_count,
            rounds_per_check=4,
            sub_batch_bytes=sub_batch_bytes,
            min_shrink_size=8192,
            cache_cost_threshold=192,
            sparse_cost=SPARSE_COST,
            gram_speedup=TENSOR_CORE_SPEEDUP if self._has_tensor_cores else 2,
            collapses_linear_sums=False,
            splits_sparse=False,
            truncation=TRUNCATION if self._has_tensor_cores else 0,
            has_lazy_allocation=False,
            has_own_memory=True,
            parallel_problem_count=split_count,
            fuses_multiple_outputs=False,
            cholesky_rows_per_product=250,
            cholesky_matrix_count=3,  # CuPy copies the factor
        )

    @property
    def kernel_entries(self) -> int:
        return self._resources.host_entry_count + int(self._resources.device_entry_count.get()[0])

    def get_free_memory(self) -> int:
        with self._device:  # assumes that workers are spread evenly over the GPUs
            fraction = 1.0
            if is_worker():
                fraction = min(1, WORKER_MEMORY_FRACTION * cupy.cuda.runtime.getDeviceCount())
            return int(get_free_device_memory() * fraction)

    def scale_batch_size(self, row_count: int, values_per_row: int) -> int:
        return min(32 * row_count, self.get_free_memory() // 128 // values_per_row)

    @translate_out_of_memory()  # a search catches errors before they reach `__exit__`
    def make_resident(self, X: Matrix) -> Matrix:
        if not scipy.sparse.issparse(X):
            return to_device(cupy, X)
        size = X.shape[0] * X.shape[1]
        if (
            X.shape[1] > MAX_DENSIFIED_WIDTH
            or X.nnz * SPARSE_COST < size
            or size * 8 > self.get_free_memory() // 16
        ):
            return X
        dense = cupy.zeros(size, X.dtype)
        flat_indices = np.repeat(np.arange(0, size, X.shape[1]), np.diff(X.indptr)) + X.indices
        dense[to_device(cupy, flat_indices)] = to_device(cupy, X.data)
        return dense.reshape(X.shape)

    def prefers_sparse(self, X: Matrix, density: float) -> bool:
        return scipy.sparse.issparse(X)  # `make_resident` has already densified X if that is faster

    @translate_out_of_memory()
    def prepare_dense_rows(
        self, X: Array, centre: Floats | None, dtype: np.dtype, *, sparse: bool, order: int
    ) -> Rows:
        X = cupy.ascontiguousarray(to_device(cupy, X))
        row_count, width = X.shape
        stride = divide_up(X.shape[1], 4) * 4
        values = cupy.empty(row_count * stride, dtype)
        norms = cupy.empty(row_count, np.float64)
        device_centre = cupy.zeros(width) if centre is None else to_device(cupy, centre)
        arguments = X, row_count, width, device_centre, order, values, stride, norms
        grid = (divide_up(row_count * WARP, TILE_THREADS),)
        get_kernel("copy_rows", dtype, X.dtype)(grid, (TILE_THREADS,), arguments)
        return Rows(values, cupy.empty(0, np.int64), cupy.empty(0, np.int32), stride, stride, norms)

    def compute_block(self, A: Points, B: Points) -> Array:
        return compute_matrix(A, B, self._resources)

    def compute_product(
        self, A: Points, B: Points, coefficients: Array, segments: Integers | None = None
    ) -> Array:
        bounds = [0, len(B.bias)] if segments is None else segments.tolist()
        coefficients = cupy.ascontiguousarray(coefficients.astype(np.float64, copy=False))
        if len(bounds) == 2 and len(coefficients) == 1:
            out = self._compute_fused_product(A, B, coefficients[0]).reshape(1, 1, -1)
        else:
            out = cupy.empty((len(bounds) - 1, len(coefficients), len(A.bias)), np.float64)
            for rows, values in self._compute_chunks(A, B):
                values = values.astype(np.float64, copy=False)
                for segment, (first, end) in enumerate(pairwise(bounds)):
                    out[segment, :, rows] = coefficients[:, first:end] @ values[first:end]
        return out[0].T if segments is None else out

    def count_votes(
        self, A: Points, B: Points, coefficients: Array, segments: Integers, intercepts: Array, errors: Array
    ) -> Array:
        class_count = len(segments) - 1
        dtype = A.bias.dtype
        chunk_votes = []
        model_arrays = (
            cupy.ascontiguousarray(coefficients.astype(dtype)),
            cupy.asarray(segments.astype(np.int64)),
            intercepts,
        )
        for rows, values in self._compute_chunks(A, B):
            row_count = values.shape[1]
            chunk_votes.append(cupy.empty((2, class_count, row_count), np.int32))
            arguments = values, row_count, *model_arrays, errors[rows], chunk_votes[-1]
            grid = divide_up(row_count, TILE_THREADS), class_count
            get_kernel("count_votes", dtype)(grid, (TILE_THREADS,), arguments)
        return cupy.concatenate(chunk_votes, axis=2)

    def accumulate_computed_rows(
        self, A: Points, accumulators: Accumulators, B: Points, terms: Terms, cache: Cache
    ) -> None:
        if accumulators.max_length and terms.max_length:
            bind_sums(SumOperands(A, accumulators, B, terms, cache), self._resources)()

    def accumulate_cached_rows(self, accumulators: Accumulators, terms: Terms, cache: Cache) -> None:
        if accumulators.max_length and terms.max_length:
            bind_cached_sums(accumulators, terms, cache)()

    def bind_rounds(self, state: Round) -> CudaRounds:
        return CudaRounds(state, self._resources)

    def _compute_chunks(self, A: Points, B: Points) -> Iterator[tuple[slice, Array]]:
        """Yield (rows, K(B, A[rows])) for slices of A that are sized to free memory."""
        chunk_rows = max(TILE, min(CHUNK_ENTRIES, self.get_free_memory() // 64) // len(B.bias))
        for start in range(0, len(A.bias), chunk_rows):
            yield slice(start, start + chunk_rows), self.compute_block(B, A.slice_rows(start, chunk_rows))

    def _compute_fused_product(self, A: Points, B: Points, weights: Array) -> Array:
        accumulator_count = len(A.bias)
        term_count = len(B.bias)
        indices = to_device(cupy, np.arange(max(accumulator_count, term_count), dtype=np.int32))
        sums = cupy.zeros(accumulator_count)
        accumulators, terms = make_single_job(
            indices, accumulator_count, range(term_count), slots=indices, weights=weights, sums=sums
        )
        self.accumulate_computed_rows(A, accumulators, B, terms, Cache(cupy.empty(0, A.bias.dtype), 0, 0, 0))
        return sums
