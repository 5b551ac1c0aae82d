"""Choosing the cheapest way to evaluate a model."""

from functools import cached_property

import numpy as np

from gpusvm.model.base import Model
from gpusvm.model.fused_predictor import FusedPredictor
from gpusvm.model.predictor import (
    ConstantPredictor,
    GatherPredictor,
    KernelPredictor,
    Predictor,
    WeightPredictor,
)
from gpusvm.utils.arrays import Array, Matrix, to_dense

MAX_WEIGHTS = 1 << 25
GATHER_COST = 16
"""Of gathering one of a row's precomputed values, in multiply-adds of a product with all of them."""


def create_predictor(model: Model, *, fused: bool = True) -> Predictor:
    """With `fused=False` it never uses a backend's kernels."""
    if not model.coefficients.size:
        return ConstantPredictor(model)
    output_count = len(model.intercepts)
    if model.kernel.is_precomputed:
        columns = model.support_vectors
        if output_count * (columns.max() + 1) > GATHER_COST * len(columns):
            return GatherPredictor(model)
        weights = np.zeros((columns.max() + 1, output_count))
        np.add.at(weights, columns, model.coefficients_by_output.toarray().T)
        return WeightPredictor(model, weights)
    vector_count, width = model.support_vectors.shape
    max_weights = MAX_WEIGHTS if output_count <= vector_count else MAX_WEIGHTS // 128
    if model.kernel.name == "linear" and output_count * width <= max_weights:
        return WeightPredictor(model, np.ascontiguousarray(to_dense(model.weights).T))
    return FusedPredictor(model) if fused else KernelPredictor(model)


class LazyPredictor(Predictor):
    """Calls `create_predictor` on first use, since that may compute weights which a fit does not need."""

    def compute_values(self, X: Matrix, device: str = "auto", exact: bool = False) -> Array:
        return self._delegate.compute_values(X, device, exact)

    def predict_classes(self, X: Matrix, device: str = "auto") -> Array:
        return self._delegate.predict_classes(X, device)

    @cached_property
    def _delegate(self) -> Predictor:
        return create_predictor(self.model)
