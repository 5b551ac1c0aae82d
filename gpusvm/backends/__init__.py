"""Backend selection and memory budgets."""

from gpusvm.backends.discovery import Gpus, find_gpus, warn_if_gpu_is_unusable
from gpusvm.backends.protocol import Backend
from gpusvm.utils.arrays import Matrix, is_on_device
from gpusvm.utils.tokens import DEVICE_PATTERN

MIN_GPU_WORK = 2e9
"""With fewer multiply-adds than this, `device="auto"` uses the CPU, which finishes first."""
CACHE_FRACTION = 0.25


def choose_backend(device: str, work: float, *arrays: object) -> Backend:
    """Return the backend for `device`.

    "auto" selects a GPU if one of the input `arrays` is on a GPU, or if `work` reaches `MIN_GPU_WORK`.
    """
    if not isinstance(device, str) or not (match := DEVICE_PATTERN.fullmatch(device)):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    array_index = next((array.device.id for array in arrays if is_on_device(array)), None)  # type: ignore[attr-defined]
    if device != "cpu" and (device != "auto" or array_index is not None or work >= MIN_GPU_WORK):
        gpus = find_gpus()
        if gpus.usable:
            # Each backend is slow to import, and a job needs only one.
            from gpusvm.backends.cuda.backend import CudaBackend

            return CudaBackend(_choose_gpu(gpus, match["number"], array_index))
        if device != "auto":
            raise RuntimeError(f"device={device!r} needs a GPU, but {gpus.unavailable_reason}")
        warn_if_gpu_is_unusable(gpus.unavailable_reason)
    from gpusvm.backends.cpu.backend import CpuBackend

    return CpuBackend()


def estimate_pass_work(rows: Matrix, are_kernel_values: bool) -> float:
    """Estimate the multiply-adds in one pass over the kernel matrix."""
    # A sparse matrix's size is its number of stored entries.
    return float(rows.size) * (1 if are_kernel_values else rows.shape[0])


def get_cache_budget(backend: Backend, megabytes: float | None) -> int:
    """Return the kernel cache size in bytes.

    The default is `CACHE_FRACTION` of free memory. An explicit `megabytes` is capped at twice that.
    """
    free_bytes = backend.get_free_memory()
    default_bytes = free_bytes * CACHE_FRACTION
    return int(default_bytes if megabytes is None else min(megabytes * 2**20, 2 * default_bytes))


def _choose_gpu(gpus: Gpus, requested: str | None, array_index: int | None) -> int:
    """Return the `requested` GPU, or the first usable of `array_index`, the current GPU and the rest."""
    import cupy

    if requested is None:
        preferences = (array_index, cupy.cuda.runtime.getDevice(), *gpus.usable)
        return next(index for index in preferences if index in gpus.usable)
    if (index := int(requested)) in gpus.unsupported:
        raise RuntimeError(f"{gpus.unsupported[index]} Use device='cuda:{gpus.usable[0]}'.")
    if index not in gpus.usable:
        device_count = len(gpus.usable) + len(gpus.unsupported)
        raise ValueError(
            f"device='cuda:{index}' is out of range: this process sees {device_count} GPU(s), indexed from 0."
        )
    return index
