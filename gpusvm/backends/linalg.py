"""Dense factorisations, blocked into column panels because a BLAS call cannot be interrupted.

Each calls `should_stop` with the number of completed columns, and ends early if it returns True.
"""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import scipy.linalg

from gpusvm.utils.arrays import Array, get_namespace, is_on_device, to_host

type StopCallback = Callable[[int], bool]

PANEL_WIDTHS = {"numpy": 256, "cupy": 1024}
MAX_UNBLOCKED_PANELS = 5
"""A matrix of up to this many panels is factored in one call."""
EIGENVALUE_CUTOFF = 1e-12
"""Relative to the matrix norm. Eigenvalues well below this are rounding error, and are treated as zero."""
PROJECTION_COUNT = 3


class Cholesky:
    """Applies the inverse of matrix + diag(shifts), factored in `dtype`.

    Raises `LinAlgError` unless that matrix is positive definite. If `should_stop` ends the factorisation,
    only the completed leading block is inverted.
    """

    def __init__(
        self,
        matrix: Array,
        shifts: Array | float,
        dtype: type = np.float64,
        should_stop: StopCallback = lambda _: False,
    ) -> None:
        xp = get_namespace(matrix)
        diagonal = matrix.diagonal() + shifts
        # An offset far below rounding error prevents slow subnormal entries with a narrow kernel.
        floor = np.finfo(dtype).eps ** 2 * float(matrix.diagonal().max())
        self._panels: list[tuple[slice, Array]] = []
        """Columns of L, from their diagonal down."""
        for span in split_into_panels(matrix):
            if span.start and should_stop(span.start):
                self._panels = [
                    (columns, panel[: span.start - columns.start]) for columns, panel in self._panels
                ]
                break
            width = span.stop - span.start
            panel = xp.empty((len(matrix) - span.start, width), dtype)
            xp.add(matrix[span.start :, span], floor, out=panel)
            _get_diagonal_view(panel[:width])[...] = diagonal[span]
            for previous_span, previous_panel in self._panels:
                below = previous_panel[span.start - previous_span.start :]
                _subtract_product(panel, below, below[:width].T)
            panel[:width] = _factor_cholesky(panel[:width])
            if len(panel) > width:
                panel[width:] = _solve_triangular(panel[:width], panel[width:].T, lower=True).T
            self._panels.append((span, panel))

    def whiten(self, vectors: Array) -> Array:
        """Return L⁻¹ @ vectors. May overwrite `vectors`."""
        for span, panel in self._panels:
            width = panel.shape[1]
            solved = _solve_triangular(panel[:width], vectors[span], lower=True)
            if width == len(vectors):
                return solved
            vectors[span] = solved
            vectors[span.stop :] -= panel[width:] @ solved
        return vectors

    def __call__(self, vectors: Array) -> Array:
        first_panel = self._panels[0][1]
        leading = self.whiten(vectors[: len(first_panel)].astype(first_panel.dtype))
        for span, panel in reversed(self._panels):
            width = panel.shape[1]
            residual = leading[span] - panel[width:].T @ leading[span.stop :]
            leading[span] = _solve_triangular(panel[:width].T, residual, lower=False)
        solved = get_namespace(vectors).zeros(vectors.shape)
        solved[: len(leading)] = leading
        return solved


