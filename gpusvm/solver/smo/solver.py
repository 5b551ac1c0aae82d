"""Solving a batch by SMO: in sub-batches that fit memory, in the precision needed, to a float64 gap."""

from collections.abc import Iterator

import numpy as np

from gpusvm.operators import KernelOperator
from gpusvm.operators.sums import SumJobs, compute_kernel_sums
from gpusvm.problems import Problems, Solution
from gpusvm.problems.batch import concatenate_solutions
from gpusvm.problems.bounds import snap_to_bounds
from gpusvm.problems.optimality import KktState
from gpusvm.solver.progress import INNER_TOLERANCE_FACTOR, Progress, ProgressCallback
from gpusvm.solver.smo.decomposition import DecompositionLoop
from gpusvm.solver.smo.newton import estimate_newton_steps, estimate_rank_excess, run_newton_passes
from gpusvm.solver.smo.source import SUPPORT_FRACTION, create_source_selector
from gpusvm.solver.smo.working_set_size import EASY_STEPS, get_easy_capacity, get_initial_capacity
from gpusvm.utils.arrays import FLOAT32, Booleans, Floats, Integers

MAX_ATTEMPTS = 4
"""Of SMO followed by a float64 check, in each precision."""
REMAINING_STEP_RATIO = 3
"""A slow problem is expected to need this many times the steps that it has taken."""
VARIABLE_BYTES = 128


