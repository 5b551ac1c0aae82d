"""Fits from threads, from forked and spawned workers, and with no writable cache directory."""

import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import gpusvm
from gpusvm import SVC
from gpusvm.backends import choose_backend, get_cache_budget
from tests.estimators.svm_types import make_data


def compute_decision_values(seed, device="cpu"):
    X, y, _ = make_data(SVC, 1500, features=20, seed=seed)
    return SVC(cache_size=50, device=device).fit(X, y).decision_function(X)


def get_cache_memory_fraction():
    with choose_backend("cpu", 0) as backend:
        return get_cache_budget(backend, None) / psutil.virtual_memory().available


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_threads_reproduce_the_serial_result(device):
    serial = [compute_decision_values(seed, device) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(compute_decision_values, range(4), [device] * 4)), serial)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_worker_reproduces_the_result_within_a_sixteenth_of_memory(method):
    expected = compute_decision_values(0)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_array_equal(pool.submit(compute_decision_values, 0).result(), expected)
        assert 16 * pool.submit(get_cache_memory_fraction).result() < 0.9


@pytest.mark.filterwarnings("ignore:sys._clear_type_cache:DeprecationWarning")
def test_small_fits_do_not_leak_memory():
    X, y, _ = make_data(SVC)

    def measure_memory_after(fit_count):
        for _ in range(fit_count):
            SVC(device="cpu").fit(X, y).predict(X)
        gc.collect()
        sys._clear_type_cache()  # which keeps a few thousand attribute names alive
        return tracemalloc.get_traced_memory()[0]

    measure_memory_after(5)
    tracemalloc.start()
    try:
        before = measure_memory_after(20)
        assert measure_memory_after(100) - before < 100 * np.dtype(float).itemsize * len(X)
    finally:
        tracemalloc.stop()


def test_fit_works_without_a_writable_jit_cache(tmp_path):
    """A regular file occupies the path of each cache directory, which blocks even the superuser."""
    package = shutil.copytree(
        Path(gpusvm.__file__).parent, tmp_path / "gpusvm", ignore=shutil.ignore_patterns("__pycache__")
    )
    for directory in {source.parent for source in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    home = tmp_path / "home"
    home.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    script = (
        "import gpusvm.io.libsvm.row_reader, gpusvm.search.grid, gpusvm.solver.smo.active_set_qp;"
        "print(gpusvm.__file__, *gpusvm.SVC(device='cpu').fit([[0], [1]], [3, 4]).predict([[0.9]]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment | {"HOME": str(home)}, text=True
    )
    assert output.split() == [str(package / "__init__.py"), "4"]
