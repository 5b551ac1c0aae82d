"""The first of the problems that `python -m bench.stress` fits, at small sizes."""

import numpy as np
import pytest
import scipy.sparse

from bench import random_problems
from bench.random_problems import ACCEPTABLE_OUTCOMES, evaluate_problem, generate_problem
from gpusvm import SVC, certify
from tests.estimators.svm_types import SVM_TYPES, make_data


def collect_outcomes(seeds, max_rows, **parameters):
    outcomes = []
    for seed in seeds:
        problem = generate_problem(seed, max_rows)
        problem.model.set_params(**parameters)
        outcome, details = evaluate_problem(problem)
        assert outcome in ACCEPTABLE_OUTCOMES, f"seed {seed}: {problem.description}: {details}"
        outcomes.append(outcome)
    return outcomes


def test_small_fits_are_optimal_or_report_the_cause(device, request):
    is_emulated = request.node.get_closest_marker("emulator")
    problem_count, max_rows, max_iter = (12, 20, 60) if is_emulated else (200, 200, 20_000)
    outcomes = collect_outcomes(range(problem_count), max_rows, max_iter=max_iter, device=device)
    assert outcomes.count("optimal") > problem_count / 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_float32_sized_fits_are_optimal_or_report_the_cause(device):
    assert collect_outcomes(range(200, 240), 2500, max_iter=20_000, device=device).count("optimal") > 20


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(36))
def test_scaled_problem_converges_within_20_steps_per_row(seed, device):
    """On scaled data, a ConvergenceWarning indicates a bug in the cache or in shrinking."""
    rng = np.random.default_rng(seed)
    svm_type = SVM_TYPES[seed % len(SVM_TYPES)]
    row_count = int(rng.integers(1100, 4000))
    feature_count = rng.choice([6, 200, 300])
    class_count = rng.choice([2, 2, 5])
    X, y, _ = make_data(svm_type, row_count, classes=class_count, features=feature_count, seed=seed)
    X = (X - 0.5).astype(rng.choice([np.float32, np.float64]))
    X = scipy.sparse.csr_array(X * (abs(X) > 1)) if rng.random() < 0.3 else X
    parameters = {"kernel": "linear", "C": 0.01} if svm_type is SVC and seed % 4 else {}
    model = svm_type(
        **parameters, cache_size=rng.choice([None, None, 2, 20]), max_iter=20 * row_count, device=device
    )
    assert model.fit(X, y).report_.converged
    assert certify(model, X, y).kkt_gap <= 1.01 * model.tol


def test_evaluate_problem_detects_false_convergence():
    class LooseToleranceSVC(SVC):
        def _formulate(self, sets):
            return SVC(tol=0.5)._formulate(sets)

    problems = (generate_problem(seed, 200) for seed in range(99))
    problem = next(problem for problem in problems if type(problem.model) is SVC and len(problem.y) > 50)
    loose_problem = random_problems.Problem(LooseToleranceSVC(tol=1e-9), problem.X, problem.y, None, "")
    assert evaluate_problem(loose_problem)[0] == "false convergence"
