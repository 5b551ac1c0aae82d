"""Fixtures for timing the primitives, and the table of their rates."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from bench.implementations import uses_gpu
from bench.roofline import Roofline, measure_roofline
from bench.table import format_pipe_table

ROOFLINES = pytest.StashKey[dict[str, Roofline]]()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    if request.param == "cuda" and not uses_gpu("auto"):
        pytest.skip("no GPU is available")
    return request.param


@pytest.fixture
def roofline(device: str, pytestconfig: pytest.Config) -> Roofline:
    rooflines = pytestconfig.stash.setdefault(ROOFLINES, {})
    if device not in rooflines:
        rooflines[device] = measure_roofline(device)
    return rooflines[device]


@pytest.fixture
def metrics(benchmark: Any, record_property: Callable[[str, Any], None]) -> Iterator[dict[str, float]]:
    """A dictionary whose entries are added to the benchmark's JSON and to the summary table."""
    yield benchmark.extra_info
    record_property("metrics", benchmark.extra_info)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    tables: dict[str, list[dict[str, str | None]]] = {}
    for report in terminalreporter.getreports(""):  # set-ups and teardowns
        if metrics := dict(report.user_properties).get("metrics"):
            name = report.head_line.removeprefix("test_")
            cells = {column: f"{value:,.{0 if value >= 100 else 2}f}" for column, value in metrics.items()}
            tables.setdefault(next(iter(metrics)), []).append({"case": name, **cells})
    for rows in tables.values():
        terminalreporter.write_line(f"\n{format_pipe_table(rows)}")
    for device, rates in config.stash.get(ROOFLINES, {}).items():
        terminalreporter.write_line(
            f"\nRoofline, {device}: GEMM {rates.flops / 1e9:,.0f} GFLOP/s, "
            f"exp {rates.exponentials / 1e9:,.2f} G/s, copy {rates.copied_bytes / 1e9:,.0f} GB/s"
        )
