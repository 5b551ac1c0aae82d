"""The duals of C-SVC, ν-SVC and the hard-margin classifier."""

from dataclasses import replace

import numpy as np

from gpusvm.formulations.base import (
    INACTIVE_BOUND,
    DualResults,
    Formulation,
    is_infinite,
    split_signed_bounds,
)
from gpusvm.formulations.recovery import (
    MAX_USABLE_GAP,
    SolveContext,
    SolveSteps,
    estimate_rounding_error,
    find_best_thresholds,
    replace_intercepts,
    restate_solution,
    scale_solution,
    solve_with_reduced_bounds,
)
from gpusvm.formulations.training_sets import Parameter, TrainingSets, allocate_greedily
from gpusvm.problems import Problems, Solution
from gpusvm.utils.arrays import Booleans, Floats

MIN_SIGNAL_RATIO = 1e3
"""A value under this multiple of its estimated rounding error counts as zero."""
NU_INCREMENTS = (1 / 3, 1 / 2, 1)
"""While there is no margin, ν rises by these fractions of its distance from the largest feasible ν."""


def formulate_c_svc(sets: TrainingSets, C: Parameter, tol: Parameter) -> Formulation:
    """β = yα with 0 ≤ α ≤ C·weight and Σβ = 0."""
    if is_infinite(C):
        return formulate_hard_margin(sets, tol)
    lower, upper = split_signed_bounds(sets.targets * sets.weights * sets.repeat_values(C))
    start = np.zeros(len(sets.rows))
    problems = Problems(sets.offsets, sets.rows, -sets.targets, lower, upper, start, sets.per_set(tol))
    return _SoftMarginFormulation(sets, problems)


def formulate_nu_svc(sets: TrainingSets, nu: Parameter, tol: Parameter) -> Formulation:
    """β = yα with 0 ≤ α ≤ weight, and each class's α summing to ν/2 of the total weight.

    A calibration fold may be too imbalanced for the ν of its full set, and then gets its largest feasible ν.
    """
    positive_weight = sets.sum_values(np.where(sets.targets > 0, sets.weights, 0.0))
    negative_weight = sets.sum_values(np.where(sets.targets < 0, sets.weights, 0.0))
    max_alpha_sum = np.minimum(positive_weight, negative_weight)
    alpha_sum = np.minimum(nu * (positive_weight + negative_weight) / 2, max_alpha_sum)
    return _NuMarginFormulation(sets, _build_hull_problems(sets, sets.weights, alpha_sum, tol))


def formulate_hard_margin(sets: TrainingSets, tol: Parameter) -> Formulation:
    """The nearest points of the two classes' convex hulls: unlike the usual dual, it is always bounded."""
    alpha_bounds = np.full(len(sets.rows), INACTIVE_BOUND)
    # The KKT gap across the two classes is at most the sum of the gaps within each.
    return _HardMarginFormulation(sets, _build_hull_problems(sets, alpha_bounds, 1.0, tol / 2))


class _SoftMarginFormulation(Formulation):
    def request_solution(self, context: SolveContext) -> SolveSteps:
        solution = yield self.problems
        if solution.converged.all():
            return solution
        solution = yield from solve_with_reduced_bounds(self.problems, solution, context)
        return _refit_intercepts(self, solution, context, 1.0)


class _UnitMarginFormulation(Formulation):
    """Rescales the solution so that the decision values on the margin, if there is one, are ±1."""

    def read(self, solution: Solution) -> DualResults:
        results = super().read(solution)
        margins, attained = _compute_margins(solution)
        return replace(
            results,
            coefficients=results.coefficients / self.sets.repeat_values(margins),
            intercepts=results.intercepts / margins,
            squared_norms=results.squared_norms / margins**2,
            kkt_gap=results.kkt_gap / margins,
            duality_gap=results.duality_gap / margins**2,
            converged=results.converged & attained,
            attained=attained,
        )


class _NuMarginFormulation(_UnitMarginFormulation):
    """Without a margin the optimum is w = 0, so the model is that of a larger ν which has one."""

    hint = (
        "If the classes overlap, a small nu leaves no margin, and a larger one is used: raise nu. "
        "Otherwise, scale the features."
    )

    def request_solution(self, context: SolveContext) -> SolveSteps:
        sets, problems = self.sets, self.problems
        solution = yield problems
        if (solution.converged & _compute_margins(solution)[1]).all():
            return solution
        alpha_sums = requested_sums = sets.sum_values(np.maximum(problems.start, 0))
        max_sums = np.minimum(sets.sum_values(problems.upper), -sets.sum_values(problems.lower))
        for increment in NU_INCREMENTS:
            has_failed = ~_compute_margins(solution)[1] & ~context.find_interrupted(solution.steps)
            has_failed &= ~_find_inverted(problems, solution, context)
            if not has_failed.any():
                break
            alpha_sums = alpha_sums + has_failed * increment * np.maximum(max_sums - alpha_sums, 0)
            start = _build_hull_problems(sets, sets.weights, alpha_sums, problems.tolerance).start
            start = np.where(sets.repeat_values(has_failed), start, solution.beta)
            solution = yield replace(problems, start=start)
        is_inverted = _find_inverted(problems, solution, context)
        solution = scale_solution(
            problems, solution, np.where(is_inverted, -1, 1) * requested_sums / alpha_sums
        )
        solution = restate_solution(problems, solution, is_inverted | (alpha_sums > requested_sums))
        solution = _refit_intercepts(self, solution, context, _compute_signed_margins(solution))
        return replace(  # reversed coefficients are infeasible
            solution,
            kkt_gap=np.where(is_inverted, np.inf, solution.kkt_gap),
            duality_gap=np.where(is_inverted, np.inf, solution.duality_gap),
        )


