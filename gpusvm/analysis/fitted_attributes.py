"""A fitted estimator, read from its public attributes, whichever library trained it."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.exceptions import NotFittedError

from gpusvm.analysis.reference_values import compute_training_values
from gpusvm.kernels.fitted import FittedKernel
from gpusvm.kernels.ridge_kernels import fit_ridge_kernel
from gpusvm.model import Model
from gpusvm.model.pairs import get_pair_indices, list_class_pairs
from gpusvm.utils.arrays import Floats, Integers, convert_to_host, to_dense
from gpusvm.utils.validation import check_sample_weight, check_targets

SVM_TYPES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVDD", "KernelRidge")


class FittedAttributes:
    """A model with its training samples. All arrays are on the host, and all values are in float64."""

    def __init__(self, model: Any, X: Any, sample_weight: Any, device: str) -> None:
        self.model = model
        self.device = device
        self.svm_type = _get_svm_type(model)
        X = convert_to_host(X)
        if self.svm_type == "KernelRidge":
            self.fitted_kernel = fit_ridge_kernel(model, X)
        else:
            self.fitted_kernel = FittedKernel.fit(X, model.kernel, model.gamma, model.degree, model.coef0)
        if hasattr(model, "gamma_"):
            self.fitted_kernel = self.fitted_kernel.replace_gamma(model.gamma_)
        self.sample_count = len(self.fitted_kernel)
        self.weights = check_sample_weight(sample_weight, self.sample_count)
        self.coefficients = _convert_to_numpy(model.dual_coef_).astype(float)
        self.support: Integers
        if self.svm_type == "KernelRidge":
            self.coefficients = self.coefficients.reshape(len(self.coefficients), -1).T
            self.intercepts = np.zeros(len(self.coefficients))
            self.support = np.arange(self.sample_count)
            if self.coefficients.shape[1] != self.sample_count:
                raise ValueError(
                    f"X is not the model's training data: it has {self.sample_count} rows, but dual_coef_ "
                    f"has {self.coefficients.shape[1]}."
                )
        else:
            self.intercepts = _convert_to_numpy(model.intercept_).astype(float).ravel()
            self.support = self._find_support()

    def _find_support(self) -> Integers:
        """The row indices of the support vectors in X, verified against `support_vectors_`."""
        support = _convert_to_numpy(self.model.support_).astype(np.intp).ravel()
        weighted_rows = np.flatnonzero(self.weights)
        if self._matches_support_vectors(support):
            return support
        # scikit-learn indexes the rows after dropping those of weight zero.
        if support.max() < len(weighted_rows) and self._matches_support_vectors(weighted_rows[support]):
            return weighted_rows[support]
        raise ValueError("X is not the model's training data: X[support_] differs from support_vectors_.")

    def _matches_support_vectors(self, support: Integers) -> bool:
        if (support >= self.sample_count).any():
            return False
        if self.fitted_kernel.kernel.is_precomputed or not len(support):
            return True
        vectors = convert_to_host(self.model.support_vectors_)
        # scikit-learn-intelex drops the last columns of sparse support vectors if they are empty.
        X = self.fitted_kernel.training_samples
        width, stored_width = X.shape[1], vectors.shape[1]
        is_trimmed = stored_width < width and scipy.sparse.issparse(vectors)
        if vectors.shape != (len(support), stored_width if is_trimmed else width):
            return False
        sample = np.linspace(0, len(support) - 1, 16).astype(np.intp)
        stored = scipy.sparse.csr_array(vectors[sample])
        rows = scipy.sparse.csr_array(X[support[sample]])
        stored.resize(rows.shape)
        return (abs(stored - rows) - 1e-6 * abs(rows)).max() <= 1e-30

    def read_targets(self, y: Any) -> Floats:
        """Regression targets, with a column for each output."""
        targets = check_targets(y, self.sample_count).reshape(self.sample_count, -1)
        if targets.shape[1] != len(self.coefficients):
            raise ValueError(f"y has {targets.shape[1]} columns, but the model has {len(self.coefficients)}.")
        return targets

    def scatter_to_rows(self, coefficients: Floats) -> Floats:
        """Convert `coefficients` from the layout of `dual_coef_` to one row for each training sample."""
        table = np.zeros((self.sample_count, len(coefficients)))
        table[self.support] = coefficients.T
        return table

    def compute_values(self) -> Floats:
        """Σ βK(x, ·) + intercept for each training sample and output."""
        return self.evaluate_expansion(self.support, self.coefficients, self.intercepts)

    def evaluate_expansion(
        self, support: Integers, coefficients: Floats, intercepts: Floats, labels: Integers | None = None
    ) -> Floats:
        """On the training samples. Given `labels`, each sample's values in the pairs of its class."""
        fitted = self.fitted_kernel
        class_sizes = (
            None if labels is None else np.bincount(labels[support], minlength=len(coefficients) + 1)
        )
        vectors = fitted.kernel.select_support_vectors(fitted.training_samples, support)
        model = Model(fitted.kernel, vectors, np.ascontiguousarray(coefficients), intercepts, class_sizes)
        return compute_training_values(fitted, model, self.device, labels)


