"""Kernel ridge regression matches the closed-form solution with every solver strategy."""

import pickle
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse
import sklearn.kernel_ridge
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpusvm import KernelRidge, certify
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.kernels import Spectrum
from gpusvm.solver.ridge import solver as ridge_solver

SklearnKernelRidge = sklearn.kernel_ridge.KernelRidge
KERNELS = ["linear", "poly", "rbf", "laplacian", "cosine", "sigmoid"]
CACHE_SIZE_BELOW_GRAM = 0.02  # MB, for 40 rows

pytestmark = pytest.mark.filterwarnings("error")


def make_regression(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    y = np.c_[np.sin(X[:, 0]) + X[:, 1], 100 * X[:, 2] ** 2] + 0.1 * rng.normal(size=(n, 2))
    return X, y, rng.uniform(0.2, 3, size=n)


def assert_close(actual, expected, tolerance):
    """Compare with `tolerance` relative to the largest absolute value of each column of `expected`."""
    scales = abs(expected).max(axis=0)
    assert actual.shape == expected.shape
    assert_allclose(actual / scales, expected / scales, rtol=0, atol=tolerance)


def assert_matches_sklearn(parameters, X, y, weights=None, tolerance=1e-8, **solver_parameters):
    model = KernelRidge(**parameters, **solver_parameters).fit(X, y, weights)
    expected = SklearnKernelRidge(**parameters).fit(X.astype(float), y, weights)
    assert model.report_.converged
    assert_close(model.dual_coef_, expected.dual_coef_, tolerance)
    assert_close(model.predict(X[:9]), expected.predict(X[:9].astype(float)), tolerance)
    return model


@pytest.fixture
def factor_dtypes(monkeypatch):
    """The dtype of each attempted Cholesky factorisation of the full matrix."""
    dtypes = []
    cholesky = ridge_solver.Cholesky

    def record_cholesky(*arguments):
        dtypes.append(arguments[2])
        return cholesky(*arguments)

    monkeypatch.setattr(ridge_solver, "Cholesky", record_cholesky)
    return dtypes


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [KernelRidge(), KernelRidge(kernel="rbf", gamma="scale"), KernelRidge(kernel="precomputed")]
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # without which one check is skipped
    check(estimator)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("cache_size", [None, CACHE_SIZE_BELOW_GRAM], ids=["stored", "fused"])
def test_every_kernel_gives_the_closed_form(device, kernel, cache_size):
    X, y, weights = make_regression(40)
    parameters = {"kernel": kernel, "alpha": np.array([4.0, 9.0])}
    assert_matches_sklearn(parameters, X, y, weights, device=device, cache_size=cache_size, tol=1e-11)


@pytest.mark.parametrize("cache_size", [None, CACHE_SIZE_BELOW_GRAM], ids=["stored", "streamed"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precomputed_matrix_is_used_without_modification(device, cache_size, dtype, monkeypatch):
    monkeypatch.setattr("gpusvm.operators.precomputed.STREAMED_ENTRIES", 600)
    X, y, weights = make_regression(40)
    gram = rbf_kernel(X).astype(dtype)
    gram.flags.writeable = False
    weights[:3] = 0
    assert_matches_sklearn(
        {"kernel": "precomputed"}, gram, y, weights, device=device, cache_size=cache_size, tol=1e-11
    )


@given(
    seed=st.integers(0, 1000),
    kernel=st.sampled_from(KERNELS[:-1]),
    alpha=st.sampled_from([1e-2, 1.0, 1e3]),
    sparse=st.booleans(),
    cache_size=st.sampled_from([None, 0.15]),
)
def test_integer_weights_are_repeated_rows(seed, kernel, alpha, sparse, cache_size):
    X, y, _ = make_regression(120, seed)
    counts = np.random.default_rng(seed).integers(0, 4, size=120)
    create_model = partial(KernelRidge, alpha, kernel=kernel, gamma="scale", tol=1e-8)
    weighted = create_model(cache_size=cache_size).fit(scipy.sparse.csr_array(X) if sparse else X, y, counts)
    repeated = create_model().fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0))
    assert not weighted.dual_coef_[counts == 0].any()
    assert_close(weighted.predict(X), repeated.predict(X), 1e-5)


def test_a_float32_factor_is_refined_to_float64_accuracy(device, factor_dtypes, monkeypatch):
    monkeypatch.setattr(ridge_solver, "MAX_DIRECT_ROWS", 10)
    X, y, weights = make_regression(40)
    assert_matches_sklearn({"kernel": "rbf"}, X.astype(np.float32), y, weights, 1e-11, device=device)
    assert factor_dtypes == [np.float32]


def test_alpha_below_float32_rounding_uses_a_float64_factor(factor_dtypes):
    X, y, _ = make_regression(600)
    assert_matches_sklearn({"kernel": "rbf", "alpha": 1e-7}, X, y, tolerance=1e-5)
    assert factor_dtypes == [np.float64]


@pytest.mark.parametrize(
    ("gamma", "alpha", "expected"), [(0.1, 1.0, []), (1.0, 0.05, [np.float32]), (0.1, 1e-3, [np.float32])]
)
@pytest.mark.parametrize("max_recomputed_width", [32, 0], ids=["fused", "stored"])
def test_a_large_matrix_is_factored_only_if_iterating_is_slow(
    factor_dtypes, monkeypatch, max_recomputed_width, gamma, alpha, expected
):
    monkeypatch.setattr(ridge_solver, "MAX_RECOMPUTED_WIDTH", max_recomputed_width)
    monkeypatch.setattr(ridge_solver, "RANK_PER_ROOT", 1)  # too few landmarks for the narrower kernel
    monkeypatch.setattr(CpuBackend, "traits", replace(CpuBackend().traits, cholesky_rows_per_product=12))
    X, y, _ = make_regression(600)
    assert_matches_sklearn({"kernel": "rbf", "gamma": gamma, "alpha": alpha}, X, y, tolerance=1e-4)
    assert factor_dtypes == expected


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_narrow_linear_problem_needs_no_kernel_values(device, form, monkeypatch):
    monkeypatch.setattr(ridge_solver, "MAX_DIRECT_ROWS", 10)
    X, y, weights = make_regression(40)
    assert assert_matches_sklearn({}, form(X), y, weights, device=device).report_.kernel_entries == 0


def test_a_linear_model_far_from_the_origin_is_the_primal_solution():
    X, y, _ = make_regression(1000)
    X = X + 1000
    alpha = 0.01
    expected = X @ np.linalg.solve(X.T @ X + alpha * np.eye(3), X.T @ y)
    assert_close(KernelRidge(alpha, tol=1e-4).fit(X, y).predict(X), expected, 1e-4)


def test_memory_stays_within_cache_size():
    X, y, _ = make_regression(3000)
    model = KernelRidge(0.1, kernel="rbf", cache_size=8, device="cpu").fit(X[:800], y[:800])  # compiles
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2**20  # the matrix is 69 MB
    assert certify(model, X, y).kkt_gap <= 1e-6 * abs(y).max()
    assert model.n_iter_ < 60  # without a preconditioner it takes hundreds


def test_stopping_early_warns_and_reports_the_true_gaps():
    X, y, weights = make_regression(300)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = KernelRidge(kernel="rbf", max_iter=2, cache_size=0.2).fit(X, y, weights)
    certificate = certify(model, X, y, weights)
    assert not model.report_.converged
    assert model.report_.kkt_gap == pytest.approx(certificate.kkt_gap)
    assert model.report_.duality_gap == pytest.approx(certificate.duality_gap)


@pytest.mark.parametrize("cache_size", [None, 0.2])
def test_a_tolerance_beyond_float64_ends_with_a_warning(cache_size):
    X, y, _ = make_regression(200)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model = KernelRidge(kernel="rbf", tol=1e-30, cache_size=cache_size).fit(X, y)
    assert model.report_.kkt_gap < 1e-9


def test_an_indefinite_kernel_is_solved_exactly(device):
    X, y, weights = make_regression(40)
    model = KernelRidge(0.01, kernel="sigmoid", gamma=1.0, device=device).fit(X, y, weights)
    matrix = np.tanh(X @ X.T + 1) + np.diag(0.01 / weights)
    assert np.linalg.eigvalsh(matrix)[0] < 0
    assert_close(model.dual_coef_, np.linalg.solve(matrix, y), 1e-8)


@pytest.mark.parametrize("n", [40, 700])
def test_zero_alpha_on_a_singular_matrix_gives_least_squares(n):
    X, y, weights = make_regression(n)
    with pytest.warns(ConvergenceWarning, match="least-squares"):
        model = KernelRidge(0).fit(X, y, weights)
    roots = np.sqrt(weights)[:, None]
    assert_close(model.predict(X), X @ np.linalg.lstsq(roots * X, roots * y)[0], 1e-8)


def test_zero_alpha_on_a_definite_matrix_interpolates():
    X, y, _ = make_regression(40)
    assert_close(KernelRidge(0, kernel="laplacian").fit(X, y).predict(X), y, 1e-10)


def test_all_zero_target_column_has_zero_coefficients():
    X, y, _ = make_regression(40)
    y[:, 1] = 0
    model = KernelRidge(kernel="rbf", cache_size=CACHE_SIZE_BELOW_GRAM).fit(X, y)
    assert model.report_.converged
    assert not model.dual_coef_[:, 1].any()


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "polynomial", "degree": 2},
        {"kernel": "poly", "degree": 1.5},
        {"kernel": "chi2", "gamma": 0.5},
        {"kernel": lambda x, z: x @ z},
        {"kernel": lambda x, z, shift: np.minimum(x, z).sum() + shift, "kernel_params": {"shift": 2}},
    ],
)
def test_the_other_kernels_of_scikit_learn_work(parameters):
    X, y, _ = make_regression(20)
    assert_matches_sklearn(parameters, abs(X), y[:, 0])


