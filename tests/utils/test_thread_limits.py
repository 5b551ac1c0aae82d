"""Thread limits where threadpoolctl detects no BLAS, as with Apple's Accelerate."""

import pytest
import sklearn.cluster  # noqa: F401 (loads the OpenMP runtime)
from threadpoolctl import ThreadpoolController, threadpool_limits

from gpusvm.backends.cpu import threads


@pytest.fixture(autouse=True)
def hide_blas(monkeypatch) -> None:
    controller = ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(threads, "_get_threadpool_controller", lambda: controller)
    monkeypatch.setattr(threads, "count_host_cores", lambda: 8)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def test_threadpoolctl_limits_the_core_count() -> None:
    with threadpool_limits(3):
        assert threads.count_usable_cores() == 3


def test_accelerate_variable_limits_the_core_count(monkeypatch) -> None:
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
    with threadpool_limits(5):
        assert threads.count_usable_cores() == 2
