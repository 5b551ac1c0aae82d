"""Every SVM type against its reference program, on random problems with and without weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels

from gpusvm import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from tests.estimators.svm_types import compute_outputs, make_data

pytest.importorskip("cvxpy")
from gpusvm import reference

KERNELS = [
    {"kernel": "rbf", "gamma": 0.4},
    {"kernel": "poly", "gamma": 0.3, "degree": 3, "coef0": 1.0},
    {"kernel": "laplacian", "gamma": 0.3},
]
CASES = {
    "svc": (SVC, reference.svc_dual, {"C": (0.5, 5)}),
    "hard margin": (SVC, reference.svc_dual, {"C": np.inf}),
    "nu-svc": (NuSVC, reference.nu_svc_dual, {"nu": (0.3, 0.6)}),
    "svr": (SVR, reference.svr_dual, {"C": (0.2, 3), "epsilon": (0, 0.3)}),
    "nu-svr": (NuSVR, reference.nu_svr_dual, {"C": (0.2, 2), "nu": (0.2, 0.7)}),
    "one-class": (OneClassSVM, reference.one_class_dual, {"nu": (0.1, 0.8)}),
    "soft ball": (SVDD, reference.svdd_dual, {"nu": (0.1, 0.8)}),
    "hard ball": (SVDD, reference.svdd_dual, {"nu": 0.0}),
}


def check_random_problem(case, seed, is_weighted, n, device):
    svm_type, program, ranges = CASES[case]
    rng = np.random.default_rng(seed)
    X, y, _ = make_data(svm_type, n, classes=2, seed=seed)
    parameters = {
        name: rng.uniform(*bounds) if np.ndim(bounds) else bounds for name, bounds in ranges.items()
    }
    weights = rng.uniform(0.5, 2, n) * (np.arange(n) != 3) if is_weighted else None
    kernel = KERNELS[seed % len(KERNELS)]
    K = pairwise_kernels(X, metric=kernel["kernel"], filter_params=True, **kernel)
    targets = () if svm_type in (OneClassSVM, SVDD) else (y,)

    kept_rows = np.arange(n) if weights is None else np.flatnonzero(weights)
    expected = program(
        K[np.ix_(kept_rows, kept_rows)],
        *(y[kept_rows] for y in targets),
        **parameters,
        sample_weight=weights[kept_rows] if is_weighted else None,
    )
    model = svm_type(**kernel, **parameters, tol=1e-7, device=device).fit(X, y, weights)

    assert model.report_.converged
    coefficients = np.zeros(n)
    coefficients[model.support_] = model.dual_coef_[0]
    X = X[kept_rows]
    K = K[np.ix_(kept_rows, kept_rows)]
    coefficients = coefficients[kept_rows]
    atol = 1e-4 * max(1, abs(expected.values).max())
    assert_allclose(K @ coefficients, K @ expected.coefficients, atol=atol)
    assert_allclose(compute_outputs(model, X), expected.values, atol=atol)
    if svm_type is SVDD:
        assert model.radius_**2 == pytest.approx(expected.intercept, abs=atol)
    if hasattr(model, "margin_"):
        assert_allclose(model.margin_**-2, expected.coefficients @ K @ expected.coefficients, rtol=1e-4)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_matches_reference_on_every_device(case, is_weighted, device):
    check_random_problem(case, 0, is_weighted, 20, device)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(1, 7))
def test_matches_reference_for_more_seeds_and_kernels(case, is_weighted, seed):
    check_random_problem(case, seed, is_weighted, 40, "cpu")
