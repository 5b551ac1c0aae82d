"""The line search that combines the working sets of a split problem: a box QP over their step lengths."""

from gpusvm.backends.constants import FULL_STEP_LOSS_FRACTION, LINE_SEARCH_SWEEPS
from gpusvm.backends.cpu.simd import fetch_add
from gpusvm.backends.cpu.sums import ENTRY_COUNT, NEXT_TASK, Scratch, sum_chunk
from gpusvm.backends.records import (
    LAST_STEPS,
    OVERLAPPED_STEPS,
    STATUS_COLUMNS,
    STEP_LENGTH,
    Cache,
    Points,
    Terms,
    Variables,
    WorkingSets,
)
from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import compile_entry_point, compile_inner


@compile_entry_point
def build_line_search_qp(
    points: Points,
    cache: Cache,
    variables: Variables,
    working_sets: WorkingSets,
    deltas: Terms,
    counters: Array,
    scratch: Scratch,
    sums: Array,
) -> None:
    """Fill `working_sets.line_search_qp`, one pair of working sets per task."""
    max_split_count = working_sets.max_split_count
    while True:
        task = fetch_add(counters, NEXT_TASK, 1)
        if task >= len(working_sets.problem) * max_split_count:
            return
        set_index = task // max_split_count
        problem = working_sets.problem[set_index]
        first, end = working_sets.first_set[problem], working_sets.first_set[problem + 1]
        other_set = first + task % max_split_count
        if other_set > set_index or end == first + 1:
            continue
        start = deltas.starts[set_index]
        count = deltas.counts[set_index]
        rows = deltas.rows[start : start + count]
        for i in range(count):
            sums[i] = 0
        entry_count = sum_chunk(
            points, rows, rows, sums, points, deltas, (other_set, other_set + 1), cache, scratch
        )
        fetch_add(counters, ENTRY_COUNT, entry_count)
        curvature = slope = 0.0
        for i in range(count):
            curvature += deltas.weights[start + i] * sums[i]
            slope += deltas.weights[start + i] * variables.gradient[working_sets.term_variables[start + i]]
        working_sets.line_search_qp[set_index * (max_split_count + 1) + other_set - first] = curvature
        working_sets.line_search_qp[other_set * (max_split_count + 1) + set_index - first] = curvature
        if other_set == set_index:
            working_sets.line_search_qp[set_index * (max_split_count + 1) + max_split_count] = slope


@compile_inner
def _compute_slope(working_sets: WorkingSets, set_index: int, first: int, end: int) -> float:
    """Return the derivative of the objective with respect to the step length of `set_index`."""
    qp_row = working_sets.line_search_qp[set_index * (working_sets.max_split_count + 1) :]
    slope = qp_row[working_sets.max_split_count]
    for other_set in range(first, end):
        slope += qp_row[other_set - first] * working_sets.status[other_set * STATUS_COLUMNS + STEP_LENGTH]
    return slope


@compile_entry_point
def apply_step_lengths(variables: Variables, working_sets: WorkingSets, deltas: Terms) -> None:
    """Solve each split problem's QP by coordinate descent, and scale its deltas by the step lengths."""
    status = working_sets.status
    for problem in range(len(working_sets.first_set) - 1):
        first, end = working_sets.first_set[problem], working_sets.first_set[problem + 1]
        if end == first + 1:
            continue
        total_steps = max_steps = gain = 0.0
        for set_index in range(first, end):
            status[set_index * STATUS_COLUMNS + STEP_LENGTH] = 0
            total_steps += status[set_index * STATUS_COLUMNS + LAST_STEPS]
            max_steps = max(max_steps, status[set_index * STATUS_COLUMNS + LAST_STEPS])
        status[first * STATUS_COLUMNS + OVERLAPPED_STEPS] += total_steps - max_steps
        for sweep in range(LINE_SEARCH_SWEEPS + 1):
            gain *= FULL_STEP_LOSS_FRACTION if sweep == LINE_SEARCH_SWEEPS else 1.0
            for set_index in range(first, end):
                slope = _compute_slope(working_sets, set_index, first, end)
                diagonal_index = set_index * (working_sets.max_split_count + 2) - first
                curvature = working_sets.line_search_qp[diagonal_index]
                length = status[set_index * STATUS_COLUMNS + STEP_LENGTH]
                new_length = min(max(length - slope / curvature, 0.0), 1.0) if curvature > 0 else 1.0
                new_length = 1.0 if sweep == LINE_SEARCH_SWEEPS else new_length
                objective_change = (new_length - length) * (slope + (new_length - length) * curvature / 2)
                if sweep < LINE_SEARCH_SWEEPS or objective_change <= gain:
                    status[set_index * STATUS_COLUMNS + STEP_LENGTH] = new_length
                    gain -= objective_change
        for set_index in range(first, end):
            length = status[set_index * STATUS_COLUMNS + STEP_LENGTH]
            for term in range(deltas.starts[set_index], deltas.starts[set_index] + deltas.counts[set_index]):
                v = working_sets.term_variables[term]
                beta = variables.beta[v] - (1 - length) * deltas.weights[term]
                variables.beta[v] = min(max(beta, variables.lower[v]), variables.upper[v])
                deltas.weights[term] *= length
