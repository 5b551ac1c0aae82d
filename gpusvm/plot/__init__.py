"""Plots of models, searches and kernels. Each function takes and returns an `Axes`. See docs/plots.md."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError("gpusvm.plot needs matplotlib: pip install matplotlib", name="matplotlib")

from gpusvm.plot.boundary import decision_boundary
from gpusvm.plot.history import convergence
from gpusvm.plot.matrix import kernel_matrix
from gpusvm.plot.scores import search_scores
from gpusvm.plot.tube import regression_tube

__all__ = ["convergence", "decision_boundary", "kernel_matrix", "regression_tube", "search_scores"]
