"""Operations on dense or sparse rows that kernels need: norms, centring, and dropping unused features."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse

from gpusvm.utils.arrays import (
    Array,
    Floats,
    Integers,
    Matrix,
    get_namespace,
    take_rows,
    to_host,
)
from gpusvm.utils.segments import Segments

MAX_SAMPLE_ROWS = 255
MIN_SAMPLE_ROWS = 31
SAMPLE_VALUES = 1 << 16

MAX_DENSIFIED_ENTRIES = 1 << 15
"""Up to this size, a dense operation takes less time than SciPy's overhead for a sparse one."""


def compute_squared_norms(X: Matrix) -> Array:
    if scipy.sparse.issparse(X):
        squares = X.tocsr().power(2, np.float64)
        return Segments(squares.indptr).sum_values(squares.data)
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    X = X.astype(np.float64, copy=False)
    return (X * X).sum(axis=1)


def normalize_rows(X: Matrix) -> Matrix:
    """Divide each row by its Euclidean norm, in float64. Zero rows are unchanged."""
    norms = compute_squared_norms(X) ** 0.5
    factors = 1 / (norms + (norms == 0))
    if scipy.sparse.issparse(X):
        return type(X)((X.data * np.repeat(factors, np.diff(X.indptr)), X.indices, X.indptr), X.shape)
    return X * factors[:, None]


def sample_rows(X: Matrix) -> Matrix:
    """A deterministic random sample of rows, on the host, with about `SAMPLE_VALUES` stored values."""
    rows_within_limit = SAMPLE_VALUES * X.shape[0] // max(X.size, 1)
    sample_size = min(MAX_SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, rows_within_limit))
    if X.shape[0] <= sample_size:
        return to_host(X)
    return to_host(take_rows(X, _choose_row_indices(X.shape[0], sample_size)))


@lru_cache(maxsize=16)
def _choose_row_indices(row_count: int, sample_size: int) -> Integers:
    return np.random.default_rng(0).choice(row_count, sample_size, replace=False)


def find_centre(sample: Matrix) -> Floats | None:
    """A centre for the data, or None for the origin.

    It holds each column's median, unless zero is common there. Subtracting it is exact for the commonest
    value, so it removes large offsets, keeps sparse data sparse, and makes two-valued columns sparse.
    """
    row_count, column_count = sample.shape
    columns: Any = slice(None)
    if scipy.sparse.issparse(sample):
        columns, nonzero_counts = np.unique(sample.indices, return_counts=True)
        columns = columns[nonzero_counts > 0.9 * row_count]
        sample = sample[:, columns].toarray()
    if not sample.size:
        return None
    medians = np.sort(sample, axis=0)[row_count // 2]
    zero_counts = (sample == 0).sum(axis=0)
    medians[zero_counts >= np.maximum(row_count / 10, (sample == medians).sum(axis=0))] = 0
    if not medians.any():
        return None
    centre = np.zeros(column_count)
    centre[columns] = medians
    return centre


def subtract_row(X: Matrix, row: Floats) -> Matrix:
    """Subtract `row` from each row of X, in float64. The result is sparse if X is."""
    if scipy.sparse.issparse(X):
        ones = scipy.sparse.csr_array(np.ones((X.shape[0], 1)))
        return (scipy.sparse.csr_array(X) - ones @ scipy.sparse.csr_array(row[None])).sorted_indices()
    return X - get_namespace(X).asarray(row)


def compute_l1_norms(X: Matrix) -> Floats:
    return np.asarray(abs(X).sum(axis=1, dtype=float)).ravel()


def find_used_features(X: Matrix) -> Integers | None:
    """The non-empty columns of a sparse X with far more columns than entries, as from hashing; else None."""
    return np.unique(X.indices) if scipy.sparse.issparse(X) and X.shape[1] > X.nnz + 1024 else None


def compact_columns(X: Matrix, features: Integers | None, order: int) -> Matrix:
    """Keep the columns `features` of X, and append one with the `order`-norm of the other columns.

    Kernel values against rows that use only `features` are unchanged.
    """
    if features is None:
        return X
    X = scipy.sparse.coo_array(to_host(X))
    is_kept = np.isin(X.col, features)
    dropped_powers = abs(X.data[~is_kept].astype(float)) ** order
    dropped_norms = np.bincount(X.row[~is_kept], dropped_powers, X.shape[0]) ** (1 / order)
    rows = np.concatenate([X.row[is_kept], np.flatnonzero(dropped_norms)])
    columns = np.full(len(rows), len(features))
    columns[: is_kept.sum()] = np.searchsorted(features, X.col[is_kept])
    values = X.data[is_kept]
    if dropped_norms.any():
        values = np.concatenate([values, dropped_norms[dropped_norms != 0]])
    return scipy.sparse.csr_array((values, (rows, columns)), (X.shape[0], len(features) + 1))
