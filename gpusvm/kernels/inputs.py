"""Any kind of `kernel` parameter, reduced to a built-in kernel on the rows of a matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import clone

from gpusvm.kernels import FeatureMap, Kernel
from gpusvm.kernels.callables import (
    CallableKernel,
    check_sequence,
    count_samples,
    take_samples,
)
from gpusvm.kernels.gamma import resolve_gamma
from gpusvm.utils.arrays import Floats, Matrix
from gpusvm.utils.validation import check_matrix

KERNELS_WITH_GAMMA = ("poly", "rbf", "sigmoid", "laplacian")
BUILT_IN_KERNELS = ("linear", "cosine", "precomputed", *KERNELS_WITH_GAMMA)


@dataclass(frozen=True)
class InputTransformer:
    """Converts samples to rows: to features with `feature_map`, or to kernel values with `function`.

    If both are None, the samples are already rows, and `check_rows` validates them.
    """

    feature_map: FeatureMap | None = None
    function: CallableKernel | None = None

    @classmethod
    def fit(cls, kernel: Any, X: Any, check_rows: Callable[[Any], Matrix] = check_matrix) -> tuple[Self, Any]:
        """Return the transformer for the training samples X, and X as `read_samples` would return it."""
        if isinstance(kernel, str):
            return cls(), check_rows(X)
        samples = check_sequence(X)
        if isinstance(kernel, FeatureMap):
            feature_map = clone(kernel)
            return cls(feature_map), check_matrix(feature_map.fit_transform(samples))
        return cls(function=CallableKernel(kernel, samples)), samples

    def read_samples(self, X: Any, check_rows: Callable[[Any], Matrix] = check_matrix) -> Any:
        """Return X as a matrix. For `function`, return the sequence, since its kernel matrix may be huge."""
        if self.function is not None:
            return check_sequence(X)
        if self.feature_map is not None:
            return check_matrix(self.feature_map.transform(check_sequence(X)))
        return check_rows(X)

    def iterate_blocks(self, samples: Any, max_rows: int) -> Iterator[Matrix]:
        """Yield consecutive blocks of the result of `read_samples`, as input matrices for a `Model`."""
        block_rows = max(1, max_rows if self.function is None else min(max_rows, self.function.block_rows))
        for start in range(0, count_samples(samples), block_rows):
            block = take_samples(samples, start, start + block_rows)
            yield block if self.function is None else self.function.compute_rows(block)

    def build_training_matrix(self, training_samples: Any) -> Matrix:
        """Return the solver's input: the samples themselves, or their Gram matrix if `function` is set."""
        return training_samples if self.function is None else self.function.compute_gram()


def resolve_kernel(
    kernel: Any, gamma: float | str, degree: int, coef0: float, rows: Matrix, weights: Floats
) -> Kernel:
    """Return the `Kernel` for the `rows` of an `InputTransformer`, with `gamma` resolved on those rows."""
    if not isinstance(kernel, str):
        return Kernel("linear" if isinstance(kernel, FeatureMap) else "precomputed")
    if kernel not in KERNELS_WITH_GAMMA:
        return Kernel(kernel)
    return Kernel(kernel, resolve_gamma(gamma, rows, weights), int(degree), float(coef0))
