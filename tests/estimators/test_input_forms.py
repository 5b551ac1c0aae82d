"""The input format and the block sizes do not change the result."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning

import gpusvm.model
from gpusvm import SVC, SVR
from gpusvm.estimators import base, validation
from gpusvm.kernels.gamma import resolve_gamma
from gpusvm.training import one_vs_one
from tests.estimators.svm_types import (
    REGRESSORS,
    TIGHT_TOL,
    assert_same_outputs,
    compute_outputs,
    each_svm_type,
    make_data,
)


def make_noncanonical_csr(X):
    """Read-only, with 64-bit indices that are unsorted and repeated."""
    n, d = X.shape
    matrix = scipy.sparse.csr_array(X.shape)
    matrix.data = np.tile(X[:, ::-1] / 2, 2).ravel()
    matrix.indices, matrix.indptr = np.tile(np.arange(d)[::-1], 2 * n), np.arange(n + 1) * 2 * d
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


def make_read_only(X):
    return np.broadcast_to(X, X.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "read-only": make_read_only,
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "integers": lambda X: X.astype(np.int64),
    "frame": pd.DataFrame,
    "noncanonical": make_noncanonical_csr,
    "csr_matrix": scipy.sparse.csr_matrix,
} | {name: getattr(scipy.sparse, f"{name}_array") for name in ("csc", "coo", "lil", "dok", "bsr", "dia")}


@pytest.mark.parametrize("form", FORMS)
def test_every_input_form_gives_the_same_model(form):
    X, y, X_new = make_data(SVC)
    X, X_new = np.round(2 * X), np.round(2 * X_new)
    reference_model = SVC(tol=TIGHT_TOL).fit(X, y)
    model_from_form = SVC(tol=TIGHT_TOL).fit(FORMS[form](X), y)
    assert_same_outputs(reference_model, model_from_form, X_new)
    for model in (reference_model, model_from_form):
        assert_allclose(
            compute_outputs(model, FORMS[form](X_new)), compute_outputs(reference_model, X_new), atol=1e-6
        )
    assert model_from_form.support_vectors_.dtype == np.float64


@each_svm_type
def test_sparse_and_dense_input_can_be_mixed(svm_type, device):
    X, y, X_new = make_data(svm_type, 20)
    X[X < 0.3] = 0
    dense = svm_type(tol=1e-8, device=device).fit(X, y)
    sparse = svm_type(tol=1e-8, device=device).fit(scipy.sparse.csr_array(X), y)
    assert scipy.sparse.issparse(sparse.support_vectors_)
    assert scipy.sparse.issparse(sparse.dual_coef_)
    assert_allclose(
        compute_outputs(sparse, X_new), compute_outputs(dense, scipy.sparse.csr_array(X_new)), atol=1e-6
    )


@pytest.mark.parametrize("svm_type", REGRESSORS)
def test_target_columns_are_separate_regressions(svm_type, device):
    X, y, X_new = make_data(svm_type, 16)
    Y = np.c_[y, X[:, 1], np.ones(len(y))]
    weights = np.arange(len(y)) % 3
    model = svm_type(tol=1e-7, device=device).fit(X, Y, weights)
    columns = [svm_type(tol=1e-7, device="cpu").fit(X, column, weights).predict(X_new) for column in Y.T]
    assert_allclose(model.predict(X_new), np.transpose(columns), atol=1e-5)
    assert model.dual_coef_.shape == (3, len(model.support_))
    with pytest.warns(DataConversionWarning):
        assert svm_type().fit(X, Y[:, :1]).predict(X_new).shape == (len(X_new),)


def test_block_sizes_do_not_change_results(monkeypatch):
    X, y, X_new = make_data(SVC, 70, classes=7)
    parameters = {"tol": TIGHT_TOL, "probability": True, "random_state": 0}
    unblocked = SVC(**parameters).fit(X, y)
    expected = unblocked.decision_function(X_new), unblocked.predict_proba(X_new), unblocked.predict(X_new)
    monkeypatch.setattr(
        one_vs_one, "BATCH_VARIABLES", 19
    )  # fewer than a class pair has, more than one of its folds
    monkeypatch.setattr("gpusvm.kernels.gamma.HOST_BLOCK_ENTRIES", 12)
    for module in (base, gpusvm.model.predictor):
        monkeypatch.setattr(module, "MAX_BLOCK_VALUES", 100)
    blocked = SVC(**parameters).fit(X, y)
    assert_allclose(blocked.dual_coef_, unblocked.dual_coef_, atol=1e-6)
    actual = blocked.decision_function(X_new), blocked.predict_proba(X_new), blocked.predict(X_new)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        assert_allclose(actual_values, expected_values, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_values_raise(form, value, message, device):
    X, y, _ = make_data(SVC)
    model = SVC(device="cpu").fit(X, y)
    X[-1, -1] = value
    for call in (lambda: SVC(device=device).fit(form(X), y), lambda: model.predict(form(X))):
        with pytest.raises(ValueError, match=f"X contains {message}"):
            call()
    with pytest.raises(ValueError, match=f"y contains {message}"):
        SVR().fit(X[:, :1], X[:, -1])


def test_checking_float32_rows_makes_no_copy_of_them():
    X = np.random.default_rng(0).random((20000, 200), np.float32)
    tracemalloc.start()
    try:
        gamma = resolve_gamma("scale", validation.check_matrix(X), np.ones(len(X)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 5
    assert gamma == pytest.approx(1 / (200 * X.var(dtype=float)), rel=1e-10)


def test_failed_fit_keeps_the_previous_model():
    X, y, X_new = make_data(SVC)
    model = SVC().fit(X, y)
    expected = model.predict(X_new)

    def raise_interrupt(left, right):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.set_params(kernel=raise_interrupt).fit(X[:, :2], y + 5)
    assert_array_equal(model.predict(X_new), expected)
    assert model.n_features_in_ == 4


def test_refit_resets_data_dependent_attributes():
    X, y, _ = make_data(SVC)
    model = SVC().fit(pd.DataFrame(X, columns=list("abcd")), y)
    assert model.support_vectors_.shape[1] == 4
    model.fit(X[:, :2], y)
    assert_array_equal(model.support_vectors_, X[model.support_, :2])
    assert not hasattr(model, "feature_names_in_")


def test_model_does_not_alias_the_training_array():
    X, y, X_new = make_data(SVR)
    model = SVR(epsilon=0).fit(X, y)
    expected = model.predict(X_new)
    X[:] = 0
    assert_array_equal(model.predict(X_new), expected)


@each_svm_type
def test_pickles_hold_only_host_arrays(svm_type, device):
    X, y, X_new = make_data(svm_type, 15)
    model = svm_type(device=device).fit(X, y)
    expected = compute_outputs(model, X_new)
    pickled = pickle.dumps(model)
    assert b"cupy" not in pickled
    assert_array_equal(compute_outputs(pickle.loads(pickled), X_new), expected)


def test_newer_state_version_is_rejected():
    state = SVC().__getstate__() | {"_state_version": 99}
    with pytest.raises(ValueError, match="state version 99"):
        SVC().__setstate__(state)


def test_importing_estimators_does_not_import_optional_packages():
    script = "import sys; from gpusvm import *; print({'cupy', 'cvxpy', 'networkx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
