"""The host memory available to this process, and the fraction of any memory that a worker may use."""

import multiprocessing
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

WORKER_MEMORY_FRACTION = 0.2
"""With this, the caches of sixteen workers fit in memory together."""
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_CONTROLLERS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""For cgroup v2 and v1: the limit file, the usage file, and the `memory.stat` key of reclaimable cache."""


def is_worker() -> bool:
    """Whether this is a child process or a secondary thread, whose siblings see the same free memory."""
    return bool(multiprocessing.parent_process()) or threading.current_thread() is not threading.main_thread()


def get_free_host_memory() -> int:
    """In bytes, within the cgroup and address-space limits that a container or a batch job may set."""
    available_bytes = psutil.virtual_memory().available
    return max(0, min(available_bytes, *_read_free_cgroup_bytes(), _get_free_address_space()))


def _read_free_cgroup_bytes() -> Iterator[int]:
    for directory, limit, usage_file, cache_key in _find_limited_cgroups():
        with suppress(OSError):
            reclaimable = re.findall(rf"(?m)^{cache_key} (\d+)", (directory / "memory.stat").read_text())
            yield limit - int((directory / usage_file).read_text()) + sum(map(int, reclaimable))


@cache
def _find_limited_cgroups() -> list[tuple[Path, int, str, str]]:
    """This process's cgroups and their ancestors, where the limit is below the host's total memory."""
    if not CGROUP_MEMBERSHIP_FILE.exists():
        return []
    total_bytes = psutil.virtual_memory().total
    cgroups = []
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in CGROUP_CONTROLLERS:
            continue
        limit_file, usage_file, cache_key = CGROUP_CONTROLLERS[controller]
        for cgroup in (Path(name), *Path(name).parents):
            directory = CGROUP_ROOT / controller / cgroup.relative_to("/")
            with suppress(OSError, ValueError):  # a container sees only its subtree, and "max" means no limit
                if (limit := int((directory / limit_file).read_text())) < total_bytes:
                    cgroups.append((directory, limit, usage_file, cache_key))
    return cgroups


def _get_free_address_space() -> int:
    if psutil.LINUX:
        process = psutil.Process()
        soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if soft_limit > 0:
            return soft_limit - process.memory_info().vms
    return 2**63
