"""Each built-in kernel in the form of `Points`: function(scale · Σₖ metric(xₖ, zₖ) + bias[x] + bias[z])."""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.protocol import Rows
from gpusvm.backends.records import (
    DIFFERENCE,
    EXPONENTIAL,
    IDENTITY,
    OVERLAP,
    POWER,
    PRODUCT,
    SIGMOID,
    Points,
)
from gpusvm.kernels.functions import Kernel
from gpusvm.utils.arrays import make_read_only

LOG2_E = math.log2(math.e)


class Epilogue(NamedTuple):
    """The bias of a row is `bias_per_norm` times its norm, plus `constant_bias`."""

    function: int = IDENTITY
    scale: float = 1.0
    bias_per_norm: float = 0.0
    constant_bias: float = 0.0


def get_default_metric(kernel: Kernel) -> int:
    """RBF changes to `DIFFERENCE` where this one would cancel."""
    return OVERLAP if kernel.name == "laplacian" else PRODUCT


def get_epilogue(kernel: Kernel, metric: int) -> Epilogue:
    exponent_scale = kernel.gamma * LOG2_E
    if metric == DIFFERENCE:
        return Epilogue(EXPONENTIAL, -exponent_scale)
    if kernel.stationary:
        return Epilogue(EXPONENTIAL, 2 * exponent_scale, bias_per_norm=-exponent_scale)
    if kernel.name == "poly":
        return Epilogue(POWER, kernel.gamma, constant_bias=kernel.coef0 / 2)
    if kernel.name == "sigmoid":
        return Epilogue(SIGMOID, 2 * exponent_scale, constant_bias=kernel.coef0 * LOG2_E)
    return Epilogue()


def estimate_magnitude(kernel: Kernel, metric: int, norm: Any) -> Any:
    """The size of the intermediate values for rows of this `norm`. A kernel value's error is proportional."""
    if metric == DIFFERENCE:
        return 1 + np.sqrt(kernel.gamma * norm)
    if kernel.name == "poly":
        base = np.float64(kernel.gamma * norm + abs(kernel.coef0))
        with np.errstate(over="ignore"):
            return max(kernel.degree, 1) * base**kernel.degree
    return norm if kernel.name in ("linear", "cosine") else 1 + 2 * kernel.gamma * norm


def build_points(xp: ModuleType, kernel: Kernel, metric: int, rows: Rows, dtype: np.dtype) -> Points:
    epilogue = get_epilogue(kernel, metric)
    return Points(
        values=make_read_only(rows.values),
        indptr=rows.indptr,
        indices=rows.indices,
        bias=(rows.norms * epilogue.bias_per_norm + epilogue.constant_bias).astype(dtype),
        leaf=xp.empty(0, np.int32),
        is_near=xp.empty(0, np.uint8),
        leaf_count=0,
        width=rows.width,
        max_length=rows.max_length,
        metric=metric,
        function=epilogue.function,
        degree=int(kernel.degree),
        allows_truncation=1,
        scale=float(epilogue.scale),
    )


def build_empty_points(xp: ModuleType, dtype: np.dtype) -> Points:
    """The placeholder that accompanies a stored matrix."""
    rows = Rows(
        xp.empty(0, dtype), xp.empty(0, np.int64), xp.empty(0, np.int32), 0, 0, xp.empty(0, np.float64)
    )
    return build_points(xp, Kernel("linear"), PRODUCT, rows, dtype)
