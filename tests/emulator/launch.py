"""Loads a compiled kernel and runs it over a grid, enforcing the hardware's launch limits."""

import ctypes
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import build
from .arguments import CType, Parameter, Pointer, pack_argument
from .state import get_state

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_ARGUMENT_BYTES = 4096
MAX_SHARED_BYTES = 48 << 10  # of static variables, on every architecture


class KernelFault(RuntimeError):
    """A kernel or its launch did something that hardware rejects or leaves undefined."""


class _Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_size_t))


class _Launch(ctypes.Structure):
    """Mirrors `Launch` in runtime/runtime.h."""

    _fields_ = (
        ("run_thread", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_char_p)),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_variables", ctypes.POINTER(_Span)),
        ("shared_variable_count", ctypes.c_int),
        ("device", ctypes.c_int),
        ("checked", ctypes.c_bool),
        ("reversed", ctypes.c_bool),
        ("fault_site", ctypes.c_void_p),
        ("fault", ctypes.c_char * 400),
    )


_TypeSink = ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_char, ctypes.c_int, ctypes.c_char, ctypes.c_int)


class CompiledKernel:
    def __init__(self, path: Path, name: str, checked: bool):
        self.path = path
        self.name = name
        self.checked = checked
        self.library = ctypes.PyDLL(str(path))
        self.library.emulator_shared_origin_address.restype = ctypes.c_void_p
        self.entry_address = ctypes.cast(self.library.emulator_run_thread, ctypes.c_void_p).value
        self.parameters = self._describe_parameters()

        self.max_threads = build.read_launch_bound(path) or MAX_THREADS

        symbols = build.read_thread_local_symbols(path)
        origin = next(offset for name, offset, _ in symbols if name == build.SHARED_ORIGIN)
        self.shared_variables = sorted(
            {(offset - origin, size) for _, offset, size in symbols if size and offset != origin}
        )
        if (shared_bytes := sum(size for _, size in self.shared_variables)) > MAX_SHARED_BYTES:
            raise build.CompileError(f"{name} uses too much shared data: {shared_bytes} bytes")
        if sum(parameter.type.size for parameter in self.parameters) > MAX_ARGUMENT_BYTES:
            raise build.CompileError(f"{name} has more than {MAX_ARGUMENT_BYTES} bytes of parameters")

    def run(
        self,
        grid: tuple[int, int, int],
        block: tuple[int, int, int],
        arguments: Sequence[Pointer | np.ndarray],
    ) -> None:
        self._check_shape(grid, block)
        packed = self._pack_arguments(arguments)
        origin = self.library.emulator_shared_origin_address()  # differs from one OS thread to the next
        shared_variables = [(origin + offset, size) for offset, size in self.shared_variables]
        launch = _Launch(
            run_thread=self.entry_address,
            arguments=(ctypes.c_char_p * len(packed))(*packed),
            grid=grid,
            block=block,
            shared_variables=(_Span * len(shared_variables))(*shared_variables),
            shared_variable_count=len(shared_variables),
            device=get_state().selection.device,
            checked=self.checked,
            reversed=get_state().reversed_schedule,
        )
        build.load_runtime().run_grid(ctypes.byref(launch))
        if launch.fault:
            raise KernelFault(
                f"{self.name}: {launch.fault.decode()}{self._format_source_lines(launch.fault_site)}"
            )

    def _describe_parameters(self) -> list[Parameter]:
        parameters: list[Parameter] = []

        def add_parameter(
            is_field: bool, kind: bytes, size: int, pointee_kind: bytes, pointee_size: int
        ) -> None:
            siblings = parameters[-1].fields if is_field else parameters
            siblings.append(Parameter(CType(kind.decode(), size), CType(pointee_kind.decode(), pointee_size)))

        self.library.emulator_report_parameters(_TypeSink(add_parameter))
        return parameters

    def _check_shape(self, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
        # CuPy turns an extent of 0 into 1, which runs threads that the caller meant not to run.
        if not all(1 <= n <= limit for n, limit in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)):
            raise KernelFault(f"{self.name}: invalid launch shape: grid {grid}, block {block}")
        if math.prod(block) > self.max_threads:
            raise KernelFault(f"{self.name}: block {block} has more than {self.max_threads} threads")

    def _pack_arguments(self, arguments: Sequence[Pointer | np.ndarray]) -> list[bytes]:
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, got {len(arguments)}")
        packed = []
        for index, (argument, parameter) in enumerate(zip(arguments, self.parameters, strict=True)):
            try:
                packed.append(pack_argument(argument, parameter))
            except TypeError as error:
                raise TypeError(f"{self.name}, argument {index}: {error}") from None
        return packed

    def _format_source_lines(self, return_address: int | None) -> str:
        """Format the faulting line, followed by the lines that it was inlined into."""
        if return_address is None:
            return ""
        symbols = build.run_command("readelf", "--dyn-syms", "--wide", self.path).splitlines()
        entry_offset = next(int(line.split()[1], 16) for line in symbols if "emulator_run_thread" in line)
        call_offset = return_address - 1 - self.entry_address + entry_offset
        lines = build.run_command("addr2line", "--inlines", "--basenames", "-e", self.path, hex(call_offset))
        return "".join(f"\n  at {line.split()[0]}" for line in lines.splitlines() if ".cu" in line)


load_kernel = functools.cache(CompiledKernel)
