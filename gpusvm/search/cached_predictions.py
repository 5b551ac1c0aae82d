"""Validation values from the solver's own kernel values, so that scoring computes none again."""

from dataclasses import dataclass

import numpy as np

from gpusvm.model import LazyPredictor, Model
from gpusvm.model.pairs import vote_for_classes
from gpusvm.operators.sums import SumJobs
from gpusvm.solver import Solver
from gpusvm.utils.arrays import Array, Floats, Integers, Matrix
from gpusvm.utils.segments import Segments


class CachedPredictor(LazyPredictor):
    """Returns the stored values for the very matrices that it has them for, and computes any others."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.cached_values: list[tuple[Matrix, Floats]] = []

    def compute_values(self, X: Matrix, device: str = "auto", exact: bool = False) -> Array:
        values = self._find_values(X)
        return super().compute_values(X, device, exact) if values is None else values.copy()

    def predict_classes(self, X: Matrix, device: str = "auto") -> Array:
        if (values := self._find_values(X)) is None:
            return super().predict_classes(X, device)
        return vote_for_classes(values, len(self.model.coefficients) + 1)

    def _find_values(self, X: Matrix) -> Floats | None:
        return next((values for rows, values in self.cached_values if rows is X), None)


@dataclass(frozen=True)
class PredictionRequest:
    """A predictor's values on X. `support` and `rows` index the solver's rows."""

    predictor: CachedPredictor
    support: Integers
    X: Matrix
    rows: Integers


def fill_prediction_caches(solver: Solver, requests: list[PredictionRequest]) -> None:
    """Compute all the values in one pass over the solver's points or Gram matrix."""
    if not requests:
        return
    vectors, coefficients, term_counts = zip(
        *(_list_terms(request.predictor.model) for request in requests), strict=True
    )
    output_counts = list(map(len, term_counts))
    row_counts = np.array([len(request.rows) for request in requests])
    jobs = SumJobs(
        rows=np.concatenate(
            [np.tile(request.rows, count) for request, count in zip(requests, output_counts, strict=True)]
        ),
        row_segments=Segments.from_sizes(np.repeat(row_counts, output_counts)),
        term_rows=np.concatenate(
            [request.support[indices] for request, indices in zip(requests, vectors, strict=True)]
        ),
        weights=np.concatenate(coefficients),
        term_segments=Segments.from_sizes(np.concatenate(term_counts)),
    )
    sums_by_request = np.split(solver.compute_sums(jobs), np.cumsum(row_counts * output_counts)[:-1])
    for request, sums in zip(requests, sums_by_request, strict=True):
        values = sums.reshape(-1, len(request.rows)).T + request.predictor.model.intercepts
        request.predictor.cached_values.append((request.X, values))


def _list_terms(model: Model) -> tuple[Integers, Floats, Integers]:
    """The support vectors and the coefficients of each output in turn, and how many each output has."""
    if len(model.intercepts) == 1:
        return np.arange(model.coefficients.size), model.coefficients[0], np.array([model.coefficients.size])
    table = model.coefficients_by_output
    return table.indices, table.data, np.diff(table.indptr)
