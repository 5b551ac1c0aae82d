"""Monitoring of one fit: `max_time`, the gap history, the progress bar and scikit-learn's callbacks."""

import math
import time
import warnings
from contextvars import ContextVar
from threading import Event
from typing import Any

import numpy as np

from gpusvm.solver import ProgressSnapshot
from gpusvm.utils.arrays import Floats

MAX_HISTORY_ROWS = 512
BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"

interrupt: ContextVar[Event | None] = ContextVar("interrupt", default=None)
"""Python raises `KeyboardInterrupt` only in the main thread. A worker thread polls this event instead."""


def check_interrupt(snapshot: ProgressSnapshot | None = None) -> None:
    """The minimal `ProgressCallback`: raise `KeyboardInterrupt` if this thread's `interrupt` event is set."""
    if (event := interrupt.get()) is not None and event.is_set():
        raise KeyboardInterrupt


class Monitor:
    """The `ProgressCallback` of a fit.

    `context` is the fit's callback context, if it has callbacks. Each convergence check ends a subtask of it.
    """

    def __init__(self, estimator: Any, context: Any = None) -> None:
        self.estimator = estimator
        self.context = context
        self.start_time = time.perf_counter()
        self.stopped_by: str | None = None
        self._history: list[tuple[float, float]] = []
        self._check_count = 0
        self._stride = 1
        self._max_gap = estimator.tol
        self._bar: Any = None
        self._subtask: Any = None

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def start(self, device: str) -> None:
        if self.estimator.verbose:
            name = f"{type(self.estimator).__name__} on {device}"
            self._bar = create_progress_bar(desc=name, total=1, bar_format=BAR_FORMAT, miniters=0)

    def __call__(self, snapshot: ProgressSnapshot) -> bool:
        check_interrupt()
        seconds = self.elapsed_seconds
        max_time = self.estimator.max_time
        # A problem's tolerance is in its own units, and may be 0 until its margin is positive.
        gap = self.estimator.tol * snapshot.gap / snapshot.tolerance if snapshot.tolerance > 0 else math.inf
        self._record_history(seconds, gap)
        if self._bar is not None:
            self._update_bar(gap, snapshot.finished_count, snapshot.problem_count)
        if self.context is not None and self._end_subtask():
            self.stopped_by = "a callback"
        elif max_time is not None and seconds >= max_time and snapshot.rounds:  # always allow one round
            self.stopped_by = f"max_time={max_time:g}"
        if self.context is not None and self.stopped_by is None:
            self._subtask = self.context.subcontext("rounds").call_on_fit_task_begin(estimator=self.estimator)
        return self.stopped_by is not None

    def finish(self, gap: float, finished_count: int, problem_count: int) -> Floats:
        """Record the final `gap`, and return the history as rows of (seconds, gap)."""
        self._end_subtask()
        if self._bar is not None:
            self._update_bar(gap, finished_count, problem_count)
        self.close()
        return np.array([*self._history, (self.elapsed_seconds, gap)])

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _end_subtask(self) -> bool:
        subtask, self._subtask = self._subtask, None
        return subtask is not None and subtask.call_on_fit_task_end(estimator=self.estimator)

    def _record_history(self, seconds: float, gap: float) -> None:
        if self._check_count % self._stride == 0:
            self._history.append((seconds, gap))
            if len(self._history) == MAX_HISTORY_ROWS:
                self._history = self._history[::2]
                self._stride *= 2
        self._check_count += 1

    def _update_bar(self, gap: float, finished_count: int, problem_count: int) -> None:
        """An unfinished problem counts as the fraction of log(max gap / tol) that has been eliminated."""
        tol = self.estimator.tol
        fraction = 0.0
        if tol < gap < math.inf:
            self._max_gap = max(self._max_gap, gap)
            fraction = 1 - math.log(gap / tol) / math.log(self._max_gap / tol)
        postfix = f"gap {gap:.2g} for tol {tol:g}, {finished_count}/{problem_count} problems"
        self._bar.set_postfix_str(postfix, refresh=False)
        progress = (finished_count + fraction * (problem_count - finished_count)) / problem_count
        self._bar.update(progress - self._bar.n)


def create_progress_bar(**options: Any) -> Any:
    """Create a tqdm bar for a terminal or a notebook, without tqdm's persistent monitor thread."""
    # In a notebook without ipywidgets, importing `tqdm.auto` warns, although its text bar works there.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    return type("tqdm", (tqdm,), {"monitor_interval": 0})(dynamic_ncols=True, **options)
