"""Validates launch arguments against the kernel's parameters. CuPy copies their bytes unchecked."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from .memory import find_allocation

POINTER, INTEGER, FLOAT, OPAQUE = "pifV"  # as in include/entry_point.h
_KIND_BY_DTYPE_KIND = {"b": INTEGER, "i": INTEGER, "u": INTEGER, "f": FLOAT}
_KIND_NAMES = {POINTER: "pointer", INTEGER: "integer", FLOAT: "float", OPAQUE: "struct"}


@dataclass(frozen=True)
class CType:
    kind: str
    size: int

    @classmethod
    def from_dtype(cls, dtype: np.dtype) -> "CType":
        return cls(_KIND_BY_DTYPE_KIND.get(dtype.kind, OPAQUE), dtype.itemsize)

    def __str__(self) -> str:
        return f"{self.size}-byte {_KIND_NAMES[self.kind]}"


@dataclass
class Parameter:
    type: CType
    pointee: CType  # what a pointer points to
    fields: list["Parameter"] = field(default_factory=list)  # a struct's scalars, flattened


@dataclass(frozen=True)
class Pointer:
    """An array passed as an argument, or a null pointer."""

    address: int
    dtype: np.dtype | None = None


def pack_argument(argument: Pointer | np.ndarray, parameter: Parameter) -> bytes:
    """Return the bytes that the kernel receives. Raise TypeError if they do not match `parameter`."""
    if isinstance(argument, Pointer):
        if parameter.type.kind != POINTER:
            raise TypeError(f"the kernel takes a {parameter.type}, got a pointer")
        if argument.dtype is not None:
            _check_pointee(parameter, {argument.dtype})
        return np.uintp(argument.address).tobytes()

    if argument.dtype.kind == "V" and parameter.type.kind == OPAQUE:
        _check_struct(argument.base.reshape(()), parameter)  # the record that these raw bytes are a view of
    else:
        _check_scalar(argument.reshape(()), parameter)
    return argument.tobytes()


def _check_pointee(pointer: Parameter, dtypes: set[np.dtype]) -> None:
    if pointer.pointee.kind != OPAQUE and pointer.pointee not in map(CType.from_dtype, dtypes):
        raise TypeError(
            f"the kernel takes a pointer to {pointer.pointee}s, got {', '.join(map(str, dtypes))}"
        )


def _check_scalar(value: np.ndarray, parameter: Parameter) -> None:
    actual = CType.from_dtype(value.dtype)
    if parameter.type.kind == POINTER and actual == CType(INTEGER, parameter.type.size):
        # An invalid address is left to the memory checker, since the kernel may never dereference it.
        if allocation := find_allocation(int(value)):
            _check_pointee(parameter, allocation.dtypes)
    elif actual != parameter.type:
        raise TypeError(f"the kernel takes a {parameter.type}, got {value.dtype}")


def _check_struct(value: np.ndarray, parameter: Parameter) -> None:
    if value.itemsize != parameter.type.size:
        raise TypeError(f"the kernel takes a {parameter.type}, got one of {value.itemsize} bytes")
    scalars = list(_iterate_scalars(value, "", 0))
    if len(scalars) != len(parameter.fields):
        raise TypeError(f"the kernel's struct has {len(parameter.fields)} fields, got {len(scalars)}")
    for (name, offset, scalar), member in zip(scalars, parameter.fields, strict=True):
        try:
            if offset % scalar.itemsize:
                raise TypeError(f"offset {offset} is misaligned; build the dtype with align=True")
            _check_scalar(scalar, member)
        except TypeError as error:
            raise TypeError(f"field {name}: {error}") from None


def _iterate_scalars(value: np.ndarray, name: str, offset: int) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield the name, offset and value of each scalar in a struct, through nested structs and arrays."""
    if value.ndim:
        for i in range(len(value)):
            yield from _iterate_scalars(value[i, ...], f"{name}[{i}]", offset + i * value.strides[0])
    elif value.dtype.names:
        for member in value.dtype.names:
            yield from _iterate_scalars(
                value[member], f"{name}.{member}", offset + value.dtype.fields[member][1]
            )
    elif value.dtype.kind != "V":  # raw bytes are padding
        yield name, offset, value
