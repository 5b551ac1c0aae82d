"""Starting points along a regularisation path. The solver still takes each problem to its tolerance."""

from dataclasses import dataclass, replace

import numpy as np

from gpusvm.formulations import Formulation
from gpusvm.problems import Solution
from gpusvm.problems.bounds import clip_to_bounds
from gpusvm.solver import Solver
from gpusvm.utils.arrays import Floats, Integers

STEP_GROWTH = 3
"""The typical ratio of the SMO steps at one C to those at the one before."""


@dataclass(frozen=True)
class SolvedBatch:
    """One batch of a fit, as the fit at the next C needs it."""

    formulation: Formulation
    solution: Solution
    coefficients: Floats
    """By sample, in the model's units."""
    steps: Floats
    """Each problem's SMO steps, with an estimate of those that Newton steps saved."""


@dataclass(frozen=True)
class PathPosition:
    previous: SolvedBatch | None = None
    growth: float = 1.0
    """The ratio of this C to that of `previous`."""

    def choose_start(
        self, formulation: Formulation, solver: Solver, solver_rows: Integers
    ) -> tuple[Formulation, Floats | float]:
        """`formulation` with a start near its optimum, and the SMO steps that Newton steps save.

        `solver_rows` has the solver's row of each variable.
        """
        previous = self.previous
        # The rows differ if there are new calibration folds.
        if previous is None or not np.array_equal(formulation.sets.rows, previous.formulation.sets.rows):
            return formulation, 0.0
        problems, solution = formulation.problems, previous.solution
        if self.growth == 1 or problems.groups is not None:  # with nu, the sums of β change along the path
            return formulation.with_warm_start(previous.coefficients), 0.0
        # The best multiple of the last solution grows with C only as far as margins are violated.
        gains = -problems.sum_values(previous.formulation.problems.linear * solution.beta)
        factors = np.divide(
            gains, solution.quadratic, out=np.ones(len(problems)), where=solution.quadratic > 0
        )
        factors = problems.repeat_values(np.clip(factors, 1, self.growth))
        best_multiple = clip_to_bounds(solution.beta * factors, problems.lower, problems.upper)
        # The cost of Newton steps grows with the free variables, and the full multiple has fewer of them.
        full_multiple = clip_to_bounds(self.growth * solution.beta, problems.lower, problems.upper)
        beta, is_refined = solver.refine_starts(
            replace(problems, rows=solver_rows, start=full_multiple), previous.steps
        )
        start = np.where(problems.repeat_values(is_refined), beta, best_multiple)
        saved_steps = is_refined * STEP_GROWTH * previous.steps
        return replace(formulation, problems=replace(problems, start=start)), saved_steps
