"""Small batches for the SMO solver, and an optimality check in plain NumPy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from gpusvm.backends import choose_backend
from gpusvm.kernels import Kernel
from gpusvm.operators import create_operator
from gpusvm.problems import Problems
from gpusvm.solver import SmoSolver
from gpusvm.utils.arrays import compute_offsets

RBF = Kernel("rbf", 0.5)


class Counters(NamedTuple):
    rounds: int
    serial_steps: int
    kernel_entries: int


def make_blobs(row_count, width=4, seed=0):
    generator = np.random.default_rng(seed)
    signs = generator.choice([-1.0, 1.0], row_count)
    X = generator.normal(size=(row_count, width)) + signs[:, None] * 1.6 / width**0.5
    return X.astype(np.float32), signs


def make_svc_problems(signs, subsets=None, C=1.0, tol=1e-3):
    subsets = [np.arange(len(signs))] if subsets is None else subsets
    rows = np.concatenate(subsets)
    return Problems(
        offsets=compute_offsets([len(subset) for subset in subsets]),
        rows=rows,
        linear=-signs[rows],
        lower=np.minimum(C * signs[rows], 0),
        upper=np.maximum(C * signs[rows], 0),
        start=np.zeros(len(rows)),
        tolerance=np.full(len(subsets), tol),
    )


def run_solver(device, kernel, X, problems, traits=None, **options):
    traits = {"max_working_set_size": 128, "min_shrink_size": 0} | (traits or {})
    with choose_backend(device, 0) as backend:
        backend.traits = replace(backend.traits, **traits)
        solver = SmoSolver(create_operator(backend, kernel, X, centre_linear=True), **options)
        solution = solver.solve_problems(problems)
        return solution, Counters(
            solver.progress.rounds, solver.progress.serial_steps, backend.kernel_entries
        )


def assert_optimal(kernel, X, problems, solution):
    assert solution.converged.all()
    for index in range(len(problems)):
        problem = problems.slice_problems(index, index + 1)
        beta = solution.beta[problems.get_slice(index)]
        rows = problem.rows
        K = X[np.ix_(rows, rows)] if kernel.name == "precomputed" else kernel(X[rows], X[rows])
        gradient = K @ beta + problem.linear
        assert ((problem.lower <= beta) & (beta <= problem.upper)).all()
        groups = [np.ones(len(beta), bool)] if problem.groups is None else [problem.groups, ~problem.groups]
        gaps = [0]
        for group in groups:
            assert beta[group].sum() == pytest.approx(problem.start[group].sum(), abs=1e-9)
            gaps.append(compute_kkt_gap(problem, beta, gradient, group))
        assert max(gaps) <= problem.tolerance[0]
        assert solution.kkt_gap[index] == pytest.approx(max(gaps), abs=0.2 * problem.tolerance[0])
        assert solution.quadratic[index] == pytest.approx(beta @ K @ beta, rel=1e-4)


def compute_kkt_gap(problem, beta, gradient, group):
    return gradient[group & (beta > problem.lower)].max() - gradient[group & (beta < problem.upper)].min()
