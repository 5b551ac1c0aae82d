"""The CPU primitives. Each runs a compiled loop on the thread pool."""

from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Self

import numpy as np

from gpusvm.backends.constants import GAP_REDUCTION
from gpusvm.backends.cpu import linear, matrices, rows, smo, sums, votes
from gpusvm.backends.cpu.costs import (
    CACHE_COST_THRESHOLD,
    LONG_TASK_WORK,
    MIRROR_COST,
    PAGE_FAULT_BYTE_COST,
    SCALAR_COST,
    SPARSE_COST,
    WORK_PER_THREAD,
    estimate_entry_cost,
)
from gpusvm.backends.cpu.rounds import CpuRounds
from gpusvm.backends.cpu.simd import REGISTER_BYTES
from gpusvm.backends.cpu.threads import ThreadPool
from gpusvm.backends.cpu.workspace import Workspace, allocate_aligned, count_panel_columns
from gpusvm.backends.protocol import Rows, Traits
from gpusvm.backends.records import IDENTITY, Accumulators, Cache, Points, Round, Terms
from gpusvm.kernels.rows import MAX_DENSIFIED_ENTRIES
from gpusvm.utils.arrays import (
    Array,
    Floats,
    Integers,
    Matrix,
    compute_offsets,
    concatenate_ranges,
    densify_if_full,
    make_read_only,
    to_host,
)
from gpusvm.utils.memory import get_free_host_memory


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np

    def __init__(self) -> None:
        self._thread_pool = ThreadPool()
        self._workspaces: list[Workspace] = []
        self._counters = np.zeros(2 * sums.ENTRY_COUNT, np.int64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._counters[sums.NEXT_TASK] = 2**62  # after an interrupt, workers stop at their next task
        self._thread_pool.close()

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            max_working_set_size=1024,
            min_working_set_size=128,
            split_working_set_size=512,
            split_gap_reduction=GAP_REDUCTION,
            alignment=smo.SCAN_REGISTERS * REGISTER_BYTES // 4,
            max_split_count=max(12, 2 * self._thread_pool.size),
            rounds_per_check=1,
            sub_batch_bytes=(16 << 20) * self._thread_pool.size,
            min_shrink_size=1024,
            cache_cost_threshold=CACHE_COST_THRESHOLD,
            sparse_cost=SPARSE_COST,
            gram_speedup=2,
            collapses_linear_sums=True,
            splits_sparse=True,
            truncation=0,
            has_lazy_allocation=True,
            has_own_memory=False,
            parallel_problem_count=self._thread_pool.size,
            fuses_multiple_outputs=True,
            cholesky_rows_per_product=150,
            cholesky_matrix_count=2,
        )

    @property
    def kernel_entries(self) -> int:
        return int(self._counters[sums.ENTRY_COUNT])

    def get_free_memory(self) -> int:
        return int(get_free_host_memory() * self._thread_pool.get_host_fraction())

    def scale_batch_size(self, row_count: int, values_per_row: int) -> int:
        return row_count

    def make_resident(self, X: Matrix) -> Matrix:
        return densify_if_full(to_host(X), MAX_DENSIFIED_ENTRIES)

    def prefers_sparse(self, X: Matrix, density: float) -> bool:
        return density * SPARSE_COST < 1

    def prepare_dense_rows(
        self, X: Array, centre: Floats | None, dtype: np.dtype, *, sparse: bool, order: int
    ) -> Rows:
        is_in_place = centre is None and X.dtype == dtype and not sparse
        X = make_read_only(np.ascontiguousarray(X))
        row_count, width = X.shape
        work = X.size * SCALAR_COST / 4
        origin = np.zeros(width) if centre is None else centre
        indptr: Integers = np.empty(0, np.int64)
        value_count = 0 if is_in_place else X.size
        max_length = width
        if sparse:
            nonzero_counts = np.empty(row_count, np.int64)
            self.run_parallel(
                work, lambda counters, _: rows.count_nonzeros(X, origin, nonzero_counts, counters)
            )
            indptr = compute_offsets(nonzero_counts)
            value_count = nonzero_counts.sum()
            max_length = int(nonzero_counts.max(initial=0))
        values = np.empty(value_count, dtype)
        indices = np.empty(value_count * sparse, np.int32)
        norms = np.empty(row_count)
        self.run_parallel(
            work,
            lambda counters, _: rows.copy_rows(X, origin, order, values, indptr, indices, norms, counters),
        )
        return Rows(X.ravel() if is_in_place else values, indptr, indices, width, max_length, norms)

    def compute_block(self, A: Points, B: Points) -> Array:
        out = np.empty((len(A.bias), len(B.bias)), A.bias.dtype)
        row_indices, column_indices = (np.arange(size, dtype=np.int32) for size in out.shape)
        is_symmetric = A is B and estimate_entry_cost(A) >= MIRROR_COST
        self.run_parallel(
            out.size * (estimate_entry_cost(A) + PAGE_FAULT_BYTE_COST * out.itemsize),
            lambda counters, workspace: matrices.fill_matrix(
                A,
                row_indices,
                B,
                column_indices,
                out.ravel(),
                is_symmetric,
                counters,
                workspace.get_scratch(B),
            ),
        )
        return out

    def compute_product(
        self, A: Points, B: Points, coefficients: Array, segments: Integers | None = None
    ) -> Array:
        bounds = np.array([0, len(B.bias)]) if segments is None else segments.astype(np.int64)
        out = np.zeros((len(bounds) - 1, len(coefficients), len(A.bias)))
        indices = np.arange(max(len(A.bias), *coefficients.shape), dtype=np.int32)
        flat_coefficients = np.array(coefficients, A.bias.dtype, order="C").ravel()
        self.run_parallel(
            len(A.bias) * len(B.bias) * (estimate_entry_cost(B) + len(coefficients)),
            lambda counters, workspace: sums.compute_product(
                A, B, indices, flat_coefficients, bounds, out, counters, workspace.get_scratch(A)
            ),
        )
        return out[0].T if segments is None else out

    def count_votes(
        self, A: Points, B: Points, coefficients: Array, segments: Integers, intercepts: Array, errors: Array
    ) -> Array:
        dtype = A.bias.dtype
        row_count = len(A.bias)
        width = count_panel_columns(A)
        class_count = len(segments) - 1
        panel_count = -(-row_count // width)
        indices = np.arange(max(row_count, len(B.bias)), dtype=np.int32)
        out = np.zeros((panel_count, 2, class_count * width), dtype)
        errors = np.resize(errors.astype(dtype), panel_count * width)
        model_arrays = (
            np.array(coefficients, dtype, order="C"),
            segments.astype(np.int64),
            intercepts.astype(dtype),
        )

        def count_panel_votes(counters: Integers, workspace: Workspace) -> None:
            kernel_values = allocate_aligned(len(B.bias) * width, dtype)
            kernel_values[:] = 0
            votes.count_votes(
                A, B, indices, *model_arrays, errors, out, counters, workspace.get_scratch(A), kernel_values
            )

        self.run_parallel(
            row_count * len(B.bias) * (estimate_entry_cost(B) + class_count), count_panel_votes, panel_count
        )
        by_class = out.reshape(panel_count, 2, class_count, width).transpose(1, 2, 0, 3)
        return by_class.reshape(2, class_count, -1)[..., :row_count]

    def accumulate_computed_rows(
        self,
        A: Points,
        accumulators: Accumulators,
        B: Points,
        terms: Terms,
        cache: Cache,
        chunks: Array = None,
    ) -> None:
        chunks = self.split_into_chunks(accumulators, A) if chunks is None else chunks
        if A.function == IDENTITY and not cache.slot_count:
            self.run_parallel(
                len(accumulators.rows) * estimate_entry_cost(A) * 16,
                lambda counters, workspace: linear.accumulate_computed_rows(
                    A, accumulators, B, terms, chunks, counters, workspace.get_weight_vector(B)
                ),
            )
            return
        self.run_parallel(
            terms.counts.sum() * accumulators.max_length * estimate_entry_cost(A),
            lambda counters, workspace: sums.accumulate_computed_rows(
                A, accumulators, B, terms, cache, chunks, counters, workspace.get_scratch(B)
            ),
        )

    def accumulate_cached_rows(
        self, accumulators: Accumulators, terms: Terms, cache: Cache, chunks: Array = None
    ) -> None:
        chunks = self.split_into_chunks(accumulators) if chunks is None else chunks
        self.run_parallel(
            terms.counts.sum() * accumulators.max_length * SCALAR_COST,
            lambda counters, _: sums.accumulate_cached_rows(accumulators, terms, cache, chunks, counters),
        )

    def bind_rounds(self, state: Round) -> CpuRounds:
        return CpuRounds(self, state)

    def split_into_chunks(self, accumulators: Accumulators, points: Points | None = None) -> Integers:
        """Split the accumulators into rows of (job, start, stop).

        Chunks are long enough to amortise packing, and short enough to balance the load across threads.
        """
        max_length = min(
            sums.MAX_CHUNK_LENGTH, max(192, len(accumulators.rows) // (2 * self._thread_pool.size) + 1)
        )
        if points is not None and points.leaf_count:
            max_length = min(max_length, 512)  # a shorter chunk has fewer terms in nearby leaves
        sizes = np.diff(accumulators.offsets)
        chunk_counts = -(-sizes // max_length)
        job = np.repeat(np.arange(len(sizes)), chunk_counts)
        chunk_index = concatenate_ranges(np.zeros_like(chunk_counts), chunk_counts)
        start = accumulators.offsets[job]
        size = sizes[job]
        chunk_count = chunk_counts[job]
        chunk_starts = start + size * chunk_index // chunk_count
        chunk_stops = start + size * (chunk_index + 1) // chunk_count
        return np.column_stack([job, chunk_starts, chunk_stops])

    def run_parallel(
        self, work: float, task: Callable[[Integers, Workspace], None], task_count: int = 1 << 30
    ) -> None:
        """Run `task` on as many threads as `work` (in multiply-adds) and `task_count` justify."""
        worker_count = max(1, min(int(work / WORK_PER_THREAD), task_count, self._thread_pool.size))
        while len(self._workspaces) < worker_count:
            self._workspaces.append(Workspace())
        self._counters[sums.NEXT_TASK] = 0
        self._thread_pool.run_parallel(
            lambda worker_index: task(self._counters, self._workspaces[worker_index]),
            worker_count,
            work > LONG_TASK_WORK,
        )
