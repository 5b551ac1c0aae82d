"""An SMO round on the GPU: a fixed sequence of launches for any batch size."""

from functools import partial

import cupy
import numpy as np

from gpusvm.backends.cuda.costs import count_multiprocessors
from gpusvm.backends.cuda.dispatch import bind_sums
from gpusvm.backends.cuda.launch import divide_up, get_kernel, pack_struct
from gpusvm.backends.cuda.programs import GATHERED_ROWS, TILE_THREADS, WARP
from gpusvm.backends.cuda.resources import Resources
from gpusvm.backends.cuda.selection import Selector, is_exchange_round
from gpusvm.backends.cuda.sums import Launch, SumOperands, bind_cached_sums
from gpusvm.backends.records import Accumulators, Cache, Round, Terms
from gpusvm.utils.arrays import to_device

VARIABLES_PER_THREAD = 4
"""In `solve_subproblem`."""
LINE_SEARCH_BLOCKS_PER_MULTIPROCESSOR = 16


class CudaRounds:
    """Binds each launch once, since its arguments are the same in every round."""

    def __init__(self, state: Round, resources: Resources) -> None:
        self.state = state  # the packed structs hold raw pointers into it
        self._resources = resources
        self._packed_state = pack_struct(state)
        self._selector = Selector(state)
        self._round_index = 0
        working_sets = state.working_sets
        cache = state.cache
        smo_threads = (working_sets.capacity // VARIABLES_PER_THREAD + WARP,)
        smo_kernel = get_kernel("solve_subproblem", state.blocks.dtype)
        self._fill_blocks = self._bind_blocks()
        self._solve_subproblems = partial(
            smo_kernel, (len(working_sets.problem),), smo_threads, (self._packed_state,)
        )
        deltas = self._bind_line_search() if working_sets.max_split_count > 1 else state.computed
        self._update_launches: list[Launch] = []
        if not cache.is_gram_matrix:
            operands = SumOperands(state.points, state.accumulators, state.points, deltas, cache)
            self._update_launches.append(bind_sums(operands, resources, has_fixed_rows=True))
        if cache.slot_count:
            self._update_launches.append(bind_cached_sums(state.accumulators, state.cached, cache))

    def select_working_sets(self, round_index: int) -> None:
        self._round_index = round_index
        self._selector.select_working_sets(round_index)

    def solve_subproblems(self) -> None:
        self._fill_blocks()
        self._solve_subproblems()

    def run_line_search(self) -> None:
        is_exchange = is_exchange_round(self._round_index)
        if not is_exchange:
            for launch in self._line_search_launches:
                launch()
        self._apply_step_lengths((*self._step_structs, int(is_exchange)))

    def update_gradient(self) -> None:
        for launch in self._update_launches:
            launch()

    def _bind_blocks(self) -> Launch:
        """Bind the launch that fills each working set's kernel block.

        It gathers from the Gram matrix if that is stored, and is otherwise a store-only kernel sum.
        """
        state = self.state
        working_set_rows = self._selector.selection.working_set_rows
        set_count = len(state.working_sets.problem)
        capacity = state.working_sets.capacity
        if state.cache.is_gram_matrix:
            grid = (set_count, capacity // GATHERED_ROWS)
            arguments = (self._packed_state, working_set_rows)
            return partial(
                get_kernel("gather_blocks", state.blocks.dtype), grid, (min(256, capacity),), arguments
            )
        indices = np.arange(set_count * capacity, dtype=np.int32)
        empty = cupy.empty(0, np.float64)
        slots, columns = to_device(cupy, np.stack([indices, indices % capacity]))
        offsets = to_device(cupy, np.arange(set_count + 1) * capacity)
        accumulators = Accumulators(
            working_set_rows, columns, empty, offsets, state.working_sets.first_set, capacity
        )
        terms = Terms(working_set_rows, slots, empty, offsets, state.working_sets.sizes, capacity)
        blocks = Cache(state.blocks, stride=capacity, slot_count=len(indices), is_gram_matrix=0)
        return bind_sums(
            SumOperands(state.points, accumulators, state.points, terms, blocks), self._resources
        )

    def _bind_line_search(self) -> Terms:
        """Bind the line search, and return its output: the scaled deltas, in one list per problem."""
        state = self.state
        working_sets = self.state.working_sets
        deltas = self.state.computed
        set_count = len(working_sets.problem)
        problem_count = len(working_sets.tolerance)
        # A split problem caches no rows, so the buffers of `state.cached` can be reused.
        merged = state.cached._replace(
            starts=to_device(cupy, working_sets.first_set.get()[:-1] * working_sets.capacity),
            counts=cupy.empty(problem_count, np.int64),
            max_length=working_sets.max_split_count * working_sets.capacity,
        )
        block_count = LINE_SEARCH_BLOCKS_PER_MULTIPROCESSOR * count_multiprocessors()
        grid = set_count, max(1, min(working_sets.max_split_count, block_count // set_count))
        build_qp = get_kernel("build_line_search_qp", state.points)
        packed_sets = pack_struct(working_sets)
        solve_threads = (divide_up(working_sets.max_split_count, WARP) * WARP,)
        self._line_search_launches = [
            partial(
                build_qp, grid, (TILE_THREADS,), (self._packed_state, self._resources.device_entry_count)
            ),
            partial(get_kernel("solve_line_search_qp"), (problem_count,), solve_threads, (packed_sets,)),
        ]
        self._apply_step_lengths = partial(get_kernel("apply_step_lengths"), (set_count,), (TILE_THREADS,))
        self._step_structs = (
            pack_struct(state.variables),
            packed_sets,
            pack_struct(deltas),
            pack_struct(merged),
        )
        return merged
