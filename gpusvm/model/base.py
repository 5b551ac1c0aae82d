"""A trained model as plain arrays."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import scipy.sparse

from gpusvm.kernels.functions import Kernel
from gpusvm.kernels.rows import find_centre, sample_rows, subtract_row
from gpusvm.model.pairs import get_pair_indices
from gpusvm.utils.arrays import Floats, Integers, Matrix, compute_offsets, flush_rounding_error


@dataclass(frozen=True, eq=False)
class Model:
    """The function Σ coefficient · K(x, support vector) + intercept.

    Without `class_sizes`, each row of `coefficients` is one output. With them the layout is LIBSVM's:
    support vectors are sorted by class, there is a row for each other class, and the outputs are the pairs
    (0, 1), (0, 2) and so on, positive for the first class. A precomputed kernel's support vectors are column
    indices.
    """

    kernel: Kernel
    support_vectors: Matrix
    coefficients: Floats
    intercepts: Floats
    class_sizes: Integers | None = None

    def __reduce__(self) -> tuple:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def segment_offsets(self) -> Integers:
        """Of the runs of support vectors that are summed separately: the classes, if there are over two."""
        if self.class_sizes is None or len(self.class_sizes) == 2:
            return np.array([0, self.coefficients.shape[1]])
        return compute_offsets(self.class_sizes)

    @cached_property
    def coefficients_by_output(self) -> scipy.sparse.csr_array:
        """Outputs × support vectors."""
        offsets = self.segment_offsets
        if len(offsets) == 2:
            return scipy.sparse.csr_array(self.coefficients)
        slots, vectors = np.nonzero(self.coefficients)
        pairs = get_pair_indices(len(offsets) - 1)[offsets.searchsorted(vectors, "right") - 1, slots]
        shape = len(self.intercepts), self.coefficients.shape[1]
        return scipy.sparse.csr_array((self.coefficients[slots, vectors], (pairs, vectors)), shape)

    @cached_property
    def weights(self) -> Matrix:
        """Outputs × features: the linear kernel's w."""
        coefficients = self.coefficients_by_output
        vectors = self.support_vectors.astype(np.float64)
        if (centre := find_centre(sample_rows(vectors))) is None:
            return coefficients @ vectors
        # Only an output with an intercept has coefficients that must sum to zero.
        magnitudes = abs(coefficients).sum(axis=1) * (self.intercepts != 0)
        totals = flush_rounding_error(coefficients.sum(axis=1), magnitudes)
        shift = scipy.sparse.csr_array(totals[:, None]) @ scipy.sparse.csr_array(centre[None])
        return coefficients @ subtract_row(vectors, centre) + shift
