"""The same parameters, attributes, signs and layouts as scikit-learn's, and conversion both ways."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import DataConversionWarning, NotFittedError

from gpusvm import SVC, SVDD, SVR, NuSVR, OneClassSVM, from_sklearn
from gpusvm.kernels import Spectrum
from gpusvm.utils.arrays import to_dense
from tests.estimators.svm_types import (
    TIGHT_TOL,
    assert_same_outputs,
    each_classifier,
    each_sklearn_svm_type,
    make_data,
)


def get_sklearn_class(svm_type):
    return getattr(sklearn.svm, svm_type.__name__)


@each_sklearn_svm_type
def test_parameters_and_defaults(svm_type):
    actual = svm_type().get_params()
    expected = get_sklearn_class(svm_type)().get_params()
    assert actual.keys() - expected.keys() == {"device", "max_time", "warm_start"}
    assert {name for name in expected if actual[name] != expected[name]} <= {"cache_size", "probability"}


@each_sklearn_svm_type
@pytest.mark.parametrize("classes", [2, 3])
def test_fitted_attributes(svm_type, classes, device):
    X, y, X_new = make_data(svm_type, classes=classes)
    actual = svm_type(tol=1e-7, device=device).fit(X, y)
    expected = get_sklearn_class(svm_type)(tol=1e-7).fit(X, y)
    for name in ("support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4, strict=True, err_msg=name)
    assert (actual.shape_fit_, actual.fit_status_, actual.n_features_in_) == (X.shape, 0, X.shape[1])
    assert np.shape(actual.n_iter_) == np.shape(expected.n_iter_)
    assert actual.report_.converged
    assert actual.report_.device.startswith(device)
    assert_same_outputs(actual, expected, X_new, atol=1e-4)
    assert_allclose(actual.predict(X_new), expected.predict(X_new), atol=1e-4, strict=True)


@each_sklearn_svm_type
@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid"])
def test_other_kernels(svm_type, kernel):
    X, y, X_new = make_data(svm_type, 60)
    parameters = {"kernel": kernel, "gamma": 0.02, "coef0": 0.1, "degree": 2, "tol": TIGHT_TOL}
    if hasattr(svm_type, "nu"):
        parameters["nu"] = 0.77  # if nu * n_samples is an integer, the intercept is not unique
    actual = svm_type(**parameters).fit(X + 2, y)
    expected = get_sklearn_class(svm_type)(**parameters).fit(X + 2, y)
    assert_same_outputs(actual, expected, X_new + 2, atol=1e-3)
    if kernel == "linear":
        assert_allclose(actual.coef_, expected.coef_, atol=1e-3, strict=True)


@pytest.mark.parametrize("break_ties", [False, True])
def test_ten_classes(break_ties):
    X, y = load_digits(return_X_y=True)
    parameters = {"tol": 1e-7, "break_ties": break_ties}
    actual = SVC(**parameters).fit(X[:300], y[:300])
    expected = sklearn.svm.SVC(**parameters).fit(X[:300], y[:300])
    assert_array_equal(actual.predict(X[300:]), expected.predict(X[300:]))
    assert_allclose(actual.decision_function(X[300:400]), expected.decision_function(X[300:400]), atol=1e-5)


@each_sklearn_svm_type
@pytest.mark.parametrize("form", ["dense", "float32", "sparse", "precomputed", "callable"])
@pytest.mark.parametrize("classes", [2, 4])
def test_conversion_both_ways(svm_type, form, classes):
    X, y, X_new = make_data(svm_type, classes=classes)
    kernel = {"precomputed": "precomputed", "callable": lambda a, b: (a @ b.T + 1) ** 2}.get(form, "rbf")
    if form == "precomputed":
        X, X_new = (X @ X.T + 1) ** 2, (X_new @ X.T + 1) ** 2
    X = {"sparse": scipy.sparse.csr_array(X), "float32": X.astype(np.float32)}.get(form, X)

    model = svm_type(kernel=kernel).fit(X, y)
    exported = model.to_sklearn()
    assert type(exported) is get_sklearn_class(svm_type)
    sklearn_model = get_sklearn_class(svm_type)(kernel=kernel).fit(X, y)
    imported = from_sklearn(sklearn_model)
    assert type(imported) is svm_type
    conversions = [(model, exported), (sklearn_model, imported), (model, from_sklearn(exported))]
    for original, converted in conversions:
        assert_same_outputs(original, converted, X_new, atol=1e-9)
        assert_allclose(original.predict(X_new), converted.predict(X_new), atol=1e-9)
        assert_array_equal(to_dense(original.dual_coef_), to_dense(converted.dual_coef_))
        assert_array_equal(original.n_support_, converted.n_support_)


@each_classifier
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_conversion_keeps_probabilities_and_labels(svm_type, classes):
    X, y, X_new = make_data(svm_type, 80, classes=classes)
    y = np.array(list("dbca"))[y]
    model = svm_type(probability=True, random_state=0).fit(X, y)
    sklearn_model = get_sklearn_class(svm_type)(probability=True, random_state=0).fit(X, y)
    for original, converted in (model, model.to_sklearn()), (sklearn_model, from_sklearn(sklearn_model)):
        # LIBSVM couples the pairs by an iteration that it stops early.
        assert_allclose(original.predict_proba(X_new), converted.predict_proba(X_new), atol=5e-3)
        assert_array_equal(original.predict(X_new), converted.predict(X_new))


def test_conversion_of_a_model_without_support_vectors():
    X, y, X_new = make_data(SVR)
    for rows in (X, scipy.sparse.csr_array(X)):
        sklearn_model = sklearn.svm.SVR(epsilon=10).fit(rows, y)
        assert_allclose(from_sklearn(sklearn_model).predict(X_new), sklearn_model.intercept_[0])
        assert_allclose(SVR(epsilon=10).fit(rows, y).to_sklearn().predict(X_new), sklearn_model.intercept_[0])


def test_unsupported_conversions_raise():
    X, y, _ = make_data(SVC)
    with pytest.raises(TypeError, match="no SVDD"):
        SVDD().fit(X).to_sklearn()
    with pytest.raises(ValueError, match="no kernel 'laplacian'"):
        SVC(kernel="laplacian").fit(X, y).to_sklearn()
    with pytest.raises(ValueError, match="no kernel Spectrum"):
        SVC(kernel=Spectrum(1)).fit(["ab", "cd"], [0, 1]).to_sklearn()
    with pytest.raises(ValueError, match="one output"):
        SVR().fit(X, X).to_sklearn()
    with pytest.raises(NotFittedError):
        SVC().to_sklearn()
    with pytest.raises(TypeError, match="got LinearSVC"):
        from_sklearn(sklearn.svm.LinearSVC().fit(X, y))


@pytest.mark.parametrize("sparse_type", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
@pytest.mark.parametrize("svm_type", [SVC, SVR, OneClassSVM])
def test_sparse_coef_has_the_type_of_the_input(svm_type, sparse_type):
    X = sparse_type(np.eye(9) + np.eye(9, k=1))
    model = svm_type(kernel="linear").fit(X, np.arange(9) % 3)
    assert type(model.coef_) is type(model.dual_coef_) is sparse_type


@pytest.mark.parametrize("svm_type", [SVR, NuSVR])
def test_column_target_is_flattened_with_a_warning(svm_type):
    X = np.arange(12.0).reshape(6, 2)
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        actual = svm_type().fit(X, X[:, :1]).predict(X)
    assert actual.tolist() == svm_type().fit(X, X[:, 0]).predict(X).tolist()
