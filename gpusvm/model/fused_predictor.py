"""Evaluating a model with a backend's fused kernels, in the cheapest arithmetic that is accurate enough."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpusvm.backends import choose_backend
from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Points
from gpusvm.model.base import Model
from gpusvm.model.pairs import assemble_outputs, vote_for_classes
from gpusvm.model.predictor import CHUNK_VALUES, KernelPredictor, apply_in_chunks
from gpusvm.operators import FeatureOperator
from gpusvm.utils.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Booleans,
    Floats,
    Matrix,
    get_namespace,
    is_on_device,
    move_to_device_of,
    take_rows,
    to_device,
    to_host,
)

FEW_ROWS = 64
SMALL_WORK = 2e6
"""Up to this many rows or multiply-adds are left to NumPy, which has no set-up and nothing to compile."""
CHUNK_WORK = 3e10
"""The multiply-adds of one chunk of rows, which bounds the delay of an interrupt."""
FLOAT32_ERROR = 1e-4
"""Float32 data gets float32 kernel values if the result's error is under this, relative to its scale."""
VOTING_ERROR = 0.05
"""Voting starts in float32 if its error is under this, since few rows then have to be recomputed."""
TRUNCATED_VOTING_ERROR = 0.25
"""Before that it starts on tensor cores, which are several times faster, if that error is under this."""


class ErrorBudget(NamedTuple):
    """The typical error up to which each kind of float32 arithmetic is used; 0 rules it out."""

    truncated: float
    rounded: float

    def tighten(self, used: Points) -> "ErrorBudget":
        """The budget for the rows that the arithmetic of these points could not decide."""
        return ErrorBudget(0.0, self.rounded if used.allows_truncation else 0.0)


