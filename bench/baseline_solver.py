"""A plain CuPy working-set solver that follows the descriptions of cuML and ThunderSVM, but is neither.

Each round sorts the gradient, keeps half of the working set, and runs SMO on it in one thread block.
Kernel entries are float32 and the state is float64. There is no cache and no shrinking.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cupy
import numpy as np

WORKING_SET_SIZE = 1024
WARP_SIZE = 32


@dataclass(frozen=True)
class AugmentedRows:
    """Rows with extra columns, so that one matmul gives the argument of the kernel's last operation."""

    left: Any
    right: Any
    kernel: str
    degree: int

    @classmethod
    def load(cls, X: np.ndarray, kernel: str, gamma: float, degree: int, coef0: float) -> "AugmentedRows":
        X = cupy.asarray(X, np.float32)
        ones = cupy.ones((len(X), 1), np.float32)
        if kernel == "rbf":
            norms = -gamma * (X * X).sum(axis=1, keepdims=True)
            left = [2 * gamma * X, norms, ones]
            right = [X, ones, norms]
        elif kernel == "poly":
            left = [gamma * X, coef0 * ones]
            right = [X, ones]
        elif kernel == "linear":
            return cls(X, X, kernel, degree)
        else:
            raise ValueError(
                f"kernel={kernel!r} is not supported by the baseline: use 'rbf', 'poly' or 'linear'."
            )
        return cls(cupy.concatenate(left, axis=1), cupy.concatenate(right, axis=1), kernel, degree)

    def __getitem__(self, rows: Any) -> "AugmentedRows":
        return AugmentedRows(self.left[rows], self.right[rows], self.kernel, self.degree)

    def __len__(self) -> int:
        return len(self.left)

    def compute_kernel(self, other: "AugmentedRows") -> Any:
        block = self.left @ other.right.T
        if self.kernel == "rbf":
            cupy.exp(block, out=block)
        elif self.kernel == "poly":
            block **= self.degree
        return block


def solve_dual(
    rows: AugmentedRows, linear: np.ndarray, bounds: np.ndarray, tol: float
) -> tuple[np.ndarray, float]:
    """Minimise ½ βᵀKβ + linearᵀβ, with Σβ = 0 and each β between 0 and its signed bound.

    Variable `v` belongs to row `v % len(rows)`. Returns β and the intercept.
    """
    gradient = cupy.asarray(linear, np.float64)
    lower = cupy.asarray(np.minimum(bounds, 0), np.float64)
    upper = cupy.asarray(np.maximum(bounds, 0), np.float64)
    beta = cupy.zeros(len(linear), np.float64)
    gradient_by_row = gradient.reshape(-1, len(rows))
    working_set = cupy.arange(min(len(linear), WORKING_SET_SIZE))
    while True:
        if len(linear) > WORKING_SET_SIZE:
            working_set = _select_working_set(
                gradient, beta > lower, beta < upper, kept=working_set[-(WORKING_SET_SIZE // 2) :]
            )
        working_rows = rows[working_set % len(rows)]
        values = beta[working_set]
        state = (
            working_rows.compute_kernel(working_rows),
            gradient[working_set],
            lower[working_set],
            upper[working_set],
            values,
        )
        thread_count = -(-len(working_set) // WARP_SIZE) * WARP_SIZE
        _compile_smo_kernel()((1,), (thread_count,), (*state, np.int32(len(working_set)), np.float32(tol)))
        deltas = values - beta[working_set]
        changed = cupy.flatnonzero(deltas)
        if len(changed) == 0:  # the set has the maximal violators, so the whole problem is within `tol`
            return beta.get(), _compute_intercept(gradient.get(), beta.get(), bounds)
        beta[working_set] = values
        gradient_by_row += deltas[changed].astype(np.float32) @ working_rows[changed].compute_kernel(rows)


def _select_working_set(gradient: Any, is_in_low_set: Any, is_in_up_set: Any, kept: Any) -> Any:
    """Return `kept`, followed by the maximal violators from both ends of the sorted gradient."""
    order = cupy.argsort(gradient)
    is_in_low_set[kept] = is_in_up_set[kept] = False
    free_slot_count = WORKING_SET_SIZE - len(kept)
    low_indices = order[is_in_low_set[order]][-(free_slot_count // 2) :]
    is_in_up_set[low_indices] = False
    up_indices = order[is_in_up_set[order]][: free_slot_count - len(low_indices)]
    return cupy.concatenate([kept, low_indices, up_indices])


def _compute_intercept(gradient: np.ndarray, beta: np.ndarray, bounds: np.ndarray) -> float:
    is_in_low_set = beta > np.minimum(bounds, 0)
    is_in_up_set = beta < np.maximum(bounds, 0)
    if (is_in_low_set & is_in_up_set).any():
        return -gradient[is_in_low_set & is_in_up_set].mean()
    return -(gradient[is_in_low_set].max() + gradient[is_in_up_set].min()) / 2


@functools.cache
def _compile_smo_kernel() -> Any:
    return cupy.RawKernel(Path(__file__).with_name("baseline_smo.cu").read_text("utf-8"), "baseline_smo")
