"""Memory use, sampled from outside the timed process, so that sampling cannot take its GIL."""

import contextlib
import functools
from typing import Any

import psutil
import pynvml


class MemoryMonitor:
    """Tracks the peak resident memory of process `pid`, and the peak total memory use of the GPUs."""

    def __init__(self, pid: int, with_gpus: bool) -> None:
        self._process = psutil.Process(pid)
        self._gpus = _get_gpu_handles() if with_gpus else []
        self._host_start = self._host_peak = self._process.memory_info().rss
        self._device_start = self._device_peak = self._get_device_bytes()

    def sample_usage(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._host_peak = max(self._host_peak, self._process.memory_info().rss)
        self._device_peak = max(self._device_peak, self._get_device_bytes())

    def get_peaks(self) -> dict[str, Any]:
        return {
            "host_peak_bytes": self._host_peak,
            "host_added_bytes": self._host_peak - self._host_start,
            "device_added_bytes": self._device_peak - self._device_start if self._gpus else None,
        }

    def _get_device_bytes(self) -> int:
        return sum(pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in self._gpus)


def get_gpu_names() -> list[str]:
    return [pynvml.nvmlDeviceGetName(gpu) for gpu in _get_gpu_handles()]


@functools.cache
def _get_gpu_handles() -> list[Any]:
    """Return an empty list if there is no driver, or if it does not report memory use."""
    try:
        pynvml.nvmlInit()
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [gpu for gpu in gpus if pynvml.nvmlDeviceGetMemoryInfo(gpu).total]
    except pynvml.NVMLError:
        return []
