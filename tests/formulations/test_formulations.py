"""The batches of problems that each SVM type passes to the solver."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC, formulations
from gpusvm.backends import choose_backend
from gpusvm.formulations.training_sets import TrainingSets, allocate_greedily
from gpusvm.kernels import Kernel
from gpusvm.model import create_predictor
from gpusvm.operators import create_operator
from gpusvm.solver import SmoSolver
from gpusvm.training import SvmSpec, TrainingTask, train_batch
from gpusvm.utils.arrays import compute_offsets
from tests.estimators.svm_types import TIGHT_TOL, compute_outputs, make_data

PARAMETERS = {
    formulations.formulate_c_svc: [2.0],
    formulations.formulate_nu_svc: [np.array([0.2, 1, 0.5, 0.01])],
    formulations.formulate_hard_margin: [],
    formulations.formulate_epsilon_svr: [np.array([1e12, 1, 1e-9, 3]), 0.1],
    formulations.formulate_nu_svr: [np.array([1e12, 1, 1e-9, 3]), 0.4],
    formulations.formulate_one_class: [np.array([1, 1e-9, 0.5, 0.3])],
    formulations.formulate_enclosing_ball: [np.array([0, 1, 0.5, 0.3])],
}


def make_ragged_sets(rng):
    sizes = np.array([2, 30, 7, 12])
    rows = np.arange(sizes.sum())
    return TrainingSets(compute_offsets(sizes), rows, rng.uniform(0.1, 3, len(rows)), 1.0 - 2 * (rows % 2))


@pytest.mark.parametrize("seed", range(5))
def test_greedy_allocation_is_exact_for_sets_of_mixed_scales(seed):
    rng = np.random.default_rng(seed)
    sets = make_ragged_sets(rng)
    capacities = sets.weights * sets.repeat_values(np.array([1e15, 1e-15, 1, 1])) * (sets.rows % 4 != 3)
    amounts = sets.sum_values(capacities) * [*rng.random(2), 0, 1]
    allocated = allocate_greedily(sets, capacities, amounts)
    assert ((allocated >= 0) & (allocated <= capacities)).all()
    assert_allclose(sets.sum_values(allocated), amounts, rtol=1e-14)
    assert (sets.sum_values(((allocated > 0) & (allocated < capacities)).astype(int)) <= 1).all()


@pytest.mark.parametrize("formulate", PARAMETERS)
@pytest.mark.parametrize("scale", [0, 1e-3, 1, 1e3])
def test_warm_start_is_feasible_for_any_coefficients(formulate, scale):
    rng = np.random.default_rng(0)
    sets = make_ragged_sets(rng)
    cold = formulate(sets, *PARAMETERS[formulate], 1e-3)
    warm = cold.with_warm_start(scale * rng.normal(size=len(sets.rows))).problems
    assert ((warm.lower <= warm.start) & (warm.start <= warm.upper)).all()
    for group in [True] if warm.groups is None else [warm.groups, ~warm.groups]:
        errors = warm.sum_values((warm.start - cold.problems.start) * group)
        magnitudes = warm.sum_values(abs(warm.start) * group)
        assert (abs(errors) <= 1e-12 * magnitudes).all()


def test_folds_and_values_of_c_share_a_batch():
    X, y, X_test = make_data(SVC, 45)
    fits = [(np.arange(45) % 3 != fold, C) for fold in range(3) for C in (0.5, 8)]
    kernel = Kernel("rbf", 0.3)
    tasks = [
        TrainingTask(
            SvmSpec("classifier", partial(formulations.formulate_c_svc, C=C, tol=TIGHT_TOL)),
            y[rows],
            np.ones(rows.sum()),
            classes=np.arange(3),
            rows=np.flatnonzero(rows),
        )
        for rows, C in fits
    ]
    with choose_backend("cpu", 0) as backend:
        solver = SmoSolver(create_operator(backend, kernel, X))
        with mock.patch.object(solver, "solve_problems", wraps=solver.solve_problems) as solve_problems:
            results = train_batch(solver, tasks)
    assert [len(call.args[0]) for call in solve_problems.call_args_list] == [3 * len(fits)]
    for (rows, C), result in zip(fits, results, strict=True):
        expected = compute_outputs(SVC(C=C, gamma=0.3, tol=TIGHT_TOL).fit(X[rows], y[rows]), X_test)
        actual = create_predictor(result.build_model(kernel, X[rows])).compute_values(X_test)
        assert_allclose(actual, expected, atol=1e-6)