class SmoSolver:
    """A `Solver` by working-set decomposition.

    `cache_size` is in MB. `max_steps` limits the SMO steps of each problem; None means a default limit, so
    that every solve ends.
    """

    def __init__(
        self,
        operator: KernelOperator,
        *,
        cache_size: float | None = None,
        shrinking: bool = True,
        max_steps: int | None = None,
        progress_callback: ProgressCallback | None = None,
    ) -> None:
        self.operator = operator
        self.progress = Progress(max_steps, progress_callback)
        self._shrinking = shrinking
        self._selector = create_source_selector(operator, cache_size)
        self._needs_float64 = False

    def solve_problems(self, problems: Problems) -> Solution:
        self._source = self._selector.select_source(problems, self._needs_float64)
        self.progress.begin_batch(len(problems))
        centring = self.operator.centring
        centred = centring.centre_problems(problems) if centring else problems
        solution = snap_to_bounds(centred, concatenate_solutions(list(self._solve_sub_batches(centred))))
        return centring.restore_solution(problems, solution) if centring else solution

    def refine_starts(self, problems: Problems, expected_steps: Floats) -> tuple[Floats, Booleans]:
        """By Newton steps. The solver then stays in float64, since rounding would soon undo the gain."""
        centring = self.operator.centring
        centred = centring.centre_problems(problems) if centring else problems
        return self._take_newton_steps(centred, problems.start, expected_steps)[:2]

    def compute_sums(self, jobs: SumJobs) -> Floats:
        operator = self.operator
        points, _ = operator.build_records(self._source.dtype)
        sums = compute_kernel_sums(operator.backend, points, points, jobs, self._source.cache.gram_matrix)
        return sums + operator.centring.compute_sum_corrections(jobs) if operator.centring else sums

    def _solve_sub_batches(self, problems: Problems) -> Iterator[Solution]:
        """After an easy sub-batch the working sets start small, so several fit the memory of one."""
        is_cold_start = not problems.start.any()  # from a warm start, few steps prove nothing
        ends, easy_factor = self._plan_sub_batches(problems.sizes)
        if len(ends) == 1:
            yield self._solve_sub_batch(problems, is_cold_start)
            return
        may_be_easy = is_cold_start
        first = index = 0
        while first < len(problems):
            end = ends[min(index, len(ends) - 1)]
            solution = self._solve_sub_batch(problems.slice_problems(first, end), may_be_easy)
            yield solution
            may_be_easy = is_cold_start and int(solution.steps.sum()) < EASY_STEPS * len(solution.beta)
            first = end
            index += easy_factor if may_be_easy else 1

    def _plan_sub_batches(self, sizes: Integers) -> tuple[list[int], int]:
        """The end of each sub-batch, and how many of them fit together if they are easy."""
        if len(sizes) == 1:
            return [1], 1
        traits = self.operator.backend.traits
        fractions = self._estimate_memory_fractions(sizes, get_initial_capacity(traits, int(sizes.max())))
        if (total := fractions.sum()) <= 1:
            return [len(sizes)], 1
        sub_batch_indices = np.cumsum(fractions) // (total / np.ceil(total) * (1 + 1e-9))
        easy_total = self._estimate_memory_fractions(sizes, get_easy_capacity(traits, sizes)).sum()
        return [*np.flatnonzero(np.diff(sub_batch_indices)) + 1, len(sizes)], max(1, int(total / easy_total))

    def _estimate_memory_fractions(self, sizes: Integers, capacity: int) -> Floats:
        """The fraction of a sub-batch that each problem takes, by its block and variables or cached rows."""
        itemsize = self._source.dtype.itemsize
        available_bytes = self.operator.backend.traits.sub_batch_bytes
        fractions = (capacity**2 * itemsize + VARIABLE_BYTES * sizes) / available_bytes
        if cache_limit := self._source.cache.limit:
            cached_entries = SUPPORT_FRACTION * sizes * sizes.max()
            return np.maximum(
                fractions, cached_entries / min(cache_limit / 2, 4 * available_bytes / itemsize)
            )
        return fractions

    def _solve_sub_batch(self, problems: Problems, may_be_easy: bool) -> Solution:
        """Repeat SMO until convergence, with Newton steps for slow problems and float64 for stalled ones."""
        progress = self.progress
        progress.begin_sub_batch(problems.sizes)
        state, converged = self._run_smo(problems, may_be_easy, problems.start)
        while not converged.all():
            is_slow = progress.find_paused() & ~converged
            steps = progress.steps * is_slow * estimate_rank_excess(self.operator, problems, state.beta)
            beta, is_refined, is_unreachable = self._take_newton_steps(problems, state.beta, steps)
            progress.resume_paused()
            progress.abandon_problems(is_unreachable)
            if progress.get_remaining_steps()[~converged & ~is_slow].any():  # stalled by rounding error
                self._needs_float64 = True
            is_promoted = (
                self._needs_float64 and not self.operator.is_stored and self._source.dtype == FLOAT32
            )
            if not (is_promoted or is_slow.any()):
                break
            if is_promoted:
                self._source = self._selector.select_source(problems, self._needs_float64)
            gradient = None if is_promoted or is_refined.any() else state.gradient
            state, converged = self._run_smo(problems, may_be_easy, beta, gradient)
        progress.end_sub_batch()
        multipliers = state.compute_multipliers()
        return Solution(
            beta=state.beta,
            gradient=state.gradient,
            multipliers=multipliers,
            quadratic=problems.sum_values(state.beta * (state.gradient - problems.linear)),
            kkt_gap=state.gap,
            duality_gap=state.compute_duality_gap(multipliers),
            converged=converged,
            steps=progress.steps.astype(np.int64),
        )

    def _run_smo(
        self, problems: Problems, may_be_easy: bool, beta: Floats, gradient: Floats | None = None
    ) -> tuple[KktState, Booleans]:
        """Alternate SMO with the float64 check. Each run's deltas are smaller, and so add less error."""
        source, progress = self._source, self.progress
        loop = DecompositionLoop(
            self.operator.backend, source, problems, progress, self._shrinking, may_be_easy
        )
        verifier = self._selector.create_verifier(problems, source)
        inner_tolerance = INNER_TOLERANCE_FACTOR * problems.tolerance
        for _ in range(MAX_ATTEMPTS):
            beta, gradient = loop.run_rounds(beta, gradient, inner_tolerance)
            state = KktState(problems, beta, gradient)
            error_estimate = verifier.verify_gradient(state, source.dtype) if verifier else 0.0
            tolerance = state.get_tolerance()
            converged = state.gap + error_estimate <= tolerance
            can_improve = ~converged & (error_estimate < tolerance)
            if not progress.get_remaining_steps()[can_improve].any():
                break
            inner_tolerance = inner_tolerance * np.where(converged, 1, 0.75)
        return state, converged

    def _take_newton_steps(
        self, problems: Problems, beta: Floats, steps: Floats
    ) -> tuple[Floats, Booleans, Booleans]:
        """The new β, the problems for which it was worth the cost, and those that cannot converge."""
        expected_steps = REMAINING_STEP_RATIO * steps
        is_refined = estimate_newton_steps(self.operator, problems, beta) < expected_steps
        is_unreachable = np.zeros(len(problems), bool)
        beta = beta.copy()

        def should_stop(state: KktState) -> bool:
            self.progress.report_progress(state.gap, state.get_tolerance())
            return self.progress.is_stopped

        for index in np.flatnonzero(is_refined).tolist():
            variables = problems.get_slice(index)
            problem = problems.slice_problems(index, index + 1)
            beta[variables], is_unreachable[index] = run_newton_passes(
                self.operator, problem, beta[variables], 4 * expected_steps[index], should_stop
            )
            self._needs_float64 = True
        return beta, is_refined, is_unreachable
