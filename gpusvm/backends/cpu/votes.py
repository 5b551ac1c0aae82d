"""One-vs-one voting that does not store the pairwise decision values."""

import numpy as np

from gpusvm.backends.cpu.matrices import fill_columns
from gpusvm.backends.cpu.simd import (
    Vector,
    broadcast,
    count_lanes,
    fetch_add,
    load,
    load_scalar,
    store,
    where_greater,
)
from gpusvm.backends.cpu.sums import ENTRY_COUNT, NEXT_TASK, Scratch
from gpusvm.backends.cpu.tiles import STRIP, get_panel_width
from gpusvm.backends.records import Points
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner


@compile_inner(forceinline=True)
def _add_class_terms(
    value: Vector, strip: Array, width: int, coefficients: Array, first: int, end: int
) -> Vector:
    for support_index in range(first, end):
        value = value + load(strip, support_index * width, STRIP) * load_scalar(coefficients, support_index)
    return value


@compile_inner(forceinline=True)
def _add_votes(votes: Array, offset: int, amount: Vector) -> None:
    store(votes, offset, load(votes, offset, STRIP) + amount)


@compile_entry_point
def count_votes(
    A: Points,
    B: Points,
    indices: Array,
    coefficients: Array,
    segments: Array,
    intercepts: Array,
    errors: Array,
    votes: Array,
    counters: Array,
    scratch: Scratch,
    kernel_values: Array,
) -> None:
    """Count votes, one panel of A per task. `kernel_values` holds that panel's kernel against all of B.

    `votes` has shape (panels, 2, classes × panel width), and `errors` is padded to full panels.
    """
    class_count = len(segments) - 1
    width = get_panel_width(A)
    while True:
        first = fetch_add(counters, NEXT_TASK, width)
        if first >= len(A.bias):
            return
        rows = indices[: len(B.bias)]
        columns = indices[first : min(first + width, len(A.bias))]
        zero = np.intp(0)
        entry_count = fill_columns(
            B, rows, A, columns, zero, zero, kernel_values, width, np.bool_(False), scratch.panel
        )
        fetch_add(counters, ENTRY_COUNT, entry_count)
        for j in range(0, len(columns), count_lanes(kernel_values, STRIP)):
            strip = kernel_values[j:]
            error = load(errors, first + j, STRIP)
            pair = 0
            certain_votes = votes[first // width, 0, j:]
            possible_votes = votes[first // width, 1, j:]
            for a in range(class_count):
                for b in range(a + 1, class_count):
                    value = broadcast(strip, intercepts[pair], STRIP)
                    value = _add_class_terms(
                        value, strip, width, coefficients[b - 1], segments[a], segments[a + 1]
                    )
                    value = _add_class_terms(
                        value, strip, width, coefficients[a], segments[b], segments[b + 1]
                    )
                    certainly_wins = where_greater(value, error, 1, 0)
                    possibly_wins = where_greater(value, 0 - error, 1, 0)
                    _add_votes(certain_votes, a * width, certainly_wins)
                    _add_votes(certain_votes, b * width, 1 - possibly_wins)
                    _add_votes(possible_votes, a * width, possibly_wins)
                    _add_votes(possible_votes, b * width, 1 - certainly_wins)
                    pair += 1
