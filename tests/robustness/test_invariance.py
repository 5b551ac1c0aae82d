"""Results are invariant to row order, translation, storage format, batch size and thread count."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from gpusvm import SVC, SVDD, SVR, KernelRidge, NuSVC, NuSVR, OneClassSVM, certify
from tests.estimators.svm_types import SVM_TYPES, TIGHT_TOL, assert_same_outputs, compute_outputs, make_data

REAL_DEVICES = pytest.mark.parametrize("real_device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
seeds = st.integers(0, 2**16)
estimator_types = st.sampled_from([*SVM_TYPES, KernelRidge])
stationary_kernels = st.sampled_from(["rbf", "laplacian"])


def make_estimator_data(estimator_type, seed, n=40, **shape):
    return make_data(SVR if estimator_type is KernelRidge else estimator_type, n, seed=seed, **shape)


@REAL_DEVICES
@given(estimator_type=estimator_types, kernel=stationary_kernels, seed=seeds)
def test_row_order_does_not_change_the_model(real_device, estimator_type, kernel, seed):
    X, y, X_test = make_estimator_data(estimator_type, seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 40)
    order = np.random.default_rng(seed).permutation(40)
    first, second = (estimator_type(kernel=kernel, tol=TIGHT_TOL, device=real_device) for _ in range(2))
    assert_same_outputs(first.fit(X, y, weights), second.fit(X[order], y[order], weights[order]), X_test)


@REAL_DEVICES
@given(estimator_type=estimator_types, kernel=stationary_kernels, seed=seeds, is_sparse=st.booleans())
def test_translation_does_not_change_a_stationary_model(real_device, estimator_type, kernel, seed, is_sparse):
    X, y, X_test = make_estimator_data(estimator_type, seed)
    shift = np.random.default_rng(seed).choice([0, 1e4, -1e8], X.shape[1])
    convert = scipy.sparse.csr_array if is_sparse else np.asarray
    original, shifted = (
        estimator_type(kernel=kernel, gamma=0.3, tol=TIGHT_TOL, device=real_device) for _ in range(2)
    )
    expected = compute_outputs(original.fit(X, y), X_test)
    assert_allclose(
        compute_outputs(shifted.fit(convert(X + shift), y), convert(X_test + shift)), expected, atol=1e-5
    )


@pytest.mark.parametrize("estimator_type", [SVC, NuSVC, SVR, NuSVR, SVDD])
def test_translating_sparse_rows_does_not_change_a_linear_model(estimator_type, device):
    X, y, X_test = make_data(estimator_type, 12, classes=2)
    original = estimator_type(kernel="linear", tol=1e-7, device="cpu").fit(X, y)
    rows = scipy.sparse.csr_array(X + 1e8)
    shifted = estimator_type(kernel="linear", tol=1e-7, device=device).fit(rows, y)
    assert shifted.report_.converged
    assert certify(shifted, rows, y).kkt_gap <= 1e-7
    assert_allclose(
        compute_outputs(shifted, scipy.sparse.csr_array(X_test + 1e8)),
        compute_outputs(original, X_test),
        atol=1e-5,
    )


@pytest.mark.parametrize("estimator_type", [SVR, NuSVR])
def test_an_offset_in_the_targets_moves_only_the_intercept(estimator_type, device):
    X, y, _ = make_data(estimator_type, 12)
    y = np.round(y * 1024) / 1024  # so that adding the offset is exact
    original, shifted = (
        estimator_type(tol=1e-7, device=device).fit(X, y + offset) for offset in (0, 2.0**40)
    )
    assert shifted.report_.converged
    assert_allclose(shifted.dual_coef_, original.dual_coef_, atol=1e-5)
    assert_allclose(shifted.intercept_ - 2.0**40, original.intercept_, atol=1e-3)


@REAL_DEVICES
@given(estimator_type=estimator_types, kernel=st.sampled_from(["rbf", "laplacian", "poly"]), seed=seeds)
def test_weighted_sparse_rows_equal_repeated_dense_rows(real_device, estimator_type, kernel, seed):
    X, y, X_test = make_estimator_data(estimator_type, seed)
    X[abs(X) < 0.3] = 0
    counts = np.random.default_rng(seed).integers(4, size=len(X))
    parameters = {"nu": 0.21} if "nu" in estimator_type().get_params() else {}
    weighted, repeated = (
        estimator_type(kernel=kernel, gamma="scale", coef0=1, tol=TIGHT_TOL, device=real_device, **parameters)
        for _ in range(2)
    )
    weighted.fit(scipy.sparse.csr_array(X), y, counts)
    assert_same_outputs(weighted, repeated.fit(X.repeat(counts, axis=0), y.repeat(counts)), X_test, atol=1e-5)


@REAL_DEVICES
@settings(max_examples=8)
@given(estimator_type=estimator_types, seed=seeds, dtype=st.sampled_from([np.float32, np.float64]))
def test_batch_size_does_not_change_predictions(real_device, estimator_type, seed, dtype):
    X, y, _ = make_estimator_data(estimator_type, seed, 700, features=20)
    model = estimator_type(kernel="rbf", device=real_device).fit(X.astype(dtype), y)
    X_test = np.random.default_rng(seed).normal(size=(2100, 20)).astype(dtype)
    boundaries = np.cumsum([1, 1, 63, 64, 65, 127, 129, 511, 1025])
    batches = np.split(X_test, boundaries)
    batched_outputs = np.concatenate([compute_outputs(model, batch) for batch in batches])
    assert_allclose(
        batched_outputs, compute_outputs(model, X_test), atol=2e-4 if dtype is np.float32 else 1e-10
    )
    if estimator_type in (SVC, NuSVC, OneClassSVM, SVDD):
        assert_array_equal(np.concatenate([model.predict(batch) for batch in batches]), model.predict(X_test))


@pytest.mark.parametrize("estimator_type", [SVC, NuSVR, OneClassSVM, KernelRidge])
def test_thread_count_and_cache_size_do_not_change_the_model(estimator_type):
    X, y, X_test = make_estimator_data(estimator_type, 0, 1200, features=150)

    def fit_model(thread_count, cache_size):
        with threadpool_limits(thread_count):
            model = estimator_type(kernel="rbf", tol=1e-6, cache_size=cache_size, device="cpu")
            return model.fit(X.astype(np.float32), y)

    model = fit_model(2, 100)
    assert_array_equal(fit_model(2, 100).dual_coef_, model.dual_coef_)
    assert_same_outputs(fit_model(1, 1), model, X_test, atol=1e-4)
