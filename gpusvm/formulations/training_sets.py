"""A ragged batch of weighted training sets."""

from dataclasses import dataclass

import numpy as np

from gpusvm.utils.arrays import Floats, Integers
from gpusvm.utils.segments import Segments

type Parameter = float | Floats
"""One number for the whole batch, or one for each set."""


@dataclass(frozen=True)
class TrainingSets(Segments):
    """Set `s` has the samples `offsets[s]:offsets[s + 1]`, each with a positive weight."""

    rows: Integers
    weights: Floats
    targets: Floats
    """+1 or −1 for classification, the value for regression, or K(x, x) for an enclosing ball."""

    @classmethod
    def from_columns(cls, weights: Floats, targets: Floats) -> "TrainingSets":
        """One set for each column of `targets`, on the rows whose weight is positive."""
        rows = np.flatnonzero(weights)
        count = targets.shape[1]
        offsets = np.arange(count + 1) * len(rows)
        return cls(offsets, np.tile(rows, count), np.tile(weights[rows], count), targets[rows].T.ravel())

    def per_set(self, values: Parameter) -> Floats:
        """`values` broadcast to one for each set."""
        return np.full(len(self), values, np.float64)


def allocate_greedily(segments: Segments, capacities: Floats, amounts: Parameter) -> Floats:
    """Distribute each segment's amount over its elements in order, so that few of them are nonzero."""
    totals = segments.sum_values(capacities)
    amounts = np.full(len(segments), amounts, np.float64)
    # As fractions of their segment's total, large capacities cannot swamp the prefix sum of later segments.
    scale = segments.repeat_values(np.where(totals > 0, totals, 1.0))
    prefix_sums = np.cumsum(capacities / scale) - capacities / scale
    prefix_sums = (prefix_sums - segments.repeat_values(prefix_sums[segments.offsets[:-1]])) * scale
    # The prefix sum only selects the full elements. The exact remainder then goes to the next one.
    is_full = prefix_sums + capacities * (1 + 1e-9) < segments.repeat_values(amounts)
    allocated = np.where(is_full | segments.repeat_values(amounts >= totals), capacities, 0.0)
    size = len(capacities)
    first_unfilled = segments.find_minima(np.where(capacities > allocated, np.arange(size), size))
    has_unfilled = first_unfilled < size
    partial = first_unfilled[has_unfilled]
    remainders = (amounts - segments.sum_values(allocated))[has_unfilled]
    allocated[partial] = np.clip(remainders, 0, capacities[partial])
    return allocated
