"""The row indices of each fold in the matrix that a solver holds for several folds."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.stages import FitStages
from gpusvm.kernels.callables import count_samples
from gpusvm.search.folds import Fold
from gpusvm.utils.arrays import (
    Floats,
    Integers,
    Matrix,
    compute_offsets,
    get_namespace,
    is_on_device,
    to_host,
    use_device_of,
)
from gpusvm.utils.validation import check_matrix, check_sample_weight

NARROW_FEATURE_LIMIT = 128
"""With fewer stored features per row, kernel values are computed on demand and never cached."""


@dataclass(frozen=True, eq=False)
class FoldData:
    """A fold's validated arrays, shared by the candidates that have the same `kernel` parameter."""

    fold: Fold
    stages: FitStages
    """Its estimator has the attributes that come from the input: feature names, a feature map and so on."""
    X: Matrix
    input_shape: tuple[int, ...]
    weights: Floats
    inputs: dict[str, Matrix]
    """The model's input matrix for each scored part."""

    @classmethod
    def from_fold(cls, fold: Fold, estimator: SvmEstimator) -> Self:
        stages = FitStages(copy(estimator))
        X = stages.read_training_input(fold.preprocessor.X)
        sample_count = count_samples(X)
        weights = _check_fit_params(sample_count, **fold.preprocessor.fit_params)
        inputs = {name: stages.read_samples(part.transformed) for name, part in fold.parts.items()}
        shape = getattr(X, "shape", (sample_count,))
        if (function := stages.transformer.function) is not None:
            X = to_host(function.compute_gram())
            inputs = {name: to_host(function.compute_rows(samples)) for name, samples in inputs.items()}
        return cls(fold, stages, X, shape, weights, inputs)

    @property
    def is_narrow(self) -> bool:
        return self.has_features and self.X.size < NARROW_FEATURE_LIMIT * self.X.shape[0]

    @property
    def has_features(self) -> bool:
        """Whether its matrices are rows of features, and not of kernel values."""
        return not self.stages.takes_kernel_values


@dataclass(frozen=True)
class FoldRows:
    """A fold's rows as indices into the solver's matrix."""

    train: Integers
    parts: dict[str, Integers]
    """Empty if the solver does not hold the scored rows."""


@dataclass(frozen=True)
class Layout:
    X: Matrix
    fold_rows: dict[FoldData, FoldRows]

    @classmethod
    def from_training_rows(cls, fold_data: FoldData) -> Self:
        return cls(fold_data.X, {fold_data: FoldRows(np.arange(fold_data.X.shape[0]), {})})


def build_layouts(folds: list[FoldData], X: Any) -> Iterator[Layout]:
    """Arrange these folds of the data X in as few solver matrices as is efficient."""
    first_fold = folds[0]
    if (
        len(folds) > 1
        and isinstance(first_fold.stages.estimator.kernel, str)
        and not first_fold.fold.preprocessor.transformers
    ):
        full_matrix = None
        with suppress(ValueError):  # an invalid row that is in none of these folds
            full_matrix = check_matrix(X)
        if full_matrix is not None:
            yield Layout(
                full_matrix, {fold_data: _get_rows_in_dataset(fold_data.fold) for fold_data in folds}
            )
            return
    if not first_fold.has_features:
        yield from (Layout.from_training_rows(fold_data) for fold_data in folds)
    elif all(fold_data.is_narrow for fold_data in folds):
        yield _stack_folds(folds)
    else:  # one solver per fold, so that its Gram matrix can be cached
        yield from (_stack_folds([fold_data]) for fold_data in folds)


def _get_rows_in_dataset(fold: Fold) -> FoldRows:
    return FoldRows(fold.split.train, {name: part.rows for name, part in fold.parts.items()})


def _stack_folds(folds: list[FoldData]) -> Layout:
    """Concatenate the rows of the folds. Padding with zero columns changes no kernel value."""
    blocks = [block for fold_data in folds for block in (fold_data.X, *fold_data.inputs.values())]
    offsets = compute_offsets(np.array([block.shape[0] for block in blocks]))
    row_ranges = map(np.arange, offsets[:-1], offsets[1:])
    fold_rows = {
        fold_data: FoldRows(next(row_ranges), {name: next(row_ranges) for name in fold_data.inputs})
        for fold_data in folds
    }
    column_count = max(block.shape[1] for block in blocks)
    if is_on_device(blocks[0]):
        with use_device_of(blocks[0]):
            return Layout(get_namespace(blocks[0]).concatenate(blocks), fold_rows)
    if any(map(scipy.sparse.issparse, blocks)):
        padded = [
            scipy.sparse.csr_array((block.data, block.indices, block.indptr), (block.shape[0], column_count))
            for block in map(scipy.sparse.csr_array, blocks)
        ]
        return Layout(scipy.sparse.vstack(padded, "csr"), fold_rows)
    padded = [np.pad(block, [(0, 0), (0, column_count - block.shape[1])]) for block in blocks]
    return Layout(np.vstack(padded), fold_rows)


def _check_fit_params(sample_count: int, sample_weight: Any = None) -> Floats:
    """Return the sample weights. Any other parameter raises `TypeError`, as it does in `fit`."""
    return check_sample_weight(sample_weight, sample_count)
