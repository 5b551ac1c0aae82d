"""The stratified subsample for the parameter search, and its cross-validation splits."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from gpusvm.utils.arrays import Floats, Integers, Matrix, compute_offsets, concatenate_ranges

MIN_CLASS_ROWS = 50
"""A class keeps at least this many rows, or all of its rows if it has fewer."""


def subsample_rows(
    strata: Integers, weights: Floats, size: int, random_state: np.random.RandomState
) -> tuple[Integers, Floats]:
    """Return the sorted indices of about `size` rows of non-zero weight, and their adjusted weights.

    A rare class is oversampled and its weights are reduced, so the search has the same class balance as the
    final fit.
    """
    rows = np.flatnonzero(weights)
    if len(rows) <= size:
        return rows, weights[rows]
    rows = random_state.permutation(rows)
    rows = rows[np.argsort(strata[rows], kind="stable")]
    counts = np.unique(strata[rows], return_counts=True)[1]
    quotas = counts * size / len(rows)
    min_counts = np.minimum(counts, max(min(MIN_CLASS_ROWS, size // len(counts)), 5))
    kept_counts = np.maximum(np.round(quotas).astype(int), min_counts)
    selected = rows[concatenate_ranges(compute_offsets(counts)[:-1], kept_counts)]
    weight_factors = np.repeat(
        np.where(min_counts > np.round(quotas), quotas / kept_counts, 1.0), kept_counts
    )
    order = np.argsort(selected)
    return selected[order], (weights[selected] * weight_factors)[order]


def create_splits(
    rows: Integers, cv: Any, X: Matrix, y: np.ndarray, groups: Any, is_stratified: bool, seed: int
) -> list[tuple[Integers, Integers]]:
    """Return the training and test indices of each fold, as indices into `rows`."""
    if cv is None or isinstance(cv, Integral):
        fold_count = 5 if cv is None else int(cv)
        if groups is None:
            return _create_shuffled_splits(y[rows], fold_count, is_stratified, seed)
        cv = (StratifiedGroupKFold if is_stratified else GroupKFold)(fold_count)
    # User-defined splits may encode groups or time order, so split the full table and then select `rows`.
    subsample_indices = np.full(len(y), -1)
    subsample_indices[rows] = np.arange(len(rows))
    splits = [
        (subsample_indices[train], subsample_indices[test])
        for train, test in check_cv(cv).split(X, y, groups)
    ]
    splits = [(train[train >= 0], test[test >= 0]) for train, test in splits]
    return [(train, test) for train, test in splits if len(train) and len(test)]


def _create_shuffled_splits(
    y: np.ndarray, fold_count: int, is_stratified: bool, seed: int
) -> list[tuple[Integers, Integers]]:
    """Shuffle, since files are often sorted. Reduce `fold_count` if a fold would have no defined score."""
    rows = np.arange(len(y))
    max_folds = len(y) // 2
    is_singleton = np.zeros(len(y), bool)
    if is_stratified:
        _, labels, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
        is_singleton = class_sizes[labels] == 1  # the only row of a class stays in training
        max_folds = max(int(np.sort(class_sizes)[-2]), min(int(class_sizes.max()), 2))
    if max_folds < 2:
        raise ValueError(f"{len(y)} samples are too few to cross-validate.")
    splitter_class = StratifiedKFold if is_stratified else KFold
    splitter = splitter_class(min(fold_count, max_folds), shuffle=True, random_state=seed)
    testable = rows[~is_singleton]
    test_folds = [testable[test] for _, test in splitter.split(testable, y[testable])]
    return [(np.delete(rows, test), test) for test in test_folds]
