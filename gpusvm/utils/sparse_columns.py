"""The used columns of a CSR matrix, in time and memory that do not grow with its width."""

import numpy as np
import scipy.sparse

from gpusvm.utils.arrays import Integers


def find_used_columns(X: scipy.sparse.csr_array) -> Integers:
    return np.flatnonzero(np.bincount(X.indices)) if X.shape[1] <= X.nnz else np.unique(X.indices)


def search_columns(columns: Integers, X: scipy.sparse.csr_array) -> Integers:
    """Return `columns.searchsorted(X.indices)`, by a lookup table unless X is too wide for one."""
    if X.shape[1] > X.nnz:
        return columns.searchsorted(X.indices).astype(X.indices.dtype)
    return columns.searchsorted(np.arange(X.shape[1])).astype(X.indices.dtype).take(X.indices)


def select_columns(X: scipy.sparse.csr_array, columns: Integers) -> scipy.sparse.csr_array:
    """Return `X[:, columns]`. `columns` must be sorted and include every column with a stored entry."""
    shape = X.shape[0], max(len(columns), 1)
    return scipy.sparse.csr_array((X.data, search_columns(columns, X), X.indptr), shape)
