"""Checks too large or too slow for the test suite: sizes above 2³¹, Ctrl-C and memory use."""

import argparse
import os
import signal
import sys
import threading
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from sklearn.exceptions import ConvergenceWarning

from bench import datasets, generated
from gpusvm import SVC, GridSearchCV, KernelRidge, certify
from gpusvm.kernels import Kernel

type CheckResults = Iterator[tuple[bool, str]]
"""Whether each check passed, and a summary of its measurements."""


def check_unscaled(device: str, directory: Path | None) -> CheckResults:
    X, y, *_ = datasets.load_libsvm("svmguide1", directory)
    parameters: dict[str, Any]
    for parameters in ({}, {"gamma": "auto"}, {"kernel": "linear"}, {"C": 1e5}, {"tol": 1e-9}):
        model = SVC(device=device, **parameters).fit(X, y)
        gap = certify(model, X, y).kkt_gap
        yield gap <= model.tol, f"svmguide1 {parameters}: gap {gap:.2g} in {model.report_.seconds:.2f} s"


def check_many_rows(device: str, directory: Path | None) -> CheckResults:
    """Rows × working set exceeds 2³¹, and only the last rows lie near the boundary."""
    row_count = 4_300_000
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % 2
    X = rng.random((row_count, 2), np.float32)
    X[:, 0] += np.where(y, 3, -4)
    X[-2000:, 0] = rng.normal(size=2000) + y[-2000:] - 0.5
    model = SVC(gamma=0.5, device=device).fit(X, y)
    gap = certify(model, X, y, device=device).kkt_gap
    tail_fraction = float(np.mean(model.support_ >= row_count - 2000))
    yield (
        gap <= model.tol and tail_fraction > 0.9,
        f"{row_count:,} rows: gap {gap:.2g} in {model.report_.seconds:.1f} s",
    )


def check_many_entries(device: str, directory: Path | None) -> CheckResults:
    """Rows × features exceeds 2³¹. Pages of zeros that are never written take no memory."""
    X_tail, y, *_ = generated.make_clusters(None, row_count=100, feature_count=1024)
    row_count = 2**21 + 1000
    X = np.zeros((row_count, 1024), np.float32)
    labels = np.zeros(row_count, int)
    X[-100:] = X_tail
    labels[-100:] = y
    model = SVC(gamma=1 / 1024, device=device).fit(X, labels)
    products = Kernel("rbf", model.gamma_)(X_tail, model.support_vectors_)
    expected = products @ model.dual_coef_[0] + model.intercept_
    error = abs(model.decision_function(X)[-100:] - expected).max()
    gap = certify(model, X, labels, device=device).kkt_gap
    yield (
        error < 1e-3 and gap <= model.tol,
        f"{X.size:,} entries: gap {gap:.2g}, last rows off by {error:.1g}",
    )


def check_interrupts(device: str, directory: Path | None) -> CheckResults:
    """A job that ends before its Ctrl-C is run again, so a fast device is interrupted too."""
    X, y, *_ = generated.make_clusters(None, row_count=60_000, feature_count=400, flip_y=0.5)
    narrow = np.ascontiguousarray(X[:, :4])
    fitted = SVC(device=device).fit(X[:6000], y[:6000])
    ridge = KernelRidge(1e-5, kernel="rbf", device=device)
    jobs: dict[str, Callable[[], Any]] = {
        "a wide fit": lambda: SVC(device=device).fit(X, y),
        "a narrow fit": lambda: SVC(C=100, device=device).fit(narrow, y),
        "a search": lambda: GridSearchCV(SVC(device=device), {"gamma": [1, 9]}).fit(
            narrow[:20_000], y[:20_000]
        ),
        "a prediction": lambda: fitted.decision_function(X),
        "a Cholesky factor": lambda: ridge.fit(narrow[:12_000], y[:12_000]),
        "an indefinite matrix": lambda: KernelRidge(kernel="sigmoid", coef0=-1, device=device).fit(
            narrow[:12_000], y[:12_000]
        ),
        "a singular matrix": lambda: KernelRidge(0, kernel="poly", device=device).fit(
            narrow[:6000], y[:6000]
        ),
    }
    for name, job in jobs.items():
        threads = set(threading.enumerate())
        latency = max(_measure_interrupt_latency(job, delay) for delay in (0.3, 1.1, 2.3, 4.1))
        leaked_thread_count = len(set(threading.enumerate()) - threads)
        yield (
            latency < 1 and not leaked_thread_count,
            f"{name} stops within {latency:.2f} s, and leaves {leaked_thread_count} threads",
        )


