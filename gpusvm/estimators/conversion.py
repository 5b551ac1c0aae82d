"""Estimators that wrap a model trained by scikit-learn or LIBSVM."""

from typing import Any

import numpy as np
import scipy.sparse
import sklearn.svm
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.classifiers import SVC, Classifier, NuSVC
from gpusvm.estimators.outliers import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR, Regressor
from gpusvm.estimators.sklearn_export import TRAINING_SAMPLES, copy_shared_state
from gpusvm.kernels import Kernel
from gpusvm.kernels.callables import CallableKernel
from gpusvm.kernels.inputs import InputTransformer
from gpusvm.model import Model
from gpusvm.utils.arrays import Integers, convert_to_host, to_dense
from gpusvm.utils.validation import check_matrix

SKLEARN_CLASSES: dict[type[SvmEstimator], Any] = {
    SVC: sklearn.svm.SVC,
    NuSVC: sklearn.svm.NuSVC,
    SVR: sklearn.svm.SVR,
    NuSVR: sklearn.svm.NuSVR,
    OneClassSVM: sklearn.svm.OneClassSVM,
}


def from_sklearn(estimator: BaseEstimator) -> SvmEstimator:
    """Convert a fitted scikit-learn SVM to the gpusvm estimator of the same name.

    Parameters
    ----------
    estimator : sklearn.svm.SVC, NuSVC, SVR, NuSVR or OneClassSVM
        A fitted estimator.

    Returns
    -------
    converted : SVC, NuSVC, SVR, NuSVR or OneClassSVM
        A fitted estimator with the same parameters, except `cache_size`, and its own copies of the model's
        arrays. It has no `report_` or `margin_`, which only training computes.

    Raises
    ------
    TypeError
        If `estimator` has another type.
    ValueError
        If a class had zero total weight when `estimator` was fitted.

    Examples
    --------
    >>> import sklearn.svm
    >>> from gpusvm import from_sklearn
    >>> original = sklearn.svm.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> from_sklearn(original).predict([[0.5], [4.5]])
    array([0, 1])
    """
    matches = (key for key, sklearn_class in SKLEARN_CLASSES.items() if isinstance(estimator, sklearn_class))
    gpusvm_class = next(matches, None)
    if gpusvm_class is None:
        raise TypeError(
            f"Expected scikit-learn's SVC, NuSVC, SVR, NuSVR or OneClassSVM; got {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    converted = copy_shared_state(estimator, gpusvm_class())
    if callable(estimator.kernel):
        converted._input_transformer = InputTransformer(
            function=CallableKernel(estimator.kernel, getattr(estimator, TRAINING_SAMPLES))
        )

    name = "precomputed" if callable(estimator.kernel) else estimator.kernel
    kernel = Kernel(name, float(estimator._gamma), int(estimator.degree), float(estimator.coef0))
    support = estimator.support_.astype(np.intp)
    vectors = support if name == "precomputed" else estimator.support_vectors_.copy()
    if scipy.sparse.issparse(vectors) and len(support):
        vectors = check_matrix(vectors)
    class_sizes = None
    if isinstance(converted, Classifier):
        class_sizes = estimator.n_support_.astype(np.intp)
        if len(class_sizes) != len(converted.classes_):
            raise ValueError(
                f"estimator has {len(converted.classes_)} classes_ but was trained on {len(class_sizes)}, "
                "so its labels are unreliable. Refit it without the classes whose total weight is zero."
            )
    coefficients = np.array(to_dense(estimator._dual_coef_))
    model = Model(kernel, vectors, coefficients, estimator._intercept_.copy(), class_sizes)
    sigmoids = (getattr(estimator, name, np.empty(0)).copy() for name in ("_probA", "_probB"))
    return adopt_model(converted, model, support, *sigmoids)


def get_model(estimator: SvmEstimator) -> Model:
    check_is_fitted(estimator)
    return estimator._model


def get_support_samples(estimator: Any) -> Any:
    """The support vectors of a gpusvm or scikit-learn SVM, also if its kernel is a callable."""
    if not callable(estimator.kernel):
        return estimator.support_vectors_
    if isinstance(estimator, SvmEstimator) and (function := estimator._input_transformer.function):
        return np.asarray(to_dense(convert_to_host(function.training_samples)))[estimator.support_]
    return np.asarray(to_dense(getattr(estimator, TRAINING_SAMPLES)))[estimator.support_]


def get_libsvm_header(estimator: SvmEstimator) -> dict[str, np.ndarray]:
    """What `set_libsvm_header` stored. It is empty unless the model was read from a LIBSVM file."""
    return dict(getattr(estimator, "_libsvm_header", {}))


def set_libsvm_header(estimator: Any, header: dict[str, np.ndarray]) -> None:
    """Store the entries of a model file that have no fitted attribute, until the next `fit`."""
    estimator._libsvm_header = header


def adopt_model(
    estimator: SvmEstimator, model: Model, support: Integers, slopes: np.ndarray, offsets: np.ndarray
) -> SvmEstimator:
    """Set an externally trained `model` as the fitted state. A classifier must already have `classes_`."""
    estimator.__dict__.setdefault("_input_transformer", InputTransformer())
    if isinstance(estimator, Classifier):
        estimator.probA_, estimator.probB_ = slopes, offsets
        estimator._trained_classes = np.ones(len(estimator.classes_), bool)
    if isinstance(estimator, Regressor):
        estimator._flat_target = True
    estimator._set_model(model, support)
    return estimator
