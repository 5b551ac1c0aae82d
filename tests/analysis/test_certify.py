"""`certify` accepts optima, measures the gaps of other models, and reads other libraries' models."""

import copy
import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import gpusvm
from gpusvm import certify
from gpusvm.analysis import reference_values
from gpusvm.backends import choose_backend
from gpusvm.kernels import Kernel
from gpusvm.model import Model, create_predictor

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
TARGETS = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=60)
Y_BINARY = np.where(TARGETS > 0, "yes", "no")
Y_MULTICLASS = np.array([7, 2, 5])[np.digitize(TARGETS, [-0.5, 0.5])]
WEIGHTS = rng.uniform(0.3, 3, size=60)
K = rbf_kernel(X, gamma=0.7)

SKLEARN_CASES = [
    ("SVC", Y_BINARY, {"C": 3.3}),
    ("SVC", Y_MULTICLASS, {"C": 3.3, "class_weight": {7: 2.5}}),
    ("SVC", Y_MULTICLASS, {"C": np.inf}),
    ("NuSVC", Y_BINARY, {"nu": 0.4}),
    ("NuSVC", Y_MULTICLASS, {"nu": 0.3}),
    ("SVR", TARGETS, {"C": 2.1, "epsilon": 0.2}),
    ("NuSVR", TARGETS, {"C": 0.7, "nu": 0.4}),
    ("NuSVR", TARGETS, {"C": 300.0, "nu": 0.9}),  # ε is 0, and Σα stays below its bound
    ("OneClassSVM", None, {"nu": 0.3}),
]
GPUSVM_CASES = [
    *SKLEARN_CASES,
    ("NuSVC", Y_MULTICLASS, {"nu": 0.3, "class_weight": "balanced"}),
    ("SVR", np.c_[TARGETS, X[:, 2]], {"C": 2.1}),
    ("SVR", TARGETS, {"C": np.inf}),
    ("NuSVR", np.c_[TARGETS, X[:, 2]], {"nu": 0.4}),
    ("SVDD", None, {"nu": 0.3, "kernel": "poly", "coef0": 1.0}),
    ("SVDD", None, {"nu": 0.0, "kernel": "linear"}),
]


def parametrize_cases(cases):
    names = [f"{name}-{'-'.join(map(str, parameters.values()))}" for name, _, parameters in cases]
    return pytest.mark.parametrize(("name", "y", "parameters"), cases, ids=names)


def fit_model(library, name, y, parameters, weights=WEIGHTS, rows=X, **settings):
    return getattr(library, name)(**{"gamma": 0.7, **parameters, **settings}).fit(rows, y, weights)


def copy_with_attributes(model, **attributes):
    model = copy.copy(model)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def get_row_coefficients(model):
    beta = np.zeros(len(X))
    beta[model.support_] = model.dual_coef_[0]
    return beta


@parametrize_cases(SKLEARN_CASES)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_gaps_of_sklearn_models_follow_their_tol(name, y, parameters, weights):
    tight = certify(fit_model(svm, name, y, parameters, weights, tol=1e-9), X, y, weights)
    loose = certify(fit_model(svm, name, y, parameters, weights, tol=0.1), X, y, weights)
    assert tight.kkt_gap < 1e-4  # LIBSVM caches the kernel in float32
    assert 1e-2 < loose.kkt_gap < np.inf
    assert 100 * tight.duality_gap < loose.duality_gap < np.inf


@parametrize_cases(GPUSVM_CASES)
def test_gpusvm_models_certify_with_rows_of_weight_zero(name, y, parameters):
    weights = np.where(np.arange(60) % 7, WEIGHTS, 0)
    model = fit_model(gpusvm, name, y, parameters, weights, tol=1e-8)
    certificate = certify(model, X, y, weights)
    assert certificate.kkt_gap <= 1.1e-8
    assert certificate.duality_gap < 1e-4


