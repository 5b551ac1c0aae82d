"""The size of the working sets and their number per problem, adapted to the progress of the rounds."""

import math

import numpy as np

from gpusvm.backends.protocol import Traits
from gpusvm.backends.records import LAST_STEPS, STEP_LENGTH
from gpusvm.utils.arrays import Floats, Integers
from gpusvm.utils.segments import Segments

MIN_PARTITION_RATIO = 2
"""A working set of a split problem draws from at least about this many times its capacity in variables."""
MIN_STEP_LENGTH = 0.75
"""A lower mean step length shows that the deltas of a problem's working sets cancel each other."""
STEP_LENGTH_WINDOW = 16
"""The number of rounds that the moving average of the step length spans."""
MAX_SWEEPS = 8
"""After this many passes over the variables, the working set is too small for the free variables."""
EASY_STEPS = 0.125
"""Per variable. Problems that take fewer, such as well-separated classes, read little of a large block."""
TRIAL_STEPS, TRIAL_CHECKS = 0.25, 6
"""The capacity for easy problems ends after this many steps per variable in a round, or this many checks."""


def get_initial_capacity(traits: Traits, max_size: int) -> int:
    """A block costs capacity² and a gradient update capacity × variables, so this grows as √`max_size`.

    A problem that fits in one working set needs no gradient updates between rounds.
    """
    if max_size <= traits.max_working_set_size:
        return _align_capacity(traits, max_size, max_size)
    capacity = max(2 ** round(math.log2(6 * math.sqrt(max_size))), traits.min_working_set_size)
    return _align_capacity(traits, capacity, max_size)


def get_easy_capacity(traits: Traits, sizes: Integers) -> int:
    """The capacity for problems that may be easy. It is reduced only where the blocks are a large cost."""
    capacity = get_initial_capacity(traits, int(sizes.max()))
    is_costly = capacity > 2 * traits.min_working_set_size and not _can_double(traits, len(sizes), capacity)
    return traits.min_working_set_size if is_costly else capacity


def _can_double(traits: Traits, set_count: int, capacity: int) -> bool:
    """Whether float64 blocks of twice this capacity fit in a sub-batch."""
    return set_count * (2 * capacity) ** 2 * 8 <= traits.sub_batch_bytes


def _align_capacity(traits: Traits, capacity: int, max_size: int) -> int:
    aligned = math.ceil(min(capacity, max_size) / traits.alignment) * traits.alignment
    return min(aligned, traits.max_working_set_size)


class WorkingSetSizer:
    def __init__(self, traits: Traits, sizes: Integers, may_split: bool, may_be_easy: bool) -> None:
        self._traits = traits
        self._default_capacity = get_initial_capacity(traits, int(sizes.max()))
        is_trial = may_be_easy and not may_split
        self.capacity = get_easy_capacity(traits, sizes) if is_trial else self._default_capacity
        self._trial_checks = 0
        self._max_set_count = traits.max_split_count if may_split else 1
        self._mean_step_length = 1.0

    def plan_working_sets(self, sizes: Integers) -> tuple[int, Segments]:
        """The capacity of the working sets, and each problem's range of them."""
        traits = self._traits
        if self._max_set_count > 1:
            capacity = min(traits.split_working_set_size, traits.max_working_set_size)
            proportional_counts = self._max_set_count * sizes // sizes.sum()
            counts = np.minimum(proportional_counts, -(-sizes // (MIN_PARTITION_RATIO * capacity)))
            if counts.max() > 1:
                return capacity, Segments.from_sizes(np.maximum(counts, 1))
        capacity = _align_capacity(traits, self.capacity, int(sizes.max()))
        return capacity, Segments(np.arange(len(sizes) + 1, dtype=np.int64))

    def update_plan(self, sizes: Integers, splits: Segments, status: Floats, round_count: int) -> bool:
        """Adapt to the working sets' `status` after `round_count` rounds. Return whether the plan changed."""
        if len(status) > len(splits):
            return self._update_set_count(splits, status)
        previous_capacity = self.capacity
        self.capacity = self._choose_capacity(sizes, status, round_count)
        return self.capacity != previous_capacity

    def _update_set_count(self, splits: Segments, status: Floats) -> bool:
        is_split = splits.repeat_values(splits.sizes > 1)
        step_lengths = status[is_split & (status[:, LAST_STEPS] > 0), STEP_LENGTH]
        if len(step_lengths) > 1:
            difference = float(step_lengths.mean()) - self._mean_step_length
            self._mean_step_length += difference * self._traits.rounds_per_check / STEP_LENGTH_WINDOW
        if self._mean_step_length >= MIN_STEP_LENGTH:
            return False
        self._max_set_count = len(status) // 2
        self._mean_step_length = 1.0
        return True

    def _choose_capacity(self, sizes: Integers, status: Floats, round_count: int) -> int:
        traits, capacity = self._traits, self.capacity
        max_size = int(sizes.max())
        if capacity < self._default_capacity:
            self._trial_checks += 1
            is_hard = (
                status[:, LAST_STEPS].mean() > TRIAL_STEPS * capacity or self._trial_checks > TRIAL_CHECKS
            )
            # A sub-batch planned as easy has too many problems for the default capacity until some finish.
            block_bytes = len(sizes) * min(self._default_capacity, max_size) ** 2 * 4
            fits_memory = block_bytes <= 1.5 * traits.sub_batch_bytes
            return self._default_capacity if is_hard and fits_memory else capacity
        can_grow = capacity < min(traits.max_working_set_size, max_size)
        is_too_small = can_grow and round_count * capacity > MAX_SWEEPS * max_size
        return 2 * capacity if is_too_small and _can_double(traits, len(sizes), capacity) else capacity
