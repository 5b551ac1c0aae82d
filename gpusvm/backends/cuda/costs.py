"""The GPU cost model, which bounds the duration of a launch.

A running kernel cannot be interrupted, and a display driver's watchdog kills one after a few seconds.
"""

from functools import cache

import cupy
import numpy as np

from gpusvm.backends.records import DIFFERENCE, Points

SPARSE_COST = 32
"""The cost of one nonzero of a sparse row, in dense multiply-adds."""
MERGE_COST = 80
"""`SPARSE_COST` for the DIFFERENCE metric, which merges each pair of sparse rows."""
TENSOR_CORE_SPEEDUP = 6
"""Relative to plain float32 multiply-adds."""
WORK_PER_MULTIPROCESSOR = 4e9
"""Float32 multiply-adds per launch: 0.1 s at half the throughput of the oldest supported GPUs."""


@cache
def _get_attributes(device_index: int) -> dict[str, int]:
    return cupy.cuda.Device(device_index).attributes


def count_multiprocessors() -> int:
    return _get_attributes(cupy.cuda.runtime.getDevice())["MultiProcessorCount"]


def get_work_limit() -> float:
    """Return the maximum number of float32 multiply-adds to queue at once."""
    return count_multiprocessors() * WORK_PER_MULTIPROCESSOR


def estimate_entry_cost(points: Points) -> float:
    """Estimate the float32 multiply-adds per kernel entry, without tensor cores.

    Most GPUs are 32 or 64 times slower in float64.
    """
    ratio = _get_attributes(cupy.cuda.runtime.getDevice())["SingleToDoublePrecisionPerfRatio"]
    slowdown = 1 if points.bias.dtype == np.float32 else ratio / 2
    if not len(points.indptr):
        return (16 + points.width) * slowdown
    nonzero_count = min(points.max_length, len(points.values) / max(len(points.bias), 1))
    return 16 * slowdown + (MERGE_COST if points.metric == DIFFERENCE else SPARSE_COST) * nonzero_count


class Throttle:
    """Synchronises whenever the queued work reaches the limit, so that the host can handle Ctrl-C."""

    def __init__(self) -> None:
        self._queued_work = 0.0

    def add_work(self, work: float) -> None:
        """Call before queuing `work` multiply-adds."""
        if self._queued_work and self._queued_work + work > get_work_limit():
            cupy.cuda.get_current_stream().synchronize()
            self._queued_work = 0
        self._queued_work += work
