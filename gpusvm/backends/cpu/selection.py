"""Working set selection: each problem's gap, then each working set's top violators by histogram."""

import numpy as np

from gpusvm.backends.constants import (
    BIN_COUNT,
    CATEGORY_COUNT,
    EXCHANGE_PERIOD,
    FULL_PROBLEM_GAP_REDUCTION,
    FULL_PROBLEM_STEPS_PER_VARIABLE,
    HASH_MULTIPLIER,
    HIGH_STEP_RATIO,
    HISTOGRAM_RANGE,
    LOW_STEP_RATIO,
    MAX_RETAINED_FRACTION,
    STEPS_PER_VARIABLE,
)
from gpusvm.backends.cpu.simd import fetch_add, load_scalar, maximum, minimum
from gpusvm.backends.cpu.sums import NEXT_TASK
from gpusvm.backends.records import (
    CANDIDATE_COUNT,
    EXTREMA_COLUMNS,
    GAP,
    GAP_MIDPOINT,
    LAST_STEPS,
    STATUS_COLUMNS,
    STEP_BUDGET,
    STEPS,
    SUBSAMPLING_LEVEL,
    TARGET_GAP,
    TOLERANCE,
    Variables,
    WorkingSets,
)
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner

# A bin index is category * BIN_COUNT + rank. Categories 0 to 3 are I_up and I_low of each group, and RETAINED
# holds the free variables of the previous working set.
RETAINED = 4
NO_BIN = CATEGORY_COUNT * BIN_COUNT
# Offsets of the per-category arrays that follow the histogram in its buffer.
QUOTA = NO_BIN + 1
CUTOFF = QUOTA + CATEGORY_COUNT
COUNTER = CUTOFF + CATEGORY_COUNT + 1
SCRATCH_SIZE = COUNTER + CATEGORY_COUNT
UINT32_MAX = 0xFFFFFFFF
VECTORISATION_FLAGS = {"nnan", "nsz"}


@compile_inner
def _get_partition(working_sets: WorkingSets, set_index: int, is_exchange: bool) -> range:
    """Return the range of indices into a variable order from which a working set is selected."""
    problem = working_sets.problem[set_index]
    start = working_sets.offsets[problem]
    size = working_sets.offsets[problem + 1] - working_sets.offsets[problem]
    partition_index = set_index - working_sets.first_set[problem]
    partition_count = working_sets.first_set[problem + 1] - working_sets.first_set[problem]
    if is_exchange:
        size = 0 if partition_index else size
        partition_index = 0
        partition_count = 1
    begin = start + size * partition_index // partition_count
    end = start + size * (partition_index + 1) // partition_count
    return range(np.uintp(begin), np.uintp(end))


@compile_entry_point(fastmath=VECTORISATION_FLAGS)
def reduce_gradient_extrema(variables: Variables, working_sets: WorkingSets, counters: Array) -> None:
    _, _, _, groups, _, betas, gradients, lowers, uppers = variables
    while True:
        set_index = fetch_add(counters, NEXT_TASK, 1)
        if set_index >= len(working_sets.problem):
            return
        low0 = low1 = np.inf
        high0 = high1 = -np.inf
        max_abs_beta = 0.0
        for v in _get_partition(working_sets, set_index, False):
            beta = betas[v]
            gradient = gradients[v]
            is_second_group = groups[v] != 0
            is_in_up_set = beta < uppers[v]
            is_in_low_set = beta > lowers[v]
            low0 = minimum(gradient if is_in_up_set & ~is_second_group else np.inf, low0)
            low1 = minimum(gradient if is_in_up_set & is_second_group else np.inf, low1)
            high0 = maximum(gradient if is_in_low_set & ~is_second_group else -np.inf, high0)
            high1 = maximum(gradient if is_in_low_set & is_second_group else -np.inf, high1)
            max_abs_beta = maximum(abs(beta), max_abs_beta)
        extrema = working_sets.extrema[set_index * EXTREMA_COLUMNS :]
        extrema[0] = low0
        extrema[1] = high0
        extrema[2] = low1
        extrema[3] = high1
        extrema[4] = max_abs_beta


@compile_inner
def _replace_infinite_thresholds(low: float, high: float) -> tuple[float, float]:
    """If a group's I_up or I_low is empty, use its finite threshold for both, so that its gap is 0."""
    return (high if low == np.inf else low), (low if high == -np.inf else high)


