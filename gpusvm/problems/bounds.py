"""Variables within rounding error of a bound, which would otherwise count as free."""

from dataclasses import replace

import numpy as np

from gpusvm.problems.batch import Problems, Solution
from gpusvm.problems.optimality import KktState
from gpusvm.utils.arrays import Floats

BOUND_TOLERANCE = 1e-13
"""The distance from a bound that counts as rounding error, relative to the magnitude of β."""


def clip_to_bounds(beta: Floats, lower: Floats, upper: Floats) -> Floats:
    """Clip a rescaled β, so that each variable that was on a bound is exactly on it again."""
    factor = 1 - BOUND_TOLERANCE
    return np.where(beta >= upper * factor, upper, np.where(beta <= lower * factor, lower, beta))


def snap_to_bounds(problems: Problems, solution: Solution) -> Solution:
    """Move each variable within `BOUND_TOLERANCE` of a bound onto that bound.

    It would count as a support vector. If no other variable is free, it would also move the intercept from
    the middle of its optimal interval to one end, so that the model would depend on the solver's path.
    """
    beta, lower, upper = solution.beta, problems.lower, problems.upper
    free = np.flatnonzero((beta != lower) & (beta != upper))
    distances = np.minimum(beta[free] - lower[free], upper[free] - beta[free])
    is_close = distances < BOUND_TOLERANCE * max(beta.max(), -beta.min())
    snapped = free[is_close]
    if len(snapped):
        magnitudes = problems.find_maxima(abs(beta))[problems.find_segments(snapped)]
        box_widths = upper[snapped] - lower[snapped]  # tiny for a tiny sample weight
        snapped = snapped[distances[is_close] < np.minimum(BOUND_TOLERANCE * magnitudes, 1e-6 * box_widths)]
    if not len(snapped):
        return solution
    beta = beta.copy()
    is_near_upper = 2 * beta[snapped] > lower[snapped] + upper[snapped]
    beta[snapped] = np.where(is_near_upper, upper[snapped], lower[snapped])
    state = KktState(problems, beta, solution.gradient)
    multipliers = state.compute_multipliers()
    duality_gap = state.compute_duality_gap(multipliers)
    return replace(solution, beta=beta, multipliers=multipliers, duality_gap=duality_gap)