def test_a_callable_may_take_whole_blocks():
    X, y, _ = make_regression(40)
    model = KernelRidge(kernel=rbf_kernel, kernel_params={"gamma": 0.3}).fit(X, y)
    assert_close(
        model.predict(X[:7]), SklearnKernelRidge(kernel="rbf", gamma=0.3).fit(X, y).predict(X[:7]), 1e-10
    )
    assert certify(model, X, y).kkt_gap < 1e-10


def test_strings_are_regressed_through_a_feature_map():
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list("abc"), 12)) for _ in range(80)]
    y = np.array([text.count("ab") for text in strings])
    model = pickle.loads(pickle.dumps(KernelRidge(1e-4, kernel=Spectrum(2)).fit(strings[:60], y[:60])))
    assert_allclose(model.predict(strings[60:]), y[60:], atol=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
@pytest.mark.parametrize("cache_size", [None, 0.01])
def test_device_input_gives_device_output(cuda, kernel, cache_size):
    import cupy

    X, y, weights = make_regression(30)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    weights[0] = 0
    model = KernelRidge(kernel=kernel, cache_size=cache_size).fit(*map(cupy.asarray, (X, y, weights)))
    assert model.report_.device.startswith(cuda)
    expected = SklearnKernelRidge(kernel=kernel).fit(X, y, weights).predict(X)
    assert_close(model.predict(cupy.asarray(X)).get(), expected, 1e-5)
    assert_close(pickle.loads(pickle.dumps(model)).set_params(device="cpu").predict(X), expected, 1e-5)


def test_model_predicts_when_its_gpu_is_unavailable():
    X, y, _ = make_regression(20)
    model = KernelRidge(kernel="rbf").fit(X, y)
    expected = model.predict(X)
    assert_allclose(pickle.loads(pickle.dumps(model.set_params(device="cuda:99"))).predict(X), expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alpha": [1, 2, 3]}, "one value for each of 2 targets"),
        ({"alpha": [1, -2]}, "non-negative"),
        ({"kernel": "gaussian"}, "'kernel' parameter"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": "poly", "degree": 900}, "overflow"),
        ({"kernel": lambda x, z: x[0]}, "not symmetric"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_invalid_input_raises_and_keeps_the_previous_fit(parameters, message):
    X, y, _ = make_regression(20)
    model = KernelRidge().fit(X, y)
    expected = model.dual_coef_.copy()
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(X, y)
    assert_array_equal(model.dual_coef_, expected)


@pytest.mark.parametrize("scale", [3e5, 1e10])
def test_one_large_feature_does_not_give_zero_coefficients(scale, device):
    rng = np.random.default_rng(3)
    X = np.c_[rng.random(700), rng.normal(size=(700, 40)) * np.geomspace(0.02, 1, 40)]
    y = 10 * X[:, 0] + X[:, 1:] @ rng.normal(size=40) + rng.normal(size=700)
    # At the larger scale, float64 dual coefficients can represent only the large feature.
    columns = X if scale < 1e8 else X[:, :1]
    expected = KernelRidge().fit(columns, y).score(columns, y)
    X[:, 0] *= scale
    with pytest.warns(ConvergenceWarning, match="float64 precision"):
        assert KernelRidge(device=device).fit(X, y).score(X, y) > expected - 0.01


@pytest.mark.parametrize("container", ["list", "tuple", "polars"])
def test_pair_kernel_receives_numpy_rows(container):
    X, y, _ = make_regression(6)
    converters = {
        "list": X.tolist,
        "tuple": lambda: [tuple(row) for row in X],
        "polars": lambda: pytest.importorskip("polars").DataFrame(X, orient="row"),
    }
    samples = converters[container]()
    model = KernelRidge(kernel=lambda a, b: np.exp(-abs(a - b).sum())).fit(samples, y)
    assert_allclose(model.predict(samples), KernelRidge(kernel="laplacian", gamma=1).fit(X, y).predict(X))


@pytest.mark.parametrize("first_weight", [0, 1])
@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_predict_uses_the_current_dual_coef(kernel, first_weight):
    X = np.random.default_rng(0).normal(size=(8, 3))
    K = X @ X.T
    samples = X if kernel == "linear" else K
    model = KernelRidge(kernel=kernel).fit(samples, X[:, 0], np.r_[first_weight, np.ones(7)])
    model.dual_coef_[0] = 5
    assert_allclose(model.predict(samples), K @ model.dual_coef_)
    model.dual_coef_ = X
    assert_allclose(model.predict(samples), K @ X)
    model.dual_coef_ = X[1:]
    with pytest.raises(ValueError, match="dual_coef_ must have 8 rows"):
        model.predict(samples)


def test_fit_stopped_after_one_step_is_better_than_zero(device):
    X = np.random.default_rng(1).normal(size=(600, 3))
    y = X[:, 0] + 0.5 * np.random.default_rng(2).normal(size=600)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = KernelRidge(0.01, kernel="rbf", max_iter=1, cache_size=0.3, device=device).fit(X, y)
    assert np.linalg.norm(model.predict(X) - y) < np.linalg.norm(y)
