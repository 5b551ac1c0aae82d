"""Linear kernel sums, whose terms collapse into one vector: Σ weight · x·z = x · Σ weight · z."""

import numpy as np

from gpusvm.backends.cpu.simd import fetch_add, load_scalar
from gpusvm.backends.cpu.sums import NEXT_TASK
from gpusvm.backends.records import Accumulators, Points, Terms
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner


@compile_inner
def _add_row(points: Points, row: int, weight: float, keep_factor: float, weight_vector: Array) -> None:
    if len(points.indptr):
        for offset in range(points.indptr[row], points.indptr[row + 1]):
            feature = np.uintp(load_scalar(points.indices, offset))
            weight_vector[feature] = keep_factor * weight_vector[feature] + weight * load_scalar(
                points.values, offset
            )
    else:
        for k in range(points.width):
            weight_vector[k] = keep_factor * weight_vector[k] + weight * load_scalar(
                points.values, row * points.width + k
            )


@compile_inner(fastmath={"reassoc", "contract"})
def _compute_dot(points: Points, row: int, weight_vector: Array) -> float:
    total = 0.0
    if len(points.indptr):
        for offset in range(points.indptr[row], points.indptr[row + 1]):
            total += load_scalar(weight_vector, load_scalar(points.indices, offset)) * load_scalar(
                points.values, offset
            )
    else:
        for k in range(points.width):
            total += load_scalar(weight_vector, k) * load_scalar(points.values, row * points.width + k)
    return total


@compile_entry_point
def accumulate_computed_rows(
    A: Points,
    accumulators: Accumulators,
    B: Points,
    terms: Terms,
    chunks: Array,
    counters: Array,
    weight_vector: Array,
) -> None:
    """`sums.accumulate_computed_rows` for the linear kernel. `weight_vector` is zero on entry and exit."""
    while True:
        task = fetch_add(counters, NEXT_TASK, 1)
        if task >= len(chunks):
            return
        job = chunks[task, 0]
        begin = chunks[task, 1]
        end = chunks[task, 2]
        for keep_factor in (1.0, 0.0):  # the second pass zeroes the features that the first one wrote
            term_count = 0
            for list_index in range(accumulators.lists[job], accumulators.lists[job + 1]):
                term_count += terms.counts[list_index]
                for term in range(
                    terms.starts[list_index], terms.starts[list_index] + terms.counts[list_index]
                ):
                    _add_row(
                        B, terms.rows[term], keep_factor * terms.weights[term], keep_factor, weight_vector
                    )
            for i in range(begin, end if keep_factor and term_count else begin):
                accumulators.sums[i] += _compute_dot(A, accumulators.rows[i], weight_vector)
