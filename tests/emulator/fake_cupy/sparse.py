"""The subset of `cupyx.scipy.sparse` that copies a CSR matrix to and from the device."""

from typing import Any

import scipy.sparse

from .creation import asarray


class csr_matrix:
    format = "csr"
    ndim = 2

    def __init__(self, arg1: Any):
        matrix = arg1.tocsr()
        if matrix.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self.data, self.indices, self.indptr = map(asarray, (matrix.data, matrix.indices, matrix.indptr))
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self.nnz = matrix.nnz

    def get(self) -> scipy.sparse.csr_matrix:
        return scipy.sparse.csr_matrix((self.data.get(), self.indices.get(), self.indptr.get()), self.shape)


def issparse(x: object) -> bool:
    return isinstance(x, csr_matrix)
