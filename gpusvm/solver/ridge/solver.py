"""Kernel ridge regression: (K + α / weights) β = y, by preconditioned conjugate gradients.

A Cholesky factor is the strongest preconditioner, so every method ends in the same check of the float64
residual. The methods are tried cheapest first, each until it proves too slow.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.linalg

from gpusvm.backends import get_cache_budget
from gpusvm.backends.linalg import LU, Cholesky, Pseudoinverse
from gpusvm.operators import KernelOperator, PrecomputedOperator
from gpusvm.solver.progress import ProgressCallback, ProgressSnapshot
from gpusvm.solver.ridge.preconditioners import (
    WoodburyInverse,
    build_nystroem_inverse,
    build_spectral_inverse,
    compute_feature_gram,
)
from gpusvm.solver.ridge.system import LinearMap, RidgeSystem
from gpusvm.utils.arrays import FLOAT32, FLOAT64, Array, Floats, to_dense, to_float64, to_host

MAX_DIRECT_ROWS = 512
"""Up to this many rows, a float64 Cholesky factor costs less than any alternative."""
RANK_PER_ROOT = 8
"""Landmarks per √n. Their set-up takes 2n·rank² operations, which then equals a few products."""
MIN_STEPS_PER_DIGIT = 6
"""Conjugate gradients are tried before a factorisation only if that costs this many steps for each digit."""
MAX_STEPS_PER_DIGIT = 300
"""Past this, the last method counts as stalled."""
MAX_RECOMPUTED_WIDTH = 32
"""With up to this many features, computing a float32 kernel value is about as fast as loading one."""
DIRECT_TOLERANCE = 1e-12
"""The target with a near-exact inverse, whatever `tol` is, since each step gains several digits."""
MAX_USABLE_ERROR = 0.1
"""A solve that stalls above this relative residual is repeated with `MIN_RELATIVE_SHIFT`."""
MIN_RELATIVE_SHIFT = 1e-13
"""Relative to the trace of K: a ridge that outweighs the float64 rounding error of K."""
MAX_SVD_WORK = 3e9
"""Rows × features² that LAPACK decomposes without delaying Ctrl-C for long."""


@dataclass(frozen=True)
class RidgeSolution:
    coefficients: Floats
    residuals: Floats
    """y − Kβ − αβ / weights, in float64."""
    error: float
    """The largest residual, relative to its target's largest magnitude."""
    converged: bool
    converged_count: int
    """Of the distinct alphas."""
    is_singular: bool
    """Whether the matrix had no inverse, so that the coefficients are a least-squares solution."""
    rounds: int
    """How often the float64 residual was measured."""
    steps: int


def solve_ridge(
    operator: KernelOperator,
    targets: Floats,
    weights: Floats,
    alphas: Floats,
    *,
    tol: float,
    progress_callback: ProgressCallback,
    max_steps: int | None = None,
    cache_size: float | None = None,
) -> RidgeSolution:
    """Solve for each column of `targets`, with its own alpha, to a residual of `tol` times its magnitude.

    The `weights` are positive, and `cache_size` is in MB.
    """
    xp = operator.backend.xp
    solver = _RidgeSolver(operator, weights, get_cache_budget(operator.backend, cache_size))
    scales = np.where(targets.any(axis=0), abs(targets).max(axis=0), 1.0)
    coefficients = np.empty(targets.shape)
    residuals = np.empty(targets.shape)
    rounds = steps = converged_count = 0
    distinct_alphas = np.unique(alphas)

    def report_progress(finished_count: int, error: float, step_count: int) -> bool | None:
        return progress_callback(
            ProgressSnapshot(error, tol, finished_count, len(distinct_alphas), step_count)
        )

    for index, alpha in enumerate(distinct_alphas):
        outputs = alphas == alpha
        shifts = to_float64(xp, alpha / weights)
        scaled_targets = to_float64(xp, targets[:, outputs] / scales[outputs])
        system = RidgeSystem(shifts, scaled_targets, max_steps, partial(report_progress, index))
        solver.solve_system(system, tol)
        if system.error > MAX_USABLE_ERROR and not (system.has_ended(tol) or solver.is_singular):
            solver.solve_regularised(system, tol)
        coefficients[:, outputs] = to_host(system.solution)
        residuals[:, outputs] = to_host(system.residual)
        rounds += system.rounds
        steps += system.steps
        converged_count += system.error + solver.estimate_rounding(coefficients[:, outputs]) <= tol
    return RidgeSolution(
        coefficients=coefficients * scales,
        residuals=residuals * scales,
        error=float(abs(residuals).max()),
        converged=converged_count == len(distinct_alphas),
        converged_count=converged_count,
        is_singular=solver.is_singular,
        rounds=rounds,
        steps=steps,
    )


