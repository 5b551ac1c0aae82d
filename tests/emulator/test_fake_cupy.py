"""The fake CuPy matches CuPy, rejects what CuPy leaves undefined, and counts launches and transfers."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from tests.emulator import emulate_cuda
from tests.emulator.samples import load_sample_kernel

HOST_ARRAY = np.array([[3.0, -1, 4], [1, 5, -9]])

# ---- Behaviour shared with CuPy. These tests also run on hardware.

SAME_AS_NUMPY = {
    "arithmetic": lambda xp, a: (2 - a) * a / 4 + np.float64(2) ** abs(a),
    "bitwise": lambda xp, a: (a.astype(np.int32) << 2) & 12 | ~(a > 0),
    "weak scalars": lambda xp, a: a.astype(np.float32) * 0.5,
    "reduction": lambda xp, a: a.sum(axis=0) + a.max() + a.argmax(1)[0],
    "fancy index": lambda xp, a: a[xp.asarray([1, 1, 0]), 1:],
    "host index": lambda xp, a: a[np.array([1, 0])],
    "mask": lambda xp, a: a[a > 1],
    "reshape": lambda xp, a: a.T.reshape(-1).view(np.int64),
    "joining": lambda xp, a: xp.concatenate([a, xp.stack([a[1], a[0]])], axis=1),
    "search": lambda xp, a: xp.searchsorted(xp.arange(0.5, 4), xp.where(a > 0, a, 0)),
    "stable sort": lambda xp, a: xp.argsort(xp.arange(99) % 2, kind="stable"),
    "products": lambda xp, a: a @ a.T,
    "dispatch from numpy": lambda xp, a: np.sum(np.maximum(a, 0), axis=1),
    "empty": lambda xp, a: xp.flatnonzero(a > 99).reshape(0, 2).sum(axis=0),
}


@pytest.mark.parametrize("compute", SAME_AS_NUMPY.values(), ids=SAME_AS_NUMPY)
def test_results_match_numpy(cuda, compute):
    import cupy

    result = compute(cupy, cupy.asarray(HOST_ARRAY))
    assert_allclose(result.get(), compute(np, HOST_ARRAY), strict=True)


INVALID_OPERATIONS = {
    "implicit conversion": lambda xp, a: np.asarray(a),
    "host operand": lambda xp, a: a + HOST_ARRAY,
    "host operand first": lambda xp, a: HOST_ARRAY + a,
    "host operand in place": lambda xp, a: a.__iadd__(HOST_ARRAY),
    "list operand": lambda xp, a: a * [1, 2, 3],
    "host array to a function": lambda xp, a: xp.exp(HOST_ARRAY),
    "host array in a sequence": lambda xp, a: xp.concatenate([a, HOST_ARRAY]),
    "host array into a slice": lambda xp, a: a.__setitem__(slice(None), HOST_ARRAY),
    "device index into a host array": lambda xp, a: HOST_ARRAY[xp.arange(2)],
    "device scalar as an index": lambda xp, a: range(a.argmax()),
    "set with another dtype": lambda xp, a: a.set(HOST_ARRAY.astype(np.float32)),
    "initial": lambda xp, a: a.max(initial=0),
    "where": lambda xp, a: xp.add(a, a, where=a > 0),
    "sort kind": lambda xp, a: xp.argsort(a, kind="quicksort"),
    "object dtype": lambda xp, a: xp.asarray(np.array([None])),
    "errstate": lambda xp, a: xp.errstate,
}


@pytest.mark.parametrize("operation", INVALID_OPERATIONS.values(), ids=INVALID_OPERATIONS)
def test_numpy_only_operations_are_rejected(cuda, operation):
    import cupy

    values = cupy.asarray(HOST_ARRAY)
    with pytest.raises((TypeError, ValueError, AttributeError)):
        operation(cupy, values)


def test_element_is_a_view(cuda):
    import cupy

    values = cupy.arange(3)
    element = values[1]
    values += 10
    assert (element.shape, int(element)) == ((), 11)


def test_assignment(cuda):
    import cupy

    values = cupy.zeros(6, np.int32)
    values[1:3] = cupy.asarray([1, 2])
    values[cupy.asarray([5, 4])] = cupy.asarray([5, 4])
    values[values == 0] = -1
    assert values.tolist() == [-1, 1, 2, -1, 4, 5]


def test_uploads_keep_fortran_order_and_copies_do_not(cuda):
    import cupy

    values = cupy.asarray(HOST_ARRAY.T)
    assert values.flags.f_contiguous and values.astype(np.float32).flags.f_contiguous
    assert values.copy().flags.c_contiguous and values.get().flags.c_contiguous


def test_dlpack_shares_memory(cuda):
    import cupy

    values = cupy.asarray(HOST_ARRAY)
    cupy.from_dlpack(values)[1, 0] = 8
    assert values.tolist() == [[3, -1, 4], [8, 5, -9]]


def test_arrays_and_sparse_matrices_round_trip(cuda):
    import cupy
    import cupyx.scipy.sparse

    assert_array_equal(pickle.loads(pickle.dumps(cupy.asarray(HOST_ARRAY))).get(), HOST_ARRAY)
    matrix = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(HOST_ARRAY))
    assert cupyx.scipy.sparse.issparse(matrix) and not scipy.sparse.issparse(matrix)
    assert_array_equal(matrix.get().toarray(), HOST_ARRAY)


def test_cholesky_and_triangular_solves(cuda):
    import cupy
    import cupyx.scipy.linalg

    gram = cupy.asarray(HOST_ARRAY @ HOST_ARRAY.T)
    factor = cupy.linalg.cholesky(gram)
    solved = cupyx.scipy.linalg.solve_triangular(factor, gram, lower=True)
    assert_allclose(solved.get(), factor.get().T, atol=1e-12)

    cupy.linalg.cholesky(-gram)  # fails silently
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.cholesky(-gram)


def multiply_float16(rows, columns, out, depth):
    """out = rows @ columns.T, all in C order."""
    import cupy
    from cupy.cuda import cublas, runtime

    one = np.ones(1, np.float32)
    zero = np.zeros(1, np.float32)
    handle = cupy.cuda.device.get_cublas_handle()
    cublas.gemmEx(
        *(handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, len(columns), len(rows), depth, one.ctypes.data),
        *(columns.data.ptr, runtime.CUDA_R_16F, depth, rows.data.ptr, runtime.CUDA_R_16F, depth),
        *(zero.ctypes.data, out.data.ptr, runtime.CUDA_R_32F, len(columns)),
        *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
    )


def test_gemm_multiplies_float16_into_float32(cuda):
    import cupy

    rows, columns = (np.random.default_rng(n).integers(200, size=(n, 8)) for n in (3, 5))
    out = cupy.empty((3, 5), np.float32)
    multiply_float16(cupy.asarray(rows, np.float16), cupy.asarray(columns, np.float16), out, 8)
    assert_array_equal(out.get(), rows @ columns.T)


# ---- Where the fake CuPy is stricter than CuPy, and what it measures


def test_gemm_checks_its_pointers(emulated):
    import cupy

    operand = cupy.ones((3, 8), np.float16)
    out = cupy.empty((3, 3), np.float32)
    with pytest.raises(ValueError, match="overrun"):
        multiply_float16(operand, operand, out, 9)
    with pytest.raises(ValueError, match="does not point to float16"):
        multiply_float16(operand.astype(np.float32), operand, out, 8)


def test_undefined_indexing_is_rejected(emulated):
    import cupy

    values = cupy.zeros(3)
    with pytest.raises(IndexError):
        values[cupy.asarray([3])]
    with pytest.raises(ValueError, match="repeated index"):
        values[cupy.asarray([1, 1])] = cupy.asarray([1.0, 2.0])


def test_uninitialised_memory_is_poisoned(emulated):
    import cupy

    assert np.isnan(cupy.empty(4, np.float32).get()).all()
    assert (cupy.empty(4, np.int32).get() > 2e9).all()


def test_launches_and_transfers_are_counted(emulated):
    import cupy

    values = cupy.asarray(np.ones(8, np.float32))
    load_sample_kernel("features.cu", "scale")((1,), (8,), (values, np.float32(2), np.int32(8)))
    assert float((values[2:].reshape(2, 3).T + 1).sum()) == 18

    counters = emulated.counters
    assert (counters.kernels, counters.operations) == ({"scale": 1}, {"add": 1, "sum": 1})
    assert (counters.kernel_launches, counters.array_operations, counters.launches) == (1, 2, 3)
    assert (counters.uploads, counters.bytes_to_device) == (1, 32)
    assert (counters.read_backs, counters.bytes_to_host) == (1, 4)


SYNCHRONIZING_OPERATIONS = {
    "bool": lambda xp, a: bool(a.any()),
    "item": lambda xp, a: a[0, 0].item(),
    "mask": lambda xp, a: a[a > 0],
    "flatnonzero": lambda xp, a: xp.flatnonzero(a),
    "synchronize": lambda xp, a: xp.cuda.Device().synchronize(),
}


@pytest.mark.parametrize("operation", SYNCHRONIZING_OPERATIONS.values(), ids=SYNCHRONIZING_OPERATIONS)
def test_implicit_synchronization_counts_as_read_back(emulated, operation):
    import cupy

    operation(cupy, cupy.asarray(HOST_ARRAY))
    assert emulated.counters.read_backs == 1


def test_memory_limit_and_pool_accounting(emulated):
    import cupy

    emulated.memory_bytes = 4096
    pool = cupy.get_default_memory_pool()
    block = cupy.empty(3000, np.uint8)
    assert (pool.used_bytes(), cupy.cuda.Device().mem_info) == (3072, (1024, 4096))
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1025, np.uint8)

    del block
    assert (pool.used_bytes(), pool.free_bytes(), cupy.cuda.runtime.memGetInfo()[0]) == (0, 3072, 1024)
    pool.free_all_blocks()
    assert (cupy.cuda.runtime.memGetInfo()[0], emulated.counters.peak_bytes) == (4096, 3072)


def test_arrays_belong_to_the_allocating_device(emulated):
    import cupy

    emulated.device_count = 2
    with cupy.cuda.Device(1):
        values = cupy.ones(3)
    assert (values.device.id, cupy.cuda.runtime.getDevice(), cupy.asarray(values).device.id) == (1, 0, 0)
    with pytest.raises(ValueError, match="current device is 0"):
        values + 1
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidDevice"):
        cupy.cuda.Device(2).use()


def test_zero_device_count_raises_no_device(emulated):
    import cupy

    emulated.device_count = 0
    assert not cupy.cuda.is_available()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="NoDevice"):
        cupy.cuda.runtime.getDeviceCount()


def test_emulate_cuda_restores_sys_modules():
    def get_cupy_modules():
        return {name: module for name, module in sys.modules.items() if name.startswith("cupy")}

    before = get_cupy_modules()
    with emulate_cuda():
        assert sys.modules["cupy"] is not before.get("cupy")
    assert get_cupy_modules() == before