def test_duality_gap_is_the_textbook_primal_minus_dual():
    signs = np.where(Y_BINARY == "yes", 1, -1)

    def compute_terms(name, y, **parameters):
        model = fit_model(svm, name, y, parameters, tol=0.2)
        beta = get_row_coefficients(model)
        return certify(model, X, y, WEIGHTS).duality_gap, beta, beta @ K @ beta, K @ beta + model.intercept_

    gap, beta, norm, f = compute_terms("SVC", Y_BINARY, C=3.3)
    assert gap == pytest.approx(norm + 3.3 * WEIGHTS @ np.maximum(1 - signs * f, 0) - abs(beta).sum())
    gap, beta, norm, f = compute_terms("SVC", Y_BINARY, C=np.inf)
    assert gap == pytest.approx(norm / (signs * f).min() ** 2 / 2 + norm / 2 - abs(beta).sum())
    gap, beta, norm, f = compute_terms("NuSVC", Y_BINARY, nu=0.5)
    C = abs(beta).max() / WEIGHTS[abs(beta).argmax()]
    assert gap == pytest.approx(norm + C * (WEIGHTS @ np.maximum(1 - signs * f, 0) - 0.5 * WEIGHTS.sum()))
    gap, beta, norm, f = compute_terms("SVR", TARGETS, C=2.1, epsilon=0.2)
    loss = WEIGHTS @ np.maximum(abs(TARGETS - f) - 0.2, 0)
    assert gap == pytest.approx(norm + 2.1 * loss - TARGETS @ beta + 0.2 * abs(beta).sum())
    gap, beta, norm, f = compute_terms("NuSVR", TARGETS, C=2.1, nu=0.4)
    errors = abs(TARGETS - f)
    loss = min(
        0.4 * WEIGHTS.sum() * epsilon + WEIGHTS @ np.maximum(errors - epsilon, 0) for epsilon in [0, *errors]
    )
    assert gap == pytest.approx(norm + 2.1 * loss - TARGETS @ beta)
    gap, beta, norm, f = compute_terms("OneClassSVM", None, nu=0.3)
    assert gap == pytest.approx(norm + 0.3 * WEIGHTS.sum() * (f - K @ beta)[0] + WEIGHTS @ np.maximum(-f, 0))


@pytest.mark.parametrize("nu", [0.0, 0.3])
def test_the_duality_gap_of_a_ball_is_the_textbook_one(nu):
    model = fit_model(gpusvm, "SVDD", None, {"nu": nu, "kernel": "linear"})
    model.radius_ *= 0.9
    beta = get_row_coefficients(model)
    squared_distances = ((X - beta @ X) ** 2).sum(axis=1)
    loss = WEIGHTS @ np.maximum(squared_distances - model.radius_**2, 0) / WEIGHTS.sum()
    primal = model.radius_**2 + loss / nu if nu else squared_distances.max()
    assert certify(model, X, None, WEIGHTS).duality_gap == pytest.approx(
        primal - beta @ squared_distances, abs=1e-12
    )


def test_kernel_ridge_gaps_are_the_residual_and_the_textbook_difference():
    y = np.c_[TARGETS, X[:, 2]]
    alphas = np.array([0.3, 2.0])
    model = KernelRidge(alphas, kernel="rbf", gamma=0.7).fit(X, y, WEIGHTS)
    assert certify(model, X, y, WEIGHTS).kkt_gap < 1e-12
    beta = model.dual_coef_ = model.dual_coef_ * 1.01
    f = K @ beta
    weights = WEIGHTS[:, None]
    primal = weights * (y - f) ** 2 + alphas * beta * f
    dual = alphas * beta * (2 * y - f - alphas * beta / weights)
    certificate = certify(model, X, y, WEIGHTS)
    assert certificate.kkt_gap == pytest.approx(0.01 * abs(y).max())
    assert certificate.duality_gap == pytest.approx((primal - dual).sum())


def test_the_kkt_gap_is_that_of_the_most_violating_pair():
    model = fit_model(svm, "SVC", Y_BINARY, {"C": 3.3}, tol=0.2)
    beta = get_row_coefficients(model)
    signs = np.where(Y_BINARY == "yes", 1, -1)
    signed_bounds = signs * 3.3 * WEIGHTS
    gradient = K @ beta - signs
    expected = (
        gradient[beta > np.minimum(signed_bounds, 0)].max()
        - gradient[beta < np.maximum(signed_bounds, 0)].min()
    )
    assert certify(model, X, Y_BINARY, WEIGHTS).kkt_gap == pytest.approx(expected)


def test_class_pairs_give_their_largest_kkt_gap_and_their_total_duality_gap(monkeypatch):
    monkeypatch.setattr("gpusvm.model.predictor.MAX_BLOCK_VALUES", 50)
    multiclass = certify(fit_model(svm, "SVC", Y_MULTICLASS, {}, tol=0.2), X, Y_MULTICLASS, WEIGHTS)
    pairs = []
    for rows in (label != Y_MULTICLASS for label in (2, 5, 7)):
        model = fit_model(svm, "SVC", Y_MULTICLASS[rows], {}, WEIGHTS[rows], X[rows], tol=0.2)
        pairs.append(certify(model, X[rows], Y_MULTICLASS[rows], WEIGHTS[rows]))
    assert multiclass.kkt_gap == pytest.approx(max(pair.kkt_gap for pair in pairs))
    assert multiclass.duality_gap == pytest.approx(sum(pair.duality_gap for pair in pairs))


