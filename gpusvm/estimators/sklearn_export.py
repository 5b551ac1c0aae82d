"""A fitted estimator as one of scikit-learn's five LIBSVM estimators.

scikit-learn has no public way to build a fitted SVM, so this writes the private attributes that its
`predict` reads. The tests check them against the installed version.
"""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpusvm.utils.arrays import to_host

SKLEARN_NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
SHARED_ATTRIBUTES = (
    "classes_",
    "class_weight_",
    "feature_names_in_",
    "fit_status_",
    "n_features_in_",
    "n_iter_",
    "shape_fit_",
)
TRAINING_SAMPLES = "_BaseLibSVM__Xfit"  # where scikit-learn keeps them for a callable kernel


def to_sklearn(estimator: Any) -> BaseEstimator:
    """scikit-learn's estimator with this one's parameters and fitted model. They share no arrays."""
    import sklearn.svm  # imported here because `fit` and `predict` do not need it

    name = next((base.__name__ for base in type(estimator).__mro__ if base.__name__ in SKLEARN_NAMES), None)
    if name is None:
        raise TypeError(f"scikit-learn has no {type(estimator).__name__}.")
    check_is_fitted(estimator)
    model = estimator._model
    if hasattr(estimator, "feature_map_") or model.kernel.name in ("laplacian", "cosine"):
        raise ValueError(f"scikit-learn's SVMs have no kernel {estimator.kernel!r}.")
    if model.class_sizes is None and len(model.intercepts) > 1:
        raise ValueError(
            f"scikit-learn's regressors have one output, but this estimator has {len(model.intercepts)}."
        )

    result = copy_shared_state(estimator, getattr(sklearn.svm, name)())
    result._sparse = scipy.sparse.issparse(model.support_vectors)
    result._gamma = estimator.gamma_
    result.support_ = estimator.support_.copy()
    result.support_vectors_ = estimator.support_vectors_.copy()
    result.dual_coef_ = estimator.dual_coef_.copy()
    result.intercept_ = estimator.intercept_.copy()
    result._dual_coef_ = np.array(model.coefficients, order="C")
    result._intercept_ = model.intercepts.copy()
    if result._sparse:
        # scikit-learn's sparse `predict` reads `data` as the dense matrix, so zeros must be stored.
        result._dual_coef_ = scipy.sparse.csr_matrix(np.ones(model.coefficients.shape))
        result._dual_coef_.data[:] = model.coefficients.ravel()
        vectors = result.support_vectors_
        vectors.indices, vectors.indptr = vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
    result._n_support = np.resize(estimator.n_support_, max(2, len(estimator.n_support_)))
    result._probA = getattr(estimator, "probA_", np.empty(0)).copy()
    result._probB = getattr(estimator, "probB_", np.empty(0)).copy()
    result._effective_probability = bool(result._probA.size)
    if name == "OneClassSVM":
        result.offset_ = estimator.offset_.copy()
    if estimator._input_transformer.function is not None:
        setattr(result, TRAINING_SAMPLES, to_host(estimator._input_transformer.function.training_samples))
    return result


def copy_shared_state(source: BaseEstimator, target: Any) -> Any:
    """Copy the parameters and the descriptive attributes that mean the same on both sides."""
    parameters = source.get_params(deep=False)
    shared = {name: parameters[name] for name in target.get_params(deep=False) if name in parameters}
    shared.pop("cache_size")  # 200 MB is scikit-learn's default, but here it would be a limit
    if shared.get("probability") in (False, "deprecated"):
        del shared["probability"]  # both defaults disable it, and scikit-learn warns on any other value
    target.set_params(**shared)
    for name in SHARED_ATTRIBUTES:
        if (value := getattr(source, name, None)) is not None:
            setattr(target, name, value.copy() if isinstance(value, np.ndarray) else value)
    return target