def check_small_fits(device: str, directory: Path | None) -> CheckResults:
    X, y, *_ = generated.make_clusters(None, row_count=300, feature_count=20)
    resident_bytes = []
    for _ in range(1100):
        SVC(device=device).fit(X, y).predict(X)
        resident_bytes.append(_get_resident_bytes())
    added_bytes = resident_bytes[-1] - resident_bytes[100]
    yield added_bytes < 2**22, f"1,000 small fits add {added_bytes / 1e6:.1f} MB"


def check_cache_size(device: str, directory: Path | None) -> CheckResults:
    X, y, *_ = generated.make_clusters(None, row_count=10_000, feature_count=600, flip_y=0.3)
    SVC(device="cpu").fit(X[:2000], y[:2000])
    for megabytes in (10, 200):
        tracemalloc.start()
        SVC(cache_size=megabytes, device="cpu").fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        summary = f"cache_size={megabytes} on {X.nbytes / 1e6:.0f} MB of rows peaks at {peak / 1e6:.0f} MB"
        yield peak < megabytes * 2**20 + 4 * X.nbytes, summary


def check_workers(device: str, directory: Path | None) -> CheckResults:
    """Each worker's kernel matrix, 10 GB, exceeds its fraction of the free memory."""
    free_bytes = psutil.virtual_memory().available
    with _sample_added_memory() as added_bytes, ProcessPoolExecutor(16, get_context("spawn")) as pool:
        list(pool.map(_fit_with_time_limit, [device] * 16))
    yield (
        max(added_bytes) < 0.9 * free_bytes,
        f"16 workers take {max(added_bytes) / 1e9:.1f} GB of {free_bytes / 1e9:.1f} GB free",
    )


def _fit_with_time_limit(device: str) -> None:
    X, y, *_ = generated.make_clusters(None, row_count=50_000, feature_count=130, flip_y=0.3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        SVC(max_time=30, device=device).fit(X, y)


def _measure_interrupt_latency(job: Callable[[], Any], delay: float) -> float:
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    interrupt_time = time.perf_counter() + delay  # the timer itself is late if a call holds the GIL
    timer.start()
    with suppress(KeyboardInterrupt):
        while True:
            job()
    latency = time.perf_counter() - interrupt_time
    timer.join()
    return latency


def _get_resident_bytes() -> int:
    """Return the resident memory of this process and its children."""
    total = 0
    parent = psutil.Process()
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def _sample_added_memory() -> Iterator[list[int]]:
    start = _get_resident_bytes()
    samples = [0]
    done = threading.Event()

    def sample_memory() -> None:
        while not done.wait(0.02):
            samples.append(_get_resident_bytes() - start)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


CHECKS = {
    check.__name__.removeprefix("check_"): check
    for check in (
        check_unscaled,
        check_small_fits,
        check_cache_size,
        check_interrupts,
        check_many_rows,
        check_many_entries,
        check_workers,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.hard_inputs", description=__doc__)
    parser.add_argument("--checks", nargs="+", default=list(CHECKS), choices=CHECKS)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--data", type=Path, metavar="DIRECTORY", help="svmguide1 is downloaded if it is not there"
    )
    arguments = parser.parse_args()
    has_failed = False
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    for name in arguments.checks:
        for has_passed, summary in CHECKS[name](arguments.device, arguments.data):
            print(f"{'ok' if has_passed else 'FAILED':6} {name}: {summary}", flush=True)
            has_failed |= not has_passed
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
