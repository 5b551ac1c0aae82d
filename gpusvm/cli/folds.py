"""The folds of `svm-train -v` on Linux, so that cross-validation scores match LIBSVM's."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from gpusvm.io.libsvm.model import order_labels
from gpusvm.utils.arrays import Integers

Split = tuple[Integers, Integers]


def create_libsvm_splits(n_rows: int, n_folds: int, labels: Integers | None) -> list[Split]:
    """Return each fold's training and validation rows, shuffled, and stratified by `labels` if given."""
    n_folds = min(n_folds, n_rows)
    random = _iter_glibc_rand()
    strata = [np.arange(n_rows)]
    if labels is not None and n_folds < n_rows:
        strata = [np.flatnonzero(labels == label) for label in order_labels(labels)]
    folds = np.empty(n_rows, int)
    order = []
    for stratum in strata:
        rows = stratum.tolist()
        count = len(rows)
        for i in range(count):
            j = i + next(random) % (count - i)
            rows[i], rows[j] = rows[j], rows[i]
        fold_sizes = np.diff(np.arange(n_folds + 1) * count // n_folds)
        folds[rows] = np.repeat(np.arange(n_folds), fold_sizes)
        order += rows
    if len(used_folds := np.unique(folds)) < 2:
        raise ValueError("There are too few rows in each class to cross-validate.")
    # The row order must match too: it determines each fold's class order, which breaks tied votes.
    ordered = np.array(order)[folds[order].argsort(kind="stable")]
    return [(ordered[folds[ordered] != fold], ordered[folds[ordered] == fold]) for fold in used_folds]


def _iter_glibc_rand() -> Iterator[int]:
    """Yield glibc's unseeded `rand()`: r[i] = r[i − 3] + r[i − 31], with the first 310 values discarded."""
    seeds = [pow(16807, power, 2**31 - 1) for power in range(31)]
    state = deque(seeds + seeds[:3], maxlen=31)
    for draw_count in itertools.count(1):
        state.append((state[0] + state[-3]) % 2**32)
        if draw_count > 310:
            yield state[-1] >> 1