@compile_inner
def _update_status(working_sets: WorkingSets, set_index: int) -> tuple:
    """Write a working set's gap, tolerance and step budget, and return each group's thresholds.

    The extrema are reduced over all working sets of its problem.
    """
    problem = working_sets.problem[set_index]
    low0 = low1 = np.inf
    high0 = high1 = -np.inf
    max_abs_beta = steps = 0.0
    for other_set in range(working_sets.first_set[problem], working_sets.first_set[problem + 1]):
        extrema = working_sets.extrema[other_set * EXTREMA_COLUMNS :]
        low0 = min(low0, extrema[0])
        high0 = max(high0, extrema[1])
        low1 = min(low1, extrema[2])
        high1 = max(high1, extrema[3])
        max_abs_beta = max(max_abs_beta, extrema[4])
        steps += working_sets.status[other_set * STATUS_COLUMNS + STEPS]
    low0, high0 = _replace_infinite_thresholds(low0, high0)
    if working_sets.group_count == 2:
        low1, high1 = _replace_infinite_thresholds(low1, high1)
    else:
        low1, high1 = low0, high0
    gap = max(high0 - low0, high1 - low1)
    midpoint0 = (low0 + high0) / 2
    midpoint1 = (low1 + high1) / 2
    tolerance_scale = (low0 + high0 - low1 - high1) / 4 if working_sets.is_relative else 1.0
    rounding_floor = working_sets.resolution * max_abs_beta + 1e-15 * max(abs(midpoint0), abs(midpoint1))
    tolerance = max(working_sets.tolerance[problem] * tolerance_scale, rounding_floor)
    problem_size = working_sets.offsets[problem + 1] - working_sets.offsets[problem]
    is_full_problem = problem_size <= working_sets.capacity
    set_count = working_sets.first_set[problem + 1] - working_sets.first_set[problem]
    steps_per_set = np.ceil((working_sets.step_limit[problem] - steps) / set_count)
    steps_per_variable = FULL_PROBLEM_STEPS_PER_VARIABLE if is_full_problem else STEPS_PER_VARIABLE
    step_budget = min(steps_per_set, working_sets.capacity * steps_per_variable)
    gap_reduction = FULL_PROBLEM_GAP_REDUCTION if is_full_problem else working_sets.gap_reduction
    status = working_sets.status[set_index * STATUS_COLUMNS :]
    status[GAP] = gap
    status[TOLERANCE] = tolerance
    status[STEP_BUDGET] = max(step_budget, 0.0) if gap > tolerance else 0.0
    status[TARGET_GAP] = max(0.9 * tolerance, gap * gap_reduction)
    status[GAP_MIDPOINT] = midpoint0
    status[GAP_MIDPOINT + 1] = midpoint1
    return low0, high0, low1, high1


@compile_inner
def _adjust_subsampling(status: Array, size: int, capacity: int) -> int:
    """Update the subsampling level from the last step count, and return the largest hash in the sample."""
    level = int(status[SUBSAMPLING_LEVEL])
    if 0 < status[LAST_STEPS] < LOW_STEP_RATIO * capacity and size >> level >= 4 * capacity:
        level += 1
    elif status[LAST_STEPS] > HIGH_STEP_RATIO * capacity and level:
        level -= 1
    status[SUBSAMPLING_LEVEL] = level
    return UINT32_MAX >> level


@compile_entry_point(fastmath=VECTORISATION_FLAGS)
def bin_variables(variables: Variables, working_sets: WorkingSets, round_index: int, counters: Array) -> None:
    """Update each working set's status, assign the variables to bins, and flag and count the candidates."""
    _, _, _, groups, working_set_ages, betas, gradients, lowers, uppers = variables
    bin_indices = working_sets.bin_indices
    candidate_flags = working_sets.is_candidate
    while True:
        set_index = fetch_add(counters, NEXT_TASK, 1)
        if set_index >= len(working_sets.problem):
            return
        low0, high0, low1, high1 = _update_status(working_sets, set_index)
        status = working_sets.status[set_index * STATUS_COLUMNS :]
        candidate_count = 0
        is_unfinished = status[STEP_BUDGET] > 0
        scale = BIN_COUNT / (HISTOGRAM_RANGE * max(status[GAP], 1e-300))
        partition = _get_partition(working_sets, set_index, False)
        subsampled_size = len(partition) * (working_sets.max_split_count == 1)  # 0 disables subsampling
        max_hash = _adjust_subsampling(status, subsampled_size, working_sets.capacity)
        salt = round_index * round_index % 65521 * 4099
        for v in partition:
            beta = betas[v]
            gradient = gradients[v]
            is_second_group = groups[v] != 0
            working_set_age = np.int32(working_set_ages[v])
            low, high = (low1 if is_second_group else low0), (high1 if is_second_group else high0)
            is_in_up_set = beta < uppers[v]
            is_in_low_set = beta > lowers[v]
            is_low_side = is_in_low_set & (~is_in_up_set | (2 * gradient > low + high))
            distance = high - gradient if is_low_side else gradient - low
            rank = np.int32(minimum(distance * scale, float(BIN_COUNT)))
            variable_hash = (np.int64(v) + salt) * HASH_MULTIPLIER & UINT32_MAX
            is_skipped = (variable_hash > max_hash) & (distance > 0)
            category = 2 * np.int32(is_second_group) + np.int32(is_low_side)
            violator_bin = category * BIN_COUNT + rank if (rank < BIN_COUNT) & ~is_skipped else NO_BIN
            is_retained = is_in_up_set & is_in_low_set & (working_set_age > 0)
            bin_indices[v] = RETAINED * BIN_COUNT + working_set_age if is_retained else violator_bin
            candidate_flags[v] = is_candidate = is_unfinished & (distance <= maximum(high - low, 0.0))
            candidate_count += is_candidate
        status[CANDIDATE_COUNT] = candidate_count


