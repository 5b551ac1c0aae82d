"""Fits that stop early: by `max_time`, a stall or Ctrl-C. The clock is mocked, so nothing is timed."""

import itertools
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, GridSearchCV, KernelRidge, certify
from gpusvm.backends import linalg
from gpusvm.estimators import monitor
from gpusvm.search import workers
from gpusvm.solver.ridge import solver as ridge_solver
from gpusvm.training import one_vs_one
from tests.estimators.svm_types import SVM_TYPES, compute_outputs, each_svm_type, make_data


@pytest.fixture
def fake_clock(monkeypatch):
    """`perf_counter` advances by an hour on every call."""
    monkeypatch.setattr(monitor, "time", SimpleNamespace(perf_counter=itertools.count(0.0, 3600).__next__))


@pytest.fixture
def narrow_panels(monkeypatch):
    monkeypatch.setattr(linalg, "PANEL_WIDTHS", {"numpy": 8, "cupy": 8})


@each_svm_type
def test_max_time_gives_a_usable_model_and_its_true_gap(svm_type, fake_clock):
    X, y, X_new = make_data(svm_type, 2500, classes=2)
    with pytest.warns(ConvergenceWarning, match=r"max_time=60\).*KKT gap is.*[Ss]cale the features"):
        model = svm_type(max_time=60, tol=1e-9, device="cpu").fit(X, y)
    assert (model.fit_status_, model.report_.converged) == (1, False)
    assert model.report_.steps > 0
    assert model.report_.kkt_gap == pytest.approx(certify(model, X, y).kkt_gap, rel=1e-3)
    assert np.isfinite(compute_outputs(model, X_new)).all()


def test_max_time_does_not_affect_a_converged_fit(device, fake_clock):
    assert SVC(max_time=60, device=device).fit([[0], [1]], [0, 1]).fit_status_ == 0


@pytest.mark.parametrize("svm_type", [SVC, SVR])
def test_hard_constraint_stopped_by_max_time_is_not_reported_infeasible(svm_type, fake_clock):
    X, y, _ = make_data(svm_type, 2500, classes=2)
    with pytest.warns(ConvergenceWarning, match="max_time.*lower C"):
        assert svm_type(C=np.inf, max_time=60, device="cpu").fit(X, y).fit_status_ == 1


def test_unfinished_calibration_is_not_convergence(fake_clock, monkeypatch):
    monkeypatch.setattr(one_vs_one, "BATCH_PAIRS", 1)
    X, y = np.tile([[0.0], [9.0]], (6, 1)), np.arange(12) % 2
    with pytest.warns(ConvergenceWarning, match="calibration fold"):
        model = SVC(probability=True, max_time=60).fit(X, y)
    assert model.fit_status_ == 1
    assert model.report_.kkt_gap <= model.tol


def test_search_applies_max_time_to_each_fit(fake_clock):
    X, y, _ = make_data(SVC, 4000, classes=2)
    search = GridSearchCV(SVC(max_time=60, tol=1e-9, device="cpu"), {"C": [1, 9]}, cv=2)
    with pytest.warns(ConvergenceWarning, match="max_time=60") as caught:
        search.fit(X, y)
    assert len(caught) == 2 * 2 + 1


def test_kernel_ridge_stops_iterating_at_max_time(device, fake_clock):
    X, y, _ = make_data(SVR, 200)
    with pytest.warns(ConvergenceWarning, match="max_time=60"):
        model = KernelRidge(kernel="rbf", cache_size=0.05, max_time=60, device=device).fit(X, y)
    assert (model.fit_status_, model.n_iter_) == (1, 1)
    assert model.report_.kkt_gap == pytest.approx(certify(model, X, y).kkt_gap)


def test_panel_cholesky_is_exact(device, narrow_panels):
    X, y, _ = make_data(SVR, 45)
    model = KernelRidge(kernel="rbf", device=device).fit(X, y)
    assert model.n_iter_ == 1
    assert certify(model, X, y).kkt_gap < 1e-12


def test_partial_cholesky_gives_the_regression_on_the_factored_rows(device, narrow_panels, fake_clock):
    X, y, X_new = make_data(SVR, 45)
    with pytest.warns(ConvergenceWarning, match="max_time=60"):
        model = KernelRidge(kernel="rbf", max_time=60, device=device).fit(X, y)
    assert_allclose(model.predict(X_new), KernelRidge(kernel="rbf").fit(X[:8], y[:8]).predict(X_new))


