"""Allocation of the buffers that the working sets of a round use."""

import numpy as np

from gpusvm.backends import constants
from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import (
    EXTREMA_COLUMNS,
    STATUS_COLUMNS,
    USED_SLOTS,
    Accumulators,
    Cache,
    Round,
    Terms,
    WorkingSets,
)
from gpusvm.problems import Problems
from gpusvm.solver.smo.active_set import ActiveSet
from gpusvm.solver.smo.source import Source
from gpusvm.utils.arrays import Array, Floats
from gpusvm.utils.segments import Segments


def build_round(
    backend: Backend,
    source: Source,
    problems: Problems,
    active: ActiveSet,
    *,
    cache: Cache,
    blocks: Array,
    capacity: int,
    splits: Segments,
    tolerance: Floats,
    step_limit: Floats,
) -> Round:
    """A round over the `active` variables. `splits` gives each problem's range of working sets."""
    xp, variables = backend.xp, active.variables
    set_count = int(splits.offsets[-1])
    max_split_count = int(splits.sizes.max())
    is_split = max_split_count > 1
    buffer_size = set_count * capacity
    orders = source.partition.build_orders(active) if source.partition and is_split else xp.empty(0, np.int32)
    status = np.zeros((set_count, STATUS_COLUMNS))
    status[splits.offsets[:-1], USED_SLOTS] = active.used_slots
    working_sets = WorkingSets(
        offsets=xp.asarray(active.segments.offsets),
        first_set=xp.asarray(splits.offsets),
        problem=xp.asarray(splits.repeat_values(np.arange(len(splits)))),
        tolerance=xp.asarray(tolerance),
        step_limit=xp.asarray(step_limit),
        orders=orders,
        extrema=xp.empty(set_count * EXTREMA_COLUMNS, np.float64),
        status=xp.asarray(status.ravel()),
        bin_indices=xp.empty(active.variable_count, np.uint16),
        is_candidate=xp.empty(active.variable_count, np.bool_),
        variable_indices=xp.empty(buffer_size, np.int32),
        sizes=xp.empty(set_count, np.int64),
        term_variables=xp.empty(buffer_size, np.int32),
        line_search_qp=xp.empty(set_count * (max_split_count + 1), np.float64),
        capacity=capacity,
        max_split_count=max_split_count,
        order_count=len(orders) // active.variable_count,
        group_count=1 if problems.groups is None else 2,
        is_relative=int(problems.relative),
        gap_reduction=backend.traits.split_gap_reduction if is_split else constants.GAP_REDUCTION,
        resolution=source.resolution,
    )
    starts = xp.asarray(np.arange(set_count) * capacity)

    def allocate_terms() -> Terms:
        return Terms(
            rows=xp.empty(buffer_size, np.int32),
            slots=xp.empty(buffer_size, np.int32),
            weights=xp.empty(buffer_size, np.float64),
            starts=starts,
            counts=xp.empty(set_count, np.int64),
            max_length=capacity,
        )

    accumulators = Accumulators(
        rows=variables.row,
        columns=variables.column,
        sums=variables.gradient,
        offsets=working_sets.offsets,
        lists=working_sets.first_set,
        max_length=active.max_size,
    )
    return Round(
        source.points,
        cache,
        variables,
        working_sets,
        blocks,
        allocate_terms(),
        allocate_terms(),
        accumulators,
    )
