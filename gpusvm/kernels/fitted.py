"""A `kernel` parameter together with the training samples that it is evaluated against."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpusvm.kernels.callables import count_samples
from gpusvm.kernels.functions import Kernel
from gpusvm.kernels.inputs import InputTransformer, resolve_kernel
from gpusvm.utils.arrays import Floats, to_dense, to_host
from gpusvm.utils.migrations import migrate_fields


@dataclass(frozen=True)
class FittedKernel:
    kernel: Kernel
    training_samples: Any
    """As `transformer.read_samples` returns them."""
    transformer: InputTransformer

    @classmethod
    def fit(
        cls, X: Any, kernel: Any, gamma: float | str, degree: int, coef0: float, weights: Floats | None = None
    ) -> Self:
        """Validate the samples X, and learn from them what the kernel needs: `gamma`, or its columns."""
        transformer, samples = InputTransformer.fit(kernel, X)
        samples = to_dense(samples) if kernel == "precomputed" else samples
        weights = np.ones(count_samples(samples)) if weights is None else weights
        return cls(resolve_kernel(kernel, gamma, degree, coef0, samples, weights), samples, transformer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_fields(state))

    def __len__(self) -> int:
        return count_samples(self.training_samples)

    def replace_gamma(self, gamma: float) -> Self:
        return replace(self, kernel=replace(self.kernel, gamma=gamma))

    def copy_to_host(self) -> Self:
        return replace(self, training_samples=to_host(self.training_samples))

    def compute_diagonal(self) -> Floats:
        """K(x, x) for each training sample, in float64."""
        return (self.transformer.function or self.kernel).compute_diagonal(self.training_samples)
