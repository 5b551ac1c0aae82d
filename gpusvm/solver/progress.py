"""The step counts and limits of a solve, and its progress callback."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpusvm.utils.arrays import Booleans, Floats, Integers

INNER_TOLERANCE_FACTOR = 0.9
"""SMO stops at this fraction of `tolerance`, so the float64 check passes despite rounding error."""
STEP_LIMIT, STEP_LIMIT_PER_VARIABLE = 5e7, 1e3
"""The default limit of a problem, far above what one that makes progress needs."""
NEWTON_THRESHOLD, NEWTON_THRESHOLD_PER_VARIABLE = 2e4, 30
"""A problem that takes more steps is ill-conditioned. It pauses for Newton steps at each doubling."""


@dataclass(frozen=True)
class ProgressSnapshot:
    """The state of a solve at a convergence check."""

    gap: float
    tolerance: float
    """With `gap`, that of the problem furthest from its tolerance."""
    finished_count: int
    problem_count: int
    rounds: int


type ProgressCallback = Callable[[ProgressSnapshot], bool | None]
"""Called at each convergence check. Returning True stops the solve at a feasible point."""


class Progress:
    def __init__(self, max_steps: int | None, callback: ProgressCallback | None) -> None:
        self.rounds = 0
        self.serial_steps = 0
        """The SMO steps that had to follow one another: those of the longest problem of each sub-batch."""
        self.is_stopped = False
        self._max_steps = max_steps
        self._callback = callback

    def begin_batch(self, problem_count: int) -> None:
        self._problem_count = problem_count
        self._started_count = 0

    def begin_sub_batch(self, sizes: Integers) -> None:
        self._started_count += len(sizes)
        self.steps = np.zeros(len(sizes))
        self.overlapped_steps = np.zeros(len(sizes))
        """Those that ran in parallel with a longer subproblem of the same problem."""
        self._step_limits = STEP_LIMIT + STEP_LIMIT_PER_VARIABLE * sizes
        if self._max_steps is not None:
            self._step_limits[:] = self._max_steps
        self._newton_thresholds = NEWTON_THRESHOLD + NEWTON_THRESHOLD_PER_VARIABLE * sizes

    def end_sub_batch(self) -> None:
        self.serial_steps += int((self.steps - self.overlapped_steps).max())

    def find_paused(self) -> Booleans:
        """The problems that have reached their Newton threshold."""
        return (
            (self.steps >= self._newton_thresholds) & (self.steps < self._step_limits) & (not self.is_stopped)
        )

    def resume_paused(self) -> None:
        self._newton_thresholds = np.where(self.find_paused(), 2 * self.steps, self._newton_thresholds)

    def abandon_problems(self, problems: Integers | Booleans) -> None:
        self._step_limits[problems] = 0

    def find_interrupted(self, steps: Integers) -> Booleans:
        """Which problems, having taken these `steps`, were stopped by the callback or by `max_steps`."""
        return self.is_stopped | (steps >= (np.inf if self._max_steps is None else self._max_steps))

    def get_remaining_steps(self) -> Floats:
        limits = np.minimum(self._step_limits, self._newton_thresholds)
        return np.maximum(limits - self.steps, 0) * (not self.is_stopped)

    def report_progress(self, gaps: Floats, tolerances: Floats) -> None:
        """Pass the unfinished problems to the callback, which may stop this solve and all later ones."""
        if self._callback is not None and len(gaps):
            worst = np.argmax(gaps / tolerances)
            snapshot = ProgressSnapshot(
                gap=float(gaps[worst]),
                tolerance=float(tolerances[worst]),
                finished_count=self._started_count - len(gaps),
                problem_count=self._problem_count,
                rounds=self.rounds,
            )
            self.is_stopped |= bool(self._callback(snapshot))
