"""Fits and predictions when GPU memory is limited, and its release afterwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, GridSearchCV, KernelRidge, backends, certify, kernel_matrix
from gpusvm.backends import choose_backend
from tests.backends.examples import for_each_estimator, make_blobs, make_wide_blobs

MB = 1 << 20


def measure_peak_bytes(model, X, y, emulated):
    """Fit `model`, assert convergence, and return the peak device memory in bytes."""
    emulated.checked = False
    emulated.reset_counters()
    assert model.fit(X, y).report_.converged
    return emulated.counters.peak_bytes


def test_cache_size_limits_device_memory(emulated):
    X, y = make_wide_blobs()
    no_cache_peak, limited_peak, default_peak = (
        measure_peak_bytes(SVC(device="cuda", cache_size=size), X, y, emulated) for size in (1e-3, 2, None)
    )
    assert no_cache_peak < limited_peak <= no_cache_peak + 2 * MB < default_peak


def test_caches_of_sixteen_workers_fit_on_one_gpu(emulated):
    def get_budget():
        with choose_backend("cuda", 0) as backend:
            return backends.get_cache_budget(backend, None)

    with ThreadPoolExecutor(1) as pool:
        assert 16 * pool.submit(get_budget).result() < 0.9 * emulated.memory_bytes < 16 * get_budget()


def test_fit_releases_all_device_arrays(emulated):
    model = SVC(device="cuda").fit(*make_blobs())
    assert model.report_.converged and emulated.pools[0].used == 0


@pytest.fixture(params=["small", "busy", "limited"])
def limit_free_memory(request, emulated, cupy):
    """A function that limits free memory to `size` bytes: by GPU size, other arrays or CuPy's pool limit."""
    allocations = []

    def limit_memory(size):
        emulated.checked = False
        emulated.memory_bytes = size if request.param == "small" else 32 * MB
        if request.param == "busy":
            allocations.append(cupy.empty(emulated.memory_bytes - size, np.uint8))
        if request.param == "limited":
            cupy.get_default_memory_pool().set_limit(size)

    return limit_memory


def test_low_memory_reduces_the_cache_size(limit_free_memory):
    X, y = make_wide_blobs()
    limit_free_memory(7 * MB)  # the kernel matrix takes 10 MB
    model = SVC(device="cuda", cache_size=1000).fit(X, y)
    assert certify(model, X, y).kkt_gap <= 1.1 * model.tol


def test_low_memory_reduces_the_sub_batch_size(emulated):
    X, y = make_blobs(120, 8, class_count=8, distance=5)
    emulated.memory_bytes = MB  # the blocks of the 28 pairs take 3.5 MB
    model = SVC(device="cuda")
    measure_peak_bytes(model, X, y, emulated)
    assert certify(model, X, y).kkt_gap <= 1.1 * model.tol


def test_low_memory_reduces_the_working_set_size(emulated):
    X, y = make_blobs(1000, distance=8)
    emulated.memory_bytes = 2 * MB  # one block over all rows takes 8 MB
    model = SVC(device="cuda")
    measure_peak_bytes(model, X, y, emulated)
    assert certify(model, X, y).kkt_gap <= 1.1 * model.tol


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_prediction_input_may_exceed_device_memory(class_count, convert, emulated):
    X, y = make_blobs(2000, 64, class_count)
    model = SVC(device="cpu").fit(X[:60], y[:60])
    expected = model.predict(X), model.decision_function(X)
    emulated.checked = False
    emulated.memory_bytes = X.nbytes // 2
    model.set_params(device="cuda")
    assert_array_equal(model.predict(convert(X)), expected[0])
    assert_allclose(model.decision_function(convert(X)), expected[1], atol=1e-9)
    assert emulated.counters.kernel_launches