@parametrize_cases(GPUSVM_CASES)
@pytest.mark.parametrize("factor", [1.001, -1.0, np.nan])
def test_infeasible_coefficients_do_not_certify(name, y, parameters, factor):
    model = fit_model(gpusvm, name, y, parameters)
    coefficients = model.dual_coef_.copy()
    coefficients[0, abs(coefficients[0]).argmax()] *= factor
    certificate = certify(copy_with_attributes(model, dual_coef_=coefficients), X, y, WEIGHTS)
    assert certificate.kkt_gap == certificate.duality_gap == np.inf


def test_the_optimum_of_another_problem_does_not_certify():
    model = fit_model(svm, "SVC", Y_BINARY, {"C": 1.0}, tol=1e-6)
    assert certify(copy_with_attributes(model, C=0.999), X, Y_BINARY, WEIGHTS).kkt_gap == np.inf
    assert certify(copy_with_attributes(model, C=1.001), X, Y_BINARY, WEIGHTS).kkt_gap > 0.1
    assert (
        certify(
            copy_with_attributes(model, intercept_=model.intercept_ + 0.1), X, Y_BINARY, WEIGHTS
        ).duality_gap
        > 0.1
    )
    for name, y in ("NuSVC", Y_BINARY), ("NuSVR", TARGETS), ("OneClassSVM", None):
        model = fit_model(svm, name, y, {"nu": 0.5}, tol=1e-6)
        assert certify(copy_with_attributes(model, nu=0.49), X, y, WEIGHTS).kkt_gap > 0.01
        assert certify(copy_with_attributes(model, nu=0.51), X, y, WEIGHTS).kkt_gap > 0.01


@parametrize_cases(SKLEARN_CASES)
def test_float32_coefficients_are_at_a_bound_up_to_rounding(name, y, parameters):
    model = fit_model(svm, name, y, parameters, tol=1e-9)
    rounded = copy_with_attributes(model, dual_coef_=model.dual_coef_.astype(np.float32))
    assert certify(rounded, X, y, WEIGHTS).kkt_gap < 1e-4


@pytest.mark.parametrize(
    ("name", "y"), [("SVC", Y_BINARY), ("SVC", Y_MULTICLASS), ("SVR", TARGETS), ("NuSVR", TARGETS)]
)
def test_scikit_learn_intelex_certifies(name, y):
    intelex = pytest.importorskip("sklearnex.svm")
    rows = X.astype(np.float32)
    weights = WEIGHTS.astype(np.float32)
    model = fit_model(intelex, name, y, {"C": 1.1, "gamma": "scale"}, weights, rows, tol=1e-4)
    assert certify(model, rows, y, weights).kkt_gap < 1e-2


def test_sparse_support_vectors_may_lack_their_last_empty_columns():
    """scikit-learn-intelex stores them this way."""
    rows = scipy.sparse.csr_matrix(np.c_[X, np.zeros((len(X), 2))])
    model = gpusvm.SVC().fit(rows, Y_BINARY)
    expected = certify(model, rows, Y_BINARY)
    model.support_vectors_ = model.support_vectors_[:, :-2]
    assert certify(model, rows, Y_BINARY) == expected


def test_model_with_cuml_attributes_certifies(cuda):
    import cupy

    class SVC:
        """Unsorted float32 support vectors on the GPU, a scalar intercept, and no class weights."""

        C = 3.3
        kernel = "rbf"
        gamma = 0.7
        degree = 3
        coef0 = 0.0

    y = (Y_BINARY == "yes").astype(np.float32)
    model = SVC()
    source = fit_model(svm, "SVC", y, {"C": 3.3}, None, tol=1e-6)
    order = source.support_.argsort()
    model.support_ = cupy.asarray(source.support_[order])
    model.classes_ = cupy.asarray(source.classes_)
    model.support_vectors_ = cupy.asarray(source.support_vectors_[order], np.float32)
    model.dual_coef_ = cupy.asarray(source.dual_coef_[:, order], np.float32)
    model.intercept_ = float(source.intercept_[0])
    assert certify(model, cupy.asarray(X, np.float32), cupy.asarray(y), device=cuda).kkt_gap < 1e-4


@pytest.mark.parametrize("library", [svm, gpusvm], ids=["scikit-learn", "gpusvm"])
def test_every_form_of_kernel_and_input_certifies(library):
    forms = [
        (X, {"gamma": "scale"}),
        (X, {"gamma": "auto", "kernel": "poly", "coef0": 1.0}),
        (X.tolist(), {"kernel": "linear"}),
        (scipy.sparse.csr_matrix(np.maximum(X, 0)), {"gamma": "scale"}),
        (K, {"kernel": "precomputed"}),
        (X, {"kernel": rbf_kernel}),
    ]
    for rows, parameters in forms:
        model = fit_model(library, "SVC", Y_MULTICLASS, parameters, rows=rows, tol=1e-6)
        assert certify(model, rows, Y_MULTICLASS, WEIGHTS).kkt_gap < 1e-4, parameters


