"""Ragged batches of kernel sums, whose inputs and results are on the host."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.protocol import Backend
from gpusvm.backends.records import Accumulators, Cache, Points, Terms
from gpusvm.utils.arrays import Floats, Integers, to_device, to_host
from gpusvm.utils.segments import Segments


class SumJobs(NamedTuple):
    """Job `j` is Σ weight · K(row, term), over segment `j` of the terms, for each row of segment `j`."""

    rows: Integers
    row_segments: Segments
    term_rows: Integers
    weights: Floats
    term_segments: Segments


def compute_kernel_sums(
    backend: Backend, A: Points, B: Points, jobs: SumJobs, gram_matrix: Cache | None = None
) -> Floats:
    """The sum for each of `jobs.rows`, which index A. The terms index B, or both index `gram_matrix`."""
    xp = backend.xp
    rows = to_device(xp, np.array(jobs.rows, np.int32))
    term_rows = to_device(xp, np.array(jobs.term_rows, np.int32))
    accumulators = Accumulators(
        rows=rows,
        columns=rows,
        sums=xp.zeros(len(rows)),
        offsets=to_device(xp, jobs.row_segments.offsets.astype(np.int64)),
        lists=xp.arange(len(jobs.row_segments) + 1),
        max_length=int(jobs.row_segments.sizes.max(initial=0)),
    )
    terms = Terms(
        rows=term_rows,
        slots=xp.full(len(term_rows), -1, np.int32) if gram_matrix is None else term_rows,
        weights=to_device(xp, np.array(jobs.weights, float)),
        starts=to_device(xp, jobs.term_segments.offsets.astype(np.int64)),
        counts=to_device(xp, jobs.term_segments.sizes.astype(np.int64)),
        max_length=int(jobs.term_segments.sizes.max(initial=0)),
    )
    if gram_matrix is None:
        backend.accumulate_computed_rows(A, accumulators, B, terms, Cache(xp.empty(0, A.bias.dtype), 0, 0, 0))
    else:
        backend.accumulate_cached_rows(accumulators, terms, gram_matrix)
    return to_host(accumulators.sums)
