"""The interface through which solvers read a kernel matrix."""

from typing import Protocol

import numpy as np

from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Cache, Points
from gpusvm.kernels.functions import Kernel
from gpusvm.operators.centring import LinearCentring
from gpusvm.utils.arrays import FLOAT64, Array, Floats, Integers, Matrix


class KernelOperator(Protocol):
    """The symmetric kernel matrix K of the training rows, on one backend."""

    backend: Backend
    kernel: Kernel
    X: Matrix
    """The rows from which `kernel` gives the entries."""
    is_stored: bool
    """Whether the entries are read, and so are exact, rather than computed."""

    @property
    def entry_cost(self) -> float:
        """The multiply-adds that compute one entry."""

    @property
    def centring(self) -> LinearCentring | None:
        """If the entries are those of a linear kernel on centred rows, the correction to the true kernel."""

    def compute_diagonal(self) -> Floats:
        """In float64, on the host."""

    def compute_block(self, rows: Integers | None = None, columns: Integers | None = None) -> Array:
        """K[rows, columns] in float64, on the backend. None selects all; only all of K may be a view."""

    def multiply_vectors(self, vectors: Array, *, max_rows: int, dtype: np.dtype = FLOAT64) -> Array:
        """K @ vectors in float64, from entries of at least this `dtype`, storing at most `max_rows` of K."""

    def build_records(self, dtype: np.dtype) -> tuple[Points, Cache | None]:
        """K as the fused primitives take it: points of at least this `dtype`, and any stored matrix."""
