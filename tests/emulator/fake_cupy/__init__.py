"""A strict fake CuPy. A name that is not listed here does not exist."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..memory import OutOfMemoryError
from ..state import EmulatorState, reset_state
from . import array, creation, cublas, devices, linalg, raw, routines, sparse, toolkit


def _get_members(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


MODULE_CONTENTS: dict[str, dict[str, Any]] = {
    "cupy": {
        "__version__": "14.3.0",
        "ndarray": array.ndarray,
        **routines.FUNCTIONS,
        **_get_members(
            creation, "empty zeros ones full zeros_like arange array asarray ascontiguousarray from_dlpack"
        ),
        **_get_members(devices, "get_default_memory_pool"),
        **_get_members(raw, "RawModule RawKernel"),
    },
    "cupy.linalg": _get_members(linalg, "cholesky norm"),
    "cupy.cuda": _get_members(devices, "Device Event get_current_stream get_elapsed_time is_available"),
    "cupy.cuda.cublas": {**_get_members(cublas, "gemmEx"), **cublas.CONSTANTS},
    "cupy.cuda.device": {**_get_members(devices, "Device"), **_get_members(cublas, "get_cublas_handle")},
    "cupy.cuda.memory": {"OutOfMemoryError": OutOfMemoryError},
    "cupy.cuda.runtime": {
        **_get_members(
            devices, "CUDARuntimeError getDeviceCount getDevice setDevice getDeviceProperties memGetInfo"
        ),
        **_get_members(devices, "runtimeGetVersion"),
        **_get_members(cublas, "CUDA_R_16F CUDA_R_32F"),
    },
    "cupyx": _get_members(linalg, "errstate"),
    "cupyx.scipy": {},
    "cupyx.scipy.linalg": _get_members(linalg, "lu_factor solve_triangular"),
    "cupyx.scipy.sparse": _get_members(sparse, "csr_matrix issparse"),
    "cuda.pathfinder": _get_members(
        toolkit, "DynamicLibNotFoundError find_nvidia_header_directory load_nvidia_dynamic_lib"
    ),
}
ATTRIBUTES_ONLY = {"cupy.cuda.cublas"}  # CuPy has no module of this name for `import` to find

BACKEND_MODULE = "gpusvm.backends.cuda"


def _make_modules() -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = {}
    for name, contents in MODULE_CONTENTS.items():
        module = modules[name] = ModuleType(name)
        vars(module).update(contents, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
        parent, _, child = name.rpartition(".")
        if parent in modules:
            setattr(modules[parent], child, module)
    return {name: module for name, module in modules.items() if name not in ATTRIBUTES_ONLY}


def _swap_modules(replacements: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Replace CuPy and the backend that references it in `sys.modules`. Return the removed modules."""
    prefixes = ("cupy.", "cupyx.", "cuda.pathfinder.", f"{BACKEND_MODULE}.")
    removed = {name: sys.modules.pop(name) for name in list(sys.modules) if f"{name}.".startswith(prefixes)}
    sys.modules.update(replacements)

    parent, _, child = BACKEND_MODULE.rpartition(".")
    if parent in sys.modules:  # `from . import cuda` looks here before it looks in sys.modules
        vars(sys.modules[parent]).pop(child, None)
        if BACKEND_MODULE in replacements:
            setattr(sys.modules[parent], child, replacements[BACKEND_MODULE])
    return removed


@contextlib.contextmanager
def emulate_cuda() -> Iterator[EmulatorState]:
    """Within this context, `import cupy` gives the fake CuPy, with a new `EmulatorState`."""
    originals = _swap_modules(_make_modules())
    try:
        yield reset_state()
    finally:
        _swap_modules(originals)
