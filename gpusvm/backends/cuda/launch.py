"""Lazy kernel compilation, and packing of the solver's records as C structs."""

import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, cached_property
from typing import Any

import cupy
import numpy as np

from gpusvm.backends.cuda.programs import KERNELS, SPARSE, build_program, format_expression
from gpusvm.backends.records import Points

NOTICE_DELAY_SECONDS = 0.25
"""Loading from CuPy's disk cache is much faster, so a longer wait means that NVRTC is compiling."""


class LazyKernel:
    """A kernel that compiles in the background.

    Only its first launch blocks, so the kernels of a round compile concurrently.
    """

    def __init__(self, functions: Future[dict[str, Any]], expression: str) -> None:
        self._functions = functions
        self._expression = expression

    def __call__(self, grid: tuple[int, ...], block: tuple[int, ...], arguments: tuple) -> None:
        self._function(grid, block, arguments)

    @cached_property
    def _function(self) -> Any:
        if wait([self._functions], NOTICE_DELAY_SECONDS).not_done:
            _announce_compilation()
        if self._functions.exception():  # possibly out of memory, so let the next job retry
            _compile_program.cache_clear()
            _get_compiled_kernel.cache_clear()
        return self._functions.result()[self._expression]


@cache
def _announce_compilation() -> None:
    if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
        logging.getLogger("gpusvm").warning("gpusvm: compiling CUDA kernels, which are then cached on disk.")


@cache
def _compile_program(device_index: int, file: str, *arguments: object) -> Future[dict[str, Any]]:
    source, options, expressions = build_program(file, *arguments)

    def compile_functions() -> dict[str, Any]:
        with cupy.cuda.Device(device_index):
            module = cupy.RawModule(code=source, options=options, name_expressions=expressions)
            return {expression: module.get_function(expression) for expression in expressions}

    executor = ThreadPoolExecutor(1, "gpusvm-compile")
    future = executor.submit(compile_functions)
    executor.shutdown(wait=False)
    return future


@cache
def _get_compiled_kernel(device_index: int, name: str, *arguments: object) -> LazyKernel:
    functions = _compile_program(device_index, KERNELS[name][0], *arguments)
    return LazyKernel(functions, format_expression(name, *arguments))


def get_kernel(name: str, *arguments: Any) -> Any:
    """Return kernel `name` for the current device, instantiated with the template `arguments`.

    A dtype maps to its C type, and a `Points` to its C type and FORM.
    """
    template: list[object] = []
    for argument in arguments:
        if isinstance(argument, Points):
            form = argument.metric + SPARSE * (len(argument.indptr) > 0)
            template += [_get_c_type(argument.bias.dtype), form]
        else:
            template.append(argument if isinstance(argument, int) else _get_c_type(argument))
    return _get_compiled_kernel(cupy.cuda.runtime.getDevice(), name, *template)


def pack_struct(record: tuple) -> np.ndarray:
    """Pack `record` as one by-value kernel argument. The caller must keep its arrays alive."""
    words = tuple(_flatten_fields(record))
    fields = np.array([words], _make_struct_dtype(tuple(isinstance(word, float) for word in words)))
    # With a structured dtype, CuPy would inspect every field on every launch.
    return fields.view(f"V{fields.itemsize}")


def divide_up(count: int, size: int) -> int:
    """Return ⌈count / size⌉."""
    return -(-count // size)


def _get_c_type(dtype: np.dtype) -> str:
    return "float" if dtype == np.float32 else "double"


def _flatten_fields(record: tuple) -> Iterator[int | float]:
    for field in record:
        if isinstance(field, tuple):
            yield from _flatten_fields(field)
        else:
            yield field.data.ptr if isinstance(field, cupy.ndarray) else field


@cache
def _make_struct_dtype(float_flags: tuple[bool, ...]) -> np.dtype:
    return np.dtype([("", np.float64 if is_float else np.int64) for is_float in float_flags])
