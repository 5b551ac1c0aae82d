"""Kernel matrices on a backend, behind the `KernelOperator` interface."""

from gpusvm.backends.protocol import Backend
from gpusvm.kernels.functions import Kernel
from gpusvm.operators.features import FeatureOperator
from gpusvm.operators.precomputed import PrecomputedOperator
from gpusvm.operators.protocol import KernelOperator
from gpusvm.utils.arrays import Matrix

__all__ = ["FeatureOperator", "KernelOperator", "PrecomputedOperator", "create_operator"]


def create_operator(
    backend: Backend, kernel: Kernel, X: Matrix, *, centre_linear: bool = False
) -> KernelOperator:
    """The kernel matrix of the rows of X, which for a precomputed kernel is X itself.

    `centre_linear` allows a linear kernel to be computed on centred rows; see `KernelOperator.centring`.
    """
    if kernel.is_precomputed:
        return PrecomputedOperator(backend, X)
    return FeatureOperator(backend, kernel, backend.make_resident(X), centre_linear=centre_linear)
