"""Array type aliases, and operations that accept both host and device arrays."""

import sys
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Booleans = NDArray[np.bool_]
type Array = Any  # a NumPy or a CuPy array
type Matrix = Any  # rows of float32 or float64: an Array, or canonical CSR on the host

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
DLPACK_CUDA_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
MAX_PINNED_BYTES = 1 << 18
"""`cupy.asarray` goes through a pinned copy of the whole array. A small upload then does not wait for the
stream, but a large one takes twice as long and keeps that much host memory locked."""


def is_on_device(array: object) -> bool:
    """Whether this is a CuPy array. Never imports CuPy, which is slow and may be absent."""
    # While another thread is importing CuPy, the module exists but lacks its attributes.
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def get_namespace(array: object) -> ModuleType:
    """The array module of `array`: NumPy or CuPy."""
    return sys.modules["cupy"] if is_on_device(array) else np


def to_host(array: Matrix) -> Matrix:
    return array.get() if is_on_device(array) else array


def to_device(xp: ModuleType, array: Array, *, copy: bool = False) -> Array:
    """`array` on the device of `xp`: the host or the current GPU. `copy` forces a copy if it is there."""
    if xp is np or is_on_device(array) or array.nbytes <= MAX_PINNED_BYTES:
        return (xp.array if copy else xp.asarray)(to_host(array) if xp is np else array)
    uploaded = xp.empty(array.shape, array.dtype, "F" if array.flags.fnc else "C")
    uploaded.set(array)
    return uploaded


def to_float64(xp: ModuleType, array: Array) -> Array:
    """`to_device` and a cast to float64. It copies only if necessary."""
    return to_device(xp, array).astype(FLOAT64, copy=False)


def to_dense(matrix: Matrix) -> Array:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def to_sparse(matrix: Matrix) -> scipy.sparse.csr_array:
    """A host matrix as CSR. SciPy converts a dense matrix through COO, at several times the cost."""
    if scipy.sparse.issparse(matrix):
        return scipy.sparse.csr_array(matrix)
    is_nonzero = matrix != 0
    index_dtype = np.int32 if matrix.size < 2**31 else np.int64
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=index_dtype), matrix.shape)
    indptr = compute_offsets(is_nonzero.sum(axis=1)).astype(index_dtype)
    return scipy.sparse.csr_array((matrix[is_nonzero], columns[is_nonzero], indptr), matrix.shape)


def densify_if_full(X: Matrix, max_entries: int = 0) -> Matrix:
    """Densify X if it is at least half full or has at most `max_entries` entries. Dense rows are faster."""
    is_full = scipy.sparse.issparse(X) and X.shape[0] * X.shape[1] <= max(2 * X.nnz, max_entries)
    return X.toarray() if is_full else X


def adopt_device_array(data: Any) -> Any:
    """Any library's CUDA array as a CuPy view, and a CuPy sparse matrix as SciPy's; other data unchanged."""
    if type(data) is np.ndarray or is_on_device(data):
        return data
    device_sparse = sys.modules.get("cupyx.scipy.sparse")
    if device_sparse is not None and device_sparse.issparse(data):
        return data.get()
    if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in DLPACK_CUDA_TYPES:
        try:
            import cupy
        except ImportError as error:
            raise ImportError(
                "Arrays on a GPU need CuPy: install gpusvm[cuda12] or gpusvm[cuda13]."
            ) from error
        # PyTorch refuses to export a tensor that tracks gradients.
        return cupy.from_dlpack(data.detach() if getattr(data, "requires_grad", False) else data)
    return data


def convert_to_host(data: Any) -> Any:
    return to_host(adopt_device_array(data))


def use_device_of(array: Matrix) -> AbstractContextManager[Any]:
    """A context in which CuPy's current GPU is the one that holds `array`."""
    return array.device if is_on_device(array) else nullcontext()


def move_to_device_of(result: np.ndarray, X: Matrix) -> Array:
    """Copy `result` to the GPU that holds X. It stays on the host if X is there or its dtype is not real."""
    if not is_on_device(X) or result.dtype.kind not in "biuf":
        return result
    with X.device:
        return to_device(get_namespace(X), result)


def take_rows(X: Matrix, rows: Integers) -> Matrix:
    with use_device_of(X):
        return X[move_to_device_of(rows, X)]


def take_block(X: Array, rows: Integers, columns: Integers) -> Array:
    with use_device_of(X):
        return X[move_to_device_of(rows, X)[:, None], move_to_device_of(columns, X)]


def make_read_only(array: Array) -> Array:
    """A read-only view, so that Numba does not compile separately for writeable and read-only arrays."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def compute_offsets(sizes: Integers) -> Integers:
    """The start of each consecutive segment with these `sizes`, then the end of the last."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Integers, sizes: Integers) -> Integers:
    """The concatenation of `arange(start, start + size)` for each start and size."""
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)


def flush_rounding_error(sums: Floats, magnitudes: Floats) -> Floats:
    """Zero the `sums` that are rounding error relative to `magnitudes`, which an offset would amplify."""
    return np.where(abs(sums) <= 1e-9 * magnitudes, 0.0, sums)