@pytest.mark.parametrize("library", [svm, gpusvm], ids=["scikit-learn", "gpusvm"])
def test_rows_and_classes_of_weight_zero_are_ignored(library):
    weights = np.where((Y_MULTICLASS == 7) | (np.arange(60) < 5), 0, WEIGHTS)
    model = fit_model(library, "SVC", Y_MULTICLASS, {}, weights, tol=1e-6)
    assert certify(model, X, Y_MULTICLASS, weights).kkt_gap < 1e-4


@pytest.mark.parametrize(
    ("name", "y", "kernel"), [("SVC", Y_BINARY, "rbf"), ("SVC", Y_BINARY, "linear"), ("SVDD", None, "linear")]
)
def test_large_offset_causes_no_cancellation(name, y, kernel):
    model = fit_model(gpusvm, name, y, {"kernel": kernel}, rows=X + 1e8, tol=1e-6)
    assert certify(model, X + 1e8, y, WEIGHTS).kkt_gap < 1e-5


def test_a_regression_with_no_support_vectors_certifies():
    for library in svm, gpusvm:
        certificate = certify(fit_model(library, "SVR", TARGETS, {"epsilon": 10.0}), X, TARGETS, WEIGHTS)
        assert certificate.kkt_gap == certificate.duality_gap == 0


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid", "laplacian", "cosine"])
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_exact_values_are_the_plain_float64_sums(device, name, is_sparse, monkeypatch):
    # Otherwise the CPU would evaluate the same float64 definition as `expected`.
    monkeypatch.setattr("gpusvm.model.fused_predictor.SMALL_WORK", 0)
    generator = np.random.default_rng(1)
    rows = generator.normal(size=(70, 12)).astype(np.float32)
    rows = scipy.sparse.csr_array(rows * (rows > 0.8)) if is_sparse else rows
    kernel = Kernel(name, 0.2, 3, 0.5)
    coefficients = generator.normal(size=(2, 20))
    model = Model(kernel, rows[:20], coefficients, np.array([0.5, -1]))
    expected = kernel(rows, rows[:20]) @ coefficients.T + model.intercepts
    assert_allclose(
        create_predictor(model).compute_values(rows, device, exact=True), expected, rtol=1e-12, atol=1e-12
    )


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "laplacian", "cosine", "linear"])
@pytest.mark.parametrize("labels", [Y_BINARY, Y_MULTICLASS], ids=["binary", "multi-class"])
def test_certify_calls_no_backend_primitive(device, kernel, labels, monkeypatch):
    model = gpusvm.SVC(kernel=kernel, gamma=0.05, tol=0.1).fit(X, labels)
    backend_type = type(choose_backend(device, 0))
    for primitive in ("prepare_dense_rows", "compute_block", "compute_product", "accumulate_computed_rows"):
        monkeypatch.delattr(backend_type, primitive)
    assert certify(model, X, labels, device=device).kkt_gap == pytest.approx(model.report_.kkt_gap, abs=1e-9)


def test_threads_give_the_same_certificate(monkeypatch):
    model = gpusvm.SVC(tol=0.1).fit(X, Y_MULTICLASS)
    expected = certify(model, X, Y_MULTICLASS)
    monkeypatch.setattr(reference_values, "MIN_THREADED_VALUES", 0)
    monkeypatch.setattr(reference_values, "CACHED_VALUES", 0)
    assert astuple(certify(model, X, Y_MULTICLASS)) == pytest.approx(astuple(expected), rel=1e-9)


def test_kernel_matrix_is_never_stored():
    rows = np.random.default_rng(2).normal(size=(4000, 2))
    model = svm.OneClassSVM().fit(rows)
    tracemalloc.start()
    certificate = certify(model, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert certificate.kkt_gap < 2e-3
    assert peak < len(rows) * len(model.support_)  # an eighth of the float64 matrix


def test_invalid_input_raises_a_specific_error():
    classifier = fit_model(svm, "SVC", Y_BINARY, {})
    regressor = fit_model(svm, "SVR", TARGETS, {})
    with pytest.raises(TypeError, match="last step"):
        certify(make_pipeline(classifier), X, Y_BINARY)
    with pytest.raises(NotFittedError, match="not fitted"):
        certify(gpusvm.SVC(), X, Y_BINARY)
    for other_rows in X[::-1], X[:30], X[:, :2]:
        with pytest.raises(ValueError, match="not the model's training data"):
            certify(classifier, other_rows, Y_BINARY)
    for y in Y_MULTICLASS, Y_BINARY[:30], None:
        with pytest.raises(ValueError, match="classes_"):
            certify(classifier, X, y)
    with pytest.raises(ValueError, match="2 columns"):
        certify(regressor, X, X[:, :2])
    with pytest.raises(ValueError, match="negative weight"):
        certify(regressor, X, TARGETS, WEIGHTS - 1)