class FittedPairs:
    """A classifier as tables, with a row for each training sample and a column for each other class."""

    def __init__(self, attributes: FittedAttributes, y: Any) -> None:
        model = attributes.model
        classes = _convert_to_numpy(model.classes_)
        labels = _encode_labels(classes, _convert_to_numpy(y).ravel(), attributes.sample_count)
        weights = attributes.weights * _get_class_weights(model, len(classes))[labels]
        coefficients, intercepts = attributes.coefficients, attributes.intercepts
        if len(classes) == 2:  # only a binary model's values are positive for the second class
            coefficients, intercepts = -coefficients, -intercepts
        n_classes = len(coefficients) + 1
        is_present = np.bincount(labels, weights, len(classes)) > 0
        if n_classes < len(classes):  # LIBSVM leaves out the classes of weight zero
            labels, is_present = np.maximum(np.cumsum(is_present) - 1, 0)[labels], is_present[is_present]
        if len(is_present) != n_classes:
            raise ValueError("y and sample_weight do not match the classes of the fitted model.")

        first, second = list_class_pairs(n_classes).T
        self.pair_indices: Integers = get_pair_indices(n_classes)[labels]
        self.signs: Floats = np.where(labels[:, None] <= np.arange(n_classes - 1), 1.0, -1.0)
        """+1 where the row's class is the first of the pair."""
        self.weights: Floats = weights[:, None] * (is_present[first] & is_present[second])[self.pair_indices]
        """Sample times class weight; zero in a pair that lacks a class, since that pair is not trained."""
        self.multipliers: Floats = self.signs * attributes.scatter_to_rows(coefficients)

        order = np.argsort(labels[attributes.support], kind="stable")
        values = attributes.evaluate_expansion(
            attributes.support[order], coefficients[:, order], intercepts, labels
        )
        self.margins: Floats = self.signs * values
        """The decision value, signed to be positive if the row is classified correctly."""


def _get_svm_type(model: Any) -> str:
    # The libraries share no base class, but they do share these names.
    names = [base.__name__ for base in type(model).__mro__ if base.__name__ in SVM_TYPES]
    if not names:
        raise TypeError(
            f"Expected one of {', '.join(SVM_TYPES)}; got a {type(model).__name__}. "
            "For a pipeline, pass its last step and the transformed X."
        )
    if getattr(model, "dual_coef_", None) is None:
        raise NotFittedError(
            f"This {names[0]} has no dual_coef_: it is not fitted, or does not expose its coefficients "
            "(cuML exposes them for two classes only)."
        )
    return names[0]


def _convert_to_numpy(array: Any) -> np.ndarray:
    return np.asarray(to_dense(convert_to_host(array)))


def _encode_labels(classes: np.ndarray, y: np.ndarray, n_samples: int) -> Integers:
    if y.shape != (n_samples,) or not np.isin(y, classes).all():
        raise ValueError(f"y must contain one of the model's classes_ for each of the {n_samples} rows of X.")
    return np.searchsorted(classes, y)


def _get_class_weights(model: Any, n_classes: int) -> Floats:
    weights = getattr(model, "class_weight_", None)
    return np.ones(n_classes) if weights is None else _convert_to_numpy(weights).astype(float)
