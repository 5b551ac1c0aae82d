"""A kernel matrix that is given, by the user or by a callable kernel."""

import numpy as np

from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Cache, Points
from gpusvm.kernels.functions import Kernel
from gpusvm.operators.points import build_empty_points
from gpusvm.utils.arrays import (
    FLOAT64,
    Array,
    Floats,
    Integers,
    Matrix,
    is_on_device,
    take_block,
    take_rows,
    to_float64,
)

STREAMED_ENTRIES = 2**22
"""Converted or uploaded at a time, for a product with a matrix that is not float64 on the backend."""


class PrecomputedOperator:
    """A `KernelOperator`. A host matrix is uploaded only for `build_records`, so it need not fit a GPU."""

    kernel = Kernel("precomputed")
    is_stored = True
    entry_cost = 0.0
    centring = None

    def __init__(self, backend: Backend, X: Matrix) -> None:
        self.backend = backend
        self.X = backend.make_resident(X) if is_on_device(X) else X

    def compute_diagonal(self) -> Floats:
        return self.kernel.compute_diagonal(self.X)

    def compute_block(self, rows: Integers | None = None, columns: Integers | None = None) -> Array:
        xp = self.backend.xp
        if rows is not None and columns is not None:
            return to_float64(xp, take_block(self.X, rows, columns))
        if columns is not None:  # by symmetry, which reads contiguous memory
            return xp.ascontiguousarray(self.compute_block(columns).T)
        return to_float64(xp, self.X if rows is None else take_rows(self.X, rows))

    def multiply_vectors(self, vectors: Array, *, max_rows: int, dtype: np.dtype = FLOAT64) -> Array:
        xp, X = self.backend.xp, self.X
        if X.dtype == FLOAT64 and is_on_device(X) == is_on_device(vectors):
            return X @ vectors
        step = max(1, STREAMED_ENTRIES // len(X))
        return xp.concatenate(
            [to_float64(xp, X[start : start + step]) @ vectors for start in range(0, len(X), step)]
        )

    def build_records(self, dtype: np.dtype) -> tuple[Points, Cache]:
        self.X = X = self.backend.xp.ascontiguousarray(self.backend.make_resident(self.X))
        gram_matrix = Cache(X.ravel(), stride=len(X), slot_count=len(X), is_gram_matrix=1, is_exact=1)
        return build_empty_points(self.backend.xp, X.dtype), gram_matrix
