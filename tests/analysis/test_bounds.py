"""The error bounds have their textbook values, and do bound the leave-one-out error."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_score

from gpusvm import SVC, SVR, NuSVC, error_bounds

# The margin is 1, and the smallest circle has the two far points as its diameter.
X = np.array([[-1.0, 0], [1, 0], [-3, -4], [3, 4], [2, 1]])
Y = X[:, 0] > 0


@pytest.mark.parametrize("rows", [X, X + 1e6, scipy.sparse.csr_array(X)], ids=["plain", "offset", "sparse"])
@pytest.mark.parametrize("scale", [1e-3, 1.0])
def test_a_planar_example_has_the_known_bounds(rows, scale):
    model = SVC(C=np.inf, kernel="linear", tol=1e-6).fit(rows * scale, Y)
    bounds = error_bounds(model, rows * scale, Y)
    assert bounds.leave_one_out == 2 / 5
    assert bounds.margin == pytest.approx(scale, rel=1e-5)
    assert bounds.diameter == pytest.approx(10 * scale, rel=1e-5)
    assert bounds.radius_margin == pytest.approx(100 / 5, rel=1e-5)


def test_rows_of_weight_zero_do_not_count(device):
    rows, y = np.r_[X, [[90, 0]]], np.r_[Y, False]
    weights = [1, 2, 3, 1, 1, 0]
    model = SVC(C=np.inf, kernel="linear", tol=1e-6).fit(rows, y, weights)
    assert error_bounds(model, rows, y, weights, device=device).radius_margin == pytest.approx(20, rel=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [1.0, np.inf])
def test_the_leave_one_out_error_is_within_the_bounds(n_classes, C):
    rows, y = make_blobs(45, centers=n_classes, cluster_std=1.2, random_state=0)
    model = SVC(C=C, gamma=0.5, tol=1e-6).fit(rows, y)
    error = 1 - cross_val_score(model, rows, y, cv=LeaveOneOut()).mean()
    bounds = error_bounds(model, rows, y)
    assert 0 < error <= bounds.leave_one_out < 1
    if np.isfinite(C):
        assert bounds.radius_margin is None
    else:
        assert error <= bounds.radius_margin
        assert bounds.margin == pytest.approx((model.margin_**-2).sum() ** -0.5)


def test_every_form_of_one_kernel_gives_the_same_bounds():
    gram = rbf_kernel(X)
    expected = error_bounds(SVC(C=np.inf, gamma=0.5, tol=1e-6).fit(X, Y), X, Y).radius_margin
    for estimator_type, kernel, rows in (
        (SVC, "precomputed", gram),
        (SVC, rbf_kernel, X),
        (sklearn.svm.SVC, "rbf", X),
    ):
        model = estimator_type(C=np.inf, kernel=kernel, gamma=0.5, tol=1e-6).fit(rows, Y)
        assert error_bounds(model, rows, Y).radius_margin == pytest.approx(expected, rel=1e-4)


def test_only_classifiers_have_bounds():
    assert error_bounds(NuSVC().fit(X, Y), X, Y).leave_one_out >= 0.5
    with pytest.raises(TypeError, match="takes a classifier"):
        error_bounds(SVR().fit(X, Y), X, Y)
