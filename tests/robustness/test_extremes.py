"""Magnitudes beyond the precision or range of float32 and float64, and shapes beyond the limits."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVDD, SVR, KernelRidge, NuSVC, NuSVR, certify
from gpusvm.utils.validation import MAX_FEATURES, MAX_ROWS
from tests.estimators.svm_types import SVM_TYPES, assert_same_outputs, compute_outputs, make_data

REAL_DEVICES = pytest.mark.parametrize("real_device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_that_share_a_huge_feature_are_separated(dtype, device):
    X = np.array([[99_999, 1], [99_999, -1]], dtype)
    model = SVC(kernel="poly", degree=2, gamma=1, device=device).fit(X, [0, 1])
    assert_allclose(abs(model.dual_coef_), 1 / (4 * 99_999.0**2), rtol=1e-5)
    assert_allclose(model.decision_function(X), [-1, 1], atol=1e-5)


@REAL_DEVICES
@pytest.mark.parametrize("estimator_type", [SVC, NuSVC])
def test_degree_thirty_converges_on_features_near_ten(estimator_type, real_device):
    X, y, _ = make_data(estimator_type, classes=2)
    X = (X + 10).astype(np.float32)
    model = estimator_type(kernel="poly", degree=30, gamma=1, device=real_device).fit(X, y)
    assert model.report_.converged
    assert certify(model, X, y).kkt_gap <= model.tol


@REAL_DEVICES
@pytest.mark.parametrize("estimator_type", SVM_TYPES)
@pytest.mark.parametrize("settings", [{}, {"tol": 1e-9}, {"C": 1e5}], ids=str)
def test_columns_of_very_different_scales_converge(estimator_type, settings, real_device):
    X, y, _ = make_data(estimator_type, 1100 if "C" not in settings else 60, classes=2)
    X = (X * [100, 300, 0.01, 30] + [0, 1000, 0, 0]).astype(np.float32)
    parameters = {name: value for name, value in settings.items() if hasattr(estimator_type, name)}
    model = estimator_type(gamma=1e-3, device=real_device, **parameters).fit(X, y)
    assert model.report_.converged
    assert certify(model, X, y).kkt_gap <= 1.01 * model.tol


@pytest.mark.parametrize("estimator_type", [SVC, SVR, KernelRidge])
def test_wide_sparse_rows_with_huge_values_fit_like_small_ones(estimator_type, monkeypatch):
    monkeypatch.setattr("gpusvm.operators.features.DENSE_LIMIT", 0)
    generator = np.random.default_rng(0)
    rows = np.arange(1200)
    X = generator.normal(size=(1200, 400)) * (generator.random((1200, 400)) < 0.03)
    y = X[:, 10:200].sum(axis=1) > 0

    def compute_fitted_values(marker):
        """The kernel between rows of different groups is negligible for either `marker`."""
        X[rows, rows % 7] = marker
        sparse = scipy.sparse.csr_array(X)
        return compute_outputs(
            estimator_type(kernel="rbf", gamma=0.05, tol=1e-6, device="cpu").fit(sparse, y), sparse
        )

    assert_allclose(compute_fitted_values(1e9), compute_fitted_values(30), atol=2e-5)


@pytest.mark.parametrize("estimator_type", SVM_TYPES)
def test_an_indefinite_kernel_ends_optimal_or_warns(estimator_type, device):
    X, y, X_test = make_data(estimator_type, 16, classes=2)
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
        model = estimator_type(kernel="sigmoid", gamma=1, coef0=-1, device=device).fit(X, y)
    assert len(caught) == model.fit_status_
    assert model.fit_status_ or certify(model, X, y).kkt_gap <= model.tol
    assert np.isfinite(compute_outputs(model, X_test)).all()


def test_a_ball_does_not_depend_on_the_unit_of_its_weights():
    X, _, X_test = make_data(SVDD)
    light, heavy = (SVDD(nu=0.25, tol=1e-7).fit(X, sample_weight=weight) for weight in (1, 1e15))
    assert heavy.report_.converged
    assert_same_outputs(light, heavy, X_test)


def test_nu_svr_certifies_with_alpha_sum_far_below_its_bound():
    X, y, _ = make_data(NuSVR, 60, features=50)
    model = NuSVR(C=1e4, tol=1e-8).fit(X, 1e-3 * y)
    assert certify(model, X, 1e-3 * y).kkt_gap == pytest.approx(model.report_.kkt_gap, abs=1e-9)


def test_small_sum_of_ridge_coefficients_is_not_flushed_to_zero():
    x, y = np.full(50, 1e4), np.random.default_rng(0).normal(size=50) + 1
    model = KernelRidge(alpha=1, tol=1e-4).fit(x[:, None], y)
    assert_allclose(model.predict(x[:, None]), x * (x @ y) / (x @ x + 1), atol=1e-4)


def test_underflow_raises_an_error():
    X, y, _ = make_data(SVC)
    with pytest.raises(ValueError, match="underflows"):
        SVC().fit(X * 1e-170, y)


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_overflow_in_prediction_raises_an_error(method, device):
    X, y, X_test = make_data(SVC, 12)
    model = SVC(kernel="poly", device=device).fit(X, y)
    with pytest.raises(ValueError, match="overflow"):
        getattr(model, method)(X_test * 1e150)


@pytest.mark.parametrize("estimator_type", [*SVM_TYPES, KernelRidge])
def test_oversized_input_is_rejected_before_allocation(estimator_type):
    wide = scipy.sparse.csr_array(([1.0, 2.0], [0, 2_000_000_000], [0, 1, 2]))
    tall = np.broadcast_to(1.0, (MAX_ROWS + 1, 2))
    tracemalloc.start()
    try:
        with pytest.raises(
            ValueError, match=f"2,000,000,001 exceeds the maximum of {MAX_FEATURES:,} features"
        ):
            estimator_type().fit(wide, [0, 1])
        with pytest.raises(ValueError, match=f"exceeds the maximum of {MAX_ROWS:,} rows"):
            estimator_type().fit(tall, [0, 1])
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("estimator_type", [SVC, SVR, KernelRidge])
def test_hashed_features_cost_a_few_dense_rows_at_most(estimator_type):
    X, y, _ = make_data(SVC, 20, classes=2)
    width = 2**22
    narrow = scipy.sparse.csr_array(X)
    wide = scipy.sparse.csr_array((narrow.data, narrow.indices * 2**20, narrow.indptr), (len(X), width))
    expected = compute_outputs(estimator_type(kernel="rbf", gamma=0.3, tol=1e-9).fit(narrow, y), narrow)
    tracemalloc.start()
    try:
        actual = compute_outputs(estimator_type(kernel="rbf", gamma=0.3, tol=1e-9).fit(wide, y), wide)
        assert tracemalloc.get_traced_memory()[1] < 6 * 8 * width
    finally:
        tracemalloc.stop()
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("estimator_type", [SVC, KernelRidge])
def test_nan_in_a_precomputed_row_is_reported_before_its_width(estimator_type):
    model = estimator_type(kernel="precomputed").fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, 3), np.nan))


@pytest.mark.parametrize("estimator_type", [SVC, KernelRidge])
@pytest.mark.parametrize(
    ("entry", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e-3, "not symmetric")]
)
def test_one_invalid_entry_of_a_precomputed_matrix_is_detected(estimator_type, entry, message):
    gram = np.eye(600)
    gram[3, 590] = entry
    with pytest.raises(ValueError, match=message):
        estimator_type(kernel="precomputed").fit(gram, np.arange(600) % 2)
