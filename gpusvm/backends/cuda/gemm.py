"""Kernel sums of wide float32 rows on tensor cores, through cuBLAS; see `kernels_cuda/gemm.cu`."""

from typing import NamedTuple

import cupy
import numpy as np

from gpusvm.backends.cuda.costs import TENSOR_CORE_SPEEDUP, Throttle, count_multiprocessors
from gpusvm.backends.cuda.launch import divide_up, get_kernel, pack_struct
from gpusvm.backends.cuda.programs import STORED_SUM_WARPS, WARP
from gpusvm.backends.cuda.resources import Resources
from gpusvm.backends.cuda.sums import BLOCKS_PER_MULTIPROCESSOR, SumOperands
from gpusvm.utils.arrays import Array

MIN_JOB_WORK = 1e9
"""The mean multiply-adds per job that amortise reading back the term counts and three launches per job."""
MIN_BATCH_ROWS = 32
MAX_BATCH_TERMS = 4096
ALIGNMENT = 8
"""In elements. cuBLAS has its fastest kernels for leading dimensions that are multiples of 16 bytes."""
SPLIT_THREADS = 256


class SplitRows(NamedTuple):
    operand: Array
    """Float16, with the number of rows padded to `ALIGNMENT`."""
    records: Array
    row_count: int


class GemmSums:
    """Processes one job at a time, in batches of terms and accumulators that fit in scratch memory.

    If `has_fixed_rows`, the accumulators' rows are the same in every call, and their float16 split is cached
    if it fits in `Resources.spare_bytes`.
    """

    def __init__(self, operands: SumOperands, resources: Resources, has_fixed_rows: bool) -> None:
        A, accumulators, B, terms, cache = self.operands = operands
        self._resources = resources
        self._accumulator_points, self._term_points, self._cache = map(pack_struct, (A, B, cache))
        self._part_width = _align_size(A.width)
        max_rows = _count_batch_rows(operands, resources)
        self._batch_terms = min(terms.max_length, max_rows, MAX_BATCH_TERMS)
        max_product_columns = resources.scratch_bytes // (3 * 4 * self._batch_terms)
        max_accumulators = min(max_rows, max(max_product_columns, MIN_BATCH_ROWS))
        self._batch_accumulators = _align_size(min(accumulators.max_length, max_accumulators))
        self._products = cupy.empty(self._batch_terms * self._batch_accumulators, np.float32)
        self._offsets = accumulators.offsets.get().tolist()
        self._starts = terms.starts.get().tolist()
        self._caches_split_rows = (
            has_fixed_rows and 6 * self._part_width * len(accumulators.rows) <= resources.spare_bytes
        )
        self._split_row_cache: dict[int, SplitRows] = {}

    @staticmethod
    def is_worthwhile(operands: SumOperands, resources: Resources) -> bool:
        mean_job_size = len(operands.accumulators.rows) / operands.job_count
        job_work = mean_job_size * operands.terms.max_length * operands.A.width
        return job_work >= MIN_JOB_WORK and _count_batch_rows(operands, resources) >= MIN_BATCH_ROWS

    def __call__(self) -> None:
        terms = self.operands.terms
        throttle = Throttle()
        counts = terms.counts.get().tolist()
        for job, count in enumerate(counts):
            batch_starts = range(self._offsets[job], self._offsets[job + 1], self._batch_accumulators)
            for first_term in range(0, count if batch_starts else 0, self._batch_terms):
                end_term = min(first_term + self._batch_terms, count)
                batch = slice(self._starts[job] + first_term, self._starts[job] + end_term)
                weights = terms.weights[batch] if len(terms.weights) else None
                split_terms = self._split_rows(
                    self._term_points, terms.rows[batch], terms.slots[batch], weights, 0
                )
                for start in batch_starts:
                    split_accumulators = self._get_accumulator_rows(
                        start, min(start + self._batch_accumulators, batch_starts.stop)
                    )
                    entry_count = split_terms.row_count * split_accumulators.row_count
                    throttle.add_work(entry_count * self._part_width / TENSOR_CORE_SPEEDUP)
                    self._resources.host_entry_count += entry_count
                    self._multiply_operands(split_terms, split_accumulators)
                    self._apply_epilogue(split_terms, split_accumulators, start)

    def _get_accumulator_rows(self, start: int, end: int) -> SplitRows:
        if start in self._split_row_cache:
            return self._split_row_cache[start]
        accumulators = self.operands.accumulators
        split = self._split_rows(
            self._accumulator_points, accumulators.rows[start:end], accumulators.columns[start:end], None, 1
        )
        if self._caches_split_rows:
            self._split_row_cache[start] = split
        return split

    def _split_rows(
        self, points: np.ndarray, rows: Array, positions: Array, weights: Array | None, low_part: int
    ) -> SplitRows:
        count = len(rows)
        operand = cupy.empty((_align_size(count), 3 * self._part_width), np.float16)
        records = cupy.empty(4 * count, np.int32)
        arguments = points, rows, positions, weights, count, low_part, self._part_width, operand, records
        get_kernel("split_to_float16")((divide_up(count * WARP, SPLIT_THREADS),), (SPLIT_THREADS,), arguments)
        return SplitRows(operand, records, count)

    def _multiply_operands(self, terms: SplitRows, accumulators: SplitRows) -> None:
        """Multiply the operands into `_products`. The products of padding rows are never read."""
        from cupy.cuda import cublas, runtime

        padded_count, depth = accumulators.operand.shape
        one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
        # In column-major order the result is accumulators × termsᵀ. CuPy sets the handle's stream.
        cublas.gemmEx(
            *(cupy.cuda.device.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N),
            *(padded_count, terms.row_count, depth, one.ctypes.data),
            *(accumulators.operand.data.ptr, runtime.CUDA_R_16F, depth),
            *(terms.operand.data.ptr, runtime.CUDA_R_16F, depth, zero.ctypes.data),
            *(self._products.data.ptr, runtime.CUDA_R_32F, padded_count),
            *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
        )

    def _apply_epilogue(self, terms: SplitRows, accumulators: SplitRows, first_accumulator: int) -> None:
        sums = self.operands.accumulators.sums
        block_count = divide_up(accumulators.row_count, WARP)
        split_count = 1
        if not len(sums):
            max_split_count = BLOCKS_PER_MULTIPROCESSOR * count_multiprocessors() // block_count
            split_count = max(1, min(max_split_count, terms.row_count // (16 * STORED_SUM_WARPS)))
        arguments = (
            *(self._accumulator_points, self._products, len(accumulators.operand)),
            *(accumulators.records, accumulators.row_count, terms.records, terms.row_count),
            *(self._cache, sums[first_accumulator:] if len(sums) else None),
        )
        get_kernel("apply_kernel_epilogue")((block_count, split_count), (STORED_SUM_WARPS * WARP,), arguments)


def _align_size(count: int) -> int:
    return divide_up(count, ALIGNMENT) * ALIGNMENT


def _count_batch_rows(operands: SumOperands, resources: Resources) -> int:
    """Return the maximum rows per batch. Each operand and the products get a third of scratch memory."""
    return resources.scratch_bytes // (3 * 6 * _align_size(operands.A.width))
