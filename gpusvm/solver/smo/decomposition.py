"""The outer loop of SMO: rounds and shrinking take a sub-batch from a feasible point to its tolerance."""

from enum import Enum, auto

import numpy as np

from gpusvm.backends.protocol import Backend, Rounds
from gpusvm.backends.records import (
    CANDIDATE_COUNT,
    GAP,
    OVERLAPPED_STEPS,
    STATUS_COLUMNS,
    STEP_BUDGET,
    STEPS,
    TOLERANCE,
    USED_SLOTS,
    Cache,
    Round,
    Variables,
)
from gpusvm.problems import Problems
from gpusvm.problems.optimality import KktState
from gpusvm.solver.progress import INNER_TOLERANCE_FACTOR, Progress
from gpusvm.solver.smo.active_set import ActiveSet, accumulate_deltas
from gpusvm.solver.smo.round_layout import build_round
from gpusvm.solver.smo.source import Source
from gpusvm.solver.smo.working_set_size import WorkingSetSizer
from gpusvm.utils.arrays import Array, Floats, Integers, to_device, to_host
from gpusvm.utils.segments import Segments

SHRINK_FRACTION = 0.6
"""Shrink once the candidates are under this fraction of the active variables."""
GRAM_DECISION_FRACTION = 0.3
"""Decide whether to precompute the Gram matrix once the cached rows have cost this fraction of it."""
GRAM_ACTIVE_FRACTION, GRAM_SUPPORT_FRACTION = 0.85, 0.55
"""Either fraction of active or nonzero variables, at that time, predicts a need for over half the rows."""
MAX_IDLE_CHECKS = 16
"""After this many convergence checks with no SMO step, the problems are stuck below their step limit."""


class _Action(Enum):
    """What a convergence check can call for, other than more rounds with the same layout."""

    FINISH = auto()
    SHRINK = auto()
    PRECOMPUTE_GRAM = auto()
    REBUILD_ROUND = auto()


