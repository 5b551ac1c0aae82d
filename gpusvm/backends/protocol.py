"""The backend interface. Code above it is device-independent."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from gpusvm.backends.records import Accumulators, Cache, Points, Round, Terms
from gpusvm.utils.arrays import Array, Floats, Integers, Matrix


@dataclass(frozen=True)
class Traits:
    """Device characteristics that the solver's heuristics depend on."""

    max_working_set_size: int
    """The largest working set that the SMO kernel solves efficiently."""
    min_working_set_size: int
    """Below this size, the fixed overhead of a round dominates."""
    split_working_set_size: int
    """The size of each working set of a split problem."""
    split_gap_reduction: float
    """`GAP_REDUCTION` for split problems. A lower value means fewer rounds but more kernel entries."""
    alignment: int
    """Working-set capacities are multiples of this."""
    max_split_count: int
    """The maximum number of working sets per problem."""
    rounds_per_check: int
    """Rounds between convergence checks on the host."""
    sub_batch_bytes: int
    """Working memory for one sub-batch of problems. More gives no speedup."""
    min_shrink_size: int
    """With fewer active variables than this, shrinking costs more than it saves."""
    cache_cost_threshold: int
    """The multiply-adds per kernel entry from which loading it is faster than computing it."""
    sparse_cost: float
    """The cost of a nonzero of a sparse row, in dense multiply-adds."""
    gram_speedup: float
    """The cost of a kernel entry in a round, divided by its cost in a full Gram matrix."""
    collapses_linear_sums: bool
    """Whether a linear kernel sum costs one dot product per accumulator, for any number of terms."""
    splits_sparse: bool
    """Whether a problem over sparse rows can be split."""
    truncation: float
    """The relative bias of a dense float32 dot product due to truncation, in epsilons per feature.

    This is an upper bound. It is 0 if the device rounds to nearest.
    """
    has_lazy_allocation: bool
    """Whether allocated memory costs nothing until it is written."""
    has_own_memory: bool
    """Whether device memory is separate from host memory."""
    parallel_problem_count: int
    """The number of independent problems that keeps the device busy."""
    fuses_multiple_outputs: bool
    """Whether `compute_product` stores no kernel values even when there are several outputs."""
    cholesky_rows_per_product: int
    """A float32 Cholesky factorisation of n rows costs n / this many matrix-vector products."""
    cholesky_matrix_count: int
    """The n × n matrices in memory during that factorisation, its input included."""


class Rows(NamedTuple):
    """Rows in a backend's layout: the fields of `Points` with the same names, and float64 row norms."""

    values: Array
    indptr: Array
    indices: Array
    width: int
    max_length: int
    norms: Array


class Rounds(Protocol):
    """The stages of a round. Each covers all working sets of a batch, and may run asynchronously."""

    def select_working_sets(self, round_index: int) -> None:
        """Compute each problem's gap and, unless it has finished, its candidates and working sets.

        The working sets of a split problem draw from equal partitions of the spatial order that `round_index`
        selects. In an exchange round, the first working set draws from all variables.
        """

    def solve_subproblems(self) -> None:
        """Compute each working set's kernel block, run SMO on it, and list the deltas of β as terms."""

    def run_line_search(self) -> None:
        """Scale the deltas of each split problem's working sets to minimise its objective."""

    def update_gradient(self) -> None:
        """Add K @ deltas to the gradient."""


class Backend(AbstractContextManager["Backend"], Protocol):
    """A device, acquired for one fit or prediction. Call its primitives inside a `with` block."""

    name: str
    xp: ModuleType

    @property
    def traits(self) -> Traits: ...

    @property
    def kernel_entries(self) -> int:
        """The number of kernel entries computed so far."""

    def get_free_memory(self) -> int:
        """Return the free bytes available to this process, allowing for sibling workers."""

    def scale_batch_size(self, row_count: int, values_per_row: int) -> int:
        """Return the prediction batch size for this device, given the CPU batch size `row_count`."""

    def make_resident(self, X: Matrix) -> Matrix:
        """Return X in device memory if it is dense or worth densifying. Other sparse X stays on the host."""

    def prepare_dense_rows(
        self, X: Array, centre: Floats | None, dtype: np.dtype, *, sparse: bool, order: int
    ) -> Rows:
        """Return X − centre as `dtype`, with norms Σ|x|ᵒʳᵈᵉʳ. `sparse` permits a CSR layout."""

    def prefers_sparse(self, X: Matrix, density: float) -> bool:
        """Return whether X, whose fraction of nonzeros is `density`, is faster in a CSR layout."""

    def compute_block(self, A: Points, B: Points) -> Array:
        """Return the kernel matrix K(A, B) in the dtype of the points."""

    def compute_product(
        self, A: Points, B: Points, coefficients: Array, segments: Integers | None = None
    ) -> Array:
        """Return K(A, B) @ coefficients.T in float64, without storing K.

        If `segments` gives row offsets into B, each segment is summed separately, and the result has shape
        (segments, outputs, rows of A).
        """

    def count_votes(
        self, A: Points, B: Points, coefficients: Array, segments: Integers, intercepts: Array, errors: Array
    ) -> Array:
        """Count the one-vs-one votes for the rows of A, from the arrays of a `Model`.

        The result has shape (2, classes, rows). Index 0 counts the votes that are certain when each row's
        decision values may be off by its entry in `errors`, and index 1 those that are possible.
        """

    def accumulate_computed_rows(
        self, A: Points, accumulators: Accumulators, B: Points, terms: Terms, cache: Cache
    ) -> None:
        """Add Σ weight · K(row, term) to each accumulator, and cache the rows of terms that have a slot.

        Accumulator rows index A and term rows index B. Each job has one term list.
        """

    def accumulate_cached_rows(self, accumulators: Accumulators, terms: Terms, cache: Cache) -> None:
        """Add the sums of `accumulate_computed_rows`, reading the kernel rows from `cache`."""

    def bind_rounds(self, state: Round) -> Rounds: ...
