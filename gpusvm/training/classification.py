"""Training a classifier: its class pairs, with their calibration folds in the same batch."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpusvm.formulations import DualResults
from gpusvm.model import create_predictor
from gpusvm.model.pairs import list_class_pairs
from gpusvm.operators import KernelOperator
from gpusvm.training.one_vs_one import ClassPairs, PairBatch
from gpusvm.training.platt import (
    align_fold_values,
    assign_folds,
    compute_fold_weights,
    fit_sigmoids,
    normalise_weights,
)
from gpusvm.training.result import FitResult
from gpusvm.training.task import TrainingSteps, TrainingTask
from gpusvm.utils.arrays import Booleans, Floats, Integers, take_rows
from gpusvm.utils.memory import get_free_host_memory

MAX_CLASSES = 2000
MAX_SINGLETON_CLASSES = 1000
"""The limit if there are under two samples per class, as with a regression target."""
ALIGNMENT_ROWS_PER_CLASS = 500
"""The maximum, on average, at which the full model is evaluated to align the calibration folds with it."""


def train_classifier(task: TrainingTask, operator: KernelOperator) -> TrainingSteps[FitResult]:
    classes = task.classes
    assert classes is not None
    random_state = task.spec.calibration_random_state
    fit_weights = task.weights[None]
    if random_state is not None:
        folds = assign_folds(task.targets, task.weights, random_state)
        fit_weights = np.vstack([task.weights, *compute_fold_weights(task.targets, task.weights, folds)])
    hint = ""

    def train_pair_batch(batch: PairBatch) -> TrainingSteps[DualResults]:
        nonlocal hint
        formulation = task.spec.formulate(batch.sets)
        if task.initial_coefficients is not None:
            # The previous model was trained on every row, so a calibration fold must not start from it.
            start = task.initial_coefficients[batch.slots, batch.sets.rows] * (batch.fit_indices == 0)
            formulation = formulation.with_warm_start(start)
        hint = formulation.hint
        results = yield formulation
        if formulation.is_hard and not results.attained.all():
            raise _create_inseparable_error(classes, batch.pair_indices[results.attained.argmin()])
        return results

    pairs = ClassPairs(task.targets, len(classes), fit_weights)
    result, *fold_results = yield from pairs.train_pairs(train_pair_batch)
    if random_state is not None:
        result = replace(result, sigmoids=_fit_pair_sigmoids(task, operator, result, folds, fold_results))
    if not result.attained.all():
        return replace(result, hint=f"No margin was found between some classes. {hint}")
    if result.converged.all() and not all(fold.converged.all() for fold in fold_results):
        converged = np.logical_and.reduce([fold.converged for fold in fold_results])
        return replace(result, converged=converged, hint=f"A calibration fold did not converge. {hint}")
    return replace(result, hint=hint)


def find_weighted_classes(totals: np.ndarray) -> Booleans:
    """Which classes have a positive total weight. Raise `ValueError` unless at least two do."""
    if np.count_nonzero(totals) < 2:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class. "
            "A classifier needs positive weights in more than one class."
        )
    return totals > 0


def check_nu(nu: float, labels: Integers, weights: Floats) -> None:
    totals = np.bincount(labels, weights)
    min_total, max_total = totals[totals > 0].min(), totals.max()
    max_nu = float(2 * min_total / (min_total + max_total))
    if nu > max_nu * (1 + 1e-12):
        raise ValueError(
            f"The specified nu is infeasible: with total class weights from {min_total:g} to {max_total:g}, "
            f"the largest feasible nu is {max_nu!r}; got {nu}."
        )


def check_class_count(n_classes: int, n_samples: int, probability: bool) -> None:
    """Reject a likely regression target, or a model too large for memory, before any allocation."""
    required_bytes = 8 * (n_classes - 1) * n_samples * (6 if probability else 2)
    description = (
        f"y has {n_classes:,} classes among {n_samples:,} samples, which requires "
        f"{n_classes * (n_classes - 1) // 2:,} class pairs and {required_bytes / 1e9:.2f} GB of coefficients"
    )
    if n_classes > MAX_CLASSES or n_classes > max(MAX_SINGLETON_CLASSES, n_samples / 2):
        raise ValueError(
            f"{description}. The limit is {MAX_CLASSES:,} classes, or {MAX_SINGLETON_CLASSES:,} with under "
            "two samples per class. If y is continuous, use SVR."
        )
    if required_bytes > 2**30 and required_bytes > (free_bytes := get_free_host_memory()):
        raise ValueError(f"{description}, but only {free_bytes / 1e9:.2f} GB of memory is free.")


def _create_inseparable_error(classes: np.ndarray, index: int) -> ValueError:
    pairs = list_class_pairs(len(classes))
    first, second = classes[pairs[index % len(pairs)]].tolist()
    return ValueError(
        f"C=inf asks for a hard margin, but this kernel cannot separate classes {first!r} and {second!r}: "
        "they are not separable to float64 precision. Use a finite C."
    )


def _compute_pair_values(
    task: TrainingTask, operator: KernelOperator, result: FitResult, rows: Integers
) -> Floats:
    """By slot and row, the decision values of the model in `result`."""
    result = replace(result, support=task.get_solver_rows(result.support))
    predictor = create_predictor(result.build_model(operator.kernel, operator.X))
    X = take_rows(operator.X, task.get_solver_rows(rows))
    return predictor.compute_own_pair_values(X, task.targets[rows], operator.backend.name).T


def _fit_pair_sigmoids(
    task: TrainingTask,
    operator: KernelOperator,
    result: FitResult,
    folds: Integers,
    fold_results: list[FitResult],
) -> Floats:
    """Fit to the held-out values, and to the full model's value at one training row of each class.

    Those rows are a weak prior in the model's own scale. They determine the slope if the held-out values
    cannot: for a class with one row, or a gamma so large that every held-out value equals the intercept.
    """
    weighted_rows = np.flatnonzero(task.weights)
    trained_classes, first_indices = np.unique(task.targets[weighted_rows], return_index=True)
    rows_by_fit = [weighted_rows[first_indices]]
    rows_by_fit += [np.flatnonzero(folds == fold) for fold in range(len(fold_results))]
    rows = np.concatenate(rows_by_fit)
    fit_indices = np.repeat(np.arange(len(rows_by_fit)), [len(fit_rows) for fit_rows in rows_by_fit])
    compute_values = partial(_compute_pair_values, task, operator)
    values = np.hstack(list(map(compute_values, [result, *fold_results], rows_by_fit)))
    stride = 1 + len(rows) // (ALIGNMENT_ROWS_PER_CLASS * len(trained_classes))
    full_values = np.full_like(values, np.nan)
    full_values[:, ::stride] = compute_values(result, rows[::stride])
    labels = task.targets[rows]
    weights = task.weights[rows] / (1 if task.class_weights is None else task.class_weights[labels])
    # Coupling adds up a class's smoothing in all of its pairs, so they share one pseudo-count.
    pseudo_count = 1 / (len(trained_classes) - 1)

    # For exported models, a pair that lacks one class keeps a sigmoid that is saturated at the other.
    sigmoids = np.array([np.zeros(len(result.intercepts)), -40 * np.sign(result.intercepts)])
    for batch in ClassPairs(labels, len(values) + 1, weights[None]).iterate_batches():
        sets = normalise_weights(batch.sets)
        samples = batch.slots, sets.rows
        pair_values = align_fold_values(sets, fit_indices[sets.rows], values[samples], full_values[samples])
        sigmoids[:, batch.pair_indices] = fit_sigmoids(sets, pair_values, pseudo_count)
    return sigmoids