def test_an_indefinite_matrix_is_solved_by_panels(device, narrow_panels):
    X, y, _ = make_data(SVR, 45)
    weights = np.linspace(0.5, 2, 45)
    model = KernelRidge(0.01, kernel="sigmoid", gamma=1.0, device=device).fit(X, y, weights)
    assert_allclose(model.dual_coef_, np.linalg.solve(np.tanh(X @ X.T + 1) + np.diag(0.01 / weights), y))


@pytest.mark.parametrize("uses_feature_space", [False, True])
def test_singular_matrix_gets_the_minimum_norm_solution_by_panels(
    uses_feature_space, device, narrow_panels, monkeypatch
):
    monkeypatch.setattr(ridge_solver, "MAX_SVD_WORK", 0)
    monkeypatch.setattr(ridge_solver, "MAX_DIRECT_ROWS", 10 if uses_feature_space else 100)
    X, y, _ = make_data(SVR, 70, features=14)
    X = np.column_stack([X, 2 * X])
    with pytest.warns(ConvergenceWarning, match="least-squares"):
        model = KernelRidge(0, device=device).fit(X, y)
    assert_allclose(model.dual_coef_, np.linalg.pinv(X @ X.T, 1e-10) @ y, atol=1e-9)


def test_max_time_stops_an_indefinite_solve(device, narrow_panels, fake_clock):
    X, y, X_new = make_data(SVR, 45)
    with pytest.warns(ConvergenceWarning, match="max_time=60"):
        model = KernelRidge(0.01, kernel="sigmoid", coef0=-3, max_time=60, device=device).fit(X, y)
    assert np.isfinite(model.predict(X_new)).all()


def test_kernel_ridge_does_not_report_convergence_below_its_rounding_error():
    X, y, _ = make_data(SVR, 2 * ridge_solver.MAX_DIRECT_ROWS)
    with pytest.warns(ConvergenceWarning, match="float64 precision"):
        assert KernelRidge(alpha=1e-3).fit(3000 * X, y).fit_status_ == 1


@pytest.mark.parametrize("svm_type", [SVC, SVR])
def test_stall_warning_has_the_gap_and_a_hint(svm_type, device):
    X, y, X_new = make_data(svm_type, 8, classes=2)
    with pytest.warns(ConvergenceWarning, match="stalled.*precision.*KKT gap is.*raise tol"):
        model = svm_type(tol=1e-30, device=device).fit(X, y)
    assert model.fit_status_ == 1
    assert_allclose(
        compute_outputs(model, X_new), compute_outputs(svm_type(tol=1e-9).fit(X, y), X_new), atol=1e-6
    )


@pytest.mark.parametrize("svm_type", [*SVM_TYPES, KernelRidge])
def test_interrupt_keeps_the_previous_model_and_leaks_no_thread(svm_type, monkeypatch):
    X, y, X_new = make_data(SVC, 2500)
    model = svm_type(kernel="rbf", verbose=True, device="cpu").fit(X[:30], y[:30])
    expected = compute_outputs(model, X_new)
    state = dict(vars(model))
    threads = set(threading.enumerate())

    def raise_interrupt(_, snapshot):
        if snapshot.rounds:
            raise KeyboardInterrupt

    monkeypatch.setattr(monitor.Monitor, "__call__", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.c_[X, X], y)
    assert vars(model).keys() == state.keys()
    assert all(vars(model)[name] is value for name, value in state.items())
    assert set(threading.enumerate()) <= threads
    assert_array_equal(compute_outputs(model, X_new), expected)


def test_interrupt_while_waiting_to_compile_releases_the_compiler_lock():
    lock = global_compiler_lock._lock
    lock_acquired = threading.Event()
    interrupt_requested = threading.Event()

    def wait_for_compiler_lock():
        lock_acquired.wait()
        with global_compiler_lock:
            pass
        while True:  # as a solver does between rounds
            monitor.check_interrupt()
            time.sleep(0.001)
        yield

    def hold_compiler_lock():
        with global_compiler_lock:
            lock_acquired.set()
            time.sleep(0.05)
            interrupt_requested.set()
            time.sleep(0.1)
        yield

    def raise_interrupt():
        interrupt_requested.wait()
        raise KeyboardInterrupt
        yield

    tasks = [(task, ()) for task in (wait_for_compiler_lock, hold_compiler_lock, raise_interrupt)]
    with pytest.raises(KeyboardInterrupt):
        workers.Workers(3, "all", "cpu").run_tasks(tasks, print)
    assert lock.acquire(blocking=False)
    lock.release()
