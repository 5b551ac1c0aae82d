"""The usable core count, and a thread pool of that size.

The pool runs `nogil` functions on plain threads, because each of Numba's threading layers is unsafe under
either threads or fork. A pool lasts for one fit or prediction.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import joblib
import numba
from threadpoolctl import ThreadpoolController

from gpusvm.utils.memory import WORKER_MEMORY_FRACTION, is_worker

THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

count_host_cores = cache(joblib.cpu_count)
_get_threadpool_controller = cache(ThreadpoolController)


def count_usable_cores() -> int:
    """Return the core count, limited by threadpoolctl and by the variables that joblib sets in workers."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return 1
    controller = _get_threadpool_controller()
    # threadpoolctl does not detect Apple's Accelerate, so there only the OpenMP runtime records its limit.
    pools = controller.select(user_api="blas").lib_controllers or controller.lib_controllers
    limits = [pool.num_threads for pool in pools]
    limits += [int(value) for name in THREAD_LIMIT_VARIABLES if (value := os.getenv(name, "")).isdigit()]
    return max(1, min([count_host_cores(), *filter(None, limits)]))


class ThreadPool:
    def __init__(self) -> None:
        self._executor: ThreadPoolExecutor | None = None

    @cached_property
    def size(self) -> int:
        return count_usable_cores()

    def get_host_fraction(self) -> float:
        """Return the fraction of the host's memory that this process may use.

        It is the fraction of usable cores. A worker is assumed to have siblings even without a core limit.
        """
        return min(self.size / count_host_cores(), WORKER_MEMORY_FRACTION if is_worker() else 1)

    def run_parallel(self, task: Callable[[int], None], worker_count: int, is_long: bool) -> None:
        """Call `task` with each index below `worker_count`, and wait for all calls.

        The calling thread runs index 0 unless `is_long`, since compiled code cannot handle an interrupt.
        """
        if worker_count == 1 and not is_long:
            return task(0)
        if self._executor is None:
            self._executor = ThreadPoolExecutor(self.size, "gpusvm")
        futures = [self._executor.submit(task, index) for index in range(0 if is_long else 1, worker_count)]
        if not is_long:
            task(0)
        for future in futures:
            if is_long or not future.cancel():  # a call that has not started has no tasks left
                future.result()
        return None

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None
