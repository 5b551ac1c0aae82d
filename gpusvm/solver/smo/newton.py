"""Newton steps for ill-conditioned problems: a large C, unscaled features or a vanishing margin.

They run in float64 on the host, on one problem at a time.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusvm.operators import KernelOperator
from gpusvm.operators.sums import SumJobs, compute_kernel_sums
from gpusvm.problems import Problems
from gpusvm.problems.optimality import KktState
from gpusvm.utils.arrays import FLOAT64, Floats, Integers, to_host

MAX_CANDIDATES = 3072
STEP_WORK, ENTRY_WORK, CALL_WORK = 800, 20, 4e6
"""In multiply-adds: an SMO step, a float64 kernel value apart from its features, and the set-up of a pass."""
PASS_WORK = 2e9
"""The limit of a pass, after which interrupts and the callback are handled and candidates are reselected."""
PIVOTS_PER_CANDIDATE = 10
MAX_PASSES = 64
RESOLUTION = 1e-14
"""The least reachable gap, per unit of the largest kernel value and of the largest |β|."""
UNREACHABLE_RATIO = 1e3
"""With a least reachable gap this many times the tolerance, further SMO steps cannot converge either."""
MIN_SQUARED_NORM = 1e-13
"""A ‖w‖² under this, per unit of the largest kernel value and of ‖β‖², cannot be told from zero."""


def estimate_newton_steps(operator: KernelOperator, problems: Problems, beta: Floats) -> Floats:
    """The cost of each problem's Newton steps, in SMO steps; infinite if it has too many free variables."""
    free_counts = _count_free_variables(problems, beta)
    counts = _count_candidates(free_counts, problems.sizes)
    pivot_work = counts * free_counts * (counts + 3 * free_counts)
    work = CALL_WORK + pivot_work + counts**2 * (ENTRY_WORK + operator.entry_cost / 4)
    return np.where(2 * free_counts <= MAX_CANDIDATES, work / STEP_WORK, np.inf)


def estimate_rank_excess(operator: KernelOperator, problems: Problems, beta: Floats) -> Floats:
    """Each problem's ratio of free variables to the most that its kernel's rank requires, and at least 1.

    SMO moves the surplus to its bounds along directions of zero curvature, which takes it very many steps.
    """
    kernel, feature_count = operator.kernel, operator.X.shape[1]
    if kernel.name not in ("linear", "poly"):
        return np.ones(len(problems))
    degree = 1 if kernel.name == "linear" else min(int(kernel.degree), MAX_CANDIDATES)
    max_free_count = min(math.comb(feature_count + degree, degree) + 1, MAX_CANDIDATES)
    return np.maximum(_count_free_variables(problems, beta) / max_free_count, 1.0)


def run_newton_passes(
    operator: KernelOperator,
    problem: Problems,
    beta: Floats,
    step_budget: float,
    should_stop: Callable[[KktState], bool],
) -> tuple[Floats, bool]:
    """A better β for one problem: the optimum, if the work of `step_budget` SMO steps can reach it.

    Also returns whether the tolerance is unreachable: far under the rounding error, or relative to a margin
    that has vanished.
    """
    from gpusvm.solver.smo.active_set_qp import solve_active_set_qp  # a GPU fit has no other need of Numba

    beta = beta.copy()
    remaining_work = step_budget * STEP_WORK
    groups = np.zeros(len(beta), np.int64) if problem.groups is None else problem.groups.astype(np.int64)
    for _ in range(MAX_PASSES):
        state = KktState(problem, beta, _compute_gradient(operator, problem, beta))
        gap, tolerance = state.gap[0], state.get_tolerance()[0]
        if gap <= tolerance / 2 or remaining_work <= 0 or should_stop(state):
            break
        candidates, free_count = _select_candidates(state)
        rows = problem.rows[candidates]
        K = to_host(operator.compute_block(rows, rows))
        kernel_scale = abs(K.diagonal()).max()
        if problem.relative and beta @ state.gradient <= MIN_SQUARED_NORM * kernel_scale * (beta @ beta):
            return beta, True
        candidate_beta = beta[candidates]
        min_gap = RESOLUTION * kernel_scale * abs(candidate_beta).max()
        if gap <= 2 * min_gap:
            return beta, min_gap > UNREACHABLE_RATIO * tolerance
        # A tolerance that is relative to the margin is known only as that converges.
        target_gap = max(tolerance / 4, min_gap, gap * 1e-4 * problem.relative)
        pivot_work = (free_count + 16) * (len(candidates) + 3 * free_count)
        pivot_count = solve_active_set_qp(
            K,
            state.gradient[candidates],
            candidate_beta,
            problem.lower[candidates],
            problem.upper[candidates],
            groups[candidates],
            target_gap,
            min(PIVOTS_PER_CANDIDATE * len(candidates), int(PASS_WORK / pivot_work) + 1),
        )
        if pivot_count <= 0:
            break
        beta[candidates] = candidate_beta
        remaining_work -= CALL_WORK + pivot_count * pivot_work + free_count**3 / 6
    return beta, False


def _compute_gradient(operator: KernelOperator, problem: Problems, beta: Floats) -> Floats:
    support = np.flatnonzero(beta)
    jobs = SumJobs(problem.rows, problem, problem.rows[support], beta[support], problem.restrict_to(support))
    points, gram_matrix = operator.build_records(FLOAT64)
    return problem.linear + compute_kernel_sums(operator.backend, points, points, jobs, gram_matrix)


def _select_candidates(state: KktState) -> tuple[Integers, int]:
    """The free variables, the worst violators and those nearest the threshold; and how many are free."""
    excess = state.gradient - state.expand_to_variables(state.compute_multipliers())
    is_free = state.is_in_up_set & state.is_in_low_set
    slack = np.where(is_free, -np.inf, np.where(state.is_in_up_set, excess, -excess))
    free_count = int(np.count_nonzero(is_free))
    entering_count = min(int(np.count_nonzero(slack < 0)), free_count + 256) // 2
    count = min(int(_count_candidates(free_count + entering_count, len(slack))), MAX_CANDIDATES)
    # The worst violators tend to pull in one direction, and can move only against rows near the boundary.
    near_count = max(count - free_count, 0) // 2
    slack[np.argpartition(abs(slack), near_count)[:near_count]] = -np.finfo(float).max
    return np.argpartition(slack, count - 1)[:count], free_count


def _count_free_variables(problems: Problems, beta: Floats) -> Floats:
    return problems.sum_values((problems.lower < beta) & (beta < problems.upper))


def _count_candidates(free_counts: Any, sizes: Any) -> Any:
    return np.minimum(2 * free_counts + 128, sizes)
