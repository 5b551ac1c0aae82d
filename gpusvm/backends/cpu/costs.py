"""The CPU cost model, in multiply-adds of a dense kernel tile."""

from gpusvm.backends.records import DIFFERENCE, Points

WORK_PER_THREAD = 4e6
"""The minimum work that amortises waking a thread."""
LONG_TASK_WORK = 2e10
"""Work above this would delay an interrupt noticeably."""
SCALAR_COST = 64
"""The cost of one value in scalar code."""
SPARSE_COST = 3
"""The cost of one nonzero of a sparse row in a product."""
SPARSE_DIFFERENCE_COST = 128
"""The cost of one nonzero of a sparse row in a squared difference."""
PAGE_FAULT_BYTE_COST = 64
"""The cost per byte of the first write to newly allocated memory."""
CACHE_COST_THRESHOLD = 192
"""The entry cost from which loading a contiguous part of a cached row is faster than computing it."""
MIRROR_COST = 64
"""The entry cost from which mirroring half of a symmetric matrix is faster than computing it."""
GATHER_COST = 600
"""The entry cost from which gathering scattered values from cached rows is faster than computing them."""


def estimate_entry_cost(points: Points) -> float:
    """Estimate the multiply-adds per kernel entry, including the kernel function."""
    nonzero_cost = SPARSE_DIFFERENCE_COST if points.metric == DIFFERENCE else SPARSE_COST
    value_cost = nonzero_cost if len(points.indptr) else 1
    return 16 + value_cost * len(points.values) / max(len(points.bias), 1)
