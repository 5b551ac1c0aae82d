"""An SMO round on the CPU, parallel over working sets and over the panels and chunks within each."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpusvm.backends.cpu import blocks, line_search, selection, smo
from gpusvm.backends.cpu.costs import GATHER_COST, MIRROR_COST, SCALAR_COST, estimate_entry_cost
from gpusvm.backends.records import Round
from gpusvm.utils.arrays import Integers

if TYPE_CHECKING:
    from gpusvm.backends.cpu.backend import CpuBackend


class CpuRounds:
    def __init__(self, backend: "CpuBackend", state: Round) -> None:
        self._backend = backend
        self.state = state
        self._entry_cost = SCALAR_COST if state.cache.is_gram_matrix else estimate_entry_cost(state.points)

    @cached_property
    def _chunks(self) -> Integers:
        return self._backend.split_into_chunks(self.state.accumulators, self.state.points)

    def select_working_sets(self, round_index: int) -> None:
        variables = self.state.variables
        working_sets = self.state.working_sets
        run_parallel = self._backend.run_parallel
        work = len(variables.row) * SCALAR_COST
        set_count = len(working_sets.problem)
        run_parallel(
            work / 2,
            lambda counters, _: selection.reduce_gradient_extrema(variables, working_sets, counters),
            set_count,
        )
        run_parallel(
            work,
            lambda counters, _: selection.bin_variables(variables, working_sets, round_index, counters),
            set_count,
        )
        run_parallel(
            2 * work,
            lambda counters, workspace: selection.select_working_set(
                variables.working_set_age, working_sets, round_index, counters, workspace.histogram
            ),
            set_count,
        )

    def solve_subproblems(self) -> None:
        points, cache, variables, working_sets, kernel_blocks, computed, cached, _ = self.state
        entry_count = float(working_sets.sizes @ working_sets.sizes)
        is_symmetric = self._entry_cost >= MIRROR_COST
        uncached_counts = working_sets.sizes
        if cache.is_gram_matrix or (cache.slot_count and self._entry_cost >= GATHER_COST):
            uncached_counts = np.empty_like(working_sets.sizes)
            blocks.partition_by_cached(variables.slot, working_sets, uncached_counts)
        fill_arguments = points, cache, variables, working_sets, uncached_counts, kernel_blocks, is_symmetric
        self._backend.run_parallel(
            entry_count * self._entry_cost,
            lambda counters, workspace: blocks.fill_blocks(
                *fill_arguments, counters, workspace.get_scratch(points)
            ),
        )
        solve_arguments = variables, working_sets, kernel_blocks, computed, cached, cache.slot_count
        self._backend.run_parallel(
            entry_count * SCALAR_COST,
            lambda counters, workspace: smo.solve_subproblem(
                *solve_arguments, counters, workspace.get_subproblem(kernel_blocks.dtype)
            ),
            len(working_sets.sizes),
        )

    def run_line_search(self) -> None:
        points, cache, variables, working_sets, _, deltas, *_ = self.state
        self._backend.run_parallel(
            deltas.counts.sum() ** 2 * self._entry_cost / 2,
            lambda counters, workspace: line_search.build_line_search_qp(
                points,
                cache,
                variables,
                working_sets,
                deltas,
                counters,
                workspace.get_scratch(points),
                workspace.sums,
            ),
        )
        line_search.apply_step_lengths(variables, working_sets, deltas)

    def update_gradient(self) -> None:
        points, cache, *_, computed, cached, accumulators = self.state
        if computed.counts.any():
            self._backend.accumulate_computed_rows(
                points, accumulators, points, computed, cache, self._chunks
            )
        if cached.counts.any():
            self._backend.accumulate_cached_rows(accumulators, cached, cache, self._chunks)
