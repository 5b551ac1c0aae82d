"""Times the backends' primitives against the roofline: `python -m pytest bench/test_primitives.py`."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest

from bench import generated
from bench.points import encode_points
from bench.roofline import Roofline, run_synchronized, synchronize_device
from gpusvm import SVC
from gpusvm.backends import choose_backend
from gpusvm.backends.protocol import Backend, Rounds
from gpusvm.kernels import Kernel
from gpusvm.utils.arrays import to_host

Metrics = dict[str, float]
FEATURE_COUNTS = (22, 123, 784)
ROW_COUNTS = {"cpu": 4_096, "cuda": 32_768}
CHECKED_ROW_COUNT = 64


class TimedRounds:
    """Delegates each stage of a round to `rounds`, and accumulates its duration in `seconds`."""

    def __init__(self, rounds: Rounds, device: str, seconds: Metrics) -> None:
        self._rounds = rounds
        self._device = device
        self._seconds = seconds

    def __getattr__(self, stage: str) -> Callable[..., Any]:
        def run_timed(*arguments: Any) -> Any:
            synchronize_device(self._device)
            start = time.perf_counter()
            result = run_synchronized(self._device, lambda: getattr(self._rounds, stage)(*arguments))
            self._seconds[stage] += time.perf_counter() - start
            return result

        return run_timed


@pytest.fixture
def backend(device: str) -> Iterator[Backend]:
    with choose_backend(device, np.inf) as backend:
        yield backend


def make_operands(device: str, feature_count: int) -> tuple[Kernel, np.ndarray, np.ndarray]:
    X, Z = np.random.default_rng(0).standard_normal((2, ROW_COUNTS[device], feature_count), np.float32)
    return Kernel("rbf", gamma=1 / feature_count), X, Z


def time_best_of_five(benchmark: Any, device: str, action: Callable[[], Any]) -> tuple[Any, float]:
    result = benchmark.pedantic(run_synchronized, (device, action), rounds=5, warmup_rounds=1)
    return result, benchmark.stats["min"]


def compute_rates(entry_count: int, feature_count: int, seconds: float, roofline_seconds: float) -> Metrics:
    return {
        "G entries/s": entry_count / seconds / 1e9,
        "GFLOP/s": 2 * feature_count * entry_count / seconds / 1e9,
        "% of roofline": 100 * roofline_seconds / seconds,
    }


@pytest.mark.parametrize("feature_count", FEATURE_COUNTS)
def test_block(
    benchmark: Any, metrics: Metrics, backend: Backend, device: str, roofline: Roofline, feature_count: int
) -> None:
    kernel, X, Z = make_operands(device, feature_count)
    A, B = encode_points(backend, kernel, np.float32, X, Z)

    block, seconds = time_best_of_five(benchmark, device, lambda: backend.compute_block(A, B))

    metrics |= compute_rates(
        block.size, feature_count, seconds, roofline.estimate_seconds(block.size, feature_count, block.nbytes)
    )
    np.testing.assert_allclose(
        to_host(block[:CHECKED_ROW_COUNT]), kernel(X[:CHECKED_ROW_COUNT], Z), atol=1e-5
    )


@pytest.mark.parametrize("output_count", [1, 9])
@pytest.mark.parametrize("feature_count", FEATURE_COUNTS)
def test_product(
    benchmark: Any,
    metrics: Metrics,
    backend: Backend,
    device: str,
    roofline: Roofline,
    feature_count: int,
    output_count: int,
) -> None:
    kernel, X, Z = make_operands(device, feature_count)
    A, B = encode_points(backend, kernel, np.float32, X, Z)
    coefficients = np.random.default_rng(1).standard_normal((output_count, len(Z)))
    device_coefficients = backend.xp.asarray(coefficients)

    sums, seconds = time_best_of_five(
        benchmark, device, lambda: backend.compute_product(A, B, device_coefficients)
    )

    entry_count = len(X) * len(Z)
    multiply_adds = feature_count + output_count
    metrics |= compute_rates(
        entry_count, multiply_adds, seconds, roofline.estimate_seconds(entry_count, multiply_adds)
    )
    expected = kernel(X[:CHECKED_ROW_COUNT], Z) @ coefficients.T
    np.testing.assert_allclose(to_host(sums[:CHECKED_ROW_COUNT]), expected, atol=1e-2)


@pytest.mark.parametrize(("feature_count", "class_count"), [(22, 2), (123, 2), (22, 10)])
def test_round(
    benchmark: Any,
    metrics: Metrics,
    monkeypatch: pytest.MonkeyPatch,
    backend: Backend,
    device: str,
    feature_count: int,
    class_count: int,
) -> None:
    """The stages of a round, timed inside a real fit, since each needs the state that the last one left."""
    X, y, _, _ = generated.make_clusters(
        None, row_count=4 * ROW_COUNTS[device], feature_count=feature_count, n_classes=class_count
    )
    seconds: Metrics = defaultdict(float)
    bind_rounds = type(backend).bind_rounds
    monkeypatch.setattr(
        type(backend), "bind_rounds", lambda *arguments: TimedRounds(bind_rounds(*arguments), device, seconds)
    )

    model = SVC(C=10, device=device)
    benchmark.pedantic(model.fit, (X, y), setup=seconds.clear, warmup_rounds=1)

    report = model.report_
    metrics["rounds"] = report.rounds
    metrics |= {f"{stage} µs per round": 1e6 * total / report.rounds for stage, total in seconds.items()}
    metrics["SMO µs per step"] = 1e6 * seconds["solve_subproblems"] / report.steps
    metrics["% of the fit"] = 100 * sum(seconds.values()) / benchmark.stats["min"]
    assert report.converged
