"""A user's kernel function, and the sequences of samples that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gpusvm.utils._sklearn_compat import safe_indexing
from gpusvm.utils.arrays import (
    Array,
    Floats,
    adopt_device_array,
    get_namespace,
    is_on_device,
    move_to_device_of,
    to_dense,
    to_host,
    use_device_of,
)
from gpusvm.utils.validation import check_finite, check_gram

MAX_BLOCK_ENTRIES = 2**24
DIAGONAL_BLOCK_ROWS = 64


def check_sequence(samples: Any) -> Any:
    """Validate the input of a callable kernel or a feature map, and convert it only as slicing requires."""
    samples = adopt_device_array(samples)
    if scipy.sparse.issparse(samples):
        return samples.tocsr()
    if isinstance(samples, str | bytes) or not hasattr(samples, "__len__"):
        raise TypeError(f"X must be a sequence of samples; got a single {type(samples).__name__}.")
    if not len(samples):
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    return samples


def count_samples(samples: Any) -> int:
    return samples.shape[0] if hasattr(samples, "shape") else len(samples)


def take_samples(samples: Any, start: int, stop: int) -> Any:
    if start == 0 and stop >= count_samples(samples):
        return samples
    return safe_indexing(samples, slice(start, stop)) if hasattr(samples, "iloc") else samples[start:stop]


@dataclass(frozen=True)
class CallableKernel:
    """A user's function bound to the training samples. It maps samples to rows of a precomputed kernel."""

    function: Callable[[Any, Any], Any]
    training_samples: Any

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return CallableKernel, (self.function, to_host(self.training_samples))

    @property
    def block_rows(self) -> int:
        """The number of samples per call of `function`, which bounds the size of its temporary arrays."""
        return max(1, MAX_BLOCK_ENTRIES // count_samples(self.training_samples))

    def compute_gram(self) -> Array:
        sample_count = count_samples(self.training_samples)
        block_rows = self.block_rows
        gram = first_block = self.compute_rows(take_samples(self.training_samples, 0, block_rows))
        if sample_count > block_rows:
            with use_device_of(first_block):
                gram = get_namespace(first_block).empty((sample_count, sample_count), first_block.dtype)
                gram[:block_rows] = first_block
                for start in range(block_rows, sample_count, block_rows):
                    stop = start + block_rows
                    gram[start:stop] = self.compute_rows(take_samples(self.training_samples, start, stop))
        check_gram(gram, "kernel function")
        return gram

    def compute_rows(self, samples: Any) -> Array:
        training_samples = self.training_samples
        if is_on_device(training_samples) != is_on_device(samples):
            training_samples = move_to_device_of(np.asarray(to_host(training_samples)), samples)
        return self._call_function(samples, training_samples)

    def compute_diagonal(self, samples: Any) -> Floats:
        starts = range(0, count_samples(samples), DIAGONAL_BLOCK_ROWS)
        blocks = (take_samples(samples, start, start + DIAGONAL_BLOCK_ROWS) for start in starts)
        return np.concatenate(
            [to_host(self._call_function(block, block)).diagonal() for block in blocks], dtype=float
        )

    def _call_function(self, left: Any, right: Any) -> Array:
        with use_device_of(left):
            block = to_dense(adopt_device_array(self.function(left, right)))
            dtype = np.float32 if getattr(block, "dtype", 0) == np.float32 else float
            block = get_namespace(block).ascontiguousarray(block, dtype)
        expected_shape = (count_samples(left), count_samples(right))
        if block.shape != expected_shape:
            raise ValueError(
                "The kernel function f(A, B) must return a matrix of shape (len(A), len(B)) = "
                f"{expected_shape}, not {block.shape}."
            )
        check_finite(block, "kernel matrix")
        return block
