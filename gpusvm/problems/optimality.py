"""The KKT conditions of a batch at a given β: thresholds, multipliers and gaps."""

from functools import cached_property

import numpy as np

from gpusvm.problems.batch import Problems
from gpusvm.utils.arrays import Booleans, Floats, Integers, concatenate_ranges
from gpusvm.utils.segments import Segments


class KktState:
    """`low` and `high` are problems × groups: the least gradient in I_up, and the greatest in I_low."""

    def __init__(self, problems: Problems, beta: Floats, gradient: Floats) -> None:
        self.problems = problems
        self.beta = beta
        self.gradient = gradient
        self.is_in_up_set = beta < problems.upper
        self.is_in_low_set = beta > problems.lower
        self._group_masks: list = [None] if problems.groups is None else [~problems.groups, problems.groups]
        self._extrema = self._find_extrema(slice(None), problems)
        self._set_thresholds()

    def update_thresholds(self, changed: Integers) -> None:
        """Call after overwriting `gradient` at the variables `changed`."""
        problems = self.problems
        affected = np.unique(problems.find_segments(changed))
        if 8 * len(affected) > len(problems):
            self._extrema = self._find_extrema(slice(None), problems)
        else:
            sizes = problems.sizes[affected]
            variables = concatenate_ranges(problems.offsets[affected], sizes)
            self._extrema[:, affected] = self._find_extrema(variables, Segments.from_sizes(sizes))
        self._set_thresholds()

    def get_tolerance(self) -> Floats:
        """The absolute gap that each problem has to reach."""
        if not self.problems.relative:
            return self.problems.tolerance
        multipliers = self.compute_multipliers()
        return self.problems.tolerance * (multipliers[:, 0] - multipliers[:, 1]) / 2

    def compute_multipliers(self) -> Floats:
        """As in LIBSVM: the mean gradient of the free variables, or without any, the gap's midpoint."""
        multipliers = (self.low + self.high) / 2
        for group, mask in enumerate(self._group_masks):
            free = self._free_variables if mask is None else self._free_variables[mask[self._free_variables]]
            segments = self.problems.restrict_to(free)
            sums = segments.sum_values(self.gradient[free])
            np.divide(sums, segments.sizes, out=multipliers[:, group], where=segments.sizes > 0)
        return multipliers

    def compute_duality_gap(self, multipliers: Floats) -> Floats:
        problems = self.problems
        thresholds = self.expand_to_variables(multipliers)
        is_above = self.gradient > thresholds
        # Most variables are at the bound that their gradient points to, and contribute nothing.
        violators = np.flatnonzero((is_above & self.is_in_low_set) | (~is_above & self.is_in_up_set))
        bounds = np.where(is_above[violators], problems.lower[violators], problems.upper[violators])
        slackness = (self.beta[violators] - bounds) * (self.gradient[violators] - thresholds[violators])
        return problems.restrict_to(violators).sum_values(slackness)

    def find_active_variables(self) -> Booleans:
        """The variables that are nonzero, or would become so at the current multipliers."""
        excess = self.gradient - self.expand_to_variables(self.compute_multipliers())
        return (self.beta != 0) | np.where(excess > 0, self.is_in_low_set, self.is_in_up_set)

    def find_near_thresholds(self, distance: Floats) -> Booleans:
        """The variables that a gradient error of `distance` could put in the maximal violating pair."""
        low = self.expand_to_variables(self.low + distance[:, None])
        high = self.expand_to_variables(self.high - distance[:, None])
        return (self.is_in_up_set & (self.gradient <= low)) | (self.is_in_low_set & (self.gradient >= high))

    def expand_to_variables(self, by_group: Floats) -> Floats:
        """Each variable's entry of a problems × groups array."""
        columns = [self.problems.repeat_values(column) for column in by_group.T]
        groups = self.problems.groups
        return columns[0] if groups is None else np.where(groups, columns[1], columns[0])

    @cached_property
    def _free_variables(self) -> Integers:
        return np.flatnonzero(self.is_in_up_set & self.is_in_low_set)

    def _find_extrema(self, variables: slice | Integers, segments: Segments) -> Floats:
        """`low` and `high` of the `segments` of these variables, infinite where a set is empty."""
        gradient = self.gradient[variables]
        extrema = np.empty((2, len(segments), len(self._group_masks)))
        for group, mask in enumerate(self._group_masks):
            is_up, is_low = self.is_in_up_set[variables], self.is_in_low_set[variables]
            if mask is not None:
                is_up, is_low = is_up & mask[variables], is_low & mask[variables]
            extrema[0, :, group] = segments.find_minima(np.where(is_up, gradient, np.inf))
            extrema[1, :, group] = segments.find_maxima(np.where(is_low, gradient, -np.inf))
        return extrema

    def _set_thresholds(self) -> None:
        low, high = self._extrema
        # A group whose I_up or I_low is empty has a single threshold.
        self.low = np.where(low == np.inf, high, low)
        self.high = np.where(high == -np.inf, low, high)
        self.gap = np.maximum((self.high - self.low).max(axis=1), 0)
