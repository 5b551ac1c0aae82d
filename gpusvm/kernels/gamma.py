"""The numeric value of `gamma="scale"` and `gamma="auto"`."""

import numpy as np
import scipy.sparse

from gpusvm.utils.arrays import Floats, Matrix, get_namespace, is_on_device, to_host, use_device_of

HOST_BLOCK_ENTRIES = 2**16  # a float64 copy of this size fits in the CPU cache
DEVICE_BLOCK_ENTRIES = 2**23
UNDERFLOWING_RANGE = 1e-140


def resolve_gamma(gamma: float | str, X: Matrix, weights: Floats) -> float:
    """Return the numeric value of `gamma`. For "scale", a row of weight k counts as k rows."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / X.shape[1]
    with use_device_of(X), np.errstate(over="ignore", invalid="ignore"):
        variance = _compute_variance(X, weights / weights.sum() / X.shape[1])
    if not np.isfinite(variance):
        raise ValueError(
            "The variance of X overflows float64. The dual coefficients or intercepts are not finite "
            "for values so large: scale the features."
        )
    if variance < np.finfo(float).tiny:
        if 0 < float(X.max()) - float(X.min()) < UNDERFLOWING_RANGE:
            raise ValueError("The variance of X underflows float64. Scale the features.")
        return 1.0
    # Rounding to 12 digits makes gamma identical for dense and sparse data, in any row order.
    return float(f"{1 / (X.shape[1] * variance):.12g}")


def _compute_variance(X: Matrix, entry_weights: Floats) -> float:
    """The variance of all entries, in one pass and without copying X. X[i, j] has weight entry_weights[i]."""
    # Moments about one of the entries do not cancel under a large offset, and are 0 for a constant matrix.
    max_weight_row = int(entry_weights.argmax())
    origin = float(X[max_weight_row, 0])
    if scipy.sparse.issparse(X):
        stored_counts = np.diff(X.indptr)
        zero_weight = entry_weights @ (X.shape[1] - stored_counts)
        entry_weights = np.repeat(entry_weights, stored_counts)
        deviations = X.data.astype(np.float64) - origin
        mean = entry_weights @ deviations - zero_weight * origin
        return float(entry_weights @ deviations**2 + zero_weight * origin * origin - mean * mean)
    xp = get_namespace(X)
    block_rows = max(1, (DEVICE_BLOCK_ENTRIES if is_on_device(X) else HOST_BLOCK_ENTRIES) // X.shape[1])
    sums = xp.empty(len(X))
    squared_sums = xp.empty(len(X))
    for start in range(0, len(X), block_rows):
        rows = slice(start, start + block_rows)
        deviations = X[rows].astype(np.float64)
        deviations -= origin
        sums[rows] = deviations.sum(axis=1)
        deviations *= deviations
        squared_sums[rows] = deviations.sum(axis=1)
    mean = (entry_weights * to_host(sums)).sum()
    return float((entry_weights * to_host(squared_sums)).sum() - mean * mean)
