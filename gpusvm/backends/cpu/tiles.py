"""Kernel values, computed in cache-sized tiles.

A few dozen rows are transposed into a panel, and the other rows are streamed against it in place. The
products, the kernel function and the caller's reduction all run in the L1 cache. Unlike BLAS, this needs no
gathered copy, stays efficient for updates with few rows, and also handles sparse rows.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.simd import (
    REGISTER_COUNT,
    Vector,
    broadcast,
    count_lanes,
    exp2,
    load,
    load_scalar,
    maximum,
    minimum,
    store,
)
from gpusvm.backends.records import DIFFERENCE, EXPONENTIAL, IDENTITY, OVERLAP, POWER, PRODUCT, Points
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_inner

STRIP = REGISTER_COUNT // 8
"""The width of a dense panel in registers. Six rows of sums then fill 3/4 of the register file."""
SPARSE_STRIP = 8
"""The width of a sparse panel in registers. The sums of a single row must hide the multiply-add latency."""
HALF_STRIP = STRIP // 2
HALF_SPARSE_STRIP = SPARSE_STRIP // 2
TILE_ROWS = 24


class Panel(NamedTuple):
    """One thread's transposed rows, and its latest tile of kernel values against them."""

    values: Array
    bias: Array
    feature_lines: Array
    """For sparse rows, each feature's line in `values`. Line 0 is all zeros, for absent features."""
    features: Array
    """The number of lines in use, followed by the feature of each line."""
    tile: Array
    scattered_row: Array
    """A buffer for one sparse row's value per line. Zero between uses."""


@compile_inner
def get_panel_width(points: Points) -> int:
    """Return the number of rows in a panel, which is also the stride of a tile."""
    return count_lanes(points.bias, SPARSE_STRIP) if len(points.indptr) else count_lanes(points.bias, STRIP)


@compile_inner
def pack_panel(points: Points, rows: Array, first: int, count: int, panel: Panel) -> None:
    """Pack `rows[first:first + count]` into `panel`. Padding columns yield finite values, to be ignored."""
    width = get_panel_width(points)
    values = panel.values
    for column in range(width):
        panel.bias[column] = load_scalar(points.bias, rows[first + min(column, count - 1)])
    if not len(points.indptr):
        for begin in range(0, points.width, 64):  # blocked, so that the lines being written stay in cache
            for column in range(width):
                start = rows[first + min(column, count - 1)] * points.width
                for feature in range(begin, min(begin + 64, points.width)):
                    values[np.uintp(feature * width + column)] = load_scalar(points.values, start + feature)
        return
    for line in range(1, panel.features[0] + 1):
        panel.feature_lines[panel.features[line]] = 0
    line_count = 0
    zeros = broadcast(values, 0, SPARSE_STRIP)
    store(values, 0, zeros)
    for column in range(count):
        row = rows[first + column]
        for nonzero in range(points.indptr[row], points.indptr[row + 1]):
            feature = load_scalar(points.indices, nonzero)
            if not load_scalar(panel.feature_lines, feature):
                line_count += 1
                panel.feature_lines[feature] = line_count
                panel.features[line_count] = feature
                store(values, line_count * width, zeros)
            values[np.uintp(load_scalar(panel.feature_lines, feature) * width + column)] = load_scalar(
                points.values, nonzero
            )
    panel.features[0] = line_count


@compile_inner(forceinline=True)
def accumulate_metric(metric: int, sums: Vector, x: float, z: Vector) -> Vector:
    if metric == PRODUCT:
        return sums + x * z
    if metric == DIFFERENCE:
        difference = z - x
        return sums + difference * difference
    return sums + maximum(maximum(minimum(z, x), 0 - maximum(z, x)), 0)


@compile_inner(forceinline=True)
def combine_six_rows(
    metric: int,
    registers: int,
    x: Array,
    starts: tuple,
    depth: int,
    z: Array,
    z_offset: int,
    stride: int,
    out: Array,
    out_offset: int,
) -> None:
    """Sum `metric` between six rows of `x`, at offsets `starts`, and one strip of `z`, into `out`.

    The strip is `depth` lines, `stride` apart, from `z_offset`.
    """
    x0, x1, x2, x3, x4, x5 = starts
    s0 = s1 = s2 = s3 = s4 = s5 = broadcast(z, 0, registers)
    for k in range(depth):
        line = load(z, z_offset + k * stride, registers)
        s0 = accumulate_metric(metric, s0, load_scalar(x, x0 + k), line)
        s1 = accumulate_metric(metric, s1, load_scalar(x, x1 + k), line)
        s2 = accumulate_metric(metric, s2, load_scalar(x, x2 + k), line)
        s3 = accumulate_metric(metric, s3, load_scalar(x, x3 + k), line)
        s4 = accumulate_metric(metric, s4, load_scalar(x, x4 + k), line)
        s5 = accumulate_metric(metric, s5, load_scalar(x, x5 + k), line)
    width = count_lanes(z, STRIP)
    store(out, out_offset, s0)
    store(out, out_offset + width, s1)
    store(out, out_offset + 2 * width, s2)
    store(out, out_offset + 3 * width, s3)
    store(out, out_offset + 4 * width, s4)
    store(out, out_offset + 5 * width, s5)


