"""A kernel matrix computed from feature rows. Centring, layout and arithmetic are chosen from the data."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from gpusvm.backends.protocol import Backend, Rows
from gpusvm.backends.records import DIFFERENCE, OVERLAP, PRODUCT, Points
from gpusvm.kernels.functions import CANCELLATION_LIMIT, Kernel
from gpusvm.kernels.rows import (
    compact_columns,
    compute_l1_norms,
    compute_squared_norms,
    find_centre,
    find_used_features,
    normalize_rows,
    sample_rows,
    subtract_row,
)
from gpusvm.operators.centring import LinearCentring
from gpusvm.operators.points import build_points, estimate_magnitude, get_default_metric
from gpusvm.utils.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Floats,
    Integers,
    Matrix,
    take_rows,
    to_dense,
    to_device,
    to_host,
    to_sparse,
)

DENSE_LIMIT = 1 << 25
"""Sparse input with at most this many entries, zeros included, may be densified for accuracy."""
SPARSE_CANCELLATION_LIMIT = 1e6
"""Differences of sparse rows are slow, so they are used only once a float64 product keeps under 9 digits."""
CENTRING_GAIN = 0.8
"""Centring copies the data, so it has to reduce the norms or the nonzeros below this fraction."""


class FeatureOperator:
    """A `KernelOperator` over dense or sparse rows, which also encodes other rows to be paired with them.

    Centring changes a linear kernel's values, so it needs `centre_linear`.
    """

    is_stored = False

    def __init__(self, backend: Backend, kernel: Kernel, X: Matrix, *, centre_linear: bool = False) -> None:
        self.backend = backend
        self.kernel = kernel
        self.metric = get_default_metric(kernel)
        self._used_features = find_used_features(X)
        self.X = compact_columns(X, self._used_features, kernel.norm_order)
        self.sample = sample = sample_rows(self.X)
        may_centre = kernel.stationary or (centre_linear and kernel.name == "linear")
        self.centre = find_centre(sample) if may_centre else None
        if self.centre is not None:
            centred = subtract_row(sample, self.centre)
            if _is_centring_worthwhile(sample, centred):
                sample = centred
            else:
                self.centre = None
        self._nonzeros_per_row = _count_nonzeros_per_row(sample)
        self.is_sparse = backend.prefers_sparse(self.X, self._nonzeros_per_row / self.X.shape[1])
        norms = self._compute_host_norms(normalize_rows(sample) if kernel.name == "cosine" else sample)
        self.typical_norm = float(norms.mean())
        self._points: dict[np.dtype, Points] = {}

    @property
    def entry_cost(self) -> float:
        return self._nonzeros_per_row * self.backend.traits.sparse_cost if self.is_sparse else self.X.shape[1]

    @cached_property
    def centring(self) -> LinearCentring | None:
        if self.kernel.name == "linear" and self.centre is not None:
            return LinearCentring(self.X, self.centre)
        return None

    def compute_diagonal(self) -> Floats:
        return self.kernel.compute_diagonal(self.X)

    def compute_block(self, rows: Integers | None = None, columns: Integers | None = None) -> Array:
        points = self.get_points(FLOAT64)
        left = points if rows is None else self.encode_subset(rows, FLOAT64)
        if columns is rows:  # a backend computes half of a symmetric block
            return self.backend.compute_block(left, left)
        return self.backend.compute_block(
            left, points if columns is None else self.encode_subset(columns, FLOAT64)
        )

    def multiply_vectors(self, vectors: Array, *, max_rows: int, dtype: np.dtype = FLOAT64) -> Array:
        backend, points = self.backend, self.get_points(dtype)
        row_count, output_count = vectors.shape
        step = row_count if output_count == 1 or backend.traits.fuses_multiple_outputs else max_rows
        coefficients = backend.xp.ascontiguousarray(vectors.T)
        parts = (points.slice_rows(start, step) for start in range(0, row_count, step))
        return backend.xp.concatenate([backend.compute_product(part, points, coefficients) for part in parts])

    def build_records(self, dtype: np.dtype) -> tuple[Points, None]:
        return self.get_points(dtype), None

    def get_points(self, dtype: np.dtype) -> Points:
        """The points of X, in float64 if its kernel values do not fit float32. It also sets `norms`."""
        if dtype not in self._points:
            rows = self._prepare_rows(self.X, dtype)
            self.norms = to_host(rows.norms)
            if self._would_cancel():
                self.metric = DIFFERENCE
                if self.is_sparse and self._may_densify:
                    self.is_sparse = False
                    rows = self._prepare_rows(self.X, dtype)
            is_in_range = self._check_range(self.norms, dtype)
            points = self._build_points(rows, dtype) if is_in_range else self.get_points(FLOAT64)
            self._points = self._points | {dtype: points}  # a new dict, which shallow copies do not share
        return self._points[dtype]

    def encode_against(self, Z: Matrix, dtype: np.dtype) -> tuple[Points, Points, Floats]:
        """The points of Z and of X, in one precision that both fit, and the norms of Z."""
        points = self.get_points(dtype)
        dtype = points.bias.dtype
        rows = self._prepare_rows(compact_columns(Z, self._used_features, self.kernel.norm_order), dtype)
        norms = to_host(rows.norms)
        if not self._check_range(norms, dtype):
            return self.encode_against(Z, FLOAT64)
        return self._build_points(rows, dtype), points, norms

    def encode_subset(self, indices: Integers, dtype: np.dtype) -> Points:
        """The points of some rows of X. `get_points` must have chosen the metric."""
        return self._build_points(self._prepare_rows(take_rows(self.X, indices), dtype), dtype)

    def estimate_magnitude(self, norm: Any) -> Any:
        """The factor by which a kernel value's error grows for rows of this `norm`."""
        return estimate_magnitude(self.kernel, self.metric, norm)

    def estimate_rounding(self, dtype: np.dtype) -> float:
        """The typical error of a kernel value, per unit of magnitude."""
        return float(np.finfo(dtype).eps) / 2 * (1 + math.sqrt(self._nonzeros_per_row) / 4)

    @property
    def truncation(self) -> float:
        """The bias of a float32 kernel value, per unit of magnitude, where tensor cores may compute it.

        Unlike rounding errors, those of many terms do not average out.
        """
        if self.metric != PRODUCT or self.is_sparse:
            return 0.0
        return self.backend.traits.truncation * self.X.shape[1] * float(np.finfo(FLOAT32).eps)

    def _would_cancel(self) -> bool:
        limit = CANCELLATION_LIMIT if self._may_densify else SPARSE_CANCELLATION_LIMIT
        return self.kernel.name == "rbf" and self.kernel.gamma * self.norms.max() > limit

    @property
    def _may_densify(self) -> bool:
        is_sparse_input = self.is_sparse and scipy.sparse.issparse(self.X)
        return not is_sparse_input or math.prod(self.X.shape) <= DENSE_LIMIT

    def _check_range(self, norms: Floats, dtype: np.dtype) -> bool:
        """Whether `dtype` holds the kernel of rows with these norms. Raises if even float64 does not."""
        max_norm = float(norms.max())
        magnitude = self.estimate_magnitude(max_norm)
        if dtype == FLOAT32:
            return 1e-12 < magnitude < (1e4 if self.kernel.stationary else 1e15) and 1e-24 < max_norm < 1e30
        if not max(magnitude, max_norm) < 1e290:
            raise self.kernel.create_overflow_error()
        return True

    def _compute_host_norms(self, X: Matrix) -> Floats:
        return compute_l1_norms(X) if self.metric == OVERLAP else compute_squared_norms(X)

    def _prepare_rows(self, X: Matrix, dtype: np.dtype) -> Rows:
        xp = self.backend.xp
        X = to_host(X) if self.is_sparse else self.backend.make_resident(X)
        X = normalize_rows(X) if self.kernel.name == "cosine" else X
        if not (self.is_sparse and (scipy.sparse.issparse(self.X) or scipy.sparse.issparse(X))):
            return self.backend.prepare_dense_rows(
                to_dense(X), self.centre, dtype, sparse=self.is_sparse, order=self.kernel.norm_order
            )
        X = to_sparse(X)
        with np.errstate(over="ignore"):
            X = (X if self.centre is None else subtract_row(X, self.centre)).astype(dtype, copy=False)
        return Rows(
            values=to_device(xp, np.ascontiguousarray(X.data)),
            indptr=to_device(xp, X.indptr.astype(np.int64)),
            indices=to_device(xp, X.indices.astype(np.int32)),
            width=X.shape[1],
            max_length=int(np.diff(X.indptr).max()),
            norms=to_device(xp, self._compute_host_norms(X)),
        )

    def _build_points(self, rows: Rows, dtype: np.dtype) -> Points:
        return build_points(self.backend.xp, self.kernel, self.metric, rows, dtype)


def _is_centring_worthwhile(sample: Matrix, centred: Matrix) -> bool:
    if compute_squared_norms(centred).sum() < CENTRING_GAIN * compute_squared_norms(sample).sum():
        return True
    return _count_nonzeros_per_row(centred) < CENTRING_GAIN * _count_nonzeros_per_row(sample)


def _count_nonzeros_per_row(X: Matrix) -> float:
    return (X.nnz if scipy.sparse.issparse(X) else np.count_nonzero(X)) / X.shape[0]
