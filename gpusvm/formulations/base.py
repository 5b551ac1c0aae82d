"""What the duals of all SVM types share."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gpusvm.formulations.recovery import SolveContext, SolveSteps, compute_intercepts
from gpusvm.formulations.training_sets import Parameter, TrainingSets, allocate_greedily
from gpusvm.problems import Problems, Solution
from gpusvm.problems.bounds import BOUND_TOLERANCE, clip_to_bounds
from gpusvm.utils.arrays import Booleans, Floats, Integers
from gpusvm.utils.segments import Segments

INACTIVE_BOUND = 2.0
"""A finite upper bound that non-negative variables with a sum of 1 never reach."""


@dataclass(frozen=True)
class DualResults:
    """A solved batch, in the units of `dual_coef_`. `coefficients` is by sample, and the rest by set."""

    coefficients: Floats
    intercepts: Floats
    squared_norms: Floats
    """‖w‖² in feature space."""
    kkt_gap: Floats
    duality_gap: Floats
    converged: Booleans
    steps: Integers
    attained: Booleans
    """False where no margin was found between the classes, or no hard tube around the targets."""


@dataclass(frozen=True)
class Formulation:
    """The dual problems of an SVM type for a batch of training sets.

    If the model's coefficients are not the solver's β, subclass this and override `read`.

    Parameters
    ----------
    sets : TrainingSets
        The training sets, as passed to an estimator's `_formulate`. Set `s` has the samples
        `offsets[s]:offsets[s + 1]` of `rows`, `weights` and `targets`, each of shape (n_samples,).
    problems : Problems
        One problem for each set, with one variable for each sample. It may instead have two adjacent
        variables for each sample, whose sum is the coefficient.

    Attributes
    ----------
    hint : str
        Class attribute: the advice in the warning for a fit that did not converge.
    is_hard : bool
        Class attribute: whether a result that is not `attained` is an error instead of a warning.

    Examples
    --------
    The dual of the 0.9 quantile regression with C = 1:

    >>> import numpy as np
    >>> from gpusvm.formulations import Formulation
    >>> from gpusvm.formulations.training_sets import TrainingSets
    >>> from gpusvm.problems import Problems
    >>> sets = TrainingSets.from_columns(np.ones(3), np.array([[1.0], [2.0], [4.0]]))
    >>> problems = Problems(
    ...     offsets=sets.offsets,
    ...     rows=sets.rows,
    ...     linear=-sets.targets,
    ...     lower=-0.1 * sets.weights,
    ...     upper=0.9 * sets.weights,
    ...     start=np.zeros(len(sets.rows)),
    ...     tolerance=sets.per_set(1e-3),
    ... )
    >>> len(Formulation(sets, problems).problems)
    1
    """

    hint: ClassVar[str] = "Scale the features, lower C or raise tol."
    is_hard: ClassVar[bool] = False

    sets: TrainingSets
    problems: Problems

    def request_solution(self, context: SolveContext) -> SolveSteps:
        """Yield the problems to solve, and return the solution to `read`.

        An override may yield further problems with the same variables, if the first solution is unusable.

        Parameters
        ----------
        context : SolveContext
            Access to the solver's stop conditions and kernel diagonal.

        Yields
        ------
        Problems
            The generator is sent their `Solution`, whose `steps` include those of the earlier solves.
        """
        return (yield self.problems)

    def read(self, solution: Solution) -> DualResults:
        """Convert a solution to the model's coefficients and intercepts.

        Parameters
        ----------
        solution : Solution
            The solver's result for `problems`.

        Returns
        -------
        DualResults
            `coefficients` has shape (n_samples,), and the other arrays (n_sets,).
        """
        beta = solution.beta
        return DualResults(
            coefficients=beta if len(beta) == len(self.sets.rows) else beta[::2] + beta[1::2],
            intercepts=compute_intercepts(self.problems, solution),
            squared_norms=solution.quadratic,
            kkt_gap=solution.kkt_gap,
            duality_gap=solution.duality_gap,
            converged=solution.converged,
            steps=solution.steps,
            attained=np.ones(len(self.sets), bool),
        )

    def with_warm_start(self, coefficients: Floats) -> Self:
        """Start the same problems from a feasible point near `coefficients`.

        Parameters
        ----------
        coefficients : ndarray of shape (n_samples,)
            In the units of `DualResults.coefficients`. They need not be feasible.

        Returns
        -------
        Formulation
            A copy with a new `problems.start`.
        """
        problems = self.problems
        if len(problems.rows) > len(coefficients):
            coefficients = np.repeat(coefficients, 2)  # the bounds keep the variable of the matching sign
        start = np.zeros(len(coefficients))
        for group in [True] if problems.groups is None else [problems.groups, ~problems.groups]:
            lower, upper = problems.lower * group, problems.upper * group
            sums = problems.sum_values(problems.start * group)
            start += _find_feasible_point(problems, coefficients, lower, upper, sums)
        return replace(self, problems=replace(problems, start=start))


def is_infinite(C: Parameter) -> bool:
    return not isinstance(C, np.ndarray) and np.inf == C


def split_signed_bounds(signed_bounds: Floats) -> tuple[Floats, Floats]:
    """The lower and upper bounds of variables that lie between 0 and `signed_bounds`."""
    return np.minimum(signed_bounds, 0.0), np.maximum(signed_bounds, 0.0)


def _find_feasible_point(
    segments: Segments, beta: Floats, lower: Floats, upper: Floats, sums: Floats
) -> Floats:
    """A point near `beta` that is within the bounds and has these `sums`, with few variables changed."""
    beta = np.where(beta > 0, upper > 0, lower < 0) * beta
    initial_sums = segments.sum_values(beta)
    scale = np.divide(sums, initial_sums, out=np.ones(len(segments)), where=sums * initial_sums > 0)
    beta = clip_to_bounds(beta * segments.repeat_values(scale), lower, upper)
    for is_towards_zero in (True, False):  # reduce existing coefficients before adding support vectors
        deficits = sums - segments.sum_values(beta)
        deficits[abs(deficits) <= BOUND_TOLERANCE * segments.sum_values(abs(beta))] = 0
        direction = segments.repeat_values(np.sign(deficits))
        limit = 0.0 if is_towards_zero else np.where(direction > 0, upper, lower)
        capacities = np.maximum(direction * (limit - beta), 0)
        beta += direction * allocate_greedily(segments, capacities, abs(deficits))
    return np.clip(beta, lower, upper)
