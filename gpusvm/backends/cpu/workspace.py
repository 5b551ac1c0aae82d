"""Per-thread working memory, so that compiled code never allocates."""

import numpy as np

from gpusvm.backends.cpu.selection import SCRATCH_SIZE
from gpusvm.backends.cpu.simd import REGISTER_BYTES
from gpusvm.backends.cpu.smo import Subproblem
from gpusvm.backends.cpu.sums import MAX_CHUNK_LENGTH, Scratch
from gpusvm.backends.cpu.tiles import SPARSE_STRIP, STRIP, TILE_ROWS, Panel
from gpusvm.backends.records import Points
from gpusvm.utils.arrays import Array


def allocate_aligned(count: int, dtype: np.dtype) -> Array:
    """Allocate an array aligned to a cache line, so that no vector load spans two lines."""
    buffer = np.empty(count * dtype.itemsize + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + count * dtype.itemsize].view(dtype)


def count_panel_columns(points: Points) -> int:
    """Return `tiles.get_panel_width(points)`, which only compiled code can call."""
    return (SPARSE_STRIP if len(points.indptr) else STRIP) * REGISTER_BYTES // points.bias.dtype.itemsize


class Workspace:
    def __init__(self) -> None:
        self.histogram = np.empty(SCRATCH_SIZE, np.int64)
        self.sums = np.empty(MAX_CHUNK_LENGTH)
        self._weight_vector = np.empty(0)
        self._scratch: dict[tuple, Scratch] = {}
        self._subproblems: dict[np.dtype, Subproblem] = {}

    def get_scratch(self, points: Points) -> Scratch:
        """Return scratch buffers large enough for panels of `points`."""
        dtype = points.bias.dtype
        is_sparse = len(points.indptr) > 0
        width = count_panel_columns(points)
        line_count = min(points.width, width * points.max_length) + 1
        key = dtype, is_sparse, points.width, points.leaf_count
        if key not in self._scratch or len(self._scratch[key].panel.features) < line_count:
            sizes = np.array([1, 1, TILE_ROWS, 6]) * width
            bias, weights, tile, six_row_sums, values = np.split(
                allocate_aligned(sizes.sum() + line_count * width, dtype), sizes.cumsum()
            )
            feature_lines = np.zeros(points.width * is_sparse, np.int32)
            features = np.zeros(line_count, np.int32)
            rows, term_rows, term_slots = (
                np.empty(size, np.int32) for size in (MAX_CHUNK_LENGTH, width, width)
            )
            panel = Panel(
                values, bias, feature_lines, features, tile, np.zeros(line_count * is_sparse, dtype)
            )
            is_near = np.empty(points.leaf_count, np.uint8)
            self._scratch[key] = Scratch(
                panel, rows, np.empty(MAX_CHUNK_LENGTH), term_rows, term_slots, weights, is_near, six_row_sums
            )
        return self._scratch[key]

    def get_weight_vector(self, points: Points) -> Array:
        if len(self._weight_vector) < points.width:
            self._weight_vector = np.zeros(points.width)
        return self._weight_vector

    def get_subproblem(self, dtype: np.dtype) -> Subproblem:
        if dtype not in self._subproblems:
            scan_arrays = allocate_aligned(8 * MAX_CHUNK_LENGTH, dtype).reshape(4, -1)
            self._subproblems[dtype] = Subproblem(*scan_arrays, *np.empty((3, MAX_CHUNK_LENGTH)))
        return self._subproblems[dtype]
