"""An active-set method for a small dense problem.

At a large C, SMO may need a million steps to optimise a hundred free variables whose kernel block is nearly
singular. Newton steps on those variables converge whatever the conditioning. Each step either reaches
their optimum, after which the worst violator is freed, or ends on a bound, where its variable is fixed.
"""

import numpy as np

from gpusvm.utils.arrays import Booleans, Floats, Integers
from gpusvm.utils.jit import compile_cached

DAMPING = 1e-11
"""Relative to the largest K[i, i]. It keeps the factor nonsingular, and does not change the optimum."""
_compile = compile_cached(fastmath={"reassoc", "contract"})


@_compile
def solve_active_set_qp(
    K: Floats,
    gradient: Floats,
    beta: Floats,
    lower: Floats,
    upper: Floats,
    group: Integers,
    tolerance: float,
    max_steps: int,
) -> int:
    """Update `beta` and `gradient` in place, until the KKT gap is `tolerance` or `max_steps` are taken.

    Return the number of steps, or −1 if the kernel is indefinite.
    """
    count = len(beta)
    size = np.intp(0)  # of the free set
    # The factor is of K + scale·11ᵀ on the free variables, which is the same problem while Σβ is fixed.
    factor = np.empty((count, count))
    free = np.empty(count, np.int64)
    is_free = np.zeros(count, np.bool_)
    step = np.empty(count)
    normals = np.empty((2, count))
    midpoints = np.empty(2)
    scale = 1e-300
    for variable in range(count):
        scale = max(scale, K[variable, variable])
    for variable in range(count):
        if lower[variable] < beta[variable] < upper[variable]:
            if not _append_row(factor, size, K, free, variable, scale):
                return -1
            is_free[variable] = True
            size += 1
    for steps in range(max_steps):
        if _compute_spread(gradient, group, free[:size], midpoints) <= tolerance / 4:
            worst = _find_worst_violator(gradient, beta, lower, group, is_free, midpoints, tolerance / 2)
            if worst < 0:
                return steps
            if not _append_row(factor, size, K, free, worst, scale):
                return -1
            is_free[worst] = True
            size += 1
        for i in range(size):
            step[i] = midpoints[group[free[i]]] - gradient[free[i]]
        _compute_newton_step(factor, group, free[:size], step, normals)
        length = 1.0
        blocking = -1
        for i in range(size):
            variable = free[i]
            distance = (upper[variable] if step[i] > 0 else lower[variable]) - beta[variable]
            if abs(distance) < length * abs(step[i]):
                length = abs(distance / step[i])
                blocking = i
        for i in range(size):
            variable = free[i]
            delta = length * step[i]
            beta[variable] = min(max(beta[variable] + delta, lower[variable]), upper[variable])
            row = K[variable]
            for other in range(count):
                gradient[other] += delta * row[other]
        if blocking >= 0:
            variable = free[blocking]
            beta[variable] = upper[variable] if step[blocking] > 0 else lower[variable]
            _delete_row(factor, size, free, blocking)
            is_free[variable] = False
            size -= 1
    return max_steps


@_compile
def _compute_spread(gradient: Floats, group: Integers, free: Integers, midpoints: Floats) -> float:
    """The largest range of the free variables' gradients within a group. Also set each group's midpoint."""
    spread = 0.0
    for group_index in range(2):
        lowest, highest = np.inf, -np.inf
        for variable in free:
            if group[variable] == group_index:
                lowest, highest = min(lowest, gradient[variable]), max(highest, gradient[variable])
        midpoints[group_index] = (lowest + highest) / 2 if lowest <= highest else 0.0
        spread = max(spread, highest - lowest)
    return spread


@_compile
def _find_worst_violator(
    gradient: Floats,
    beta: Floats,
    lower: Floats,
    group: Integers,
    is_free: Booleans,
    midpoints: Floats,
    threshold: float,
) -> int:
    """The fixed variable whose violation is the largest above `threshold`, or −1."""
    worst = -1
    for variable in range(len(beta)):
        sign = 1 if beta[variable] > lower[variable] else -1
        violation = (gradient[variable] - midpoints[group[variable]]) * sign
        if violation > threshold and not is_free[variable]:
            worst = variable
            threshold = violation
    return worst


@_compile
def _compute_newton_step(
    factor: Floats, group: Integers, free: Integers, step: Floats, normals: Floats
) -> None:
    """Turn the free variables' negative gradient into the best step that sums to 0 within each group."""
    size = len(free)
    _solve_triangular(factor, size, step)
    for group_index in range(2):
        for i in range(size):
            normals[group_index, i] = group[free[i]] == group_index
        _solve_triangular(factor, size, normals[group_index])
        if group_index:
            _remove_component(normals[1], normals[0], size)
        _remove_component(step, normals[group_index], size)
    for i in range(size - 1, -1, -1):
        row = factor[i]
        step[i] = value = step[i] / row[i]
        for j in range(i):
            step[j] -= value * row[j]
    for group_index in range(2):  # rounding error must not change the sums
        for i in range(size):
            normals[group_index, i] = group[free[i]] == group_index
        _remove_component(step, normals[group_index], size)


@_compile
def _remove_component(values: Floats, direction: Floats, size: int) -> None:
    product = squared_norm = 0.0
    for i in range(size):
        product += values[i] * direction[i]
        squared_norm += direction[i] ** 2
    for i in range(size if squared_norm else 0):
        values[i] -= product / squared_norm * direction[i]


@_compile
def _solve_triangular(factor: Floats, size: int, values: Floats) -> None:
    for i in range(size):
        row = factor[i]
        total = 0.0
        for j in range(i):
            total += row[j] * values[j]
        values[i] = (values[i] - total) / row[i]


@_compile
def _append_row(factor: Floats, size: int, K: Floats, free: np.ndarray, variable: int, scale: float) -> bool:
    """Append a row for `variable` to the Cholesky factor. Return False if the kernel is indefinite."""
    row = factor[size]
    pivot = K[variable, variable] + scale * (1 + DAMPING)
    for i in range(size):
        row[i] = K[variable, free[i]] + scale
    _solve_triangular(factor, size, row)
    for i in range(size):
        pivot -= row[i] ** 2
    row[size] = np.sqrt(abs(pivot))
    free[size] = variable
    return pivot > 0


@_compile
def _delete_row(factor: Floats, size: int, free: np.ndarray, index: int) -> None:
    """Delete row `index` of the Cholesky factor, and restore its triangular form by Givens rotations."""
    for i in range(index, size - 1):
        free[i] = free[i + 1]
        for column in range(i + 2):
            factor[i, column] = factor[i + 1, column]
    for i in range(index, size - 1):
        length = np.sqrt(factor[i, i] ** 2 + factor[i, i + 1] ** 2)
        cosine, sine = factor[i, i] / length, factor[i, i + 1] / length
        for j in range(i, size - 1):
            left, right = factor[j, i], factor[j, i + 1]
            factor[j, i] = cosine * left + sine * right
            factor[j, i + 1] = cosine * right - sine * left
