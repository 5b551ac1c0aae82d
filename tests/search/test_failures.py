"""A candidate that fails or does not converge does not affect the scores of the others."""

import threading

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from gpusvm import SVC, GridSearchCV, KernelRidge, NuSVC
from gpusvm.estimators import monitor, stages
from gpusvm.estimators.base import SvmEstimator
from gpusvm.search import paths
from gpusvm.solver import SmoSolver
from tests.search.common import TIGHT_TOL, check_search, make_class_data


@pytest.mark.parametrize(
    ("estimator", "grid", "cause"),
    [
        (SVC(tol=TIGHT_TOL), {"C": [1, -1]}, "'C' parameter"),
        (NuSVC(tol=TIGHT_TOL), {"nu": [0.5, 1]}, "infeasible"),
        (SVC(gamma=0, tol=TIGHT_TOL), {"C": [1, np.inf]}, "cannot separate"),
        (SVC(kernel="poly", gamma=1, tol=TIGHT_TOL), {"degree": [1, 999]}, "overflow"),
        (KernelRidge(), {"alpha": [1, [1, 2]]}, "one value for each"),
        (make_pipeline(SelectKBest(), SVC(tol=TIGHT_TOL)), {"selectkbest__k": [2, -1]}, "'k' parameter"),
    ],
)
def test_failing_candidate_gets_the_error_score(estimator, grid, cause):
    X, y = make_class_data(row_count=61)
    y[:12] = 0
    with pytest.warns(FitFailedWarning, match=cause):
        search = check_search(estimator, grid, X, y, error_score=-9)
    assert search.best_index_ == 0
    assert search.cv_results_["mean_test_score"][1] == -9
    with pytest.raises(ValueError, match=cause):
        GridSearchCV(estimator, grid, error_score="raise").fit(X, y)


def test_invalid_input_raises_and_keeps_the_previous_fit():
    X, y = make_class_data()
    search = GridSearchCV(SVC(), {"C": [1, 2]}).fit(X, y)
    best = search.best_estimator_
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        search.fit(X, y)
    assert search.best_estimator_ is best
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        GridSearchCV(SVC(), {"c": [1]}).fit(X, y)


def test_failed_batch_is_retried_per_candidate(monkeypatch):
    solve = SmoSolver.solve_problems

    def solve_or_raise(solver, problems):
        if problems.upper.max() == 7:
            raise MemoryError("out of memory")
        return solve(solver, problems)

    monkeypatch.setattr(SmoSolver, "solve_problems", solve_or_raise)
    with pytest.warns(FitFailedWarning, match="out of memory"):
        search = GridSearchCV(SVC(gamma=1), {"class_weight": [None, {0: 7}]}, error_score=0).fit(
            *make_class_data()
        )
    assert (search.cv_results_["mean_test_score"] > 0).tolist() == [True, False]


def test_scores_under_max_iter_match_independent_fits():
    with pytest.warns(ConvergenceWarning) as caught:
        check_search(SVC(gamma=0.2, max_iter=1), {"C": [1, 9]}, *make_class_data(), refit=False)
    assert "2 of 2 candidates did not converge" in str(caught[0].message)


def test_unconverged_candidate_abandons_only_its_path(monkeypatch):
    """The step limits are lowered so that a small problem reaches them."""
    monkeypatch.setattr(paths, "MAX_UNCONVERGED_STEPS", 200)
    monkeypatch.setattr("gpusvm.backends.cpu.threads.count_usable_cores", lambda: 1)
    monkeypatch.setattr(SvmEstimator, "_max_steps", 200)
    grid = [{"kernel": ["linear"], "C": [1e-3, 1e6, 1e7]}, {"gamma": [0.2]}]
    with (
        pytest.warns(ConvergenceWarning, match="C=1e\\+06"),
        pytest.warns(FitFailedWarning, match="a smaller C did not converge"),
    ):
        search = GridSearchCV(SVC(), grid, cv=2, error_score=0).fit(*make_class_data(row_count=200))
    assert (search.cv_results_["mean_test_score"] > 0).tolist() == [True, True, False, True]


@pytest.mark.parametrize("estimator", [SVC(), SVC(max_time=1e9)], ids=["batched", "unbatched"])
def test_interrupt_stops_the_solver_in_every_thread(estimator, monkeypatch):
    solver_started = threading.Event()
    is_first_call = iter([True])
    scored_models = []
    check_interrupt = monitor.check_interrupt

    def block_first_solver(snapshot=None):
        if next(is_first_call, False):
            solver_started.set()
            assert monitor.interrupt.get().wait(120)
        check_interrupt()

    def score_and_interrupt(model, X, y):
        scored_models.append(model)
        assert solver_started.wait(120)
        raise KeyboardInterrupt

    for module in (monitor, stages):
        monkeypatch.setattr(module, "check_interrupt", block_first_solver)
    thread_count = threading.active_count()
    search = GridSearchCV(
        estimator, {"gamma": [0.1, 1], "device": ["cpu"]}, scoring=score_and_interrupt, n_jobs=2
    )
    with pytest.raises(KeyboardInterrupt):
        search.set_params(cv=[(np.arange(30), np.arange(30, 40))]).fit(*make_class_data())
    assert len(scored_models) == 1
    assert threading.active_count() == thread_count
    assert not hasattr(search, "cv_results_")
