"""The fixtures and hooks of conftest.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import pytest

def test_skipped():
    pytest.skip("no compiler")
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_skip_is_a_failure_in_ci(tmp_path, ci, outcome):
    (tmp_path / "test_suite.py").write_text(SUITE)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-p", "no:cacheprovider", tmp_path],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "CI": ci},
        capture_output=True,
        text=True,
    )
    assert outcome in result.stdout


def test_each_target_has_its_marker_and_its_cupy(device, request):
    target = request.node.callspec.id
    markers = {marker.name for marker in request.node.iter_markers()}
    assert markers & {"emulator", "gpu"} == {target} - {"cpu"}
    assert device == ("cpu" if target == "cpu" else "cuda")
    is_fake_cupy = "cupy" in sys.modules and sys.modules["cupy"].ndarray.__module__.startswith("tests.")
    assert is_fake_cupy == (target == "emulator")
