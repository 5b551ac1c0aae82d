"""Time gpusvm's and LIBSVM's commands as whole processes, and check the Practical Guide's accuracies."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.datasets import locate_file
from bench.table import Row, format_pipe_table
from gpusvm.io.streams import read_text

DATASET_NAMES = ("a9a", "svmguide1", "svmguide4")
TIMED_COMMANDS = {
    "train a9a": "train -q -c 32 -g 0.0078125 a9a {tool}.model",
    "predict a9a": "predict a9a.t {tool}.model {tool}.out",
    "five folds, svmguide1": "train -q -v 5 svmguide1",
}
SETUP_COMMANDS = """
train -q svmguide1
scale -s 1.range svmguide1 > 1.train
scale -r 1.range svmguide1.t > 1.test
train -q -c 2 -g 2 1.train
scale -l 0 -s 4.range svmguide4 > 4.unit
scale -l 0 svmguide4.t > independent.unit
scale -r 4.range svmguide4.t > shared.unit
scale -s easy.range 4.unit > 4.train
scale -r easy.range independent.unit > independent.test
scale -r easy.range shared.unit > shared.test
train -q -c 2048 -g 0.03125 4.train
"""
EXPECTED_CORRECT_COUNTS = {
    "svmguide1, unscaled": ("svmguide1.t svmguide1.model", 2677),
    "svmguide1, scaled": ("1.test 1.train.model", 3875),
    "svmguide4, each file by its own ranges": ("independent.test 4.train.model", 216),
    "svmguide4, by the training ranges": ("shared.test 4.train.model", 279),
}
"""Correct predictions, from Hsu, Chang and Lin's A Practical Guide to Support Vector Classification."""


def run_command(tool: str, line: str, directory: Path, device: str = "auto") -> tuple[str, float]:
    """Run a command of `tool`, and return its stdout and duration. `> name` in `line` redirects stdout."""
    line, _, destination = line.format(tool=tool).partition(" > ")
    name, *arguments = line.split()
    program = (
        [sys.executable, "-m", "gpusvm", name, "--device", device] if tool == "gpusvm" else [f"svm-{name}"]
    )
    start = time.perf_counter()
    output = subprocess.run(
        [*program, *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout
    seconds = time.perf_counter() - start
    if destination:
        (directory / destination).write_text(output)
    return output, seconds


def compare_command(case: str, line: str, directory: Path, device: str, repeats: int) -> Row:
    """Time `line` in both tools. gpusvm's first run, which fills the compile caches, is not timed."""
    run_command("gpusvm", line, directory, device)
    runs = [run_command("gpusvm", line, directory, device) for _ in range(repeats)]
    output, seconds = min(runs, key=lambda run: run[1])
    row: Row = {"case": case, "gpusvm s": f"{seconds:.2f}"}
    if shutil.which("svm-train"):
        libsvm_output, libsvm_seconds = run_command("libsvm", line, directory)
        row |= {"LIBSVM s": f"{libsvm_seconds:.2f}", "ratio": f"{libsvm_seconds / seconds:.1f}"}
        if output != libsvm_output:
            row["note"] = f"gpusvm: {output.strip()}; LIBSVM: {libsvm_output.strip()}"
    return row


def check_guide_accuracies(directory: Path, device: str) -> tuple[list[Row], bool]:
    """Return the table rows, and whether every count is within 1 of the guide's."""
    for line in SETUP_COMMANDS.strip().splitlines():
        run_command("gpusvm", line, directory, device)
    rows: list[Row] = []
    is_matching = True
    for case, (files, expected) in EXPECTED_CORRECT_COUNTS.items():
        output = run_command("gpusvm", f"predict {files} out", directory, device)[0]
        correct_count = int(output.partition("(")[2].partition("/")[0])
        rows.append({"case": case, "correct rows": str(correct_count), "in the guide": str(expected)})
        is_matching &= abs(correct_count - expected) <= 1
    return rows, is_matching


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.commands", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", help="missing data sets are downloaded")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--repeats", type=int, default=3, help="runs per gpusvm command; the fastest is reported"
    )
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name in (*DATASET_NAMES, *(f"{name}.t" for name in DATASET_NAMES)):
            with read_text(locate_file(name, arguments.data)) as file:
                (directory / name).write_text(file.read())
        rows = [
            compare_command(*entry, directory, arguments.device, arguments.repeats)
            for entry in TIMED_COMMANDS.items()
        ]
        print(format_pipe_table(rows), end="\n\n", flush=True)
        rows, is_matching = check_guide_accuracies(directory, arguments.device)
    print(format_pipe_table(rows))
    return int(not is_matching)


if __name__ == "__main__":
    sys.exit(main())
