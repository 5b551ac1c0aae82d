"""The input data, and its folds after preprocessing."""

import time
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from gpusvm.kernels.callables import count_samples
from gpusvm.search.wrappers import FoldPreprocessor
from gpusvm.utils._sklearn_compat import check_method_params, safe_indexing, safe_split
from gpusvm.utils.arrays import Integers, is_on_device, take_rows

OBJECT_BYTES = 256  # the estimated size of a non-numeric sample, such as a string or a graph


@dataclass(frozen=True, eq=False)
class Dataset:
    X: Any
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]

    def take_samples(self, estimator: Any, rows: Integers, train: Integers | None = None) -> tuple[Any, Any]:
        """Index X and y by `rows`, and a precomputed kernel's columns by `train` (default: `rows`)."""
        if is_on_device(self.X):
            return take_rows(self.X, rows), None if self.y is None else safe_indexing(self.y, rows)
        return safe_split(estimator, self.X, self.y, rows, train)

    def __sizeof__(self) -> int:
        """Dask scatters an object that reports a large size once, instead of with every task."""
        return estimate_bytes(self.X)


@dataclass(frozen=True)
class Split:
    index: int
    train: Integers
    test: Integers


@dataclass(frozen=True)
class ScoredPart:
    """The rows that a candidate is scored on: the fold's validation rows, or its training rows."""

    rows: Integers
    X: Any
    transformed: Any
    y: Any
    score_params: dict[str, Any]


@dataclass(frozen=True)
class Fold:
    split: Split
    preprocessor: FoldPreprocessor
    parts: dict[str, ScoredPart]
    seconds: float

    @classmethod
    def from_split(cls, data: Dataset, estimator: Any, split: Split, return_train_score: bool) -> Self:
        """Fit the preprocessing steps on the training rows, and transform the scored rows."""
        start_time = time.perf_counter()
        X, y = data.take_samples(estimator, split.train)
        preprocessor = FoldPreprocessor.fit(
            estimator, X, y, check_method_params(data.X, data.fit_params, split.train)
        )
        scored_rows = {"test": split.test} | ({"train": split.train} if return_train_score else {})
        parts = {}
        for name, rows in scored_rows.items():
            X, y = data.take_samples(estimator, rows, split.train)
            score_params = check_method_params(data.X, data.score_params, rows)
            transformed = preprocessor.transform(preprocessor.copy_input(X))
            parts[name] = ScoredPart(rows, X, transformed, y, score_params)
        return cls(split, preprocessor, parts, time.perf_counter() - start_time)


@dataclass(frozen=True, eq=False)
class Folds:
    """A subset of the splits, for one setting of the preprocessing steps."""

    estimator: Any
    splits: list[Split]
    fitted: list[Fold] | None = None
    """None without preprocessing: a worker then builds the folds from its copy of the data."""

    def __sizeof__(self) -> int:
        index_bytes = sum(split.train.nbytes + split.test.nbytes for split in self.splits)
        return index_bytes + sum(estimate_bytes(fold.preprocessor.X) for fold in self.fitted or [])


def estimate_bytes(X: Any) -> int:
    if scipy.sparse.issparse(X):
        return 16 * X.nnz
    if len(getattr(X, "shape", ())) > 1:
        return int(np.prod(X.shape)) * (X.itemsize if isinstance(X, np.ndarray) or is_on_device(X) else 8)
    return OBJECT_BYTES * count_samples(X)
