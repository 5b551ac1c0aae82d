"""The emulator's state: settings that a test may change, and counters that it may read."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Counters:
    kernels: Counter[str] = field(default_factory=Counter)  # RawKernel launches, by name expression
    operations: Counter[str] = field(default_factory=Counter)  # CuPy's and cuBLAS's own launches, by name
    read_backs: int = 0  # times that the host waited for the device
    uploads: int = 0
    bytes_to_host: int = 0
    bytes_to_device: int = 0
    largest_pinned_bytes: int = 0  # of the page-locked host buffers that uploads went through
    unaligned_gemms: int = 0  # with a pointer or leading dimension that is not a multiple of 16 bytes
    peak_bytes: int = 0

    @property
    def kernel_launches(self) -> int:
        return self.kernels.total()

    @property
    def array_operations(self) -> int:
        return self.operations.total()

    @property
    def launches(self) -> int:
        return self.kernel_launches + self.array_operations


@dataclass
class Pool:
    """One device's memory. As in CuPy, a freed block stays with the pool until `free_all_blocks`."""

    used: int = 0
    cached: int = 0
    limit: int = 0  # 0 means unlimited


class _DeviceSelection(threading.local):
    device = 0  # every new thread starts on device 0, as in CUDA


@dataclass(slots=True)
class EmulatorState:
    device_count: int = 1
    memory_bytes: int = 1 << 30  # of each device
    compute_capability: int = 90
    compute_capabilities: dict[int, int] = field(default_factory=dict)  # by device, where it differs
    missing_components: set[str] = field(default_factory=set)  # of the toolkit, by cuda.pathfinder's names
    multiprocessors: int = 4
    checked: bool = True  # False skips the checks on each load and store, for speed
    reversed_schedule: bool = False  # runs blocks and threads last to first
    counters: Counters = field(default_factory=Counters)
    pools: defaultdict[int, Pool] = field(default_factory=lambda: defaultdict(Pool))
    selection: _DeviceSelection = field(default_factory=_DeviceSelection)
    initialized_pid: int | None = None  # PID of the process that initialised CUDA; its forks cannot use it

    def get_capability(self, device: int) -> int:
        return self.compute_capabilities.get(device, self.compute_capability)

    def reset_counters(self) -> None:
        self.counters = Counters()


_state = EmulatorState()


def get_state() -> EmulatorState:
    return _state


def reset_state() -> EmulatorState:
    """Replace the state with one that has default settings and empty memory."""
    global _state
    _state = EmulatorState()
    return _state
