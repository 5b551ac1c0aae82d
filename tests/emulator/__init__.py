"""A CUDA emulator and a fake CuPy, which together run the GPU backend with no GPU.

docs/testing-gpu-code.md says what they check and where they differ from hardware.
"""

from .build import CompileError, get_unavailable_reason
from .fake_cupy import emulate_cuda
from .launch import KernelFault
from .state import EmulatorState

__all__ = ["CompileError", "EmulatorState", "KernelFault", "emulate_cuda", "get_unavailable_reason"]
