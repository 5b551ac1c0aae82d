"""Discovery of the GPUs that this process can use, and of why the others are unusable."""

import ctypes
import os
import sys
import warnings
from functools import cache
from types import ModuleType
from typing import NamedTuple

MIN_COMPUTE_CAPABILITY = 75
INSTALL_HINT = "Install gpusvm with the extra for your driver's CUDA version, [cuda12] or [cuda13]"
REQUIRED_LIBRARIES = {"nvrtc": "NVRTC", "cublas": "cuBLAS", "cusolver": "cuSOLVER"}


class Gpus(NamedTuple):
    usable: list[int]
    """The indices of the devices that the CUDA backend can run on."""
    unsupported: dict[int, str]
    """The reason why each other CUDA device is unusable, by device index."""
    unavailable_reason: str = ""
    """Why `usable` is empty."""


def find_gpus() -> Gpus:
    _configure_cupy_cache()
    try:
        import cupy
    except ImportError as error:
        return Gpus([], {}, f"CuPy cannot be imported ({error}). {INSTALL_HINT}.")
    try:
        device_indices = range(cupy.cuda.runtime.getDeviceCount())
        capabilities = [int(cupy.cuda.Device(index).compute_capability) for index in device_indices]
        cupy.cuda.runtime.memGetInfo()  # the first call that fails in a forked child
    except RuntimeError as error:
        reason = f"CUDA failed to initialise ({error}). It needs an NVIDIA driver and fails after fork."
        return Gpus([], {}, f"{reason} {INSTALL_HINT}.")
    unsupported = {
        index: f"cuda:{index} has compute capability {capability / 10}, and the minimum is 7.5 (Turing)."
        for index, capability in enumerate(capabilities)
        if capability < MIN_COMPUTE_CAPABILITY
    }
    if len(unsupported) == len(capabilities):
        return Gpus([], unsupported, " ".join(unsupported.values()))
    if reason := _describe_missing_components(cupy):
        return Gpus([], unsupported, reason)
    return Gpus([index for index in device_indices if index not in unsupported], unsupported)


@cache
def _describe_missing_components(cupy: ModuleType) -> str:
    """Return a message naming the missing CUDA Toolkit components, or "" if there are none.

    CuPy imports without the toolkit, and runs the same lookup on the first use of each component.
    """
    from cuda.pathfinder import DynamicLibNotFoundError, find_nvidia_header_directory, load_nvidia_dynamic_lib

    missing = [] if find_nvidia_header_directory("cudart") else ["the CUDA headers"]
    for library, name in REQUIRED_LIBRARIES.items():
        try:
            load_nvidia_dynamic_lib(library)
        except DynamicLibNotFoundError:
            missing.append(name)
    command = f'pip install "cupy-cuda{cupy.cuda.runtime.runtimeGetVersion() // 1000}x[ctk]"'
    return f"CuPy cannot find {', '.join(missing)}. Run: {command}." if missing else ""


@cache
def warn_if_gpu_is_unusable(reason: str) -> None:
    """Warn once per `reason`, and only if an NVIDIA driver is installed and a device is visible."""
    if is_driver_installed() and "cudaErrorNoDevice" not in reason:
        warnings.warn(
            f'An NVIDIA driver is installed, but {reason} Using the CPU; device="cpu" silences this.',
            RuntimeWarning,
            stacklevel=2,
        )


def is_driver_installed() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def _configure_cupy_cache() -> None:
    """Use an in-memory kernel cache if the home directory is read-only, where importing CuPy would fail."""
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK | os.X_OK):
        # CuPy requires the directory to exist, but writes nothing to it.
        os.environ.update(CUPY_CACHE_DIR=os.curdir, CUPY_CACHE_IN_MEMORY="1")
