"""Compilation notices, thread schedules and the splitting of long launches."""

import logging
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR, kernel_matrix
from tests.backends.examples import make_blobs


def test_fit_is_independent_of_thread_schedule(emulated):
    X, y = make_blobs(class_count=3)
    expected = SVC(device="cuda").fit(X, y)
    emulated.reversed_schedule = True
    assert_array_equal(SVC(device="cuda").fit(X, y).dual_coef_, expected.dual_coef_)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_slow_compilation_is_logged_once_on_a_terminal(is_terminal, emulated, cupy, monkeypatch, caplog):
    from gpusvm.backends.cuda import launch

    get_function = cupy.RawModule.get_function

    def compile_slowly(module, name):
        time.sleep(0.02)
        return get_function(module, name)

    monkeypatch.setattr(cupy.RawModule, "get_function", compile_slowly)
    monkeypatch.setattr(launch, "NOTICE_DELAY_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("gpusvm"), "disabled", False)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    SVC(device="cuda").fit(*make_blobs())
    assert caplog.text.count("compiling CUDA kernels") == is_terminal


def test_long_launches_are_split_with_the_same_results(emulated, monkeypatch):
    from gpusvm.backends.cuda import costs

    X, y = make_blobs(330, 6, class_count=3, distance=3)
    emulated.multiprocessors = 1

    def compute_results():
        emulated.reset_counters()
        model = SVC(device="cuda", cache_size=1e-3, tol=1e-8).fit(X, y)
        values = model.decision_function(X), SVR(device="cuda", tol=1e-8).fit(X[:150], y[:150]).predict(X)
        return np.column_stack([*values, kernel_matrix(X, device="cuda")]), emulated.counters

    expected, single_pass_counters = compute_results()
    monkeypatch.setattr(costs, "WORK_PER_MULTIPROCESSOR", 1)
    actual, multi_pass_counters = compute_results()
    assert_allclose(actual, expected, atol=1e-6)
    assert (
        multi_pass_counters.kernels["accumulate_tiles<double, 0>"]
        > single_pass_counters.kernels["accumulate_tiles<double, 0>"]
    )
    assert multi_pass_counters.read_backs > single_pass_counters.read_backs
