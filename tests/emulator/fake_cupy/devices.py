"""`cupy.cuda`: devices, the runtime's queries and the memory pool."""

import os
import time
from typing import Any

from ..state import Pool, get_state

_INITIALIZATION_ERROR, _NO_DEVICE, _INVALID_DEVICE = 3, 100, 101
_ERROR_MESSAGES = {
    _INITIALIZATION_ERROR: "cudaErrorInitializationError: initialization error",
    _NO_DEVICE: "cudaErrorNoDevice: no CUDA-capable device is detected",
    _INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int):
        super().__init__(_ERROR_MESSAGES[status])
        self.status = status


def count_read_back(bytes_to_host: int = 0) -> None:
    get_state().counters.read_backs += 1
    get_state().counters.bytes_to_host += bytes_to_host


def is_available() -> bool:
    return get_state().device_count > 0


def getDeviceCount() -> int:
    if not is_available():
        raise CUDARuntimeError(_NO_DEVICE)
    get_state().initialized_pid = get_state().initialized_pid or os.getpid()
    return get_state().device_count


def runtimeGetVersion() -> int:
    return 13000


def getDevice() -> int:
    return _validate_device(get_state().selection.device)


def setDevice(device: int) -> None:
    get_state().selection.device = _validate_device(device)


def memGetInfo() -> tuple[int, int]:
    pool = _get_current_pool()
    total = get_state().memory_bytes
    return max(total - pool.used - pool.cached, 0), total


def getDeviceProperties(device: int) -> dict[str, Any]:
    _validate_device(device)
    return {"name": b"Emulated GPU"}


class Device:
    def __init__(self, device: Any = None):
        self.id = getDevice() if device is None else int(device)
        self._previous_devices: list[int] = []

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __enter__(self) -> "Device":
        self._previous_devices.append(getDevice())
        return self.use()

    def __exit__(self, *exception: object) -> None:
        setDevice(self._previous_devices.pop())

    def use(self) -> "Device":
        setDevice(self.id)
        return self

    def synchronize(self) -> None:
        _validate_device(self.id)
        count_read_back()

    @property
    def compute_capability(self) -> str:
        _validate_device(self.id)
        return str(get_state().get_capability(self.id))

    @property
    def mem_info(self) -> tuple[int, int]:
        with self:
            return memGetInfo()

    @property
    def attributes(self) -> dict[str, int]:
        _validate_device(self.id)
        return {"MultiProcessorCount": get_state().multiprocessors, "SingleToDoublePrecisionPerfRatio": 2}


class Stream:
    def synchronize(self) -> None:
        count_read_back()


def get_current_stream() -> Stream:
    return Stream()


class Event:
    def record(self) -> None:
        self._seconds = time.perf_counter()  # emulated launches are synchronous


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    return 1e3 * (end_event._seconds - start_event._seconds)


class MemoryPool:
    def used_bytes(self) -> int:
        return _get_current_pool().used

    def free_bytes(self) -> int:
        return _get_current_pool().cached

    def get_limit(self) -> int:
        return _get_current_pool().limit

    def set_limit(self, size: int) -> None:
        _get_current_pool().limit = size

    def free_all_blocks(self) -> None:
        _get_current_pool().cached = 0


def get_default_memory_pool() -> MemoryPool:
    return MemoryPool()


def _get_current_pool() -> Pool:
    device = getDevice()
    if get_state().initialized_pid != os.getpid():
        raise CUDARuntimeError(_INITIALIZATION_ERROR)
    return get_state().pools[device]


def _validate_device(device: int) -> int:
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError(_INVALID_DEVICE)
    return device
