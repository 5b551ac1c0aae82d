"""The interface through which training uses a solver."""

from typing import Protocol

from gpusvm.operators import KernelOperator
from gpusvm.operators.sums import SumJobs
from gpusvm.problems import Problems, Solution
from gpusvm.solver.progress import Progress
from gpusvm.utils.arrays import Booleans, Floats


class Solver(Protocol):
    """Solves any number of batches over one kernel matrix, and may keep kernel values between them."""

    operator: KernelOperator
    progress: Progress

    def solve_problems(self, problems: Problems) -> Solution:
        """Each problem is solved to its tolerance in float64, or is marked as not converged."""

    def refine_starts(self, problems: Problems, expected_steps: Floats) -> tuple[Floats, Booleans]:
        """A better `problems.start` where that costs less than `expected_steps`, and for which problems."""

    def compute_sums(self, jobs: SumJobs) -> Floats:
        """Kernel sums over the operator's rows, in the precision and from the cache of the last batch."""
