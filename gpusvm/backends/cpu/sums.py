"""Fused weighted kernel sums, built from tiles.

All threads run an entry point concurrently, and take task indices from `counters[NEXT_TASK]`. Each output is
written by one task, so results do not depend on the thread count.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.simd import (
    broadcast,
    count_lanes,
    fetch_add,
    load,
    load_scalar,
    prefetch,
    reduce_sum,
)
from gpusvm.backends.cpu.tiles import (
    STRIP,
    TILE_ROWS,
    Panel,
    combine_six_rows,
    compute_tile,
    get_panel_width,
    get_six_offsets,
    pack_panel,
)
from gpusvm.backends.records import PRODUCT, Accumulators, Cache, Points, Terms
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner

# Indices into `counters`, a cache line apart to avoid false sharing.
NEXT_TASK = 0
ENTRY_COUNT = 8
MAX_CHUNK_LENGTH = 2048


class Scratch(NamedTuple):
    """One thread's working memory."""

    panel: Panel
    rows: Array
    """The distinct rows of a chunk of accumulators, or the rows of a working set."""
    sums: Array
    term_rows: Array
    """With `term_slots` and `weights`, the terms packed in the panel."""
    term_slots: Array
    weights: Array
    is_near: Array
    """Per leaf: whether it is near any row of the chunk."""
    six_row_sums: Array
    """The output of `combine_six_rows`."""


@compile_inner
def _accumulate_panel(
    A: Points, distinct_count: int, B: Points, count: int, columns: Array, cache: Cache, scratch: Scratch
) -> None:
    """Add the `count` terms in `scratch` to the sums of its `distinct_count` rows."""
    panel = scratch.panel
    width = get_panel_width(B)
    step = count_lanes(B.bias, STRIP)
    pack_panel(B, scratch.term_rows, np.intp(0), count, panel)
    for j in range(count, width):
        scratch.weights[j] = 0
    for begin in range(0, distinct_count, TILE_ROWS):
        height = min(TILE_ROWS, distinct_count - begin)
        compute_tile(A, scratch.rows, begin, height, panel, count)
        for i in range(height):
            products = broadcast(panel.tile, 0, STRIP)
            for j in range(0, count, step):
                products = products + load(panel.tile, i * width + j, STRIP) * load(scratch.weights, j, STRIP)
            scratch.sums[np.uintp(begin + i)] += reduce_sum(products)
        for j in range(count if cache.slot_count else 0):
            slot = scratch.term_slots[j]
            if slot >= 0:
                # The hardware prefetcher cannot follow short runs in many rows.
                for i in range(begin + TILE_ROWS, min(begin + 2 * TILE_ROWS + 1, distinct_count), 8):
                    prefetch(cache.values, slot * cache.stride + load_scalar(columns, i))
                for i in range(height):
                    offset = np.uintp(slot * cache.stride + load_scalar(columns, begin + i))
                    cache.values[offset] = load_scalar(panel.tile, i * width + j)


@compile_inner
def sum_chunk(
    A: Points,
    rows: Array,
    columns: Array,
    sums: Array,
    B: Points,
    terms: Terms,
    list_range: tuple,
    cache: Cache,
    scratch: Scratch,
) -> int:
    """Add the term lists in `list_range` to a chunk of `sums`, and return the entries computed."""
    distinct_count = np.intp(0)
    previous_leaf = -1
    for leaf in range(A.leaf_count):
        scratch.is_near[leaf] = 0
    for i in range(len(rows)):
        # Regression has two consecutive variables per row.
        if cache.slot_count or i == 0 or rows[i] != rows[i - 1]:
            scratch.rows[distinct_count] = rows[i]
            scratch.sums[distinct_count] = 0
            distinct_count += 1
        if A.leaf_count and A.leaf[rows[i]] != previous_leaf:
            previous_leaf = A.leaf[rows[i]]
            for leaf in range(A.leaf_count):
                scratch.is_near[leaf] |= load_scalar(A.is_near, previous_leaf * A.leaf_count + leaf)
    count = used_count = np.intp(0)  # a literal 0 would compile the callee a second time
    for list_index in range(list_range[0], list_range[1]):
        for term in range(terms.starts[list_index], terms.starts[list_index] + terms.counts[list_index]):
            row = terms.rows[term]
            slot = terms.slots[term]
            if A.leaf_count and slot < 0 and not scratch.is_near[B.leaf[row]]:
                continue
            scratch.term_rows[count] = row
            scratch.term_slots[count] = slot
            scratch.weights[count] = terms.weights[term]
            count = count + 1
            used_count = used_count + 1
            if count == get_panel_width(B):
                _accumulate_panel(A, distinct_count, B, count, columns, cache, scratch)
                count = np.intp(0)
    if count:
        _accumulate_panel(A, distinct_count, B, count, columns, cache, scratch)
    distinct_index = -1
    for i in range(len(rows)):
        distinct_index += cache.slot_count > 0 or i == 0 or rows[i] != rows[i - 1]
        sums[i] += scratch.sums[distinct_index]
    return int(distinct_count * used_count)


