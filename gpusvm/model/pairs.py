"""One-vs-one outputs in LIBSVM's layout: their numbering, their assembly from class sums, and voting.

A row of class `c` has a coefficient against each other class `o`. It is stored in row `o` of the table if
`o < c`, and else in row `o − 1`: that is its slot.
"""

from functools import lru_cache

import numpy as np

from gpusvm.utils.arrays import Array, Floats, Integers, get_namespace


@lru_cache(maxsize=2)
def list_class_pairs(class_count: int) -> Integers:
    """(0, 1), (0, 2), …, (1, 2), … as the rows of an array."""
    classes = np.arange(class_count)
    return np.array(np.nonzero(classes[:, None] < classes)).T


@lru_cache(maxsize=2)
def get_pair_indices(class_count: int) -> Integers:
    """For each class and slot, the index of that pair."""
    first, second = list_class_pairs(class_count).T
    pairs = np.empty((class_count, class_count - 1), np.intp)
    pairs[first, second - 1] = pairs[second, first] = np.arange(len(first))
    return pairs


def assemble_outputs(sums: Array, intercepts: Floats) -> Array:
    """Rows × outputs, from `sums` by segment of support vectors, slot and row."""
    xp = get_namespace(sums)
    if len(sums) == 1:
        return sums[0].T + xp.asarray(intercepts)
    first, second = xp.asarray(list_class_pairs(len(sums)).T)
    values = sums[first, second - 1]
    values += sums[second, first]
    values += xp.asarray(intercepts[:, None])
    return values.T


def sum_own_class_pairs(
    kernel_values: Floats, labels: Integers, coefficients: Floats, offsets: Integers
) -> Floats:
    """By row and slot, Σ coefficient · K in the pairs of each row's class. `offsets` delimit the classes."""
    sums = np.empty((len(labels), len(coefficients)))
    filled_classes = np.flatnonzero(np.diff(offsets))
    for label in np.unique(labels).tolist():
        rows = np.flatnonzero(labels == label)
        start, stop = offsets[label : label + 2]
        values = kernel_values[rows]
        same_class_sums = values[:, start:stop] @ coefficients[:, start:stop].T
        values[:, :start] *= coefficients[label - 1, :start]
        values[:, stop:] *= coefficients[min(label, len(coefficients) - 1), stop:]
        other_class_sums = np.zeros((len(rows), len(offsets) - 1))
        other_class_sums[:, filled_classes] = np.add.reduceat(values, offsets[filled_classes], axis=1)
        sums[rows] = same_class_sums + np.delete(other_class_sums, label, axis=1)
    return sums


def vote_for_classes(values: Array, class_count: int) -> Array:
    """The class that wins most pairs, for each row of pair `values`. A tie goes to the first class."""
    if class_count == 2:
        return (values[:, 0] <= 0).astype(np.int64)
    xp = get_namespace(values)
    first, second = xp.asarray(list_class_pairs(class_count).T)
    first_wins = values.T > 0
    wins = xp.zeros((class_count, class_count, len(values)), np.bool_)
    wins[first, second] = first_wins
    wins[second, first] = ~first_wins
    return wins.sum(axis=1, dtype=np.int32).argmax(axis=0)


def compute_one_vs_rest_scores(values: Floats, class_count: int) -> Floats:
    """Each class's votes, plus its summed decision values mapped into (−⅓, ⅓), which only break ties."""
    is_first = np.arange(class_count)[:, None] <= np.arange(class_count - 1)
    by_class = np.ascontiguousarray(values.T)[get_pair_indices(class_count)]  # by class, slot and row
    votes = ((by_class >= 0) == is_first[..., None]).sum(axis=1, dtype=np.int32)
    confidence = (np.where(is_first, 1.0, -1.0)[:, None] @ by_class)[:, 0]
    return np.ascontiguousarray((votes + confidence / (3 * (abs(confidence) + 1))).T)
