"""Centring and casting of dense input in one pass, into a dense or CSR layout."""

import numpy as np

from gpusvm.backends.cpu.simd import fetch_add, load_scalar
from gpusvm.backends.cpu.sums import NEXT_TASK
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner

ROWS_PER_TASK = 256


@compile_entry_point
def count_nonzeros(X: Array, centre: Array, counts: Array, counters: Array) -> None:
    while True:
        first = fetch_add(counters, NEXT_TASK, ROWS_PER_TASK)
        if first >= len(X):
            return
        for row in range(first, min(first + ROWS_PER_TASK, len(X))):
            count = 0
            for feature in range(len(centre)):
                count += X[row, feature] != centre[feature]
            counts[row] = count


@compile_inner(forceinline=True)
def _compute_norm_term(value: float, order: int) -> float:
    return np.float64(value) * value if order == 2 else abs(np.float64(value))


@compile_entry_point(fastmath={"reassoc"})
def copy_rows(
    X: Array,
    centre: Array,
    order: int,
    values: Array,
    indptr: Array,
    indices: Array,
    norms: Array,
    counters: Array,
) -> None:
    """Write X − centre to `values`, and the norms of the rounded rows to `norms`.

    The output is CSR if `indptr` is not empty. If `values` is empty, only the norms of X are computed.
    """
    width = len(centre)
    while True:
        first = fetch_add(counters, NEXT_TASK, ROWS_PER_TASK)
        if first >= len(X):
            return
        for row in range(first, min(first + ROWS_PER_TASK, len(X))):
            norm = 0.0
            offset = indptr[row] if len(indptr) else row * width
            if len(indptr):
                feature = 0
                # Branch-free: a zero is written too, and the next value overwrites it.
                while offset < indptr[row + 1]:
                    values[offset] = X[row, feature] - centre[feature]
                    indices[offset] = feature
                    offset += X[row, feature] != centre[feature]
                    feature += 1
                for k in range(indptr[row], offset):
                    norm += _compute_norm_term(load_scalar(values, k), order)
            elif len(values):
                for k in range(width):
                    values[np.uintp(offset + k)] = X[row, k] - centre[k]
                    norm += _compute_norm_term(load_scalar(values, offset + k), order)
            else:
                for k in range(width):
                    norm += _compute_norm_term(X[row, k], order)
            norms[row] = norm