class FusedPredictor(KernelPredictor):
    """Keeps the encoded support vectors for each device that it has used."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._operators: dict[str, FeatureOperator] = {}
        slot_count, vector_count = model.coefficients.shape
        self._work_per_row = model.support_vectors.size + (16 + slot_count) * vector_count + 1

    def compute_values(self, X: Matrix, device: str = "auto", exact: bool = False) -> Array:
        if self._is_small(X, device):
            return super().compute_values(X)
        exact = exact or FLOAT64 in (X.dtype, self.model.support_vectors.dtype)
        max_error = 0.0 if exact else FLOAT32_ERROR * min(1.0, self._max_coefficient)
        compute = partial(self._compute_fused_values, ErrorBudget(max_error, max_error))
        return self._run_on_backend(compute, X, device, 2 * len(self.model.intercepts))

    def predict_classes(self, X: Matrix, device: str = "auto") -> Array:
        if self._is_small(X, device):
            return super().predict_classes(X)
        predict = partial(self._predict_fused_classes, ErrorBudget(TRUNCATED_VOTING_ERROR, VOTING_ERROR))
        return self._run_on_backend(predict, X, device, 2 * len(self.model.segment_offsets))

    def _is_small(self, X: Matrix, device: str) -> bool:
        is_small = X.shape[0] <= FEW_ROWS or X.shape[0] * self._work_per_row <= SMALL_WORK
        return is_small and device in ("auto", "cpu") and not is_on_device(X)

    def _run_on_backend(
        self, function: Callable[[Backend, Matrix], Array], X: Matrix, device: str, values_per_row: int
    ) -> Array:
        row_count = X.shape[0]
        with choose_backend(device, row_count * self._work_per_row, X) as backend:
            step = min(CHUNK_VALUES // values_per_row, max(1024, int(CHUNK_WORK / self._work_per_row)))
            if not scipy.sparse.issparse(self.model.support_vectors):  # so X is copied as dense rows
                step = min(step, max(1024, CHUNK_VALUES // X.shape[1]))
            step = backend.scale_batch_size(step, max(values_per_row, X.size // row_count))
            result = apply_in_chunks(partial(function, backend), X, max(1, step))
            return get_namespace(X).asarray(result) if is_on_device(X) else to_host(result)

    def _compute_fused_values(self, budget: ErrorBudget, backend: Backend, X: Matrix) -> Array:
        """Values within about the `budget`, and in float64 for each row with an uncertain sign."""
        model = self.model
        rows, vectors, errors = self._encode_rows(backend, X, budget, 0)
        coefficients = to_device(backend.xp, model.coefficients)
        sums = backend.compute_product(rows, vectors, coefficients, model.segment_offsets)
        values = assemble_outputs(sums, model.intercepts)
        if not errors.any():
            return values
        is_uncertain = (to_host(abs(values).min(axis=1)) <= errors) | (errors > 16 * max(budget))
        recompute = partial(self._compute_fused_values, budget.tighten(rows), backend)
        return _recompute_rows(values, is_uncertain, X, recompute)

    def _predict_fused_classes(self, budget: ErrorBudget, backend: Backend, X: Matrix) -> Array:
        model, xp = self.model, backend.xp
        if len(model.intercepts) == 1:
            return vote_for_classes(self._compute_fused_values(budget, backend, X), 2)
        # A class's terms all have one sign, and are summed in the kernel's precision.
        rows, vectors, errors = self._encode_rows(backend, X, budget, np.diff(model.segment_offsets).max())
        coefficients = to_device(xp, model.coefficients)
        votes = backend.count_votes(
            rows,
            vectors,
            coefficients,
            model.segment_offsets,
            xp.asarray(model.intercepts),
            xp.asarray(errors),
        )
        certain_votes, possible_votes = to_host(votes)
        winners = certain_votes.argmax(axis=0)
        winner_entries = winners, np.arange(len(winners))
        possible_votes[winner_entries] = certain_votes[winner_entries]
        recompute = partial(self._predict_fused_classes, budget.tighten(rows), backend)
        return _recompute_rows(winners, possible_votes.argmax(axis=0) != winners, X, recompute)

    def _encode_rows(
        self, backend: Backend, X: Matrix, budget: ErrorBudget, float32_term_count: int
    ) -> tuple[Points, Points, Floats]:
        """The points of X and of the support vectors, and a bound on each row's error from float32."""
        model = self.model
        if cached := self._operators.get(backend.name):
            operator = copy(cached)  # other threads may be predicting too
            operator.backend = backend
        else:
            operator = FeatureOperator(backend, model.kernel, backend.make_resident(model.support_vectors))
        summation_error = (8 + float32_term_count / 2) * float(np.finfo(FLOAT32).eps)
        error = (4 * operator.estimate_rounding(FLOAT32) + summation_error) * self._coefficient_l2_norm
        typical_magnitude = operator.estimate_magnitude(operator.typical_norm)
        bias = operator.truncation and operator.truncation * self._coefficient_l1_norm
        truncates = bias > 0 and (error + bias) * typical_magnitude <= budget.truncated
        error += truncates * bias
        is_float32 = truncates or error * typical_magnitude <= budget.rounded
        rows, vectors, norms = operator.encode_against(X, FLOAT32 if is_float32 else FLOAT64)
        rows, vectors = (points._replace(allows_truncation=int(truncates)) for points in (rows, vectors))
        self._operators[backend.name] = operator
        if rows.bias.dtype == FLOAT64:
            return rows, vectors, np.zeros(len(norms))
        return rows, vectors, error * np.maximum(operator.estimate_magnitude(norms), typical_magnitude)

    @cached_property
    def _coefficient_l2_norm(self) -> float:
        """An upper bound over the outputs, as is the next."""
        return self._bound_output_sum(self.model.coefficients**2) ** 0.5

    @cached_property
    def _coefficient_l1_norm(self) -> float:
        return self._bound_output_sum(abs(self.model.coefficients))

    @cached_property
    def _max_coefficient(self) -> float:
        return float(abs(self.model.coefficients).max())

    def _bound_output_sum(self, values: Floats) -> float:
        starts = np.minimum(self.model.segment_offsets[:-1], values.shape[1] - 1)
        return float(min(len(starts), 2) * np.add.reduceat(values, starts, axis=1).max())


def _recompute_rows(
    results: Array, is_uncertain: Booleans, X: Matrix, compute: Callable[[Matrix], Array]
) -> Array:
    if len(rows := np.flatnonzero(is_uncertain)):
        results[move_to_device_of(rows, results)] = compute(take_rows(X, rows))
    return results
