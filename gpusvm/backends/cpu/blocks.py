"""The kernel matrix of each working set, computed or gathered from the cache."""

import numpy as np

from gpusvm.backends.cpu.matrices import fill_columns
from gpusvm.backends.cpu.simd import fetch_add, load_scalar
from gpusvm.backends.cpu.sums import ENTRY_COUNT, NEXT_TASK, Scratch
from gpusvm.backends.cpu.tiles import get_panel_width
from gpusvm.backends.records import Cache, Points, Variables, WorkingSets
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point


@compile_entry_point
def partition_by_cached(slot: Array, working_sets: WorkingSets, uncached_counts: Array) -> None:
    """Move each working set's uncached variables to its front, and count them in `uncached_counts`."""
    for set_index in range(len(working_sets.sizes)):
        variable_indices = working_sets.variable_indices[set_index * working_sets.capacity :]
        count = 0
        for i in range(working_sets.sizes[set_index]):
            if slot[variable_indices[i]] < 0:
                variable_indices[count], variable_indices[i] = variable_indices[i], variable_indices[count]
                count += 1
        uncached_counts[set_index] = count


@compile_entry_point
def fill_blocks(
    points: Points,
    cache: Cache,
    variables: Variables,
    working_sets: WorkingSets,
    uncached_counts: Array,
    blocks: Array,
    is_symmetric: bool,
    counters: Array,
    scratch: Scratch,
) -> None:
    """Fill `blocks`, one panel of one working set per task.

    Only the leading submatrix of uncached variables is computed. The rest is gathered from `cache`.
    """
    capacity = working_sets.capacity
    width = get_panel_width(points)
    indices = scratch.rows
    panel_count = -(-capacity // width)
    while True:
        task = fetch_add(counters, NEXT_TASK, 1)
        if task >= len(working_sets.sizes) * panel_count:
            return
        set_index = task // panel_count
        first = task % panel_count * width
        variable_indices = working_sets.variable_indices[set_index * capacity :]
        block = blocks[set_index * capacity * capacity :]
        size = working_sets.sizes[set_index]
        uncached_count = uncached_counts[set_index]
        if first < uncached_count:
            for i in range(uncached_count):
                indices[i] = variables.row[variable_indices[i]]
            rows = indices[:uncached_count]
            entry_count = fill_columns(
                points, rows, points, rows, np.intp(0), first, block, capacity, is_symmetric, scratch.panel
            )
            fetch_add(counters, ENTRY_COUNT, entry_count)
        if max(first, uncached_count) < size:
            for j in range(size):
                indices[j] = variables.column[variable_indices[j]]
            for i in range(max(first, uncached_count), min(first + width, size)):
                start = variables.slot[variable_indices[i]] * cache.stride
                for j in range(size):
                    block[np.uintp(i * capacity + j)] = load_scalar(
                        cache.values, start + load_scalar(indices, j)
                    )
                for j in range(uncached_count):
                    block[np.uintp(j * capacity + i)] = load_scalar(block, i * capacity + j)
