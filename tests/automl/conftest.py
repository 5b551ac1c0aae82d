import pytest

from gpusvm import AutoSVC, AutoSVR
from gpusvm.automl import base


@pytest.fixture
def small_grids(monkeypatch):
    """Shrink the grids, for tests that do not depend on the quality of the search."""
    monkeypatch.setattr(AutoSVC, "_coarse_grid", [{"C": [8.0], "gamma": [0.1, 1.0]}])
    monkeypatch.setattr(AutoSVR, "_coarse_grid", [{"C": [8.0], "gamma": [0.1, 1.0], "epsilon": [0.1]}])
    monkeypatch.setattr(AutoSVR, "_fine_grid", {"epsilon": [0.1]})
    monkeypatch.setattr(base, "FINE_STEPS", base.FINE_STEPS[2:3])
