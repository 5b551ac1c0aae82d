"""Fixtures that let one test body run on the CPU, in the CUDA emulator and on a real GPU."""

import os
from collections.abc import Generator, Iterator

import hypothesis
import pytest

from tests import emulator

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    # Examples may share a device fixture, and the first example may trigger compilation.
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def is_gpu_available() -> bool:
    try:
        import cupy

        return cupy.cuda.is_available()
    except (ImportError, RuntimeError):
        return False


CUDA_TARGETS = [pytest.param("emulator", marks=pytest.mark.emulator)]
if is_gpu_available():
    CUDA_TARGETS.append(pytest.param("gpu", marks=pytest.mark.gpu))


@pytest.fixture
def emulated() -> Iterator[emulator.EmulatorState]:
    """The emulator's settings and counters. During the test, `import cupy` gives the fake CuPy."""
    if reason := emulator.get_unavailable_reason():
        pytest.skip(reason)
    with emulator.emulate_cuda() as state:
        yield state


@pytest.fixture(params=["cpu", *CUDA_TARGETS])
def device(request: pytest.FixtureRequest) -> str:
    """The `device` parameter, for the CPU, for the emulator, and for a GPU if there is one."""
    return _resolve_device(request)


@pytest.fixture(params=CUDA_TARGETS)
def cuda(request: pytest.FixtureRequest) -> str:
    """Like `device`, without the CPU."""
    return _resolve_device(request)


def _resolve_device(request: pytest.FixtureRequest) -> str:
    if request.param == "emulator":
        request.getfixturevalue("emulated")
    return "cpu" if request.param == "cpu" else "cuda"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "emulator: runs the CUDA backend in the emulator")
    config.addinivalue_line("markers", "gpu: needs a real GPU, and is not collected without one")


@pytest.hookimpl(tryfirst=True)  # before `-m` filters by marker
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    if not is_gpu_available():
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    for item in items:
        if "emulated" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.emulator)


def _fail_if_skipped_in_ci(report: pytest.TestReport | pytest.CollectReport) -> None:
    if os.environ.get("CI", "").lower() == "true" and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure when CI=true. {reason}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    _fail_if_skipped_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    _fail_if_skipped_in_ci(report)
    return report
