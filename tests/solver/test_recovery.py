"""Fits whose plain solution is useless: tiny decision values, no margin, an early stop or rounding error."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from bench.random_problems import generate_problem
from gpusvm import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM, certify
from gpusvm.formulations.recovery import find_best_thresholds
from gpusvm.formulations.training_sets import TrainingSets


def make_linear_data(row_count, noise=0.5):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count, 3))
    return X, X[:, 0] + noise * rng.normal(size=row_count)


def assert_report_matches_certificate(model, X, y):
    certificate = certify(model, X, y)
    assert model.report_.kkt_gap == pytest.approx(certificate.kkt_gap, rel=1e-4)
    assert model.report_.duality_gap == pytest.approx(certificate.duality_gap, rel=1e-4)


@pytest.mark.parametrize("model", [SVR(epsilon=0), NuSVR()], ids=["SVR", "NuSVR"])
def test_tolerance_follows_the_range_of_each_output(model, device):
    X = np.linspace(-2, 2, 30)[:, None]
    y = np.c_[5 + 1e-5 * np.cos(2 * X), 1e-8 * X**2]
    model.set_params(device=device).fit(X, y)
    assert model.report_.converged
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("svm_type", [OneClassSVM, SVDD])
@pytest.mark.parametrize("gamma", [1e-6, 1e-9])
def test_small_gamma_gives_the_enclosing_ball(svm_type, gamma, device):
    X, _ = make_linear_data(80)
    model = svm_type(nu=0.2, gamma=gamma, device=device).fit(X)
    expected = SVDD(nu=0.2, kernel="linear", tol=1e-8).fit(X).predict(1.3 * X)
    assert model.report_.converged
    assert (model.predict(1.3 * X) == expected).mean() > 0.97


@pytest.mark.parametrize("svm_type", [OneClassSVM, SVDD])
def test_small_gamma_predicts_float32_rows_as_float64(svm_type):
    X = make_linear_data(200)[0].astype(np.float32)
    model = svm_type(nu=0.1, gamma=1e-8).fit(X)
    assert 0.05 < (model.predict(np.tile(X, (300, 1))) < 0).mean() <= 0.1


def test_nu_svc_without_margin_uses_a_larger_nu(device):
    X, y = make_linear_data(120)
    with pytest.warns(ConvergenceWarning, match="a larger one is used"):
        model = NuSVC(nu=0.05, kernel="linear", device=device).fit(X, y > 0)
    assert model.score(X, y > 0) >= SVC(kernel="linear").fit(X, y > 0).score(X, y > 0) - 0.02
    assert_report_matches_certificate(model, X, y > 0)


def test_negative_margin_of_an_indefinite_kernel_is_reversed(device):
    X, y = load_breast_cancer(return_X_y=True)
    X, y = X[::5], y[::5]
    with pytest.warns(ConvergenceWarning):
        model = NuSVC(nu=0.3, kernel="sigmoid", device=device).fit(X, y)
    assert model.score(X, y) >= sklearn.svm.NuSVC(nu=0.3, kernel="sigmoid").fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("max_iter", [1, 10, 100])
@pytest.mark.parametrize("svm_type", [SVC, NuSVC, SVR, NuSVR])
def test_stopped_fit_is_no_worse_than_a_constant(svm_type, max_iter):
    X, y = make_linear_data(300, noise=2)
    is_classifier = svm_type in (SVC, NuSVC)
    X, y = 30 * X, y > 0.8 if is_classifier else y
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = svm_type(kernel="linear", max_iter=max_iter).fit(X, y)
    assert model.score(X, y) >= (1 - y.mean() if is_classifier else 0) - 1e-9
    if abs(model.dual_coef_).max() < 1e6:  # with a vanishing margin, both gaps are rounding error
        assert_report_matches_certificate(model, X, y)


@pytest.mark.parametrize("svm_type", [SVC, SVR, NuSVR])
def test_unresolvable_polynomial_kernel_uses_a_smaller_c(svm_type):
    X, y = make_linear_data(24, noise=0.8)
    X, y = 1e5 * X[:, :1], y > 0 if svm_type is SVC else y
    parameters = {"kernel": "poly", "gamma": 1.0}
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model = svm_type(**parameters).fit(X, y)
    assert model.report_.steps < 1e6
    assert model.score(X, y) >= svm_type(C=100, **parameters).fit(X / 1e5, y).score(X / 1e5, y) - 0.05


def test_linear_kernel_on_unscaled_features_converges_in_few_steps():
    rng = np.random.default_rng(2)
    X = rng.lognormal(size=(1500, 6))
    y = np.log(X).sum(axis=1) + rng.normal(size=1500)
    model = NuSVR(kernel="linear", max_iter=300_000, device="cpu").fit(X * np.geomspace(1, 3e3, 6), y)
    assert model.report_.converged


def test_best_thresholds_respect_ties_weights_and_constant_predictions():
    values = np.array([3.0, 1, 1, 0, 0, 1, 0, 1])
    weights = np.array([1.0, 1, 2, 1, 2, 1, 1, 2])
    signs = np.array([1.0, 1, -1, -1, 1, -1, 1, -1])
    sets = TrainingSets(np.array([0, 4, 6, 8]), np.arange(8), weights, signs)
    assert_allclose(find_best_thresholds(sets, values), [2, -1, 2])


def test_refinement_stops_at_the_rounding_error_of_cancelling_terms():
    """On centred rows the optimal w is 0, so the gradient says nothing about its rounding error."""
    problem = generate_problem(8, 6000)
    assert isinstance(problem.model, OneClassSVM) and problem.model.kernel == "linear"
    model = problem.model.set_params(max_iter=200).fit(problem.X)
    assert model.fit_status_ == 0
    assert model.n_iter_ < 50
