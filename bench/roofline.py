"""Peak rates of NumPy and CuPy on a device: the reference for the backends' primitives."""

import importlib
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

EXP_CHAIN_LENGTH = 64
"""Successive exponentials of each value, so that the measurement is not memory-bound."""


@dataclass(frozen=True)
class Roofline:
    """Rates per second, in float32 without tensor cores."""

    flops: float
    exponentials: float
    copied_bytes: float
    """Bytes read plus bytes written."""

    def estimate_seconds(self, entry_count: float, feature_count: float, stored_bytes: float = 0) -> float:
        """Return the largest of the GEMM, exp and copy times for `entry_count` RBF kernel entries."""
        return max(
            2 * feature_count * entry_count / self.flops,
            entry_count / self.exponentials,
            stored_bytes / self.copied_bytes,
        )


def synchronize_device(device: str) -> None:
    if device != "cpu":
        importlib.import_module("cupy").cuda.Device().synchronize()


def run_synchronized(device: str, action: Callable[[], Any]) -> Any:
    """Call `action`, and return its result after synchronising `device`."""
    result = action()
    synchronize_device(device)
    return result


def measure_roofline(device: str) -> Roofline:
    return _measure_cpu() if device == "cpu" else _measure_gpu()


def _measure_cpu() -> Roofline:
    """Every core does the same work at once, each with single-threaded BLAS."""
    core_count = joblib.cpu_count()
    size = 1024
    square = np.random.default_rng(0).random((size, size), np.float32)
    tile = square[:64]  # stays in a core's cache
    buffers = np.ones((core_count, 2, 2**24), np.float32)

    with ThreadPoolExecutor(core_count) as pool, threadpool_limits(1):

        def measure_parallel_rate(operation_count: int, action: Callable[[int], Any]) -> float:
            return _measure_rate(
                "cpu", core_count * operation_count, lambda: list(pool.map(action, range(core_count)))
            )

        return Roofline(
            measure_parallel_rate(2 * size**3, lambda _: square @ square),
            measure_parallel_rate(EXP_CHAIN_LENGTH * tile.size, lambda _: _apply_exp_chain(tile)),
            measure_parallel_rate(buffers[0].nbytes, lambda core: np.copyto(*buffers[core])),
        )


def _measure_gpu() -> Roofline:
    cupy = importlib.import_module("cupy")
    size = 8192
    square = cupy.asarray(np.random.default_rng(0).random((size, size), np.float32))
    buffers = cupy.ones((2, 2**27), np.float32)
    chain = f"float value = x; for (int i = 0; i < {EXP_CHAIN_LENGTH}; ++i) value = exp2f(-value); y = value"
    exponentials = cupy.ElementwiseKernel("float32 x", "float32 y", chain, "exponentials")
    return Roofline(
        _measure_rate("cuda", 2 * size**3, lambda: square @ square),
        _measure_rate("cuda", EXP_CHAIN_LENGTH * square.size, lambda: exponentials(square)),
        _measure_rate("cuda", buffers.nbytes, lambda: cupy.copyto(buffers[0], buffers[1])),
    )


def _measure_rate(device: str, operation_count: int, action: Callable[[], Any]) -> float:
    return operation_count / min(timeit.repeat(lambda: run_synchronized(device, action), number=1, repeat=20))


def _apply_exp_chain(values: np.ndarray) -> np.ndarray:
    for _ in range(EXP_CHAIN_LENGTH):
        values = np.exp(-values)
    return values
