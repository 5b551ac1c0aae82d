"""Records of arrays and scalars that the solver passes to a backend's primitives.

Arrays are flat and reside on the backend's device. Numba accepts these records directly, and
`kernels_cuda/records.cuh` declares C structs with the same fields.
"""

from typing import NamedTuple

from gpusvm.utils.arrays import Array

# The per-feature metric: x·z, (x − z)², or (|x| + |z| − |x − z|) / 2.
PRODUCT, DIFFERENCE, OVERLAP = range(3)
# The function applied to the sum: t, t ** degree, 2 ** t, or 1 − 2 / (2 ** t + 1), which is a tanh.
IDENTITY, POWER, EXPONENTIAL, SIGMOID = range(4)

EXTREMA_COLUMNS = 5
"""The number of columns of `WorkingSets.extrema`."""
# Column indices of `WorkingSets.status`, then their count. GAP_MIDPOINT has one column per group.
GAP, TOLERANCE, TARGET_GAP, STEP_BUDGET, CANDIDATE_COUNT, SUBSAMPLING_LEVEL = range(6)
STEPS, LAST_STEPS, OVERLAPPED_STEPS, STEP_LENGTH, USED_SLOTS, GAP_MIDPOINT = range(6, 12)
STATUS_COLUMNS = GAP_MIDPOINT + 2
MAX_LEAVES = 512


class Points(NamedTuple):
    """Rows prepared for K(x, z) = function(scale · Σₖ metric(xₖ, zₖ) + bias[x] + bias[z])."""

    values: Array
    """Dense rows with stride `width`, or the nonzeros of CSR rows."""
    indptr: Array
    """Empty for dense rows."""
    indices: Array
    bias: Array
    leaf: Array
    """Each row's k-d tree leaf. Empty if the rows have no spatial partition."""
    is_near: Array
    """leaf_count × leaf_count: whether a kernel value between two leaves may exceed rounding error."""
    leaf_count: int
    width: int
    max_length: int
    """The maximum number of stored values in a row."""
    metric: int
    function: int
    degree: int
    allows_truncation: int
    """Whether float32 products may be summed by tensor cores, which truncate; see `Traits.truncation`."""
    scale: float

    def slice_rows(self, start: int, count: int) -> "Points":
        """Return up to `count` rows from `start`. The points must have no spatial partition."""
        stop = start + count
        if len(self.indptr):
            return self._replace(indptr=self.indptr[start : stop + 1], bias=self.bias[start:stop])
        return self._replace(
            values=self.values[start * self.width : stop * self.width], bias=self.bias[start:stop]
        )


class Variables(NamedTuple):
    """The active variables of a batch, concatenated by problem."""

    row: Array
    column: Array
    """The variable's index within a cached kernel row."""
    slot: Array
    """The cache slot of its kernel row, or −1."""
    group: Array
    working_set_age: Array
    """The number of consecutive rounds that it has been in a working set."""
    beta: Array
    gradient: Array
    lower: Array
    upper: Array


class Terms(NamedTuple):
    """Lists of weighted kernel rows. List `i` is the `counts[i]` entries from `starts[i]` on."""

    rows: Array
    slots: Array
    weights: Array
    starts: Array
    counts: Array
    max_length: int
    """An upper bound on `counts`."""


class Accumulators(NamedTuple):
    """Destinations of kernel sums.

    Job `j` adds the term lists `lists[j]:lists[j + 1]` to `sums[offsets[j]:offsets[j + 1]]`.
    """

    rows: Array
    columns: Array
    sums: Array
    offsets: Array
    lists: Array
    max_length: int


class Cache(NamedTuple):
    """Stored kernel values: K(u, v) is `values[slot[u] * stride + column[v]]`.

    Problems occupy disjoint columns, so each can use every slot.
    """

    values: Array
    stride: int
    slot_count: int
    is_gram_matrix: int
    """Whether `values` is the full Gram matrix, so that no kernel entry is computed."""
    is_exact: int = 0
    """Whether `values` defines the kernel. No float64 check follows, so sums must use float64."""


class WorkingSets(NamedTuple):
    """The working sets of a round: one per problem, or several if the problem is split."""

    offsets: Array
    """The index of each problem's first variable."""
    first_set: Array
    """The index of each problem's first working set."""
    problem: Array
    """The problem index of each working set."""
    tolerance: Array
    """Per problem."""
    step_limit: Array
    """Per problem."""
    orders: Array
    """order_count × variables: spatial orders of each problem's variables. Empty unless one is split."""
    extrema: Array
    """Per working set: each group's minimum gradient over I_up and maximum over I_low, then max |β|.

    Only the CPU backend uses this. The CUDA backend keeps its extrema per thread block, in `Selection`.
    """
    status: Array
    """working sets × STATUS_COLUMNS. STEP_BUDGET limits this round's steps, and is 0 once finished."""
    bin_indices: Array
    """Per variable: its histogram bin during selection."""
    is_candidate: Array
    """Per variable: whether it may still change, so that shrinking must keep it."""
    variable_indices: Array
    """working sets × capacity: the variables of each working set."""
    sizes: Array
    term_variables: Array
    """working sets × capacity: the variable index of each term in `Round.computed`."""
    line_search_qp: Array
    """working sets × (max_split_count + 1): δᵀKδ against each working set of the problem, then the slope."""
    capacity: int
    max_split_count: int
    """The maximum number of working sets of one problem."""
    order_count: int
    group_count: int
    is_relative: int
    gap_reduction: float
    """SMO stops at this fraction of the gap, unless the working set is the full problem."""
    resolution: float
    """The smallest gap attainable under rounding error, per unit of the problem's max |β|."""


class Round(NamedTuple):
    """The inputs and outputs of a round."""

    points: Points
    cache: Cache
    variables: Variables
    working_sets: WorkingSets
    blocks: Array
    """working sets × capacity × capacity: the kernel matrix of each working set."""
    computed: Terms
    """Each working set's deltas whose kernel rows are not cached. Rows with a slot are then stored."""
    cached: Terms
    """Each working set's deltas whose kernel rows are cached."""
    accumulators: Accumulators
    """The gradient, to which both `computed` and `cached` are added."""
