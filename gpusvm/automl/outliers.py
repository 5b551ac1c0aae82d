"""Limits for the few extreme values that would otherwise determine the scale of a column."""

import numpy as np
import scipy.sparse

from gpusvm.utils.arrays import Floats, Integers, Matrix

FEATURE_OUTLIER_DISTANCE = 5
TARGET_OUTLIER_DISTANCE = 20
"""In widths of the central range. Larger for targets, because clipping them also bounds the predictions."""


def find_clip_limits(X: Matrix, outlier_distance: float) -> tuple[Integers, Floats, Floats]:
    """Return the sorted indices of the columns that have outliers, and their lower and upper limits.

    The central range is that of the distinct values, without `_count_tail_values` at each end.
    A limit is half the inliers' range beyond the last inlier, so an outlier remains distinct from it.
    """
    columns, values = _sort_distinct_values(X)
    indices, starts, counts = np.unique(columns, return_index=True, return_counts=True)
    ends = starts + counts - 1
    tail_counts = np.minimum(_count_tail_values(counts), counts - 1)
    low, high = values[starts + tail_counts], values[ends - tail_counts]
    # With three distinct values the central range is a point, so the nearer extreme gives its width.
    widths = np.where(counts == 3, np.minimum(low - values[starts], values[ends] - high), high - low)
    if scipy.sparse.issparse(X):  # it is scaled without a shift, so the central range always includes 0
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        widths = high - low
    distances = np.where(counts < 3, np.inf, outlier_distance * widths)
    is_inlier = (values >= np.repeat(low - distances, counts)) & (
        values <= np.repeat(high + distances, counts)
    )
    inliers = np.where(is_inlier, values, np.nan)
    minima, maxima = np.fmin.reduceat(inliers, starts), np.fmax.reduceat(inliers, starts)
    lower = np.where(is_inlier[starts], -np.inf, minima - (maxima - minima) / 2)
    upper = np.where(is_inlier[ends], np.inf, maxima + (maxima - minima) / 2)
    has_outliers = ~(is_inlier[starts] & is_inlier[ends])
    return indices[has_outliers], lower[has_outliers], upper[has_outliers]


def clip_columns(X: Matrix, columns: Integers, lower: Floats, upper: Floats) -> Matrix:
    """Clip `columns` of a dense or CSR matrix, in a copy. Implicit zeros and NaN are unchanged."""
    if not len(columns):
        return X
    X = X.copy()
    if isinstance(X, np.ndarray):
        X[:, columns] = X[:, columns].clip(lower, upper)
    else:
        entries = np.flatnonzero(np.isin(X.indices, columns))
        limit_indices = np.searchsorted(columns, X.indices[entries])
        X.data[entries] = X.data[entries].clip(lower[limit_indices], upper[limit_indices])
    return X


def clip_targets(y: Floats, is_used: np.ndarray) -> Floats:
    """Clip each output whose outliers are rare among the rows in the mask `is_used`."""
    outputs = y.reshape(len(y), -1)
    clipped = clip_columns(outputs, *find_clip_limits(outputs[is_used], TARGET_OUTLIER_DISTANCE))
    outlier_counts = (clipped != outputs)[is_used].sum(axis=0)
    is_rare = outlier_counts <= _count_tail_values(is_used.sum())
    return np.where(is_rare, clipped, outputs).reshape(y.shape)


def _count_tail_values(counts: Integers) -> Integers:
    """The maximum number of outliers among `counts` values: 1%, or up to 5 if that is at most 10%."""
    return np.ceil(np.clip(5, counts / 100, counts / 10)).astype(int)


def _sort_distinct_values(X: Matrix) -> tuple[Integers, Floats]:
    """Return the distinct (column index, value) pairs other than NaN, in lexicographic order."""
    if scipy.sparse.issparse(X):
        used_columns, counts = np.unique(X.indices, return_counts=True)
        columns_with_zeros = used_columns[counts < X.shape[0]]
        columns = np.concatenate([X.indices, columns_with_zeros])
        values = np.concatenate([X.data, np.zeros(len(columns_with_zeros))])
        order = np.lexsort((values, columns))
        columns, values = columns[order], values[order]
    else:
        columns = np.repeat(np.arange(X.shape[1], dtype=np.int32), len(X))
        values = np.sort(X.T, axis=1).ravel()
    is_kept = ~np.isnan(values)
    is_kept[1:] &= (values[1:] != values[:-1]) | (columns[1:] != columns[:-1])
    return columns[is_kept], values[is_kept]