class _HardMarginFormulation(_UnitMarginFormulation):
    """Reports the gaps of the usual hard-margin problem, whose primal is scaled up until it is feasible."""

    is_hard = True

    def request_solution(self, context: SolveContext) -> SolveSteps:
        solution = yield self.problems
        return _refit_intercepts(self, solution, context, _compute_signed_margins(solution))

    def read(self, solution: Solution) -> DualResults:
        sets = self.sets
        results = super().read(solution)
        margins, _ = _compute_margins(solution)
        values = solution.gradient / sets.repeat_values(margins)
        gradient = values + sets.repeat_values(results.intercepts) - sets.targets
        is_support = solution.beta != 0
        up_minimum = sets.find_minima(np.where((sets.targets > 0) | is_support, gradient, np.inf))
        low_maximum = sets.find_maxima(np.where((sets.targets < 0) | is_support, gradient, -np.inf))

        min_margin = 1 + np.minimum(sets.find_minima(sets.targets * gradient), 0)
        is_separated = min_margin > 0
        norm_growth = np.divide(1, min_margin**2, out=np.full(len(sets), np.inf), where=is_separated) - 1
        scaling_cost = np.where(is_separated, results.squared_norms, 1.0) * norm_growth / 2
        duality_gap = sets.sum_values(results.coefficients * gradient) + scaling_cost
        return replace(results, kkt_gap=np.maximum(low_maximum - up_minimum, 0), duality_gap=duality_gap)


def _refit_intercepts(
    formulation: Formulation, solution: Solution, context: SolveContext, margins: Parameter
) -> Solution:
    """Far from the optimum the multipliers are arbitrary, so use the intercept of least training error."""
    problems = formulation.problems
    is_changed = ~solution.converged & (solution.kkt_gap > MAX_USABLE_GAP * margins)
    if not is_changed.any():
        return solution
    values = solution.gradient - problems.linear
    value_ranges = problems.find_maxima(values) - problems.find_minima(values)
    # A threshold fitted to rounding error would not carry over to prediction, so those sets get a constant.
    is_resolved = value_ranges > MIN_SIGNAL_RATIO * estimate_rounding_error(problems, solution.beta, context)
    thresholds = find_best_thresholds(formulation.sets, values * problems.repeat_values(is_resolved))
    return replace_intercepts(problems, solution, -thresholds, is_changed)


def _find_inverted(problems: Problems, solution: Solution, context: SolveContext) -> Booleans:
    """Where an indefinite kernel gave a negative margin and ‖w‖². LIBSVM then reverses the signs too."""
    errors = estimate_rounding_error(problems, solution.beta, context)
    max_quadratic = -MIN_SIGNAL_RATIO * errors * problems.sum_values(abs(solution.beta))
    return (_compute_signed_margins(solution) < 0) & (solution.quadratic < max_quadratic)


def _compute_signed_margins(solution: Solution) -> Floats:
    return (solution.multipliers[:, 0] - solution.multipliers[:, 1]) / 2


def _compute_margins(solution: Solution) -> tuple[Floats, Booleans]:
    """Each set's margin, or 1 if it is too small to divide by, and whether it is certainly positive."""
    margins = _compute_signed_margins(solution)
    attained = margins > np.where(solution.converged, 0, solution.kkt_gap)
    return np.where(margins > 1e-100, margins, 1.0), attained


def _build_hull_problems(
    sets: TrainingSets, alpha_bounds: Floats, alpha_sum: Parameter, tol: Parameter
) -> Problems:
    """The nearest points of two reduced convex hulls, in which each class's α sums to `alpha_sum`."""
    lower, upper = split_signed_bounds(sets.targets * alpha_bounds)
    return Problems(
        offsets=sets.offsets,
        rows=sets.rows,
        linear=np.zeros(len(sets.rows)),
        lower=lower,
        upper=upper,
        start=allocate_greedily(sets, upper, alpha_sum) - allocate_greedily(sets, -lower, alpha_sum),
        tolerance=sets.per_set(tol),
        groups=lower < 0,
        relative=True,
    )
