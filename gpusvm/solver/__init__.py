"""Solvers over a `KernelOperator`, on any backend: SMO for the SVM duals, and kernel ridge regression."""

from gpusvm.solver.progress import ProgressSnapshot
from gpusvm.solver.protocol import Solver
from gpusvm.solver.smo.solver import SmoSolver

__all__ = ["ProgressSnapshot", "SmoSolver", "Solver"]
