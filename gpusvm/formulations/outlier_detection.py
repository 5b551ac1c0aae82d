"""The duals of the one-class SVM and of SVDD's enclosing ball."""

from dataclasses import dataclass, replace

import numpy as np

from gpusvm.formulations.base import INACTIVE_BOUND, DualResults, Formulation
from gpusvm.formulations.recovery import SolveContext, SolveSteps
from gpusvm.formulations.training_sets import Parameter, TrainingSets, allocate_greedily
from gpusvm.problems import Problems, Solution

MAX_REFINEMENTS = 4
MAX_RELATIVE_GAP = 100
"""In units of `tol`: the largest ratio of the KKT gap to the decision values of most samples."""
MIN_TOLERANCE = 1e-14
"""Relative to the gradient's terms: float64 cannot resolve a smaller KKT gap."""


def formulate_one_class(sets: TrainingSets, nu: Parameter, tol: Parameter) -> Formulation:
    """0 ≤ β ≤ weight, summing to ν of the total weight."""
    beta_sum = nu * sets.sum_values(sets.weights)
    zeros = np.zeros(len(sets.rows))
    start = allocate_greedily(sets, sets.weights, beta_sum)
    # Decision values scale with Σβ, so for a small sum the start would already meet an unscaled tolerance.
    tolerance = tol * np.minimum(beta_sum, 1.0)
    problems = Problems(sets.offsets, sets.rows, zeros, zeros, sets.weights, start, tolerance)
    return _OneClassFormulation(sets, problems, tol)


def formulate_enclosing_ball(sets: TrainingSets, nu: Parameter, tol: Parameter) -> Formulation:
    """The centre is Σβφ(x), with Σβ = 1 and 0 ≤ β ≤ weight / (ν·total weight). ν = 0 is the hard ball.

    The squared radius is `squared_norms + 2 * intercepts`.
    """
    outlier_weight = nu * sets.sum_values(sets.weights)
    with np.errstate(divide="ignore"):
        upper = np.minimum(sets.weights / sets.repeat_values(outlier_weight), INACTIVE_BOUND)
    lower = np.zeros(len(upper))
    start = allocate_greedily(sets, upper, 1.0)
    # As strict as the one-class SVM, whose β is `outlier_weight` times this one. The cap at the set's size
    # keeps the tolerance reachable under large weights.
    tolerance = tol / np.maximum(np.minimum(outlier_weight, sets.sizes), 2.0)
    problems = Problems(sets.offsets, sets.rows, -sets.targets / 2, lower, upper, start, tolerance)
    return _BallFormulation(sets, problems, tol)


@dataclass(frozen=True)
class _OneClassFormulation(Formulation):
    """Shifts the boundary by about the KKT gap, so that only samples at their upper bound are outside.

    The solver's boundary passes through the free samples. That leaves half of them just outside, which may
    be far more than a fraction ν.
    """

    hint = "Scale the features or raise tol."

    tol: Parameter

    def request_solution(self, context: SolveContext) -> SolveSteps:
        """Tighten the tolerance where the decision values are as small as the gap, as with a small gamma."""
        sets, problems = self.sets, self.problems
        solution = yield problems
        for _ in range(MAX_REFINEMENTS):
            gaps, thresholds = solution.kkt_gap, solution.multipliers[:, 0]
            distances = abs(solution.gradient - sets.repeat_values(thresholds))
            is_bounded = (solution.beta == 0) | (solution.beta == problems.upper)
            is_near = distances * sets.repeat_values(MAX_RELATIVE_GAP * self.tol) < sets.repeat_values(gaps)
            is_unresolved = solution.converged & (2 * sets.sum_values(is_bounded & is_near) > sets.sizes)
            if not is_unresolved.any():
                break
            # The terms of Kβ can cancel, as for a linear kernel on centred rows, but their errors do not.
            term_sums = sets.sum_values(abs(solution.beta * context.compute_diagonal(problems.rows)))
            min_tolerance = MIN_TOLERANCE * (term_sums + sets.find_maxima(abs(problems.linear)))
            is_unresolved &= gaps > min_tolerance
            if not is_unresolved.any():
                break
            tolerance = np.where(
                is_unresolved, np.maximum(self.tol * gaps, min_tolerance), problems.tolerance
            )
            problems = replace(problems, start=solution.beta, tolerance=tolerance)
            refined = yield problems
            # A refinement that stalls has still met the requested tolerance.
            is_within_tol = solution.converged & (refined.kkt_gap <= self.problems.tolerance)
            has_stalled = ~context.find_interrupted(refined.steps)
            solution = replace(refined, converged=refined.converged | (is_within_tol & has_stalled))
        return solution

    def read(self, solution: Solution) -> DualResults:
        sets, beta, gradient = self.sets, solution.beta, solution.gradient
        rho = sets.find_minima(np.where(beta < self.problems.upper, gradient, np.inf))
        rho = np.minimum(rho, solution.multipliers[:, 0])
        # Prediction rounds differently from training, so add a small safety margin.
        rounding_error = 1e-13 * (abs(rho) + abs(solution.quadratic) / sets.sum_values(beta))
        rho -= rounding_error + np.minimum(solution.kkt_gap, self.problems.tolerance) / 100
        duality_gap = sets.sum_values(beta * np.maximum(gradient - sets.repeat_values(rho), 0))
        return replace(super().read(solution), intercepts=-rho, duality_gap=duality_gap)


class _BallFormulation(_OneClassFormulation):
    """Reports the gaps in squared distances, which are twice the solver's."""

    def read(self, solution: Solution) -> DualResults:
        results = super().read(solution)
        return replace(results, kkt_gap=2 * results.kkt_gap, duality_gap=2 * results.duality_gap)
