"""Making device arrays, and moving arrays between host and device."""

from typing import Any

import numpy as np

from .array import (
    DLPACK_CUDA,
    allocate_array,
    count_operation,
    ndarray,
    store_result,
    unwrap_operand,
    upload_array,
)
from .devices import Device


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return allocate_array(shape, dtype, order)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> ndarray:
    result = allocate_array(shape, np.result_type(fill_value) if dtype is None else dtype, order)
    result[...] = fill_value
    return result


def zeros(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return full(shape, 1, np.dtype(dtype), order)


def zeros_like(a: ndarray) -> ndarray:
    return zeros(a.shape, a.dtype, "F" if unwrap_operand(a).flags.fnc else "C")


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> ndarray:
    count_operation("arange")
    return store_result(np.arange(start, stop, step, dtype))


def asarray(a: Any, dtype: Any = None, order: str | None = None) -> ndarray:
    if not isinstance(a, ndarray):
        return upload_array(np.asarray(a, dtype), order or "K")
    if a.device != Device():
        count_operation("peer copy")
        a = store_result(a._values, "K")
    return a.astype(a.dtype if dtype is None else dtype, order or "K", copy=False)


def array(obj: Any, dtype: Any = None, *, order: str = "K") -> ndarray:
    result = asarray(obj, dtype, order)
    return result.copy(order) if isinstance(obj, ndarray) else result


def ascontiguousarray(a: ndarray, dtype: Any = None) -> ndarray:
    if not isinstance(a, ndarray):
        raise TypeError(f"expected a cupy.ndarray, got {type(a)}")
    result = a.astype(a.dtype if dtype is None else dtype, "C", copy=False)
    return result if result.ndim else result.reshape(1)


def from_dlpack(array: Any, /) -> ndarray:
    device_type, _ = array.__dlpack_device__()
    if device_type != DLPACK_CUDA:
        raise BufferError("CPU arrays cannot be directly imported to CuPy")
    return array.__dlpack__(stream=1, max_version=(1, 0)).array.view()
