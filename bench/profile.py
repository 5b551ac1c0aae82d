"""Break a GPU fit's time down by CUDA kernel and host, and time a fit with empty compile caches."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from bench.cases import CASES, expand_case_names
from bench.datasets import Dataset
from bench.implementations import IMPLEMENTATIONS, SUBJECT
from bench.tasks import time_call

REPEATS = 3
MAX_KERNELS_SHOWN = 8
COMPILE_CACHE_VARIABLES = ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR")
FIRST_FIT_SCRIPT = """
import pickle, sys, time
model, X, y = pickle.load(open(sys.argv[1], "rb"))
start = time.perf_counter()
model.fit(X, y)
print(time.perf_counter() - start)
"""


class Profile(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    converged: bool
    rounds: int
    kernel_entries: int
    kernel_seconds: dict[str, float]
    launches: dict[str, int]

    @property
    def host_seconds(self) -> float:
        """Time in Python, transfers and CuPy's array operations that overlaps no gpusvm kernel."""
        return max(self.fit_seconds - sum(self.kernel_seconds.values()), 0)

    def __str__(self) -> str:
        kernels = Counter(self.kernel_seconds).most_common(MAX_KERNELS_SHOWN)
        return (
            f"fit {self.fit_seconds:.3f} s, predict {1e3 * self.predict_seconds:.1f} ms, "
            f"{self.rounds} rounds, {self.kernel_entries:.1e} entries"
            f"{'' if self.converged else ', NOT CONVERGED'}\n"
            f"    ms (launches): host {1e3 * self.host_seconds:.0f}, "
            + ", ".join(f"{name} {1e3 * seconds:.1f} ({self.launches[name]})" for name, seconds in kernels)
        )


@contextmanager
def record_launches() -> Iterator[list[tuple[str, Any, Any]]]:
    """Record the name, start event and end event of each gpusvm kernel launch and cuBLAS product."""
    import cupy

    from gpusvm.backends.cuda import launch

    events = []
    get_compiled = launch._get_compiled_kernel

    def launch_timed(name: str, function: Callable[..., None], *arguments: Any) -> None:
        start = cupy.cuda.Event()
        end = cupy.cuda.Event()
        start.record()
        function(*arguments)
        end.record()
        events.append((name, start, end))

    def get_timed_kernel(device_index: int, name: str, *template: object) -> Callable[..., None]:
        label = f"{name}<double>" if template[:1] == ("double",) else name
        return partial(launch_timed, label, get_compiled(device_index, name, *template))

    timed_gemm = partial(launch_timed, "cuBLAS", cupy.cuda.cublas.gemmEx)
    with (
        mock.patch.object(launch, "_get_compiled_kernel", get_timed_kernel),
        mock.patch.object(cupy.cuda.cublas, "gemmEx", timed_gemm),
    ):
        yield events


def profile_case(name: str, data: Dataset, repeats: int = REPEATS) -> Profile:
    """Take the fastest warm run. Kernels are timed in an extra run, because events add overhead."""
    import cupy

    model = IMPLEMENTATIONS[SUBJECT].build_model(CASES[name], "cuda")
    fit_seconds = min(time_call(model.fit, data.X, data.y)[1] for _ in range(1 + repeats))
    predict_seconds = min(time_call(model.predict, data.X_test[:10_000])[1] for _ in range(1 + repeats))
    with record_launches() as events:
        report = model.fit(data.X, data.y).report_
    launches = Counter(kernel for kernel, _, _ in events)
    kernel_seconds = dict.fromkeys(launches, 0.0)
    for kernel, start, end in events:
        kernel_seconds[kernel] += cupy.cuda.get_elapsed_time(start, end) / 1e3
    return Profile(
        fit_seconds,
        predict_seconds,
        report.converged,
        report.rounds,
        report.kernel_entries,
        kernel_seconds,
        launches,
    )


def time_first_fit(name: str, data: Dataset) -> float:
    """Time a fit in a new process with empty compile caches, including CuPy's import and CUDA start-up."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "job.pickle")
        path.write_bytes(
            pickle.dumps((IMPLEMENTATIONS[SUBJECT].build_model(CASES[name], "cuda"), data.X, data.y))
        )
        environment = os.environ | dict.fromkeys(COMPILE_CACHE_VARIABLES, directory)
        return float(subprocess.check_output([sys.executable, "-c", FIRST_FIT_SCRIPT, path], env=environment))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.profile", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIRECTORY")
    add("--cases", nargs="+", default=["public"], metavar="NAME", help="cases or groups, of plain fits")
    add("--first-fit", nargs="*", default=["a9a"], metavar="NAME", help="cases to fit with empty caches")
    add("--out", type=Path, metavar="FILE.json")
    arguments = parser.parse_args(argv)
    results: dict[str, dict[str, Any]] = {"first_fit_seconds": {}, "profiles": {}}

    def record_result(section: str, name: str, value: Any, line: str) -> None:
        print(f"{name}: {line}", flush=True)
        results[section][name] = value
        if arguments.out:
            arguments.out.write_text(json.dumps(results, indent=1))

    for name in expand_case_names(arguments.first_fit):
        seconds = time_first_fit(name, CASES[name].load(arguments.data))
        record_result(
            "first_fit_seconds", name, seconds, f"first fit with empty compile caches {seconds:.1f} s"
        )
    for name in expand_case_names(arguments.cases):
        profile = profile_case(name, CASES[name].load(arguments.data))
        record_result(
            "profiles", name, profile._asdict() | {"host_seconds": profile.host_seconds}, str(profile)
        )


if __name__ == "__main__":
    main()
