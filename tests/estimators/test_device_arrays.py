"""Data that is already on a GPU."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC, SVDD
from gpusvm.backends.discovery import find_gpus
from tests.estimators.svm_types import compute_outputs, each_svm_type, make_data

METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba", "score_samples")


@pytest.fixture
def cupy(cuda):
    import cupy

    return cupy


class ForeignTensor:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@each_svm_type
def test_device_arrays_in_and_out(svm_type, cupy):
    X, y, X_new = make_data(svm_type, 15)
    weights = 1 + np.arange(15) % 2 / 4
    parameters = {"tol": 1e-6} | ({"probability": True, "random_state": 0} if svm_type is SVC else {})
    expected = svm_type(**parameters, device="cpu").fit(X, y, weights)
    model = svm_type(**parameters).fit(*map(cupy.asarray, (X, y, weights)))
    assert model.report_.device.startswith("cuda")
    assert model.gamma_ == pytest.approx(expected.gamma_)
    assert type(model.support_vectors_) is type(model.dual_coef_) is np.ndarray
    for method in filter(lambda name: hasattr(model, name), METHODS):
        result = getattr(model, method)(cupy.asarray(X_new))
        assert isinstance(result, cupy.ndarray)
        assert_allclose(result.get(), getattr(expected, method)(X_new), atol=1e-4, strict=True)
    if hasattr(model, "score"):
        assert model.score(cupy.asarray(X), cupy.asarray(y)) == pytest.approx(expected.score(X, y), abs=1e-4)


@pytest.mark.parametrize("form", ["dlpack", "fortran", "float16", "int32"])
def test_other_device_forms(form, cupy):
    X, y, _ = make_data(SVC, 15)
    X = np.round(2 * X)
    rows = {
        "dlpack": lambda: ForeignTensor(cupy.asarray(X)),
        "fortran": lambda: cupy.asarray(X.T.copy()).T,
    }.get(form, lambda: cupy.asarray(X.astype(form)))()
    values = SVC(tol=1e-6).fit(rows, y).decision_function(rows)
    assert_allclose(values.get(), SVC(tol=1e-6, device="cpu").fit(X, y).decision_function(X), atol=1e-4)


def test_device_sparse_matrix_matches_dense(cupy):
    import cupyx.scipy.sparse

    X, y, _ = make_data(SVC, 15)
    rows = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(X))
    assert_array_equal(SVC().fit(rows, y).predict(rows), SVC().fit(X, y).predict(X))


def test_device_rows_are_not_copied_to_host(emulated):
    import cupy

    y = np.arange(4000) % 2
    noise = np.random.default_rng(0).normal(size=(4000, 64)).astype(np.float32)
    X = noise + 2 * y[:, None].astype(np.float32)
    rows = cupy.asarray(X)
    emulated.reset_counters()
    assert_array_equal(SVC(kernel="linear").fit(rows, y).predict(rows).get(), y)
    assert emulated.counters.bytes_to_host < X.nbytes / 2


def test_string_labels_are_returned_on_the_host(cupy):
    X, y, _ = make_data(SVC, 12)
    names = np.array(["b", "a", "c"])[y]
    assert_array_equal(SVC(C=100).fit(cupy.asarray(X), names).predict(cupy.asarray(X)), names, strict=True)


def test_kernel_matrices_and_functions_on_the_device(cupy):
    X, y, X_new = make_data(SVC, 15)
    expected = compute_outputs(SVC(gamma="auto", tol=1e-6, device="cpu").fit(X, y), X_new)
    precomputed = SVC(kernel="precomputed", tol=1e-6).fit(cupy.asarray(rbf_kernel(X)), y)
    assert_allclose(
        compute_outputs(precomputed, cupy.asarray(rbf_kernel(X_new, X))).get(), expected, atol=1e-4
    )

    expected = SVDD(kernel="linear", tol=1e-6, device="cpu").fit(X).decision_function(X_new)
    for kernel in ("linear", compute_inner_products):
        svdd = SVDD(kernel=kernel, tol=1e-6).fit(cupy.asarray(X))
        pickled = pickle.dumps(svdd)
        assert b"cupy" not in pickled
        for model in (svdd, pickle.loads(pickled)):
            assert_allclose(model.decision_function(cupy.asarray(X_new)).get(), expected, atol=1e-4)
            assert_allclose(model.decision_function(X_new), expected, atol=1e-4)


def compute_inner_products(left, right):
    return left @ right.T


def test_invalid_device_arrays_raise(cupy):
    X, y, _ = make_data(SVC, 12)
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match="has 3 features, but SVC is expecting 4"):
        model.predict(cupy.asarray(X[:, :3]))
    with pytest.raises(ValueError, match="2D array"):
        model.predict(cupy.asarray(X[0]))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(cupy.asarray(X * np.nan), y)


def test_a_model_trained_on_a_gpu_predicts_without_one(cuda, monkeypatch):
    X, y, X_new = make_data(SVC, 12)
    model = SVC(device=cuda).fit(X, y)
    expected = model.predict(X_new)
    pickled = pickle.dumps(model)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert find_gpus().usable == []
    assert_array_equal(pickle.loads(pickled).predict(X_new), expected)
