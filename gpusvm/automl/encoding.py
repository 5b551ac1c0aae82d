"""Scaling, imputation and one-hot encoding: the preprocessing that is fitted on each training fold."""

import warnings
import zlib
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler

from gpusvm.automl.outliers import FEATURE_OUTLIER_DISTANCE, clip_columns, find_clip_limits
from gpusvm.utils.arrays import Floats, Integers, Matrix
from gpusvm.utils.versioning import Versioned

SCALINGS = {
    "symmetric": "scaled to [-1, 1]",
    "unit": "scaled to [0, 1]",
    "standard": "scaled to unit variance",
}
IMPUTATIONS = {"mean": "the mean", "neighbours": "the mean of the nearest rows"}
UNSEEN = {"most_frequent": "the most frequent", "random": "a random one"}
MAX_CATEGORIES = 256
"""One-hot features per column. Beyond this limit, categories that occur only once share one feature."""
MAX_SCALED_VALUE = 1e6
"""A new row this far from the training range has kernel values of 0, and one much farther overflows."""
MIN_SPARSE_FEATURES = 128
MAX_SPARSE_DENSITY = 0.25
"""Narrower or denser output is a dense array, on which kernels are faster."""


class Encoder(TransformerMixin, Versioned, BaseEstimator):
    """Clip, scale and impute numeric columns, and one-hot encode those whose indices are in `categories`."""

    clip_limits_: tuple[Integers, Floats, Floats] = (np.empty(0, int), np.empty(0), np.empty(0))
    """The result of `find_clip_limits`. State version 1 has none, and clips nothing."""

    def __init__(
        self,
        categories: tuple[int, ...] = (),
        scaling: str = "symmetric",
        impute: str = "mean",
        unseen: str = "most_frequent",
        seed: int = 0,
    ) -> None:
        self.categories = categories
        self.scaling = scaling
        self.impute = impute
        self.unseen = unseen
        self.seed = seed

    def fit(self, X: Matrix, y: Any = None) -> Self:
        self.scaler_: Any = None
        self.imputer_: Any = None
        self.one_hot_: Any = None
        is_sparse = not isinstance(X, np.ndarray)
        numbers = self._select_numeric_columns(X)
        if is_sparse and self.impute == "neighbours":
            raise ValueError('impute="neighbours" requires dense X. For a sparse matrix, use impute="mean".')
        if numbers.shape[1]:
            self.clip_limits_ = find_clip_limits(numbers, FEATURE_OUTLIER_DISTANCE)
            numbers = clip_columns(numbers, *self.clip_limits_)
            # Scale first, so that no column dominates the nearest-neighbour distances.
            self.scaler_ = _create_scaler(self.scaling, is_sparse)
            imputer_class = KNNImputer if self.impute == "neighbours" else SimpleImputer
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "All-NaN|invalid value")  # a column may be empty in a fold
                scaled = self.scaler_.fit_transform(numbers)
                self.imputer_ = imputer_class(keep_empty_features=True).fit(scaled)
        if self.categories:
            codes = X[:, list(self.categories)]
            self.counts_ = [np.unique(column, return_counts=True)[1] for column in codes.T]
            max_categories = max(MAX_CATEGORIES, *(1 + int((counts > 1).sum()) for counts in self.counts_))
            width = numbers.shape[1] + sum(min(len(counts), max_categories) for counts in self.counts_)
            sparse_output = width >= max(MIN_SPARSE_FEATURES, X.shape[1] / MAX_SPARSE_DENSITY)
            self.one_hot_ = OneHotEncoder(sparse_output=sparse_output, max_categories=max_categories).fit(
                codes
            )
        return self

    def transform(self, X: Matrix) -> Matrix:
        blocks = []
        if self.scaler_ is not None:
            numbers = self.scaler_.transform(
                clip_columns(self._select_numeric_columns(X), *self.clip_limits_)
            )
            values = numbers if isinstance(numbers, np.ndarray) else numbers.data
            values.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=values)
            has_missing = np.isnan(values).any()
            blocks.append(self.imputer_.transform(numbers) if has_missing else numbers)
        if self.one_hot_ is not None:
            blocks.append(self.one_hot_.transform(self._replace_unseen_codes(X)))
        if len(blocks) == 1:
            return blocks[0]
        return np.hstack(blocks) if self.has_dense_one_hot else scipy.sparse.hstack(blocks, "csr")

    @property
    def has_dense_one_hot(self) -> bool:
        return self.one_hot_ is not None and not self.one_hot_.sparse_output

    def _select_numeric_columns(self, X: Matrix) -> Matrix:
        return np.delete(X, self.categories, axis=1) if self.categories else X

    def _replace_unseen_codes(self, X: Floats) -> Floats:
        codes = X[:, list(self.categories)]
        for index, counts in enumerate(self.counts_):
            known_codes = self.one_hot_.categories_[index]
            rows = np.flatnonzero(~np.isin(codes[:, index], known_codes))
            if self.unseen == "most_frequent":
                codes[rows, index] = known_codes[counts.argmax()]
                continue
            for row in rows:  # seeded by the row's values, so the result does not depend on the batch
                generator = np.random.default_rng([self.seed, index, zlib.crc32(X[row].tobytes())])
                codes[row, index] = generator.choice(known_codes, p=counts / counts.sum())
        return codes


def _create_scaler(scaling: str, is_sparse: bool) -> BaseEstimator:
    """A sparse matrix is not shifted: that would densify it, and the RBF kernel is translation-invariant."""
    if scaling == "standard":
        return StandardScaler(with_mean=not is_sparse)
    return MaxAbsScaler() if is_sparse else MinMaxScaler((-1, 1) if scaling == "symmetric" else (0, 1))
