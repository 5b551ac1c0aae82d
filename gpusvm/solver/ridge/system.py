"""The linear system of kernel ridge regression, and iterative refinement of its solution."""

from collections.abc import Callable

import numpy as np

from gpusvm.utils.arrays import Array, get_namespace

type LinearMap = Callable[[Array], Array]
"""Applies a matrix to float64 column vectors on the backend."""

FLOAT32_REDUCTION = 1e-4
"""The factor by which float32 products can reliably reduce a residual before it is measured again."""


class RidgeSystem:
    """(K + diag(shifts)) β = targets, for targets of magnitude at most 1, with the best solution so far.

    `callback` receives the error and the step count, and stops the solve by returning True.
    """

    def __init__(
        self,
        shifts: Array,
        targets: Array,
        max_steps: int | None,
        callback: Callable[[float, int], bool | None],
    ) -> None:
        self._xp = get_namespace(targets)
        self._callback = callback
        self._max_steps = np.inf if max_steps is None else max_steps
        self.shifts = shifts
        self.targets = targets
        self.solution = self._xp.zeros_like(targets)
        self.residual = targets
        self.error = _compute_max_norm(targets)
        self.rounds = self.steps = 0
        self.is_stopped = False

    def has_ended(self, tol: float) -> bool:
        return self.error <= tol or self.steps >= self._max_steps or self.is_stopped

    def should_stop(self, error: float | None = None, steps: int | None = None) -> bool:
        self.is_stopped = self.is_stopped or bool(self._callback(error or self.error, steps or self.steps))
        return self.is_stopped

    def should_stop_factoring(self, column_count: int) -> bool:
        return self.should_stop(steps=column_count)

    def propose_solution(self, multiply: LinearMap, solution: Array, *, force: bool = False) -> None:
        """Measure the float64 residual of `solution`, and keep it if it is the best, or with `force`."""
        self.rounds += 1
        residual = self.targets - self._multiply_shifted(multiply, solution)
        if (error := _compute_max_norm(residual)) < self.error or force:
            self.solution, self.residual, self.error = solution, residual, error

    def refine_solution(
        self,
        multiply: LinearMap,
        precondition: LinearMap,
        tol: float,
        max_steps_per_digit: float,
        multiply_float32: LinearMap | None = None,
    ) -> None:
        """Correct the solution until it is within `tol`, or a digit takes over `max_steps_per_digit`.

        The corrections may use `multiply_float32`, since its error scales with them and they keep shrinking.
        """
        while not self.has_ended(tol):
            previous_error = self.error
            target_error = max(tol / 2, 0 if multiply_float32 is None else FLOAT32_REDUCTION * previous_error)
            correction, last_iterate, has_converged = self._run_conjugate_gradients(
                multiply_float32 or multiply, precondition, target_error, max_steps_per_digit
            )
            self.propose_solution(multiply, self.solution + correction)
            if self.has_ended(tol) and not self.solution.any():  # the largest residual often grows at first
                self._accept_best_multiple(multiply, last_iterate)
            if not has_converged or self.error > previous_error / 10:
                return

    def solve_shifted(self, extra_shift: float, solve: Callable[["RidgeSystem"], None]) -> None:
        """Run `solve` with `extra_shift` added to `shifts`, and keep its solution if it fits better."""
        shifted = RidgeSystem(self.shifts + extra_shift, self.targets, None, self._callback)
        shifted.steps, shifted.rounds, shifted._max_steps = self.steps, self.rounds, self._max_steps
        solve(shifted)
        self.steps, self.rounds, self.is_stopped = shifted.steps, shifted.rounds, shifted.is_stopped
        if shifted._compute_training_error() < self._compute_training_error():
            self.solution = shifted.solution
            self.residual = shifted.residual + extra_shift * shifted.solution
            self.error = _compute_max_norm(self.residual)

    def _accept_best_multiple(self, multiply: LinearMap, direction: Array) -> None:
        """Take the multiple of each column of `direction` that has the least training error."""
        values = multiply(direction)
        factors = self._divide_or_zero((values * self.targets).sum(axis=0), (values * values).sum(axis=0))
        if np.isfinite(_compute_max_norm(factors)):
            self.propose_solution(multiply, factors * direction, force=True)

    def _compute_training_error(self) -> float:
        """‖targets − Kβ‖²."""
        return float(((self.residual + self.shifts[:, None] * self.solution) ** 2).sum())

    def _run_conjugate_gradients(
        self, multiply: LinearMap, precondition: LinearMap, target_error: float, max_steps_per_digit: float
    ) -> tuple[Array, Array, bool]:
        """The best and the last correction, for all columns, and whether the best reached `target_error`."""
        residual = self.residual
        best_correction = correction = direction = self._xp.zeros_like(residual)
        best_error = self.error
        previous_energy = self._xp.zeros(residual.shape[1])
        first_step = self.steps
        while self.steps - first_step < max_steps_per_digit * (1 + np.log10(self.error / best_error)):
            preconditioned = precondition(residual)
            energy = (residual * preconditioned).sum(axis=0)
            direction = preconditioned + self._divide_or_zero(energy, previous_energy) * direction
            image = self._multiply_shifted(multiply, direction)
            step_length = self._divide_or_zero(energy, (direction * image).sum(axis=0))
            correction = correction + step_length * direction
            residual = residual - step_length * image
            previous_energy = energy
            self.steps += 1
            if (error := _compute_max_norm(residual)) < best_error:
                best_correction, best_error = correction, error
            has_ended = best_error <= target_error or not np.isfinite(error) or self.steps >= self._max_steps
            if has_ended or self.should_stop(best_error):
                break
        return best_correction, correction, best_error <= target_error

    def _multiply_shifted(self, multiply: LinearMap, vectors: Array) -> Array:
        return multiply(vectors) + self.shifts[:, None] * vectors

    def _divide_or_zero(self, numerators: Array, denominators: Array) -> Array:
        """A denominator is zero for a column that is solved exactly."""
        return numerators / self._xp.where(denominators == 0, np.inf, denominators)


def _compute_max_norm(vectors: Array) -> float:
    return float(abs(vectors).max())