@compile_entry_point
def accumulate_computed_rows(
    A: Points,
    accumulators: Accumulators,
    B: Points,
    terms: Terms,
    cache: Cache,
    chunks: Array,
    counters: Array,
    scratch: Scratch,
) -> None:
    """Add the weighted kernel rows to `accumulators`. Each row of `chunks` is a task: (job, start, stop)."""
    while True:
        task = fetch_add(counters, NEXT_TASK, 1)
        if task >= len(chunks):
            return
        job = chunks[task, 0]
        begin = chunks[task, 1]
        end = chunks[task, 2]
        list_range = (accumulators.lists[job], accumulators.lists[job + 1])
        if list_range[1] == list_range[0] + 1 and not terms.counts[list_range[0]]:
            continue
        rows = accumulators.rows[begin:end]
        columns = accumulators.columns[begin:end]
        sums = accumulators.sums[begin:end]
        fetch_add(
            counters, ENTRY_COUNT, sum_chunk(A, rows, columns, sums, B, terms, list_range, cache, scratch)
        )


@compile_inner(forceinline=True)
def _sum_four_rows(values: Array, starts: tuple, weights: tuple, column: int) -> float:
    first_pair = weights[0] * load_scalar(values, starts[0] + column) + weights[1] * load_scalar(
        values, starts[1] + column
    )
    return first_pair + (
        weights[2] * load_scalar(values, starts[2] + column)
        + weights[3] * load_scalar(values, starts[3] + column)
    )


@compile_entry_point
def accumulate_cached_rows(
    accumulators: Accumulators, terms: Terms, cache: Cache, chunks: Array, counters: Array
) -> None:
    values = cache.values
    columns = accumulators.columns
    sums = accumulators.sums
    while True:
        task = fetch_add(counters, NEXT_TASK, 1)
        if task >= len(chunks):
            return
        job = chunks[task, 0]
        begin = chunks[task, 1]
        end = chunks[task, 2]
        first_column = columns[begin]
        is_contiguous = True
        for i in range(end - begin):
            is_contiguous &= load_scalar(columns, begin + i) == first_column + i
        for list_index in range(accumulators.lists[job], accumulators.lists[job + 1]):
            stop = terms.starts[list_index] + terms.counts[list_index]
            # Reading four rows at a time keeps several memory streams in flight.
            for term in range(terms.starts[list_index], stop, 4):
                starts = get_six_offsets(terms.slots, term, stop - 1, cache.stride, 0)
                weights = (
                    terms.weights[term],
                    terms.weights[term + 1] if term + 1 < stop else 0.0,
                    terms.weights[term + 2] if term + 2 < stop else 0.0,
                    terms.weights[term + 3] if term + 3 < stop else 0.0,
                )
                if is_contiguous:  # a separate loop, so that LLVM vectorises it
                    for i in range(end - begin):
                        sums[np.uintp(begin + i)] += _sum_four_rows(values, starts, weights, first_column + i)
                else:
                    for i in range(begin, end):
                        sums[np.uintp(i)] += _sum_four_rows(values, starts, weights, load_scalar(columns, i))


@compile_entry_point
def compute_product(
    A: Points,
    B: Points,
    indices: Array,
    coefficients: Array,
    segments: Array,
    out: Array,
    counters: Array,
    scratch: Scratch,
) -> None:
    """Add coefficients @ K(B, A) to `out`, of shape (segments, outputs, rows of A).

    `indices` is an `arange`. The rows of A are packed, so that each tile is in turn a panel to multiply by
    the rows of `coefficients`.
    """
    panel = scratch.panel
    width = get_panel_width(A)
    step = count_lanes(A.bias, STRIP)
    output_count = out.shape[1]
    while True:
        first = fetch_add(counters, NEXT_TASK, width)
        if first >= len(A.bias):
            return
        count = min(width, len(A.bias) - first)
        pack_panel(A, indices, first, count, panel)
        for segment in range(len(segments) - 1):
            for begin in range(segments[segment], segments[segment + 1], TILE_ROWS):
                height = min(TILE_ROWS, segments[segment + 1] - begin)
                compute_tile(B, indices, begin, height, panel, count)
                for output in range(0, output_count, 6):
                    starts = get_six_offsets(indices, output, output_count - 1, len(B.bias), begin)
                    for j in range(0, count, step):
                        combine_six_rows(
                            PRODUCT,
                            STRIP,
                            coefficients,
                            starts,
                            height,
                            panel.tile,
                            j,
                            width,
                            scratch.six_row_sums,
                            0,
                        )
                        for i in range(min(6, output_count - output)):
                            out_row = out[segment, output + i, first + j :]
                            for k in range(min(step, count - j)):
                                out_row[k] += load_scalar(scratch.six_row_sums, i * step + k)
        fetch_add(counters, ENTRY_COUNT, count * len(B.bias))
