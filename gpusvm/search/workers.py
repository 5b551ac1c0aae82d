"""Running tasks on joblib's configured backend, with one GPU per worker."""

import itertools
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import sklearn
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from gpusvm.backends.cpu.threads import count_usable_cores
from gpusvm.backends.discovery import find_gpus, is_driver_installed
from gpusvm.estimators.monitor import check_interrupt, interrupt
from gpusvm.utils.blas_threads import limit_blas_threads

Task = tuple[Callable[..., Iterator[Any]], tuple[Any, ...]]
"""A generator function with its arguments."""
ResultCallback = Callable[[Any], None]
BATCHES_PER_CORE = 2
"""One batch's solver runs while the other executes Python code or solves its last problem."""
SATURATING_TASKS_PER_THREAD = 4
"""With this many, the cores stay busy to the end, and oversubscription only adds context switches."""


class _ThreadState(threading.local):
    worker_rank: int | None = None


_thread_state = _ThreadState()


@dataclass(frozen=True)
class Workers:
    n_jobs: int | None
    pre_dispatch: int | str
    device: str

    @property
    def has_shared_memory(self) -> bool:
        """Whether joblib is configured for threads."""
        return getattr(get_active_backend(prefer="threads")[0], "supports_sharedmem", False)

    def run_tasks(self, tasks: list[Task], on_result: ResultCallback, *, can_overlap: bool = False) -> None:
        """Call `on_result` with each yielded value: immediately, or after its task if in another process.

        With `can_overlap` and `n_jobs=None`, tasks on the CPU run in `BATCHES_PER_CORE` threads.
        """
        backend, _ = get_active_backend(prefer="threads")
        n_jobs = get_active_backend()[1] if self.n_jobs is None else self.n_jobs
        if not self.has_shared_memory:
            self._run_in_processes(tasks, on_result, -1 if n_jobs is None else n_jobs, backend)
            return
        if n_jobs is None and can_overlap and len(tasks) > 1 and not _list_gpus(self.device):
            n_jobs = min(BATCHES_PER_CORE, count_usable_cores())
        thread_count = min(backend.effective_n_jobs(n_jobs), len(tasks))
        if thread_count > 1:
            # A batch fills a GPU, and a second one would only compete for its memory.
            thread_count = min(thread_count, len(_list_gpus(self.device)) or thread_count)
        if thread_count > 1:
            _run_in_threads(tasks, on_result, thread_count)
            return
        for function, arguments in tasks:
            for result in function(*arguments):
                on_result(result)

    def _run_in_processes(
        self, tasks: list[Task], on_result: ResultCallback, n_jobs: int, backend: Any
    ) -> None:
        if not tasks:
            return
        return_as = "generator_unordered" if backend.supports_return_generator else "list"
        parallel = Parallel(n_jobs, pre_dispatch=self.pre_dispatch, batch_size=1, return_as=return_as)
        for results in parallel(
            delayed(_collect_results)(function, *arguments) for function, arguments in tasks
        ):
            for result in results:
                on_result(result)


def get_worker_device(device: str) -> str:
    """Resolve "auto" and "cuda" to this worker's GPU, if there are several."""
    if device not in ("auto", "cuda") or (rank := _get_worker_rank()) is None:
        return device
    if len(gpus := _list_gpus(device)) < 2:
        return device
    # Dask-CUDA rotates CUDA_VISIBLE_DEVICES per worker, so sort the GPUs into an order common to all.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    order = sorted(gpus, key=visible.__getitem__) if len(visible) > gpus[-1] else gpus
    return f"cuda:{order[rank % len(order)]}"


def _list_gpus(device: str) -> list[int]:
    # Checked first because `find_gpus` imports CuPy, which is slow.
    may_have_gpu = device != "cpu" and ("cupy" in sys.modules or is_driver_installed())
    return find_gpus().usable if may_have_gpu else []


def _get_worker_rank() -> int | None:
    """This worker's index among the workers on its host, or None outside a worker."""
    if _thread_state.worker_rank is not None:
        return _thread_state.worker_rank
    if (dask := sys.modules.get("distributed")) is not None:
        with suppress(ValueError):  # not in a Dask worker
            address = dask.get_worker().address
            get_host = dask.comm.get_address_host
            addresses = dask.get_client().nthreads()
            return sorted(peer for peer in addresses if get_host(peer) == get_host(address)).index(address)
    # A pool numbers its processes consecutively.
    identity = multiprocessing.current_process()._identity  # noqa: SLF001 (there is no public name)
    return identity[-1] if identity else None


def _collect_results(function: Callable[..., Iterable[Any]], *arguments: Any) -> list[Any]:
    return list(function(*arguments))


def _run_in_threads(tasks: list[Task], on_result: ResultCallback, thread_count: int) -> None:
    """Unlike joblib's threads, these are interrupted and joined after an exception or Ctrl-C."""
    ranks = itertools.count()
    callback_lock = threading.Lock()
    config = sklearn.get_config()
    stop_event = threading.Event()

    def initialize_worker() -> None:
        _thread_state.worker_rank = next(ranks)
        sklearn.set_config(**config)
        interrupt.set(stop_event)

    def run_task(function: Callable[..., Iterator[Any]], arguments: tuple[Any, ...]) -> None:
        for result in function(*arguments):
            check_interrupt()
            with callback_lock:
                on_result(result)

    # A solver's thread count follows the BLAS thread limit.
    batches_per_core = 1 if len(tasks) >= SATURATING_TASKS_PER_THREAD * thread_count else BATCHES_PER_CORE
    core_count = max(1, batches_per_core * count_usable_cores() // thread_count)
    limits = limit_blas_threads(core_count) if thread_count > batches_per_core else nullcontext()
    with limits, ThreadPoolExecutor(thread_count, "gpusvm-search", initialize_worker) as pool:
        try:
            # Grids usually ascend and a large γ or C is slowest, so submit in reverse order.
            for future in as_completed([pool.submit(run_task, *task) for task in reversed(tasks)]):
                future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_event.set()
            raise
