"""Operands for calling a backend's primitives directly."""

from typing import Any

import numpy as np

from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Points
from gpusvm.kernels import Kernel
from gpusvm.operators import FeatureOperator
from gpusvm.utils.arrays import Matrix


def encode_points(
    backend: Backend, kernel: Kernel, dtype: Any, X: Matrix, Z: Matrix = None
) -> tuple[Points, Points]:
    """The points of X and of Z, or of X twice. They are float64 if the kernel does not fit `dtype`."""
    if Z is None:
        points = FeatureOperator(backend, kernel, X).get_points(np.dtype(dtype))
        return points, points
    return FeatureOperator(backend, kernel, Z).encode_against(X, np.dtype(dtype))[:2]
