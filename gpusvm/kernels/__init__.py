"""Kernel functions of vectors, and feature maps for data that is not vectors."""

from typing import TYPE_CHECKING

from gpusvm.utils.lazy import create_lazy_exports

if TYPE_CHECKING:
    from gpusvm.kernels.functions import Kernel as Kernel
    from gpusvm.kernels.structured import FeatureMap as FeatureMap
    from gpusvm.kernels.structured import Spectrum as Spectrum
    from gpusvm.kernels.structured import WeisfeilerLehman as WeisfeilerLehman

else:
    __getattr__, __dir__, __all__ = create_lazy_exports(
        __name__, {"functions": "Kernel", "structured": "FeatureMap Spectrum WeisfeilerLehman"}
    )
