"""Turning a solution that is far from optimal into a usable one. It still counts as not converged."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import numpy as np

from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.problems import Problems, Solution
from gpusvm.problems.optimality import KktState
from gpusvm.utils.arrays import Booleans, Floats, Integers

type SolveSteps = Generator[Problems, Solution, Solution]
"""Yields each batch that it needs solved, is sent its solution, and returns the final solution."""

MAX_USABLE_GAP = 0.1
"""Relative to the margin or the targets. Under this KKT gap, a solution is left as the solver returned it."""
MAX_ROUNDING_ERROR = 1e-4
"""Of a recovered model's values, relative to the margin or the targets."""


@dataclass(frozen=True)
class SolveContext:
    """What a formulation may ask of the solver between two solves."""

    find_interrupted: Callable[[Integers], Booleans]
    """Which problems, having taken these steps, were stopped by `max_iter`, `max_time` or a callback."""
    compute_diagonal: Callable[[Integers], Floats]
    """K(x, x) of these rows."""


def solve_with_reduced_bounds(problems: Problems, solution: Solution, context: SolveContext) -> SolveSteps:
    """Solve again with a smaller C where rounding error made Kβ meaningless, as on unscaled features."""
    scales = problems.find_maxima(abs(problems.linear))
    errors = np.maximum(solution.kkt_gap, estimate_rounding_error(problems, solution.beta, context))
    max_errors = estimate_rounding_error(problems, problems.upper - problems.lower, context)
    has_failed = ~solution.converged & ~context.find_interrupted(solution.steps)
    has_failed &= (errors > MAX_USABLE_GAP * scales) & (max_errors > MAX_ROUNDING_ERROR * scales)
    has_failed &= (scales > 0) & np.isfinite(max_errors)
    if not has_failed.any():
        return solution
    factors = problems.repeat_values(
        np.divide(MAX_ROUNDING_ERROR * scales, max_errors, out=np.ones(len(problems)), where=has_failed)
    )
    reduced = yield replace(
        problems,
        lower=factors * problems.lower,
        upper=factors * problems.upper,
        start=np.where(problems.repeat_values(has_failed), factors * problems.start, solution.beta),
        tolerance=np.where(has_failed, 10 * MAX_ROUNDING_ERROR * scales, problems.tolerance),
    )
    return restate_solution(problems, reduced, has_failed)


def estimate_rounding_error(problems: Problems, beta: Floats, context: SolveContext) -> Floats:
    """The typical float64 error of each problem's largest entry of Kβ."""
    diagonal = abs(context.compute_diagonal(problems.rows))
    with np.errstate(over="ignore"):
        norms = np.sqrt(problems.sum_values(diagonal * beta**2))
        return np.finfo(float).eps * np.sqrt(problems.find_maxima(diagonal)) * norms


def scale_solution(problems: Problems, solution: Solution, factors: Floats) -> Solution:
    """Multiply each problem's β and multipliers by its factor. The gaps are left to `restate_solution`."""
    by_variable = problems.repeat_values(factors)
    gradient = by_variable * (solution.gradient - problems.linear) + problems.linear
    return replace(
        solution,
        beta=by_variable * solution.beta,
        gradient=np.where(by_variable == 1, solution.gradient, gradient),
        multipliers=factors[:, None] * solution.multipliers,
        quadratic=factors**2 * solution.quadratic,
    )


def replace_intercepts(
    problems: Problems, solution: Solution, intercepts: Floats, is_changed: Booleans
) -> Solution:
    """Shift the multipliers of the changed problems to give these `intercepts`, and update their gaps."""
    shifts = np.where(is_changed, intercepts - compute_intercepts(problems, solution), 0)
    shifted = replace(solution, multipliers=solution.multipliers - shifts[:, None])
    return restate_solution(problems, shifted, is_changed)


def compute_intercepts(problems: Problems, solution: Solution) -> Floats:
    group_count = 1 if problems.groups is None else 2
    return -solution.multipliers[:, :group_count].sum(axis=1) / group_count


def restate_solution(problems: Problems, solution: Solution, is_changed: Booleans) -> Solution:
    """Measure the gaps of the changed problems again, against `problems`, and mark them as not converged."""
    state = KktState(problems, solution.beta, solution.gradient)
    return replace(
        solution,
        kkt_gap=np.where(is_changed, state.gap, solution.kkt_gap),
        duality_gap=np.where(
            is_changed, state.compute_duality_gap(solution.multipliers), solution.duality_gap
        ),
        converged=solution.converged & ~is_changed,
    )


def find_best_thresholds(sets: TrainingSets, values: Floats) -> Floats:
    """For each set, the threshold on `values` with the least weighted classification error."""
    order = np.lexsort((values, sets.repeat_values(np.arange(len(sets)))))
    values = values[order]
    first, last = sets.offsets[:-1], sets.offsets[1:] - 1
    paddings = np.where(values[last] > values[first], values[last] - values[first], 1 + abs(values[first]))
    following = np.roll(values, -1)
    following[last] = values[last] + 2 * paddings
    # Relative to predicting +1 everywhere, the error of a threshold just above each value.
    signed_weights = (sets.targets * sets.weights)[order] / sets.repeat_values(sets.sum_values(sets.weights))
    errors = np.cumsum(signed_weights)
    errors -= sets.repeat_values((errors - signed_weights)[first])
    errors[following == values] = np.inf
    min_errors = sets.find_minima(errors)
    is_best = errors == sets.repeat_values(min_errors)
    thresholds = sets.find_minima(np.where(is_best, (values + following) / 2, np.inf))
    return np.where(min_errors < 0, thresholds, values[first] - paddings)
