"""`Segments` against plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpusvm.utils.segments import Segments


@given(st.lists(st.lists(st.integers(-9, 9), max_size=4), min_size=1, max_size=6))
def test_operations_match_loops_over_the_segments(lists):
    segments = Segments.from_sizes(np.array([len(items) for items in lists]))
    values = np.array([item for items in lists for item in items], float)
    owners = [index for index, items in enumerate(lists) for _ in items]
    assert segments.sum_values(values).tolist() == [sum(items) for items in lists]
    assert segments.repeat_values(np.arange(len(segments))).tolist() == owners
    assert segments.find_segments(np.arange(len(values))).tolist() == owners
    assert [values[segments.get_slice(index)].tolist() for index in range(len(lists))] == lists
    positive_counts = [sum(item > 0 for item in items) for items in lists]
    assert segments.restrict_to(np.flatnonzero(values > 0)).sizes.tolist() == positive_counts
    if all(lists):
        assert segments.find_minima(values).tolist() == [min(items) for items in lists]
        assert segments.find_maxima(values).tolist() == [max(items) for items in lists]
