"""Second-order SMO on each working set (Fan, Chen and Lin, 2005), vectorised over the variables."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.constants import BOUND_TOLERANCE
from gpusvm.backends.cpu.simd import (
    Vector,
    broadcast,
    count_lanes,
    fetch_add,
    load,
    load_scalar,
    make_lane_indices,
    maximum,
    reduce_max,
    store,
    where_greater,
)
from gpusvm.backends.cpu.sums import NEXT_TASK
from gpusvm.backends.records import (
    GAP_MIDPOINT,
    LAST_STEPS,
    STATUS_COLUMNS,
    STEP_BUDGET,
    STEPS,
    TARGET_GAP,
    USED_SLOTS,
    Terms,
    Variables,
    WorkingSets,
)
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner

SCAN_REGISTERS = 2
"""SIMD registers per iteration of a scan over the variables."""
MASKED = np.inf
"""Added to a gradient to exclude the variable from a scan."""


class Subproblem(NamedTuple):
    """One thread's copy of a working set. The arrays that the scans read have the kernel's dtype."""

    gradient: Array
    diagonal: Array
    up_mask: Array
    """groups × capacity: 0 for the variables in that group's I_up, else MASKED. `low_mask` is for I_low."""
    low_mask: Array
    beta: Array
    lower: Array
    upper: Array


@compile_inner(forceinline=True)
def _get_curvature_floor(block: Array) -> float:
    """Return the minimum curvature relative to the diagonal. Smaller values are rounding error."""
    return 2.0**-22 if block.itemsize == 4 else 2.0**-51


@compile_inner(forceinline=True)
def _find_argmax(values: Vector, indices: Vector) -> int:
    """Return the element of `indices` in the lane where `values` is largest."""
    return int(reduce_max(where_greater(reduce_max(values), values, -1, indices)))


@compile_inner(forceinline=True)
def _apply_step_and_select_i(
    subproblem: Subproblem,
    block: Array,
    size: int,
    mask_offset: int,
    offset_i: int,
    offset_j: int,
    step: float,
) -> int:
    """Apply the previous step to the gradient, and return the variable of I_up with the lowest gradient.

    `offset_i` and `offset_j` are the offsets in `block` of the previous pair's kernel rows.
    """
    lane_indices = make_lane_indices(block, SCAN_REGISTERS)
    width = count_lanes(block, SCAN_REGISTERS)
    best = broadcast(block, -np.inf, SCAN_REGISTERS)
    best_indices = lane_indices
    for k in range(0, size, width):
        row_difference = load(block, offset_i + k, SCAN_REGISTERS) - load(block, offset_j + k, SCAN_REGISTERS)
        gradient = load(subproblem.gradient, k, SCAN_REGISTERS) + row_difference * step
        store(subproblem.gradient, k, gradient)
        value = 0 - (gradient + load(subproblem.up_mask, mask_offset + k, SCAN_REGISTERS))
        best_indices = where_greater(value, best, lane_indices, best_indices)
        best = maximum(value, best)
        lane_indices = lane_indices + width
    return _find_argmax(best, best_indices)


@compile_inner(forceinline=True)
def _select_j(
    subproblem: Subproblem,
    block: Array,
    size: int,
    mask_offset: int,
    i: int,
    row_offset: int,
    target_gap: float,
) -> tuple[int, float]:
    """Return the variable of I_low that decreases the objective most when paired with `i`, and the gap."""
    lane_indices = make_lane_indices(block, SCAN_REGISTERS)
    width = count_lanes(block, SCAN_REGISTERS)
    best = gap = broadcast(block, 0, SCAN_REGISTERS)
    best_indices = lane_indices
    inverse_target = 1 / target_gap
    gradient_i = load_scalar(subproblem.gradient, i)
    diagonal_i = load_scalar(subproblem.diagonal, i)
    for k in range(0, size, width):
        difference = load(subproblem.gradient, k, SCAN_REGISTERS) - gradient_i
        violation = difference - load(subproblem.low_mask, mask_offset + k, SCAN_REGISTERS)
        # In units of `target_gap`, so that the square neither overflows nor underflows.
        slope = maximum(violation, 0) * inverse_target
        diagonal_sum = load(subproblem.diagonal, k, SCAN_REGISTERS) + diagonal_i
        curvature = maximum(diagonal_sum - 2 * load(block, row_offset + k, SCAN_REGISTERS), 1e-20)
        # The threshold excludes duplicate rows, whose gradients differ only by rounding error.
        gain = where_greater(slope, 0.1, slope * slope / curvature, 0)
        best_indices = where_greater(gain, best, lane_indices, best_indices)
        best = maximum(gain, best)
        gap = maximum(slope, gap)
        lane_indices = lane_indices + width
    return _find_argmax(best, best_indices), reduce_max(gap) * target_gap


@compile_inner(forceinline=True)
def _set_beta(subproblem: Subproblem, mask_offset: int, i: int, beta: float) -> None:
    subproblem.beta[i] = beta
    subproblem.up_mask[mask_offset + i] = 0 if beta < subproblem.upper[i] else MASKED
    subproblem.low_mask[mask_offset + i] = 0 if beta > subproblem.lower[i] else MASKED


