"""Constants of an SMO round. Numba imports them, and the CUDA sources receive them as macros."""

BIN_COUNT = 512
"""Histogram bins for ranking violators. Ties in the cutoff bin are sampled evenly."""
CATEGORY_COUNT = 5
"""The categories of variables in the selection histogram: I_up and I_low of each group, and retained."""
HISTOGRAM_RANGE = 1.5
"""The histogram's range, in gaps. It exceeds 1 so that near-violators can fill a working set."""
MAX_RETAINED_FRACTION = 0.5
"""The largest fraction of a working set filled with free variables of the previous one, newest first."""
LOW_STEP_RATIO = 0.25
HIGH_STEP_RATIO = 0.5
"""Thresholds on the SMO steps per variable that raise and lower the subsampling level.

Few steps mean that the top violators are highly correlated, as in low dimensions. They are then drawn from a
random half of the variables, then a quarter and so on, until the step count is high again. The working sets
of a split problem take few steps for other reasons, and are never subsampled.
"""
HASH_MULTIPLIER = 0x9E3779B1
"""The multiplier for Fibonacci hashing of consecutive integers."""
GAP_REDUCTION = 0.15
"""SMO on a working set stops at this fraction of the gap, since the other gradients are stale by then."""
FULL_PROBLEM_GAP_REDUCTION = 1e-5
"""`GAP_REDUCTION` when the working set is the full problem, and only float32 drift requires a new round."""
STEPS_PER_VARIABLE = 8
FULL_PROBLEM_STEPS_PER_VARIABLE = 128
"""Step limits for one subproblem, which bound the duration of a round."""
BOUND_TOLERANCE = 1e-14
"""A step that ends within this relative distance of a bound is snapped to the bound."""
EXCHANGE_PERIOD = 4
"""Every this many rounds, a split problem uses a single working set, to move β between distant regions."""
LINE_SEARCH_SWEEPS = 4
"""Coordinate descent sweeps over the step lengths of a split problem's working sets."""
FULL_STEP_LOSS_FRACTION = 0.5
"""The fraction of the line search's objective decrease that may be lost by rounding step lengths up to 1.

A partial step leaves variables slightly off their bounds, where they keep the gap large.
"""
