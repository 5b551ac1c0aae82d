"""Run all GPU checks within nine minutes: tests, sanitizers, profiles and benchmarks."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench.implementations import uses_gpu
from bench.runner import kill_process_tree

ROOT = Path(__file__).parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
STAGE_TIMEOUTS = {
    "tests": 100,
    "profile": 100,
    "memcheck": 40,
    "racecheck": 40,
    "primitives": 30,
    "bench": 220,
}
LOG_TAIL_LINE_COUNT = 35


class Outcome(NamedTuple):
    status: str
    seconds: float


def build_commands(
    data_directory: Path | None, output_directory: Path, cases: list[str]
) -> dict[str, list[str]]:
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--print-limit=20"]
    workloads = [sys.executable, "-m", "bench.sanitizer_workloads"]
    case_options = ["--cases", *cases, *([f"--data={data_directory.resolve()}"] if data_directory else [])]
    return {
        "tests": [*PYTEST, "-m", "gpu", "-q", "--tb=short", "-n", "auto", "--maxprocesses=8"],
        "profile": [
            sys.executable,
            "-m",
            "bench.profile",
            *case_options,
            f"--out={output_directory / 'profile.json'}",
        ],
        "memcheck": [*sanitizer, "--tool=memcheck", *workloads, "--rows=4000", "--steps=3000"],
        "racecheck": [*sanitizer, "--tool=racecheck", *workloads, "--rows=600", "--steps=100"],
        "primitives": [
            *(*PYTEST, "bench/test_primitives.py", "-m", "gpu", "-q", "--benchmark-quiet"),
            f"--benchmark-json={output_directory / 'primitives.json'}",
        ],
        "bench": [
            *(sys.executable, "-m", "bench", "--device=cuda", "--limit=60", "--repeat-seconds=1"),
            *("--implementations", "gpusvm", "cuml", "thundersvm", "cupy-baseline"),
            *("--skip", "cupy-baseline:large,covtype"),  # which would time out
            *(*case_options, f"--out={output_directory / 'bench.json'}"),
        ],
    }


def run_stage(command: list[str], log_path: Path, timeout: float) -> Outcome:
    if shutil.which(command[0]) is None:
        log_path.write_text(f"{command[0]} is not on the PATH.\n")
        return Outcome("unavailable", 0)
    start = time.monotonic()
    with log_path.open("w") as file:
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=file, stderr=subprocess.STDOUT)
        try:
            status = "failed" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
            kill_process_tree(process.pid)
            process.wait()
    return Outcome(status, round(time.monotonic() - start, 1))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIRECTORY")
    add("--out", type=Path, default=ROOT / "bench" / "results" / "gpu", metavar="DIRECTORY")
    add("--stages", nargs="+", default=list(STAGE_TIMEOUTS), choices=STAGE_TIMEOUTS)
    add(
        "--cases",
        nargs="+",
        default=["public", "covtype", "large"],
        metavar="NAME",
        help="cases or groups for the profile and bench stages",
    )
    add(
        "--limit",
        dest="timeout",
        type=float,
        metavar="SECONDS",
        help=f"per stage; overrides {STAGE_TIMEOUTS}",
    )
    arguments = parser.parse_args()
    if not uses_gpu("auto"):
        parser.exit(1, 'CuPy finds no GPU. Check the driver, and install the "cuda12" or "cuda13" extra.\n')

    output_directory = arguments.out.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    commands = build_commands(arguments.data, output_directory, arguments.cases)
    outcomes = {}
    for stage in arguments.stages:
        log_path = output_directory / f"{stage}.log"
        outcome = run_stage(commands[stage], log_path, arguments.timeout or STAGE_TIMEOUTS[stage])
        outcomes[stage] = outcome._asdict()
        (output_directory / "summary.json").write_text(json.dumps(outcomes, indent=1))
        print(*log_path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINE_COUNT:], sep="\n")
        print(f"== {stage}: {outcome.status} after {outcome.seconds} s\n", flush=True)
    print(*(f"{stage}: {outcome['status']}" for stage, outcome in outcomes.items()), sep="; ")
    return int(any(outcome["status"] != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
