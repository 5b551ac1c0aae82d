"""Validation specific to the scikit-learn interface: feature names, class labels and failed fits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from gpusvm.utils.arrays import Integers, Matrix, is_on_device
from gpusvm.utils.validation import check_finite, check_length, check_matrix, convert_targets_to_host


@contextmanager
def restore_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """Restore the estimator's attributes if the block raises or is interrupted."""
    previous_state = estimator.__dict__.copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = previous_state
        raise


def check_features(estimator: BaseEstimator, X: Any, *, reset: bool, finite: bool = True) -> Matrix:
    """`check_matrix`, and record (`reset=True`) or compare the number and names of the features."""
    matrix = check_matrix(X, estimator, finite=False)
    if finite and type(X) is np.ndarray:  # scikit-learn's order: names, then values, then the count
        check_finite(matrix)
    is_unnamed = type(X) is np.ndarray or is_on_device(matrix) or scipy.sparse.issparse(matrix)
    involves_names = not is_unnamed or hasattr(estimator, "feature_names_in_")
    if reset and not involves_names:
        estimator.n_features_in_ = matrix.shape[1]
    elif involves_names or estimator.n_features_in_ != matrix.shape[1]:
        # `validate_data` needs only the shape of a device array, so pass a zero-stride host array.
        host_input = np.broadcast_to(0.0, matrix.shape) if is_unnamed else X
        validate_data(estimator, host_input, reset=reset, skip_check_array=True)
    if finite and type(X) is not np.ndarray:
        check_finite(matrix)
    return matrix


def check_labels(y: Any, n_samples: int) -> tuple[np.ndarray, Integers]:
    """The sorted classes, and each sample's index among them."""
    y = convert_targets_to_host(y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufU"):
        y = column_or_1d(y, warn=True)
    if y.dtype.kind == "f":
        check_finite(y, "y")
    if y.dtype.kind not in "biufU" or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        check_classification_targets(y)
    check_length(y, n_samples)
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)
