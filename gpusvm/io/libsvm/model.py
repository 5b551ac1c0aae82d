"""A model in LIBSVM's terms, which predicts as `svm-predict` does."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy.sparse

from gpusvm.model import Model, create_predictor
from gpusvm.model.pairs import get_pair_indices, list_class_pairs
from gpusvm.model.predictor import MAX_BLOCK_VALUES
from gpusvm.model.probabilities import compute_class_probabilities
from gpusvm.utils.arrays import Floats, Integers, Matrix, densify_if_full
from gpusvm.utils.sparse_columns import find_used_columns, select_columns

# Both are ordered by the values of `-s` and `-t`.
SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
CLASSIFIERS = ("c_svc", "nu_svc")
REGRESSORS = ("epsilon_svr", "nu_svr")
DENSITY_MARK_COUNT = 10


@dataclass(frozen=True)
class LibsvmModel:
    """Support vectors are sparse, with a feature's index as its column; if precomputed, serial numbers."""

    svm_type: str
    model: Model
    labels: Integers | None = None
    """In the model's order, which breaks tied votes and orders the probability columns."""
    calibration: dict[str, Floats] = field(default_factory=dict)
    """By header key: a classifier's `probA` and `probB`, a regressor's `probA`, or `prob_density_marks`."""

    def reorder_classes(self, labels: Integers) -> Self:
        """The same classifier, with its classes in this order."""
        model = self.model
        class_count = len(labels)
        assert self.labels is not None and model.class_sizes is not None
        order = encode_labels(labels, self.labels)
        old_class = np.repeat(np.arange(class_count), model.class_sizes)
        new_class = order.argsort()[old_class]
        permutation = new_class.argsort(kind="stable")
        # Row r of a vector's coefficients belongs to the r-th class other than the vector's class.
        vector_class = new_class[permutation]
        coefficient_rows = np.arange(class_count - 1)[:, None]
        other_class = coefficient_rows + (coefficient_rows >= vector_class)
        old_vector_class = order[vector_class]
        old_other_class = order[other_class]
        coefficients = model.coefficients[old_other_class - (old_other_class > old_vector_class), permutation]
        keeps_pair_order = (vector_class < other_class) == (old_vector_class < old_other_class)
        coefficients *= np.where(keeps_pair_order, 1.0, -1.0)

        first, second = order[list_class_pairs(class_count)].T
        pairs = get_pair_indices(class_count)[first, second - (second > first)]
        signs = np.where(first < second, 1.0, -1.0)
        vectors = model.support_vectors[permutation]
        intercepts = signs * model.intercepts[pairs]
        # Swapping a pair's classes negates its values, which leaves a sigmoid's slope unchanged.
        sigmoids = {
            key: row[pairs] * (signs if key == "probB" else 1) for key, row in self.calibration.items()
        }
        model = Model(model.kernel, vectors, coefficients, intercepts, model.class_sizes[order])
        return replace(self, model=model, labels=labels, calibration=sigmoids)

    def compute_values(self, X: Matrix, device: str) -> Floats:
        """The first output. X may have any number of columns, indexed as in the file."""
        model, X = self._align_features(X)
        return create_predictor(model).compute_values(X, device)[:, 0]

    def predict(self, X: Matrix, device: str) -> Floats:
        if self.labels is None:
            values = self.compute_values(X, device)
            return np.where(values > 0, 1.0, -1.0) if self.svm_type == "one_class" else values
        if len(self.labels) == 1:
            return np.full(X.shape[0], float(self.labels[0]))
        model, X = self._align_features(X)
        return self.labels[create_predictor(model).predict_classes(X, device)].astype(float)

    def predict_with_probabilities(self, X: Matrix, device: str) -> tuple[Floats, Floats]:
        """Labels and their probabilities. A classifier returns the most probable label, ignoring votes."""
        if self.labels is None:
            values = self.compute_values(X, device)
            quantile = (
                self.calibration["prob_density_marks"].searchsorted(values, "right") / DENSITY_MARK_COUNT
            )
            inlier_probability = np.clip(quantile, 0.001, 0.999)
            return np.where(values > 0, 1.0, -1.0), np.column_stack(
                [inlier_probability, 1 - inlier_probability]
            )
        if (class_count := len(self.labels)) == 1:
            return self.predict(X, device), np.ones((X.shape[0], 1))
        model, X = self._align_features(X)
        slopes, offsets = self.calibration["probA"], self.calibration["probB"]
        block_size = max(1, MAX_BLOCK_VALUES // (4 * class_count**2))
        predictor = create_predictor(model)
        blocks = (
            predictor.compute_values(X[start : start + block_size], device)
            for start in range(0, X.shape[0], block_size)
        )
        probabilities = np.vstack(
            [
                compute_class_probabilities(block, slopes, offsets, class_count, _solve_pairwise_coupling)
                for block in blocks
            ]
        )
        return self.labels[probabilities.argmax(axis=1)].astype(float), probabilities

    def _align_features(self, X: Matrix) -> tuple[Model, Matrix]:
        """Restrict the model and X to the features that either uses."""
        if self.model.kernel.is_precomputed:
            return self.model, X
        vectors = self.model.support_vectors
        used_columns = np.union1d(find_used_columns(vectors), find_used_columns(X))
        vectors = densify_if_full(select_columns(vectors, used_columns))
        X = select_columns(X, used_columns)
        X = X if scipy.sparse.issparse(vectors) else densify_if_full(X)
        return replace(self.model, support_vectors=vectors), X


def _solve_pairwise_coupling(systems: Floats) -> Floats:
    """Wu, Lin and Weng's coordinate iteration, stopped as early as LIBSVM stops it.

    The exact minimiser would occasionally select a different class than `svm-predict`.
    """
    class_count = systems.shape[1]
    result = np.full(systems.shape[:2], 1 / class_count)
    active = np.arange(len(systems))
    for _ in range(max(100, class_count)):
        gradients = np.einsum("rij,rj->ri", systems, result[active])
        mean_gradients = (gradients * result[active]).sum(axis=1)
        is_unconverged = abs(gradients - mean_gradients[:, None]).max(axis=1) >= 0.005 / class_count
        if not is_unconverged.any():
            break
        active = active[is_unconverged]
        systems = systems[is_unconverged]
        gradients = gradients[is_unconverged]
        probabilities = result[active]
        for i in range(class_count):
            delta = ((gradients * probabilities).sum(axis=1) - gradients[:, i]) / systems[:, i, i]
            probabilities[:, i] += delta
            probabilities /= 1 + delta[:, None]
            gradients = (gradients + delta[:, None] * systems[:, i]) / (1 + delta[:, None])
        result[active] = probabilities
    return result


def order_labels(labels: Integers) -> Integers:
    """The distinct labels as LIBSVM orders them: by first appearance, except that 1 comes before −1."""
    distinct, first = np.unique(labels, return_index=True)
    return distinct[::-1] if distinct.tolist() == [-1, 1] else distinct[first.argsort()]


def encode_labels(labels: Integers, order: Integers) -> Integers:
    """Each label's index in `order`."""
    return order.argsort()[np.sort(order).searchsorted(labels)]
