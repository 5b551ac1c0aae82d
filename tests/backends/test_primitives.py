"""Each backend's kernel blocks and products against the plain NumPy definitions."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from bench.points import encode_points
from gpusvm.backends import choose_backend
from gpusvm.backends.records import DIFFERENCE
from gpusvm.kernels import Kernel
from gpusvm.model import Model, create_predictor
from gpusvm.model.pairs import get_pair_indices
from gpusvm.utils.arrays import to_host

KERNELS = [
    Kernel("linear"),
    Kernel("cosine"),
    Kernel("poly", 0.1, 3, 1.0),
    Kernel("rbf", 0.05),
    Kernel("sigmoid", 0.05, coef0=-0.3),
    Kernel("laplacian", 0.1),
]
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def make_rows(row_count, layout, seed):
    generator = np.random.default_rng(seed)
    if layout == "dense":
        return generator.normal(size=(row_count, 19))
    if layout == "mostly zeros":
        return generator.normal(size=(row_count, 37)) * (generator.random((row_count, 37)) < 0.15)
    X = generator.normal(size=(row_count, 60)) * (generator.random((row_count, 60)) < 0.1)
    X[0] = 0
    X = scipy.sparse.csr_array(X)
    return scipy.sparse.csr_array((X.data, X.indices * 1000, X.indptr), (row_count, 60_000))


def assert_close(actual, expected, dtype):
    np.testing.assert_allclose(
        to_host(actual), expected, atol=TOLERANCES[dtype] * abs(expected).max(), rtol=0
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["dense", "mostly zeros", "sparse"])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_blocks_and_products_match_the_definition(device, kernel, layout, dtype):
    X, Z = make_rows(131, layout, 0), make_rows(70, layout, 1)
    coefficients = np.random.default_rng(2).normal(size=(7, 70))
    expected = kernel(X, Z)
    with choose_backend(device, 0) as backend:
        A, B = encode_points(backend, kernel, dtype, X, Z)
        assert A.bias.dtype == dtype
        assert_close(backend.compute_block(A, B), expected, dtype)
        for output_count in (1, 7):
            actual = backend.compute_product(A, B, backend.xp.asarray(coefficients[:output_count]))
            assert_close(actual, expected @ coefficients[:output_count].T, dtype)
        segment_sums = backend.compute_product(
            A, B, backend.xp.asarray(coefficients), np.array([0, 30, 30, 70])
        )
        expected_sums = coefficients[:, :30] @ expected[:, :30].T, coefficients[:, 30:] @ expected[:, 30:].T
        assert_close(segment_sums, np.stack([expected_sums[0], np.zeros((7, 131)), expected_sums[1]]), dtype)


def test_gram_matrix_of_wide_rows_is_symmetric(device):
    X = np.random.default_rng(0).normal(size=(150, 90))
    kernel = Kernel("rbf", 0.01)
    with choose_backend(device, 0) as backend:
        matrix = to_host(backend.compute_block(*encode_points(backend, kernel, np.float32, X)))
    assert_close(matrix, kernel(X, X), np.float32)
    np.testing.assert_array_equal(matrix, matrix.T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_distances_are_accurate_in_distant_clusters(device, dtype):
    X = np.random.default_rng(0).normal(size=(40, 5)).astype(dtype)
    X[20:] += 1e3
    expected = np.exp(-0.2 * ((X[:, None].astype(float) - X) ** 2).sum(axis=2))
    with choose_backend(device, 0) as backend:
        actual = to_host(backend.compute_block(*encode_points(backend, Kernel("rbf", 0.2), dtype, X)))
    np.testing.assert_allclose(actual, expected, atol=10 * TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_distances_are_accurate_in_sparse_rows_with_large_values(device, dtype, monkeypatch):
    """The rows are too wide to densify, and centring would not reduce their norms."""
    monkeypatch.setattr("gpusvm.operators.features.DENSE_LIMIT", 0)
    generator = np.random.default_rng(0)
    dense = generator.normal(size=(90, 6000)) * (generator.random((90, 6000)) < 0.01)
    dense[np.arange(90), np.arange(90) % 9] = 1e9
    X = scipy.sparse.csr_array(dense.astype(dtype))
    kernel = Kernel("rbf", 0.01)
    expected = np.exp(-0.01 * cdist(X[:50].toarray(), X[20:].toarray(), "sqeuclidean"))
    coefficients = generator.normal(size=(1, 70))
    with choose_backend(device, 0) as backend:
        A, B = encode_points(backend, kernel, dtype, X[:50], X[20:])
        assert len(A.indptr) and A.metric == DIFFERENCE
        assert_close(backend.compute_block(A, B), expected, dtype)
        assert_close(
            backend.compute_product(A, B, backend.xp.asarray(coefficients)), expected @ coefficients.T, dtype
        )


def test_values_too_large_for_float32_are_computed_in_float64(device):
    X = np.random.default_rng(0).uniform(9, 11, size=(10, 3))
    kernel = Kernel("poly", 1.0, 30)
    with choose_backend(device, 0) as backend:
        assert_close(
            backend.compute_block(*encode_points(backend, kernel, np.float32, X)), kernel(X, X), np.float64
        )
        with pytest.raises(ValueError, match="overflow"):
            encode_points(backend, Kernel("poly", 1.0, 300), np.float32, X)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_votes_match_float64_decision_values(device, layout, monkeypatch):
    monkeypatch.setattr("gpusvm.model.fused_predictor.SMALL_WORK", 0)
    X = make_rows(200, layout, 0)
    vectors = make_rows(45, layout, 1)
    generator = np.random.default_rng(2)
    arrays = vectors, generator.normal(size=(4, 45)), np.zeros(10), np.array([20, 0, 5, 7, 13])
    values = create_predictor(Model(Kernel("rbf", 0.05), *arrays)).compute_values(X, device)
    # Place one row on the decision boundary of each pair, to within float32 precision.
    model = Model(
        Kernel("rbf", 0.05), *arrays[:2], 1e-10 - values[np.arange(1, 11), np.arange(10)], arrays[3]
    )
    expected = [create_predictor(model).predict_classes(X[row : row + 1], "cpu")[0] for row in range(200)]
    assert len(set(expected)) > 1
    assert create_predictor(model).predict_classes(X, device).tolist() == expected


@pytest.mark.parametrize("name", ["rbf", "precomputed"])
@pytest.mark.parametrize("sizes", [[2, 0, 3, 1, 1, 4, 0], [30, 20, 25], [4, 5]], ids=str)
def test_label_pair_values_match_the_full_decision_values(device, name, sizes):
    generator = np.random.default_rng(0)
    class_count = len(sizes)
    row_count = sum(sizes)
    X = make_rows(40, "dense", 0)
    labels = generator.integers(class_count, size=40)
    vectors = make_rows(row_count, "dense", 1) if name == "rbf" else generator.integers(19, size=row_count)
    intercepts = generator.normal(size=class_count * (class_count - 1) // 2)
    model = Model(
        Kernel(name, 0.05),
        vectors,
        generator.normal(size=(class_count - 1, row_count)),
        intercepts,
        np.array(sizes),
    )
    expected = np.take_along_axis(
        create_predictor(model).compute_values(X, "cpu"), get_pair_indices(class_count)[labels], axis=1
    )
    assert_close(create_predictor(model).compute_own_pair_values(X, labels, device), expected, np.float64)


@pytest.mark.parametrize("width", [3, 90])
def test_multi_band_gram_matrix_matches_the_definition(width):
    X = np.random.default_rng(0).normal(size=(4500, width))
    kernel = Kernel("rbf", 1 / width)
    with choose_backend("cpu", 0) as backend:
        assert_close(
            backend.compute_block(*encode_points(backend, kernel, np.float32, X)), kernel(X, X), np.float32
        )