def test_search_runs_with_low_device_memory(emulated):
    X, y = make_blobs(60, class_count=3, distance=3)
    grid = {"C": [0.1, 1, 10]}
    emulated.checked = False
    emulated.memory_bytes = MB // 2
    actual, expected = (
        GridSearchCV(SVC(tol=1e-6, device=device), grid, cv=3, error_score="raise").fit(X, y).cv_results_
        for device in ("cuda", "cpu")
    )
    assert emulated.counters.kernel_launches
    assert_array_equal(actual["mean_test_score"], expected["mean_test_score"])


@pytest.mark.parametrize(("memory_bytes", "cache_size"), [(2 * MB, None), (1024 * MB, 0.5)])
def test_kernel_ridge_fits_without_storing_the_gram_matrix(memory_bytes, cache_size, emulated):
    X, y = make_blobs(600)
    targets = np.column_stack([y, X[:, 0]])
    emulated.memory_bytes = memory_bytes
    model = KernelRidge(kernel="rbf", device="cuda", cache_size=cache_size)
    assert measure_peak_bytes(model, X, targets, emulated) < 2 * MB  # the kernel matrix takes 2.7 MB
    expected = KernelRidge(kernel="rbf", device="cpu").fit(X, targets).predict(X)
    assert_allclose(model.predict(X), expected, atol=1e-4)


@for_each_estimator
def test_memory_error_reports_required_and_free_bytes(make_estimator, limit_free_memory):
    X, y = make_blobs(1024, 256)
    limit_free_memory(MB)
    with pytest.raises(MemoryError, match=rf"cuda:0.* {X.nbytes:,} bytes.* 1,04\d,\d+ bytes are free"):
        make_estimator("cuda").fit(X, y)


def test_search_raises_memory_error_when_data_does_not_fit(emulated):
    emulated.memory_bytes = MB
    with pytest.raises(MemoryError, match="bytes are free"):
        GridSearchCV(SVC(device="cuda"), {"C": [1, 2]}, error_score="raise").fit(*make_blobs(1024, 256))


@pytest.mark.parametrize(("memory_bytes", "uses_cublas"), [(16 * MB, True), (2 * MB, False)])
def test_cublas_is_used_only_if_its_operands_fit(memory_bytes, uses_cublas, emulated, monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cuda.gemm.MIN_JOB_WORK", 0)
    emulated.checked = False
    emulated.memory_bytes = memory_bytes
    X, _ = make_blobs(64, 2048, dtype=np.float32)
    assert_allclose(kernel_matrix(X, kernel="linear", device="cuda"), X @ X.T, rtol=1e-4, atol=1e-2)
    assert bool(emulated.counters.operations["gemmEx"]) == uses_cublas


@pytest.mark.parametrize(
    "model",
    [
        SVC(device="cuda"),
        KernelRidge(kernel="rbf", device="cuda"),
        GridSearchCV(SVC(gamma=0.005, device="cuda"), {"C": [1, 2]}, cv=2, refit=False, error_score="raise"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_large_job_returns_its_memory_to_the_driver(model, emulated, cupy):
    emulated.checked = False
    emulated.memory_bytes = 64 * MB
    X, y = make_wide_blobs()
    model.fit(X[:1100], y[:1100])
    assert emulated.counters.peak_bytes > 4 * MB
    assert cupy.cuda.runtime.memGetInfo()[0] >= 63 * MB


def test_an_interrupted_fit_returns_its_memory_to_the_driver(emulated, cupy, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("gpusvm.solver.progress.Progress.report_progress", raise_interrupt)
    emulated.checked = False
    emulated.memory_bytes = 64 * MB
    with pytest.raises(KeyboardInterrupt) as caught:  # keeps the traceback, as an interactive shell does
        SVC(device="cuda").fit(*make_wide_blobs())
    assert caught.traceback and cupy.cuda.runtime.memGetInfo()[0] >= 63 * MB


def test_small_fit_keeps_its_memory_in_the_pool(emulated, cupy):
    SVC(device="cuda").fit(*make_blobs())
    assert cupy.get_default_memory_pool().free_bytes() > 0
