"""Choosing between float32 and float64, and measuring a gradient's rounding error in float64."""

import numpy as np

from gpusvm.backends.records import Points
from gpusvm.operators import FeatureOperator
from gpusvm.operators.sums import SumJobs, compute_kernel_sums
from gpusvm.problems import Problems
from gpusvm.problems.optimality import KktState
from gpusvm.solver.smo.spatial_partition import SpatialPartition
from gpusvm.utils.arrays import FLOAT32, FLOAT64, Floats, Integers, take_rows, to_device, to_host

SMALL_WORK = 2e7
"""Under this many multiply-adds, float64 costs less than verifying float32 would."""
SAMPLED_PROBLEMS, SAMPLED_VARIABLES = 8, 192
SAFETY_FACTOR = 4
"""A gap has two ends, and a sample may miss the worst error by a factor of two."""
NEGLIGIBLE_ERROR = 0.02
"""An error estimate under this fraction of the tolerance is not measured."""


def choose_precision(operator: FeatureOperator, problems: Problems) -> np.dtype:
    """Float32, unless one variable at its bound could cause a rounding error well above the tolerance."""
    sizes = problems.sizes.astype(float)
    # Verification grows with the features as the fit does, so past a few dozen they no longer count.
    if sizes @ sizes * (min(operator.X.shape[1], 32) + 16) < SMALL_WORK:
        return FLOAT64
    max_bound = max(problems.upper.max(), -problems.lower.min())
    error = np.finfo(FLOAT32).eps * operator.estimate_magnitude(operator.typical_norm) * max_bound
    return FLOAT32 if error <= 4 * problems.tolerance.min() else FLOAT64


class GradientVerifier:
    """Tracks the rounding error in the gradient of one sub-batch."""

    def __init__(
        self, operator: FeatureOperator, problems: Problems, partition: SpatialPartition | None
    ) -> None:
        self._operator = operator
        self._problems = problems
        self._partition = partition
        self._measured_error = 0.0
        """The largest so far, which gradients that were never recomputed still carry."""

    def verify_gradient(self, state: KktState, dtype: np.dtype) -> Floats:
        """Correct `state` in place where its error matters, and return each gap's error estimate."""
        operator, problems = self._operator, self._problems
        support = np.flatnonzero(state.beta != 0)  # several times faster on booleans than on floats
        segments = problems.restrict_to(support)
        weights = state.beta[support] * operator.estimate_magnitude(operator.norms[problems.rows[support]])
        with np.errstate(over="ignore"):
            scales = np.sqrt(segments.sum_values(weights**2))
        tolerance = state.get_tolerance()
        estimates = SAFETY_FACTOR * scales * operator.estimate_rounding(dtype)
        if dtype == FLOAT32 and operator.truncation:
            estimates += operator.truncation * segments.sum_values(abs(weights))
        if not self._measured_error and (estimates <= NEGLIGIBLE_ERROR * tolerance).all():
            return estimates
        self._recompute_gradients(self._sample_variables(state, scales), support, state)
        while True:
            error = SAFETY_FACTOR * self._measured_error
            is_uncertain = state.gap + error > tolerance
            if not is_uncertain.any():
                return np.full(len(problems), error)
            is_near = state.find_near_thresholds(np.where(is_uncertain, error, -np.inf))
            self._recompute_gradients(np.flatnonzero(is_near), support, state)
            if 2 * self._measured_error <= error:
                return np.where(is_uncertain, scales * np.finfo(FLOAT64).eps / 2, error)

    def _sample_variables(self, state: KktState, scales: Floats) -> Integers:
        """Of the problems with the largest `scales`: free variables, largest rows, and random ones."""
        problems = self._problems
        generator = np.random.default_rng(0)
        sampled_problems = np.argsort(-scales)[:SAMPLED_PROBLEMS]
        count = SAMPLED_VARIABLES // 3 // len(sampled_problems)
        samples = []
        for problem in sampled_problems:
            variables = problems.get_slice(problem)
            free = np.flatnonzero(state.is_in_up_set[variables] & state.is_in_low_set[variables])
            norms = self._operator.norms[problems.rows[variables]]
            largest = np.argpartition(-norms, min(count, len(norms)) - 1)[:count]
            others = generator.integers(len(norms), size=count)
            samples.append(
                variables.start + np.concatenate([generator.permutation(free)[:count], largest, others])
            )
        return np.unique(np.concatenate(samples))

    def _recompute_gradients(self, variables: Integers, support: Integers, state: KktState) -> None:
        """Recompute the gradients of these ascending `variables` in float64, from all of β."""
        problems, operator = self._problems, self._operator
        row_segments = problems.restrict_to(variables)
        support = support[problems.restrict_to(support).repeat_values(row_segments.sizes > 0)]
        if self._partition is not None:  # sorted by leaf, so that a chunk of them is near few leaves
            leaves = to_host(take_rows(self._partition.leaf, problems.rows[variables]))
            variables = variables[np.lexsort((leaves, row_segments.repeat_values(np.arange(len(problems)))))]
        row_points = self._encode_rows(problems.rows[variables])

        is_term_row = np.zeros(operator.X.shape[0], bool)
        is_term_row[problems.rows[support]] = True
        term_rows = np.flatnonzero(is_term_row)
        term_ranks = (np.cumsum(is_term_row) - 1)[problems.rows[support]]
        gradients = problems.linear[variables].astype(float)
        step = max(1024, int(operator.backend.traits.sub_batch_bytes / 16 / (operator.entry_cost + 1)))
        for start in range(0, len(term_rows), step):  # which bounds the memory of the float64 rows
            in_chunk = np.flatnonzero((term_ranks >= start) & (term_ranks < start + step))
            terms = support[in_chunk]
            jobs = SumJobs(
                rows=np.arange(len(variables)),
                row_segments=row_segments,
                term_rows=term_ranks[in_chunk] - start,
                weights=state.beta[terms],
                term_segments=problems.restrict_to(terms),
            )
            term_points = self._encode_rows(term_rows[start : start + step])
            gradients += compute_kernel_sums(operator.backend, row_points, term_points, jobs)
        self._measured_error = max(self._measured_error, abs(gradients - state.gradient[variables]).max())
        state.gradient[variables] = gradients
        state.update_thresholds(variables)

    def _encode_rows(self, rows: Integers) -> Points:
        points = self._operator.encode_subset(rows, FLOAT64)
        if self._partition is None:
            return points
        return self._partition.attach_leaves(points, to_device(self._operator.backend.xp, rows))
