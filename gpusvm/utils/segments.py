"""Ragged arrays: one flat array, divided into consecutive segments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpusvm.utils.arrays import Floats, Integers, compute_offsets


@dataclass(frozen=True)
class Segments:
    """Segment `i` of a flat host array is `offsets[i]:offsets[i + 1]`."""

    offsets: Integers

    @staticmethod
    def from_sizes(sizes: Integers) -> "Segments":
        return Segments(compute_offsets(sizes))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Integers:
        return self.offsets[1:] - self.offsets[:-1]

    def get_slice(self, first: int, end: int | None = None) -> slice:
        """The elements of segment `first`, or of the segments `first:end`."""
        return slice(self.offsets[first], self.offsets[first + 1 if end is None else end])

    def find_segments(self, indices: Integers) -> Integers:
        """The segment that contains each of these elements."""
        return self.offsets.searchsorted(indices, "right") - 1

    def restrict_to(self, indices: Integers) -> "Segments":
        """The segments of `array[indices]`, for ascending `indices`. Some may be empty."""
        return Segments(indices.searchsorted(self.offsets))

    def repeat_values(self, per_segment: Any) -> Any:
        """Each segment's value for each of its elements. A scalar is returned as it is, to be broadcast."""
        return np.repeat(per_segment, self.sizes) if np.ndim(per_segment) else per_segment

    def sum_values(self, values: np.ndarray) -> Floats:
        """The float64 sum of each segment, which is 0 for an empty one."""
        if not self._has_empty_segment:
            return np.add.reduceat(values, self.offsets[:-1], dtype=np.float64)
        sums = np.zeros(len(self))
        is_filled = self.sizes > 0
        sums[is_filled] = np.add.reduceat(values, self.offsets[:-1][is_filled], dtype=np.float64)
        return sums

    def find_minima(self, values: np.ndarray) -> np.ndarray:
        """The minimum of each segment. None may be empty."""
        return np.minimum.reduceat(values, self.offsets[:-1])

    def find_maxima(self, values: np.ndarray) -> np.ndarray:
        """The maximum of each segment. None may be empty."""
        return np.maximum.reduceat(values, self.offsets[:-1])

    @cached_property
    def _has_empty_segment(self) -> bool:
        return not self.sizes.all()
