import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from tests.estimators.svm_types import assert_same_outputs, each_svm_type, make_data


@each_svm_type
def test_warm_start_from_the_optimum_takes_no_steps(svm_type, device):
    X, y, _ = make_data(svm_type, 20)
    model = svm_type(warm_start=True, tol=1e-4, device=device).fit(X, y)
    assert model.set_params(tol=1e-3).fit(X, y).report_.steps == 0


@each_svm_type
def test_warm_start_resumes_after_max_iter(svm_type):
    X, y, X_new = make_data(svm_type, 200, classes=2)
    cold = svm_type(tol=1e-7).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        warm = svm_type(tol=1e-7, warm_start=True, max_iter=cold.report_.steps * 2 // 3).fit(X, y)
    warm.set_params(max_iter=-1).fit(X, y)
    assert warm.report_.steps < cold.report_.steps * 0.8
    assert_same_outputs(warm, cold, X_new, atol=1e-5)


@pytest.mark.parametrize(
    ("svm_type", "name", "values"),
    [
        (SVC, "C", [1, 1.2, 30, np.inf, 0.3]),
        (SVC, "gamma", [0.1, 1]),
        (SVC, "class_weight", [None, {0: 0}, {1: 3}]),
        (NuSVC, "nu", [0.5, 0.9, 0.3]),
        (SVR, "C", [1, 5, 0.2]),
        (SVR, "epsilon", [10, 0.1, 0]),
        (NuSVR, "C", [1, 5, 0.2]),
        (NuSVR, "nu", [0.5, 1, 0.1]),
        (OneClassSVM, "nu", [0.11, 0.91, 0.01]),
        (SVDD, "nu", [0.51, 0, 0.91]),
    ],
)
def test_warm_started_parameter_path_matches_cold_starts(svm_type, name, values):
    X, y, X_new = make_data(svm_type, 61)
    warm = svm_type(tol=1e-8, warm_start=True)
    for value in values:
        warm.set_params(**{name: value}).fit(X, y)
        assert_same_outputs(warm, svm_type(tol=1e-8, **{name: value}).fit(X, y), X_new, atol=1e-5)


@pytest.mark.parametrize("svm_type", [SVC, SVR, NuSVR])
@pytest.mark.parametrize("C", [2.7, 3.3])
def test_a_nearby_c_takes_fewer_steps(svm_type, C):
    X, y, _ = make_data(svm_type, 400)
    warm = svm_type(C=3, warm_start=True).fit(X, y).set_params(C=C).fit(X, y)
    assert warm.report_.steps < svm_type(C=C).fit(X, y).report_.steps


@each_svm_type
def test_warm_start_on_different_data_matches_cold_start(svm_type):
    warm = svm_type(tol=1e-8, warm_start=True)
    for seed, (n, classes) in enumerate([(31, 3), (31, 3), (31, 2), (41, 2)]):
        X, y, X_new = make_data(svm_type, n, classes=classes, seed=seed)
        assert_same_outputs(warm.fit(X, y), svm_type(tol=1e-8).fit(X, y), X_new, atol=1e-5)
