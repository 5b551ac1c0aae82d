"""Fixtures that run gpusvm's commands in this process, and LIBSVM's tools, in a temporary directory."""

import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from gpusvm.cli import main
from gpusvm.io import write_libsvm


class CommandRunner:
    def __init__(self, capsys: pytest.CaptureFixture[str]) -> None:
        self._capsys = capsys
        self.stderr = ""

    def __call__(self, line: str, status: int = 0) -> str:
        """Run a command, assert its exit status, and return its standard output."""
        self._capsys.readouterr()
        actual_status = main(shlex.split(line))
        stdout, self.stderr = self._capsys.readouterr()
        assert actual_status == status, self.stderr
        return stdout

    def assert_fails(self, line: str) -> str:
        """Assert that a command fails with a one-line error and changes no file, and return the error."""
        before = read_directory_files()
        assert self(line, status=1) == ""
        assert self.stderr.count("\n") == 1
        assert read_directory_files() == before
        return self.stderr


def read_directory_files() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture
def gpusvm(
    capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> CommandRunner:
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capsys)


@pytest.fixture
def libsvm(gpusvm: CommandRunner) -> Callable[[str], str]:
    if shutil.which("svm-train") is None:
        pytest.skip("libsvm-tools is not installed")

    def run(line: str) -> str:
        return subprocess.run(shlex.split(line), check=True, capture_output=True, text=True).stdout

    return run


def write_data(svm_type: int = 0, kernel: int = 2, labels: tuple[int, ...] = (7, -3, 12, 0)) -> None:
    """Write `train` and `test` for svm-train's `-s svm_type -t kernel`, with unsorted labels."""
    random = np.random.default_rng(0)
    classes = np.arange(200) % len(labels)
    X = 0.6 * random.normal(size=(len(labels), 6))[classes] + 0.6 * random.normal(size=(200, 6))
    X = np.round(X * (random.random(X.shape) < 0.8), 4)
    if svm_type < 2:
        y = np.array(labels)[classes]
    elif svm_type == 2:
        y = np.ones(200)
    else:
        y = np.sin(X[:, 0]) + X[:, 1]
    for name, rows in ("train", slice(120)), ("test", slice(120, None)):
        if kernel != 4:
            write_libsvm(X[rows], y[rows], name)
            continue
        # Serial numbers descend, so that a row's index in the file differs from its column.
        gram = (1 + X[rows] @ X[:120][::-1].T / 6) ** 2
        lines = []
        for row, (label, values) in enumerate(zip(y[rows], gram, strict=True)):
            entries = (f"{index}:{value}" for index, value in enumerate([120 - row, *values]))
            lines.append(f"{label} {' '.join(entries)}\n")
        Path(name).write_text("".join(lines))