@compile_inner(forceinline=True)
def get_six_offsets(rows: Array, first: int, last: int, stride: int, shift: int) -> tuple:
    """Return the offsets of six rows. Indices past `last` are clamped, which avoids a branch per row."""
    return (
        load_scalar(rows, first) * stride + shift,
        load_scalar(rows, min(first + 1, last)) * stride + shift,
        load_scalar(rows, min(first + 2, last)) * stride + shift,
        load_scalar(rows, min(first + 3, last)) * stride + shift,
        load_scalar(rows, min(first + 4, last)) * stride + shift,
        load_scalar(rows, min(first + 5, last)) * stride + shift,
    )


@compile_inner(forceinline=True)
def _sum_sparse_differences(points: Points, row: int, panel: Panel) -> Vector:
    """Return the squared distances from `row` to the panel's rows.

    Unlike a product, this needs the features that only one of two rows has, so it visits every line.
    """
    unshared_sum = 0.0
    width = count_lanes(panel.values, SPARSE_STRIP)
    for nonzero in range(load_scalar(points.indptr, row), load_scalar(points.indptr, row + 1)):
        line = load_scalar(panel.feature_lines, load_scalar(points.indices, nonzero))
        value = load_scalar(points.values, nonzero)
        panel.scattered_row[line] = value
        unshared_sum += 0 if line else value * value
    sums = broadcast(panel.values, unshared_sum, SPARSE_STRIP)
    for line in range(1, panel.features[0] + 1):
        sums = accumulate_metric(
            DIFFERENCE,
            sums,
            load_scalar(panel.scattered_row, line),
            load(panel.values, line * width, SPARSE_STRIP),
        )
        panel.scattered_row[line] = 0
    return sums


@compile_inner(forceinline=True)
def _combine_rows(
    metric: int,
    dense_registers: int,
    sparse_registers: int,
    points: Points,
    rows: Array,
    first: int,
    count: int,
    panel: Panel,
) -> None:
    """Sum `metric` against the first `dense_registers` or `sparse_registers` of each panel line."""
    values = panel.values
    tile = panel.tile
    if not len(points.indptr):
        width = count_lanes(values, STRIP)
        for i in range(0, count, 6):
            starts = get_six_offsets(rows, first + i, first + count - 1, points.width, 0)
            combine_six_rows(
                metric,
                dense_registers,
                points.values,
                starts,
                points.width,
                values,
                0,
                width,
                tile,
                i * width,
            )
        return
    width = count_lanes(values, SPARSE_STRIP)
    for i in range(count):
        if metric == DIFFERENCE:
            store(tile, i * width, _sum_sparse_differences(points, load_scalar(rows, first + i), panel))
            continue
        row = load_scalar(rows, first + i)
        sums = broadcast(values, 0, sparse_registers)
        for nonzero in range(load_scalar(points.indptr, row), load_scalar(points.indptr, row + 1)):
            line = load(
                values,
                load_scalar(panel.feature_lines, load_scalar(points.indices, nonzero)) * width,
                sparse_registers,
            )
            sums = accumulate_metric(metric, sums, load_scalar(points.values, nonzero), line)
        store(tile, i * width, sums)


@compile_inner(forceinline=True)
def _apply_function(function: int, degree: int, t: Vector) -> Vector:
    if function == EXPONENTIAL:
        return exp2(t)
    if function == IDENTITY:
        return t
    if function == POWER:
        power = t if degree else 0 * t + 1
        for _ in range(degree - 1):
            power = power * t
        return power
    return 1 - 2 / (exp2(minimum(t, 100)) + 1)


@compile_inner
def compute_tile(
    points: Points, rows: Array, first: int, row_count: int, panel: Panel, column_count: int
) -> None:
    """Fill `panel.tile` with the kernel between `row_count` ≤ TILE_ROWS rows and the panel's columns.

    Only the first `column_count` columns are valid.
    """
    tile = panel.tile
    width = get_panel_width(points)
    # Constant arguments specialise each inlined call into a branch-free loop.
    if points.metric == DIFFERENCE:
        _combine_rows(DIFFERENCE, STRIP, SPARSE_STRIP, points, rows, first, row_count, panel)
    elif points.metric == OVERLAP:
        _combine_rows(OVERLAP, STRIP, SPARSE_STRIP, points, rows, first, row_count, panel)
    elif 2 * column_count > width:
        _combine_rows(PRODUCT, STRIP, SPARSE_STRIP, points, rows, first, row_count, panel)
    else:  # a half-width panel, since late rounds have few uncached rows
        for i in range(row_count):
            store(tile, i * width, broadcast(tile, 0, STRIP))
        _combine_rows(PRODUCT, HALF_STRIP, HALF_SPARSE_STRIP, points, rows, first, row_count, panel)
    for column in range(0, column_count, count_lanes(tile, STRIP)):
        bias = load(panel.bias, column, STRIP)
        for i in range(row_count):
            shift = bias + load_scalar(points.bias, load_scalar(rows, first + i))
            t = load(tile, i * width + column, STRIP) * points.scale + shift
            store(tile, i * width + column, _apply_function(points.function, points.degree, t))