class _RidgeSolver:
    """Chooses the methods that suit the data and the memory. The Gram matrix is stored on first use."""

    def __init__(self, operator: KernelOperator, weights: Floats, budget_bytes: float) -> None:
        self._operator = operator
        self._xp = operator.backend.xp
        self._weights = weights
        self._diagonal = operator.compute_diagonal()
        n, width = operator.X.shape
        max_columns = budget_bytes / (8 * n)
        self._can_factorise = operator.backend.traits.cholesky_matrix_count * n <= max_columns
        is_narrow = n > MAX_DIRECT_ROWS and 2 * width < min(n, max_columns)
        self._uses_features = operator.kernel.name == "linear" and is_narrow
        self._rank = int(max(1, min(RANK_PER_ROOT * n**0.5, n / 2, max_columns / 2)))
        self.is_singular = False

    def solve_system(self, system: RidgeSystem, tol: float) -> None:
        operator = self._operator
        if self._uses_features:
            self._solve_in_features(system, tol)
        elif self._can_factorise:
            self._try_iterating(system, tol)
            self._factorise(system, tol)
        else:
            multiply = self._bind_product(operator)
            precondition = self._build_preconditioner(operator, system)
            if not operator.is_stored and self._suits_float32(system):
                multiply_float32 = self._bind_product(operator, FLOAT32)
                system.refine_solution(multiply, precondition, tol, MAX_STEPS_PER_DIGIT / 3, multiply_float32)
            system.refine_solution(multiply, precondition, tol, MAX_STEPS_PER_DIGIT)

    def solve_regularised(self, system: RidgeSystem, tol: float) -> None:
        """Solve with a ridge that float64 resolves, and keep the result if its training error is lower."""
        extra_shift = MIN_RELATIVE_SHIFT * float(abs(self._diagonal).sum())
        if extra_shift > float(system.shifts.min()):
            system.solve_shifted(extra_shift, partial(self.solve_system, tol=max(tol, MAX_USABLE_ERROR / 10)))

    def estimate_rounding(self, coefficients: Floats) -> float:
        """About how far two float64 evaluations of Kβ differ. A smaller residual cannot be trusted."""
        diagonal = abs(self._diagonal)
        return float(
            4 * np.finfo(float).eps * np.sqrt(diagonal.max()) * np.sqrt(diagonal @ coefficients**2).max()
        )

    def _try_iterating(self, system: RidgeSystem, tol: float) -> None:
        """Run conjugate gradients for as long as they promise to cost less than a factorisation."""
        operator = self._operator
        n, output_count = system.targets.shape
        # A product costs little more for several columns than for one.
        steps_per_factor = (
            n / operator.backend.traits.cholesky_rows_per_product / (1 + (output_count - 1) / 8)
        )
        steps_per_digit = steps_per_factor / max(1, -np.log10(tol))
        # Nyström leaves a condition number near diagonal / ridge, and the steps grow as its square root.
        is_well_conditioned = 2 * self._diagonal.mean() <= steps_per_digit**2 * float(system.shifts.mean())
        if not (
            steps_per_digit >= MIN_STEPS_PER_DIGIT and is_well_conditioned and self._suits_float32(system)
        ):
            return
        if not operator.is_stored and operator.X.size <= MAX_RECOMPUTED_WIDTH * n:
            multiply_float32 = self._bind_product(operator, FLOAT32)
        else:
            operator, multiply_float32 = self._stored_operator, None
        precondition = self._build_preconditioner(operator, system)
        system.refine_solution(
            self._bind_product(operator), precondition, tol, steps_per_digit, multiply_float32
        )

    def _factorise(self, system: RidgeSystem, tol: float) -> None:
        starts_in_float32 = len(system.shifts) > MAX_DIRECT_ROWS and self._suits_float32(system)
        is_definite = False
        for dtype in (np.float32, np.float64) if starts_in_float32 else (np.float64,):
            if system.has_ended(tol):
                return
            multiply = self._bind_product(self._stored_operator)
            with suppress(np.linalg.LinAlgError):
                factor = Cholesky(self._stored_operator.X, system.shifts, dtype, system.should_stop_factoring)
                if system.is_stopped:  # the regression on the rows factored so far is better than none
                    system.propose_solution(multiply, factor(system.targets), force=not system.solution.any())
                system.refine_solution(multiply, factor, min(tol, DIRECT_TOLERANCE), max_steps_per_digit=2)
                is_definite = bool(system.shifts.any())
                del factor  # the memory budget allows only one
        if not (is_definite or system.has_ended(tol)):
            self._solve_indefinite(system, tol)

    def _solve_indefinite(self, system: RidgeSystem, tol: float) -> None:
        """For a sigmoid kernel, for example, or alpha=0."""
        roots = self._root_weights
        alpha = float(system.shifts[0]) * self._weights[0]
        multiply = self._bind_product(self._stored_operator)
        arguments = self._stored_operator.X, roots, alpha, system.should_stop_factoring
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            system.propose_solution(multiply, roots * LU(*arguments)(roots * system.targets))
        if not system.has_ended(tol):
            with suppress(np.linalg.LinAlgError):  # which here means that it was stopped
                solution = roots * Pseudoinverse(*arguments)(roots * system.targets)
                self._accept_least_squares(system, multiply, solution)

    def _solve_in_features(self, system: RidgeSystem, tol: float) -> None:
        """For the linear kernel of narrow rows, where K = FFᵀ has low rank."""
        features = to_float64(self._xp, to_dense(self._operator.X))

        def multiply(vectors: Array) -> Array:
            return features @ (features.T @ vectors)

        if system.shifts.any():
            inverse = WoodburyInverse(features.copy(), system.shifts)
            system.refine_solution(multiply, inverse, min(tol, DIRECT_TOLERANCE), max_steps_per_digit=20)
            if not system.has_ended(tol):
                del inverse  # the memory budget allows only one
                system.refine_solution(multiply, build_spectral_inverse(features, system.shifts), tol, 4)
            return
        roots = self._root_weights
        weighted = roots * features
        if weighted.size * weighted.shape[1] <= MAX_SVD_WORK:  # more accurate for badly scaled features
            pseudoinverse = self._xp.asarray(scipy.linalg.pinv(to_host(weighted)))
            solution = pseudoinverse.T @ (pseudoinverse @ (roots * system.targets))
            self._accept_least_squares(system, multiply, roots * solution)
            return
        with suppress(np.linalg.LinAlgError):
            ones = self._xp.ones((weighted.shape[1], 1))
            invert = Pseudoinverse(compute_feature_gram(weighted), ones, 0.0, system.should_stop_factoring)
            solution = weighted @ invert(invert(weighted.T @ (roots * system.targets)))
            self._accept_least_squares(system, multiply, roots * solution)

    def _accept_least_squares(self, system: RidgeSystem, multiply: LinearMap, solution: Array) -> None:
        system.propose_solution(multiply, solution, force=True)
        self.is_singular = True

    def _bind_product(self, operator: KernelOperator, dtype: np.dtype = FLOAT64) -> LinearMap:
        return partial(operator.multiply_vectors, max_rows=self._rank, dtype=dtype)

    def _build_preconditioner(self, operator: KernelOperator, system: RidgeSystem) -> LinearMap:
        return build_nystroem_inverse(operator, self._diagonal, self._weights, system.shifts, self._rank)

    def _suits_float32(self, system: RidgeSystem) -> bool:
        """Whether the ridge outweighs the rounding of the entries, and nothing is near float32's limits."""
        rounding = 2.0**-23 * float(np.linalg.norm(self._diagonal))
        return float(system.shifts.min()) > rounding > 1e-20 and float(system.shifts.max()) < 1e20

    @cached_property
    def _root_weights(self) -> Array:
        """As a column. Scaled by them, the least-squares problem is unweighted."""
        return to_float64(self._xp, np.sqrt(self._weights)[:, None])

    @cached_property
    def _stored_operator(self) -> PrecomputedOperator:
        return PrecomputedOperator(self._operator.backend, self._operator.compute_block())
