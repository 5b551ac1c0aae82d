"""The duals of ε-SVR and ν-SVR. Each sample has two adjacent variables, α and −α*."""

from dataclasses import replace

import numpy as np

from gpusvm.formulations.base import DualResults, Formulation, is_infinite, split_signed_bounds
from gpusvm.formulations.recovery import (
    MAX_ROUNDING_ERROR,
    MAX_USABLE_GAP,
    SolveContext,
    SolveSteps,
    compute_intercepts,
    estimate_rounding_error,
    replace_intercepts,
    scale_solution,
    solve_with_reduced_bounds,
)
from gpusvm.formulations.training_sets import Parameter, TrainingSets, allocate_greedily
from gpusvm.problems import Problems, Solution
from gpusvm.problems.optimality import KktState
from gpusvm.utils.arrays import Booleans, Floats

HARD_TUBE_BOUND = 1e10
"""Relative to the range of the targets. Float64 cannot resolve a fit with such large coefficients."""
MIN_TARGET_RANGE = 0.1
"""For targets with a smaller range, the tolerance shrinks in proportion."""


def formulate_epsilon_svr(
    sets: TrainingSets, C: Parameter, epsilon: Parameter, tol: Parameter
) -> Formulation:
    """0 ≤ α, α* ≤ C·weight, with Σ(α − α*) = 0."""
    if is_infinite(C):
        return formulate_hard_tube(sets, epsilon, tol)
    alpha_bounds = sets.weights * sets.repeat_values(C)
    return _TubeFormulation(sets, _build_tube_problems(sets, alpha_bounds, epsilon, tol))


def formulate_hard_tube(sets: TrainingSets, epsilon: Parameter, tol: Parameter) -> Formulation:
    """ε-SVR with C = ∞, under finite bounds that only an infeasible problem reaches."""
    alpha_bounds = sets.repeat_values(HARD_TUBE_BOUND * _compute_target_ranges(sets))
    return _HardTubeFormulation(sets, _build_tube_problems(sets, alpha_bounds, epsilon, tol))


def formulate_nu_svr(sets: TrainingSets, C: Parameter, nu: Parameter, tol: Parameter) -> Formulation:
    """ε-SVR with ε = 0, and with α and α* each summing to C·ν/2 of the total weight."""
    alpha_bounds = sets.weights * sets.repeat_values(C)
    problems = _build_tube_problems(sets, alpha_bounds, 0.0, tol)
    alpha = allocate_greedily(sets, alpha_bounds, nu * sets.sum_values(alpha_bounds) / 2)
    problems = replace(problems, start=_interleave_arrays(alpha, -alpha), groups=problems.lower < 0)
    return _NuTubeFormulation(sets, problems)


class _TubeFormulation(Formulation):
    """Adds the targets' offset back to the intercept."""

    def request_solution(self, context: SolveContext) -> SolveSteps:
        solution = yield self.problems
        if solution.converged.all():
            return solution
        if self.is_hard:  # `read` detects infeasibility from the magnitude of β
            return self._shrink_solution(solution, context, context.find_interrupted(solution.steps))
        solution = yield from solve_with_reduced_bounds(self.problems, solution, context)
        return self._shrink_solution(solution, context, ~solution.converged)

    def _shrink_solution(self, solution: Solution, context: SolveContext, is_eligible: Booleans) -> Solution:
        """Replace each model that is worse than a constant by its least-squares multiple and intercept."""
        sets, problems = self.sets, self.problems
        weights = sets.weights / sets.repeat_values(sets.sum_values(sets.weights))

        def compute_mean(values: Floats) -> Floats:
            return sets.sum_values(weights * values)

        targets = sets.targets - sets.repeat_values(_compute_target_offsets(sets))
        values = (solution.gradient - problems.linear)[::2]
        centred_targets = targets - sets.repeat_values(compute_mean(targets))
        centred_values = values - sets.repeat_values(compute_mean(values))
        residuals = targets - values - sets.repeat_values(compute_intercepts(problems, solution))
        variances = compute_mean(centred_targets**2)
        deviations = np.sqrt(variances)
        max_gaps = MAX_USABLE_GAP * deviations
        is_changed = is_eligible & ~solution.converged & (solution.kkt_gap > max_gaps)
        rounding_errors = estimate_rounding_error(problems, solution.beta, context)
        with np.errstate(all="ignore"):
            is_changed &= (compute_mean(residuals**2) > variances) | (rounding_errors > max_gaps)
            slopes = compute_mean(centred_values * centred_targets) / compute_mean(centred_values**2)
            max_slopes = np.fmin(100 * MAX_ROUNDING_ERROR * deviations / rounding_errors, 1.0)
        factors = np.where(is_changed, np.clip(np.nan_to_num(slopes), 0, max_slopes), 1.0)
        intercepts = compute_mean(targets) - factors * compute_mean(values)
        return replace_intercepts(
            problems, scale_solution(problems, solution, factors), intercepts, is_changed
        )

    def read(self, solution: Solution) -> DualResults:
        results = super().read(solution)
        return replace(results, intercepts=results.intercepts + _compute_target_offsets(self.sets))


