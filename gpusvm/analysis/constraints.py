"""The soft constraints of an SVM's primal, and the gaps that follow from them. See docs/optimality.md.

Each constraint is `slack ≥ 0`, with a multiplier between zero and an upper bound: the cost of violating it.
"""

from typing import Any

import numpy as np

from gpusvm.analysis.fitted_attributes import FittedAttributes
from gpusvm.utils.arrays import Booleans, Floats


class SoftConstraints:
    """The constraints of all of a model's problems, from arrays that broadcast to one shape.

    `signs` is the sign of each multiplier in its coefficient.
    """

    def __init__(
        self,
        attributes: FittedAttributes,
        multipliers: Floats,
        upper_bounds: Any,
        slacks: Floats,
        signs: Any,
        problem_indices: Any,
    ) -> None:
        arrays = np.broadcast_arrays(multipliers, upper_bounds, slacks, signs, problem_indices)
        self.multipliers, self.upper_bounds, self.slacks, self._signs, self._problem_indices = (
            array.ravel() for array in arrays
        )
        self._problem_count = int(self._problem_indices.max()) + 1
        # Coefficients that are exact in float32 were rounded to it, whatever their current dtype.
        with np.errstate(over="ignore"):
            is_float32 = np.array_equal(attributes.coefficients, attributes.coefficients.astype(np.float32))
        self._bound_tolerance = 2.0**-21 if is_float32 else 1e-11
        self.sum_tolerance = 1e-5 if is_float32 else 1e-9
        eps = np.finfo(np.float32 if is_float32 else float).eps
        max_multipliers = self.find_maxima(self.multipliers)[self._problem_indices]
        self._zero_threshold = np.minimum(eps * max_multipliers, self.upper_bounds / 2)
        self._is_above_zero = (self.multipliers > self._zero_threshold) & (self.upper_bounds > 0)
        self._is_below_bound = self.multipliers < self.upper_bounds * (1 - self._bound_tolerance)

    def sum_values(self, values: Floats) -> Floats:
        """The sum for each problem."""
        return np.bincount(self._problem_indices, values, self._problem_count).astype(float, copy=False)

    def find_maxima(self, values: Floats, where: Booleans | slice = slice(None)) -> Floats:
        """The maximum for each problem, or −∞ if `where` selects none of its constraints."""
        maxima = np.full(self._problem_count, -np.inf)
        np.maximum.at(maxima, self._problem_indices[where], values[where])
        return maxima

    def is_feasible(self, coefficient_sum: float = 0.0, atol: float = 0.0) -> bool:
        """Whether the multipliers are within their bounds, and each problem has this `coefficient_sum`."""
        is_too_low = self.multipliers < -abs(self._zero_threshold)
        is_too_high = self.multipliers > self.upper_bounds * (1 + self._bound_tolerance)
        sum_errors = abs(self.sum_values(self._signs * self.multipliers) - coefficient_sum) - atol
        has_wrong_sum = sum_errors > self.sum_tolerance * self.sum_values(abs(self.multipliers))
        return not ((is_too_low | is_too_high).any() or has_wrong_sum.any())

    def compute_kkt_gaps(self, group: Booleans | bool = True) -> Floats:
        """The largest gradient over I_low minus the smallest over I_up, within `group`."""
        gradient = self._signs * self.slacks
        is_in_low_set = np.where(self._signs > 0, self._is_above_zero, self._is_below_bound) & group
        is_in_up_set = np.where(self._signs > 0, self._is_below_bound, self._is_above_zero) & group
        gaps = self.find_maxima(gradient, is_in_low_set) + self.find_maxima(-gradient, is_in_up_set)
        return np.maximum(gaps, 0)

    def compute_kkt_gaps_by_sign(self) -> Floats:
        """For ν-SVC and ν-SVR, where the multipliers of each sign have a separate sum constraint."""
        return np.maximum(self.compute_kkt_gaps(self._signs > 0), self.compute_kkt_gaps(self._signs < 0))

    def compute_duality_gaps(self) -> Floats:
        """Primal minus dual, as the sum of the violations of complementary slackness.

        Subtracting the objectives themselves would leave only their rounding error.
        """
        factors = np.where(self.slacks < 0, self.multipliers - self.upper_bounds, self.multipliers)
        return self.sum_values(factors * self.slacks)
