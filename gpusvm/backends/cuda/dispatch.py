"""Selection of the kernel sum implementation, and kernel matrices computed as store-only sums."""

import cupy
import numpy as np

from gpusvm.backends.cuda.gemm import GemmSums
from gpusvm.backends.cuda.launch import divide_up, get_kernel
from gpusvm.backends.cuda.programs import TILE
from gpusvm.backends.cuda.resources import Resources
from gpusvm.backends.cuda.sums import Launch, MmaSums, SparseSums, SumOperands, TileSums
from gpusvm.backends.records import DIFFERENCE, PRODUCT, Accumulators, Cache, Points, Terms
from gpusvm.utils.arrays import Array, to_device

BAND_ROWS = 4096
"""A symmetric matrix is computed in bands of this many rows, each up to the diagonal."""


def bind_sums(operands: SumOperands, resources: Resources, *, has_fixed_rows: bool = False) -> Launch:
    A, B = operands.A, operands.B
    if operands.cache.slot_count:  # a cached row needs every entry, so disable leaf skipping
        operands = operands._replace(A=A._replace(leaf_count=0), B=B._replace(leaf_count=0))
    if len(A.indptr):
        return (TileSums if A.metric == DIFFERENCE else SparseSums)(operands, resources)
    if (
        resources.has_tensor_cores
        and A.allows_truncation
        and A.metric == PRODUCT
        and A.bias.dtype == np.float32
    ):
        if A.width <= MmaSums.MAX_WIDTH:
            return MmaSums(operands, resources)
        # CuBLAS cannot skip the tiles of distant leaves.
        if not operands.A.leaf_count and GemmSums.is_worthwhile(operands, resources):
            return GemmSums(operands, resources, has_fixed_rows)
    return TileSums(operands, resources)


def make_single_job(
    indices: Array, accumulator_count: int, term_range: range, *, slots: Array, weights: Array, sums: Array
) -> tuple[Accumulators, Terms]:
    """Build one job with accumulators for the first `accumulator_count` rows and the terms `term_range`.

    `indices` is an `arange`.
    """
    table = to_device(
        cupy, np.array([0, accumulator_count, 0, 1, term_range.start, len(term_range)], np.int64)
    )
    rows = indices[:accumulator_count]
    accumulators = Accumulators(rows, rows, sums, table[:2], table[2:4], accumulator_count)
    return accumulators, Terms(indices, slots, weights, table[4:5], table[5:], len(term_range))


def compute_matrix(A: Points, B: Points, resources: Resources) -> Array:
    """Return K(A, B), computed as the cached rows of terms from A against accumulators from B."""
    row_count, column_count = len(A.bias), len(B.bias)
    matrix = cupy.empty((row_count, column_count), A.bias.dtype)
    empty = cupy.empty(0, np.float64)
    if not matrix.size:
        return matrix
    indices = to_device(cupy, np.arange(max(row_count, column_count), dtype=np.int32))
    cache = Cache(matrix.ravel(), stride=column_count, slot_count=row_count, is_gram_matrix=0)
    band_rows = BAND_ROWS if A is B else row_count
    for first_row in range(0, row_count, band_rows):
        band = range(first_row, min(first_row + band_rows, row_count))
        accumulator_count = band.stop if A is B else column_count
        accumulators, terms = make_single_job(
            indices, accumulator_count, band, slots=indices, weights=empty, sums=empty
        )
        if first_row:  # lets the host handle Ctrl-C
            cupy.cuda.get_current_stream().synchronize()
        bind_sums(SumOperands(B, accumulators, A, terms, cache), resources)()
    if A is B:
        tile_count = divide_up(row_count, TILE)
        get_kernel("mirror_triangle", matrix.dtype)(
            (tile_count, tile_count), (4 * TILE,), (matrix, row_count)
        )
    return matrix
