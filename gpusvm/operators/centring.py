"""The linear kernel on centred rows, which keeps a large offset from cancelling the rows' differences.

With x = x′ + c and u = x′·c, the true kernel is K′ + u·1ᵀ + 1·uᵀ + c·c. As s = Σβ is fixed, the true
gradient is K′β + s·u plus a constant, Σβu + s·(c·c).
"""

from dataclasses import replace

import numpy as np

from gpusvm.kernels.rows import subtract_row
from gpusvm.operators.sums import SumJobs
from gpusvm.problems import Problems, Solution
from gpusvm.utils.arrays import Floats, Matrix, flush_rounding_error, get_namespace, to_host
from gpusvm.utils.segments import Segments


class LinearCentring:
    def __init__(self, X: Matrix, centre: Floats) -> None:
        step = max(256, (1 << 20) // X.shape[1])
        resident_centre = get_namespace(X).asarray(centre)
        blocks = (subtract_row(X[start : start + step], centre) for start in range(0, X.shape[0], step))
        self._products = np.concatenate([to_host(block @ resident_centre) for block in blocks])  # u
        self._squared_norm = centre @ centre

    def centre_problems(self, problems: Problems) -> Problems:
        """The problems over K′ that have the same solutions."""
        totals = problems.repeat_values(_sum_coefficients(problems, problems.start))
        return replace(problems, linear=problems.linear + totals * self._products[problems.rows])

    def restore_solution(self, problems: Problems, solution: Solution) -> Solution:
        """The solution of `problems`, from that of `centre_problems(problems)`."""
        totals = _sum_coefficients(problems, problems.start)
        projections = problems.sum_values(solution.beta * self._products[problems.rows])
        constants = projections + totals * self._squared_norm
        return replace(
            solution,
            gradient=solution.gradient + problems.repeat_values(constants),
            multipliers=solution.multipliers + constants[:, None],
            quadratic=solution.quadratic + totals * (constants + projections),
        )

    def compute_sum_corrections(self, jobs: SumJobs) -> Floats:
        """The sums over the true kernel minus those over K′."""
        projections = jobs.term_segments.sum_values(jobs.weights * self._products[jobs.term_rows])
        totals = jobs.row_segments.repeat_values(_sum_coefficients(jobs.term_segments, jobs.weights))
        row_terms = self._products[jobs.rows] + self._squared_norm
        return jobs.row_segments.repeat_values(projections) + totals * row_terms


def _sum_coefficients(segments: Segments, beta: Floats) -> Floats:
    return flush_rounding_error(segments.sum_values(beta), segments.sum_values(abs(beta)))
