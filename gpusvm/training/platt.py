"""Platt scaling: the calibration folds, and a sigmoid for each class pair."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.utils.arrays import Floats, Integers
from gpusvm.utils.segments import Segments

MAX_NEWTON_STEPS = 100
MAX_STEP_HALVINGS = 30
SEPARATED_R_SQUARED = 0.8
"""The squared correlation of values and targets from which a set counts as well separated."""
MIN_THREE_FOLD_SAMPLES = 100
MIN_ALIGNMENT_SAMPLES = 6
"""With fewer, a fold's shift would leak the full model's fit of those samples into their held-out values."""


def assign_folds(labels: Integers, weights: Floats, random_state: np.random.RandomState) -> Integers:
    """Each row's stratified calibration fold, or −1 for a row of weight 0 and for a class's only row.

    Five folds keep a small set's models close to the full model. Three suffice for a larger set, at less than
    half the cost.
    """
    rows = random_state.permutation(np.flatnonzero(weights))
    rows = rows[np.bincount(labels[rows])[labels[rows]] > 1]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    folds = np.full(len(labels), -1)
    folds[rows] = np.arange(len(rows)) % (3 if len(rows) >= MIN_THREE_FOLD_SAMPLES else 5)
    return folds


def compute_fold_weights(labels: Integers, weights: Floats, folds: Integers) -> Iterator[Floats]:
    """Each fold's training weights: 0 for its held-out rows, with every class's total weight unchanged.

    Under strong regularisation, those totals determine the intercept and the scale of the decision values.
    A sigmoid fitted to the folds' values applies to the full model only if both are the same.
    """
    totals = np.bincount(labels, weights)[labels]
    for fold in range(folds.max() + 1):
        fold_weights = weights * (folds != fold)
        fold_totals = np.bincount(labels, fold_weights)[labels]
        yield np.divide(fold_weights, fold_totals, out=fold_weights, where=fold_totals > 0) * totals


def align_fold_values(sets: TrainingSets, folds: Integers, values: Floats, full_values: Floats) -> Floats:
    """Shift each fold's `values` in each set by their mean difference from `full_values` that are not NaN.

    With a small C, the intercept can vary between folds by as much as the values do between classes.
    """
    groups = sets.repeat_values(np.arange(len(sets))) * (folds.max() + 1) + folds
    is_evaluated = ~np.isnan(full_values)
    counts = np.bincount(groups, is_evaluated)
    sums = np.bincount(groups, np.where(is_evaluated, full_values - values, 0))
    shifts = np.divide(sums, counts, out=np.zeros_like(sums), where=counts >= MIN_ALIGNMENT_SAMPLES)
    return values + shifts[groups]


def normalise_weights(sets: TrainingSets) -> TrainingSets:
    """Scale each set's weights to sum to its effective sample size, (Σw)² / Σw², whatever their unit."""
    fractions = sets.weights / sets.repeat_values(sets.sum_values(sets.weights))
    return replace(sets, weights=fractions / sets.repeat_values(sets.sum_values(fractions**2)))


def fit_sigmoids(sets: TrainingSets, values: Floats, pseudo_count: float = 1.0) -> tuple[Floats, Floats]:
    """For each set, the A ≤ 0 and B of maximum weighted likelihood in P(+1) = 1 / (1 + exp(A·value + B)).

    The targets are Platt's labels, smoothed by `pseudo_count`, which keeps A finite on separable data.
    """
    is_positive = sets.targets > 0
    positive_weight = sets.sum_values(sets.weights * is_positive)
    negative_weight = sets.sum_values(sets.weights * ~is_positive)
    targets = np.where(
        is_positive,
        sets.repeat_values(1 - pseudo_count / (positive_weight + 2 * pseudo_count)),
        sets.repeat_values(pseudo_count / (negative_weight + 2 * pseudo_count)),
    )
    weights = sets.weights / sets.repeat_values(positive_weight + negative_weight)

    # With standardised values, one stopping rule suits every scale.
    mean = sets.sum_values(weights * values)
    values = values - sets.repeat_values(mean)
    scale = np.sqrt(sets.sum_values(weights * values**2))
    scale = np.where(scale > 1e-12 * abs(mean), scale, np.inf)
    values /= sets.repeat_values(scale)

    slope, offset = _minimise_log_loss(sets, values, targets, weights)
    slope = np.maximum(slope, 0) / scale
    return -slope, slope * mean - offset


def _minimise_log_loss(
    sets: Segments, values: Floats, targets: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Each set's slope and offset in expit(slope·value + offset), by Newton's method on all sets at once."""

    def compute_logits(slope: Floats, offset: Floats) -> Floats:
        return sets.repeat_values(slope) * values + sets.repeat_values(offset)

    def compute_loss(slope: Floats, offset: Floats) -> Floats:
        z = compute_logits(slope, offset)
        return sets.sum_values(weights * (np.maximum(z, 0) + np.log1p(np.exp(-abs(z))) - targets * z))

    prior = sets.sum_values(weights * targets)
    covariance = sets.sum_values(weights * targets * values)
    # The loss is convex, so if it increases with the slope at 0, the best non-negative slope is 0.
    is_active = covariance > 0
    # For well-separated classes, a least-squares fit to the targets' logits saves half of the steps.
    is_separated = is_active & (covariance**2 > SEPARATED_R_SQUARED * prior * (1 - prior))
    weighted_logits = weights * logit(targets)
    slopes = np.where(is_separated, sets.sum_values(weighted_logits * values), 0)
    offsets = np.where(is_separated, sets.sum_values(weighted_logits), logit(prior))
    set_indices = np.arange(len(sets))
    loss = compute_loss(slopes, offsets)
    for _ in range(MAX_NEWTON_STEPS):
        if is_active.mean() < 0.5:  # drop the converged sets
            is_kept = sets.repeat_values(is_active)
            values, targets, weights = values[is_kept], targets[is_kept], weights[is_kept]
            sets = Segments.from_sizes(sets.sizes[is_active])
            set_indices, loss, is_active = set_indices[is_active], loss[is_active], is_active[is_active]
        slope, offset = slopes[set_indices], offsets[set_indices]
        probabilities = expit(compute_logits(slope, offset))
        residuals = weights * (probabilities - targets)
        slope_gradient = sets.sum_values(residuals * values)
        offset_gradient = sets.sum_values(residuals)
        is_active &= np.maximum(abs(slope_gradient), abs(offset_gradient)) > 1e-9
        if not is_active.any():
            break
        curvatures = weights * probabilities * (1 - probabilities)
        slope_hessian = sets.sum_values(curvatures * values**2) + 1e-12
        offset_hessian = sets.sum_values(curvatures) + 1e-12
        cross_hessian = sets.sum_values(curvatures * values)
        slope_step = cross_hessian * offset_gradient - offset_hessian * slope_gradient
        offset_step = cross_hessian * slope_gradient - slope_hessian * offset_gradient
        step_length = is_active / (slope_hessian * offset_hessian - cross_hessian**2)
        for _ in range(MAX_STEP_HALVINGS):
            trial_loss = compute_loss(slope + step_length * slope_step, offset + step_length * offset_step)
            is_worse = trial_loss > loss + 1e-15
            if not is_worse.any():
                break
            step_length[is_worse] /= 2
        slopes[set_indices] += step_length * slope_step
        offsets[set_indices] += step_length * offset_step
        loss = trial_loss
    return slopes, offsets
