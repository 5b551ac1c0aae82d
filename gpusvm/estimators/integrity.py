"""Validation of a loaded model. Compiled code relies on these shapes, and has no bounds checks."""

from typing import Any

import numpy as np
import scipy.sparse

from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.classifiers import Classifier
from gpusvm.estimators.kernel_ridge import KernelRidge
from gpusvm.estimators.outliers import SVDD, OutlierDetector
from gpusvm.kernels import Kernel
from gpusvm.kernels.callables import count_samples
from gpusvm.kernels.inputs import BUILT_IN_KERNELS
from gpusvm.model import Model
from gpusvm.utils.arrays import Matrix
from gpusvm.utils.validation import MAX_INDEX

PER_FEATURE_ATTRIBUTES = ("scale_", "min_", "mean_", "center_", "statistics_", "feature_names_in_")


def check_consistency(component: Any) -> None:
    """Raise `ValueError` if `component` is inconsistent. Its nested components are already validated."""
    if isinstance(component, Kernel):
        _check_kernel(component)
    elif isinstance(component, Model):
        _check_model(component)
    elif isinstance(component, SvmEstimator | KernelRidge) and hasattr(component, "_model"):
        _check_estimator(component)
    attributes = vars(component)
    if type(component).__module__.startswith("sklearn.feature_extraction."):
        _check_vectorizer(attributes)
    for name in PER_FEATURE_ATTRIBUTES:
        if attributes.get(name) is not None:
            _check_shape(np.shape(attributes[name]), (component.n_features_in_,), name)


def build_validated_csr(
    matrix_type: type, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: Any
) -> Matrix:
    _check_condition(indices.dtype.kind == indptr.dtype.kind == "i", "sparse matrix indices must be integers")
    _check_condition(shape[1] <= MAX_INDEX + 1, f"a sparse matrix has more than {MAX_INDEX + 1:,} columns")
    is_valid = indptr[-1] == len(data) and (np.diff(indptr) >= 0).all()
    _check_condition(is_valid, f"a sparse matrix's indptr must be non-decreasing and end at {len(data)}")
    matrix = matrix_type((data, indices, indptr), tuple(shape))
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    return matrix


def _check_vectorizer(attributes: dict[str, Any]) -> None:
    """scikit-learn's vectorizers build sparse matrices without checking the column indices."""
    if "vocabulary_" in attributes:
        indices = sorted(attributes["vocabulary_"].values())
        _check_condition(
            indices == list(range(len(indices))), f"vocabulary_ must have each index below {len(indices)}"
        )
    if "n_features" in attributes:
        _check_condition(1 <= attributes["n_features"] <= MAX_INDEX, f"n_features must be 1 to {MAX_INDEX:,}")
    _check_condition(
        attributes.get("input") != "filename",
        'a vectorizer with input="filename" would open the paths in its input. Use input="content"',
    )


def _check_kernel(kernel: Kernel) -> None:
    _check_condition(kernel.name in BUILT_IN_KERNELS, f"kernel {kernel.name!r} is unknown")
    is_valid = 0 <= kernel.gamma < np.inf and 0 <= kernel.degree <= MAX_INDEX and abs(kernel.coef0) < np.inf
    _check_condition(
        is_valid, f"gamma={kernel.gamma}, degree={kernel.degree} or coef0={kernel.coef0} is out of range"
    )


def _check_model(model: Model) -> None:
    _check_condition(isinstance(model.kernel, Kernel), "the model has no kernel")
    row_count, vector_count = model.coefficients.shape
    _check_condition(row_count > 0, "the model has no outputs")
    _check_floats(model.coefficients, (row_count, vector_count), "coefficients")
    vectors = model.support_vectors
    if model.kernel.is_precomputed:
        _check_integers(vectors, vector_count, "support_vectors")
    else:
        _check_floats(vectors, (vector_count, vectors.shape[-1]), "support_vectors", (np.float64, np.float32))
    class_sizes = model.class_sizes
    output_count = row_count if class_sizes is None else row_count * (row_count + 1) // 2
    _check_floats(model.intercepts, (output_count,), "intercepts")
    if class_sizes is not None:
        _check_integers(class_sizes, row_count + 1, "class_sizes")
        _check_condition(sum(class_sizes.tolist()) == vector_count, f"class_sizes must sum to {vector_count}")


def _check_estimator(estimator: Any) -> None:
    model = estimator._model
    _check_condition(isinstance(model, Model), "the estimator has no model")
    _check_condition(
        isinstance(estimator, Classifier) == (model.class_sizes is not None),
        "class_sizes must be set for a classifier, and only for a classifier",
    )
    column_count = _count_input_columns(estimator)
    if model.kernel.is_precomputed:
        max_index = model.support_vectors.max(initial=-1)
        _check_condition(
            max_index < column_count, f"support vector index {max_index} is not below {column_count}"
        )
    else:
        _check_condition(
            model.support_vectors.shape[1] == column_count,
            f"support_vectors must have {column_count} columns",
        )
    if isinstance(estimator, KernelRidge):
        sample_count = count_samples(estimator.X_fit_)
        _check_condition(
            len(estimator.dual_coef_) == sample_count, f"dual_coef_ must have {sample_count} rows"
        )
        return
    _check_shape(estimator.dual_coef_.shape, model.coefficients.shape, "dual_coef_")
    _check_integers(estimator.support_, model.coefficients.shape[1], "support_")
    if isinstance(estimator, Classifier):
        for name in ("classes_", "_trained_classes"):
            _check_shape(getattr(estimator, name).shape, (len(model.coefficients) + 1,), name)
        sigmoid_shape = model.intercepts.shape if estimator.probA_.size else (0,)
        for name in ("probA_", "probB_"):
            _check_floats(getattr(estimator, name), sigmoid_shape, name)
    if isinstance(estimator, OutlierDetector):
        _check_floats(estimator.offset_, model.intercepts.shape, "offset_")
    if isinstance(estimator, SVDD) and model.kernel.name == "linear":
        _check_floats(estimator._centre, (column_count,), "_centre")


def _count_input_columns(estimator: Any) -> int:
    """The number of features that the model takes; for a precomputed kernel, of training samples."""
    is_ridge = isinstance(estimator, KernelRidge)
    if estimator._model.kernel.is_precomputed:
        return len(estimator._fitted_kernel) if is_ridge else estimator.shape_fit_[0]
    transformer = estimator._fitted_kernel.transformer if is_ridge else estimator._input_transformer
    if transformer.feature_map is None:
        return estimator.n_features_in_
    return len(transformer.feature_map.vectorizer_.vocabulary_) + 1


def _check_shape(actual: tuple[int, ...], expected: tuple[int, ...], name: str) -> None:
    _check_condition(actual == expected, f"{name} has shape {actual}, expected {expected}")


def _check_floats(array: Matrix, shape: tuple[int, ...], name: str, dtypes: Any = (np.float64,)) -> None:
    _check_shape(array.shape, shape, name)
    values = array.data if scipy.sparse.issparse(array) else array
    _check_condition(
        array.dtype in dtypes and np.isfinite(values).all(), f"{name} must contain finite floats"
    )


def _check_integers(array: np.ndarray, length: int, name: str) -> None:
    is_valid = array.shape == (length,) and array.dtype.kind == "i" and (array >= 0).all()
    _check_condition(is_valid, f"{name} must contain {length} non-negative integers")


def _check_condition(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)