@compile_inner
def _run_smo(
    subproblem: Subproblem,
    block: Array,
    size: int,
    capacity: int,
    group_count: int,
    target_gap: float,
    step_budget: int,
) -> int:
    """Take SMO steps, alternating between groups, until no gap exceeds `target_gap`. Return the count."""
    steps = converged_groups = group = i = j = 0
    step = 0.0
    while steps < step_budget and converged_groups < group_count:
        mask_offset = group * capacity
        group = group_count - 1 - group
        i = _apply_step_and_select_i(subproblem, block, size, mask_offset, i * capacity, j * capacity, step)
        j, gap = _select_j(subproblem, block, size, mask_offset, i, i * capacity, target_gap)
        if not gap > target_gap or subproblem.up_mask[mask_offset + i]:
            step = 0.0
            converged_groups += 1
            i = j = 0
            continue
        diagonal_sum = load_scalar(block, i * capacity + i) + load_scalar(block, j * capacity + j)
        curvature = max(
            diagonal_sum - 2.0 * load_scalar(block, i * capacity + j),
            _get_curvature_floor(block) * abs(diagonal_sum),
            1e-20,
        )
        up_slack = subproblem.upper[i] - subproblem.beta[i]
        low_slack = subproblem.beta[j] - subproblem.lower[j]
        step = min((subproblem.gradient[j] - subproblem.gradient[i]) / curvature, up_slack, low_slack)
        snap_distance = step + BOUND_TOLERANCE * (step + abs(subproblem.beta[i]) + abs(subproblem.beta[j]))
        beta_i = subproblem.upper[i] if snap_distance >= up_slack else subproblem.beta[i] + step
        _set_beta(subproblem, mask_offset, i, beta_i)
        beta_j = subproblem.lower[j] if snap_distance >= low_slack else subproblem.beta[j] - step
        _set_beta(subproblem, mask_offset, j, beta_j)
        steps += 1
        converged_groups = 0
    return steps


@compile_inner
def _gather_subproblem(
    variables: Variables,
    variable_indices: Array,
    midpoints: Array,
    block: Array,
    capacity: int,
    subproblem: Subproblem,
) -> None:
    """Copy a working set into `subproblem`, padded to a multiple of the vector width with masked entries."""
    size = len(variable_indices)
    width = count_lanes(block, SCAN_REGISTERS)
    padded_size = -(-size // width) * width
    for i in range(padded_size):
        subproblem.gradient[i] = subproblem.diagonal[i] = 0
        subproblem.up_mask[i] = subproblem.up_mask[capacity + i] = MASKED
        subproblem.low_mask[i] = subproblem.low_mask[capacity + i] = MASKED
    for i in range(size):
        v = variable_indices[i]
        # Centred on the gap's midpoint, since float32 is most precise near 0.
        subproblem.gradient[i] = variables.gradient[v] - midpoints[variables.group[v]]
        subproblem.diagonal[i] = block[i * capacity + i] * (1 + _get_curvature_floor(block))
        subproblem.lower[i] = variables.lower[v]
        subproblem.upper[i] = variables.upper[v]
        _set_beta(subproblem, variables.group[v] * capacity, i, variables.beta[v])
        for j in range(size, padded_size):
            block[i * capacity + j] = 0


@compile_inner(forceinline=True)
def _append_term(terms: Terms, set_index: int, row: int, slot: int, weight: float) -> int:
    term = terms.starts[set_index] + terms.counts[set_index]
    terms.rows[term] = row
    terms.slots[term] = slot
    terms.weights[term] = weight
    terms.counts[set_index] += 1
    return term


@compile_entry_point
def solve_subproblem(
    variables: Variables,
    working_sets: WorkingSets,
    blocks: Array,
    computed: Terms,
    cached: Terms,
    slot_count: int,
    counters: Array,
    subproblem: Subproblem,
) -> None:
    capacity = working_sets.capacity
    while True:
        set_index = fetch_add(counters, NEXT_TASK, 1)
        if set_index >= len(working_sets.sizes):
            return
        size = working_sets.sizes[set_index]
        status = working_sets.status[set_index * STATUS_COLUMNS :]
        problem = working_sets.problem[set_index]
        status[LAST_STEPS] = computed.counts[set_index] = cached.counts[set_index] = 0
        if not size:
            continue
        variable_indices = working_sets.variable_indices[set_index * capacity : set_index * capacity + size]
        block = blocks[set_index * capacity * capacity :]
        _gather_subproblem(variables, variable_indices, status[GAP_MIDPOINT:], block, capacity, subproblem)
        steps = _run_smo(
            subproblem,
            block,
            size,
            capacity,
            working_sets.group_count,
            status[TARGET_GAP],
            int(status[STEP_BUDGET]),
        )
        status[LAST_STEPS] = steps
        status[STEPS] += steps
        is_full_problem = size == working_sets.offsets[problem + 1] - working_sets.offsets[problem]
        for i in range(size):
            v = variable_indices[i]
            delta = subproblem.beta[i] - variables.beta[v]
            variables.beta[v] = subproblem.beta[i]
            if not delta:
                continue
            if is_full_problem:  # the block is the problem's full kernel matrix
                for j in range(size):
                    kernel_value = load_scalar(block, i * capacity + j)
                    variables.gradient[np.uintp(variable_indices[j])] += delta * kernel_value
            elif variables.slot[v] >= 0:
                _append_term(cached, set_index, variables.row[v], variables.slot[v], delta)
            else:
                if status[USED_SLOTS] < slot_count:
                    variables.slot[v] = status[USED_SLOTS]
                    status[USED_SLOTS] += 1
                term = _append_term(computed, set_index, variables.row[v], variables.slot[v], delta)
                working_sets.term_variables[term] = v
