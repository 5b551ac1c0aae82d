"""Approximate inverses of K + diag(shifts)."""

import numpy as np

from gpusvm.backends.linalg import Cholesky, split_into_panels
from gpusvm.operators import KernelOperator
from gpusvm.solver.ridge.system import LinearMap
from gpusvm.utils.arrays import Array, Floats, get_namespace, to_host

JITTER = 1e-11
"""Relative to a matrix's scale: enough to outweigh float64 rounding, too little to cost an iteration."""
LANDMARK_BATCHES = 6


class WoodburyInverse:
    """The inverse of FFᵀ + diag(shifts). It overwrites the `features` F."""

    def __init__(self, features: Array, shifts: Array) -> None:
        xp = get_namespace(features)
        # Woodbury's identity subtracts values of the size of FFᵀ to leave one of the size of the shifts.
        min_shift = JITTER * float(xp.linalg.norm(features)) ** 2 or 1.0
        self._scales = xp.maximum(shifts, min_shift)[:, None] ** -0.5
        features *= self._scales
        self._features = features
        self._core_inverse = Cholesky(compute_feature_gram(features), 1.0)

    def __call__(self, vectors: Array) -> Array:
        scaled = self._scales * vectors
        return self._scales * (scaled - self._features @ self._core_inverse(self._features.T @ scaled))


def build_spectral_inverse(features: Array, shifts: Array) -> LinearMap:
    """The inverse of FFᵀ + diag(shifts) by an SVD, which needs no jitter for badly scaled `features` F."""
    xp = get_namespace(features)
    scales = shifts[:, None] ** -0.5
    basis, singular_values, _ = map(xp.asarray, np.linalg.svd(to_host(scales * features), False))
    factors = 1 / (1 + singular_values[:, None] ** 2)

    def apply_inverse(vectors: Array) -> Array:
        components = basis.T @ (scales * vectors)
        remainder = scales * vectors - basis @ components
        remainder -= basis @ (basis.T @ remainder)  # FFᵀ would amplify the first projection's rounding error
        return scales * (remainder + basis @ (factors * components))

    return apply_inverse


def compute_feature_gram(features: Array) -> Array:
    """FᵀF, in panels so that Ctrl-C does not wait for one long BLAS call."""
    return sum(features[rows].T @ features[rows] for rows in split_into_panels(features, 8))


def build_nystroem_inverse(
    operator: KernelOperator, diagonal: Floats, weights: Floats, shifts: Array, max_rank: int
) -> LinearMap:
    """From up to `max_rank` columns of K, by randomly pivoted Cholesky.

    Each batch of landmarks is sampled by the residual diagonal. On skewed data that saves up to two thirds of
    the steps of uniform sampling.
    """
    xp = get_namespace(shifts)
    generator = np.random.default_rng(0)
    features = xp.empty((max_rank, len(diagonal)))
    residual_diagonal = np.maximum(diagonal, 0)
    min_shift = float(shifts.min())
    rank = 0
    while rank < max_rank and residual_diagonal.sum() > min_shift:  # a smaller residual is below the ridge
        probabilities = weights * residual_diagonal / (weights * residual_diagonal).sum()
        count = min(-(-max_rank // LANDMARK_BATCHES), max_rank - rank, int(np.count_nonzero(probabilities)))
        landmarks = generator.choice(len(probabilities), count, replace=False, p=probabilities)
        indices = xp.asarray(landmarks)
        columns = operator.compute_block(columns=landmarks)
        if rank:
            landmark_features = features[:rank][:, indices]
            for rows in split_into_panels(columns, 16):
                columns[rows] -= features[:rank, rows].T @ landmark_features
        try:
            batch = Cholesky(columns[indices], JITTER * float(diagonal[landmarks].sum())).whiten(columns.T)
        except np.linalg.LinAlgError:  # the residual is indefinite, or only rounding error
            break
        features[rank : rank + count] = batch
        batch *= batch
        residual_diagonal = np.maximum(residual_diagonal - to_host(batch.sum(axis=0)), 0)
        residual_diagonal[landmarks] = 0
        rank += count
    return WoodburyInverse(features[:rank].T, shifts) if rank else lambda vectors: vectors
