"""The search gives scikit-learn's results, for every estimator, scorer and splitter."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, model_selection, svm
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from gpusvm import SVC, SVDD, SVR, GridSearchCV, KernelRidge, NuSVC, NuSVR, OneClassSVM
from gpusvm.kernels import Spectrum
from gpusvm.search import batches
from gpusvm.solver import SmoSolver
from tests.search.common import (
    TIGHT_TOL,
    assert_same_results,
    check_search,
    make_class_data,
    make_regression_data,
    score_mean_decision,
)

GRID = {"C": [8, 0.1, 1], "gamma": [0.05, 0.5]}


def test_selection_and_refit_match_scikit_learn_svc():
    X, y = make_class_data(3, 90)
    y = np.array(["b", "c", "a"])[y]
    actual = GridSearchCV(SVC(tol=TIGHT_TOL), GRID, return_train_score=True).fit(X, y)
    expected = model_selection.GridSearchCV(svm.SVC(tol=TIGHT_TOL), GRID, return_train_score=True).fit(X, y)
    assert_same_results(actual, expected)
    for name in ("best_params_", "best_index_", "best_score_", "n_splits_", "multimetric_", "n_features_in_"):
        assert getattr(actual, name) == getattr(expected, name)
    assert_array_equal(actual.cv_results_["rank_test_score"], expected.cv_results_["rank_test_score"])
    assert_array_equal(pickle.loads(pickle.dumps(actual)).predict(X), expected.predict(X))
    assert actual.score(X, y) == expected.score(X, y)


@pytest.mark.parametrize(
    ("estimator", "grid", "class_count"),
    [
        (SVC(), {"C": [0.5, 4, np.inf], "gamma": [0.5, "scale"]}, 2),
        (SVC(), [{"kernel": ["linear"], "C": [0.1, 1]}, {"kernel": ["poly"], "degree": [2, 3]}], 3),
        (SVC(gamma=0.3), {"C": [1, 4], "class_weight": [None, "balanced", {0: 3}]}, 3),
        (NuSVC(gamma=0.3), {"nu": [0.3, 0.6]}, 3),
        (OneClassSVM(gamma=0.3), {"nu": [0.1, 0.4]}, 2),
        (SVDD(gamma=0.3), {"nu": [0.1, 0.4], "kernel": ["rbf", "poly", "linear"]}, 2),
    ],
)
def test_each_candidate_matches_an_independent_fit(estimator, grid, class_count):
    check_search(
        estimator.set_params(tol=TIGHT_TOL), grid, *make_class_data(class_count), scoring=score_mean_decision
    )


@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVR(), {"C": [1, 30], "epsilon": [0.1, 50]}),
        (NuSVR(), {"C": [1, 30], "nu": [0.3, 0.6]}),
        (KernelRidge(kernel="rbf"), {"alpha": [0.01, 1]}),
    ],
)
def test_regression_matches_independent_fits(estimator, grid, output_count):
    X, y = make_regression_data()
    y = y if output_count == 1 else np.column_stack([y, X[:, 0]])
    check_search(estimator.set_params(tol=TIGHT_TOL, gamma=0.5), grid, X, y, return_train_score=True)
    check_search(estimator, grid, X, y, scoring=lambda model, X, y: model.predict(X).mean())


@pytest.mark.parametrize("form", ["plain", "pipeline"])
def test_each_backend_matches_scikit_learn(device, form):
    X, y = make_class_data(row_count=36)

    def wrap_estimator(svc):
        return make_pipeline(StandardScaler(), svc) if form == "pipeline" else svc

    grid = {"svc__C" if form == "pipeline" else "C": [0.5, 2, 4]}
    options = {"cv": 2, "scoring": score_mean_decision, "error_score": "raise"}
    actual = GridSearchCV(wrap_estimator(SVC(gamma=0.3, tol=1e-5, device=device)), grid, **options).fit(X, y)
    expected = model_selection.GridSearchCV(
        wrap_estimator(svm.SVC(gamma=0.3, tol=TIGHT_TOL)), grid, **options
    ).fit(X, y)
    assert_same_results(actual, expected, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("feature_count", "class_count"), [(8, 2), (300, 2), (300, 4)])
def test_large_search_on_device_arrays_matches_the_cpu(feature_count, class_count):
    import cupy

    random = np.random.default_rng(0)
    y = random.integers(class_count, size=3000)
    X = (random.normal(size=(3000, feature_count)) + 2 * np.eye(feature_count)[y]).astype(np.float32)
    grid = {"C": [0.1, 1, 10, 100], "gamma": [0.1 / feature_count, 1 / feature_count]}
    actual = GridSearchCV(SVC(device="cuda"), grid, error_score="raise").fit(cupy.asarray(X), cupy.asarray(y))
    assert_same_results(actual, GridSearchCV(SVC(device="cpu"), grid).fit(X, y), atol=0.006)


@pytest.mark.parametrize("form", ["sparse", "frame", "lists", "precomputed", "callable", "wide"])
def test_input_formats(form):
    X, y = make_class_data(3)
    X, kernel = {
        "sparse": (scipy.sparse.coo_array(X), "rbf"),
        "frame": (pd.DataFrame(X, columns=list("abcde")), "rbf"),
        "lists": (X.tolist(), "rbf"),
        "precomputed": (rbf_kernel(X), "precomputed"),
        "callable": (X, rbf_kernel),
        "wide": (np.tile(X / 7, 50), "rbf"),
    }[form]
    for scoring in ("f1_macro", score_mean_decision):
        check_search(SVC(kernel=kernel, gamma=0.2, tol=TIGHT_TOL), {"C": [1, 5]}, X, y, scoring=scoring)


def test_grid_over_string_kernels():
    random = np.random.default_rng(0)
    strings = ["".join(random.choice(list("ACGT"), 12)) for _ in range(40)]
    y = [string.count("AC") > 0 for string in strings]
    grid = {"kernel": [Spectrum(2), Spectrum(3)], "C": [0.1, 1]}
    check_search(SVC(tol=TIGHT_TOL), grid, strings, y, scoring="roc_auc")


def test_several_metrics_and_probabilities():
    estimator = SVC(gamma=0.2, probability=True, random_state=0, tol=TIGHT_TOL)
    metrics = ["accuracy", "roc_auc", "neg_log_loss"]
    search = check_search(
        estimator, {"C": [0.5, 4]}, *make_class_data(), scoring=metrics, refit="neg_log_loss"
    )
    assert search.best_score_ == search.cv_results_["mean_test_neg_log_loss"].max()
    assert sorted(search.scorer_) == sorted(metrics)


def test_callable_scorer_and_callable_refit():
    def score_model(model, X, y):
        return {"vectors": model.n_support_.sum(), "C": model.C, "accuracy": model.score(X, y)}

    def select_fewest_vectors(results):
        return results["mean_test_vectors"].argmin()

    search = check_search(
        SVC(tol=TIGHT_TOL), GRID, *make_class_data(), scoring=score_model, refit=select_fewest_vectors
    )
    assert search.best_estimator_.C == 8


@pytest.mark.parametrize(
    "cv",
    [
        LeaveOneOut(),
        TimeSeriesSplit(2),
        ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0),
        [(np.arange(30) % 20, np.arange(20, 30))],  # duplicate training rows
    ],
)
def test_splitters(cv, monkeypatch):
    monkeypatch.setattr(batches, "MAX_FOLDS", 8)
    check_search(
        SVC(gamma=0.2, tol=TIGHT_TOL),
        {"C": [1, 5]},
        *make_class_data(row_count=30),
        cv=cv,
        scoring=score_mean_decision,
    )


def test_fold_with_a_missing_class():
    X, y = make_class_data(3)
    cv = [(np.flatnonzero(y > 0)[:-5], np.arange(20)), (np.arange(40), np.arange(40, 60))]
    check_search(SVC(gamma=0.2, class_weight="balanced", tol=TIGHT_TOL), {"C": [1, 5]}, X, y, cv=cv)


def test_groups_and_weights():
    X, y = make_class_data()
    params = {"groups": np.arange(60) % 7, "sample_weight": np.arange(60) % 4}
    check_search(SVC(tol=TIGHT_TOL), {"C": [1, 5]}, X, y, params, cv=GroupKFold(3))


def test_routed_metadata():
    X, y = make_class_data()
    with config_context(enable_metadata_routing=True):
        estimator = SVC(tol=TIGHT_TOL).set_fit_request(sample_weight="fit_weight")
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), estimator)
        scorer = get_scorer("roc_auc").set_score_request(sample_weight="score_weight")
        params = {
            "fit_weight": np.arange(60) % 4,
            "score_weight": np.arange(60) % 3 + 1,
            "groups": np.arange(60) % 7,
        }
        check_search(pipeline, {"svc__C": [1, 5]}, X, y, params, cv=GroupKFold(3), scoring=scorer)


def test_third_party_estimators_in_mixed_and_separate_grids():
    X, y = make_class_data()
    pipeline = make_pipeline(StandardScaler(), SVC())
    grid = {"svc": [SVC(tol=TIGHT_TOL), LinearSVC(dual=False)], "svc__C": [0.1, 1]}
    check_search(pipeline, grid, X, y, scoring=score_mean_decision)
    check_search(LinearSVC(dual=False), {"C": [0.1, 1]}, X, y)


def test_folds_and_pairs_are_batched_and_warm_started_along_c(monkeypatch):
    calls = []
    solve = SmoSolver.solve_problems

    def record_solve(solver, problems):
        calls.append((solver, len(problems), problems.start.any()))
        return solve(solver, problems)

    monkeypatch.setattr(SmoSolver, "solve_problems", record_solve)
    monkeypatch.setattr("gpusvm.backends.cpu.threads.count_usable_cores", lambda: 2)
    GridSearchCV(SVC(device="cpu"), GRID, refit=False, n_jobs=1).fit(*make_class_data(3))
    solvers, sizes, is_warm_started = zip(*calls, strict=True)
    assert len(set(solvers)) == 2
    assert sizes == (5 * 3,) * 6
    assert is_warm_started == (False, True, True) * 2


def test_validation_rows_are_scored_by_the_solver(monkeypatch):
    X, y = make_regression_data()
    expected = model_selection.cross_val_score(SVR(gamma=0.5, tol=TIGHT_TOL), X, y).mean()
    monkeypatch.delattr("gpusvm.model.LazyPredictor._delegate")
    search = GridSearchCV(SVR(tol=TIGHT_TOL), {"gamma": [0.5]}, error_score="raise").fit(X, y)
    assert_allclose(search.best_score_, expected, atol=1e-6)


def test_progress_bar_shows_candidate_count_and_best_score(capsys):
    search = GridSearchCV(SVC(), GRID, verbose=1).fit(*make_class_data())
    last_line = capsys.readouterr().err.split("\r")[-1]
    assert "6/6" in last_line
    assert f"best {search.best_score_:.4g} at C=" in last_line
    GridSearchCV(SVC(), GRID).fit(*make_class_data())
    assert capsys.readouterr() == ("", "")
