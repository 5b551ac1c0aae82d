"""The reference programs agree with their duals, and with scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

pytest.importorskip("cvxpy")
from gpusvm import reference

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
TARGETS = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=40)
LABELS = np.where(TARGETS > 0, "yes", "no")
WEIGHTS = rng.uniform(0.3, 3, size=40)
K = rbf_kernel(X, gamma=0.7)

PROGRAMS = [
    ("svc", [LABELS], {"C": 3.0}),
    ("svc", [LABELS], {"C": np.inf}),
    ("nu_svc", [LABELS], {"nu": 0.4}),
    ("svr", [TARGETS], {"C": 2.0, "epsilon": 0.2}),
    ("nu_svr", [TARGETS], {"C": 0.5, "nu": 0.4}),
    ("one_class", [], {"nu": 0.3}),
    ("svdd", [], {"nu": 0.3}),
    ("svdd", [], {"nu": 0.0}),
    ("kernel_ridge", [TARGETS], {"alpha": 0.3}),
]
SKLEARN_ESTIMATORS = {
    "svc": svm.SVC,
    "nu_svc": svm.NuSVC,
    "svr": svm.SVR,
    "nu_svr": svm.NuSVR,
    "one_class": svm.OneClassSVM,
}


def solve_program(name, form, rows, y, parameters, weights):
    return getattr(reference, f"{name}_{form}")(rows, *y, **parameters, sample_weight=weights)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("name", "y", "parameters"), PROGRAMS)
def test_primal_and_dual_have_the_same_optimum(name, y, parameters, weights):
    gram = K + 0.1 * polynomial_kernel(X, degree=2)
    rows = reference.features(gram)
    dual = solve_program(name, "dual", gram, y, parameters, weights)
    primal = solve_program(name, "primal", rows, y, parameters, weights)
    assert primal.objective == pytest.approx(dual.objective, rel=1e-7)
    assert primal.intercept == pytest.approx(dual.intercept, abs=1e-6)
    assert_allclose(primal.values, dual.values, atol=1e-6)
    assert_allclose(primal.coefficients, rows.T @ dual.coefficients, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "y", "parameters"), [program for program in PROGRAMS if program[0] in SKLEARN_ESTIMATORS]
)
def test_duals_have_the_signs_and_scale_of_scikit_learn(name, y, parameters):
    finite_parameters = {key: min(value, 1e9) for key, value in parameters.items()}
    expected = SKLEARN_ESTIMATORS[name](kernel="precomputed", tol=1e-9, **finite_parameters).fit(
        K, *y, sample_weight=WEIGHTS
    )
    dual = solve_program(name, "dual", K, y, parameters, WEIGHTS)
    assert_allclose(dual.coefficients[expected.support_], expected.dual_coef_[0], rtol=1e-3, atol=1e-4)
    assert dual.intercept == pytest.approx(expected.intercept_[0], abs=1e-4)


def test_kernel_ridge_matches_scikit_learn():
    expected = KernelRidge(alpha=0.3, kernel="precomputed").fit(K, TARGETS, WEIGHTS)
    assert_allclose(reference.kernel_ridge_dual(K, TARGETS, 0.3, WEIGHTS).coefficients, expected.dual_coef_)


@pytest.mark.parametrize(("name", "y", "parameters"), PROGRAMS)
def test_zero_weight_rows_have_no_effect(name, y, parameters):
    weights = np.where(np.arange(40) < 30, WEIGHTS, 0)
    weighted = solve_program(name, "dual", K, y, parameters, weights)
    subset = solve_program(name, "dual", K[:30, :30], [column[:30] for column in y], parameters, weights[:30])
    assert_allclose(weighted.values[:30], subset.values, atol=1e-6)


def test_the_ball_around_a_right_triangle_has_the_hypotenuse_as_diameter():
    ball = reference.svdd_primal(np.array([[0.0, 0], [6, 0], [0, 8], [1, 1]]))
    assert_allclose(ball.coefficients, [3, 4], atol=1e-4)
    assert ball.intercept == pytest.approx(25)


def test_infeasible_or_invalid_programs_raise():
    line = np.array([[0.0], [1], [2]])
    with pytest.raises(ValueError, match="inseparable"):
        reference.svc_primal(line, [0, 1, 0], C=np.inf)
    with pytest.raises(ValueError, match="margin is zero"):
        reference.nu_svc_primal(line, [0, 1, 0], nu=0.1)
    with pytest.raises(ValueError, match="eigenvalue"):
        reference.features(np.array([[0.0, 1], [1, 0]]))
    with pytest.raises(ValueError, match="two classes"):
        reference.svc_dual(np.eye(3), [0, 1, 2])
