"""`svm-scale`'s linear scaling."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from gpusvm.io.libsvm.data import convert_to_indexed
from gpusvm.utils.arrays import Booleans, Floats, Integers, convert_to_host
from gpusvm.utils.sparse_columns import find_used_columns, search_columns
from gpusvm.utils.validation import check_matrix

Interval = tuple[float, float]
BLOCK_ENTRIES = 2**17  # output entries in memory at once


@dataclass(frozen=True, eq=False)
class Ranges:
    """The linear scaling of `svm-scale`, which maps the range of each listed feature onto `limits`.

    A feature that is not listed was constant, and is scaled to 0. `Ranges.of` and `read_ranges` create
    instances.

    Parameters
    ----------
    limits : tuple of (float, float)
        The lower and upper limits of the scaled features.
    indices : ndarray of shape (n_listed,)
        The file indices of the listed features, in ascending order.
    minima, maxima : ndarray of shape (n_listed,)
        The range of each listed feature.
    target_limits : tuple of (float, float), default=None
        The lower and upper limits of the scaled labels. If None, labels are not scaled.
    target_range : tuple of (float, float), default=None
        The minimum and maximum label.

    Attributes
    ----------
    limits, indices, minima, maxima, target_limits, target_range
        The parameters, read-only.

    Examples
    --------
    >>> from gpusvm.io import Ranges
    >>> ranges = Ranges.of([[0, 10], [4, 30]], limits=(0, 1))
    >>> ranges.transform([[1, 20]]).toarray().tolist()
    [[0.25, 0.5]]
    """

    limits: Interval
    indices: Integers
    minima: Floats
    maxima: Floats
    target_limits: Interval | None = None
    target_range: Interval | None = None

    def __post_init__(self) -> None:
        for lower, upper in filter(None, (self.limits, self.target_limits)):
            if not -np.inf < lower < upper < np.inf:
                raise ValueError(f"The lower limit, {lower:g}, must be below the upper limit, {upper:g}.")

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any = None,
        *,
        limits: Interval = (-1.0, 1.0),
        target_limits: Interval | None = None,
        zero_based: bool = False,
    ) -> Self:
        """Compute the ranges of a data set. The implicit zeros of a sparse matrix count as values.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, on the host or a GPU.
        y : array-like of shape (n_samples,), default=None
            The labels. Required with `target_limits`.
        limits : tuple of (float, float), default=(-1.0, 1.0)
            The lower and upper limits of the scaled features.
        target_limits : tuple of (float, float), default=None
            The lower and upper limits of the scaled labels. If None, labels are not scaled.
        zero_based : bool, default=False
            Whether the first column of `X` is file index 0 instead of index 1.

        Returns
        -------
        ranges : Ranges
            It lists the features that are not constant.

        Examples
        --------
        >>> from gpusvm.io import Ranges
        >>> ranges = Ranges.of([[0, 7, 10], [4, 7, 30]])
        >>> ranges.indices.tolist(), ranges.maxima.tolist()
        ([1, 3], [4.0, 30.0])
        """
        X = check_matrix(convert_to_host(X))
        extremes = X if scipy.sparse.issparse(X) else np.stack([X.min(axis=0), X.max(axis=0)])
        return cls.of_indexed(convert_to_indexed(extremes, zero_based), y, limits, target_limits)

    @classmethod
    def of_indexed(
        cls, X: scipy.sparse.csr_array, y: Any, limits: Interval, target_limits: Interval | None
    ) -> Self:
        """Compute the ranges of a matrix whose columns are file indices. Unused columns cost no memory.

        Parameters
        ----------
        X : scipy.sparse.csr_array of shape (n_samples, max_index + 1)
            The features. Column `j` is the feature with file index `j`.
        y : array-like of shape (n_samples,) or None
        limits : tuple of (float, float)
        target_limits : tuple of (float, float) or None
            As for `Ranges.of`.

        Returns
        -------
        ranges : Ranges

        Examples
        --------
        >>> from scipy.sparse import csr_array
        >>> from gpusvm.io import Ranges
        >>> Ranges.of_indexed(csr_array([[0, 0, 1], [0, 0, 3]]), None, (0, 1), None).indices.tolist()
        [2]
        """
        columns = find_used_columns(X)
        slots = search_columns(columns, X)
        values = X.data.astype(float, copy=False)
        has_zeros = np.bincount(slots, minlength=len(columns)) < X.shape[0]
        minima = np.where(has_zeros, 0, np.inf)
        maxima = np.where(has_zeros, 0, -np.inf)
        np.minimum.at(minima, slots, values)
        np.maximum.at(maxima, slots, values)
        is_varying = minima < maxima
        target_range = None if target_limits is None else (float(np.min(y)), float(np.max(y)))
        return cls(
            limits, columns[is_varying], minima[is_varying], maxima[is_varying], target_limits, target_range
        )

    def transform(self, X: Any, *, zero_based: bool = False) -> scipy.sparse.csr_array:
        """Scale features.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, on the host or a GPU.
        zero_based : bool, default=False
            Whether the first column of `X` is file index 0 instead of index 1.

        Returns
        -------
        X_scaled : scipy.sparse.csr_array of shape (n_samples, n_features_out)
            It has the columns of `X`, and more if a listed feature is beyond them. Values are not clipped.

        Examples
        --------
        >>> from gpusvm.io import Ranges
        >>> Ranges.of([[0], [4]]).transform([[1], [6]]).toarray().tolist()
        [[-0.5], [2.0]]
        """
        blocks = self.transform_blocks(convert_to_indexed(check_matrix(convert_to_host(X)), zero_based))
        return scipy.sparse.vstack(list(blocks), format="csr")[:, int(not zero_based) :]

    def transform_targets(self, y: Any) -> Floats:
        """Scale labels.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        y_scaled : ndarray of shape (n_samples,)
            The labels as float64, unscaled if `target_limits` is None.

        Examples
        --------
        >>> from gpusvm.io import Ranges
        >>> ranges = Ranges.of([[0], [4]], [5, 15], target_limits=(0, 1))
        >>> ranges.transform_targets([10]).tolist()
        [0.5]
        """
        y = np.asarray(y, float)
        if self.target_limits is None or self.target_range is None:
            return y
        return _scale_values(y, *self.target_range, self.target_limits)

    def transform_blocks(self, X: scipy.sparse.csr_array) -> Iterator[scipy.sparse.csr_array]:
        """Scale a matrix whose columns are file indices, one block of consecutive rows at a time.

        Any error is raised by this call, before the first block is yielded.

        Parameters
        ----------
        X : scipy.sparse.csr_array of shape (n_samples, max_index + 1)
            The features. Column `j` is the feature with file index `j`.

        Returns
        -------
        blocks : iterator of scipy.sparse.csr_array
            The scaled rows. Their columns are file indices too.

        Examples
        --------
        >>> from scipy.sparse import csr_array
        >>> from gpusvm.io import Ranges
        >>> blocks = Ranges.of([[0], [4]]).transform_blocks(csr_array([[0, 1]]))
        >>> next(blocks).toarray().tolist()
        [[0.0, -0.5]]
        """
        scaled_zeros = _scale_values(np.zeros(len(self.indices)), self.minima, self.maxima, self.limits)
        is_shifted = scaled_zeros != 0
        row_count = X.shape[0]
        block_rows = max(1, BLOCK_ENTRIES // (is_shifted.sum() + X.nnz // row_count + 1))
        starts = range(0, row_count, block_rows)
        blocks = [self._scale_entries(X[start : start + block_rows]) for start in starts]
        # The filled rows may be far denser than X, so they are generated lazily.
        return (
            _fill_implicit_zeros(block, self.indices[is_shifted], scaled_zeros[is_shifted])
            for block in blocks
        )

    def _scale_entries(self, X: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        slots, is_listed = _match_entries(self.indices, X)
        values = np.zeros(X.nnz)
        values[is_listed] = _scale_values(
            X.data[is_listed], self.minima[slots], self.maxima[slots], self.limits
        )
        width = max(X.shape[1], int(self.indices.max(initial=0)) + 1)
        return scipy.sparse.csr_array((values, X.indices, X.indptr), (X.shape[0], width))


def _match_entries(indices: Integers, X: scipy.sparse.csr_array) -> tuple[Integers, Booleans]:
    """Return the slot in `indices` of each entry of X whose column is listed, and a mask of those entries."""
    slots = search_columns(indices, X)
    is_listed = np.append(indices, -1).take(slots) == X.indices
    return slots[is_listed].astype(np.intp), is_listed


def _fill_implicit_zeros(
    X: scipy.sparse.csr_array, indices: Integers, values: Floats
) -> scipy.sparse.csr_array:
    """Return X with `values` replacing the implicit zeros of columns `indices`, and no explicit zeros."""
    slots, is_listed = _match_entries(indices, X)
    if len(slots) == X.shape[0] * len(indices) and X.data.all():
        return X
    is_absent = np.ones((X.shape[0], len(indices)), bool)
    is_absent[X.tocoo(copy=False).row[is_listed], slots] = False
    absent = is_absent.nonzero()[1]
    indptr = np.append(0, is_absent.sum(axis=1).cumsum())
    return X + scipy.sparse.csr_array((values[absent], indices[absent], indptr), X.shape)


def _scale_values(values: Floats, minima: Any, maxima: Any, limits: Interval) -> Floats:
    """Use `svm-scale`'s order of operations, so that rounding errors near 0 print identically."""
    lower, upper = limits
    values = values.astype(float)
    with np.errstate(all="ignore"):
        scaled = lower + (upper - lower) * (values - minima) / (np.asarray(maxima, float) - minima)
    scaled = np.where(values == minima, lower, np.where(values == maxima, upper, scaled))
    if not np.isfinite(scaled).all():
        raise ValueError(
            f"{values[np.isfinite(scaled).argmin()]:g} cannot be scaled: the result is not finite."
        )
    return scaled
