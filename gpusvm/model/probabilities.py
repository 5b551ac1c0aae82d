"""Class probabilities from the decision values of class pairs, by pairwise coupling."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from gpusvm.model.pairs import list_class_pairs
from gpusvm.utils.arrays import Floats

MIN_PROBABILITY = 1e-7  # of one class against another, as in LIBSVM


def _minimise_exactly(systems: Floats) -> Floats:
    # The minimiser has Qp constant. Adding a matrix of ones preserves that, and makes Q positive definite.
    return np.linalg.solve(systems + 1, np.ones((*systems.shape[:2], 1)))[..., 0]


def compute_class_probabilities(
    values: Floats,
    slopes: Floats,
    offsets: Floats,
    n_classes: int,
    minimise: Callable[[Floats], Floats] = _minimise_exactly,
) -> Floats:
    """Each row's class probabilities from its pairs' decision values, by Wu, Lin and Weng's second method.

    With r[i, j] the probability of class i against j, it minimises Σ (r[j, i]·p[i] − r[i, j]·p[j])².
    """
    pair_probabilities = np.clip(expit(-(slopes * values + offsets)), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    if n_classes == 2:
        return np.hstack([pair_probabilities, 1 - pair_probabilities])
    first, second = list_class_pairs(n_classes).T
    transposed = np.zeros((len(values), n_classes, n_classes))  # [i, j] is r[j, i]
    transposed[:, first, second] = 1 - pair_probabilities
    transposed[:, second, first] = pair_probabilities
    systems = -transposed * transposed.transpose(0, 2, 1)
    diagonal = np.arange(n_classes)
    systems[:, diagonal, diagonal] = (transposed**2).sum(axis=2)
    probabilities = np.maximum(minimise(systems), np.finfo(float).tiny)
    return probabilities / probabilities.sum(axis=1, keepdims=True)
