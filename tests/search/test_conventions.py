"""Errors in prediction, and process-wide state."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from gpusvm import GridSearchCV, NuSVC
from gpusvm.utils.blas_threads import limit_blas_threads
from tests.search.common import TIGHT_TOL, check_search, make_class_data


def test_predict_error_gets_the_error_score():
    X, y = make_class_data(3)
    estimator = NuSVC(break_ties=True, tol=TIGHT_TOL)
    grid = {"decision_function_shape": ["ovo", "ovr"]}
    with pytest.warns(UserWarning, match="Scoring failed"):
        search = check_search(estimator, grid, X, y, error_score=-9)
    assert search.cv_results_["mean_test_score"][0] == -9
    assert search.best_index_ == 1
    with pytest.raises(ValueError, match="break_ties"):
        GridSearchCV(estimator, grid, error_score="raise").fit(X, y)


def test_overlapping_blas_limits_restore_the_thread_count():
    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    expected = get_thread_counts()
    limit = 2 if max(expected) == 1 else 1
    first_context, second_context = limit_blas_threads(limit), limit_blas_threads(limit)
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first_context.__enter__).result()
        second_thread.submit(second_context.__enter__).result()
        assert set(first_thread.submit(get_thread_counts).result()) == {limit}
        first_thread.submit(first_context.__exit__, None, None, None).result()
        second_thread.submit(second_context.__exit__, None, None, None).result()
    assert get_thread_counts() == expected
