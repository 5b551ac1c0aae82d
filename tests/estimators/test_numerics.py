"""Degenerate data and extreme parameters."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.kernels import Kernel
from tests.estimators.svm_types import (
    DETECTORS,
    TIGHT_TOL,
    assert_same_outputs,
    compute_outputs,
    each_svm_type,
    make_data,
)


@each_svm_type
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("offset", [1e4, 1e8])
def test_outputs_are_translation_invariant(svm_type, kernel, offset):
    if (svm_type, kernel) == (OneClassSVM, "linear"):
        svm_type = SVDD  # a hyperplane that separates the data from the origin is not translation-invariant
    X, y, X_new = make_data(svm_type)
    original, shifted = (svm_type(kernel=kernel, tol=TIGHT_TOL).fit(X + shift, y) for shift in (0, offset))
    assert_allclose(compute_outputs(shifted, X_new + offset), compute_outputs(original, X_new), atol=1e-5)


@each_svm_type
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_constant_matrix_gives_a_finite_model(svm_type, form):
    X = form(np.full((12, 3), 0.1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = svm_type().fit(X, np.arange(12) % 2)
    assert model.gamma_ == 1
    assert np.isfinite(compute_outputs(model, X)).all()


def test_identical_rows_with_opposite_labels(device):
    X, y = np.tile(make_data(SVC, 6)[0], (2, 1)), np.repeat([0, 1], 6)
    assert_allclose(SVC(device=device).fit(X, y).decision_function(X), 0, atol=1e-3)
    with pytest.warns(ConvergenceWarning, match="small nu leaves no margin"):
        model = NuSVC(device=device).fit(X, y)
    assert model.fit_status_ == 1
    assert np.isfinite(model.decision_function(X)).all()


def test_targets_inside_the_tube_give_the_mid_range(device):
    X, y, X_new = make_data(SVR)
    model = SVR(epsilon=5, device=device).fit(X, y)
    assert model.dual_coef_.shape == (1, 0)
    assert model.support_vectors_.shape == (0, 4)
    assert_allclose(model.predict(X_new), (y.min() + y.max()) / 2)


@pytest.mark.parametrize("svm_type", DETECTORS)
@pytest.mark.parametrize("nu", [1e-6, 0.02, 0.3, 1])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_at_most_nu_of_the_training_rows_are_outliers(svm_type, nu, kernel):
    X = make_data(svm_type, 200)[0]
    model = svm_type(nu=nu, kernel=kernel).fit(X + 3)
    assert np.isfinite(model.offset_).all()
    assert (model.predict(X + 3) < 0).mean() <= nu <= len(model.support_) / len(X)


def test_svdd_matches_one_class_svm_with_rbf_kernel(device):
    X, _, X_new = make_data(SVDD)
    svdd, one_class = (svm_type(nu=0.25, tol=1e-8, device=device).fit(X) for svm_type in (SVDD, OneClassSVM))
    assert_allclose(
        svdd.decision_function(X_new), 2 * one_class.decision_function(X_new) / (0.25 * len(X)), atol=1e-6
    )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_hard_ball_of_a_right_triangle(form):
    X = form(np.array([[1.0, 1], [7, 1], [1, 9], [3, 3]]))
    svdd = SVDD(kernel="linear", nu=0, tol=TIGHT_TOL).fit(X)
    assert svdd.radius_ == pytest.approx(5)
    assert_allclose(svdd.coef_ @ np.eye(2), [[4, 5]])
    assert_allclose(svdd.score_samples([[4, 5], [4, 11]]), [0, -36], atol=1e-7)
    assert_allclose(2 * (svdd.coef_ @ [4, 11] + svdd.intercept_) - 137, svdd.decision_function([[4, 11]]))
    assert_array_equal(svdd.predict(X), 1)


def test_a_hard_margin_is_the_limit_of_large_c():
    X, y, X_new = make_data(SVC, 60)
    hard = SVC(C=np.inf, tol=TIGHT_TOL).fit(X, y)
    assert_same_outputs(hard, SVC(C=1e7, tol=TIGHT_TOL).fit(X, y), X_new)
    assert_array_equal(hard.predict(X), y)


def test_the_margin_of_two_points(device):
    model = SVC(C=np.inf, kernel="linear", device=device).fit([[0, 0], [3, 4]], [0, 1])
    assert_allclose(model.margin_, [2.5])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_hard_margin_names_the_classes_that_it_cannot_separate(kernel, device):
    X, y = [[0, 0], [1, 1], [0, 1], [1, 0], [1, 1], [5, 5]], list("aabbbc")
    with pytest.raises(ValueError, match="cannot separate classes 'a' and 'b'"):
        SVC(C=np.inf, kernel=kernel, device=device).fit(X, y)


def test_hard_margin_rejects_overlapping_classes():
    X, y, _ = make_data(SVC, 500, classes=2)
    with pytest.raises(ValueError, match="cannot separate"):
        SVC(C=np.inf, kernel="linear").fit(X, y)


def test_infinite_c_keeps_all_targets_in_the_tube_or_raises():
    X, y, _ = make_data(SVR)
    assert abs(SVR(C=np.inf).fit(X, y).predict(X) - y).max() <= 0.101
    with pytest.raises(ValueError, match="every target within epsilon"):
        SVR(C=np.inf).fit([[0], [0], [1]], [0, 1, 2])
    with pytest.raises(ValueError, match="'C' parameter"):
        NuSVR(C=np.inf).fit(X, y)


def test_diagonal_overflow_raises():
    with pytest.raises(ValueError, match="overflow"):
        Kernel("poly", degree=200).compute_diagonal(np.full((2, 3), 10.0))


@each_svm_type
def test_overflow_raises(svm_type):
    X, y, _ = make_data(svm_type)
    with pytest.raises(ValueError, match="overflow"):
        svm_type(kernel="poly", degree=200, gamma=1).fit(X + 10, y)
    with pytest.raises(ValueError, match="overflow"):
        svm_type().fit(X * 1e200, y)


@each_svm_type
def test_max_iter_gives_a_usable_model_and_a_warning(svm_type):
    X, y, X_new = make_data(svm_type)
    with pytest.warns(ConvergenceWarning, match=r"max_iter=2.*KKT gap is"):
        model = svm_type(max_iter=2).fit(X, y)
    assert (model.fit_status_, model.report_.converged) == (1, False)
    assert np.all(model.n_iter_ == 2)
    assert np.isfinite(compute_outputs(model, X_new)).all()