@compile_inner
def _find_cutoffs(histogram: Array, capacity: int) -> None:
    """Divide `capacity` among the categories, and find each one's cutoff bin and its quota in that bin."""
    remaining = capacity
    histogram[CUTOFF + CATEGORY_COUNT] = -1  # NO_BIN is never selected
    for category in range(CATEGORY_COUNT):
        histogram[COUNTER + category] = histogram[QUOTA + category] = 0
        for bin_index in range(category * BIN_COUNT, (category + 1) * BIN_COUNT):
            histogram[COUNTER + category] += histogram[bin_index]
    histogram[QUOTA + RETAINED] = min(histogram[COUNTER + RETAINED], int(capacity * MAX_RETAINED_FRACTION))
    remaining -= histogram[QUOTA + RETAINED]
    for divisor in (4, 4, 2, 1):  # unused quota is redistributed to the other categories
        max_count = remaining // divisor
        for category in range(RETAINED):
            count = min(max_count, remaining, histogram[COUNTER + category] - histogram[QUOTA + category])
            histogram[QUOTA + category] += count
            remaining -= count
    for category in range(CATEGORY_COUNT):
        bin_index = category * BIN_COUNT
        while histogram[QUOTA + category] > histogram[bin_index]:
            histogram[QUOTA + category] -= histogram[bin_index]
            bin_index += 1
        histogram[CUTOFF + category] = bin_index
        histogram[COUNTER + category] = 0


@compile_inner(forceinline=True)
def _select_from_bin(histogram: Array, bin_index: int) -> bool:
    """Return whether to select the next variable of this bin, and advance the sampling of ties."""
    category = bin_index // BIN_COUNT
    if bin_index > load_scalar(histogram, CUTOFF + category):
        return False
    if bin_index == histogram[CUTOFF + category]:  # an even sample of the ties
        histogram[COUNTER + category] += histogram[QUOTA + category]
        if histogram[COUNTER + category] < histogram[bin_index]:
            return False
        histogram[COUNTER + category] -= histogram[bin_index]
    return True


@compile_entry_point
def select_working_set(
    working_set_age: Array, working_sets: WorkingSets, round_index: int, counters: Array, histogram: Array
) -> None:
    is_exchange = round_index % EXCHANGE_PERIOD == 1
    bin_indices = working_sets.bin_indices
    is_permuted = working_sets.order_count > 0 and not is_exchange
    order_start = round_index % working_sets.order_count * len(working_set_age) if is_permuted else 0
    order = working_sets.orders[order_start:]
    while True:
        set_index = fetch_add(counters, NEXT_TASK, 1)
        if set_index >= len(working_sets.problem):
            return
        working_sets.sizes[set_index] = size = 0
        if not working_sets.status[set_index * STATUS_COLUMNS + STEP_BUDGET]:
            continue
        partition = _get_partition(working_sets, set_index, is_exchange)
        selects_all = len(partition) <= working_sets.capacity
        if not selects_all:
            for bin_index in range(NO_BIN + 1):
                histogram[bin_index] = 0
            for i in partition:
                histogram[bin_indices[np.uintp(order[i]) if is_permuted else i]] += 1
            _find_cutoffs(histogram, working_sets.capacity)
        for i in partition:
            v = np.uintp(order[i]) if is_permuted else i
            if selects_all or _select_from_bin(histogram, bin_indices[v]):
                working_sets.variable_indices[set_index * working_sets.capacity + size] = v
                working_set_age[v] = min(working_set_age[v], 254) + 1
                size += 1
            else:
                working_set_age[v] = 0
        working_sets.sizes[set_index] = size
