"""`cuda.pathfinder`, and how CuPy fails where it does not find a component of the CUDA Toolkit."""

from ..state import get_state


class DynamicLibNotFoundError(RuntimeError):
    pass


def load_nvidia_dynamic_lib(libname: str) -> None:
    if libname in get_state().missing_components:
        raise DynamicLibNotFoundError(f'Failure finding "lib{libname}.so"')


def find_nvidia_header_directory(libname: str) -> str | None:
    return None if libname in get_state().missing_components else "include"


def require_compiler() -> None:
    """CuPy compiles its own array operations at run time too."""
    load_nvidia_dynamic_lib("nvrtc")
    if find_nvidia_header_directory("cudart") is None:
        raise RuntimeError("Failed to find CUDA headers.")
    if (capability := get_state().get_capability(get_state().selection.device)) < 75:
        raise RuntimeError(f"nvrtc: error: invalid value for --gpu-architecture (-arch): sm_{capability}")


def require_library(libname: str) -> None:
    try:
        load_nvidia_dynamic_lib(libname)
    except DynamicLibNotFoundError as error:
        raise ImportError(str(error)) from error
