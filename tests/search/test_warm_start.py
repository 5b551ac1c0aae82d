"""Newton steps accelerate warm starts where SMO converges slowly, with no loss of accuracy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC, SVR, GridSearchCV, certify
from gpusvm.search import paths
from gpusvm.solver.smo import newton
from tests.search.common import check_search, make_class_data, make_regression_data, score_mean_decision


@pytest.fixture
def forced_newton_steps(monkeypatch):
    monkeypatch.setattr(newton, "STEP_WORK", 1e30)
    monkeypatch.setattr(paths, "_count_fits_per_step", lambda backend, paths: 1)


@pytest.mark.usefixtures("forced_newton_steps")
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed", "three classes", "regression"])
def test_newton_steps_match_independent_fits(form):
    X, y = (
        make_regression_data()
        if form == "regression"
        else make_class_data(3 if form == "three classes" else 2)
    )
    X = {"sparse": scipy.sparse.csr_array(X), "precomputed": rbf_kernel(X)}.get(form, X)
    estimator, scoring = (SVR(), "r2") if form == "regression" else (SVC(), score_mean_decision)
    estimator.set_params(kernel="precomputed" if form == "precomputed" else "rbf", gamma=0.1, tol=1e-8)
    check_search(estimator, {"C": [0.3, 3, 30, 300]}, X, y, scoring=scoring)


@pytest.mark.usefixtures("forced_newton_steps")
@pytest.mark.parametrize("kernel", ["rbf", "sigmoid"])
def test_every_candidate_meets_tol_even_if_newton_steps_fail(device, kernel):
    X, y = make_class_data(row_count=30)
    all_rows_split = [(np.arange(30), np.arange(30))]
    search = GridSearchCV(
        SVC(kernel=kernel, gamma=0.2, device=device),
        {"C": [1, 4, 16]},
        cv=all_rows_split,
        scoring=lambda model, X, y: certify(model, X, y, device="cpu").kkt_gap,
        refit=False,
        error_score="raise",
    )
    assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], 0, atol=1e-3)


def test_path_to_a_large_c_takes_few_steps(monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cpu.threads.count_usable_cores", lambda: 1)
    X, y = make_class_data(row_count=400)
    estimator = SVC(gamma=0.1, device="cpu")
    grid = {"C": 4.0 ** np.arange(9)}
    search = GridSearchCV(estimator, grid, cv=2, refit=False, scoring=lambda model, X, y: model.n_iter_.sum())
    steps = search.fit(X[:, :2], y).cv_results_["mean_test_score"]
    assert steps[-1] < 100 < steps.max()
