"""Class pairs as batches of binary problems, and their results in the layout of `gpusvm.model.pairs`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gpusvm.formulations import DualResults
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.model.pairs import list_class_pairs
from gpusvm.training.result import FitResult
from gpusvm.training.task import TrainingSteps
from gpusvm.utils.arrays import Floats, Integers, compute_offsets, concatenate_ranges

BATCH_VARIABLES = 2**21
BATCH_PAIRS = 2**15
"""Enough to fill any device. Larger batches of tiny pairs only spend their time on page faults."""
SIGNS = np.array([1.0, -1.0])


@dataclass(frozen=True)
class PairBatch:
    """Some class pairs as training sets. `fit_indices` and `slots` are by sample."""

    pair_indices: Integers
    """Of each set, among the pairs of all fits, fit by fit."""
    sets: TrainingSets
    fit_indices: Integers
    slots: Integers


class ClassPairs:
    """Every class pair of several fits on the same rows: a classifier and its calibration folds.

    Each fit is a row of `weights`, which is 0 for the rows that it omits.
    """

    def __init__(self, labels: Integers, class_count: int, weights: Floats) -> None:
        self._labels = labels
        self._class_count = class_count
        self._weights = weights
        self._pairs = list_class_pairs(class_count)
        self._rows_by_class = np.argsort(labels, kind="stable")
        fit_indices, positions = np.nonzero(weights[:, self._rows_by_class])
        self._rows = self._rows_by_class[positions]  # by fit, then by class
        sizes = np.bincount(
            fit_indices * class_count + labels[self._rows], minlength=len(weights) * class_count
        )
        # For each pair of each fit, where the rows of its two classes are in `_rows`.
        self._starts = compute_offsets(sizes)[:-1].reshape(-1, class_count)[:, self._pairs].reshape(-1, 2)
        self._sizes = sizes.reshape(-1, class_count)[:, self._pairs].reshape(-1, 2)

    def iterate_batches(self) -> Iterator[PairBatch]:
        """The pairs that have rows of both classes, up to `BATCH_VARIABLES` samples at a time."""
        pair_count = len(self._pairs)
        complete_pairs = np.flatnonzero(self._sizes.all(axis=1))
        offsets = compute_offsets(self._sizes[complete_pairs].sum(axis=1))
        start = 0
        while start < len(complete_pairs):
            stop = max(start + 1, int(offsets.searchsorted(offsets[start] + BATCH_VARIABLES, "right")) - 1)
            stop = min(stop, start + BATCH_PAIRS)
            indices = complete_pairs[start:stop]
            sizes = self._sizes[indices].ravel()
            rows = self._rows[concatenate_ranges(self._starts[indices].ravel(), sizes)]
            fit_indices = (indices // pair_count).repeat(2).repeat(sizes)
            slots = (self._pairs[indices % pair_count][:, ::-1] - (1, 0)).repeat(sizes)
            signs = np.tile(SIGNS, len(indices)).repeat(sizes)
            weights = self._weights[fit_indices, rows]
            sets = TrainingSets(offsets[start : stop + 1] - offsets[start], rows, weights, signs)
            yield PairBatch(indices, sets, fit_indices, slots)
            start = stop

    def train_pairs(
        self, train: Callable[[PairBatch], TrainingSteps[DualResults]]
    ) -> TrainingSteps[list[FitResult]]:
        """Each fit's result. A pair that lacks one class always votes for the other."""
        fit_count = len(self._weights)
        total_pair_count = len(self._sizes)
        tables = [np.zeros((self._class_count - 1, len(self._labels))) for _ in range(fit_count)]
        has_rows = np.sign(self._sizes)
        by_pair = {
            "intercepts": (has_rows[:, 0] - has_rows[:, 1]).astype(float),
            "kkt_gap": np.zeros(total_pair_count),
            "duality_gap": np.zeros(total_pair_count),
            "converged": np.ones(total_pair_count, bool),
            "attained": np.ones(total_pair_count, bool),
            "steps": np.zeros(total_pair_count, np.int64),
            "squared_norms": np.zeros(total_pair_count),
        }
        for batch in self.iterate_batches():
            results = yield from train(batch)
            for name, values in by_pair.items():
                values[batch.pair_indices] = getattr(results, name)
            fit_offsets = batch.fit_indices.searchsorted(np.arange(fit_count + 1))
            for table, (start, stop) in zip(tables, pairwise(fit_offsets), strict=True):
                samples = slice(start, stop)
                table[batch.slots[samples], batch.sets.rows[samples]] = results.coefficients[samples]
        # A table may take hundreds of megabytes, so each is freed as soon as it is compacted.
        return [self._build_result(index, tables.pop(0), by_pair) for index in range(fit_count)]

    def _build_result(self, fit_index: int, table: Floats, by_pair: dict[str, Any]) -> FitResult:
        support = self._rows_by_class[np.take(table.any(axis=0), self._rows_by_class)]
        pairs = slice(fit_index * len(self._pairs), (fit_index + 1) * len(self._pairs))
        return FitResult(
            support=support,
            coefficients=table.take(support, axis=1),
            class_sizes=np.bincount(self._labels[support], minlength=self._class_count),
            **{name: values[pairs] for name, values in by_pair.items()},
        )
