"""Device limits and counters shared by the launches of one backend."""

from dataclasses import dataclass

from gpusvm.utils.arrays import Array

MAX_SCRATCH_BYTES = 1 << 30


@dataclass
class Resources:
    has_tensor_cores: bool
    spare_bytes: int
    """The maximum size of an extra copy of the data that is kept for speed."""
    device_entry_count: Array
    """The number of kernel entries that the fused kernels have computed, counted on the device."""
    host_entry_count: int = 0
    """The number of kernel entries computed through cuBLAS, counted on the host."""

    @property
    def scratch_bytes(self) -> int:
        """The memory limit for the temporary arrays of one kernel sum."""
        return min(self.spare_bytes, MAX_SCRATCH_BYTES)