class _HardTubeFormulation(_TubeFormulation):
    """The primal objective is infinite if any target is outside the tube, even within `tol`."""

    is_hard = True

    def read(self, solution: Solution) -> DualResults:
        results = super().read(solution)
        slacks = self.problems.upper[::2] / 2 - abs(results.coefficients)
        duality_gap = np.where(results.kkt_gap > 0, np.inf, 0.0)
        return replace(results, duality_gap=duality_gap, attained=self.sets.find_minima(slacks) > 0)


class _NuTubeFormulation(_TubeFormulation):
    """Evaluates the primal at the best ε for the fitted function, since the model does not store ε."""

    def read(self, solution: Solution) -> DualResults:
        sets = self.sets
        results = super().read(solution)
        solver_intercepts = results.intercepts - _compute_target_offsets(sets)
        residuals = -solution.gradient[::2] - sets.repeat_values(solver_intercepts)
        # The loss at that ε is the maximum of Σ(α + α*)|residual|, so the largest residuals are filled first.
        order = np.lexsort((-abs(residuals), sets.repeat_values(np.arange(len(sets)))))
        alpha_sums = 2 * sets.sum_values(self.problems.start[::2])
        alpha = allocate_greedily(sets, self.problems.upper[::2][order], alpha_sums)
        loss = sets.sum_values(alpha * abs(residuals[order]))
        return replace(
            results,
            kkt_gap=self._compute_kkt_gap(results.coefficients, solution.gradient, alpha_sums),
            duality_gap=loss - sets.sum_values(results.coefficients * residuals),
        )

    def _compute_kkt_gap(self, coefficients: Floats, gradient: Floats, alpha_sums: Floats) -> Floats:
        """The KKT gap of α − α*. It differs from the solver's gap if a sample has both α and α* positive."""
        problems = self.problems
        beta = np.clip(np.repeat(coefficients, 2), problems.lower, problems.upper)
        # The part of Σ(α + α*) that cancels can move to any sample, which is optimal only if ε = 0.
        has_cancellation = self.sets.sum_values(abs(coefficients)) < alpha_sums * (1 - 1e-9)
        zero_epsilon_gap = KktState(replace(problems, groups=None), beta, gradient).gap / 2
        return np.maximum(KktState(problems, beta, gradient).gap, has_cancellation * zero_epsilon_gap)


def _build_tube_problems(
    sets: TrainingSets, alpha_bounds: Floats, epsilon: Parameter, tol: Parameter
) -> Problems:
    lower, upper = split_signed_bounds(_interleave_arrays(alpha_bounds, -alpha_bounds))
    targets = sets.targets - sets.repeat_values(_compute_target_offsets(sets))
    epsilon = sets.repeat_values(epsilon)
    linear = _interleave_arrays(epsilon - targets, -epsilon - targets)
    rows = np.repeat(sets.rows, 2)
    tolerance = tol * np.minimum(_compute_target_ranges(sets) / MIN_TARGET_RANGE, 1.0)
    return Problems(2 * sets.offsets, rows, linear, lower, upper, np.zeros(len(rows)), tolerance)


def _compute_target_ranges(sets: TrainingSets) -> Floats:
    """The range of each set's targets, or 1 if they are constant up to rounding error."""
    maxima, minima = sets.find_maxima(sets.targets), sets.find_minima(sets.targets)
    return np.where(maxima - minima > 8 * np.spacing(abs(maxima)), maxima - minima, 1.0)


def _compute_target_offsets(sets: TrainingSets) -> Floats:
    """The common offset of each set's targets, which would add rounding error to every gradient."""
    return np.clip(0.0, sets.find_minima(sets.targets), sets.find_maxima(sets.targets))


def _interleave_arrays(even: Floats, odd: Floats) -> Floats:
    return np.column_stack([even, odd]).ravel()
