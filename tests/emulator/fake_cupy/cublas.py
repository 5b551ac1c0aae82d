"""The subset of cuBLAS that multiplies half-precision operands into float32, on raw pointers."""

import ctypes

import numpy as np

from ..build import load_runtime
from ..memory import create_view
from ..state import get_state
from .array import count_operation
from .devices import getDevice

CUDA_R_32F, CUDA_R_16F = 0, 2
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_GEMM_DEFAULT": -1,
}
_DTYPES = {CUDA_R_32F: np.dtype(np.float32), CUDA_R_16F: np.dtype(np.float16)}
_FIRST_HANDLE = 0xB1A5


def get_cublas_handle() -> int:
    return _FIRST_HANDLE + getDevice()


def gemmEx(
    handle,
    transa,
    transb,
    m,
    n,
    k,
    alpha,
    A,
    Atype,
    lda,
    B,
    Btype,
    ldb,
    beta,
    C,
    Ctype,
    ldc,
    computeType,
    algo,
) -> None:
    """C = alpha op(A) op(B) + beta C on column-major matrices; alpha and beta point to host floats."""
    if handle != get_cublas_handle():
        raise ValueError("this cuBLAS handle does not belong to the current device")
    if Atype != Btype or Atype not in _DTYPES or Ctype != CUDA_R_32F:
        raise ValueError("gemmEx needs operands of one type, float16 or float32, and a float32 result")
    if computeType != CONSTANTS["CUBLAS_COMPUTE_32F"]:
        raise ValueError("gemmEx needs float32 accumulation")
    if m == 0 or n == 0:
        return
    count_operation("gemmEx")
    left = _view_matrix(A, Atype, (m, k), lda, transa)
    right = _view_matrix(B, Btype, (k, n), ldb, transb)
    result = _view_matrix(C, Ctype, (m, n), ldc, CONSTANTS["CUBLAS_OP_N"])
    alpha_value, beta_value = (ctypes.c_float.from_address(address).value for address in (alpha, beta))
    get_state().counters.unaligned_gemms += any(
        (address | leading_dimension * _DTYPES[data_type].itemsize) % 16
        for address, data_type, leading_dimension in ((A, Atype, lda), (B, Btype, ldb), (C, Ctype, ldc))
    )
    with np.errstate(all="ignore"):
        product = _multiply_on_tensor_cores(left, right) if Atype == CUDA_R_16F else left @ right
        addend = beta_value * result if beta_value else 0  # with beta = 0, C is not read
        result[...] = alpha_value * product + addend


def _multiply_on_tensor_cores(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    padding = ((0, 0), (0, -left.shape[1] % 16))
    left, right = (np.ascontiguousarray(np.pad(rows, padding)) for rows in (left, right.T))
    result = np.empty((len(left), len(right)), np.float32)
    load_runtime().multiply_float16(
        left.ctypes.data, right.ctypes.data, result.ctypes.data, *result.shape, left.shape[1]
    )
    return result


def _view_matrix(
    address: int, data_type: int, shape: tuple[int, int], leading_dimension: int, operation: int
) -> np.ndarray:
    dtype = _DTYPES[data_type]
    is_transposed = operation == CONSTANTS["CUBLAS_OP_T"]
    stored_shape = shape[::-1] if is_transposed else shape
    if leading_dimension < max(stored_shape[0], 1):
        raise ValueError(
            f"leading dimension {leading_dimension} is less than the {stored_shape[0]} rows stored"
        )
    values, allocation = create_view(
        address, stored_shape, dtype, (dtype.itemsize, leading_dimension * dtype.itemsize)
    )
    if dtype not in allocation.dtypes or allocation.device != getDevice():
        raise ValueError(f"{address:#x} does not point to {dtype} on the current device")
    return values.T if is_transposed else values