class LU:
    """Applies the inverse of R · matrix · R + shift · I, where R = diag(scales) and `scales` is a column.

    Raises `LinAlgError` on a zero pivot, or if `should_stop` ends the factorisation.
    """

    def __init__(self, matrix: Array, scales: Array, shift: complex, should_stop: StopCallback) -> None:
        xp = get_namespace(matrix)
        self._dtype = np.result_type(shift, float)
        self._panels: list[tuple[slice, Array, Array, Array]] = []
        """Per panel: its columns, their U above L, and the destination and source rows of pivoting."""
        for span in split_into_panels(matrix):
            if span.start and should_stop(span.start):
                raise np.linalg.LinAlgError("The factorisation was stopped.")
            panel = xp.ascontiguousarray(matrix[:, span] * scales * scales[span].T, self._dtype)
            _get_diagonal_view(panel[span])[...] += shift
            self._eliminate(panel)
            linalg = _get_linalg_module(panel)
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # zero pivot warning
                panel[span.start :], pivots = linalg.lu_factor(panel[span.start :], check_finite=False)
            if not panel[span].diagonal().all():
                raise np.linalg.LinAlgError("The matrix is singular.")
            order = np.arange(len(panel))
            for row, pivot_row in enumerate(span.start + to_host(pivots), span.start):
                order[row], order[pivot_row] = order[pivot_row], order[row]
            permuted_rows = np.flatnonzero(order != np.arange(len(panel)))
            self._panels.append((span, panel, xp.asarray(permuted_rows), xp.asarray(order[permuted_rows])))

    def __call__(self, vectors: Array) -> Array:
        vectors = vectors.astype(self._dtype, "C")
        self._eliminate(vectors)
        for span, panel, *_ in reversed(self._panels):
            vectors[span] = _solve_triangular(panel[span], vectors[span], lower=False)
            _subtract_product(vectors[: span.start], panel[: span.start], vectors[span])
        return vectors

    def _eliminate(self, columns: Array) -> None:
        for span, panel, permuted_rows, source_rows in self._panels:
            columns[permuted_rows] = columns[source_rows]
            columns[span] = _solve_triangular(panel[span], columns[span], lower=True, unit_diagonal=True)
            _subtract_product(columns[span.stop :], panel[span.stop :], columns[span])


class Pseudoinverse:
    """Applies the pseudoinverse of the symmetric A that `LU` inverts, without an uninterruptible SVD.

    The real part of (A + iδ)⁻¹ maps each eigenvalue λ to λ / (λ² + δ²), which is 1 / λ for λ ≫ δ.
    """

    def __init__(self, matrix: Array, scales: Array, shift: float, should_stop: StopCallback) -> None:
        norm = get_namespace(matrix).linalg.norm
        squared_norms = (
            float(norm(matrix[rows] * scales[rows] * scales.T)) ** 2 for rows in split_into_panels(matrix)
        )
        self._damping = EIGENVALUE_CUTOFF * (sum(squared_norms) ** 0.5 + shift) or 1.0
        self._inverse = LU(matrix, scales, shift + 1j * self._damping, should_stop)

    def __call__(self, vectors: Array) -> Array:
        solution = self._inverse(vectors).real
        # Each iteration multiplies by λ² / (λ² + δ²), which removes the null space component.
        for _ in range(PROJECTION_COUNT):
            solution = solution + self._damping * self._inverse(solution).imag
        return solution


def split_into_panels(matrix: Array, panels_per_slice: int = 1) -> list[slice]:
    row_count = len(matrix)
    step = panels_per_slice * PANEL_WIDTHS[get_namespace(matrix).__name__]
    step = row_count if row_count <= MAX_UNBLOCKED_PANELS * step else step
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def _get_diagonal_view(square: Array) -> Array:
    """Return a writable view of the diagonal of a contiguous square matrix."""
    return square.reshape(-1)[:: len(square) + 1]


def _subtract_product(target: Array, left: Array, right: Array) -> None:
    """Subtract left @ right from `target` in place.

    The host path uses SciPy's BLAS: NumPy bundles a separate one, and the two thread pools would contend.
    """
    if not len(target):
        return
    if is_on_device(target):
        target -= left @ right
    else:
        scipy.linalg.get_blas_funcs("gemm", [target])(-1, right.T, left.T, 1, target.T, overwrite_c=True)


def _factor_cholesky(matrix: Array) -> Array:
    """Return a matrix with L in its lower triangle. May overwrite `matrix`."""
    if not is_on_device(matrix):
        return scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)[0].T
    import cupyx

    with cupyx.errstate(linalg="raise"):
        return get_namespace(matrix).linalg.cholesky(matrix)


def _solve_triangular(triangle: Array, vectors: Array, **options: bool) -> Array:
    linalg = _get_linalg_module(triangle)
    return linalg.solve_triangular(triangle, vectors, overwrite_b=True, check_finite=False, **options)


def _get_linalg_module(array: Array) -> Any:
    return import_module("cupyx.scipy.linalg") if is_on_device(array) else scipy.linalg
