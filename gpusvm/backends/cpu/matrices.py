"""Kernel matrices, built from tiles by parallel tasks as in `sums`."""

import numpy as np

from gpusvm.backends.cpu.simd import (
    count_lanes,
    fetch_add,
    load,
    load_scalar,
    prefetch,
    store,
)
from gpusvm.backends.cpu.sums import ENTRY_COUNT, NEXT_TASK, Scratch
from gpusvm.backends.cpu.tiles import (
    STRIP,
    TILE_ROWS,
    Panel,
    compute_tile,
    get_panel_width,
    pack_panel,
)
from gpusvm.backends.records import Points
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner

MIN_BAND_ROWS = 384
BAND_ENTRIES = 1 << 24


@compile_inner
def fill_columns(
    A: Points,
    rows: Array,
    B: Points,
    columns: Array,
    first_row: int,
    first_column: int,
    out: Array,
    stride: int,
    is_symmetric: bool,
    panel: Panel,
) -> int:
    """Write one panel of a kernel matrix from (`first_row`, `first_column`). Return the entries computed.

    If `is_symmetric`, only the rows from `first_column` down are computed, and then mirrored.
    """
    width = get_panel_width(B)
    step = count_lanes(out, STRIP)
    count = min(width, len(columns) - first_column)
    pack_panel(B, columns, first_column, count, panel)
    first_row = max(first_row, first_column) if is_symmetric else first_row
    for begin in range(first_row, len(rows), TILE_ROWS):
        height = min(TILE_ROWS, len(rows) - begin)
        compute_tile(A, rows, begin, height, panel, count)
        for i in range(height):
            offset = (begin + i) * stride + first_column
            for j in range(0, count - step + 1, step):
                store(out, offset + j, load(panel.tile, i * width + j, STRIP))
            for j in range(count - count % step, count):
                out[np.uintp(offset + j)] = load_scalar(panel.tile, i * width + j)
        if is_symmetric and begin + height > first_column + count:
            for j in range(count):
                for i in range(begin + TILE_ROWS, min(begin + 2 * TILE_ROWS + 1, len(rows)), 8):
                    prefetch(out, (first_column + j) * stride + i)
                for i in range(height):
                    out[np.uintp((first_column + j) * stride + begin + i)] = load_scalar(
                        panel.tile, i * width + j
                    )
    return (len(rows) - first_row) * count


@compile_entry_point
def fill_matrix(
    A: Points,
    rows: Array,
    B: Points,
    columns: Array,
    out: Array,
    is_symmetric: bool,
    counters: Array,
    scratch: Scratch,
) -> None:
    """Fill `out` with the kernel matrix, one panel of columns in one band of rows per task.

    A task over full columns would touch every memory page, and delay interrupts.
    """
    width = get_panel_width(B)
    band_rows = max(MIN_BAND_ROWS, BAND_ENTRIES // len(columns))
    panel_count = -(-len(columns) // width)
    while True:
        task = fetch_add(counters, NEXT_TASK, 1)
        if task >= panel_count * -(-len(rows) // band_rows):
            return
        first_row = task // panel_count * band_rows
        first_column = task % panel_count * width
        if is_symmetric and first_column >= first_row + band_rows:
            continue
        entry_count = fill_columns(
            A,
            rows[: first_row + band_rows],
            B,
            columns,
            first_row,
            first_column,
            out,
            len(columns),
            is_symmetric,
            scratch.panel,
        )
        fetch_add(counters, ENTRY_COUNT, entry_count)
