"""Fused kernel sums: the division of a batch into launches, and each implementation's arguments.

`kernels_cuda/sums.cuh` describes the operation. Each object binds its arguments once, and can be called again
after the terms change in place, as they do in every round.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cupy
import numpy as np

from gpusvm.backends.cuda.costs import (
    TENSOR_CORE_SPEEDUP,
    Throttle,
    count_multiprocessors,
    estimate_entry_cost,
    get_work_limit,
)
from gpusvm.backends.cuda.launch import divide_up, get_kernel, pack_struct
from gpusvm.backends.cuda.programs import (
    MMA_STEPS,
    MMA_THREADS,
    PANEL_TERMS,
    SPARSE_WARPS,
    STORED_SUM_WARPS,
    TILE,
    TILE_THREADS,
    WARP,
)
from gpusvm.backends.cuda.resources import Resources
from gpusvm.backends.records import MAX_LEAVES, Accumulators, Cache, Points, Terms
from gpusvm.utils.arrays import Array

BLOCKS_PER_MULTIPROCESSOR = 8
"""With fewer blocks of accumulators than this, the terms are also split across blocks."""
MAX_CHUNKS = 1 << 15
"""Per job and pass. This keeps grid sizes and 32-bit indices in range."""

type Launch = Callable[[], None]


class SumOperands(NamedTuple):
    """Job `j` adds term list `j`, whose rows index B, to its accumulators, whose rows index A."""

    A: Points
    accumulators: Accumulators
    B: Points
    terms: Terms
    cache: Cache

    @property
    def job_count(self) -> int:
        return len(self.accumulators.offsets) - 1


class Pass(NamedTuple):
    """The part of a batch that one launch covers: `term_count` terms of each job from `first_job`."""

    first_job: int
    first_term: int
    term_count: int
    chunk_size: int
    accumulators_per_block: int
    accumulator_count: int
    """In the whole batch."""
    partial_sums: Array
    """splits × accumulator_count."""
    entry_count: Array


class FusedSums(ABC):
    """Divides the batch into passes that respect the work limit and the scratch memory limit."""

    def __init__(
        self,
        operands: SumOperands,
        resources: Resources,
        *,
        accumulators_per_block: int,
        chunk_size: int = TILE,
        chunk_bytes: int = 0,
        max_chunks: int = MAX_CHUNKS,
        speedup: float = 1,
    ) -> None:
        """A chunk is `chunk_size` terms of one job, and takes `chunk_bytes` of scratch memory."""
        A, accumulators, B, terms, _ = self.operands = operands
        self.structs = SumOperands(*map(pack_struct, operands))  # type: ignore[arg-type]
        accumulator_count = len(accumulators.rows)
        self._entry_cost = max(estimate_entry_cost(A), estimate_entry_cost(B)) / speedup
        max_chunks_in_memory = max(1, resources.scratch_bytes // max(chunk_bytes, 1))
        chunk_work = accumulator_count * chunk_size * self._entry_cost
        max_chunks_in_time = max(1, int(get_work_limit() / chunk_work))
        self.chunk_count = min(
            divide_up(terms.max_length, chunk_size), max_chunks, max_chunks_in_memory, max_chunks_in_time
        )
        self.jobs_per_pass = min(operands.job_count, max_chunks_in_memory // self.chunk_count)
        accumulator_block_count = divide_up(accumulator_count, accumulators_per_block)
        self.split_count = self.count_splits(max(accumulator_block_count, operands.job_count))
        has_partial_sums = self.split_count > 1 and len(accumulators.sums) > 0
        self.first_pass = Pass(
            first_job=0,
            first_term=0,
            term_count=self.chunk_count * chunk_size,
            chunk_size=chunk_size,
            accumulators_per_block=accumulators_per_block,
            accumulator_count=accumulator_count,
            partial_sums=cupy.empty(has_partial_sums * self.split_count * accumulator_count, np.float64),
            entry_count=resources.device_entry_count,
        )
        self._launches: list[Launch] | None = None

    def count_splits(self, accumulator_block_count: int) -> int:
        """Return the number of thread blocks that divide the terms of one block of accumulators."""
        block_count = BLOCKS_PER_MULTIPROCESSOR * count_multiprocessors()
        return max(1, min(block_count // accumulator_block_count, self.chunk_count))

    @abstractmethod
    def bind_kernels(self, packed_pass: np.ndarray, job_count: int, grid: tuple[int, int]) -> list[Launch]:
        """Return the launches of one pass. `grid` is the grid of the accumulation kernel."""

    def __call__(self) -> None:
        operands = self.operands
        term_count = self.first_pass.term_count
        if self.jobs_per_pass == operands.job_count and operands.terms.max_length <= term_count:
            self._launches = self._launches or self._bind_pass(self.first_pass)
            for launch in self._launches:
                launch()
            return
        counts = operands.terms.counts.get() * (np.diff(operands.accumulators.offsets.get()) > 0)
        max_pass_accumulators = self.jobs_per_pass * operands.accumulators.max_length
        pass_entries = min(len(operands.accumulators.rows), max_pass_accumulators) * term_count
        throttle = Throttle()
        for first_job in range(0, operands.job_count, self.jobs_per_pass):
            for first_term in range(0, counts[first_job : first_job + self.jobs_per_pass].max(), term_count):
                throttle.add_work(pass_entries * self._entry_cost)
                current_pass = self.first_pass._replace(first_job=first_job, first_term=first_term)
                for launch in self._bind_pass(current_pass):
                    launch()

    def _bind_pass(self, current_pass: Pass) -> list[Launch]:
        job_count = min(self.jobs_per_pass, self.operands.job_count - current_pass.first_job)
        max_length = self.operands.accumulators.max_length
        packed_pass = pack_struct(current_pass)
        grid = job_count * divide_up(max_length, current_pass.accumulators_per_block), self.split_count
        launches = self.bind_kernels(packed_pass, job_count, grid)
        if len(current_pass.partial_sums):
            arguments = self.structs.accumulators, self.structs.terms, packed_pass, self.split_count
            reduction_grid = (job_count * divide_up(max_length, TILE_THREADS),)
            launches.append(
                partial(get_kernel("reduce_partial_sums"), reduction_grid, (TILE_THREADS,), arguments)
            )
        return launches


class TileSums(FusedSums):
    """`kernels_cuda/tile_sums.cu`."""

    def __init__(self, operands: SumOperands, resources: Resources) -> None:
        super().__init__(operands, resources, accumulators_per_block=TILE)

    def bind_kernels(self, packed_pass: np.ndarray, job_count: int, grid: tuple[int, int]) -> list[Launch]:
        kernel = get_kernel("accumulate_tiles", self.operands.A)
        return [partial(kernel, grid, (TILE_THREADS,), (*self.structs, packed_pass))]


class MmaSums(FusedSums):
    """`kernels_cuda/mma_sums.cu`."""

    MAX_WIDTH = 16 * MMA_STEPS[-1]

    def __init__(self, operands: SumOperands, resources: Resources) -> None:
        self._steps = next(steps for steps in MMA_STEPS if 16 * steps >= operands.A.width)
        chunk_bytes = TILE * (64 * self._steps + 16) + MAX_LEAVES  # sizeof(PackedChunk)
        super().__init__(
            operands,
            resources,
            accumulators_per_block=MMA_THREADS,
            chunk_bytes=chunk_bytes,
            speedup=TENSOR_CORE_SPEEDUP,
        )
        self._chunks = cupy.empty(self.jobs_per_pass * self.chunk_count * chunk_bytes, np.uint8)

    def bind_kernels(self, packed_pass: np.ndarray, job_count: int, grid: tuple[int, int]) -> list[Launch]:
        A, accumulators, B, terms, cache = self.structs
        pack, accumulate = (get_kernel(name, self._steps) for name in ("pack_terms", "accumulate_mma"))
        return [
            partial(
                pack,
                (job_count, self.count_splits(job_count)),
                (4 * TILE,),
                (B, terms, packed_pass, self._chunks),
            ),
            partial(
                accumulate, grid, (MMA_THREADS,), (A, accumulators, self._chunks, terms, cache, packed_pass)
            ),
        ]


class Panels(NamedTuple):
    """Per panel of a pass: its hash table, the log₂ of the table's used size, and its values."""

    tables: Array
    table_bits: Array
    values: Array
    max_table_size: int
    max_rows: int


