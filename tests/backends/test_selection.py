"""Working set selection writes the same status on the CPU and CUDA backends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm.backends import choose_backend
from gpusvm.backends.records import (
    EXTREMA_COLUMNS,
    GAP_MIDPOINT,
    IDENTITY,
    PRODUCT,
    STATUS_COLUMNS,
    TOLERANCE,
    Accumulators,
    Cache,
    Points,
    Round,
    Terms,
    Variables,
    WorkingSets,
)
from gpusvm.utils.arrays import to_host

VARIABLE_COUNT = 600
CAPACITY = 128


def make_variables(xp, group_count):
    """Return bounded and free variables whose gradients are in (1, 4) in group 0 and (−2, 1) in group 1."""
    generator = np.random.default_rng(0)
    indices = np.arange(VARIABLE_COUNT, dtype=np.int32)
    group = (indices % group_count).astype(np.uint8)
    variables = Variables(
        row=indices,
        column=indices,
        slot=indices,
        group=group,
        working_set_age=np.zeros(VARIABLE_COUNT, np.uint8),
        beta=generator.choice([0, 0.5, 1], VARIABLE_COUNT),
        gradient=generator.uniform(1, 4, VARIABLE_COUNT) - 3.0 * group,
        lower=np.zeros(VARIABLE_COUNT),
        upper=np.ones(VARIABLE_COUNT),
    )
    return Variables(*map(xp.asarray, variables))


def make_round(xp, tolerance, set_count, group_count, is_relative):
    """Return a round of one problem. Its kernel is a placeholder, which selection does not read."""
    variables = make_variables(xp, group_count)
    size = set_count * CAPACITY
    working_sets = WorkingSets(
        offsets=xp.asarray([0, VARIABLE_COUNT]),
        first_set=xp.asarray([0, set_count]),
        problem=xp.zeros(set_count, np.int64),
        tolerance=xp.asarray([tolerance]),
        step_limit=xp.asarray([1000.0]),
        orders=xp.empty(0, np.int32),
        extrema=xp.empty(set_count * EXTREMA_COLUMNS, np.float64),
        status=xp.zeros(set_count * STATUS_COLUMNS),
        bin_indices=xp.empty(VARIABLE_COUNT, np.uint16),
        is_candidate=xp.empty(VARIABLE_COUNT, np.bool_),
        variable_indices=xp.empty(size, np.int32),
        sizes=xp.empty(set_count, np.int64),
        term_variables=xp.empty(size, np.int32),
        line_search_qp=xp.empty(set_count * (set_count + 1), np.float64),
        capacity=CAPACITY,
        max_split_count=set_count,
        order_count=0,
        group_count=group_count,
        is_relative=int(is_relative),
        gap_reduction=0.15,
        resolution=1e-16,
    )
    empty = xp.empty(0, np.float64)
    points = Points(*[empty] * 6, 0, 0, 0, PRODUCT, IDENTITY, 0, 0, 1.0)
    terms = Terms(*[empty] * 5, CAPACITY)
    accumulators = Accumulators(
        rows=variables.row,
        columns=variables.column,
        sums=variables.gradient,
        offsets=working_sets.offsets,
        lists=working_sets.first_set,
        max_length=VARIABLE_COUNT,
    )
    cache = Cache(empty, stride=0, slot_count=0, is_gram_matrix=1)
    return Round(points, cache, variables, working_sets, empty, terms, terms, accumulators)


def compute_status(device, *round_arguments):
    with choose_backend(device, 0) as backend:
        state = make_round(backend.xp, *round_arguments)
        backend.bind_rounds(state).select_working_sets(0)
        return to_host(state.working_sets.status).reshape(-1, STATUS_COLUMNS)


@pytest.mark.parametrize(("group_count", "is_relative"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("set_count", [1, 3])
@pytest.mark.parametrize("tolerance", [0.0, 1e-3, 10.0], ids=["rounding floor", "unconverged", "converged"])
def test_cpu_and_cuda_selection_write_the_same_status(cuda, tolerance, set_count, group_count, is_relative):
    round_arguments = tolerance, set_count, group_count, is_relative
    assert_allclose(compute_status("cpu", *round_arguments), compute_status(cuda, *round_arguments), 1e-12)


def test_rounding_floor_of_the_tolerance_uses_the_gap_midpoint(device):
    (status,) = compute_status(device, 0.0, 1, 1, False)
    assert_allclose(status[TOLERANCE], 1e-16 + 1e-15 * status[GAP_MIDPOINT], rtol=1e-12)
