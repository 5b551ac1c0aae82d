"""The results of a benchmark run, and their JSON file."""

import importlib.metadata
import json
import platform
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import joblib
import psutil

from bench.memory import get_gpu_names

_LIBRARIES = (
    "gpusvm",
    "numpy",
    "numba",
    "scikit-learn",
    "scikit-learn-intelex",
    "cupy",
    "cuml",
    "thundersvm",
)


@dataclass
class Result:
    """One implementation on one case. A field is None where it does not apply or was not reached."""

    case: str
    implementation: str
    row_count: int | None = None
    fit_seconds: float | None = None
    """The minimum of `durations`. For cross-validation and new processes, the whole task."""
    durations: list[float] = field(default_factory=list)
    plain_fit_seconds: float | None = None
    """The same fit without probabilities."""
    predict_seconds: float | None = None
    score: float | None = None
    candidate_scores: list[float] = field(default_factory=list)
    """For a search, each candidate's mean score over the folds."""
    support_vector_count: int | None = None
    kkt_gap: float | None = None
    duality_gap: float | None = None
    report: dict[str, Any] = field(default_factory=dict)
    """gpusvm's own `report_`."""
    host_peak_bytes: int | None = None
    host_added_bytes: int | None = None
    device_added_bytes: int | None = None
    first_call_seconds: float | None = None
    latencies: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each batch size, the "median" and "p99" of a prediction's seconds."""
    timed_out_stage: str | None = None
    """The stage that exceeded `timeout` seconds."""
    timeout: float | None = None
    error: str | None = None


@dataclass
class Run:
    environment: dict[str, Any]
    results: list[Result] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        return cls(saved["environment"], [Result(**result) for result in saved["results"]])

    def write(self, path: Path) -> None:
        """Replace the file atomically, so that it stays readable if the run is killed."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_name(f"{path.name}.part")
        partial_path.write_text(json.dumps(asdict(self), indent=1, default=lambda scalar: scalar.item()))
        partial_path.replace(path)

    def add_result(self, result: Result) -> None:
        """Add `result`, replacing any earlier one for the same case and implementation."""
        by_trial = {(entry.case, entry.implementation): entry for entry in [*self.results, result]}
        self.results = list(by_trial.values())

    def get_results(self, case: str) -> list[Result]:
        return [result for result in self.results if result.case == case]


def describe_environment(device: str) -> dict[str, Any]:
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "device": device,
        "processor": _get_processor_name(),
        "cores": joblib.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": get_gpu_names(),
        "python": platform.python_version(),
        "commit": _get_commit(),
        # CuPy and cuML carry their CUDA version in the package's name.
        "libraries": {
            name: installed[name] for name in sorted(installed) if name.split("-cu")[0] in _LIBRARIES
        },
    }


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def _get_commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(
            command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