class DecompositionLoop:
    def __init__(
        self,
        backend: Backend,
        source: Source,
        problems: Problems,
        progress: Progress,
        shrinking: bool,
        may_be_easy: bool,
    ) -> None:
        self._backend = backend
        self._source = source
        self._problems = problems
        self._progress = progress
        self._shrinking = shrinking
        self._sizer = WorkingSetSizer(
            backend.traits, problems.sizes, source.partition is not None, may_be_easy
        )
        self._blocks = backend.xp.empty(0, source.dtype)
        self._block_entries = 0
        """The kernel entries computed so far for the blocks of working sets."""
        self._max_used_slots = 0
        self._is_gram_decided = False

    def run_rounds(self, beta: Floats, gradient: Floats | None, tolerance: Floats) -> tuple[Floats, Floats]:
        """Optimise from `beta`, and return the new β and gradient. A `gradient` of None is computed."""
        xp = self._backend.xp
        active, order = self._upload_variables(beta, self._problems.linear if gradient is None else gradient)
        variables = active.variables
        if gradient is None and beta.any():
            support = xp.flatnonzero(variables.beta != 0)
            self._accumulate_deltas(active, support, variables.beta[support], xp.arange(len(beta)))
        self._solve_active_set(active, tolerance)
        if order is not None:
            variables.beta[order] = variables.beta.copy()
            variables.gradient[order] = variables.gradient.copy()
        return to_host(variables.beta), to_host(variables.gradient)

    def _upload_variables(self, beta: Floats, gradient: Floats) -> tuple[ActiveSet, Array | None]:
        """The active set of all variables, and their permutation if each problem is sorted by leaf."""
        xp, problems = self._backend.xp, self._problems
        problem_indices = np.arange(len(problems))
        row = to_device(xp, np.array(problems.rows, np.int32))
        if problems.groups is None:
            group = xp.zeros(len(beta), np.uint8)
        else:
            group = to_device(xp, problems.groups.astype(np.uint8))
        float_arrays = [
            to_device(xp, np.asarray(array, np.float64), copy=True)
            for array in (beta, gradient, problems.lower, problems.upper)
        ]
        order = None
        if (partition := self._source.partition) is not None:
            row = partition.sorted_index[row]
            order = xp.argsort(
                to_device(xp, problems.repeat_values(problem_indices << 32)) + row, kind="stable"
            )
            row, group, *float_arrays = (array[order] for array in (row, group, *float_arrays))
        # `_reset_cache` sets the columns and slots of the variables, and the last three fields.
        variables = Variables(row, row, row, group, xp.zeros(len(beta), np.uint8), *float_arrays)
        segments = Segments(problems.offsets.astype(np.int64))
        active = ActiveSet(variables, segments, problem_indices, problems.sizes, stride=0, generation=0)
        self._reset_cache(active)
        return active, order

    def _solve_active_set(self, active: ActiveSet, tolerance: Floats) -> None:
        """Bring each problem to its tolerance, recursing on the candidates whenever shrinking is due."""
        xp, cache = self._backend.xp, self._source.cache
        while (candidates := self._run_until_shrinking(active, tolerance)) is not None:
            is_candidate, candidate_counts = candidates
            self._is_gram_decided = True
            kept = xp.flatnonzero(is_candidate)
            shrunk = active.select_variables(kept, candidate_counts)
            if cache.is_over_half_full(active.stride, int(shrunk.used_slots.max())):
                self._reset_cache(shrunk)
            self._solve_active_set(shrunk, tolerance[candidate_counts > 0])
            if active.generation != cache.generation:
                self._reset_cache(active)
            self._unshrink_variables(active, shrunk, kept, xp.flatnonzero(~is_candidate))

    def _unshrink_variables(self, active: ActiveSet, shrunk: ActiveSet, kept: Array, dropped: Array) -> None:
        """Copy `shrunk` back to the variables `kept`, and update the gradients of those `dropped`."""
        variables = active.variables
        deltas = shrunk.variables.beta - variables.beta[kept]
        changed = self._backend.xp.flatnonzero(deltas != 0)
        self._accumulate_deltas(active, kept[changed], deltas[changed], dropped)
        variables.beta[kept] = shrunk.variables.beta
        variables.gradient[kept] = shrunk.variables.gradient
        variables.working_set_age[kept] = shrunk.variables.working_set_age

    def _run_until_shrinking(self, active: ActiveSet, tolerance: Floats) -> tuple[Array, Integers] | None:
        """Return the mask of candidates and each problem's count of them, or None if all have finished."""
        while True:
            capacity, splits = self._sizer.plan_working_sets(active.segments.sizes)
            state = self._build_round(active, capacity, splits, tolerance)
            action, status = self._repeat_round(active, state, splits)
            totals = splits.sum_values(status)
            self._progress.steps[active.problem_indices] += totals[:, STEPS]
            self._progress.overlapped_steps[active.problem_indices] += totals[:, OVERLAPPED_STEPS]
            if action is _Action.FINISH:
                return None
            if action is _Action.SHRINK:
                return state.working_sets.is_candidate, totals[:, CANDIDATE_COUNT].astype(np.int64)
            if action is _Action.PRECOMPUTE_GRAM:
                del state  # which references the memory of the cached rows
                self._source.cache.precompute_gram(self._source.points)
                self._reset_cache(active)

    def _repeat_round(self, active: ActiveSet, state: Round, splits: Segments) -> tuple[_Action, Floats]:
        """Alternate convergence checks with rounds. Return the action due and the working sets' status."""
        progress = self._progress
        rounds = self._backend.bind_rounds(state)
        first_round = progress.rounds
        idle_checks = previous_steps = 0
        rounds.select_working_sets(first_round)
        while True:
            status = to_host(state.working_sets.status).reshape(-1, STATUS_COLUMNS)
            problem_status = status[splits.offsets[:-1]]
            active.used_slots = problem_status[:, USED_SLOTS].astype(np.int64)
            is_running = problem_status[:, STEP_BUDGET] > 0
            running = problem_status[is_running]
            progress.report_progress(running[:, GAP], running[:, TOLERANCE] / INNER_TOLERANCE_FACTOR)
            if (action := self._choose_action(active, state.cache, status, len(running))) is not None:
                return action, status

            steps = status[:, STEPS].sum()
            idle_checks = idle_checks + 1 if steps == previous_steps else 0
            previous_steps = steps
            if idle_checks > MAX_IDLE_CHECKS:
                progress.abandon_problems(active.problem_indices[is_running])
                return _Action.REBUILD_ROUND, status
            if self._sizer.update_plan(active.segments.sizes, splits, status, progress.rounds - first_round):
                return _Action.REBUILD_ROUND, status
            self._run_until_check(rounds, state, len(running))

    def _run_until_check(self, rounds: Rounds, state: Round, running_count: int) -> None:
        """Run the rounds between two convergence checks."""
        for _ in range(self._backend.traits.rounds_per_check):
            rounds.solve_subproblems()
            if state.working_sets.max_split_count > 1:
                rounds.run_line_search()
            rounds.update_gradient()
            self._progress.rounds += 1
            self._block_entries += running_count * state.working_sets.capacity**2
            rounds.select_working_sets(self._progress.rounds)

    def _choose_action(
        self, active: ActiveSet, cache: Cache, status: Floats, running_count: int
    ) -> _Action | None:
        # Evaluated first, since it records its decision even if another action takes precedence.
        should_precompute = self._should_precompute_gram(active)
        if self._progress.is_stopped or not running_count:
            return _Action.FINISH
        if self._should_shrink(active, status):
            return _Action.SHRINK
        if should_precompute:
            return _Action.PRECOMPUTE_GRAM
        if self._reserve_cache(active).slot_count != cache.slot_count:
            return _Action.REBUILD_ROUND
        return None

    def _should_shrink(self, active: ActiveSet, status: Floats) -> bool:
        return bool(
            self._shrinking
            and active.variable_count > self._backend.traits.min_shrink_size
            and status[:, CANDIDATE_COUNT].sum() < SHRINK_FRACTION * active.variable_count
        )

    def _should_precompute_gram(self, active: ActiveSet) -> bool:
        """Whether the Gram matrix is likely to cost less than continuing without it."""
        points, cache = self._source.points, self._source.cache
        if not cache.can_store_gram(points):
            return False
        gram_cost = len(points.bias) ** 2 / self._backend.traits.gram_speedup
        if not cache.limit:  # no rows are cached, so each round recomputes its blocks
            return self._block_entries >= gram_cost
        if self._is_gram_decided:
            return False
        if active.used_slots @ active.segments.sizes < GRAM_DECISION_FRACTION * gram_cost:
            return False
        self._is_gram_decided = True  # the active variables only become fewer
        # The variables match `_problems`: none has been shrunk, and a cached source is never sorted by leaf.
        state = KktState(self._problems, to_host(active.variables.beta), to_host(active.variables.gradient))
        return bool(
            state.find_active_variables().mean() >= GRAM_ACTIVE_FRACTION
            or (state.beta != 0).mean() >= GRAM_SUPPORT_FRACTION
        )

    def _build_round(self, active: ActiveSet, capacity: int, splits: Segments, tolerance: Floats) -> Round:
        block_entries = int(splits.offsets[-1]) * capacity**2
        if len(self._blocks) < block_entries:
            self._blocks = self._backend.xp.empty(block_entries, self._source.dtype)
        return build_round(
            self._backend,
            self._source,
            self._problems,
            active,
            cache=self._reserve_cache(active),
            blocks=self._blocks,
            capacity=capacity,
            splits=splits,
            tolerance=tolerance,
            step_limit=self._progress.get_remaining_steps()[active.problem_indices],
        )

    def _accumulate_deltas(self, active: ActiveSet, changed: Array, deltas: Array, stale: Array) -> None:
        cache = self._reserve_cache(active)
        accumulate_deltas(self._backend, self._source.points, cache, active, changed, deltas, stale)

    def _reserve_cache(self, active: ActiveSet) -> Cache:
        """The cache, with slots for the rows that may be computed before the next convergence check."""
        new_rows = min(self._sizer.capacity * self._backend.traits.rounds_per_check, active.max_size)
        self._max_used_slots = used_slots = max(self._max_used_slots, int(active.used_slots.max()))
        return self._source.cache.reserve_slots(active.stride, used_slots + new_rows, used_slots)

    def _reset_cache(self, active: ActiveSet) -> None:
        """Discard the cached rows, and index the cache by the variables of `active`."""
        xp, cache = self._backend.xp, self._source.cache
        if cache.gram_matrix is not None:
            column = slot = active.variables.row
        else:
            column = xp.arange(active.variable_count, dtype=np.int32)
            slot = xp.full(active.variable_count, -1, np.int32)
            cache.generation += 1
            self._max_used_slots = 0
        active.variables = active.variables._replace(column=column, slot=slot)
        active.used_slots = np.zeros(len(active.segments), np.int64)
        active.stride = active.variable_count
        active.generation = cache.generation
