"""Installed outside the checkout, the package trains and finds its CUDA sources."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE_OPTIONS = ("--no-deps", "--no-index", "--no-build-isolation")
PROBE_SCRIPT = """
import json
from sklearn.datasets import load_iris
import gpusvm
from gpusvm.backends.cuda.programs import SOURCES

X, y = load_iris(return_X_y=True)
accuracy = gpusvm.SVC(device="cpu").fit(X, y).score(X, y)
print(json.dumps({"package": gpusvm.__file__, "sources": str(SOURCES), "accuracy": accuracy}))
"""


@pytest.fixture
def project(tmp_path: Path) -> Path:
    """A copy of the build inputs, so that uncommitted edits are tested too."""
    copy = tmp_path / "project"
    for directory in ("gpusvm", "kernels_cuda"):
        shutil.copytree(ROOT / directory, copy / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in [*ROOT.glob("LICENSE*"), ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore"]:
        shutil.copy(file, copy)
    return copy


def build_wheel(project: Path) -> str:
    subprocess.run([*PIP, "wheel", *OFFLINE_OPTIONS, "--wheel-dir", project / "dist", project], check=True)
    return str(next(project.glob("dist/*.whl")))


def create_git_url(project: Path) -> str:
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Add all"]):
        subprocess.run([*git, *command], cwd=project, check=True)
    return f"git+{project.as_uri()}"


def read_cuda_sources(directory: Path) -> dict[Path, bytes]:
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.cu*")}


@pytest.mark.parametrize("make_requirement", [build_wheel, create_git_url])
def test_trains_and_finds_its_cuda_sources(make_requirement, project: Path, tmp_path: Path) -> None:
    site = tmp_path / "site"
    subprocess.run(
        [*PIP, "install", *OFFLINE_OPTIONS, "--target", site, make_requirement(project)], check=True
    )

    environment = os.environ | {"PYTHONPATH": str(site), "NUMBA_DISABLE_JIT": "1"}
    result = json.loads(
        subprocess.check_output([sys.executable, "-c", PROBE_SCRIPT], cwd=tmp_path, env=environment)
    )

    assert Path(result["package"]).is_relative_to(site)
    assert result["accuracy"] > 0.95
    assert Path(result["sources"]) == site / "gpusvm" / "kernels_cuda"
    assert read_cuda_sources(Path(result["sources"])) == read_cuda_sources(project / "kernels_cuda") != {}
