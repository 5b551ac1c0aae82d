"""The launches that select working sets; see `kernels_cuda/select.cu`."""

from typing import NamedTuple

import cupy
import numpy as np

from gpusvm.backends.constants import BIN_COUNT, CATEGORY_COUNT, EXCHANGE_PERIOD
from gpusvm.backends.cuda.costs import count_multiprocessors
from gpusvm.backends.cuda.launch import divide_up, get_kernel, pack_struct
from gpusvm.backends.cuda.programs import SELECTION_THREADS, WARP
from gpusvm.backends.records import EXTREMA_COLUMNS, Round
from gpusvm.utils.arrays import Array

VARIABLES_PER_THREAD = 2
MAX_SINGLE_BLOCK_VARIABLES = 3072
"""Up to this many variables per working set, one block is faster than several with an extra launch."""


class Selection(NamedTuple):
    extrema: Array
    """blocks × EXTREMA_COLUMNS."""
    histograms: Array
    """Per working set, summed over its blocks. Empty, like the next two fields, if each has one block."""
    cumulative_counts: Array
    """Per block: the cumulative sum of its histogram within each category."""
    candidate_counts: Array
    """Per block."""
    working_set_rows: Array
    """The row of each variable of each working set. The padding holds arbitrary valid rows."""
    blocks_per_set: int
    variable_count: int


class Selector:
    def __init__(self, state: Round) -> None:
        working_sets = state.working_sets
        set_count = len(working_sets.problem)
        variables_per_set = divide_up(state.accumulators.max_length, working_sets.max_split_count)
        blocks_per_set = 1
        if variables_per_set > MAX_SINGLE_BLOCK_VARIABLES:
            max_blocks_per_set = max(1, 2 * count_multiprocessors() // set_count)
            blocks_per_set = min(
                divide_up(variables_per_set, VARIABLES_PER_THREAD * SELECTION_THREADS), max_blocks_per_set
            )
        self._is_split = working_sets.max_split_count > 1
        block_count = set_count * blocks_per_set
        is_multi_block = blocks_per_set > 1 or self._is_split
        self.selection = Selection(
            extrema=cupy.empty(block_count * EXTREMA_COLUMNS, np.float64),
            histograms=cupy.empty(is_multi_block * set_count * CATEGORY_COUNT * BIN_COUNT, np.int32),
            cumulative_counts=cupy.empty(is_multi_block * block_count * CATEGORY_COUNT * BIN_COUNT, np.int32),
            candidate_counts=cupy.empty(is_multi_block * block_count, np.int32),
            working_set_rows=cupy.zeros(set_count * working_sets.capacity, np.int32),
            blocks_per_set=blocks_per_set,
            variable_count=len(state.variables.row),
        )
        thread_count = min(
            SELECTION_THREADS, divide_up(variables_per_set, VARIABLES_PER_THREAD * WARP) * WARP
        )
        self._launch_shape = (block_count,), (thread_count,)
        self._structs = tuple(map(pack_struct, (state.variables, working_sets, self.selection)))
        self._reduce_extrema = get_kernel("reduce_gradient_extrema")
        self._bin_variables = get_kernel("bin_variables")
        self._select_working_set = get_kernel("select_working_set")

    def select_working_sets(self, round_index: int) -> None:
        self._reduce_extrema(*self._launch_shape, self._structs)
        self._bin_variables(*self._launch_shape, (*self._structs, round_index))
        if self.selection.blocks_per_set > 1 or (self._is_split and is_exchange_round(round_index)):
            self._select_working_set(*self._launch_shape, (*self._structs, round_index))


def is_exchange_round(round_index: int) -> bool:
    return round_index % EXCHANGE_PERIOD == 1
