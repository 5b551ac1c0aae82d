"""The lines that `svm-train` prints for each problem that it solves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusvm.cli.console import format_laplace_message
from gpusvm.cli.job import TrainingJob
from gpusvm.io.libsvm.model import LibsvmModel
from gpusvm.model.pairs import list_class_pairs
from gpusvm.training import FitResult
from gpusvm.utils.arrays import Floats, Integers, compute_offsets


def format_training_log(
    job: TrainingJob, libsvm_model: LibsvmModel, result: FitResult | None
) -> Iterator[str]:
    if result is not None:
        yield from (
            _format_single_problem(job, libsvm_model, result)
            if libsvm_model.labels is None
            else _format_class_pairs(job, libsvm_model.labels, result)
        )
    if libsvm_model.labels is not None:
        yield f"Total nSV = {libsvm_model.model.coefficients.shape[1]}"
    elif "probA" in libsvm_model.calibration:
        yield format_laplace_message(libsvm_model.calibration["probA"][0], " ")


def _format_class_pairs(job: TrainingJob, labels: Integers, result: FitResult) -> Iterator[str]:
    assert result.class_sizes is not None
    _, first_rows, row_counts = np.unique(job.y, return_index=True, return_counts=True)
    order = labels.argsort().argsort()
    row_counts = row_counts[order]
    offsets = compute_offsets(result.class_sizes)
    class_bounds = job.weights[first_rows[order]]
    class_bounds[class_bounds > 0] *= job.options.cost
    for pair, classes in enumerate(list_class_pairs(len(row_counts))):
        first, second = classes
        first_coefficients = result.coefficients[second - 1, offsets[first] : offsets[first + 1]]
        second_coefficients = result.coefficients[first, offsets[second] : offsets[second + 1]]
        alphas = abs(np.append(first_coefficients, second_coefficients))
        objective = result.squared_norms[pair] / 2
        mean_alpha = alphas.sum() / row_counts[classes].sum()
        if job.svm_type == "nu_svc":
            bounds = mean_alpha / job.options.nu
            parameter_lines = [f"C = {bounds:f}"]
        else:
            bounds = np.repeat(class_bounds[classes], result.class_sizes[classes])
            objective -= alphas.sum()
            has_common_bound = class_bounds[first] == class_bounds[second] > 0
            parameter_lines = [f"nu = {mean_alpha / class_bounds[first]:f}"] if has_common_bound else []
        yield from _format_problem(
            result.steps[pair], parameter_lines, objective, result.intercepts[pair], alphas, bounds
        )


def _format_single_problem(job: TrainingJob, libsvm_model: LibsvmModel, result: FitResult) -> Iterator[str]:
    beta = result.coefficients[0]
    objective = result.squared_norms[0] / 2
    bound = 1.0
    parameter_lines = []
    if job.is_regression:
        objective -= beta @ job.y[result.support]
        bound = job.options.cost
    if job.svm_type == "epsilon_svr":
        objective += job.options.epsilon * abs(beta).sum()
        parameter_lines = [f"nu = {abs(beta).sum() / (bound * len(job.y)):f}"]
    if job.svm_type == "nu_svr":
        parameter_lines = [f"epsilon = {_compute_tube_width(job, libsvm_model, result):f}"]
    yield from _format_problem(
        result.steps[0], parameter_lines, objective, result.intercepts[0], abs(beta), bound
    )


def _compute_tube_width(job: TrainingJob, libsvm_model: LibsvmModel, result: FitResult) -> float:
    """Free support vectors lie on the tube, and the others outside it."""
    free = result.support[abs(result.coefficients[0]) < job.options.cost]
    if not len(rows := free if len(free) else result.support):
        return 0.0
    errors = abs(job.y[rows] - libsvm_model.compute_values(job.indexed_X[rows], job.options.device))
    return errors.mean() if len(free) else errors.min()


def _format_problem(
    steps: int, parameter_lines: list[str], objective: float, intercept: float, alphas: Floats, bounds: Any
) -> Iterator[str]:
    yield f"*\noptimization finished, #iter = {steps}"
    yield from parameter_lines
    yield f"obj = {objective:f}, rho = {0.0 - intercept:f}"
    is_bounded = (alphas > 0) & (alphas >= bounds * (1 - 1e-9))
    yield f"nSV = {np.count_nonzero(alphas)}, nBSV = {is_bounded.sum()}"
