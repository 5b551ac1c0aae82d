"""The variables that shrinking has kept, and gradient updates from outside a round."""

from dataclasses import dataclass

from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Accumulators, Cache, Points, Terms, Variables
from gpusvm.utils.arrays import Array, Integers
from gpusvm.utils.segments import Segments


@dataclass
class ActiveSet:
    """A subset of the variables of a sub-batch. Every field but `variables` is on the host."""

    variables: Variables
    segments: Segments
    """The variables of each problem that has any."""
    problem_indices: Integers
    """The index of each of those problems in the sub-batch."""
    used_slots: Integers
    """The number of cache slots that each problem has filled."""
    stride: int
    """The length of a cached row."""
    generation: int
    """The `RowCache.generation` in which the slots were assigned."""

    @property
    def variable_count(self) -> int:
        return int(self.segments.offsets[-1])

    @property
    def max_size(self) -> int:
        """The number of variables of the largest problem."""
        return int(self.segments.sizes.max())

    def select_variables(self, indices: Array, counts: Integers) -> "ActiveSet":
        """A copy of the variables at the ascending `indices`, of which problem `p` has `counts[p]`."""
        has_variables = counts > 0
        return ActiveSet(
            Variables(*(array[indices] for array in self.variables)),
            Segments.from_sizes(counts[has_variables]),
            self.problem_indices[has_variables],
            self.used_slots[has_variables],
            self.stride,
            self.generation,
        )


def accumulate_deltas(
    backend: Backend,
    points: Points,
    cache: Cache,
    active: ActiveSet,
    changed: Array,
    deltas: Array,
    stale: Array,
) -> None:
    """Add K[stale, changed] @ deltas to the gradients of `stale`. Both index arrays must be ascending."""
    xp, variables = backend.xp, active.variables
    offsets = xp.asarray(active.segments.offsets)
    accumulators = Accumulators(
        rows=variables.row[stale],
        columns=variables.column[stale],
        sums=variables.gradient[stale],
        offsets=xp.searchsorted(stale, offsets),
        lists=xp.arange(len(offsets)),
        max_length=min(len(stale), active.max_size),
    )

    def build_terms(indices: Array, weights: Array) -> Terms:
        starts = xp.searchsorted(indices, offsets)
        counts = starts[1:] - starts[:-1]
        max_length = min(len(indices), active.max_size)
        return Terms(variables.row[indices], variables.slot[indices], weights, starts, counts, max_length)

    if cache.slot_count:
        is_cached = variables.slot[changed] >= 0
        hits, misses = xp.flatnonzero(is_cached), xp.flatnonzero(~is_cached)
        backend.accumulate_cached_rows(accumulators, build_terms(changed[hits], deltas[hits]), cache)
        changed, deltas = changed[misses], deltas[misses]
    if len(changed):
        terms = build_terms(changed, deltas)
        backend.accumulate_computed_rows(points, accumulators, points, terms, cache._replace(slot_count=0))
    variables.gradient[stale] = accumulators.sums
