"""`kernel_matrix` against scikit-learn's kernels, and `check_mercer` on kernels that pass and fail."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from gpusvm import SVC, check_mercer, kernel_matrix
from gpusvm.kernels import Spectrum

KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "cosine"]
PARAMETERS = {"gamma": 0.3, "degree": 2, "coef0": 0.5}
rng = np.random.default_rng(0)
X, Z = rng.normal(size=(23, 5)), rng.normal(size=(17, 5))


def compute_expected(left, right, kernel="rbf"):
    right = None if right is None else right.astype(float)
    return pairwise_kernels(left.astype(float), right, kernel, filter_params=True, **PARAMETERS)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_values_are_those_of_scikit_learn_in_the_precision_of_the_input(device, kernel, dtype, tolerance):
    for left, right in (X.astype(dtype), Z.astype(dtype)), (X.astype(dtype), None):
        matrix = kernel_matrix(left, right, kernel=kernel, device=device, **PARAMETERS)
        assert matrix.dtype == dtype
        assert_allclose(matrix, compute_expected(left, right, kernel), rtol=tolerance, atol=tolerance)


def test_formats_and_dtypes_can_be_mixed(device):
    left, right = X * (X > 0.8), (Z * (Z > 0.8)).astype(np.float32)
    sparse = scipy.sparse.coo_array
    for pair in (sparse(left), right), (left.tolist(), sparse(right)), (sparse(left), sparse(right)):
        assert_allclose(
            kernel_matrix(*pair, device=device, **PARAMETERS), compute_expected(left, right), rtol=1e-12
        )


def test_float32_neither_cancels_nor_overflows(device):
    clusters = (X + 60 * np.sign(X[:, :1] - np.median(X[:, 0]) + 1e-9)).astype(np.float32)
    matrix = kernel_matrix(clusters, device=device, **PARAMETERS)
    assert matrix.dtype == np.float32
    assert_allclose(matrix, compute_expected(clusters, None), atol=1e-5)
    large = (X + 10).astype(np.float32)
    matrix = kernel_matrix(large, kernel="poly", gamma=1, degree=30, device=device)
    assert_allclose(matrix, (large.astype(float) @ large.T) ** 30, rtol=1e-10)


def test_a_batch_is_a_stack_of_matrices(device):
    lefts, rights = X[:21].reshape(3, 7, 5), Z[:12].reshape(3, 4, 5)
    for batch, unbatched_arguments in [
        ((lefts,), zip(lefts)),
        ((lefts, rights), zip(lefts, rights, strict=True)),
        ((lefts.tolist(), Z), ((left, Z) for left in lefts)),
        ((X, rights), ((X, right) for right in rights)),
    ]:
        stack = [kernel_matrix(*arguments, device="cpu") for arguments in unbatched_arguments]
        assert_allclose(kernel_matrix(*batch, device=device), np.stack(stack), rtol=1e-12)


def test_device_arrays_give_a_device_array(cuda):
    import cupy

    left, right = cupy.asarray(X), cupy.asarray(Z)
    for device in "auto", "cpu":
        assert_allclose(kernel_matrix(left, right, device=device, **PARAMETERS).get(), compute_expected(X, Z))
    batch = kernel_matrix(left[:22].reshape(2, 11, 5), Z, **PARAMETERS)
    assert_allclose(batch.get().reshape(22, 17), compute_expected(X[:22], Z))
    assert check_mercer("rbf", left, max_samples=10)


def test_host_result_is_computed_in_chunks(cuda, monkeypatch):
    monkeypatch.setattr("gpusvm.analysis.kernel_matrices.get_cache_budget", lambda *_: 10 * 8 * len(Z))
    assert_allclose(kernel_matrix(X, Z, device=cuda, **PARAMETERS), compute_expected(X, Z))


def test_default_matrices_reproduce_the_default_svc():
    y = X[:, 0] > 0
    precomputed = SVC(kernel="precomputed", tol=1e-9).fit(kernel_matrix(X), y)
    direct = SVC(tol=1e-9).fit(X, y)
    assert_allclose(
        precomputed.decision_function(kernel_matrix(Z, X)), direct.decision_function(Z), atol=1e-7
    )


def test_callable_kernel_is_evaluated():
    assert_allclose(kernel_matrix(X, Z, kernel=rbf_kernel), rbf_kernel(X, Z))


@pytest.mark.parametrize(
    ("arguments", "parameters", "message"),
    [
        ((X, Z[:, :4]), {}, "5 features, but Z has 4"),
        ((X[None], np.stack([Z, Z])), {}, "batch of 1 matrices, but Z is a batch of 2"),
        ((X[None][:0],), {}, "empty"),
        ((X[0],), {}, "2D array"),
        ((X * np.nan,), {}, "NaN"),
        ((X,), {"gamma": -1}, "'gamma' parameter"),
        ((X,), {"kernel": "gaussian"}, "'kernel' parameter"),
        ((X,), {"kernel": "precomputed"}, "already is"),
    ],
)
def test_invalid_input_raises_a_specific_error(arguments, parameters, message):
    with pytest.raises(ValueError, match=message):
        kernel_matrix(*arguments, **parameters)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "cosine", rbf_kernel])
def test_valid_kernels_pass_even_when_singular(kernel):
    rows = np.tile(X * 100, (3, 1)).astype(np.float32)
    assert check_mercer(kernel, rows)


def test_float32_rounding_of_a_matrix_is_no_violation():
    report = check_mercer("precomputed", (X @ X.T).astype(np.float32))
    assert report.min_eigenvalue < 0
    assert report


def test_an_indefinite_kernel_fails_with_its_eigenvalue():
    report = check_mercer("sigmoid", X, gamma=1, coef0=-1)
    assert report.symmetric
    assert not report.positive_semidefinite
    assert not report
    assert report.min_eigenvalue == pytest.approx(np.linalg.eigvalsh(np.tanh(X @ X.T - 1))[0])


def test_an_asymmetric_kernel_fails_with_its_asymmetry():
    report = check_mercer(lambda left, right: np.array([[a in b for b in right] for a in left]), ["a", "ab"])
    assert not report.symmetric
    assert not report
    assert report.asymmetry == 1


def test_large_input_is_sampled():
    assert check_mercer("rbf", rng.normal(size=(50_000, 2)), max_samples=40).n_samples == 40
    assert check_mercer(Spectrum(2), ["abab", "ba", "aab", "bb"], max_samples=3).n_samples == 3
    report = check_mercer("precomputed", np.eye(30), max_samples=10)
    assert (report.n_samples, report.min_eigenvalue, report.max_eigenvalue) == (10, 1, 1)
    with pytest.raises(ValueError, match="square"):
        check_mercer("precomputed", X)
