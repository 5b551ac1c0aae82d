"""`cupy.RawModule`, whose kernels run in the emulator."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import build
from ..arguments import Pointer
from ..launch import CompiledKernel, KernelFault, load_kernel
from ..state import get_state
from .array import ndarray, unwrap_operand
from .toolkit import require_compiler


class RawModule:
    def __init__(
        self, code: str, *, options: tuple[str, ...] = (), name_expressions: Sequence[str] | None = None
    ):
        if not isinstance(options, tuple):
            raise TypeError(f"options must be a tuple, got {type(options).__name__}")
        self.code = code
        self.options = options
        self.name_expressions = tuple(name_expressions or ())

    def get_function(self, name: str) -> "RawKernel":
        if name not in self.name_expressions and not (name.isidentifier() and 'extern "C"' in self.code):
            raise KernelFault(f'named symbol not found: {name} is neither a name expression nor extern "C"')
        return RawKernel(self.code, name, self.options)


class RawKernel:
    def __init__(self, code: str, name: str, options: tuple[str, ...] = ()):
        self.code = code
        self.name = name
        self.options = options
        self._load_compiled()

    def __call__(self, grid: tuple, block: tuple, args: Sequence[Any]) -> None:
        get_state().counters.kernels[self.name] += 1
        self._load_compiled().run(
            _convert_extents(grid), _convert_extents(block), [_convert_argument(a) for a in args]
        )

    def _load_compiled(self) -> CompiledKernel:
        require_compiler()
        arch = get_state().get_capability(get_state().selection.device)
        checked = get_state().checked
        return load_kernel(
            build.compile_kernel_library(self.code, self.options, self.name, arch, checked),
            self.name,
            checked,
        )


def _convert_extents(shape: tuple) -> tuple[int, int, int]:
    if not isinstance(shape, tuple) or not 1 <= len(shape) <= 3:
        raise TypeError(f"a grid or block must be a tuple of one to three integers, got {shape!r}")
    x, y, z = map(operator.index, (*shape, 1, 1)[:3])
    return x, y, z


def _convert_argument(value: Any) -> Pointer | np.ndarray:
    """Convert `value` to what CuPy passes: an address, or the bytes of one NumPy element."""
    if value is None:
        return Pointer(0)
    if isinstance(value, ndarray):
        if not unwrap_operand(value).flags.c_contiguous:
            raise TypeError("an array argument is not C-contiguous, and the kernel would ignore its strides")
        return Pointer(value.data.ptr, value.dtype)
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError(f"Only numpy.ndarrays of size one can be passed by value, got shape {value.shape}")
    if isinstance(value, np.ndarray) and value.dtype.names:
        raise TypeError("A structured dtype costs CuPy microseconds per field: pass a view of the raw bytes")
    if isinstance(value, np.ndarray | np.generic | int | float):
        return np.asarray(value)  # a Python int has 64 bits, and a Python float is a double
    raise TypeError(f"Unsupported type {type(value)}")
