"""Each CUDA kernel sum implementation against a float64 reference, and multi-block selection."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from bench.points import encode_points
from gpusvm.backends import choose_backend
from gpusvm.backends.records import Accumulators, Cache, Terms
from gpusvm.kernels import Kernel
from gpusvm.model import Model, create_predictor
from gpusvm.solver.smo import precision, spatial_partition
from gpusvm.utils.arrays import compute_offsets, to_host
from tests.solver.examples import RBF, assert_optimal, make_blobs, make_svc_problems, run_solver

ACCUMULATOR_COUNTS = [150, 0, 33, 5]
TERM_COUNTS = [70, 9, 0, 203]
IMPLEMENTATIONS = {
    # Expected CUDA kernel: (width, density, dtype) of the rows.
    "accumulate_mma<1>": (3, 1, np.float32),
    "accumulate_mma<2>": (18, 1, np.float32),
    "accumulate_mma<3>": (48, 1, np.float32),
    "accumulate_mma<4>": (54, 1, np.float32),
    "accumulate_mma<6>": (90, 1, np.float32),
    "accumulate_mma<8>": (123, 1, np.float32),
    "apply_kernel_epilogue": (131, 1, np.float32),
    "accumulate_tiles<double, 0>": (19, 1, np.float64),
    "accumulate_sparse<float, 0>": (5000, 0.01, np.float32),
    "accumulate_sparse<double, 0>": (5000, 0.01, np.float64),
}


@pytest.fixture
def always_cublas(cuda, monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cuda.gemm.MIN_JOB_WORK", 0)


def make_rows(row_count, width, density, dtype, seed):
    generator = np.random.default_rng(seed)
    X = (generator.normal(size=(row_count, width)) / np.sqrt(width * density)).astype(dtype)
    return X if density == 1 else scipy.sparse.csr_array(X * (generator.random(X.shape) < density))


def check_ragged_sums(device, width, density, dtype, spare_bytes=None):
    """Check and return the sums of a ragged batch over random rows, in which every other term is cached."""
    generator = np.random.default_rng(2)
    kernel = Kernel("rbf", 0.7)
    X, Z = make_rows(90, width, density, dtype, 0), make_rows(120, width, density, dtype, 1)
    offsets = compute_offsets(ACCUMULATOR_COUNTS)
    starts = compute_offsets(TERM_COUNTS)
    rows = generator.integers(90, size=offsets[-1])
    term_rows = generator.integers(120, size=starts[-1])
    columns = generator.permutation(len(rows))
    weights = generator.normal(size=len(term_rows))
    slots = np.where(np.arange(len(term_rows)) % 2, -1, np.arange(len(term_rows)) // 2)
    expected_sums = np.ones(len(rows))
    expected_cache = np.zeros((slots.max() + 1, len(rows)))
    for job in range(len(ACCUMULATOR_COUNTS)):
        accumulators = slice(*offsets[job : job + 2])
        terms = slice(*starts[job : job + 2])
        values = kernel(Z, X)[np.ix_(term_rows[terms], rows[accumulators])]
        is_stored = slots[terms] >= 0
        expected_sums[accumulators] += weights[terms] @ values
        expected_cache[np.ix_(slots[terms][is_stored], columns[accumulators])] = values[is_stored]

    with choose_backend(device, 0) as backend:
        xp = backend.xp
        A, B = encode_points(backend, kernel, dtype, X, Z)
        backend._resources.spare_bytes = spare_bytes or backend._resources.spare_bytes
        rows, columns, term_rows, slots = (xp.asarray(a, np.int32) for a in (rows, columns, term_rows, slots))
        accumulators = Accumulators(
            rows, columns, xp.ones(len(rows)), xp.asarray(offsets), xp.arange(5), max(ACCUMULATOR_COUNTS)
        )
        terms = Terms(term_rows, slots, *map(xp.asarray, (weights, starts, TERM_COUNTS)), max(TERM_COUNTS))
        cache = Cache(xp.zeros(expected_cache.size, dtype), len(rows), len(expected_cache), 0)
        backend.accumulate_computed_rows(A, accumulators, B, terms, cache)
        assert backend.kernel_entries == np.dot(ACCUMULATOR_COUNTS, TERM_COUNTS)
    tolerance = 50 * np.finfo(dtype).eps
    assert_allclose(to_host(cache.values).reshape(expected_cache.shape), expected_cache, atol=tolerance)
    assert_allclose(to_host(accumulators.sums), expected_sums, atol=10 * tolerance)
    return to_host(accumulators.sums)


@pytest.mark.parametrize("spare_bytes", [None, 80_000], ids=["one pass", "low memory"])
@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_ragged_sums_and_stored_rows_match_float64(cuda, always_cublas, name, spare_bytes, request):
    check_ragged_sums(cuda, *IMPLEMENTATIONS[name], spare_bytes)
    if request.node.get_closest_marker("emulator"):
        counters = request.getfixturevalue("emulated").counters
        assert counters.kernels[name] and not counters.unaligned_gemms


@pytest.mark.parametrize(
    "name", ["accumulate_mma<2>", "accumulate_tiles<double, 0>", "accumulate_sparse<float, 0>"]
)
def test_terms_split_across_blocks_are_reduced_in_order(emulated, name):
    emulated.multiprocessors = 16
    expected = check_ragged_sums("cuda", *IMPLEMENTATIONS[name])
    assert emulated.counters.kernels["reduce_partial_sums"] == 1
    emulated.reversed_schedule = True
    assert_array_equal(check_ragged_sums("cuda", *IMPLEMENTATIONS[name]), expected)


def test_gpu_without_tensor_cores_uses_plain_multiply_adds(emulated):
    emulated.compute_capability = 75
    check_ragged_sums("cuda", 18, 1, np.float32)
    assert emulated.counters.kernels["accumulate_tiles<float, 0>"]


@pytest.mark.parametrize("width", [5, 100, 131])
def test_tensor_cores_keep_float32_accuracy_at_any_scale(cuda, always_cublas, width):
    generator = np.random.default_rng(0)
    kernel = Kernel("linear")
    X = (generator.normal(size=(37, width)) * np.logspace(-18, 6, 37)[:, None]).astype(np.float32)
    Z = (generator.normal(size=(50, width)) * np.logspace(-5, 5, 50)[:, None]).astype(np.float32)
    X[3] = 0
    with choose_backend(cuda, 0) as backend:
        A, B = encode_points(backend, kernel, np.float32, X, Z)
        assert A.bias.dtype == np.float32
        actual = to_host(backend.compute_block(A, B))
    scale = np.outer(*(np.linalg.norm(rows.astype(float), axis=1) for rows in (X, Z)))
    assert (abs(actual - kernel(X, Z)) <= 6e-7 * scale).all()


@pytest.mark.parametrize(
    "name", ["accumulate_mma<2>", "apply_kernel_epilogue", "accumulate_sparse<double, 0>"]
)
def test_a_gram_matrix_of_several_bands_is_exactly_symmetric(cuda, always_cublas, name, monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cuda.dispatch.BAND_ROWS", 64)
    X = make_rows(150, *IMPLEMENTATIONS[name], 0)
    kernel = Kernel("rbf", 0.7)
    with choose_backend(cuda, 0) as backend:
        matrix = to_host(backend.compute_block(*encode_points(backend, kernel, X.dtype, X)))
        assert backend.kernel_entries < 0.75 * matrix.size
    assert_allclose(matrix, kernel(X, X), atol=1e-5)
    assert_array_equal(matrix, matrix.T)


@pytest.mark.parametrize("width", [128, 1024])
def test_labels_match_float64_despite_tensor_core_truncation(cuda, always_cublas, width):
    """With positive rows and coefficients of one sign, every truncation lowers the decision value."""
    generator = np.random.default_rng(0)
    vectors, X = (generator.uniform(0.5, 1, (count, width)).astype(np.float32) for count in (600, 1))
    kernel = Kernel("poly", 1 / width, 2)
    coefficients = np.ones((1, 600))
    value = (kernel(X, vectors) @ coefficients[0])[0]
    with choose_backend(cuda, 0) as backend:
        truncated = backend.compute_product(
            *encode_points(backend, kernel, np.float32, X, vectors), backend.xp.asarray(coefficients)
        )
    truncation_error = value - to_host(truncated)[0, 0]
    assert truncation_error > 0
    model = Model(
        kernel, vectors, coefficients, np.array([truncation_error / 20 - value]), np.array([300, 300])
    )
    assert create_predictor(model).predict_classes(X, cuda).tolist() == [0]


def test_sums_of_a_precomputed_float32_kernel_are_float64(cuda):
    X, signs = make_blobs(300)
    matrix = RBF(X, X).astype(np.float32)
    problems = make_svc_problems(signs, C=100.0)
    solution, _ = run_solver(cuda, Kernel("precomputed"), matrix, problems)
    assert_allclose(solution.gradient, matrix @ solution.beta - signs, atol=1e-10)


@pytest.mark.parametrize("group_count", [1, 2])
@pytest.mark.parametrize("split_count", [1, 3])
def test_multi_block_selection_matches_single_block(cuda, split_count, group_count, monkeypatch):
    from gpusvm.backends.cuda import selection

    monkeypatch.setattr(precision, "SMALL_WORK", 0)
    monkeypatch.setattr(spatial_partition, "LEAF_ROWS", 32)
    monkeypatch.setattr(selection, "count_multiprocessors", lambda: 8)
    X, signs = make_blobs(1100, 2)
    problems = make_svc_problems(signs, [np.arange(1100), np.arange(100)], tol=0.05)
    kernel = Kernel("rbf", 4.0)
    if group_count == 2:
        problems = replace(problems, groups=problems.rows % 2 == 1)
    expected, _ = run_solver(cuda, kernel, X, problems, {"max_split_count": split_count})
    monkeypatch.setattr(selection, "MAX_SINGLE_BLOCK_VARIABLES", 0)
    monkeypatch.setattr(selection, "SELECTION_THREADS", 64)
    actual, _ = run_solver(cuda, kernel, X, problems, {"max_split_count": split_count})
    assert_optimal(kernel, X, problems, actual)
    assert_array_equal(actual.beta, expected.beta)
