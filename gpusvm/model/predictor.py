"""Evaluating a model with array operations alone, where the rows are. Nothing here is compiled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse

from gpusvm.kernels.functions import KernelColumns
from gpusvm.model.base import Model
from gpusvm.model.pairs import assemble_outputs, get_pair_indices, sum_own_class_pairs, vote_for_classes
from gpusvm.utils.arrays import (
    Array,
    Floats,
    Integers,
    Matrix,
    get_namespace,
    move_to_device_of,
    take_rows,
    to_dense,
    to_host,
)

CHUNK_VALUES = 1 << 22
"""The intermediate values of one chunk of rows, which bounds memory."""
MAX_BLOCK_VALUES = 1 << 24
"""The values that a caller should request at once, if it keeps only what it derives from them."""
ASSEMBLY_COST = 256
"""Of one class pair's value from its two sums, in multiply-adds."""


class Predictor(ABC):
    """Evaluates a model. Results are where X is; `device` is where a subclass may compute them."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def compute_values(self, X: Matrix, device: str = "auto", exact: bool = False) -> Array:
        """Rows × outputs in float64. `exact` rules out float32 kernel values."""

    @abstractmethod
    def predict_classes(self, X: Matrix, device: str = "auto") -> Array:
        """Each row's class index, by the votes of its float64 values. A tie goes to the first class."""

    def compute_own_pair_values(self, X: Matrix, labels: Integers, device: str) -> Floats:
        """Rows × slots, on the host: the values of only the pairs that include each row's label."""
        pairs = get_pair_indices(len(self.model.coefficients) + 1)
        table = np.empty((len(labels), pairs.shape[1]))
        for rows in _iterate_by_class(labels, 2 * MAX_BLOCK_VALUES // pairs.size):
            values = self.compute_values(take_rows(X, rows), device)
            flat_indices = np.arange(len(rows))[:, None] * values.shape[1] + pairs[labels[rows]]
            table[rows] = to_host(values.ravel()[move_to_device_of(flat_indices, values)])
        return table


class ArrayPredictor(Predictor):
    """Computes the values of a chunk of rows at a time, with the array library that holds them."""

    def compute_values(self, X: Matrix, device: str = "auto", exact: bool = False) -> Array:
        return apply_in_chunks(self._compute_chunk, X, self._count_chunk_rows(X))

    def predict_classes(self, X: Matrix, device: str = "auto") -> Array:
        class_count = len(self.model.coefficients) + 1
        return apply_in_chunks(
            lambda rows: vote_for_classes(self._compute_chunk(rows), class_count),
            X,
            self._count_chunk_rows(X),
        )

    @abstractmethod
    def _compute_chunk(self, X: Matrix) -> Array: ...

    def _count_chunk_rows(self, X: Matrix) -> int:
        return max(1, CHUNK_VALUES // max(2 * len(self.model.intercepts), X.shape[1]))


class ConstantPredictor(ArrayPredictor):
    """For a model with no support vectors."""

    def _compute_chunk(self, X: Matrix) -> Array:
        xp = get_namespace(X)
        return xp.zeros((X.shape[0], 1)) + xp.asarray(self.model.intercepts)


class WeightPredictor(ArrayPredictor):
    """One product with `weights`, columns of X × outputs. Any later columns of X have no weight."""

    def __init__(self, model: Model, weights: Floats) -> None:
        super().__init__(model)
        self._weights = weights

    def _compute_chunk(self, X: Matrix) -> Array:
        xp = get_namespace(X)
        if X.shape[1] > len(self._weights):
            X = X[:, : len(self._weights)]
        return X @ xp.asarray(self._weights) + xp.asarray(self.model.intercepts)


class KernelPredictor(ArrayPredictor):
    """Stores the float64 kernel values of a chunk, from the definitions in `kernels/`, and sums them."""

    def compute_own_pair_values(self, X: Matrix, labels: Integers, device: str) -> Floats:
        if not (device == "cpu" and self._has_many_classes):
            return super().compute_own_pair_values(X, labels, device)
        model = self.model
        table = model.intercepts[get_pair_indices(len(model.coefficients) + 1)[labels]]
        for rows in _iterate_by_class(labels, CHUNK_VALUES // model.coefficients.shape[1]):
            values = self._compute_kernel_values(to_host(take_rows(X, rows))).astype(float, copy=False)
            table[rows] += sum_own_class_pairs(
                values, labels[rows], model.coefficients, model.segment_offsets
            )
        return table

    def _compute_chunk(self, X: Matrix) -> Array:
        xp = get_namespace(X)
        values = self._compute_kernel_values(X)
        coefficients = xp.asarray(self.model.coefficients)
        sums = [
            coefficients[:, start:stop] @ values[:, start:stop].T
            for start, stop in pairwise(self.model.segment_offsets)
        ]
        return assemble_outputs(sums[0][None] if len(sums) == 1 else xp.stack(sums), self.model.intercepts)

    def _compute_kernel_values(self, X: Matrix) -> Array:
        return self.columns(X)

    def _count_chunk_rows(self, X: Matrix) -> int:
        return max(1, CHUNK_VALUES // max(2 * len(self.model.intercepts), self.model.coefficients.shape[1]))

    @cached_property
    def columns(self) -> KernelColumns:
        return KernelColumns(self.model.kernel, self.model.support_vectors)

    @cached_property
    def _has_many_classes(self) -> bool:
        """Whether assembling every pair costs a CPU more than computing the kernel values by NumPy."""
        model, vectors = self.model, self.model.support_vectors
        uses_blas = not scipy.sparse.issparse(vectors) and model.kernel.name != "laplacian"
        kernel_cost = model.coefficients.shape[1] + vectors.size / (ASSEMBLY_COST if uses_blas else 16)
        return len(model.coefficients) > 1 and kernel_cost < 2 * len(model.intercepts)


class GatherPredictor(KernelPredictor):
    """For precomputed kernel values, from which it gathers the support vectors' columns."""

    def _compute_kernel_values(self, X: Matrix) -> Array:
        return to_dense(X[:, get_namespace(X).asarray(self.model.support_vectors)])


def apply_in_chunks(function: Callable[[Matrix], Array], X: Matrix, row_count: int) -> Array:
    if X.shape[0] <= row_count:
        return function(X)
    parts = [function(X[start : start + row_count]) for start in range(0, X.shape[0], row_count)]
    return get_namespace(parts[0]).concatenate(parts)


def _iterate_by_class(labels: Integers, row_count: int) -> Iterator[Integers]:
    """The row indices, sorted by label, up to `row_count` at a time."""
    order = np.argsort(labels, kind="stable")
    step = max(1, row_count)
    return (order[start : start + step] for start in range(0, len(order), step))