class SparseSums(FusedSums):
    """`kernels_cuda/sparse_sums.cu`."""

    SCATTER_THREADS = 1024

    def __init__(self, operands: SumOperands, resources: Resources) -> None:
        B = operands.B
        accumulator_count = len(operands.accumulators.rows)
        chunk_size = PANEL_TERMS
        while True:  # halve the panel width until a panel fits in scratch memory
            max_nonzeros = min(chunk_size, operands.terms.max_length) * B.max_length
            max_rows = max(1, min(B.width, len(B.values), max_nonzeros))
            table_size = 1 << (2 * max_rows - 1).bit_length()
            chunk_bytes = 8 * table_size + max_rows * chunk_size * B.values.itemsize
            if chunk_bytes <= resources.scratch_bytes or chunk_size == 4:
                break
            chunk_size //= 2
        block_count = 2 * BLOCKS_PER_MULTIPROCESSOR * count_multiprocessors()
        max_split_count = resources.scratch_bytes // (16 * accumulator_count)
        super().__init__(
            operands,
            resources,
            accumulators_per_block=SPARSE_WARPS * divide_up(accumulator_count, SPARSE_WARPS * block_count),
            chunk_size=chunk_size,
            chunk_bytes=chunk_bytes,
            max_chunks=max(1, min(count_multiprocessors(), max_split_count)),
        )
        panel_count = self.jobs_per_pass * self.chunk_count
        self._panels = Panels(
            tables=cupy.empty(panel_count * table_size, np.int64),
            table_bits=cupy.empty(panel_count, np.int32),
            values=cupy.empty(panel_count * max_rows * chunk_size, B.values.dtype),
            max_table_size=table_size,
            max_rows=max_rows,
        )

    def count_splits(self, accumulator_block_count: int) -> int:
        return self.chunk_count

    def bind_kernels(self, packed_pass: np.ndarray, job_count: int, grid: tuple[int, int]) -> list[Launch]:
        A = self.operands.A
        panels = pack_struct(self._panels)
        scatter = get_kernel("scatter_panels", A.bias.dtype)
        accumulate = get_kernel("accumulate_sparse", A.bias.dtype, A.metric)
        scatter_arguments = self.structs.B, self.structs.terms, packed_pass, panels
        return [
            partial(scatter, (job_count, self.chunk_count), (self.SCATTER_THREADS,), scatter_arguments),
            partial(accumulate, grid, (SPARSE_WARPS * WARP,), (*self.structs, packed_pass, panels)),
        ]


def bind_cached_sums(accumulators: Accumulators, terms: Terms, cache: Cache) -> Launch:
    """`kernels_cuda/cached_sums.cu`."""
    dtype = cache.values.dtype
    kernel = get_kernel("accumulate_cached_rows", dtype, np.dtype(np.float64) if cache.is_exact else dtype)
    grid = ((len(accumulators.offsets) - 1) * divide_up(accumulators.max_length, WARP),)
    arguments = tuple(map(pack_struct, (accumulators, terms, cache)))
    return partial(kernel, grid, (STORED_SUM_WARPS * WARP,), arguments)
