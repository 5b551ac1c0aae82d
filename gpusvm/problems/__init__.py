"""The quadratic programs that solvers take, their solutions and their KKT conditions."""

from gpusvm.problems.batch import Problems, Solution

__all__ = ["Problems", "Solution"]
