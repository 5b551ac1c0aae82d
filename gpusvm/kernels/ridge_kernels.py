"""The kernels that scikit-learn's `KernelRidge` accepts and its SVMs do not."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import check_array

from gpusvm.kernels.callables import check_sequence
from gpusvm.kernels.fitted import FittedKernel
from gpusvm.utils._sklearn_compat import safe_indexing
from gpusvm.utils.arrays import Floats, adopt_device_array


def fit_ridge_kernel(estimator: Any, X: Any, weights: Floats | None = None) -> FittedKernel:
    """Fit the kernel of a gpusvm or scikit-learn `KernelRidge` to the training samples X."""
    kernel = "poly" if estimator.kernel == "polynomial" else estimator.kernel
    gamma = "auto" if estimator.gamma is None else estimator.gamma
    if callable(kernel):
        kernel = partial(kernel, **estimator.kernel_params) if estimator.kernel_params else kernel
        if not _is_block_function(kernel, check_sequence(X)):
            kernel = PairwiseKernel(kernel)
    elif kernel in ("chi2", "additive_chi2") or (kernel == "poly" and estimator.degree % 1):
        parameters = {"degree": estimator.degree, "coef0": estimator.coef0}
        if estimator.gamma not in (None, "auto"):
            parameters["gamma"] = estimator.gamma
        kernel = NamedKernel(kernel, parameters)
    return FittedKernel.fit(X, kernel, gamma, estimator.degree, estimator.coef0, weights)


def _is_block_function(function: Callable[[Any, Any], Any], samples: Any) -> bool:
    """Whether a function maps two sets of samples to their matrix, and not two samples to a number."""
    # A function of two rows may return the right shape by chance, but not in both orders.
    two_samples, three_samples = (safe_indexing(samples, [0] * count) for count in (2, 3))
    try:
        blocks = function(two_samples, three_samples), function(three_samples, two_samples)
    except Exception:  # a faulty function raises again when `PairwiseKernel` calls it
        return False
    return [np.shape(adopt_device_array(block)) for block in blocks] == [(2, 3), (3, 2)]


@dataclass(frozen=True)
class NamedKernel:
    """A scikit-learn pairwise kernel, stored by name so that the model can be saved as plain data."""

    name: str
    parameters: dict[str, float]

    def __call__(self, left: Any, right: Any) -> Floats:
        # The χ² kernels reject read-only buffers, such as those of a data frame.
        left, right = (check_array(side, accept_sparse="csr", copy=True) for side in (left, right))
        return pairwise_kernels(left, right, metric=self.name, filter_params=True, **self.parameters)


@dataclass(frozen=True)
class PairwiseKernel:
    """Adapts a function of two samples to two sets of samples."""

    function: Callable[[Any, Any], float]

    def __call__(self, left: Any, right: Any) -> Floats:
        left, right = _convert_to_rows(left), _convert_to_rows(right)
        return np.array([[self.function(x, z) for z in right] for x in left], float)


def _convert_to_rows(samples: Any) -> Any:
    """A data frame or nested list of numbers as a NumPy matrix. Other samples are returned unchanged."""
    if hasattr(samples, "columns"):
        return np.asarray(samples)
    if isinstance(samples, list | tuple):
        with suppress(ValueError):  # samples of unequal length
            if (matrix := np.asarray(samples)).ndim == 2 and matrix.dtype.kind in "biuf":
                return matrix
    return samples
