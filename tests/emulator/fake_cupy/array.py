"""The device array: a wrapper around a NumPy view of device memory, and never a NumPy array itself."""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..memory import Allocation
from ..state import get_state
from .devices import Device, count_read_back
from .toolkit import require_compiler, require_library

SUPPORTED_TYPES = "?bhilqBHILQefdFD"
DLPACK_CUDA = 2


@dataclass(frozen=True)
class MemoryPointer:
    ptr: int
    mem: Allocation  # kept alive, as in CuPy


@dataclass(frozen=True)
class Capsule:
    """What `__dlpack__` gives: opaque, so that no host library can read device memory through it."""

    array: "ndarray"


def _forward_property(name: str) -> property:
    return property(lambda self: getattr(self._values, name))


def _make_read_back_method(convert: Callable) -> Callable:
    return lambda self, *arguments: convert(self.get(), *arguments)


class ndarray:
    """routines.py adds the operators, and the methods that are also functions."""

    __slots__ = ("__weakref__", "_allocation", "_values")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values: np.ndarray, allocation: Allocation):
        self._values = values
        self._allocation = allocation
        allocation.dtypes.add(values.dtype)

    shape, ndim, size, strides, flags, dtype, itemsize, nbytes = map(
        _forward_property, ("shape", "ndim", "size", "strides", "flags", "dtype", "itemsize", "nbytes")
    )

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(self._values.ctypes.data if self._allocation.bytes.size else 0, self._allocation)

    @property
    def device(self) -> Device:
        return Device(self._allocation.device)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"device {self._values!r}"

    # ---- Transfers

    def get(self, *, order: str = "C", out: np.ndarray | None = None) -> np.ndarray:
        count_read_back(self.nbytes)
        if out is None:
            return self._values.copy(order)
        _check_transfer(self, out)
        out[...] = self._values
        return out

    def set(self, arr: np.ndarray) -> None:
        _check_transfer(self, arr)
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        count_upload(arr.nbytes)
        self._values[...] = arr

    __bool__, __int__, __float__, __str__, __format__ = map(
        _make_read_back_method, (bool, int, float, str, format)
    )
    item, tolist = map(_make_read_back_method, (np.ndarray.item, np.ndarray.tolist))

    def __reduce__(self) -> tuple:
        return upload_array, (self.get(),)

    def __deepcopy__(self, memo: dict) -> "ndarray":
        return self.copy()

    # ---- Views and copies

    @property
    def T(self) -> "ndarray":
        return self.transpose()

    @property
    def real(self) -> "ndarray":
        return self._wrap_view_or_copy(self._values.real, "real")

    @property
    def imag(self) -> "ndarray":
        return self._wrap_view_or_copy(self._values.imag, "imag")

    def transpose(self, *axes: int) -> "ndarray":
        return self._wrap_view_or_copy(self._values.transpose(*axes), "transpose")

    def reshape(self, *shape: int) -> "ndarray":
        return self._wrap_view_or_copy(self._values.reshape(*shape), "reshape")

    def ravel(self, order: str = "C") -> "ndarray":
        return self._wrap_view_or_copy(self._values.ravel(order), "ravel")

    def view(self, dtype: Any = None) -> "ndarray":
        return ndarray(self._values.view(dtype or self.dtype), self._allocation)

    def copy(self, order: str = "C") -> "ndarray":
        return self.astype(self.dtype, order)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> "ndarray":
        with np.errstate(all="ignore"):
            values = self._values.astype(dtype, order, copy=copy)
        if values is self._values:
            return self
        unwrap_operand(self)
        count_operation("copy")
        return store_result(values, "K")

    def _wrap_view_or_copy(self, values: np.ndarray, name: str) -> "ndarray":
        if values.size == 0 or np.may_share_memory(values, self._values):
            return ndarray(values, self._allocation)
        unwrap_operand(self)
        count_operation(name)
        return store_result(values)

    # ---- Indexing. An index out of range raises here; CuPy would silently wrap it around.

    def __getitem__(self, key: Any) -> "ndarray":
        return self._wrap_view_or_copy(self._values[_convert_key_to_host(key)], "take")

    def __setitem__(self, key: Any, value: Any) -> None:
        key = _convert_key_to_host(key)
        is_scatter = any(isinstance(part, np.ndarray) for part in key)
        if isinstance(value, np.ndarray | list):
            if np.ndim(value) and not is_scatter:
                raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
            value = upload_array(np.asarray(value))
        target, value = unwrap_operand(self), unwrap_operand(value)
        count_operation("scatter" if is_scatter else "assign")
        with np.errstate(all="ignore"):
            if not is_scatter or np.ndim(value) == 0:
                target[key] = value
                return
            expected = np.empty_like(target[key])
            expected[...] = value
        target[key] = expected
        if not np.array_equal(target[key], expected, equal_nan=True):
            raise ValueError("different values assigned to a repeated index: undefined on a GPU")

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    # ---- Other libraries

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        function = getattr(sys.modules["cupy"], ufunc.__name__, None)
        if function is None or method != "__call__":
            return NotImplemented
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return function(*inputs, **keywords)

    def __array_function__(self, function: Callable, types: Any, arguments: tuple, keywords: dict) -> Any:
        function = getattr(sys.modules["cupy"], function.__name__, None)
        return NotImplemented if function is None else function(*arguments, **keywords)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None) -> Capsule:
        return Capsule(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._allocation.device


def allocate_array(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    dtype = np.dtype(dtype)
    if dtype.char not in SUPPORTED_TYPES or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    shape = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if any(extent < 0 for extent in shape):
        raise ValueError("Negative dimensions are not allowed")
    allocation = Allocation(math.prod(shape) * dtype.itemsize, dtype)
    return ndarray(np.ndarray(shape, dtype, allocation.bytes, order=order), allocation)


def store_result(values: np.ndarray | np.generic, order: str = "C") -> ndarray:
    """A new device array holding a result that NumPy computed. A scalar becomes a 0-d array."""
    if order == "K":
        order = "F" if values.flags.fnc else "C"
    array = allocate_array(values.shape, values.dtype, order)
    array._values[...] = values
    return array


def upload_array(values: np.ndarray, order: str = "K") -> ndarray:
    """Upload through a pinned copy of the whole array, as `cupy.asarray` does."""
    count_upload(values.nbytes)
    counters = get_state().counters
    counters.largest_pinned_bytes = max(counters.largest_pinned_bytes, values.nbytes)
    return store_result(values, order)


def unwrap_operand(value: Any) -> Any:
    """Convert an argument of a device operation to the value that NumPy computes with."""
    if isinstance(value, ndarray):
        array_device = value._allocation.device
        current_device = get_state().selection.device
        if array_device != current_device:
            raise ValueError(
                f"The array is on device {array_device}, but the current device is {current_device}"
            )
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: host and device arrays do not mix")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap_operand, value))
    return value


def count_operation(name: str) -> None:
    require_compiler()
    if name in ("matmul", "gemmEx"):
        require_library("cublas")
    get_state().counters.operations[name] += 1


def count_upload(size: int) -> None:
    get_state().counters.uploads += 1
    get_state().counters.bytes_to_device += size


def _check_transfer(array: ndarray, host: np.ndarray) -> None:
    if not isinstance(host, np.ndarray):
        raise TypeError("Only numpy.ndarray can be copied to or from a cupy.ndarray")
    if host.dtype != array.dtype:
        raise TypeError(f"{host.dtype} array cannot be copied to or from {array.dtype} array")
    if host.shape != array.shape:
        raise ValueError(f"Shape mismatch: {host.shape} and {array.shape}")


def _convert_key_to_host(key: Any) -> tuple:
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, np.ndarray | list):
            part = upload_array(np.asarray(part, None if np.size(part) else int))
        if isinstance(part, ndarray):
            part = unwrap_operand(part)
            if part.dtype == bool:
                count_read_back(8)  # for the number of elements selected
        parts.append(part)
    # With an ellipsis NumPy gives a 0-d view where it would give a scalar, and that is what CuPy gives.
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)
