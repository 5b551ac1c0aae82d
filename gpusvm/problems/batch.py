"""The batch of quadratic programs that a solver takes, and the solution that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpusvm.utils.arrays import Booleans, Floats, Integers, compute_offsets
from gpusvm.utils.segments import Segments


@dataclass(frozen=True)
class Problems(Segments):
    """A ragged batch of quadratic programs over one kernel, as flat host arrays.

    Problem `p` owns the variables `offsets[p]:offsets[p + 1]`, at least one in each of its groups, and is

        minimise ½ βᵀKβ + linearᵀβ   over   lower ≤ β ≤ upper,

    where K[u, v] is the kernel of training rows `rows[u]` and `rows[v]`, and the sum of β within each group
    stays what it is in `start`. Bounds are finite, with lower < upper.

    Its KKT gap is the largest gradient over I_low (β > lower) minus the smallest over I_up (β < upper), in
    the group where that is larger.

    Parameters
    ----------
    offsets : ndarray of shape (n_problems + 1,)
        The index of each problem's first variable, then n_variables.
    rows : ndarray of shape (n_variables,)
        The training row of each variable.
    linear, lower, upper, start : ndarray of shape (n_variables,)
        The linear term, the bounds and a feasible β.
    tolerance : ndarray of shape (n_problems,)
        The KKT gap to reach.
    groups : bool ndarray of shape (n_variables,), default=None
        False for a variable of group 0 and True for one of group 1. None means one group.
    relative : bool, default=False
        Whether `tolerance` is in units of the margin, half the difference of the two groups' multipliers.
        A problem whose margin falls to the float64 rounding error stops there, unconverged.

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.problems import Problems
    >>> signs = np.array([1.0, -1.0])
    >>> problems = Problems(
    ...     offsets=np.array([0, 2]),
    ...     rows=np.arange(2),
    ...     linear=-signs,
    ...     lower=np.minimum(signs, 0),
    ...     upper=np.maximum(signs, 0),
    ...     start=np.zeros(2),
    ...     tolerance=np.array([1e-3]),
    ... )
    >>> len(problems)
    1
    """

    rows: Integers
    linear: Floats
    lower: Floats
    upper: Floats
    start: Floats
    tolerance: Floats
    groups: Booleans | None = None
    relative: bool = False

    def slice_problems(self, first: int, end: int) -> "Problems":
        variables = self.get_slice(first, end)
        return Problems(
            self.offsets[first : end + 1] - variables.start,
            self.rows[variables],
            self.linear[variables],
            self.lower[variables],
            self.upper[variables],
            self.start[variables],
            self.tolerance[first:end],
            None if self.groups is None else self.groups[variables],
            self.relative,
        )


@dataclass(frozen=True)
class Solution:
    """The result for a batch. `beta` and `gradient` are by variable, and the other arrays by problem."""

    beta: Floats
    gradient: Floats
    """Kβ + linear."""
    multipliers: Floats
    """For each problem and group, the gradient of the free variables; with one group, minus the intercept."""
    quadratic: Floats
    """βᵀKβ."""
    kkt_gap: Floats
    """Never negative, and never divided by the margin."""
    duality_gap: Floats
    """The primal minus the dual objective, at `multipliers`."""
    converged: Booleans
    steps: Integers

    def slice_problems(self, problems: Problems, first: int, end: int) -> "Solution":
        variables = problems.get_slice(first, end)
        by_problem = (getattr(self, field.name)[first:end] for field in fields(self)[2:])
        return Solution(self.beta[variables], self.gradient[variables], *by_problem)


def concatenate_problems(batches: Sequence[Problems]) -> Problems:
    """One batch of all their problems. They must agree in `relative` and in the number of groups."""
    if len(batches) == 1:
        return batches[0]
    arrays = _concatenate_fields(batches, [field.name for field in fields(Problems)[1:-1]])
    return replace(batches[0], offsets=compute_offsets(np.concatenate([b.sizes for b in batches])), **arrays)


def concatenate_solutions(solutions: Sequence[Solution]) -> Solution:
    if len(solutions) == 1:
        return solutions[0]
    return Solution(**_concatenate_fields(solutions, [field.name for field in fields(Solution)]))


def _concatenate_fields(records: Sequence[Any], names: list[str]) -> dict[str, Any]:
    return {
        name: np.concatenate([getattr(record, name) for record in records])
        for name in names
        if getattr(records[0], name) is not None
    }
