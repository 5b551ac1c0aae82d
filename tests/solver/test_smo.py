"""Each code path of the SMO solver, forced on a small batch and checked by a gap recomputed in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from gpusvm.backends import choose_backend
from gpusvm.kernels import Kernel
from gpusvm.operators import create_operator
from gpusvm.operators.sums import SumJobs
from gpusvm.solver import SmoSolver, progress
from gpusvm.solver.smo import precision, spatial_partition
from gpusvm.solver.smo.active_set_qp import solve_active_set_qp
from gpusvm.solver.smo.decomposition import DecompositionLoop
from gpusvm.utils.segments import Segments
from tests.solver.examples import (
    RBF,
    assert_optimal,
    compute_kkt_gap,
    make_blobs,
    make_svc_problems,
    run_solver,
)


@pytest.fixture
def prefer_float32(monkeypatch):
    monkeypatch.setattr(precision, "SMALL_WORK", 0)


def test_shrinking_saves_kernel_entries(device, prefer_float32):
    X, signs = make_blobs(900)
    problems = make_svc_problems(signs)
    shrunk, counters = run_solver(device, RBF, X, problems, shrinking=True)
    plain, plain_counters = run_solver(device, RBF, X, problems, shrinking=False)
    assert_optimal(RBF, X, problems, shrunk)
    assert_optimal(RBF, X, problems, plain)
    assert counters.kernel_entries < 0.9 * plain_counters.kernel_entries


def test_ragged_batch_is_solved_in_several_sub_batches(device, prefer_float32):
    X, signs = make_blobs(400)
    problems = make_svc_problems(
        signs, [np.arange(300), np.arange(290, 297), np.arange(0, 400, 3), np.arange(50)]
    )
    single, single_counters = run_solver(device, RBF, X, problems, {"sub_batch_bytes": 1 << 30})
    divided, divided_counters = run_solver(device, RBF, X, problems, {"sub_batch_bytes": 150_000})
    assert_optimal(RBF, X, problems, single)
    assert_optimal(RBF, X, problems, divided)
    assert divided_counters.serial_steps > single_counters.serial_steps


def test_cached_rows_are_not_computed_again(device, prefer_float32, monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cpu.rounds.GATHER_COST", 0)
    X, signs = make_blobs(1100, 8)
    problems = make_svc_problems(signs)
    kernel = Kernel("rbf", 0.05)
    entries = []
    for traits, cache_size in (
        ({}, None),
        ({"cache_cost_threshold": 0}, 0.6),
        ({"cache_cost_threshold": 0}, 4),
    ):
        solution, counters = run_solver(device, kernel, X, problems, traits, cache_size=cache_size)
        assert_optimal(kernel, X, problems, solution)
        entries.append(counters.kernel_entries)
    assert entries[0] >= entries[1] > entries[2]


def test_problems_share_the_gram_matrix(device, prefer_float32):
    X, signs = make_blobs(200)
    problems = make_svc_problems(
        signs, [np.delete(np.arange(200), slice(fold, None, 4)) for fold in range(4)]
    )
    solution, counters = run_solver(device, RBF, X, problems, {"cache_cost_threshold": 0})
    assert_optimal(RBF, X, problems, solution)
    assert counters.kernel_entries < 1.5 * 200**2


@pytest.mark.parametrize("is_noise", [True, False])
def test_gram_is_precomputed_mid_solve_only_when_most_rows_are_needed(
    device, prefer_float32, monkeypatch, is_noise
):
    X, signs = make_blobs(300)
    problems = make_svc_problems(np.random.default_rng(1).permutation(signs) if is_noise else signs)
    should_precompute_gram = DecompositionLoop._should_precompute_gram
    decisions = []

    def record_decision(*arguments):
        decisions.append(should_precompute_gram(*arguments))
        return decisions[-1]

    monkeypatch.setattr(DecompositionLoop, "_should_precompute_gram", record_decision)
    solution, _ = run_solver(device, RBF, X, problems, {"cache_cost_threshold": 0, "gram_speedup": 1})
    assert_optimal(RBF, X, problems, solution)
    assert decisions.count(True) == is_noise


def test_linear_gram_is_precomputed_once_the_blocks_have_cost_as_much(prefer_float32):
    X, signs = make_blobs(400, 150)
    problems = make_svc_problems(signs[::-1], C=0.3)
    kernel = Kernel("linear")
    solution, with_gram = run_solver("cpu", kernel, X, problems, {"cache_cost_threshold": 0})
    _, without_gram = run_solver("cpu", kernel, X, problems, {"cache_cost_threshold": 999})
    assert_optimal(kernel, X, problems, solution)
    assert with_gram.kernel_entries < without_gram.kernel_entries / 2


@pytest.mark.parametrize("hard_problems", [slice(0), slice(1), slice(5, None)], ids=["none", "first", "last"])
def test_well_separated_classes_get_small_working_sets(device, prefer_float32, hard_problems):
    X, signs = make_blobs(6 * 500)
    distances = np.full(6, 6, np.float32)
    distances[hard_problems] = 0
    X[:, 0] += np.repeat(distances, 500) * signs
    problems = make_svc_problems(signs, np.arange(len(X)).reshape(6, -1))
    kernel = Kernel("rbf", 0.01)
    traits = {"max_working_set_size": 512, "sub_batch_bytes": 3 << 20, "rounds_per_check": 1}
    solution, counters = run_solver(device, kernel, X, problems, traits | {"min_working_set_size": 128})
    assert_optimal(kernel, X, problems, solution)
    if distances.all():
        _, large_counters = run_solver(device, kernel, X, problems, traits | {"min_working_set_size": 512})
        assert counters.kernel_entries < large_counters.kernel_entries / 2


def test_cache_shrinks_when_allocation_fails(emulated, prefer_float32, monkeypatch):
    X, signs = make_blobs(1100)
    emulated.checked = False
    emulated.memory_bytes = 1 << 20  # the Gram matrix takes 4.6 MB
    monkeypatch.setattr("gpusvm.backends.cuda.backend.get_free_device_memory", lambda: 1 << 30)
    problems = make_svc_problems(signs)
    assert_optimal(RBF, X, problems, run_solver("cuda", RBF, X, problems, {"cache_cost_threshold": 0})[0])


def test_a_precomputed_matrix_costs_no_entries(device):
    X, signs = make_blobs(300)
    matrix = RBF(X, X)
    problems = make_svc_problems(signs)
    kernel = Kernel("precomputed")
    solution, counters = run_solver(device, kernel, matrix, problems)
    assert_optimal(kernel, matrix, problems, solution)
    assert counters.kernel_entries == 0


def test_decaying_kernel_is_split_and_skips_distant_leaves(device, prefer_float32, monkeypatch):
    monkeypatch.setattr(spatial_partition, "LEAF_ROWS", 32)
    X, signs = make_blobs(1100, 2)
    X[:, 1] += 25 * np.random.default_rng(1).integers(6, size=1100)
    problems = make_svc_problems(signs)
    split, counters = run_solver(device, RBF, X, problems, {"max_split_count": 4})
    assert_optimal(RBF, X, problems, split)
    assert counters.serial_steps < 0.8 * split.steps.sum()
    monkeypatch.setattr(spatial_partition, "NEGLIGIBLE_DECAY", {4: np.inf, 8: np.inf})
    assert (
        counters.kernel_entries
        < 0.8 * run_solver(device, RBF, X, problems, {"max_split_count": 4})[1].kernel_entries
    )


def test_two_groups_converge_from_a_nonzero_start(device, prefer_float32):
    X, signs = make_blobs(300)
    start = signs * 20 / np.where(signs > 0, (signs > 0).sum(), (signs < 0).sum())
    problems = replace(make_svc_problems(signs), start=start, groups=signs < 0, linear=np.zeros(300))
    assert_optimal(RBF, X, problems, run_solver(device, RBF, X, problems)[0])


def test_wide_sparse_rows_converge(device, prefer_float32):
    X, signs = make_blobs(260, 30)
    X = scipy.sparse.csr_array(X * (np.random.default_rng(1).random(X.shape) < 0.2))
    X = scipy.sparse.csr_array((X.data, X.indices.astype(np.int64) * 100_000, X.indptr), (260, 3_000_000))
    problems = make_svc_problems(signs)
    kernel = Kernel("rbf", 0.1)
    assert_optimal(kernel, X, problems, run_solver(device, kernel, X, problems)[0])


@pytest.mark.parametrize("total", [0.0, 5.0])
def test_a_linear_kernel_is_centred_without_changing_the_problem(device, total):
    X, signs = make_blobs(200)
    X = X.astype(float) + 30
    kernel = Kernel("linear")
    problems = replace(make_svc_problems(signs), start=(signs > 0) * total / (signs > 0).sum())
    solution, _ = run_solver(device, kernel, X, problems)
    assert_optimal(kernel, X, problems, solution)
    np.testing.assert_allclose(solution.gradient, kernel(X, X) @ solution.beta - signs, atol=1e-6)


def test_float32_rounding_error_is_detected_and_corrected(device, monkeypatch):
    monkeypatch.setattr("gpusvm.solver.smo.source.choose_precision", lambda *_: np.dtype(np.float32))
    X, signs = make_blobs(150)
    problems = make_svc_problems(signs, tol=1e-9)
    assert_optimal(RBF, X, problems, run_solver(device, RBF, X, problems)[0])


def test_max_steps_stops_the_solve_unconverged(device):
    X, signs = make_blobs(300)
    solution, _ = run_solver(device, RBF, X, make_svc_problems(signs), max_steps=10)
    assert solution.steps.tolist() == [10]
    assert not solution.converged.any()
    assert solution.kkt_gap[0] > 0.1


def test_a_tolerance_below_rounding_ends_unconverged(device):
    X, signs = make_blobs(40)
    solution, _ = run_solver(device, RBF, X, make_svc_problems(signs, tol=1e-30))
    assert not solution.converged.any()
    assert solution.kkt_gap[0] < 1e-12


def test_solution_is_deterministic(device, prefer_float32):
    X, signs = make_blobs(400)
    first, second = (run_solver(device, RBF, X, make_svc_problems(signs))[0] for _ in range(2))
    np.testing.assert_array_equal(first.beta, second.beta)


@pytest.mark.parametrize("capability", [75, 90])
def test_a_batch_costs_the_launches_of_one_problem(emulated, capability):
    emulated.compute_capability = capability
    X, signs = make_blobs(600)
    for count in (1, 6):
        emulated.reset_counters()
        problems = make_svc_problems(signs, [np.arange(i, 600 - i) for i in range(count)], C=10.0, tol=1e-6)
        emulated.checked = count == 1
        solution, counters = run_solver("cuda", RBF, X, problems, shrinking=False)
        assert solution.converged.all()
        assert counters.rounds >= 16
        assert emulated.counters.launches <= 12 * counters.rounds
        setup_read_backs = 12  # the sample, the norms, the counters and the result
        assert emulated.counters.read_backs <= counters.rounds / 4 + setup_read_backs


@pytest.mark.parametrize("traits", [{}, {"cache_cost_threshold": 0}])
@pytest.mark.parametrize("kernel", [RBF, Kernel("linear")])
def test_sums_use_the_uncentred_kernel(device, kernel, traits):
    X, signs = make_blobs(60)
    X = X + 7.0
    weights = np.random.default_rng(0).normal(size=25)
    with choose_backend(device, 0) as backend:
        backend.traits = replace(backend.traits, **traits)
        solver = SmoSolver(create_operator(backend, kernel, X, centre_linear=True))
        solver.solve_problems(make_svc_problems(signs))
        row_segments = Segments(np.array([0, 30, 40]))
        term_segments = Segments(np.array([0, 5, 25]))
        sums = solver.compute_sums(
            SumJobs(np.arange(40), row_segments, np.arange(35, 60), weights, term_segments)
        )
    expected = kernel(X[:30], X[35:40]) @ weights[:5], kernel(X[30:40], X[40:]) @ weights[5:]
    np.testing.assert_allclose(sums, np.concatenate(expected), atol=1e-8)


def test_progress_callback_receives_the_gap_and_can_stop_the_solve(device):
    X, signs = make_blobs(700)
    snapshots = []

    def record_snapshot(snapshot):
        snapshots.append(snapshot)
        return snapshot.gap < 1

    solution, _ = run_solver(
        device, RBF, X, make_svc_problems(signs, C=10.0), progress_callback=record_snapshot
    )
    assert (snapshots[0].gap, snapshots[0].finished_count, snapshots[0].problem_count) == (2, 0, 1)
    assert [snapshot.gap < 1 for snapshot in snapshots].index(True) == len(snapshots) - 1
    assert not solution.converged.any()
    assert solution.beta.sum() == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(solution.gradient, RBF(X, X) @ solution.beta - signs, atol=1e-3)


def test_split_and_unsplit_problems_share_a_batch(device, prefer_float32, monkeypatch):
    monkeypatch.setattr(spatial_partition, "LEAF_ROWS", 32)
    X, signs = make_blobs(1100, 2)
    problems = make_svc_problems(signs, [np.arange(1100), np.arange(100)])
    kernel = Kernel("rbf", 4.0)
    solution, counters = run_solver(device, kernel, X, problems, {"max_split_count": 4})
    assert_optimal(kernel, X, problems, solution)
    assert counters.serial_steps < solution.steps[0]


@pytest.mark.parametrize("rank", ["full", "repeated rows", "linear"])
@pytest.mark.parametrize("group_count", [1, 2])
def test_active_set_qp_meets_the_kkt_conditions(rank, group_count):
    X, signs = make_blobs(80)
    X = np.tile(X[:40], (2, 1)) if rank == "repeated rows" else X
    K = (Kernel("linear") if rank == "linear" else Kernel("rbf", 0.02))(X, X)
    problem = make_svc_problems(signs, C=1e4)
    group = np.arange(80) % group_count
    beta = np.zeros(80)
    steps = solve_active_set_qp(K, -signs, beta, problem.lower, problem.upper, group, 1e-6, 10_000)
    assert 0 < steps < 10_000
    gradient = K @ beta - signs
    assert (np.clip(beta, problem.lower, problem.upper) == beta).all()
    for index in range(group_count):
        assert compute_kkt_gap(problem, beta, gradient, group == index) < 1e-6
        assert abs(beta[group == index].sum()) < 1e-8


@pytest.mark.parametrize("is_precomputed", [False, True])
def test_newton_steps_finish_an_ill_conditioned_problem(device, is_precomputed, monkeypatch):
    monkeypatch.setattr(progress, "NEWTON_THRESHOLD", 0)
    X, signs = make_blobs(100)
    X = X * np.array([1, 10, 100, 1000])
    kernel = Kernel("linear")
    if is_precomputed:
        X = kernel(X, X)
        kernel = Kernel("precomputed")
    problems = make_svc_problems(signs, C=100.0)
    solution, _ = run_solver(device, kernel, X, problems)
    assert_optimal(kernel, X, problems, solution)
    assert solution.steps[0] <= 6000


def test_rounds_that_take_no_step_end_the_solve(monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cpu.rounds.CpuRounds.solve_subproblems", lambda self: None)
    monkeypatch.setattr("gpusvm.backends.cpu.rounds.CpuRounds.update_gradient", lambda self: None)
    X, signs = make_blobs(40)
    solution, _ = run_solver("cpu", RBF, X, make_svc_problems(signs))
    assert not solution.converged.any()


def test_similar_violators_are_subsampled(device, prefer_float32):
    X, signs = make_blobs(3000, 1)
    problems = make_svc_problems(signs * np.sign(np.sin(3 * X[:, 0])))
    kernel = Kernel("rbf", 0.3)
    solution, counters = run_solver(device, kernel, X, problems)
    assert_optimal(kernel, X, problems, solution)
    assert counters.rounds < 220  # 280 without subsampling
